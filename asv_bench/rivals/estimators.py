"""scikit-learn and its Intel extension, statsmodels, ikpls, river and padasip."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

import numpy as np

from asv_bench import ours
from asv_bench.data import Data, Entry, coefficients, joined, with_ones
from asv_bench.truth import fold_labels
from asv_bench.workloads import MANY_FITS

WEAK_PRIOR = 1e-7
"""The penalty with which a textbook RLS starts: it barely moves the answer, and is still stable."""


def _each(data: Data, fit: Callable[..., Any], answer: Any, convert: Any = np.asarray) -> Entry:
    """Call fit(convert(X), y, w) once, or in a loop over the members of many fits."""
    work, features, y, w = data.work, data.feed(lambda X, _: convert(X)), data.given[1], data.w
    if work.call not in MANY_FITS:
        return Entry(lambda: fit(features(), y, w), answer)
    members = data.members

    def run() -> dict[int, Any]:
        X = features()
        return {i: fit(X[r], y[r], None if w is None else w[r]) for i, r in members.items()}

    return Entry(run, lambda fits: [answer(fits[member]) for member in data.checked])


def linear(library: str, data: Data) -> Entry:
    model = import_module(f"{library}.linear_model").LinearRegression()
    return _each(data, model.fit, coefficients)


def ridge(library: str, data: Data) -> Entry:
    # The Intel extension falls back to scikit-learn for any solver but "auto".
    solver = "cholesky" if library == "sklearn" else "auto"
    model = import_module(f"{library}.linear_model").Ridge(data.work.alpha, solver=solver)
    return _each(data, model.fit, coefficients)


def sklearn_pls(data: Data) -> Entry:
    from sklearn.cross_decomposition import PLSRegression

    return _each(
        data,
        lambda X, y, _: PLSRegression(data.work.components).fit(X, y),
        lambda model: joined(model.predict(np.zeros((1, data.work.d)))[0], model.coef_),
    )


def sklearn_lad(data: Data) -> Entry:
    from sklearn.linear_model import QuantileRegressor

    return _each(data, lambda *rows: QuantileRegressor(alpha=0).fit(*rows), coefficients)


def sklearn_ridge_cv(data: Data) -> Entry:
    from sklearn.linear_model import RidgeCV

    model = RidgeCV(data.work.alphas)
    return Entry(lambda: model.fit(*data.given), lambda model: -model.best_score_)


def predict(data: Data) -> Entry:
    from sklearn.cross_decomposition import PLSRegression
    from sklearn.linear_model import LinearRegression

    work = data.work
    model = PLSRegression(work.components) if work.model == "pls" else LinearRegression()
    return ours.predicting(model.fit(*data.given), data)


def score(data: Data) -> Entry:
    from sklearn.linear_model import LinearRegression

    return ours.scoring(LinearRegression().fit(*data.given, data.w), data)


def sklearn_transform(data: Data) -> Entry:
    from sklearn.cross_decomposition import PLSRegression

    return ours.transforming(PLSRegression(data.work.components).fit(*data.given).transform, data)


def ikpls_transform(data: Data) -> Entry:
    from ikpls.numpy import PLS

    model = PLS(1, ddof=1).fit(data.X, data.y, data.work.components)
    return ours.transforming(lambda X: model.transform(np.asarray(X)), data)


def pandas_script(data: Data) -> Entry:
    script = (
        "import sys, pandas; from sklearn.linear_model import LinearRegression\n"
        "X = pandas.read_csv(sys.argv[1]); y = X.pop('y'); model = LinearRegression().fit(X, y)\n"
        "print([float(model.intercept_), *model.coef_.tolist()])"
    )
    path = data.csv
    return Entry(lambda: ours.python("-c", script, path), np.array)


def wls(method: str, data: Data) -> Entry:
    from statsmodels.regression.linear_model import OLS, WLS

    def fit(X: Any, y: Any, w: Any) -> np.ndarray:
        model = OLS(y, X, hasconst=True) if w is None else WLS(y, X, w, hasconst=True)
        result = model.fit(method=method)
        return result.bse if data.work.call == "summary" else result.params

    return _each(data, fit, np.asarray, with_ones)


def quant_reg(data: Data) -> Entry:
    from statsmodels.regression.quantile_regression import QuantReg

    return _each(data, lambda X, y, _: QuantReg(y, X).fit().params, np.asarray, with_ones)


def rolling_wls(data: Data) -> Entry:
    from statsmodels.regression.rolling import RollingWLS

    arrays = data.feed(lambda X, y: (y, with_ones(X, "C")))
    return Entry(
        lambda: RollingWLS(*arrays(), data.work.window, weights=data.w).fit(params_only=True),
        lambda result: result.params[data.checked],
    )


def ikpls(algorithm: int, data: Data) -> Entry:
    from ikpls.numpy import PLS

    k, d = data.work.components, data.work.d

    def answer(model: Any) -> np.ndarray:
        intercept = model.predict(np.zeros((1, d)), k)[0]
        return joined(intercept, (model.B[k - 1] * model.Y_std / model.X_std.T).T)

    return _each(data, lambda X, y, w: PLS(algorithm, ddof=1).fit(X, y, k, w), answer)


def ikpls_cv(algorithm: int, data: Data) -> Entry:
    from ikpls.fast_cross_validation.numpy import PLS

    folds, k = fold_labels(data.work), data.work.components

    def squares(Y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return ((predicted - Y) ** 2).sum((1, 2))

    def run() -> dict[int, np.ndarray]:
        with redirect_stdout(io.StringIO()):
            model = PLS(algorithm, ddof=1)
            return model.cross_validate(*data.given, k, folds, squares, n_jobs=1, verbose=0)

    return Entry(run, lambda sums: sum(sums.values()).min() / data.y.size)


def river(data: Data) -> Entry:
    from river.linear_model import BayesianLinearRegression

    model, columns = BayesianLinearRegression(alpha=WEAK_PRIOR), range(1 + data.work.d)
    rows = [dict(enumerate(row)) for row in with_ones(data.X).tolist()]
    return ours.streaming(
        model.learn_one,
        rows,
        data.y.tolist(),
        lambda: [model.predict_one({j: float(j == k) for j in columns}) for k in columns],
    )


def padasip(data: Data) -> Entry:
    from padasip.filters import FilterRLS

    def new() -> Any:
        return FilterRLS(1 + data.work.d, mu=1, eps=WEAK_PRIOR, w="zeros")

    if data.work.call != "update":
        arrays = data.feed(lambda X, y: (y, with_ones(X, "C")))

        def run() -> np.ndarray:
            model = new()
            model.run(*arrays())
            return model.w

        return Entry(run, np.asarray)
    model = new()
    return ours.streaming(model.adapt, data.y.tolist(), with_ones(data.X, "C"), lambda: model.w)
