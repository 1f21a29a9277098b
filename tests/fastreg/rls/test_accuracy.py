import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg import LinearRegression
from fastreg import RecursiveLeastSquares as RLS
from tests.designs import NIST, nist, nist_digits
from tests.fastreg.rls.checks import coefficients
from tests.naive.normal_equations import scaled_error, solve_exactly
from tests.naive.rls import discounted_fit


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


@pytest.mark.parametrize("pairs", [2, 9])
@pytest.mark.parametrize("gap", [1e-6, 1e-8, 1e-10])
def test_several_nearly_equal_pairs_cost_no_more_digits_than_in_qr(rng, gap, pairs):
    for _ in range(3):
        X, y = rng.standard_normal((40, pairs)).repeat(2, axis=1), rng.standard_normal(40)
        X[:, 1::2] += gap * rng.standard_normal((40, pairs))
        model, by_rows = RLS().fit(X, y), RLS()
        for row, target in zip(X, y, strict=True):
            by_rows.update(row, target)
        assert scaled_error(model, solve_exactly(X, y), X) < 1e-14 / gap
        assert by_rows.coef_.tobytes() == model.coef_.tobytes()


def test_rounding_that_a_chain_of_columns_magnifies_identifies_nothing(rng):
    for _ in range(100):
        factors = rng.standard_normal((300, 9))
        X = (factors @ rng.standard_normal((9, 14))).astype("f4")
        assert np.count_nonzero(RLS().fit(X, factors[:, 0]).coef_) == 9


@pytest.mark.parametrize("name", NIST)
def test_matches_certified_values_about_as_well_as_qr(reference_data, name):
    X, y, intercept, certified = nist(reference_data, name)
    Q, R = np.linalg.qr(np.c_[np.ones(len(y)), X] if intercept else X)
    qr_error = abs(np.linalg.solve(R, Q.T @ y) / certified - 1).max()
    digits = nist_digits(RLS(fit_intercept=intercept).fit(X, y), certified)
    assert digits >= min(10, -np.log10(qr_error + 1e-16) - 1)


@pytest.mark.parametrize("scale", [1e-120, 1e120])
def test_units_do_not_matter(data, scale):
    X, y = data
    assert_allclose(RLS().fit(X * scale, y * scale).coef_, discounted_fit(X, y)[1:])


@pytest.mark.parametrize("unit", [1.0, 1e-6])
def test_the_rounding_of_a_total_that_comes_first_identifies_no_part(rng, unit):
    sizes = np.array([1e5, 1e3, 10])
    parts = (rng.lognormal(size=(1000, 3)) * sizes).round(2)
    X = np.c_[parts.sum(axis=1).round(2), parts] * [unit, unit, 1, 1]
    y = parts @ (1 / sizes) + rng.standard_normal(1000)
    model = RLS().fit(X, y)
    assert not model.ready_
    assert_allclose(model.coef_, [*LinearRegression().fit(X[:, :3], y).coef_, 0], rtol=1e-8)
