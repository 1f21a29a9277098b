"""Rebuild docs/performance.md and its plot from the saved results, however few they are."""

import argparse
import decimal
import math
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from asv_bench import latency, scaling, task
from asv_bench.budgets import cells as budget_cells
from asv_bench.laws import LAWS
from asv_bench.race import describe, is_wrong
from asv_bench.sweep import worst_first
from asv_bench.timing import format_seconds
from asv_bench.workloads import TABLE
from fastreg._atomic import replacing

Rows = list[dict[str, Any]]

PLOT = "scaling.png"
_TIE = 1.05
_ROUND_DOWN = decimal.Context(3, decimal.ROUND_DOWN)  # A near miss must not print as the target.
_INTRODUCTION = """# Performance

`nox -s report` writes this page from the results in `asv_bench/results/`.
[Benchmarks](benchmarks.md) gives the method and explains the rows' names.

A ratio is the time of the fastest peer with a right answer over fastreg's, so above 1 fastreg is
faster. "Bare" is `np.linalg.solve(X.T @ X, X.T @ y)`, with no intercept and no checks. Errors are
relative to an independent truth. "Of limit" is the least time that the machine's measured memory
bandwidth or FMA peak allows, as a share of fastreg's."""


def _table(header: Iterable[str], rows: Iterable[list[str]]) -> str:
    header = list(header)
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(c.replace("|", "\\|") for c in line) + " |" for line in lines
    )


def _verdict(row: dict[str, Any]) -> str:
    if is_wrong(row):
        return "wrong answer"
    if not row["peer"]:
        return "no peer is right"
    ratio, goal = row["ratio"], row["goal"]
    if goal and ratio >= goal:
        return "met"
    outcome = "loss" if ratio < 1 / _TIE else "tie" if ratio < _TIE else "win"
    return f"{outcome}, short" if goal else outcome


def _race_cells(row: dict[str, Any]) -> list[str]:
    us, peer = row["ours"], row["rivals"].get(row["peer"])
    return [
        f"`{row['name']}`",
        format_seconds(us["seconds"]),
        f"{row['peer']}, {format_seconds(peer['seconds'])}" if peer else "",
        f"{_ROUND_DOWN.create_decimal(str(row['ratio'])):f}×" if peer else "",
        f"{row['goal']:.3g}×" if row["goal"] else "",
        _verdict(row),
        " / ".join(f"{side['error']:.0e}" for side in (us, peer) if side),
        "{:.1%} {}".format(*row["limit"]) if row["limit"] else "",
    ]


def _races(rows: Rows) -> str:
    header = "Work,fastreg,Fastest peer,Ratio,Target,Result,Error: ours / peer,Of limit"
    return _table(header.split(","), map(_race_cells, rows))


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _peers(rows: Rows) -> list[str]:
    saved = {row["name"]: row for row in rows}
    rows = [saved[work.name] | {"goal": work.goal} for work in TABLE if work.name in saved]
    absent = [work.name for work in TABLE if work.name not in saved]
    missing = {n for row in rows for n, peer in row["rivals"].items() if peer["note"] == "missing"}
    met, goals = sum(_verdict(row) == "met" for row in rows), sum(bool(r["goal"]) for r in rows)
    notes = [f"{met} of the {goals} measured targets are met."]
    notes += [f"Not measured: {_names(absent)}."] * bool(absent)
    notes += [f"Peers that were not installed: {_names(sorted(missing))}."] * bool(missing)
    everyone = (
        [f"`{row['name']}`", "; ".join(describe(*rival) for rival in row["rivals"].items())]
        for row in rows
    )
    details = _table(["Work", "Peers"], everyone)
    folded = f"<details><summary>Every peer</summary>\n\n{details}\n\n</details>"
    return [" ".join(notes), _races(rows), folded]


def _sweep(rows: Rows) -> list[str]:
    ratios = [row["ratio"] for row in rows if row["peer"]]
    summary = f"Seed {rows[0]['seed']}, {len(rows)} problems."
    if ratios:
        summary += f" The median ratio is {statistics.median(ratios):.3g}×, and fastreg is slower "
        summary += f"than a peer on {sum(ratio < 1 for ratio in ratios)}. The ten worst:"
    return [summary, _races(worst_first(rows)[:10])]


def _latency(rows: Rows) -> list[str]:
    header = ["Call, 8 features", "Median", "99%", "99.9%"]
    return [
        "Each time includes one reading of the clock.",
        _table(header, map(latency.cells, rows)),
    ]


def _budgets(rows: Rows) -> list[str]:
    return [_table(["Budget", "Used", "Limit", "Result"], map(budget_cells, rows))]


def _in_order(rows: Rows) -> Rows:
    saved = {row["name"]: row for row in rows}
    return [saved[law.name] for law in LAWS if law.name in saved]


def _scaling(rows: Rows) -> list[str]:
    header = ["Sweep", "Bound", "Allowed slope", "Slope (95% interval)", "Result"]
    picture = f"![Cost against size for each sweep, on logarithmic axes]({PLOT})"
    return [_table(header, map(scaling.cells, _in_order(rows))), picture]


def _plot(rows: Rows, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    height = math.ceil(len(rows) / 4)
    figure = Figure((12, 2.3 * height + 0.4), layout="constrained")
    for place, row in enumerate(rows, 1):
        axes, sizes = figure.add_subplot(height, 4, place), np.array(row["sizes"])
        timed = row["unit"] == "seconds"
        values = np.array(row["values"]) * (1e3 if timed else 1)
        axes.loglog(sizes, values, "o-", color="#0072b2")
        if math.isfinite(steepest := row["allowed"][1]):
            axes.loglog(sizes, values[0] * (sizes / sizes[0]) ** steepest, "--", color="#d55e00")
        axes.set_title(f"{row['name']}: slope {row['slope']:.2f}", fontsize=10)
        axes.set_ylabel("ms" if timed else row["unit"])
        low, high = axes.get_ylim()
        axes.set_ylim(low / 2, high * 2)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes], fontsize=8)
        axes.minorticks_off()
    figure.supxlabel("Size. The dashed line is the steepest slope allowed.", fontsize=10)
    with replacing(path) as draft:
        figure.savefig(draft, format="png", dpi=80)


_SECTIONS = (
    ("peers", "Against the peers", "nox -s peers", _peers),
    ("peers-avx2", "Against the peers, held to AVX2", "nox -s peers -- --avx2", _peers),
    ("latency", "Latency", "nox -s latency", _latency),
    ("budgets", "Memory and compile time", "nox -s budgets", _budgets),
    ("sweep", "Random problems", "nox -s sweep -- --seed SEED", _sweep),
    ("sweep-avx2", "Random problems, held to AVX2", "nox -s sweep -- --avx2 --seed SEED", _sweep),
    ("scaling", "Scaling", "nox -s scaling", _scaling),
)


def write(results: Path, page: Path) -> None:
    blocks = [_INTRODUCTION]
    for table, title, command, section in _SECTIONS:
        if rows := list(task.load(results, table).values()):
            machines = "; and on ".join(dict.fromkeys(row["machine"] for row in rows))
            blocks += [f"## {title}", f"`{command}`, on {machines}.", *section(rows)]
    if rows := _in_order(list(task.load(results, "scaling").values())):
        _plot(rows, page.with_name(PLOT))
    with replacing(page) as draft:
        draft.write_text("\n\n".join(blocks) + "\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=task.RESULTS)
    parser.add_argument("--page", type=Path, default=task.ROOT / "docs" / "performance.md")
    options = parser.parse_args()
    write(options.results, options.page)


if __name__ == "__main__":
    main()
