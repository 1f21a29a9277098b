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
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.matrix import Rows
from fastreg_kernels.reading import BLOCK, read_block
from fastreg_kernels.scratch import LINE, Floats, carve, fill, space
from fastreg_kernels.simd import LANES, address, fma, load, store
from fastreg_kernels.tile import DOT_COLUMNS, dot_tile

# One spare line keeps the columns from competing for the same cache sets.
_COLUMN_LENGTH = BLOCK + LINE


@inline
def _width(d: int, t: int) -> int:
    """Return the columns of [Z √w], rounded up to whole tiles."""
    return (d + t + DOT_COLUMNS) // DOT_COLUMNS * DOT_COLUMNS


@kernel
def add_by_columns(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    """Fill the `sums`, which must be zero."""
    X, y, w = rows
    columns, width = X.d + y.d, _width(X.d, y.d)
    Z, scratch = carve(scratch, (width, _COLUMN_LENGTH))
    products, scratch = carve(scratch, (width, width))
    roots = Z[columns]
    fill(Z[columns + 1 :], 0.0)
    fill(products, 0.0)
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        sums[SUM_OF_WEIGHTS, 0] += read_root_weights(w, start, count, frame[WEIGHT_SCALE], roots)
        read_block(X, start, count, Z)
        read_block(y, start, count, Z[X.d :])
        for j in range(columns):
            scale, origin, z = frame[SCALE, j], frame[ORIGIN, j], Z[j]
            for i in range(0, count, LANES):
                store(z, i, fma(load(z, i), scale, -origin) * load(roots, i))
        for i in range(0, width, DOT_COLUMNS):
            for j in range(i, width, DOT_COLUMNS):
                at = address(products, (i, j))
                dot_tile(
                    at, 8 * width, address(Z, (i, 0)), address(Z, (j, 0)), 8 * _COLUMN_LENGTH, count
                )
    for j in range(columns):
        sums[SUMS, j], sums[SUMS_OF_SQUARES, j] = products[j, columns], products[j, j]
        for i in range(min(j + 1, X.d, len(sums) + SUMS)):
            sums[i, j] = products[i, j]


@jitable
def columns_space(d: int, t: int) -> int:
    return _width(d, t) * _COLUMN_LENGTH + space(_width(d, t) ** 2)
