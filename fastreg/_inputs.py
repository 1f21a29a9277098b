"""The input checks: from whatever the user passed to arrays that kernels can read.

Nothing here looks at the values. Kernels notice a bad one in their results, and `refuse_values`
then finds it.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fastreg._frames import Columns, check_same_order, plain_reader, read_frame
from fastreg_kernels.matrix import KINDS, Matrix, Rows, absent, matrix

Array = NDArray[Any]
Table = Array | Columns
Names = Sequence[Any] | None
Given = tuple[Table, Table, Array | None]
"""Checked X, y and weights."""

FLOAT64 = np.dtype(np.float64)
OUT_OF_RANGE = "the fit leaves float64's range; rescale X or y"

# Values scanned at a time in the search for a bad one, which keeps its memory small.
_SCAN_VALUES = 1 << 18


def _place(index: Sequence[Any], names: Names = None) -> str:
    if len(index) == 2:
        return f"row {index[0]}, column {names[index[1]] if names else int(index[1])!r}"
    return f"row {index[0]}" if len(index) == 1 else f"index {tuple(map(int, index))}"


def _from_objects(array: Array, argument: str) -> Array:
    values = array.ravel().tolist()
    kinds = set(map(type, values))
    for refused, what in (
        ((str, bytes), "text"),
        ((complex, np.complexfloating), "a complex number"),
        ((np.datetime64, np.timedelta64), "a date or a duration"),
    ):
        if any(issubclass(kind, refused) for kind in kinds):
            at = next(i for i, value in enumerate(values) if isinstance(value, refused))
            place = _place(np.unravel_index(at, array.shape or (1,)))
            raise ValueError(
                f"{argument} has {what} at {place}: {values[at]!r}; it must hold real numbers"
            )
    if (pandas := sys.modules.get("pandas")) and type(pandas.NA) in kinds:
        array = np.where(pandas.isna(array), np.nan, array)
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{argument} must hold real numbers: {error}") from None


def _readable(array: Array, argument: str) -> Array:
    """Return the array in a dtype that kernels read, without a copy if it has one."""
    dtype = array.dtype
    if dtype in KINDS:
        return array
    if dtype.kind in "fiu":
        with np.errstate(over="ignore"):
            return array.astype(f"f{min(dtype.itemsize, 8)}" if dtype.kind == "f" else FLOAT64)
    if dtype.kind == "O":
        return _from_objects(array, argument)
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {argument} must hold real numbers")
    what = {"U": "text", "S": "text", "T": "text", "M": "dates", "m": "durations"}.get(
        dtype.kind, "records"
    )
    raise ValueError(f"{argument} holds {what} (dtype {dtype}); it must hold real numbers")


def as_numbers(value: Any, argument: str) -> tuple[Table, Names]:
    """Return real numbers of any shape, and the column names if they came as a table.

    Nulls and masked values become NaN.
    """
    if type(value) is np.ndarray:
        return _readable(value, argument), None
    if type(value) is Columns:
        return value, None
    if (read := plain_reader(type(value))) and (frame := read(value)):  # type: ignore[arg-type]
        return frame
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value):
        raise TypeError(
            f"{argument} is a sparse matrix, which is not supported; pass {argument}.toarray()"
        )
    if isinstance(value, list | tuple) and np.ma.MaskedArray in set(map(type, value)):
        value = np.ma.asarray(value)  # Rows of a masked array, whose masks NumPy would drop.
    if isinstance(value, np.ma.MaskedArray):
        array = _readable(np.asarray(value.data), argument)
        return (
            np.where(np.ma.getmaskarray(value), np.nan, array) if np.ma.is_masked(value) else array
        ), None
    if not isinstance(value, list | tuple | np.ndarray) and (
        frame := read_frame(value, argument, _readable)
    ):
        return frame
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{argument} must be rectangular: {error}") from None
    if array.dtype.kind in "US":  # NumPy has turned every cell into text; find the real one.
        array = np.asarray(value, dtype=object)
    return _readable(array, argument), None


def check_features(X: Any) -> tuple[Table, Names]:
    """Return X as a table with at least one column, and its column names."""
    table, names = as_numbers(X, "X")
    if table.ndim != 2:
        raise ValueError(
            f"X must be 2-D, (rows, columns), but has shape {table.shape}. Reshape your data "
            "with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row. "
            'From pandas, take table[["name"]] or table.iloc[[i]]'
        )
    if table.shape[1] == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required."
        )
    return table, names


def check_targets(y: Any, n: int) -> Table:
    """Return y, which must be (n,) or (n, targets)."""
    if y is None:
        raise ValueError("this model requires y to be passed, but the target y is None")
    targets, names = as_numbers(y, "y")
    if targets.ndim not in (1, 2) or 0 in targets.shape[1:]:
        raise ValueError(f"y must be (rows,) or (rows, targets), but has shape {targets.shape}")
    if targets.shape[0] != n:
        raise ValueError(f"X has {n} rows, but y has {targets.shape[0]}")
    if names is not None and len(names) > 1:
        targets = targets if isinstance(targets, Columns) else Columns(list(targets.T))
        targets.names = list(names)
    return targets


def target_names(y: Table) -> Names:
    """Return the names of checked targets, if there are several and they came as a table."""
    return getattr(y, "names", None)


def check_same_places(known: Names, names: Names) -> None:
    """Refuse targets if one of them had another place among the `known` ones."""
    if known and names:
        learnt = set(known)
        if any(name != old and name in learnt for name, old in zip(names, known, strict=False)):
            raise ValueError(f"y has its columns in another order, {names}; the fit had {known}")


def check_weights(sample_weight: Any, n: int) -> Array | None:
    """Return the weights as (n,), or None. One number stands for every row."""
    if sample_weight is None:
        return None
    weights = np.asarray(as_numbers(sample_weight, "sample_weight")[0])
    if weights.itemsize == 2 and weights.dtype.kind == "f":  # Their sum would soon overflow.
        weights = weights.astype(np.float32)
    if weights.ndim == 0:
        return np.broadcast_to(weights, n)
    if weights.shape != (n,):
        raise ValueError(
            f"sample_weight must have shape ({n},), one for each row, not {weights.shape}"
        )
    return weights


def check_training(
    X: Any, y: Any, sample_weight: Any, least_rows: int = 1
) -> tuple[Table, Table, Array | None, Names]:
    """Return X, y and the weights with matching shapes, and X's names."""
    if (
        type(X) is type(y) is np.ndarray
        and (X.dtype is y.dtype is FLOAT64 or (X.dtype in KINDS and y.dtype in KINDS))
        and X.ndim == 2
        and (y.ndim == 1 or (y.ndim == 2 and y.size))
        and len(X) == len(y)
        and X.size
    ):
        return X, y, None if sample_weight is None else check_weights(sample_weight, len(y)), None
    table, names = check_features(X)
    n = table.shape[0]
    if n < least_rows:
        raise ValueError(
            f"X has {n} rows (shape={table.shape}) while a minimum of {least_rows} is required"
        )
    targets, weights = check_targets(y, n), check_weights(sample_weight, n)
    if targets is not y or weights is not sample_weight:  # An array has no index.
        check_same_order(X=X, y=y, sample_weight=sample_weight)
    return table, targets, weights, names


