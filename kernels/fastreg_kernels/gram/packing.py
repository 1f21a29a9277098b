"""Rows of Z, packed for the tiles, which add outer products with vectors that run along a row.

A block of rows becomes a panel of slivers. Sliver v holds columns v·LANES … of each row, one
vector a row, so every stream that a tile reads is contiguous. Packing leaves the multipliers idle,
so it also forms the products with a lone target, which then stays out of the panel.
"""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.gram.layout import ORIGIN, SCALE, SUMS, SUMS_OF_SQUARES, read_shifted
from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.matrix import FLOAT64, Matrix, Rows, columns_between, place_of
from fastreg_kernels.reading import column, is_dense, read_column, read_some, read_vector
from fastreg_kernels.scratch import Floats, Integers, padded, stack_room, view
from fastreg_kernels.simd import (
    LANES,
    Vector,
    address,
    bits,
    first_lanes,
    fma,
    load,
    splat,
    store,
)
from fastreg_kernels.strips import has_dense_rows, lies_by_rows, row_address
from fastreg_kernels.tile import VECTOR_BYTES, transposed


class Shares(NamedTuple):
    """What a block's rows are multiplied by. Zeros follow both up to a whole vector."""

    roots: Floats
    """√w, for each row of the block."""
    aside: Floats
    """The z of a target that is not packed, or nothing."""


@inline
def panel_shape(height: int, columns: int) -> tuple[int, int, int]:
    """One spare row keeps the slivers from competing for the same cache sets."""
    return padded(columns) // LANES, padded(height) + 1, LANES


@inline
def _add_to(sums: Floats, j: int, terms: Vector) -> None:
    store(sums, j, load(sums, j) + terms)


@inline
def _no_sums() -> tuple:
    """Return zeros for the two sums of `pack`: a pair for each, which take turns."""
    return splat(0.0), splat(0.0), splat(0.0), splat(0.0)


@inline
def _put_row(z: Vector, root: float, i: int, shares: Shares, sliver: Floats, sums: tuple) -> tuple:
    """Store row i of a sliver, and return the sums with its terms."""
    store(sliver, (i, 0), z)
    # Unsigned, so that nothing checks for a negative index.
    other = splat(shares.aside[np.uint64(i)]) if len(shares.aside) else z
    return sums[1], fma(z, root, sums[0]), sums[3], fma(z, other, sums[2])


