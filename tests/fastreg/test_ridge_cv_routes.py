"""Ridge's errors on enough columns for a tridiagonal or bidiagonal form, against refits."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection as ms

import fastreg as fr
from tests.designs import conditioned
from tests.fastreg.test_cross_validation import refits, ridge

SHAPES = [(61, 29), (34, 33), (27, 70)]
FOLDS = [(None, ms.LeaveOneOut()), (7, ms.KFold(7))]


def spread_out(rng, n, d, condition):
    X = conditioned(rng, max(n, d), min(n, d), condition)
    X = X if n >= d else X.T
    return X / np.linalg.norm(X, 2)


@pytest.mark.parametrize(("n", "d"), SHAPES)
@pytest.mark.parametrize(("cv", "splitter"), FOLDS)
@pytest.mark.parametrize("condition", [10, 1e4, 1e7])
@pytest.mark.parametrize("intercept", [True, False])
def test_errors_keep_their_digits_at_any_condition(rng, n, d, cv, splitter, condition, intercept):
    X, w = spread_out(rng, n, d, condition), rng.uniform(0.5, 2, n)
    Y = X @ rng.standard_normal((d, 2)) + 0.1 * rng.standard_normal((n, 2))
    alphas = [max(condition**-2, 1e-11), 1e-3, 1e300]
    model = fr.RidgeCV(alphas, fit_intercept=intercept, cv=cv).fit(X, Y, w)
    expected = refits(ridge, alphas, splitter, X, Y, w, intercept=intercept)
    assert_allclose(model.cv_errors_, expected, rtol=1e-9)


@pytest.mark.parametrize(("n", "d"), SHAPES)
@pytest.mark.parametrize("alpha", [0.0, 1e-6, 1.0])
def test_copied_and_constant_columns_and_copied_rows_change_no_digit(rng, n, d, alpha):
    X, y = rng.standard_normal((n, d)), rng.standard_normal(n)
    X[:, 3], X[:, 5], X[1] = X[:, 20], 2.0, X[0]
    X[1, 3] = X[1, 20]
    expected = refits(ridge, [alpha], ms.LeaveOneOut(), X, y)
    assert_allclose(fr.RidgeCV([alpha]).fit(X, y).cv_errors_, expected, rtol=1e-9)


@pytest.mark.parametrize(("n", "d"), [(61, 50), (27, 70)])
@pytest.mark.parametrize("condition", [10, 1e4])
def test_the_default_grid_spans_the_eigenvalues(rng, n, d, condition):
    X = spread_out(rng, n, d, condition)
    values = np.linalg.svdvals(X - X.mean(0))[: min(n - 1, d)] ** 2
    alphas = fr.RidgeCV().fit(X, rng.standard_normal(n)).alphas_
    assert_allclose(alphas[[0, -1]], [1e-6 * values[-1], 1e3 * values[0]], rtol=1e-9)


@pytest.mark.parametrize(("n", "d"), SHAPES)
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_units_change_no_error(rng, n, d, unit):
    X, y, alphas = spread_out(rng, n, d, 1e4), rng.standard_normal(n), np.array([1e-8, 1.0])
    expected = fr.RidgeCV(alphas).fit(X, y).cv_errors_
    assert_allclose(fr.RidgeCV(alphas * unit**2).fit(X * unit, y).cv_errors_, expected, rtol=1e-9)


def errors_to_fifty_digits(X, y, alpha, splitter):
    """Without an intercept, a fold f misses by G[f, f]⁻¹ (G y)[f], where G = (XXᵀ + αI)⁻¹."""
    with mpmath.workdps(50):
        A, total = mpmath.matrix(X), 0
        G = np.array(((A * A.T + alpha * mpmath.eye(len(X))) ** -1).tolist())
        for _, f in splitter.split(X):
            misses = mpmath.lu_solve(G[np.ix_(f, f)].tolist(), (G[f] @ y).tolist())
            total += mpmath.norm(misses) ** 2
        return float(total / len(X))


@pytest.mark.parametrize(("n", "d"), [(43, 36), (30, 70)])
@pytest.mark.parametrize(("cv", "splitter"), FOLDS)
def test_one_huge_direction_that_holds_most_of_y_costs_no_digits(rng, n, d, cv, splitter):
    X = 1e3 + rng.standard_normal((n, d))
    y = X @ rng.standard_normal(d) + rng.standard_normal(n)
    found = fr.RidgeCV([1e-6], fit_intercept=False, cv=cv).fit(X, y).cv_errors_
    assert_allclose(found, errors_to_fifty_digits(X, y, 1e-6, splitter), rtol=1e-10)
