"""The sums of groups whose rows are scattered among each other, in one pass over the stored rows.

Taken in turn, each group would wait for cache lines that hold mostly other groups' rows. Here many
groups advance together, and each adds a block once the pass has brought its rows into the cache.
"""

from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.many.alone import add_across, block_rows, fetch_ordered, start_sums
from fastreg_kernels.many.members import START, STOP, Source
from fastreg_kernels.matrix import Matrix, rows_between
from fastreg_kernels.reading import column, stored_row
from fastreg_kernels.scratch import Floats, Integers, stack_room, view
from fastreg_kernels.simd import touch
from fastreg_kernels.strips import lies_by_rows
from fastreg_kernels.tile import CACHE_LINE

MOST_TOGETHER = 1024
"""With more groups, a block's first rows would have left the cache before its last arrive."""

# The pass advances by so many values at a time, which the second-level cache holds.
_SLAB_VALUES = 1 << 14
# Fetching every line in order pays if the groups have this many rows in each, on average.
_ROWS_A_LINE = 0.4
_NEVER = 1 << 62


@jitable
def _fetch_stored(M: Matrix, start: int, stop: int) -> None:
    """Fetch every line from the start of one stored row to the start of another."""
    by_rows = lies_by_rows(M)
    for j in range(min(M.d, 1) if by_rows else M.d):
        at, step, _ = column(M, j)
        width = max(1, M.d * M.column_step if by_rows else 1)
        if 0 < step < width + CACHE_LINE:
            for byte in range(start * step, stop * step, CACHE_LINE):
                touch(at + byte)


@inline
def _due(X: Matrix, start: int, member: Integers, most: int) -> int:
    """Return the last stored row of the member's block that starts there."""
    stop = member[STOP]
    return stored_row(X, min(start + most, stop) - 1) if start < stop else _NEVER


@inline
def _pays_to_sweep(X: Matrix, members: Integers) -> bool:
    held, row_bytes = 0, min(max(abs(column(X, 0)[1]), 8), CACHE_LINE)
    for m in range(len(members)):
        held += members[m, STOP] - members[m, START]
    return held * CACHE_LINE >= _ROWS_A_LINE * X.n * row_bytes


@jitable
def sum_scattered(source: Source, members: Integers, block: Floats, sums: Floats) -> None:
    """Fill sums[m] by `add_across` for each member m, whose stored rows rise."""
    starts = view(0, stack_room(MOST_TOGETHER), (MOST_TOGETHER,))
    dues = view(0, stack_room(MOST_TOGETHER), (MOST_TOGETHER,))
    rows, most, horizon, last = source.rows, block_rows(block), 0, 0
    for m in range(len(members)):
        start_sums(sums[m])
        starts[m], dues[m] = members[m, START], _due(rows.X, members[m, START], members[m], most)
        last = max(last, stored_row(rows.X, members[m, STOP] - 1))
    sweeps, slab = _pays_to_sweep(rows.X, members), 1 + _SLAB_VALUES // (rows.X.d + rows.y.d)
    while horizon <= last:
        passed, horizon = horizon, horizon + slab if sweeps else last + 1
        for M in rows:
            _fetch_stored(M, passed, min(horizon, last) if sweeps else 0)
        for m in range(len(members)):
            while dues[m] < horizon:
                own = rows_between(rows, members[m, START], members[m, STOP])
                done, starts[m] = starts[m] - members[m, START], starts[m] + most
                if not sweeps:
                    fetch_ordered(own, done + most, done + 2 * most)
                add_across(own, done, rows.w.d > 0, block, sums[m])
                dues[m] = _due(rows.X, starts[m], members[m], most)
