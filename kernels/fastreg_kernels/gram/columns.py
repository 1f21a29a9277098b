"""The Gram routine for few columns: vectors run down a column, and tiles take dot products.

No lane is then spent on padding or on the lower triangle, and contiguous columns need no transpose.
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
from fastreg_kernels.jit import inline, jitable, subroutine
from fastreg_kernels.matrix import FLOAT64, Matrix, Rows
from fastreg_kernels.reading import BLOCK, dense_run, is_dense, read_block, read_vector
from fastreg_kernels.scratch import LINE, Floats, carve, fill, space
from fastreg_kernels.simd import LANES, address, fma, load, prefetch, splat, store, total
from fastreg_kernels.tile import DOT_COLUMNS, dot_tile

# Values in a block, which stays in the first-level cache. Longer columns spread the cost of a tile.
_BLOCK_VALUES = 16 * BLOCK


@inline
def _block_shape(n: int, columns: int) -> tuple[int, int]:
    """Return the columns, in whole tiles, and their length. A spare line spreads them in cache."""
    width = (columns + DOT_COLUMNS - 1) // DOT_COLUMNS * DOT_COLUMNS
    return width, min(space(n), max(1, _BLOCK_VALUES // (width * BLOCK)) * BLOCK) + LINE


@inline
def _shift(
    source: tuple[int, int, int], j: int, roots: Floats, frame: Floats, z: Floats, sums: Floats
) -> None:
    """Fill z with column j of Z from a dense (address, step, kind), and add its sums."""
    (at, step, kind), whole = source, len(roots) // LANES * LANES
    scale, origin = frame[SCALE, j], frame[ORIGIN, j]
    root = load(roots, whole, len(roots) - whole)
    last = fma(read_vector(at + whole * step, kind, len(roots) - whole), scale, -origin) * root
    store(z, whole, last)
    a, b, c, d = last * root, splat(0.0), last * last, splat(0.0)
    for i in range(0, whole, LANES):
        prefetch(at + (i + 2 * BLOCK) * step)
        root = load(roots, i)
        shifted = fma(read_vector(at + i * step, kind), scale, -origin) * root
        store(z, i, shifted)
        a, b, c, d = b, fma(shifted, root, a), d, fma(shifted, shifted, c)
    sums[SUMS, j] += total(a + b)
    sums[SUMS_OF_SQUARES, j] += total(c + d)


@jitable
def _pack(
    M: Matrix, first: int, start: int, roots: Floats, frame: Floats, Z: Floats, sums: Floats
) -> None:
    """Fill Z's columns from `first` on with len(roots) rows of M from `start` on."""
    by_rows = M.d > 1 and is_dense(M.kind, M.column_step)
    if by_rows:
        read_block(M, start, len(roots), Z[first:])
    for j in range(M.d):
        z = Z[first + j]
        source = (address(z), 8, FLOAT64) if by_rows else dense_run(M, j, start, len(roots), z)
        _shift(source, first + j, roots, frame, z, sums)


@subroutine
def add_by_columns(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    """Fill the `sums`, which must be zero."""
    X, y, w = rows
    columns = X.d + y.d
    width, length = _block_shape(X.n, columns)
    Z, scratch = carve(scratch, (width, length))
    roots, scratch = carve(scratch, (length,))
    products, scratch = carve(scratch, (width, width))
    fill(Z[columns:], 0.0)
    fill(products, 0.0)
    height, weight = max(LINE, length - LINE), 0.0
    for start in range(0, X.n, height):
        count = min(height, X.n - start)
        if w.d or start == 0 or count < height:  # Otherwise the ones are still there.
            weight = read_root_weights(w, start, count, frame[WEIGHT_SCALE], roots)
        sums[SUM_OF_WEIGHTS, 0] += weight
        _pack(X, 0, start, roots[:count], frame, Z, sums)
        _pack(y, X.d, start, roots[:count], frame, Z, sums)
        for i in range(0, X.d, DOT_COLUMNS):
            for j in range(i, width, DOT_COLUMNS):
                a, b = address(Z, (i, 0)), address(Z, (j, 0))
                dot_tile(address(products, (i, j)), 8 * width, a, b, 8 * length, count)
    for i in range(X.d):
        for j in range(i, columns):
            sums[i, j] = products[i, j]
        sums[SUMS_OF_SQUARES, i] = products[i, i]


@jitable
def columns_space(n: int, columns: int) -> int:
    width, length = _block_shape(n, columns)
    return (width + 1) * length + space(width * width)
