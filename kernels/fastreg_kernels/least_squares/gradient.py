"""The residuals r and the gradient [1 X]ᵀ W r in double-double, from rows or their products.

Coefficients and gradients are (2, t, 1 + d): high parts, then low parts, in working units.
"""

from typing import NamedTuple

from fastreg_kernels.compensated import (
    Pair,
    add_product,
    less_product,
    load_pair,
    splat_pair,
    store_pair,
    two_sum,
)
from fastreg_kernels.gram import SCALE, WEIGHT_SCALE
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.least_squares.precise_products import shift
from fastreg_kernels.matrix import Rows, columns_between
from fastreg_kernels.passes import add_precisely, row_pass
from fastreg_kernels.reading import BLOCK, read_block, read_column
from fastreg_kernels.scratch import LINE, Floats, Integers, carve, carve_integers, fill, flat, space
from fastreg_kernels.simd import LANES, first_lanes, load, select, splat, store

# Two vectors of rows go side by side, since each step of a compensated sum waits for the last.
_STEP = 2 * LANES
# So many targets share a reading of the rows, which bounds the memory of their sums.
_TOGETHER = 32


class Point(NamedTuple):
    """Where the gradient is taken."""

    moments: Floats
    coef: Floats
    doubtful: Integers
    """Whether each target is wanted. The gradients of the others are left zero."""


@inline
def _store_weighted(residuals: Pair, i: int, count: int, w: Floats, r: Floats) -> None:
    weight, zero = load(w, i), splat(0.0)
    high, low = add_product(zero, zero, weight, *two_sum(*residuals))
    # A row of zero weight may be wild enough to overflow.
    counts = (weight > 0.0) & first_lanes(count - i)
    store(r, (0, i), select(counts, high, 0.0))
    store(r, (1, i), select(counts, low, 0.0))


@inline
def _weighted_residuals(
    block: Floats, count: int, coef: tuple[Floats, Floats], y: Floats, w: Floats, r: Floats
) -> None:
    """Fill r with the two parts of w · (y − [1 X] b)."""
    for i in range(0, count, _STEP):
        first, second = (load(y, i), splat(0.0)), (load(y, i + LANES), splat(0.0))
        for j in range(len(block)):
            b = -splat(coef[0][j]), -splat(coef[1][j])
            first = add_product(*first, load(block, (j, i)), *b)
            second = add_product(*second, load(block, (j, i + LANES)), *b)
        _store_weighted(first, i, count, w, r)
        _store_weighted(second, i + LANES, count, w, r)


@inline
def _add_products(block: Floats, count: int, r: Floats, sums: Floats) -> None:
    """sums[j] += Σ block[j] · r, lane by lane, in two parts."""
    for j in range(len(block)):
        first, second = (load(sums, (j, 0, 0)), load(sums, (j, 1, 0))), (splat(0.0), splat(0.0))
        for i in range(0, count, _STEP):
            k = i + LANES
            first = add_product(*first, load(block, (j, i)), load(r, (0, i)), load(r, (1, i)))
            second = add_product(*second, load(block, (j, k)), load(r, (0, k)), load(r, (1, k)))
        high, low = two_sum(*add_product(*first, splat(1.0), *second))
        store(sums, (j, 0, 0), high)
        store(sums, (j, 1, 0), low)


