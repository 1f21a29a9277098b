import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastreg as fr
from tests.designs import NIST, nist
from tests.naive.normal_equations import eliminate, exactly


def summary(X, y, w=None, *, intercept=True, **options):
    return fr.LinearRegression(fit_intercept=intercept).fit(X, y, w).summary(X, y, w, **options)


def noisy(rng, n=60, d=3):
    X = 2 + rng.standard_normal((n, d))
    return X, 1 + 0.3 * X.sum(axis=1) + rng.standard_normal(n)


@pytest.mark.parametrize("name", NIST)
def test_standard_errors_match_nist(reference_data, name):
    certified = json.loads((reference_data / "nist/certified.json").read_text())[name]
    X, y, intercept, _ = nist(reference_data, name)
    s = summary(X, y, intercept=intercept)
    truth = np.array(certified["standard_errors"], float)
    rtol, atol = 1e-6 if name == "Filip" else 1e-10, 0 if truth.any() else 1e-10
    assert_allclose(s.std_err, truth, rtol, atol)
    assert_allclose(s.sigma, float(certified["residual_sd"]), rtol, atol)
    assert_allclose(s.r2, float(certified["r_squared"]), rtol)


def test_prostate_standard_errors_match_the_book(reference_data):
    book = json.loads((reference_data / "ridge/published.json").read_text())
    table = pd.read_csv(reference_data / "ridge/prostate.csv")
    X, train = table[book["terms"][1:]], table.train == "T"
    X, y = ((X - X.mean()) / X.std())[train], table.lpsa[train]
    s = summary(X, y)
    assert_allclose(s.std_err, np.array(book["table_3_2"]["std_error"], float), atol=0.005)
    assert_allclose(s.t, np.array(book["table_3_2"]["z"], float), atol=0.005)
    assert fr.Ridge(23.9989).fit(X, y).summary(X, y).effective_df == pytest.approx(5, abs=1e-4)


@pytest.mark.parametrize("cov_type", ["classical", "HC0", "HC1", "HC2", "HC3", "HAC"])
@pytest.mark.parametrize(("n", "weighted", "intercept"), [(60, 0, 1), (60, 1, 0), (20_000, 1, 1)])
def test_inference_matches_statsmodels(rng, cov_type, n, weighted, intercept):
    X, y = noisy(rng, n)
    w = rng.integers(0, 5, n) / 3 if weighted else np.ones(n)
    lags = 5 if cov_type == "HAC" else None
    s = summary(
        X, y, w if weighted else None, intercept=intercept == 1, cov_type=cov_type, lags=lags
    )
    A = sm.add_constant(X) if intercept else X
    theirs = sm.WLS(y[w > 0], A[w > 0], w[w > 0]).fit(
        cov_type=cov_type.replace("classical", "nonrobust"),
        cov_kwds={"maxlags": lags} if lags else None,
        use_t=True,
    )
    names = {"estimate": "params", "std_err": "bse", "t": "tvalues", "p": "pvalues"}
    names |= {"r2": "rsquared", "adj_r2": "rsquared_adj", "f_statistic": "fvalue"}
    names |= {"f_p": "f_pvalue", "aic": "aic", "bic": "bic", "df_resid": "df_resid"}
    for ours, name in names.items():
        assert_allclose(getattr(s, ours), getattr(theirs, name), 1e-8, 1e-200, err_msg=ours)
    assert_allclose(s.conf_int(0.9), theirs.conf_int(0.1), 1e-9)
    new = theirs.get_prediction(A[:7], weights=2.0)
    assert_allclose(s.interval(X[:7]), new.conf_int(), 1e-9)
    assert_allclose(s.interval(X[:7], "prediction", 0.8, 2.0), new.conf_int(True, 0.2), 1e-9)


def test_intervals_cover_at_their_stated_rate(rng):
    runs, X, x = 4000, rng.standard_normal((12, 2)), np.array([[1.0, -2.0]])
    s = summary(X, (3 + X @ [1, 2])[:, None] + rng.standard_normal((12, runs)))
    for limits, truth in (
        (s.conf_int(), np.array([3, 1, 2])),
        (s.interval(x)[0], 0.0),
        (s.interval(x, "prediction")[0], rng.standard_normal(runs)),
    ):
        covered = (limits[..., 0] < truth) & (truth < limits[..., 1])
        assert_allclose(covered.mean(axis=0), 0.95, atol=0.012)


