"""The line search on a tableau: the row at which the loss stops falling along a direction."""

import math

from fastreg_kernels.jit import inline
from fastreg_kernels.lad.selection import lowest_bit, weighted_quantile
from fastreg_kernels.lad.tableau import DUAL, LOOSE_WEIGHT, MASS, RESIDUAL, STEP
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import LANES, bits, fma, load, select, splat, store, total

# A search may stop where the loss still falls at this share of its first rate, which saves passes,
# but not on a pivot below this share of the mean.
_SLACK, _LIGHT = 0.5, 1e-2


@inline
def breakpoints(by_row: Floats, edge: Floats, sign: float, least: float) -> float:
    """List each `STEP` t > 0 at which a residual r − t · sign · change crosses zero.

    Its `MASS`, w·|change|, is what it adds to the slope of the loss. Rows with |change| up to
    `least` are left out. Return the whole mass.
    """
    whole = splat(0.0)
    for i in range(0, by_row.shape[1], LANES):
        change = sign * load(edge, i)
        step = load(by_row, (RESIDUAL, i)) / change
        mass = load(by_row, (LOOSE_WEIGHT, i)) * abs(change)
        crosses = (step > 0.0) & (mass > 0.0) & (abs(change) > least)
        mass = select(crosses, mass, 0.0)
        store(by_row, (STEP, i), select(crosses, step, math.inf))
        store(by_row, (MASS, i), mass)
        whole += mass
    return total(whole)


@inline
def _heaviest_at(steps: Floats, masses: Floats, step: float) -> int:
    row, heaviest = -1, 0.0
    for start in range(0, len(steps), LANES):
        found = bits(load(steps, start) == step)
        while found:
            i, found = start + lowest_bit(found), found & (found - 1)
            if masses[i] > heaviest:
                row, heaviest = i, masses[i]
    return row


@inline
def size_up(by_row: Floats) -> tuple[float, float]:
    """Return Σ dual², and about the reciprocal of the weight for each unit of residual near 0."""
    squares = sizes = weight = splat(0.0)
    for i in range(0, by_row.shape[1], LANES):
        duals = load(by_row, (DUAL, i))
        squares, weight = fma(duals, duals, squares), weight + abs(duals)
        sizes += abs(load(by_row, (RESIDUAL, i)))
    return total(squares), total(sizes) / total(weight)


@inline
def stopping_row(by_row: Floats, need: float, whole: float, guess: float) -> int:
    """Return the breakpoint at which the mass reaches about `need`, of the `whole`."""
    steps, masses = by_row[STEP], by_row[MASS]
    for slack in _SLACK * need, 0.0:
        row = _heaviest_at(steps, masses, weighted_quantile(steps, masses, need, slack, guess))
        if row < 0 or masses[row] * len(masses) > _LIGHT * whole:
            break
    return row
