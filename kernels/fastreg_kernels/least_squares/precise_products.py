"""The products [1 Z]ᵀ W [1 Z u] in double-double, in one pass over the rows.

Z and u are X and y in working units, less a `shift` for each column. Products are of
`products_shape`: high parts, then low parts, in the upper triangle.

A sum starts from an *anchor* over twice as large as its terms together. It then changes by less
than half at each step, so the change is exact, and one more multiply-add finds what the step lost.
That is four operations for a term, where a general compensated sum takes nine.
"""

import math
from typing import NamedTuple

from fastreg_kernels.compensated import Pair, add_product, load_pair, store_pair, two_sum
from fastreg_kernels.gram import SCALE, WEIGHT_SCALE
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.matrix import Rows, columns_between
from fastreg_kernels.moments import EPSILON, SQUARES, WEIGHT, mean
from fastreg_kernels.passes import add_precisely, row_pass
from fastreg_kernels.reading import read_block, read_column
from fastreg_kernels.scratch import Floats, carve, fill, padded, space
from fastreg_kernels.simd import (
    LANES,
    Vector,
    fma,
    keep_rolled,
    load,
    select,
    splat,
    store,
    total,
)
from fastreg_kernels.vectors import inner, set_multiple

# Rows in a block, which make an odd number of cache lines; and targets, which fill whole lines.
_HEIGHT, _TARGETS = 248, 64
# A column whose mean is this many deviations is shifted. That is exact within a factor of two.
_FAR = 16.0
# Anchors are this many times the product of two columns' norms in a block.
_ANCHOR = 2.5

# Using the products costs as much as this many rows for each column.
_SOLVING_ROWS = 3.0

MOST_COLUMNS = 200
"""With more, the products would exceed a fit's allowance of memory."""
GRADIENT_COST = 6.0
"""The products that cost as much as one value of X does in one target's `gradient`."""
NOISE = _ANCHOR * (_HEIGHT * EPSILON) ** 2 / (4 * LANES)
"""A product's error beside its shifted columns' norms, where equal rows make a block's add up."""
LOST = 0, -1, 0
"""Where the products hold the size of any rounding in the shifts."""

type _Half = tuple[Vector, Vector, Vector, Vector]
"""The high and low parts of one sum, and then of another."""


class _Block(NamedTuple):
    Z: Floats
    """Some rows of [1 Z u], transposed. A spare column fills the last tile."""
    weights: Floats
    norms: Floats


@inline
def products_shape(d: int, t: int) -> tuple[int, int, int]:
    """Return room for whole tiles, for `LOST`, and for a vector from any column on."""
    return 2, d + 3, padded(d + t + LANES)


@jitable
def products_space(d: int, t: int) -> int:
    _, height, width = products_shape(d, t)
    return space(2 * height * width)


@inline
def are_cheaper(n: int, d: int, t: int, otherwise: float) -> bool:
    """Tell whether these cost less than other work, which is given in products for each value."""
    return d < n and d <= MOST_COLUMNS and (0.5 * d + t) * (n + _SOLVING_ROWS * d) <= otherwise * n


@inline
def shift(moments: Floats, j: int) -> float:
    centre = mean(moments, j)
    return centre if moments[WEIGHT] * centre**2 > _FAR**2 * moments[SQUARES, j] else 0.0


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
def _add_terms(sums: _Half, z: Vector, others: Pair, weight: Vector, weighted: bool) -> _Half:
    """Add the weighted products of z with two other vectors to their sums."""
    a = z * weight if weighted else z
    first, second = fma(a, others[0], sums[0]), fma(a, others[1], sums[2])
    lost = fma(a, others[0], sums[0] - first), fma(a, others[1], sums[2] - second)
    if weighted:
        low = fma(z, weight, -a)
        lost = fma(low, others[0], lost[0]), fma(low, others[1], lost[1])
    return first, sums[1] + lost[0], second, sums[3] + lost[1]


@inline
def _add_tile(block: _Block, i: int, j: int, weighted: bool, out: Floats) -> None:
    """Fill out[:, i : i + 2, j : j + 2] with the products of those columns of a block."""
    (Z, weights, norms), zero = block, splat(0.0)
    top, bottom = splat(_ANCHOR * norms[i]), splat(_ANCHOR * norms[i + 1])
    upper = top * norms[j], zero, top * norms[j + 1], zero
    lower = bottom * norms[j], zero, bottom * norms[j + 1], zero
    anchors = upper, lower
    for k in range(0, len(weights), LANES):
        keep_rolled()
        others, weight = (load(Z, (j, k)), load(Z, (j + 1, k))), load(weights, k)
        upper = _add_terms(upper, load(Z, (i, k)), others, weight, weighted)
        lower = _add_terms(lower, load(Z, (i + 1, k)), others, weight, weighted)
    for a, sums in enumerate((upper, lower)):
        for b in range(2):
            out[0, i + a, j + b] = total(sums[2 * b] - anchors[a][2 * b])
            out[1, i + a, j + b] = total(sums[2 * b + 1])


@jitable
def _multiply(block: _Block, span: tuple[int, int], weighted: bool, out: Floats) -> None:
    """Fill the upper triangle of `out`, in a span of columns, with a block's products."""
    for j in range(span[0], span[1], 2):
        for i in range(0, min(j + 1, out.shape[1] - 2), 2):
            if weighted:  # A constant spares the loop a test.
                _add_tile(block, i, j, True, out)
            else:
                _add_tile(block, i, j, False, out)


@kernel
def _products_part(rows: Rows, moments: Floats, P: Floats, scratch: Floats) -> None:
    (X, y, w), left = rows, 1 + rows.X.d
    Z, scratch = carve(scratch, (left + min(y.d, _TARGETS) + 1, min(padded(X.n), _HEIGHT)))
    weights, scratch = carve(scratch, (_HEIGHT,))
    norms, scratch = carve(scratch, (len(Z),))
    new, scratch = carve(scratch, products_shape(X.d, min(y.d, _TARGETS)))
    fill(P, 0.0)
    fill(new, 0.0)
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
        norms[0] = math.sqrt(inner(weights, Z[0]))
        for first in range(0, y.d, _TARGETS):
            targets = columns_between(y, first, min(first + _TARGETS, y.d))
            begin, stop = left if first else 0, left + targets.d
            read_block(targets, start, count, Z[left:])
            for j in range(max(1, begin), stop):
                norms[j], lost = _prepare(moments, first + j - 1, weights, w.d > 0, Z[j])
                P[LOST] += lost
            _multiply(_Block(Z, weights, norms), (begin, stop), w.d > 0, new)
            for i in range(left):
                for j in range(max(i, begin), stop, LANES):
                    more = load(new, (0, i, j), stop - j), load(new, (1, i, j), stop - j)
                    sums = add_product(*load_pair(P, i, first + j), splat(1.0), *more)
                    store_pair(P, i, first + j, two_sum(*sums))


@jitable
def _part_space(n: int, d: int, t: int) -> int:
    columns = 2 + d + min(t, _TARGETS)
    block = space(columns * min(padded(n), _HEIGHT)) + _HEIGHT + space(columns)
    return block + products_space(d, min(t, _TARGETS))


@jitable
def products_pass_space(n: int, d: int, t: int) -> int:
    return products_space(d, t) + _part_space(n, d, t)


@jitable
def _nanoseconds(d: int, t: int) -> float:
    return 1.0 + 0.3 * (d + t) + 0.08 * (1 + d) * (0.5 * d + t)


multiply_precisely = row_pass(_products_part, add_precisely, _nanoseconds, _part_space)
"""``multiply_precisely(rows, moments, products, scratch)``."""