def test_robust_intervals_cover_where_classical_ones_do_not(rng):
    X = rng.standard_normal((300, 1))
    Y = X * rng.standard_normal((300, 1500))
    rates = [(summary(X, Y, cov_type=kind).p[:, 1] > 0.05).mean() for kind in ("classical", "HC3")]
    assert rates[0] < 0.85
    assert rates[1] == pytest.approx(0.95, abs=0.02)


def test_a_category_of_one_row_gets_the_common_variance(rng):
    X, y = (np.arange(30) == 0)[:, None], rng.standard_normal(30)
    expected = y[1:].std(ddof=1) * np.sqrt([1 / 29, 1 + 1 / 29])
    assert_allclose(summary(X, y, cov_type="HC2").std_err, expected)


def test_each_target_is_as_if_alone(rng):
    X, y = noisy(rng)
    both, alone = (summary(X, t, cov_type="HAC") for t in (np.c_[y**2, y], y))
    for name in ("std_err", "p", "r2", "adj_r2", "f_statistic", "aic", "mae"):
        assert_allclose(getattr(both, name)[1], getattr(alone, name), 1e-9)
    assert "Target 1" in str(both)
    assert len(both.to_frame()) == 8


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-170, 1e-170), (1e170, 1e170), (1e-120, 1e60)])
def test_tests_do_not_depend_on_units(rng, x_unit, y_unit):
    X, y = noisy(rng)
    plain, scaled = (summary(X * a, y * b, cov_type="HC3") for a, b in ((1, 1), (x_unit, y_unit)))
    assert_allclose(scaled.t, plain.t, 1e-9)
    assert_allclose(scaled.f_statistic, plain.f_statistic, 1e-9)
    for name, check in scaled.diagnostics.checks.items():
        assert_allclose(check.statistic, plain.diagnostics.checks[name].statistic, 1e-7)


def test_a_large_mean_costs_no_digits(rng):
    X, y = rng.integers(0, 100, (50, 2)), rng.standard_normal(50)
    near, far = summary(X, y, cov_type="HC2"), summary(X + 10**9, y, cov_type="HC2")
    assert_allclose(far.std_err[1:], near.std_err[1:], 1e-8)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_unidentified_coefficients_are_nan_and_named(rng, dtype):
    a, b, c, y = rng.standard_normal((4, 40)).astype(dtype)
    X = pd.DataFrame({"a": a, "b": b, "free": c, "total": a + b, "none": 0 * a})
    s, reduced = summary(X, y), summary(X[["a", "b", "free"]], y)
    assert np.isnan(s.std_err).tolist() == [False, True, True, False, True, True]
    assert_allclose(s.std_err[[0, 3]], reduced.std_err[[0, 3]], 1e-6)
    assert_allclose([s.f_statistic, s.aic], [reduced.f_statistic, reduced.aic], 1e-6)
    assert "a, b, total, none:" in s.notes[0]
    assert_allclose(s.interval(X), reduced.interval(X[["a", "b", "free"]]), atol=1e-5)
    assert np.isnan(s.interval([[1, 1, 0, 0, 0], [0, 0, 0, 0, 1]])).all()


def test_a_full_set_of_indicators_hides_the_intercept(rng):
    X = np.c_[np.eye(3)[np.arange(30) % 3], rng.standard_normal(30)]
    assert np.isnan(summary(X, rng.standard_normal(30)).p).tolist() == [True] * 4 + [False]


@pytest.mark.parametrize("shape", [(1, 1), (4, 3), (4, 4), (5, 40)])
def test_too_few_rows_give_no_standard_errors(rng, shape):
    s = summary(*noisy(rng, *shape), cov_type="HC1")
    assert np.isnan(s.std_err).all()
    assert "no more rows than coefficients" in s.notes[-1]
    assert "untested" in str(s.diagnostics)
    assert json.dumps(s.to_dict(), allow_nan=False)


