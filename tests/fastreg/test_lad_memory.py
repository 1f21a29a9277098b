import tracemalloc

import numpy as np
import pytest

from fastreg import LADRegression as LAD
from fastreg_kernels.lad import levels
from tests.designs import conditioned
from tests.lad_problems import heavy_tailed
from tests.naive.irls import least_loss_near, pinball

pytestmark = pytest.mark.filterwarnings("error:LADRegression stopped")


def assert_within_budget(X, y, w=None, quantile=0.5, intercept=True):
    model = LAD(quantile, fit_intercept=intercept).fit(X, y, w)
    tracemalloc.start()
    try:
        model.fit(X, y, w)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= max(X.nbytes / 2, 40 * len(y))
    return model


def assert_fits_groups(model, X, y, groups):
    quantile, labels = model.quantile, range(groups.max() + 1)
    best = np.array([np.quantile(y[groups == k], quantile, method="inverted_cdf") for k in labels])
    loss = pinball(y - model.predict(X), quantile)
    assert loss == pytest.approx(pinball(y - best[groups], quantile), rel=1e-12)


@pytest.mark.parametrize(("n", "d"), [(200_000, 1), (200_000, 8), (100_000, 20), (20_000, 100)])
@pytest.mark.parametrize("kind", ["plain", "zeros", "wild", "skewed weights", "coin tosses"])
def test_a_large_fit_takes_half_of_x_or_40_bytes_a_row(rng, n, d, kind):
    X, y = heavy_tailed(rng, n, d)
    y *= np.where(rng.random(n) < 0.7, kind != "zeros", 1)
    y += np.where(rng.random(n) < 0.2, 1e15 * (kind == "wild"), 0)
    if kind == "coin tosses":  # The optimum all but ties with many other planes of ties.
        X, y = 1.0 * (X > 0), 1.0 * (rng.random(n) < 0.5)
    w = np.exp(2 * rng.standard_normal(n)) if kind == "skewed weights" else None
    assert_within_budget(X, y, w)


@pytest.mark.parametrize(("n", "d", "seed"), [(50_000, 20, 5), (100_000, 5, 25), (100_000, 5, 31)])
def test_a_loss_that_is_level_between_two_planes_of_ties_keeps_the_budget(n, d, seed):
    rng = np.random.default_rng(seed)
    X = 1.0 * (rng.standard_normal((n, d)) > 0)
    rng.standard_normal(d), rng.standard_t(2, n)
    assert_within_budget(X, 1.0 * (rng.random(n) < 0.5))


@pytest.mark.parametrize("quantile", [0.02, 0.25, 0.9])
def test_groups_of_which_only_some_have_a_tied_quantile_keep_the_budget(rng, quantile):
    n = 100_000
    groups = rng.integers(0, 13, n)
    X, y = np.eye(13)[groups][:, 1:], groups % 7 - 3 + rng.standard_normal(n)
    y *= rng.random(n) < 0.3
    assert_fits_groups(assert_within_budget(X, y, None, quantile), X, y, groups)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("quantile", "zeros"), [(0.5, 0.5), (0.25, 0.7), (0.5, None)])
def test_many_groups_with_ties_or_a_level_loss_keep_the_budget(rng, quantile, zeros, intercept):
    n, d = 8001, 150
    groups = rng.integers(0, d + intercept, n)
    X, y = np.eye(d + intercept)[groups][:, intercept:], groups % 5 + rng.standard_normal(n)
    y = y * (rng.random(n) > zeros) if zeros else 1.0 * (rng.random(n) < 0.5)
    assert_fits_groups(assert_within_budget(X, y, None, quantile, intercept), X, y, groups)


def test_wild_rows_of_zero_weight_do_not_disturb_many_tied_groups(rng):
    n, d = 12_000, 150
    groups, w = rng.integers(0, d + 1, n), 2.0 * (rng.random(n) < 0.7)
    X, y = (
        np.eye(d + 1)[groups][:, 1:],
        (groups % 5 + rng.standard_normal(n)) * (rng.random(n) < 0.5),
    )
    X[w == 0], y[w == 0] = 1e308, -1e308
    assert_fits_groups(assert_within_budget(X, y, w), X[w > 0], y[w > 0], groups[w > 0])


def test_weights_of_any_size_keep_the_budget():
    rng = np.random.default_rng(2)
    (X, y), w = heavy_tailed(rng, 200_000, 3), np.exp(7 * rng.standard_normal(200_000))
    r = y - assert_within_budget(X, y, w).predict(X)
    assert pinball(r, 0.5, w) == pytest.approx(least_loss_near(X, y, r, 0.5, w), rel=1e-11)


@pytest.mark.parametrize("kind", ["kernel", "narrow kernel", "a few heavy rows"])
def test_uneven_weights_need_no_rounds_on_all_rows(rng, monkeypatch, kind):
    (X, y), surveyed, carve_survey = heavy_tailed(rng, 200_000, 3), [], levels.carve_survey
    w = np.exp(-(200 if kind == "narrow kernel" else 10) * (X[:, 0] - X[:, 0].mean()) ** 2)
    w = np.exp(4 * rng.standard_normal(len(y))) if kind == "a few heavy rows" else w
    r = y - assert_within_budget(X, y, w).predict(X)
    assert pinball(r, 0.5, w) == pytest.approx(least_loss_near(X, y, r, 0.5, w), rel=1e-11)

    def spy(n, scratch):
        surveyed.append(n)
        return carve_survey(n, scratch)

    monkeypatch.setattr(levels, "carve_survey", spy)
    LAD().fit(X, y, w)
    assert max(surveyed) < len(y) / 3


@pytest.mark.parametrize("condition", [1e7, 1e9, 1e11])
@pytest.mark.parametrize("seed", [0, 2, 10])
def test_columns_that_spoil_irls_keep_the_budget(seed, condition):
    rng = np.random.default_rng(seed)
    X = conditioned(rng, 100_000, 10, condition)
    assert_within_budget(X, X.sum(1) + rng.standard_t(2, len(X)))
