"""`fit_batch`, and what the three functions share: statuses, accuracy and statistics."""

import pickle
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm

import fastreg as fr
from fastreg._many import lanes, schedule
from fastreg_kernels.many.members import PENDING
from tests.designs import LAYOUTS, conditioned
from tests.naive.many import check_members
from tests.naive.normal_equations import scaled_error, solve, solve_exactly

OLS = fr.LinearRegression()
MODELS = [
    OLS,
    fr.LinearRegression(fit_intercept=False),
    fr.Ridge(2.0),
    fr.Ridge(0.5, fit_intercept=False),
    fr.RecursiveLeastSquares(0.97, alpha=0.1),
    fr.PLSRegression(2),
    fr.LADRegression(0.3),
]


def stack(rng, fits, n, d):
    X = 2 + rng.standard_normal((fits, n, d))
    return X, X @ rng.standard_normal(d) + rng.standard_normal((fits, n))


def spoil(rng, X, y, w):
    """Give each of the first members a fault of its own."""
    X[1, :, 1] = 3 * X[1, :, 0]
    X[2, :, 2] = 0.1
    X[3, 4, 0] = np.inf
    y[4] = np.nan
    y[5, ::3], X[5, 1, 1], w[5, 2] = np.nan, np.nan, np.nan
    w[6, 2:], y[6, 2:] = 0, 1e9
    w[7, :7], y[7, :7] = 0, 1e9
    y[8, 0], w[8, 0] = -np.inf, 0
    X[9, :, 0] = 0
    y[10] = 4
    w[11] *= 1e-12


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_each_member_equals_the_model_fitted_alone(rng, model):
    X, y = stack(rng, 19, 21, 3)
    w = rng.uniform(0.5, 2, y.shape)
    spoil(rng, X, y, w)
    fits = fr.fit_batch(model, X, y, w)
    check_members(fits, model, zip(range(19), X, y, w, strict=True))
    assert fits.status[3] == fits.status[8] == fr.Status.NON_FINITE
    assert fits.status[4] == fr.Status.TOO_FEW_ROWS
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("model", MODELS[:4], ids=repr)
@pytest.mark.parametrize(("d", "size"), [(4, 19), (7, 19), (11, 19), (100, 8)])
def test_members_that_are_read_in_place_still_show_their_faults(rng, model, d, size):
    X, y = stack(rng, 19, 301, d)
    w, clean = rng.uniform(0.5, 2, y.shape), fr.fit_batch(model, X, y).coef
    spoil(rng, X, y, w)
    X[12, :, 0] *= 1e-170
    y[13, 1::7], y[14], X[15, 3:, 1] = np.nan, y[14] * 1e-170, np.nan
    for weights, some in (w, slice(size)), (None, slice(19 - size, 19)):
        given = X[some], y[some], None if weights is None else w[some]
        fits = fr.fit_batch(model, *given)
        members = zip(
            range(size), *given[:2], [None] * size if weights is None else w, strict=False
        )
        check_members(fits, model, members)
    np.testing.assert_array_equal(fr.fit_batch(model, X, y).coef[16:], clean[16:])


@pytest.mark.parametrize("d", [1, 2, 4, 5, 7, 8, 9, 16, 23, 40, 100])
def test_any_width_solves_the_normal_equations(rng, d):
    X, y = stack(rng, 9, 3 * d + 130, d)
    fits = fr.fit_batch(OLS, X, y)
    truth = np.array([solve(*member) for member in zip(X, y, strict=True)])
    np.testing.assert_allclose(np.c_[fits.intercept, fits.coef], truth, atol=1e-9)


@pytest.mark.parametrize("n", [12, 70, 3000])
def test_faults_are_found_without_weights_and_leave_other_members_bits_alone(rng, n):
    X, y = stack(rng, 170, n, 3)
    clean = fr.fit_batch(OLS, X, y).coef
    spoil(rng, X[150:], y[150:], np.ones((20, n)))
    X[9, :, 1] *= 1e-170
    fits = fr.fit_batch(OLS, X, y)
    check_members(fits, OLS, ((m, X[m], y[m], None) for m in [9, *range(150, 162)]))
    np.testing.assert_array_equal(fits.coef[10:151], clean[10:151])


