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


class _Block(NamedTuple):
    """The rows from `start` on, as contiguous float64, and an update's work. `w` may be empty."""

    start: int
    d: int
    X: Floats
    y: Floats
    w: Floats
    work: Floats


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


@brief_kernel
def update(state: Floats, x: Floats, y: float, weight: float) -> float:
    """Learn one row and return its error, or NaN if it is refused or x does not suit the state."""
    d = features_of(state)
    if d == 0 or len(x) != d:
        return math.nan
    row, work = _stage(x, stack_room(_room_for(d)))
    return learn(state, row, y, weight, whole_row(d), work, False)[1]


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
def _learn_block(
    state: Floats, block: _Block, record: Record, span: Span, batons: Floats, hasty: bool
) -> int:
    """Return how many of the block's rows were learnt."""
    start, d, X, y, w, work = block
    for i in range(len(y)):
        x, own = view(0.0, address(X, (i, 0)), (d,)), take(span, batons, start + i, work)
        prediction, error = learn(state, x, y[i], w[i] if len(w) else 1.0, own, work, hasty)
        if math.isnan(error):
            return i
        if span.stop < d:
            hand_on(span, work, batons, start + i)
        if len(record.outputs):
            record.outputs[start + i, 0], record.outputs[start + i, 1] = prediction, error
        if len(record.coef):
            write_coef(state, work[Z], view(0.0, address(record.coef, (start + i, 0)), (1 + d,)))
    return len(y)


@inline
def _read_block(rows: Rows, start: int, scratch: Floats) -> _Block:
    count, d = min(BLOCK, rows.X.n - start), rows.X.d
    work, scratch = carve(scratch, (WORK_ROWS, space(d)))
    X, scratch = carve(scratch, (count, space(d)))
    y, scratch = carve(scratch, (BLOCK,))
    w, scratch = carve(scratch, (BLOCK,))
    _read_rows(rows.X, start, count, X, y)
    read_column(rows.y, 0, start, count, y)
    if rows.w.d:
        read_column(rows.w, 0, start, count, w)
    return _Block(start, d, X, y[:count], w[: count * rows.w.d], work)


@inline
def _note_rounding(state: Floats, X: Matrix) -> None:
    """Give a stream that has seen no rows the rounding of X's columns."""
    for j in range(X.d if state[ROWS] == 0.0 else 0):
        level = rounding_of(X, j, X.d)
        if level > FLOAT64_ROUNDING:
            state[vector_at(ROUNDING, X.d) + j] = level * level


@inline
def run_span(
    state: Floats, rows: Rows, record: Record, span: Span, batons: Floats, scratch: Floats
) -> bool:
    """Learn a span of the columns, with a baton for each row. A failure spoils the state."""
    _note_rounding(state, rows.X)
    for start in range(0, rows.X.n, BLOCK):
        block = _read_block(rows, start, scratch)
        if _learn_block(state, block, record, span, batons, True) < len(block.y):
            return False
    return True


@subroutine
def _learn_without_haste(state: Floats, block: _Block, record: Record) -> int:
    return _learn_block(state, block, record, whole_row(block.d), block.X[:0], False)


@kernel
def run(state: Floats, rows: Rows, record: Record, scratch: Floats) -> int:
    """Learn rows of one target in order, and return how many came before the first refused one."""
    before, scratch = carve(scratch, state.shape)
    _note_rounding(state, rows.X)
    for start in range(0, rows.X.n, BLOCK):
        block = _read_block(rows, start, scratch)
        count, span = len(block.y), whole_row(rows.X.d)
        if count > _FEW_ROWS:
            copy(before, state)
            if _learn_block(state, block, record, span, block.X[:0], True) == count:
                continue
            copy(state, before)
        learnt = _learn_without_haste(state, block, record)
        if learnt < count:
            return start + learnt
    return rows.X.n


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
