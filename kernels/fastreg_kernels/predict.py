"""Linear predictions, out = X Bᵀ + b₀, for any `Matrix`.

Each kernel returns whether all that it wrote is finite, which is also the check of X.
"""

import functools
from typing import Any

import numpy as np
from numba.core import types

from fastreg_kernels.crew import borrowed, shared
from fastreg_kernels.jit import brief_kernel, entry, inline, jitable, kernel, readonly, subroutine
from fastreg_kernels.matrix import (
    COLUMNS,
    FLOAT32,
    FLOAT64,
    INT64,
    Matrix,
    between,
    columns_between,
    matrix,
)
from fastreg_kernels.reading import (
    BLOCK,
    dense_run,
    read_block,
    read_column,
    read_some,
    read_vector,
    stored_row,
)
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
from fastreg_kernels.simd import (
    LANES,
    Vector,
    address,
    fma,
    lane,
    load,
    prefetch,
    splat,
    store,
)
from fastreg_kernels.strips import has_dense_rows, lies_by_rows
from fastreg_kernels.threads import LONGEST_PART_NS, crew_part_count
from fastreg_kernels.tile import TILE_COLUMNS, TILE_VECTORS, VECTOR_BYTES, tile, transposed
from fastreg_kernels.unboxing import ANY_MATRIX
from fastreg_kernels.vectors import all_finite

FEW_VALUES = 1 << 17
"""Up to this many values, a prediction takes less time than setting up threads."""

_Job = tuple[int, int, int, int]
"""The first row, the row at which to stop, the parts and the seats."""

_AHEAD_BYTES = 4096
# The coefficients of so many columns and targets stay in cache while a block of rows goes by.
_PATCH_COLUMNS, _PATCH_TARGETS = 128, 192
# Memory delivers a column faster in long runs. Four at a time spare loads and stores of the sums.
_COLUMN_RUN = 8 * BLOCK


@inline
def _some_rows(X: Matrix, kind: int, step: int, at: int, coef: Floats, square: Floats) -> Vector:
    """Return the products with coef of the `LANES` rows from the address `at` on."""
    ahead = max(_AHEAD_BYTES, LANES * X.row_step)
    fill(square, 0.0)
    for j in range(0, X.d, LANES):
        slopes = load(coef, j, X.d - j)
        for k in range(LANES):
            here = at + k * X.row_step + j * step
            prefetch(here + ahead)
            x = read_some(here, kind, step, X.d - j)
            store(square, (k, 0), fma(x, slopes, load(square, (k, 0))))
    sums = splat(0.0)
    for terms in transposed(address(square), VECTOR_BYTES):
        sums += terms
    return sums


@inline
def _by_rows(X: Matrix, coef: Floats, intercept: float, out: Floats, square: Floats) -> None:
    whole = 0 if X.order else X.n // LANES * LANES
    for i in range(0, whole, LANES):
        at = X.address + (X.first + i) * X.row_step
        if X.kind == FLOAT64 and X.column_step == 8:  # Constants spare a branch for each vector.
            store(out, i, _some_rows(X, FLOAT64, 8, at, coef, square) + intercept)
        elif X.kind == FLOAT32 and X.column_step == 4:
            store(out, i, _some_rows(X, FLOAT32, 4, at, coef, square) + intercept)
        elif X.kind == INT64 and X.column_step == 8:
            store(out, i, _some_rows(X, INT64, 8, at, coef, square) + intercept)
        else:
            store(out, i, _some_rows(X, X.kind, X.column_step, at, coef, square) + intercept)
    for i in range(whole, X.n):
        at, sums = X.address + stored_row(X, i) * X.row_step, splat(0.0)
        for j in range(0, X.d, LANES):
            x = read_some(at + j * X.column_step, X.kind, X.column_step, X.d - j)
            sums = fma(x, load(coef, j, X.d - j), sums)
        result = 0.0
        for k in range(LANES):  # In the order above, so that a row's place changes no bit.
            result += lane(sums, k)
        out[i] = result + intercept


