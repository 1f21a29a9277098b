"""What the rungs of the ladder share."""

from typing import NamedTuple

from fastreg_kernels.gram import SCALE
from fastreg_kernels.jit import jitable, kernel
from fastreg_kernels.moments import SQUARES, WEIGHT, has_plain_units, load_means, mean
from fastreg_kernels.scratch import Floats, flat
from fastreg_kernels.simd import LANES, address, fma, load, splat, store, total
from fastreg_kernels.tile import transposed
from fastreg_kernels.vectors import all_finite

PROMISE = 1e-10
"""The largest error of a fit, relative to the norm of its coefficients on scaled columns."""


class Problem(NamedTuple):
    """Minimise Σ w (y − b₀ − x·b)² + alpha ‖b‖², with b₀ = 0 unless there is an intercept."""

    alpha: float
    intercept: bool


@kernel
def set_intercepts(moments: Floats, first: int, coef: Floats) -> None:
    """Give the slopes in coef, (·, 1 + d), of the targets from `first` on, their intercepts."""
    d = coef.shape[1] - 1
    whole = d // LANES * LANES
    for k in range(len(coef)):
        a = load_means(moments, whole, d - whole) * load(coef, (k, 1 + whole), d - whole)
        b = c = splat(0.0)
        for j in range(0, whole, LANES):
            a, b, c = b, c, fma(load_means(moments, j, LANES), load(coef, (k, 1 + j)), a)
        coef[k, 0] = mean(moments, d + first + k) - total(a + b + c)


@jitable
def set_coefficients(moments: Floats, slopes: Floats, first: int, coef: Floats) -> None:
    """Fill coef, (·, 1 + d), for the targets from `first` on. Their slopes are d rows."""
    d = coef.shape[1] - 1
    whole, squares = d // LANES * LANES, len(coef) // LANES * LANES
    for k in range(0, squares, LANES):
        for j in range(0, whole, LANES):
            lines = transposed(address(slopes, (j, k)), slopes.strides[0])
            for i in range(LANES):
                store(coef, (k + i, 1 + j), lines[i])
    for k in range(len(coef)):
        for j in range(whole if k < squares else 0, d):
            coef[k, 1 + j] = slopes[j, k]
    set_intercepts(moments, first, coef)


@jitable
def scaled_squares(moments: Floats, coef: Floats) -> tuple[float, float]:
    """Return the squared size of one target's intercept, and of its slopes, on unit columns."""
    whole, left = (len(coef) - 1) // LANES * LANES, (len(coef) - 1) % LANES
    slope = load(coef, 1 + whole, left)
    a, b, c = load(moments, (SQUARES, whole), left) * slope * slope, splat(0.0), splat(0.0)
    for j in range(0, whole, LANES):
        slope = load(coef, 1 + j)
        a, b, c = b, c, fma(load(moments, (SQUARES, j)) * slope, slope, a)
    return moments[WEIGHT] * coef[0] * coef[0], total(a + b + c)


@kernel
def to_user_units(moments: Floats, coef: Floats) -> bool:
    """Convert coefficients from working units, and tell whether they are finite."""
    d = coef.shape[1] - 1
    for k in range(0 if has_plain_units(moments) else len(coef)):
        for j in range(1 + d):
            coef[k, j] = coef[k, j] * (moments[SCALE, j - 1] if j else 1.0) / moments[SCALE, d + k]
    return all_finite(flat(coef))