@inline
def _height(n: int) -> int:
    return min((n + _STEP - 1) // _STEP * _STEP, BLOCK)


@jitable
def _rescale(values: Floats, scale: float) -> None:
    for i in range(len(values) if scale != 1.0 else 0):
        values[i] *= scale


@inline
def _some_gradients(
    rows: Rows, point: Point, chosen: Integers, out: Floats, scratch: Floats
) -> None:
    """Fill the gradients of the chosen targets, which are in order."""
    (X, y, w), (moments, coef, _) = rows, point
    block, scratch = carve(scratch, (1 + X.d, _height(X.n)))
    sums, scratch = carve(scratch, (len(chosen), 1 + X.d, 2, LANES))
    targets, scratch = carve(scratch, (min(y.d, LINE), BLOCK))
    r, scratch = carve(scratch, (2, BLOCK))
    weights, scratch = carve(scratch, (BLOCK,))
    fill(block[0], 1.0)
    fill(weights, 1.0)
    fill(flat(sums), 0.0)
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        if count % _STEP:
            fill(block[1:], 0.0)
        read_block(X, start, count, block[1:])
        for j in range(X.d):
            _rescale(block[1 + j], moments[SCALE, j])
        if w.d:
            read_column(w, 0, start, count, weights)
            _rescale(weights, moments[WEIGHT_SCALE])
        first = stop = 0
        for place, k in enumerate(chosen):
            if k >= stop:  # Targets that lie by rows are read a cache line at a time.
                first, stop = k, min(k + LINE, y.d)
                read_block(columns_between(y, first, stop), start, count, targets)
            _rescale(targets[k - first], moments[SCALE, X.d + k])
            b = coef[0, k], coef[1, k]
            _weighted_residuals(block, count, b, targets[k - first], weights, r)
            _add_products(block, count, r, sums[place])
    for place, k in enumerate(chosen):
        for j in range(1 + X.d):
            high = low = 0.0
            for i in range(LANES):
                high, low = add_product(high, low, 1.0, sums[place, j, 0, i], sums[place, j, 1, i])
            out[0, k, j], out[1, k, j] = high, low


@kernel
def _gradient_part(rows: Rows, point: Point, out: Floats, scratch: Floats) -> None:
    chosen, scratch = carve_integers(scratch, (_TOGETHER,))
    fill(out, 0.0)
    count = 0
    for k in range(rows.y.d):
        chosen[count], count = k, count + point.doubtful[k]
        if count == _TOGETHER or (count and k == rows.y.d - 1):
            _some_gradients(rows, point, chosen[:count], out, scratch)
            count = 0


@jitable
def gradient_space(n: int, d: int, t: int) -> int:
    arrays = space((1 + d) * _height(n)) + space(min(t, _TOGETHER) * (1 + d) * 2 * LANES)
    return space(2 * t * (1 + d)) + _TOGETHER + arrays + (3 + min(t, LINE)) * BLOCK


@jitable
def _nanoseconds(d: int, t: int) -> float:
    return (1 + d) * (0.3 + 0.4 * t)


gradient = row_pass(_gradient_part, add_precisely, _nanoseconds, gradient_space)
"""``gradient(rows, point, out, scratch)``."""


@kernel
def gradient_from_products(P: Floats, point: Point, out: Floats, scratch: Floats) -> None:
    """Like `gradient`, as [1 Z]ᵀu − [1 Z]ᵀ[1 Z] b with the rows' `precise_products`."""
    (moments, coef, _), t, d = point, out.shape[1], out.shape[2] - 1
    b, scratch = carve(scratch, (2, 1 + d, LANES))
    g, scratch = carve(scratch, (2, 1 + d, LANES))
    fill(b, 0.0)
    for first in range(0, t, LANES):
        for i, k in enumerate(range(first, min(first + LANES, t))):
            high, low = add_product(coef[0, k, 0], coef[1, k, 0], -1.0, shift(moments, d + k), 0.0)
            for j in range(1, 1 + d):
                b[0, j, i], b[1, j, i] = coef[0, k, j], coef[1, k, j]
                high, low = add_product(high, low, shift(moments, j - 1), b[0, j, i], b[1, j, i])
            b[0, 0, i], b[1, 0, i] = two_sum(high, low)
        for i in range(1 + d):
            rest = load_pair(P, i, 1 + d + first)
            for j in range(1 + d):
                rest = less_product(rest, splat_pair(P, min(i, j), max(i, j)), load_pair(b, j, 0))
            if i:
                rest = add_product(*rest, splat(shift(moments, i - 1)), *load_pair(g, 0, 0))
            store_pair(g, i, 0, two_sum(*rest))
        for i, k in enumerate(range(first, min(first + LANES, t))):
            for j in range(1 + d):
                out[0, k, j], out[1, k, j] = g[0, j, i], g[1, j, i]
