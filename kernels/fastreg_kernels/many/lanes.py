"""Least squares and ridge for `LANES` members side by side, from their `sums`.

The sums' rows from `HEAD` on are centred to [XᵀX + αI, Xᵀy, means], and factored into
[R, Qᵀy, R⁻ᵀmeans]. A member that the error estimate does not clear is left `PENDING`.
"""

import math
from typing import NamedTuple

from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.least_squares.problem import PROMISE, Problem
from fastreg_kernels.many import elimination
from fastreg_kernels.many.lane_tile import SIDE, keep_rolled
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
from fastreg_kernels.many.sums import (
    COUNT,
    DEPTH,
    FLAW,
    HEAD,
    LINEAR,
    ORIGIN,
    SQUARES,
    TALLY,
    WEIGHT,
    get,
    larger,
    put,
    sums_shape,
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
    select,
    splat,
    sqrt,
    store,
)
from fastreg_kernels.status import Status
from fastreg_kernels.tile import VECTOR_BYTES, transposed

# The rows of the `notes`, which have an entry for each column. `_SHIFTED` is Σ z², `_ROUNDING` the
# squared share of a column's norm that is not signal, and `_DIAGONAL` that of XᵀX + αI.
_MEAN, _OFFSET, _SHIFTED, _ROUNDING, _DIAGONAL, _VARIANCE, _SOLUTION, _OUTPUT, _NOTES = range(9)

# A sum of squared residuals from moments cancels as R² nears 1. Past this error, use the rows.
_STATS_PROMISE = 1e-9
# In units of the data's rounding, every squared singular value must exceed 1: this, to be sure.
_SURE_SIGNAL = 2.0


class Task(NamedTuple):
    problem: Problem
    rule: Rule
    first_target: int
    """Which of the results' targets is the first column of y."""


class _Design(NamedTuple):
    """What the targets' error estimates share. Â is XᵀX + αI, scaled to a unit diagonal."""

    full_rank: Vector
    noise: Vector
    """The relative error of a cross-product."""
    inverse_norm: Vector
    """At least the trace of Â⁻¹, which bounds its norm."""
    leverage: Vector
    data_share: Vector
    """The largest share of the data, beside the penalty, in a diagonal entry."""


@inline
def _notes_shape(d: int, t: int) -> tuple[int, int]:
    return _NOTES, (d + t + STD_ERR + LANES) * LANES


def lanes_space(d: int, t: int) -> int:
    return space(math.prod(sums_shape(d, t))) + space(math.prod(_notes_shape(d, t)))


