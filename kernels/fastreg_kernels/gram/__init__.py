"""The Gram routine: cross-products of shifted, weighted rows, in one read of the data.

With Z = √w · ([X y] · scale − origin), it gives the upper triangle of XᵀZ and the sums of each
column, a block of rows at a time. `layout` describes the arrays.
"""

from fastreg_kernels.gram.columns import add_by_columns, columns_space
from fastreg_kernels.gram.layout import (
    ORIGIN,
    SCALE,
    SUM_OF_WEIGHTS,
    SUMS,
    SUMS_OF_SQUARES,
    WEIGHT_SCALE,
    pitch,
    read_root_weights,
    sums_shape,
)
from fastreg_kernels.gram.panel import add_by_panels, panel_space
from fastreg_kernels.gram.streaming import column_sums
from fastreg_kernels.jit import jitable, kernel
from fastreg_kernels.matrix import Rows
from fastreg_kernels.passes import add, pass_parts, row_pass
from fastreg_kernels.reading import is_dense
from fastreg_kernels.scratch import Floats, fill, space

__all__ = [
    "ORIGIN",
    "SCALE",
    "SUMS",
    "SUMS_OF_SQUARES",
    "SUM_OF_WEIGHTS",
    "WEIGHT_SCALE",
    "column_sums",
    "gram",
    "gram_nanoseconds",
    "gram_parts",
    "gram_space",
    "pitch",
    "read_root_weights",
    "sums_shape",
]

# Up to this many columns, dot products win if they spare a transpose.
_FEW_COLUMNS = 14


@kernel
def _gram_part(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    X = rows.X
    fill(sums, 0.0)
    if X.d + rows.y.d <= _FEW_COLUMNS and (X.d == 1 or not is_dense(X.kind, X.column_step)):
        add_by_columns(rows, frame, sums, scratch)
    else:
        add_by_panels(rows, frame, sums, scratch)


@jitable
def _part_space(n: int, d: int, t: int) -> int:
    return max(panel_space(n, d, t), columns_space(n, min(d + t, _FEW_COLUMNS)))


@jitable
def gram_nanoseconds(d: int, t: int) -> float:
    """Return the rough cost of one row."""
    return 1.2 + (d + t) * (0.23 + 0.007 * d)


def gram_parts(n: int, d: int, t: int) -> int:
    """Return into how many parts the routine splits n rows."""
    height, width = sums_shape(d, d + t)
    return pass_parts(n, gram_nanoseconds(d, t), height * width)


gram = row_pass(_gram_part, add, gram_nanoseconds, _part_space)
"""``gram(rows, frame, sums, scratch)``: overwrite `sums` with those of the rows."""


@jitable
def gram_space(n: int, d: int, t: int, products: int) -> int:
    height, width = sums_shape(products, d + t)
    return space(height * width) + (_part_space(n, d, t) if products else 0)
