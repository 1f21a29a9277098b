import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from tests.designs import LAYOUTS, conditioned
from tests.naive import normal_equations


def coefficients(model):
    return np.r_[np.asarray(model.intercept_)[None], model.coef_.T]


@pytest.mark.parametrize("d", [*range(1, 27), 33, 70, 131])
def test_equals_the_normal_equations_for_any_shape_layout_and_dtype(d):
    rng = np.random.default_rng(d)
    for layout in LAYOUTS.values():
        n, t = 2 * d + rng.integers(5, 300), rng.choice([1, 1, 2, 11])
        X = layout(rng.uniform(0, 100, (n, d)).astype(rng.choice(["f8", "f4", "i8", "i4", "u1"])))
        y = layout(rng.standard_normal((n, t)).astype(rng.choice(["f8", "f4"])))
        w = rng.uniform(0, 2, n) if rng.integers(2) else None
        alpha, intercept = rng.choice([0.0, 30.0]), bool(rng.integers(2))
        model = fr.Ridge(alpha, fit_intercept=intercept).fit(X, y, w)
        expected = normal_equations.solve(X, y, w, alpha, intercept)
        assert_allclose(coefficients(model), expected, rtol=1e-8, atol=1e-10)
        assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_, atol=1e-12)


@pytest.mark.parametrize(
    ("n", "d", "rank"), [(40, 9, 4), (9, 40, 8), (30, 200, 11), (300, 150, 140), (1, 3, 0)]
)
@pytest.mark.parametrize("alpha", [0.0, 0.5])
def test_deficient_and_wide_fits_equal_the_pseudoinverse(rng, n, d, rank, alpha):
    X = 2 + rng.standard_normal((n, rank)) @ rng.standard_normal((rank, d))
    y, w = rng.standard_normal((n, 2)), rng.uniform(0.5, 2, n)
    root = np.sqrt(w)[:, None]
    A, b = (root * (v - np.average(v, axis=0, weights=w)) for v in (X, y))
    U, s, Vt = np.linalg.svd(A, full_matrices=False)
    expected = (Vt[:rank].T * (s[:rank] / (s[:rank] ** 2 + alpha))) @ U[:, :rank].T @ b
    model = (fr.Ridge(alpha) if alpha else fr.LinearRegression()).fit(X, y, w)
    assert_allclose(model.coef_, expected.T, atol=1e-10)
    assert alpha or model.rank_ == rank


def test_a_small_float32_column_is_signal(rng):
    X = (rng.standard_normal((600_000, 2)) * [1, 0.02]).astype("f4")
    model = fr.LinearRegression().fit(X, (X @ [1, 40]).astype("f4"))
    assert model.rank_ == 2
    assert_allclose(model.coef_, [1, 40], atol=1e-4)


def test_float32_rounding_is_not_signal(rng):
    X = rng.dirichlet([2, 2, 2], 500).astype("f4")
    model = fr.LinearRegression().fit(X, X @ [1, 2, 6] + 0.01 * rng.standard_normal(500))
    assert model.rank_ == 2
    assert_allclose(model.coef_, [-2, -1, 3], atol=0.01)


def test_timestamps_keep_their_slope():
    x = 1_700_000_000 + 60 * np.arange(200)
    model = fr.LinearRegression().fit(x[:, None], 5 + 0.25 * (x - x[0]))
    assert model.coef_[0] == pytest.approx(0.25, abs=1e-10)


def test_a_huge_column_keeps_its_intercept():
    k = np.arange(12)
    model = fr.LinearRegression().fit((2e14 + 1e13 * k)[:, None], 3 - 0.5 * k)
    assert_allclose(coefficients(model), [13, -5e-14], rtol=1e-12)


@pytest.mark.parametrize("wild", [1e9, 1e308])
def test_rows_of_zero_weight_are_left_out(rng, wild):
    X, y = rng.standard_normal((14, 7)), rng.standard_normal(14)
    y[6:], X[8] = wild, -wild
    model = fr.LinearRegression().fit(X, y, np.r_[np.ones(6), np.zeros(8)])
    expected = np.linalg.pinv(X[:6] - X[:6].mean(0), rcond=1e-10) @ y[:6]
    assert_allclose(model.coef_, expected, atol=1e-11)
    assert model.rank_ == 5


