"""The routes of rolling least squares: strands, updates of a factor, and double-double sums."""

from types import SimpleNamespace

import numpy as np
import pytest

import fastreg as fr
from fastreg._many import lanes
from fastreg_kernels.threads import this_thread_only
from tests.fastreg.test_many_batches import OLS
from tests.fastreg.test_many_rolling import refitted, series
from tests.naive.many import check_members, windows
from tests.naive.normal_equations import scaled_error, solve_exactly

__all__ = ["refitted"]

LINEAR = [OLS, fr.LinearRegression(fit_intercept=False), fr.Ridge(30.0)]


@pytest.mark.parametrize("model", LINEAR, ids=repr)
@pytest.mark.parametrize(("d", "window"), [(3, 9), (3, 75), (27, 90), (27, None)])
@pytest.mark.parametrize("grouped", [False, True])
def test_narrow_and_wide_windows_equal_the_model_fitted_alone(rng, model, d, window, grouped):
    (X, y), w = series(rng, 1500, d), rng.uniform(0.5, 2, 1500) * (rng.random(1500) > 0.05)
    Y = np.c_[y, y + X[:, 0], np.where(rng.random(1500) < 0.03, np.nan, -y)]
    X[rng.random(1500) < 0.02, 1] = Y[300:345] = np.nan
    X[1400, 2] = Y[1200, 1] = np.inf
    X[700, 0] = 1e11
    groups = rng.choice(3, 1500, p=[0.6, 0.3, 0.1]) if grouped else None
    fits = fr.fit_rolling(model, X, Y, window, w, groups=groups, min_rows=d + 3)
    for k in range(3):
        members = windows(X, Y[:, k], window, w, groups, every=23)
        check_members(fits, model, (((i, k), *m) for i, *m in members), d + 3)


@pytest.mark.parametrize("model", LINEAR, ids=repr)
def test_wide_windows_need_no_factor_of_their_own(rng, monkeypatch, refitted, model):
    monkeypatch.setattr(lanes, "_WIDEST_LANES", 0)
    X, y = series(rng, 2000, 40)
    X += 20 * model.fit_intercept + rng.standard_normal((2000, 1))
    check_members(fr.fit_rolling(model, X, y, 200), model, list(windows(X, y, 200, every=199))[1:])
    assert len(refitted) < 100


@pytest.mark.parametrize("model", LINEAR, ids=repr)
@pytest.mark.parametrize(("window", "half_life"), [(200, None), (200, 90), (None, 150)])
def test_wide_windows_may_follow_times_and_decay(rng, model, window, half_life):
    (X, y), w = series(rng, 900, 45), rng.uniform(0.5, 2, 900) * (rng.random(900) > 0.05)
    times, y[::41] = (
        np.cumsum(rng.choice([0, 1, 3, 150], 900, p=[0.05, 0.897, 0.05, 0.003])),
        np.nan,
    )
    options = {"times": times, "half_life": half_life}
    fits = fr.fit_rolling(model, X, y, window, w, min_rows=55, **options)
    check_members(fits, model, windows(X, y, window, w, every=13, **options), 55)


@pytest.mark.parametrize(("d", "window"), [(2, 20), (30, 100)])
def test_the_number_of_threads_changes_no_bit(rng, d, window):
    X, y = series(rng, 8000, d)
    X[3000:4000, 1] = X[3000:4000, 0] + 1e-6 * X[3000:4000, 1]
    together = fr.fit_rolling(OLS, X, y, window).coef
    with this_thread_only():
        np.testing.assert_array_equal(fr.fit_rolling(OLS, X, y, window).coef, together)


