"""Refining the dual in double-double, on the rows as they are stored.

With c = √w · a, the fit is b = Xᵀc, where w (y − b₀ − X b) = α c, and Σ c = 0 if there is an
intercept. So nothing needs centring, which would round. Vectors over the rows are
(2, t, padded(n)): high parts, then low parts.
"""

import math

from fastreg_kernels.compensated import add_product, two_sum
from fastreg_kernels.crew import shared
from fastreg_kernels.gram import SCALE, WEIGHT_SCALE
from fastreg_kernels.jit import inline, jitable, kernel, sizing
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.matrix import Matrix, Rows, columns_between
from fastreg_kernels.moments import WEIGHT
from fastreg_kernels.reading import cell, read_block
from fastreg_kernels.scratch import Floats, carve, fill, padded, space
from fastreg_kernels.simd import LANES, lane, load, splat, store
from fastreg_kernels.strips import bounds, part_count

COLUMN_GROUP = 32
"""Columns transposed at a time, so that they are still in cache when they are used."""


@inline
def _add_column(x: Floats, c: Floats, k: int, fitted: Floats) -> float:
    """Return a column's slope b = x·c for target k, and subtract x b from the `fitted` values."""
    highs = lows = splat(0.0)
    for i in range(0, len(x), LANES):
        highs, lows = add_product(highs, lows, load(x, i), load(c, (0, k, i)), load(c, (1, k, i)))
    high = low = 0.0
    for i in range(LANES):
        high, low = add_product(high, low, 1.0, lane(highs, i), lane(lows, i))
    high, low = two_sum(high, low)
    for i in range(0, len(x), LANES):
        highs, lows = load(fitted, (0, k, i)), load(fitted, (1, k, i))
        highs, lows = add_product(highs, lows, load(x, i), splat(-high), splat(-low))
        store(fitted, (0, k, i), highs)
        store(fitted, (1, k, i), lows)
    return high


@jitable
def _fit_strip(part: int, seat: int, X: Matrix, c: Floats, coef: Floats, parts: Floats) -> None:
    """Fill a strip's slopes, and start the part's scratch with its share of −X b."""
    fitted, scratch = carve(parts[part], c.shape)
    block, _ = carve(scratch, (COLUMN_GROUP, c.shape[2]))
    start, stop = bounds(X.d, part, len(parts))
    fill(fitted, 0.0)
    for first in range(start, stop, COLUMN_GROUP):
        group = columns_between(X, first, min(first + COLUMN_GROUP, stop))
        read_block(group, 0, X.n, block)
        for j in range(group.d):
            for k in range(len(coef)):
                coef[k, 1 + first + j] = _add_column(block[j], c, k, fitted)


_fit_strips = shared(_fit_strip)


@jitable
def _balance(high: Floats, low: Floats, w: Floats, weight: float) -> float:
    """Take from high + low the multiple of w that leaves a sum of zero, and return the multiple."""
    multiple = 0.0
    for _ in range(2):  # Each round gains the digits of one float64.
        sum_high = sum_low = 0.0
        for i in range(len(w)):
            sum_high, sum_low = add_product(sum_high, sum_low, 1.0, high[i], low[i])
        share = (sum_high + sum_low) / weight
        for i in range(len(w)):
            high[i], low[i] = two_sum(*add_product(high[i], low[i], w[i], -share, 0.0))
        multiple += share
    return multiple


@inline
def _parts_shape(n: int, d: int, t: int) -> tuple[int, int]:
    return part_count(d, 4 * n * t), space(2 * t * padded(n)) + space(COLUMN_GROUP * padded(n))


@kernel
def take_exact_step(
    rows: Rows,
    problem: Problem,
    moments: Floats,
    c: Floats,
    steps: Floats,
    coef: Floats,
    scratch: Floats,
) -> None:
    """Add `steps` of a, (n, padded(t)), to c. Fill coef, and overwrite them with the residuals."""
    n, d, t, alpha = rows.X.n, rows.X.d, len(coef), problem.alpha * moments[WEIGHT_SCALE]
    w, scratch = carve(scratch, (n,))
    high, scratch = carve(scratch, (n,))
    low, scratch = carve(scratch, (n,))
    parts, _ = carve(scratch, _parts_shape(n, d, t))
    for i in range(n):
        w[i] = moments[WEIGHT_SCALE] * (cell(rows.w, i, 0) if rows.w.d else 1.0)
        for k in range(t):
            sums = add_product(c[0, k, i], c[1, k, i], math.sqrt(w[i]), steps[i, k], 0.0)
            c[0, k, i], c[1, k, i] = two_sum(*sums)
    for k in range(t if problem.intercept else 0):
        _balance(c[0, k], c[1, k], w, moments[WEIGHT])
    _fit_strips(len(parts), len(parts), rows.X, c, coef, parts)
    for k in range(t):
        for i in range(n):
            r = cell(rows.y, i, k) * moments[SCALE, d + k], 0.0
            for part in range(len(parts)):
                fitted, _ = carve(parts[part], c.shape)
                r = add_product(r[0], r[1], 1.0, fitted[0, k, i], fitted[1, k, i])
            # A row of zero weight may be wild enough to overflow.
            r = add_product(0.0, 0.0, w[i], r[0], r[1]) if w[i] else (0.0, 0.0)
            high[i], low[i] = add_product(r[0], r[1], -alpha, c[0, k, i], c[1, k, i])
        coef[k, 0] = _balance(high, low, w, moments[WEIGHT]) if problem.intercept else 0.0
        for i in range(n):
            steps[i, k] = (high[i] + low[i]) / math.sqrt(w[i]) if w[i] else 0.0


@sizing
def exact_step_space(n: int, d: int, t: int) -> int:
    count, length = _parts_shape(n, d, t)
    return 3 * space(n) + count * length
