"""Results as paragraphs and tables, which print as plain text or as HTML."""

import html
import math
import textwrap
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

_WIDTH = 80


class Grid(NamedTuple):
    """A table whose first `labels` columns are words, and whose others are figures."""

    head: list[str]
    rows: list[list[str]]
    labels: int = 1


Document = list[str | Grid]


def number(value: float, digits: int = 4) -> str:
    """Return a figure to that many significant digits, without an exponent if it is moderate."""
    if math.isnan(value):
        return "NaN"
    if 10 ** (digits - 1) - 0.05 <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}" if value else "0"


def p_value(p: float) -> str:
    return "<0.0001" if p < 1e-4 else "NaN" if math.isnan(p) else f"{p:.4f}"


def printable(text: str) -> str:
    """Return text with its control characters spelt out, so that none can steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def plain(value: Any) -> Any:
    """Return nested results as JSON data, with None for a number that is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _grid_text(grid: Grid) -> str:
    table = [[printable(cell) for cell in row] for row in (grid.head, *grid.rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = (
        "  ".join(c.ljust(widths[j]) if j < grid.labels else c.rjust(widths[j]) for j, c in cells)
        for cells in map(enumerate, table)
    )
    return "\n".join(["", *map(str.rstrip, lines), ""])


def _paragraph_text(text: str) -> str:
    indent = " " * (len(text) - len(text.lstrip()))
    return textwrap.fill(printable(text), _WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def as_text(document: Document) -> str:
    parts = (_grid_text(p) if isinstance(p, Grid) else _paragraph_text(p) for p in document)
    return "\n".join(parts).replace("\n\n\n", "\n\n").strip("\n")


def _grid_html(grid: Grid) -> str:
    def row(tag: str, cells: list[str]) -> str:
        sides = ["left"] * grid.labels + ["right"] * len(cells)
        line = "".join(
            f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=False)
        )
        return f"<tr>{line}</tr>"

    body = "".join(row("td", cells) for cells in grid.rows)
    table = f"<table><thead>{row('th', grid.head)}</thead><tbody>{body}</tbody></table>"
    return f'<div style="overflow-x:auto">{table}</div>'


def as_html(document: Document) -> str:
    parts = (
        _grid_html(p) if isinstance(p, Grid) else f"<p>{html.escape(p)}</p>" for p in document if p
    )
    # The classes keep a notebook from reading dollar signs in names as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Printable(ABC):
    """A result that shows its `_document` in a terminal and in a notebook."""

    @abstractmethod
    def _document(self) -> Document:
        """Return the paragraphs and tables to show."""

    def __repr__(self) -> str:
        return as_text(self._document())

    def _repr_html_(self) -> str:
        return as_html(self._document())
