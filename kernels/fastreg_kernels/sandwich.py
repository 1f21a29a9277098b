"""The meat of White's covariance, in one pass: Σ e² z zᵀ / (1 − h)^power for each target.

z is a row of √w [1 X] in orthonormal coordinates, h = z·z its leverage, and e its weighted error.
"""

import math
from typing import NamedTuple

from fastreg_kernels.centring import read_centred
from fastreg_kernels.gram import WEIGHT_SCALE, read_root_weights
from fastreg_kernels.jit import inline, jitable, kernel, sizing
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import WEIGHT
from fastreg_kernels.passes import add, row_pass
from fastreg_kernels.product import multiply
from fastreg_kernels.reading import BLOCK, read_column
from fastreg_kernels.scratch import Floats, carve, fill, padded
from fastreg_kernels.simd import LANES, address, fma, load, store
from fastreg_kernels.tile import DOT_COLUMNS, dot_tile

FULL_LEVERAGE = 1e-10
"""Within this of 1, a leverage is 1: the row has a coefficient to itself, and no residual."""


class Bread(NamedTuple):
    """What turns rows, whose y holds the residuals, into z and e."""

    moments: Floats
    inverse: Floats
    """(d, padded(rank)): the centred X in working units times this has orthonormal columns."""
    intercept: bool
    units: Floats
    """Of each target's errors."""
    power: int


@inline
def meat_side(rank: int) -> int:
    """Return the side of a square that holds the 1 + rank coordinates in whole tiles."""
    return padded(padded(rank) + DOT_COLUMNS)


@jitable
def _find_slack(Z: Floats, count: int, slack: Floats) -> None:
    """slack[i] = 1 − ‖Z[:, i]‖²."""
    for i in range(0, count, LANES):
        squares = load(Z, (0, i)) * load(Z, (0, i))
        for j in range(1, len(Z)):
            squares = fma(load(Z, (j, i)), load(Z, (j, i)), squares)
        store(slack, i, 1.0 - squares)


@jitable
def _inflate(errors: Floats, slack: Floats, power: int) -> None:
    """Divide by √slack^power. Where that is 0 / 0, the row gets the common variance."""
    for i in range(len(errors)):
        inflated = errors[i] / (slack[i] if power == 2 else math.sqrt(slack[i]))
        errors[i] = inflated if slack[i] > FULL_LEVERAGE else 1.0


@jitable
def _add_products(Z: Floats, errors: Floats, scores: Floats, meat: Floats) -> None:
    """Add the upper triangle of Σᵢ errors[i]² Z[:, i] Z[:, i]ᵀ to the meat."""
    count = len(errors)
    for j in range(len(Z)):
        for i in range(0, count, LANES):
            store(scores, (j, i), load(Z, (j, i)) * load(errors, i, count - i))
    for i in range(0, len(Z), DOT_COLUMNS):
        for j in range(i, len(Z), DOT_COLUMNS):
            left, right = address(scores, (i, 0)), address(scores, (j, 0))
            dot_tile(address(meat, (i, j)), meat.strides[0], left, right, 8 * BLOCK, count)


@kernel
def _meat_part(rows: Rows, bread: Bread, meat: Floats, scratch: Floats) -> None:
    (X, residuals, w), moments = rows, bread.moments
    block, scratch = carve(scratch, (X.d, BLOCK))
    Z, scratch = carve(scratch, (1 + bread.inverse.shape[1], BLOCK))
    scores, scratch = carve(scratch, (meat.shape[1], BLOCK))
    roots, scratch = carve(scratch, (BLOCK,))
    slack, scratch = carve(scratch, (BLOCK,))
    errors, scratch = carve(scratch, (BLOCK,))
    level = 1.0 / math.sqrt(moments[WEIGHT]) if bread.intercept else 0.0
    fill(meat, 0.0)
    fill(scores[len(Z) :], 0.0)
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        read_root_weights(w, start, count, moments[WEIGHT_SCALE], roots)
        read_centred(X, 0, start, roots[:count], moments, block)
        multiply(bread.inverse, block, count, Z[1:])
        for i in range(0, count, LANES):
            store(Z, (0, i), level * load(roots, i, count - i))
        if bread.power:
            _find_slack(Z, count, slack)
        for k in range(len(meat)):
            read_column(residuals, k, start, count, errors)
            unit = bread.units[k] * math.sqrt(moments[WEIGHT_SCALE])
            for i in range(0, count, LANES):
                store(errors, i, load(errors, i) * load(roots, i, count - i) / unit)
            if bread.power:
                _inflate(errors[:count], slack, bread.power)
            _add_products(Z, errors[:count], scores, meat[k])


@jitable
def _nanoseconds(d: int, t: int) -> float:
    return 3.0 + d * (0.5 + (0.02 + 0.015 * t) * d)


@sizing
def _part_space(n: int, d: int, t: int) -> int:
    return (3 * meat_side(d) + 3) * BLOCK


white_meat = row_pass(_meat_part, add, _nanoseconds, _part_space)
"""``white_meat(rows, bread, meat, scratch)``: fill the upper triangles of (t, side, side)."""
