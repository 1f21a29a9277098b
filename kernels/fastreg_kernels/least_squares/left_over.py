"""The pass that checks relations X₂ = X₁T on the rows. T is in working units; see `basis`."""

import math

import numpy as np

from fastreg_kernels.compensated import add_product, load_pair, store_pair, two_sum
from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE, read_root_weights
from fastreg_kernels.jit import jitable, kernel, sizing
from fastreg_kernels.least_squares.basis import Basis
from fastreg_kernels.matrix import Rows, rows_between
from fastreg_kernels.moments import FLOAT64_ROUNDING, OFFSET, SQUARES, WEIGHT
from fastreg_kernels.passes import add, row_pass
from fastreg_kernels.reading import BLOCK, read_block
from fastreg_kernels.scratch import Floats, carve, fill, padded, space
from fastreg_kernels.simd import LANES, fma, load, splat, total

MOST_LEFT_OVER = FLOAT64_ROUNDING / 4
"""What may be left of dependent columns, relative to their norms: well below lost rank."""


@jitable
def _level(moments: Floats, basis: Basis, other: int) -> tuple[float, float]:
    """Return the mean of X₂ⱼ − X₁Tⱼ in two parts, or a whole number that is within its error."""
    order, rank, high, low = basis.order, basis.T.shape[1], 0.0, 0.0
    for i in range(rank + 1):
        j, share = (order[i], -basis.T[other, i]) if i < rank else (order[rank + other], 1.0)
        high, low = add_product(high, low, share, *two_sum(moments[ORIGIN, j], moments[OFFSET, j]))
    error = MOST_LEFT_OVER * math.sqrt(moments[SQUARES, order[rank + other]] / moments[WEIGHT])
    whole = np.rint(high + low)
    return (whole, 0.0) if abs((high - whole) + low) <= error else (high, low)


@jitable
def _add_column(share: float, values: Floats, sums: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        more = add_product(*load_pair(sums, 0, i), load(values, i), splat(share), splat(0.0))
        store_pair(sums, 0, i, more)


@kernel
def _left_over_part(
    rows: Rows, setting: tuple[Floats, Basis, int], out: Floats, scratch: Floats
) -> None:
    """out[0] = Σⱼ ‖X₂ⱼ − X₁Tⱼ‖² / ‖X₂ⱼ‖², centred and weighted. X starts at column `first`.

    The differences are in double-double, so that a relation that only rounds to zero is not exact.
    """
    (X, _, w), (moments, basis, first) = rows, setting
    block, scratch = carve(scratch, (X.d, min(padded(X.n), BLOCK)))
    roots, scratch = carve(scratch, (BLOCK,))
    sums, scratch = carve(scratch, (2, 1, BLOCK))
    order, T, rank, out[0] = basis.order, basis.T, basis.T.shape[1], 0.0
    levels, scratch = carve(scratch, (len(T), 2))
    for other in range(len(T)):
        levels[other, 0], levels[other, 1] = _level(moments, basis, other)
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        read_root_weights(w, start, count, moments[WEIGHT_SCALE], roots)
        read_block(X, start, count, block)
        for other, column in enumerate(order[rank:]):
            if not moments[SQUARES, column]:
                continue
            fill(sums[0], levels[other, 0])
            fill(sums[1], levels[other, 1])
            for i in range(rank + 1):
                j, share = (order[i], T[other, i]) if i < rank else (column, -1.0)
                if share:
                    _add_column(share * moments[SCALE, j], block[j - first], sums, count)
            squares = splat(0.0)
            for i in range(0, count, LANES):
                high, low = load_pair(sums, 0, i)
                residual = (high + low) * load(roots, i)
                squares = fma(residual, residual, squares)
            out[0] += total(squares) / moments[SQUARES, column]


@sizing
def left_over_space(n: int, d: int, t: int) -> int:
    return space(d * min(padded(n), BLOCK)) + 3 * BLOCK + space(2 * d)


@jitable
def _nanoseconds(d: int, t: int) -> float:
    return 1.0 + 0.4 * d


_left_over = row_pass(_left_over_part, add, _nanoseconds, left_over_space)


@jitable
def relations_hold(
    rows: Rows, limit: float, setting: tuple[Floats, Basis, int], scratch: Floats
) -> bool:
    """Tell whether no more than that share is left. The rest is as for `_left_over_part`."""
    left_over, scratch = carve(scratch, (1,))
    if not limit and rows.X.n > BLOCK:  # A few rows show most relations that are only rounded.
        _left_over(rows_between(rows, 0, BLOCK), setting, left_over, scratch)
        if left_over[0]:
            return False
    _left_over(rows, setting, left_over, scratch)
    return left_over[0] <= limit**2