@pytest.mark.parametrize(
    ("window", "half_life"), [(None, None), (None, 300), (700, None), (60, 20)]
)
@pytest.mark.parametrize("kind", ["collinear", "close fit", "ridge on dummies"])
def test_hard_windows_are_not_refitted_from_their_rows(rng, refitted, kind, window, half_life):
    (X, y), w, model = series(rng, 3000, 3), rng.uniform(0.5, 2, 3000), OLS
    if kind == "collinear":
        X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]
    elif kind == "close fit":
        y = X @ [1, 2, 3] + 1e-7 * y
    else:
        X, model = np.c_[X, np.eye(3)[np.arange(3000) % 3]], fr.Ridge(1e-6)
    y[::37] = np.nan
    fits = fr.fit_rolling(model, X, y, window, w, half_life=half_life, min_rows=12, stats=True)
    assert len(refitted) < 10
    members = list(windows(X, y, window, w, half_life=half_life, every=271))
    check_members(fits, model, members, 12)
    at, *rows = members[-1]
    rows = [part[~np.isnan(rows[1])] for part in rows]
    alone = fr.fit_batch(model, *rows, stats=True)
    for name in ("r2", "rmse", "std_err")[: 2 + (model is OLS)]:
        np.testing.assert_allclose(getattr(fits, name)[at], getattr(alone, name)[0], rtol=1e-7)


def test_nearly_collinear_windows_have_ten_digits(rng):
    X, y = series(rng, 400, 3)
    X[:, 1] = X[:, 0] + 1e-8 * X[:, 1]
    fits = fr.fit_rolling(OLS, X, y, 50)
    for i in range(49, 400, 70):
        fit = SimpleNamespace(intercept_=fits.intercept[i], coef_=fits.coef[i], fit_intercept=1)
        rows = slice(i - 49, i + 1)
        assert scaled_error(fit, solve_exactly(X[rows], y[rows]), X[rows]) < 1e-10


@pytest.mark.parametrize("model", LINEAR[:2], ids=repr)
@pytest.mark.parametrize("scale", [1.0, 1e-3, 1e-170])
def test_dependence_that_changes_from_window_to_window_needs_no_refit(rng, refitted, model, scale):
    (Z, y), levels = series(rng, 400, 2), np.repeat(rng.integers(0, 4, 50), 8)
    X = np.c_[np.eye(4)[levels], Z, Z @ [0.1, 30], scale * np.roll(np.eye(400)[0], 200)]
    fits = fr.fit_rolling(model, X, y + levels, 30, min_rows=3)
    check_members(fits, model, windows(X, y + levels, 30, every=3), 3)
    assert len(refitted) <= 30


def test_wide_collinear_windows_that_expand_are_not_refitted(rng, refitted):
    X, y = series(rng, 300, 130)
    X[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    check_members(fr.fit_rolling(OLS, X, y, None), OLS, windows(X, y, None, every=99))
    assert len(refitted) < 5


def test_a_wild_first_row_of_no_account_does_not_make_a_column_look_constant():
    x = np.r_[2.0**70, np.arange(8.0)]
    fits = fr.fit_batch(OLS, x[:, None], np.r_[0.0, 3 * x[1:]], np.r_[1e-59, np.ones(8)])
    assert fits.status[0] == fr.Status.OK
    np.testing.assert_allclose(fits.coef, 3, rtol=1e-10)


@pytest.mark.parametrize("power", [-88, -91, -92, -94, -96, -110])
def test_windows_of_a_column_whose_squares_leave_the_range(rng, power):
    X = rng.standard_normal((200, 11))
    y, units = X.sum(1), np.r_[10.0**power, np.ones(10)]
    slopes = fr.fit_rolling(OLS, X * units, y, 100).coef[99:]
    np.testing.assert_allclose(slopes * units, 1, rtol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4), (2, 4, 0, 1, 3)])
@pytest.mark.parametrize("window", [25, 250])
def test_a_nearly_equal_pair_does_not_magnify_a_rounded_total(rng, intercept, order, window):
    z, start = rng.standard_normal(1000), 1.7e9 + np.cumsum(rng.uniform(1, 100, 1000))
    duration, y = rng.uniform(1, 50, 1000), z + rng.standard_normal(1000)
    X = np.c_[z, z.astype("f4"), start, duration, start + duration]
    model = fr.LinearRegression(fit_intercept=intercept)
    fitted = fr.fit_rolling(model, X[:, order], y, window).predict(X[:, order], lag=0)
    for i in range(window, 1000, 25):
        rows = slice(i + 1 - window, i + 1)
        expected = model.fit(X[rows, :4], y[rows]).predict(X[i : i + 1, :4])[0]
        assert fitted[i] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 3, 1, 0)])
