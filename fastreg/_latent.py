"""What a fitted PLS model offers: its components, paths, scores and distances."""

import functools
import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg._calibration import Fitted
from fastreg._chunks import summarise_chunk
from fastreg._inputs import Given, Names, as_numbers, blocks, check_finite
from fastreg._model import Model, linear_map
from fastreg._settings import check_count, check_number
from fastreg._to_frame import library_of, make_frame
from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.moments import COUNT, FACTOR, FORM, HEAD, OFFSET, ROUNDING, SQUARES, WEIGHT
from fastreg_kernels.pls.components import Calibration, coefficients, parts
from fastreg_kernels.pls.driver import Setting
from fastreg_kernels.scratch import Floats
from fastreg_kernels.threads import one_blas_thread

# The unexplained share of X is 1 minus a sum, so it is known no better than this.
_LEAST_UNEXPLAINED = 1e-14


class Distances(NamedTuple):
    """How far each row lies from the calibration, and how far a like sample may lie."""

    t2: Floats
    """Hotelling's T²: the squared distance within the components, in their standard deviations."""
    q: Floats
    """The squared distance from the components' plane, in the units of the scaled X."""
    t2_limit: float
    q_limit: float

    @property
    def outside(self) -> Any:
        """Whether each row exceeds either limit."""
        return (self.t2 > self.t2_limit) | (self.q > self.q_limit)


