"""Least squares and ridge for `LANES` members side by side, from their `sums`.

The sums' rows from `HEAD` on are centred to [XᵀX + αI, Xᵀy, means], and factored into
[R, Qᵀy, R⁻ᵀmeans]. A member that the error estimate does not clear is left `DOUBTFUL`, or
`PENDING` if its sums are not finite, as those of unscreened rows may be.
"""

import math
from typing import NamedTuple

from numba.core import types

from fastreg_kernels.compensated import Pair
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.many import elimination
from fastreg_kernels.many.estimate import (
    DIAGONAL,
    MEAN,
    OFFSET,
    OUTPUT,
    PULL,
    SHIFTED,
    STATS_PROMISE,
    VARIANCE,
    carve_notes,
    judge_design,
    judge_target,
    notes_shape,
    write_output,
)
from fastreg_kernels.many.lane_tile import SIDE
from fastreg_kernels.many.members import (
    DOUBTFUL,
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
from fastreg_kernels.many.screening import INFINITE, INFINITE_TARGET
from fastreg_kernels.many.sums import (
    COUNT,
    FLAW,
    HEAD,
    LINEAR,
    ORIGIN,
    SQUARES,
    TALLY,
    WEIGHT,
    get,
    put,
    sums_shape,
)
from fastreg_kernels.many.through_origin import rotate_in, rotated_residuals, withheld_weight
from fastreg_kernels.matrix import Rows
from fastreg_kernels.scratch import Floats, Integers, carve, space
from fastreg_kernels.simd import (
    Vector,
    bits,
    first_lanes,
    fma,
    keep_rolled,
    lane,
    select,
    splat,
    sqrt,
)
from fastreg_kernels.status import Status


class Task(NamedTuple):
    problem: Problem
    rule: Rule
    first_target: int
    """Which of the results' targets is the first column of y."""


_PROBLEM = types.NamedTuple((types.float64, types.boolean), Problem)
TASK = types.NamedTuple((_PROBLEM, types.NamedUniTuple(types.int64, 2, Rule), types.int64), Task)


@inline
def lanes_space(d: int, t: int) -> int:
    sums, notes = sums_shape(d, t), notes_shape(d, t)
    return space(sums[0] * sums[1]) + space(notes[0] * notes[1])


@jitable
def carve_lanes(rows: Rows, scratch: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the sums, the notes that solving them takes, and the rest of the scratch."""
    sums, scratch = carve(scratch, sums_shape(rows.X.d, rows.y.d))
    notes, scratch = carve_notes(rows, scratch)
    return sums, notes, scratch


@inline
def _set_up(sums: Floats, notes: Floats, d: int, t: int, problem: Problem) -> Pair:
    """Complete the system. Return where a column is constant, and the means' withheld weight.

    A constant column is taken out, and so gets the slope of smallest norm: zero.
    """
    weight, R, columns = get(sums, TALLY, WEIGHT), sums[HEAD:], d + t
    inverse, deficient = select(weight > 0.0, 1.0 / weight, 0.0), first_lanes(0)
    for j in range(columns):
        linear = get(R, j, columns) if j < d else get(sums, LINEAR, j)
        shifted, offset = get(R, j, j) if j < d else get(sums, SQUARES, j), linear * inverse
        put(notes, MEAN, j, get(sums, ORIGIN, j) + offset)
        put(notes, OFFSET, j, offset)
        put(notes, SHIFTED, j, shifted)
        put(sums, SQUARES, j, fma(-offset, linear, shifted))
    withheld = splat(0.0) if problem.intercept else withheld_weight(sums, notes, d)
    for i in range(d):
        linear, mean = get(R, i, columns), get(notes, MEAN, i)
        for j in range(i, columns):
            put(R, i, j, fma(-linear, get(notes, OFFSET, j), get(R, i, j)))
        for j in range(i, i if problem.intercept else columns):
            put(R, i, j, fma((weight - withheld) * mean, get(notes, MEAN, j), get(R, i, j)))
        put(R, i, columns, mean if problem.intercept else splat(0.0))
        pivot = get(R, i, i) + problem.alpha
        diagonal = fma(withheld * mean, mean, pivot)
        deficient = deficient | (diagonal == 0.0)
        put(notes, DIAGONAL, i, diagonal)
        put(R, i, i, select(diagonal == 0.0, math.inf, pivot))
    return deficient, withheld


@inline
def _residual_squares(
    sums: Floats, notes: Floats, d: int, k: int, problem: Problem, error: Vector
) -> Vector:
    """Return Σ w r² of column k, whose slopes are in `OUTPUT`, or NaN where it is not accurate."""
    left, mean = get(sums, SQUARES, k), get(notes, MEAN, k)
    if not problem.intercept:
        left = fma(get(sums, TALLY, WEIGHT) * mean, mean, left)
    for j in range(d):
        slope, explained = get(notes, OUTPUT, 1 + j), get(sums, HEAD + j, k)
        left -= fma(problem.alpha * slope, slope, explained * explained)
    known = (error < STATS_PROMISE * left) & (get(sums, SQUARES, k) > 0.0)
    return select(known | (error == 0.0), left, math.nan)


@inline
def _put_stats(
    sums: Floats, notes: Floats, d: int, k: int, t: int, left: Vector, kind: tuple[bool, bool]
) -> None:
    """Put column k's statistics in `OUTPUT`, as `assess` would; `kind` is (intercept, errors)."""
    (intercept, errors), weight, mean = kind, get(sums, TALLY, WEIGHT), get(notes, MEAN, k)
    squares = get(sums, SQUARES, k)
    if errors and not intercept:
        squares = fma(weight * mean, mean, squares)
    put(notes, OUTPUT, R2, select(left == 0.0, 1.0, 1.0 - left / squares))
    put(notes, OUTPUT, RMSE, sqrt(left / weight))
    if errors:
        freedom = get(sums, TALLY, COUNT) - (d + intercept)
        noise, spread = select(freedom > 0.0, left / freedom, math.nan), 1.0 / weight
        for j in range(d):
            noise = select(get(notes, DIAGONAL, j) > 0.0, noise, math.nan)
            spread = fma(get(sums, HEAD + j, d + t), get(sums, HEAD + j, d + t), spread)
        put(notes, OUTPUT, STD_ERR, sqrt(noise * spread) if intercept else splat(0.0))
        for j in range(d):
            put(notes, OUTPUT, STD_ERR + 1 + j, sqrt(noise * get(notes, VARIANCE, j)))


@kernel
def solve_lanes(
    sums: Floats, notes: Floats, t: int, task: Task, table: Integers, results: Results
) -> None:
    """Write the results of the up to `LANES` members of `table`. Their sums are overwritten."""
    problem, rule, R, d = task.problem, task.rule, sums[HEAD:], results.coef.shape[2] - 1
    with_stats, with_errors = results.stats.shape[2] > 0, results.stats.shape[2] > STD_ERR
    count, flaw = get(sums, TALLY, COUNT), get(sums, TALLY, FLAW)
    enough = (count >= rule.min_rows) & first_lanes(len(table))
    deficient, withheld = _set_up(sums, notes, d, t, problem)
    elimination.factor(R, d, d + t + 1)
    if bits(withheld > 0.0):
        rotate_in(sums, notes, d, t, withheld)
    elimination.solve(R, d, d + t, notes, (PULL, 0))
    # A bound on the variances clears most members. The others are judged again, on exact ones.
    exact, k = with_errors, 0
    while k < t:
        if exact:
            elimination.find_variances(R, d, max(d + t + 1, d + SIDE), notes, VARIANCE)
        else:
            elimination.bound_variances(R, d, notes, VARIANCE)
        design = judge_design(sums, notes, d, problem.alpha, withheld)
        while k < t:
            elimination.solve(R, d, d + k, notes, (OUTPUT, 1))
            accurate, error = judge_target(sums, notes, d, d + k, problem, design)
            if not exact and bits(enough & ~accurate):
                exact = True
                break
            target = task.first_target + k
            write_output(notes, table, target, results.coef)
            if with_stats:
                left = _residual_squares(sums, notes, d, d + k, problem, error)
                if bits(withheld > 0.0):
                    errors = design.noise, error
                    rotated = rotated_residuals(sums, notes, d, d + k, problem.alpha, errors)
                    left = select(withheld > 0.0, rotated, left)
                accurate = accurate & (left == left)
                _put_stats(sums, notes, d, d + k, t, left, (problem.intercept, with_errors))
                write_output(notes, table, target, results.stats)
            status = select(deficient, splat(Status.RANK_DEFICIENT.value), Status.OK.value)
            finite = design.noise * get(notes, SHIFTED, d + k) < math.inf
            status = select(accurate, status, select(finite, splat(DOUBTFUL), PENDING))
            status = select(flaw == INFINITE, Status.NON_FINITE.value, status)
            status = select(enough, status, Status.TOO_FEW_ROWS.value)
            if t > 1:
                squares = get(sums, SQUARES, d + k)
                status = select((flaw >= INFINITE_TARGET) | ~(squares == squares), GAPPED, status)
            for m in range(len(table)):
                keep_rolled()
                slot, own = table[m, SLOT], int(lane(status, m))
                if table[m, STOP] - table[m, START] < rule.min_span and own != GAPPED:
                    own = Status.TOO_FEW_ROWS.value
                results.status[slot, target], results.n_rows[slot, target] = own, lane(count, m)
                if own > Status.RANK_DEFICIENT.value:
                    leave_blank(results, slot, target)
            k += 1
