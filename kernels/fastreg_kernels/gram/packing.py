"""Rows of Z, packed for the tiles, which add outer products with vectors that run along a row.

A block of rows becomes a panel of slivers. Sliver v holds columns v·LANES … of each row, one
vector a row, so every stream that a tile reads is contiguous.
"""

import numpy as np

from fastreg_kernels.gram.layout import ORIGIN, SCALE, SUMS, SUMS_OF_SQUARES
from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.matrix import FLOAT64, Matrix, Rows, columns_between, place_of
from fastreg_kernels.reading import column, is_dense, read_column, read_some, read_vector
from fastreg_kernels.scratch import Floats, Integers, fill, padded, stack_room, view
from fastreg_kernels.simd import (
    LANES,
    Vector,
    address,
    bits,
    first_lanes,
    fma,
    load,
    select,
    splat,
    store,
    total,
)
from fastreg_kernels.strips import has_dense_rows, lies_by_rows, row_address
from fastreg_kernels.tile import VECTOR_BYTES, transposed


@inline
def panel_shape(height: int, columns: int) -> tuple[int, int, int]:
    """One spare row keeps the slivers from competing for the same cache sets."""
    return padded(columns) // LANES, padded(height) + 1, LANES


@inline
def _add_to(sums: Floats, row: int, j: int, terms: Vector) -> None:
    store(sums, (len(sums) + row, j), load(sums, (len(sums) + row, j)) + terms)