@pytest.mark.parametrize("intercept", [True, False])
def test_other_rows_get_the_metrics_alone(rng, intercept):
    X, y = noisy(rng)
    model = fr.LinearRegression(fit_intercept=intercept).fit(X, y)
    for other in (
        noisy(rng),
        (X[:1], y[:1]),
        (np.r_[X, X], np.r_[y, y]),
        (X, y, 2.0),
        (X, y[::-1]),
    ):
        s = model.summary(*other)
        assert np.isnan(s.std_err).all()
        assert s.diagnostics is None
        assert "not the rows" in str(s)
        assert s.mse == pytest.approx(np.mean((other[1] - model.predict(other[0])) ** 2))
        with pytest.raises(ValueError, match="no intervals"):
            s.interval(X)
    assert_allclose(model.summary(X[::-1], y[::-1]).std_err, model.summary(X, y).std_err)


@pytest.mark.parametrize("shape", [(60, 3), (10, 30)])
def test_ridge_gives_its_degrees_of_freedom_and_no_p_values(rng, shape):
    X, y = noisy(rng, *shape)
    s, C = fr.Ridge(7.0).fit(X, y).summary(X, y), X - X.mean(axis=0)
    hat = C @ np.linalg.solve(C.T @ C + 7 * np.eye(shape[1]), C.T)
    assert s.effective_df == pytest.approx(np.trace(hat))
    assert np.isnan(s.p).all()
    assert "No p-values" in str(s)


def test_names_stay_text_and_tables_keep_their_library(rng):
    X, y = noisy(rng, d=2)
    s = summary(pl.DataFrame(X, ["<b>x</b>", "\x1b[31m"]), y)
    assert "<b>" not in s._repr_html_()
    assert "\x1b" not in str(s)
    assert s.to_frame()["term"].to_list() == ["intercept", "<b>x</b>", "\x1b[31m"]


def test_a_summary_outlives_changes_to_its_model_and_refuses_changed_rows(rng):
    X, y = noisy(rng)
    model = fr.LinearRegression().fit(X, y)
    s, expected = model.summary(X, y), model.summary(X, y).to_dict()
    model.fit(X[:, :1], y)
    X[0], y[0] = 9, 9
    assert s.to_dict() == expected
    with pytest.raises(ValueError, match="X has changed"):
        str(s.diagnostics)


def test_bad_arguments_are_named(rng):
    X, y = noisy(rng)
    model = fr.LinearRegression().fit(X, y)
    for arguments, message in (
        ((X, y, None, "hc9"), "cov_type must be"),
        ((X, y, None, "HC1", 3), "lags is for"),
        ((X, y, None, "HAC", 60), "lags must be less"),
        ((X, np.c_[y, y]), "2 targets"),
        ((X, np.r_[y[1:], np.nan]), "y has a missing value"),
        ((X, y, -np.ones(60)), "negative"),
    ):
        with pytest.raises(ValueError, match=message):
            model.summary(*arguments)
    with pytest.raises(ValueError, match="for least squares"):
        fr.Ridge().fit(X, y).summary(X, y, cov_type="HC3")


def test_lad_standard_errors_match_engel(reference_data):
    published = json.loads((reference_data / "lad/published.json").read_text())["engel"]
    table = pd.read_csv(reference_data / "lad/engel.csv")
    X, y = table[["income"]], table.foodexp
    truth = np.array(published["median_nid_standard_errors_p5"], float)
    assert_allclose(fr.LADRegression().fit(X, y).summary(X, y).std_err, truth, atol=5e-6)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_weighted_quantile_standard_errors_match_quantreg(rng, tmp_path):
    (X, y), w = noisy(rng, 200), rng.uniform(0.5, 3, 200)
    np.savetxt(tmp_path / "rows", np.c_[y, w, X])
    script = """
        if (!requireNamespace("quantreg")) quit(status = 77)
        fit <- quantreg::rq(V1 ~ V3 + V4 + V5, 0.3, read.table("rows"), weights = V2)
        cat(sprintf("%.15g", summary(fit, se = "nid")$coefficients[, c(2, 4)]))
    """
    r = subprocess.run(["Rscript", "-"], input=script, cwd=tmp_path, capture_output=True, text=True)
    if r.returncode == 77:
        pytest.skip("R's quantreg is not installed")
    s = fr.LADRegression(0.3).fit(X, y, w).summary(X, y, w)
    assert_allclose(np.r_[s.std_err, s.p], np.array(r.stdout.split(), float), 1e-6)


