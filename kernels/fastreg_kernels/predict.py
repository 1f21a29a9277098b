"""Linear predictions, out = X Bᵀ + b₀, for any `Matrix`.

Each kernel returns whether all that it wrote is finite, which is also the check of X.
"""

import functools
import math
from typing import Any

import numpy as np
from numba.core import types

from fastreg_kernels.combination import COLUMN_RUN, predict_target
from fastreg_kernels.crew import borrowed, shared
from fastreg_kernels.jit import brief_kernel, entry, jitable, kernel, readonly, sizing
from fastreg_kernels.matrix import Matrix, between, matrix
from fastreg_kernels.narrow import is_narrow, narrow_space, predict_narrow
from fastreg_kernels.patches import (
    PATCH_ROWS,
    patch_targets,
    patches_space,
    predict_targets,
    strip_count,
)
from fastreg_kernels.reading import cell
from fastreg_kernels.scratch import (
    LINE,
    Floats,
    carve,
    flat,
    misalignment,
    space,
    stack_room,
    view,
)
from fastreg_kernels.simd import LANES, address
from fastreg_kernels.threads import LONGEST_PART_NS, crew_part_count
from fastreg_kernels.tile import TILE_COLUMNS
from fastreg_kernels.unboxing import ANY_MATRIX

FEW_VALUES = 1 << 17
"""Up to this many values, a prediction of one target takes less time than setting up threads."""

_Job = tuple[int, int, int, int, int]
"""The first row, the row at which to stop, the parts of the rows and of the targets, the seats."""
_Fit = tuple[Matrix, Matrix]
"""The slopes, (t, d), and the intercepts. The slopes of a lone target are adjacent."""

# Less work than this is over before the crew has been borrowed.
_BRIEF_NS = 15e3
# With fewer parts than this for each thread, the threads must have as many as each other.
_EVEN_PARTS = 4


@sizing
def predict_space(n: int, d: int, t: int) -> int:
    if t == 1:
        return 4 * COLUMN_RUN
    return narrow_space(d, t) if is_narrow(d, t) else patches_space(n, d, t)


@jitable
def _predict_part(
    part: int, seat: int, X: Matrix, fit: _Fit, out: Floats, finite: Floats, scratches: Floats
) -> None:
    """Fill one cell of a grid of rows by targets, which has the shape of `finite`."""
    (down, across), t = finite.shape, out.shape[1]
    i, k = part // across, part % across
    start, stop = X.n * i // down, X.n * (i + 1) // down
    rows, some, scratch = between(X, start, stop), out[start:stop], scratches[seat]
    if t == 1:
        slopes = view(0.0, fit[0].address, (X.d,))
        finite[i, k] = predict_target(rows, slopes, cell(fit[1], 0, 0), flat(some), scratch)
    elif is_narrow(X.d, t):
        finite[i, k] = predict_narrow(rows, fit, some, scratch)
    else:
        first, last = strip_count(t) * k // across, strip_count(t) * (k + 1) // across
        targets = first * TILE_COLUMNS, min(last * TILE_COLUMNS, t)
        finite[i, k] = predict_targets(rows, fit, targets, some, scratch)


_predict_parts = shared(_predict_part)


@kernel
def _predict(
    given: Matrix, coef: Floats, intercept: Floats, out: Floats, job: _Job, scratch: Floats
) -> bool:
    start, stop, down, across, seats = job
    X, out = between(Matrix(*given), start, stop), out[start:stop]
    finite, scratch = carve(scratch[misalignment(scratch) :], (down, across))
    scratches, _ = carve(scratch, (seats, predict_space(X.n, X.d, len(coef))))
    fit = matrix(coef), matrix(intercept)
    _predict_parts(finite.size, seats, X, fit, out, finite, scratches)
    good = True
    for part in flat(finite):
        good &= part != 0.0
    return good


_JOB, _TABLE = types.UniTuple(types.int64, 5), types.float64[:, ::1]
_run = entry(_predict, ANY_MATRIX, readonly(2), readonly(1), _TABLE, _JOB, types.float64[::1])


def _row_nanoseconds(d: int, t: int) -> float:
    return 0.1 * (d + 1) + (t - 1) * (0.3 + 0.03 * d)


@functools.lru_cache(maxsize=256)
def _plan(n: int, d: int, t: int, threads: int) -> list[tuple[_Job, int]]:
    """Return the calls, between which Python hears Ctrl-C, and the scratch of each."""
    nanoseconds, calls = _row_nanoseconds(d, t), []
    step = max(1, int(threads * LONGEST_PART_NS / nanoseconds))
    across = math.ceil(t / patch_targets(d))
    for start in range(0, n, step):
        rows = min(step, n - start)
        # The parts change no bit. Packing the slopes costs as much as a few rows.
        count = crew_part_count(max(rows // LANES, across), (rows + LANES) * nanoseconds, 0.0)
        if t == 1:
            down = min(count, max(threads, rows // COLUMN_RUN))
        else:
            down = math.ceil(rows / PATCH_ROWS)
            if down * across < _EVEN_PARTS * threads:
                down += -down % min(threads, count, rows)
        seats = min(threads, count, down * across)
        length = LINE + space(down * across) + seats * predict_space(rows, d, t)
        calls.append(((start, start + rows, down, across, seats), length))
    return calls


@functools.lru_cache(maxsize=256)
def _brief_plan(n: int, d: int, t: int) -> tuple[_Job, int] | None:
    """Return the one call of work that is too brief for threads."""
    return _plan(n, d, t, 1)[0] if (n + LANES) * _row_nanoseconds(d, t) <= _BRIEF_NS else None


def predict(X: Any, coef: Floats, intercept: Floats, out: Floats) -> bool:
    """Fill out, (n, t), for an X that `ANY_MATRIX` takes, from Python.

    The float64 coef is (t, d), and intercept is (t,).
    """
    (t, d), finite = coef.shape, True
    coef = np.ascontiguousarray(coef) if t == 1 else coef
    if brief := _brief_plan(len(out), d, t):
        job, length = brief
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
