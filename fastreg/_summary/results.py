"""The `Summary` of a model on some rows."""

from functools import cached_property
from typing import Any

import numpy as np

from fastreg._differences import Means, unexplained
from fastreg._document import Document, Printable, plain
from fastreg._frames import check_same_order
from fastreg._inputs import Names, check_features, check_finite, check_weights
from fastreg._model import linear_map
from fastreg._settings import check_number
from fastreg._special import special
from fastreg._summary.covariance import Covariance
from fastreg._summary.design import Design
from fastreg._summary.diagnostics import diagnose
from fastreg._summary.sample import Sample, norms
from fastreg._summary.text import describe
from fastreg._to_frame import library_of, make_frame
from fastreg_kernels.scratch import Floats

_COLUMNS = ("estimate", "std_err", "t", "p")
_FIGURES = ("mse", "rmse", "mae", "r2", "adj_r2")
_TESTS = ("sigma", "f_statistic", "f_p", "aic", "bic")


class Summary(Printable):
    """A model's estimates, its errors on some rows, and what may be inferred from them.

    With several targets, each array and figure gains a first axis of targets. What does not apply
    is NaN, and `notes` says why.

    Attributes
    ----------
    terms : list of str
        "intercept", if the model has one, then the columns.
    estimate, std_err, t, p : ndarray, (terms,)
        p is two-sided, from Student's t with `df_resid` degrees of freedom.
    n_rows : int
        The rows of positive weight.
    on_training_rows : bool
    mse, rmse, mae, r2, adj_r2 : float
        As in `fastreg.metrics`, except that least squares on its training rows counts its rank,
        and without an intercept measures y from zero, as R does.
    sigma, f_statistic, f_p, aic, bic : float
        For least squares: the residual standard error, the test that all slopes are zero, and the
        information criteria, which count the coefficients but not σ.
    effective_df : float
        For ridge: Σ s² / (s² + α) over the singular values of the centred √w X.
    diagnostics : Diagnostics or None
        Computed when first asked for, from X, which must not have changed meanwhile.
    notes : list of str
    """

    on_training_rows = True
    effective_df = np.nan
    _covariance: Covariance | None = None
    _least_squares = False
    _reason = ""

    def __init__(self, model: Any, sample: Sample, names: Names, given: Any) -> None:
        # A shallow copy holds the name, settings and columns still, whatever becomes of the model.
        self._model = object.__new__(type(model))
        self._model.__dict__ = model.__dict__.copy()
        self._sample, self._names, self.n_rows = sample, model._names or names, sample.n
        self._library = library_of(given) if names else None
        self._intercept = bool(getattr(model, "fit_intercept", True))
        self._targets = 0 if model.coef_.ndim == 1 else slice(None)
        self._terms = self._targets, slice(1 - self._intercept, None)

    @cached_property
    def _design(self) -> Design:
        if self._least_squares and self._covariance:
            return self._covariance.design
        return Design(self._sample, self._intercept)

    @cached_property
    def terms(self) -> list[str]:
        names = self._names or [f"x{j}" for j in range(self._sample.X.shape[1])]
        return ["intercept"] * self._intercept + [str(name) for name in names]

    @property
    def estimate(self) -> Floats:
        return self._sample.coef[self._terms].copy()

    @property
    def std_err(self) -> Floats:
        if self._covariance is None:
            return np.full_like(self.estimate, np.nan)
        design = self._covariance.design
        errors = self._covariance.std_err(design.root)
        if design.rank + 1 < len(design.root):
            errors[:, design.unidentified] = np.nan
        return errors[self._terms]

    @property
    def df_resid(self) -> float:
        return self._covariance.design.df_resid if self._covariance else np.nan

    @cached_property
    def t(self) -> Floats:
        with np.errstate(all="ignore"):
            return self.estimate / self.std_err

    @cached_property
    def p(self) -> Floats:
        return 2.0 * special.stdtr(self.df_resid, -np.abs(self.t))

    def _around(self, centre: Floats, std_err: Floats, level: float) -> Floats:
        tail = (1.0 - check_number("level", level, 0.0, 1.0, "()")) / 2.0
        margin = -special.stdtrit(self.df_resid, tail) * std_err
        return np.stack([centre - margin, centre + margin], axis=-1)

    def conf_int(self, level: float = 0.95) -> Floats:
        """Return the lower and upper confidence limit of each estimate, as (terms, 2)."""
        return self._around(self.estimate, self.std_err, level)

    def interval(
        self, X_new: Any, kind: str = "confidence", level: float = 0.95, sample_weight: Any = None
    ) -> Floats:
        """Return lower and upper limits for new rows, as (rows, 2) or (rows, targets, 2).

        They are NaN for a row whose prediction the training rows do not determine.

        Parameters
        ----------
        X_new : array-like or table, (rows, features)
        kind : "confidence" or "prediction"
            For the fitted value, or, with least squares, for one new observation.
        level : float
        sample_weight : array-like, (rows,), optional
            The new observations' precisions, for prediction intervals; 1 by default.
        """
        if kind not in ("confidence", "prediction"):
            raise ValueError(f"kind must be 'confidence' or 'prediction', not {kind!r}")
        if self._covariance is None:
            raise ValueError(f"this summary has no intervals. {self._reason}")
        if kind == "prediction" and not self._least_squares:
            raise ValueError("prediction intervals need least squares; fit two quantiles instead")
        check_same_order(X_new=X_new, sample_weight=sample_weight)
        X, names = check_features(X_new)
        self._model._check_columns(X.shape[1], names)
        coef, design = self._sample.coef, self._covariance.design
        centre = linear_map(X, names, coef[:, 1:], coef[:, 0])
        std_err = self._covariance.std_err(design.coordinates(X)).T
        std_err[~design.identifies(X)] = np.nan
        if kind == "prediction":
            w = np.asarray(
                check_weights(1.0 if sample_weight is None else sample_weight, len(centre))
            )
            check_finite(w, "sample_weight", signed=False)
            with np.errstate(divide="ignore"):
                std_err = np.hypot(
                    std_err, self._covariance.scale / np.sqrt(w, dtype=float)[:, None]
                )
        return self._around(centre, std_err, level)[:, self._targets]

    @cached_property
    def mse(self) -> Any:
        with np.errstate(over="ignore"):
            return self.rmse**2

    @cached_property
    def rmse(self) -> Any:
        return norms(self._sample.errors, 1.0 / self._sample.root_weight)[self._targets]

    @cached_property
    def _errors(self) -> Means:
        return self._sample.weighting.about(self._sample.residuals.T)

    @cached_property
    def mae(self) -> Any:
        return (self._errors.size * self._errors.unit)[self._targets]

    @property
    def _uncentred(self) -> bool:
        return self._least_squares and not self._intercept

    @cached_property
    def r2(self) -> Any:
        sample = self._sample
        if self._uncentred:
            total = norms(sample.weigh(sample.y))
            return (1.0 - (norms(sample.errors) / np.where(total, total, 1.0)) ** 2)[self._targets]
        rounding = np.spacing(np.abs(sample.weighting.heaviest_row(sample.y.T))) / 2
        share = unexplained(self._errors, sample.weighting.variance(sample.y.T), rounding)
        return 1.0 - share[self._targets]

    @property
    def adj_r2(self) -> Any:
        df = self.df_resid if self._least_squares else self.n_rows - self._sample.X.shape[1] - 1
        total = self.n_rows - (not self._uncentred)
        return 1.0 - (1.0 - self.r2) * (total / df if df > 0 else np.nan)

    def _of_least_squares(self, figure: str) -> Any:
        if self._least_squares:
            return getattr(self._covariance, figure)[self._targets]
        return np.full(len(self._sample.y), np.nan)[self._targets]

    @property
    def sigma(self) -> Any:
        return self._of_least_squares("scale")

    @property
    def f_statistic(self) -> Any:
        return self._of_least_squares("f_statistic")

    @property
    def f_p(self) -> Any:
        rank = self.n_rows - self.df_resid - self._intercept
        return special.fdtrc(rank, self.df_resid, self.f_statistic)

    def _criterion(self, price: float) -> Any:
        """Return −2 log L, for normal errors, plus a price for each coefficient."""
        n, df = self.n_rows, self.df_resid
        with np.errstate(divide="ignore"):
            log_variance = 2.0 * np.log(self.sigma) + np.log(df / n)
        deviance = n * (np.log(2 * np.pi) + 1.0 + log_variance)
        if self._sample.weights is not None:
            deviance -= 2.0 * np.log(self._sample.roots).sum()
        return deviance + price * (n - df)

    @property
    def aic(self) -> Any:
        return self._criterion(2.0)

    @property
    def bic(self) -> Any:
        return self._criterion(np.log(self.n_rows))

    @cached_property
    def diagnostics(self) -> Any:
        """The checks of the assumptions; a list of them for several targets."""
        if not self.on_training_rows:
            return None
        self._sample.check_unchanged()
        columns = self.terms[self._intercept :]
        return diagnose(self._design, columns, self._least_squares)[self._targets]

    @property
    def notes(self) -> list[str]:
        if self._covariance is None:
            return [self._reason]
        notes, design = [], self._covariance.design
        if design.unidentified:
            names = ", ".join(self.terms[j - 1 + self._intercept] for j in design.unidentified)
            notes.append(
                f"The data cannot identify the coefficients of {names}: those columns are "
                "constant or combinations of each other. Other estimates would fit as well."
            )
        if design.df_resid <= 0:
            notes.append("No standard errors: there are no more rows than coefficients.")
        elif np.isnan(self._covariance.scale).any():
            notes.append(
                "No standard errors: too many rows tie at this quantile, or a category is tiny."
            )
        elif (norms(self._sample.errors) <= self._sample.rounding).any():
            notes.append("The fit is exact, so its standard errors and tests measure rounding.")
        return notes

    def _columns(self) -> dict[str, Floats]:
        limits = self.conf_int()
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return columns | {"lower": limits[..., 0], "upper": limits[..., 1]}

    def to_frame(self) -> Any:
        """Return a table with a row for each term: estimate, std_err, t, p and 95% limits."""
        count = len(self._sample.y)
        labels: dict[str, Any] = {"term": self.terms * count}
        if self._targets != 0:
            labels = {"target": np.arange(count).repeat(len(self.terms))} | labels
        columns = {name: np.ravel(values) for name, values in self._columns().items()}
        return make_frame(labels | columns, self._library)

    def to_dict(self) -> dict[str, Any]:
        """Return all but the diagnostics as JSON data, with None for what is not finite."""
        names = (
            "n_rows",
            "on_training_rows",
            "terms",
            *_FIGURES,
            *_TESTS,
            "df_resid",
            "effective_df",
        )
        figures = {name: getattr(self, name) for name in names}
        cov_type = self._covariance and self._covariance.name
        return plain(figures | self._columns() | {"cov_type": cov_type, "notes": self.notes})

    def _document(self) -> Document:
        return describe(self)
