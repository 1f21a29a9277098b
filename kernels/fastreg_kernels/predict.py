"""Linear predictions, out = X Bᵀ + b₀, for any `Matrix`.

Each kernel returns whether all that it wrote is finite, which is also the check of X.
"""

import numpy as np
from numba.core import types

from fastreg_kernels.jit import brief_kernel, entry, inline, jitable, kernel, readonly
from fastreg_kernels.matrix import Matrix, between, matrix
from fastreg_kernels.reading import (
    BLOCK,
    is_dense,
    read_block,
    read_column,
    read_vector,
    stored_row,
)
from fastreg_kernels.scratch import Floats, carve, fill, flat, new_scratch, padded, space, view
from fastreg_kernels.simd import LANES, address, fma, load, prefetch, splat, store, total
from fastreg_kernels.threads import part_count, run_parts
from fastreg_kernels.tile import TILE_COLUMNS, TILE_VECTORS, VECTOR_BYTES, tile

_AHEAD_BYTES = 4096


@inline
def _by_rows(X: Matrix, coef: Floats, intercept: float, out: Floats) -> None:
    for i in range(X.n):
        at, sums = X.address + stored_row(X, i) * X.row_step, splat(0.0)
        for j in range(0, X.d, LANES):
            prefetch(at + j * X.column_step + _AHEAD_BYTES)
            x = read_vector(at + j * X.column_step, X.kind, X.d - j)
            sums = fma(x, load(coef, j, X.d - j), sums)
        out[i] = total(sums) + intercept


@inline
def _by_columns(X: Matrix, coef: Floats, intercept: float, out: Floats, scratch: Floats) -> None:
    values, scratch = carve(scratch, (BLOCK,))
    sums, scratch = carve(scratch, (BLOCK,))
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        fill(sums, 0.0)
        for j in range(X.d):
            read_column(X, j, start, count, values)
            for i in range(0, count, LANES):
                store(sums, i, fma(load(values, i), coef[j], load(sums, i)))
        for i in range(0, count, LANES):
            store(out, start + i, load(sums, i) + intercept, count - i)


@jitable
def _all_finite(values: Floats) -> bool:
    poison = splat(0.0)
    for i in range(0, len(values), LANES):
        poison += 0.0 * load(values, i, len(values) - i)
    return total(poison) == 0.0


@kernel
def predict_target(X: Matrix, coef: Floats, intercept: float, out: Floats, scratch: Floats) -> bool:
    """out = X·coef + intercept, for one target, with 2·BLOCK of scratch."""
    if X.d > 1 and is_dense(X.kind, X.column_step):
        _by_rows(X, coef, intercept, out)
    else:
        _by_columns(X, coef, intercept, out, scratch)
    return _all_finite(out)


@kernel
def predict_targets(X: Matrix, B: Floats, out: Floats, scratch: Floats) -> bool:
    """out = [1 X] B, where B is (1 + d, padded(t)) and out is (n, t)."""
    t, width = out.shape[1], B.shape[1]
    block, scratch = carve(scratch, (X.d, min(padded(X.n), BLOCK) + LANES))
    sums, scratch = carve(scratch, (LANES, width))
    finite = True
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        read_block(X, start, count, block)
        for i in range(0, count, LANES):
            fill(sums, 0.0)
            for k in range(0, width, TILE_COLUMNS):
                c, a = (
                    (address(sums, (0, k)), 8 * width),
                    (address(block, (0, i)), block.strides[0]),
                )
                b = address(B, (1, k)), 8 * width, VECTOR_BYTES
                tile(count - i, min(TILE_VECTORS, (width - k) // LANES), c, a, b, X.d, 1.0, c[0])
            for row in range(min(LANES, count - i)):
                for k in range(0, t, LANES):
                    store(out, (start + i + row, k), load(sums, (row, k)) + load(B, (0, k)), t - k)
        finite &= _all_finite(flat(out[start : start + count]))
    return finite


@jitable
def predict_space(n: int, d: int, t: int) -> int:
    return (
        2 * BLOCK
        if t == 1
        else space(d * (min(padded(n), BLOCK) + LANES)) + space(LANES * padded(t))
    )


def predict(X: Matrix, coef: Floats, intercept: Floats, out: Floats) -> bool:
    """Fill out, (n, t), from coef, (t, d), and intercept, (t,), on threads, from Python."""
    t, d = coef.shape
    B = np.zeros((1 + d, padded(t) if t > 1 else 1))
    B[0, :t], B[1:, :t] = intercept, coef.T
    count, length = (
        part_count(X.n // BLOCK, X.n * (d + t) * (0.3 + 0.01 * t)),
        predict_space(X.n, d, t),
    )
    finite = [True] * count

    def task(k: int) -> None:
        start, stop = X.n * k // count, X.n * (k + 1) // count
        part, scratch = between(X, start, stop), new_scratch(length)
        if t == 1:
            finite[k] = predict_target(part, B[1:, 0], B[0, 0], out[start:stop, 0], scratch)
        else:
            finite[k] = predict_targets(part, B, out[start:stop], scratch)

    run_parts(task, count)
    return all(finite)


@brief_kernel
def _predict_few(X: Floats, coef: Floats, intercept: float, out: Floats) -> bool:
    if X.shape[1] != len(coef):
        return False
    if X.strides[1] == coef.strides[0] == 8:
        _by_rows(matrix(X), view(0.0, address(coef), coef.shape), intercept, out)
        return _all_finite(out)
    fill(out, 0.0)
    for j in range(len(coef)):
        for i in range(len(X)):
            out[i] = fma(X[i, j], coef[j], out[i])
    for i in range(len(X)):
        out[i] += intercept
    return _all_finite(out)


predict_few = entry(_predict_few, readonly(2), readonly(1), types.float64, types.float64[::1])
"""One target from a small float64 array. It also returns False if the shapes do not match."""
