"""The Gram routine without cross-products, for data that is wide, or is to be swept."""

from fastreg_kernels.crew import borrowed, shared
from fastreg_kernels.gram.layout import (
    ORIGIN,
    SCALE,
    SUM_OF_WEIGHTS,
    WEIGHT_SCALE,
    read_root_weights,
)
from fastreg_kernels.jit import in_python, inline, jitable, kernel, subroutine
from fastreg_kernels.matrix import FLOAT64, Matrix, Rows, columns_between, matrix, rows_between
from fastreg_kernels.reading import read_column, read_vector
from fastreg_kernels.scratch import Floats, fill, space, stack_room, view
from fastreg_kernels.simd import LANES, Vector, address, fma, load, prefetch, splat, store, total
from fastreg_kernels.strips import (
    GROUP,
    bounds,
    group_of_rows,
    has_dense_rows,
    has_short_rows,
    lies_by_rows,
    part_count,
    read_row,
    strip_count,
    turned,
)
from fastreg_kernels.vectors import add_multiple

# Values of a row or a column that are converted at a time, into the first-level cache.
_LENGTH, _HEIGHT = 256, 1024
_STAGED = GROUP * _LENGTH
# Memory delivers pieces of rows slowly if they have fewer values than this.
_SHORT_RUN = 2048
# Rows of up to this many values stay whole. Threads take spans of them, with sums of their own.
_UNCUT, _MOST_SPANS = 512, 4
# The loop does so much with each value that, unaided, it would ask for too few at once.
_AHEAD_BYTES = 512
# The first rows of the sums: the products with the first target, `SUMS` and `SUMS_OF_SQUARES`.
_TOTALS = 3

type _Form = tuple[int, int, int]
"""A kind, its step, and where the next group of rows starts if it is fetched as one run, or 0."""


@jitable
def _read_shares(rows: Rows, start: int, count: int, frame: Floats, shares: Floats) -> float:
    """Fill the rows of `shares` with √w and with the first target's z, and return Σ w."""
    weight = read_root_weights(rows.w, start, count, frame[WEIGHT_SCALE], shares[0])
    read_column(rows.y, 0, start, count, shares[1])
    for i in range(0, count, LANES):
        z = fma(load(shares, (1, i)), frame[SCALE, rows.X.d], -frame[ORIGIN, rows.X.d])
        store(shares, (1, i), z * load(shares, (0, i)))
    return weight


@inline
def _summed(z: Vector, root: Vector, target: Vector, totals: tuple) -> tuple:
    """Return the `_TOTALS` with the terms of z added."""
    return fma(z, target, totals[0]), fma(z, root, totals[1]), fma(z, z, totals[2])


@inline
def _add_vector(
    lines: tuple, form: _Form, offset: int, shares: Floats, frame: Floats, sums: Floats, at: tuple
) -> None:
    (kind, step, following), (j, count) = form, at
    scale, origin = load(frame, (SCALE, j), count), load(frame, (ORIGIN, j), count)
    totals = splat(0.0), splat(0.0), splat(0.0)
    for k in range(GROUP):
        in_one_run = following + offset * GROUP + k * LANES * step
        prefetch(in_one_run if following else lines[0] + offset + _AHEAD_BYTES)
        z = fma(read_vector(lines[0] + offset, kind, count), scale, -origin) * shares[0, k]
        totals, lines = _summed(z, shares[0, k], shares[1, k], totals), turned(lines)
    for k in range(_TOTALS):
        store(sums, (k, j), load(sums, (k, j), count) + totals[0], count)
        totals = turned(totals)


@inline
def _add_vectors(
    lines: tuple, form: _Form, shares: Floats, frame: Floats, sums: Floats, span: tuple
) -> None:
    (first, count), step = span, form[1]
    whole = count // LANES * LANES
    for j in range(0, whole, LANES):
        _add_vector(lines, form, j * step, shares, frame, sums, (first + j, LANES))
    _add_vector(lines, form, whole * step, shares, frame, sums, (first + whole, count - whole))


@jitable
def _add_group(X: Matrix, start: int, shares: Floats, frame: Floats, sums: Floats, at: int) -> None:
    """Add a group of dense rows of X, whose columns are those of the sums from `at` on."""
    lines = group_of_rows(X, start, X.n)
    following = lines[0] + GROUP * X.row_step if has_short_rows(X) else 0
    if X.kind == FLOAT64:  # A constant kind takes the choice out of the loop.
        _add_vectors(lines, (FLOAT64, 8, following), shares, frame, sums, (at, X.d))
    else:
        _add_vectors(lines, (X.kind, X.column_step, following), shares, frame, sums, (at, X.d))


