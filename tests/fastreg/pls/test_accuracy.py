import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from tests.designs import conditioned
from tests.fastreg.pls.checks import assert_close, assert_is_textbook, spectra, table
from tests.naive.pls import pls


def least_squares(X, y):
    slopes = np.linalg.lstsq(X - X.mean(0), y - y.mean(0), rcond=1e-12)[0]
    return (X - X.mean(0)) @ slopes + y.mean(0)


@pytest.mark.parametrize("noise", [1, 1e-3, 1e-6, 1e-8])
@pytest.mark.parametrize("order", ["C", "F"])
def test_all_components_of_wide_data_give_the_smallest_slopes(rng, noise, order):
    X, y = spectra(rng, 50, 11_000, noise)
    model, scales = fr.PLSRegression(49).fit(np.asarray(X, order=order), y), X.std(0)
    smallest = np.linalg.lstsq((X[1:] - X[0]) / scales, y[1:] - y[0], rcond=1e-14)[0] / scales
    assert_close(model.coef_path_[5], pls(X, y, 6).coef_, 1e-12 / noise)
    assert_close(model.coef_, smallest, 1e-12 / noise)


@pytest.mark.parametrize("rows", [215, 80])
@pytest.mark.parametrize("components", [5, 12, 25])
@pytest.mark.parametrize("scale", [True, False])
def test_meats_equals_the_twin_though_badly_conditioned(reference_data, rows, components, scale):
    X, Y = np.hsplit(table(reference_data, "meats")[:rows], [100])
    for y in Y, Y[:, 1]:
        assert_is_textbook(fr.PLSRegression(components, scale=scale).fit(X, y), X, y, None, 1e-9)


def test_all_components_of_meats_are_least_squares(reference_data):
    X, Y = np.hsplit(table(reference_data, "meats"), [100])
    model = fr.PLSRegression(100).fit(X, Y)
    assert model.n_components_ == 100
    assert_close(model.predict(X), least_squares(X, Y))
    assert_close(model.x_weights_.T @ model.x_weights_, np.eye(100), 1e-13)


@pytest.mark.parametrize("condition", [1e2, 1e4, 1e6, 1e8])
def test_all_components_keep_the_digits_of_qr_against_exact_arithmetic(rng, condition):
    X = conditioned(rng, 60, 8, condition)
    y = X @ rng.standard_normal(8)
    with mpmath.workdps(60):
        A = mpmath.matrix(np.c_[np.ones(60), X].tolist())
        exact = np.array(list(mpmath.lu_solve(A.T * A, A.T * mpmath.matrix(y.tolist()))), float)
    assert_close(fr.PLSRegression(8).fit(X, y).coef_, exact[1:], max(1e-10, 1e-15 * condition))


@pytest.mark.parametrize(("n", "d"), [(40, 5), (6, 9)])
@pytest.mark.parametrize("scale", [True, False])
def test_a_close_fit_goes_on_to_the_weak_directions_that_hold_its_residual(rng, n, d, scale):
    X = rng.standard_normal((n, 2)) @ rng.standard_normal((2, d))
    X += 3e-8 * rng.standard_normal((n, d))
    y = X @ rng.standard_normal(d)
    model = fr.PLSRegression(5, scale=scale).fit(X, y)
    assert model.n_components_ == 5
    assert_close(model.coef_, pls(X, y, 5, scale).coef_, 1e-6)
    assert_close(model.predict(X), y, 1e-13)


def test_a_constant_column_gets_no_slope(rng):
    X = np.c_[rng.standard_normal(49), np.full(49, 0.1)]
    model = fr.PLSRegression().fit(X, 1 + 2 * X[:, 0])
    assert_allclose([model.intercept_, *model.coef_], [1, 2, 0])
    assert (model.n_components_, model.x_scale_[1]) == (1, 1)


def test_a_constant_target_leaves_the_other_as_if_alone(rng):
    X = rng.standard_normal((30, 5))
    Y = np.c_[np.full(30, 2.0), X @ rng.standard_normal(5)]
    model = fr.PLSRegression().fit(X, Y)
    assert_array_equal(model.predict(X)[:, 0], 2)
    assert_close(model.coef_[1], pls(X, Y[:, 1], 2).coef_)


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (9, 3), (3, 9)])
def test_data_that_supports_no_component_predicts_the_mean(rng, shape):
    X = rng.standard_normal(shape)
    model = fr.PLSRegression().fit(X, np.full(len(X), 0.1))
    assert model.n_components_ == len(model.coef_path_) == len(model.y_variance_ratio_) == 0
    assert_array_equal(model.predict(X, n_components=2), 0.1)
    assert_allclose(model.inverse_transform(model.transform(X))[0], X.mean(0))
    assert not model.vip_.any()
    assert not model.distances(X).t2.any()


