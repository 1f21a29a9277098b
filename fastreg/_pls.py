"""Partial least squares regression."""

from typing import Any, Self

import numpy as np

from fastreg._calibration import calibrate, calibrate_moments
from fastreg._chunks import Chunk, Chunked, count_kept_rows
from fastreg._inputs import OUT_OF_RANGE, check_training, refuse_values, target_names
from fastreg._latent import Latent
from fastreg._settings import check_count, check_flag
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.pls.driver import Setting

# No array has this many columns, and it keeps the kernels' integers in range.
_MOST_COMPONENTS = 2**31


def check_setting(name: str, count: Any, scale: Any) -> Setting:
    return Setting(min(check_count(name, count), _MOST_COMPONENTS), check_flag("scale", scale))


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
        path = np.empty((1, 1 if y.ndim == 1 else y.shape[1], 1 + X.shape[1]))
        fitted = calibrate((X, y, w), setting, path) or refuse_values(X, y, w, names)
        count_kept_rows(fitted.calibration.moments, w)
        self._keep_components(fitted, setting, path[0], y.ndim == 1, names)
        self._targets = target_names(y)
        return self

    def _solve_chunk(self, chunk: Chunk) -> None:
        setting, (d, t) = self._setting(), chunk.shape
        path = np.empty((1, t, 1 + d))
        if not (fitted := calibrate_moments(chunk.moments, setting, path)):
            raise ValueError(OUT_OF_RANGE)
        self._keep_components(fitted, setting, path[0], chunk.one_target, chunk.names)
