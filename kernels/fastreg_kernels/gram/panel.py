"""The Gram routine for many columns: vectors run along a row, and tiles add outer products.

A block of rows of Z is packed into a panel of slivers. Sliver v holds columns v·LANES … of each
row, one vector a row, so every stream that a tile reads is contiguous.
"""

import numpy as np

from fastreg_kernels.gram.layout import (
    ORIGIN,
    SCALE,
    SUM_OF_WEIGHTS,
    SUMS,
    SUMS_OF_SQUARES,
    WEIGHT_SCALE,
    read_root_weights,
)
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.matrix import FLOAT64, Matrix, Rows, columns_between
from fastreg_kernels.reading import BLOCK, column, is_dense, read_column, read_vector, stored_row
from fastreg_kernels.scratch import LINE, Floats, carve, fill, padded, space, view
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
from fastreg_kernels.tile import CACHE_LINE, TILE_VECTORS, VECTOR_BYTES, tile, transposed

# Rows in a panel. With some tens of columns, it and the next rows share the first-level cache.
_HEIGHT = 96


@inline
def _panel_shape(n: int, columns: int) -> tuple[int, int, int]:
    # One spare row keeps the slivers from competing for the same cache sets.
    return padded(columns) // LANES, min(padded(n), _HEIGHT) + 1, LANES


@inline
def _add_to(sums: Floats, row: int, j: int, terms: Vector) -> None:
    store(sums, (len(sums) + row, j), load(sums, (len(sums) + row, j)) + terms)


@inline
def _pack_plain_rows(
    at: int, step: int, count: int, width: int, origin: Vector, sliver: Floats
) -> Vector:
    """Pack `count` rows of float64, a multiple of four, that need neither weights nor scales."""
    a = b = c = d = splat(0.0)  # Four sums in turn hide the latency of each.
    for first in range(0, count, 4):
        for i in range(4):
            z = read_vector(at, FLOAT64, width) - origin
            store(sliver, (first + i, 0), z)
            a, b, c, d, at = b, c, d, a + z, at + step
    return (a + b) + (c + d)


@inline
def _pack_by_rows(
    M: Matrix, start: int, j: int, weighted: bool, roots: Floats, frame: Floats, sliver: Floats
) -> Vector:
    """Pack M's first columns, which are columns j … of [X y] and adjacent. Return their Σ √w·z."""
    scale, origin = load(frame, (SCALE, j), M.d), load(frame, (ORIGIN, j), M.d)
    a = b = c = d = splat(0.0)
    done = 0
    if M.kind == FLOAT64 and not (weighted or M.order or bits(first_lanes(M.d) & ~(scale == 1.0))):
        at, done = M.address + (M.first + start) * M.row_step, len(roots) // 4 * 4
        if M.d >= LANES:  # A constant width spares the mask.
            a = _pack_plain_rows(at, M.row_step, done, LANES, origin, sliver)
        else:
            a = _pack_plain_rows(at, M.row_step, done, M.d, origin, sliver)
    for i in range(done, len(roots)):
        x = read_vector(M.address + stored_row(M, start + i) * M.row_step, M.kind, M.d)
        root = roots[np.uint64(i)]  # Unsigned, so that nothing checks for a negative index.
        z = fma(x, scale, -origin) * root
        store(sliver, (i, 0), z)
        a, b, c, d = b, c, d, fma(z, root, a)
    return (a + b) + (c + d)


@inline
def _pack_target(
    values: Floats, j: int, roots: Floats, frame: Floats, sliver: Floats, sums: Floats
) -> None:
    """Pack the `values` of column j, a target that shares a sliver with X, and add its sums."""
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
def _pack_by_columns(
    rows: Rows, start: int, j: int, roots: Floats, frame: Floats, sliver: Floats, staging: Floats
) -> Vector:
    """Pack columns j … of [X y] into their sliver, by way of a transpose. Return their Σ √w·z."""
    X, count = rows.X, len(roots)
    width = min(LANES, X.d + rows.y.d - j)
    at, step = address(staging), 8 * BLOCK
    if (
        X.kind == FLOAT64
        and X.row_step == 8
        and j + LANES <= X.d
        and not (X.order or count % LANES)
    ):
        at, step = X.address + j * X.column_step + 8 * (X.first + start), X.column_step
    else:
        for k in range(width):
            M, first = (X, j) if j + k < X.d else (rows.y, j - X.d)
            read_column(M, first + k, start, count, staging[k])
    scale, origin = load(frame, (SCALE, j), width), load(frame, (ORIGIN, j), width)
    used, padded_roots = first_lanes(width), view(0.0, address(roots), (padded(count),))
    a = b = c = d = splat(0.0)
    for i in range(0, count, LANES):
        lines = transposed(at + 8 * i, step)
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


