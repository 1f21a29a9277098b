"""The rows to fit: cleaned, and either held in memory or read again for each pass."""

import math
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import polars as pl

from fastreg.cli._cells import Cells
from fastreg.cli._dates import read_times
from fastreg.cli._design import (
    Design,
    Feature,
    check_levels,
    reason_by_values,
    sample_of,
    sorted_levels,
)
from fastreg.cli._footer import Footer
from fastreg.cli._growing import GrowingFrame
from fastreg.cli._notation import looks_like_dates, looks_numeric
from fastreg.cli._options import Reading, Roles
from fastreg.cli._parts import Parts
from fastreg.cli._table import ROW, Hints, Table, refuse_any
from fastreg.cli._terminal import counted, listed, notice, quoted

# Times that are whole numbers, such as nanoseconds, of which a float would lose digits.
_WHOLE_TIMES = "whole times"


class Rows(NamedTuple):
    """Arguments for a model's `fit`."""

    X: pl.DataFrame
    y: pl.Series
    sample_weight: pl.Series | None

    def filter(self, keep: pl.Series) -> Rows:
        weight = None if self.sample_weight is None else self.sample_weight.filter(keep)
        return Rows(self.X.filter(keep), self.y.filter(keep), weight)

    def weighty(self) -> Rows:
        """Return the rows of positive weight."""
        return self if self.sample_weight is None else self.filter(self.sample_weight > 0)