@pytest.mark.parametrize(("window", "half_life"), [(None, None), (None, 50), (100, None)])
def test_timestamps_and_their_difference_need_no_refit(rng, refitted, order, window, half_life):
    start, duration = 1.7e9 + 60 * np.arange(3000), rng.integers(1, 600, 3000)
    X = np.c_[start, start + duration, duration, rng.standard_normal(3000)]
    y = duration / 100 + X[:, 3] + rng.standard_normal(3000)
    fits = fr.fit_rolling(OLS, X[:, order], y, window, half_life=half_life, min_rows=20)
    assert len(refitted) < 30
    for at, rows, target, w in list(windows(X, y, window, half_life=half_life, every=997))[1:]:
        _, a, b, c = solve_exactly(rows[:, [0, 2, 3]], target, w)
        smallest = np.array([(2 * a - b) / 3, (a + b) / 3, (2 * b - a) / 3, c])
        assert fits.status[at] == fr.Status.RANK_DEFICIENT
        np.testing.assert_allclose(fits.coef[at], smallest[list(order)], rtol=1e-10)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_close_timestamps_need_no_refit(rng, refitted, alpha, noise):
    start, duration = 1.7e9 + rng.poisson(0.3, 3000).cumsum(), rng.integers(1, 60, 3000)
    X = np.c_[start, start + duration, rng.standard_normal(3000)]
    X = np.c_[X, duration] if alpha else X
    y = 2 * duration + 3 + noise * rng.standard_normal(3000)
    y[[0, 1500]] = np.nan
    fits = fr.fit_rolling(fr.Ridge(alpha), X, y, None, min_rows=20)
    assert len(refitted) < 30
    for stop in 100, 3000:
        kept = np.flatnonzero(np.isfinite(y[:stop]))
        found = SimpleNamespace(
            intercept_=fits.intercept[stop - 1], coef_=fits.coef[stop - 1], fit_intercept=True
        )
        truth = solve_exactly(X[kept], y[kept], alpha=alpha)
        assert scaled_error(found, truth, X[kept]) < 1e-10


def test_statistics_of_an_exact_fit_on_timestamps_need_no_refit(rng, refitted):
    start, duration = 1.7e9 + rng.poisson(3, 3000).cumsum(), rng.integers(1, 60, 3000)
    X = np.c_[start, start + duration, duration]
    fits = fr.fit_rolling(OLS, X, 2 * duration + 3, None, min_rows=20, stats=True)
    assert len(refitted) < 30
    np.testing.assert_allclose(fits.r2[100:], 1.0, rtol=1e-14)
    assert fits.rmse[100:].max() < np.spacing(1.7e9)


def test_a_constant_target_is_fitted_exactly_beside_tiny_rows_without_weight(rng):
    start, w = 1.7e9 + np.arange(300), rng.integers(0, 3, 300)
    X = np.c_[start, start + rng.integers(1, 60, 300)] * 2.0**-300
    y = np.where(w, 7.1, 7.3)
    fits = fr.fit_rolling(OLS, X, y, 30, w, stats=True)
    assert (fits.r2[30:] == 1.0).all()
    assert not fits.rmse[30:].any()


def test_statistics_of_exact_fits_need_no_refit(rng, refitted):
    X = rng.standard_normal((3000, 3))
    fits = fr.fit_rolling(OLS, X, X @ [0.1, 2, 3] + 1, None, min_rows=10, stats=True)
    assert len(refitted) < 10
    np.testing.assert_array_equal(fits.r2[9:], 1.0)
    assert fits.rmse[9:].max() < 1e-14
    assert fits.std_err[9:].max() < 1e-14