@pytest.mark.parametrize("alpha", [0.0, 1e-3])
@pytest.mark.parametrize("offset", [0.0, 1e4])
def test_members_of_any_condition_keep_ten_digits(rng, alpha, offset):
    conditions = np.geomspace(1, 1e5 if offset else 1e9, 24)
    X = np.array([conditioned(rng, 30, 4, c) for c in conditions]) * [1, 1e-3, 50, 1]
    X += offset * np.array([1, 1e-3, 50, 0])
    y = X @ [1, -2e3, 0.1, 3] + rng.standard_normal((24, 30)) * 10.0 ** rng.uniform(-8, 1, (24, 1))
    model = fr.Ridge(alpha)
    batch = fr.fit_batch(model, X, y)
    rolling = fr.fit_rolling(model, X.reshape(-1, 4), y.ravel(), 30)
    for m in range(24):
        truth = solve_exactly(X[m], y[m], alpha=alpha)
        for fits, at in ((batch, m), (rolling, 30 * m + 29)):
            fit = SimpleNamespace(
                intercept_=fits.intercept[at], coef_=fits.coef[at], fit_intercept=1
            )
            assert scaled_error(fit, truth, X[m]) < 1e-10


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["polynomial", "dummies", "sorted ties"])
@pytest.mark.parametrize("model", [*MODELS[:2], fr.Ridge(1e-9)], ids=repr)
def test_badly_conditioned_groups_need_no_single_fits(rng, monkeypatch, model, kind, weighted):
    monkeypatch.delattr(schedule, "_one_by_one")
    groups = np.repeat(np.arange(13), rng.integers(30, 75, 13))
    x = rng.uniform(1, 2, (len(groups), 1))
    X = {
        "polynomial": x ** np.arange(1, 5),
        "dummies": np.c_[x, x * x + 1e-3 * x**3, x < 1.5, x >= 1.5, x * x],
        "sorted ties": (1 + np.arange(len(x))[:, None] // 4 % 7 / 7) ** np.arange(1, 5),
    }[kind]
    Y, w = rng.standard_normal((len(X), 2)), rng.choice([0, 0.3, 2, 5], len(X))
    w = w if weighted else np.ones(len(X))
    X[7, 1], Y[40, 0], Y[100, 1] = np.nan, np.nan, np.nan
    fits = fr.fit_groups(model, X, Y, groups, w if weighted else None)
    alpha = getattr(model, "alpha", 2.0**-200)
    for m, k in np.ndindex(13, 2):
        own = (groups == m) & ~np.isnan(X[:, 1] + Y[:, k]) & (w > 0)
        fit = SimpleNamespace(intercept_=fits.intercept[m, k], coef_=fits.coef[m, k], **vars(model))
        truth = solve_exactly(X[own], Y[own, k], w[own], alpha, model.fit_intercept)
        assert scaled_error(fit, truth, X[own], w[own]) < 1e-10
        assert fits.n_rows[m, k] == own.sum()


def test_small_slopes_keep_their_fit_where_the_first_columns_alone_need_huge_ones(rng):
    a, b, c = rng.integers(-99, 100, (3, 20, 30)).astype(float)
    X, y = np.stack([a, a + b / 2**27, b, c], axis=-1), a + b + c + rng.standard_normal((20, 30))
    batch = fr.fit_batch(OLS, X, y)
    rolling = fr.fit_rolling(OLS, X.reshape(-1, 4), y.ravel(), 30)
    for m in range(20):
        truth = solve_exactly(X[m], y[m], alpha=2.0**-200)
        for fits, at in ((batch, m), (rolling, 30 * m + 29)):
            errors = X[m] @ (fits.coef[at] - truth[1:]) + fits.intercept[at] - truth[0]
            assert np.linalg.norm(errors) < 1e-10 * np.linalg.norm(y[m])


def test_correlated_uncentred_data_stays_in_the_lanes(rng, monkeypatch):
    monkeypatch.setattr(lanes, "_PRECISE_COLUMNS", 0)
    monkeypatch.setattr(schedule, "_one_by_one", lambda *_: None)
    X = 100 + 0.3 * rng.standard_normal((2000, 6)) + rng.standard_normal((2000, 1))
    X[:, 4], X[:, 5] = 1.7e9 + 60 * np.arange(2000), np.arange(2000) % 500 == 0
    y = X[:, :4] @ [1, -2, 3, 1] + rng.standard_normal(2000)
    y[::50] = np.nan
    for fits in (
        fr.fit_batch(OLS, X.reshape(20, 100, 6), y.reshape(20, 100), stats=True),
        fr.fit_rolling(OLS, X, y, 100, stats=True),
    ):
        assert np.mean(fits.status == PENDING) < 0.01


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_squares_may_leave_the_range_of_float64(rng, scale):
    X = rng.standard_normal((12, 50, 3)) * scale
    y = X @ [1, 2, 3]
    np.testing.assert_allclose(fr.fit_batch(OLS, X, y).coef / [1, 2, 3], 1, rtol=1e-10)
    np.testing.assert_allclose(fr.fit_rolling(OLS, X[0], y[0], 9).coef[8:] / [1, 2, 3], 1, 1e-10)


def test_rounding_of_float32_is_lost_rank(rng):
    X = rng.dirichlet([2, 2, 2], (10, 500)).astype("f4")
    fits = fr.fit_batch(OLS, X, X @ [1, 2, 6] + 0.01 * rng.standard_normal((10, 500)))
    assert (fits.status == fr.Status.RANK_DEFICIENT).all()
    np.testing.assert_allclose(fits.coef - [-2, -1, 3], 0, atol=0.01)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_layouts_and_dtypes_give_the_same_fits(rng, layout, dtype):
    X, y = rng.integers(-99, 99, (11, 20, 3)).astype(float), rng.standard_normal((11, 20))
    laid = LAYOUTS[layout](X.reshape(220, 3).astype(dtype))
    laid.flags.writeable = False
    truth = fr.fit_batch(OLS, X, y).coef
    for stacked in (laid.reshape(11, 20, 3), np.asfortranarray(X.astype(dtype))):
        np.testing.assert_array_equal(fr.fit_batch(OLS, stacked, np.asfortranarray(y)).coef, truth)
    groups = np.repeat(np.arange(11), 20)
    np.testing.assert_array_equal(fr.fit_groups(OLS, laid, y.ravel(), groups).coef, truth)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i2"])
@pytest.mark.parametrize(("n", "d"), [(45, 9), *((131, d) for d in (1, 2, 3, 4, 7, 10, 15, 16))])
def test_the_lanes_solve_members_of_any_layout_and_dtype(rng, monkeypatch, layout, dtype, n, d):
    monkeypatch.setattr(schedule, "_one_by_one", None)
    X, y = rng.integers(-99, 99, (11, n, d)), rng.standard_normal((11, n))
    laid = LAYOUTS[layout](X.reshape(-1, d).astype(dtype)).reshape(X.shape)
    truth = [np.linalg.lstsq(np.c_[np.ones(n), a], b)[0][1:] for a, b in zip(X, y, strict=True)]
    np.testing.assert_allclose(fr.fit_batch(OLS, laid, y).coef, truth, atol=1e-15)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("collinear", [False, True])
def test_targets_of_one_design_drop_their_own_rows(rng, model, collinear):
    X, Y = rng.standard_normal((40, 3)), rng.standard_normal((40, 12))
    X[:, 2] += 1e4 * X[:, 1] * collinear
    X[3, 0] = Y[0] = Y[5:9, 1] = Y[:, 4] = Y[3, 5] = np.nan
    Y[7, 2] = np.inf
    fits = fr.fit_batch(model, X, Y)
    assert fits.coef.shape == (12, 3)
    check_members(fits, model, ((k, X, Y[:, k], None) for k in range(12)))
    assert fits.predict(X).shape == Y.shape


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n", [30, 1500])
def test_targets_with_scattered_gaps_equal_the_model_alone(rng, n, layout):
    X, Y, w = rng.standard_normal((n, 3)), rng.standard_normal((n, 21)), rng.uniform(0, 2, n)
    Y[rng.integers(n, size=25), rng.integers(21, size=25)] = np.nan
    fits = fr.fit_batch(OLS, X, LAYOUTS[layout](Y), w, stats=True)
    check_members(fits, OLS, ((k, X, Y[:, k], w) for k in range(21)))


@pytest.mark.parametrize("table", [np.array, np.asfortranarray, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("gap", [None, 5, 200, 299])
def test_targets_of_one_design_are_fitted_in_slices_until_one_has_a_gap(
    rng, monkeypatch, table, gap
):
    monkeypatch.setattr(schedule, "_SLICE_VALUES", 1)
    X, Y, w = rng.standard_normal((30, 3)), rng.standard_normal((30, 300)), np.arange(30) % 3
    if gap:
        Y[4, gap] = np.nan
    fits = fr.fit_batch(OLS, X, table(Y), w)
    check_members(fits, OLS, ((k, X, Y[:, k], w) for k in range(300)))


def test_many_targets_and_large_members_take_other_routes_to_the_same_fits(rng, monkeypatch):
    X, Y = rng.standard_normal((300, 3)), rng.standard_normal((300, 270))
    Y[5, ::20] = np.nan
    fits = fr.fit_batch(OLS, X, Y, stats=True)
    check_members(fits, OLS, ((k, X, Y[:, k], None) for k in range(0, 270, 10)))
    for module in (lanes, schedule):
        monkeypatch.setattr(module, "LARGE_NS", 1.0)
    large = fr.fit_batch(OLS, X, Y, stats=True)
    for name in ("coef", "n_rows", "status", "r2", "rmse", "std_err"):
        np.testing.assert_allclose(getattr(large, name), getattr(fits, name), atol=1e-12)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(("n", "d"), [(40, 4), (12, 100), (700, 130)])
def test_members_that_take_too_long_for_one_call_equal_the_model_alone(
    rng, monkeypatch, model, n, d
):
    monkeypatch.setattr(schedule, "LARGE_NS", 1.0)
    (X, y), w = stack(rng, 3, n, d), rng.uniform(0.5, 2, (3, n))
    X[1, 5, 2] = y[2, 7] = np.nan
    fits = fr.fit_batch(model, X, y, w, stats=True)
    check_members(fits, model, ((m, X[m], y[m], w[m]) for m in range(3)))


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
def test_pls_fits_groups_of_any_size(rng, layout):
    X, model = layout(rng.standard_normal((14_000, 700))), fr.PLSRegression(2)
    y, groups = X[:, 0] + rng.standard_normal(len(X)), np.arange(len(X)) >= 100
    members = ((m, X[groups == m], y[groups == m], None) for m in range(2))
    check_members(fr.fit_groups(model, X, y, groups), model, members)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("noise", [1.0, 1e-6])
def test_statistics_agree_with_statsmodels(rng, intercept, noise):
    X, w = 1 + rng.standard_normal((10, 30, 3)), rng.uniform(0.5, 2, (10, 30))
    y = X @ [1, 2, 3] + noise * rng.standard_normal((10, 30))
    w[:, :4] = 0
    fits = fr.fit_batch(fr.LinearRegression(fit_intercept=intercept), X, y, w, stats=True)
    for m in range(10):
        design = sm.add_constant(X[m, 4:]) if intercept else X[m, 4:]
        peer = sm.WLS(y[m, 4:], design, w[m, 4:]).fit(method="qr")
        np.testing.assert_allclose(fits.std_err[m, 1 - intercept :], peer.bse, rtol=1e-8)
        np.testing.assert_allclose(fits.r2[m], peer.rsquared, rtol=1e-12)
        np.testing.assert_allclose(fits.rmse[m] ** 2, peer.ssr / w[m].sum(), rtol=1e-8)


@pytest.mark.parametrize("model", MODELS[2:], ids=repr)
def test_statistics_of_other_models_are_those_of_their_residuals(rng, model):
    X, y = stack(rng, 3, 25, 3)
    w = rng.uniform(0.5, 2, 25)
    fits = fr.fit_batch(model, X, y, w, stats=True)
    squares = fits.residuals(X, y) ** 2 @ w
    spread = (y - np.average(y, axis=1, weights=w)[:, None]) ** 2 @ w
    np.testing.assert_allclose(fits.rmse, np.sqrt(squares / w.sum()), rtol=1e-10)
    np.testing.assert_allclose(fits.r2, 1 - squares / spread, rtol=1e-10)
    assert not hasattr(fits, "std_err")


def test_results_print_pickle_and_become_a_frame(rng):
    X, y = stack(rng, 5, 9, 2)
    y[0] = np.nan
    fits = pickle.loads(pickle.dumps(fr.fit_batch(OLS, X, y)))
    assert repr(fits) == "<BatchFits of LinearRegression(): 4 OK, 1 TOO_FEW_ROWS>"
    frame = fits.to_frame()
    assert list(frame) == ["intercept", "x0", "x1", "n_rows", "status"]
    assert frame["status"].tolist() == ["TOO_FEW_ROWS"] + ["OK"] * 4
    assert np.isnan(fits.predict(X)[0]).all()
    with pytest.raises(AttributeError, match="stats=True"):
        _ = fits.r2
    Y = pd.DataFrame(y[1:3].T, columns=["a", "b"])
    assert fr.fit_batch(OLS, X[1], Y).to_frame()["target"].tolist() == ["a", "b"]


@pytest.mark.parametrize("model", [OLS, fr.LADRegression()], ids=repr)
def test_batches_may_be_empty(model):
    assert fr.fit_batch(model, np.empty((0, 5, 2)), np.empty((0, 5))).coef.shape == (0, 2)
    fits = fr.fit_batch(model, np.empty((3, 0, 2)), np.empty((3, 0)))
    assert (fits.status == fr.Status.TOO_FEW_ROWS).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"y": np.ones((4, 2))}, ValueError, r"y must have shape \(2, 4\)"),
        ({"sample_weight": [1, 1]}, ValueError, "sample_weight must have shape"),
        ({"sample_weight": [1, 1, -1, 1]}, ValueError, "sample_weight has a negative value"),
        ({"y": np.full((2, 4), np.nan), "missing": "raise"}, ValueError, "y has a missing value"),
        ({"missing": "skip"}, ValueError, "missing must be"),
        ({"min_rows": 0}, ValueError, "min_rows must be"),
        ({"model": fr.Ridge(-1)}, ValueError, "alpha must be"),
        ({"model": fr.Ridge}, TypeError, "not the class Ridge"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        fr.fit_batch(**{"model": OLS, "X": np.ones((2, 4, 1)), "y": np.ones((2, 4))} | change)


@pytest.mark.parametrize("model", [OLS, fr.LADRegression()], ids=repr)
def test_results_do_not_depend_on_the_threads(rng, model):
    X, y = stack(rng, 400 if model is OLS else 40, 50, 4)
    rows, results = (X.reshape(-1, 4), y.ravel()), []
    try:
        for threads in (1, 2):
            fr.set_num_threads(threads)
            fits = fr.fit_batch(model, X, y), fr.fit_rolling(model, *rows, 30)
            results.append(np.concatenate([each.coef for each in fits]))
    finally:
        fr.set_num_threads(None)
    np.testing.assert_array_equal(*results)


def test_memory_is_the_output_and_little_more(rng):
    n = 1_000_000
    X, y, groups = rng.random((n, 3), "f4"), rng.random(n), rng.integers(0, 1000, n)
    for call, budget in (
        (lambda: fr.fit_batch(OLS, X.reshape(1000, -1, 3), y.reshape(1000, -1)), 0),
        (lambda: fr.fit_groups(OLS, X, y, groups), 16 * n),
        (lambda: fr.fit_rolling(OLS, X, y + X[:, 0], 200_000), (41 + 8) * n),
    ):
        fr.set_num_threads(1)
        try:
            call()
            tracemalloc.start()
            call()
            assert tracemalloc.get_traced_memory()[1] < budget + 4e6
        finally:
            tracemalloc.stop()
            fr.set_num_threads(None)


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("weighted", [False, True])
def test_long_members_equal_the_model_fitted_alone(rng, d, dtype, weighted):
    X = (500 + 30 * rng.standard_normal((20, 1301, d))).astype(dtype)
    y = (X.sum(axis=2) + rng.standard_normal((20, 1301))).astype("f4" if dtype == "f4" else "f8")
    w = rng.integers(0, 3, (20, 1301)) * (np.arange(1301) != 5) if weighted else None
    X[10, :, 0], y[17, 1300], y[18, 5] = 7, np.nan, np.inf
    for given in (X, np.asfortranarray(X)):
        members = ((m, X[m], y[m], w if w is None else w[m]) for m in range(20))
        check_members(fr.fit_batch(OLS, given, y, w), OLS, members)


@pytest.mark.parametrize("shape", [(3, 0, 2), (900, 21, 1), (700, 33, 2), (40, 301, 9)])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, np.float32, np.int16, np.flip])
def test_each_member_of_a_new_stack_is_predicted_by_its_own_fit(rng, shape, layout):
    X, y = stack(rng, shape[0], 12, shape[2])
    y[1] = np.nan
    fits, new = fr.fit_batch(OLS, X, y), layout(rng.integers(-9, 9, shape) * 1.0)
    truth = np.einsum("fnd,fd->fn", new, fits.coef) + fits.intercept[:, None]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fits)).predict(new), truth, atol=1e-11)
