"""The products [1 Z]ᵀ W [1 Z u] in double-double, in one pass over the rows.

Z and u are X and y in working units, less a `shift` for each column. Products are of
`products_shape`: high parts, then low parts, in the upper triangle.
"""

import math

from fastreg_kernels.anchored import anchored_noise, anchored_tile
from fastreg_kernels.compensated import Pair, add_product, load_pair, store_pair, two_sum
from fastreg_kernels.gram import SCALE, WEIGHT_SCALE
from fastreg_kernels.jit import inline, jitable, kernel, sizing
from fastreg_kernels.matrix import Rows, columns_between
from fastreg_kernels.moments import SQUARES, WEIGHT, mean
from fastreg_kernels.passes import add_precisely, row_pass
from fastreg_kernels.reading import read_block, read_column
from fastreg_kernels.scratch import Floats, carve, fill, padded, space
from fastreg_kernels.simd import LANES, fma, load, select, splat, store, total
from fastreg_kernels.vectors import inner, set_multiple

# Rows in a block, which make an odd number of cache lines; and targets, which fill whole lines.
_HEIGHT, _TARGETS = 248, 64
# A column whose mean is this many deviations is shifted. That is exact within a factor of two.
_FAR = 16.0
# Using the products costs as much as this many rows for each column.
_SOLVING_ROWS = 3.0
# A fit's allowance of memory holds the products of this many columns, and this many more a target.
_AFFORDABLE, _FOR_A_TARGET = 128, 0.3

MOST_COLUMNS = 200
"""The most with any number of targets, which bounds the scratch of compiled fits."""
NOISE = LANES * anchored_noise(_HEIGHT / LANES)
"""A generous error of a product, beside the norms of its shifted columns."""
LOST = 0, -1, 0
"""Where the products hold the size of any rounding in the shifts."""


@inline
def products_shape(d: int, t: int) -> tuple[int, int, int]:
    """Return room for whole tiles, for `LOST`, and for a vector from any column on."""
    return 2, d + 3, padded(d + t + LANES)


@sizing
def products_space(d: int, t: int) -> int:
    _, height, width = products_shape(d, t)
    return space(2 * height * width)


@inline
def gradient_cost(t: int) -> float:
    """Return how many products cost as much as a value of X does in a `gradient` of t targets."""
    return 2.5 + 3.5 * t


@inline
def are_cheaper(n: int, d: int, t: int, otherwise: float) -> bool:
    """Tell whether these cost less than other work, which is given in products for each value."""
    affordable = d < n and d <= min(MOST_COLUMNS, _AFFORDABLE + _FOR_A_TARGET * t)
    return affordable and (0.5 * d + t) * (n + _SOLVING_ROWS * d) <= otherwise * n


@inline
def shift(moments: Floats, j: int) -> float:
    centre = mean(moments, j)
    return centre if moments[WEIGHT] * centre**2 > _FAR**2 * moments[SQUARES, j] else 0.0


@jitable
def moved_intercept(moments: Floats, k: int, sign: float, b: Floats) -> Pair:
    """Return the intercept of target k's b, (2, 1 + d), with the shifts undone (1) or made (−1)."""
    d = b.shape[1] - 1
    high, low = add_product(b[0, 0], b[1, 0], sign, shift(moments, d + k), 0.0)
    for j in range(1, 1 + d):
        high, low = add_product(high, low, -sign * shift(moments, j - 1), b[0, j], b[1, j])
    return two_sum(high, low)


@inline
def centred_noise(moments: Floats) -> float:
    """Return the `NOISE` beside the norms of the centred columns."""
    offsets = 0.0
    for j in range(moments.shape[1]):
        if moments[SQUARES, j]:
            offset = mean(moments, j) - shift(moments, j)
            offsets = max(offsets, offset * offset / moments[SQUARES, j])
    return NOISE * (1.0 + moments[WEIGHT] * offsets)