@jitable
def _pack(
    rows: Rows,
    start: int,
    roots: Floats,
    frame: Floats,
    panel: Floats,
    sums: Floats,
    staging: Floats,
) -> None:
    """Fill the `panel` with len(roots) rows of Z from `start` on, and add their column sums.

    Zeros follow the `roots` up to a whole vector.
    Squares of X are skipped where the products will give them. `staging` is (LANES, BLOCK).
    """
    X, y, multiplied = rows.X, rows.y, min(rows.X.d, len(sums) + SUMS)
    for j in range(0, X.d + y.d, LANES):
        sliver = panel[j // LANES if multiplied else 0]
        M, first = (X, j) if j < X.d else (y, j - X.d)
        by_rows = M.d > 1 and is_dense(M.kind, M.column_step)
        if by_rows:
            linear = _pack_by_rows(
                columns_between(M, first, M.d), start, j, rows.w.d > 0, roots, frame, sliver
            )
        else:
            linear = _pack_by_columns(rows, start, j, roots, frame, sliver, staging)
        _add_to(sums, SUMS, j, linear)
        if j + (0 if by_rows else LANES - 1) >= multiplied:
            _add_to(sums, SUMS_OF_SQUARES, j, _squares_of(sliver, len(roots)))
        for k in range(X.d, min(j + LANES, X.d + y.d) if by_rows and j < X.d else 0):
            read_column(y, k - X.d, start, len(roots), staging[0])
            _pack_target(staging[0], k, roots, frame, sliver, sums)


@inline
def _ahead(X: Matrix, start: int, turn: int, otherwise: int) -> int:
    """Return where the tile of this turn should prefetch `_HEIGHT` lines of rows from `start` on.

    Contiguous rows need only the next block. Contiguous columns take turns to fetch eight blocks.
    """
    if X.order:
        return otherwise
    if is_dense(X.kind, X.column_step):
        wanted = turn * CACHE_LINE < X.row_step
        return (
            X.address + (X.first + start) * X.row_step + turn * _HEIGHT * CACHE_LINE
            if wanted
            else otherwise
        )
    j = start // _HEIGHT % LINE + turn * LINE
    if j >= X.d:
        return otherwise
    at, step, kind = column(X, j)
    return at + (X.first + start) * step if is_dense(kind, step) else otherwise


@inline
def _add_products(
    panel: Floats, count: int, rows: Rows, following: int, sums: Floats, edge: Floats
) -> None:
    """Add the panel's upper triangle to `sums`, and meanwhile prefetch the `following` rows.

    A last sliver that is not full would waste lanes, so its columns are rows of `edge` instead.
    """
    X, base, jump, turn = rows.X, address(panel), panel.strides[0], 0
    whole, needed = (X.d + rows.y.d) // LANES, (len(sums) + SUMS) // LANES
    for stop in range(whole, 0, -TILE_VECTORS):
        for u in range(min(stop, needed)):
            v = max(u, stop - TILE_VECTORS)
            c = address(sums, (u * LANES, v * LANES)), sums.strides[0]
            a, b = (base + u * jump, VECTOR_BYTES), (base + v * jump, VECTOR_BYTES, jump)
            tile(X.d - u * LANES, stop - v, c, a, b, count, 1.0, _ahead(X, following, turn, a[0]))
            turn += 1
    for v in range(0, needed if len(edge) else 0, TILE_VECTORS):
        c, vectors = (address(edge, (0, v * LANES)), edge.strides[0]), min(TILE_VECTORS, needed - v)
        a, b = (base + whole * jump, VECTOR_BYTES), (base + v * jump, VECTOR_BYTES, jump)
        tile(len(edge), vectors, c, a, b, count, 1.0, _ahead(X, following, turn, a[0]))
        turn += 1


@jitable
def panel_space(n: int, d: int, t: int) -> int:
    slivers, height, _ = _panel_shape(n, d + t)
    return space(slivers * height * LANES) + (LANES + 1) * BLOCK + space(LANES * padded(d))


@kernel
def add_by_panels(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    """Fill the `sums`, which must be zero."""
    X = rows.X
    columns = X.d + rows.y.d
    # Without products, no sliver is needed again, and one serves for all.
    panel, scratch = carve(scratch, _panel_shape(X.n, columns if len(sums) + SUMS else 1))
    staging, scratch = carve(scratch, (LANES, BLOCK))
    roots, scratch = carve(scratch, (BLOCK,))
    edge, scratch = carve(scratch, (columns % LANES, len(sums) + SUMS))
    fill(edge, 0.0)
    for start in range(0, X.n, _HEIGHT):
        count = min(_HEIGHT, X.n - start)
        weight = float(count)
        if rows.w.d or start == 0 or count < _HEIGHT:  # Otherwise the ones are still there.
            weight = read_root_weights(rows.w, start, count, frame[WEIGHT_SCALE], roots)
        _pack(rows, start, roots[:count], frame, panel, sums, staging)
        _add_products(panel, count, rows, start + count, sums, edge)
        sums[SUM_OF_WEIGHTS, 0] += weight
    for j in range(min(X.d, len(sums) + SUMS)):
        for k in range(len(edge)):
            sums[j, columns - len(edge) + k] = edge[k, j]
        sums[SUMS_OF_SQUARES, j] = sums[j, j]
