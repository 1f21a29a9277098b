"""The state of a fitted PLS model, and the attributes and paths that follow from it."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg._calibration import Fitted
from fastreg._chunks import Summarised
from fastreg._inputs import Names
from fastreg._model import linear_map
from fastreg._settings import check_count
from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE
from fastreg_kernels.moments import HEAD, OFFSET, SQUARES, WEIGHT
from fastreg_kernels.pls.components import Calibration, coefficients, parts
from fastreg_kernels.pls.driver import Setting
from fastreg_kernels.scratch import Floats


def remembered[T](method: Callable[..., T]) -> Callable[..., T]:
    """Keep a method's last result, which no caller may change, until the model is fitted again."""

    @functools.wraps(method)
    def lookup(self: Components, *arguments: Any) -> T:
        known = self._remembered.get(method.__name__)
        if known is None or known[0] != arguments:
            known = self._remembered[method.__name__] = arguments, method(self, *arguments)
        return known[1]

    return lookup


class Components(Summarised):
    """A model made of PLS components. Its attributes are worked out from them when asked for."""

    n_components_: int
    _head: Floats
    _units: Floats
    _components: Floats
    _asked: int
    _scaled: bool
    _variation: float

    def _keep_components(
        self,
        fitted: Fitted,
        setting: Setting,
        coef: Floats,
        one_target: bool,
        names: Names,
    ) -> None:
        (moments, self._units, components), found, rows = fitted
        resumable = len(moments) > HEAD and found.accurate
        self._head, self._moments = moments[:HEAD], moments if resumable else None
        self._put_off_summary(rows, moments, True)
        self.n_components_, self._components = found.components, components[: found.components]
        self._asked, self._scaled, self._variation = *setting, found.variation
        self._keep(coef, one_target, names)

    def _keep(self, coef: Floats, one_target: bool, names: Names) -> None:
        super()._keep(coef, one_target, names)
        self._remembered: dict[str, Any] = {}

    def _parts(self) -> tuple[Floats, Floats, Floats, Floats]:
        self._check_fitted()
        return parts(self._components.T, self.n_features_in_)

    def _sizes(self) -> tuple[Floats, float, float]:
        """Return each column's scale, and what a standard unit is in scaled X and in scaled y."""
        head, d = self._head, self.n_features_in_
        varies = self._units > 0.0
        sizes = np.divide(1.0, self._units * head[SCALE], out=np.zeros(len(varies)), where=varies)
        if not self._scaled:
            return np.ones(len(sizes)), sizes[:d].max() or 1.0, sizes[d:].max() or 1.0
        weight, one = head[WEIGHT], head[WEIGHT_SCALE]
        root = math.sqrt(weight - one if weight > one else weight)
        return np.where(varies, sizes / root, 1.0), root, root

    def _explained(self, loadings: Floats, columns: slice) -> Floats:
        squares = np.sum((self._head[SQUARES] * self._units * self._units)[columns])
        return np.sum(loadings**2, axis=0) * self._components[:, -1] ** 2 / squares

    @property
    def x_weights_(self) -> Floats:
        """(features, components): the orthonormal directions W, each on the deflated X."""
        return self._parts()[0].copy()

    @property
    def x_rotations_(self) -> Floats:
        """(features, components): R, which gives the scores from the scaled X itself."""
        return self._parts()[1].copy()

    @property
    def x_loadings_(self) -> Floats:
        """(features, components): P, the regression of the scaled X on the scores."""
        return self._parts()[2].copy()

    @property
    def y_loadings_(self) -> Floats:
        """(targets, components): Q, the regression of the scaled y on the scores."""
        loadings = self._parts()[3]
        _, x_unit, y_unit = self._sizes()
        return loadings * (y_unit / x_unit)

    @property
    def x_mean_(self) -> Floats:
        """(features,): the weighted means."""
        self._check_fitted()
        head = self._head[:, : self.n_features_in_]
        return (head[ORIGIN] + head[OFFSET]) / head[SCALE]

    @property
    def x_scale_(self) -> Floats:
        """(features,): the standard deviations; 1 for a constant column, or without `scale`."""
        self._check_fitted()
        return self._sizes()[0][: self.n_features_in_]

    @property
    def x_variance_ratio_(self) -> Floats:
        """(components,): the share of the scaled X's variance that each explains."""
        return self._explained(self._parts()[2], slice(self.n_features_in_))

    @property
    def y_variance_ratio_(self) -> Floats:
        """(components,): the share of the scaled y's variance that each explains."""
        return self._explained(self._parts()[3], slice(self.n_features_in_, None))

    @property
    def vip_(self) -> Floats:
        """(features,): variable importance in projection, whose squares have a mean of 1."""
        shares = self.y_variance_ratio_
        importance = np.sum(self._parts()[0] ** 2 * shares, axis=1)
        return np.sqrt(self.n_features_in_ * importance / (shares.sum() or 1.0))

    def _path(self, count: int, length: int) -> Floats:
        d = self.n_features_in_
        path = np.empty((length, len(self._units) - d, 1 + d))
        state = (np.array(a, order="C") for a in (self._head, self._units, self._components))
        if length:
            coefficients(Calibration(*state), count, path)
        return path[:, 0] if self.coef_.ndim == 1 else path

    @remembered
    def _coef_of(self, count: int) -> Floats:
        return self._path(count, 1)[0]

    @property
    def coef_path_(self) -> Floats:
        """`coef_` with 1, 2, … `n_components_` components, along a new first axis."""
        self._check_fitted()
        return self._path(self.n_components_, self.n_components_)[..., 1:]

    @property
    def intercept_path_(self) -> Floats:
        """`intercept_` with 1, 2, … `n_components_` components, along a new first axis."""
        self._check_fitted()
        return self._path(self.n_components_, self.n_components_)[..., 0]

    def predict(self, X: Any, n_components: int | None = None) -> Floats:
        """Return ``X @ coef_.T + intercept_``, or the prediction of the first few components.

        Parameters
        ----------
        X : array-like or table, (rows, features)
        n_components : int, optional
            At most as many as were fitted. Those that the data did not support add nothing.
        """
        if n_components is None:
            return super().predict(X)
        table, names = self._check_features(X)
        count, most = check_count("n_components", n_components), self._asked
        if count > most:
            raise ValueError(f"n_components is {count}, but the model was fitted with {most}")
        coef = self._coef_of(min(count, self.n_components_))
        return linear_map(table, names, coef[..., 1:], coef[..., 0])