@pytest.mark.parametrize("truth", [[1, 2], [2]])
def test_lad_intervals_cover_at_their_stated_rate(rng, truth):
    X = rng.standard_normal((500, 1))
    Y = (len(truth) == 2) + 2 * X + rng.standard_t(3, (500, 1000))
    limits = fr.LADRegression(fit_intercept=len(truth) == 2).fit(X, Y).summary(X, Y).conf_int()
    covered = (limits[..., 0] < truth) & (limits[..., 1] > truth)
    assert_allclose(covered.mean(axis=0), 0.95, atol=0.025)


def test_lad_on_tied_rows_says_why_it_has_no_standard_errors(rng):
    X, y = noisy(rng, 400)
    y[:350] = 0
    s = fr.LADRegression().fit(X, y).summary(X, y)
    assert np.isnan(s.std_err).all()
    assert "tie" in s.notes[0]


def test_a_stream_that_keeps_everything_is_least_squares(rng):
    X, y = noisy(rng)
    s = fr.RecursiveLeastSquares().fit(X, y).summary(X, y, cov_type="HC1")
    assert_allclose(s.std_err, summary(X, y, cov_type="HC1").std_err, 1e-10)


@pytest.mark.parametrize(
    ("kind", "settings", "infers"),
    [
        ("LADRegression", {}, True),
        ("RecursiveLeastSquares", {}, True),
        ("RecursiveLeastSquares", {"half_life": 20}, False),
        ("RecursiveLeastSquares", {"alpha": 1.0}, False),
        ("PLSRegression", {}, False),
        ("PLSRegressionCV", {}, False),
        ("RidgeCV", {}, False),
    ],
)
def test_every_model_knows_its_training_rows(rng, kind, settings, infers):
    X, y = noisy(rng)
    model = getattr(fr, kind)(**settings).fit(X, y)
    s = model.summary(X, y)
    assert s.r2 == pytest.approx(model.score(X, y))
    assert np.isfinite(s.p).all() == infers
    assert ("No p-values" in str(s)) != infers
    assert "Linearity" in str(s.diagnostics)
    for other in (noisy(rng), (X[:1], y[:1]), (np.r_[X, X], np.r_[y, y]), (X, y, 2.0)):
        assert not model.summary(*other).on_training_rows


def test_a_chunk_without_weight_is_still_among_the_training_rows(rng):
    X, y, w = rng.standard_normal((40, 2)), rng.standard_normal(40), np.arange(40) // 10
    model = fr.LinearRegression()
    for chunk in np.split(np.arange(40), 4):
        model.partial_fit(X[chunk], y[chunk], w[chunk])
    assert model.summary(X, y, w).on_training_rows


@pytest.mark.parametrize("d", [1, 8, 25, 70])
@pytest.mark.parametrize("repeated", [False, True])
def test_robust_errors_of_any_width_match_the_formula(rng, d, repeated):
    X = rng.standard_normal((700, d)).cumsum(axis=1)
    y, A = X.sum(axis=1) + X[:, 0] * rng.standard_normal(700), np.c_[np.ones(700), X]
    inverse = np.linalg.pinv(A)
    errors = (y - A @ inverse @ y) / (1 - np.einsum("ij,ji->i", A, inverse))
    expected = np.linalg.norm(inverse * errors, axis=1)
    X = np.c_[X, X[:, -1]] if repeated else X
    found = fr.LinearRegression().fit(X, y).summary(X, y, cov_type="HC3").std_err
    assert_allclose(found[: d + 1 - repeated], expected[: d + 1 - repeated], rtol=1e-9)


