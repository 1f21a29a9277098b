"""Wide problems by their n × n dual: b = Xᵀa, where (XXᵀ + αI) a = y."""

import math
from typing import NamedTuple

from fastreg_kernels.centring import read_centred
from fastreg_kernels.crew import shared
from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE, gram, gram_space, read_root_weights
from fastreg_kernels.jit import driver, inline, jitable, kernel, sizing
from fastreg_kernels.least_squares.dual_refinement import (
    COLUMN_GROUP,
    exact_step_space,
    take_exact_step,
)
from fastreg_kernels.least_squares.dual_slopes import set_slopes
from fastreg_kernels.least_squares.problem import PROMISE, Problem, scaled_squares, set_intercepts
from fastreg_kernels.least_squares.slabs import SLAB, shares_slabs, slab_loop, slabs_space
from fastreg_kernels.matrix import Matrix, Rows, absent, columns_between, matrix
from fastreg_kernels.moments import (
    EPSILON,
    SQUARES,
    WEIGHT,
    floor,
    mean,
    sum_noise,
    uncentred_squares,
)
from fastreg_kernels.probing import PROBE_COLUMNS, PROBE_MARGIN, probe
from fastreg_kernels.scratch import Floats, carve, copy, fill, padded, reserve, space
from fastreg_kernels.strips import bounds, strip_count
from fastreg_kernels.triangular import cholesky, dot, solve_lower, solve_upper

# Each step gains a digit or more, and usually many.
_MOST_STEPS = 16


class Wide(NamedTuple):
    """What `read_wide` fills, with `roots` cut to the n rows, and what `multiply_rows` fills."""

    A: Floats
    roots: Floats
    K: Floats


class _Estimate(NamedTuple):
    """What the factor of XXᵀ + αI is worth. Errors arise in the user's units."""

    rank: int
    """That of X, or −1 if the factor is of no use."""
    contraction: float
    least_singular: float
    even: float
    """Carries an error that is the same in each slope to scaled columns and the intercept."""
    by_size: float
    """The same for an error in proportion to each slope's column."""


class _Job(NamedTuple):
    wide: Wide
    estimate: _Estimate
    moments: Floats
    steps: Floats
    coef: Floats


@jitable
def _read_strip(
    part: int,
    seat: int,
    M: Matrix,
    first: int,
    count: int,
    moments: Floats,
    roots: Floats,
    A: Floats,
) -> None:
    start, stop = bounds(M.d, part, count)
    for j in range(start, stop, COLUMN_GROUP):
        group = columns_between(M, j, min(j + COLUMN_GROUP, stop))
        read_centred(group, first + j, 0, roots, moments, A[first + j :])


_read_strips = shared(_read_strip)


@kernel
def read_wide(rows: Rows, moments: Floats, roots: Floats, A: Floats) -> None:
    """Fill roots with √w, and A, (d + t, padded(n)), with the centred columns of [X y] times it."""
    (X, y, w), count = rows, strip_count(rows.X.n, rows.X.d)
    read_root_weights(w, 0, X.n, moments[WEIGHT_SCALE], roots)
    _read_strips(count, count, X, 0, count, moments, roots[: X.n], A)
    count = strip_count(X.n, y.d)
    _read_strips(count, count, y, X.d, count, moments, roots[: X.n], A)


@driver
def multiply_rows(A: Floats, n: int, K: Floats, scratch: Floats) -> None:
    """Fill the upper triangle of K, of `sums_shape(n, n)`, with XXᵀ, where A holds Xᵀ."""
    frame, scratch = carve(reserve(scratch, space(3 * n)), (3, n))
    fill(frame, 1.0)
    fill(frame[ORIGIN], 0.0)
    gram(Rows(columns_between(matrix(A), 0, n), absent(len(A)), absent(len(A))), frame, K, scratch)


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
def _factor(
    K: Floats, problem: Problem, moments: Floats, roots: Floats, d: int, scratch: Floats
) -> _Estimate:
    """Overwrite XXᵀ with the factor of the dual."""
    n, useless = len(roots), _Estimate(-1, 0.0, 0.0, 0.0, 0.0)
    norms, scratch = carve(scratch, (n,))
    probes, scratch = carve(scratch, (n, PROBE_COLUMNS))
    rank = _complete(K, problem, moments, roots, norms)
    if not cholesky(K, n):
        return useless
    fill(probes, 0.0)
    inverse_norm, shortest = probe(K, norms, probes)[0], math.inf
    for i in range(n):
        shortest = min(shortest, norms[i])
    least_singular, contraction = shortest / math.sqrt(inverse_norm), sum_noise(d) * inverse_norm
    sound, longest, widest, means = PROBE_MARGIN * contraction < 1.0, 0.0, 0.0, 0.0
    for j in range(d):
        sound &= moments[SCALE, j] == 1.0
        sound &= PROBE_MARGIN * floor(moments, j) ** 2 < least_singular**2
        squares, offset = moments[SQUARES, j], moments[WEIGHT] * mean(moments, j) ** 2
        longest, means = max(longest, squares), means + offset / d
        widest = max(widest, squares + offset)
    sizes = 0.0
    for j in range(d):
        sizes += moments[SQUARES, j] * (uncentred_squares(moments, j) / widest)
    even, by_size = math.sqrt(longest + means), math.sqrt(sizes) * math.sqrt(widest)
    return _Estimate(rank, contraction, least_singular, even, by_size) if sound else useless


