import json
import re
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats
from sklearn import compose, linear_model, model_selection, pipeline, preprocessing
from statsmodels.stats.multitest import multipletests

import fastreg as fr
from fastreg._compare import run
from fastreg._compare.significance import diebold_mariano, paired_test
from fastreg._compare.splits import make_splits
from fastreg._compare.study import DIALS, run_study


class OnColumns:
    """Least squares on some columns. On alike columns, two of these are equally good."""

    def __init__(self, columns):
        self.columns = columns

    def fit(self, X, y):
        self.model = fr.LinearRegression().fit(X[:, self.columns], y)

    def predict(self, X):
        return self.model.predict(X[:, self.columns])


class Spy:
    """Predicts 1 for a row whose first column it met in training."""

    def fit(self, X, y):
        self.seen = X[:, 0]

    def predict(self, X):
        return np.isin(X[:, 0], self.seen)


def test_scores_are_those_of_scikit_learns_held_out_predictions():
    X, y, *_ = fr.scenarios.linear(90, 3)
    folds, peers = model_selection.KFold(4), [linear_model.Ridge(a) for a in (1e-9, 30, 300)]
    result = fr.compare(X, y, {"a": fr.LinearRegression(), "b": peers[1], "c": peers[2]}, cv=folds)
    errors = [y - model_selection.cross_val_predict(peer, X, y, cv=folds) for peer in peers]
    for score, e in zip(result.scores.values(), errors, strict=True):
        mse, share = np.mean(e**2), np.mean(e**2) / y.var()
        truth = mse, mse**0.5, np.std(e**2, ddof=1), abs(e).mean(), 1 - share, 1 - share * 89 / 86
        assert_allclose(score[:-1], truth)
        assert score.fit_time > 0
    a, c = errors[0] ** 2, errors[2] ** 2
    pooled = np.sqrt((a.var(ddof=1) + c.var(ddof=1)) / 2)
    assert result.pair("c", "a").cohens_d == pytest.approx((c.mean() - a.mean()) / pooled)
    holm = multipletests([pair.p for pair in result.pairs], method="holm")[1]
    assert_allclose([pair.p_holm for pair in result.pairs], holm)
    assert (result.best, result.pair("a", "c").reading) == ("a", "matters")
    assert not hasattr(peers[1], "coef_")
    assert result.to_frame()["model"].tolist() == ["a", "b", "c"]


def test_without_refits_the_test_is_students(rng):
    a, b = rng.standard_normal((2, 30))
    assert paired_test(a - b, np.arange(30), 0.0) == pytest.approx(stats.ttest_rel(a, b).pvalue)


@pytest.mark.parametrize(
    ("kind", "least"), [("independent", 0.02), ("grouped", 0.02), ("ordered", 0.02), ("noisy", 0)]
)
def test_equally_good_models_are_called_different_at_the_stated_rate(rng, kind, least):
    runs, alarms = 400, 0
    n, k, slope = (60, 10, 0.3) if kind == "noisy" else (300, 1, 1.0)
    groups = np.arange(n) // 10 if kind == "grouped" else None
    models = [OnColumns(slice(k)), OnColumns(slice(k, None))]
    for _ in range(runs):
        Z = rng.standard_normal((n, 2 * k + 1))
        if kind == "grouped":
            Z += 2 * Z[::10][groups]
        if kind == "ordered":
            Z = signal.lfilter([1], [1, -0.8], Z, axis=0)
        X, y = Z[:, 1:], Z[:, 0] + slope * Z[:, 1:].sum(axis=1)
        result = fr.compare(X, y, models, groups=groups, ordered=kind == "ordered")
        alarms += result.pairs[0].significant
    assert least <= alarms / runs <= stats.binom.ppf(0.995, runs, 0.05) / runs


@pytest.mark.parametrize("persistence", [0.0, 0.9, 0.98])
def test_persistent_differences_raise_no_more_alarms(rng, persistence):
    runs, n = 2000, 500
    series = signal.lfilter([1], [1, -persistence], rng.standard_normal((runs, 2 * n)))[:, n:]
    rate = np.mean([diebold_mariano(gaps, np.arange(n)) < 0.05 for gaps in series])
    assert 0.02 < rate < (0.065 if persistence < 0.95 else 0.09)


