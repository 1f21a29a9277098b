"""How far rows lie from a plane: what IRLS weighs them by, and what folding sorts them by."""

import math

from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.lad.problem import (
    CENTRE,
    SPREAD,
    block_shape,
    block_space,
    read_working,
    residuals_at,
)
from fastreg_kernels.lad.selection import weighted_quantile
from fastreg_kernels.matrix import Rows
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, carve, padded, space
from fastreg_kernels.simd import LANES, Vector, fma, load, select, splat, sqrt, store, total

RESIDUAL, WEIGHT, REACH, KEY, MASS, _FIELDS = range(6)

TIE = 2.0**-48
"""A residual is zero below this share of the plane's `magnitude`, times the row's reach."""


@kernel
def magnitude(frame: Floats, plane: Floats) -> float:
    """Return the size of the terms of a typical fitted value."""
    size = abs(plane[0])
    for j in range(len(plane) - 1):
        size += abs(plane[1 + j]) * (abs(frame[CENTRE, j]) + frame[SPREAD, j])
    return size


@inline
def reach_at(block: Floats, i: int, frame: Floats) -> Vector:
    """Return how far an error of the plane moves the fitted values of a vector of rows.

    It is the root of their leverage, were the columns uncorrelated. A rare dummy's rows reach far.
    """
    squares = splat(1.0)
    for j in range(len(block) - 2):
        standard = (load(block, (j, i)) - frame[CENTRE, j]) * (1.0 / frame[SPREAD, j])
        squares = fma(standard, standard, squares)
    return sqrt(squares)


@inline
def carve_survey(n: int, scratch: Floats) -> tuple[Floats, Floats]:
    """Carve each row's `RESIDUAL`, `WEIGHT` and `REACH`, and room for a search."""
    return carve(scratch, (_FIELDS, padded(n)))


@jitable
def survey_space(n: int, d: int) -> int:
    """Return the scratch for a survey and for `take_survey`."""
    return space(_FIELDS * padded(n)) + block_space(d)


@kernel
def take_survey(rows: Rows, frame: Floats, plane: Floats, survey: Floats, scratch: Floats) -> None:
    block, scratch = carve(scratch, block_shape(rows.X.d))
    for start in range(0, rows.X.n, BLOCK):
        count = min(BLOCK, rows.X.n - start)
        read_working(rows, frame, start, count, block)
        for i in range(0, count, LANES):
            store(survey, (RESIDUAL, start + i), residuals_at(block, i, plane))
            store(survey, (WEIGHT, start + i), load(block, (rows.X.d + 1, i)))
            store(survey, (REACH, start + i), reach_at(block, i, frame))


@kernel
def width_holding(survey: Floats, share: float, by_reach: bool) -> float:
    """Return the |r|, or |r| / reach, that holds that share of the rows of positive weight."""
    count = sizes = splat(0.0)
    for i in range(0, survey.shape[1], LANES):
        counts = load(survey, (WEIGHT, i)) > 0.0
        key = abs(load(survey, (RESIDUAL, i)))
        key = key / load(survey, (REACH, i)) if by_reach else key
        store(survey, (KEY, i), select(counts, key, math.inf))
        store(survey, (MASS, i), select(counts, splat(1.0), 0.0))
        count, sizes = count + load(survey, (MASS, i)), sizes + select(counts, key, 0.0)
    guess = share * total(sizes) / total(count)
    return weighted_quantile(survey[KEY], survey[MASS], share * total(count), guess)
