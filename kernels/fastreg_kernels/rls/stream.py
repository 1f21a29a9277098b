"""What callers do with a stream: learn a row, predict a row, or learn many."""

import math
from typing import NamedTuple

from numba.core import types

from fastreg_kernels.jit import (
    brief_kernel,
    entry,
    inline,
    jitable,
    kernel,
    readonly,
    sizing,
    subroutine,
)
from fastreg_kernels.matrix import (
    FLOAT64,
    Matrix,
    Rows,
    matrix,
)
from fastreg_kernels.moments import FLOAT64_ROUNDING, rounding_of
from fastreg_kernels.reading import BLOCK, is_dense, read_column, read_vector, stored_row
from fastreg_kernels.rls.baton import WORK_ROWS, Span, Z, hand_on, take, whole_row
from fastreg_kernels.rls.plan import fitted_value, prediction_from
from fastreg_kernels.rls.rotation import learn
from fastreg_kernels.rls.state import (
    ROUNDING,
    ROWS,
    features_of,
    state_space,
    vector_at,
    write_coef,
)
from fastreg_kernels.scratch import Floats, carve, copy, space, stack_room, view
from fastreg_kernels.simd import LANES, address, prefetch, store

_CALL_NANOSECONDS = 50e6
# On so few rows, haste does not repay a copy of the state.
_FEW_ROWS = 4


class Record(NamedTuple):
    """Where `run` writes each row's results. An array with no rows is left out."""

    outputs: Floats
    """(n, 2): the prediction and the error from before the row."""
    coef: Floats
    """(n, 1 + d): the intercept and the slopes after the row."""


@inline
def _stage(x: Floats, room: int) -> tuple[Floats, Floats]:
    """Return x as contiguous float64, and an update's work, both in `_room_for(len(x))`."""
    d, at = len(x), address(x)
    work = view(0.0, room, (WORK_ROWS + 1, space(d)))
    if x.strides[0] != 8 or matrix(x).kind != FLOAT64:
        at = address(work, (WORK_ROWS, 0))
        for j in range(d):
            work[WORK_ROWS, j] = x[j]
    return view(0.0, at, (d,)), work


@inline
def _room_for(d: int) -> int:
    return (WORK_ROWS + 1) * space(d)


@subroutine
def _learn_carefully(
    state: Floats, x: Floats, y: float, weight: float, work: Floats
) -> tuple[float, float]:
    return learn(state, x, y, weight, whole_row(len(x)), work, False)


@brief_kernel
def update(state: Floats, x: Floats, y: float, weight: float) -> float:
    """Learn one row and return its error, or NaN if it is refused or x does not suit the state."""
    d = features_of(state)
    if d == 0 or len(x) != d:
        return math.nan
    row, work = _stage(x, stack_room(_room_for(d)))
    return _learn_carefully(state, row, y, weight, work)[1]


@brief_kernel
def predict(state: Floats, x: Floats) -> float:
    """Return the prediction for one row, or NaN if x does not suit the state."""
    d = features_of(state)
    if d == 0 or len(x) != d:
        return math.nan
    row, work = _stage(x, stack_room(_room_for(d)))
    return prediction_from(state, fitted_value(state, row, whole_row(d), work))


update_row = entry(update, types.float64[::1], readonly(1), types.float64, types.float64)
predict_row = entry(predict, types.float64[::1], readonly(1))


@jitable
def _read_rows(X: Matrix, start: int, count: int, out: Floats, spare: Floats) -> None:
    """out[:count, :d] = X[start : start + count]."""
    if is_dense(X.kind, X.column_step):
        for i in range(count):
            row = X.address + stored_row(X, start + i) * X.row_step
            for j in range(0, X.d, LANES):
                prefetch(row + j * X.column_step + BLOCK * X.row_step)
                store(out, (i, j), read_vector(row + j * X.column_step, X.kind, X.d - j))
        return
    for j in range(X.d):
        read_column(X, j, start, count, spare)
        for i in range(count):
            out[i, j] = spare[i]


@inline
def run_span(
    state: Floats, rows: Rows, record: Record, span: Span, batons: Floats, scratch: Floats
) -> int:
    """Like `run`, for a span of the columns. Unless that is all of them, each row has a baton.

    With all of them, a block in which a hasty row fails is learnt again without haste.
    """
    n, d = rows.X.n, rows.X.d
    before, scratch = carve(scratch, (0 if len(batons) else len(state),))
    work, scratch = carve(scratch, (WORK_ROWS, space(d)))
    X, scratch = carve(scratch, (min(n, BLOCK), space(d)))
    y, scratch = carve(scratch, (BLOCK,))
    w, scratch = carve(scratch, (BLOCK,))
    for j in range(d if state[ROWS] == 0.0 else 0):
        level = rounding_of(rows.X, j, d)
        if level > FLOAT64_ROUNDING:
            state[vector_at(ROUNDING, d) + j] = level * level
    for start in range(0, n, BLOCK):
        count = min(BLOCK, n - start)
        _read_rows(rows.X, start, count, X, y)
        read_column(rows.y, 0, start, count, y)
        if rows.w.d:
            read_column(rows.w, 0, start, count, w)
        i, hasty = 0, not len(before) or count > _FEW_ROWS
        if hasty and len(before):
            copy(before, state)
        while i < count:
            x, own = view(0.0, address(X, (i, 0)), (d,)), take(span, batons, start + i, work)
            weight = w[i] if rows.w.d else 1.0
            if hasty:
                prediction, error = learn(state, x, y[i], weight, own, work, True)
            else:
                prediction, error = _learn_carefully(state, x, y[i], weight, work)
            if math.isnan(error) and hasty and len(before):
                copy(state, before)
                i, hasty = 0, False
                continue
            if math.isnan(error):
                return start + i
            if span.stop < d:
                hand_on(span, work, batons, start + i)
            if len(record.outputs):
                record.outputs[start + i, 0], record.outputs[start + i, 1] = prediction, error
            if len(record.coef):
                write_coef(
                    state, work[Z], view(0.0, address(record.coef, (start + i, 0)), (1 + d,))
                )
            i += 1
    return n


@kernel
def run(state: Floats, rows: Rows, record: Record, scratch: Floats) -> int:
    """Learn rows of one target in order, and return how many came before the first refused one."""
    return run_span(state, rows, record, whole_row(rows.X.d), carve(scratch, (0, 0))[0], scratch)


@sizing
def run_space(n: int, d: int) -> int:
    return state_space(d) + span_space(n, d)


@sizing
def span_space(n: int, d: int) -> int:
    return (WORK_ROWS + min(n, BLOCK)) * space(d) + 2 * BLOCK


def rows_at_once(d: int) -> int:
    """Return how many rows to give a kernel, since Python hears Ctrl-C only between its calls."""
    return max(1, int(_CALL_NANOSECONDS / row_nanoseconds(d)))


def row_nanoseconds(d: int) -> float:
    """Return the rough cost of learning a row."""
    return 15.0 + d * (32.0 / LANES + 0.16 * d)
