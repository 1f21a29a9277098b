"""Opening a file of any format as a table."""

import csv
import gzip
import io
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import polars as pl

from fastreg.cli._cells import MISSING
from fastreg.cli._delimited import DelimitedTable
from fastreg.cli._options import Reading
from fastreg.cli._table import (
    ROW,
    STORED,
    TOP_ROWS,
    Hints,
    Table,
    check_width,
    find_header,
    numbered,
)
from fastreg.cli._terminal import listed, notice, quoted

MAX_WORKBOOK_BYTES = 1_000_000_000
_CHUNK_CELLS = 2_000_000
_HEAD_ROWS = 10_000
# How fastexcel writes a number. Text such as 007, 1.10 or a long account number stays as it is.
_SHEET_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9])?$"
_GZIP, _PARQUET, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# bzip2, xz and Zstandard
_OTHER_COMPRESSION = *(b"BZh%d1AY" % k for k in range(1, 10)), b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"


@contextmanager
def open_table(reading: Reading, expected: Collection[str]) -> Iterator[Table]:
    """Open a file, or standard input for `-`. `expected` names columns, to find the header by.

    The first bytes tell the format. Python opens the file, so its name is only ever a name.
    """
    with ExitStack() as stack:
        piped = str(reading.file) == "-"
        source = sys.stdin.fileno() if piped else reading.file
        stream = stack.enter_context(open(source, "rb", closefd=not piped))
        regular = not piped and reading.file.is_file()
        start = stream.peek()
        if reading.sheet is not None and not start.startswith((_ZIP, _OLD_EXCEL)):
            raise ValueError(f"--sheet is for a workbook, and {reading.file} is not one")
        try:
            table: Table
            if start.startswith(_PARQUET):
                table = _ParquetTable(reading.file.absolute() if regular else stream.read())
            elif start.startswith((_ZIP, _OLD_EXCEL)):
                table = _SheetTable(stream.read(), reading, expected)
            elif start.startswith(_OTHER_COMPRESSION):
                raise ValueError("the file is compressed, and not with gzip; decompress it first")
            else:
                zipped = start.startswith(_GZIP)
                text = stack.enter_context(gzip.GzipFile(fileobj=stream)) if zipped else stream
                size = os.fstat(stream.fileno()).st_size if regular else 0
                table = DelimitedTable(cast(io.BufferedIOBase, text), size, reading, expected)
                table.rereadable = regular
            yield table
        except csv.Error as error:
            raise ValueError(
                f"the first rows cannot be read ({error}); check their quotation marks"
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{reading.file} is a damaged gzip file: {error}") from None


class _ParquetTable(Table):
    def __init__(self, source: Path | bytes) -> None:
        scan = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        schema = scan.collect_schema()
        super().__init__(schema.names())
        self._scan, self._dtypes = scan, schema.dtypes()
        self.nested = {
            key for key, dtype in zip(self.names, self._dtypes, strict=True) if _is_nested(dtype)
        }
        rows = min(_HEAD_ROWS, _CHUNK_CELLS // len(schema))
        self.head = self._cells(self.nested).head(rows).collect()
        self.estimated_rows = scan.select(pl.len()).collect().item()

    def _cells(self, blank: Collection[str], stored: bool = False) -> pl.LazyFrame:
        nothing = pl.repeat(None, pl.len(), dtype=pl.String)
        columns = [
            (nothing if key in blank else _as_number_or_text(pl.nth(i), dtype)).alias(key)
            for i, (key, dtype) in enumerate(zip(self.names, self._dtypes, strict=True))
        ]
        if stored:
            values = (pl.nth(i).alias(key) for i, key in enumerate(self.names))
            columns.append(pl.struct(values).alias(STORED))
        return self._scan.select(columns)

    def chunks(self, hints: Hints) -> Iterator[pl.DataFrame]:
        row, cells = 1, self._cells(self.nested & set(hints.unused), hints.stored)
        for frame in cells.collect_batches(chunk_size=_CHUNK_CELLS // len(self.names)):
            yield numbered(frame, row)
            row += frame.height


def _is_nested(dtype: pl.DataType) -> bool:
    return dtype.is_nested() or dtype == pl.Binary


def _without_bytes(values: pl.Expr, dtype: Any) -> pl.Expr:
    """Write bytes, which JSON cannot hold, in hexadecimal, at any depth."""
    if isinstance(dtype, pl.Struct):
        keys = [f"c{i}" for i in range(len(dtype.fields))]  # A name may look like a pattern.
        keyed = values.struct.rename_fields(keys).struct
        parts = zip(keys, dtype.fields, strict=True)
        fields = pl.struct(_without_bytes(keyed[key], field.dtype) for key, field in parts)
        named = fields.struct.rename_fields([field.name for field in dtype.fields])
        return pl.when(values.is_not_null()).then(named)
    if isinstance(dtype, pl.List | pl.Array):
        values = values.cast(pl.List(dtype.inner))
        return values.list.eval(_without_bytes(pl.element(), dtype.inner))
    return values.bin.encode("hex") if dtype == pl.Binary else values


def _as_number_or_text(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_numeric():
        return column
    if dtype.is_nested():
        # Only a struct can be written as JSON, so the value is wrapped in one, and cut out again.
        text = pl.struct(v=_without_bytes(column, dtype)).struct.json_encode()
        text = text.str.strip_prefix('{"v":').str.strip_suffix("}")
        return pl.when(column.is_not_null()).then(text)
    column = _without_bytes(column, dtype)
    return column.dt.to_string() if dtype.is_temporal() else column.cast(pl.String)


class _SheetTable(Table):
    def __init__(self, data: bytes, reading: Reading, expected: Collection[str]) -> None:
        text, load = _read_sheet(data, reading.sheet)
        rows = text.head(TOP_ROWS).fill_null("").rows()
        index = find_header(rows, expected)
        super().__init__(rows[index])
        text, floats = text[index + 1 :], load("float")[index + 1 :]
        if in_doubt := _may_have_decimal_comma(text, reading):
            # Text such as 1.234 is read as a float too, but only a true number as a boolean.
            stored = load("boolean")[index + 1 :]
            floats = pl.DataFrame(
                numbers.set(truths.is_null() & (numbers % 1 > 0), None)
                for numbers, truths in zip(floats, stored, strict=True)
            )
        missing, kept = ["", *reading.na], self.keys(reading.keep_na)
        columns = {
            key: _exact_cells(words, numbers, missing if key in kept else [*missing, *MISSING])
            for key, words, numbers in zip(self.names, text, floats, strict=True)
        }
        self._written, self._first_row = pl.DataFrame(columns), index + 2
        self.head = self._written.with_columns(
            _without_mark(numbers).fill_null(cells).alias(key)
            for (key, cells), numbers in zip(columns.items(), floats, strict=True)
            if in_doubt and cells.dtype == pl.String
        )

    def chunks(self, hints: Hints) -> Iterator[pl.DataFrame]:
        yield numbered(self._written, self._first_row)

    def unmarked(self, frame: pl.DataFrame, keys: Collection[str]) -> pl.DataFrame:
        return frame.with_columns(self.head[key][frame[ROW] - self._first_row] for key in keys)


def _may_have_decimal_comma(text: pl.DataFrame, reading: Reading) -> bool:
    """If not, text and true numbers read alike, and the sheet need not be parsed again."""
    if reading.decimal == "," or reading.comma_expected:
        return True
    return any(column.str.contains(r"\d,|,\d|\.\d{3}\.").any() for column in text)


def _without_mark(numbers: pl.Series) -> pl.Series:
    """Write 1.234 as 1234e-3, and a whole number as null."""
    parts = numbers.cast(pl.String).str.extract_groups(r"^(-?\d+)\.(\d*[1-9])(?:e(.+))?$")
    whole, decimals, exponent = parts.struct.unnest()
    power = exponent.cast(pl.Int64).fill_null(0) - decimals.str.len_bytes()
    return whole + decimals + "e" + power.cast(pl.String)


def _read_sheet(data: bytes, sheet: str | None) -> tuple[pl.DataFrame, Callable[..., pl.DataFrame]]:
    """Return a sheet's cells as text, which fastexcel rounds, and a reader for other types."""
    import fastexcel

    try:
        if data.startswith(_ZIP):
            size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
            if size > MAX_WORKBOOK_BYTES:
                raise ValueError(
                    f"the workbook unzips to {size:,} bytes; the limit is {MAX_WORKBOOK_BYTES:,}. "
                    "Save it as CSV"
                )
        book = fastexcel.read_excel(data)
        names = book.sheet_names
        if sheet is not None and sheet not in names:
            raise ValueError(f"no sheet is named {quoted(sheet)}. The sheets are {listed(names)}")
        if sheet is None and len(names) > 1:
            notice(f"reading the first sheet, {quoted(names[0])}; --sheet picks another")
        load = partial(book.load_sheet, sheet or 0, header_row=None, skip_rows=0)
        text = load(dtypes="string")
        check_width(text.width)
        return text.to_polars(), lambda dtype: load(dtypes=dtype).to_polars()
    except (zipfile.BadZipFile, fastexcel.FastExcelError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"the file is not a readable Excel workbook: {reason}") from None


def _exact_cells(words: pl.Series, numbers: pl.Series, missing: list[str]) -> pl.Series:
    is_number = words.str.contains(_SHEET_NUMBER) & numbers.is_not_null()
    if (is_number | words.str.strip_chars().is_in(missing)).fill_null(True).all():
        whole = numbers.cast(pl.Int64, strict=False)
        return whole if whole.eq_missing(numbers).all() else numbers
    return numbers.cast(pl.String).str.strip_suffix(".0").zip_with(is_number, words)
