"""The rows that sum up a table at its end: totals, averages, and the remarks among them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fastreg.cli._table import ROW, end_to_end
from fastreg.cli._terminal import notice, quoted

FOOTER_ROWS = 100
# A few columns are evidence enough, and a wide table would pay for each.
_CHECKED_COLUMNS = 20
# Totals are taken before the numbers above them are rounded for print.
_ROUNDING = 2e-3
# A small average may be printed with this many decimals, or fewer, and so be further off.
_MOST_DECIMALS = 4
# Subtotals show themselves in the first rows so labelled. Each further try is a chance to err.
_SUBTOTAL_TRIES = 3
# A whole number below this, such as a rating, is often the sum of its neighbours by chance.
_SMALL_COUNT = 20
# The words of totals may be part of a label, as the numbers must bear them out.
_TOTAL = r"(?i)\b((sub|grand)?total(s|e)?|totaal|sum|summe|gesamt\w*)\b|^\W*(all|overall)\W*$"
_MEAN = r"(?i)^\W*(\w+ )?(averages?|avg|mean|mittelwert|durchschnitt|moyenne|promedio)( \w+)?\W*$"
_OTHER = (
    r"(?i)^\W*(median|mode|min(imum)?|max(imum)?|range|count|n|var(iance)?|s\.?[de]|"
    r"(std?|standard)\W*(dev(iation)?|err(or)?)?(\.[sp])?)\W*$"
)
_LABEL = f"{_TOTAL}|{_MEAN}|{_OTHER}"
_ADVICE = "Remove any rows that sum up others"

type _Floats = NDArray[np.float64]


class _Label(NamedTuple):
    text: str
    total: bool
    mean: bool
    repeated: bool
    """Other rows have it too, so it may be a level, as in a rating of "Average"."""


class Footer:
    """Cleans the chunks of a table, less the rows that sum it up.

    Neither a label nor a number is proof alone: a firm may be called Total. `keys` are columns of
    numbers, the target first. `rough` reads one with null for any cell that `clean` would refuse.
    """

    def __init__(
        self,
        head: pl.DataFrame,
        keys: Sequence[str],
        clean: Callable[[pl.DataFrame], pl.DataFrame],
        rough: Callable[[pl.Series], pl.Series],
    ) -> None:
        self._head, self._keys = head, keys[:_CHECKED_COLUMNS]
        self._clean, self._rough = clean, rough
        self._told = False

    def data(self, chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield the rows of data."""
        tally, last = np.zeros((3, len(self._keys))), None
        tried: list[_Floats] = []
        for raw in self._above_footer(chunks, tally):
            frame = self._clean(raw)
            self._refuse_subtotals(raw, frame, tally, tried)
            tally += self._tally(frame)
            if (end := frame.tail(FOOTER_ROWS).drop_nulls(self._keys[0])).height:
                last = end[ROW][-1], end[self._keys[0]][-1]
            yield frame
        # A total may have no label, or one in words that are not known here.
        total, _, nonzero = tally[:, 0]
        if last and nonzero > 3 and _close(last[1], total - last[1]):
            self._tell(f"kept row {last[0]}, whose target is the sum of those above. {_ADVICE}")

    def _tally(self, frame: pl.DataFrame) -> _Floats:
        columns = map(frame.get_column, self._keys)
        return np.array([(c.sum(), c.count(), (c != 0).sum()) for c in columns], float).T

    def _refuse_subtotals(
        self, raw: pl.DataFrame, frame: pl.DataFrame, tally: _Floats, tried: list[_Floats]
    ) -> None:
        """Refuse a total of the rows since the last one. `tried` gains the tally through each."""
        text = [c for c in raw if c.dtype == pl.String and c.name not in self._keys]
        if not text or len(tried) == _SUBTOTAL_TRIES:
            return
        labelled = pl.DataFrame(text).select(pl.any_horizontal(pl.all().str.contains(_TOTAL)))
        found = labelled.to_series() & frame[self._keys[0]].is_not_null()
        for i in found.arg_true().head(_SUBTOTAL_TRIES - len(tried)):
            sums, _, nonzero = tally + self._tally(frame.head(i)) - (tried[-1] if tried else 0)
            tried.append(tally + self._tally(frame.head(i + 1)))
            values = np.array([frame[key][i] for key in self._keys], float)
            agreeing = (_close(values, sums) & (nonzero > 1))[~np.isnan(values)]
            small = values[0] % 1 == 0 and abs(values[0]) < _SMALL_COUNT
            if agreeing[0] and (not small or (len(agreeing) > 1 and agreeing.all())):
                raise ValueError(
                    f"row {frame[ROW][i]} is labelled as a total, and sums the rows just above it. "
                    "Remove the subtotals, or rename this row if it is data"
                )

    def _above_footer(
        self, chunks: Iterable[pl.DataFrame], tally: _Floats
    ) -> Iterator[pl.DataFrame]:
        """A chunk waits only while it may start a footer. The caller adds each to `tally`."""
        waiting: list[pl.DataFrame] = []
        for raw in chunks:
            waiting.append(raw)
            while waiting and not _has_label(_in_reach(waiting)[0]):
                yield waiting.pop(0)
        start = self._start(waiting, tally) if waiting else None
        for raw in waiting:
            if (kept := raw if start is None else raw.filter(raw[ROW] < start)).height:
                yield kept

    def _start(self, waiting: list[pl.DataFrame], tally: _Floats) -> int | None:
        """Return the footer's first row.

        `tally` has the sums of earlier chunks, their counts, and their counts without zeros. The
        sum of one or two numbers is weak evidence: among zeros and ones, chance often matches it.
        """
        tails = _in_reach(waiting)
        rows = [row for tail in tails for row in tail[ROW]]
        labels = [label for tail in tails for label in self._labels(tail, waiting)]
        values = np.vstack(
            [np.column_stack([self._rough(raw[key]) for key in self._keys]) for raw in waiting]
        )
        terms = np.stack([np.nan_to_num(values), ~np.isnan(values), abs(values) > 0], axis=1)
        above = tally + terms[: -len(rows)].sum(axis=0)
        values, terms = values[-len(rows) :], terms[-len(rows) :]
        # A row without a target is a remark.
        filled = np.flatnonzero(~np.isnan(values[:, 0])).tolist()
        data_rows = [i for i in filled if labels[i] is None]
        for first, before in enumerate(above + terms.cumsum(axis=0) - terms):
            sums, counts, nonzero = before
            if labels[first] is None or counts[0] < 2:
                continue
            end = next((i for i in data_rows if i > first), len(rows))
            run = {i: label for i in range(first, end) if (label := labels[i])}
            totals = {i: label for i, label in run.items() if label.total}
            # In a long table, one row is within the rounding of a total, which may yet count it.
            target = values[first, 0]
            if any(_close(target, values[i, 0] - sums[0]) for i in totals if i > first):
                continue
            if end == len(rows) and any(_sums_up(run[i], values[i], before) for i in run):
                self._tell(
                    f"left out row {rows[first]}, which sums up the rows above it"
                    if first == end - 1
                    else f"left out rows {rows[first]} to {rows[-1]}, which sum up those above"
                )
                return int(rows[first])
            for i, label in totals.items():
                name = f"row {rows[i]}, {quoted(label.text)},"
                # Subtotals without a label show only here: they double the sum above the total.
                if end == len(rows) and nonzero[0] > 2 and _close(2 * values[i, 0], sums[0]):
                    raise ValueError(f"{name} has subtotals above it. Remove them")
                adds_up = nonzero[0] > 1 and _close(values[i, 0], sums[0])
                if adds_up and not label.repeated and end < len(rows):
                    raise ValueError(
                        f"{name} totals the rows above it, but row {rows[end]} may be more data. "
                        "Remove the rows that are not data, or rename this one if it is"
                    )
        for i in filled:
            if (label := labels[i]) and (label.total or i == filled[-1]):
                self._tell(f"kept row {rows[i]}, {quoted(label.text)}, as data. {_ADVICE}")
        return None

    def _labels(self, tail: pl.DataFrame, waiting: list[pl.DataFrame]) -> list[_Label | None]:
        labels: list[_Label | None] = [None] * tail.height
        for column in tail.select(pl.col(pl.String)):
            if not (found := column.str.contains(_LABEL).arg_true().to_list()):
                continue
            key, totals, means = (
                column.name,
                column.str.contains(_TOTAL),
                column.str.contains(_MEAN),
            )
            seen = [
                self._head[key].cast(pl.String),
                pl.concat(raw[key].cast(pl.String) for raw in waiting),
            ]
            for i in found:
                repeated = any((cells == column[i]).sum() > 1 for cells in seen)
                if (totals[i] or not repeated) and not ((known := labels[i]) and known.total):
                    labels[i] = _Label(column[i].strip(), totals[i], means[i], repeated)
        return labels

    def _tell(self, text: str) -> None:
        """Give the first notice only, however many passes there are."""
        if not self._told:
            notice(text)
        self._told = True


