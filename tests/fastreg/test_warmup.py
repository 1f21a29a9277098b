"""Run as a script, this warms up a fresh process, and prints each kernel that it needs later."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl

import fastreg as fr
from fastreg import _warmup
from fastreg_kernels.cache import KernelCache


def read_only(a):
    a = a.copy()
    a.flags.writeable = False
    return a


FORMS = [
    np.asfortranarray,
    read_only,
    lambda a: a[::-1].copy()[::-1],
    lambda a: a.astype("f4"),
    lambda a: (9 * a).astype("i2"),
    lambda a: a.astype(">f8"),
    lambda a: a.tolist(),
    lambda a: pd.DataFrame(a) if a.ndim == 2 else pd.Series(a),
    lambda a: pl.DataFrame(a) if a.ndim == 2 else pl.Series(a),
]
MODELS = [
    fr.LinearRegression(fit_intercept=False),
    fr.Ridge(3),
    fr.RecursiveLeastSquares(half_life=30, alpha=1),
    fr.PLSRegression(3, scale=False),
    fr.LADRegression(0.2, max_iter=10_000),
]
SEARCHES = [fr.RidgeCV(), fr.RidgeCV(cv=3), fr.PLSRegressionCV(3), fr.PLSRegressionCV(2, cv=None)]


def fit_and_use(model, X, y, w=None):
    model.fit(X, y, w).score(X, y)
    summary = model.summary(X, y, w)
    str(summary), str(summary.diagnostics)
    if hasattr(model, "distances"):
        model.distances(X), model.inverse_transform(model.transform(X)), model.coef_path_
        model.predict(X, n_components=1)
    if hasattr(model, "filter"):
        model.filter(X, y, w, return_coef=True), model.covariance_


def use_every_form(rng):
    X, Y = rng.standard_normal((45, 5)), rng.standard_normal((45, 3))
    labels, days = rng.choice(["a", "b"], 45), np.arange(45).astype("M8[D]")
    for form in FORMS:
        A, b, B, w = form(X), form(Y[:, 0]), form(Y), form(1 + abs(Y[:, 1]))
        for model in MODELS + SEARCHES:
            fit_and_use(model, A, b, w)
            fit_and_use(model, A, B)
            if hasattr(model, "partial_fit"):
                model.partial_fit(A, B, w)
        for model in MODELS:
            fr.fit_batch(model, A, B, w, stats=True).residuals(A, B)
            fr.fit_groups(model, A, B, labels, w, stats=True).predict(A, labels)
            fr.fit_groups(model, A, b, form(np.sign(Y[:, 2])))
            fr.fit_rolling(model, A, b, None, w, half_life=9).predict(A, lag=1)
            fr.fit_rolling(model, A, B, np.timedelta64(20, "D"), times=days, groups=labels)
        fr.LinearRegression().fit(A, b).summary(A, b, cov_type="HC1").interval(A)
        stream = fr.RecursiveLeastSquares().fit(A, b)
        stream.update(form(X[0]), 1), stream.predict_one(form(X[0]))
    fr.compare(X, Y[:, 0])


def use_every_shape(rng):
    for n, d in [(12, 300), (30, 3000), (500, 1), (3000, 40), (130_000, 3)]:
        X, y = rng.standard_normal((n, d)), rng.standard_t(2, n)
        nearly, exactly = np.c_[X, X[:, 0] + 1e-5 * y[::-1]], np.c_[X, X[:, :1]]
        for A in (X, nearly, exactly, X * 1e160):
            for model in [*MODELS[:2], *MODELS[3:], fr.RidgeCV([1, 9]), *SEARCHES[2:3]]:
                model.fit(A, y).predict(A)
            if d < n <= 500:
                SEARCHES[3].fit(A, y)
            if n > d:
                fr.LinearRegression().partial_fit(A, y).summary(A, y)
                fr.fit_groups(fr.Ridge(), A, y, np.arange(n) % 2, stats=True)


def use_every_route_of_many_fits(rng):
    X, y = rng.standard_normal((20, 30, 2))[..., [0, 1, 1]], rng.standard_normal((20, 30))
    for model in MODELS:
        fr.fit_batch(model, X, y, stats=True).predict(X)
    for n in 50, 3000:
        fr.fit_batch(MODELS[0], rng.standard_normal((n, 2)), rng.standard_normal((n, 4000)))
    X, y = rng.standard_normal((14_000, 700)), rng.standard_normal(14_000)
    fr.fit_batch(fr.PLSRegression(), X, y)


def test_nothing_compiles_after_warmup():
    late = subprocess.run([sys.executable, __file__], stdout=subprocess.PIPE, text=True, check=True)
    assert late.stdout.splitlines() == ["warm"]


def test_warmup_hides_its_own_warnings_and_no_others(monkeypatch):
    """A server may warm up on one thread while it works on others."""
    monkeypatch.setattr(_warmup, "_STEPS", {"": _warmup._cross_validation})
    problems = _warmup._problems

    def interleaved():
        warnings.warn("the host's own", stacklevel=1)
        return problems()

    monkeypatch.setattr(_warmup, "_problems", interleaved)
    with warnings.catch_warnings(record=True, action="always") as heard:
        fr.warmup()
    assert {str(warning.message) for warning in heard} == {"the host's own"}


if __name__ == "__main__":
    fr.warmup()
    print("warm")
    look_up = KernelCache.load_overload

    def report(cache, signature, context):
        print(cache._name, signature)
        return look_up(cache, signature, context)

    KernelCache.load_overload = report
    warnings.simplefilter("ignore")
    use_every_form(np.random.default_rng(1))
    use_every_shape(np.random.default_rng(2))
    use_every_route_of_many_fits(np.random.default_rng(3))
