import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import QuantileRegressor, Ridge

HOUSES = Path(__file__).parents[3] / "examples" / "houses.csv"
STREAM = ("--memory", 0)


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(rng.standard_normal((120, 3)) * [1, 5, 0.2], columns=["a", "b", "c"])
    frame["y"] = 4 + frame @ [1, -2, 3] + rng.standard_normal(120)
    frame["w"] = rng.integers(1, 4, 120)
    return frame


def numbers(fit):
    return [fit["intercept"], *fit["coef"].values()]


def piped(text, *args):
    command = [sys.executable, "-m", "fastreg", *map(str, args)]
    return subprocess.run(command, input=text, capture_output=True, check=False)


def test_the_example_table_gives_the_least_squares_summary(command):
    X = pd.get_dummies(pd.read_csv(HOUSES), prefix_sep="=", drop_first=True, dtype=float)
    truth = sm.OLS(X.pop("price"), sm.add_constant(X)).fit()
    fit = command.fit(HOUSES, "--target", "price", "--output", "terms.csv")
    assert list(fit["coef"]) == list(X.columns)
    assert numbers(fit) == pytest.approx(truth.params.tolist(), rel=1e-9)
    assert fit["metrics"]["r2"] == pytest.approx(truth.rsquared)
    assert fit["metrics"]["mae"] == pytest.approx(truth.resid.abs().mean())
    assert pd.read_csv("terms.csv")["std_err"].tolist() == pytest.approx(truth.bse.tolist())
    assert "district=harbour" in command.ok("fit", HOUSES, "--target", "price").stdout


@pytest.mark.parametrize("memory", [(), STREAM], ids=["held", "streamed"])
@pytest.mark.parametrize(
    ("options", "peer", "decay"),
    [
        ("--method ols", Ridge(0), 1),
        ("--no-intercept", Ridge(0, fit_intercept=False), 1),
        ("--method ridge --alpha 7", Ridge(7), 1),
        ("--method rls --forgetting 0.95", Ridge(0), 0.95),
        ("--method lad --quantile 0.3", QuantileRegressor(quantile=0.3, alpha=0), 1),
    ],
)
def test_each_method_matches_a_peer(command, small_blocks, frame, options, peer, decay, memory):
    fit = command.fit(frame.to_csv(index=False), "--weights", "w", *options.split(), *memory)
    X = frame[["a", "b", "c"]]
    peer.fit(X, frame.y, sample_weight=frame.w * decay ** np.arange(120)[::-1])
    assert numbers(fit) == pytest.approx([peer.intercept_, *peer.coef_], rel=1e-7)
    errors = frame.y - peer.predict(X)
    assert fit["metrics"]["mse"] == pytest.approx(np.average(errors**2, weights=frame.w))
    assert fit["metrics"]["mae"] == pytest.approx(np.average(abs(errors), weights=frame.w))


def test_robust_standard_errors_can_be_asked_for(command, frame):
    fit = command.fit(frame.to_csv(index=False), "--cov-type", "hc3")
    truth = sm.OLS(frame.pop("y"), sm.add_constant(frame)).fit(cov_type="HC3")
    assert [term["std_err"] for term in fit["terms"]] == pytest.approx(truth.bse.tolist())


def test_the_most_influential_row_is_numbered_as_in_the_file(command, frame):
    frame.loc[3, "a"], frame.loc[50, "y"] = np.nan, 1e3
    path = command.file(frame.to_csv(index=False))
    assert "Most influential row: 52 " in command.ok("fit", path, "--target", "y").stdout


@pytest.mark.parametrize("memory", [(), STREAM], ids=["held", "streamed"])
@pytest.mark.parametrize("scale", [True, False])
def test_pls_matches_a_peer(command, small_blocks, frame, scale, memory):
    options = ["--method", "pls", "--components", 2, *memory, *([] if scale else ["--no-scale"])]
    fit = command.fit(frame.to_csv(index=False), *options)
    peer = PLSRegression(2, scale=scale).fit(frame.drop(columns="y"), frame.y)
    assert list(fit["coef"].values()) == pytest.approx(peer.coef_[0])
    assert fit["metrics"]["r2"] == pytest.approx(peer.score(frame.drop(columns="y"), frame.y))


@pytest.mark.parametrize("memory", [(), STREAM], ids=["held", "streamed"])
def test_settings_are_cross_validated_on_shuffled_folds(command, small_blocks, rng, memory):
    # Sorted by level, so contiguous folds would each hold out a level that training never saw.
    level = np.repeat(np.arange(10), 12)
    frame = pd.DataFrame({"g": level, "y": 10 * rng.permutation(10)[level] + rng.random(120)})
    options = [frame.to_csv(index=False), "--categorical", "g", *memory, "--method"]
    assert command.fit(*options, "ridge")["alpha"] < 0.5
    assert command.fit(*options, "pls")["metrics"]["r2"] > 0.999


