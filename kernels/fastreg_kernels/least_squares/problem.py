"""What the rungs of the ladder share."""

from typing import NamedTuple

from fastreg_kernels.gram import SCALE
from fastreg_kernels.jit import jitable, kernel
from fastreg_kernels.moments import SQUARES, WEIGHT, load_means, mean
from fastreg_kernels.scratch import Floats, flat
from fastreg_kernels.simd import LANES, fma, load, splat, total
from fastreg_kernels.vectors import all_finite

PROMISE = 1e-10
"""The largest error of a fit, relative to the norm of its coefficients on scaled columns."""


class Problem(NamedTuple):
    """Minimise Σ w (y − b₀ − x·b)² + alpha ‖b‖², with b₀ = 0 unless there is an intercept."""

    alpha: float
    intercept: bool


@kernel
def set_intercepts(moments: Floats, coef: Floats) -> None:
    """Give each target's slopes in coef, (t, 1 + d), the intercept that goes with them."""
    d = coef.shape[1] - 1
    for k in range(len(coef)):
        terms = splat(0.0)
        for j in range(0, d, LANES):
            terms = fma(load_means(moments, j, d - j), load(coef, (k, 1 + j), d - j), terms)
        coef[k, 0] = mean(moments, d + k) - total(terms)


@jitable
def set_coefficients(moments: Floats, slopes: Floats, coef: Floats) -> None:
    """Fill coef, (t, 1 + d), from slopes that are (d, t) or wider."""
    for k in range(len(coef)):
        for j in range(coef.shape[1] - 1):
            coef[k, 1 + j] = slopes[j, k]
    set_intercepts(moments, coef)


@jitable
def scaled_squares(moments: Floats, coef: Floats) -> tuple[float, float]:
    """Return the squared size of one target's intercept, and of its slopes, on unit columns."""
    d, slopes = len(coef) - 1, splat(0.0)
    for j in range(0, d, LANES):
        b = load(coef, 1 + j, d - j)
        slopes = fma(load(moments, (SQUARES, j), d - j) * b, b, slopes)
    return moments[WEIGHT] * coef[0] * coef[0], total(slopes)


@kernel
def to_user_units(moments: Floats, coef: Floats) -> bool:
    """Convert coefficients from working units, and tell whether they are finite."""
    d, plain = coef.shape[1] - 1, True
    for scale in moments[SCALE]:
        plain &= scale == 1.0
    for k in range(0 if plain else len(coef)):
        for j in range(1 + d):
            coef[k, j] = coef[k, j] * (moments[SCALE, j - 1] if j else 1.0) / moments[SCALE, d + k]
    return all_finite(flat(coef))
