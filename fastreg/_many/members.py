"""Which rows each member has. Tables of members are made a page at a time, to save memory."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastreg._inputs import Given, rows_of
from fastreg._many.calling import call_typed
from fastreg._many.groups import Groups
from fastreg_kernels.many.members import SLOT, START, STOP, Source
from fastreg_kernels.many.windows import Series, list_windows
from fastreg_kernels.matrix import absent, take_rows
from fastreg_kernels.scratch import Integers

PAGE = 1 << 15
NONE = np.empty(0, np.int64)
NO_STEPS = (0, 0, 0)


class Spans(NamedTuple):
    """Members that share no rows: those of a stack, or runs that lie end to end."""

    size: int
    rows: int
    """Of all members together."""
    given: Given
    """In a stack, the first member's."""
    layout: tuple[tuple[int, int, int], Integers, Integers]
    """A stack's `Source.steps`; or the runs' bounds, and any order of the rows."""

    @property
    def source(self) -> Source:
        rows, (steps, _, order) = rows_of(*self.given), self.layout
        rows = take_rows(rows, order) if len(order) else rows
        return Source(rows, steps, absent(rows.X.n), math.inf)

    def by_target(self) -> Spans | None:
        """Return a lone member's targets as a stack that fills the lanes, if they lie evenly."""
        X, y, w = self.given
        if len(self.layout[1]) or not isinstance(y, np.ndarray):
            return None
        t, steps = y.shape[1], (0, y.strides[1], 0)
        return Spans(t, t * self.rows, (X, y[:, 0], w), (steps, NONE, NONE))

    def table(self, first: int, last: int) -> Integers:
        table, bounds = np.empty((last - first, 3), np.int64), self.layout[1]
        if len(bounds):
            table[:, START], table[:, STOP] = bounds[first:last], bounds[first + 1 : last + 1]
        else:
            table[:, START], table[:, STOP] = 0, self.rows // self.size
        table[:, SLOT] = np.arange(first, last)
        return table


class Windows(NamedTuple):
    """A member for each row, or for each time, within groups."""

    size: int
    source: Source
    groups: Groups
    series: Series
    reach: int | None
    """The most rows in a window that will lose some; None if that depends on the times."""

    @property
    def stops(self) -> Integers | None:
        return self.series.stops if len(self.series.stops) else None

    def table(self, first: int, last: int) -> Integers:
        table = np.empty((last - first, 3), np.int64)
        call_typed(list_windows, self.source, self.series, first, table)
        return table


Members = Spans | Windows


def pages(members: Members, length: int = PAGE) -> Iterator[Integers]:
    for first in range(0, members.size, length):
        yield members.table(first, min(first + length, members.size))


def lengths(table: Integers) -> Integers:
    return table[:, STOP] - table[:, START]
