"""Iterative refinement: b ← b + (RᵀR)⁻¹ (Xᵀr − α b), with the bracket in double-double."""

import math
from typing import NamedTuple

from fastreg_kernels.compensated import add_product, two_sum
from fastreg_kernels.gram import ORIGIN
from fastreg_kernels.jit import driver, inline, kernel, sizing
from fastreg_kernels.least_squares.basis import Basis, solve_in_basis_space, step_in_basis
from fastreg_kernels.least_squares.direct import Error, Estimate, doubtful_targets
from fastreg_kernels.least_squares.gradient import (
    Point,
    gradient,
    gradient_from_products,
    gradient_space,
)
from fastreg_kernels.least_squares.precise_products import (
    LOST,
    MOST_COLUMNS,
    NOISE,
    are_cheaper,
    gradient_cost,
    multiply_precisely,
    products_pass_space,
    products_shape,
    products_space,
)
from fastreg_kernels.least_squares.problem import Problem, scaled_squares
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import (
    COUNT,
    EPSILON,
    OFFSET,
    SQUARES,
    WEIGHT,
    mean,
    penalty,
    sum_noise,
)
from fastreg_kernels.scratch import (
    Floats,
    carve,
    carve_integers,
    copy,
    fill,
    padded,
    reserve,
    space,
)
from fastreg_kernels.simd import LANES

# Three digits past the promise, since the contraction is only an estimate.
_GOAL = 1e-13
_MOST_STEPS = 12
# A step this large beside its result may be one of a divergence, so later ones must bear it out.
_WILD_STEP = 0.1
# Keeps a ratio finite where the answer is zero.
_TINY = 1e-300


class Refined(NamedTuple):
    """Whether refinement reached its goal, and what it found of the solution it was given."""

    reached: bool
    error: float
    noise: float
    """The typical error of a scaled cross-product that would explain that solution's gradient."""


@kernel
def _start(point: Point, alpha: float, error: Error, coef: Floats) -> None:
    """Start from coef's slopes, with an intercept that leaves no mean in the residuals.

    Far from zero, the mean that a rounded intercept leaves would mislead the first step.
    """
    (moments, precise, doubtful), d = point, coef.shape[1] - 1
    copy(precise[0], coef)
    fill(precise[1], 0.0)
    some = 0
    for k in range(len(coef)):
        some = some >> 1 if k % LANES else doubtful_targets(moments, alpha, error, k, coef)
        doubtful[k] = some & 1
        if doubtful[k]:
            high, low = two_sum(moments[ORIGIN, d + k], moments[OFFSET, d + k])
            for j in range(d):
                centre = moments[ORIGIN, j], moments[OFFSET, j]
                high, low = add_product(high, low, -coef[k, 1 + j], *two_sum(*centre))
            precise[0, k, 0], precise[1, k, 0] = two_sum(high, low)


@kernel
def _correct(
    point: Point, problem: Problem, basis: Basis, slope: Floats, scratch: Floats
) -> tuple[float, float]:
    """Take one step from the gradient `slope`. Return the largest relative sizes of both."""
    moments, coef, doubtful = point
    t, d = coef.shape[1], coef.shape[2] - 1
    steps, scratch = carve(scratch, (d, padded(t)))
    step, scratch = carve(scratch, (1 + d,))
    fill(steps, 0.0)
    misfit = 0.0
    for k in range(t):
        if not doubtful[k]:
            continue
        squares = 0.0
        for j in range(d):
            high, low = slope[0, k, 1 + j], slope[1, k, 1 + j]
            for part in moments[ORIGIN, j], moments[OFFSET, j]:
                high, low = add_product(high, low, -part, slope[0, k, 0], slope[1, k, 0])
            alpha = penalty(moments, problem.alpha, j)
            high, low = add_product(high, low, -alpha, coef[0, k, 1 + j], coef[1, k, 1 + j])
            steps[j, k] = high + low
            squares += steps[j, k] ** 2 / (moments[SQUARES, j] + alpha + _TINY)
        misfit = max(misfit, squares / (d * scaled_squares(moments, coef[0, k])[1] + _TINY))
    step_in_basis(moments, problem.alpha, basis, steps, scratch)
    largest = 0.0
    for k in range(t):
        if not doubtful[k]:
            continue
        step[0] = (slope[0, k, 0] + slope[1, k, 0]) / moments[WEIGHT] if problem.intercept else 0.0
        for j in range(d):
            step[1 + j] = steps[j, k]
            step[0] -= mean(moments, j) * steps[j, k]
        for j in range(1 + d):
            high, low = two_sum(coef[0, k, j], step[j])
            coef[0, k, j], coef[1, k, j] = two_sum(high, low + coef[1, k, j])
        moved, size = scaled_squares(moments, step), scaled_squares(moments, coef[0, k])
        least = EPSILON**2 * moments[SQUARES, d + k] + _TINY
        largest = max(largest, moved[0] / (size[0] + size[1] + least), moved[1] / (size[1] + least))
    return math.sqrt(largest), math.sqrt(misfit)