def test_whole_weights_repeat_rows(rng):
    X, y, w = rng.standard_normal((30, 3)), rng.standard_normal(30), rng.integers(0, 4, 30)
    expected = normal_equations.solve(X.repeat(w, axis=0), y.repeat(w), alpha=3.0)
    assert_allclose(coefficients(fr.Ridge(3.0).fit(X, y, w)), expected, rtol=1e-11)


def test_a_constant_column_gets_no_slope(rng):
    X = np.c_[rng.standard_normal(49), np.full(49, 0.1)]
    model = fr.LinearRegression().fit(X, 1 + 2 * X[:, 0])
    assert_allclose(coefficients(model), [1, 2, 0], atol=1e-14)


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e-95, 1e95, 1e170, 1e300])
def test_values_whose_squares_leave_the_range(rng, scale):
    X = rng.standard_normal((50, 3))
    y = X @ [1, 2, 3]
    assert_allclose(fr.LinearRegression().fit(X * scale, y * scale).coef_, [1, 2, 3])
    assert_allclose(fr.LinearRegression().fit(X * [scale, 1, 1], y).coef_, [1 / scale, 2, 3])
    assert_allclose(fr.LinearRegression().fit(X, y, scale * rng.uniform(1, 2, 50)).coef_, [1, 2, 3])
    assert_allclose(fr.LinearRegression().fit(X[:3] * scale, y[:3]).predict(X[:3] * scale), y[:3])
    expected = normal_equations.solve_exactly(X * scale, y, alpha=1.0)
    assert_allclose(coefficients(fr.Ridge().fit(X * scale, y))[1:], expected[1:], rtol=1e-10)


def test_coefficients_beyond_the_range_are_refused(rng):
    X = rng.standard_normal((9, 1))
    with pytest.raises(ValueError, match="range"):
        fr.LinearRegression().fit(X * 1e-200, X[:, 0] * 1e200)


def test_ridge_does_not_penalise_the_intercept(rng):
    X = 3 + rng.standard_normal((80, 2))
    y = X @ [1, -2] + rng.standard_normal(80)
    change = coefficients(fr.Ridge(50).fit(X, y + 1000)) - coefficients(fr.Ridge(50).fit(X, y))
    assert_allclose(change, [1000, 0, 0], atol=1e-10)


def test_one_heavy_row_far_from_the_others(rng):
    X, y, w = rng.standard_normal((40, 2)), rng.standard_normal(40), np.ones(40)
    X[3], w[3] = 1e3, 1e14
    truth = normal_equations.solve_exactly(X, y, w)
    assert_allclose(coefficients(fr.LinearRegression().fit(X, y, w)), truth, rtol=1e-9)


@pytest.mark.parametrize("shape", [(60_000, 9), (900, 330)])
def test_the_same_bits_on_any_number_of_threads(rng, shape):
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]
    try:
        fr.set_num_threads(1)
        alone = coefficients(fr.LinearRegression().fit(X, y))
    finally:
        fr.set_num_threads(None)
    assert_array_equal(coefficients(fr.LinearRegression().fit(X, y)), alone)


@pytest.mark.parametrize("seed", range(10))
def test_a_constant_target_does_not_hide_lost_rank(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((300, 3)) @ rng.standard_normal((3, 4))
    assert fr.LinearRegression().fit(X, np.ones(300)).rank_ == 3
    assert fr.LinearRegression().partial_fit(X, np.ones(300)).rank_ == 3
    assert fr.LinearRegression(fit_intercept=False).fit(X.T, np.zeros(4)).rank_ == 3


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    ("n", "d", "t"), [(1, 1, 2), (5, 129, 193), (131, 257, 7), (259, 3, 389), (1100, 5, 1030)]
)
def test_many_targets_are_predicted_from_any_layout(rng, n, d, t, layout):
    model = fr.Ridge().fit(rng.standard_normal((9, d)), rng.standard_normal((9, t)))
    X, model.coef_ = layout(rng.standard_normal((n, d))), layout(model.coef_)
    assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_, atol=1e-13)


@pytest.mark.parametrize("targets", [1, 3, 30])
def test_a_prediction_has_the_same_bits_wherever_its_row_stands(rng, targets):
    X = rng.standard_normal((1923, 134))
    model = fr.LinearRegression().fit(X, rng.standard_normal((1923, targets)))
    whole = model.predict(X)
    for start, stop in (0, 1), (3, 964), (1915, 1918):
        assert np.array_equal(model.predict(X[start:stop]), whole[start:stop])


