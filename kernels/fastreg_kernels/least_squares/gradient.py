"""The residuals r and the gradient [1 X]ᵀ W r in double-double, from rows or their products.

Coefficients and gradients are (2, t, 1 + d): high parts, then low parts, in working units.
"""

import math
from typing import NamedTuple

from fastreg_kernels.anchored import ANCHOR, add_anchored
from fastreg_kernels.compensated import (
    Pair,
    add_product,
    less_product,
    load_pair,
    splat_pair,
    store_pair,
    times,
    two_sum,
)
from fastreg_kernels.gram import SCALE, WEIGHT_SCALE
from fastreg_kernels.jit import inline, jitable, kernel, sizing
from fastreg_kernels.least_squares.precise_products import moved_intercept, shift
from fastreg_kernels.matrix import Matrix, Rows, columns_between
from fastreg_kernels.moments import WEIGHT, uncentred_squares
from fastreg_kernels.passes import add_precisely, row_pass
from fastreg_kernels.reading import BLOCK, read_block, read_column
from fastreg_kernels.scratch import LINE, Floats, Integers, carve, carve_integers, fill, flat, space
from fastreg_kernels.simd import LANES, Vector, fma, load, select, splat, sqrt, store
from fastreg_kernels.vectors import set_multiple

# Four vectors of rows go side by side, since each step of an anchored sum waits for the last.
_STEP = 4 * LANES
# So many targets share a reading of the rows, which bounds the memory of their sums.
_TOGETHER = 32


class Point(NamedTuple):
    """Where the gradient is taken."""

    moments: Floats
    coef: Floats
    doubtful: Integers
    """Whether each target is wanted. The gradients of the others are left zero."""


class _Block(NamedTuple):
    """Some rows of [1 X], transposed, with the bounds from which their sums get `anchored`."""

    Z: Floats
    weights: Floats
    """Zero from the last row on."""
    columns: Floats
    """The weighted norm of each column, over all the rows."""
    norms: Floats
    """The same over this block's, in each lane."""
    sizes: Floats
    """Each row's Σ |z| on unit columns."""


@inline
def _bound(block: _Block) -> None:
    """Fill the norms and the sizes."""
    Z, weights, columns, norms, sizes = block
    fill(sizes, 0.0)
    for j in range(len(Z)):
        unit = 1.0 / columns[j] if columns[j] else 0.0
        a = b = c = d = splat(0.0)
        for i in range(0, len(weights), LANES):
            z = load(Z, (j, i))
            a, b, c, d = b, c, d, fma(load(weights, i) * z, z, a)
            store(sizes, i, fma(abs(z), unit, load(sizes, i)))
        store(norms, (j, 0), sqrt((a + b) + (c + d)))


@inline
def _anchor(block: _Block, reach: float, y: Floats, i: int) -> Vector:
    return ANCHOR * fma(load(block.sizes, i), reach, abs(load(y, i)))


@inline
def _store_weighted(block: _Block, reach: float, y: Floats, i: int, fit: Pair, r: Floats) -> Vector:
    """Store w · (y − an anchored fit) for a vector of rows, and return w r²."""
    high, low = add_anchored(fit, load(y, i), (splat(-1.0), splat(0.0)))
    weight, residual = load(block.weights, i), two_sum(_anchor(block, reach, y, i) - high, -low)
    high, low = times((weight, splat(0.0)), residual)
    # A row of zero weight may be wild enough to overflow.
    store(r, (0, i), select(weight > 0.0, high, 0.0))
    store(r, (1, i), select(weight > 0.0, low, 0.0))
    return select(weight > 0.0, high * residual[0], 0.0)


@inline
def _weighted_residuals(block: _Block, coef: tuple[Floats, Floats], y: Floats, r: Floats) -> Vector:
    """Fill r with the two parts of w · (y − [1 X] b). Return √Σ w r² of each lane."""
    Z, reach, squares, zero = block.Z, 0.0, splat(0.0), splat(0.0)
    for j in range(len(Z)):
        reach = max(reach, abs(coef[0][j]) * block.columns[j])
    for i in range(0, len(block.weights), _STEP):
        at = i, i + LANES, i + 2 * LANES, i + 3 * LANES
        p, q = (_anchor(block, reach, y, at[0]), zero), (_anchor(block, reach, y, at[1]), zero)
        u, v = (_anchor(block, reach, y, at[2]), zero), (_anchor(block, reach, y, at[3]), zero)
        for j in range(len(Z)):
            b = splat(coef[0][j]), splat(coef[1][j])
            p, q = add_anchored(p, load(Z, (j, at[0])), b), add_anchored(q, load(Z, (j, at[1])), b)
            u, v = add_anchored(u, load(Z, (j, at[2])), b), add_anchored(v, load(Z, (j, at[3])), b)
        for k in at:
            squares += _store_weighted(block, reach, y, k, p, r)
            p, q, u = q, u, v
    return sqrt(squares)


