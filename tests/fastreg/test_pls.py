import json
import pickle
import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cross_decomposition
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import fastreg as fr
from tests.designs import LAYOUTS, conditioned
from tests.naive.pls import pls


def assert_close(actual, expected, tolerance=1e-10):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_is_textbook(model, X, y, w=None, tolerance=1e-10):
    for name, value in vars(pls(X, y, model.n_components, model.scale, w)).items():
        assert_close(getattr(model, name), value, tolerance)


def least_squares(X, y):
    slopes = np.linalg.lstsq(X - X.mean(0), y - y.mean(0), rcond=1e-12)[0]
    return (X - X.mean(0)) @ slopes + y.mean(0)


def spectra(rng, n, d, noise=0.1):
    """Return rows made of three factors and noise, and a target made of the factors."""
    factors = rng.standard_normal((n, 3)) * [3, 2, 1]
    X = 5 + factors @ rng.standard_normal((3, d)) + noise * rng.standard_normal((n, d))
    return X, factors @ [1, -2, 3] + 0.1 * rng.standard_normal(n)


def table(reference_data, name):
    return np.loadtxt(reference_data / f"pls/{name}.csv", delimiter=",", skiprows=1)


@pytest.mark.parametrize("seed", range(80))
def test_any_shape_layout_dtype_and_weights_equal_the_deflating_twin(seed):
    rng = np.random.default_rng(seed)
    n, d = (9 + seed % 9, 18 + seed // 2 % 17) if seed % 2 else (30 + 3 * seed, 1 + seed // 2 % 18)
    X = 40 + rng.standard_normal((n, d)) * rng.uniform(3, 12, d)
    X = list(LAYOUTS.values())[seed % 5](X.astype(rng.choice(["f8", "f4", "i8", "i2"])))
    y = rng.standard_normal((n, *[(), (1,), (3,), (21,)][rng.integers(4)])) * 10.0 ** (seed % 7 - 3)
    w = [None, rng.uniform(0, 3, n), rng.uniform(0, 1 / n, n), np.arange(n) % 4][rng.integers(4)]
    model = fr.PLSRegression(min(d, 4), scale=bool(rng.integers(2)))
    assert_is_textbook(model.fit(X, y, w), X, y, w)


@pytest.mark.parametrize(("n", "d"), [(30_000, 33), (301, 7003)])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, pd.DataFrame])
def test_large_fits_equal_the_twin_and_have_the_same_bits_on_one_thread(rng, n, d, layout):
    (X, y), w = spectra(rng, n, d), rng.uniform(0, 2, n)
    y = np.c_[y, X[:, 0] + rng.standard_normal(n)]
    model = fr.PLSRegression(4).fit(layout(X), y, w)
    assert_is_textbook(model, X, y, w, 1e-9)
    fr.set_num_threads(1)
    try:
        assert_array_equal(fr.PLSRegression(4).fit(layout(X), y, w).coef_, model.coef_)
    finally:
        fr.set_num_threads(None)


def mixed_columns(X):
    return pl.DataFrame(X).with_columns(pl.nth(range(0, X.shape[1], 97)).cast(pl.Int16))


def in_two_pieces(X):
    return pl.concat([pl.DataFrame(X[:5]), pl.DataFrame(X[5:])], rechunk=False)


WIDE_LAYOUTS = [*LAYOUTS.values(), mixed_columns, in_two_pieces]


