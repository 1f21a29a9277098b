"""Compiling everything ahead of time, by making public calls that reach every kernel."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

import fastreg as fr
from fastreg._frames import Columns
from fastreg._inputs import check_training, rows_of
from fastreg_kernels.least_squares import ladder
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.moments import moments_shape
from fastreg_kernels.rls import relay
from fastreg_kernels.rls.stream import Record
from fastreg_kernels.scratch import NO_SCRATCH, Floats
from fastreg_kernels.simd import LANES


def _problem(n: int, d: int) -> tuple[Floats, Floats]:
    X = np.random.default_rng(0).standard_normal((n, d + 1))
    return X[:, 1:].copy(), X.sum(axis=1)


def _problems() -> Iterator[tuple[Any, Floats]]:
    """Yield one problem for each way that a fit can go."""
    X, y = _problem(60, 4)
    yield X, y
    yield Columns(list(X.T)), y  # As a data frame arrives.
    yield X, np.c_[y, y * y]
    yield X * 1e-170, y
    yield np.c_[X, X[:, 0] + 1e-8 * y * y], y
    yield np.c_[X, X[:, 0]], y
    yield np.c_[X, 100 * X[:, 0]], y
    X, y = _problem(8, 20)
    yield X, y
    yield X * np.geomspace(1, 1e120, 20), y
    yield np.r_[X, X], np.r_[y, -y]
    yield _problem(40, 20_000)
    yield _problem(300, 200)
    yield _problem(3000, 6)
    yield _problem(3000, 20)
    X, y = _problem(60_000, 6)  # Enough to be split between threads, and for LAD to sample.
    yield X, y
    yield np.asfortranarray(X), y
    yield np.c_[X, X[:, 0]], y
    yield np.c_[X, X[:, 0] + 1e-5 * y * y], y
    yield X.round(), y.round()


def _single(*models: Any) -> None:
    for model in models:
        for X, y in _problems():
            for weights in (None, np.arange(len(y)) % 3):
                model.fit(X, y, weights).predict(X)
        X, y = _problem(300, 4)
        for A, b in ((X, y), (X.astype(np.float32), np.c_[y, y * y])):
            str(model.fit(A, b).summary(A, b))
            if hasattr(model, "partial_fit"):
                model.partial_fit(A, b).partial_fit(A[:1], b[:1])
        with suppress(ValueError):
            model.fit(X * np.nan, y)


def _least_squares() -> None:
    _single(fr.LinearRegression(), fr.Ridge())
    for X, y in _problems():  # Larger fits climb each of these ways in Python.
        rows = rows_of(*check_training(X, y, None)[:3])
        n, d, t = rows.X.n, rows.X.d, rows.y.d
        moments = np.empty(moments_shape(n, d, t))
        ladder.fit(rows, Problem(0.0, True), True, moments, np.empty((t, 1 + d)), NO_SCRATCH)
    fr.LinearRegression().fit(_problem(40, 2)[0], np.eye(40))  # Many targets go their own way.
    X, y = _problem(20_000, 80)  # Too large to climb in one call, so Python splits each pass.
    for further in (X[:, 0], 100 * X[:, 0], X[:, 0] + 1e-8 * y * y):
        fr.LinearRegression().fit(np.c_[X, further], y)
    fr.LinearRegression().partial_fit(np.c_[X, X[:, 0] + 1e-5 * y * y], y)
    for _ in range(2):  # With an empty cache, the first time runs in Python.
        fr.LinearRegression().partial_fit(X[:2, :3], y[:2])
    for X, y in (_problem(60, 4), _problem(60_000, 6)):
        for cov_type in ("classical", "HC3", "HAC"):
            summary = fr.LinearRegression().fit(X, y).summary(X, y, cov_type=cov_type)
            str(summary.diagnostics), summary.interval(X), summary.r2


def _pls() -> None:
    _single(fr.PLSRegression(5))
    X, y = _problem(40, 20_000)
    for targets in (y, np.c_[y, y * y]):
        fr.PLSRegression().fit(np.asfortranarray(X), targets)


def _streams() -> None:
    X, y = _problem(20, 2)
    model = fr.RecursiveLeastSquares().fit(X, y)
    model.update(X[0], y[0]), model.predict_one(X[0]), model.coef_
    X, y = _problem(20, d := 4 * LANES)  # Long streams run in legs, if there are threads for them.
    state, nothing = model._fresh_state(d), Record(np.empty((0, 2)), np.empty((0, 0)))
    relay.run_lap(state, rows_of(X, y, None), nothing, relay.new_team(len(X), d, 2))


def _cross_validation() -> None:
    _single(fr.RidgeCV([0.1, 1.0]), fr.RidgeCV([0.1, 1.0], cv=2))
    with warnings.catch_warnings():  # Filters hold for every thread, so this one is narrow.
        warnings.filterwarnings("ignore", module=__name__)
        _single(fr.PLSRegressionCV(5, cv=2))
    X, y = _problem(60, 40)
    for A in X, X * np.geomspace(1, 1e-3, 40):  # From the products, and from their factor.
        fr.RidgeCV([1e-9]).fit(A, y)


def _many() -> None:
    X, y = _problem(96, 2)
    X[:24, 1], y[30], groups = X[:24, 0], np.nan, np.arange(96) % 4
    kinds = fr.LinearRegression, fr.RecursiveLeastSquares, fr.PLSRegression, fr.LADRegression
    for model in (kind() for kind in kinds):
        fr.fit_batch(model, X.reshape(4, 24, 2), y.reshape(4, 24), stats=True).predict(
            X.reshape(4, 24, 2)
        )
        fr.fit_groups(model, X, y, groups, stats=True).predict(X, groups)
        fr.fit_rolling(model, X, y, 12, groups=groups, stats=True).predict(X, lag=1)
        fr.fit_rolling(model, X, y, 12.0, times=np.arange(96.0), half_life=5.0)
        fr.fit_rolling(model, X, y, 12, times=np.arange(96))
    fr.fit_groups(fr.LinearRegression(), X, y, groups / 2)
    for scale in (1.0, 1e-170):  # Side by side in double-double, and then one by one.
        fr.fit_groups(fr.LinearRegression(), scale * X[:, [0, 0]], y, np.arange(96) % 16)
    fr.fit_batch(fr.LinearRegression(), *_problem(3000, 2))
    fr.fit_groups(fr.LinearRegression(), *_problem(600, LANES), np.arange(600) % 2)
    fr.fit_rolling(fr.LinearRegression(), X[:, [0, 0]], y, 12)
    fr.fit_rolling(fr.LinearRegression(), *_problem(120, 30), 80)


_STEPS: dict[str, Callable[[], None]] = {
    "least squares and ridge": _least_squares,
    "recursive least squares": _streams,
    "partial least squares": _pls,
    "least absolute deviations": lambda: _single(fr.LADRegression()),
    "cross-validation": _cross_validation,
    "many fits": _many,
}


def warmup() -> None:
    """Compile every kernel now, or load it from the cache, so that no later call waits for that.

    This covers all dtypes and layouts, and all of fastreg but `fastreg.embed`. On a terminal, it
    reports its progress to standard error.
    """
    for number, (name, step) in enumerate(_STEPS.items(), 1):
        if sys.stderr and sys.stderr.isatty():
            print(f"fastreg: preparing {name} ({number} of {len(_STEPS)})", file=sys.stderr)
        step()