@sizing
def _own_space(d: int, t: int) -> int:
    return 2 * space(2 * t * (1 + d)) + space(t)


@sizing
def _step_space(d: int, t: int) -> int:
    correcting = space(d * padded(t)) + space(1 + d) + 2 * solve_in_basis_space(d, t)
    return max(correcting, 2 * space(2 * (1 + d) * LANES))


@inline
def _suits_products(rows: Rows, moments: Floats, contraction: float) -> bool:
    """Tell whether precise products serve a basis as well as the rows do, and sooner."""
    condition = contraction / sum_noise(moments[COUNT])
    cheaper = are_cheaper(rows.X.n, rows.X.d, rows.y.d, gradient_cost(rows.y.d))
    return cheaper and NOISE * condition * condition <= _GOAL


@driver
def refine(
    rows: Rows,
    problem: Problem,
    moments: Floats,
    basis: Basis,
    estimate: Estimate,
    coef: Floats,
    scratch: Floats,
) -> Refined:
    """Refine coef, (t, 1 + d) in working units, for the targets that the estimate doubts."""
    # A penalty on a basis may act below the products' noise. Full rank has `fit_precisely`.
    t, d, on_basis = rows.y.d, rows.X.d, len(basis.order) > 0 and not problem.alpha
    by_products = on_basis and _suits_products(rows, moments, estimate.contraction)
    scratch = reserve(scratch, _own_space(d, t) + by_products * products_space(d, t))
    products, scratch = carve(scratch, products_shape(d, t) if by_products else (0, 0, 0))
    if by_products:
        multiply_precisely(rows, moments, products, scratch)
    precise, scratch = carve(scratch, (2, t, 1 + d))
    slope, scratch = carve(scratch, (2, t, 1 + d))
    doubtful, scratch = carve_integers(scratch, (t,))
    point, length = Point(moments, precise, doubtful), _step_space(d, t)
    _start(point, problem.alpha, estimate.error, coef)
    # Even the rounding of a perfect start misleads the first step, as much as this error would.
    hidden = EPSILON * math.sqrt(estimate.error.inverse_norm) if estimate.full_rank else 0.0
    previous, reached, first = math.inf, False, (math.inf, math.inf)
    for count in range(_MOST_STEPS):
        if by_products and not products[LOST]:
            gradient_from_products(products, point, slope, reserve(scratch, length))
        else:
            gradient(rows, point, slope, scratch)
        step, misfit = _correct(point, problem, basis, slope, reserve(scratch, length))
        first = first if count else (step, misfit)
        # The second step may exceed the first, which removes error mainly from the fitted values.
        if not step < (previous if count > 1 else math.inf):
            break
        previous, error = step, step if count else max(step, hidden)
        if step < _WILD_STEP:
            copy(coef, precise[0])
            reached = error * min(estimate.contraction, 1.0) <= _GOAL
        if reached:
            break
    return Refined(reached, *first)


@sizing
def refine_space(n: int, d: int, t: int) -> int:
    side = min(n, d, MOST_COLUMNS)
    passes = max(gradient_space(n, d, t), products_pass_space(n, side, t))
    return _own_space(d, t) + products_space(side, t) + max(passes, _step_space(d, t))
