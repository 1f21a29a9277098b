"""Rows as a PLS model sees them: their scores, and their distances from the calibration."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg._components import Components, remembered
from fastreg._inputs import as_numbers, blocks, check_finite
from fastreg._model import linear_map
from fastreg._settings import check_number
from fastreg._to_frame import library_of, make_frame
from fastreg_kernels.moments import COUNT, FACTOR, FORM, HEAD, SQUARES, WEIGHT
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


class Latent(Components):
    """A model that maps rows to the space of its components, and back."""

    @remembered
    def _to_scores(self) -> tuple[Floats, Floats]:
        slopes = self._parts()[1].T / self.x_scale_
        return slopes, -np.sum(slopes * self.x_mean_, axis=1)

    @remembered
    def _from_scores(self) -> tuple[Floats, Floats]:
        return self._parts()[2] * self.x_scale_[:, None], self.x_mean_

    def transform(self, X: Any, y: Any = None) -> Any:
        """Return the scores, ``(X − x_mean_) / x_scale_ @ x_rotations_``. `y` is not used."""
        table, names = self._check_features(X)
        scores = linear_map(table, names, *self._to_scores())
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
        self._check_fitted()
        scores, _ = as_numbers(X, "X")
        if scores.ndim != 2 or scores.shape[1] != self.n_components_:
            raise ValueError(
                f"X must be scores of shape (rows, {self.n_components_}), not {scores.shape}"
            )
        return linear_map(scores, None, *self._from_scores())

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
            Z = block - mean
            Z /= scale
            T = linear_map(Z, None, R.T, 0.0)
            Z -= linear_map(T, None, P, 0.0)
            T /= deviations
            np.einsum("ij,ij->i", T, T, out=t2[start : start + len(Z)])
            np.einsum("ij,ij->i", Z, Z, out=q[start : start + len(Z)])
        t2_limit, q_limit = self._limits(level)
        return Distances(t2, q, t2_limit, float(q_limit * unit * unit))

    @remembered
    def _limits(self, level: float) -> tuple[float, float]:
        """Return the limit of T², from F, and of Q in standard units, from Box's scaled χ²."""
        from fastreg._special import special

        n, k, d = self._head[COUNT], self.n_components_, self.n_features_in_
        t2 = float(k * (n * n - 1) / (n * (n - k)) * special.fdtri(k, n - k, level)) if k else 0.0
        freedom = n - k - 1
        if freedom < 1:
            return t2, math.inf
        squares = np.sum((self._head[SQUARES] * self._units * self._units)[:d])
        unexplained = max(1.0 - self.x_variance_ratio_.sum(), _LEAST_UNEXPLAINED)
        expected = squares * unexplained * (n + k + 1) / freedom
        variation = self._variation if self._moments is None else self._normal_variation(freedom)
        # The error of the loadings adds to Q in step with a sample's leverage, which varies too.
        degrees = 2.0 / (max(variation, 2.0 / d) + 2.0 * k / n**2)
        return t2, expected * special.chdtri(degrees, 1.0 - level) / degrees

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
