"""Many targets of one design are solved in slabs, on threads."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from tests.designs import conditioned
from tests.naive.normal_equations import solve_exactly

TALL = [(30, 2, 49), (40, 5, 3400), (200, 51, 613), (150, 101, 250), (700, 30, 97)]
WIDE = [(9, 14, 50), (30, 301, 97), (131, 203, 241), (21, 3001, 5)]


def ridge_by_lstsq(X, Y, w, alpha):
    means, roots = [np.average(A, 0, w) for A in (X, Y)], np.sqrt(w)[:, None]
    A = np.r_[
        (X - means[0]) * roots, np.sqrt(alpha) * np.eye(X.shape[1] if alpha else 0, X.shape[1])
    ]
    B = np.r_[(Y - means[1]) * roots, np.zeros((len(A) - len(X), Y.shape[1]))]
    slopes = np.linalg.lstsq(A, B, rcond=1e-10)[0]
    return np.c_[means[1] - means[0] @ slopes, slopes.T]


def coefficients(model):
    return np.c_[model.intercept_, model.coef_]


def problem(rng, n, d, t):
    X, Y = 3 + rng.standard_normal((n, d)), rng.standard_normal((n, t)) + np.arange(t) % 7
    return X, Y, rng.uniform(0.5, 2, n)


@pytest.mark.parametrize("shape", TALL + WIDE)
def test_each_target_gets_its_own_fit(rng, shape):
    X, Y, w = problem(rng, *shape)
    for alpha in (0.0, 2.0) if shape[1] < 1000 else (0.0,):
        model = fr.Ridge(alpha).fit(X, Y, w)
        assert model.coef_.flags.c_contiguous
        assert_allclose(coefficients(model), ridge_by_lstsq(X, Y, w, alpha), rtol=0, atol=1e-10)


@pytest.mark.parametrize("shape", TALL + WIDE)
def test_threads_change_no_bit(rng, shape):
    X, Y, w = problem(rng, *shape)
    shared = fr.Ridge().fit(X, Y, w)
    fr.set_num_threads(1)
    try:
        assert_array_equal(coefficients(shared), coefficients(fr.Ridge().fit(X, Y, w)))
    finally:
        fr.set_num_threads(None)


@pytest.mark.parametrize("shape", TALL)
def test_further_rows_follow(rng, shape):
    X, Y, w = problem(rng, *shape)
    model = fr.LinearRegression().fit(X[9:], Y[9:], w[9:]).partial_fit(X[:9], Y[:9], w[:9])
    assert_allclose(coefficients(model), ridge_by_lstsq(X, Y, w, 0.0), rtol=0, atol=1e-10)


@pytest.mark.parametrize("place", [0, 47, 48, 149])
def test_one_doubtful_target_in_any_slab_is_refined(rng, place):
    X = conditioned(rng, 60, 3, 30)
    Y, noise = X @ rng.standard_normal((3, 150)), rng.standard_normal(60)
    design = np.c_[np.ones(60), X]
    noise -= design @ np.linalg.lstsq(design, noise)[0]
    Y[:, place] += 1e9 * noise
    slopes = fr.LinearRegression().fit(X, Y).coef_[place]
    assert_allclose(slopes, solve_exactly(X, Y[:, place])[1:], rtol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
def test_statistics_of_wide_members_equal_those_of_statsmodels(rng, intercept):
    X, Y, w = problem(rng, 300, 100, 40)
    Y *= np.geomspace(1e-3, 1e3, 40)
    Y[5, 20] = np.nan
    fits = fr.fit_batch(fr.LinearRegression(fit_intercept=intercept), X, Y, w, stats=True)
    for k in 0, 15, 16, 19, 20, 21, 39:
        truth = sm.WLS(Y[:, k], sm.add_constant(X) if intercept else X, w, missing="drop").fit()
        assert_allclose(fits.r2[k], truth.rsquared, rtol=1e-10)
        assert_allclose(fits.std_err[k, 1 - intercept :], truth.bse, rtol=1e-10)


@pytest.mark.parametrize("shape", [(140, 101, 37), (90, 45, 130)])
@pytest.mark.parametrize("model", [fr.LinearRegression(), fr.Ridge(30.0)])
@pytest.mark.parametrize("unit", [1.0, 1e-170])
def test_statistics_are_those_of_the_residuals_however_close_the_fit(rng, shape, model, unit):
    (X, Y, w), t = problem(rng, *shape), shape[2]
    Y[:, 17] = X @ rng.standard_normal(shape[1]) + 1e-6 * Y[:, 17]
    w[4] = 0.0
    fits = fr.fit_groups(model, X, unit * Y, np.zeros(len(X)), w, stats=True)
    for k in 0, 16, 17, t - 1:
        summary = model.fit(X, unit * Y[:, k], w).summary(X, unit * Y[:, k], w)
        assert_allclose([fits.r2[0, k], fits.rmse[0, k]], [summary.r2, summary.rmse], rtol=1e-9)
        if type(model) is fr.LinearRegression:
            assert_allclose(fits.std_err[0, k], summary.std_err, rtol=1e-9)


@pytest.mark.parametrize("shape", [(100, 20, 2000), (3001, 9, 70)])
def test_a_summary_of_many_targets_has_the_textbook_standard_errors(rng, shape):
    X, Y, _ = problem(rng, *shape)
    design = sm.add_constant(X)
    variances = np.linalg.lstsq(design, Y)[1] / (len(X) - design.shape[1])
    expected = np.sqrt(np.outer(variances, np.linalg.inv(design.T @ design).diagonal()))
    assert_allclose(fr.LinearRegression().fit(X, Y).summary(X, Y).std_err, expected, rtol=1e-10)


@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_an_infinite_feature_spoils_only_the_targets_that_have_its_row(rng, weight):
    X, Y, w = rng.standard_normal((600, 2)), rng.standard_normal((600, 2)), np.ones(600)
    X[1::30, 0], Y[1::30, 0], w[1::30] = np.inf, np.nan, weight
    model, first = fr.LinearRegression(), np.arange(30) != 1
    expected = fr.LinearRegression().fit(X[:30][first], Y[:30][first, 0]).coef_
    for fits, at in (
        (fr.fit_rolling(model, X, Y, None, w), 29),
        (fr.fit_rolling(model, X, Y, 30, w), 29),
        (fr.fit_groups(model, X, Y, np.arange(600) // 30, w), 0),
    ):
        assert fits.status[at].tolist() == [fr.Status.OK, fr.Status.NON_FINITE]
        np.testing.assert_allclose(fits.coef[at, 0], expected, rtol=1e-10)
