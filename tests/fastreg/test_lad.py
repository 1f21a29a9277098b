import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_estimator

import fastreg as fr
from fastreg import LADRegression as LAD
from tests.designs import LAYOUTS
from tests.naive.irls import irls, least_loss, least_loss_near, pinball

pytestmark = pytest.mark.filterwarnings("error:LADRegression stopped")

# One for each method: exchange alone, IRLS and folding, and a sample, compiled or from Python.
SHAPES = [(200, 3), (4000, 20), (12_000, 3), (70_000, 3)]


def coefficients(model):
    return np.r_[model.intercept_, model.coef_]


def heavy_tailed(rng, n, d):
    X = rng.standard_normal((n, d))
    return X, 1 + X @ np.arange(1.0, d + 1) + rng.standard_t(2, n)


def assert_optimal(X, y, quantile=0.5, w=None, intercept=True):
    model = LAD(quantile, fit_intercept=intercept).fit(X, y, w)
    w, r = 1.0 if w is None else w, y - model.predict(X)
    best = least_loss(X, y, quantile, w, intercept)
    assert pinball(r, quantile, w) == pytest.approx(best, rel=1e-10, abs=1e-9)
    return model


def assert_optimal_by_bound(X, y, quantile=0.5, w=None):
    model = LAD(quantile).fit(X, y, w)
    w, r = 1.0 if w is None else w, y - model.predict(X)
    bound = least_loss_near(X, y, r, quantile, w)
    assert pinball(r, quantile, w) == pytest.approx(bound, rel=1e-11)
    return model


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


