import json
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import fastreg as fr
from fastreg._compare import study


def without_times(value):
    if isinstance(value, dict):
        return {key: without_times(item) for key, item in value.items() if "time" not in key}
    return [without_times(item) for item in value] if isinstance(value, list) else value


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(rng.standard_normal((80, 2)), columns=["a", "b"])
    return frame.assign(y=frame.a - frame.b + rng.standard_normal(80))


@pytest.mark.parametrize("ordered", [False, True])
def test_a_table_gets_the_comparison_of_its_cleaned_numbers(command, frame, ordered):
    path = command.file(frame.to_csv(sep=";", decimal=",") + "80;1;;2\n")
    options = ["--target", "y", "--seed", 3, "--json", *["--ordered"] * ordered]
    result = json.loads(command.ok("compare", path, *options).stdout)
    expected = fr.compare(frame[["a", "b"]], frame.y, ordered=ordered, seed=3).to_dict()
    assert without_times({key: result[key] for key in expected}) == without_times(expected)
    assert result["missing"] == {"b": 1}


def test_the_report_keeps_names_as_text(command, frame):
    name = "<script>$y^$"
    path = command.file(frame.rename(columns={"y": name}).to_csv(index=False))
    assert "RMSE" in command.ok("compare", path, "--target", name, "--report", "r.html").stdout
    page = Path("r.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;$y^$" in page
    assert name not in page


def test_without_a_file_it_runs_the_study(command, monkeypatch):
    monkeypatch.setattr(study, "run_study", partial(study.run_study, seeds=2))
    monkeypatch.setattr(study, "DIALS", study.DIALS[:1])
    result = json.loads(command.ok("compare", "--json", "--seed", 4).stdout)
    assert (result["seeds"], result["scenarios"][0]["name"]) == ([4, 5], "Linear")


def test_incomplete_arguments_are_refused(command, frame):
    path = command.file(frame.to_csv())
    assert "--target" in command.error("compare", path)
    assert "FILE" in command.error("compare", "--target", "y")
    assert "overwritten" in command.error("compare", path, "--target", "y", "--report", path)
