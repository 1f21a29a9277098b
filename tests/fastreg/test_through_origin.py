"""Fits without an intercept, on columns far from zero: exact answers from the first pass."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from tests.naive.normal_equations import exactly, solve_exactly

DESIGNS = ["ones first", "ones last", "dummies", "prices"]


def _design(rng, kind, n):
    year, other = rng.integers(1990, 2025, n), rng.standard_normal(n)
    X = {
        "ones first": np.c_[np.ones(n), year, other],
        "ones last": np.c_[year, other, np.ones(n)],
        "dummies": np.c_[np.ones(n), np.eye(3)[np.arange(n) % 3, 1:], year],
        "prices": rng.standard_normal((n, 4)) + np.array([300, 250, 410, -900]),
    }[kind]
    return X, X @ rng.uniform(1, 2, X.shape[1]) + rng.standard_normal(n)


def _model(alpha):
    return (
        fr.Ridge(alpha, fit_intercept=False) if alpha else fr.LinearRegression(fit_intercept=False)
    )


def _assert_exact(coef, X, y, w=None, alpha=0.0):
    truth, norms = solve_exactly(X, y, w, alpha, False)[1:], np.linalg.norm(X, axis=0)
    assert np.linalg.norm(norms * (coef - truth)) < 1e-11 * np.linalg.norm(norms * truth)


@pytest.fixture
def no_second_pass(monkeypatch):
    def fail(*_):
        pytest.fail("the rows were read again")

    monkeypatch.setattr("fastreg._least_squares._climb", fail)
    monkeypatch.setattr("fastreg._many.schedule.fit_precisely", fail)
    monkeypatch.setattr("fastreg_kernels.least_squares.one_pass.factor_briefly", fail)


@pytest.mark.usefixtures("no_second_pass")
@pytest.mark.parametrize("alpha", [0.0, 1e-3, 50.0])
@pytest.mark.parametrize("kind", DESIGNS)
def test_a_fit_is_exact_and_takes_further_rows(rng, kind, alpha):
    (X, y), w = _design(rng, kind, 700), rng.uniform(0.5, 2, 700)
    model = _model(alpha).fit(X[:350], y[:350], w[:350])
    assert model.intercept_ == 0.0
    _assert_exact(model.coef_, X[:350], y[:350], w[:350], alpha)
    _assert_exact(model.partial_fit(X[350:], y[350:], w[350:]).coef_, X, y, w, alpha)


@pytest.mark.usefixtures("no_second_pass")
@pytest.mark.parametrize("alpha", [0.0, 2.0])
@pytest.mark.parametrize("kind", DESIGNS)
def test_members_and_their_statistics_are_exact(rng, kind, alpha):
    X, y = _design(rng, kind, 20 * 60)
    X, y = X.reshape(20, 60, -1), y.reshape(20, 60)
    fits = fr.fit_batch(_model(alpha), X, y, stats=True)
    for m in 0, 19:
        _assert_exact(fits.coef[m], X[m], y[m], alpha=alpha)
        left = exactly(y[m]) - exactly(X[m]) @ exactly(fits.coef[m])
        assert_allclose(fits.rmse[m], np.sqrt(float(left @ left) / 60), rtol=1e-9)


@pytest.mark.parametrize("kind", DESIGNS)
def test_windows_are_exact(rng, kind):
    X, y = _design(rng, kind, 300)
    fits = fr.fit_rolling(_model(0.0), X, np.c_[y, y[::-1]], 50)
    for stop in 50, 177, 300:
        rows = slice(stop - 50, stop)
        _assert_exact(fits.coef[stop - 1, 0], X[rows], y[rows])
        _assert_exact(fits.coef[stop - 1, 1], X[rows], y[::-1][rows])


def test_a_member_far_from_zero_leaves_its_neighbours_as_they_were(rng):
    X, y = rng.standard_normal((20, 40, 3)), rng.standard_normal((20, 40))
    before = fr.fit_batch(_model(0.0), X, y, stats=True)
    X[1] += 500
    after, others = fr.fit_batch(_model(0.0), X, y, stats=True), np.arange(20) != 1
    assert_array_equal(after.coef[others], before.coef[others])
    assert_array_equal(after.std_err[others], before.std_err[others])


@pytest.mark.parametrize("unit", [1.0, 2.0**500])
@pytest.mark.parametrize("distance", [1e3, 1e6, 1e9])
def test_any_distance_in_any_units_keeps_the_promise(rng, distance, unit):
    X = np.c_[np.ones(80), distance + rng.standard_normal(80), rng.standard_normal(80)]
    y = X[:, 1] - distance + rng.standard_normal(80)
    _assert_exact(_model(0.0).fit(X * unit, y).coef_ * unit, X, y)
    fits = fr.fit_batch(_model(0.0), np.stack([X * unit] * 20), np.stack([y] * 20))
    _assert_exact(fits.coef[7] * unit, X, y)


def test_dependent_columns_far_from_zero_share_their_slope(rng):
    year = rng.integers(1990, 2025, 90).astype(float)
    X, y = np.c_[np.ones(90), year, year], 3 + 2 * year
    model = _model(0.0).fit(X, y)
    assert model.rank_ == 2
    assert_allclose(model.coef_, [3, 1, 1], rtol=1e-9)
    fits = fr.fit_batch(_model(0.0), np.stack([X] * 20), np.stack([y] * 20))
    assert_allclose(fits.coef[3], [3, 1, 1], rtol=1e-9)


@pytest.mark.parametrize("alpha", [0.0, 1e-3])
def test_a_full_set_of_indicators_may_stand_for_the_intercept(rng, alpha):
    X = np.c_[np.eye(3)[np.arange(90) % 3], rng.integers(1990, 2025, 90)]
    y = X[:, 3] - 2000 + X[:, 0] + rng.standard_normal(90)
    _assert_exact(_model(alpha).fit(X, y).coef_, X, y, alpha=alpha)
    fits = fr.fit_batch(_model(alpha), np.stack([X] * 20), np.stack([y] * 20))
    _assert_exact(fits.coef[3], X, y, alpha=alpha)
