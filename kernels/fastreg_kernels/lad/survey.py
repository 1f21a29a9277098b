"""How far rows lie from a plane: what IRLS weighs them by, and what folding sorts them by."""

import math

from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.lad.problem import (
    CENTRE,
    SPREAD,
    block_shape,
    block_space,
    noise,
    read_working,
    residuals_at,
)
from fastreg_kernels.lad.selection import weighted_quantile
from fastreg_kernels.matrix import Rows
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, carve, padded, space
from fastreg_kernels.simd import LANES, Vector, fma, load, select, splat, sqrt, store, total

RESIDUAL, WEIGHT, REACH, KEY, MASS, _FIELDS = range(6)

TIE = 2.0**-45
"""A residual is zero below this share of the plane's `magnitude`: some hundred ulps."""
# Far above the rounding of a residual, and far below real ones; as a share of the magnitude.
_JITTER = 2.0**-32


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
    """Fill the survey at a plane. `KEY` receives y."""
    block, scratch = carve(scratch, block_shape(rows.X.d))
    for start in range(0, rows.X.n, BLOCK):
        count = min(BLOCK, rows.X.n - start)
        read_working(rows, frame, start, count, block)
        for i in range(0, count, LANES):
            store(survey, (RESIDUAL, start + i), residuals_at(block, i, plane))
            store(survey, (KEY, start + i), load(block, (rows.X.d, i)))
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


@kernel
def jitter_for_ties(survey: Floats, frame: Floats, plane: Floats, share: float) -> float:
    """Return noise for y that splits the rows on the plane, or 0 if they are under that share.

    It is 0 too if the noise would drown that share of real residuals.
    """
    size = magnitude(frame, plane)
    jitter = _JITTER * (size or frame[SPREAD, len(plane) - 1] or 1.0)
    count = tied = drowned = splat(0.0)
    for i in range(0, survey.shape[1], LANES):
        one = select(load(survey, (WEIGHT, i)) > 0.0, splat(1.0), 0.0)
        r = abs(load(survey, (RESIDUAL, i)))
        count, tied = count + one, tied + select(r <= TIE * size, one, 0.0)
        drowned += select((r > TIE * size) & (r < jitter), one, 0.0)
    return jitter if total(tied) >= share * total(count) > total(drowned) else 0.0


@kernel
def shake(values: Floats, first: int, step: int, jitter: float) -> None:
    """Add each row's noise, as `sift` will, to values[first::step]."""
    for row, i in enumerate(range(first, len(values), step)):
        values[i] += jitter * noise(row)
