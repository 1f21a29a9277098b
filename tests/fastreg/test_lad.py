import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastreg import LADRegression as LAD
from fastreg_kernels.lad import quick
from tests.lad_problems import (
    SHAPES,
    assert_optimal,
    assert_optimal_by_bound,
    awkward_problem,
    coefficients,
    heavy_tailed,
)
from tests.naive.irls import irls, pinball

pytestmark = pytest.mark.filterwarnings("error:LADRegression stopped")


def test_engel_and_stack_loss_have_their_published_fits(reference_data):
    published = json.loads((reference_data / "lad/published.json").read_text())
    engel, stack = (pd.read_csv(reference_data / f"lad/{f}.csv") for f in ("engel", "stackloss"))
    income, food = engel[["income"]], engel["foodexp"]
    expected = np.array(published["engel"]["median_p3"], float)
    assert_allclose(coefficients(LAD().fit(income, food)), expected, rtol=0, atol=5e-8)
    for row in published["engel"]["table1_p8_income_centred_at_its_mean"]:
        model = LAD(float(row["tau"])).fit(income - income.mean(), food)
        expected = float(row["intercept"]), float(row["slope"])
        assert_allclose(coefficients(model), expected, rtol=0, atol=5e-4)
    model = LAD().fit(stack.iloc[:, :3], stack["stack.loss"])
    expected = np.array(published["stackloss"]["median"], float)
    assert_allclose(coefficients(model), expected, rtol=0, atol=5e-5)


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.75])
@pytest.mark.parametrize(
    ("file", "target", "features"),
    [
        ("messy/winequality-red.csv", "quality", slice(0, 11)),
        ("messy/auto-mpg.csv", "mpg", [1, 6, 7]),
        ("series/bike_daily.csv", "casual", slice(2, 9)),
        ("series/bike_daily.csv", "cnt", slice(2, 15)),
        ("boston.csv", "MEDV", slice(0, 13)),
    ],
)
def test_real_tied_data_has_the_loss_of_an_exact_lp(
    reference_data, file, target, features, quantile
):
    table = pd.read_csv(reference_data / file, sep=";" if "wine" in file else ",")
    assert_optimal(table.iloc[:, features].to_numpy(float), table[target].to_numpy(), quantile)


@pytest.mark.parametrize("quantile", [0.2, 0.5])
def test_plain_irls_comes_close_and_never_does_better(rng, quantile):
    X, y = heavy_tailed(rng, 300, 4)
    w = rng.uniform(0, 2, 300)
    model, twin = LAD(quantile).fit(X, y, w), irls(X, y, quantile, w)
    ours = pinball(y - model.predict(X), quantile, w)
    assert ours <= pinball(y - twin[0] - X @ twin[1:], quantile, w) <= ours * (1 + 1e-4)


@pytest.mark.parametrize("outliers", [[50, -80], [0, 0]])
def test_a_line_is_found_exactly(outliers):
    x = np.arange(21.0)
    y = 2 + 3 * x
    y[[4, 15]] += outliers
    assert_array_equal(coefficients(LAD().fit(x[:, None], y)), [2, 3])


@pytest.mark.parametrize("intercept", [True, False])
def test_dummies_give_the_group_medians(rng, intercept):
    g = np.repeat(np.arange(4), 9)
    y = 10 * g + rng.standard_normal(36)
    model = LAD(fit_intercept=intercept).fit(np.eye(4)[g], y)
    medians = np.median(y.reshape(4, 9), axis=1)
    assert_allclose(model.predict(np.eye(4)), medians, atol=1e-13)
    assert_allclose(model.coef_, medians - intercept * medians.mean(), atol=1e-13)


@pytest.mark.parametrize("n", [300, 300_000])
@pytest.mark.parametrize("quantile", [0.02, 0.5, 0.98])
def test_small_integers_take_few_iterations(rng, n, quantile):
    X, y = rng.integers(0, 3, (n, 4)), rng.integers(0, 4, n)
    assert assert_optimal(X, y, quantile).n_iter_ < 500


