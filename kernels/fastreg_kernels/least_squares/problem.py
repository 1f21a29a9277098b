"""What the rungs of the ladder share."""

import math
from typing import NamedTuple

from fastreg_kernels.gram import SCALE
from fastreg_kernels.jit import jitable, kernel
from fastreg_kernels.moments import SQUARES, WEIGHT, mean
from fastreg_kernels.scratch import Floats

PROMISE = 1e-10
"""The largest error of a fit, relative to the norm of its coefficients on scaled columns."""


class Problem(NamedTuple):
    """Minimise Σ w (y − b₀ − x·b)² + alpha ‖b‖², with b₀ = 0 unless there is an intercept."""

    alpha: float
    intercept: bool


@jitable
def set_intercept(moments: Floats, target: int, coef: Floats) -> None:
    """Set coef[0] to the intercept that goes with one target's slopes, coef[1:]."""
    d = len(coef) - 1
    intercept = mean(moments, d + target)
    for j in range(d):
        intercept -= mean(moments, j) * coef[1 + j]
    coef[0] = intercept


@jitable
def set_coefficients(moments: Floats, slopes: Floats, coef: Floats) -> None:
    """Fill coef, (t, 1 + d), from slopes that are (d, t) or wider."""
    for k in range(len(coef)):
        for j in range(coef.shape[1] - 1):
            coef[k, 1 + j] = slopes[j, k]
        set_intercept(moments, k, coef[k])


@jitable
def scaled_squares(moments: Floats, coef: Floats) -> tuple[float, float]:
    """Return the squared size of one target's intercept, and of its slopes, on unit columns."""
    slopes = 0.0
    for j in range(len(coef) - 1):
        slopes += moments[SQUARES, j] * coef[1 + j] * coef[1 + j]
    return moments[WEIGHT] * coef[0] * coef[0], slopes


@kernel
def to_user_units(moments: Floats, coef: Floats) -> bool:
    """Convert coefficients from working units, and tell whether they are finite."""
    d, finite = coef.shape[1] - 1, True
    for k in range(len(coef)):
        for j in range(1 + d):
            coef[k, j] = coef[k, j] * (moments[SCALE, j - 1] if j else 1.0) / moments[SCALE, d + k]
            finite &= math.isfinite(coef[k, j])
    return finite