class Dataset:
    """A table with a role for each column.

    Rows are held until their values pass `memory` bytes. If that takes in all of them, `whole` is
    true. If not, the rows held settle what each column is, and `chunks` streams the rest.
    """

    def __init__(
        self,
        table: Table,
        reading: Reading,
        roles: Roles,
        memory: float = math.inf,
        report: Callable[[str], None] = lambda detail: None,
    ) -> None:
        self.table, self._report = table, report
        self.cells = Cells(table, reading)
        self.parts = Parts(table, self.cells, roles, dated=reading.date_format is not None)
        self.left_out: dict[str, str] = {}
        self.n_read = self.n_dropped = 0
        self.missing: Counter[str] = Counter()

        summed = [key for key in self.parts.numeric if key not in self.parts.special]
        self._footer = Footer(
            table.head, [self.parts.target, *summed], self._clean, self.cells.rough_numbers
        )
        self._unread = self._read()
        self.held, self.whole = self._hold(memory)
        self._choose_features()
        if time := self.parts.time:
            # Dates are read all at once, as the last may settle the order of day and month.
            if time not in self.parts.numeric:
                times = read_times(
                    self.held[time], self.held[ROW], reading.date_format, table.names
                )
                self.held = self.held.with_columns(times)
            self.held = _with_exact_times(self.held, time)
            self.held = self.held.sort(time, nulls_last=True, maintain_order=True)
        self._untouched = True
        self.design = self._make_design()

    def chunks(self) -> Iterator[pl.DataFrame]:
        """Yield the rows that have every value, and count the others."""
        frames: Iterable[pl.DataFrame] = [self.held]
        if not self.whole:
            frames = chain(frames, self._unread) if self._untouched else self._read()
            self._untouched = False
        self.n_read, self.n_dropped, self.missing = 0, 0, Counter()
        for frame in frames:
            self.table.check_rows(self.parts.used)
            gaps = {key: count for key in self.parts.used if (count := frame[key].null_count())}
            complete = frame.drop_nulls(list(gaps)) if gaps else frame
            self.n_read += frame.height
            self.n_dropped += frame.height - complete.height
            self.missing += Counter({self.table.names[key]: n for key, n in gaps.items()})
            if complete.height:
                yield complete
        self._check_losses()

    def rows(self, frame: pl.DataFrame) -> Rows:
        for key, (_, levels) in zip(self.parts.features, self.design.features, strict=True):
            if levels is not None and not (self.whole or self.table.rereadable):
                problem = "is a new level, too late in a stream. Give a file, or raise --memory"
                refuse_any(
                    frame[key], frame[ROW], ~frame[key].is_in(levels), problem, self.table.names
                )
        X = self.design.encode(frame[key] for key in self.parts.features)
        y = frame[self.parts.target].alias(self.table.names[self.parts.target])
        return Rows(X, y, frame[self.parts.weights] if self.parts.weights else None)

    def complete_rows(self) -> Rows:
        """Return the complete rows of a table that is held whole."""
        (frame,) = self.chunks()
        return self.rows(frame)

    def first_rows(self) -> Rows:
        """Return the complete rows among those held, without reading on."""
        return self.rows(self.held.drop_nulls(self.parts.used))

    def report_losses(self) -> None:
        if self.n_dropped:
            notice(
                f"dropped {self.n_dropped:,} of {counted(self.n_read, 'row')} for missing values: "
                + self._missing_counts()
            )
        others = {*self.cells.numeric, *self.parts.numeric, *self.cells.keeping_na, self.parts.time}
        names = self.table.names
        if labels := [names[k] for k in names if k not in others and self.missing[names[k]]]:
            option = f"--keep-na {shlex.quote(','.join(labels))}"
            notice(f"NA counts as missing. If it is a label, as for Namibia, give {option}")

    def _missing_counts(self) -> str:
        return ", ".join(f"{n:,} in {quoted(name)}" for name, n in self.missing.most_common())

    def _read(self) -> Iterator[pl.DataFrame]:
        floats = set(self.parts.numeric) if len(self.cells.mark) == 1 else set()
        floats -= {self.parts.time, self.parts.target if self.parts.true_or_false else None}
        hints = Hints(floats, self.cells.mark, self.table.names.keys() - self.parts.used)
        chunks = map(_without_empty_rows, self.table.chunks(hints))
        filled = (self.table.unmarked(raw, self.parts.numeric) for raw in chunks if raw.height)
        count = 0
        for frame in self._footer.data(filled):
            count += frame.height
            self._report(counted(count, "row"))
            yield frame

    def _clean(self, raw: pl.DataFrame) -> pl.DataFrame:
        # A column of numbers that was left out for having no values is still tallied.
        frame = raw[list(dict.fromkeys([*self.parts.used, *self.parts.numeric, ROW]))]
        if self.parts.true_or_false:
            frame = frame.with_columns(self.cells.truths_as_digits(frame[self.parts.target]))
        if self.parts.time in self.parts.numeric:
            text = frame[self.parts.time].cast(pl.String).str.strip_chars()
            frame = frame.with_columns(text.cast(pl.Int64, strict=False).alias(_WHOLE_TIMES))
        frame = self.cells.numbers(frame, self.parts.numeric)
        if others := set(self.parts.used).difference(self.parts.numeric):
            frame = frame.with_columns(
                self.cells.text(frame[key].cast(pl.String))
                if key == self.parts.time
                else self.cells.labels(frame[key])
                for key in others
            )
        if self.parts.weights:
            weights = frame[self.parts.weights]
            refuse_any(weights, frame[ROW], weights < 0, "is a negative weight", self.table.names)
        return frame

    def _hold(self, memory: float) -> tuple[pl.DataFrame, bool]:
        expected = min(self.table.estimated_rows, memory / 8 / len(self.parts.used))
        held, size, whole = GrowingFrame(int(expected)), 0.0, True
        for frame in self._unread:
            held.append(frame)
            size += frame.estimated_size()
            # A file that plainly will not fit is not held at all.
            if size * max(self.table.estimated_rows, held.height) > memory * held.height:
                following = next(self._unread, None)
                if following is not None:
                    self._unread, whole = chain([following], self._unread), False
                break
        if not held.height:
            raise ValueError("the table has a header but no rows")
        return held.finish(), whole

    def _choose_features(self) -> None:
        """Settle the columns of text, now that more than their first rows can be seen."""
        names = self.table.names
        for key in [key for key in self.parts.features if key not in self.parts.categorical]:
            column = self.held[key]
            if column.dtype == pl.String and looks_numeric(sample_of(column)):
                self.held = self.cells.numbers(self.held, [key])
                self.parts.numeric.append(key)
            elif self.parts.by_default and (reason := reason_by_values(column)):
                partly = not (self.whole or column.count())
                self.parts.unwanted[key] = f"{reason} in the first rows" if partly else reason
            elif column.dtype == pl.String and looks_like_dates(sample_of(column)):
                raise ValueError(
                    f"column {quoted(names[key])} holds dates or times. Turn it into numbers, or "
                    "name it in --categorical"
                )
        self.parts.features = [key for key in self.parts.features if key not in self.parts.unwanted]
        for key in names:
            # An empty column without a name is only a trailing separator.
            blank = (
                key in self.table.unnamed and _without_empty_rows(self.table.head[[key]]).is_empty()
            )
            if key in self.parts.unwanted and not blank:
                self.left_out[names[key]] = self.parts.unwanted[key]
        if self.left_out:
            reasons = ", ".join(f"{quoted(name)} ({why})" for name, why in self.left_out.items())
            notice(f"left out {reasons}. --features and --categorical can bring a column in")

    def _make_design(self) -> Design:
        names = self.table.names
        numeric = set(self.parts.numeric)
        labels: dict[str, set[str]] = {k: set() for k in self.parts.features if k not in numeric}
        if labels:
            again = self.whole or self.table.rereadable
            for frame in self.chunks() if again else [self.held.drop_nulls(self.parts.used)]:
                for key, seen in labels.items():
                    distinct = frame[key].unique()
                    check_levels(names[key], len(distinct))
                    seen.update(distinct)
                    check_levels(names[key], len(seen))
        if constant := [names[key] for key, seen in labels.items() if len(seen) == 1]:
            notice(f"{listed(constant)} has one level only, and so no coefficient")
        return Design(
            [
                Feature(names[k], sorted_levels(names[k], labels[k]) if k in labels else None)
                for k in self.parts.features
            ]
        )

    def _check_losses(self) -> None:
        if 2 * self.n_dropped <= self.n_read:
            return
        # Rows without a target are lost whatever the features are, so they are no one's fault.
        usable = self.held.drop_nulls(self.parts.special)
        blamed: list[str] = []
        features = sorted(self.parts.features, key=lambda key: usable[key].null_count())
        while (
            self.parts.by_default
            and features
            and 2 * usable.drop_nulls(features).height < usable.height
        ):
            blamed.append(self.table.names[features.pop()])
        if blamed:
            raise ValueError(
                f"{self.n_dropped:,} of {counted(self.n_read, 'row')} have missing values. Leave "
                f"out the emptiest columns with --exclude {shlex.quote(','.join(blamed))}, or "
                "accept the loss by naming --features"
            )
        if self.n_dropped == self.n_read:
            raise ValueError(f"every row has a missing value: {self._missing_counts()}")


def _with_exact_times(frame: pl.DataFrame, key: str) -> pl.DataFrame:
    """Return the frame with integers for its times, if all of them were written so."""
    if _WHOLE_TIMES not in frame.columns:
        return frame
    whole = frame[_WHOLE_TIMES].set(frame[key].is_null(), None)
    return frame.with_columns(whole.alias(key)) if whole.count() == frame[key].count() else frame


def _without_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
    if any(c.name != ROW and c.dtype != pl.String and not c.has_nulls() for c in frame):
        return frame
    filled = [
        pl.col(column.name).str.strip_chars().ne("").fill_null(False)
        if column.dtype == pl.String
        else pl.col(column.name).is_not_null()
        for column in frame
        if column.name != ROW
    ]
    # One column usually clears every row.
    if frame.select(filled[-1].all()).item():
        return frame
    return frame.filter(pl.any_horizontal(filled))
