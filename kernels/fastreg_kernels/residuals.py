"""Residuals y − [1 X]·coef, summed in double-double and rounded once."""

from typing import Any

import numpy as np
from numba.core import types

from fastreg_kernels.compensated import add_product, two_sum
from fastreg_kernels.jit import entry, inline, kernel, sizing, subroutine
from fastreg_kernels.matrix import Matrix, between, columns_between
from fastreg_kernels.reading import BLOCK, read_block
from fastreg_kernels.scratch import LINE, Floats, carve, misalignment, padded
from fastreg_kernels.simd import (
    LANES,
    Vector,
    first_lanes,
    keep_rolled,
    load,
    select,
    splat,
    store,
    total,
)
from fastreg_kernels.threads import part_count, run_parts
from fastreg_kernels.unboxing import ANY_MATRIX

TOGETHER = 16
"""So many targets are read at a time."""

# With a further line, the columns of a block do not compete for the same sets of the cache.
_PITCH = BLOCK + LINE


@inline
def _keep(r: Floats, i: int, value: Vector) -> Vector:
    """Store what r has room for from i on, and return zeros if that is finite."""
    store(r, i, value, len(r) - i)
    return select(first_lanes(len(r) - i), 0.0 * value, 0.0)


@inline
def _subtract_block(block: Floats, y: Floats, coef: Floats, r: Floats) -> Vector:
    """Fill r with one target's residuals on a block, and return zeros if they are finite."""
    slopes, intercept = coef[1:], splat(-coef[0])
    zero = poison = splat(0.0)
    for i in range(0, len(r), 2 * LANES):  # Two sums hide each other's latency.
        other = min(i + LANES, padded(len(r)) - LANES)
        a, b = two_sum(load(y, i), intercept), two_sum(load(y, other), intercept)
        for j in range(len(slopes)):
            keep_rolled()
            slope = splat(-slopes[j])
            a = add_product(a[0], a[1], load(block, (j, i)), slope, zero)
            b = add_product(b[0], b[1], load(block, (j, other)), slope, zero)
        poison += _keep(r, i, a[0] + a[1]) + _keep(r, other, b[0] + b[1])
    return poison


@subroutine
def subtract(X: Matrix, Y: Matrix, coef: Floats, r: Floats, first: int, scratch: Floats) -> bool:
    """Fill r[k, first:] for each target k, and tell whether the results are finite."""
    block, scratch = carve(scratch, (X.d, _PITCH))
    y, _ = carve(scratch, (min(Y.d, TOGETHER), _PITCH))
    poison = splat(0.0)
    for start in range(0, X.n, BLOCK):
        count, at = min(BLOCK, X.n - start), first + start
        read_block(X, start, count, block)
        for group in range(0, Y.d, TOGETHER):
            stop = min(group + TOGETHER, Y.d)
            read_block(columns_between(Y, group, stop), start, count, y)
            for k in range(group, stop):
                poison += _subtract_block(block, y[k - group], coef[k], r[k][at : at + count])
    return total(poison) == 0.0


@sizing
def subtract_space(d: int, t: int) -> int:
    return (d + min(t, TOGETHER)) * _PITCH


@kernel
def _subtract_part(
    X: Matrix, Y: Matrix, coef: Floats, r: Floats, part: tuple[int, int, int, int], scratch: Floats
) -> bool:
    """Fill a range of the rows, for a range of the targets."""
    start, stop, first, last = part
    rows = between(Matrix(*X), start, stop)
    targets = columns_between(between(Matrix(*Y), start, stop), first, last)
    room = scratch[misalignment(scratch) :]
    return subtract(rows, targets, coef[first:last], r[first:last], start, room)


_TABLE, _PART = types.float64[:, ::1], types.UniTuple(types.int64, 4)
_run = entry(_subtract_part, ANY_MATRIX, ANY_MATRIX, _TABLE, _TABLE, _PART, types.float64[::1])


def find_residuals(X: Any, Y: Any, coef: Floats, r: Floats) -> bool:
    """Fill r, (t, n), from tables that `ANY_MATRIX` takes. Return whether it is finite.

    coef is (t, 1 + d), with the intercept first.
    """
    (t, n), length = r.shape, subtract_space(X.shape[1], len(r)) + LINE
    count = part_count(max(n // BLOCK, t // TOGETHER), n * (coef.size + 2 * t) * 0.4)
    if count == 1:
        return _run()(X, Y, coef, r, (0, n, 0, t), np.empty(length))
    finite = [True] * count

    def task(k: int) -> None:
        if n // BLOCK >= count:
            part = n * k // count, n * (k + 1) // count, 0, t
        else:
            part = 0, n, t * k // count, t * (k + 1) // count
        finite[k] = _run()(X, Y, coef, r, part, np.empty(length))

    run_parts(task, count)
    return all(finite)
