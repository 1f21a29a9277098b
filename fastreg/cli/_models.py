"""From options to a model, with the settings that were not given cross-validated."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import fastreg as fr
from fastreg.cli._dataset import Rows
from fastreg.cli._options import Method, Settings
from fastreg.cli._terminal import counted

FOLDS = 10
_FEWEST_ROWS_TO_TUNE = 3


def check_settings(settings: Settings) -> None:
    """Refuse an option that the method would ignore, or that is out of range."""
    method = settings.method
    for option, given, methods in [
        ("--alpha", settings.alpha is not None, ("ridge", "rls")),
        ("--components", settings.components is not None, ("pls",)),
        ("--no-scale", not settings.scale, ("pls",)),
        ("--quantile", settings.quantile is not None, ("lad",)),
        ("--forgetting", settings.forgetting is not None, ("rls",)),
        ("--cov-type", settings.cov_type != "classical", ("ols",)),
        ("--no-intercept", not settings.intercept, ("ols", "ridge", "rls", "lad")),
    ]:
        if given and method not in methods:
            raise ValueError(f"{option} is for --method {' or '.join(methods)}, not {method}")
    for option, share in [("--quantile", settings.quantile), ("--test-size", settings.test_size)]:
        if share is not None and not 0 < share < 1:
            raise ValueError(f"{option} must be above 0 and below 1, not {share:g}")
    if settings.forgetting is not None and not 0 < settings.forgetting <= 1:
        raise ValueError(f"--forgetting must be above 0 and at most 1, not {settings.forgetting:g}")
    if settings.alpha is not None and not 0 <= settings.alpha < np.inf:
        raise ValueError(f"--alpha must be finite and at least 0, not {settings.alpha:g}")


def needs_tuning(settings: Settings) -> bool:
    return (settings.method == Method.ridge and settings.alpha is None) or (
        settings.method == Method.pls and settings.components is None
    )


def tuned(settings: Settings, rows: Rows) -> Settings:
    """Return the settings with alpha or the component count chosen on these rows."""
    ridge = settings.method == Method.ridge
    if len(rows.y) < _FEWEST_ROWS_TO_TUNE:
        option = "--alpha" if ridge else "--components"
        raise ValueError(f"cannot cross-validate on {counted(len(rows.y), 'row')}; give {option}")
    folds = _shuffled_folds(len(rows.y), settings.seed)
    if ridge:
        alpha = fr.RidgeCV(fit_intercept=settings.intercept, cv=folds).fit(*rows).alpha_
        return settings._replace(alpha=float(alpha))
    search = fr.PLSRegressionCV(scale=settings.scale, cv=folds).fit(*rows)
    return settings._replace(components=max(int(search.n_components_), 1))


def _shuffled_folds(n: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    fold = np.random.default_rng(seed).permutation((np.arange(n) % FOLDS).astype(np.uint8))
    for k in range(min(FOLDS, n)):
        yield fold != k, fold == k


def model_for(settings: Settings) -> Any:
    intercept = settings.intercept
    match settings.method:
        case Method.ols:
            return fr.LinearRegression(fit_intercept=intercept)
        case Method.ridge:
            return fr.Ridge(settings.alpha or 0.0, fit_intercept=intercept)
        case Method.rls:
            return fr.RecursiveLeastSquares(
                settings.forgetting or 1.0, alpha=settings.alpha or 0.0, fit_intercept=intercept
            )
        case Method.pls:
            return fr.PLSRegression(settings.components or 1, scale=settings.scale)
        case Method.lad:
            return fr.LADRegression(settings.quantile or 0.5, fit_intercept=intercept)
