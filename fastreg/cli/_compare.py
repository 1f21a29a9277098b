"""`fastreg compare`: the methods on a table, or the study of standard scenarios."""

from pathlib import Path
from typing import Any

from fastreg._atomic import replacing
from fastreg.cli._dataset import Dataset
from fastreg.cli._options import Reading, Roles
from fastreg.cli._output import write_json
from fastreg.cli._result import describe_reading
from fastreg.cli._sources import open_table
from fastreg.cli._terminal import progress, show

FOLDS = 5


def compare_on_table(
    reading: Reading, roles: Roles, ordered: bool, seed: int, report: Path | None, json: bool
) -> None:
    with progress("comparing") as tell, open_table(reading, [roles.target]) as table:
        data = Dataset(table, reading, roles, report=tell)
        rows = data.complete_rows()
        data.report_losses()

        from fastreg._compare.run import run_comparison

        result = run_comparison(
            rows.X, rows.y, None, FOLDS, None, ordered, seed, lambda k, n: tell(f"{k} of {n}")
        )
    title = f"Predicting {rows.y.name} in {reading.file.name}"
    _write(result, title, describe_reading(data), report, json)


def compare_on_scenarios(seed: int, report: Path | None, json: bool) -> None:
    from fastreg._compare.study import run_study

    with progress("running the study") as tell:
        result = run_study(seed=seed, progress=lambda k, n: tell(f"{k} of {n}"))
    _write(result, None, {}, report, json)


def _write(
    result: Any, title: str | None, reading: dict[str, Any], report: Path | None, json: bool
) -> None:
    if report:
        with progress("drawing the report"), replacing(report) as temporary:
            temporary.write_text(result.to_html(title), encoding="utf-8", errors="replace")
    if json:
        write_json(result.to_dict() | reading)
    else:
        show(str(result))