def test_a_target_that_is_mostly_zero(rng):
    X = rng.standard_normal((200_000, 2))
    y = (X @ [1, -1] + rng.laplace(size=200_000)) * (rng.random(200_000) > 0.7)
    assert_optimal_by_bound(X, y)


def test_dummies_that_a_sample_misses(rng):
    n = 200_000
    X = np.c_[rng.standard_normal(n), np.arange(n) < 5]
    y = X @ [1, 9] + rng.standard_normal(n)
    order = np.argsort(y)
    assert_optimal_by_bound(X[order], y[order])
    X = np.c_[X, np.arange(n) == 7, np.arange(n) // 3 == 9]
    assert_optimal_by_bound(X, y + X[:, 2:] @ [-40, 1e3])


@pytest.mark.parametrize(("n", "d"), [(90, 70), (200, 70), (600, 40), (1200, 33)])
def test_awkward_problems_with_few_rows_a_column_have_the_loss_of_an_exact_lp(n, d):
    rng = np.random.default_rng(n)
    for _ in range(8):
        X, y, w = awkward_problem(rng, n, d)
        assert_optimal(X, y, rng.choice([0.02, 0.3, 0.5, 0.999]), w, bool(rng.integers(4)))


@pytest.mark.parametrize("d", range(1, 18))
def test_awkward_problems_of_every_shape_have_the_loss_of_an_exact_lp(d):
    rng = np.random.default_rng(d)
    for n in [*range(1, 18, 2), *range(122 + d, 140, 4), 257]:
        X, y, w = awkward_problem(rng, n, d)
        assert_optimal(X, y, rng.choice([0.02, 0.3, 0.5, 0.999]), w, bool(rng.integers(4)))


def test_perfect_fits_of_few_binary_rows_are_certified(rng):
    for _ in range(3000):
        X = rng.random((14, 10)) < 0.35
        y = X @ rng.integers(-3, 4, 10)
        assert abs(LAD(0.02).fit(X, y).predict(X) - y).max() < 1e-12


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("noise", [1e-11, 1e-9])
def test_tiny_noise_is_fitted_and_not_taken_for_ties(rng, shape, noise):
    X, e = np.round(2**6 * rng.standard_normal(shape)) / 2**6, rng.standard_normal(shape[0])
    y = X.sum(axis=1) + noise * e
    expected = LAD().fit(X, y - X.sum(axis=1)).coef_
    assert_allclose(LAD().fit(X, y).coef_ - 1, expected, rtol=0, atol=noise / 1000)


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("quantile", [0.001, 0.5, 0.9])
def test_large_weighted_problems_with_uneven_noise_are_optimal(rng, shape, quantile):
    X, y = heavy_tailed(rng, *shape)
    y += np.exp(X[:, 0]) * rng.standard_normal(len(y))
    assert_optimal_by_bound(X, y, quantile, rng.integers(0, 4, len(y)) * np.exp(X[:, 1]))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_perfect_fit_is_recovered(rng, shape):
    X, slopes = rng.standard_normal(shape), rng.standard_normal(shape[1])
    assert_allclose(coefficients(LAD(0.3).fit(X, 4 + X @ slopes)), [4, *slopes], atol=1e-12)


@pytest.mark.parametrize(("n", "d"), [(3000, 20), (400, 60), (30_000, 6)])
@pytest.mark.parametrize("tied", [False, True])
def test_a_first_fit_with_an_empty_cache_has_the_bits_of_later_ones(rng, monkeypatch, n, d, tied):
    X, w = rng.standard_normal((n, d)), rng.uniform(0.5, 2, n)
    y = X.sum(1) + rng.standard_t(2, n)
    rows = (X.round(), y.round()) if tied else (X, y, w)
    answers = [None, quick._starter() or quick._starter()]
    monkeypatch.setattr(quick, "_starter", lambda: answers.pop(0))
    first, later = (LAD(0.3).fit(*rows) for _ in range(2))
    assert not answers
    assert (first.intercept_, *first.coef_) == (later.intercept_, *later.coef_)
    assert first.n_iter_ == later.n_iter_
