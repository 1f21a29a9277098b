import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_estimator

from fastreg import RecursiveLeastSquares as RLS
from fastreg import fit_rolling
from tests.designs import NIST, nist, nist_digits
from tests.naive.rls import discounted_fit, gain_vector_rls


def coefficients(model):
    return np.r_[model.intercept_, model.coef_]


@pytest.fixture
def data(rng):
    X = rng.standard_normal((200, 3))
    return X, 4 + X @ [1, -2, 0.5] + rng.standard_normal(200)


@pytest.mark.parametrize("forgetting", [1.0, 0.97])
def test_equals_the_gain_vector_update(data, rng, forgetting):
    X, y = data
    w = rng.uniform(0.5, 2, 200)
    errors, path, P = gain_vector_rls(X, y, forgetting, 100.0, w)
    model = RLS(forgetting, alpha=0.01, fit_intercept=False)
    trace = model.filter(X, y, w, return_coef=True)
    assert_allclose(trace.error, errors, atol=1e-10)
    assert_allclose(trace.prediction, y - errors, atol=1e-10)
    assert_allclose(trace.coef, path, atol=1e-10)
    assert not trace.intercept.any()
    assert_allclose(model.covariance_, P, atol=1e-12)


@pytest.mark.parametrize("d", [*range(1, 19), 33, 70])
def test_minimises_its_objective_at_every_width(rng, d):
    X = 3 + rng.standard_normal((300, d))
    y, w = X @ rng.standard_normal(d) + rng.standard_normal(300), rng.integers(0, 3, 300)
    for alpha, intercept in [(0.0, True), (0.0, False), (50.0, True)]:
        model = RLS(0.99, alpha=alpha, fit_intercept=intercept).fit(X, y, w)
        expected = discounted_fit(X, y, 0.99, w, alpha, intercept)
        assert_allclose(coefficients(model), expected, atol=1e-10)


def test_covariance_has_the_intercept_first(data):
    A = np.c_[np.ones(200), data[0]]
    assert_allclose(RLS().fit(*data).covariance_, np.linalg.inv(A.T @ A), atol=1e-15)


def test_half_life_halves_the_weight(data):
    expected = discounted_fit(*data, 0.5 ** (1 / 20))
    assert_allclose(coefficients(RLS(half_life=20).fit(*data)), expected)


@pytest.mark.parametrize("form", [np.array, list, tuple, lambda x: np.repeat(x, 2)[::2], pd.Series])
def test_update_gives_the_bits_of_filter(data, form):
    X, y = data
    whole, stepped = RLS(0.95), RLS(0.95)
    trace = whole.filter(X, y)
    for i in range(200):
        assert stepped.predict_one(form(X[i])) == trace.prediction[i]
        assert stepped.update(form(X[i]), y[i]) == trace.error[i]
    assert_array_equal(stepped.state_, whole.state_)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        pd.DataFrame,
        lambda X: X.astype("i2"),
        lambda X: X[:, ::-1].copy()[:, ::-1],
    ],
)
def test_layout_and_dtype_change_no_bits(rng, form):
    X, y = rng.integers(-50, 50, (300, 11)).astype(float), rng.standard_normal(300)
    assert_array_equal(RLS(0.98).fit(form(X), y).state_, RLS(0.98).fit(X, y).state_)


@pytest.mark.parametrize(
    "resume",
    [copy.copy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: RLS.from_state(m.state_)],
)
def test_a_copy_continues_with_the_same_bits_and_apart(data, resume):
    X, y = data
    first = RLS(0.95, alpha=2.0).fit(X[:100], y[:100])
    before = first.state_.copy()
    second = resume(first).partial_fit(X[100:], y[100:])
    assert_array_equal(second.state_, RLS(0.95, alpha=2.0).fit(X, y).state_)
    assert_array_equal(first.state_, before)


def test_a_wide_collinear_stream_has_the_same_bits_row_by_row(rng):
    X, y = rng.standard_normal((150, 27)), rng.standard_normal(150)
    X[:, 20] = X[:, 1] - 3 * X[:, 12]
    trace, model = RLS(0.98).filter(X, y, return_coef=True), RLS(0.98)
    for i in range(150):
        assert model.update(X[i], y[i]) == trace.error[i]
        assert_array_equal(model.coef_, trace.coef[i])


