"""Columns of labels or times, in the library that they came from."""

import datetime
import sys
from typing import Any, NamedTuple

import numpy as np

from fastreg._frames import check_same_order
from fastreg._inputs import Array


class Labels(NamedTuple):
    name: Any
    """None if the column has none."""
    values: Any
    """A 1-D array, or a narwhals series."""

    def take(self, rows: Any) -> Labels:
        return Labels(self.name, self.values[rows])

    def to_numpy(self) -> Array:
        return self.values if isinstance(self.values, np.ndarray) else self.values.to_numpy()


def _may_have_changed(array: Array) -> bool:
    """Tell whether NumPy may have made text of numbers and NaN, or rounded whole numbers."""
    kind = array.dtype.kind
    return kind in "US" or (kind == "f" and bool((np.abs(array) >= 2.0**53).any()))


def _from_array(value: Any, argument: str) -> list[Labels]:
    array = np.asarray(value)
    if isinstance(value, list | tuple) and _may_have_changed(array):
        array = np.array(value, dtype=object)
    elif np.ma.is_masked(value):
        array = np.where(np.ma.getmaskarray(value), None, array.astype(object))  # type: ignore[call-overload]
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        given = repr(value) if array.ndim == 0 else f"shape {array.shape}"
        raise ValueError(f"{argument} must have a value for each row, not {given}")
    return [Labels(None, column) for column in (array.T if array.ndim == 2 else [array])]


def _from_series(name: Any, series: Any) -> Labels:
    if series.implementation.is_pyarrow() and str(series.to_native().type) == "string_view":
        series = series.cast(series.dtype)  # PyArrow cannot take rows from views.
    if str(series.dtype) in ("Int128", "UInt128"):  # NumPy has no such type.
        return Labels(name, np.array(series.to_list(), dtype=object))
    return Labels(name, series)


def _columns(value: Any, argument: str) -> list[Labels]:
    if isinstance(value, list | tuple):
        if len(value) and not isinstance(value[0], tuple) and np.ndim(value[0]):
            return [column for each in value for column in _columns(each, argument)]
    elif not isinstance(value, np.ndarray):
        import narwhals as nw

        if pandas := sys.modules.get("pandas"):
            if isinstance(value, pandas.MultiIndex):
                value = value.to_frame(index=False)
            elif isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
                value = pandas.Series(value)
        if (pyarrow := sys.modules.get("pyarrow")) and isinstance(value, pyarrow.Array):
            value = pyarrow.chunked_array([value])
        frame = nw.from_native(value, pass_through=True, allow_series=True)
        if isinstance(frame, nw.LazyFrame):
            raise TypeError(f"{argument} is a lazy table; collect it first")
        if isinstance(frame, nw.Series):
            return [_from_series(None if frame.name == "" else frame.name, frame)]
        if isinstance(frame, nw.DataFrame):
            return [_from_series(series.name, series) for series in frame.iter_columns()]
    return _from_array(value, argument)


def read_labels(value: Any, argument: str, n: int) -> list[Labels]:
    """Return one or more columns of n values: from a column, a table, or a list of columns."""
    columns = _columns(value, argument)
    for length in [len(column.values) for column in columns] or [0]:
        if length != n:
            raise ValueError(f"X has {n} rows, but {argument} has {length}")
    return columns


def check_paired(columns: list[Labels], **arguments: Any) -> None:
    """Refuse pandas labels or times whose index is that of the other arguments in another order."""
    for name, values in columns:
        if not isinstance(values, np.ndarray):
            check_same_order(**arguments, **{f"the column {name!r}": values.to_native()})


def is_missing(label: Any) -> bool:
    """Tell whether a Python value is None, NaN, NaT or pandas' NA."""
    pandas = sys.modules.get("pandas")
    return label is None or (pandas is not None and label is pandas.NA) or bool(label != label)


def naive_time(time: Any) -> Any:
    """Return a Python value as NumPy takes it for a time: in UTC, and None if it is missing."""
    if is_missing(time):
        return None
    if getattr(time, "tzinfo", None):
        time = time.astimezone(datetime.UTC).replace(tzinfo=None)
    return time.to_datetime64() if hasattr(time, "to_datetime64") else time
