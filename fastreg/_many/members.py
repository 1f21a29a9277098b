"""Which rows each member has. Tables of members are made a page at a time, to save memory."""

from typing import NamedTuple

import numpy as np

from fastreg._inputs import Table
from fastreg._many.groups import Groups
from fastreg_kernels.many.members import SLOT, START, STOP, Source
from fastreg_kernels.many.windows import Width, list_windows
from fastreg_kernels.scratch import Integers


class Batch(NamedTuple):
    """Members of equal length, each with rows of its own."""

    size: int
    length: int

    def table(self, first: int, last: int) -> Integers:
        table = np.empty((last - first, 3), np.int64)
        table[:, START], table[:, STOP], table[:, SLOT] = 0, self.length, np.arange(first, last)
        return table


class Runs(NamedTuple):
    """Members that lie end to end."""

    size: int
    bounds: Integers

    def table(self, first: int, last: int) -> Integers:
        bounds = self.bounds[first : last + 1]
        return np.column_stack([bounds[:-1], bounds[1:], np.arange(first, last)])


class Windows(NamedTuple):
    """A member for each row, or for each time, within groups."""

    size: int
    source: Source
    X: Table
    """In the user's order."""
    groups: Groups
    stops: Integers | None
    """Where the rows of each time end; None if each row has its own."""
    width: Width
    reach: int | None
    """The most rows in a window that will lose some; None if that depends on the times."""
    skipped: int | None = None
    """If given, the windows start from that number, and take the slots from 0 on."""

    def table(self, first: int, last: int) -> Integers:
        table = np.empty((last - first, 3), np.int64)
        bounds = self.groups.bounds
        stops = bounds[:0] if self.stops is None else self.stops
        list_windows(self.source, self.width, bounds, stops, first + (self.skipped or 0), table)
        if self.skipped is not None:
            table[:, SLOT] = np.arange(first, last)
        return table


Members = Batch | Runs | Windows
