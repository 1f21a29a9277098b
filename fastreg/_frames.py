"""Reading pandas, Polars and PyArrow tables and columns, through narwhals."""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastreg_kernels.matrix import (
    COLUMNS,
    DTYPES,
    KINDS,
    Column,
    Matrix,
    columns_between,
    matrix_of_columns,
)
from fastreg_kernels.simd import address

# A column in shorter pieces than this is copied sooner than Python visits the pieces.
_LONG_PIECE = 2048
# Polars wakes its threads to copy a table, which pays for so many columns, if they are this short.
_MANY_COLUMNS, _SHORT_COLUMN = 64, 512


class Columns:
    """A table as its columns, each in its own dtype and where it already lay."""

    ndim = 2
    dtype = None
    names: list[Any] | None = None
    """Kept for several targets only; those of X travel beside it."""

    def __init__(self, stored: Any, matrix: Matrix | None = None) -> None:
        """Take a list of `Column`s; or any series, with a description of their memory."""
        self._stored = stored
        self.matrix = matrix = matrix or matrix_of_columns(self._stored)
        self.shape, self.size = matrix[:2], matrix.n * matrix.d

    def __len__(self) -> int:
        return self.shape[0]

    @functools.cached_property
    def columns(self) -> list[NDArray[Any]]:
        """One array for each column, which is a copy of a column that lies in pieces."""
        return [np.concatenate(c) if isinstance(c, list) else np.asarray(c) for c in self._stored]

    def __reduce__(self) -> Any:
        """Leave out the addresses, which are not those of a copy."""
        return Columns, (self.columns,), {"names": self.names}

    def __getitem__(self, rows: Any) -> Columns:
        return Columns([column[rows] for column in self.columns])

    def split(self, width: int) -> Iterator[Columns]:
        """Yield tables of so many columns in turn."""
        for k, stored in enumerate(itertools.batched(self._stored, width, strict=False)):
            yield Columns(stored, columns_between(self.matrix, k * width, k * width + len(stored)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.columns, dtype=dtype).T


Read = tuple[NDArray[Any] | Columns, list[Any] | None]


def _read_pandas(pandas: Any, value: Any) -> Read | None:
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
def _plain_in_polars(polars: Any) -> dict[Any, tuple[int, int, int]]:
    """Return the entry in a table of `COLUMNS`, but for the address, of each class of dtype."""
    names = {"f": "Float", "i": "Int", "u": "UInt"}
    plain = {f"{names[t.kind]}{8 * t.itemsize}": t for t in DTYPES if t != np.float16}
    return {getattr(polars, name): (0, t.itemsize, KINDS[t]) for name, t in plain.items()}


def _polars_column(column: Any) -> Column:
    if 1 < column.n_chunks() <= len(column) / _LONG_PIECE and not column.null_count():
        return [piece.to_numpy() for piece in column.get_chunks()]
    return column.to_numpy()


def _read_polars(polars: Any, value: Any) -> Read | None:
    plain = _plain_in_polars(polars)
    if not isinstance(value, polars.DataFrame):
        is_plain = isinstance(value, polars.Series) and type(value.dtype) in plain
        return (value.to_numpy(), None) if is_plain else None
    with suppress(RuntimeError):  # A frame made from one array still lies as that did.
        if (whole := value.to_numpy(allow_copy=False)).dtype in KINDS and whole.size:
            return whole, value.columns
    kinds = list(map(type, value.dtypes))
    if not kinds or not plain.keys() >= (distinct := set(kinds)):
        return None
    if len(kinds) > _MANY_COLUMNS and value.height <= _SHORT_COLUMN and len(distinct) == 1:
        return value.to_numpy(), value.columns
    entries = [part for kind in kinds for part in plain[kind]]
    # The public calls take five times as long as these, and serve a Polars that lacks them.
    with suppress(AttributeError):
        inner = value._df.get_columns()
        entries[::3] = [
            s.n_chunks() == 1 and not s.has_nulls() and s.as_single_ptr() for s in inner
        ]
        if all(entries[::3]):
            table = np.array(entries, np.int64)
            matrix = Matrix(value.height, len(inner), address(table), 0, 0, COLUMNS, 0, 0)
            # Polars edits a frame in place, but leaves the buffers that a clone shares.
            return Columns(value.clone(), matrix.owning(table, inner)), value.columns
    return Columns(list(map(_polars_column, value.get_columns()))), value.columns


@functools.cache
def _plain_in_arrow(arrow: Any) -> set[int]:
    return {arrow.from_numpy_dtype(dtype).id for dtype in DTYPES}


def _arrow_column(column: Any) -> Column:
    if 1 < column.num_chunks <= len(column) / _LONG_PIECE and not column.null_count:
        return [piece.to_numpy() for piece in column.chunks]
    return column.to_numpy()


def _read_arrow(arrow: Any, value: Any) -> Read | None:
    kinds = {kind.id for kind in value.schema.types} if isinstance(value, arrow.Table) else set()
    if not kinds or not kinds <= _plain_in_arrow(arrow):
        return None
    if len(kinds) == 1 and 0 < len(value) <= _LONG_PIECE:
        with suppress(TypeError):  # A tensor has no nulls.
            (batch,) = value.combine_chunks().to_batches()
            return batch.to_tensor(row_major=False).to_numpy(), value.schema.names
    return Columns(list(map(_arrow_column, value.columns))), value.schema.names


# Plain numbers are read through each library's own calls, in a tenth of narwhals' time.
_PLAIN_READERS = {"pandas": _read_pandas, "polars": _read_polars, "pyarrow": _read_arrow}


@functools.lru_cache(64)
def plain_reader(kind: type) -> Callable[[Any], Read | None] | None:
    """Return a reader for a library's class, which gives None unless it holds plain numbers."""
    library = kind.__module__.partition(".")[0]
    read = _PLAIN_READERS.get(library)
    return functools.partial(read, sys.modules[library]) if read else None


def read_frame(
    value: Any, argument: str, readable: Callable[[NDArray[Any], str], NDArray[Any]]
) -> Read | None:
    """Return a table's or a column's numbers and names, or None if `value` is neither."""
    import narwhals as nw

    def numbers(series: Any, label: str) -> NDArray[Any]:
        dtype = series.dtype
        if dtype in (nw.Decimal, nw.Int128, nw.UInt128) or (
            dtype == nw.Boolean and series.null_count()
        ):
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
