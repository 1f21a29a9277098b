"""Rung 1 without an intercept, for columns far from zero, such as years or prices.

Their cross-products are C + W m mᵀ, with means m, and the rounding of that sum would drown the
centred part C. So Cholesky factors C, and rotations then bring in the row √W m. The errors stay
those of C, and grow with the root of what they would have been.
"""

import math

from fastreg_kernels.gram import ORIGIN
from fastreg_kernels.jit import inline, jitable, kernel, sizing
from fastreg_kernels.least_squares.direct import (
    Error,
    count_doubtful,
    direct_space,
    solve_with_factor,
)
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import (
    HEAD,
    OFFSET,
    SQUARES,
    WEIGHT,
    copy_triangle,
    keep_factor,
    mean,
    penalty,
    uncentred_squares,
)
from fastreg_kernels.probing import PROBE_COLUMNS, probe
from fastreg_kernels.reading import cell
from fastreg_kernels.scratch import Floats, carve, fill, space
from fastreg_kernels.simd import LANES, fma, load, store
from fastreg_kernels.triangular import cholesky, factor_shape, factor_space
from fastreg_kernels.vectors import add_multiple

KEPT = 2.0**-30
"""The share of W m mᵀ that stays in C, which a column of ones would otherwise leave singular."""
# A value is far from zero if it is this many times the sum of its distances from four others.
_FAR = 4.0


@kernel
def seems_far(rows: Rows) -> bool:
    """Guess from five rows whether some column is far from zero. Only speed depends on it."""
    X = rows.X
    for j in range(X.d if X.d > 1 else 0):
        value, distances = cell(X, X.n // 6, j), 0.0
        for k in range(2, 6):
            distances += abs(cell(X, k * X.n // 6, j) - value)
        if abs(value) > _FAR * distances and (distances > 0.0 or value != 1.0):
            return True
    return False


@jitable
def _add_outer(A: Floats, weight: float, means: Floats) -> None:
    for i in range(len(A)):
        add_multiple(A[i][i : len(means)], weight * means[i], means[i:])


@jitable
def _factor(moments: Floats, alpha: float, means: Floats, row: Floats, R: Floats) -> bool:
    """Fill R with the factor of the uncentred products and the penalty, if there is one."""
    d = len(moments) - HEAD
    copy_triangle(moments, R)
    _add_outer(R[:d], KEPT * moments[WEIGHT], means)
    for j in range(d):
        R[j, j] += penalty(moments, alpha, j)
    if not cholesky(R, d):
        return False
    fill(row, 0.0)
    add_multiple(row, math.sqrt((1.0 - KEPT) * moments[WEIGHT]), means)
    for i in range(d):
        norm = math.sqrt(fma(R[i, i], R[i, i], row[i] * row[i]))
        cosine, sine, R[i, i] = R[i, i] / norm, row[i] / norm, norm
        for j in range(i + 1, len(row), LANES):
            own, new = load(R, (i, j), len(row) - j), load(row, j, len(row) - j)
            store(R, (i, j), fma(cosine, own, sine * new), len(row) - j)
            store(row, j, fma(cosine, new, -sine * own), len(row) - j)
    return True


@inline
def _uncentre(moments: Floats, means: Floats) -> None:
    _add_outer(moments[HEAD:], moments[WEIGHT], means)
    for j in range(len(means)):
        moments[SQUARES, j] = uncentred_squares(moments, j)
        moments[ORIGIN, j] = moments[OFFSET, j] = 0.0


@kernel
def solve_through_origin(moments: Floats, alpha: float, coef: Floats, scratch: Floats) -> bool:
    """Turn centred moments into those without an intercept, and tell whether coef is accurate.

    If it is, they hold a `FACTOR`. Otherwise they hold products, for the other rungs.
    """
    t, d, weight = len(coef), coef.shape[1] - 1, moments[WEIGHT]
    plain, scratch = carve(scratch, factor_shape(d, t))
    R, scratch = carve(scratch, factor_shape(d, t)) if alpha else (plain, scratch)
    means, scratch = carve(scratch, (d + t,))
    row, scratch = carve(scratch, (d + t,))
    norms, scratch = carve(scratch, (d,))
    for j in range(d + t):
        means[j] = mean(moments, j)
    for j in range(d):
        shifts = moments[OFFSET, j] ** 2 + KEPT * means[j] ** 2
        norms[j] = math.sqrt(moments[SQUARES, j] + weight * shifts + penalty(moments, alpha, j))
    found = _factor(moments, 0.0, means, row, plain)
    found = found and (not alpha or _factor(moments, alpha, means, row, R))
    _uncentre(moments, means)
    if not found:
        return False
    estimate = solve_with_factor(moments, alpha, R, coef, scratch)
    probes, _ = carve(scratch, (d, PROBE_COLUMNS))
    fill(probes, 0.0)
    noise, inverse_norm, leverage, data_share = estimate.error
    # The 1 stands for the rounding of the means and of the rotations.
    growth = math.sqrt(inverse_norm * (probe(R, norms, probes)[0] + 1.0))
    error = Error(noise, growth, leverage, data_share)
    if not estimate.full_rank or count_doubtful(moments, alpha, error, coef):
        return False
    keep_factor(plain, moments)
    return True


@sizing
def through_origin_space(d: int, t: int) -> int:
    return 2 * factor_space(d, t) + 3 * space(d + t) + direct_space(d, t)
