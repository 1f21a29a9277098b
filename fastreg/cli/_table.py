"""A table of raw cells, whatever the file's format, and how its header is found."""

import csv
import difflib
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np
import polars as pl

from fastreg.cli._terminal import listed, quoted

MAX_COLUMNS = 20_000
# The header must be among this many rows at the top.
TOP_ROWS = 100
# The column that numbers the rows as a spreadsheet would, for messages.
ROW = "row"
# A struct of each row's values in the file's own types, by key.
STORED = "stored"
# What pandas calls a row index that has no name.
_UNNAMED = ("Unnamed: 0", "__index_level_0__")


def tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def holds_any(row: Sequence[str], names: Collection[str]) -> bool:
    wanted = {tidy(name).casefold() for name in names}
    # One search of the whole row clears most rows, which have thousands of cells in a wide table.
    text = tidy(" ".join(row)).casefold()
    if len(wanted) == 1 and not any(name in text for name in wanted):
        return False
    return not wanted.isdisjoint(tidy(cell).casefold() for cell in row)


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """Return the index of the fullest row that names an expected column.

    Without one, it is the first row that is over half full, so that the message about the unknown
    name can list the real ones.
    """
    filled = [sum(map(bool, map(str.strip, row))) for row in rows]
    if not any(filled):
        raise ValueError("the file is empty")
    if named := [i for i, row in enumerate(rows) if holds_any(row, expected)]:
        # A column of row names has no name, and data may hold a column's name, as in y or n.
        return max(named, key=lambda i: filled[i] - bool(rows[i][0].strip()))
    return next(i for i, count in enumerate(filled) if 2 * count > max(filled))


def check_header_length(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Refuse a header that is shorter than the rows below it, if they are all of one length."""
    lengths = [len(row) for row in rows if len(row) > 1]
    unnamed = (cell.strip() for row in rows for cell in row[len(header) :])
    if len(lengths) > 1 and len(set(lengths)) == 1 and any(unnamed):
        raise ValueError(
            f"the rows have {lengths[0]} cells and the header has {len(header)}. If they start "
            "with row names, as R and pandas may write them, start the header with an empty cell "
            "for each such column"
        )


def check_width(columns: int) -> None:
    if not columns:
        raise ValueError("the file is empty")
    if columns > MAX_COLUMNS:
        raise ValueError(f"the table has {columns:,} columns; the limit is {MAX_COLUMNS:,}")


def end_to_end(frame: pl.DataFrame) -> pl.Series:
    """Return the cells as text, column after column. Polars charges for each column it visits."""
    columns = [c if c.dtype == pl.String else c.cast(pl.String) for c in frame]
    return pl.concat(columns, rechunk=True)


def count_by_column(marked: pl.Series, width: int) -> list[int]:
    """Count the true values in each of `width` columns that lie end to end."""
    return marked.fill_null(False).to_numpy().reshape(width, -1).sum(axis=1).tolist()


def numbered(frame: pl.DataFrame, first: int) -> pl.DataFrame:
    return frame.hstack([pl.Series(ROW, np.arange(first, first + frame.height))])


def refuse_any(
    column: pl.Series, rows: pl.Series, bad: pl.Series, problem: str, names: Mapping[str, str]
) -> None:
    """Raise an error that names the first bad cell, if there is one."""
    if bad.any():
        first = bad.arg_true()[0]
        raise ValueError(
            f"row {rows[first]}, column {quoted(names[column.name])}: "
            f"{quoted(str(column[first]))} {problem}"
        )


class Hints(NamedTuple):
    """What a reader needs, so that a table can save time on the rest."""

    floats: Collection[str] = ()
    """These columns may come as numbers, if they are written with the decimal `mark`."""
    mark: str = "."
    unused: Collection[str] = ()
    """These may come blank."""
    stored: bool = False
    """Add the column STORED, if the file has types of its own."""


class Table(ABC):
    """Rows that are read a chunk at a time.

    Polars takes names such as `*` and `^a.*$` for patterns, so frames never carry the file's own
    names: their columns are `c0`, `c1`, ... (the keys), and `names` maps each key to its name.
    """

    head: pl.DataFrame
    """The first rows, from which the columns of numbers are told."""
    separator: str | None = None
    rereadable = True
    nested: Set[str] = frozenset()
    """The columns of records, lists or bytes, which come as text, and are blank in the head."""
    estimated_rows = 0
    """A rough count, or 0 when it is not known."""

    def __init__(self, header: Sequence[str]) -> None:
        check_width(len(header))
        given = {f"c{i}": "" if name in _UNNAMED else tidy(name) for i, name in enumerate(header)}
        self.unnamed = {key for key, name in given.items() if not name}
        self.names = {key: name or f"column {int(key[1:]) + 1}" for key, name in given.items()}
        if repeated := [name for name, n in Counter(self.names.values()).items() if n > 1]:
            raise ValueError(f"more than one column is named {listed(repeated)}; rename them")
        self._keys = {name: key for key, name in self.names.items()}

    @abstractmethod
    def chunks(self, hints: Hints) -> Iterator[pl.DataFrame]:
        """Yield every row, numbered."""

    def unmarked(self, frame: pl.DataFrame, keys: Collection[str]) -> pl.DataFrame:
        """Rewrite the true numbers among a chunk's text so that no decimal mark can change them."""
        return frame

    def check_rows(self, used: Collection[str]) -> None:  # noqa: B027
        """Refuse rows, of those read so far, whose values in the `used` columns are in doubt."""

    def key(self, name: str) -> str:
        """Return the key of the column of that name, in any letter case."""
        name = tidy(name)
        if name in self._keys:
            return self._keys[name]
        if len(matches := self._in_any_case(name)) == 1:
            return self._keys[matches[0]]
        if matches:
            raise ValueError(f"{quoted(name)} could be any of {listed(matches)}; type it exactly")
        folded = {known.casefold(): known for known in self._keys}
        close = difflib.get_close_matches(name.casefold(), folded, n=1)
        advice = (
            f"Did you mean {quoted(folded[close[0]])}?"
            if close
            else f"The columns are {listed(list(self._keys))}."
        )
        raise ValueError(f"no column is named {quoted(name)}. {advice}")

    def keys(self, lists: Sequence[str]) -> list[str]:
        """Return the keys for comma-separated lists; one whole name may itself hold commas."""
        names: list[str] = []
        for text in map(tidy, lists):
            whole = self._in_any_case(text)
            names += [text] if whole else next(csv.reader([text], skipinitialspace=True))
        return list(dict.fromkeys(self.key(name) for name in names if name))

    def _in_any_case(self, name: str) -> list[str]:
        return [known for known in self._keys if known.casefold() == name.casefold()]