def test_components_stop_at_the_rank(rng):
    Z = rng.standard_normal((40, 2))
    X, y = np.c_[Z, Z.sum(1), np.ones(40)], Z @ [1, 3] + rng.standard_normal(40)
    model = fr.PLSRegression(4).fit(X, y)
    assert model.n_components_ == 2
    assert_close(model.predict(X), least_squares(Z, y))


@pytest.mark.parametrize(("n", "d", "rank"), [(2000, 60, 40), (50, 200, 30), (40, 900, 39)])
@pytest.mark.parametrize("targets", [(), (3,)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-9), ("f4", 1e-3)])
def test_components_past_convergence_keep_out_of_the_null_space(
    rng, n, d, rank, targets, dtype, tolerance
):
    basis = np.linalg.qr(rng.standard_normal((d, rank)))[0].T
    X, y = rng.standard_normal((n, rank)) @ basis, rng.standard_normal((n, *targets))
    model = fr.PLSRegression(10**30, scale=False).fit(X.astype(dtype), y)
    assert model.n_components_ <= rank
    assert_close(model.coef_.T, np.linalg.lstsq(X - X.mean(0), y, rcond=1e-10)[0], tolerance)


def test_a_fit_that_has_converged_still_gives_the_components_asked_for(rng):
    X = rng.standard_normal((20_000, 30))
    scores = fr.PLSRegression(25).fit_transform(X, X.sum(1))
    assert_close(np.corrcoef(scores.T), np.eye(25))


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("spread", [100, 1e9])
def test_columns_of_mixed_units_are_all_found(rng, scale, spread):
    X = (10 + rng.standard_normal((100, 3)) * [0.01, 1, 100]) * [100 / spread, 1, spread / 100]
    slopes = np.array([0.5 * spread, 2, 3 / spread])
    model = fr.PLSRegression(3, scale=scale).fit(X, X @ slopes + 4)
    assert_allclose([model.intercept_, *model.coef_], [4, *slopes], rtol=1e-9)


@pytest.mark.parametrize("d", [3, 70])
@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_squares_may_leave_the_range_of_float64(rng, d, scale, unit):
    X = rng.standard_normal((50, d))
    y = X[:, :3] @ [1, 2, 3]
    model, twin = fr.PLSRegression(3, scale=scale).fit(X * unit, y * unit), pls(X, y, 3, scale)
    for name in "coef_", "x_loadings_", "y_loadings_", "vip_", "x_variance_ratio_":
        assert_close(getattr(model, name), getattr(twin, name))


@pytest.mark.parametrize("d", [3, 40])
def test_a_large_offset_costs_no_digits(rng, d):
    X, y = rng.integers(0, 1000, (20, d)), rng.standard_normal(20)
    assert_close(fr.PLSRegression(3).fit(X + 1_700_000_000, y).coef_, pls(X, y, 3).coef_)


def test_outliers_in_both_x_and_y_cost_the_first_weights_no_digits(rng):
    X, y = rng.standard_normal((64, 300)), rng.standard_normal(64)
    X[[16, 32]], y[[16, 32]] = X[[16, 32]] + 15, y[[16, 32]] + 40
    with mpmath.workdps(40):
        centred = mpmath.matrix(y.tolist()) - mpmath.fsum(y) / 64
        exact = np.array(list(mpmath.matrix(X.T.tolist()) * centred), float)
    weights = fr.PLSRegression(1, scale=False).fit(X, y).x_weights_[:, 0]
    assert_close(weights, exact / np.linalg.norm(exact), 2e-15)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("gap", [1e-2, 1e-5])
def test_the_rounding_of_a_coarse_column_hides_no_weaker_signal(rng, method, gap):
    seconds, (z, signal, noise) = np.cumsum(rng.uniform(1, 100, 100)), rng.standard_normal((3, 100))
    precise = np.c_[1.7e9 + seconds, z, z + gap * signal]
    X = pd.DataFrame(precise).assign(days=np.float32(precise[:, 0] / 86400)).rename(columns=str)
    y = seconds / 1000 + signal + 1e-3 * noise
    model = getattr(fr.PLSRegression(4), method)(X, y)
    assert_allclose(model.predict(X), least_squares(precise, y), atol=1e-3)