@subroutine
def _add_by_rows(X: Matrix, rows: Rows, frame: Floats, sums: Floats, at: int) -> None:
    staging = view(0.0, stack_room(_STAGED), (GROUP, _LENGTH))
    block = view(0.0, stack_room(2 * _LENGTH), (2, _LENGTH))
    for start in range(0, X.n, GROUP):
        if start % _LENGTH == 0:
            fill(block, 0.0)
            _read_shares(rows, start, min(_LENGTH, X.n - start), frame, block)
        shares = view(0.0, address(block, (0, start % _LENGTH)), block.shape)
        if has_dense_rows(X):
            _add_group(X, start, shares, frame, sums, at)
            continue
        count = min(GROUP, X.n - start)
        for j in range(0, X.d, _LENGTH):
            piece = columns_between(X, j, min(j + _LENGTH, X.d))
            for k in range(count):
                read_row(piece, start + k, staging[k])
            staged = columns_between(matrix(staging[:count]), 0, piece.d)
            _add_group(staged, 0, shares, frame, sums, at + j)


@subroutine
def _add_by_columns(M: Matrix, rows: Rows, frame: Floats, sums: Floats, at: int) -> float:
    """Add M's columns to those of the sums from `at` on, and return Σ w."""
    values = view(0.0, stack_room(_HEIGHT), (_HEIGHT,))
    shares, weight = view(0.0, stack_room(2 * _HEIGHT), (2, _HEIGHT)), 0.0
    for start in range(0, M.n, _HEIGHT):
        count = min(_HEIGHT, M.n - start)
        weight += _read_shares(rows, start, count, frame, shares)
        for j in range(at, at + M.d):
            read_column(M, j - at, start, count, values)
            scale, origin = frame[SCALE, j], frame[ORIGIN, j]
            totals = splat(0.0), splat(0.0), splat(0.0)
            for i in range(0, count, LANES):
                z = fma(load(values, i), scale, -origin) * load(shares, (0, i))
                totals = _summed(z, load(shares, (0, i)), load(shares, (1, i)), totals)
            for k in range(_TOTALS):
                sums[k, j], totals = sums[k, j] + total(totals[0]), turned(totals)
    return weight


@jitable
def _add_strip(part: int, seat: int, rows: Rows, count: int, frame: Floats, sums: Floats) -> None:
    first, stop = bounds(rows.X.d, part, count)
    if lies_by_rows(rows.X):
        _add_by_rows(columns_between(rows.X, first, stop), rows, frame, sums, first)
    else:
        _add_by_columns(columns_between(rows.X, first, stop), rows, frame, sums, first)


@jitable
def _add_span(part: int, seat: int, rows: Rows, frame: Floats, totals: Floats) -> None:
    some = rows_between(rows, *bounds(rows.X.n, part, len(totals)))
    _add_by_rows(some.X, some, frame, totals[part], 0)


_add_strips, _add_spans = shared(_add_strip), shared(_add_span)


@kernel
def _column_sums(rows: Rows, frame: Floats, sums: Floats) -> None:
    (n, d), room = rows.X[:2], stack_room(_MOST_SPANS * _TOTALS * _UNCUT)
    fill(sums, 0.0)
    if lies_by_rows(rows.X) and d <= _UNCUT:
        totals = view(0.0, room, (min(part_count(n, d), _MOST_SPANS), _TOTALS, space(d)))
        fill(totals, 0.0)
        _add_spans(len(totals), len(totals), rows, frame, totals)
        for part in range(len(totals)):
            for k in range(_TOTALS):
                add_multiple(sums[k, :d], 1.0, totals[part, k])
    else:
        count = strip_count(n, d)
        if lies_by_rows(rows.X):
            count = min(count, 2 * (1 + d // _SHORT_RUN // 2))
        _add_strips(count, count, rows, count, frame, sums)
    sums[SUM_OF_WEIGHTS, 0] = _add_by_columns(rows.y, rows, frame, sums, d)


def _with_crew(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    with borrowed():
        _column_sums(rows, frame, sums)


@in_python(_with_crew)
def column_sums(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    """Like `gram`, for sums that have no rows of cross-products."""
    _column_sums(rows, frame, sums)
