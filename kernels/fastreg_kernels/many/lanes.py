"""Least squares and ridge for `LANES` members side by side, from their states.

The work array M is (HEAD + d, ·, LANES): the states, with a member in each lane, and further
columns. Its rows from `HEAD` on start as [XᵀX + αI, Xᵀy, means, I], and Cholesky's elimination
turns them into [R, Qᵀy, R⁻ᵀmeans, R⁻ᵀ]. The inverse gives the slopes, their standard errors and
the error estimate. A member that the estimate does not clear is left `PENDING`.
"""

import math
from typing import NamedTuple

from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.least_squares.problem import PROMISE, Problem
from fastreg_kernels.many.lane_tile import SIDE, lane_tile, whole_tiles
from fastreg_kernels.many.members import (
    GAPPED,
    PENDING,
    R2,
    RMSE,
    SLOT,
    START,
    STD_ERR,
    STOP,
    Results,
    Rule,
    leave_blank,
)
from fastreg_kernels.many.screening import INFINITE, INFINITE_TARGET, TINY
from fastreg_kernels.many.states import (
    COUNT,
    DEPTH,
    FLAW,
    HEAD,
    HIGH,
    LOW,
    SQUARES,
    TALLY,
    WEIGHT,
    state_shape,
)
from fastreg_kernels.matrix import FLOAT32, Rows
from fastreg_kernels.moments import EPSILON, FLOAT32_ROUNDING, FLOAT64_ROUNDING
from fastreg_kernels.reading import column
from fastreg_kernels.scales import LARGEST, SMALLEST
from fastreg_kernels.scratch import Floats, Integers, carve, space
from fastreg_kernels.simd import (
    LANES,
    Vector,
    address,
    bits,
    first_lanes,
    fma,
    lane,
    load,
    select,
    splat,
    sqrt,
    store,
)
from fastreg_kernels.status import Status
from fastreg_kernels.tile import VECTOR_BYTES, transposed

# A sum of squared residuals from moments cancels as R² nears 1. Past this error, use the rows.
_STATS_PROMISE = 1e-9
# In units of the data's rounding, every squared singular value must exceed this: 1, with a margin.
_SURE_SIGNAL = 2.0


class Task(NamedTuple):
    problem: Problem
    rule: Rule
    first_target: int
    """Which of the results' targets is the first column of y."""


class Lanes(NamedTuple):
    states: Floats
    """(LANES, *state_shape): the input."""
    M: Floats
    diagonal: Floats
    """(d, LANES): that of XᵀX + αI."""
    variances: Floats
    """(d, LANES): the diagonal of its inverse."""
    coef: Floats
    """(1 + d, LANES): one target's."""
    rounding: Floats
    """(d,): the share of a column's uncentred norm that is not signal."""


@inline
def _work_shape(d: int, t: int) -> tuple[int, int, int]:
    # An odd length spreads a column over the cache's sets.
    return HEAD + whole_tiles(d), max(space(d + t), 2 * d + t + 2 * SIDE) | 1, LANES


def lanes_space(d: int, t: int) -> int:
    vectors = math.prod(state_shape(d, t)) + math.prod(_work_shape(d, t)[:2])
    return space(vectors * LANES) + 4 * space((1 + d) * LANES)


@jitable
def carve_lanes(rows: Rows, scratch: Floats) -> tuple[Lanes, Floats]:
    """Cut the working arrays from scratch, which must start out as zeros."""
    d, t = rows.X.d, rows.y.d
    height, width = state_shape(d, t)
    states, scratch = carve(scratch, (LANES, height, width))
    M, scratch = carve(scratch, _work_shape(d, t))
    diagonal, scratch = carve(scratch, (d, LANES))
    variances, scratch = carve(scratch, (d, LANES))
    coef, scratch = carve(scratch, (1 + d, LANES))
    rounding, scratch = carve(scratch, (d,))
    for j in range(d):
        single = column(rows.X, j)[2] == FLOAT32
        rounding[j] = FLOAT32_ROUNDING * math.sqrt(d) if single else FLOAT64_ROUNDING
    return Lanes(states, M, diagonal, variances, coef, rounding), scratch


@inline
def _get(M: Floats, i: int, j: int) -> Vector:
    return load(M, (i, j, 0))


@inline
def _put(M: Floats, i: int, j: int, value: Vector) -> None:
    store(M, (i, j, 0), value)


@inline
def _mean(M: Floats, j: int) -> Vector:
    return _get(M, HIGH, j) + _get(M, LOW, j)


