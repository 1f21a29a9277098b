"""Reading wide data: in groups of rows or columns side by side, and in strips for threads."""

from typing import Any

from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.matrix import COLUMNS, Matrix
from fastreg_kernels.reading import is_dense, read_column, stored_row
from fastreg_kernels.scratch import Floats
from fastreg_kernels.threads import crew_part_count
from fastreg_kernels.tile import CACHE_LINE

GROUP = 8
"""The rows or columns that are read side by side: memory serves several streams faster than one."""
NOWHERE = (0,) * GROUP
VALUE_NANOSECONDS = 0.15
"""The rough cost of a value in a pass. A part's own sums cost about two lines more."""

_MOST_PARTS = 16
# A strip's share of a few vectors stays in cache while the rows go by.
_STRIP = 2048
# Nearly a page of memory.
_SHORT_BYTES = 3600


@inline
def has_dense_rows(X: Matrix) -> bool:
    return is_dense(X.kind, X.column_step)


@inline
def lies_by_rows(X: Matrix) -> bool:
    """Tell whether X is better read along its rows than down its columns."""
    return has_dense_rows(X) or (X.kind != COLUMNS and abs(X.column_step) <= abs(X.row_step))


@inline
def has_short_rows(X: Matrix) -> bool:
    """Tell whether rows follow each other, several to a page.

    Read side by side, they defeat the processor's prefetching, and are best fetched as one run.
    """
    return not X.order and 0 < X.row_step < min(_SHORT_BYTES, X.d * X.column_step + CACHE_LINE)


@inline
def row_address(X: Matrix, i: int) -> int:
    return X.address + stored_row(X, i) * X.row_step


@inline
def read_row(X: Matrix, i: int, out: Floats) -> None:
    """out[:d] = X[i], then zeros up to a whole vector, for an X that `lies_by_rows`."""
    read_column(Matrix(X.d, 1, row_address(X, i), X.column_step, 0, X.kind, 0, 0), 0, 0, X.d, out)


@inline
def pushed(values: tuple, last: Any) -> tuple:
    """Drop a tuple's first value and append one. Unlike an array, a tuple stays in registers."""
    return (*values[1:], last)


@inline
def turned(values: tuple) -> tuple:
    """Move a tuple's first value to its end. A loop that indexes a tuple may not be unrolled."""
    return pushed(values, values[0])


@inline
def group_of_rows(X: Matrix, i: int, stop: int) -> tuple[int, ...]:
    """Return the addresses of rows i …; the last before `stop` stands in for any beyond it."""
    rows = NOWHERE
    for k in range(GROUP):
        rows = pushed(rows, row_address(X, min(i + k, stop - 1)))
    return rows


@jitable
def part_count(n: int, d: int) -> int:
    """Return into how many parts to cut n lines of d values: few, as each has a sum of its own."""
    line = d * VALUE_NANOSECONDS
    return min(crew_part_count(n // GROUP, n * line, 2.0 * line), _MOST_PARTS)


@jitable
def strip_count(n: int, d: int) -> int:
    """Return into how many strips of columns to cut (n, d)."""
    count = part_count(d, n)
    return count * (1 + d // (count * _STRIP))


@inline
def bounds(n: int, part: int, count: int) -> tuple[int, int]:
    """Return where a part of n lines starts and stops, between groups."""
    groups = (n + GROUP - 1) // GROUP
    return groups * part // count * GROUP, min(n, groups * (part + 1) // count * GROUP)