def _sums_up(label: _Label, values: _Floats, tally: _Floats) -> bool:
    """Tell whether a row's numbers bear out its label."""
    sums, counts, nonzero = tally
    totals = _close(values, sums) & (nonzero > 1)
    # The target may be a rate, which has no total. Other columns then tell, if chance would not.
    if label.total and (totals[0] or (totals & (nonzero > 2) & (abs(values) > 1)).any()):
        return True
    means = sums / np.maximum(counts, 1)
    agreeing = _close(values, means)
    for decimals in range(_MOST_DECIMALS + 1):
        agreeing |= (values == values.round(decimals)) & (abs(values - means) <= 0.5 / 10**decimals)
    named = (label.total or label.mean) and not label.repeated
    return bool(named and agreeing[0] and (agreeing | np.isnan(values)).all())


def _close(values: _Floats, exact: _Floats) -> NDArray[np.bool]:
    return (values != 0) & (abs(values - exact) <= _ROUNDING * abs(values))


def _in_reach(chunks: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Return each chunk's share of the last FOOTER_ROWS rows."""
    below = sum(chunk.height for chunk in chunks)
    return [chunk.tail(max(FOOTER_ROWS - (below := below - chunk.height), 0)) for chunk in chunks]


def _has_label(raw: pl.DataFrame) -> bool:
    text = raw.select(pl.col(pl.String))
    return not text.is_empty() and end_to_end(text).str.contains(_LABEL).any()
