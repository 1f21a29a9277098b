"""The Gram routine without cross-products, for long dense rows: a panel would not fit in cache."""

from fastreg_kernels.gram.layout import (
    ORIGIN,
    SCALE,
    SUM_OF_WEIGHTS,
    SUMS,
    SUMS_OF_SQUARES,
    WEIGHT_SCALE,
    read_root_weights,
)
from fastreg_kernels.jit import inline, kernel
from fastreg_kernels.matrix import Matrix, Rows
from fastreg_kernels.reading import BLOCK, cell, read_vector, stored_row
from fastreg_kernels.scratch import Floats, carve
from fastreg_kernels.simd import LANES, fma, load, prefetch, splat, store

# Rows read side by side, for each update of the sums.
_GROUP = 8
_AHEAD_BYTES = 1024


@inline
def _add_group(X: Matrix, start: int, roots: Floats, frame: Floats, sums: Floats) -> None:
    linear_row, squares_row = sums[SUMS], sums[SUMS_OF_SQUARES]
    for j in range(0, X.d, LANES):
        scale, origin = load(frame, (SCALE, j), X.d - j), load(frame, (ORIGIN, j), X.d - j)
        at, linear, squares = X.address + j * X.column_step, splat(0.0), splat(0.0)
        for i in range(len(roots)):
            cells = at + stored_row(X, start + i) * X.row_step
            prefetch(cells + _AHEAD_BYTES)
            x = read_vector(cells, X.kind, X.d - j)
            z = fma(x, scale, -origin) * roots[i]
            linear, squares = fma(z, roots[i], linear), fma(z, z, squares)
        store(linear_row, j, load(linear_row, j) + linear)
        store(squares_row, j, load(squares_row, j) + squares)


@kernel
def add_by_rows(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    """Fill `sums` that have no cross-products, and must be zero, with `BLOCK` of scratch."""
    X, y, w = rows
    roots, _ = carve(scratch, (BLOCK,))
    for start in range(0, X.n, _GROUP):
        count = min(_GROUP, X.n - start)
        sums[SUM_OF_WEIGHTS, 0] += read_root_weights(w, start, count, frame[WEIGHT_SCALE], roots)
        _add_group(X, start, roots[:count], frame, sums)
        for j in range(X.d, X.d + y.d):
            for i in range(count):
                z = fma(cell(y, start + i, j - X.d), frame[SCALE, j], -frame[ORIGIN, j]) * roots[i]
                sums[SUMS, j] += z * roots[i]
                sums[SUMS_OF_SQUARES, j] += z * z
