"""Least squares and ridge for members that share no rows: those of a batch, and groups.

Each member's sums are taken with a row in each lane, so members of any lengths mix freely. The sums
are (d + 2, ·, LANES): the products of the shifted, weighted columns Z, then `_LINEAR` (Σ √w·z) and
`_SQUARED` (Σ z²).
"""

import math

from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.many.lane_tile import SIDE, lane_tile, whole_tiles
from fastreg_kernels.many.lanes import Task, carve_lanes, lanes_space, solve_lanes
from fastreg_kernels.many.members import SLOT, START, STOP, Results, Source, member_rows
from fastreg_kernels.many.screening import FLAWS, SOUND, WEIGHTS, block_shape, read_screened
from fastreg_kernels.many.states import COUNT, DEPTH, FLAW, HEAD, HIGH, LOW, SQUARES, TALLY, WEIGHT
from fastreg_kernels.matrix import Matrix, Rows
from fastreg_kernels.reading import BLOCK, stored_row
from fastreg_kernels.scratch import Floats, Integers, carve, padded, space
from fastreg_kernels.simd import (
    LANES,
    Vector,
    address,
    bits,
    fma,
    lane,
    load,
    prefetch,
    select,
    splat,
    sqrt,
    store,
    total,
)
from fastreg_kernels.tile import CACHE_LINE, VECTOR_BYTES, transposed

_LINEAR, _SQUARED = -2, -1
# Sums in lanes and in blocks round as this many times fewer terms in turn would.
_TERMS_PER_ROUNDING = 576.0
# Rows in a given order are fetched from memory this far ahead.
_AHEAD_ROWS = 64


@inline
def _sums_shape(d: int, t: int) -> tuple[int, int, int]:
    return whole_tiles(d) + 2, space(whole_tiles(d + t)) + 1, LANES


@inline
def _panel_shape(d: int, t: int) -> tuple[int, int]:
    # One spare vector keeps the columns from competing for the same cache sets.
    return whole_tiles(d + t), BLOCK + LANES


@inline
def _fetch_ahead(M: Matrix, start: int, stop: int) -> None:
    """Prefetch rows that the processor cannot foresee."""
    for i in range(start, min(stop, M.n) if M.order and M.d else start):
        at = M.address + stored_row(M, i) * M.row_step
        prefetch(at)
        prefetch(at + min((M.d - 1) * M.column_step, CACHE_LINE))


@inline
def _place_origin(block: Floats, count: int, origin: Floats) -> bool:
    """Take the first row that counts, if there is one: a constant column then shifts to zero."""
    for i in range(count):
        if block[WEIGHTS, i] > 0.0:
            for j in range(len(block) - 2):
                origin[j] = block[j, i]
            return True
    return False


@inline
def _add_block(
    block: Floats, count: int, origin: Floats, fresh: bool, panel: Floats, sums: Floats
) -> None:
    """Add a block, whose `WEIGHTS` hold their roots, to the sums; or start them, if `fresh`."""
    columns, last = len(block) - 2, len(sums)
    for j in range(columns):
        linear, squared, shift = splat(0.0), splat(0.0), origin[j]
        for i in range(0, count, LANES):
            root = load(block, (columns, i))
            z = select(root > 0.0, (load(block, (j, i)) - shift) * root, 0.0)
            store(panel, (j, i), z)
            linear, squared = fma(z, root, linear), fma(z, z, squared)
        for row, value in ((last + _LINEAR, linear), (last + _SQUARED, squared)):
            store(sums, (row, j, 0), value if fresh else value + load(sums, (row, j, 0)))
    steps, depth = (VECTOR_BYTES, panel.strides[0]), padded(count) // LANES
    for i in range(0, last - 2, SIDE):
        for j in range(i, columns, SIDE):
            c = address(sums, (i, j, 0)), sums.strides[0]
            lane_tile(c, address(panel, (i, 0)), address(panel, (j, 0)), steps, depth, 1.0, fresh)


@inline
def _totals(sums: Floats, i: int, j: int) -> Vector:
    """Return the totals over the lanes of sums[i, j : j + LANES]."""
    parts = transposed(address(sums, (i, j, 0)), VECTOR_BYTES)
    value = parts[0]
    for k in range(1, LANES):
        value += parts[k]
    return value


@inline
def _centre(sums: Floats, columns: int, state: Floats) -> None:
    weight, last = state[TALLY, WEIGHT], len(sums)
    for j in range(0, columns, LANES):
        linear = _totals(sums, last + _LINEAR, j)
        offset = linear * (1.0 / weight if weight > 0.0 else 0.0)
        store(state, (LOW, j), offset)
        store(state, (SQUARES, j), fma(-offset, linear, _totals(sums, last + _SQUARED, j)))
        for i in range(min(j + LANES, len(state) - HEAD)):
            store(state, (HEAD + i, j), fma(-state[LOW, i], linear, _totals(sums, i, j)))


@jitable
def _measure(rows: Rows, block: Floats, panel: Floats, sums: Floats, state: Floats) -> None:
    """Fill the state of a member's rows."""
    n, last, placed = rows.X.n, len(block), False
    weights = counts = splat(0.0)
    flaws = splat(SOUND)
    for start in range(0, max(n, 1), BLOCK):
        count = min(BLOCK, n - start)
        read_screened(rows, start, count, block)
        placed = placed or _place_origin(block, count, state[HIGH])
        block_weights = splat(0.0)
        for i in range(0, count, LANES):
            weight, flaw = load(block, (last + WEIGHTS, i)), load(block, (last + FLAWS, i))
            block_weights += weight
            counts += select(weight > 0.0, splat(1.0), 0.0)
            flaws = select(flaw > flaws, flaw, flaws)
            if rows.w.d:
                store(block, (last + WEIGHTS, i), sqrt(weight))
        weights += block_weights
        _add_block(block, count, state[HIGH], start == 0, panel, sums)
    state[TALLY, WEIGHT], state[TALLY, COUNT] = total(weights), total(counts)
    state[TALLY, DEPTH], state[TALLY, FLAW] = n / _TERMS_PER_ROUNDING, SOUND
    for k in range(LANES if bits(flaws > SOUND) else 0):
        state[TALLY, FLAW] = max(state[TALLY, FLAW], lane(flaws, k))
    _centre(sums, last - 2, state)


@kernel
def fit_spans(
    source: Source, task: Task, table: Integers, results: Results, scratch: Floats
) -> None:
    """Fit the members of `table`. The scratch must start out as zeros."""
    d, t = source.rows.X.d, source.rows.y.d
    lanes, scratch = carve_lanes(source.rows, scratch)
    block, scratch = carve(scratch, block_shape(source.rows))
    panel, scratch = carve(scratch, _panel_shape(d, t))
    sums, scratch = carve(scratch, _sums_shape(d, t))
    for first in range(0, len(table), LANES):
        members = table[first : first + LANES]
        for m in range(len(members)):
            start, stop = members[m, START], members[m, STOP]
            for M in source.rows:
                _fetch_ahead(M, stop, stop + min(stop - start, _AHEAD_ROWS))
            rows = member_rows(source, start, stop, members[m, SLOT])
            _measure(rows, block, panel, sums, lanes.states[m])
        solve_lanes(lanes, t, task, members, results)


def spans_space(rows: Rows) -> int:
    d, t = rows.X.d, rows.y.d
    shapes = block_shape(rows), _panel_shape(d, t), _sums_shape(d, t)
    return lanes_space(d, t) + sum(space(math.prod(shape)) for shape in shapes)
