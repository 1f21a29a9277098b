"""The covariance of a fit, in the orthonormal coordinates of its `Design`."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from fastreg._special import special
from fastreg._summary.design import Design
from fastreg._summary.sample import Sample, coefficients, norms
from fastreg_kernels.sandwich import meat_side
from fastreg_kernels.scratch import Floats
from fastreg_kernels.triangular import cholesky

COV_TYPES = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC")

_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}
# A difference or an eigenvalue below this share of its kind's size is rounding.
_ROUNDING = 1e-10


class Covariance:
    """Target k's coefficients have covariance scale[k]² · root · S[k] · S[k]ᵀ · rootᵀ.

    `shape` is S, (targets, 1 + rank, 1 + rank), or None for the identity.
    """

    def __init__(self, design: Design, name: str, scale: Floats, shape: Floats | None) -> None:
        self.design, self.name, self.scale, self.shape = design, name, scale, shape

    def std_err(self, points: Floats) -> Floats:
        """Return (targets, m): the standard errors of m combinations given as coordinates."""
        if self.shape is None:
            return self.scale[:, None] * norms(points)
        with self.design.steady_blas(len(points)):
            pairs = zip(self.shape, self.scale, strict=True)
            return np.array([norms(points @ S, s) for S, s in pairs])

    @cached_property
    def f_statistic(self) -> Floats:
        """For each target, Wald's F for the hypothesis that every slope is zero."""
        design, rank = self.design, self.design.rank
        with design.steady_blas(len(self.scale)):
            fitted = design.factor @ design.sample.coef[:, 1:].T
            effects = (design.factor @ design.root[1:, 1:]).T @ fitted
        statistics = np.full(len(self.scale), np.nan)
        for k in np.flatnonzero(np.isfinite(self.scale) & (rank > 0)):
            effect, spanned = effects[:, k], rank
            if self.shape is not None:
                with design.steady_blas(rank):
                    effect, _, spanned, _ = scipy.linalg.lstsq(
                        self.shape[k, 1:], effect, _ROUNDING**0.5
                    )
            if spanned == rank:
                with np.errstate(all="ignore"):
                    statistics[k] = (np.hypot.reduce(effect) / self.scale[k]) ** 2 / rank
        return statistics


def _newey_west(design: Design, errors: Floats, lags: int) -> Floats:
    """Return one target's Σᵢⱼ max(0, 1 − |i − j| / (lags + 1)) eᵢ eⱼ zᵢ zⱼᵀ.

    That is the cross-product of the moving sums of lags + 1 scores, so its cost is not the lags'.
    """
    width = 1 + design.rank
    meat, recent = np.zeros((width, width)), np.zeros((lags + 1, width))
    for part, Z in design.blocks(least=lags):
        scores = np.vstack([recent, Z * errors[part, None]])
        running = scores.cumsum(axis=0)
        sums, recent = running[lags + 1 :] - running[: len(Z)], scores[len(Z) :]
        meat += sums.T @ sums
    last = recent[:0:-1].cumsum(axis=0)
    with design.steady_blas(lags):
        return (meat + last.T @ last) / (lags + 1)


def _roots(design: Design, meat: Floats) -> Floats:
    """Return for each target an S whose S Sᵀ is its meat, of which the upper triangle is given."""
    width, factors = 1 + design.rank, meat.copy()
    if not design.intercept:  # That coordinate is never used, and must not stop Cholesky.
        factors[:, 0, 0] = 1.0
    for k in range(len(meat)):
        if not cholesky(factors[k], width):
            with design.steady_blas():
                values, vectors = np.linalg.eigh(meat[k, :width, :width], "U")
            factors[k, :width, :width] = (vectors * np.sqrt(values.clip(0.0))).T
    return factors[:, :width, :width].transpose(0, 2, 1)


def of_least_squares(design: Design, cov_type: str, lags: int | None) -> Covariance:
    """Return the covariance of a least squares fit, whose scale is the residual standard error."""
    n, df, errors = design.sample.n, design.df_resid, design.sample.errors
    scale = norms(errors, df**-0.5 if df > 0 else math.nan)
    if cov_type == "classical" or df <= 0:
        return Covariance(design, cov_type, scale, None)
    units, width = np.where(scale > 0.0, scale, 1.0), 1 + design.rank
    meat = np.zeros((len(errors), *[meat_side(design.rank)] * 2))
    if cov_type == "HAC":
        lags = min(n - 1, int(4 * (n / 100) ** (2 / 9))) if lags is None else lags
        if lags >= n:
            raise ValueError(f"lags must be less than the {n} rows, not {lags}")
        for k, e in enumerate(errors):
            meat[k, :width, :width] = np.triu(_newey_west(design, e / units[k], lags))
        cov_type = f"Newey–West, {lags} lags"
    else:
        design.fill_meat(units, _LEVERAGE_POWERS.get(cov_type, 0), meat)
        if cov_type == "HC1":
            meat *= n / df
    return Covariance(design, cov_type, scale, _roots(design, meat))


def _hall_sheather(quantile: float, n: int) -> float:
    """Return the bandwidth for 95% intervals, halved until quantile ± it lies within (0, 1)."""
    x = special.ndtri(quantile)
    density = math.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    h = (special.ndtri(0.975) ** 2 * 1.5 * density**2 / (2 * x * x + 1) / n) ** (1 / 3)
    while not h < quantile < 1 - h:
        h /= 2
    return float(h)


def of_quantile(sample: Sample, model: Any) -> Covariance:
    """Return Hendricks and Koenker's sandwich, q(1 − q) H⁻¹ XᵀX H⁻¹ with H = Σ f x xᵀ.

    Each row's density f comes from the gap between fits at two nearby quantiles. Those have
    an intercept even if the model has none, or they could not move apart. A weight multiplies its
    row, as it does in the loss.

    About 2h / leverage rows like a given one lie between the two fits. With less than one, as in a
    small category, the fits may nearly meet there by chance, so f is held to the median row's.
    """
    q, w, intercept = float(model.quantile), sample.weights, bool(model.fit_intercept)
    squares = None if w is None else (w / w.max()) ** 2
    design = Design(Sample(sample.X, sample.y.T, squares, None, sample.coef), intercept)
    h = _hall_sheather(q, sample.n)
    low, high = (
        coefficients(type(model)(near).fit(sample.X, sample.y.T, w)) for near in (q - h, q + h)
    )
    gaps = design.sample.weigh(sample.residuals_of(np.zeros_like(sample.y), low - high))
    scale, first, width = np.abs(gaps).mean(axis=1), 1 - intercept, 1 + design.rank
    apart = gaps > (_ROUNDING * scale + design.sample.rounding / math.sqrt(sample.n))[:, None]
    densities = 2 * h * scale[:, None] / np.where(apart, gaps, np.inf)
    roots = design.sample.roots
    typical = np.median(densities * roots, axis=1)
    H, shape = np.zeros((2, len(gaps), width, width))
    for part, Z in design.blocks():
        lonely = np.einsum("ij,ij->i", Z, Z) > 2 * h
        for k, f in enumerate(densities[:, part]):
            np.minimum(f, typical[k] / roots[part], out=f, where=lonely)
            H[k] += Z.T @ (Z * f[:, None])
    with design.steady_blas(width):
        for k, block in enumerate(H[:, first:, first:]):
            if design.df_resid > 0 and np.linalg.matrix_rank(block, rtol=1e-12) == len(block):
                shape[k, first:, first:] = np.linalg.inv(block)
            else:
                scale[k] = np.nan
    return Covariance(design, "Hendricks–Koenker", scale * math.sqrt(q * (1 - q)), shape)
