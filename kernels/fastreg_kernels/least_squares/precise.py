"""The normal equations in double-double, which can afford to square a condition number of 10⁹.

One pass then does the work of both refinement and QR, at a cost that grows with d(d + t).
"""

import math

from fastreg_kernels.compensated import (
    add_product,
    inverse_root,
    less_product,
    load_pair,
    splat_pair,
    store_pair,
    times,
    two_sum,
)
from fastreg_kernels.jit import driver, inline, jitable, kernel, sizing
from fastreg_kernels.least_squares.basis import whole_basis
from fastreg_kernels.least_squares.direct import (
    UNKNOWN_ERROR,
    Error,
    Estimate,
    count_doubtful,
    direct_space,
    estimate_error,
)
from fastreg_kernels.least_squares.precise_products import (
    LOST,
    MOST_COLUMNS,
    NOISE,
    are_cheaper,
    centred_noise,
    gradient_cost,
    moved_intercept,
    multiply_precisely,
    products_pass_space,
    products_shape,
    products_space,
)
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.least_squares.refinement import refine
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import COUNT, FACTOR, FORM, HEAD, keep_factor, penalty
from fastreg_kernels.scratch import Floats, carve, copy, fill, reserve
from fastreg_kernels.simd import LANES, lane, store
from fastreg_kernels.triangular import factor_shape, factor_space

# For each value, QR by a second pass costs this many products, and this many more a column.
_READING, _WHITENING = 1.0, 0.15
# Most products are far within their noise, so a fit with this margin is as good as a refined one.
_MARGIN = 30.0


@kernel
def suits_precision(
    moments: Floats, alpha: float, estimate: Estimate, needs_qr: bool, coef: Floats
) -> bool:
    """Tell whether `fit_precisely` is quicker than refinement and any QR, after rung 1."""
    t, d = len(coef), coef.shape[1] - 1
    if estimate.full_rank:
        otherwise = gradient_cost(count_doubtful(moments, alpha, estimate.error, coef))
        otherwise += needs_qr * (_READING + _WHITENING * d)
    else:  # Reflections cost at least as much as the products, and two steps follow them.
        otherwise = _READING + 0.5 * d + 2.0 * gradient_cost(t)
    return moments[FORM] != FACTOR and are_cheaper(int(moments[COUNT]), d, t, otherwise)


@jitable
def _factor(moments: Floats, problem: Problem, jitter: float, F: Floats, R: Floats) -> bool:
    """Turn products into the factor of [1 X] with Qᵀy, its diagonal inverted, or return False.

    The diagonal first gains the penalty, and a share `jitter` of itself. A column of zeros gets a
    row of zeros. R, of `factor_shape`, receives the factor of the centred X.
    """
    d, stop = len(moments) - HEAD, 1 + moments.shape[1]
    if not problem.intercept:
        fill(F[0, 0][1:], 0.0)
        fill(F[1, 0][1:], 0.0)
    fill(R, 0.0)
    for i in range(1 + d):
        extra = penalty(moments, problem.alpha, i - 1) + jitter * F[0, i, i] if i else 0.0
        F[0, i, i], F[1, i, i] = add_product(F[0, i, i], F[1, i, i], 1.0, extra, 0.0)
        if not F[0, i, i]:
            continue
        for j in range(i, stop, LANES):
            rest = load_pair(F, i, j)
            for k in range(i):
                rest = less_product(rest, splat_pair(F, k, i), load_pair(F, k, j))
            store_pair(F, i, j, two_sum(*rest))
        if not F[0, i, i] > 0.0:
            return False
        scale = inverse_root(splat_pair(F, i, i))
        for j in range(i, stop, LANES):
            value = two_sum(*times(load_pair(F, i, j), scale))
            store_pair(F, i, j, value)
            if i:
                store(R, (i - 1, j - 1), value[0], stop - j)
        F[0, i, i], F[1, i, i] = lane(scale[0], 0), lane(scale[1], 0)
    return True


@inline
def _substitute(moments: Floats, F: Floats, coef: Floats) -> None:
    """Fill coef from a factor, whose last columns are overwritten."""
    t, d = len(coef), coef.shape[1] - 1
    for k in range(1 + d, 1 + d + t, LANES):
        for i in range(d, -1, -1):
            rest = load_pair(F, i, k)
            for j in range(d, i, -1):
                rest = less_product(rest, splat_pair(F, i, j), load_pair(F, j, k))
            store_pair(F, i, k, two_sum(*times(two_sum(*rest), splat_pair(F, i, i))))
    for k in range(t):
        coef[k, 0] = moved_intercept(moments, k, 1.0, F[:, : 1 + d, 1 + d + k])[0]
        for j in range(1, 1 + d):
            coef[k, j] = F[0, j, 1 + d + k]


@kernel
def _solve(
    moments: Floats, problem: Problem, P: Floats, R: Floats, coef: Floats, scratch: Floats
) -> Estimate:
    """Fill coef and its factor R from products, which are overwritten. Give the moments theirs."""
    t, d, estimate = len(coef), coef.shape[1] - 1, Estimate(False, False, math.inf, UNKNOWN_ERROR)
    F, scratch = carve(scratch, P.shape)
    copy(F, P)
    factored = _factor(moments, problem, 0.0, F, R)
    if factored:
        _substitute(moments, F, coef)
        plain, full_rank = estimate_error(moments, problem.alpha, R[:d], scratch)
        noise = math.inf if P[LOST] else centred_noise(moments) * _MARGIN
        error = Error(noise, plain.inverse_norm, plain.leverage, plain.data_share)
        accurate = full_rank and count_doubtful(moments, problem.alpha, error, coef) == 0
        estimate = Estimate(full_rank, accurate, plain.noise * math.sqrt(plain.inverse_norm), error)
    if problem.alpha or not factored:
        # Jitter carries dependent columns through, and lies far below the level of lost rank.
        R, _ = carve(scratch, factor_shape(d, t))
        factored = _factor(moments, Problem(0.0, problem.intercept), NOISE, P, R)
    if factored:
        keep_factor(R, moments)
    return estimate


@sizing
def _own_space(d: int, t: int) -> int:
    return products_space(d, t) + factor_space(d, t)


@sizing
def _solving_space(d: int, t: int) -> int:
    return _own_space(d, t) + direct_space(d, t)


@driver
def fit_precisely(
    rows: Rows, problem: Problem, moments: Floats, coef: Floats, scratch: Floats
) -> bool:
    """Fill coef in working units, or return False if the rank may not be full.

    Either way, the moments nearly always become a `FACTOR`.
    """
    d, t = rows.X.d, rows.y.d
    P, scratch = carve(reserve(scratch, _own_space(d, t)), products_shape(d, t))
    R, scratch = carve(scratch, factor_shape(d, t))
    multiply_precisely(rows, moments, P, scratch)
    estimate = _solve(moments, problem, P, R, coef, reserve(scratch, _solving_space(d, t)))
    if estimate.full_rank and not estimate.accurate:
        refine(rows, problem, moments, whole_basis(R), estimate, coef, scratch)
    return estimate.full_rank


@sizing
def precise_space(n: int, d: int, t: int) -> int:
    d = min(d, MOST_COLUMNS)
    return _own_space(d, t) + max(products_pass_space(n, d, t), _solving_space(d, t))
