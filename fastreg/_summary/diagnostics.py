"""Checks of the five assumptions behind least squares, and of each row's influence."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastreg._document import Document, Printable, number, p_value, plain
from fastreg._least_squares import LinearRegression
from fastreg._special import special
from fastreg._summary.design import Design
from fastreg._summary.sample import Sample, norms
from fastreg.metrics import r2
from fastreg_kernels.sandwich import FULL_LEVERAGE
from fastreg_kernels.scratch import Floats

# With four tests, clean data then raises a false alarm about once in 25 fits.
_ALARM = 0.01
_LARGE_VIF = 10.0
# What is left of a power of the fitted values below this share of it lies in the span of X.
_IN_SPAN = 1e-7
_MOST_NAMED = 8


class Check(NamedTuple):
    """One assumption: the test's name and figure, and what they mean in plain words."""

    test: str
    statistic: float
    p: float
    flagged: bool
    message: str


def _check(test: str, statistic: float, p: float, fine: str, fault: str) -> Check:
    if math.isnan(p):
        return Check(test, math.nan, math.nan, False, "These rows leave nothing to test it on.")
    return Check(test, float(statistic), float(p), bool(p < _ALARM), fault if p < _ALARM else fine)


def _fitted_powers(sample: Sample, target: int, centre: bool) -> Floats:
    """Return √w times the squares and cubes of the fitted values, shifted and scaled."""
    fitted = (sample.y[target] - sample.residuals[target])[sample.kept]
    shifted = fitted - fitted.mean() * centre
    f = shifted / (np.abs(shifted).max() or 1.0)
    return np.array([f * f, f * f * f]) * sample.roots


def _linearity(design: Design, weighted: Floats, effects: Floats) -> Check:
    """Ramsey's RESET: the F test of adding the squares and cubes of the fitted values to X.

    `weighted` holds those two and the errors, and `effects` their products with Z.
    """
    sample, statistic, p = design.sample, math.nan, math.nan
    if design.rank and weighted.any(axis=1).all():
        columns = sample.on_all_rows(weighted / sample.roots)
        left = sample.weigh(sample.residuals_of(columns, effects @ design.root.T))
        powers = left[:2] / norms(weighted[:2])[:, None]
        _, singular, directions = np.linalg.svd(powers, full_matrices=False)
        added = directions[singular > _IN_SPAN]
        if len(added) and (df := design.df_resid - len(added)) > 0:
            gains = added @ left[2]
            rest = left[2] - gains @ added
            with np.errstate(divide="ignore", invalid="ignore"):
                statistic = (gains @ gains / len(added)) / (rest @ rest / df)
            p = special.fdtrc(len(added), df, statistic)
    return _check(
        "RESET",
        statistic,
        p,
        "No sign of a curve that the fit misses.",
        "The residuals curve with the fitted values. Transform y, or add powers or products of "
        "columns.",
    )


def _normality(e: Floats) -> Check:
    """Jarque and Bera's test of the skewness and kurtosis."""
    centred = e - e.mean()
    squares = centred * centred
    variance = squares.mean() or math.nan
    skewness = (squares * centred).mean() / variance**1.5
    excess = (squares * squares).mean() / variance**2 - 3.0
    statistic = len(e) / 6.0 * (skewness**2 + excess**2 / 4.0)
    shape = "skewed" if skewness**2 > excess**2 / 4 else "heavy-tailed" if excess > 0 else "flat"
    advice = "; LAD resists outliers" if excess > 0 else ""
    return _check(
        "Jarque–Bera",
        statistic,
        math.exp(-statistic / 2.0),
        "The residuals are consistent with a normal distribution.",
        f"The residuals are {shape}, not normal. Prediction intervals will be off{advice}.",
    )


def _collinearity(vif: Floats, condition: float, columns: list[str]) -> Check:
    tangled = [columns[j] for j in np.argsort(-vif, kind="stable") if vif[j] > _LARGE_VIF]
    more = f" and {len(tangled) - _MOST_NAMED:,} more" if len(tangled) > _MOST_NAMED else ""
    message = (
        f"The other columns nearly determine {', '.join(tangled[:_MOST_NAMED])}{more}, so least "
        "squares cannot separate their effects well. Drop some, or use ridge or PLS."
        if tangled
        else "No column is close to a combination of the others."
    )
    message += f" The condition number is {number(condition, 3)}."
    return Check("largest VIF", float(vif.max()), math.nan, bool(tangled), message)


def _autocorrelation(design: Design, e: Floats, roughness: float) -> Check:
    """Durbin and Watson's test, taken as normal about its exact mean.

    `roughness` is the sum of the squared differences between successive rows of Z.
    """
    statistic = p = math.nan
    if e.any() and design.df_resid > 1:
        statistic = float(np.square(np.diff(e)).sum() / (e @ e))
        mean = (2.0 * (len(e) - 1) - roughness) / design.df_resid
        p = 2.0 * special.ndtr(-abs(statistic - mean) * math.sqrt(design.df_resid + 2) / 2.0)
    return _check(
        "Durbin–Watson",
        statistic,
        p,
        "Neighbouring residuals look independent.",
        "Neighbouring residuals are correlated. If the rows are in time order, use Newey–West "
        "(HAC) standard errors.",
    )


def _constant_variance(e: Floats, explained: float, rank: int) -> Check:
    """Breusch and Pagan's test in Koenker's form: n R² of the squared residuals on X.

    `explained` is that R², and `rank` that of the centred X.
    """
    statistic = p = math.nan
    if np.ptp(np.abs(e)) > _IN_SPAN and 0 < rank < len(e) - 1:
        statistic = max(0.0, len(e) * explained)
        p = special.chdtrc(rank, statistic)
    return _check(
        "Breusch–Pagan",
        statistic,
        p,
        "The spread of the residuals does not follow the columns.",
        "The spread of the residuals changes with the columns. Use weights, or robust (HC3) "
        "standard errors.",
    )