def awkward_problem(rng, n, d):
    """Return X, y and weights with ties, duplicates, lost rank or a perfect fit, at random."""
    normal = rng.standard_normal
    X = [
        normal((n, d)),
        rng.integers(0, 3, (n, d)),
        np.eye(d)[rng.integers(0, d, n)],
        normal((d + 3, d))[rng.integers(0, d + 3, n)],
        rng.random((n, d)) < 5 / n,
        normal((n, 1)) + 1e-3 * normal((n, d)),
    ][rng.integers(6)]
    plane = X @ rng.integers(-3, 4, d)
    y = [
        plane,
        np.zeros(n),
        plane + normal(n),
        plane + rng.integers(-1, 2, n),
        np.round(plane + normal(n), 1),
        (plane + normal(n)) * (rng.random(n) < 0.3),
    ][rng.integers(6)]
    w = [np.ones(n), rng.integers(0, 3, n), np.exp(normal(n))][rng.integers(3)]
    return X, y, w + (np.arange(n) == 0)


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


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [1e9, 1e17, 1e300])
def test_outliers_change_nothing_by_moving_further_out(rng, shape, size):
    X, y = heavy_tailed(rng, *shape)
    side = rng.choice([0, 0, 0, 0, 0, 0, 1, 1, -1], len(y))
    expected = coefficients(LAD().fit(X, y + 1e5 * side))
    assert_allclose(coefficients(LAD().fit(X, y + size * side)), expected, rtol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_low_quantile_ignores_a_code_for_missing_in_most_rows(rng, shape):
    X, y = heavy_tailed(rng, *shape)
    missing = rng.random(len(y)) < 0.9
    expected = coefficients(LAD(0.03).fit(X, np.where(missing, 1e5, y)))
    assert_allclose(
        coefficients(LAD(0.03).fit(X, np.where(missing, 1e20, y))), expected, rtol=1e-11
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", [1e-170, 1e-60, 1e60, 1e170])
def test_units_do_not_matter(rng, shape, scale):
    X, y = heavy_tailed(rng, *shape)
    w, units = rng.uniform(0, 2, len(y)), np.r_[scale, 1 / scale, np.ones(shape[1] - 2)]
    expected = LAD().fit(X, y, w).coef_
    assert_allclose(LAD().fit(X * scale, y * scale, w).coef_, expected, rtol=1e-11)
    assert_allclose(LAD().fit(X * units, y, w * scale).coef_ * units, expected, rtol=1e-11)


@pytest.mark.parametrize("shape", SHAPES)
def test_offsets_cost_no_digits(rng, shape):
    X, y = (np.round(values * 2**16) for values in heavy_tailed(rng, *shape))
    assert_allclose(LAD().fit(X + 2.0**45, y + 2.0**50).coef_, LAD().fit(X, y).coef_, rtol=1e-12)


def test_timestamps():
    x = 1_700_000_000 + 60 * np.arange(200)
    assert_allclose(LAD().fit(x[:, None], 5 + 0.25 * (x - x[0])).coef_, [0.25], rtol=1e-14)


def test_a_far_row_on_the_plane_leaves_the_others_their_digits(rng):
    x = rng.standard_normal(25)
    x[10] = 2.0**38
    y = 1 - 4 * x + np.isin(np.arange(25), [3, 20])
    assert_allclose(coefficients(LAD().fit(x[:, None], y)), [1, -4], rtol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_adding_a_huge_multiple_of_one_column_keeps_the_other_slopes(rng, shape):
    Z, y = (np.round(values * 2**10) for values in heavy_tailed(rng, *shape))
    X = Z + 2.0**30 * Z[:, :1]
    assert_allclose(LAD().fit(X, y).coef_[1:], LAD().fit(Z, y).coef_[1:], rtol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_weights_repeat_rows_and_zero_leaves_wild_ones_out(rng, shape):
    X, y = heavy_tailed(rng, *shape)
    w = rng.integers(0, 4, len(y))
    expected = coefficients(LAD(0.37).fit(X.repeat(w, axis=0), y.repeat(w)))
    X[w == 0], y[w == 0] = 1e150, -1e300
    assert_allclose(coefficients(LAD(0.37).fit(X, y, w)), expected, rtol=1e-11)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_very_heavy_row_pins_the_plane_and_hides_no_other(rng, shape):
    X, y = heavy_tailed(rng, *shape)
    pinned = LAD().fit(X, y, np.r_[1e22, np.ones(len(y) - 1)])
    through = LAD(fit_intercept=False).fit(X - X[0], y - y[0])
    assert_allclose(pinned.coef_, through.coef_, rtol=1e-11)


@pytest.mark.parametrize("shape", SHAPES)
def test_lost_rank_gives_the_smallest_slopes(rng, shape):
    Z, y = heavy_tailed(rng, *shape)
    mix = np.c_[np.eye(shape[1]), rng.integers(-2, 3, (shape[1], 2)), np.zeros(shape[1])]
    X, basic = Z @ mix + 0.1, LAD(0.3).fit(Z, y)
    model = LAD(0.3).fit(X, y)
    assert_allclose(model.coef_, np.linalg.pinv(mix) @ basic.coef_, atol=1e-11)
    assert_allclose(model.predict(X), basic.predict(Z), atol=1e-10)


def test_a_repeated_column_is_never_taken_for_signal(rng):
    for n in range(20, 220):
        X, y = heavy_tailed(rng, n, 3)
        coef = LAD().fit(np.c_[X, 3 * X[:, 0]], y).coef_
        assert coef[3] == pytest.approx(3 * coef[0], rel=1e-10)


@pytest.mark.parametrize("n", [201, 200_001])
def test_constant_columns_leave_the_quantile_of_y(rng, n):
    y = rng.standard_normal(n)
    model = LAD(0.25).fit(np.full((n, 2), 0.1), y)
    assert_allclose(coefficients(model), [np.quantile(y, 0.25), 0, 0], atol=1e-15)


def test_wide_data_is_interpolated_by_the_smallest_slopes(rng):
    X, y = rng.standard_normal((12, 300)), rng.standard_normal(12)
    expected = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ y
    assert_allclose(LAD(0.8).fit(X, y).coef_, expected, atol=1e-13)
    assert_optimal(X.repeat(3, axis=0), rng.standard_normal(36))


@pytest.mark.parametrize("shape", SHAPES)
def test_each_target_is_as_if_fitted_alone(rng, shape):
    X, y = heavy_tailed(rng, *shape)
    Y = np.c_[y, 1e6 + rng.standard_normal(len(y)), np.full(len(y), 2.0)]
    for design in X, np.c_[X, X[:, 0]]:
        model = LAD(0.4).fit(design, Y)
        for k in range(3):
            alone = coefficients(LAD(0.4).fit(design, Y[:, k]))
            assert_allclose([model.intercept_[k], *model.coef_[k]], alone, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("shape", [*SHAPES, (700, 150)])
def test_layouts_dtypes_and_threads_give_the_same_fit(rng, shape):
    X, y = heavy_tailed(rng, *shape)
    X = np.round(1000 * X)
    expected = coefficients(LAD().fit(X, y))
    for dtype in "f8", "f4", "i2":
        for arrange in LAYOUTS.values():
            model = LAD().fit(arrange(X.astype(dtype)), y)
            assert_allclose(coefficients(model), expected, rtol=1e-12)
    fr.set_num_threads(1)
    try:
        assert_array_equal(coefficients(LAD().fit(X, y)), expected)
    finally:
        fr.set_num_threads(None)


@pytest.mark.parametrize("shape", SHAPES)
def test_max_iter_warns_and_keeps_a_usable_fit(rng, shape):
    X, y = heavy_tailed(rng, *shape)
    full = LAD().fit(X, y)
    assert_array_equal(LAD(max_iter=full.n_iter_).fit(X, y).coef_, full.coef_)
    for limit in 1, 3:
        with pytest.warns(UserWarning, match=f"stopped after {limit} iterations"):
            model = LAD(max_iter=limit).fit(X, y)
        assert model.n_iter_ == limit
        assert_allclose(model.coef_, full.coef_, atol=1)


@pytest.mark.parametrize(
    "setting",
    [{"quantile": q} for q in (0, 1, np.nan, "0.5")] + [{"max_iter": m} for m in (0, 2.5)],
)
def test_bad_settings_are_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        LAD(**setting).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(("n", "d"), [(200_000, 1), (200_000, 8), (100_000, 20), (20_000, 100)])
@pytest.mark.parametrize("kind", ["plain", "zeros", "wild", "skewed weights", "coin tosses"])
def test_a_large_fit_takes_half_of_x_or_40_bytes_a_row(rng, n, d, kind):
    X, y = heavy_tailed(rng, n, d)
    y *= np.where(rng.random(n) < 0.7, kind != "zeros", 1)
    y += np.where(rng.random(n) < 0.2, 1e15 * (kind == "wild"), 0)
    if kind == "coin tosses":  # The optimum all but ties with many other planes of ties.
        X, y = 1.0 * (X > 0), 1.0 * (rng.random(n) < 0.5)
    w = np.exp(2 * rng.standard_normal(n)) if kind == "skewed weights" else None
    LAD().fit(X, y, w)
    tracemalloc.start()
    try:
        LAD().fit(X, y, w)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= max(X.nbytes / 2, 40 * n)


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")
def test_scikit_learn_accepts_the_estimator():
    check_estimator(LAD(), on_skip=None)
