"""Whether PLS components are too weak for cross-products: a guess beforehand, and the verdict."""

import numpy as np

from fastreg._inputs import Array
from fastreg_kernels.moments import SQUARES
from fastreg_kernels.pls.components import MOST_AMPLIFICATION, Calibration, parts
from fastreg_kernels.threads import one_blas_thread

# An eigenvalue below this share of the largest may be rounding, which gives no component.
_ROUNDING = 1e-14


def looks_weak(X: Array, k: int) -> bool:
    """Guess from a few rows whether one of k components will be weak.

    Their rotations span a direction with no more than the k-th eigenvalue of X's correlations.
    """
    with np.errstate(all="ignore"):
        Z = X[:: len(X) // (2 * k + 4)].astype(float)
        Z -= Z.mean(axis=0)
        Z /= np.sqrt(np.einsum("ij,ij->j", Z, Z))
    if not np.isfinite(Z).all():
        return False
    with one_blas_thread():
        values = np.linalg.eigvalsh(Z @ Z.T)
    return bool(_ROUNDING * values[-1] < values[-k] < 1.0 / MOST_AMPLIFICATION)


def has_weak_component(calibration: Calibration, count: int, d: int) -> bool:
    """Tell whether any of the first `count` components, of d features, is weak."""
    moments, units, components = calibration
    rotations, norms = parts(components[:count].T, d)[1].T, np.sqrt(moments[SQUARES]) * units
    terms = np.sum((rotations * norms[:d]) ** 2, axis=1)
    return bool((terms > MOST_AMPLIFICATION * components[:count, -1] ** 2).any())
