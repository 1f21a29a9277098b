"""Wide problems by their n × n dual: b = Xᵀa, where (XXᵀ + αI) a = y."""

import math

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
from fastreg_kernels.jit import jitable, kernel
from fastreg_kernels.least_squares.direct import PROBE_COLUMNS, PROBE_MARGIN, probe
from fastreg_kernels.least_squares.problem import PROMISE, Problem, scaled_squares, set_coefficients
from fastreg_kernels.matrix import Rows, absent, columns_between, matrix
from fastreg_kernels.moments import SQUARES, WEIGHT, floor, mean, sum_noise
from fastreg_kernels.scratch import Floats, carve, fill, padded, reserve, space
from fastreg_kernels.triangular import cholesky, dot, solve_lower, solve_upper

# Columns transposed at a time, so that they are still in cache when they are centred.
_COLUMN_GROUP = 32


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


@kernel
def _solve(
    K: Floats,
    problem: Problem,
    moments: Floats,
    roots: Floats,
    A: Floats,
    coef: Floats,
    scratch: Floats,
) -> int:
    n, t, d = len(roots), len(coef), coef.shape[1] - 1
    norms, scratch = carve(scratch, (n,))
    probes, scratch = carve(scratch, (n, PROBE_COLUMNS))
    duals, scratch = carve(scratch, (n, padded(t)))
    dual, scratch = carve(scratch, (padded(n),))
    slopes, scratch = carve(scratch, (d, t))
    rank = _complete(K, problem, moments, roots, norms)
    if not cholesky(K, n):
        return -1
    fill(probes, 0.0)
    inverse_norm, shortest = probe(K, norms, probes)[0], math.inf
    fill(duals, 0.0)
    fill(dual, 0.0)
    for i in range(n):
        shortest = min(shortest, norms[i])
        for k in range(t):
            duals[i, k] = A[d + k, i]
    solve_lower(K, duals)
    solve_upper(K, duals)
    for k in range(t):
        for i in range(n):
            dual[i] = duals[i, k]
        for j in range(d):
            slopes[j, k] = dot(A[j], dual, n)
    set_coefficients(moments, slopes, coef)

    # The error is spread over the slopes in the user's units, so long columns magnify it.
    rounding = spread = means = 0.0
    for j in range(d):
        if moments[SCALE, j] != 1.0:
            return -1
        rounding = max(rounding, floor(moments, j) / shortest)
        spread = max(spread, moments[SQUARES, j])
        means += moments[WEIGHT] * mean(moments, j) ** 2 / d
    sound = PROBE_MARGIN * rounding**2 * inverse_norm < 1.0
    for k in range(t):
        squares = 0.0
        for j in range(d):
            squares += slopes[j, k] ** 2
        intercept, size = scaled_squares(moments, coef[k])
        error = sum_noise(d) * inverse_norm * math.sqrt(squares * (spread + means))
        sound &= error <= PROMISE * math.sqrt(intercept + size)
    return rank if sound else -1


@jitable
def _own_space(n: int, d: int, t: int) -> int:
    height, width = sums_shape(n, n)
    solving = 2 * space(n) + n * PROBE_COLUMNS + space(n * padded(t)) + space(d * t)
    return space(height * width) + space(3 * n) + solving


@jitable
def solve_dual(
    problem: Problem, moments: Floats, roots: Floats, A: Floats, coef: Floats, scratch: Floats
) -> int:
    """Fill coef from what `read_wide` gave. Return the rank, or −1 if coef cannot be trusted."""
    n, t, d = len(roots), len(coef), coef.shape[1] - 1
    K, scratch = carve(reserve(scratch, _own_space(n, d, t)), sums_shape(n, n))
    frame, scratch = carve(scratch, (3, n))
    fill(frame, 1.0)
    fill(frame[ORIGIN], 0.0)
    gram(Rows(columns_between(matrix(A[:d]), 0, n), absent(d), absent(d)), frame, K, scratch)
    return _solve(K, problem, moments, roots, A, coef, scratch)


@jitable
def dual_space(n: int, d: int, t: int) -> int:
    return _own_space(n, d, t) + gram_space(d, n, 0, n)