@pytest.mark.parametrize("memory", [(), STREAM], ids=["held", "streamed"])
def test_a_series_holds_out_its_last_rows(command, small_blocks, frame, lstsq, memory):
    text = frame.to_csv(index=False)
    fit = command.fit(text, "--features", "a,b", "--method", "rls", "--test-size", 0.25, *memory)
    X = frame[["a", "b"]]
    truth = lstsq(X[:90], frame.y[:90])
    errors = (frame.y - truth[0] - X @ truth[1:])[90:]
    assert (fit["n_rows"], fit["n_test_rows"]) == (90, 30)
    assert fit["test_metrics"]["mse"] == pytest.approx(np.mean(errors**2))
    assert fit["test_metrics"]["r2"] == pytest.approx(1 - np.mean(errors**2) / np.var(frame.y[90:]))


@pytest.mark.parametrize("memory", [(), STREAM], ids=["held", "streamed"])
def test_the_seed_decides_which_rows_are_held_out(command, small_blocks, frame, memory):
    options = [frame.to_csv(index=False), "--features", "a", "--test-size", 0.3, *memory, "--seed"]
    fit, again, other = (command.fit(*options, seed) for seed in (1, 1, 2))
    assert fit == again
    assert fit["coef"] != other["coef"]
    squares = np.sum((frame.y - fit["intercept"] - fit["coef"]["a"] * frame.a) ** 2)
    parts = fit["n_rows"] * fit["metrics"]["mse"] + fit["n_test_rows"] * fit["test_metrics"]["mse"]
    assert parts == pytest.approx(squares)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_streamed_file_finds_late_levels_and_gaps(command, small_blocks, frame, zipped):
    frame["g"] = ["m", "z"] * 55 + ["a"] * 10
    frame.loc[[3, 117], "b"] = np.nan
    data = frame.to_csv(index=False, na_rep="NA").encode()
    held, streamed = (
        command.fit(gzip.compress(data) if zipped else data, *m) for m in ((), STREAM)
    )
    assert "streamed" in streamed["notices"]
    assert streamed["coef"] == pytest.approx(held["coef"])
    assert (streamed["n_rows"], streamed["missing"]) == (118, {"b": 2})


def test_a_long_standard_input_says_which_metrics_it_cannot_give():
    text = b"x,y\n" + b"1.5,4\n2.5,6\n" * 1_600_000
    run = piped(text, "fit", "-", "--target", "y", "--json", *STREAM)
    fit = json.loads(run.stdout)
    assert (fit["n_rows"], fit["coef"]) == (3_200_000, pytest.approx({"x": 2}))
    assert fit["metrics"]["mae"] is None
    assert b"MAE" in run.stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--alpha 1", "--alpha is for"),
        ("--method pls --no-intercept", "--no-intercept is for"),
        ("--method lad --quantile 1", "--quantile"),
        ("--method ridge --alpha nan", "--alpha"),
        ("--test-size 20", "--test-size"),
        ("--test-size 0.99", "none to fit"),
        ("--weights w", "row 3, column 'w'"),
        ("--by w --save model.json", "--save"),
        ("--output data.csv", "overwritten"),
        ("--save ./data.csv", "overwritten"),
        ("--save out.json --output out.json", "both"),
        ("--output nowhere/out.csv", "no folder"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(command, options, expected):
    text = "x,w,y\n1,1,2\n2,-1,4\n3,1,5\n"
    assert expected in command.refusal(text, *options.split())
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("data.csv", text)]


def test_help_has_examples_and_needs_no_numba():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fastreg", "fit", "--help"],
        capture_output=True,
        check=True,
    )
    assert b"Examples" in run.stdout
    assert b"numba" not in run.stderr


def test_warmup_runs_the_librarys_steps(command, monkeypatch):
    done = []
    monkeypatch.setattr("fastreg._warmup._STEPS", {"a step": lambda: done.append(True)})
    assert command.ok("warmup").stdout == ""
    assert done == [True]


def test_a_missing_extra_is_named(monkeypatch, capsys):
    from fastreg.cli import main

    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(SystemExit, match="2"):
        main()
    assert "[cli]" in capsys.readouterr().err


@pytest.mark.parametrize("method", [["ols"], ["rls"], ["ridge", "--alpha", 2]])
def test_streaming_does_not_change_r2_without_an_intercept(command, small_blocks, method):
    text = "x,y\n" + "".join(f"{k % 9},{20 + k % 9 + k % 4}\n" for k in range(600))
    options = "--no-intercept", "--method", *method
    held, streamed = (command.fit(text, *options, "--memory", size) for size in (1000, 0))
    assert "streamed" in streamed["notices"]
    assert streamed["metrics"]["r2"] == pytest.approx(held["metrics"]["r2"], rel=1e-10)


@pytest.mark.parametrize(("target", "status"), [("y", 0), ("z", 2)])
def test_a_real_process_ends_with_its_status_and_all_of_its_output(command, target, status):
    arguments = "fit", command.file("x,y\n1,2\n2,4\n3,7\n"), "--target", target
    done = subprocess.run([sys.executable, "-m", "fastreg", *arguments], capture_output=True)
    expected = command(*arguments)
    assert (done.returncode, done.stdout) == (status, expected.stdout_bytes)
    assert done.stderr == expected.stderr_bytes
