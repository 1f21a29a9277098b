"""The Gram routine for tall data of many columns: a thread packs a panel, and multiplies it."""

from fastreg_kernels.gram.layout import (
    SUM_OF_WEIGHTS,
    SUMS,
    SUMS_OF_SQUARES,
    WEIGHT_SCALE,
    read_root_weights,
    read_shifted,
)
from fastreg_kernels.gram.packing import Shares, pack, panel_shape
from fastreg_kernels.jit import inline, jitable, sizing, subroutine
from fastreg_kernels.matrix import Matrix, Rows, columns_between
from fastreg_kernels.reading import BLOCK, column, is_dense
from fastreg_kernels.scratch import LINE, Floats, carve, fill, padded, space
from fastreg_kernels.simd import LANES, address, prefetch
from fastreg_kernels.strips import lies_by_rows, row_address
from fastreg_kernels.tile import CACHE_LINE, TILE_VECTORS, VECTOR_BYTES, tile

# Rows in a panel. With some tens of columns, it and the next rows share the first-level cache.
_HEIGHT = 96


@jitable
def _fetch_scattered(X: Matrix, start: int, stop: int) -> None:
    """Prefetch rows that come in an order of their own."""
    for i in range(start, min(stop, X.n) if lies_by_rows(X) else 0):
        for byte in range(0, X.d * X.column_step + CACHE_LINE - 1, CACHE_LINE):
            prefetch(row_address(X, i) + byte)


@inline
def _ahead(X: Matrix, start: int, turn: int, turns: int, idle: tuple[int, int]) -> tuple[int, int]:
    """Return what the tile of this turn should prefetch of the rows from `start` on.

    All `turns` fetch at an even pace, since a tile waits if it asks faster than memory delivers.
    Rows need only the next block, and scattered ones are fetched here. Contiguous columns take
    turns to fetch several blocks.
    """
    if X.order:
        _fetch_scattered(X, start + turn * _HEIGHT // turns, start + (turn + 1) * _HEIGHT // turns)
        return idle
    if lies_by_rows(X):
        pace = min(CACHE_LINE, abs(X.row_step) // turns + 1)
        step = pace if X.row_step > 0 else -pace
        at = X.address + (X.first + start) * X.row_step + turn * _HEIGHT * step
        return (at, step) if turn * pace < abs(X.row_step) else idle
    blocks = min(LINE, X.d // turns + 1)
    j = start // _HEIGHT % blocks + turn * blocks
    if j >= X.d:
        return idle
    at, step, kind = column(X, j)
    return (at + (X.first + start) * step, blocks * step) if is_dense(kind, step) else idle


@inline
def _add_products(
    panel: Floats, count: int, rows: Rows, following: int, sums: Floats, edge: Floats
) -> None:
    """Add the panel's upper triangle to `sums`, and meanwhile prefetch the `following` rows.

    A last sliver that is not full would waste lanes, so its columns are rows of `edge` instead.
    """
    X, base, jump, turn = rows.X, address(panel), panel.strides[0], 0
    wider = X if X.d >= rows.y.d else rows.y
    whole, needed = (X.d + rows.y.d) // LANES, (len(sums) + SUMS) // LANES
    turns = (needed + TILE_VECTORS - 1) // TILE_VECTORS if len(edge) else 0
    for stop in range(whole, 0, -TILE_VECTORS):
        turns += min(stop, needed)
    for stop in range(whole, 0, -TILE_VECTORS):
        for u in range(min(stop, needed)):
            v = max(u, stop - TILE_VECTORS)
            c = address(sums, (u * LANES, v * LANES)), sums.strides[0]
            a, b = (base + u * jump, VECTOR_BYTES), (base + v * jump, VECTOR_BYTES, jump)
            ahead = _ahead(wider, following, turn, turns, a)
            tile(X.d - u * LANES, stop - v, c, a, b, count, 1.0, ahead)
            turn += 1
    for v in range(0, needed if len(edge) else 0, TILE_VECTORS):
        c, vectors = (address(edge, (0, v * LANES)), edge.strides[0]), min(TILE_VECTORS, needed - v)
        a, b = (base + whole * jump, VECTOR_BYTES), (base + v * jump, VECTOR_BYTES, jump)
        tile(len(edge), vectors, c, a, b, count, 1.0, _ahead(wider, following, turn, turns, a))
        turn += 1


@sizing
def panel_space(n: int, d: int, t: int) -> int:
    slivers, height, _ = panel_shape(min(n, _HEIGHT), d + t)
    return space(slivers * height * LANES) + (LANES + 2) * BLOCK + space(LANES * padded(d))


@subroutine
def add_by_panels(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    """Fill the `sums`, which must be zero. A lone target stays aside, out of the panel."""
    X, y, w = rows
    packed = Rows(X, columns_between(y, 0, 0 if y.d == 1 else y.d), w)
    columns = X.d + packed.y.d
    panel, scratch = carve(scratch, panel_shape(min(X.n, _HEIGHT), columns))
    staging, scratch = carve(scratch, (LANES, BLOCK))
    roots, scratch = carve(scratch, (BLOCK,))
    aside, scratch = carve(scratch, (BLOCK if y.d == 1 else 0,))
    edge, scratch = carve(scratch, (columns % LANES, len(sums) + SUMS))
    fill(edge, 0.0)
    for start in range(0, X.n, _HEIGHT):
        count = min(_HEIGHT, X.n - start)
        weight, shares = float(count), Shares(roots[:count], aside)
        if w.d or start == 0 or count < _HEIGHT:  # Otherwise the ones are still there.
            weight = read_root_weights(w, start, count, frame[WEIGHT_SCALE], roots)
        if len(aside):
            read_shifted(rows, start, columns, shares.roots, frame, aside, sums)
        pack(packed, (start, 0, 0), shares, frame, panel, sums, staging)
        _add_products(panel, count, packed, start + count, sums, edge)
        sums[SUM_OF_WEIGHTS, 0] += weight
    for j in range(X.d):
        for k in range(len(edge)):
            sums[j, columns - len(edge) + k] = edge[k, j]
        if len(aside):
            sums[j, columns] = sums[SUMS_OF_SQUARES, j]
        sums[SUMS_OF_SQUARES, j] = sums[j, j]
