"""Predictions in which each row has a fit of its own, named by its slot. −1 gives NaN."""

import math

import numpy as np
from numba.core import types

from fastreg_kernels.crew import borrowed, shared
from fastreg_kernels.jit import entry, jitable, kernel, readonly
from fastreg_kernels.matrix import MATRIX, Matrix, between
from fastreg_kernels.reading import BLOCK, read_block
from fastreg_kernels.scratch import LINE, Floats, Integers, space
from fastreg_kernels.simd import fma

# A thread's values in one call, after which Python hears Ctrl-C, and the fewest worth a thread.
_CALL_VALUES, _THREAD_VALUES = 1 << 26, 1 << 14


@jitable
def _predict_part(
    part: int, seat: int, X: Matrix, coef: Floats, slots: Integers, out: Floats, blocks: Floats
) -> None:
    block, stop = blocks[part], X.n * (part + 1) // len(blocks)
    for start in range(X.n * part // len(blocks), stop, BLOCK):
        count = min(BLOCK, stop - start)
        read_block(X, start, count, block)
        for i in range(count):
            slot = slots[start + i]
            for k in range(out.shape[1]):
                value = coef[slot, k, 0] if slot >= 0 else math.nan
                for j in range(X.d if slot >= 0 else 0):
                    value = fma(block[j, i], coef[slot, k, 1 + j], value)
                out[start + i, k] = value


_predict_parts = shared(_predict_part)


@kernel
def _predict(X: Matrix, coef: Floats, slots: Integers, out: Floats, blocks: Floats) -> None:
    _predict_parts(len(blocks), len(blocks), X, coef, slots, out, blocks)


_run = entry(
    _predict, MATRIX, readonly(3), types.int64[::1], types.float64[:, ::1], types.float64[:, :, ::1]
)


def predict_by_slots(X: Matrix, coef: Floats, slots: Integers) -> Floats:
    """Return (n, t) predictions by coef, (slots, t, 1 + d), from Python."""
    out, values = np.empty((X.n, coef.shape[1])), coef.shape[1] * coef.shape[2]
    with borrowed() as threads:
        parts = min(threads, 1 + X.n * values // _THREAD_VALUES)
        blocks = np.empty((parts, X.d, min(space(X.n), BLOCK) + LINE))
        step = parts * (1 + _CALL_VALUES // values)
        for start in range(0, X.n, step):
            stop = min(start + step, X.n)
            _run()(between(X, start, stop), coef, slots[start:stop], out[start:stop], blocks)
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
