"""Turning the cells of a column into numbers, labels or times. A missing cell becomes null."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from fastreg.cli._notation import (
    AMBIGUOUS,
    OTHER_MARK,
    bare_numbers,
    in_percent,
    looks_numeric,
    mark_votes,
    parse_numbers,
)
from fastreg.cli._options import Reading
from fastreg.cli._table import ROW, Table, count_by_column, end_to_end, refuse_any
from fastreg.cli._terminal import quoted

MISSING = ("NA", "NaN", "nan", "#N/A", "?")
_TRUTHS = {"false": "0", "true": "1"}
_TRUTH = "(?i)^(true|false)$"


class Cells:
    """Reads the columns of one table. Each column's decimal mark is settled once, and kept."""

    def __init__(self, table: Table, reading: Reading) -> None:
        if reading.decimal not in (None, ".", ","):
            raise ValueError("--decimal takes . or ,")
        self._table, self._reading = table, reading
        self._always_missing = ["", *(value.strip() for value in reading.na)]
        self._missing = [*self._always_missing, *MISSING]
        self.keeping_na = table.keys(reading.keep_na)
        self._marks: dict[str, str] = {}
        self._spellings: dict[str, dict[str, str]] = {}
        self._percent: dict[str, bool] = {}
        """Whether a column's first number other than zero had a percent sign."""
        self._currencies: dict[str, tuple[str, str]] = {}
        """A column's first currency sign, and the cell that had it."""
        na = pl.Series(reading.na, dtype=pl.String).str.strip_chars().str.replace(",", ".")
        self._missing_numbers = na.cast(pl.Float64, strict=False).drop_nulls()

        head = table.head
        cells = self.text(end_to_end(head))
        filled = count_by_column(cells.is_not_null(), head.width)
        simple = count_by_column(
            pl.select(_floats(pl.lit(cells))).to_series().is_not_null(), head.width
        )
        self.numeric = {
            key
            for j, (key, dtype) in enumerate(head.schema.items())
            if dtype.is_numeric()
            or 0 < simple[j] == filled[j]
            or looks_numeric(cells.slice(j * head.height, head.height))
        }
        """The columns that hold numbers, going by the first rows."""
        written = [key in self.numeric and dtype == pl.String for key, dtype in head.schema.items()]
        self._file_marks = set(mark_votes(cells.filter(np.repeat(written, head.height))))

        usual = "" if table.separator == ";" or reading.comma_expected else "."
        self.mark = reading.decimal or "".join(self._file_marks) or usual
        """The file's decimal mark, if it is one character. Other marks are looked into."""

    @property
    def decimal_comma(self) -> bool:
        """Whether any column read so far has a decimal comma."""
        return "," in self.mark or "," in self._marks.values()

    def labels(self, column: pl.Series, levels: Sequence[str] = ()) -> pl.Series:
        """Return text, in which 3, 3.0 and " 3" are one label.

        True and false are spelled as in `levels`, or else as the column first spelled them.
        NA and its like are labels if they are among `levels`, or the column is in `keeping_na`.
        """
        kept = MISSING if column.name in self.keeping_na else levels
        missing = [*self._always_missing, *(word for word in MISSING if word not in kept)]
        text = column.cast(pl.String).to_frame().select(_trimmed(pl.all(), missing)).to_series()
        if len(self._missing_numbers):
            values = text.str.replace(",", ".").cast(pl.Float64, strict=False)
            text = text.set(values.is_in(self._missing_numbers.implode()).fill_null(False), None)
        # Both steps are slow, and most columns need neither.
        if text.str.len_bytes().sum() != text.str.len_chars().sum():
            text = text.str.normalize("NFC")
        if text.str.contains(".0", literal=True).any():
            text = text.str.replace(r"^(-?\d+)\.0{1,2}$", "$1")
        if (truths := text.str.contains(_TRUTH)).any():
            known = {level.lower(): level for level in levels}
            spellings = self._spellings.setdefault(text.name, known)
            words = [w for w in text.filter(truths).unique(maintain_order=True) if w not in levels]
            text = text.replace({word: spellings.setdefault(word.lower(), word) for word in words})
        return text

    def numbers(self, frame: pl.DataFrame, keys: Collection[str]) -> pl.DataFrame:
        """Return the frame with those columns as finite floats and nulls."""
        rows = frame[ROW]
        signs: dict[str, pl.Series] = {}
        if others := _not_floats(frame, keys):
            frame = frame.with_columns(self._simple_numbers(frame, others))
            others = _not_floats(frame, others)
            signs = {key: in_percent(frame[key]) for key in others if frame[key].dtype == pl.String}
            frame = frame.with_columns(
                self._from_text(frame[key], rows)
                if frame[key].dtype == pl.String
                else frame[key].cast(pl.Float64)
                for key in others
            )
        # One sum clears a column of NaN and infinity.
        doubtful = [
            self._screened(column, rows)
            for column in map(frame.get_column, keys)
            if len(self._missing_numbers) or not math.isfinite(column.sum())
        ]
        frame = frame.with_columns(doubtful) if doubtful else frame
        for key in keys:
            if key in signs or self._percent.get(key, True):
                self._check_percent(frame[key], signs.get(key), rows)
        return frame

    def rough_numbers(self, column: pl.Series) -> pl.Series:
        """Return floats, with null for any other cell. This refuses and settles nothing."""
        if column.dtype == pl.String:
            text = self.text(self.truths_as_digits(column))
            votes = mark_votes(text) or {self.mark if self.mark in OTHER_MARK else ".": 1}
            column = parse_numbers(text, self._reading.decimal or max(votes, key=votes.__getitem__))
        values = self._without_missing(column.cast(pl.Float64))
        return values.set(~values.is_finite().fill_null(True), None)

    def holds_truths(self, key: str) -> bool:
        """Tell whether a column's first rows mostly say true or false."""
        cells = self.text(self._table.head[key].cast(pl.String)).drop_nulls()
        return 2 * sum(cell.lower() in _TRUTHS for cell in cells) > len(cells)

    def truths_as_digits(self, column: pl.Series) -> pl.Series:
        digits = self.text(column).str.to_lowercase().replace_strict(_TRUTHS, default=None)
        return digits.fill_null(column)

    def text(self, column: pl.Series) -> pl.Series:
        """Return the cells without spaces around them."""
        return column.to_frame().select(_trimmed(pl.all(), self._missing)).to_series()

    def _simple_numbers(self, frame: pl.DataFrame, keys: Collection[str]) -> list[pl.Series]:
        """Parse, all at once, the columns of text whose only mark is the file's decimal mark."""
        schema = frame.schema
        keys = [
            key
            for key in keys
            if schema[key] == pl.String and self._marks.get(key, self.mark) == self.mark
        ]
        if not keys or self.mark not in OTHER_MARK:
            return []
        text = frame.select(_trimmed(pl.col(keys), self._missing))
        simple = ~pl.all().str.contains(OTHER_MARK[self.mark], literal=True)
        values = text.select(pl.when(simple).then(_floats(pl.all())))
        return [new for new, old in zip(values, text, strict=True) if new.count() == old.count()]

    def _from_text(self, column: pl.Series, rows: pl.Series) -> pl.Series:
        text = self.text(column)
        mark = self._reading.decimal or self._marks.get(text.name) or self._choose_mark(text, rows)
        values = parse_numbers(text, mark)
        stray = values.is_null() & text.is_not_null()
        self._refuse(
            text,
            rows,
            stray,
            f"is not a number{' with a decimal comma' if mark == ',' else ''}. Correct it, call it "
            "missing with --na, or name the column in --exclude or --categorical",
        )
        self._check_currency(text.filter(values != 0), rows.filter(values != 0))
        return values

    def _check_currency(self, text: pl.Series, rows: pl.Series) -> None:
        signs = text.str.extract(r"(\p{Sc})").str.normalize("NFKC")
        if signs.count():
            i = signs.is_not_null().arg_true()[0]
            first = signs[i], f"{quoted(text[i])} in row {rows[i]}"
            sign, cell = self._currencies.setdefault(text.name, first)
            problem = f"is not in the currency of {cell}. Convert the column to one currency"
            self._refuse(text, rows, signs != sign, problem)

    def _choose_mark(self, text: pl.Series, rows: pl.Series) -> str:
        if self.mark == "." and not text.str.contains(",", literal=True).any():
            return "."
        if votes := mark_votes(text):
            self._marks[text.name] = max(votes, key=votes.__getitem__)
            return self._marks[text.name]
        if len(self._file_marks) == 1:
            return next(iter(self._file_marks))
        self._refuse(
            text,
            rows,
            bare_numbers(text).str.contains(AMBIGUOUS),
            "is ambiguous, as its mark may set off decimals or thousands. Name the decimal mark "
            "with --decimal , or --decimal .",
        )
        return "."

    def _check_percent(self, values: pl.Series, signs: pl.Series | None, rows: pl.Series) -> None:
        """Refuse a column in which only some numbers have a percent sign. Zero needs none."""
        if signs is None:
            # One sum clears the usual column.
            if values.sum() and not self._percent.setdefault(values.name, False):
                return
            signs = pl.repeat(False, len(values), eager=True)
        if (counts := values != 0).any():
            percent = self._percent.setdefault(values.name, signs.filter(counts)[0])
            if (odd := counts & (signs != percent)).any():
                raise ValueError(
                    f"row {rows.filter(odd)[0]}, column {quoted(self._table.names[values.name])}: "
                    f"this number has {'no' if percent else 'a'} percent sign, unlike those above "
                    "it. That is ambiguous, as a bare 3 may be 3% or 300%. Write them all one way"
                )

    def _without_missing(self, values: pl.Series) -> pl.Series:
        if self._missing_numbers.is_empty():
            return values
        missing = values.is_in(self._missing_numbers.cast(values.dtype).implode())
        return values.set(missing.fill_null(False), None)

    def _screened(self, values: pl.Series, rows: pl.Series) -> pl.Series:
        values = self._without_missing(values)
        self._refuse(
            values,
            rows,
            values.is_infinite(),
            "is not finite. Correct it, or call it missing with --na",
        )
        return values.fill_nan(None)

    def _refuse(self, column: pl.Series, rows: pl.Series, bad: pl.Series, problem: str) -> None:
        refuse_any(column, rows, bad, problem, self._table.names)


def _not_floats(frame: pl.DataFrame, keys: Collection[str]) -> list[str]:
    floats = pl.Float64, pl.Float32
    types = dict(zip(frame.columns, map(type, frame.dtypes), strict=True))
    return [key for key in keys if types[key] not in floats]


def _floats(text: pl.Expr) -> pl.Expr:
    return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def _trimmed(text: pl.Expr, missing: list[str]) -> pl.Expr:
    trimmed = text.str.strip_chars()
    return pl.when(~trimmed.is_in(missing)).then(trimmed)
