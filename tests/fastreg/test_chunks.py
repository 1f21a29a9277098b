import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg_kernels.least_squares import one_pass
from tests.designs import NIST, conditioned, nist, nist_digits
from tests.naive.normal_equations import exactly, scaled_error, solve_exactly

QR_DIGITS = {"Filip": 6, "Wampler1": 8.5, "Wampler3": 8.5, "Wampler4": 7, "Wampler5": 5}


def in_chunks(model, size, *arrays):
    for start in range(0, len(arrays[0]), size):
        model.partial_fit(*(array[start : start + size] for array in arrays))
    return model


@pytest.mark.parametrize("size", [1, 3, 7])
@pytest.mark.parametrize("name", NIST)
def test_nist_in_chunks_keeps_ten_digits_or_those_of_qr(reference_data, name, size):
    X, y, intercept, certified = nist(reference_data, name)
    model = in_chunks(fr.LinearRegression(fit_intercept=intercept), size, X, y)
    assert nist_digits(model, certified) >= QR_DIGITS.get(name, 10)


@pytest.mark.parametrize("seed", range(6))
def test_any_split_merged_in_any_order_is_one_fit(seed):
    rng = np.random.default_rng(seed)
    X = 100 + rng.standard_normal((900, 6)).cumsum(1)
    X[:400, 2] = 0
    y, w = rng.standard_normal((900, 2)) + X[:, :2], rng.choice([0, 1, 2.5], 900)
    alpha, intercept = rng.choice([0.0, 4.0]), bool(seed % 3)
    parts = np.split(np.arange(900), np.sort(np.r_[1, 2, 2, 5, rng.integers(900, size=4)]))
    models = [fr.Ridge(alpha, fit_intercept=intercept).partial_fit(X[i], y[i], w[i]) for i in parts]
    while len(models) > 1:
        other = models.pop(rng.integers(len(models)))
        models[rng.integers(len(models))].merge(other)
    truth = solve_exactly(X, y[:, 1], w, alpha, intercept)
    assert_allclose(np.r_[models[0].intercept_[1], models[0].coef_[1]], truth, atol=1e-10)


@pytest.mark.parametrize("condition", [1, 1e3, 1e5])
def test_partial_fit_carries_on_from_a_fit(rng, condition):
    X = 1 + conditioned(rng, 400, 4, condition)
    y = X @ [1, 2, 3, 4] + 1e-6 * rng.standard_normal(400)
    model = pickle.loads(pickle.dumps(fr.LinearRegression().fit(X[:200], y[:200])))
    assert scaled_error(model.partial_fit(X[200:], y[200:]), solve_exactly(X, y), X) < 1e-10


@pytest.mark.parametrize("offset", [0, 30])
@pytest.mark.parametrize("weak", [1, 6, 11])
def test_partial_fit_carries_on_from_a_few_weak_columns_among_correlated_ones(rng, weak, offset):
    X = np.cumsum(rng.standard_normal((300, 12)), axis=1)
    X[:, weak] = X[:, 0] + 1e-3 * rng.standard_normal(300)
    X += offset
    y = X @ rng.standard_normal(12) + 1e-3 * rng.standard_normal(300)
    model = fr.LinearRegression().fit(X[:290], y[:290]).partial_fit(X[290:], y[290:])
    assert scaled_error(model, solve_exactly(X, y), X) < 1e-10


def test_ridge_carries_on_from_a_fit_of_singular_rows(rng):
    X, y = rng.standard_normal((60, 5)), rng.standard_normal(60)
    X[:30, 0], X[:30, 3] = 2, X[:30, 1] - X[:30, 2]
    model = fr.Ridge(2.0).fit(X[:30], y[:30]).partial_fit(X[30:], y[30:])
    assert scaled_error(model, solve_exactly(X, y, alpha=2.0), X) < 1e-12


@pytest.mark.parametrize("gap", [1e-8, 1e-9, 1e-10])
def test_ridge_carries_on_from_columns_that_products_cannot_tell_apart(rng, gap):
    X, Y = rng.standard_normal((200, 6)), rng.standard_normal((200, 2))
    X[:, 1:5] = X[:, :1] + gap * X[:, 1:5]
    model = fr.Ridge().fit(X[:100], Y[:100]).partial_fit(X[100:], Y[100:])
    truth = [solve_exactly(X, y, alpha=1.0)[1:] for y in Y.T]
    assert_allclose(model.coef_, truth, rtol=0, atol=1e-12)


