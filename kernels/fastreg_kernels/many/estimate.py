"""The error estimate of `least_squares.direct`, for `LANES` members side by side.

It reads the head of their `sums`, with `SQUARES` centred, and their *notes*: rows of vectors, with
an entry for each column of [X y].

==============  ===============================================================================
`MEAN`
`OFFSET`        The mean, less the origin of the sums.
`SHIFTED`       Σ z², about that origin.
`ROUNDING`      The squared share of the column's norm that is not signal.
`DIAGONAL`      Of A = XᵀX + αI.
`VARIANCE`      At least the diagonal of A⁻¹.
`PULL`          A⁻¹ times the means.
`OUTPUT`        One target's intercept and slopes, or its statistics.
==============  ===============================================================================
"""

from typing import NamedTuple

from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.least_squares.problem import PROMISE, Problem
from fastreg_kernels.least_squares.through_origin import KEPT
from fastreg_kernels.many.members import SLOT, STD_ERR
from fastreg_kernels.many.screening import TINY
from fastreg_kernels.many.sums import DEPTH, FLAW, SQUARES, TALLY, WEIGHT, get, larger, put
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import EPSILON, rounding_of
from fastreg_kernels.scales import LARGEST, SMALLEST
from fastreg_kernels.scratch import Floats, Integers, carve
from fastreg_kernels.simd import LANES, Vector, address, bits, fma, select, splat, sqrt, store
from fastreg_kernels.tile import VECTOR_BYTES, transposed

MEAN, OFFSET, SHIFTED, ROUNDING, DIAGONAL, VARIANCE, PULL, OUTPUT, _NOTES = range(9)

# Centring and solving add as much noise as this many roundings of the sums.
SOLVING_ROUNDINGS = 12.0
# In units of the data's rounding, every squared singular value must exceed 1: this, to be sure.
SURE_SIGNAL = 2.0
# A sum of squared residuals from moments cancels as R² nears 1. Past this error, use the rows.
STATS_PROMISE = 1e-9


class Design(NamedTuple):
    """What the targets' error estimates share. Â is A, scaled to a unit diagonal."""

    full_rank: Vector
    noise: Vector
    """The relative error of a cross-product."""
    inverse_norm: Vector
    """How much the noise can grow in the slopes: mostly a bound on the trace of Â⁻¹."""
    leverage: Vector
    data_share: Vector
    """The largest share of the data, beside the penalty, in a diagonal entry."""


@inline
def notes_shape(d: int, t: int) -> tuple[int, int]:
    return _NOTES, (d + t + STD_ERR + LANES) * LANES


@jitable
def carve_notes(rows: Rows, scratch: Floats) -> tuple[Floats, Floats]:
    d = rows.X.d
    notes, scratch = carve(scratch, notes_shape(d, rows.y.d))
    for j in range(d):
        put(notes, ROUNDING, j, splat(rounding_of(rows.X, j, d) ** 2))
    return notes, scratch


@inline
def in_range(sums: Floats, mean: Vector, squares: Vector, shifted: Vector) -> Vector:
    """Tell where a column is safe from underflow and overflow, or surely constant."""
    # About a distant origin, the centred squares can cancel to zero.
    constant = (squares == 0.0) & (shifted == 0.0) & (get(sums, TALLY, FLAW) < TINY)
    size = fma(get(sums, TALLY, WEIGHT) * mean, mean, squares)
    return ((squares > SMALLEST) | constant) & (size < LARGEST)


@inline
def factored_squares(sums: Floats, notes: Floats, j: int, alpha: float) -> Vector:
    """Return the squares that set column j's noise, where `through_origin` withholds the means."""
    mean = get(notes, MEAN, j)
    return fma(KEPT * get(sums, TALLY, WEIGHT) * mean, mean, get(notes, SHIFTED, j) + alpha)


