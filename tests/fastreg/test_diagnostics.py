import tracemalloc

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from statsmodels.stats import diagnostic, stattools

import fastreg as fr


def diagnose(X, y, w=None):
    return fr.LinearRegression().fit(X, y, w).summary(X, y, w).diagnostics


@pytest.mark.parametrize(("n", "weighted"), [(80, False), (80, True), (20_000, True)])
def test_statistics_match_statsmodels(rng, n, weighted):
    X = 1 + rng.standard_normal((n, 3)) @ rng.standard_normal((3, 3))
    y = X.sum(axis=1) + rng.standard_normal(n)
    w = rng.integers(0, 4, n) if weighted else np.ones(n)
    ours, kept = diagnose(X, y, w if weighted else None), w > 0
    A, y, roots = sm.add_constant(X[kept]), y[kept], np.sqrt(w[kept])
    fit = sm.OLS(y * roots, A * roots[:, None]).fit()
    fitted = A @ fit.params
    curved = sm.OLS(y * roots, np.c_[A, fitted**2, fitted**3] * roots[:, None]).fit()
    for check, theirs in (
        (ours.linearity, curved.compare_f_test(fit)),
        (ours.normality, stattools.jarque_bera(fit.resid)),
        (ours.constant_variance, diagnostic.het_breuschpagan(fit.resid, A)),
    ):
        assert_allclose([check.statistic, check.p], theirs[:2], 1e-7)
    assert_allclose(ours.autocorrelation.statistic, stattools.durbin_watson(fit.resid))
    covariance = np.cov(X.T, aweights=w)
    correlation = covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))
    assert_allclose(ours.vif, np.linalg.inv(correlation).diagonal())
    assert_allclose(ours.condition_number**2, np.linalg.cond(correlation))
    influence = fit.get_influence()
    assert_allclose(ours.leverage[kept], influence.hat_matrix_diag)
    assert_allclose(ours.cooks_distance[kept], influence.cooks_distance[0], atol=1e-14)
    assert not ours.leverage[~kept].any()


def test_clean_data_seldom_raises_an_alarm(rng):
    X = rng.standard_normal((300, 3))
    runs = diagnose(X, X.sum(axis=1)[:, None] + rng.standard_normal((300, 400)))
    for name in runs[0].checks:
        assert np.mean([run.checks[name].flagged for run in runs]) < 0.035


@pytest.mark.parametrize(
    "fault", ["linearity", "normality", "collinearity", "autocorrelation", "constant_variance"]
)
def test_each_check_fires_on_its_fault(rng, fault):
    X, noise = rng.standard_normal((500, 3)), rng.standard_normal((500, 20))
    if fault == "collinearity":
        X[:, 2] = X[:, 1] + 0.1 * X[:, 2]
    signal = X.sum(axis=1)[:, None]
    noise = {
        "linearity": noise + 0.2 * signal**2,
        "normality": rng.standard_t(3, noise.shape),
        "autocorrelation": lfilter([1], [1, -0.4], noise, axis=0),
        "constant_variance": noise * np.exp(0.3 * X[:, :1]),
    }.get(fault, noise)
    assert all(run.checks[fault].flagged for run in diagnose(X, signal + noise))


def test_what_cannot_be_tested_is_not_flagged(rng):
    X = rng.standard_normal((50, 2))
    exact = diagnose(X, X @ [1, 2] + 3)
    assert np.isnan([check.p for check in exact.checks.values()]).all()
    assert np.isnan(diagnose(X[:, :1] > 0, X[:, 1]).linearity.p)


def test_memory_is_linear_in_rows_and_holds_no_copy_of_x(rng):
    X = rng.standard_normal((30_000, 100))
    y = rng.standard_normal(len(X))
    diagnose(X, y)
    tracemalloc.start()
    diagnose(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("kind", ["LinearRegression", "RecursiveLeastSquares", "LADRegression"])
def test_the_rounding_of_terms_that_cancel_is_not_tested(rng, kind):
    start, seconds = 1.7e9 + rng.integers(0, 10**6, 50), rng.integers(1, 500, 50)
    X, y = np.c_[start, start + seconds], seconds / 60
    checks = getattr(fr, kind)().fit(X, y).summary(X, y).diagnostics.checks
    assert np.isnan([check.p for check in checks.values()]).all()


def test_the_jitter_of_timestamps_is_not_taken_for_rounding(rng):
    ticks = np.arange(200.0)
    y = 1.7e9 + ticks + 1e-4 * rng.standard_normal(200)
    errors = sm.OLS(y - 1.7e9, sm.add_constant(ticks)).fit().resid
    found = diagnose(ticks[:, None], y).autocorrelation.statistic
    assert_allclose(found, stattools.durbin_watson(errors), 1e-4)


def test_each_target_is_checked_as_if_alone(rng):
    X, Y, w = rng.standard_normal((60, 2)), rng.standard_normal((60, 3)), rng.integers(0, 3, 60)
    Y[:, 1] = X.sum(axis=1)
    for together, y in zip(diagnose(X, Y, w), Y.T, strict=True):
        alone = diagnose(X, y, w)
        assert_allclose(*([c.p for c in each.checks.values()] for each in (together, alone)))
        assert_allclose(together.cooks_distance, alone.cooks_distance)


@pytest.mark.parametrize("level", [1e3, 1e6])
def test_a_curve_is_found_where_indicators_stand_for_the_intercept(rng, level):
    x, groups = rng.standard_normal(200), np.eye(2)[np.arange(200) % 2]
    X, y = np.c_[groups, x], x + 0.1 * x**3 + rng.standard_normal(200)
    theirs = diagnostic.linear_reset(sm.OLS(y, X).fit(), 3, use_f=True)
    model = fr.LinearRegression(fit_intercept=False).fit(X, level + y)
    assert_allclose(model.summary(X, level + y).diagnostics.linearity.p, theirs.pvalue, 1e-6)


@pytest.mark.parametrize("quantile", [0.1, 0.75])
def test_the_offset_of_a_quantile_is_not_taken_for_autocorrelation(rng, quantile):
    X, y = rng.standard_normal((500, 2)), rng.standard_normal(500)
    model = fr.LADRegression(quantile).fit(X, y)
    check, errors = model.summary(X, y).diagnostics.autocorrelation, y - model.predict(X)
    assert_allclose(check.statistic, stattools.durbin_watson(errors - errors.mean()))
    assert not check.flagged
