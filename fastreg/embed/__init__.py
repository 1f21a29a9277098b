"""The models' kernels, for your own ``@njit`` code and for C.

The caller owns the state and the scratch. A call allocates nothing, holds no lock, and reports
failure by its status: the value of a `fastreg.Status`, or `BAD_ARGUMENT`. `rls_state` and the
``*_scratch`` functions do allocate, and work both in Python and in compiled code.

Examples
--------
>>> import numpy as np
>>> state, out = rls_state(1, 0.99), np.empty(2)
>>> [rls_update(state, np.array([x]), 1 + 2 * x) for x in (0.0, 1.0)]
[(0, 1.0), (0, 2.0)]
>>> rls_coef(state, out), out.round(9)
(0, array([1., 2.]))
"""

import numpy as np
from numba.extending import register_jitable

from fastreg.embed._c import C_HEADER, c_pointer
from fastreg_kernels.embedded import (
    BAD_ARGUMENT,
    can_stream,
    lad,
    lad_space,
    least_squares,
    pls,
    pls_space,
    ridge,
    ridge_space,
    rls_coef,
    rls_predict,
    rls_update,
)
from fastreg_kernels.rls.state import MOST_FEATURES, start, state_space
from fastreg_kernels.scratch import LINE, Floats, misalignment

__all__ = [
    "BAD_ARGUMENT",
    "C_HEADER",
    "c_pointer",
    "lad",
    "lad_scratch",
    "least_squares",
    "least_squares_scratch",
    "pls",
    "pls_scratch",
    "ridge",
    "ridge_scratch",
    "rls_coef",
    "rls_predict",
    "rls_state",
    "rls_update",
]

_STREAM_LIMITS = f"a stream needs 1 ≤ d ≤ {MOST_FEATURES}, 0 < forgetting ≤ 1 and finite alpha ≥ 0"


@register_jitable
def rls_state(d: int, forgetting: float, alpha: float = 0.0, fit_intercept: bool = True) -> Floats:
    """Return the state of a stream of d features that has seen no rows.

    The settings are those of `fastreg.RecursiveLeastSquares`, whose `from_state` takes the array.
    """
    if not can_stream(d, forgetting, alpha):
        raise ValueError(_STREAM_LIMITS)
    room = np.empty(state_space(d) + LINE)
    state = room[misalignment(room) :][: state_space(d)]
    start(state, d, forgetting, alpha, bool(fit_intercept))
    return state


@register_jitable
def _check_shape(n: int, d: int) -> None:
    if n < 0 or d < 1:
        raise ValueError("scratch needs n ≥ 0 rows and d ≥ 1 features")


@register_jitable
def ridge_scratch(n: int, d: int) -> Floats:
    """Return scratch for `ridge` on d features and at most n rows."""
    _check_shape(n, d)
    return np.empty(ridge_space(n, d))


@register_jitable
def least_squares_scratch(n: int, d: int) -> Floats:
    """Return scratch for `least_squares` on d features and at most n rows."""
    return ridge_scratch(n, d)


@register_jitable
def pls_scratch(n: int, d: int, n_components: int = -1) -> Floats:
    """Return scratch for `pls` on d features, at most n rows, and at most that many components.

    By default it is enough for any number of components.
    """
    _check_shape(n, d)
    return np.empty(pls_space(n, d, d if n_components < 0 else n_components))


@register_jitable
def lad_scratch(n: int, d: int) -> Floats:
    """Return scratch for `lad` on d features and at most n rows."""
    _check_shape(n, d)
    return np.empty(lad_space(n, d))
