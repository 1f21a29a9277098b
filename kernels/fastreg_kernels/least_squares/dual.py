"""Wide problems by their n × n dual: b = Xᵀa, where (XXᵀ + αI) a = y.

Refinement in plain float64 takes the error from that of XXᵀ down to about that of X.
"""

import math
from typing import NamedTuple

from fastreg_kernels.gram import (
    ORIGIN,
    SCALE,
    WEIGHT_SCALE,
    gram,
    gram_space,
    read_root_weights,
    sums_shape,
)
from fastreg_kernels.householder import read_centred
from fastreg_kernels.jit import driver, jitable, kernel
from fastreg_kernels.least_squares.direct import PROBE_COLUMNS, PROBE_MARGIN, probe
from fastreg_kernels.least_squares.problem import PROMISE, Problem, scaled_squares, set_intercept
from fastreg_kernels.matrix import Rows, absent, columns_between, matrix
from fastreg_kernels.moments import EPSILON, SQUARES, WEIGHT, floor, mean, sum_noise
from fastreg_kernels.scratch import Floats, carve, copy, fill, padded, reserve, space
from fastreg_kernels.simd import LANES, fma, load, splat, store
from fastreg_kernels.triangular import cholesky, dot, solve_lower, solve_upper

# Columns transposed at a time, so that they are still in cache when they are centred.
_COLUMN_GROUP = 32
_MOST_STEPS = 8


class Wide(NamedTuple):
    """What `read_wide` fills, with `roots` cut to the n rows."""

    A: Floats
    roots: Floats


@kernel
def read_wide(rows: Rows, moments: Floats, roots: Floats, A: Floats) -> None:
    """Fill roots with √w, and A, (d + t, padded(n)), with the centred columns of [X y] times it."""
    X, y, w = rows
    read_root_weights(w, 0, X.n, moments[WEIGHT_SCALE], roots)
    for j in range(0, X.d, _COLUMN_GROUP):
        group = columns_between(X, j, min(j + _COLUMN_GROUP, X.d))
        read_centred(group, j, 0, roots[: X.n], moments, A[j:])
    read_centred(y, X.d, 0, roots[: X.n], moments, A[X.d :])


@jitable
def _complete(K: Floats, problem: Problem, moments: Floats, roots: Floats, norms: Floats) -> int:
    """Add α to K, and fill its known null space: √w, and the rows of zero weight.

    The right-hand side has nothing there, so the answer stays. Return the rank that is left.
    """
    n, typical, rank = len(norms), 0.0, -int(problem.intercept)
    for i in range(n):
        typical += K[i, i] / n
        rank += roots[i] > 0.0
    for i in range(n):
        for j in range(i, n if problem.intercept else i):
            K[i, j] += typical / moments[WEIGHT] * roots[i] * roots[j]
        K[i, i] += problem.alpha * moments[WEIGHT_SCALE] + (0.0 if roots[i] else typical)
        norms[i] = math.sqrt(K[i, i])
    return rank


@jitable
def _step(
    K: Floats, A: Floats, residual: Floats, dual: Floats, slopes: Floats, scratch: Floats
) -> float:
    """a += δ = K⁻¹ residual, and b += Xᵀδ. Return ‖Xᵀδ‖. The residual is overwritten with δ."""
    n, squares = len(dual), 0.0
    lanes, _ = carve(scratch, (n, LANES))
    for i in range(n):
        store(lanes, (i, 0), splat(residual[i]))
    solve_lower(K, lanes)
    solve_upper(K, lanes)
    for i in range(n):
        residual[i] = lanes[i, 0]
        dual[i] += lanes[i, 0]
    for j in range(len(slopes)):
        change = dot(A[j], residual, n)
        slopes[j], squares = slopes[j] + change, squares + change * change
    return math.sqrt(squares)


@jitable
def _residual(
    A: Floats, y: Floats, alpha: float, dual: Floats, slopes: Floats, out: Floats
) -> None:
    """out = y − Xb − αa, from X itself, since K has lost twice the digits."""
    for i in range(len(dual)):
        out[i] = fma(-alpha, dual[i], y[i])
    for j in range(len(slopes)):
        for i in range(0, len(dual), LANES):
            store(out, i, fma(-slopes[j], load(A, (j, i)), load(out, i)))


