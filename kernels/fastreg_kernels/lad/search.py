"""The line search: the row at which the loss stops falling along a direction."""

import math
from typing import NamedTuple

from fastreg_kernels.jit import inline
from fastreg_kernels.lad.selection import lowest_bit, weighted_quantile
from fastreg_kernels.lad.tableau import DUAL, LOOSE_WEIGHT, MASS, RESIDUAL, STEP
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import LANES, bits, fma, load, select, splat, store, total

# A search may stop where the loss still falls at this share of its first rate, which saves passes,
# but not on a pivot below this share of the mean.
_SLACK, _LIGHT = 0.5, 1e-2
LEAST_MASS = 2.0**-20
"""A free slot's search passes this share of the mass, and so never stops on a tiny pivot."""


class Line(NamedTuple):
    """What a search reads and fills for each row, in whole vectors."""

    residuals: Floats
    weights: Floats
    steps: Floats
    masses: Floats


@inline
def line_of(by_row: Floats) -> Line:
    return Line(by_row[RESIDUAL], by_row[LOOSE_WEIGHT], by_row[STEP], by_row[MASS])


@inline
def breakpoints(line: Line, edge: Floats, sign: float, least: float) -> float:
    """List each step t > 0 at which a residual r − t · sign · change crosses zero.

    Its mass, w·|change|, is what it adds to the slope of the loss. Rows with |change| up to
    `least` are left out. Return the whole mass.
    """
    whole = splat(0.0)
    for i in range(0, len(line.steps), LANES):
        change = sign * load(edge, i)
        step = load(line.residuals, i) / change
        mass = load(line.weights, i) * abs(change)
        crosses = (step > 0.0) & (mass > 0.0) & (abs(change) > least)
        mass = select(crosses, mass, 0.0)
        store(line.steps, i, select(crosses, step, math.inf))
        store(line.masses, i, mass)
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
def stopping_row(line: Line, need: float, whole: float, guess: float) -> int:
    """Return the breakpoint at which the mass reaches about `need`, of the `whole`."""
    _, _, steps, masses = line
    for slack in _SLACK * need, 0.0:
        row = _heaviest_at(steps, masses, weighted_quantile(steps, masses, need, slack, guess))
        if row < 0 or masses[row] * len(masses) > _LIGHT * whole:
            break
    return row
