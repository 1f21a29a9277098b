"""Partial least squares regression."""

import functools
from typing import Any, Self

import numpy as np

from fastreg._chunks import Chunk, Chunked, count_kept_rows
from fastreg._inputs import OUT_OF_RANGE, check_training, refuse_values, rows_of
from fastreg._latent import Latent
from fastreg._settings import check_count, check_flag
from fastreg_kernels.gram import gram_nanoseconds
from fastreg_kernels.least_squares.ladder import moments_shape
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import COUNT, HEAD
from fastreg_kernels.pls import driver, quick
from fastreg_kernels.pls.components import Calibration, coefficients, component_length
from fastreg_kernels.pls.driver import Setting
from fastreg_kernels.pls.extraction import Extraction
from fastreg_kernels.pls.sweep import sweep_parts
from fastreg_kernels.scratch import NO_SCRATCH, Floats, check_memory
from fastreg_kernels.status import Status
from fastreg_kernels.threads import part_count

# No array has this many columns, and it keeps the kernels' integers in range.
_MOST_COMPONENTS = 2**31


def check_setting(name: str, count: Any, scale: Any) -> Setting:
    return Setting(min(check_count(name, count), _MOST_COMPONENTS), check_flag("scale", scale))


@functools.lru_cache(maxsize=1024)
def _plan(n: int, d: int, t: int, setting: Setting) -> tuple[Any, Any, int]:
    """Return the shapes of the moments and components, and a quick fit's scratch, or 0."""
    k = driver.most_components(n, d, setting)
    check_memory(5 * d * (d + t) if n >= d else 4 * (k + t) * d)
    threads = part_count(2, n * gram_nanoseconds(d, t)) if n >= d else sweep_parts(n, d)
    length = quick.quick_space(n, d, t, setting) if threads == 1 else 0
    return moments_shape(n, d, t), (k, component_length(d, t)), length


def calibrate(
    rows: Rows, setting: Setting, path: Floats, survey: bool = False
) -> tuple[Calibration, Extraction] | None:
    """Fit rows, and fill their `path` of coefficients. Return None if they have no finite fit."""
    n, d, t, scale = rows.X.n, rows.X.d, rows.y.d, setting.scale
    moments, components, length = _plan(n, d, t, setting)
    calibration = Calibration(np.empty(moments), np.empty(d + t), np.empty(components))
    if length:
        attempt = quick.tall() if n >= d else quick.wide()
        found = attempt(rows, scale, survey, calibration, path, np.empty(length))
        if found.accurate:
            return calibration, found
    status, found = driver.fit(rows, scale, survey, calibration, NO_SCRATCH)
    finite = status == Status.OK and coefficients(calibration, found.components, path)
    return (calibration, found) if finite else None


def calibrate_moments(
    moments: Floats, setting: Setting, path: Floats
) -> tuple[Calibration, Extraction] | None:
    """Like `calibrate`, from moments in either form."""
    d, t = len(moments) - HEAD, path.shape[1]
    shape = driver.most_components(int(moments[COUNT]), d, setting), component_length(d, t)
    calibration = Calibration(moments, np.empty(d + t), np.empty(shape))
    found = driver.solve(calibration, setting.scale, NO_SCRATCH)
    return (calibration, found) if coefficients(calibration, found.components, path) else None


class PLSRegression(Latent, Chunked):
    """Partial least squares: regress y on the few directions of X that covary most with it.

    Each component's weights w maximise ‖Yᵀ X w‖ with ‖w‖ = 1, on the centred X and Y that the
    earlier components leave. Scaling and signs are scikit-learn's.

    Parameters
    ----------
    n_components : int
        How many components to fit, if the data supports that many.
    scale : bool
        Whether to divide each column of X and y by its standard deviation (ddof 1).

    Attributes
    ----------
    coef_ : ndarray, (features,) or (targets, features)
    intercept_ : float or ndarray, (targets,)
        In the units of X and y.
    n_components_ : int
        The components that the data supports.
    coef_path_, intercept_path_ : ndarray
        Entry k − 1 is the model of k components.
    x_weights_, x_loadings_, x_rotations_ : ndarray, (features, components)
    y_loadings_ : ndarray, (targets, components)
    x_mean_, x_scale_, vip_ : ndarray, (features,)
    x_variance_ratio_, y_variance_ratio_ : ndarray, (components,)

    Examples
    --------
    >>> X = [[0, 0, 1], [1, 2, 1], [2, 4, 1], [3, 6, 1]]
    >>> model = PLSRegression(2).fit(X, [1, 3, 5, 7])
    >>> model.n_components_, model.coef_.round(9)
    (1, array([1. , 0.5, 0. ]))
    """

    def __init__(self, n_components: int = 2, *, scale: bool = True) -> None:
        self.n_components = n_components
        self.scale = scale

    def _setting(self) -> Setting:
        return check_setting("n_components", self.n_components, self.scale)

    def _problem(self) -> Problem:
        self._setting()
        return super()._problem()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, forgetting any earlier fit. The arguments are those of `Ridge.fit`."""
        setting = self._setting()
        X, y, w, names = check_training(X, y, sample_weight)
        rows = rows_of(X, y, w)
        path = np.empty((1, rows.y.d, 1 + rows.X.d))
        fitted = calibrate(rows, setting, path, survey=True) or refuse_values(X, y, w, names)
        count_kept_rows(fitted[0].moments, w)
        self._keep_components(*fitted, setting, path[0], y.ndim == 1, names)
        return self

    def _solve_chunk(self, chunk: Chunk) -> None:
        setting, (d, t) = self._setting(), chunk.shape
        path = np.empty((1, t, 1 + d))
        if not (fitted := calibrate_moments(chunk.moments, setting, path)):
            raise ValueError(OUT_OF_RANGE)
        self._keep_components(*fitted, setting, path[0], chunk.one_target, chunk.names)
