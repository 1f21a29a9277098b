"""What the steps of a quantile fit share: the setting, the progress, and the working units.

A `frame` is (5, d + 2), with a column for each of [X y w]. A value in working units is
value · `SCALE` − `ORIGIN`; there, a column has the mean `CENTRE` and the deviation `SPREAD`,
whose reciprocal is `TIGHTNESS`. A `plane` is (1 + d,): an intercept and slopes in working units.
"""

import math
from typing import NamedTuple

from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE
from fastreg_kernels.jit import inline, kernel
from fastreg_kernels.lad.selection import least_lane
from fastreg_kernels.matrix import Matrix, Rows, between
from fastreg_kernels.moments import SQUARES, WEIGHT, mean
from fastreg_kernels.reading import BLOCK, cell, read_column
from fastreg_kernels.scratch import (
    Floats,
    Integers,
    carve,
    carve_integers,
    copy,
    fill,
    padded,
    space,
    stack_room,
    view,
)
from fastreg_kernels.simd import (
    LANES,
    first_lanes,
    fma,
    load,
    select,
    splat,
    store,
)

CENTRE, SPREAD, TIGHTNESS, FRAME_HEIGHT = range(2, 6)
ROUNDS, EXCHANGES, VERTEX = 0, 1, 2
NO_LIMIT = 2**62
NO_ROW = -1

# The origin of a column of X is the smallest of this many rows' values.
_ORIGIN_ROWS = 7
# Units are chosen to bring the largest y near 1. This keeps the rest of y clear of underflow.
_HEADROOM = 2.0**250


class Problem(NamedTuple):
    """Minimise Σ w ρ(y − b₀ − x·b), where ρ(r) = max(quantile · r, (quantile − 1) · r)."""

    quantile: float
    intercept: bool
    max_iter: int
    """The most IRLS rounds and exchanges, together, for one target; or `NO_LIMIT`."""


class Progress(NamedTuple):
    """Where the fit of one target stands. Each step starts from it and overwrites it."""

    plane: Floats
    vertex: Integers
    """(1 + d,): the rows that the plane passes through, and `NO_ROW` for the places left over."""
    tally: Integers
    """The `ROUNDS` of IRLS and the `EXCHANGES` so far."""


@inline
def carve_record(t: int, d: int, scratch: Floats) -> tuple[Integers, Floats]:
    """Carve a record with no warm start.

    A record is (t, 3 + d): each target's `ROUNDS` and `EXCHANGES`, and its vertex from `VERTEX` on.
    """
    record, scratch = carve_integers(scratch, (t, VERTEX + 1 + d))
    for k in range(t):
        forget(record[k])
    return record, scratch


@inline
def record_space(t: int, d: int) -> int:
    return space(t * (VERTEX + 1 + d))


@inline
def iterations_left(problem: Problem, progress: Progress) -> int:
    return problem.max_iter - progress.tally[ROUNDS] - progress.tally[EXCHANGES]


@inline
def forget(vertex: Integers) -> None:
    for j in range(len(vertex)):
        vertex[j] = NO_ROW


@inline
def is_warm(vertex: Integers, n: int) -> bool:
    """Tell whether most of a vertex is among n rows."""
    known = 0
    for row in vertex:
        known += 0 <= row < n
    return 2 * known > len(vertex)


@inline
def value_range(values: Floats, weights: Floats) -> tuple[float, float]:
    """Return the least and the greatest value of positive weight. Both are whole vectors long."""
    low = negated_high = splat(math.inf)
    for i in range(0, len(values), LANES):
        value, counts = load(values, i), load(weights, i) > 0.0
        low = select(counts & (value < low), value, low)
        negated_high = select(counts & (-value < negated_high), -value, negated_high)
    return least_lane(low), -least_lane(negated_high)


@inline
def nearest_zero(low: float, high: float) -> float:
    """Return the origin for values in that range, which rounds none by more than its own ulp."""
    return min(max(low, 0.0), high)