@inline
def judge_design(sums: Floats, notes: Floats, d: int, alpha: float, withheld: Vector) -> Design:
    weight = get(sums, TALLY, WEIGHT)
    safe = (weight * weight > SMALLEST) & (weight * weight < LARGEST)
    trace = leverage = rounding = mass = data_share = splat(0.0)
    for j in range(d):
        diagonal, variance = get(notes, DIAGONAL, j), get(notes, VARIANCE, j)
        mean, offset, pull = get(notes, MEAN, j), get(notes, OFFSET, j), get(notes, PULL, j)
        trace, leverage = fma(diagonal, variance, trace), fma(diagonal * pull, pull, leverage)
        uncentred = fma(weight * mean, mean, get(sums, SQUARES, j))
        rounding = fma(get(notes, ROUNDING, j) * uncentred, variance, rounding)
        inverse = select(diagonal > 0.0, 1.0 / diagonal, 0.0)
        mass += fma(weight * offset, offset * inverse, 1.0)
        data_share = larger(fma(diagonal - alpha, inverse, EPSILON), data_share)
        safe = safe & in_range(sums, mean, diagonal, get(notes, SHIFTED, j))
    if bits(withheld > 0.0):
        centred = splat(1.0)  # This much is for the rounding of the means and of the rotations.
        for j in range(d):
            centred = fma(factored_squares(sums, notes, j, alpha), get(notes, VARIANCE, j), centred)
        trace = select((withheld > 0.0) & (centred < trace), sqrt(centred * trace), trace)
    noise = (SOLVING_ROUNDINGS + sqrt(get(sums, TALLY, DEPTH))) * (EPSILON / d) * mass
    # Cross-products hide every direction below their own noise, even where y asks nothing of it.
    full_rank = safe & (SURE_SIGNAL * rounding < 1.0) & (noise * trace <= PROMISE)
    return Design(full_rank, noise, trace, sqrt(leverage), data_share)


@inline
def judge_target(
    sums: Floats, notes: Floats, d: int, k: int, problem: Problem, design: Design
) -> tuple[Vector, Vector]:
    """Like `judge_slopes`, for column k of the sums."""
    weight, mean = get(sums, TALLY, WEIGHT), get(notes, MEAN, k)
    squares, shifted = get(sums, SQUARES, k), get(notes, SHIFTED, k)
    if not problem.intercept:
        part, mean = weight * mean * mean, splat(0.0)
        squares, shifted = squares + part, shifted + part
    accurate, error = judge_slopes(notes, d, (weight, mean, shifted), problem, design)
    return accurate & in_range(sums, mean, squares, shifted), error


@inline
def judge_slopes(
    notes: Floats, d: int, target: tuple[Vector, Vector, Vector], problem: Problem, design: Design
) -> tuple[Vector, Vector]:
    """Add the intercept to the slopes in `OUTPUT`, for a target of that weight, mean and Σ z².

    Return where they are accurate, and the error of a Σ w r² that is taken from the sums.
    """
    weight, mean, shifted = target
    intercept, terms = mean, abs(mean)
    penalised = size = splat(0.0)
    for j in range(d):
        slope, diagonal = get(notes, OUTPUT, 1 + j), get(notes, DIAGONAL, j)
        if problem.intercept:
            term = get(notes, MEAN, j) * slope
            intercept, terms = intercept - term, terms + abs(term)
        penalised = fma(diagonal * slope, slope, penalised)
        size = fma((diagonal - problem.alpha) * slope, slope, size)
    put(notes, OUTPUT, 0, intercept)
    push = design.noise * (sqrt(penalised) + sqrt(design.data_share * shifted))
    slope_error = push * design.inverse_norm
    intercept_error = push * design.leverage + 2.0 * EPSILON * terms
    goal, whole_size = PROMISE * PROMISE, fma(weight * intercept, intercept, size)
    accurate = design.full_rank & (slope_error * slope_error * design.data_share <= goal * size)
    of_mean = design.noise * design.noise * shifted
    intercept_squares = fma(weight * intercept_error, intercept_error, of_mean)
    return accurate & (intercept_squares <= goal * whole_size), design.noise * (penalised + shifted)


@inline
def write_output(notes: Floats, table: Integers, target: int, out: Floats) -> None:
    """Copy each lane of `OUTPUT` to its member's slot."""
    for j in range(0, out.shape[2], LANES):
        lines = transposed(address(notes, (OUTPUT, j * LANES)), VECTOR_BYTES)
        for m in range(LANES):
            if m < len(table):
                store(out, (table[m, SLOT], target, j), lines[m], out.shape[2] - j)
