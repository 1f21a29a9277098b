"""Partial least squares regression."""

import functools
from typing import Any, Self

import numpy as np

from fastreg._chunks import Chunk, Chunked, count_kept_rows
from fastreg._inputs import (
    OUT_OF_RANGE,
    Given,
    check_training,
    matrix_of,
    refuse_values,
    rows_of,
    target_names,
)
from fastreg._latent import Latent
from fastreg._settings import check_count, check_flag
from fastreg_kernels.crew import borrowed
from fastreg_kernels.gram import gram_nanoseconds, gram_parts, gram_space
from fastreg_kernels.least_squares.ladder import moments_shape
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import COUNT, HEAD, measure
from fastreg_kernels.passes import crew_space
from fastreg_kernels.pls import driver, quick
from fastreg_kernels.pls.components import Calibration, coefficients, component_length
from fastreg_kernels.pls.driver import Setting
from fastreg_kernels.pls.extraction import CACHED_VALUES, Extraction, suits_sweeps
from fastreg_kernels.scratch import NO_SCRATCH, Floats, check_memory
from fastreg_kernels.status import Status
from fastreg_kernels.strips import VALUE_NANOSECONDS, strip_count
from fastreg_kernels.threads import LONGEST_PART_NS

# No array has this many columns, and it keeps the kernels' integers in range.
_MOST_COMPONENTS = 2**31


def check_setting(name: str, count: Any, scale: Any) -> Setting:
    return Setting(min(check_count(name, count), _MOST_COMPONENTS), check_flag("scale", scale))


@functools.lru_cache(maxsize=1024)
def _plan(n: int, d: int, t: int, setting: Setting, in_place: bool) -> tuple[Any, int, int]:
    """Return a calibration's shapes, the scratch for a quick fit, and that for a further thread.

    The second is 0 if the shape suits no quick fit, and the third if it suits no threads.
    """
    k = driver.most_components(n, d, setting)
    check_memory(5 * d * (d + t) if n >= d else 4 * (k + t) * d)
    if n >= d:
        nanoseconds, splits = n * gram_nanoseconds(d, t), gram_parts(n, d, t) > 1
    else:
        nanoseconds, splits = (k + t) * n * d * VALUE_NANOSECONDS, strip_count(n, d) > 1
    length = quick.quick_space(n, d, t, setting, in_place) if nanoseconds < LONGEST_PART_NS else 0
    shapes = moments_shape(n, d, t), d + t, (k, component_length(d, t))
    return shapes, length, splits * gram_space(n, d, t, d * (n >= d))


def _drive(
    rows: Rows, scale: bool, survey: bool, calibration: Calibration, path: Floats
) -> tuple[Calibration, Extraction] | None:
    with borrowed():
        found = driver.fit_measured(rows, scale, survey, calibration, NO_SCRATCH)
    return (calibration, found) if coefficients(calibration, found.components, path) else None


def calibrate_rows(
    rows: Rows, setting: Setting, path: Floats, survey: bool = False
) -> tuple[Calibration, Extraction] | None:
    """Fit rows, and fill their `path` of coefficients. Return None if they have no finite fit."""
    calibration = Calibration(*map(np.empty, _plan(rows.X.n, rows.X.d, rows.y.d, setting, True)[0]))
    if measure(rows, True, 0.0, calibration.moments, NO_SCRATCH) != Status.OK:
        return None
    return _drive(rows, setting.scale, survey, calibration, path)


def calibrate(
    given: Given, setting: Setting, path: Floats
) -> tuple[Calibration, Extraction] | None:
    """Like `calibrate_rows` with a survey, in one compiled call if that is brief."""
    n, d = given[0].shape
    in_place = n < d and n * d > CACHED_VALUES and suits_sweeps(matrix_of(given[0]))
    (moments, units, components), length, each = _plan(n, d, path.shape[1], setting, in_place)
    if not length:
        return calibrate_rows(rows_of(*given), setting, path, survey=True)
    calibration = Calibration(np.empty(moments), np.empty(units), np.empty(components))
    attempt = quick.tall() if n >= d else quick.wide()
    if each:
        with borrowed() as threads:
            scratch = np.empty(length + crew_space(threads, each))
            found = attempt(given, setting.scale, *calibration, path, scratch)
    else:
        found = attempt(given, setting.scale, *calibration, path, np.empty(length))
    if found.accurate:
        return calibration, found
    if found == quick.UNMEASURED:
        return calibrate_rows(rows_of(*given), setting, path, survey=True)
    return _drive(rows_of(*given), setting.scale, True, calibration, path)


def calibrate_moments(
    moments: Floats, setting: Setting, path: Floats
) -> tuple[Calibration, Extraction] | None:
    """Like `calibrate_rows`, from moments in either form."""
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
        path = np.empty((1, 1 if y.ndim == 1 else y.shape[1], 1 + X.shape[1]))
        fitted = calibrate((X, y, w), setting, path) or refuse_values(X, y, w, names)
        count_kept_rows(fitted[0].moments, w)
        self._keep_components(*fitted, setting, path[0], y.ndim == 1, names)
        self._targets = target_names(y)
        return self

    def _solve_chunk(self, chunk: Chunk) -> None:
        setting, (d, t) = self._setting(), chunk.shape
        path = np.empty((1, t, 1 + d))
        if not (fitted := calibrate_moments(chunk.moments, setting, path)):
            raise ValueError(OUT_OF_RANGE)
        self._keep_components(*fitted, setting, path[0], chunk.one_target, chunk.names)
