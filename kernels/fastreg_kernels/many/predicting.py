"""Predictions by many fits, whose coef is (slots, t, 1 + d). Values that are not finite pass."""

import math
from typing import Any

import numpy as np
from numba.core import types
from numpy.typing import NDArray

from fastreg_kernels.combination import predict_target
from fastreg_kernels.crew import borrowed, shared
from fastreg_kernels.jit import entry, inline, jitable, kernel
from fastreg_kernels.many.members import moved
from fastreg_kernels.matrix import MATRIX, Matrix, between, matrix
from fastreg_kernels.narrow import SIDE_BY_SIDE, predict_side_by_side
from fastreg_kernels.predict import predict_space
from fastreg_kernels.reading import BLOCK, read_block
from fastreg_kernels.scratch import LINE, Floats, Integers, fill, space, stack_room, view
from fastreg_kernels.simd import fma

# A thread's values in one call, after which Python hears Ctrl-C, and the fewest worth a thread.
_CALL_VALUES, _THREAD_VALUES = 1 << 26, 1 << 14
# Rows side by side pay from this many on.
_FEWEST_TOGETHER = 4
_TABLE, _BLOCKS = types.float64[:, ::1], types.float64[:, :, ::1]


@inline
def _predict_singly(block: Floats, coef: Floats, slots: Integers, out: Floats) -> None:
    for i in range(len(slots)):
        slot = slots[i]
        for k in range(out.shape[1]):
            value = coef[slot, k, 0] if slot >= 0 else math.nan
            for j in range(len(block) if slot >= 0 else 0):
                value = fma(block[j, i], coef[slot, k, 1 + j], value)
            out[i, k] = value


@inline
def _predict_runs(block: Floats, coef: Floats, slots: Integers, out: Floats, spare: Floats) -> None:
    """Like `_predict_singly`, and with its bits, for rows that mostly share a fit with the next."""
    first = 0
    for stop in range(1, len(slots) + 1):
        if stop == len(slots) or slots[stop] != slots[first] or stop - first == SIDE_BY_SIDE:
            if slots[first] >= 0:
                predict_side_by_side(block, first, coef[slots[first]], out[first:stop], spare)
            else:
                fill(out[first:stop], math.nan)
            first = stop


@jitable
def _predict_part(
    part: int, seat: int, X: Matrix, coef: Floats, slots: Integers, out: Floats, blocks: Floats
) -> None:
    spare = view(0.0, stack_room(SIDE_BY_SIDE), (SIDE_BY_SIDE,))
    block, stop = blocks[part], X.n * (part + 1) // len(blocks)
    for start in range(X.n * part // len(blocks), stop, BLOCK):
        count, runs = min(BLOCK, stop - start), 1
        some, results = slots[start : start + count], out[start : start + count]
        read_block(X, start, count, block)
        for i in range(count - 1):
            runs += some[i] != some[i + 1]
        if count >= _FEWEST_TOGETHER * runs:
            _predict_runs(block, coef, some, results, spare)
        else:
            _predict_singly(block, coef, some, results)


_predict_parts = shared(_predict_part)


@kernel
def _predict(X: Matrix, coef: Floats, slots: Integers, out: Floats, blocks: Floats) -> None:
    _predict_parts(len(blocks), len(blocks), X, coef, slots, out, blocks)


_run = entry(_predict, MATRIX, _BLOCKS, types.int64[::1], _TABLE, _BLOCKS)


def _share_out(items: int, values: int, threads: int) -> tuple[int, int]:
    """Return the parts of a call and its most items, if each has that many values."""
    parts = min(threads, 1 + items * values // _THREAD_VALUES)
    return parts, parts * (1 + _CALL_VALUES // (1 + values))


def predict_by_slots(X: Matrix, coef: Floats, slots: Integers) -> Floats:
    """Return (n, t) predictions, each row's by the fit in its slot, or NaN for −1."""
    out, values = np.empty((X.n, coef.shape[1])), coef.shape[1] * coef.shape[2]
    with borrowed() as threads:
        parts, step = _share_out(X.n, values, threads)
        blocks = np.zeros((parts, X.d, min(space(X.n), BLOCK) + SIDE_BY_SIDE + LINE))
        for start in range(0, X.n, step):
            stop = min(start + step, X.n)
            _run()(between(X, start, stop), coef, slots[start:stop], out[start:stop], blocks)
    return out


@jitable
def _stack_part(
    part: int, seat: int, X: Matrix, step: int, coef: Floats, out: Floats, spares: Floats
) -> None:
    for m in range(len(out) * part // len(spares), len(out) * (part + 1) // len(spares)):
        predict_target(moved(X, m * step), coef[m, 0][1:], coef[m, 0, 0], out[m], spares[part])


_stack_parts = shared(_stack_part)


@kernel
def _predict_stack(X: Matrix, step: int, coef: Floats, out: Floats, spares: Floats) -> None:
    _stack_parts(len(spares), len(spares), X, step, coef, out, spares)


_run_stack = entry(_predict_stack, MATRIX, types.int64, _BLOCKS, _TABLE, _TABLE)


def predict_stack(X: NDArray[Any], coef: Floats) -> Floats:
    """Return (members, n) predictions of one target for X, (members, n, d)."""
    out = np.empty(X.shape[:2])
    with borrowed() as threads:
        parts, step = _share_out(len(X), X[:1].size, threads)
        spares = np.empty((parts, predict_space(X.shape[1], X.shape[2], 1)))
        for start in range(0, len(X), step):
            some = slice(start, start + step)
            _run_stack()(matrix(X[start]), X.strides[0], coef[some], out[some], spares)
    return out


@kernel
def list_earlier(
    bounds: Integers, order: Integers, stops: Integers, lag: int, slots: Integers
) -> None:
    """Give each row that has a group the slot of the fit that is `lag` before its own there.

    An empty `order` is that of the rows. The places that share a fit end at its `stops`, if any.
    """
    fit = 0
    for group in range(len(bounds) - 1):
        for place in range(bounds[group], bounds[group + 1]):
            source = place - lag
            if len(stops):
                fit += place >= stops[fit]
                source = stops[fit - lag] - 1 if fit >= lag else -1
            if source >= bounds[group]:
                slots[order[place] if len(order) else place] = (
                    order[source] if len(order) else source
                )
