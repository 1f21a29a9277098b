"""fastreg's entry for each call."""

import json
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import fastreg as fr
from asv_bench.data import CHUNK_ROWS, Data, Entry, coefficients, joined, with_ones
from asv_bench.workloads import Workload

NAME = "fastreg"


def python(*arguments: Any, env: dict[str, str] | None = None) -> Any:
    """Run a new interpreter, and return the JSON that it prints."""
    command = [sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, env=env)
    if finished.returncode:
        raise RuntimeError(finished.stderr)
    return json.loads(finished.stdout)


def first_fit(module: str, data: Data) -> Entry:
    """Start a process that imports `LinearRegression` from a module and fits it."""
    script = (
        f"import sys, numpy; from {module} import LinearRegression\n"
        "data = numpy.load(sys.argv[1]); model = LinearRegression().fit(data['X'], data['y'])\n"
        "print([float(model.intercept_), *model.coef_.tolist()])"
    )
    path = data.npz
    return Entry(lambda: python("-c", script, path), np.array)


def maker(work: Workload) -> Callable[[], Any]:
    """Return a function that makes the workload's model."""
    return {
        "ols": lambda: fr.LinearRegression(),
        "ridge": lambda: fr.Ridge(work.alpha),
        "rls": lambda: fr.RecursiveLeastSquares(),
        "pls": lambda: fr.PLSRegression(work.components),
        "lad": lambda: fr.LADRegression(),
    }[work.model]


def fit(data: Data) -> Entry:
    make, (X, y), w = maker(data.work), data.given, data.w
    return Entry(lambda: make().fit(X, y, w), coefficients)


def predicting(model: Any, data: Data) -> Entry:
    X = data.given[0][:1] if data.work.call == "predict_row" else data.given[0]
    return Entry(lambda: model.predict(X), np.asarray)


def _predict(data: Data) -> Entry:
    return predicting(fit(data).run(), data)


def scoring(model: Any, data: Data) -> Entry:
    (X, y), w = data.given, data.w
    return Entry(lambda: model.score(X, y, w), lambda r2: 1 - r2)


def transforming(transform: Callable[[Any], Any], data: Data) -> Entry:
    """Scores have no fixed sign or size, so the answer is the fit of y to them."""

    def fitted(scores: Any) -> np.ndarray:
        design = with_ones(np.asarray(scores, float))
        return design @ np.linalg.lstsq(design, data.y)[0]

    X = data.given[0]
    return Entry(lambda: transform(X), fitted)


def streaming(
    update: Callable[[Any, Any], Any], X: Any, y: Any, answer: Callable[[], Any]
) -> Entry:
    """Feed rows one by one. Each run feeds them again, which leaves the right answer as it is."""
    rows = list(zip(X, y, strict=True))

    def run() -> None:
        for x, target in rows:
            update(x, target)

    return Entry(run, lambda _: answer())


def _update(data: Data) -> Entry:
    model = fr.RecursiveLeastSquares()
    return streaming(model.update, data.given[0], data.y.tolist(), lambda: coefficients(model))


def _filter(data: Data) -> Entry:
    def run() -> Any:
        model = fr.RecursiveLeastSquares()
        model.filter(*data.given, return_coef="path" in data.work.traits)
        return model

    return Entry(run, coefficients)


def _cv(data: Data) -> Entry:
    work = data.work
    if work.model == "ridge":
        model = fr.RidgeCV(work.alphas)
    else:
        model = fr.PLSRegressionCV(work.components, cv=work.folds or None)
    return Entry(lambda: model.fit(*data.given), lambda model: model.cv_errors_.min())


def _many(function: Any, data: Data, *arguments: Any, **options: Any) -> Entry:
    model, stats = maker(data.work)(), "stats" in data.work.traits
    return Entry(
        lambda: function(model, *arguments, stats=stats, **options),
        lambda fits: joined(fits.intercept, fits.coef)[data.checked],
    )


def _batch(data: Data) -> Entry:
    X, y = map(data.stacked, data.given)
    return _many(fr.fit_batch, data, X, y, sample_weight=data.stacked(data.w))


def _groups(data: Data) -> Entry:
    return _many(fr.fit_groups, data, *data.given, data.groups, sample_weight=data.w)


def _rolling(data: Data) -> Entry:
    return _many(fr.fit_rolling, data, *data.given, window=data.work.window, sample_weight=data.w)


def _summary(data: Data) -> Entry:
    fitted = fit(data).run
    return Entry(lambda: fitted().summary(*data.given, data.w).std_err, np.asarray)


def _chunks(data: Data) -> Entry:
    make, (X, y) = maker(data.work), data.given
    chunks = [(X[i : i + CHUNK_ROWS], y[i : i + CHUNK_ROWS]) for i in range(0, len(y), CHUNK_ROWS)]

    def run() -> np.ndarray:
        model = make()
        for chunk in chunks:
            model.partial_fit(*chunk)
        return coefficients(model)

    return Entry(run, np.asarray)


def _embed(data: Data) -> Entry:
    work, out = data.work, np.empty(1 + data.work.d)
    name, *setting = {
        "ols": ("least_squares",),
        "ridge": ("ridge", work.alpha),
        "pls": ("pls", work.components),
        "lad": ("lad", 0.5),
    }[work.model]
    kernel, scratch = getattr(fr.embed, name), getattr(fr.embed, f"{name}_scratch")(work.n, work.d)
    return Entry(lambda: kernel(*data.given, *setting, out, scratch), lambda _: out)


def _dask(data: Data) -> Entry:
    make, X, y = maker(data.work), data.on_cluster(data.X), data.on_cluster(data.y)
    return Entry(lambda: fr.dask.fit(make(), X, y), coefficients)


def _command(data: Data) -> Entry:
    arguments = ("-m", "fastreg", "fit", data.csv, "--target", "y", "--json")
    return Entry(
        lambda: python(*arguments),
        lambda result: joined(result["intercept"], list(result["coef"].values())),
    )


_ENTRIES = {
    "fit": fit,
    "predict": _predict,
    "predict_row": _predict,
    "score": lambda data: scoring(fit(data).run(), data),
    "transform": lambda data: transforming(fit(data).run().transform, data),
    "update": _update,
    "filter": _filter,
    "cv": _cv,
    "batch": _batch,
    "groups": _groups,
    "rolling": _rolling,
    "summary": _summary,
    "chunks": _chunks,
    "embed": _embed,
    "dask": _dask,
    "command": _command,
    "start": lambda data: first_fit("fastreg", data),
}


def enter(data: Data) -> Entry:
    return _ENTRIES[data.work.call](data)