@inline
def _pack_plain_rows(
    at: int, step: int, form: tuple[int, int, bool], origin: Vector, roots: Floats, sliver: Floats
) -> Vector:
    """Pack rows that need no scales, four at a time. `form` is (kind, width, whether weighted)."""
    kind, width, weighted = form
    a = b = c = d = splat(0.0)  # Four sums in turn hide the latency of each.
    for first in range(0, len(roots) // 4 * 4, 4):
        for i in range(4):
            root = roots[np.uint64(first + i)] if weighted else 1.0
            z = (read_vector(at, kind, width) - origin) * root
            store(sliver, (first + i, 0), z)
            a, b, c, d, at = b, c, d, fma(z, root, a), at + step
    return (a + b) + (c + d)


@inline
def _pack_by_rows(
    M: Matrix, start: int, j: int, weighted: bool, roots: Floats, frame: Floats, sliver: Floats
) -> Vector:
    """Pack M's first columns, which are columns j … of [X y]. Return their Σ √w·z."""
    scale, origin = load(frame, (SCALE, j), M.d), load(frame, (ORIGIN, j), M.d)
    a = b = c = d = splat(0.0)
    done = 0
    if has_dense_rows(M) and not (M.order or bits(first_lanes(M.d) & ~(scale == 1.0))):
        at, step, done = row_address(M, start), M.row_step, len(roots) // 4 * 4
        if M.d < LANES and not weighted:  # Each constant spares a mask or a choice.
            a = _pack_plain_rows(at, step, (M.kind, M.d, False), origin, roots, sliver)
        elif M.d < LANES:
            a = _pack_plain_rows(at, step, (M.kind, M.d, True), origin, roots, sliver)
        elif M.kind != FLOAT64:
            a = _pack_plain_rows(at, step, (M.kind, LANES, weighted), origin, roots, sliver)
        elif weighted:
            a = _pack_plain_rows(at, step, (FLOAT64, LANES, True), origin, roots, sliver)
        else:
            a = _pack_plain_rows(at, step, (FLOAT64, LANES, False), origin, roots, sliver)
    for i in range(done, len(roots)):
        x = read_some(row_address(M, start + i), M.kind, M.column_step, M.d)
        root = roots[np.uint64(i)]  # Unsigned, so that nothing checks for a negative index.
        z = fma(x, scale, -origin) * root
        store(sliver, (i, 0), z)
        a, b, c, d = b, c, d, fma(z, root, a)
    return (a + b) + (c + d)


@inline
def _pack_target(
    values: Floats, j: int, roots: Floats, frame: Floats, sliver: Floats, sums: Floats
) -> None:
    """Pack the `values` of column j, a target, and add its sums."""
    scale, origin, count = frame[SCALE, j], frame[ORIGIN, j], len(roots)
    linear = squares = splat(0.0)
    for i in range(0, count, LANES):
        root = load(roots, i, count - i)
        z = fma(load(values, i), scale, -origin) * root
        store(values, i, z)
        linear, squares = fma(z, root, linear), fma(z, z, squares)
    for i in range(np.uint64(count)):
        sliver[i, np.uint64(j % LANES)] = values[i]
    sums[SUMS, j] += total(linear)
    sums[SUMS_OF_SQUARES, j] += total(squares)


@inline
def _locate(
    rows: Rows, start: int, count: int, j: int, starts: Integers, staging: Floats
) -> tuple[int, int]:
    """Set where `LANES` columns of [X y] from j on start, and return their one step and kind.

    Unless all can be read by vectors as they lie, they are first read into `staging`.
    """
    last, (M, place) = rows.X.d + rows.y.d - 1, place_of(rows, j)
    _, step, kind = column(M, place)
    direct = is_dense(kind, step) and count % LANES == 0
    for k in range(LANES):
        M, place = place_of(rows, min(j + k, last))
        at, own_step, own_kind = column(M, place)
        starts[k] = at + (M.first + start) * step
        direct &= own_step == step and own_kind == kind and not M.order
    if direct:
        return step, kind
    for k in range(LANES):
        starts[k] = address(staging, (k, 0))
        if j + k <= last:
            M, place = place_of(rows, j + k)
            read_column(M, place, start, count, staging[k])
    return 8, FLOAT64


@jitable
def _pack_by_columns(
    rows: Rows, start: int, j: int, roots: Floats, frame: Floats, sliver: Floats, staging: Floats
) -> Vector:
    """Pack columns j … of [X y] into their sliver, by way of a transpose. Return their Σ √w·z."""
    starts = view(0, stack_room(LANES), (LANES,))
    square = view(0.0, stack_room(LANES * LANES), (LANES, LANES))
    count, width = len(roots), min(LANES, rows.X.d + rows.y.d - j)
    step, kind = _locate(rows, start, count, j, starts, staging)
    scale, origin = load(frame, (SCALE, j), width), load(frame, (ORIGIN, j), width)
    used, padded_roots = first_lanes(width), view(0.0, address(roots), (padded(count),))
    a = b = c = d = splat(0.0)
    for i in range(0, count, LANES):
        if kind == FLOAT64:  # A constant kind spares a branch for each vector.
            for k in range(LANES):
                store(square, (k, 0), read_vector(starts[k] + 8 * i, FLOAT64))
        else:
            for k in range(LANES):
                store(square, (k, 0), read_vector(starts[k] + step * i, kind))
        lines = transposed(address(square), VECTOR_BYTES)
        for k in range(LANES):
            root = padded_roots[np.uint64(i + k)]
            z = fma(select(used, lines[k], 0.0), scale, -origin) * root
            store(sliver, (i + k, 0), z)
            a, b, c, d = b, c, d, fma(z, root, a)
    return (a + b) + (c + d)


@jitable
def _squares_of(sliver: Floats, count: int) -> Vector:
    a = b = c = d = splat(0.0)
    for i in range(count):
        z = load(sliver, (i, 0))
        a, b, c, d = b, c, d, fma(z, z, a)
    return (a + b) + (c + d)


@inline
def pack(
    rows: Rows,
    corner: tuple[int, int, int],
    roots: Floats,
    frame: Floats,
    panel: Floats,
    sums: Floats,
    staging: Floats,
) -> None:
    """Pack len(roots) rows of Z, at most `BLOCK`, into the panel's slivers, and add their sums.

    The `corner` is the first row, the first column, and the first row within a sliver. Zeros follow
    the `roots` up to a whole vector. X's squares are left to the products. `staging` is
    (LANES, BLOCK).
    """
    (X, y, w), (start, left, top) = rows, corner
    for v in range(len(panel)):
        # With a width that the compiler knows, the loops need fewer registers.
        sliver = view(0.0, address(panel, (v, top, 0)), (panel.shape[1] - top, LANES))
        j = left + v * LANES
        M, first = place_of(rows, j)
        by_rows, lone = M.d > 1 and lies_by_rows(M), j == X.d and y.d == 1
        if lone:  # A transpose would move zeros, for the most part.
            fill(sliver[: len(roots)], 0.0)
        else:
            if by_rows:
                some = columns_between(M, first, M.d)
                linear = _pack_by_rows(some, start, j, w.d > 0, roots, frame, sliver)
            else:
                linear = _pack_by_columns(rows, start, j, roots, frame, sliver, staging)
            _add_to(sums, SUMS, j, linear)
            if j + (0 if by_rows else LANES - 1) >= X.d:
                _add_to(sums, SUMS_OF_SQUARES, j, _squares_of(sliver, len(roots)))
        for k in range(X.d, min(j + LANES, X.d + y.d) if lone or (by_rows and j < X.d) else 0):
            read_column(y, k - X.d, start, len(roots), staging[0])
            _pack_target(staging[0], k, roots, frame, sliver, sums)