@inline
def _pack_plain_rows(
    at: int, step: int, form: tuple[int, int, bool], origin: Vector, shares: Shares, sliver: Floats
) -> tuple:
    """Pack rows that need no scales, four at a time. `form` is (kind, width, whether weighted)."""
    (kind, width, weighted), sums = form, _no_sums()
    for first in range(0, len(shares.roots) // 4 * 4, 4):
        for i in range(4):
            root = shares.roots[np.uint64(first + i)] if weighted else 1.0
            z = (read_vector(at, kind, width) - origin) * root
            sums, at = _put_row(z, root, first + i, shares, sliver, sums), at + step
    return sums


@inline
def _pack_by_rows(
    M: Matrix, start: int, j: int, weighted: bool, shares: Shares, frame: Floats, sliver: Floats
) -> tuple:
    """Pack M's first columns, which are columns j … of [X y], and return their sums."""
    scale, origin = load(frame, (SCALE, j), M.d), load(frame, (ORIGIN, j), M.d)
    sums, done, count = _no_sums(), 0, len(shares.roots)
    if has_dense_rows(M) and not (M.order or bits(first_lanes(M.d) & ~(scale == 1.0))):
        at, step, done = row_address(M, start), M.row_step, count // 4 * 4
        if M.d < LANES and not weighted:  # Each constant spares a mask or a choice.
            sums = _pack_plain_rows(at, step, (M.kind, M.d, False), origin, shares, sliver)
        elif M.d < LANES:
            sums = _pack_plain_rows(at, step, (M.kind, M.d, True), origin, shares, sliver)
        elif M.kind != FLOAT64:
            sums = _pack_plain_rows(at, step, (M.kind, LANES, weighted), origin, shares, sliver)
        elif weighted:
            sums = _pack_plain_rows(at, step, (FLOAT64, LANES, True), origin, shares, sliver)
        else:
            sums = _pack_plain_rows(at, step, (FLOAT64, LANES, False), origin, shares, sliver)
    for i in range(done, count):
        x = read_some(row_address(M, start + i), M.kind, M.column_step, M.d)
        root = shares.roots[np.uint64(i)]
        sums = _put_row(fma(x, scale, -origin) * root, root, i, shares, sliver, sums)
    return sums


@inline
def _locate(
    rows: Rows, start: int, count: int, j: int, starts: Integers, staging: Floats
) -> tuple[int, int]:
    """Set where `LANES` columns of [X y] from j on start, and return their one step and kind.

    Unless all can be read by vectors as they lie, they are first read into `staging`. The last
    column stands in for any beyond it.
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
        starts[k] = address(staging, (min(k, last - j), 0))
        if j + k <= last:
            M, place = place_of(rows, j + k)
            read_column(M, place, start, count, staging[k])
    return 8, FLOAT64


@inline
def _pack_squares(
    starts: Integers, form: tuple[int, int, bool], units: tuple, shares: Shares, sliver: Floats
) -> tuple:
    """Transpose columns whose `form` is (step, kind, whether they need no weights or scales)."""
    square = view(0.0, stack_room(LANES * LANES), (LANES, LANES))
    (step, kind, plain), (scale, origin), sums = form, units, _no_sums()
    roots = view(0.0, address(shares.roots), (padded(len(shares.roots)),))
    for i in range(0, len(roots), LANES):
        for k in range(LANES):
            store(square, (k, 0), read_vector(starts[k] + step * i, kind))
        lines = transposed(address(square), VECTOR_BYTES)
        for k in range(LANES):
            root = 1.0 if plain else roots[np.uint64(i + k)]
            z = lines[k] - origin if plain else fma(lines[k], scale, -origin) * root
            sums = _put_row(z, root, i + k, shares, sliver, sums)
    return sums


@jitable
def _pack_by_columns(
    rows: Rows, start: int, j: int, shares: Shares, frame: Floats, sliver: Floats, staging: Floats
) -> tuple:
    """Pack columns j … of [X y] by way of a transpose, and return their sums."""
    starts = view(0, stack_room(LANES), (LANES,))
    count, width = len(shares.roots), min(LANES, rows.X.d + rows.y.d - j)
    step, kind = _locate(rows, start, count, j, starts, staging)
    units = load(frame, (SCALE, j), width), load(frame, (ORIGIN, j), width)
    if kind != FLOAT64:  # Each constant spares a choice or a product.
        return _pack_squares(starts, (step, kind, False), units, shares, sliver)
    if rows.w.d or count % LANES or bits(~(units[0] == 1.0)):
        return _pack_squares(starts, (8, FLOAT64, False), units, shares, sliver)
    return _pack_squares(starts, (8, FLOAT64, True), units, shares, sliver)


@inline
def pack(
    rows: Rows,
    corner: tuple[int, int, int],
    shares: Shares,
    frame: Floats,
    panel: Floats,
    sums: Floats,
    staging: Floats,
) -> None:
    """Pack a block of Z, of at most `BLOCK` rows, into the panel's slivers, and add its sums.

    The `corner` is the first row, the first column, and the first row within a sliver. With a
    target aside, its products with the columns take the place of their squares. `staging` is
    (LANES, BLOCK).
    """
    (X, y, w), (start, left, top), roots = rows, corner, shares.roots
    for v in range(len(panel)):
        # With a width that the compiler knows, the loops need fewer registers.
        sliver = view(0.0, address(panel, (v, top, 0)), (panel.shape[1] - top, LANES))
        j = left + v * LANES
        M, first = place_of(rows, j)
        by_rows = M.d > 1 and lies_by_rows(M)
        if by_rows:
            some = columns_between(M, first, M.d)
            own = _pack_by_rows(some, start, j, w.d > 0, shares, frame, sliver)
        else:
            own = _pack_by_columns(rows, start, j, shares, frame, sliver, staging)
        _add_to(sums[SUMS], j, own[0] + own[1])
        _add_to(sums[SUMS_OF_SQUARES], j, own[2] + own[3])
        for k in range(X.d, min(j + LANES, X.d + y.d) if by_rows and j < X.d else 0):
            read_shifted(rows, start, k, roots, frame, staging[0], sums)
            for i in range(np.uint64(len(roots))):
                sliver[i, np.uint64(k - j)] = staging[0, i]
