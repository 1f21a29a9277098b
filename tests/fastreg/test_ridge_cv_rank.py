"""Ridge's errors where a long column's rounding is as large as a short column's signal."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection as ms

import fastreg as fr
from tests.fastreg.test_cross_validation import refits, ridge
from tests.fastreg.test_ridge_cv_routes import errors_to_fifty_digits

FOLDS = pytest.mark.parametrize(("cv", "splitter"), [(None, ms.LeaveOneOut()), (5, ms.KFold(5))])


def times(rng, n):
    """Return starts, in seconds since 1970, and durations."""
    return 1.7e9 + np.cumsum(rng.uniform(1, 100, n)), rng.uniform(1, 50, n)


def amounts(rng, n):
    return 1e6 * rng.lognormal(size=n), 0.1 * rng.lognormal(size=n)


@FOLDS
@pytest.mark.parametrize("parts", [times, amounts])
def test_a_float32_total_hides_no_signal_of_its_small_part(rng, cv, splitter, parts):
    large, small = parts(rng, 200)
    X = np.c_[large, small, large + small].astype(np.float32)
    y = small / small.std() + 0.1 * rng.standard_normal(200)
    expected = refits(ridge, [1e-4], splitter, X[:, :2].astype(float), y)
    assert_allclose(fr.RidgeCV([1e-4], cv=cv).fit(X, y).cv_errors_, expected, rtol=0.01)
    assert fr.RidgeCV(cv=cv).fit(X, y).score(X, y) > 0.98


@FOLDS
def test_an_exact_total_of_times_hides_no_dummy(rng, cv, splitter):
    start, duration = np.floor(times(rng, 25))
    X = np.c_[np.eye(3)[np.arange(25) % 3], start, duration, start + duration]
    y = (start - start.mean()) / start.std() + duration / 14 + X[:, 0]
    y += 1e-3 * rng.standard_normal(25)
    found = fr.RidgeCV([1e-16], fit_intercept=False, cv=cv).fit(X, y).cv_errors_
    assert_allclose(found, errors_to_fifty_digits(X, y, 1e-16, splitter), rtol=1e-3)


@FOLDS
def test_wide_float32_totals_hide_no_signal_of_small_columns(rng, cv, splitter):
    large, small = amounts(rng, 30)
    X = np.c_[np.outer(large, rng.uniform(1, 2, 40)), small].astype(np.float32)
    y = small / small.std() + 0.1 * rng.standard_normal(30)
    expected = refits(ridge, [1e-6], splitter, np.c_[large, small], y)
    assert_allclose(fr.RidgeCV([1e-6], cv=cv).fit(X, y).cv_errors_, expected, rtol=1e-4)
    assert fr.RidgeCV(cv=cv).fit(X, y).score(X, y) > 0.98


@FOLDS
@pytest.mark.parametrize(("n", "d"), [(40, 4), (15, 25)])
@pytest.mark.parametrize("copies", [False, True])
def test_columns_below_their_rounding_count_only_together(rng, cv, splitter, n, d, copies):
    """Each column varies by 0.7 of its rounding: d copies exceed that, and one column does not."""
    signs = (-1.0) ** np.arange(n)
    X = np.full((n, d), 1e9)
    X[:, : d if copies else 1] += 0.7 * 1.2e-7 * np.sqrt(d) * 1e9 * signs[:, None]
    y = signs + 0.1 * rng.standard_normal(n)
    expected = refits(ridge, [1e-9], splitter, copies * signs[:, None], y)
    found = fr.RidgeCV([1e-9], cv=cv).fit(X.astype(np.float32), y).cv_errors_
    assert_allclose(found, expected, rtol=1e-6)


@FOLDS
def test_a_well_conditioned_direction_below_the_rounding_is_not_fitted(rng, cv, splitter):
    start, duration = 1.7e9 + rng.uniform(0, 1e4, 50), rng.uniform(0, 500, 50)
    X, y = np.c_[start, start + duration].astype(np.float32), duration / 100
    expected = refits(ridge, [1.0], splitter, X.astype(float).mean(1, keepdims=True), y)
    assert_allclose(fr.RidgeCV([1.0], cv=cv).fit(X, y).cv_errors_, expected, rtol=1e-3)


@FOLDS
@pytest.mark.parametrize("zeros", [0, 50])
def test_sharing_a_slope_with_a_float32_total_adds_no_error(rng, cv, splitter, zeros):
    """The total's rounding is a few percent of its small part, which alone explains y."""
    large, small = rng.integers(1e6, 4e6, 40), rng.uniform(0, 10, 40)
    X = np.c_[large, small, large + small, np.zeros((40, zeros))].astype(np.float32)
    y = small + 1e-3 * rng.standard_normal(40)
    expected = refits(ridge, [1e-8], splitter, X[:, :2].astype(float), y)
    assert_allclose(fr.RidgeCV([1e-8], cv=cv).fit(X, y).cv_errors_, expected, rtol=0.01)


@FOLDS
@pytest.mark.parametrize("zeros", [0, 50])
def test_a_coarse_column_stands_in_only_for_the_penalties_that_need_it(rng, cv, splitter, zeros):
    """Days are precise but small, so a penalty shrinks their slope and not that of the seconds."""
    seconds = 1.7e9 + rng.uniform(0, 2e4, 40)
    X = np.c_[seconds, (seconds - 1.7e9) / 86400, np.zeros((40, zeros))].astype(np.float32)
    y = (seconds - 1.7e9) / 1e3 + 1e-3 * rng.standard_normal(40)
    kept = [(1.0, X[:, :1].astype(float)), (1e-12, X[:, 1:2].astype(float))]
    expected = [refits(ridge, [alpha], splitter, column, y)[0] for alpha, column in kept]
    assert_allclose(fr.RidgeCV([1.0, 1e-12], cv=cv).fit(X, y).cv_errors_, expected, rtol=0.01)
