"""The accuracy promise, against exact arithmetic and published values."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from tests.designs import NIST, conditioned, nist, nist_digits
from tests.naive.normal_equations import (
    eliminate,
    exactly,
    scaled_error,
    solve_exactly,
    solve_wide_exactly,
)


@pytest.fixture(params=["precise products", "rows"])
def either_route(request, monkeypatch):
    """Also send small problems the way of those with too many columns for precise products."""
    if request.param == "rows":
        monkeypatch.setattr("fastreg._least_squares._SMALL_CLIMB", 0)
        monkeypatch.setattr(
            "fastreg_kernels.least_squares.ladder.suits_precision", lambda *_: False
        )
        monkeypatch.setattr(
            "fastreg_kernels.least_squares.refinement.are_cheaper", lambda *_: False
        )


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("name", NIST)
def test_nist_coefficients_have_their_certified_digits(reference_data, name):
    X, y, intercept, certified = nist(reference_data, name)
    model = fr.LinearRegression(fit_intercept=intercept).fit(X, y)
    assert nist_digits(model, certified) >= (7 if name == "Filip" else 10)
    assert model.rank_ == X.shape[1]


def test_boston_matches_the_published_fit(reference_data):
    table = pd.read_csv(reference_data / "boston.csv")
    held_out = table.index.isin(np.loadtxt(reference_data / "boston_test_rows.txt", dtype=int))
    X, y = table[["LSTAT", "RM"]], table["MEDV"]
    model = fr.LinearRegression().fit(X[~held_out], y[~held_out])
    assert_allclose(
        [model.intercept_, *model.coef_], [2.43370426, -0.70314558, 4.57890942], atol=5e-9
    )
    errors = y[held_out] - model.predict(X[held_out])
    assert_allclose(
        [errors.abs().mean(), (errors**2).mean()], [4.440107104, 39.210510193], atol=1e-9
    )
    assert model.score(X[held_out], y[held_out]) == pytest.approx(0.604638945, abs=1e-9)


def test_prostate_matches_the_published_fits(reference_data):
    published = json.loads((reference_data / "ridge/published.json").read_text())
    table = pd.read_csv(reference_data / "ridge/prostate.csv")
    X, y, train = table[published["terms"][1:]], table["lpsa"], table["train"] == "T"
    X = (X - X.mean()) / X.std()
    plain, ridge = (np.array(published["table_3_3"][k]["coef"], float) for k in ("LS", "Ridge"))
    model = fr.LinearRegression().fit(X[train], y[train])
    assert_allclose([model.intercept_, *model.coef_], plain, atol=5e-4)
    model = fr.Ridge(23.9989).fit(X[train], y[train])
    assert_allclose(model.coef_, ridge[1:], atol=2.5e-3)
    assert model.intercept_ == pytest.approx(2.4642, abs=5e-5)
    assert ((y - model.predict(X))[~train] ** 2).mean() == pytest.approx(0.4904, abs=5e-5)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("digits", np.arange(0, 10.5, 0.5))
def test_ten_digits_at_every_condition_number(digits):
    rng = np.random.default_rng(int(2 * digits))
    for _ in range(10):
        n, d = rng.integers(12, 60), rng.integers(2, 7)
        X = conditioned(rng, n, d, 10**digits, rng.choice(["graded", "one small"]))
        intercept = bool(rng.integers(4))
        X += intercept * rng.standard_normal(d) * 10 ** rng.uniform(-1, min(10 - digits, 8))
        X *= 10.0 ** rng.integers(-8, 9, d)
        y = X @ (rng.standard_normal(d) / X.std(0)) + rng.choice(
            [0, 1e-6, 1, 100]
        ) * rng.standard_normal(n)
        w = rng.choice([0.0, 0.1, 1, 1, 7], n) + (np.arange(n) < 9) if rng.integers(2) else None
        alpha = rng.choice([0, 0, 1e-12, 1])
        model = fr.Ridge(alpha, fit_intercept=intercept).fit(X, y, w)
        assert scaled_error(model, solve_exactly(X, y, w, alpha, intercept), X, w) < 1e-10


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("condition", [1e4, 1e9])
def test_ten_digits_where_tiny_weights_offset_huge_rows(rng, condition):
    X, sizes = conditioned(rng, 150, 4, condition), 2.0 ** rng.integers(-150, 150, 150)
    y = X @ rng.standard_normal(4) + rng.standard_normal(150)
    X, y, w = X * sizes[:, None], y * sizes, sizes**-2.0
    model = fr.LinearRegression(fit_intercept=False).fit(X, y, w)
    assert scaled_error(model, solve_exactly(X, y, w, intercept=False), X, w) < 1e-10


@pytest.mark.parametrize("condition", [1, 300, 1e4, 1e6, 1e9])
def test_ten_digits_on_large_input_that_threads_share(rng, condition):
    # Each row comes twice with opposite residuals, and all values are exact, so b is the answer.
    X = np.round(conditioned(rng, 50_000, 40, condition) * 2.0**36) + 2.0**36
    b, r = rng.integers(-8, 9, 41).astype(float), rng.integers(2**30, size=len(X))
    y = b[0] + X @ b[1:]
    X, y = np.r_[X, X], np.r_[y + r, y - r]
    assert scaled_error(fr.LinearRegression().fit(X, y), b, X) < 1e-10


@pytest.mark.parametrize("alpha", [1e-9, 1e-3, 10.0])
@pytest.mark.parametrize("kind", ["plain", "mixed scales", "correlated", "low rank"])
def test_wide_ridge_has_ten_digits(rng, kind, alpha):
    X = {
        "plain": lambda: rng.standard_normal((7, 12)),
        "mixed scales": lambda: rng.standard_normal((7, 12)) * np.geomspace(1e-6, 1e8, 12),
        "correlated": lambda: 5 + conditioned(rng, 12, 7, 1e6).T,
        "low rank": lambda: rng.standard_normal((7, 3)) @ rng.standard_normal((3, 12)),
    }[kind]()
    y, w = rng.standard_normal(7), rng.uniform(0.5, 2, 7)
    model = fr.Ridge(alpha).fit(X, y, w)
    assert scaled_error(model, solve_exactly(X, y, w, alpha), X, w) < 1e-10


@pytest.mark.parametrize("digits", [5, 7, 10])
@pytest.mark.parametrize("kind", ["graded", "low rank"])
def test_ridge_has_ten_digits_with_thousands_of_columns(rng, kind, digits):
    X = conditioned(rng, 2100, 5, 10.0**digits).T
    if kind == "low rank":
        X = rng.standard_normal((5, 2)) @ X[:2]
    Y = np.c_[rng.standard_normal(5), X @ rng.standard_normal(2100)]
    w, alpha = np.array([1, 2, 0.5, 4, 0.5]), (np.linalg.norm(X) / 10.0**digits) ** 2
    model = fr.Ridge(alpha).fit(np.r_[X, np.full((1, 2100), 1e300)], np.r_[Y, Y[:1]], np.r_[w, 0])
    for y, intercept, coef in zip(Y.T, model.intercept_, model.coef_, strict=True):
        one = SimpleNamespace(intercept_=intercept, coef_=coef, fit_intercept=True)
        assert scaled_error(one, solve_wide_exactly(X, y, w, alpha), X, w) < 1e-10


@pytest.mark.parametrize("spread", [0, 6, 14])
def test_wide_least_squares_has_the_smallest_slopes(rng, spread):
    X = rng.standard_normal((6, 11)) * 10.0 ** rng.uniform(-spread, spread, 11)
    y = rng.standard_normal(6)
    steps = exactly(X[1:]) - exactly(X[0])
    truth = steps.T @ eliminate(steps @ steps.T, exactly(y[1:]) - exactly(y[0]))
    model = fr.LinearRegression().fit(X, y)
    assert model.rank_ == 5
    assert np.linalg.norm(model.coef_ - truth.astype(float)) < 1e-10 * np.linalg.norm(model.coef_)
    assert_allclose(model.predict(X), y, atol=1e-10)


@pytest.mark.parametrize("by_qr", [False, True])
@pytest.mark.parametrize("unit", [1.0, 2.0**40, 2.0**-70, 2.0**-400])
def test_separate_dependencies_stay_separate_in_any_units(rng, monkeypatch, unit, by_qr):
    if by_qr:
        monkeypatch.setattr("fastreg._least_squares._SMALL_CLIMB", 0)
        monkeypatch.setattr("fastreg_kernels.least_squares.ladder.fit_dependent", lambda *_: -1)
    a, b, c = rng.integers(-99, 100, (3, 60)).astype(float)
    X = np.c_[a * unit, b, 2 * a * unit, c, b + c, np.full(60, 0.3), np.zeros(60)]
    model = fr.LinearRegression().fit(X, 5 * a + 3 * b + 7)
    assert model.rank_ == 3
    assert_allclose(model.coef_ * [unit, 1, unit, 1, 1, 1, 1], [1, 2, 2, -1, 1, 0, 0], atol=1e-11)
    assert model.intercept_ == pytest.approx(7, abs=1e-10)


def test_a_fit_that_the_penalty_shrinks_below_the_rounding_of_the_mean(rng):
    X, y = 1e-6 * rng.standard_normal((18, 1)), rng.standard_normal(18)
    y -= y.mean()
    assert scaled_error(fr.Ridge(1e8).fit(X, y), solve_exactly(X, y, alpha=1e8), X) < 1e-10


@pytest.mark.parametrize("seed", range(40))
def test_wide_ridge_has_ten_digits_where_its_dual_needs_refining(seed):
    rng = np.random.default_rng(seed)
    X = conditioned(rng, 10, 6, 10 ** rng.uniform(1, 7)).T * 10 ** rng.uniform(-1, 1, 10)
    X += rng.choice([0, 3, 1000]) * rng.standard_normal(10)
    y = X @ rng.standard_normal(10) + rng.choice([0, 1]) * rng.standard_normal(6)
    alpha, intercept = 10 ** rng.uniform(-12, -2), bool(seed % 4)
    model = fr.Ridge(alpha, fit_intercept=intercept).fit(X, y)
    assert scaled_error(model, solve_exactly(X, y, None, alpha, intercept), X) < 1e-10


def dependent_design(rng, kind, n=150):
    """Return whole numbers of which some columns depend exactly on others, and the rank."""
    Z = rng.integers(-99, 100, (n, 4)) + rng.choice([0.0, 1000.0], 4)
    more, rank = {
        "constant": lambda: (np.c_[np.full(n, 7), np.zeros(n)], 4),
        "indicators": lambda: (np.c_[np.eye(5)[np.arange(n) % 5], np.eye(3)[np.arange(n) % 3]], 10),
        "rare level": lambda: (np.eye(3)[np.r_[2, np.arange(n - 1) % 2]], 6),
        "total": lambda: (np.c_[Z[:, :3].sum(1), Z[:, 0] / 4 + 3], 4),
        "other unit": lambda: (np.c_[Z[:, 1] * 1000], 4),
    }[kind]()
    return np.c_[Z, more][:, rng.permutation(4 + more.shape[1])], rank


@pytest.mark.parametrize("alpha", [0, 1e-4])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["constant", "indicators", "rare level", "total", "other unit"])
def test_exactly_dependent_columns_need_no_qr_and_take_further_rows(
    rng, monkeypatch, kind, weighted, alpha
):
    X, rank = dependent_design(rng, kind)
    y = X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(len(X))
    w = np.r_[1, rng.choice([0, 0.3, 2], len(X) - 1)] if weighted else np.ones(len(X))
    # The smallest slopes are the limit of ridge's.
    limit = alpha or 2.0**-200
    with monkeypatch.context() as patch:
        patch.setattr("fastreg._least_squares._SMALL_CLIMB", 0)
        patch.delattr("fastreg_kernels.qr._first_factor")
        model = fr.Ridge(alpha).fit(X, y, w if weighted else None)
    assert model.rank_ == (X.shape[1] if alpha else rank)
    assert scaled_error(model, solve_exactly(X, y, w, limit), X, w) < 1e-10
    for more in X[:40], rng.integers(-99, 100, X[:40].shape):
        X, y, w = np.r_[X, more], np.r_[y, y[:40]], np.r_[w, np.ones(40)]
        model.partial_fit(more, y[:40])
        if not alpha or len(X) > 200:
            assert scaled_error(model, solve_exactly(X, y, w, limit), X, w) < 1e-10


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("condition", [100, 200, 400, 1000, 3000])
def test_a_refined_fit_takes_further_rows_with_ten_digits(rng, condition, tied):
    for _ in range(4):
        X = conditioned(rng, 240, 3, condition)
        if tied:  # Equal terms round alike, so their errors add up.
            X = ((X[:, :1] > 0) + (rng.random(X.shape) < 0.5) * 3 / condition) * np.pi
        y = X @ rng.standard_normal(3)
        y[230:] = X[230:] @ rng.standard_normal(3)
        model = fr.LinearRegression().fit(X[:230], y[:230]).partial_fit(X[230:], y[230:])
        assert scaled_error(model, solve_exactly(X, y), X) < 1e-10


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("gap", [1e-5, 1e-7, 1e-9])
@pytest.mark.parametrize("row", [0, 4999])
def test_a_column_that_differs_in_one_cell_is_not_taken_for_a_copy(rng, gap, row):
    x = rng.standard_normal(5000)
    X, y = np.c_[x, x], x + rng.standard_normal(5000)
    X[row, 1] += 100 * gap
    model = fr.LinearRegression().fit(X, y)
    assert model.rank_ == 2
    assert scaled_error(model, solve_exactly(X, y), X) < 1e-10


@pytest.mark.parametrize("kind", [fr.LinearRegression, fr.PLSRegression, fr.LADRegression])
def test_a_column_whose_squares_underflow_is_not_taken_for_zeros(rng, kind):
    X = np.zeros((400, 3))
    X[:, 0], X[-2:, 1] = rng.standard_normal(400), [1e-200, -1e-200]
    model = kind().fit(X, X @ [2, 1e200, 0])
    assert_allclose(model.coef_, [2, 1e200, 0], rtol=1e-10)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("alpha", [0.0, 2.0])
def test_targets_with_almost_no_signal_keep_their_digits_among_others(rng, alpha, order):
    X, Y = rng.standard_normal((150, 2)), np.asarray(rng.standard_normal((150, 21)), order=order)
    design, faint = np.c_[np.ones(150), X], [0, 3, 12, 20]
    Y[:, faint] -= (1 - 1e-9) * design @ np.linalg.lstsq(design, Y[:, faint])[0]
    model = fr.Ridge(alpha).fit(X, Y)
    truth = np.array([solve_exactly(X, y, alpha=alpha) for y in Y.T])
    assert_allclose(np.c_[model.intercept_, model.coef_], truth, rtol=1e-10)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("condition", [3e6, 1e7, 2e7])
def test_a_small_intercept_far_from_badly_conditioned_columns_has_ten_digits(rng, condition):
    for _ in range(12):
        X = conditioned(rng, 40, 5, condition) + 1e5 * rng.choice([-1, 1], 5)
        y = X @ rng.standard_normal(5)
        assert scaled_error(fr.LinearRegression().fit(X, y), solve_exactly(X, y), X) < 1e-10


@pytest.mark.usefixtures("either_route")
def test_a_close_fit_is_refined_past_the_rounding_of_its_first_solution(rng):
    for _ in range(10):
        X = conditioned(rng, 30, 4, 1e10)
        y = X @ rng.standard_normal(4)
        assert scaled_error(fr.LinearRegression().fit(X, y), solve_exactly(X, y), X) < 1e-13


def test_a_row_far_nearer_to_zero_than_the_rest_costs_no_digits(rng):
    X = conditioned(rng, 2000, 3, 1e9) + 1e3
    X[5] = 0.3 + 1e-9 * rng.standard_normal(3)
    X[:, 2] = X[:, 1] + 1e-8 * rng.standard_normal(2000)
    y = rng.standard_normal(2000)
    assert scaled_error(fr.LinearRegression().fit(X, y), solve_exactly(X, y), X) < 1e-13


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("offset", [0, 2**42])
@pytest.mark.parametrize("condition", [1e3, 1e6])
def test_many_targets_on_correlated_and_dependent_columns(rng, condition, offset, intercept):
    X = np.round(conditioned(rng, 70, 3, condition) * 2.0**36) + offset
    X, Y = np.c_[X, X[:, 0] + X[:, 1]], rng.standard_normal((70, 9)) + 100
    w = rng.choice([0, 0.3, 2], 70)
    model = fr.LinearRegression(fit_intercept=intercept).fit(X, Y, w)
    assert model.rank_ == 3
    for y, b, slopes in zip(Y.T, model.intercept_, model.coef_, strict=True):
        ours = SimpleNamespace(intercept_=b, coef_=slopes, fit_intercept=intercept)
        assert scaled_error(ours, solve_exactly(X, y, w, 2.0**-200, intercept), X, w) < 1e-10


@pytest.mark.usefixtures("either_route")
def test_each_of_many_targets_is_refined(rng):
    X, Y = conditioned(rng, 12, 2, 1e6), rng.standard_normal((12, 131))
    model = fr.LinearRegression().fit(X, Y)
    assert_allclose(model.coef_, [solve_exactly(X, y)[1:] for y in Y.T], rtol=1e-12)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("n", [4, 5, 30])
@pytest.mark.parametrize("relation", ["copy", "milliseconds", "duration"])
def test_dependent_timestamps_beside_ones_get_the_smallest_slopes(rng, relation, n, method):
    for _ in range(20):
        start = 1.7e9 + np.cumsum(rng.integers(1, 100, n))
        duration, y = rng.permutation(60)[:n], rng.standard_normal(n)
        last = {"copy": start, "milliseconds": 1000 * start, "duration": start + duration}
        X = np.c_[np.ones(n), start, duration, last[relation]]
        model = getattr(fr.LinearRegression(fit_intercept=False), method)(X, y)
        truth = solve_exactly(X, y, alpha=2.0**-300, intercept=False)
        assert scaled_error(model, truth, X) < 1e-4
        assert_allclose(model.predict(X), X @ truth[1:], atol=1e-14 * (X @ abs(truth[1:])).max())


@pytest.mark.parametrize("alpha", [1e-22, 1e-18, 1e-15, 1e-12, 1e-6])
def test_a_penalty_below_the_rounding_of_wide_timestamps_does_not_steer_ridge(rng, alpha):
    for _ in range(10):
        X, y = rng.standard_normal((8, 12)), rng.standard_normal(8)
        X[:, :2] = 1.7e9 + np.cumsum(rng.integers(1, 100, (8, 2)), axis=0)
        model = fr.Ridge(alpha, fit_intercept=False).fit(X, y)
        assert scaled_error(model, solve_wide_exactly(X, y, np.ones(8), alpha, False), X) < 1e-6


def _repeated_rows(rng, U, y):
    """Return many rows, and the counts that give their exact fit from the distinct ones."""
    counts = rng.integers(50, 1000, len(U))
    rows = rng.permutation(np.repeat(np.arange(len(U)), counts))
    return U[rows], y[rows], counts.astype(float), rows


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("unit", [1.0, 2.0**-400])
@pytest.mark.parametrize("weighted", [False, True])
def test_ridge_on_full_sets_of_indicators(rng, monkeypatch, intercept, unit, weighted):
    if unit == 1.0:  # Ordinary units must do without the dearer steps.
        monkeypatch.setattr("fastreg._least_squares._SMALL_CLIMB", 0)
        for step in "refine", "fit_precisely":
            monkeypatch.setattr(f"fastreg_kernels.least_squares.ladder.{step}", None)
    z, k = rng.standard_normal(40), np.arange(40)
    U = np.c_[np.eye(3)[k % 3], z, np.eye(4)[k % 4] * [1, 2, 4, 8], z] * unit
    u, weights = z + k % 3 + rng.standard_normal(40), rng.integers(1, 9, 40) / 8 if weighted else 1
    X, y, counts, rows = _repeated_rows(rng, U, u)
    w, alpha = weights[rows] if weighted else None, 1e-5 * unit**2
    model = fr.Ridge(alpha, fit_intercept=intercept).fit(X, y, w)
    truth = solve_exactly(U, u, counts * weights, alpha, intercept)
    assert scaled_error(model, truth, X, w) < 1e-12
    model.partial_fit(X, y, w)
    truth = solve_exactly(U, u, 2 * counts * weights, alpha, intercept)
    assert scaled_error(model, truth, X, w) < 1e-10


@pytest.mark.parametrize("late", [False, True])
def test_ridge_fits_the_rounding_of_a_total(rng, late):
    a, b = rng.standard_normal((2, 40))
    a[:20], b[:20] = np.round(a[:20]), np.round(b[:20])
    U = np.c_[a, b, a + b]
    lost = (exactly(a) + exactly(b) - exactly(U[:, 2])).astype(float)
    u = a + np.sign(lost)
    X, y, counts, rows = _repeated_rows(rng, U, u)
    order = np.argsort(rows) if late else slice(None)
    model = fr.Ridge(1e-5).fit(X[order], y[order])
    assert scaled_error(model, solve_exactly(U, u, counts, 1e-5), X) < 1e-10
