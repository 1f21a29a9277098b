"""Dependent columns beside one that varies little more than its own rounding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

FITS = {
    "least squares": fr.LinearRegression().fit,
    "ridge": fr.Ridge(1e-12).fit,
    "chunks": lambda X, y: fr.LinearRegression().partial_fit(X, y),
    "lad": fr.LADRegression().fit,
}


@pytest.mark.parametrize("alpha", [1e-8, 1e-4, 1e-2])
@pytest.mark.parametrize(("n", "d", "offset"), [(39, 35, 1e6), (70, 35, 1e6), (9, 12, 1e5)])
def test_ridge_fits_no_worse_than_without_the_coarse_column(rng, alpha, n, d, offset):
    for _ in range(20):
        X = rng.standard_normal((n, d))
        X[:, 2], X[:, 4] = 1.2 * X[:, 1], 1.2 * X[:, 3]
        y = X[:, 1:] @ rng.standard_normal(d - 1) + 0.1 * rng.standard_normal(n)
        X[:, 0], X[:, 3:5] = X[:, 0] + offset, 0.01 * X[:, 3:5]
        X = X.astype("f4")
        model = fr.Ridge(alpha).fit(X, y)
        assert model.score(X, y) > fr.Ridge(alpha).fit(X[:, 1:], y).score(X[:, 1:], y) - 0.01


@pytest.mark.parametrize("method", FITS)
def test_smallest_slopes_do_not_bring_rounding_into_the_fitted_values(rng, method):
    for _ in range(20):
        seconds, share = 1.7e9 + np.cumsum(rng.uniform(1, 100, 100)), rng.uniform(0, 1, 100)
        X = np.c_[seconds, 1e-3 * share, seconds + 2e3 * share].astype("f4")
        y = 3 + 1e3 * X[:, 1].astype(float)
        assert_allclose(FITS[method](X, y).predict(X), y, atol=0.03)


def test_coarse_columns_stand_in_for_one_that_the_penalty_shrinks(rng):
    seconds, share = 1.7e9 + np.cumsum(rng.uniform(1, 100, 100)), rng.uniform(0, 1, 100)
    X = np.c_[seconds, seconds, 1e-3 * share, seconds + 2e3 * share].astype("f4")
    expected = fr.Ridge().fit(X.astype(float), share).score(X, share)
    assert fr.Ridge().fit(X, share).score(X, share) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("method", FITS)
def test_wide_float32_rows_are_fitted_exactly(rng, method):
    for _ in range(20):
        X = rng.standard_normal((12, 30)) * 10.0 ** rng.integers(-3, 3, 30)
        X[:, :2] = 1.7e9 + 1e4 * rng.standard_normal((12, 2))
        X, y = X.astype("f4"), rng.standard_normal(12)
        assert_allclose(FITS[method](X, y).predict(X), y, atol=1e-6)


@pytest.mark.parametrize("model", [fr.LinearRegression(), fr.Ridge(1e-12), fr.LADRegression()])
@pytest.mark.parametrize("spare", [1, 100])
@pytest.mark.parametrize("repeats", [False, True])
def test_spare_rows_leave_a_coarse_column_of_wide_data_its_slope(rng, model, spare, repeats):
    """Repeated rows, and those of weight zero, do not change which slopes fit exactly."""
    for _ in range(5):
        seconds = rng.uniform(0, 1e4, 30 + spare)
        X = np.c_[1.7e9 + seconds, rng.standard_normal((30 + spare, 50))].astype("f4")
        y, rows = seconds / 1e3, np.arange(30 + spare)
        expected = np.linalg.pinv(X[1:30].astype(float) - X[0]) @ (y[1:30] - y[0])
        data = (X[rows % 30], y[rows % 30]) if repeats else (X, y, 1.0 * (rows < 30))
        assert_allclose(model.fit(*data).coef_, expected, atol=1e-9)
