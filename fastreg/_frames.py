"""Reading pandas, Polars and PyArrow tables and columns, through narwhals."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastreg_kernels.matrix import KINDS, Matrix, matrix_of_columns

# Up to this many rows, copying a pandas table whole costs less than visiting its columns in Python.
_FEW_ROWS = 2048
# The same for Polars and Arrow, whose columns cost less to visit.
_SHORT_COLUMN = 512


class Columns:
    """A table as one array for each column, each in its own dtype and where it already lay."""

    ndim = 2
    dtype = None

    def __init__(self, columns: Sequence[NDArray[Any]]) -> None:
        self.columns = columns
        self.shape = len(columns[0]), len(columns)

    @functools.cached_property
    def matrix(self) -> Matrix:
        return matrix_of_columns(self.columns)

    def __getitem__(self, rows: Any) -> "Columns":
        return Columns([column[rows] for column in self.columns])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.columns, dtype=dtype).T


Read = tuple[NDArray[Any] | Columns, list[Any] | None]


def _joined(columns: list[NDArray[Any]]) -> NDArray[Any] | Columns:
    """Return short columns of one dtype as an array, which is quicker to describe to a kernel."""
    short = len(columns[0]) <= _SHORT_COLUMN and len({c.dtype for c in columns}) == 1
    return np.array(columns).T if short else Columns(columns)


def _read_pandas(value: Any, pandas: Any) -> Read | None:
    if isinstance(value, pandas.Series) and value.dtype in KINDS:
        return value.to_numpy(), None
    if isinstance(value, pandas.DataFrame):
        dtypes = set(value.dtypes.tolist())
        if len(dtypes) == 1 and dtypes <= KINDS.keys() and _is_cheap_whole(value):
            return value.to_numpy(), value.columns.tolist()
        if dtypes and dtypes <= KINDS.keys():
            return Columns([c.to_numpy() for _, c in value.items()]), value.columns.tolist()
    return None


def _read_polars(value: Any, polars: Any) -> Read | None:
    plain = {polars.Float64, polars.Float32, polars.Int64, polars.Int32}
    if isinstance(value, polars.Series) and value.dtype in plain:
        return value.to_numpy(), None
    if isinstance(value, polars.DataFrame):
        dtypes = set(map(type, value.dtypes))
        if len(dtypes) == 1 and dtypes <= plain and value.height <= _SHORT_COLUMN:
            return value.to_numpy(), value.columns
        if dtypes and dtypes <= plain:
            return Columns([c.to_numpy() for c in value.get_columns()]), value.columns
    return None


def _read_arrow(value: Any, arrow: Any) -> Read | None:
    if isinstance(value, arrow.Table):
        plain = {arrow.float64(), arrow.float32(), arrow.int64(), arrow.int32()}
        if value.num_columns and set(value.schema.types) <= plain:
            return _joined([c.to_numpy() for c in value.itercolumns()]), value.schema.names
    return None


# Plain numbers are read through each library's own calls, in a tenth of narwhals' time.
_PLAIN_READERS = {"pandas": _read_pandas, "polars": _read_polars, "pyarrow": _read_arrow}


def _is_cheap_whole(frame: Any) -> bool:
    """Tell whether a pandas table is short, or one block of memory that needs no copy."""
    if len(frame) <= _FEW_ROWS:
        return True
    head = frame.iloc[:1]
    return bool(np.may_share_memory(head.to_numpy(), head.to_numpy()))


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
