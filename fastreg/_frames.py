"""Reading pandas, Polars and PyArrow tables and columns, through narwhals."""

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastreg_kernels.matrix import DTYPES, KINDS, Column, Matrix, length_of, matrix_of_columns

# Up to this many rows, a library copies a table whole sooner than Python visits its columns.
_SHORT_COLUMN = 1024
# Polars first wakes its threads for that, which takes as long as visiting this many columns.
_FEW_COLUMNS = 6
# Likewise, a column in shorter pieces than this is copied.
_LONG_PIECE = 2048


class Columns:
    """A table as its columns, each in its own dtype and where it already lay."""

    ndim = 2
    dtype = None
    names: list[Any] | None = None
    """Kept for several targets only; those of X travel beside it."""

    def __init__(self, stored: Sequence[Column]) -> None:
        self._stored = stored
        self.shape = length_of(stored[0]), len(stored)
        self.size = self.shape[0] * len(stored)

    def __len__(self) -> int:
        return self.shape[0]

    @functools.cached_property
    def matrix(self) -> Matrix:
        return matrix_of_columns(self._stored)

    @functools.cached_property
    def columns(self) -> list[NDArray[Any]]:
        """One array for each column, which is a copy of a column that lies in pieces."""
        return [np.concatenate(c) if isinstance(c, list) else c for c in self._stored]

    def __getitem__(self, rows: Any) -> "Columns":
        return Columns([column[rows] for column in self.columns])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.columns, dtype=dtype).T


Read = tuple[NDArray[Any] | Columns, list[Any] | None]


def _read_pandas(value: Any, pandas: Any) -> Read | None:
    if isinstance(value, pandas.Series) and value.dtype in KINDS:
        return value.to_numpy(), None
    # The public calls take 10 µs a column. A pandas without these two is left to narwhals.
    if hasattr(type(value), "_iter_column_arrays") and hasattr(value._mgr, "blocks"):
        blocks = value._mgr.blocks
        if blocks and all(type(b.values) is np.ndarray and b.dtype in KINDS for b in blocks):
            whole = len(blocks) == 1
            table = value.to_numpy() if whole else Columns(list(value._iter_column_arrays()))
            return table, value.columns.tolist()
    return None


@functools.cache
def _plain_in_polars(polars: Any) -> set[Any]:
    integers = {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
    return {getattr(polars, name) for name in (*integers, "Float32", "Float64")}


def _polars_column(column: Any) -> Column:
    if 1 < column.n_chunks() <= len(column) / _LONG_PIECE and not column.null_count():
        return [piece.to_numpy() for piece in column.get_chunks()]
    return column.to_numpy()


def _read_polars(value: Any, polars: Any) -> Read | None:
    plain = _plain_in_polars(polars)
    if isinstance(value, polars.Series) and type(value.dtype) in plain:
        return value.to_numpy(), None
    if isinstance(value, polars.DataFrame):
        dtypes = set(map(type, value.dtypes))
        short = value.height <= _SHORT_COLUMN and value.width > _FEW_COLUMNS
        if short and len(dtypes) == 1 and dtypes <= plain:
            return value.to_numpy(), value.columns
        if dtypes and dtypes <= plain:
            return Columns(list(map(_polars_column, value.get_columns()))), value.columns
    return None


@functools.cache
def _plain_in_arrow(arrow: Any) -> set[int]:
    return {arrow.from_numpy_dtype(dtype).id for dtype in DTYPES}


def _arrow_column(column: Any) -> Column:
    if 1 < column.num_chunks <= len(column) / _LONG_PIECE and not column.null_count:
        return [piece.to_numpy() for piece in column.chunks]
    return column.to_numpy()


def _read_arrow(value: Any, arrow: Any) -> Read | None:
    kinds = {kind.id for kind in value.schema.types} if isinstance(value, arrow.Table) else set()
    if not kinds or not kinds <= _plain_in_arrow(arrow):
        return None
    if len(kinds) == 1 and 0 < len(value) <= _SHORT_COLUMN:
        with suppress(AttributeError, TypeError):  # PyArrow before 16, or nulls.
            (batch,) = value.combine_chunks().to_batches()
            return batch.to_tensor(row_major=False).to_numpy(), value.schema.names
    return Columns(list(map(_arrow_column, value.columns))), value.schema.names


# Plain numbers are read through each library's own calls, in a tenth of narwhals' time.
_PLAIN_READERS = {"pandas": _read_pandas, "polars": _read_polars, "pyarrow": _read_arrow}


def read_frame(
    value: Any, argument: str, readable: Callable[[NDArray[Any], str], NDArray[Any]]
) -> Read | None:
    """Return a table's or a column's numbers and names, or None if `value` is neither."""
    library = type(value).__module__.partition(".")[0]
    if library in _PLAIN_READERS and (
        plain := _PLAIN_READERS[library](value, sys.modules[library])
    ):
        return plain
    import narwhals as nw

    def numbers(series: Any, label: str) -> NDArray[Any]:
        dtype = series.dtype
        if dtype == nw.Decimal or (dtype == nw.Boolean and series.null_count()):
            series = series.cast(nw.Float64)
        elif not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)):
            what = "text" if dtype == nw.String else f"values of type {dtype}"
            raise ValueError(f"{label} holds {what}; it must hold real numbers")
        return readable(series.to_numpy(), label)

    frame = nw.from_native(value, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy table; collect it first")
    if isinstance(frame, nw.Series):
        return numbers(frame, argument), None
    if not isinstance(frame, nw.DataFrame):
        return None
    names = list(frame.columns)
    if not names:
        return np.empty((len(frame), 0)), names
    columns = [numbers(s, f"column {s.name!r} of {argument}") for s in frame.iter_columns()]
    return Columns(columns), names


def check_same_order(**arguments: Any) -> None:
    """Refuse pandas arguments whose indexes hold the same labels in different orders."""
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return
    kinds = pandas.DataFrame, pandas.Series
    indexes = [(name, v.index) for name, v in arguments.items() if isinstance(v, kinds)]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if not index.equals(first) and index.isin(first).all() and first.isin(index).all():
            raise ValueError(
                f"{first_name} and {name} have the same index labels in another order. Rows pair "
                f"by position, so align them first, for example with {name}.loc[{first_name}.index]"
            )
