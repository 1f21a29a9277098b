"""`fit_rolling`: windows of rows and of time, decay, groups, and predictions that lag."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from statsmodels.regression.rolling import RollingOLS

import fastreg as fr
from fastreg._many import lanes, schedule
from tests.fastreg.test_many_batches import MODELS, OLS
from tests.naive.many import check_members, windows


def series(rng, n, d):
    X = 1 + rng.standard_normal((n, d))
    return X, X @ rng.standard_normal(d) + rng.standard_normal(n)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(
    ("window", "half_life", "grouped", "timed"),
    [(12, None, 0, 0), (None, None, 1, 0), (20, 6, 1, 0), (15, None, 0, 1), (None, 9, 1, 1)],
)
def test_each_window_equals_the_model_fitted_alone(rng, model, window, half_life, grouped, timed):
    (X, y), w = series(rng, 150, 3), rng.uniform(0.5, 2, 150)
    X[30:55, 1], X[70:100, 2], X[140, 0] = 0.7, 2 * X[70:100, 0], np.inf
    y[::13] = y[105:120] = X[8, 1] = w[60] = np.nan
    w[::17] = 0
    groups = rng.integers(0, 2, 150) if grouped else None
    times = np.cumsum(rng.choice([0, 1, 2, 9], 150, p=[0.3, 0.4, 0.27, 0.03])) if timed else None
    options = {"groups": groups, "times": times, "half_life": half_life}
    fits = fr.fit_rolling(model, X, y, window, w, min_rows=5, **options)
    check_members(fits, model, windows(X, y, window, w, **options), min_rows=5)


@pytest.mark.parametrize(("window", "min_rows"), [(2, 2), (3, 2), (5, 5), (15, 2), (50, 4), (1, 1)])
def test_short_series_and_windows(rng, window, min_rows):
    X, y = rng.standard_normal((15, 1)), rng.standard_normal(15)
    fits = fr.fit_rolling(OLS, X, y, window, min_rows=min_rows)
    check_members(fits, OLS, windows(X, y, window), min_rows)


@pytest.mark.parametrize(
    ("d", "window", "half_life"), [(2, 2500, None), (30, 300, 90), (9, None, 500)]
)
def test_long_windows_are_summed_in_pieces_to_the_same_fits(rng, d, window, half_life):
    X, y = series(rng, 9000, d)
    y[rng.random(9000) < 0.01] = np.nan
    fits = fr.fit_rolling(OLS, X, y, window, half_life=half_life, min_rows=40)
    check_members(fits, OLS, windows(X, y, window, half_life=half_life, every=97), 40)


@pytest.mark.parametrize("model", [OLS, fr.RecursiveLeastSquares(), fr.LADRegression()], ids=repr)
@pytest.mark.parametrize("window", [20, None])
def test_targets_drop_their_own_rows(rng, model, window):
    X, Y = rng.standard_normal((70, 2)), rng.standard_normal((70, 10))
    X[20:50, 1] = X[20:50, 0]
    Y[10:14, 1], Y[40, 9], Y[25] = np.nan, np.inf, np.nan
    fits = fr.fit_rolling(model, X, Y, window, min_rows=3)
    for k in (0, 1, 2, 9):
        check_members(fits, model, (((i, k), *m) for i, *m in windows(X, Y[:, k], window)), 3)


@pytest.mark.parametrize("model", [OLS, fr.RecursiveLeastSquares(0.999)], ids=repr)
@pytest.mark.parametrize("window", [None, 40])
def test_windows_carry_on_from_page_to_page(rng, monkeypatch, model, window):
    monkeypatch.setattr(schedule, "PAGE", 13)
    monkeypatch.setattr(lanes, "LARGE_NS", 600.0)
    (X, y), times = series(rng, 300, 2), np.cumsum(rng.integers(0, 2, 300))
    y[100::9] = np.nan
    fits = fr.fit_rolling(model, X, y, window, times=times)
    check_members(fits, model, windows(X, y, window, times=times, every=3))


def test_a_window_must_be_full_unless_min_rows_is_given(rng):
    X, y = series(rng, 30, 1)
    y[3] = np.nan
    fits = fr.fit_rolling(OLS, X, y, 10, groups=np.arange(30) // 15)
    assert np.array_equal(fits.status == fr.Status.OK, np.arange(30) % 15 >= 9)
    assert fits.n_rows[9] == 9
    assert (fr.fit_rolling(OLS, X, y, None).status[1:] == fr.Status.OK).all()


@pytest.mark.parametrize("half_life", [None, 5])
@pytest.mark.parametrize("spiked", ["x", "y"])
def test_an_outlier_leaves_no_trace(rng, spiked, half_life):
    x = rng.standard_normal(300)
    y = 1 - 4 * x
    (x if spiked == "x" else y)[40] = 3e11
    fits = fr.fit_rolling(OLS, x[:, None], y, 25, half_life=half_life)
    np.testing.assert_allclose(np.c_[fits.coef, fits.intercept][65:] - [-4, 1], 0, atol=1e-12)


def test_no_stale_fit_crosses_a_gap(rng):
    x = rng.standard_normal(70)
    y = 2 * x + 1
    y[20:35] = np.nan
    fits = fr.fit_rolling(OLS, x[:, None], y, 8, min_rows=3)
    empty = np.isin(np.arange(70), [0, 1, *range(25, 37)])
    assert np.array_equal(fits.status == fr.Status.TOO_FEW_ROWS, empty)
    np.testing.assert_allclose(fits.coef[:, 0], np.where(empty, np.nan, 2), rtol=1e-12)


@pytest.mark.parametrize("model", [OLS, fr.RecursiveLeastSquares(), fr.LADRegression()], ids=repr)
def test_timestamps_are_a_fine_feature(model):
    x = 1_700_000_000 + 60 * np.arange(200)
    fits = fr.fit_rolling(model, x[:, None], 5 + 0.25 * (x - x[0]), 20)
    np.testing.assert_allclose(fits.coef[19:], 0.25, rtol=1e-10)


@pytest.mark.parametrize("model", [OLS, fr.PLSRegression(1), fr.LADRegression()], ids=repr)
@pytest.mark.parametrize("timed", [False, True])
def test_a_lagged_prediction_has_seen_neither_its_target_nor_a_later_row(rng, model, timed):
    (X, y), groups = series(rng, 80, 2), rng.integers(0, 2, 80)
    times = np.arange(80) // 4 if timed else None

    def predict(features, targets):
        fits = fr.fit_rolling(model, features, targets, 8, groups=groups, times=times, half_life=4)
        return fits.predict(X, lag=1)

    before = predict(X, y)
    assert np.isfinite(before[40:]).all()
    for row in range(20, 80, 7):
        unseen = times >= times[row] if timed else np.arange(80) >= row
        after = predict(np.where(unseen[:, None], 9 * X, X), np.where(unseen, 1e6, y))
        np.testing.assert_array_equal(after[: row + 1], before[: row + 1])


def test_lag_counts_fits_within_the_group():
    X, y = np.zeros((7, 1)), np.arange(7.0)
    groups, times = list("ababaab"), [1, 1, 2, 2, 2, 5, 9]
    fits = fr.fit_rolling(fr.Ridge(), X, y, 0.5, groups=groups, times=times)
    np.testing.assert_allclose(fits.predict(X, lag=0), [0, 1, 3, 3, 3, 5, 6])
    np.testing.assert_allclose(fits.predict(X, lag=1), [np.nan, np.nan, 0, 1, 0, 3, 3])
    np.testing.assert_allclose(fits.residuals(X, y, lag=2), [np.nan] * 5 + [5, 5])
    with pytest.raises(TypeError, match="lag"):
        fits.predict(X)
    with pytest.raises(ValueError, match="lag must be"):
        fits.predict(X, lag=-1)


@pytest.mark.parametrize(
    ("make", "day"),
    [
        (lambda days: days.astype("i8") * 0.25, 0.25),
        (lambda days: days, np.timedelta64(24, "h")),
        (lambda days: days.astype("M8[ns]"), datetime.timedelta(1)),
        (lambda days: days - days[0], datetime.timedelta(1)),
        (lambda days: days.tolist(), datetime.timedelta(1)),
        (lambda days: pd.DatetimeIndex(days).tz_localize("Asia/Tokyo"), pd.Timedelta("1D")),
        (pl.Series, datetime.timedelta(1)),
    ],
)
def test_times_of_every_kind_give_the_same_windows(rng, make, day):
    (X, y), days = series(rng, 60, 1), np.cumsum(rng.integers(0, 4, 60))
    times = make(np.datetime64("2021-03-01") + days)
    fits = fr.fit_rolling(OLS, X, y, 14 * day, times=times, half_life=3 * day)
    check_members(fits, OLS, windows(X, y, 14, times=days, half_life=3))


def test_a_nanosecond_decides_whether_a_row_is_in_the_window():
    year = np.timedelta64(365, "D")
    times = np.datetime64("2020-01-01", "ns") + np.array([0, 1, 0]) + year * np.array([0, 0, 1])
    assert fr.fit_rolling(OLS, np.eye(3), np.ones(3), year, times=times).n_rows.tolist() == [
        1,
        2,
        2,
    ]


def test_rows_without_a_time_or_a_label_have_no_fit(rng):
    (X, y), times, groups = series(rng, 30, 1), np.arange(30.0), np.zeros(30)
    times[[0, 9]] = groups[20] = np.nan
    fits, kept = fr.fit_rolling(OLS, X, y, 6, groups=groups, times=times), ~np.isnan(times + groups)
    assert (fits.status[~kept] == fr.Status.TOO_FEW_ROWS).all()
    alone = fr.fit_rolling(OLS, X[kept], y[kept], 6, times=times[kept])
    np.testing.assert_array_equal(fits.predict(X, 1)[kept], alone.predict(X[kept], 1))
    assert np.isnan(fits.predict(X, 1)[~kept]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [1, 2, 3, 2]}, "times goes backwards at row 3"),
        ({"times": [5, 1, 4, 2], "groups": [0, 1, 0, 1]}, "backwards at row 2.* at row 0"),
        ({"times": list("abcd")}, "times must hold dates or numbers"),
        ({"times": [1, 2, 3, np.inf]}, "times has inf at row 3"),
        ({"times": [1, None, 3, 4], "missing": "raise"}, "times has a missing value at row 1"),
        ({"times": np.arange(4).astype("M8[D]")}, "window must be a positive timedelta"),
        ({"window": datetime.timedelta(1)}, "needs dates as times"),
        ({"window": 0}, "window must be"),
        ({"window": 2.5}, "window must be a whole number"),
        ({"half_life": -1}, "half_life must be"),
    ],
)
def test_bad_windows_and_times_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fr.fit_rolling(OLS, np.eye(4), np.ones(4), **{"window": 2} | options)


def test_a_frame_keeps_the_index_labels_and_times(rng):
    index = pd.date_range("2020", periods=12, tz="UTC", name="day")
    table = pd.DataFrame({"x": rng.random(12), "y": rng.random(12), "id": list("ab") * 6}, index)
    fits = fr.fit_rolling(
        OLS, table[["x"]], table["y"], pd.Timedelta("5D"), groups=table["id"], times=index
    )
    frame = fits.to_frame()
    assert frame.index.equals(index)
    assert list(frame) == ["id", "day", "intercept", "x", "n_rows", "status"]
    assert frame["id"].equals(table["id"])
    np.testing.assert_array_equal(frame["x"], fits.coef[:, 0])
    with pytest.raises(ValueError, match="another order"):
        fits.predict(table[["x"]][::-1], lag=1)


def test_rolling_factor_betas_agree_with_statsmodels(reference_data):
    table = pd.read_csv(reference_data / "series/french_monthly.csv")
    factors, assets = table[["MktRF", "SMB", "HML"]], table[["NoDur", "Enrgy", "Money"]]
    fits = fr.fit_rolling(OLS, factors, assets, 60, stats=True)
    for k, name in enumerate(assets):
        peer = RollingOLS(assets[name], sm.add_constant(factors), 60).fit()
        np.testing.assert_allclose(
            np.c_[fits.intercept[:, k], fits.coef[:, k]], peer.params, atol=1e-10
        )
        np.testing.assert_allclose(fits.std_err[:, k], peer.bse, rtol=1e-9)
        np.testing.assert_allclose(fits.r2[:, k], peer.rsquared, rtol=1e-9)


def test_an_exact_sum_of_bike_rentals_is_recovered(reference_data):
    table = pd.read_csv(reference_data / "series/bike_daily.csv", parse_dates=["dteday"])
    X, month = table[["casual", "registered", "yr"]], datetime.timedelta(30)
    fits = fr.fit_rolling(OLS, X, table["cnt"], month, times=table["dteday"], stats=True)
    np.testing.assert_allclose(fits.coef[3:] - [1, 1, 0], 0, atol=1e-9)
    np.testing.assert_allclose(fits.r2[3:], 1, rtol=1e-14)


@pytest.fixture
def refitted(monkeypatch):
    """Collect the lengths of the windows that are fitted from their own rows."""
    lengths, fit = [], schedule._fit_entries

    def recording(job, table, compiled):
        lengths.extend(schedule.lengths(table))
        fit(job, table, compiled)

    monkeypatch.setattr(schedule, "_fit_entries", recording)
    return lengths


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("window", "half_life"), [(None, None), (None, 3000), (4000, None)])
def test_dependent_columns_do_not_refit_every_window(rng, refitted, intercept, window, half_life):
    n, model = 30_000, fr.LinearRegression(fit_intercept=intercept)
    (Z, y), w, groups = series(rng, n, 2), rng.uniform(0.5, 2, n), rng.integers(0, 2, n)
    levels = rng.integers(0, np.where(np.arange(n) < 17_000, 3, 4))
    X = np.c_[Z, np.eye(4)[levels], Z @ [0.1, 30]]
    Y = np.c_[y + levels, np.where(rng.random(n) < 0.1, np.nan, y)]
    X[rng.random(X.shape) < 0.003] = np.nan
    options = {"groups": groups, "half_life": half_life}
    fits = fr.fit_rolling(model, X, Y, window, w, min_rows=9, stats=True, **options)
    assert len(refitted) < fits.status.size / 10
    for k in range(2):
        members = [((i, k), *m) for i, *m in windows(X, Y[:, k], window, w, every=997, **options)]
        check_members(fits, model, members, 9)
    at, *last = members[-1]
    kept = ~np.isnan(last[0].sum(axis=1) + last[1])
    rows = [part[kept] for part in last]
    summary = model.fit(*rows).summary(*rows)
    assert (fits.r2[at], fits.rmse[at]) == pytest.approx((summary.r2, summary.rmse), rel=1e-9)
    assert np.isnan(fits.std_err[at][1:]).all()


def test_columns_that_an_outlier_makes_look_alike_stay_apart(rng):
    X, _ = series(rng, 20_000, 2)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    X[0] = 1e13
    fits = fr.fit_rolling(OLS, X, X @ [1, 2], 3000)
    assert (fits.status[3000:] == fr.Status.OK).all()
    np.testing.assert_allclose(fits.coef[3000:] - [1, 2], 0, atol=1e-9)


def test_a_constant_target_does_not_hide_a_repeated_column(rng):
    x = rng.standard_normal((400, 1))
    X, y = np.c_[x, 3 * x], np.full(400, 2.0)
    rolling, grouped = fr.fit_rolling(OLS, X, y, 10), fr.fit_groups(OLS, X, y, np.arange(400) // 10)
    assert (np.r_[rolling.status[9:], grouped.status] == fr.Status.RANK_DEFICIENT).all()


def test_a_constant_target_has_statistics_without_a_refit(rng, refitted):
    fits = fr.fit_rolling(OLS, rng.standard_normal((300, 2)), np.full(300, 0.1), None, stats=True)
    assert max(refitted, default=0) < 10
    assert (fits.r2[3:] == 1).all()
    assert not np.c_[fits.coef, fits.rmse, fits.std_err][3:].any()


def test_dummies_for_successive_years_do_not_refit_every_window(rng, refitted):
    (Z, y), year = series(rng, 60_000, 1), np.arange(60_000) // 20_000
    X = np.c_[Z, np.eye(3)[year]]
    fits = fr.fit_rolling(OLS, X, y + year, None)
    assert len(refitted) < 600
    check_members(fits, OLS, windows(X, y + year, None, every=4001))


@pytest.mark.parametrize("make", [list, pl.Series, lambda times: pd.array(times, "Int64")])
def test_a_missing_time_does_not_round_the_others(rng, make):
    times = make([None, *range(1_700_000_000_000_000_000, 1_700_000_000_000_000_005)])
    fits = fr.fit_rolling(OLS, *series(rng, 6, 1), 3, times=times)
    assert fits.n_rows.tolist() == [0, 1, 2, 3, 3, 3]


def test_targets_with_names_of_two_levels_keep_them(rng):
    names = [("close", "A"), ("close", "B")]
    Y = pd.DataFrame(rng.random((5, 2)), columns=pd.MultiIndex.from_tuples(names))
    assert fr.fit_rolling(OLS, rng.random((5, 1)), Y, 3).to_frame()["target"].tolist() == names * 5
