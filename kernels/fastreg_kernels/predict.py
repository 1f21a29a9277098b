"""Linear predictions, out = X Bᵀ + b₀, for any `Matrix`.

Each kernel returns whether all that it wrote is finite, which is also the check of X.
"""

import functools
from typing import Any

import numpy as np
from numba.core import types

from fastreg_kernels.combination import COLUMN_RUN, predict_target
from fastreg_kernels.crew import borrowed, shared
from fastreg_kernels.jit import brief_kernel, entry, inline, jitable, kernel, readonly, subroutine
from fastreg_kernels.matrix import Matrix, between, columns_between, matrix
from fastreg_kernels.reading import BLOCK, read_block, read_column
from fastreg_kernels.scratch import (
    LINE,
    Floats,
    carve,
    fill,
    flat,
    misalignment,
    padded,
    space,
    stack_room,
    view,
)
from fastreg_kernels.simd import LANES, address, load, store
from fastreg_kernels.threads import LONGEST_PART_NS, crew_part_count
from fastreg_kernels.tile import TILE_COLUMNS, TILE_VECTORS, VECTOR_BYTES, tile
from fastreg_kernels.unboxing import ANY_MATRIX
from fastreg_kernels.vectors import all_finite

FEW_VALUES = 1 << 17
"""Up to this many values, a prediction takes less time than setting up threads."""

_Job = tuple[int, int, int, int]
"""The first row, the row at which to stop, the parts and the seats."""

# The coefficients of so many columns and targets stay in cache while a block of rows goes by.
_PATCH_COLUMNS, _PATCH_TARGETS = 128, 192


@subroutine
def _add_patch(block: Floats, B: Floats, top: int, targets: tuple[int, int], out: Floats) -> None:
    """Add the shares of X's columns from `top` on, which the block holds, to a range of targets.

    The first columns add to the intercepts instead.
    """
    sums = view(0.0, stack_room(LANES * TILE_COLUMNS), (LANES, TILE_COLUMNS))
    first, stop = targets
    for i in range(0, len(out), LANES):
        a = address(block, (0, i)), block.strides[0]
        for k in range(first, stop, TILE_COLUMNS):
            fill(sums, 0.0)
            c = address(sums), sums.strides[0]
            b = address(B, (1 + top, k)), B.strides[0], VECTOR_BYTES
            # A short tile would sum in another order, so a row's place would change its bits.
            tile(LANES, min(TILE_VECTORS, padded(stop - k) // LANES), c, a, b, len(block), 1.0, a)
            for row in range(min(LANES, len(out) - i)):
                for j in range(k, min(k + TILE_COLUMNS, stop), LANES):
                    before = load(out, (i + row, j), stop - j) if top else load(B, (0, j))
                    store(out, (i + row, j), load(sums, (row, j - k)) + before, stop - j)


@subroutine
def predict_targets(X: Matrix, B: Floats, out: Floats, scratch: Floats) -> bool:
    """out = [1 X] B, where B is (1 + d, padded(t)) and out is (n, t)."""
    block, _ = carve(scratch, _block_shape(X.n, X.d))
    t, finite = out.shape[1], True
    for start in range(0, X.n, BLOCK):
        some = out[start : start + BLOCK]
        for top in range(0, max(X.d, 1), _PATCH_COLUMNS):  # PLS may have no scores.
            columns = columns_between(X, top, min(top + _PATCH_COLUMNS, X.d))
            read_block(columns, start, len(some), block)
            for k in range(0, t, _PATCH_TARGETS):
                _add_patch(block[: columns.d], B, top, (k, min(k + _PATCH_TARGETS, t)), some)
        finite &= all_finite(flat(some))
    return finite


@inline
def _block_shape(n: int, d: int) -> tuple[int, int]:
    return min(d, _PATCH_COLUMNS), min(padded(n), BLOCK) + LANES


@jitable
def predict_space(n: int, d: int, t: int) -> int:
    columns, height = _block_shape(n, d)
    return 4 * COLUMN_RUN if t == 1 else space(columns * height)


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
def _predict(
    given: Matrix, coef: Floats, intercept: Floats, out: Floats, job: _Job, scratch: Floats
) -> bool:
    (t, d), (start, stop, count, seats) = coef.shape, job
    X, out = between(Matrix(*given), start, stop), out[start:stop]
    B, scratch = carve(scratch[misalignment(scratch) :], (1 + d, padded(t) if t > 1 else 1))
    finite, scratch = carve(scratch, (count,))
    scratches, _ = carve(scratch, (seats, predict_space(X.n, d, t)))
    if t > 1:
        read_column(matrix(intercept), 0, 0, t, B[0])
        read_block(matrix(coef), 0, t, B[1:])
    else:
        for j in range(1 + d):
            B[j, 0] = coef[0, j - 1] if j else intercept[0]
    _predict_parts(count, seats, X, B, out, finite, scratches)
    good = 0.0
    for part in range(count):
        good += finite[part]
    return good == count


_JOB, _TABLE = types.UniTuple(types.int64, 4), types.float64[:, ::1]
_run = entry(_predict, ANY_MATRIX, readonly(2), readonly(1), _TABLE, _JOB, types.float64[::1])


@functools.lru_cache(maxsize=256)
def _plan(n: int, d: int, t: int, threads: int) -> list[tuple[_Job, int]]:
    """Return the calls, between which Python hears Ctrl-C, and the scratch of each."""
    nanoseconds, calls = (d + t) * (0.1 + 0.01 * t), []
    step = max(1, int(threads * LONGEST_PART_NS / nanoseconds))
    for start in range(0, n, step):
        rows = min(step, n - start)
        count = crew_part_count(rows // LANES, rows * nanoseconds, 0.0)
        count = min(count, max(threads, rows // COLUMN_RUN))  # The parts change no bit.
        seats = min(threads, count)
        length = (
            LINE + space((1 + d) * padded(t)) + space(count) + seats * predict_space(rows, d, t)
        )
        calls.append(((start, start + rows, count, seats), length))
    return calls


def predict(X: Any, coef: Floats, intercept: Floats, out: Floats) -> bool:
    """Fill out, (n, t), for an X that `ANY_MATRIX` takes, from Python.

    The float64 coef is (t, d), and intercept is (t,).
    """
    (t, d), finite = coef.shape, True
    if len(out) * (d + t) <= FEW_VALUES:
        ((job, length),) = _plan(len(out), d, t, 1)
        return _run()(X, coef, intercept, out, job, np.empty(length))
    with borrowed() as threads:
        for job, length in _plan(len(out), d, t, threads):
            finite &= _run()(X, coef, intercept, out, job, np.empty(length))
    return finite


@brief_kernel
def _predict_few(given: Matrix, coef: Floats, intercept: float, out: Floats) -> bool:
    X, scratch = Matrix(*given), view(0.0, stack_room(4 * COLUMN_RUN), (4 * COLUMN_RUN,))
    if X.d != len(coef) or (X.d > 1 and coef.strides[0] != 8):
        return False
    return predict_target(X, view(0.0, address(coef), coef.shape), intercept, out, scratch)


predict_few = entry(_predict_few, ANY_MATRIX, readonly(1), types.float64, types.float64[::1])
"""One target from a small table. It also returns False for a coef of another length or strided."""
