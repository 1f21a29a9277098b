"""The one table of rivals. A library with several settings enters with each: its best counts."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from asv_bench import ours
from asv_bench.data import Data, Entry
from asv_bench.rivals import arrays, estimators, frames, quantreg
from asv_bench.workloads import MANY_FITS, Workload


class Rival(NamedTuple):
    name: str
    calls: tuple[str, ...]
    models: tuple[str, ...]
    enter: Callable[[Data], Entry]
    """Raises `ImportError` if the library is not installed."""
    features: tuple[str, ...] = ()
    """Which of weights, several targets, missing rows and statistics it supports."""
    intercept: bool = True

    def takes(self, work: Workload) -> bool:
        needs = {"weights", "missing", "stats"} & set(work.traits)
        needs |= {"targets"} if work.targets > 1 else set()
        return work.call in self.calls and work.model in self.models and needs <= set(self.features)


FIT = ("fit", "embed")
LOOP = (*FIT, *MANY_FITS)
OLS, RIDGE, RLS, PLS, LAD = ("ols",), ("ridge",), ("rls",), ("pls",), ("lad",)
LINEAR = OLS + RIDGE
BOTH = ("weights", "targets")


def _variants(library: str, settings: tuple, calls: tuple, models: tuple, enter: Callable, *rest):
    return (Rival(f"{library} {s}", calls, models, partial(enter, s), *rest) for s in settings)


RIVALS = (
    Rival("bare", FIT, LINEAR, arrays.bare, BOTH, intercept=False),
    Rival("stacked bare", ("batch",), LINEAR, arrays.stacked_bare, BOTH, intercept=False),
    Rival("stacked QR", ("batch",), OLS, arrays.stacked_qr, ("weights",), intercept=False),
    Rival("bare", ("predict",), OLS + PLS, arrays.product, BOTH),
    Rival("lstsq", FIT, OLS, arrays.lstsq, BOTH),
    Rival("dask lstsq", ("dask",), OLS, arrays.dask_lstsq),
    Rival("one fastreg fit", ("chunks",), LINEAR + PLS, ours.fit, ("targets",)),
    Rival("scikit-learn", FIT, OLS, partial(estimators.linear, "sklearn"), BOTH),
    Rival("scikit-learn cholesky", FIT, LINEAR, partial(estimators.ridge, "sklearn"), BOTH),
    Rival("scikit-learn", LOOP, PLS, estimators.sklearn_pls, ("targets",)),
    Rival("scikit-learn", LOOP, LAD, estimators.sklearn_lad, ("weights",)),
    Rival("scikit-learn", ("cv",), RIDGE, estimators.sklearn_ridge_cv, ("targets",)),
    Rival("scikit-learn", ("predict", "predict_row"), OLS + PLS, estimators.predict, BOTH),
    Rival("scikit-learn", ("score",), OLS, estimators.score, BOTH),
    Rival("scikit-learn", ("transform",), PLS, estimators.sklearn_transform),
    Rival("ikpls", ("transform",), PLS, estimators.ikpls_transform),
    Rival("scikit-learn", ("start",), OLS, partial(ours.first_fit, "sklearn.linear_model")),
    Rival("pandas and scikit-learn", ("command",), OLS, estimators.pandas_script),
    Rival("scikit-learn-intelex", FIT, OLS, partial(estimators.linear, "sklearnex"), BOTH),
    Rival("scikit-learn-intelex", FIT, RIDGE, partial(estimators.ridge, "sklearnex"), BOTH),
    *_variants("statsmodels", ("pinv", "qr"), (*FIT, "summary"), OLS, estimators.wls, ("weights",)),
    Rival("statsmodels", LOOP, LAD, estimators.quant_reg),
    Rival("statsmodels", ("rolling",), OLS, estimators.rolling_wls, ("weights",)),
    *_variants("ikpls", (1, 2), LOOP, PLS, estimators.ikpls, BOTH),
    *_variants("ikpls fast CV", (1, 2), ("cv",), PLS, estimators.ikpls_cv, ("targets",)),
    Rival("polars-ds NumPy", FIT, LINEAR, frames.ds_arrays),
    Rival("polars-ds", (*FIT, "groups"), OLS, frames.ds_fit, ("weights", "missing")),
    Rival("polars-ds", (*FIT, "groups"), RIDGE, frames.ds_fit, ("missing",)),
    Rival("polars-ds", ("groups",), OLS, frames.ds_fit, ("stats",)),
    Rival("polars-ds", ("rolling",), LINEAR, frames.ds_path),
    Rival("polars-ds", ("fit", "filter"), RLS, frames.ds_path),
    Rival("polars-ds", ("update",), RLS, frames.ds_online),
    Rival("polars-ols", (*FIT, "groups"), LINEAR, frames.ols_fit, ("weights", "missing")),
    Rival("polars-ols", ("rolling",), LINEAR, frames.ols_path, ("weights",)),
    Rival("polars-ols", ("fit", "filter"), RLS, frames.ols_path, ("weights",)),
    Rival("river", ("update",), RLS, estimators.river),
    Rival("padasip", ("update", "fit", "filter"), RLS, estimators.padasip),
    *_variants("R quantreg", ("br", "fn", "pfn"), LOOP, LAD, quantreg.enter, ("weights",)),
)


def rivals_of(work: Workload) -> dict[str, Rival]:
    return {rival.name: rival for rival in RIVALS if rival.takes(work)}