def test_dependent_columns_stay_dependent_over_many_chunks(rng):
    X = np.eye(4)[rng.integers(4, size=3000)]
    model = in_chunks(fr.LinearRegression(), 2, X, X @ [1, 2, 3, 6])
    assert model.rank_ == 3
    assert_allclose(model.coef_, [-2, -1, 0, 3], atol=1e-11)


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_ridge_keeps_the_rounding_of_a_total_that_a_small_penalty_magnifies(rng, start):
    X = 200 + rng.standard_normal((1000, 3))
    X[:, 2], y = X[:, 0] + X[:, 1], X[:, 0] + rng.standard_normal(1000)
    model = getattr(fr.Ridge(1e-3), start)(X[:990], y[:990]).partial_fit(X[990:], y[990:])
    assert scaled_error(model, solve_exactly(X, y, alpha=1e-3), X) < 3e-11


@pytest.mark.parametrize("gap", [0, 1e-7])
def test_columns_that_are_dependent_only_in_some_long_chunks(rng, gap):
    X, y = np.c_[np.eye(3)[rng.integers(3, size=900)], rng.random((900, 2))], rng.random(900)
    X[:300, 3], X[300:600, 4] = 7, X[300:600, 3] + gap * X[300:600, 4]
    assert in_chunks(fr.LinearRegression(), 300, X, y).rank_ == 4
    for rows in (slice(600), slice(300, 600)):
        model = in_chunks(fr.Ridge(1e-3), 300, X[rows], y[rows])
        assert scaled_error(model, solve_exactly(X[rows], y[rows], alpha=1e-3), X[rows]) < 1e-10
    assert fr.LinearRegression().partial_fit(X[300:600], y[300:600]).rank_ == (4 if gap else 3)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_chunks_of_extreme_and_unlike_scale(rng, scale):
    X = rng.standard_normal((40, 3)) * scale * np.repeat([1, 1e3, 1, 1e-3], 10)[:, None]
    X[:10, 0] = 0
    assert_allclose(in_chunks(fr.LinearRegression(), 10, X, X @ [1, 2, 3]).coef_, [1, 2, 3])


def test_the_state_does_not_grow_with_the_rows(rng):
    X, y = rng.standard_normal((5000, 3)), rng.standard_normal(5000)
    few, many = (in_chunks(fr.Ridge(), 100, X[:n], y[:n]) for n in (100, 5000))
    assert len(pickle.dumps(few)) == len(pickle.dumps(many))


def test_a_wide_fit_cannot_carry_on(rng):
    X, y = rng.standard_normal((4, 9)), rng.standard_normal(4)
    with pytest.raises(ValueError, match="wide"):
        fr.Ridge().fit(X, y).partial_fit(X, y)


