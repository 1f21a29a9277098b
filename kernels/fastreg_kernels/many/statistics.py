"""The statistics of a member that was fitted on its own, from its residuals."""

import math

from fastreg_kernels.inference import covariance_root, invert_factor, row_norms, subtract
from fastreg_kernels.jit import inline, jitable, kernel, subroutine
from fastreg_kernels.many.members import R2, RMSE, STD_ERR
from fastreg_kernels.many.screening import read_rows
from fastreg_kernels.many.sums import larger
from fastreg_kernels.matrix import Rows, absent, between
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, carve, copy, padded, space
from fastreg_kernels.simd import LANES, fma, lane, load, select, splat, total
from fastreg_kernels.triangular import factor_shape, factor_space


@kernel
def unit_errors(moments: Floats, intercept: bool, errors: Floats, scratch: Floats) -> None:
    """Fill errors, (1 + d,), with the roots of the diagonal of ([1 X]ᵀW[1 X])⁻¹."""
    d = len(errors) - 1
    R, scratch = carve(scratch, factor_shape(d, 0))
    inverse, scratch = carve(scratch, (d, padded(d)))
    root, scratch = carve(scratch, (1 + d, 1 + d))
    invert_factor(moments, R, inverse)
    covariance_root(moments, inverse, intercept, root)
    row_norms(root, 1.0, errors)


@jitable
def unit_errors_space(d: int) -> int:
    return factor_space(d, 0) + space(d * padded(d)) + space((1 + d) * (1 + d))


@inline
def _read(rows: Rows, start: int, block: Floats) -> int:
    """Read a block of the target and its weights, and return its rows."""
    count = min(BLOCK, rows.X.n - start)
    read_rows(Rows(absent(rows.X.n), rows.y, rows.w), start, count, block)
    return count


@inline
def _extremes(rows: Rows, block: Floats) -> tuple[float, float, float]:
    """Return the greatest weight, the target of a row that has it, and the largest that counts."""
    weights = targets = sizes = splat(0.0)
    for start in range(0, rows.X.n, BLOCK):
        for i in range(0, _read(rows, start, block), LANES):
            value, weight = load(block, (0, i)), load(block, (1, i))
            targets, weights = select(weight > weights, value, targets), larger(weight, weights)
            sizes = larger(select(weight > 0.0, abs(value), 0.0), sizes)
    heaviest = target = largest = 0.0
    for k in range(LANES):
        if lane(weights, k) > heaviest:
            heaviest, target = lane(weights, k), lane(targets, k)
        largest = max(largest, lane(sizes, k))
    return heaviest, target, largest


@subroutine
def assess(rows: Rows, coef: Floats, stats: Floats, scratch: Floats) -> None:
    """Fill one target's `R2` and `RMSE`, and scale any `unit_errors` by the noise.

    Where those show a least squares fit without an intercept, R² is uncentred.
    """
    block, scratch = carve(scratch, (3, BLOCK))
    y, w, r, d = block[0], block[1], block[2], rows.X.d
    uncentred = len(stats) > STD_ERR and stats[STD_ERR] == 0.0
    heaviest, target, largest = _extremes(rows, block)
    origin, unit = 0.0 if uncentred else target, largest if largest else 1.0
    counts = weights = sums = targets = residuals = splat(0.0)
    for start in range(0, rows.X.n, BLOCK):
        length = _read(rows, start, block)
        copy(r, y)
        subtract(between(rows.X, start, start + length), coef[1:], coef[0], r, scratch)
        for i in range(0, length, LANES):
            share = load(w, i) / heaviest
            z = select(share > 0.0, (load(y, i) - origin) / unit, 0.0)
            error = select(share > 0.0, load(r, i) / unit, 0.0)
            counts, weights = counts + select(share > 0.0, splat(1.0), 0.0), weights + share
            sums, targets = fma(share, z, sums), fma(share * z, z, targets)
            residuals = fma(share * error, error, residuals)
    count, weight, left = total(counts), total(weights), total(residuals)
    squares = total(targets) - (0.0 if uncentred else total(sums) ** 2 / weight)
    stats[R2] = 1.0 - left / squares if squares > 0.0 else 1.0 if left == 0.0 else 0.0
    stats[RMSE] = unit * math.sqrt(left / weight)
    freedom = count - d - (not uncentred)
    noise = unit * math.sqrt(heaviest) * math.sqrt(left / freedom) if freedom > 0 else math.nan
    for j in range(STD_ERR + uncentred, len(stats)):
        stats[j] *= noise


def assess_space(d: int) -> int:
    return (3 + d) * BLOCK
