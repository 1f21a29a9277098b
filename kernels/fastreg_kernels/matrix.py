"""The user's data where it lies: any real dtype, any strides, or one buffer for each column.

A `Matrix` describes the data with a few integers, so every kind of input shares one compiled
signature, and is converted to float64 only a block at a time.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.np.numpy_support import as_dtype
from numpy.typing import NDArray

from fastreg_kernels.jit import in_python, inline
from fastreg_kernels.scratch import Integers
from fastreg_kernels.simd import I64, address, primitive

DTYPES = list(map(np.dtype, ["f8", "f4", "i8", "f2", "i4", "i2", "i1", "u8", "u4", "u2", "u1"]))
KINDS = {dtype: kind for kind, dtype in enumerate(DTYPES)} | {np.dtype(bool): len(DTYPES) - 1}
"""The dtypes that kernels read, and the code of each."""

FLOAT64, FLOAT32, INT64, FLOAT16 = range(4)
COLUMNS = -1
"""The kind of a matrix whose address is that of a (columns, 3) table: address, step and kind."""
PIECES = 1 << 62
"""The step of a column that lies in several buffers. Its address is that of a table of three
columns. Row 0 starts with the number of pieces, and a row follows for each: the row at which it
stops, the address that row 0 would have, and the step."""

Column = NDArray[Any] | list[NDArray[Any]]
"""An array of one dimension, or consecutive pieces of one dtype."""


class _Layout(NamedTuple):
    n: int
    d: int
    address: int
    row_step: int
    column_step: int
    kind: int
    first: int
    order: int


class Matrix(_Layout):
    """n rows of d values. Row i is stored row first + i, or order[first + i] if there is an order.

    One made in Python keeps its memory alive. In compiled code the caller's arguments do that.
    """

    owner: object

    def owning(self, *owner: object) -> Matrix:
        """Keep `owner` alive as long as this."""
        self.owner = owner
        return self


class Rows(NamedTuple):
    """A problem's features (n, d), targets (n, t) and weights (n, 1), or (n, 0) for none."""

    X: Matrix
    y: Matrix
    w: Matrix


MATRIX = types.NamedUniTuple(types.int64, len(Matrix._fields), Matrix)
ROWS = types.NamedUniTuple(MATRIX, len(Rows._fields), Rows)


def _matrix_in_python(array: NDArray[Any]) -> Matrix:
    d, column_step = (array.shape[1], array.strides[1]) if array.ndim == 2 else (1, 0)
    at, kind = address(array), KINDS[array.dtype]
    return Matrix(len(array), d, at, array.strides[0], column_step, kind, 0, 0).owning(array)


@primitive(types.int64)
def _kind_of(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return I64(KINDS[as_dtype(sig.args[0].dtype)])


@in_python(_matrix_in_python)
def matrix(array: NDArray[Any]) -> Matrix:
    """Describe an array of two dimensions, or of one as a single column."""
    d = array.shape[-1] if array.ndim == 2 else 1
    steps = array.strides
    return Matrix(len(array), d, address(array), steps[0], steps[-1], _kind_of(array), 0, 0)


def length_of(column: Column) -> int:
    return sum(map(len, column)) if isinstance(column, list) else len(column)


def matrix_of_columns(columns: Sequence[Column]) -> Matrix:
    """Describe one or more columns of equal length as a matrix, from Python."""
    entries, directories = [], []
    for column in columns:
        if not isinstance(column, list):
            entries += [address(column), column.strides[0], KINDS[column.dtype]]
            continue
        directory, stop = [len(column), 0, 0], 0
        for piece in column:
            step = piece.strides[0]
            directory += [stop + len(piece), address(piece) - stop * step, step]
            stop += len(piece)
        directories.append(np.array(directory, np.int64))
        entries += [address(directories[-1]), PIECES, KINDS[column[0].dtype]]
    table, shape = np.array(entries, np.int64), (length_of(columns[0]), len(columns))
    return Matrix(*shape, address(table), 0, 0, COLUMNS, 0, 0).owning(table, directories, columns)


@inline
def absent(n: int) -> Matrix:
    """Return a matrix with no columns, for rows without weights."""
    return Matrix(n, 0, 0, 0, 0, FLOAT64, 0, 0)


@in_python(lambda new, *owners: new.owning(*owners))
def _derived(new: Matrix, old: Matrix, also: object) -> Matrix:
    return new


@inline
def between(M: Matrix, start: int, stop: int) -> Matrix:
    """Return M[start:stop]."""
    at, first = M.address, M.first + start
    new = Matrix(stop - start, M.d, at, M.row_step, M.column_step, M.kind, first, M.order)
    return _derived(new, M, 0)


@inline
def take(M: Matrix, order: Integers) -> Matrix:
    """Return the stored rows that a contiguous `order` lists: M[order], if M is a whole array."""
    at = address(order)
    return _derived(
        Matrix(len(order), M.d, M.address, M.row_step, M.column_step, M.kind, 0, at), M, order
    )


@inline
def columns_between(M: Matrix, start: int, stop: int) -> Matrix:
    """Return M[:, start:stop]."""
    at = M.address + start * (3 * 8 if M.kind == COLUMNS else M.column_step)
    new = Matrix(M.n, stop - start, at, M.row_step, M.column_step, M.kind, M.first, M.order)
    return _derived(new, M, 0)


@inline
def place_of(rows: Rows, j: int) -> tuple[Matrix, int]:
    """Return the matrix that holds column j of [X y], and which of its columns that is."""
    return (rows.X, j) if j < rows.X.d else (rows.y, j - rows.X.d)


@inline
def rows_between(rows: Rows, start: int, stop: int) -> Rows:
    """Return rows[start:stop]."""
    X, y, w = rows
    return Rows(between(X, start, stop), between(y, start, stop), between(w, start, stop))


@inline
def take_rows(rows: Rows, order: Integers) -> Rows:
    """Return rows[order]; see `take`."""
    return Rows(take(rows.X, order), take(rows.y, order), take(rows.w, order))
