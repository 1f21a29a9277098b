"""Rows of text with too few cells. Parsers pad them at the end, wherever the cell was skipped."""

import re
from collections.abc import Collection

import polars as pl

from fastreg.cli._table import count_by_column, end_to_end
from fastreg.cli._terminal import notice


class ShortRows:
    """Watches a table for rows that stop before the last column that is usually filled."""

    def __init__(self, head: pl.DataFrame, separator: str) -> None:
        self._keys, self._separator = head.columns, separator
        filled = count_by_column(end_to_end(head).str.strip_chars() != "", head.width)
        fullest = max(filled)
        usual = [j for j, count in enumerate(filled) if 2 * count > fullest]
        self._needed = max(usual, default=0) + 1
        mark = re.escape(separator).encode()
        # A quote opens a value only at the start of a cell; elsewhere it is an inch mark.
        self._quoted = re.compile(rb'([%s\n]) *"[^"]*(?:""[^"]*)*"' % mark)
        self._first_rows: dict[int, int] = {}
        """For each number of cells, the first short row that has it."""
        self._told = False

    def scan(self, block: bytes, frame: pl.DataFrame, first_row: int) -> None:
        """Look through whole lines, the first a header, that were parsed into the frame."""
        last, mark = frame[self._keys[self._needed - 1]], self._separator.encode()
        if not (last.has_nulls() or (last.dtype == pl.String and (last == "").any())):
            return
        if b'"' in block:
            block = self._quoted.sub(rb"\1q", block)
        if block.count(mark) == (len(self._keys) - 1) * block.count(b"\n"):
            return
        for row, line in enumerate(block.split(b"\n"), first_row - 1):
            # A lone cell is a remark, not a row that has skipped all its others.
            if 1 < (cells := line.count(mark) + 1) < self._needed and line.strip(mark + b" \r"):
                self._first_rows.setdefault(cells, row)

    def report(self, used: Collection[str]) -> None:
        """Refuse a short row that has all the `used` columns. Any other has a missing value."""
        for cells, row in self._first_rows.items():
            problem = f"row {row} has {cells} cells and the header has {len(self._keys)}"
            if set(used) <= set(self._keys[:cells]):
                raise ValueError(
                    f"{problem}, so its values may be in the wrong columns. Give each missing "
                    "value an empty cell"
                )
            if not self._told:
                notice(f"{problem}; the last cells of a short row count as missing")
                self._told = True