@pytest.mark.parametrize("d", [8, 15])
def test_several_nearly_equal_pairs_leave_errors_and_leverages_their_digits(rng, d):
    X, y = noisy(rng, 40, d)
    X[:, 1:4:2] = X[:, 0:3:2] + 1e-8 * X[:, 1:4:2]
    A = exactly(np.c_[np.ones(40), X])
    projection = np.array([eliminate(A.T @ A, e) for e in exactly(np.eye(1 + d))]) @ A.T
    leverage = (A * projection.T).sum(axis=1).astype(float)
    errors = (exactly(y) - A @ (projection @ exactly(y))).astype(float)
    sigma, influence = np.sqrt(errors @ errors / (39 - d)), projection.astype(float)
    s, classical = summary(X, y), sigma * np.linalg.norm(influence, axis=1)
    assert_allclose(s.std_err, classical, rtol=1e-6)
    assert_allclose(s.diagnostics.leverage, leverage, rtol=1e-6)
    assert_allclose(s.f_statistic, (40 * y.var() - errors @ errors) / d / sigma**2, rtol=1e-6)
    robust = np.linalg.norm(influence * errors / (1 - leverage), axis=1)
    assert_allclose(summary(X, y, cov_type="HC3").std_err, robust, rtol=1e-5)
    fits = fr.fit_batch(fr.LinearRegression(), X[None], y[None], stats=True)
    assert_allclose(fits.std_err[0], classical, rtol=1e-6)


@pytest.mark.parametrize("kind", ["RecursiveLeastSquares", "LinearRegression"])
@pytest.mark.parametrize("shape", [(6, 6), (6, 15)])
def test_a_one_pass_fit_whose_terms_cancel_knows_its_rows(rng, kind, shape):
    X, y = 1e8 + rng.standard_normal(shape), rng.standard_normal(6)
    model = getattr(fr, kind)(fit_intercept=False).partial_fit(X[:3], y[:3])
    assert model.partial_fit(X[3:], y[3:]).summary(X, y).on_training_rows
    assert not model.summary(X, y[::-1]).on_training_rows


@pytest.mark.parametrize("kind", ["LADRegression", "RecursiveLeastSquares", "RidgeCV"])
def test_a_large_level_does_not_disguise_other_targets(rng, kind):
    X, y = noisy(rng)
    model = getattr(fr, kind)().fit(X, 1.7e9 + y)
    assert model.summary(X[::-1], 1.7e9 + y[::-1]).on_training_rows
    assert not model.summary(X, 1.7e9 + y[::-1]).on_training_rows


def test_lad_standard_errors_survive_a_large_level(rng):
    X, y = noisy(rng, 500)
    near, far = (fr.LADRegression().fit(X, t).summary(X, t) for t in (y, y + 1e13))
    assert_allclose(far.std_err, near.std_err, 0.02)


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("unit", [1, 1e-100])
def test_ridge_degrees_of_freedom_survive_a_column_of_nanoseconds(rng, place, unit):
    X, y = noisy(rng, 30, 4)
    X[:, place] = 1.7e18 + 3e16 * X[:, place]
    X *= unit
    products = exactly(X).T @ exactly(X)
    penalised = products + exactly(7 * np.eye(4))
    trace = sum(eliminate(penalised, column)[j] for j, column in enumerate(products))
    s = fr.Ridge(np.float32(7), fit_intercept=False).fit(X, y).summary(X, y)
    assert_allclose(s.effective_df, float(trace), 1e-10)


def test_an_interval_refuses_weights_in_another_order(rng):
    X, y = noisy(rng)
    new, w = pd.DataFrame(X[:3]), pd.Series([1.0, 4.0, 9.0])
    with pytest.raises(ValueError, match="another order"):
        summary(X, y).interval(new, "prediction", sample_weight=w[::-1])


def test_lad_finds_no_effect_of_a_small_category_that_has_none(rng):
    X = np.c_[rng.standard_normal((2000, 2)), np.arange(2000) < 5]
    Y = rng.standard_normal((2000, 200))
    p = fr.LADRegression().fit(X, Y).summary(X, Y).p[:, 3]
    assert np.isfinite(p).mean() > 0.7
    assert (p < 0.05).mean() < 0.07
