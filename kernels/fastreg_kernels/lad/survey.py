"""How far rows lie from a plane: what IRLS weighs them by, and what folding sorts them by."""

import math

from fastreg_kernels.crew import shared
from fastreg_kernels.jit import inline, jitable, kernel, sizing
from fastreg_kernels.lad.noise import noises
from fastreg_kernels.lad.problem import CENTRE, SPREAD, TIGHTNESS
from fastreg_kernels.lad.selection import weighted_quantile
from fastreg_kernels.lad.tables import (
    block_range,
    block_shape,
    block_space,
    read_working,
    residuals_at,
    seats_for,
)
from fastreg_kernels.matrix import Rows
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, carve, padded, reserve, space
from fastreg_kernels.simd import (
    LANES,
    Vector,
    fma,
    load,
    select,
    splat,
    sqrt,
    store,
    total,
)

RESIDUAL, WEIGHT, DUAL, KEY, _FIELDS = range(5)
# One key in so many still sizes a band, and fits in memory beside the survey.
_THINNING = 3

TIE = 2.0**-45
"""A residual is zero below this share of the plane's `magnitude`: some hundred ulps."""
# Rows this close, a few ulps, have no order that a band could go by.
_EXACT = 2.0**-51
FINEST_JITTER = 2.0**-32
"""Far above the rounding of a residual, as a share of the magnitude."""
# Coarser jitter takes fewer rounds to reach. Up to this share of a mean residual, or of the
# magnitude if that is less, it sends few other rows to the wrong side.
_COARSEST_JITTER = 2.0**-18
# A width may hold this share fewer rows than it is asked for, which saves passes.
_SLACK = 0.08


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
        standard = (load(block, (j, i)) - frame[CENTRE, j]) * frame[TIGHTNESS, j]
        squares = fma(standard, standard, squares)
    return sqrt(squares)


@kernel
def distance_between(frame: Floats, plane: Floats, other: Floats) -> float:
    """Return a bound on |change of a fitted value| / reach, by Cauchy–Schwarz."""
    level, slopes = plane[0] - other[0], 0.0
    for j in range(len(plane) - 1):
        change = plane[1 + j] - other[1 + j]
        level, slopes = (
            level + change * frame[CENTRE, j],
            math.hypot(slopes, change * frame[SPREAD, j]),
        )
    return math.hypot(level, slopes)


@inline
def carve_survey(n: int, scratch: Floats) -> tuple[Floats, Floats]:
    """Carve each row's `RESIDUAL`, `WEIGHT`, `DUAL` estimate, and `KEY`: its distance, mostly."""
    return carve(scratch, (_FIELDS, padded(n)))


@jitable
def thin_keys(survey: Floats, scratch: Floats) -> tuple[Floats, Floats]:
    """Carve a row of some of the keys, so that Python may free the survey for a wider band."""
    count = survey.shape[1] // (_THINNING * LANES) * LANES
    keys, scratch = carve(reserve(scratch, space(count)), (1, count))
    _copy_spaced(keys[0], survey[KEY])
    return keys, scratch


@kernel
def _copy_spaced(some: Floats, keys: Floats) -> None:
    for i in range(len(some)):
        some[i] = keys[_THINNING * i]


@sizing
def survey_space(n: int, d: int) -> int:
    """Return the scratch for a survey and for `take_survey`."""
    return space(_FIELDS * padded(n)) + block_space(d)


@jitable
def _survey_part(
    k: int,
    seat: int,
    rows: Rows,
    frame: Floats,
    plane: Floats,
    jitter: float,
    survey: Floats,
    blocks: Floats,
) -> None:
    block, (first, stop) = blocks[seat], block_range(rows.X.n, k, len(blocks))
    for start in range(first, stop, BLOCK):
        count = min(BLOCK, rows.X.n - start)
        read_working(rows, frame, start, count, block)
        shake(block[rows.X.d][:count], start, jitter)
        for i in range(0, count, LANES):
            r, w = residuals_at(block, i, plane), load(block, (rows.X.d + 1, i))
            distance = abs(r) / reach_at(block, i, frame)
            store(survey, (RESIDUAL, start + i), r)
            store(survey, (WEIGHT, start + i), w)
            store(survey, (KEY, start + i), select(w > 0.0, distance, math.inf))


_survey_parts = shared(_survey_part)


@kernel
def take_survey(
    rows: Rows, frame: Floats, plane: Floats, jitter: float, survey: Floats, scratch: Floats
) -> None:
    """Fill the survey at a plane, but for its duals. y gets each row's noise, as in `sift`.

    `KEY` receives |r| / reach, or infinity for a row without weight.
    """
    d = rows.X.d
    parts = max(1, min(seats_for(rows.X.n * (d + 4)), len(scratch) // block_space(d)))
    blocks, _ = carve(scratch, (parts, *block_shape(d)))
    _survey_parts(parts, parts, rows, frame, plane, jitter, survey, blocks)


@kernel
def count_keys(keys: Floats) -> tuple[float, float]:
    """Return how many keys are finite, and their mean."""
    count = sizes = splat(0.0)
    for i in range(0, len(keys), LANES):
        key = load(keys, i)
        count += select(key < math.inf, splat(1.0), 0.0)
        sizes += select(key < math.inf, key, 0.0)
    return total(count), total(sizes) / total(count)


@inline
def width_holding(keys: Floats, count: float, guess: float) -> float:
    """Return a key that about so many do not exceed."""
    return weighted_quantile(keys, keys[:0], count, _SLACK * count, guess)


@kernel
def jitter_for_ties(
    survey: Floats, frame: Floats, plane: Floats, share: float
) -> tuple[float, float]:
    """Return noise for y that splits the rows on the plane, or 0 if they are under that share.

    It is 0 too if the noise would drown that share of real residuals, unless the ties are
    exact. Also count the rows on the plane.
    """
    size, w, loss, weight = magnitude(frame, plane), survey[WEIGHT], splat(0.0), splat(0.0)
    for i in range(0, len(w), LANES):
        loss, weight = fma(abs(load(survey, (RESIDUAL, i))), load(w, i), loss), weight + load(w, i)
    unit = size or frame[SPREAD, len(plane) - 1] or 1.0
    jitter = max(FINEST_JITTER * unit, _COARSEST_JITTER * min(unit, total(loss) / total(weight)))
    count = tied = exact = drowned = splat(0.0)
    for i in range(0, len(w), LANES):
        one, r = select(load(w, i) > 0.0, splat(1.0), 0.0), abs(load(survey, (RESIDUAL, i)))
        count, tied = count + one, tied + select(r <= TIE * size, one, 0.0)
        exact += select(r <= _EXACT * size, one, 0.0)
        drowned += select((r > TIE * size) & (r < jitter), one, 0.0)
    least = share * total(count)
    is_needed = total(tied) >= least > total(drowned) or total(exact) >= least
    return jitter if is_needed else 0.0, total(tied)


@kernel
def shake(values: Floats, first: int, jitter: float) -> None:
    """Add their noise to the values of the rows from `first` on."""
    for i in range(0, len(values) if jitter else 0, LANES):
        count = len(values) - i
        store(values, i, fma(jitter, noises(first + i), load(values, i, count)), count)
