"""The statistics of a member that was fitted on its own, from its residuals."""

import math

from fastreg_kernels.inference import covariance_root, invert_factor, subtract
from fastreg_kernels.jit import jitable, kernel, subroutine
from fastreg_kernels.many.members import R2, RMSE, STD_ERR
from fastreg_kernels.matrix import Rows, between
from fastreg_kernels.reading import BLOCK, cell, read_column
from fastreg_kernels.scratch import Floats, carve, padded, space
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
    for j in range(1 + d):
        errors[j] = 0.0
        for k in range(1 + d):
            errors[j] = math.hypot(errors[j], root[j, k])


@jitable
def unit_errors_space(d: int) -> int:
    return factor_space(d, 0) + space(d * padded(d)) + space((1 + d) * (1 + d))


@jitable
def _weight(rows: Rows, i: int) -> float:
    return cell(rows.w, i, 0) if rows.w.d else 1.0


@subroutine
def assess(rows: Rows, coef: Floats, stats: Floats, scratch: Floats) -> None:
    """Fill one target's `R2` and `RMSE`, and scale any `unit_errors` by the noise.

    Where those show a least squares fit without an intercept, R² is uncentred.
    """
    n, d = rows.X.n, rows.X.d
    r, scratch = carve(scratch, (BLOCK,))
    uncentred = len(stats) > STD_ERR and stats[STD_ERR] == 0.0
    origin = largest = heaviest = 0.0
    for i in range(n):
        w, y = _weight(rows, i), cell(rows.y, i, 0)
        if w > heaviest:
            heaviest, origin = w, 0.0 if uncentred else y
        largest = max(largest, abs(y) if w > 0.0 else 0.0)
    unit = largest if largest else 1.0
    count = weight = linear = squares = left = 0.0
    for start in range(0, n, BLOCK):
        length = min(BLOCK, n - start)
        read_column(rows.y, 0, start, length, r)
        subtract(between(rows.X, start, start + length), coef[1:], coef[0], r, scratch)
        for i in range(length):
            w, y = _weight(rows, start + i) / heaviest, (cell(rows.y, start + i, 0) - origin) / unit
            if w > 0.0:
                count, weight, linear = count + 1.0, weight + w, linear + w * y
                squares, left = squares + w * y * y, left + w * (r[i] / unit) ** 2
    squares -= 0.0 if uncentred else linear * linear / weight
    stats[R2] = 1.0 - left / squares if squares > 0.0 else 1.0 if left == 0.0 else 0.0
    stats[RMSE] = unit * math.sqrt(left / weight)
    freedom = count - d - (not uncentred)
    noise = unit * math.sqrt(heaviest) * math.sqrt(left / freedom) if freedom > 0 else math.nan
    for j in range(STD_ERR + uncentred, len(stats)):
        stats[j] *= noise


def assess_space(d: int) -> int:
    return (1 + d) * BLOCK