@inline
def _add_runs(runs: tuple, kind: int, slopes: tuple, out: Floats) -> None:
    """Add whole vectors of four runs. They are all of that kind, unless it is `COLUMNS`."""
    for i in range(len(out) // LANES):
        sums = load(out, i * LANES)
        for k, (at, step, own) in enumerate(runs):
            size = step if kind == COLUMNS else 4 if kind == FLOAT32 else 8
            x = read_vector(at + i * LANES * size, own if kind == COLUMNS else kind)
            sums = fma(x, slopes[k], sums)
        store(out, i * LANES, sums)


@inline
def _add_four(X: Matrix, j: int, start: int, coef: Floats, out: Floats, spare: Floats) -> None:
    """out += X[start : start + len(out), j : j + 4] · coef[j : j + 4], column by column."""
    count = len(out)
    a, b = dense_run(X, j, start, count, spare[0]), dense_run(X, j + 1, start, count, spare[1])
    c, d = dense_run(X, j + 2, start, count, spare[2]), dense_run(X, j + 3, start, count, spare[3])
    slopes = coef[j], coef[j + 1], coef[j + 2], coef[j + 3]
    whole = count // LANES * LANES
    if a[2] == b[2] == c[2] == d[2] == FLOAT64:  # Constants spare a branch for each vector.
        _add_runs((a, b, c, d), FLOAT64, slopes, out[:whole])
    elif a[2] == b[2] == c[2] == d[2] == FLOAT32:
        _add_runs((a, b, c, d), FLOAT32, slopes, out[:whole])
    else:
        _add_runs((a, b, c, d), COLUMNS, slopes, out[:whole])
    for k, run in enumerate((a, b, c, d)):
        _add_one(run, slopes[k], whole, out)


@jitable
def _add_one(run: tuple[int, int, int], slope: float, first: int, out: Floats) -> None:
    (at, step, kind), whole, left = run, len(out) // LANES * LANES, len(out) % LANES
    for i in range(first, whole, LANES):
        store(out, i, fma(read_vector(at + i * step, kind), slope, load(out, i)))
    if left:
        last = read_vector(at + whole * step, kind, left)
        store(out, whole, fma(last, slope, load(out, whole, left)), left)


@inline
def _by_columns(X: Matrix, coef: Floats, intercept: float, out: Floats, scratch: Floats) -> None:
    length = min(_COLUMN_RUN if abs(X.row_step) <= 8 else BLOCK, len(scratch) // 4 // LINE * LINE)
    spare, _ = carve(scratch, (4, length))
    for start in range(0, X.n, length):
        some = out[start : min(X.n, start + length)]
        fill(some, 0.0)
        for j in range(0, X.d - 3, 4):
            _add_four(X, j, start, coef, some, spare)
        for j in range(X.d // 4 * 4, X.d):
            _add_one(dense_run(X, j, start, len(some), spare[0]), coef[j], 0, some)
        for i in range(len(some)):
            some[i] += intercept


@inline
def _by_pairs(X: Matrix, coef: Floats, intercept: float, out: Floats) -> None:
    """Turn rows of two values, which would leave most of a vector empty, into columns."""
    columns = view(0.0, stack_room(2 * BLOCK), (2, BLOCK))
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        read_block(X, start, count, columns)
        for i in range(0, count, LANES):
            sums = fma(load(columns, (1, i)), coef[1], load(columns, (0, i)) * coef[0])
            store(out, start + i, sums + intercept, count - i)


@subroutine
def predict_target(X: Matrix, coef: Floats, intercept: float, out: Floats, scratch: Floats) -> bool:
    """out = X·coef + intercept, for one target, with at least 2·BLOCK of scratch."""
    square = view(0.0, stack_room(LANES * LANES), (LANES, LANES))
    if X.d == 2 and has_dense_rows(X):
        _by_pairs(X, coef, intercept, out)
    elif X.d > 1 and (has_dense_rows(X) or (X.d >= 2 * LANES and lies_by_rows(X))):
        _by_rows(X, coef, intercept, out, square)
    else:
        _by_columns(X, coef, intercept, out, scratch)
    return all_finite(out)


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
    return 4 * _COLUMN_RUN if t == 1 else space(columns * height)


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
        count = min(count, max(threads, rows // _COLUMN_RUN))  # The parts change no bit.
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
    X, scratch = Matrix(*given), view(0.0, stack_room(4 * _COLUMN_RUN), (4 * _COLUMN_RUN,))
    if X.d != len(coef) or (X.d > 1 and coef.strides[0] != 8):
        return False
    return predict_target(X, view(0.0, address(coef), coef.shape), intercept, out, scratch)


predict_few = entry(_predict_few, ANY_MATRIX, readonly(1), types.float64, types.float64[::1])
"""One target from a small table. It also returns False for a coef of another length or strided."""
