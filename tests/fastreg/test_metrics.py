import math

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics

from fastreg import metrics
from tests.designs import LAYOUTS

TWINS = [
    (metrics.mse, sklearn_metrics.mean_squared_error),
    (metrics.rmse, sklearn_metrics.root_mean_squared_error),
    (metrics.mae, sklearn_metrics.mean_absolute_error),
    (metrics.r2, sklearn_metrics.r2_score),
]


@pytest.mark.parametrize(("ours", "theirs"), TWINS)
@pytest.mark.parametrize("shape", [(30,), (30, 3)])
@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_match_scikit_learn(rng, ours, theirs, shape, weighted):
    y, guess = rng.standard_normal((2, *shape))
    w = rng.integers(0, 4, 30) if weighted else None
    assert ours(y, guess, w) == pytest.approx(theirs(y, guess, sample_weight=w), rel=1e-13)
    each = theirs(y, guess, sample_weight=w, multioutput="raw_values")
    np.testing.assert_allclose(ours(y, guess, w, per_target=True), each, rtol=1e-13)


def test_spread_and_effect_size_follow_their_formulas(rng):
    a, b = rng.standard_normal((2, 40))
    assert metrics.squared_error_std(a, b) == pytest.approx(np.std((a - b) ** 2, ddof=1))
    pooled = np.sqrt((a.var(ddof=1) + b.var(ddof=1)) / 2)
    assert metrics.cohens_d(a, b) == pytest.approx((a.mean() - b.mean()) / pooled)
    assert metrics.cohens_d([1, 1], [1, 1]) == 0
    assert metrics.cohens_d([1, 1], [2, 2]) == -np.inf


def test_a_constant_target_scores_one_if_exact_and_otherwise_zero(rng):
    y, w = np.full(49, 0.1), rng.random(49)
    assert metrics.r2(y, y, w) == 1
    assert metrics.r2(y, y + 1e-3, w) == 0


def test_adjusted_r2_counts_rows_of_positive_weight_and_needs_enough():
    y, guess, w = [0, 2, 4, 1e300], [1, 2, 3, 0], [5, 5, 5, 0]
    assert metrics.adjusted_r2(y, guess, 1, w) == pytest.approx(0.5)
    assert np.isnan(metrics.adjusted_r2(y, guess, 2, w))


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_squares_may_leave_the_range_of_float64(rng, unit):
    y, guess = rng.standard_normal((2, 20))
    assert metrics.r2(y * unit, guess * unit) == pytest.approx(metrics.r2(y, guess))
    assert metrics.rmse(y * unit, guess * unit) / unit == pytest.approx(metrics.rmse(y, guess))


def test_small_integers_do_not_wrap_and_a_column_does_not_broadcast():
    assert metrics.mae(np.array([[0], [9]], "u1"), np.array([200, 9], "u1")) == 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1, np.nan]), "prediction has a missing value .* row 1"),
        (([1, 2], [1, 2, 3]), "y has shape"),
        (([], []), "not empty"),
        (([1, 2], [1, 2], [1, -1]), "negative"),
        (([1, 2], [1, 2], [0, 0]), "zero for every row"),
        ((pd.Series([1, 2]), pd.Series([1, 2], index=[1, 0])), "another order"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        metrics.mse(*arguments)


def test_a_light_first_row_far_from_the_rest_costs_no_digits():
    y, prediction = [1e17, 1, 2, 3], [1e17, 1, 2, 4]
    assert metrics.r2(y, prediction, [1e-60, 1, 1, 1]) == pytest.approx(0.5, rel=1e-14)


def test_targets_in_another_order_are_refused():
    y = pd.DataFrame({"u": [1, 2], "v": [3, 5]})
    with pytest.raises(ValueError, match="prediction has its columns in another order"):
        metrics.mse(y, y[["v", "u"]])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 12), (11, 40), (20_001, 13), (70, 3000)])
def test_each_of_many_targets_has_a_sum_as_good_as_pairwise(rng, shape, order):
    y, w = np.asarray(rng.uniform(1, 2, shape), order=order), np.arange(shape[0]) % 3 != 1
    before, exact = y.copy(), [math.fsum(column[w]) / w.sum() for column in y.T]
    found = metrics.mae(y, np.zeros_like(y), w, per_target=True)
    np.testing.assert_allclose(found, exact, rtol=1e-15)
    assert np.array_equal(y, before)


def test_r2_of_many_targets_matches_scikit_learn(rng):
    y, prediction = rng.standard_normal((2, 301, 50))
    expected = sklearn_metrics.r2_score(y, prediction, multioutput="raw_values")
    np.testing.assert_allclose(metrics.r2(y, prediction, per_target=True), expected, rtol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("shape", [(9, 1), (300, 5), (131, 37), (70_001, 2)])
def test_any_layout_gives_the_figures_of_a_plain_array(rng, shape, layout):
    y, guess = np.round(9 * rng.standard_normal((2, *shape)))
    w = rng.integers(0, 3, len(y)) + (np.arange(len(y)) < 3)
    for ours, theirs in TWINS:
        expected = theirs(y, guess, sample_weight=w, multioutput="raw_values")
        for other in guess, guess.astype(np.int16), layout(guess):
            np.testing.assert_allclose(ours(layout(y), other, w, per_target=True), expected, 1e-12)


@pytest.mark.parametrize("shape", [(5, 1), (5, 40)])
@pytest.mark.parametrize("weight", [1.0, 0.0])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_is_refused_even_in_a_row_of_zero_weight(shape, weight, bad):
    y = np.ones(shape)
    y[3, -1] = bad
    with pytest.raises(ValueError, match=r"y has .* row 3"):
        metrics.mae(y, y, [1, 1, 1, weight, 1])


def test_differences_may_overflow_or_lie_beside_huge_values():
    assert metrics.mae([1.5e308, 0, 0], [-1.5e308, 0, 0]) == pytest.approx(1e308)
    assert metrics.rmse([1e300, 1e-200], [1e300, 3e-200]) == pytest.approx(2**0.5 * 1e-200, abs=0)
    assert metrics.squared_error_std([1.5e308, -1.5e308], [-1.5e308, 1.5e308]) == 0.0
    assert metrics.squared_error_std([1.5e308, 0], [-1.5e308, 1]) == math.inf


def test_an_outlier_in_the_first_row_costs_r2_no_digits(rng):
    y = rng.integers(0, 9, 200_000) + 0.1
    y[0], guess = 1e5, np.zeros(len(y))
    deviations = y - math.fsum(y) / len(y)
    share = math.fsum(y**2) / math.fsum(deviations**2)
    assert 1 - metrics.r2(y, guess) == pytest.approx(share, rel=1e-15, abs=0)
