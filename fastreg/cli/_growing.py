"""Joining the chunks of a table without holding its numbers twice."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

_NO_VALUES = np.empty(0)


class GrowingFrame:
    """A frame whose columns of floats each end up in one piece, which models read in place.

    Polars would keep every chunk until it had copied them all. Here a chunk's floats are copied to
    buffers with room for the `expected` rows, and the chunk is freed.
    """

    def __init__(self, expected: int) -> None:
        self.height = 0
        self._expected = expected
        self._floats: dict[str, NDArray[np.float64]] = {}
        self._gapped: set[str] = set()
        self._others: list[pl.DataFrame] = []

    def append(self, frame: pl.DataFrame) -> None:
        start, stop = self.height, self.height + frame.height
        others = []
        for column in frame:
            if column.dtype != pl.Float64:
                others.append(column)
                continue
            values = self._floats.get(column.name, _NO_VALUES)
            if stop > len(values):
                # Room that is never written takes no memory, so there may be plenty.
                earlier, values = values[:start], np.empty(2 * max(stop, self._expected))
                values[:start], self._floats[column.name] = earlier, values
            values[start:stop] = column.to_numpy()
            if column.has_nulls():
                self._gapped.add(column.name)
        self._others.append(pl.DataFrame(others))
        self.height = stop

    def finish(self) -> pl.DataFrame:
        floats = [
            pl.Series(key, values[: self.height], nan_to_null=key in self._gapped)
            for key, values in self._floats.items()
        ]
        return pl.concat(self._others).hstack(floats)
