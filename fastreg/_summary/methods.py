"""What may be inferred from each kind of model, and whether rows are the ones it was fitted on."""

from typing import Any

import numpy as np

import fastreg as fr
from fastreg._inputs import Array, Table, check_same_places, check_training, target_names
from fastreg._least_squares import LinearRegression, Ridge
from fastreg._settings import check_count
from fastreg._summary import covariance
from fastreg._summary.design import Design
from fastreg._summary.results import Summary
from fastreg._summary.sample import Sample, coefficients, norms
from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE
from fastreg_kernels.least_squares.one_pass import has_lost_column
from fastreg_kernels.moments import COUNT, OFFSET, SQUARES, WEIGHT
from fastreg_kernels.rls import state as stream
from fastreg_kernels.scratch import Floats

# Two passes over the same rows agree to this share, whatever their order, chunks or precision.
_SAME = 1e-6
# The accuracy promised for a fit, with a margin, as a multiple of the sample's rounding.
_FIT_ERROR = 1e4

_OTHER_ROWS = (
    "These are not the rows and weights that the model was fitted on, with its present settings. "
    "Standard errors and diagnostics hold only there, so this gives the metrics alone."
)
_NO_P_VALUES = "No p-values: {}, so the usual tests and intervals would not hold."


def _is_plain_stream(model: Any) -> bool:
    forgets = model.forgetting != 1.0 or model.half_life not in (None, np.inf)
    return not forgets and model.alpha == 0.0


def _twin(model: Any) -> Any:
    """Return the plainest unfitted model that gives the same fit on the same rows."""
    if type(model) is LinearRegression:
        return LinearRegression(fit_intercept=model.fit_intercept)
    if hasattr(model, "n_components_"):
        return fr.PLSRegression(max(model.n_components_, 1), scale=model.scale)
    if hasattr(model, "quantile") or (hasattr(model, "forgetting") and not _is_plain_stream(model)):
        return type(model)(**model.get_params())
    if alpha := getattr(model, "alpha_", getattr(model, "alpha", 0.0)):
        return Ridge(alpha, fit_intercept=model.fit_intercept)
    return LinearRegression(fit_intercept=model.fit_intercept)


def _same_moments(old: Floats, new: Floats, sample: Sample) -> bool:
    """Tell whether old moments have the count, weight, means and spreads of the sample's new ones.

    The old count may leave out rows of zero weight.
    """
    if old.tobytes() == new.tobytes():
        return True
    if has_lost_column(new, sample.coef[:, 1:]):
        return sample.n <= old[COUNT] <= sample.X.shape[0]
    weights = [m[WEIGHT] / m[WEIGHT_SCALE] for m in (old, new)]
    means = [(m[ORIGIN] + m[OFFSET]) / m[SCALE] for m in (old, new)]
    spreads = [np.sqrt(m[SQUARES] / m[WEIGHT]) / m[SCALE] for m in (old, new)]
    gaps = np.abs(means[0] - means[1]) + np.abs(spreads[0] - spreads[1])
    return bool(
        sample.n <= old[COUNT] <= sample.X.shape[0]
        and abs(weights[0] - weights[1]) <= _SAME * weights[0]
        and (gaps <= _SAME * spreads[0] + _SAME**2 * np.abs(means[0])).all()
    )


def _totals(model: Any) -> Any:
    """Return the count and the weight of the rows, for a model that keeps them but no moments."""
    if hasattr(model, "forgetting"):
        return np.ravel(model.state_)[[stream.MEMORY, stream.WEIGHT]].tolist()
    return getattr(model, "_totals", None)


def _was_fitted_on(model: Any, twin: Any, sample: Sample) -> bool:
    """Tell whether what the model remembers of its rows, and its fit, are those of the twin."""
    old, new = getattr(model, "_moments", None), getattr(twin, "_moments", None)
    if old is not None and new is not None:
        if not _same_moments(old, new, sample):
            return False
    elif (totals := _totals(model)) is not None:
        rows, w = sample.X.shape[0], sample.weights
        given = _totals(twin) or (rows, rows if w is None else w.sum())
        if not np.allclose(totals, given, rtol=_SAME**1.5, atol=0.0):
            return False
    if model.coef_.tobytes() == twin.coef_.tobytes():
        same = model.intercept_ == twin.intercept_
        if same is np.True_ or np.all(same):
            return True
    errors = sample.weigh(sample.residuals_of(sample.y, coefficients(twin)))
    if hasattr(model, "quantile"):  # Its optimum need not be unique, but its loss is.
        ours, best = (
            np.einsum("ij,j->i", e * (model.quantile - (e < 0)), sample.roots)
            for e in (sample.errors, errors)
        )
        return bool((ours <= best * (1 + _SAME**1.5) + sample.rounding * sample.root_weight).all())
    slack = _FIT_ERROR * sample.rounding
    return bool((norms(errors - sample.errors) <= _SAME * norms(errors) + slack).all())


def _check_options(model: Any, twin: Any, cov_type: Any, lags: Any) -> None:
    if not isinstance(cov_type, str) or cov_type not in covariance.COV_TYPES:
        raise ValueError(f"cov_type must be one of {covariance.COV_TYPES}, not {cov_type!r}")
    if cov_type != "classical" and type(twin) is not LinearRegression:
        raise ValueError(f"cov_type={cov_type!r} is for least squares, not for {model!r}")
    if lags is not None:
        check_count("lags", lags, least=0)
        if cov_type != "HAC":
            raise ValueError(f"lags is for cov_type='HAC', not for {cov_type!r}")


def _refit(twin: Any, X: Table, y: Table, w: Array | None) -> bool:
    """Fit the twin, and tell whether it accepts these rows, as it did the training rows."""
    try:
        twin.fit(X, y, w)
    except ValueError:
        return False
    return True


def summarise(
    model: Any, X: Any, y: Any, sample_weight: Any, cov_type: Any, lags: Any, sure: bool = False
) -> Summary:
    """See `Model.summary`. A caller that is `sure` of the training rows is spared a second fit."""
    model._check_fitted()
    twin = _twin(model)
    _check_options(model, twin, cov_type, lags)
    given = X
    X, y, w, names = check_training(X, y, sample_weight)
    model._check_columns(X.shape[1], names)
    check_same_places(model._targets, target_names(y))
    sample = Sample(X, y, w, names, coefficients(model))
    summary = Summary(model, sample, names, given)
    if not (sure or (_refit(twin, X, y, w) and _was_fitted_on(model, twin, sample))):
        summary.on_training_rows, summary._reason = False, _OTHER_ROWS
    elif type(twin) is LinearRegression:
        fit = twin if not sure else model if type(model) is LinearRegression else None
        design = Design(sample, summary._intercept, fit)
        summary._covariance = covariance.of_least_squares(design, cov_type, lags)
        summary._least_squares = True
    elif hasattr(twin, "quantile"):
        summary._covariance = covariance.of_quantile(sample, twin)
    elif type(twin) is Ridge:
        summary.effective_df = summary._design.effective_df(float(twin.alpha))
        summary._reason = _NO_P_VALUES.format("the penalty shrinks the estimates on purpose")
    elif hasattr(twin, "forgetting"):
        summary._reason = _NO_P_VALUES.format("this fit forgets old rows or is penalised")
    else:
        summary._reason = _NO_P_VALUES.format("the components are chosen by looking at y")
    return summary