def test_expanding_windows_stay_refused_after_a_row_out_of_range(rng):
    X, y = rng.standard_normal((30, 2)), rng.standard_normal(30)
    X[:10, 1], X[10, 1] = 0.0, 1e-140
    fits = fit_rolling(RLS(), X, y, None)
    assert np.isfinite(fits.coef[5:10]).all()
    assert np.isnan(fits.coef[10:]).all()


def test_each_target_is_as_if_fitted_alone(data):
    X, y = data
    Y = np.c_[y, X[:, 0] ** 2]
    model = RLS(0.98).fit(X[:150], Y[:150])
    errors = model.update(X[150], Y[150])
    trace = model.filter(X[151:], Y[151:], return_coef=True)
    for k in range(2):
        alone = RLS(0.98).filter(X, Y[:, k], return_coef=True)
        assert errors[k] == alone.error[150]
        assert_array_equal(trace.coef[:, k], alone.coef[151:])
        assert_array_equal(model.coef_[k], alone.coef[-1])
    assert_allclose(model.predict_one(X[0]), model.predict(X[:1])[0])


def test_unidentified_coefficients_are_zero_until_ready():
    model = RLS()
    assert (model.predict_one([1, 2]), model.ready_) == (0, False)
    model.partial_fit([[0, 7], [1, 7], [2, 7]], [1, 3, 5])
    assert_allclose(coefficients(model), [1, 2, 0], atol=1e-14)
    assert not model.ready_
    assert model.covariance_[2, 2] == np.inf
    model.update([0, 8], 4)
    assert_allclose(coefficients(model), [-20, 2, 3])
    assert model.ready_


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("forgetting", [1.0, 0.9, 0.999])
def test_rounding_never_identifies_a_collinear_column(rng, forgetting, dtype):
    for _ in range(100):
        X = rng.dirichlet(np.full(5, 2.0), 2000).astype(dtype)
        model = RLS(forgetting).fit(X, X @ np.arange(5) + 0.001 * rng.standard_normal(2000))
        assert not model.ready_
        assert_allclose(model.coef_, np.arange(5) - 4, atol=0.05)


@pytest.mark.parametrize("noise", [0.0, 0.01])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("forgetting", "quiet"), [(0.9, 8000), (0.999, 150_000)])
@pytest.mark.parametrize("fault", ["all silent", "first silent", "stuck", "last stuck", "tied"])
def test_quiet_inputs_leave_the_slopes_alone(rng, fault, forgetting, quiet, intercept, noise):
    X = rng.standard_normal((200 + quiet + 400, 3))
    middle, slopes = X[200:-400], np.array([1, -2, 0.5])
    columns, values = {
        "all silent": ([0, 1, 2], 0.0),
        "first silent": (0, 0.0),
        "stuck": (1, 0.7),
        "last stuck": (2, 0.7),
        "tied": (1, 0.3 * middle[:, 0] + 0.1),
    }[fault]
    middle[:, columns] = values
    y = X @ slopes + noise * rng.standard_normal(len(X))
    trace = RLS(forgetting, fit_intercept=intercept).filter(X, y, return_coef=True)
    assert np.isfinite(trace.error).all()
    assert abs(trace.coef[200:-400] - slopes).max() < (0.1 if noise else 1e-11)
    expected = discounted_fit(X[-40_000:], y[-40_000:], forgetting, intercept=intercept)
    assert_allclose(trace.coef[-1], expected[1:], atol=1e-10)


@pytest.mark.parametrize("stuck_at", [0.0, 0.7])
def test_a_lost_slope_keeps_its_value_while_the_others_move(rng, stuck_at):
    X = rng.standard_normal((4000, 2))
    X[200:, 0] = stuck_at
    y = X @ [1, 2] + (np.arange(4000) > 3000) * (5 + 3 * X[:, 1])
    assert_allclose(coefficients(RLS(0.9).fit(X, y)), [5, 1, 5])