@kernel
def _solve(
    K: Floats,
    problem: Problem,
    moments: Floats,
    wide: Wide,
    tolerance: float,
    coef: Floats,
    scratch: Floats,
) -> int:
    (A, roots), n, d = wide, len(wide.roots), coef.shape[1] - 1
    norms, scratch = carve(scratch, (n,))
    probes, scratch = carve(scratch, (n, PROBE_COLUMNS))
    residual, scratch = carve(scratch, (padded(n),))
    dual, scratch = carve(scratch, (n,))
    rank = _complete(K, problem, moments, roots, norms)
    if not cholesky(K, n):
        return -1
    fill(probes, 0.0)
    inverse_norm, shortest = probe(K, norms, probes)[0], math.inf
    for i in range(n):
        shortest = min(shortest, norms[i])
    least_singular, contraction = shortest / math.sqrt(inverse_norm), sum_noise(d) * inverse_norm
    if not PROBE_MARGIN * contraction < 1.0:
        return -1
    # Errors arise in the user's units. `even` and `by_size` carry one to scaled columns and the
    # intercept, if it is the same in each slope, or in proportion to the slope's column.
    longest = means = by_size = 0.0
    for j in range(d):
        if (
            moments[SCALE, j] != 1.0
            or not PROBE_MARGIN * floor(moments, j) ** 2 < least_singular**2
        ):
            return -1
        squares, offset = moments[SQUARES, j], moments[WEIGHT] * mean(moments, j) ** 2
        longest, means = max(longest, squares), means + offset / d
        by_size = math.hypot(by_size, math.sqrt(squares) * math.sqrt(squares + offset))
    even = math.sqrt(longest + means)

    for k in range(len(coef)):
        slopes = coef[k, 1:]
        fill(slopes, 0.0)
        fill(dual, 0.0)
        copy(residual, A[d + k])
        for steps in range(_MOST_STEPS + 1):
            left = contraction * even * _step(K, A, residual, dual, slopes, scratch)
            set_intercept(moments, k, coef[k])
            intercept, size = scaled_squares(moments, coef[k])
            terms = math.sqrt(size + moments[SQUARES, d + k]) * even / least_singular
            rounding = 2.0 * EPSILON * (terms + by_size * _norm(dual))
            allowed = tolerance * math.sqrt(intercept + size)
            if left + rounding <= allowed and left <= PROMISE * math.sqrt(intercept + size):
                break
            if steps == _MOST_STEPS or not rounding < allowed:
                return -1
            _residual(A, A[d + k], problem.alpha * moments[WEIGHT_SCALE], dual, slopes, residual)
    return rank


@jitable
def _norm(values: Floats) -> float:
    squares = 0.0
    for value in values:
        squares += value * value
    return math.sqrt(squares)


@jitable
def _own_space(n: int) -> int:
    height, width = sums_shape(n, n)
    return space(height * width) + space(3 * n) + 3 * space(n) + 2 * n * PROBE_COLUMNS + space(n)


@driver
def solve_dual(
    problem: Problem, moments: Floats, wide: Wide, tolerance: float, coef: Floats, scratch: Floats
) -> int:
    """Fill coef, and return the rank, or −1 if its relative error may exceed the tolerance."""
    n, d = len(wide.roots), coef.shape[1] - 1
    K, scratch = carve(reserve(scratch, _own_space(n)), sums_shape(n, n))
    frame, scratch = carve(scratch, (3, n))
    fill(frame, 1.0)
    fill(frame[ORIGIN], 0.0)
    gram(Rows(columns_between(matrix(wide.A[:d]), 0, n), absent(d), absent(d)), frame, K, scratch)
    return _solve(K, problem, moments, wide, tolerance, coef, scratch)


@jitable
def dual_space(n: int, d: int) -> int:
    return _own_space(n) + gram_space(d, n, 0, n)