def test_a_gain_that_sets_in_late_is_not_taken_for_persistence(rng):
    gaps = (np.arange(800) > 300) * (1 + 2 * rng.standard_normal(800))
    assert diebold_mariano(gaps, np.arange(800)) < 0.01


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("size", [1, 3])
def test_no_row_or_group_is_both_trained_and_tested_on(ordered, size):
    labels = np.arange(60) // size
    groups = labels.astype(str) if size > 1 else None
    result = fr.compare(labels[:, None], np.zeros(60), [Spy()], groups=groups, ordered=ordered)
    assert not result.predictions["Spy"].any()
    first = {1: 10, 3: 12}[size] if ordered else 0
    assert_array_equal(np.sort(result.rows), np.arange(first, 60))


def test_folds_are_shuffled_by_the_seed():
    X, y, *_ = fr.scenarios.linear(50)
    rows = [fr.compare(X, y, [fr.Ridge()], seed=seed).rows.tolist() for seed in (1, 1, 2)]
    assert rows[0] == rows[1] != rows[2] != list(range(50))


@pytest.mark.parametrize("ordered", [False, True])
def test_a_prediction_never_depends_on_its_own_target_nor_if_ordered_on_later_ones(ordered):
    X, y, *_ = fr.scenarios.drift(300, amount=3)
    before = fr.compare(X, y, ordered=ordered)
    changed = np.arange(170, 300) if ordered else before.rows[:60]
    y[changed] += 100
    after = fr.compare(X, y, ordered=ordered)
    safe = before.rows <= 170 if ordered else np.isin(before.rows, changed)
    assert len(before.predictions) == (7 if ordered else 5)
    for name, prediction in before.predictions.items():
        assert_allclose(after.predictions[name][safe], prediction[safe], 1e-9, err_msg=name)


def test_under_drift_the_models_that_keep_learning_win_and_are_labelled():
    X, y, *_ = fr.scenarios.drift(amount=2, abrupt=True)
    result = fr.compare(X, y, ordered=True)
    assert result.learners == ["RLS (keeps learning)", "Rolling LS (keeps learning)"]
    assert result.best in result.learners
    assert result.scores["RLS (frozen)"].mse < result.scores["Least squares"].mse
    assert "sees rows that the others do not" in " ".join(str(result).split())


def test_models_that_differ_by_rounding_are_the_same():
    X, y, *_ = fr.scenarios.linear(5000)
    result = fr.compare(X, y, [fr.LinearRegression(), fr.RecursiveLeastSquares()])
    assert result.pairs[0][2:] == (0, 1, 1, 0)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_a_pipeline_gets_the_users_own_table(rng, table):
    X = table({"kind": ["a", "b"] * 20, "x": rng.standard_normal(40)})
    encode = compose.make_column_transformer((preprocessing.OneHotEncoder(), ["kind"]))
    model = pipeline.make_pipeline(encode, linear_model.LinearRegression())
    assert fr.compare(X, [1, 5] * 20, [model]).scores["Pipeline"].r2 == pytest.approx(1)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(("n", "d", "unit"), [(6, 1, 1), (20, 600, 1), (40, 2, 0), (40, 2, 1e170)])
def test_awkward_data_still_gives_a_result(n, d, unit, ordered):
    X, y, *_ = fr.scenarios.linear(n, d)
    result = fr.compare(X, y * unit, ordered=ordered)
    assert "Least squares" in str(result)
    assert json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 21}, "21 folds need 21 rows"),
        ({"cv": 2.5}, "cv must be"),
        ({"groups": np.arange(20) % 2}, "5 groups"),
        ({"groups": np.arange(20) % 7, "ordered": True}, "adjacent"),
        ({"cv": [([0, 1, 2], [2, 3])]}, "rows that it trains on"),
        ({"cv": model_selection.KFold(), "ordered": True}, "trains on the future"),
        ({"models": [fr.Ridge]}, "not a model"),
        ({"models": [fr.Ridge(-1)]}, "Ridge failed: alpha"),
        ({"y": np.ones((20, 2))}, "one target"),
        ({"X": np.r_[np.ones((19, 1)), [[np.nan]]]}, "row 19"),
    ],
)
def test_bad_input_is_named(options, message):
    X, y, *_ = fr.scenarios.linear(20, 2)
    with pytest.raises((ValueError, TypeError), match=message):
        fr.compare(**{"X": X, "y": y} | options)