def _explain_squares(sample: Sample, errors: Floats) -> tuple[Floats, int]:
    """Return the R² of each target's squared errors on [1 X], and the rank of the centred X."""
    squares, kept = sample.on_all_rows(errors * errors).T, sample.on_all_rows(np.ones(sample.n))
    fit = LinearRegression().fit(sample.X, squares, kept)
    return r2(squares, fit.predict(sample.X), kept, per_target=True), fit.rank_


def _cooks_distance(design: Design, e: Floats, h: Floats, least_squares: bool) -> Floats:
    sample = design.sample
    if not (least_squares and e.any() and design.df_resid < sample.n):
        return np.full(sample.X.shape[0], np.nan)
    slack = np.where(1.0 - h > FULL_LEVERAGE, 1.0 - h, np.nan)
    share = design.df_resid / (sample.n - design.df_resid)
    return sample.on_all_rows(share * h * (e / slack) ** 2)


@dataclass(repr=False, eq=False)
class Diagnostics(Printable):
    """Checks of one target's weighted residuals, √w · r.

    Attributes
    ----------
    linearity, normality, collinearity, autocorrelation, constant_variance : Check
        Each has `test`, `statistic`, `p`, `flagged` and `message`. A test is flagged at p < 0.01,
        and collinearity at a VIF above 10.
    vif : ndarray, (features,)
        Each column's variance inflation factor; infinite if its slope is not identified.
    condition_number : float
        Of X with its columns centred, if there is an intercept, and scaled to unit length.
    leverage : ndarray, (rows,)
        The diagonal of the least squares hat matrix.
    cooks_distance : ndarray, (rows,)
        NaN unless the model is least squares.
    """

    linearity: Check
    normality: Check
    collinearity: Check
    autocorrelation: Check
    constant_variance: Check
    vif: Floats
    condition_number: float
    leverage: Floats
    cooks_distance: Floats

    @property
    def checks(self) -> dict[str, Check]:
        """The five checks by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Check)}

    def to_dict(self) -> dict[str, Any]:
        """Return all but the figures for each row as JSON data."""
        checks: dict[str, Any] = {name: check._asdict() for name, check in self.checks.items()}
        return plain(checks | {"vif": self.vif, "condition_number": self.condition_number})

    def _document(self, row_labels: Any = None) -> Document:
        parts: Document = []
        for name, check in self.checks.items():
            figure = "" if math.isnan(check.statistic) else f" {number(check.statistic, 3)}"
            figure += "" if math.isnan(check.p) else f", p {p_value(check.p)}"
            verdict = "CHECK" if check.flagged else "ok" if figure else "untested"
            title = name.replace("_", " ").capitalize()
            parts += [f"{title}: {verdict} ({check.test}{figure})", f"  {check.message}"]
        if (self.cooks_distance > 0.0).any():
            row = int(np.nanargmax(self.cooks_distance))
            label = f", counting from 0: {row}" if row_labels is None else f": {row_labels[row]}"
            parts.append(
                f"Most influential row{label} (Cook's distance "
                f"{number(self.cooks_distance[row], 3)}, leverage {number(self.leverage[row], 3)})"
            )
        return parts


def diagnose(design: Design, columns: list[str], least_squares: bool) -> list[Diagnostics]:
    """Return each target's checks. What depends on X alone is found once."""
    sample = design.sample
    errors = sample.errors
    if not least_squares:  # A quantile's residuals have a mean, which would pass for correlation.
        ones = sample.roots / sample.root_weight
        with design.steady_blas():
            errors = errors - np.outer(errors @ ones, ones)
    sizes = norms(errors)
    errors = errors / np.where(sizes > sample.rounding, sizes, np.inf)[:, None]
    explained, centred_rank = _explain_squares(sample, errors)
    spans_ones = design.intercept or centred_rank < design.rank
    weighted = np.empty((len(errors), 3, sample.n))
    for k, e in enumerate(errors):
        weighted[k, :2], weighted[k, 2] = _fitted_powers(sample, k, spans_ones), e

    h, roughness, last = np.empty(sample.n), 0.0, None
    effects = np.zeros((len(errors), 3, 1 + design.rank))
    for part, Z in design.blocks():
        effects += weighted[..., part] @ Z
        steps = np.diff(Z, axis=0, prepend=Z[:1] if last is None else last)
        h[part], last = np.einsum("ij,ij->i", Z, Z), Z[-1:]
        roughness += np.einsum("ij,ij->", steps, steps)

    with design.steady_blas():
        vif = (design.column_norms * np.hypot.reduce(design.root[1:], axis=1)) ** 2
        vif[[j - 1 for j in design.unidentified if j]] = np.inf
        condition = math.inf
        if not design.unidentified:
            condition = float(np.linalg.cond(design.factor / design.column_norms))
        return [
            Diagnostics(
                linearity=_linearity(design, weighted[k], effects[k]),
                normality=_normality(e),
                collinearity=_collinearity(vif, condition, columns),
                autocorrelation=_autocorrelation(design, e, roughness),
                constant_variance=_constant_variance(e, explained[k], centred_rank),
                vif=vif.copy(),
                condition_number=condition,
                leverage=sample.on_all_rows(h),
                cooks_distance=_cooks_distance(design, e, h, least_squares),
            )
            for k, e in enumerate(errors)
        ]