@inline
def _add_products(block: _Block, r: Floats, norm: Vector, sums: Floats) -> None:
    """sums[:, j] += Σ Z[j] · r, lane by lane, in two parts."""
    Z, zero = block.Z, splat(0.0)
    for j in range(len(Z)):
        anchor = ANCHOR * norm * load(block.norms, (j, 0))
        p = q = u = v = anchor, zero
        for i in range(0, len(block.weights), _STEP):
            for k in range(i, i + _STEP, LANES):
                factor = load(r, (0, k)), load(r, (1, k))
                p, q, u, v = q, u, v, add_anchored(p, load(Z, (j, k)), factor)
        high = ((p[0] - anchor) + (q[0] - anchor)) + ((u[0] - anchor) + (v[0] - anchor))
        low = (p[1] + q[1]) + (u[1] + v[1])
        store_pair(sums, j, 0, two_sum(*add_product(*load_pair(sums, j, 0), splat(1.0), high, low)))


@inline
def _height(n: int) -> int:
    return min((n + _STEP - 1) // _STEP * _STEP, BLOCK)


@jitable
def _rescale(values: Floats, scale: float) -> None:
    if scale != 1.0:
        set_multiple(values, scale, values)


@inline
def _carve_block(X: Matrix, moments: Floats, scratch: Floats) -> tuple[_Block, Floats]:
    Z, scratch = carve(scratch, (1 + X.d, _height(X.n)))
    weights, scratch = carve(scratch, (_height(X.n),))
    columns, scratch = carve(scratch, (1 + X.d,))
    norms, scratch = carve(scratch, (1 + X.d, LANES))
    sizes, scratch = carve(scratch, (_height(X.n),))
    fill(Z[0], 1.0)
    fill(weights, 1.0)
    columns[0] = math.sqrt(moments[WEIGHT])
    for j in range(X.d):
        columns[1 + j] = math.sqrt(uncentred_squares(moments, j))
    return _Block(Z, weights, columns, norms, sizes), scratch


@inline
def _read(rows: Rows, moments: Floats, start: int, count: int, block: _Block) -> None:
    (X, _, w), Z = rows, block.Z
    if count < len(block.weights):
        fill(Z[1:], 0.0)
    read_block(X, start, count, Z[1:])
    for j in range(X.d):
        _rescale(Z[1 + j], moments[SCALE, j])
    if w.d:
        read_column(w, 0, start, count, block.weights)
        _rescale(block.weights, moments[WEIGHT_SCALE])
    fill(block.weights[count:], 0.0)
    _bound(block)


@inline
def _some_gradients(
    rows: Rows, point: Point, chosen: Integers, out: Floats, scratch: Floats
) -> None:
    """Fill the gradients of the chosen targets, which are in order."""
    (X, y, _), (moments, coef, _) = rows, point
    block, scratch = _carve_block(X, moments, scratch)
    sums, scratch = carve(scratch, (len(chosen), 2, 1 + X.d, LANES))
    targets, scratch = carve(scratch, (min(y.d, LINE), BLOCK))
    r, scratch = carve(scratch, (2, BLOCK))
    fill(flat(sums), 0.0)
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        _read(rows, moments, start, count, block)
        first = stop = 0
        for place, k in enumerate(chosen):
            if k >= stop:  # Targets that lie by rows are read a cache line at a time.
                first, stop = k, min(k + LINE, y.d)
                read_block(columns_between(y, first, stop), start, count, targets)
            _rescale(targets[k - first], moments[SCALE, X.d + k])
            norm = _weighted_residuals(block, (coef[0, k], coef[1, k]), targets[k - first], r)
            _add_products(block, r, norm, sums[place])
    for place, k in enumerate(chosen):
        for j in range(1 + X.d):
            high = low = 0.0
            for i in range(LANES):
                high, low = add_product(high, low, 1.0, sums[place, 0, j, i], sums[place, 1, j, i])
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


@sizing
def gradient_space(n: int, d: int, t: int) -> int:
    arrays = space((1 + d) * _height(n)) + space(min(t, _TOGETHER) * (1 + d) * 2 * LANES)
    arrays += space(1 + d) + space((1 + d) * LANES)
    return space(2 * t * (1 + d)) + _TOGETHER + arrays + (4 + min(t, LINE)) * BLOCK


@jitable
def _nanoseconds(d: int, t: int) -> float:
    return (1 + d) * (0.45 + 0.25 * t)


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
            b[0, 0, i], b[1, 0, i] = moved_intercept(moments, k, -1.0, coef[:, k])
            for j in range(1, 1 + d):
                b[0, j, i], b[1, j, i] = coef[0, k, j], coef[1, k, j]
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