def test_a_bad_chunk_or_merge_changes_nothing(rng):
    X, y = pd.DataFrame(rng.standard_normal((9, 2)), columns=["a", "b"]), rng.standard_normal(9)
    model = fr.Ridge().partial_fit(X, y)
    untouched = copy.deepcopy(model)
    for message, call in {
        "row 0, column 'a'": lambda: model.partial_fit(X.shift(), y),
        "order": lambda: model.partial_fit(X[["b", "a"]], y),
        "2 targets": lambda: model.partial_fit(X, np.c_[y, y]),
        "expecting 2": lambda: model.merge(fr.Ridge().fit(X.to_numpy()[:, :1], y)),
        "settings": lambda: model.merge(fr.Ridge(2.0).fit(X, y)),
        "cannot merge": lambda: model.merge(fr.LinearRegression().fit(X, y)),
        "fit_intercept": lambda: copy.copy(model).set_params(fit_intercept=False).partial_fit(X, y),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    assert_array_equal(model.partial_fit(X, -y).coef_, untouched.partial_fit(X, -y).coef_)


@pytest.mark.parametrize("size", [1e-9, 1e-20])
def test_a_column_far_below_the_penalty_keeps_its_digits(rng, size):
    X, y = rng.standard_normal((40, 3)) * [1, size, size], rng.standard_normal(40)
    model = fr.Ridge().partial_fit(X[:9], y[:9]).partial_fit(X[9:], y[9:])
    centred = X - X.mean(axis=0)
    expected = np.linalg.solve(centred.T @ centred + np.eye(3), centred.T @ (y - y.mean()))
    assert_allclose(model.coef_, expected, rtol=1e-12)


@pytest.mark.parametrize("size", [7, 150])
@pytest.mark.parametrize(
    ("scales", "y_scale", "weight", "alpha"),
    [
        ([1e-170] * 3, 1, 1, 1.0),
        ([1e-170, 1, 1e170], 1, 1, 2.0),
        ([1e-300, 1e-150, 1], 1e200, 1, 1.0),
        ([1e-170, 1e-150, 1e-140], 1e-100, 1, 1e-300),
        ([1, 1e-30, 1e120], 1, 1, 1e250),
        ([1, 1e150, 1e20], 1, 1e-280, 1.0),
    ],
)
def test_a_penalty_of_any_size_beside_its_column(rng, size, scales, y_scale, weight, alpha):
    X, y = (2 + rng.standard_normal((300, 3))) * scales, rng.standard_normal(300) * y_scale
    w = rng.uniform(1, 2, 300) * weight
    model = in_chunks(fr.Ridge(alpha), size, X, y, w)
    assert_allclose(np.r_[model.intercept_, model.coef_], solve_exactly(X, y, w, alpha), rtol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("closeness", [1, 1e-7])
def test_a_fit_that_lost_a_tiny_columns_squares_cannot_carry_on(rng, closeness, intercept):
    X, y = rng.standard_normal((40, 3)), rng.standard_normal(40)
    X = np.c_[X[:, 0] * 1e-170, X[:, 1] * 1e9, (X[:, 1] + closeness * X[:, 2]) * 1e9]
    with pytest.raises(ValueError, match="vanishingly small"):
        fr.Ridge(fit_intercept=intercept).fit(X, y).partial_fit(X, y)
    assert in_chunks(fr.Ridge(), 10, X, y).summary(X, y).on_training_rows


@pytest.mark.parametrize("n", [20, 300, 30_000])
@pytest.mark.parametrize("gap", [1, 1e-4, 0])
@pytest.mark.parametrize("alpha", [1, 0])
def test_the_first_chunks_give_the_bits_of_later_ones(rng, monkeypatch, n, gap, alpha):
    X, y = rng.standard_normal((n, 5)), rng.standard_normal(n)
    X[:, 3] = X[:, 0] + gap * X[:, 3]
    fits = [fr.Ridge(alpha).partial_fit(X, y).coef_ for _ in range(2)][1:]
    for shortcut in ("_plainly", "_factoring", "_any_rank"):
        monkeypatch.setattr(one_pass, shortcut, lambda: None)
    fits.append(fr.Ridge(alpha).partial_fit(X, y).coef_)
    assert_array_equal(*fits)


def test_wide_chunks_with_timestamps_are_fitted_to_the_rounding_of_their_terms(rng):
    for _ in range(20):
        start, duration = 1.7e9 + np.cumsum(rng.uniform(1, 100, 30)), rng.uniform(1, 50, 30)
        X = np.c_[start, duration, start + duration, rng.standard_normal((30, 40))]
        y = (X - X.mean(0)) / X.std(0) @ rng.standard_normal(43)
        slopes = in_chunks(fr.LinearRegression(fit_intercept=False), 6, X, y).coef_
        errors = exactly(X) @ exactly(slopes) - exactly(y)
        assert abs(errors).max() < 1e-14 * (abs(X) @ abs(slopes)).max()


@pytest.mark.parametrize("alpha", [1e-6, 1e-2])
def test_a_light_penalty_shares_a_total_and_its_parts_exactly_across_chunks(rng, alpha):
    parts = rng.integers(0, [1_000, 10_000], (600, 2))
    X = np.c_[parts, parts.sum(axis=1), rng.standard_normal(600)]
    y = parts @ [1e-3, -2e-4] + X[:, 3] + rng.standard_normal(600)
    model = fr.Ridge(alpha)
    for rows in np.split(np.arange(600), [300, 590]):
        model.partial_fit(X[rows], y[rows])
    assert scaled_error(model, solve_exactly(X, y, alpha=alpha), X) < 1e-10


@pytest.mark.parametrize("fractions", [False, True])
def test_ridge_keeps_the_rounding_of_timestamps_beside_an_exact_total(rng, fractions):
    start, duration = 1.7e9 + rng.uniform(0, 1e4, 600), rng.exponential(60, 600)
    if not fractions:
        start, duration = start.round(), duration.round()
    parts = rng.integers(0, [1_000, 10_000], (600, 2))
    X = np.c_[start, start + duration, duration, parts, parts.sum(axis=1)]
    y = duration / 60 + parts[:, 0] / 500 + rng.standard_normal(600)
    model = in_chunks(fr.Ridge(), 200, X, y)
    assert scaled_error(model, solve_exactly(X, y, alpha=1.0), X) < (1e-7 if fractions else 1e-10)