@jitable
def carve_lanes(rows: Rows, scratch: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the sums, the notes that solving them takes, and the rest of the scratch."""
    d, t = rows.X.d, rows.y.d
    sums, scratch = carve(scratch, sums_shape(d, t))
    notes, scratch = carve(scratch, _notes_shape(d, t))
    for j in range(d):
        single = column(rows.X, j)[2] == FLOAT32
        put(notes, _ROUNDING, j, splat(FLOAT32_ROUNDING**2 * d if single else FLOAT64_ROUNDING**2))
    return sums, notes, scratch


@inline
def _in_range(sums: Floats, mean: Vector, squares: Vector) -> Vector:
    """Tell where a column is safe from underflow and overflow, or surely constant."""
    constant = (squares == 0.0) & (get(sums, TALLY, FLAW) < TINY)
    size = fma(get(sums, TALLY, WEIGHT) * mean, mean, squares)
    return ((squares > SMALLEST) | constant) & (size < LARGEST)


@inline
def _set_up(sums: Floats, notes: Floats, d: int, t: int, problem: Problem) -> tuple[Vector, Vector]:
    """Complete the system. Return where it is in range, and where a column is constant.

    Such a column is taken out, and so gets the slope of smallest norm: zero.
    """
    weight, R, columns = get(sums, TALLY, WEIGHT), sums[HEAD:], d + t
    inverse = select(weight > 0.0, 1.0 / weight, 0.0)
    for j in range(columns):
        linear = get(R, j, columns) if j < d else get(sums, LINEAR, j)
        shifted, offset = get(R, j, j) if j < d else get(sums, SQUARES, j), linear * inverse
        put(notes, _MEAN, j, get(sums, ORIGIN, j) + offset)
        put(notes, _OFFSET, j, offset)
        put(notes, _SHIFTED, j, shifted)
        put(sums, SQUARES, j, fma(-offset, linear, shifted))
    safe, deficient = (weight * weight > SMALLEST) & (weight * weight < LARGEST), first_lanes(0)
    for i in range(d):
        linear, mean = get(R, i, columns), get(notes, _MEAN, i)
        for j in range(i, columns):
            put(R, i, j, fma(-linear, get(notes, _OFFSET, j), get(R, i, j)))
        for j in range(i, i if problem.intercept else columns):
            put(R, i, j, fma(weight * mean, get(notes, _MEAN, j), get(R, i, j)))
        put(R, i, columns, mean if problem.intercept else splat(0.0))
        diagonal = get(R, i, i) + problem.alpha
        safe, deficient = safe & _in_range(sums, mean, diagonal), deficient | (diagonal == 0.0)
        put(notes, _DIAGONAL, i, diagonal)
        put(R, i, i, select(diagonal == 0.0, math.inf, diagonal))
    return safe, deficient


@inline
def _judge_design(sums: Floats, notes: Floats, d: int, t: int, alpha: float) -> _Design:
    weight = get(sums, TALLY, WEIGHT)
    elimination.solve(sums[HEAD:], d, d + t, notes, _SOLUTION)
    trace = leverage = rounding = mass = data_share = splat(0.0)
    for j in range(d):
        diagonal, variance = get(notes, _DIAGONAL, j), get(notes, _VARIANCE, j)
        mean, offset, pull = get(notes, _MEAN, j), get(notes, _OFFSET, j), get(notes, _SOLUTION, j)
        trace, leverage = fma(diagonal, variance, trace), fma(diagonal * pull, pull, leverage)
        uncentred = fma(weight * mean, mean, get(sums, SQUARES, j))
        rounding = fma(get(notes, _ROUNDING, j) * uncentred, variance, rounding)
        inverse = select(diagonal > 0.0, 1.0 / diagonal, 0.0)
        mass += fma(weight * offset, offset * inverse, 1.0)
        data_share = larger(fma(diagonal - alpha, inverse, EPSILON), data_share)
    noise = (12.0 + sqrt(get(sums, TALLY, DEPTH))) * mass * (EPSILON / d)
    # Cross-products hide every direction below their own noise, even where y asks nothing of it.
    full_rank = (_SURE_SIGNAL * rounding < 1.0) & (noise * trace <= PROMISE)
    return _Design(full_rank, noise, trace, sqrt(leverage), data_share)


@inline
def _solve_target(
    sums: Floats, notes: Floats, d: int, k: int, problem: Problem, design: _Design
) -> tuple[Vector, Vector]:
    """Put the coefficients for column k in `_OUTPUT`. Return where they are accurate, and Σ w r².

    The estimate is that of `least_squares.direct`. Σ w r² is NaN where it is not accurate.
    """
    R, weight = sums[HEAD:], get(sums, TALLY, WEIGHT)
    mean, squares, shifted = get(notes, _MEAN, k), get(sums, SQUARES, k), get(notes, _SHIFTED, k)
    if not problem.intercept:
        part, mean = weight * mean * mean, splat(0.0)
        squares, shifted = squares + part, shifted + part
    elimination.solve(R, d, k, notes, _SOLUTION)
    intercept, terms, left = mean, abs(mean), squares
    penalised = size = splat(0.0)
    for j in range(d):
        slope, diagonal = get(notes, _SOLUTION, j), get(notes, _DIAGONAL, j)
        put(notes, _OUTPUT, 1 + j, slope)
        if problem.intercept:
            term = get(notes, _MEAN, j) * slope
            intercept, terms = intercept - term, terms + abs(term)
        penalised = fma(diagonal * slope, slope, penalised)
        size = fma((diagonal - problem.alpha) * slope, slope, size)
        left -= fma(problem.alpha * slope, slope, get(R, j, k) * get(R, j, k))
    put(notes, _OUTPUT, 0, intercept)
    push = design.noise * (sqrt(penalised) + sqrt(design.data_share * shifted))
    slope_error = push * design.inverse_norm
    intercept_error = push * design.leverage + 2.0 * EPSILON * terms
    goal, whole_size = PROMISE * PROMISE, fma(weight * intercept, intercept, size)
    accurate = design.full_rank & _in_range(sums, mean, squares)
    accurate = accurate & (slope_error * slope_error * design.data_share <= goal * size)
    of_mean = design.noise * design.noise * shifted
    intercept_squares = fma(weight * intercept_error, intercept_error, of_mean)
    accurate = accurate & (intercept_squares <= goal * whole_size)
    known = (design.noise * (penalised + shifted) < _STATS_PROMISE * left) & (
        get(sums, SQUARES, k) > 0.0
    )
    return accurate, select(known | (shifted == 0.0), left, math.nan)


@inline
def _put_stats(
    sums: Floats, notes: Floats, d: int, k: int, t: int, left: Vector, kind: tuple[bool, bool]
) -> None:
    """Put column k's statistics in `_OUTPUT`, as `assess` would; `kind` is (intercept, errors)."""
    (intercept, errors), weight, mean = kind, get(sums, TALLY, WEIGHT), get(notes, _MEAN, k)
    squares = get(sums, SQUARES, k)
    if errors and not intercept:
        squares = fma(weight * mean, mean, squares)
    put(notes, _OUTPUT, R2, select(left == 0.0, 1.0, 1.0 - left / squares))
    put(notes, _OUTPUT, RMSE, sqrt(left / weight))
    if errors:
        freedom = get(sums, TALLY, COUNT) - (d + intercept)
        noise, spread = select(freedom > 0.0, left / freedom, math.nan), 1.0 / weight
        for j in range(d):
            noise = select(get(notes, _DIAGONAL, j) > 0.0, noise, math.nan)
            spread = fma(get(sums, HEAD + j, d + t), get(sums, HEAD + j, d + t), spread)
        put(notes, _OUTPUT, STD_ERR, sqrt(noise * spread) if intercept else splat(0.0))
        for j in range(d):
            put(notes, _OUTPUT, STD_ERR + 1 + j, sqrt(noise * get(notes, _VARIANCE, j)))


@inline
def _write_output(notes: Floats, table: Integers, target: int, out: Floats) -> None:
    for j in range(0, out.shape[2], LANES):
        lines = transposed(address(notes, (_OUTPUT, j * LANES)), VECTOR_BYTES)
        for m in range(LANES):
            if m < len(table):
                store(out, (table[m, SLOT], target, j), lines[m], out.shape[2] - j)


@inline
def solve_lanes(
    sums: Floats, notes: Floats, t: int, task: Task, table: Integers, results: Results
) -> None:
    """Write the results of the up to `LANES` members of `table`. Their sums are overwritten."""
    problem, rule, R, d = task.problem, task.rule, sums[HEAD:], results.coef.shape[2] - 1
    with_stats, with_errors = results.stats.shape[2] > 0, results.stats.shape[2] > STD_ERR
    count, flaw = get(sums, TALLY, COUNT), get(sums, TALLY, FLAW)
    enough = (count >= rule.min_rows) & first_lanes(len(table))
    safe, deficient = _set_up(sums, notes, d, t, problem)
    elimination.factor(R, d, d + t + 1)
    # A bound on the variances clears most members. The others are judged again, on exact ones.
    exact, k = with_errors, 0
    while k < t:
        if exact:
            elimination.find_variances(R, d, max(d + t + 1, d + SIDE), notes, _VARIANCE)
        else:
            elimination.bound_variances(R, d, notes, _VARIANCE)
        design = _judge_design(sums, notes, d, t, problem.alpha)
        while k < t:
            accurate, left = _solve_target(sums, notes, d, d + k, problem, design)
            if not exact and bits(enough & safe & ~accurate):
                exact = True
                break
            target = task.first_target + k
            _write_output(notes, table, target, results.coef)
            if with_stats:
                accurate = accurate & (left == left)
                _put_stats(sums, notes, d, d + k, t, left, (problem.intercept, with_errors))
                _write_output(notes, table, target, results.stats)
            status = select(deficient, splat(Status.RANK_DEFICIENT.value), Status.OK.value)
            status = select(safe & accurate, status, PENDING)
            status = select(flaw == INFINITE, Status.NON_FINITE.value, status)
            status = select(enough, status, Status.TOO_FEW_ROWS.value)
            if t > 1:
                squares = get(sums, SQUARES, d + k)
                status = select((flaw == INFINITE_TARGET) | ~(squares == squares), GAPPED, status)
            for m in range(len(table)):
                keep_rolled()
                slot, own = table[m, SLOT], int(lane(status, m))
                if table[m, STOP] - table[m, START] < rule.min_span and own != GAPPED:
                    own = Status.TOO_FEW_ROWS.value
                results.status[slot, target], results.n_rows[slot, target] = own, lane(count, m)
                if own > Status.RANK_DEFICIENT.value:
                    leave_blank(results, slot, target)
            k += 1