@pytest.mark.parametrize("row", [0, 20])
@pytest.mark.parametrize("spike", [5e21, 1e60])
def test_a_spike_is_learnt_and_then_forgotten_without_trace(rng, spike, row):
    X = rng.standard_normal((4000, 2))
    X[row] = spike
    y = X.sum(1)
    assert_allclose(RLS().fit(X[:50], y[:50]).predict_one(X[row]), 2 * spike)
    y[100:] = 3 + X[100:] @ [2, -1]
    assert_allclose(coefficients(RLS(0.9).fit(X, y)), [3, 2, -1])


def test_a_float32_spike_is_applied_whole(rng):
    X = rng.standard_normal((50, 2)).astype("f4")
    X[20] = 5e21
    assert_allclose(RLS().fit(X, X.sum(1)).predict(X[20:21]), 1e22, rtol=1e-6)


def test_large_offsets_cost_no_digits():
    x = 1_700_000_000 + 60 * np.arange(200)
    assert_allclose(RLS().fit(x[:, None], 5 + 0.25 * (x - x[0])).coef_, 0.25, rtol=1e-13)
    k = np.arange(12)
    model = RLS().fit((2e14 + 1e13 * k)[:, None], 3 - 0.5 * k)
    assert_allclose(coefficients(model), [13, -5e-14], rtol=1e-13)


@pytest.mark.parametrize("condition", [1e2, 1e5, 1e8, 1e10])
def test_is_about_as_accurate_as_qr(rng, condition):
    Q, V = (np.linalg.qr(rng.standard_normal((n, 6)))[0] for n in (2000, 6))
    X = Q * np.geomspace(1, 1 / condition, 6) @ V
    assert_allclose(RLS().fit(X, X.sum(1)).coef_, 1, atol=max(1e-13, 1e-15 * condition))


@pytest.mark.parametrize("name", NIST)
def test_matches_certified_values_about_as_well_as_qr(reference_data, name):
    X, y, intercept, certified = nist(reference_data, name)
    Q, R = np.linalg.qr(np.c_[np.ones(len(y)), X] if intercept else X)
    qr_error = abs(np.linalg.solve(R, Q.T @ y) / certified - 1).max()
    digits = nist_digits(RLS(fit_intercept=intercept).fit(X, y), certified)
    assert digits >= min(10, -np.log10(qr_error + 1e-16) - 1)


def test_rows_of_zero_weight_only_age_the_others(data):
    X, y = data
    w = np.arange(200) % 3 > 0
    spoilt = RLS(0.9).fit(np.where(w[:, None], X, 1e200), np.where(w, y, 1e9), w)
    assert_allclose(coefficients(spoilt), discounted_fit(X, y, 0.9, w))


@pytest.mark.parametrize("scale", [1e-120, 1e120])
def test_units_do_not_matter(data, scale):
    X, y = data
    assert_allclose(RLS().fit(X * scale, y * scale).coef_, discounted_fit(X, y)[1:])


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_squares_out_of_range_are_refused(data, scale):
    with pytest.raises(ValueError, match="row 0 leave float64's range"):
        RLS().fit(data[0] * scale, data[1])


@pytest.mark.parametrize(
    ("x", "y", "weight", "message"),
    [
        ([1, np.nan, 3], 1, 1, "x has a missing value .* column 1"),
        ([1, None, 3], 1, 1, "x has a missing value .* column 1"),
        (np.ma.array([1.0, 2, 3], mask=[0, 1, 0]), 1, 1, "x has a missing value"),
        ([1, 2, np.inf], 1, 0, "x has infinity .* column 2"),
        ([1, 2, 3], np.inf, 1, "y has infinity"),
        ([1, 2, 3], "4", 1, "y has text"),
        ([1, "2", 3], 1, 1, "x has text"),
        ([1, 2j, 3], 1, 1, "Complex data"),
        ([1, 2, 3], 1, -1, "weight must be"),
        ([1, 2, 3], 1, np.nan, "weight must be"),
        ([1, 2, 1e200], 1, 1, "range"),
        ([1, 2, 3], 1e200, 1, "range"),
        ([1, 2, 3], 10**400, 1, "y must hold real numbers"),
        ([1, 2], 1, 1, "expecting 3 features"),
        ([1, 2, 3], [1, 2], 1, "2 target"),
        (np.ones((3, 1)), 1, 1, "one row"),
    ],
)
def test_a_refused_row_changes_nothing(data, x, y, weight, message):
    model = RLS(0.9).fit(*data)
    before = model.state_.copy()
    with pytest.raises(ValueError, match=message):
        model.update(x, y, weight)
    assert_array_equal(model.state_, before)


