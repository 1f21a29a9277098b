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
def set_coefficients(moments: Floats, slopes: Floats, coef: Floats) -> None:
    """Fill coef, (t, 1 + d), with the intercepts that go with (d, ≥ t) slopes, then the slopes."""
    d = coef.shape[1] - 1
    for k in range(len(coef)):
        intercept = mean(moments, d + k)
        for j in range(d):
            coef[k, 1 + j] = slopes[j, k]
            intercept -= mean(moments, j) * slopes[j, k]
        coef[k, 0] = intercept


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
