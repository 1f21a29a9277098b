"""What the steps of a quantile fit share: the setting, the progress, and the working units.

A `frame` is (5, d + 2), with a column for each of [X y w]. A value in working units is
value · `SCALE` − `ORIGIN`; there, a column has the mean `CENTRE` and the deviation `SPREAD`,
whose reciprocal is `TIGHTNESS`. A `plane` is (1 + d,): an intercept and slopes in working units.
A `table` holds copied rows in working units, with a row of its own for each column of [X y w].
"""

import math
from typing import NamedTuple

from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE, pitch
from fastreg_kernels.jit import inline, kernel
from fastreg_kernels.matrix import Rows, columns_between, matrix, take
from fastreg_kernels.moments import SQUARES, WEIGHT, mean
from fastreg_kernels.reading import BLOCK, cell, read_block, read_column, stored_row
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, copy, fill, space, view
from fastreg_kernels.simd import (
    LANES,
    Vector,
    address,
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

# The origin is the smallest of this many rows' values.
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
def noise(i: int) -> float:
    """Return a fixed pseudo-random number in (−1, 1), never 0, for an integer below 2⁶³."""
    mixed = (i + 1) * 0x2545F4914F6CDD1D
    mixed = (mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D
    return ((mixed >> 12) + 0.5) * 2.0**-51


@kernel
def place_frame(
    rows: Rows, intercept: bool, moments: Floats, columns: Integers, frame: Floats
) -> None:
    """Fill the frame of rows with one target, whose [X y] are those `columns` of the moments.

    The origin removes a column's offset. It is a small value of the column, and not its mean,
    which one outlier could move far enough to round the other rows away.
    """
    n, d = rows.X.n, rows.X.d
    for j, column in enumerate(columns):
        frame[SCALE, j], frame[ORIGIN, j] = moments[SCALE, column], mean(moments, column)
    for k in range(_ORIGIN_ROWS if intercept else 0):
        i = (2 * k + 1) * n // (2 * _ORIGIN_ROWS)
        for j in range(d + 1 if rows.w.d == 0 or cell(rows.w, i, 0) > 0.0 else 0):
            value = cell(rows.X if j < d else rows.y, i, j if j < d else 0) * frame[SCALE, j]
            if abs(value) < abs(frame[ORIGIN, j]):
                frame[ORIGIN, j] = value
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


@inline
def block_shape(d: int) -> tuple[int, int]:
    return d + 2, BLOCK + LANES  # The spare vector spreads a column over the cache.


@inline
def block_space(d: int) -> int:
    return space((d + 2) * (BLOCK + LANES))


@kernel
def read_working(rows: Rows, frame: Floats, start: int, count: int, block: Floats) -> None:
    """block[j, :count] = column j of [X y w][start:] in working units.

    Rows of zero weight, which may be wild, become zeros; so does the rest of the last vector.
    """
    d = rows.X.d
    read_block(rows.X, start, count, block)
    read_column(rows.y, 0, start, count, block[d])
    if rows.w.d:
        read_column(rows.w, 0, start, count, block[d + 1])
    for i in range(0, count, LANES):
        w = load(block, (d + 1, i)) if rows.w.d else select(first_lanes(count - i), splat(1.0), 0.0)
        w *= frame[SCALE, d + 1]
        store(block, (d + 1, i), w)
        for j in range(d + 1):
            value = fma(load(block, (j, i)), frame[SCALE, j], -frame[ORIGIN, j])
            store(block, (j, i), select(w > 0.0, value, 0.0))


@inline
def residuals_at(block: Floats, i: int, plane: Floats) -> Vector:
    """Return the residuals of a vector of the block's rows, from row i on."""
    d = len(plane) - 1
    r = load(block, (d, i)) - plane[0]
    for j in range(d):
        r = fma(load(block, (j, i)), -plane[1 + j], r)
    return r


@inline
def table_shape(m: int, d: int) -> tuple[int, int]:
    return d + 2, pitch(m)


@inline
def table_space(m: int, d: int) -> int:
    return space((d + 2) * (m + 2 * LANES))


GATHER_SPACE = 3 * BLOCK


@kernel
def gather(rows: Rows, frame: Floats, picks: Integers, table: Floats, scratch: Floats) -> None:
    """table[:, k] = [X y w][picks[k]] in working units. `NO_ROW` stands for the first row."""
    stored, scratch = carve_integers(scratch, (3, BLOCK))
    picked = Rows(take(rows.X, stored[0]), take(rows.y, stored[1]), take(rows.w, stored[2]))
    for start in range(0, len(picks), BLOCK):
        count = min(BLOCK, len(picks) - start)
        for i in range(count):
            row = max(picks[start + i], 0)
            stored[0, i], stored[1, i] = stored_row(rows.X, row), stored_row(rows.y, row)
            stored[2, i] = stored_row(rows.w, row)
        read_working(picked, frame, 0, count, view(0.0, address(table, (0, start)), table.shape))


@inline
def rows_of_table(table: Floats, m: int) -> Rows:
    """Return the first m rows that a table holds."""
    M, d = matrix(table.T[:m]), len(table) - 2
    return Rows(
        columns_between(M, 0, d), columns_between(M, d, d + 1), columns_between(M, d + 1, d + 2)
    )