@pytest.mark.parametrize("method", ["fit", "partial_fit", "filter"])
def test_a_refused_chunk_changes_nothing(data, method):
    X, y = data
    model = RLS().fit(X, y)
    before = model.state_.copy()
    X[170, 2] = np.nan
    with pytest.raises(ValueError, match="row 170, column 2"):
        getattr(model, method)(X, y)
    assert_array_equal(model.state_, before)


def test_predict_one_refuses_bad_rows(data):
    model = RLS().fit(pd.DataFrame(data[0], columns=list("abc")), data[1])
    with pytest.raises(ValueError, match="infinity"):
        model.predict_one([1, 2, np.inf])
    with pytest.raises(ValueError, match="expecting 3"):
        model.predict_one([1, 2])
    with pytest.raises(ValueError, match="another order"):
        model.predict_one(pd.Series([1, 2, 3], list("cba")))


@pytest.mark.parametrize(
    "settings",
    [{"forgetting": 0}, {"forgetting": 1.1}, {"alpha": -1}, {"forgetting": 0.9, "half_life": 5}],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        RLS(**settings).update([1.0], 1.0)


def test_too_many_features_are_refused():
    with pytest.raises(ValueError, match="at most 4096 features"):
        RLS().update(np.ones(5000), 1.0)


def test_from_state_refuses_what_is_not_a_state(data):
    state = RLS().fit(*data).state_
    for wrong in (state[:-1], np.ones(5), [], np.r_[state[0], 7.0, state[2:]], state * np.nan):
        with pytest.raises(ValueError, match="state is"):
            RLS.from_state(wrong)


def test_threads_sharing_a_stream_lose_no_row(rng):
    X, y = rng.standard_normal((8, 2000, 4)), rng.standard_normal((8, 2000))
    model = RLS()

    def feed(k):
        for i in range(0, 2000, 100):
            model.partial_fit(X[k, i : i + 50], y[k, i : i + 50])
            for j in range(i + 50, i + 100):
                model.update(X[k, j], y[k, j])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(feed, range(8)))
    assert_allclose(coefficients(model), discounted_fit(X.reshape(-1, 4), y.ravel()), atol=1e-12)


def test_passes_scikit_learns_checks():
    check_estimator(RLS(), on_skip=None)


def test_a_batch_of_no_rows_changes_nothing(rng):
    X, y = rng.standard_normal((9, 3)), rng.standard_normal(9)
    model = RLS(0.9).partial_fit(X[:0], y[:0])
    assert not hasattr(model, "coef_")
    before = model.partial_fit(X, y).state_.copy()
    assert model.filter(X[:0], y[:0], return_coef=True).coef.shape == (0, 3)
    assert_array_equal(model.state_, before)
    with pytest.raises(ValueError, match="expecting 3 features"):
        model.partial_fit(X[:0, :2], y[:0])


@pytest.mark.parametrize("flag", [bool, np.bool_])
def test_a_flag_serves_as_a_weight(flag):
    model = RLS()
    for x, y, kept in [(0, 1, True), (5, 99, False), (1, 3, True)]:
        model.update([x], y, flag(kept))
    assert_allclose([model.intercept_, *model.coef_], [1, 2])


def test_weights_too_small_to_count_are_refused(rng):
    X = rng.standard_normal((20, 2))
    with pytest.raises(ValueError, match="rescale it"):
        RLS().fit(X, X.sum(1), np.full(20, 1e-300))
    fading = np.geomspace(1e-320, 1, 20) + (np.arange(20) > 12)
    assert_allclose(RLS().fit(X, X.sum(1), fading).coef_, 1)


def test_one_row_is_predicted_like_many(rng):
    X = rng.standard_normal((30, 3))
    model = RLS(0.9).fit(X, rng.standard_normal(30))
    assert_allclose(model.predict(X[:1]), X[:1] @ model.coef_ + model.intercept_, rtol=1e-12)
    for bad in X[:1, :2], X[:1] * np.inf:
        with pytest.raises(ValueError, match="X has"):
            model.predict(bad)