@kernel
def _solve(K: Floats, B: Floats, energies: Floats) -> None:
    """Overwrite B, (n, padded(t)), with the dual's solutions a. Fill √(‖Xᵀa‖² + α‖a‖²) of each."""
    solve_lower(K, B)
    for k in range(len(energies)):
        squares = 0.0
        for i in range(len(B)):
            squares += B[i, k] * B[i, k]
        energies[k] = math.sqrt(squares)
    solve_upper(K, B)


@inline
def _keeps_promise(job: _Job, k: int, dual: Floats, energy: float) -> bool:
    moments, estimate, d = job.moments, job.estimate, job.coef.shape[1] - 1
    intercept, size = scaled_squares(moments, job.coef[k])
    terms = math.sqrt(size + moments[SQUARES, d + k]) * estimate.even / estimate.least_singular
    terms += estimate.by_size * math.sqrt(dot(dual, dual, len(dual)))
    error = estimate.contraction * estimate.even * energy + 2.0 * EPSILON * terms
    return error <= PROMISE * math.sqrt(intercept + size)


@inline
def _solve_slab(job: _Job, first: int, scratch: Floats) -> bool:
    (A, roots, K), coef = job.wide, job.coef[first : first + SLAB]
    n, t, d = len(roots), len(coef), coef.shape[1] - 1
    B, scratch = carve(scratch, (n, padded(t)))
    duals, scratch = carve(scratch, (t, padded(n)))
    energies, _ = carve(scratch, (t,))
    fill(B, 0.0)
    fill(duals, 0.0)
    for k in range(t):
        for i in range(n):
            B[i, k] = A[d + first + k, i]
    _solve(K, B, energies)
    for i in range(n):
        copy(job.steps[i, first : first + padded(t)], B[i])
        for k in range(t):
            duals[k, i] = B[i, k]
    count = 1 if shares_slabs(d, len(job.coef)) else strip_count(n * t, d)
    set_slopes(A, B, duals, count, coef)
    set_intercepts(job.moments, first, coef)
    accurate = True
    for k in range(t):
        accurate &= _keeps_promise(job, first + k, duals[k], energies[k])
    return accurate


_solve_slabs = slab_loop(_solve_slab)


@inline
def _slab_space(n: int, t: int) -> int:
    return 2 * space(padded(n) * padded(min(t, SLAB))) + space(SLAB)


@kernel
def _solve_plainly(
    wide: Wide, estimate: _Estimate, moments: Floats, steps: Floats, coef: Floats, scratch: Floats
) -> bool:
    """Fill steps, (n, padded(t)), with a, and coef from it. Tell whether that keeps the promise."""
    n, t, job = len(steps), len(coef), _Job(wide, estimate, moments, steps, coef)
    return _solve_slabs(job, coef.shape[1] - 1, t, _slab_space(n, t), scratch)


@kernel
def _is_refined(estimate: _Estimate, moments: Floats, energies: Floats, coef: Floats) -> bool:
    """Tell whether the steps that coef still lacks, of those energies, are within the promise."""
    refined = True
    for k in range(len(coef)):
        intercept, size = scaled_squares(moments, coef[k])
        error = PROBE_MARGIN * estimate.even * energies[k]
        refined &= error <= PROMISE * math.sqrt(intercept + size)
    return refined


@sizing
def _own_space(n: int, d: int, t: int) -> int:
    solving = slabs_space(d, t, _slab_space(n, t))
    refining = space(2 * t * padded(n)) + space(t) + exact_step_space(n, d, t)
    return space(n * padded(t)) + max(space(n) + n * PROBE_COLUMNS, solving, refining)


@driver
def solve_dual(
    rows: Rows, problem: Problem, moments: Floats, wide: Wide, coef: Floats, scratch: Floats
) -> int:
    """Fill coef, and return the rank, or −1 if it cannot keep the promise. K is spent."""
    (_, roots, K), n, d, t = wide, rows.X.n, rows.X.d, rows.y.d
    steps, scratch = carve(reserve(scratch, _own_space(n, d, t)), (n, padded(t)))
    estimate = _factor(K, problem, moments, roots, d, scratch)
    if estimate.rank < 0 or _solve_plainly(wide, estimate, moments, steps, coef, scratch):
        return estimate.rank
    c, scratch = carve(scratch, (2, t, padded(n)))
    energies, scratch = carve(scratch, (t,))
    fill(c, 0.0)
    for _ in range(_MOST_STEPS):
        take_exact_step(rows, problem, moments, c, steps, coef, scratch)
        _solve(K, steps, energies)
        if _is_refined(estimate, moments, energies, coef):
            return estimate.rank
    return -1


@sizing
def dual_space(n: int, d: int, t: int) -> int:
    return max(_own_space(n, d, t), space(3 * n) + gram_space(d, n, 0, n))