@pytest.mark.parametrize(
    ("n", "d", "t"), [(9, 9, 1), (150, 150, 2), (31, 401, 7), (50, 2999, 13), (9, 11, 4)]
)
def test_square_and_wide_data_of_any_targets_gets_the_smallest_slopes(rng, n, d, t):
    X, Y = 3 + rng.standard_normal((n, d)), rng.standard_normal((n, t))
    model = fr.LinearRegression().fit(X, Y)
    truth = np.linalg.lstsq(X - X.mean(0), Y - Y.mean(0), rcond=1e-10)[0].T
    assert model.rank_ == n - 1
    assert_allclose(model.coef_, truth, atol=1e-10 * abs(truth).max())


@pytest.mark.parametrize("d", [2, 5, 40, 470])
def test_a_square_fit_has_the_smallest_slopes(rng, d):
    X, y = 3 + rng.standard_normal((d, d)), rng.standard_normal(d)
    model, truth = fr.LinearRegression().fit(X, y), np.linalg.lstsq(X - X.mean(0), y, 1e-10)[0]
    assert model.rank_ == d - 1
    assert_allclose(model.coef_, truth, atol=1e-10 * abs(truth).max())
    assert_allclose(model.partial_fit(X, y).coef_, truth, atol=1e-10 * abs(truth).max())


@pytest.mark.parametrize("n", [40, 41, 160])
@pytest.mark.parametrize("model", [fr.LinearRegression(), fr.Ridge(1e-9, fit_intercept=False)])
def test_further_rows_follow_a_fit_that_put_off_its_summary(rng, tmp_path, model, n):
    X, w = conditioned(rng, 200, 40, 1e4), 1.0 + np.arange(200) % 3
    y = X @ rng.standard_normal(40) + 1e-3 * rng.standard_normal(200)
    head = X[:n].copy(), y[:n].copy(), w[:n].copy()
    models = [copy.copy(model).fit(*head) for _ in range(3)]
    assert models[0]._put_off
    for array in head:
        array[:] = 0
    models[1].save(tmp_path / "model")
    pickled = pickle.dumps(models[2])
    assert X[0].tobytes() not in pickled
    alpha, intercept = getattr(model, "alpha", 0.0), model.fit_intercept
    Z = (X - intercept * np.average(X, 0, w)) * np.sqrt(w)[:, None]
    u = (y - intercept * np.average(y, 0, w)) * np.sqrt(w)
    truth = np.linalg.lstsq(np.r_[Z, alpha**0.5 * np.eye(40)], np.r_[u, np.zeros(40)])[0]
    for each in models[0], fr.load(tmp_path / "model"), pickle.loads(pickled):
        each.partial_fit(X[n:], y[n:], w[n:])
        assert_allclose(each.coef_, truth, atol=1e-10 * abs(truth).max())
        assert each._put_off is None


def test_rows_that_were_put_off_keep_the_rounding_of_float32(rng):
    X = np.float32(rng.standard_normal((12, 2)) @ rng.standard_normal((2, 12)))
    model = fr.LinearRegression().fit(X, rng.standard_normal(12))
    assert model._put_off
    assert model.merge(copy.copy(model)).rank_ == 2


def test_a_new_fit_drops_the_rows_that_the_last_one_kept(rng):
    X, y = rng.standard_normal((60, 5)), rng.standard_normal(60)
    model = fr.LinearRegression().fit(X[:5], y[:5]).fit(X[5:30], y[5:30])
    assert model._put_off is None
    truth = normal_equations.solve(X[5:], y[5:])
    assert_allclose(coefficients(model.partial_fit(X[30:], y[30:])), truth, rtol=1e-10)


def test_further_rows_follow_a_square_fit(rng):
    X, y = 3 + rng.standard_normal((200, 150)), rng.standard_normal(200)
    model = fr.LinearRegression().fit(X[:150], y[:150]).partial_fit(X[150:], y[150:])
    assert_allclose(model.coef_, np.linalg.lstsq(np.c_[np.ones(200), X], y)[0][1:], atol=1e-11)