@inline
def _origin_of_y(rows: Rows, block: Floats) -> float:
    low, high = math.inf, -math.inf
    for start in range(0, rows.X.n, BLOCK):
        count = min(BLOCK, rows.X.n - start)
        y, w = block[0][: padded(count)], block[1][: padded(count)]
        read_field(between(rows.y, start, start + count), 1.0, 0.0, y)
        read_field(between(rows.w, start, start + count), 1.0, 0.0, w)
        least, greatest = value_range(y, w)
        low, high = min(low, least), max(high, greatest)
        if low <= 0.0 <= high:
            break
    return nearest_zero(low, high) if low <= high else 0.0


@kernel
def read_field(M: Matrix, scale: float, origin: float, out: Floats) -> None:
    """out = scale · (y or w) − origin, and then zeros up to a whole vector, where it ends."""
    if M.d:
        read_column(M, 0, 0, M.n, out)
    for i in range(0, M.n, LANES):
        value = fma(load(out, i) if M.d else splat(1.0), scale, -origin)
        store(out, i, value if i + LANES <= M.n else select(first_lanes(M.n - i), value, 0.0))


@kernel
def place_frame(
    rows: Rows, intercept: bool, moments: Floats, columns: Integers, frame: Floats
) -> None:
    """Fill the frame of rows with one target, whose [X y] are those `columns` of the moments.

    The origin removes a column's offset. It is a small value of the column, and not its mean,
    which one outlier could move far enough to round the other rows away. Nearly all of y may be
    outliers, so all of it is searched.
    """
    n, d, block = rows.X.n, rows.X.d, view(0.0, stack_room(2 * BLOCK), (2, BLOCK))
    for j, column in enumerate(columns):
        frame[SCALE, j], frame[ORIGIN, j] = moments[SCALE, column], mean(moments, column)
    for k in range(_ORIGIN_ROWS if intercept else 0):
        i = (2 * k + 1) * n // (2 * _ORIGIN_ROWS)
        for j in range(d if rows.w.d == 0 or cell(rows.w, i, 0) > 0.0 else 0):
            value = cell(rows.X, i, j) * frame[SCALE, j]
            if abs(value) < abs(frame[ORIGIN, j]):
                frame[ORIGIN, j] = value
    frame[ORIGIN, d] = _origin_of_y(rows, block) * frame[SCALE, d] if intercept else 0.0
    for j, column in enumerate(columns):
        frame[CENTRE, j] = mean(moments, column) - frame[ORIGIN, j]
        frame[SPREAD, j] = math.sqrt(moments[SQUARES, column] / moments[WEIGHT])
        frame[TIGHTNESS, j] = 1.0 / frame[SPREAD, j]
    for part in range(FRAME_HEIGHT):
        frame[part, d] *= _HEADROOM if moments[SCALE, columns[d]] < 1.0 else 1.0
        frame[part, d + 1] = moments[WEIGHT_SCALE] if part == SCALE else 0.0


@inline
def plain_frame(frame: Floats, scratch: Floats) -> tuple[Floats, Floats]:
    """Carve the frame for rows that are already in the working units of `frame`."""
    plain, scratch = carve(scratch, frame.shape)
    copy(plain, frame)
    fill(plain[SCALE], 1.0)
    fill(plain[ORIGIN], 0.0)
    return plain, scratch


@inline
def frame_space(d: int) -> int:
    return space(FRAME_HEIGHT * (d + 2))


@kernel
def to_plane(frame: Floats, y_scale: float, coef: Floats, plane: Floats) -> None:
    """Fill the plane through the means that has coef's slopes, which are for y · `y_scale`."""
    d = len(plane) - 1
    plane[0] = frame[CENTRE, d]
    for j in range(d):
        plane[1 + j] = coef[1 + j] * (frame[SCALE, d] / y_scale)
        plane[0] -= frame[CENTRE, j] * plane[1 + j]


@kernel
def to_coef(frame: Floats, plane: Floats, coef: Floats) -> bool:
    """Fill coef, (1 + d,), with the plane in the user's units, and tell whether it is finite."""
    d = len(plane) - 1
    intercept, finite = plane[0] + frame[ORIGIN, d], True
    for j in range(d):
        intercept = fma(-frame[ORIGIN, j], plane[1 + j], intercept)
        coef[1 + j] = plane[1 + j] * (frame[SCALE, j] / frame[SCALE, d])
        finite &= math.isfinite(coef[1 + j])
    coef[0] = intercept / frame[SCALE, d]
    return finite and math.isfinite(coef[0])