def test_the_page_is_self_contained_and_keeps_names_as_text():
    X, y, *_ = fr.scenarios.linear(40)
    name = r"<script>$\no{$"
    page = fr.compare(X, y, {name: fr.Ridge(), "b": fr.Ridge(50)}).to_html(title=name)
    assert "<script" not in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}


def test_the_study_covers_every_scenario_and_leads_with_its_verdict():
    steps = []
    study = run_study(progress=lambda *step: steps.append(step), seeds=1)
    data, page = json.loads(json.dumps(study.to_dict(), allow_nan=False)), study.to_html()
    assert steps[-1] == (len(steps), len(steps))
    assert [scenario["name"] for scenario in data["scenarios"]] == [dial.title for dial in DIALS]
    assert "LAD is closest to the truth" in data["scenarios"][1]["verdict"]
    assert page.index("closest to the truth") < page.index("<table") < page.index("<img")
    assert "Abrupt drift" in str(study)


def test_neither_a_large_level_nor_an_outlier_makes_different_models_the_same():
    X, y, *_ = fr.scenarios.linear(300)
    models = [fr.LinearRegression(), fr.Ridge(1e6), fr.RecursiveLeastSquares()]
    pairs = fr.compare(X, 1.7e9 + 1e-4 * y, models).pairs
    assert [pair.reading for pair in pairs] == ["matters", "same", "matters"]
    y[0] = 1e10
    assert fr.compare(X, y, [fr.LADRegression(), fr.LADRegression(0.9)]).pairs[0].reading != "same"


@pytest.mark.parametrize("name", ["Least squares", "LAD", "Rolling LS (keeps learning)"])
def test_a_float32_copy_of_a_column_is_no_signal_in_a_comparison_either(rng, name):
    x, y = rng.standard_normal((2, 24))
    copied, repeated = (
        fr.compare(X, y, ordered=True).predictions[name]
        for X in (pd.DataFrame({"x": x, "copy": x.astype("f4")}), np.c_[x, x])
    )
    assert_allclose(copied, repeated, atol=1e-6)


def test_leaving_one_out_does_not_hold_every_folds_training_rows(rng):
    X, y = rng.standard_normal((4000, 1)), rng.standard_normal(4000)
    tracemalloc.start()
    splits = make_splits(None, X, y, None, False, rng)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(y)
    assert_array_equal(np.sort(np.r_[splits.train(7), splits.tests[7]]), np.arange(len(y)))


def test_comparisons_on_two_threads_leave_the_hosts_warnings_on(monkeypatch):
    X, y, *_ = fr.scenarios.linear(40, 2)
    second_arrived, first_left, lock = threading.Event(), threading.Event(), run._recording
    seconds = []

    class Announced:
        def __enter__(self):
            if not lock.acquire(blocking=False):
                second_arrived.set()
                lock.acquire()

        def __exit__(self, *_):
            lock.release()

    class Second(Spy):
        def fit(self, X, y):
            second_arrived.set()
            first_left.wait()
            super().fit(X, y)

    class First(Spy):
        def fit(self, X_train, y_train):
            if not seconds:
                seconds.append(other.submit(fr.compare, X, y, [Second()]))
                second_arrived.wait(60)
            super().fit(X_train, y_train)

    monkeypatch.setattr(run, "_recording", Announced())
    with warnings.catch_warnings(record=True, action="always") as heard:
        with ThreadPoolExecutor(1) as other:
            try:
                fr.compare(X, y, [First()])
            finally:
                first_left.set()
        seconds[0].result()
        warnings.warn("the host's own", stacklevel=1)
    assert [str(warning.message) for warning in heard] == ["the host's own"]
