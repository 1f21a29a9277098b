"""Rows in working units: a block at a time, or copied to a table.

Both have a row of their own for each column of [X y w].
"""

from fastreg_kernels.crew import crew_size, shared
from fastreg_kernels.gram import ORIGIN, SCALE, pitch
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.matrix import Rows, columns_between, matrix, take
from fastreg_kernels.reading import BLOCK, is_dense, read_block, read_column, stored_row
from fastreg_kernels.scratch import (
    Floats,
    Integers,
    space,
    stack_room,
    view,
)
from fastreg_kernels.simd import (
    LANES,
    Vector,
    address,
    first_lanes,
    fma,
    load,
    prefetch,
    select,
    splat,
    store,
)
from fastreg_kernels.tile import CACHE_LINE

# A pass over this many values takes about ten microseconds.
_SHARED_VALUES = 30_000
# Scattered rows are asked for a block ahead of their use, as far as that fits the nearest cache.
_PREFETCHED_BYTES = 256


@inline
def block_shape(d: int) -> tuple[int, int]:
    return d + 2, BLOCK + LANES  # The spare vector spreads a column over the cache.


@inline
def block_space(d: int) -> int:
    return space((d + 2) * (BLOCK + LANES))


@kernel
def read_working(rows: Rows, frame: Floats, start: int, count: int, block: Floats) -> None:
    """block[j, :count] = column j of [X y w][start:] in working units.

    Rows of zero weight, which may be wild, become zeros; so does the rest of the last vector.
    """
    d = rows.X.d
    read_block(rows.X, start, count, block)
    read_column(rows.y, 0, start, count, block[d])
    if rows.w.d:
        read_column(rows.w, 0, start, count, block[d + 1])
    for i in range(0, count, LANES):
        w = load(block, (d + 1, i)) if rows.w.d else select(first_lanes(count - i), splat(1.0), 0.0)
        w *= frame[SCALE, d + 1]
        store(block, (d + 1, i), w)
        for j in range(d + 1):
            value = fma(load(block, (j, i)), frame[SCALE, j], -frame[ORIGIN, j])
            store(block, (j, i), select(w > 0.0, value, 0.0))


@inline
def residuals_at(block: Floats, i: int, plane: Floats) -> Vector:
    """Return the residuals of a vector of the block's rows, from row i on."""
    d = len(plane) - 1
    r = load(block, (d, i)) - plane[0]
    for j in range(d):
        r = fma(load(block, (j, i)), -plane[1 + j], r)
    return r


@inline
def table_shape(m: int, d: int) -> tuple[int, int]:
    return d + 2, pitch(m)


@inline
def table_space(m: int, d: int) -> int:
    return space((d + 2) * (m + 2 * LANES))


@inline
def seats_for(values: int) -> int:
    """Return how many threads to give a pass over that many values that merges nothing."""
    return crew_size() if values > _SHARED_VALUES else 1


@inline
def block_range(n: int, k: int, parts: int) -> tuple[int, int]:
    """Return where part k of n rows starts and stops, between blocks."""
    blocks = (n + BLOCK - 1) // BLOCK
    return blocks * k // parts * BLOCK, min(n, blocks * (k + 1) // parts * BLOCK)


@jitable
def _gather_part(
    k: int, seat: int, rows: Rows, frame: Floats, picks: Integers, table: Floats, parts: int
) -> None:
    stored, X = view(0, stack_room(3 * BLOCK), (3, BLOCK)), rows.X
    first, stop = block_range(len(picks), k, parts)
    picked = Rows(take(X, stored[0]), take(rows.y, stored[1]), take(rows.w, stored[2]))
    length = X.d * X.column_step if is_dense(X.kind, X.column_step) else 0
    for start in range(first, stop, BLOCK):
        count = min(BLOCK, len(picks) - start)
        for i in range(count):
            row = picks[start + i]
            stored[0, i], stored[1, i] = stored_row(X, row), stored_row(rows.y, row)
            stored[2, i] = stored_row(rows.w, row)
            for byte in range(0, min(length, _PREFETCHED_BYTES), CACHE_LINE):
                prefetch(X.address + stored[0, i] * X.row_step + byte)
        read_working(picked, frame, 0, count, view(0.0, address(table, (0, start)), table.shape))


_gather_parts = shared(_gather_part)


@kernel
def gather(rows: Rows, frame: Floats, picks: Integers, table: Floats) -> None:
    """table[:, k] = [X y w][picks[k]] in working units."""
    parts = seats_for(table.size)
    _gather_parts(parts, parts, rows, frame, picks, table, parts)


@inline
def rows_of_table(table: Floats, m: int) -> Rows:
    """Return the first m rows that a table holds."""
    M, d = matrix(table.T[:m]), len(table) - 2
    return Rows(
        columns_between(M, 0, d), columns_between(M, d, d + 1), columns_between(M, d + 1, d + 2)
    )