@pytest.mark.parametrize("seed", range(21))
def test_wide_data_that_is_read_in_place_equals_the_twin(seed):
    rng, layout = np.random.default_rng(seed), WIDE_LAYOUTS[seed % 7]
    n, d = [(531, 1003), (131, 4101), (90, 6001)][seed % 3]
    X = np.round(rng.uniform(5, 50, (n, 1)) * rng.standard_normal((n, d))) + 1000 * (seed % 2)
    y, w = rng.standard_normal((n, 1 + seed % 4 // 2)), [None, np.arange(n) % 4][rng.integers(2)]
    X = X.astype(rng.choice(["f8", "f4", "i2"]))
    model, plain = fr.PLSRegression(4).fit(layout(X), y, w), fr.PLSRegression(4).fit(1.0 * X, y, w)
    assert_is_textbook(model, X, y, w)
    assert_allclose(model.distances(X[:1])[2:], plain.distances(X[:1])[2:], rtol=1e-9)


@pytest.mark.parametrize("noise", [1, 1e-3, 1e-6, 1e-8])
@pytest.mark.parametrize("order", ["C", "F"])
def test_all_components_of_wide_data_give_the_smallest_slopes(rng, noise, order):
    X, y = spectra(rng, 50, 11_000, noise)
    model, scales = fr.PLSRegression(49).fit(np.asarray(X, order=order), y), X.std(0)
    smallest = np.linalg.lstsq((X[1:] - X[0]) / scales, y[1:] - y[0], rcond=1e-14)[0] / scales
    assert_close(model.coef_path_[5], pls(X, y, 6).coef_, 1e-12 / noise)
    assert_close(model.coef_, smallest, 1e-12 / noise)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_wild_row_of_zero_weight_leaves_no_trace_in_large_wide_data(rng, order):
    X, y = rng.standard_normal((40, 14_000)), rng.standard_normal(40)
    X[7] = 1e308
    model = fr.PLSRegression(3).fit(np.asarray(X, order=order), y, np.arange(40) != 7)
    assert_is_textbook(model, np.delete(X, 7, 0), np.delete(y, 7))


@pytest.mark.parametrize("scale", [True, False])
def test_signs_scales_and_scores_are_scikit_learns(rng, scale):
    X, y = spectra(rng, 50, 12)
    ours = fr.PLSRegression(4, scale=scale).fit(X, y)
    theirs = cross_decomposition.PLSRegression(4, scale=scale).fit(X, y)
    for name in "x_weights_", "x_loadings_", "y_loadings_", "x_rotations_":
        assert_close(getattr(ours, name), getattr(theirs, name))
    scores = ours.fit_transform(X, y)
    assert_close(scores, theirs.transform(X))
    assert_close(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    assert_close(make_pipeline(ours, fr.LinearRegression()).fit(X, y).predict(X), theirs.predict(X))


@pytest.mark.parametrize("targets", [(), (2,)])
def test_the_path_holds_each_smaller_model(rng, targets):
    X, y = rng.standard_normal((30, 7)), rng.standard_normal((30, *targets))
    model = fr.PLSRegression(5).fit(X, y)
    for k in range(1, 6):
        twin = pls(X, y, k)
        assert_close(model.coef_path_[k - 1], twin.coef_)
        assert_close(model.intercept_path_[k - 1], twin.intercept_)
        assert_close(model.predict(X, n_components=k), X @ twin.coef_.T + twin.intercept_)
    for bad in 0, 6, 1.5:
        with pytest.raises(ValueError, match="n_components"):
            model.predict(X, n_components=bad)


def test_gasoline_has_the_published_errors_and_variances(reference_data):
    published = json.loads((reference_data / "pls/published.json").read_text())["gasoline"]
    published = {key: np.array(v, float) for key, v in published.items() if isinstance(v, list)}
    train, test = np.split(table(reference_data, "gasoline"), [50])
    model = fr.PLSRegression(10, scale=False).fit(train[:, 1:], train[:, 0])
    predictions = np.array([model.predict(test[:, 1:], k) for k in range(1, 11)])
    errors = np.sqrt(np.mean((predictions - test[:, 0]) ** 2, axis=1))
    assert_allclose(errors.round(4), published["rmsep_test_0_to_10"][1:])
    assert_allclose(predictions[1].round(2), published["test_predictions_2_components"])
    for ratio, name in (model.x_variance_ratio_, "x"), (model.y_variance_ratio_, "octane"):
        assert_allclose((100 * ratio.cumsum()).round(2), published[f"{name}_variance_pct_1_to_10"])


def test_prostate_has_the_published_slopes(reference_data):
    published = json.loads((reference_data / "ridge/published.json").read_text())["table_3_3"]
    frame = pd.read_csv(reference_data / "ridge/prostate.csv")
    X, y, train = frame.iloc[:, 1:9], frame["lpsa"], frame["train"] == "T"
    X = (X - X.mean()) / X.std()
    model = fr.PLSRegression(2, scale=False).fit(X[train], y[train])
    assert_allclose(model.coef_, np.array(published["PLS"]["coef"][1:], float), atol=1e-3)
    assert np.mean((model.predict(X[~train]) - y[~train]) ** 2) == pytest.approx(0.5269, abs=5e-5)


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


@pytest.mark.parametrize("d", [4, 30])
def test_weights_leave_out_and_repeat_rows(rng, d):
    (X, y), w = spectra(rng, 14, d), np.r_[1, 2, 3, 1, 4, 1, np.zeros(8, int)]
    X[6:], y[6:] = 1e300, 1e9
    model = fr.PLSRegression(3).fit(X, y, w)
    assert_is_textbook(model, X.repeat(w, axis=0), y.repeat(w))


@pytest.mark.parametrize("d", [3, 40])
def test_a_large_offset_costs_no_digits(rng, d):
    X, y = rng.integers(0, 1000, (20, d)), rng.standard_normal(20)
    assert_close(fr.PLSRegression(3).fit(X + 1_700_000_000, y).coef_, pls(X, y, 3).coef_)


@pytest.mark.parametrize("cuts", [[1, 2, 3, 40], [45], range(7, 60, 7)])
@pytest.mark.parametrize("scale", [True, False])
def test_any_split_of_the_rows_gives_the_model_of_one_fit(rng, cuts, scale):
    (X, y), w = spectra(rng, 60, 9), rng.uniform(0, 2, 60)
    y = np.c_[y, X[:, 0] ** 2]
    chunks = [(X[part], y[part], w[part]) for part in np.split(rng.permutation(60), cuts)]
    streamed, merged, resumed = (fr.PLSRegression(5, scale=scale) for _ in range(3))
    resumed.fit(*(np.concatenate(part) for part in zip(*chunks[:-1], strict=True)))
    for chunk in chunks:
        streamed.partial_fit(*chunk)
        merged.merge(fr.PLSRegression(5, scale=scale).partial_fit(*chunk))
    whole = fr.PLSRegression(5, scale=scale).fit(X, y, w).distances(X)
    for model in streamed, merged, resumed.partial_fit(*chunks[-1]):
        assert_is_textbook(model, X, y, w)
        assert_allclose(model.distances(X)[2:], whole[2:], rtol=1e-9)


def test_meats_in_chunks_keeps_its_late_components(reference_data):
    X, Y = np.hsplit(table(reference_data, "meats"), [100])
    model = fr.PLSRegression(25).fit(X[:120], Y[:120])
    for start in range(120, 215, 19):
        model.partial_fit(X[start : start + 19], Y[start : start + 19])
    assert_is_textbook(model, X, Y, None, 1e-9)


@pytest.mark.parametrize(("order", "resumable"), [("C", False), ("F", True)])
def test_weak_components_of_large_data_keep_their_digits(rng, order, resumable):
    (X, y), w = spectra(rng, 3000, 200, 1e-4), rng.uniform(0, 2, 3000)
    model = fr.PLSRegression(6).fit(np.asarray(X, order=order), y, w)
    assert_is_textbook(model, X, y, w, 1e-9)
    if resumable:
        assert_is_textbook(model.partial_fit(X, y, w), X, y, 2 * w, 1e-9)
    else:
        with pytest.raises(ValueError, match="badly conditioned"):
            model.partial_fit(X, y)


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, pl.DataFrame, np.float32])
def test_a_nearly_square_fit_carries_on_though_it_put_off_its_products(rng, tmp_path, layout):
    (X, y), w = spectra(rng, 500, 301, 1), np.arange(500) % 3
    X = X.astype(np.float32).astype(float)
    head = layout(X[:400].copy()), y[:400].copy(), w[:400].copy()
    models = [fr.PLSRegression(2).fit(*head) for _ in range(4)]
    assert models[0]._rows
    assert_is_textbook(models[0], X[:400], y[:400], w[:400])
    limits = fr.PLSRegression(2).partial_fit(*head).distances(X)[2:]
    for array in head[layout is pl.DataFrame :]:
        array[:] = 0
    assert_allclose(models[1].distances(X)[2:], limits, rtol=1e-9)
    models[2].save(tmp_path / "model")
    models[2:] = fr.load(tmp_path / "model"), pickle.loads(pickle.dumps(models[3]))
    assert models[3]._rows is None
    for model in models:
        assert_is_textbook(model.partial_fit(X[400:], y[400:], w[400:]), X, y, w)


def test_a_nearly_square_fit_knows_the_rounding_of_float32(rng):
    X = np.float32(rng.standard_normal((400, 1)) * rng.standard_normal(390))
    y = rng.standard_normal(400)
    model = fr.PLSRegression(2).fit(X, y)
    assert model.n_components_ == model.partial_fit(X[:0], y[:0]).merge(model).n_components_ == 1


def test_a_wide_fit_takes_no_further_rows(rng):
    X, y = spectra(rng, 10, 30)
    with pytest.raises(ValueError, match="wide"):
        fr.PLSRegression().fit(X, y).partial_fit(X, y)


@pytest.mark.parametrize("scale", [True, False])
def test_distances_follow_their_definitions(rng, scale):
    X, y = spectra(rng, 40, 9)
    new, twin = 5 + rng.standard_normal((7, 9)), pls(X, y, 3, scale)
    Z = (new - twin.x_mean_) / twin.x_scale_
    T, variances = Z @ twin.x_rotations_, np.var(X / twin.x_scale_ @ twin.x_rotations_, 0, ddof=1)
    distances = fr.PLSRegression(3, scale=scale).fit(X, y).distances(new)
    assert_close(distances.t2, (T**2 / variances).sum(1))
    assert_close(distances.q, ((Z - T @ twin.x_loadings_.T) ** 2).sum(1))
    assert distances.outside.all()


@pytest.mark.parametrize(("n", "d"), [(500, 12), (120, 100), (60, 400)])
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_new_samples_stay_within_each_limit_at_the_stated_rate(rng, n, d, level):
    within = []
    for _ in range(20):
        X, y = spectra(rng, n + 300, d)
        model = fr.PLSRegression(3, scale=False).fit(X[:n], y[:n])
        t2, q, t2_limit, q_limit = model.distances(X[n:], level)
        within.append([np.mean(t2 <= t2_limit), np.mean(q <= q_limit)])
    assert_allclose(np.mean(within, axis=0), level, atol=(1 - level) / 3)


def test_no_row_is_outside_components_that_span_x(rng):
    X, y = spectra(rng, 50, 4)
    distances = fr.PLSRegression(4).fit(X, y).distances(X)
    assert (distances.q < distances.q_limit).all()


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("noise", [1, 1e-3])
def test_a_tall_fit_keeps_to_its_memory_budget(rng, dtype, noise):
    X, y = spectra(rng, 200_000, 20, noise)
    X, model = X.astype(dtype), fr.PLSRegression(10)
    model.fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05 * X.nbytes + 4e6


@pytest.mark.parametrize("setting", [{"n_components": 0}, {"n_components": 2.0}, {"scale": 1}])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_bad_settings_are_named(rng, setting, method):
    with pytest.raises(ValueError, match=next(iter(setting))):
        getattr(fr.PLSRegression(**setting), method)(*spectra(rng, 9, 3))


def test_bad_values_in_wide_data_and_bad_scores_are_named(rng):
    X, y = spectra(rng, 9, 30)
    model = fr.PLSRegression().fit(X, y)
    X[4, 17] = np.nan
    for call in lambda X: model.fit(X, y), model.transform, model.distances:
        with pytest.raises(ValueError, match="row 4, column 17"):
            call(X)
    with pytest.raises(ValueError, match=r"scores of shape \(rows, 2\)"):
        model.inverse_transform(X)


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")
def test_scikit_learn_accepts_the_estimator():
    check_estimator(fr.PLSRegression(), on_skip=None)


@pytest.mark.parametrize("d", [9, 50])
@pytest.mark.parametrize("route", ["fit", "partial_fit", "cv"])
def test_rows_of_zero_weight_do_not_count_in_distances(rng, d, route):
    (X, y), w = spectra(rng, 30, d), np.arange(30) % 3 > 0

    def distances(*rows):
        if route == "cv":
            return fr.PLSRegressionCV(cv=None).fit(*rows).distances(X)
        return getattr(fr.PLSRegression(3), route)(*rows).distances(X)

    for ours, expected in zip(distances(X, y, w), distances(X[w], y[w]), strict=True):
        assert_allclose(ours, expected, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_pipeline_can_ask_for_scores_as_a_table(rng, library):
    X, y = spectra(rng, 20, 4)
    table = pd.DataFrame(X, range(20, 0, -1), list("abcd"))
    pipeline = clone(make_pipeline(fr.PLSRegression()).set_output(transform=library))
    scores = pipeline.fit_transform(table, y)
    assert type(scores).__module__.startswith(library)
    assert list(scores.columns) == ["plsregression0", "plsregression1"]
    assert list(scores.columns) == list(pipeline.get_feature_names_out())
    assert library == "polars" or scores.index.equals(table.index)
    assert_close(scores.to_numpy(), fr.PLSRegression().fit_transform(X, y))