@inline
def _spread(states: Floats, M: Floats) -> None:
    """Put each state in a lane of M."""
    for i in range(states.shape[1]):
        for j in range(max(i - HEAD, 0) // LANES * LANES, states.shape[2], LANES):
            columns = transposed(address(states, (0, i, j)), states.strides[0])
            for k in range(LANES):
                _put(M, i, j + k, columns[k])


@inline
def _in_range(M: Floats, j: int, squares: Vector) -> Vector:
    """Tell where column j is safe from underflow and overflow, or surely constant."""
    constant = (squares == 0.0) & (_get(M, TALLY, FLAW) < TINY)
    size = fma(_get(M, TALLY, WEIGHT) * _mean(M, j), _mean(M, j), squares)
    return ((squares > SMALLEST) | constant) & (size < LARGEST)


@inline
def _set_up(lanes: Lanes, t: int, problem: Problem) -> tuple[Vector, Vector]:
    """Complete the system. Return where it is in range, and where a column is constant.

    Such a column gets a unit pivot and no entry in I, and so the slope of smallest norm: zero.
    """
    M, d = lanes.M, len(lanes.diagonal)
    weight, split = _get(M, TALLY, WEIGHT), d + t + 1
    safe, deficient = (weight * weight > SMALLEST) & (weight * weight < LARGEST), first_lanes(0)
    for i in range(d):
        row, mean = HEAD + i, _mean(M, i)
        _put(M, row, i, _get(M, SQUARES, i))
        for j in range(i, i if problem.intercept else d + t):
            _put(M, row, j, fma(weight * mean, _mean(M, j), _get(M, row, j)))
        _put(M, row, d + t, mean if problem.intercept else splat(0.0))
        diagonal = _get(M, row, i) + problem.alpha
        constant = diagonal == 0.0
        safe, deficient = safe & _in_range(M, i, diagonal), deficient | constant
        store(lanes.diagonal, (i, 0), diagonal)
        _put(M, row, i, select(constant, 1.0, diagonal))
        for j in range(split, split + i + SIDE):
            _put(M, row, j, select(constant, 0.0, splat(1.0 if j == split + i else 0.0)))
    return safe, deficient


@inline
def _eliminate(R: Floats, d: int, split: int) -> None:
    """Cholesky on d rows whose columns from `split` on are lower triangular. Failure gives NaN."""
    steps = R.strides[0], VECTOR_BYTES
    for top in range(0, d, SIDE):
        for j in range(top, split + top if top else 0, SIDE):
            first = max(j - split, 0)
            a, b = address(R, (first, top, 0)), address(R, (first, j, 0))
            lane_tile((address(R, (top, j, 0)), steps[0]), a, b, steps, top - first, -1.0, False)
        for i in range(top, min(top + SIDE, d)):
            pivot = _get(R, i, i)
            for k in range(top, i):
                pivot = fma(-_get(R, k, i), _get(R, k, i), pivot)
            inverse = 1.0 / sqrt(pivot)
            for j in range(i + 1, split + i + 1):
                value = _get(R, i, j)
                for k in range(top, i):
                    value = fma(-_get(R, k, i), _get(R, k, j), value)
                _put(R, i, j, value * inverse)


@inline
def _column_product(R: Floats, first: int, d: int, a: int, b: int) -> Vector:
    """Return R[first:d, a] · R[first:d, b]."""
    product = splat(0.0)
    for k in range(first, d):
        product = fma(_get(R, k, a), _get(R, k, b), product)
    return product


class _Design(NamedTuple):
    """What the targets' error estimates share. Â is XᵀX + αI, scaled to a unit diagonal."""

    sound: Vector
    noise: Vector
    """The relative error of a cross-product."""
    inverse_norm: Vector
    """The trace of Â⁻¹, which bounds its norm."""
    leverage: Vector
    data_share: Vector
    """The largest share of the data, beside the penalty, in a diagonal entry."""


@inline
def _judge_design(lanes: Lanes, t: int, alpha: float, safe: Vector) -> _Design:
    M, R, d = lanes.M, lanes.M[HEAD:], len(lanes.diagonal)
    weight, split = _get(M, TALLY, WEIGHT), d + t + 1
    trace = leverage = rounding = mass = data_share = splat(0.0)
    for j in range(d):
        diagonal, mean, low = load(lanes.diagonal, (j, 0)), _mean(M, j), _get(M, LOW, j)
        variance = _column_product(R, j, d, split + j, split + j)
        store(lanes.variances, (j, 0), variance)
        trace = fma(diagonal, variance, trace)
        pull = _column_product(R, j, d, split + j, d + t)
        leverage = fma(diagonal * pull, pull, leverage)
        uncentred = fma(weight * mean, mean, _get(M, SQUARES, j))
        rounding = fma(lanes.rounding[j] ** 2 * uncentred, variance, rounding)
        inverse = select(diagonal > 0.0, 1.0 / diagonal, 0.0)
        mass += fma(weight * low, low * inverse, 1.0)
        share = (diagonal - alpha) * inverse + EPSILON
        data_share = select(share > data_share, share, data_share)
    noise = (12.0 + sqrt(_get(M, TALLY, DEPTH))) * mass * (EPSILON / d)
    return _Design(safe & (_SURE_SIGNAL * rounding < 1.0), noise, trace, sqrt(leverage), data_share)


@inline
def _solve_target(
    lanes: Lanes, t: int, k: int, problem: Problem, design: _Design
) -> tuple[Vector, Vector, Vector]:
    """Fill `lanes.coef`. Return where it is accurate, Σ w r², and where that is accurate.

    The estimate is that of `least_squares.direct`.
    """
    M, R, d = lanes.M, lanes.M[HEAD:], len(lanes.diagonal)
    weight, mean, low = _get(M, TALLY, WEIGHT), _mean(M, d + k), _get(M, LOW, d + k)
    squares = _get(M, SQUARES, d + k)
    if not problem.intercept:
        squares, mean = fma(weight * mean, mean, squares), splat(0.0)
    intercept, terms, left = mean, abs(mean), squares
    penalised = size = splat(0.0)
    for j in range(d):
        slope, diagonal = (
            _column_product(R, j, d, d + t + 1 + j, d + k),
            load(lanes.diagonal, (j, 0)),
        )
        store(lanes.coef, (1 + j, 0), slope)
        if problem.intercept:
            term = _mean(M, j) * slope
            intercept, terms = intercept - term, terms + abs(term)
        penalised = fma(diagonal * slope, slope, penalised)
        size = fma((diagonal - problem.alpha) * slope, slope, size)
        left -= fma(problem.alpha * slope, slope, _get(R, j, d + k) * _get(R, j, d + k))
    store(lanes.coef, (0, 0), intercept)
    shifted = fma(weight * low, low, squares)
    push = design.noise * (sqrt(penalised) + sqrt(design.data_share * shifted))
    slope_error = push * design.inverse_norm
    intercept_error = push * design.leverage + 2.0 * EPSILON * terms
    goal = PROMISE * PROMISE
    accurate = design.sound & _in_range(M, d + k, squares)
    accurate = accurate & (slope_error * slope_error * design.data_share <= goal * size)
    whole_size = fma(weight * intercept, intercept, size)
    accurate = accurate & (weight * intercept_error * intercept_error <= goal * whole_size)
    return accurate, left, design.noise * (penalised + shifted) < _STATS_PROMISE * left


@jitable
def _write_stats(
    lanes: Lanes, t: int, k: int, intercept: bool, left: float, m: int, stats: Floats
) -> None:
    """Fill the statistics of lane m's target k, whose Σ w r² is `left`, as `assess` would."""
    M, d = lanes.M, len(lanes.diagonal)
    weight, freedom = M[TALLY, WEIGHT, m], M[TALLY, COUNT, m] - d - intercept
    squares = M[SQUARES, d + k, m]
    if len(stats) > STD_ERR and not intercept:
        squares += weight * (M[HIGH, d + k, m] + M[LOW, d + k, m]) ** 2
    stats[R2], stats[RMSE] = 1.0 - left / squares, math.sqrt(left / weight)
    if len(stats) > STD_ERR:
        noise, spread = left / freedom if freedom > 0 else math.nan, 1.0 / weight
        for j in range(d):
            noise = noise if lanes.diagonal[j, m] else math.nan
            spread += M[HEAD + j, d + t, m] ** 2
        stats[STD_ERR] = math.sqrt(noise * spread) if intercept else 0.0
        for j in range(d):
            stats[STD_ERR + 1 + j] = math.sqrt(noise * lanes.variances[j, m])


@kernel
def solve_lanes(lanes: Lanes, t: int, task: Task, table: Integers, results: Results) -> None:
    """Write the results of the up to `LANES` members of `table`, whose states are in `lanes`."""
    M, d, problem, rule = lanes.M, len(lanes.diagonal), task.problem, task.rule
    _spread(lanes.states, M)
    safe, deficient = _set_up(lanes, t, problem)
    _eliminate(M[HEAD:], d, d + t + 1)
    design = _judge_design(lanes, t, problem.alpha, safe)
    with_stats = results.stats.shape[2] > 0
    for k in range(t):
        accurate, left, left_accurate = _solve_target(lanes, t, k, problem, design)
        if with_stats:
            accurate = accurate & left_accurate & (_get(M, SQUARES, d + k) > 0.0)
        target = task.first_target + k
        for m in range(len(table)):
            slot, count, flaw = table[m, SLOT], M[TALLY, COUNT, m], M[TALLY, FLAW, m]
            if t > 1 and (flaw == INFINITE_TARGET or math.isnan(M[SQUARES, d + k, m])):
                status = GAPPED
            elif count < rule.min_rows or table[m, STOP] - table[m, START] < rule.min_span:
                status = Status.TOO_FEW_ROWS.value
            elif flaw == INFINITE:
                status = Status.NON_FINITE.value
            elif not bits(accurate) >> m & 1:
                status = PENDING
            else:
                status = Status.RANK_DEFICIENT.value if bits(deficient) >> m & 1 else 0
            results.status[slot, target], results.n_rows[slot, target] = status, count
            if 0 <= status <= Status.RANK_DEFICIENT.value:
                coef = results.coef[slot, target]
                for j in range(1 + d):
                    coef[j] = lanes.coef[j, m]
                if with_stats:
                    stats = results.stats[slot, target]
                    _write_stats(lanes, t, k, problem.intercept, lane(left, m), m, stats)
            else:
                leave_blank(results, slot, target)
