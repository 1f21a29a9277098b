"""What every model shares: scikit-learn's estimator protocol, column names and prediction."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastreg._frames import check_same_order
from fastreg._inputs import (
    FLOAT64,
    Names,
    Table,
    as_numbers,
    check_features,
    check_finite,
    check_same_places,
)
from fastreg_kernels.predict import FEW_VALUES, predict, predict_few
from fastreg_kernels.scratch import Floats

if TYPE_CHECKING:
    from fastreg._summary.results import Summary

# NumPy copies what it moves within an array, so it is given only so many values at a time.
_MOVED_VALUES = 1 << 13


class NotFittedError(ValueError, AttributeError):
    """A model was used before it was fitted. scikit-learn's takes its place if that is imported."""


def linear_map(X: Table, names: Names, coef: Floats, intercept: Any) -> Floats:
    """Return X @ coef.T + intercept for a checked X, refusing values that are not finite."""
    slopes = np.asarray(coef, float) if coef.ndim == 2 else np.asarray(coef, float)[None]
    (n, d), t = X.shape, len(slopes)
    if slopes.shape != (t, d):
        raise ValueError(f"X has {d} features, but coef_ has the shape {coef.shape}")
    out, intercepts = np.empty((n, t)), np.asarray(intercept, float)
    if intercepts.shape != (t,):
        intercepts = np.full(t, intercepts)
    if n and t and not predict(X, slopes, intercepts, out):
        check_finite(X, "X", names)
    return out if coef.ndim == 2 else out.reshape(n)


def _contiguous_slopes(coef: Floats) -> Floats:
    """Return coef[:, 1:] in coef's own memory if it is large: fresh pages can outlast the fit."""
    slopes, step = coef[:, 1:], 1 + _MOVED_VALUES // coef.shape[1]
    if len(coef) <= step:
        return slopes.copy()
    packed = coef.reshape(-1)[: slopes.size].reshape(slopes.shape)
    for start in range(0, len(coef), step):
        packed[start : start + step] = slopes[start : start + step]
    return packed


def _as_saved(names: Sequence[Any]) -> list[Any]:
    return ["nan" if isinstance(name, float) and name != name else name for name in names]


def _same_names(names: Sequence[Any], known: Sequence[Any]) -> bool:
    """A label of NaN equals no other, and is saved as text."""
    return list(names) == list(known) or _as_saved(names) == _as_saved(known)


def check_same_columns(owner: str, expected: int, known: Names, count: int, names: Names) -> None:
    """Refuse new columns that are not the `expected` number, or that have other names."""
    if names is not None and known is not None and not _same_names(names, known):
        given, learnt = set(names), set(known)
        if given == learnt:
            raise ValueError(f"X has its columns in another order, {names}; the fit had {known}")
        raise ValueError(
            "X has other columns than the fit had: "
            f"missing {[c for c in known if c not in given]}, "
            f"unknown {[c for c in names if c not in learnt]}"
        )
    if count != expected:
        raise ValueError(
            f"X has {count} features, but {owner} is expecting {expected} features as input"
        )


@functools.cache
def _summariser() -> Callable[..., Summary]:
    """Import late, since summaries are built on the models, and once, since that takes time."""
    from fastreg._summary.methods import summarise

    return summarise


class Model:
    """A linear model with `coef_` and `intercept_`. Settings are the arguments of `__init__`."""

    coef_: Floats
    intercept_: Any
    n_features_in_: int
    _names: list[Any] | None = None
    _targets: Names = None

    def predict(self, X: Any) -> Floats:
        """Return ``X @ coef_.T + intercept_``.

        Parameters
        ----------
        X : array-like or table, (rows, features)
            If both it and the training data have column names, they must match, in order.
        """
        coef, names = getattr(self, "coef_", None), None
        plain = type(X) is type(coef) is np.ndarray and X.dtype is FLOAT64 and X.ndim == 2
        if not plain:
            X, names = self._check_features(X)
        single = type(coef) is np.ndarray and coef.dtype is FLOAT64 and coef.ndim == 1
        if single and X.size <= FEW_VALUES:
            out = np.empty(len(X))
            if predict_few()(X, coef, self.intercept_, out):
                return out
        if plain and X.shape[1] != getattr(self, "n_features_in_", None):
            self._check_features(X)
        return linear_map(X, names, np.asarray(coef), self.intercept_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² of the predictions for X, averaged over the targets."""
        from fastreg.metrics import r2

        check_same_order(X=X, y=y, sample_weight=sample_weight)
        prediction = self.predict(X)
        if self._targets:
            check_same_places(self._targets, as_numbers(y, "y")[1])
        return float(r2(y, prediction, sample_weight=sample_weight))

    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        cov_type: str = "classical",
        lags: int | None = None,
    ) -> "Summary":  # noqa: UP037  (Unquoted, `inspect.signature` would fail to find it.)
        """Return the estimates and errors on these rows, with inference if they are the fit's.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. For least squares, weights are precisions.
        cov_type : "classical", "HC0", "HC1", "HC2", "HC3" or "HAC"
            The standard errors of least squares. HC allows for unequal variances, and HAC
            (Newey–West) for autocorrelation too.
        lags : int, optional
            For HAC. The default is 4 (rows / 100)^(2/9), rounded down.

        Examples
        --------
        >>> from fastreg import LinearRegression
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
        >>> LinearRegression().fit(X, y).summary(X, y).std_err.round(3)
        array([0.794, 0.424])
        """
        return _summariser()(self, X, y, sample_weight, cov_type, lags)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as JSON, exactly and atomically. `fastreg.load` reads it."""
        from fastreg._saving import write

        write(self, path)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings by name."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change settings. They take effect at the next fit."""
        known = self.get_params()
        if unknown := [name for name in params if name not in known]:
            raise ValueError(
                f"{type(self).__name__} has no setting {unknown[0]!r}; it has {list(known)}"
            )
        for name, value in params.items():
            setattr(self, name, value)
        return self

    @property
    def feature_names_in_(self) -> Any:
        """The training columns' names, if they had names and all were text."""
        if self._names is None or not all(isinstance(name, str) for name in self._names):
            raise AttributeError("feature_names_in_ needs a fit on columns named by text")
        return np.array(self._names, dtype=object)

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = [
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name].default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags

        targets = TargetTags(required=True, multi_output=True)
        return Tags("regressor", target_tags=targets, regressor_tags=RegressorTags())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
            raise error(f"this {type(self).__name__} is not fitted yet; call fit first")

    def _check_features(self, X: Any) -> tuple[Table, Names]:
        """Return X as a table, and its names, if the model is fitted and knows those columns."""
        self._check_fitted()
        table, names = check_features(X)
        self._check_columns(table.shape[1], names)
        return table, names

    def _check_columns(self, count: int, names: Names) -> None:
        check_same_columns(type(self).__name__, self.n_features_in_, self._names, count, names)

    def _keep(self, coef: Floats, one_target: bool, names: Names) -> None:
        """Take the result of a fit: coef, (targets, 1 + d) with the intercept first, is spent."""
        self.intercept_ = coef[0, 0] if one_target else coef[:, 0].copy()
        self.coef_ = coef[0, 1:] if one_target else _contiguous_slopes(coef)
        self.n_features_in_ = coef.shape[1] - 1
        self._names = None if names is None else list(names)
