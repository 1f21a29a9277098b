"""The Gram routine for many columns: vectors run along a row, and tiles add outer products.

A block of rows of Z is packed into a panel of slivers. Sliver v holds columns v·LANES … of each
row, one vector a row, so every stream that a tile reads is contiguous.
"""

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
from fastreg_kernels.matrix import Matrix, Rows, columns_between
from fastreg_kernels.reading import BLOCK, column, is_dense, read_column, read_vector, stored_row
from fastreg_kernels.scratch import LINE, Floats, carve, padded, space
from fastreg_kernels.simd import (
    LANES,
    address,
    first_lanes,
    fma,
    load,
    select,
    splat,
    store,
)
from fastreg_kernels.tile import CACHE_LINE, TILE_VECTORS, VECTOR_BYTES, tile, transposed


@inline
def _panel_shape(n: int, columns: int) -> tuple[int, int, int]:
    # One spare row keeps the slivers from competing for the same cache sets.
    return padded(columns) // LANES, min(padded(n), BLOCK) + 1, LANES


@inline
def _pack_by_rows(
    M: Matrix, start: int, j: int, roots: Floats, frame: Floats, sliver: Floats
) -> None:
    """Pack M's first columns, which are columns j … of [X y] and adjacent, then zeros."""
    scale, origin = load(frame, (SCALE, j), M.d), load(frame, (ORIGIN, j), M.d)
    for i in range(len(roots)):
        x = read_vector(M.address + stored_row(M, start + i) * M.row_step, M.kind, M.d)
        store(sliver, (i, 0), fma(x, scale, -origin) * roots[i])


@inline
def _pack_by_columns(
    rows: Rows, start: int, j: int, roots: Floats, frame: Floats, sliver: Floats, staging: Floats
) -> None:
    """Pack columns j … of [X y] into their sliver, by way of a transpose."""
    d, count = rows.X.d, len(roots)
    width = min(LANES, d + rows.y.d - j)
    for k in range(width):
        if j + k < d:
            read_column(rows.X, j + k, start, count, staging[k])
        else:
            read_column(rows.y, j + k - d, start, count, staging[k])
    scale, origin = load(frame, (SCALE, j), width), load(frame, (ORIGIN, j), width)
    used = first_lanes(width)
    for i in range(0, count, LANES):
        lines = transposed(address(staging, (0, i)), 8 * BLOCK)
        for k in range(LANES):
            root = roots[min(i + k, count - 1)]
            store(sliver, (i + k, 0), fma(select(used, lines[k], 0.0), scale, -origin) * root)


@jitable
def _pack(
    rows: Rows, start: int, roots: Floats, frame: Floats, panel: Floats, staging: Floats
) -> None:
    """Fill the `panel` with len(roots) rows of Z from `start` on.

    `staging` is (LANES, BLOCK) of scratch.
    """
    X, y, count = rows.X, rows.y, len(roots)
    for j in range(0, X.d + y.d, LANES):
        sliver = panel[j // LANES]
        M, first = (X, j) if j < X.d else (y, j - X.d)
        if M.d == 1 or not is_dense(M.kind, M.column_step):
            _pack_by_columns(rows, start, j, roots, frame, sliver, staging)
            continue
        _pack_by_rows(columns_between(M, first, M.d), start, j, roots, frame, sliver)
        for k in range(max(j, X.d), min(j + LANES, X.d + y.d) if j < X.d else 0):
            read_column(y, k - X.d, start, count, staging[0])
            scale, origin = frame[SCALE, k], frame[ORIGIN, k]
            for i in range(count):
                sliver[i, k - j] = fma(staging[0, i], scale, -origin) * roots[i]


@inline
def _add_column_sums(panel: Floats, roots: Floats, d: int, sums: Floats) -> None:
    """Add Σ √w·z for every column, and Σ z² for those from d on: the products cover the others."""
    count, last = len(roots), len(sums)
    for v in range(len(panel)):
        sliver, j = panel[v], v * LANES
        for squares in range(2 if j + LANES > d else 1):
            row = last + (SUMS_OF_SQUARES if squares else SUMS)
            a = b = c = e = splat(0.0)  # Four sums in turn hide the latency of each.
            for i in range(count):
                z = load(sliver, (i, 0))
                a, b, c, e = b, c, e, fma(z, z if squares else splat(roots[i]), a)
            store(sums, (row, j), load(sums, (row, j)) + ((a + b) + (c + e)))


@inline
def _ahead(X: Matrix, start: int, turn: int, otherwise: int) -> int:
    """Return where the tile of this turn should prefetch `BLOCK` lines of the rows from `start` on.

    Contiguous rows need only the next block. Contiguous columns take turns to fetch eight blocks.
    """
    if X.order:
        return otherwise
    if is_dense(X.kind, X.column_step):
        wanted = turn * CACHE_LINE < X.row_step
        return (
            X.address + (X.first + start) * X.row_step + turn * BLOCK * CACHE_LINE
            if wanted
            else otherwise
        )
    j = start // BLOCK % LINE + turn * LINE
    if j >= X.d:
        return otherwise
    at, step, _ = column(X, j)
    return at + (X.first + start) * step


@inline
def _add_products(panel: Floats, count: int, X: Matrix, following: int, sums: Floats) -> None:
    """Add the panel's upper triangle to `sums`, and meanwhile prefetch the `following` rows."""
    slivers, base, jump, turn = len(panel), address(panel), panel.strides[0], 0
    for stop in range(slivers, 0, -TILE_VECTORS):
        for u in range(min(stop, (len(sums) + SUMS) // LANES)):
            v = max(u, stop - TILE_VECTORS)
            c = address(sums, (u * LANES, v * LANES)), sums.strides[0]
            a, b = (base + u * jump, VECTOR_BYTES), (base + v * jump, VECTOR_BYTES, jump)
            tile(X.d - u * LANES, stop - v, c, a, b, count, 1.0, _ahead(X, following, turn, a[0]))
            turn += 1


@jitable
def panel_space(n: int, d: int, t: int) -> int:
    slivers, height, _ = _panel_shape(n, d + t)
    return space(slivers * height * LANES) + (LANES + 1) * BLOCK


@kernel
def add_by_panels(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    """Fill the `sums`, which must be zero."""
    X = rows.X
    panel, scratch = carve(scratch, _panel_shape(X.n, X.d + rows.y.d))
    staging, scratch = carve(scratch, (LANES, BLOCK))
    roots, scratch = carve(scratch, (BLOCK,))
    products = min(X.d, len(sums) + SUMS)
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        weight = read_root_weights(rows.w, start, count, frame[WEIGHT_SCALE], roots)
        _pack(rows, start, roots[:count], frame, panel, staging)
        _add_products(panel, count, X, start + count, sums)
        _add_column_sums(panel, roots[:count], products, sums)
        sums[SUM_OF_WEIGHTS, 0] += weight
    for j in range(products):
        sums[SUMS_OF_SQUARES, j] = sums[j, j]
