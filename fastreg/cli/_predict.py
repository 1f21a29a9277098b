"""`fastreg predict`: the input's rows, each with its prediction."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fastreg.cli._cells import Cells
from fastreg.cli._design import Design, Feature
from fastreg.cli._options import Reading
from fastreg.cli._output import (
    check_outputs,
    check_table_name,
    distinct_name,
    is_parquet,
    keeps_types,
    write_table,
)
from fastreg.cli._sources import open_table
from fastreg.cli._table import ROW, STORED, Hints, Table
from fastreg.cli._terminal import counted, listed, notice, progress, quoted


def save_model(model: Any, path: Path, design: Design, reading: Reading, comma: bool) -> None:
    """Save a model with what it takes to encode another table as its own was."""
    from fastreg._saving import write

    features = [feature._asdict() for feature in design.features]
    write(model, path, {"features": features, "na": list(reading.na), "decimal_comma": comma})


def _load_model(path: Path) -> tuple[Any, Design, list[str], bool]:
    from fastreg._saving import read

    model, extra = read(path)
    terms = [str(name) for name in getattr(model, "feature_names_in_", [])]
    if not terms:
        raise ValueError(
            f"{path} has no column names to look for; fit it on a data frame, or with fastreg fit"
        )
    if not extra:
        return model, Design([Feature(name) for name in terms]), [], False
    try:
        design = Design([Feature(**feature) for feature in extra["features"]])
        na = [value.strip() for value in extra["na"]]
    except AttributeError, KeyError, TypeError:
        design = None
    if design is None or design.terms != terms:
        raise ValueError(f"{path} is damaged: its list of columns does not match its coefficients")
    return model, design, na, bool(extra.get("decimal_comma"))


def run_predict(model_path: Path, reading: Reading, output: Path | None) -> None:
    check_outputs([output], [model_path, reading.file])
    check_table_name(output)
    model, design, na, comma = _load_model(model_path)
    reading = reading._replace(na=[*na, *reading.na], comma_expected=comma)
    with open_table(reading, [feature.name for feature in design.features]) as table:
        predictor = _Predictor(model, design, table, reading)
        # A spinner would be drawn over rows that go to the same terminal.
        with progress("predicting", hidden=output is None) as report:
            write_table(predictor.frames(output, report), output)
    predictor.report_gaps()


class _Predictor:
    def __init__(self, model: Any, design: Design, table: Table, reading: Reading) -> None:
        self._model, self._design, self._table = model, design, table
        self._cells = Cells(table, reading)
        self._features = {table.key(feature.name): feature for feature in design.features}
        self._missing: Counter[str] = Counter()
        self._unseen_rows: Counter[str] = Counter()
        self._unseen_levels: dict[str, list[str]] = {}

    def frames(self, output: Path | None, report: Callable[[str], None]) -> Iterator[pl.DataFrame]:
        """Yield the input's cells as they were written, or typed if the output keeps types."""
        names, count = self._table.names, 0
        numeric = [key for key, feature in self._features.items() if feature.levels is None]
        for raw in self._table.chunks(Hints(stored=is_parquet(output))):
            self._table.check_rows(self._features)
            frame = self._cells.numbers(self._table.unmarked(raw, numeric), numeric)
            cells = frame if keeps_types(output) else raw
            if STORED in raw:
                cells = raw[STORED].struct.unnest()
            columns = {name: cells.to_series(j) for j, name in enumerate(names.values())}
            for name, values in self._predictions(frame).items():
                columns[distinct_name(name, columns)] = values
            count += raw.height
            report(counted(count, "row"))
            yield pl.DataFrame(columns)
        if not count:
            raise ValueError("the table has a header but no rows")

    def _predictions(self, frame: pl.DataFrame) -> dict[str, pl.Series]:
        cleaned = pl.DataFrame([self._known(frame[key]) for key in self._features])
        complete = cleaned.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        targets = len(np.atleast_2d(self._model.coef_))
        values = np.full((len(frame[ROW]), targets), np.nan)
        if complete.any():
            X = self._design.encode(cleaned.filter(complete))
            values[complete.to_numpy()] = self._model.predict(X).reshape(-1, targets)
        names = ["prediction"] if targets == 1 else [f"prediction_{k + 1}" for k in range(targets)]
        return {name: pl.Series(values[:, k], nan_to_null=True) for k, name in enumerate(names)}

    def _known(self, column: pl.Series) -> pl.Series:
        """Return a feature with null for every cell that the model cannot use, and count those."""
        name, levels = self._features[column.name]
        if levels is not None:
            column = self._cells.labels(column, levels)
        self._missing[name] += column.null_count()
        if levels is None:
            return column
        unseen = ~column.is_in(levels).fill_null(True)
        if unseen.any():
            self._unseen_rows[name] += int(unseen.sum())
            self._unseen_levels.setdefault(name, column.filter(unseen).unique().sort().to_list())
        return column.set(unseen, None)

    def report_gaps(self) -> None:
        for name, count in (+self._missing).items():
            notice(f"no prediction for {counted(count, 'row')} where {quoted(name)} is missing")
        for name, count in self._unseen_rows.items():
            notice(
                f"no prediction for {counted(count, 'row')} with an unseen level of "
                f"{quoted(name)}, such as {listed(self._unseen_levels[name])}"
            )