def matrix_of(table: Table) -> Matrix:
    """Describe a checked table of one or two dimensions to the kernels."""
    return table.matrix if isinstance(table, Columns) else matrix(table)


def rows_of(X: Table, y: Table, weights: Array | None) -> Rows:
    """Describe checked training data to the kernels."""
    return Rows(
        matrix_of(X), matrix_of(y), absent(X.shape[0]) if weights is None else matrix(weights)
    )


def blocks(table: Table) -> Iterator[tuple[int, Array]]:
    step = max(1, _SCAN_VALUES // max(1, int(np.prod(table.shape[1:]))))
    for start in range(0, table.shape[0], step):
        yield start, np.asarray(table[start : start + step])


def check_finite(table: Table, argument: str, names: Names = None, *, signed: bool = True) -> None:
    """Raise an error that names the first NaN or infinity, or negative value unless `signed`."""
    for start, block in blocks(table):
        good = np.isfinite(block) if signed else np.isfinite(block) & (block >= 0)
        if not good.all():
            index = np.unravel_index(np.argmin(good), good.shape)
            value, place = block[index], _place((start + index[0], *index[1:]), names)
            if np.isnan(value):
                raise ValueError(f"{argument} has a missing value (NaN, null or masked) at {place}")
            what = "infinity" if np.isinf(value) else f"a negative value, {value},"
            raise ValueError(f"{argument} has {what} at {place}")


def count_weighted(weights: Array) -> int:
    """Return how many weights are not zero. Finding the least is quicker than counting floats."""
    return len(weights) if weights.min(initial=1) > 0 else int(np.count_nonzero(weights))


def refuse_values(X: Table, y: Table, weights: Array | None, names: Names) -> NoReturn:
    """Raise the error that explains a kernel's `NON_FINITE` or `TOO_FEW_ROWS`."""
    check_finite(X, "X", names)
    check_finite(y, "y")
    if weights is not None:
        check_finite(weights, "sample_weight", signed=False)
        if not weights.any():
            raise ValueError("sample_weight is zero for every row; at least one must be positive")
    raise ValueError(OUT_OF_RANGE)
