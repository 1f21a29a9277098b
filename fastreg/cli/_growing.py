"""Joining the chunks of a table without holding its numbers twice."""

import numpy as np
import polars as pl


class GrowingFrame:
    """A frame whose columns of floats each end up in one piece, which models read in place.

    Polars would keep every chunk until it had copied them all. Here a chunk's floats are appended
    to buffers that grow in place, and the chunk is freed.
    """

    def __init__(self) -> None:
        self.height = 0
        self._floats: dict[str, bytearray] = {}
        self._others: list[pl.DataFrame] = []

    def append(self, frame: pl.DataFrame) -> None:
        for column in frame.select(pl.col(pl.Float64)):
            self._floats.setdefault(column.name, bytearray()).extend(column.to_numpy().data)
        self._others.append(frame.drop(self._floats))
        self.height += frame.height

    def finish(self) -> pl.DataFrame:
        return pl.concat(self._others).with_columns(
            pl.Series(key, np.frombuffer(data), nan_to_null=True)
            for key, data in self._floats.items()
        )
