import argparse
import itertools

import numpy as np
import pytest

from asv_bench import ours, race, report, sweep, task
from asv_bench.data import Entry
from asv_bench.rivals import Rival, arrays, rivals_of
from asv_bench.workloads import TABLE

WORK = TABLE[0]


def answering(value):
    return lambda _: Entry(lambda: np.full(1 + WORK.d, value), np.asarray)


def raising(error):
    def enter(_):
        raise error

    return enter


@pytest.fixture
def rivals(monkeypatch):
    entries = {
        "right": arrays.lstsq,
        "hasty": answering(0.0),
        "not a number": answering(np.nan),
        "absent": raising(ImportError()),
        "broken": raising(ValueError("a | b")),
    }
    table = {name: Rival(name, (), (), enter) for name, enter in entries.items()}
    monkeypatch.setattr(race, "rivals_of", lambda _: table)


@pytest.mark.usefixtures("rivals")
def test_every_peer_is_shown_but_only_a_right_one_sets_the_ratio():
    row = race.race(WORK, 0)
    notes = [rival["note"].partition(":")[0] for rival in row["rivals"].values()]
    assert notes == ["", "wrong", "wrong", "missing", "failed"]
    assert row["peer"] == "right"
    assert not race.is_wrong(row)


@pytest.mark.usefixtures("rivals")
def test_nine_digits_of_ours_are_a_wrong_answer(monkeypatch):
    def enter(data):
        entry = ours.fit(data)
        return entry._replace(answer=lambda model: entry.answer(model) * (1 + 1e-9))

    monkeypatch.setattr(ours, "enter", enter)
    assert race.is_wrong(race.race(WORK, 0))


@pytest.mark.usefixtures("rivals")
def test_the_page_is_rebuilt_from_partial_runs_and_hides_nothing(tmp_path):
    options, row = argparse.Namespace(results=tmp_path, smallest=False), race.race(WORK, 0)
    for work, ratio in ((TABLE[0], 7.0), (TABLE[1], 0.99999), (TABLE[0], 0.5)):
        task.save(options, "peers", row | {"name": work.name, "ratio": ratio})
    report.write(tmp_path, tmp_path / "page.md")
    page = (tmp_path / "page.md").read_text("utf-8")
    assert "| 0.5× | 1.5× | loss, short |" in page
    assert "| 0.999× | 2× | tie, short |" in page
    assert "| 7.0× |" not in page
    assert f"Not measured: `{TABLE[2].name}`" in page
    assert "not installed: `absent`" in page


def test_every_row_of_the_table_has_its_own_name_and_a_rival():
    assert len({work.name for work in TABLE}) == len(TABLE)
    assert all(map(rivals_of, TABLE))


def test_a_seed_fixes_the_sweep_which_spans_the_stated_shapes():
    drawn, again = (list(itertools.islice(sweep.problems([1]), 1_000)) for _ in range(2))
    assert drawn == again
    assert min(work.n for work in drawn) < 15 < 5e6 < max(work.n for work in drawn)
    assert min(work.d for work in drawn) == 1 < 4_000 < max(work.d for work in drawn)


def test_holding_to_avx2_replaces_the_variables_that_slow_the_peers(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Prescott")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    assert not {"OPENBLAS_CORETYPE", "OPENBLAS_NUM_THREADS"} & set(task.environment())
    assert task.environment(avx2=True)["OPENBLAS_CORETYPE"] == "Haswell"
