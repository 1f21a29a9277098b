"""Linear predictions, out = X Bᵀ + b₀, for any `Matrix`.

Each kernel returns whether all that it wrote is finite, which is also the check of X.
"""

import numpy as np
from numba.core import types

from fastreg_kernels.crew import borrowed, shared
from fastreg_kernels.jit import brief_kernel, entry, inline, jitable, kernel, readonly
from fastreg_kernels.matrix import Matrix, between
from fastreg_kernels.reading import (
    BLOCK,
    is_dense,
    read_block,
    read_column,
    read_vector,
    stored_row,
)
from fastreg_kernels.scratch import (
    Floats,
    carve,
    fill,
    flat,
    new_scratch,
    padded,
    space,
    stack_room,
    view,
)
from fastreg_kernels.simd import LANES, address, fma, load, prefetch, splat, store, total
from fastreg_kernels.threads import LONGEST_PART_NS, crew_part_count
from fastreg_kernels.tile import TILE_COLUMNS, TILE_VECTORS, VECTOR_BYTES, tile
from fastreg_kernels.unboxing import ANY_MATRIX

_AHEAD_BYTES = 4096
# Memory delivers a column faster in long runs. Two runs still fit in the first-level cache.
_COLUMN_RUN = 8 * BLOCK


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
    run = _COLUMN_RUN if abs(X.row_step) <= 8 and len(scratch) >= 2 * _COLUMN_RUN else BLOCK
    values, scratch = carve(scratch, (run,))
    sums, scratch = carve(scratch, (run,))
    for start in range(0, X.n, run):
        count = min(run, X.n - start)
        fill(sums[: padded(count)], 0.0)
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
    """out = X·coef + intercept, for one target, with at least 2·BLOCK of scratch."""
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
        2 * _COLUMN_RUN
        if t == 1
        else space(d * (min(padded(n), BLOCK) + LANES)) + space(LANES * padded(t))
    )


@jitable
def _predict_part(
    part: int, seat: int, X: Matrix, B: Floats, out: Floats, finite: Floats, scratches: Floats
) -> None:
    start, stop = X.n * part // len(finite), X.n * (part + 1) // len(finite)
    rows, some = between(X, start, stop), out[start:stop]
    if out.shape[1] == 1:
        finite[part] = predict_target(rows, flat(B[1:]), B[0, 0], flat(some), scratches[seat])
    else:
        finite[part] = predict_targets(rows, B, some, scratches[seat])


_predict_parts = shared(_predict_part)


@kernel
def _predict(X: Matrix, B: Floats, out: Floats, count: int, seats: int, scratch: Floats) -> bool:
    finite, scratch = carve(scratch, (count,))
    scratches, _ = carve(scratch, (seats, predict_space(X.n, X.d, out.shape[1])))
    _predict_parts(count, seats, X, B, out, finite, scratches)
    good = 0.0
    for part in range(count):
        good += finite[part]
    return good == count


def predict(X: Matrix, coef: Floats, intercept: Floats, out: Floats) -> bool:
    """Fill out, (n, t), from coef, (t, d), and intercept, (t,), on threads, from Python."""
    t, d = coef.shape
    B = np.zeros((1 + d, padded(t) if t > 1 else 1))
    B[0, :t], B[1:, :t] = intercept, coef.T
    nanoseconds, finite = (d + t) * (0.15 + 0.01 * t), True
    with borrowed() as threads:
        step = max(1, int(threads * LONGEST_PART_NS / nanoseconds))
        for start in range(0, X.n, step):
            n = min(step, X.n - start)
            count = crew_part_count(n // LANES, n * nanoseconds, 0.0)
            seats = min(threads, count)
            scratch = new_scratch(space(count) + seats * predict_space(n, d, t))
            rows = between(X, start, start + n)
            finite &= _predict(rows, B, out[start : start + n], count, seats, scratch)
    return finite


@brief_kernel
def _predict_few(given: Matrix, coef: Floats, intercept: float, out: Floats) -> bool:
    X, scratch = Matrix(*given), view(0.0, stack_room(2 * _COLUMN_RUN), (2 * _COLUMN_RUN,))
    if X.d != len(coef) or (X.d > 1 and coef.strides[0] != 8):
        return False
    return predict_target(X, view(0.0, address(coef), coef.shape), intercept, out, scratch)


predict_few = entry(_predict_few, ANY_MATRIX, readonly(1), types.float64, types.float64[::1])
"""One target from a small table. It also returns False for a coef of another length or strided."""