class Latent(Model):
    """A model made of PLS components. Its attributes are worked out from them when asked for."""

    n_components_: int
    _head: Floats
    _units: Floats
    _components: Floats
    _rows: Given | None = None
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
        if rows:
            self._rows = rows
            del self._moments
        elif self._rows:
            del self._rows
        self.n_components_, self._components = found.components, components[: found.components]
        self._asked, self._scaled, self._variation = *setting, found.variation
        self._keep(coef, one_target, names)

    @functools.cached_property
    def _moments(self) -> Floats | None:
        """The rows' moments, if known. A fit may leave rows instead, until this is read."""
        if (rows := self._rows) and (chunk := summarise_chunk(Problem(0.0, True), *rows)):
            chunk.moments[ROUNDING] = self._head[ROUNDING]  # The copy is float64.
            self._moments = chunk.moments
            vars(self).pop("_rows", None)
        return vars(self).get("_moments")

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the moments, and never the user's rows."""
        return {"_moments": self._moments, **vars(self)} if self._rows else vars(self)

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
        coef = self._path(min(count, self.n_components_), 1)[0]
        return linear_map(table, names, coef[..., 1:], coef[..., 0])

    def transform(self, X: Any, y: Any = None) -> Any:
        """Return the scores, ``(X − x_mean_) / x_scale_ @ x_rotations_``. `y` is not used."""
        table, names = self._check_features(X)
        slopes = self._parts()[1].T / self.x_scale_
        scores = linear_map(table, names, slopes, -np.sum(slopes * self.x_mean_, axis=1))
        output = getattr(self, "_sklearn_output_config", {}).get("transform", "default")
        if output == "default":
            return scores
        frame = make_frame(dict(zip(self.get_feature_names_out(), scores.T, strict=True)), output)
        if output == library_of(X) == "pandas":
            frame.index = X.index
        return frame

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make the scores a "pandas" or "polars" table, or by "default" an array."""
        if transform not in (None, "default", "pandas", "polars"):
            raise ValueError(f"transform must be default, pandas or polars, not {transform!r}")
        if transform is not None:  # scikit-learn's `clone` keeps an attribute of this name.
            self._sklearn_output_config = {"transform": transform}
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return the scores' names, as scikit-learn gives them. `input_features` is not used."""
        self._check_fitted()
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{k}" for k in range(self.n_components_)], dtype=object)

    def fit_transform(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Any:
        """Fit the model, and return the scores of X."""
        return self.fit(X, y, sample_weight, **options).transform(X)  # type: ignore[attr-defined]

    def inverse_transform(self, X: Any) -> Floats:
        """Return the rows, in the features' own units, that have the scores X and no residual."""
        loadings = self._parts()[2]
        scores, _ = as_numbers(X, "X")
        if scores.ndim != 2 or scores.shape[1] != self.n_components_:
            raise ValueError(
                f"X must be scores of shape (rows, {self.n_components_}), not {scores.shape}"
            )
        return linear_map(scores, None, loadings * self.x_scale_[:, None], self.x_mean_)

    def distances(self, X: Any, level: float = 0.95) -> Distances:
        """Tell how far rows lie from the calibration.

        Parameters
        ----------
        X : array-like or table, (rows, features)
        level : float
            The share of new samples like the training rows that stays within each limit.

        Returns
        -------
        Distances
            The arrays `t2` and `q`, their limits `t2_limit` and `q_limit`, and the mask `outside`.
        """
        table, names = self._check_features(X)
        level = check_number("level", level, 0.0, 1.0, "()")
        check_finite(table, "X", names)
        (_, R, P, _), mean, scale = self._parts(), self.x_mean_, self.x_scale_
        n, unit = self._head[COUNT], self._sizes()[1] / math.sqrt(self._head[WEIGHT])
        deviations = self._components[:, -1] * unit * math.sqrt(n / max(n - 1, 1))
        t2, q = np.empty((2, table.shape[0]))
        for start, block in blocks(table):
            Z = (block - mean) / scale
            T = linear_map(Z, None, R.T, 0.0)
            t2[start : start + len(Z)] = np.sum((T / deviations) ** 2, axis=1)
            q[start : start + len(Z)] = np.sum((Z - linear_map(T, None, P, 0.0)) ** 2, axis=1)
        t2_limit, q_limit = self._limits(level)
        return Distances(t2, q, t2_limit, float(q_limit * unit * unit))

    def _limits(self, level: float) -> tuple[float, float]:
        """Return the limit of T², from F, and of Q in standard units, from Box's scaled χ²."""
        from scipy.special import chdtri, fdtri

        n, k, d = self._head[COUNT], self.n_components_, self.n_features_in_
        t2 = float(k * (n * n - 1) / (n * (n - k)) * fdtri(k, n - k, level)) if k else 0.0
        freedom = n - k - 1
        if freedom < 1:
            return t2, math.inf
        squares = np.sum((self._head[SQUARES] * self._units * self._units)[:d])
        unexplained = max(1.0 - self.x_variance_ratio_.sum(), _LEAST_UNEXPLAINED)
        expected = squares * unexplained * (n + k + 1) / freedom
        variation = self._variation if self._moments is None else self._normal_variation(freedom)
        # The error of the loadings adds to Q in step with a sample's leverage, which varies too.
        degrees = 2.0 / (max(variation, 2.0 / d) + 2.0 * k / n**2)
        return t2, expected * chdtri(degrees, 1.0 - level) / degrees

    def _normal_variation(self, freedom: float) -> float:
        """Return the variance of Q over its squared mean, 2 tr Σ² / (tr Σ)², for normal rows."""
        assert self._moments is not None
        d = self.n_features_in_
        upper, units = self._moments[HEAD:, :d], self._units[:d]
        explained = self._parts()[2] * self._components[:, -1]
        with one_blas_thread():
            G = upper.T @ upper if self._moments[FORM] == FACTOR else upper + np.triu(upper, 1).T
            left = G * units * units[:, None] - explained @ explained.T
        if freedom < 2 or np.trace(left) <= 0.0:
            return 2.0
        # The sample's tr Σ² is too large; this is Bai and Saranadasa's unbiased estimate.
        ratio = np.sum((left / np.trace(left)) ** 2) - 1.0 / freedom
        return 2.0 * min(ratio * freedom**2 / ((freedom - 1) * (freedom + 2)), 1.0)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags()
        return tags