@jitable
def _prepare(moments: Floats, j: int, weights: Floats, weighted: bool, z: Floats) -> Pair:
    """Scale and shift column j of [X y]. Return its weighted norm, and what the shift lost."""
    scale, centre, lost, squares = moments[SCALE, j], shift(moments, j), splat(0.0), splat(0.0)
    if not (weighted or centre or scale != 1.0):
        return math.sqrt(inner(z[: len(weights)], z)), 0.0
    for i in range(0, len(weights), LANES):
        weight, (high, low) = load(weights, i), two_sum(load(z, i) * scale, splat(-centre))
        # A row of zero weight may be wild enough to overflow.
        high, low = select(weight > 0.0, high, 0.0), select(weight > 0.0, low, 0.0)
        squares, lost = fma(weight * high, high, squares), lost + abs(low)
        store(z, i, high)
    return math.sqrt(total(squares)), total(lost)


@inline
def _multiply(
    Z: Floats, norms: Floats, weights: Floats, weighted: bool, span: tuple[int, int], out: Floats
) -> None:
    """Fill the upper triangle of `out`, in a span of columns, with the products of Z's rows."""
    for j in range(span[0], span[1], 2):
        for i in range(0, min(j + 1, out.shape[1] - 2), 2):
            for k, (high, low) in enumerate(anchored_tile(Z, norms, weights, weighted, i, j)):
                a, b = i + k // 2, j + k % 2
                out[0, a, b], out[1, a, b] = total(high), total(low)


@kernel
def _products_part(rows: Rows, moments: Floats, P: Floats, scratch: Floats) -> None:
    (X, y, w), left = rows, 1 + rows.X.d
    # Some rows of [1 Z u], transposed. A spare column fills the last tile.
    Z, scratch = carve(scratch, (left + min(y.d, _TARGETS) + 1, min(padded(X.n), _HEIGHT)))
    weights, scratch = carve(scratch, (_HEIGHT,))
    norms, scratch = carve(scratch, (len(Z), LANES))
    new, scratch = carve(scratch, products_shape(X.d, min(y.d, _TARGETS)))
    fill(P, 0.0)
    fill(new, 0.0)
    fill(norms, 1.0)
    fill(Z, 1.0)
    fill(weights, 1.0)
    for start in range(0, X.n, _HEIGHT):
        count = min(_HEIGHT, X.n - start)
        weights = weights[: padded(count)]
        if w.d:
            read_column(w, 0, start, count, weights)
            set_multiple(weights, moments[WEIGHT_SCALE], weights)
        fill(weights[count:], 0.0)
        fill(Z[0][count:], 0.0)
        read_block(X, start, count, Z[1:])
        fill(norms[0], math.sqrt(inner(weights, Z[0])))
        for first in range(0, y.d, _TARGETS):
            targets = columns_between(y, first, min(first + _TARGETS, y.d))
            begin, stop = left if first else 0, left + targets.d
            read_block(targets, start, count, Z[left:])
            for j in range(max(1, begin), stop):
                norm, lost = _prepare(moments, first + j - 1, weights, w.d > 0, Z[j])
                fill(norms[j], norm)
                P[LOST] += lost
            _multiply(Z, norms, weights, w.d > 0, (begin, stop), new)
            for i in range(left):
                for j in range(max(i, begin), stop, LANES):
                    more = load(new, (0, i, j), stop - j), load(new, (1, i, j), stop - j)
                    sums = add_product(*load_pair(P, i, first + j), splat(1.0), *more)
                    store_pair(P, i, first + j, two_sum(*sums))


@sizing
def _part_space(n: int, d: int, t: int) -> int:
    columns = 2 + d + min(t, _TARGETS)
    block = space(columns * min(padded(n), _HEIGHT)) + _HEIGHT + space(columns * LANES)
    return block + products_space(d, min(t, _TARGETS))


@sizing
def products_pass_space(n: int, d: int, t: int) -> int:
    return products_space(d, t) + _part_space(n, d, t)


@jitable
def _nanoseconds(d: int, t: int) -> float:
    return 1.0 + 0.3 * (d + t) + 0.08 * (1 + d) * (0.5 * d + t)


multiply_precisely = row_pass(_products_part, add_precisely, _nanoseconds, _part_space)
"""``multiply_precisely(rows, moments, products, scratch)``."""
