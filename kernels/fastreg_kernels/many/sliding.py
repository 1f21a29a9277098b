"""Least squares and ridge over windows, at a cost for each row that ignores the window's length.

No row is ever subtracted, so one that has left the window leaves no trace. A *pivot* cuts the
window in two. The rows after it are added as they come. The rows before it were summed backwards
from it, so that there is a state for every start; when the start reaches the pivot, the pivot moves
to the window's end. To bound the memory, those states are kept for one *chunk* of rows at a time,
and a checkpoint for each chunk holds the rows from there to the pivot:

    start     chunk's end        pivot                            stop
      |  front  |   checkpoint     |   settled         |   recent   |
                |               middle                 |

`recent` moves into `settled` every so often, so that long sums are taken in blocks.
"""

import math
from typing import NamedTuple

from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.many.lanes import Task, carve_lanes, lanes_space, solve_lanes
from fastreg_kernels.many.members import START, STOP, Results, Source
from fastreg_kernels.many.screening import FLAWS, WEIGHTS, block_shape, read_screened
from fastreg_kernels.many.states import COUNT, END, FLAW, HIGH, TALLY, WEIGHT, join, state_shape
from fastreg_kernels.many.windows import fade
from fastreg_kernels.matrix import Rows
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, fill, space
from fastreg_kernels.simd import LANES, address, first_lanes, select, store
from fastreg_kernels.tile import transposed

# The states of a chunk should stay in the second-level cache.
_CHUNK_VALUES = 1 << 16
_MOST_RECENT = 1024

# The places in `cursor`, and in `sums`.
_PIVOT, _CHUNK_END, _CHUNK, _ADDED, _SETTLED_TO, _HAS_MIDDLE, _CURSORS = range(7)
_RECENT, _SETTLED, _MIDDLE, _SUMS = range(4)


class Plan(NamedTuple):
    reach: int
    """The most rows before the pivot."""
    chunk: int


class _Stream(NamedTuple):
    cursor: Integers
    sums: Floats
    fronts: Floats
    """fronts[k] is the state of the chunk's last k rows."""
    checkpoints: Floats
    singles: Floats
    """A block of rows, each as a state."""
    block: Floats
    gap: Floats


def plan_windows(rows: Rows, reach: int) -> Plan:
    """Plan for windows that lose rows while they hold up to `reach`; 1 if they only expand."""
    fitting = _CHUNK_VALUES // math.prod(state_shape(rows.X.d, rows.y.d))
    return Plan(reach, min(reach, max(math.isqrt(reach), min(fitting, _MOST_RECENT))))


def sliding_space(rows: Rows, plan: Plan) -> int:
    height, width = state_shape(rows.X.d, rows.y.d)
    states = _SUMS + plan.chunk + 1 + plan.reach // plan.chunk + 1
    blocks = (width + 2) * BLOCK + (2 * BLOCK + 1) * width
    return lanes_space(rows.X.d, rows.y.d) + space(_CURSORS) + states * height * width + 2 * blocks


@inline
def _carve_stream(rows: Rows, plan: Plan, scratch: Floats) -> tuple[_Stream, Floats]:
    """Return the stream, and a second block of single rows."""
    height, width = state_shape(rows.X.d, rows.y.d)
    cursor, scratch = carve_integers(scratch, (_CURSORS,))
    sums, scratch = carve(scratch, (_SUMS, height, width))
    fronts, scratch = carve(scratch, (plan.chunk + 1, height, width))
    checkpoints, scratch = carve(scratch, (plan.reach // plan.chunk + 1, height, width))
    singles, scratch = carve(scratch, (BLOCK, 2, width))
    arrivals, scratch = carve(scratch, (BLOCK, 2, width))
    block = carve(scratch, block_shape(rows))[0]
    gap = carve(scratch[(width + 2) * BLOCK :], (width,))[0]
    return _Stream(cursor, sums, fronts, checkpoints, singles, block, gap), arrivals


@jitable
def _read_singles(rows: Rows, start: int, count: int, block: Floats, singles: Floats) -> None:
    """Fill singles[:count] with the states of the rows from `start` on."""
    columns = len(block) - 2
    read_screened(rows, start, count, block)
    for i in range(0, count, LANES):
        for j in range(0, columns, LANES):
            lines = transposed(address(block, (j, i)), block.strides[0])
            for k in range(LANES):
                used = first_lanes(columns - j if block[WEIGHTS, i + k] > 0.0 else 0)
                store(singles, (i + k, HIGH, j), select(used, lines[k], 0.0))
    for i in range(count):
        tally, weight = singles[i, TALLY], block[WEIGHTS, i]
        tally[WEIGHT], tally[COUNT] = weight, weight > 0.0
        tally[FLAW], tally[END] = block[FLAWS, i], start + i + 1


@inline
def _fades(source: Source, A: Floats, B: Floats) -> tuple[float, float]:
    """Return the factors that bring two states to the time of the later one."""
    if source.half_life == math.inf:
        return 1.0, 1.0
    a, b = int(A[TALLY, END]), int(B[TALLY, END])
    left = fade(source.times, source.half_life, min(a, b) - 1, max(a, b) - 1) if a and b else 1.0
    return (left, 1.0) if a < b else (1.0, left)


@jitable
def _merge(source: Source, out: Floats, A: Floats, B: Floats, gap: Floats) -> None:
    join(out, A, B, _fades(source, A, B), False, gap)


@jitable
def _load_chunk(source: Source, stream: _Stream, start: int, stop: int) -> None:
    """Fill the fronts of the rows from `start` to `stop`."""
    fronts, singles = stream.fronts, stream.singles
    for end in range(stop, start, -BLOCK):
        count = min(BLOCK, end - start)
        _read_singles(source.rows, end - count, count, stream.block, singles)
        for i in range(count):
            before, row = fronts[stop - end + i], singles[count - 1 - i]
            join(
                fronts[stop - end + i + 1],
                before,
                row,
                _fades(source, before, row),
                True,
                stream.gap,
            )


@jitable
def _renew_middle(source: Source, stream: _Stream) -> None:
    cursor, sums = stream.cursor, stream.sums
    cursor[_HAS_MIDDLE] = cursor[_CHUNK] > 0 or cursor[_SETTLED_TO] > cursor[_PIVOT]
    if cursor[_HAS_MIDDLE]:
        _merge(
            source, sums[_MIDDLE], stream.checkpoints[cursor[_CHUNK]], sums[_SETTLED], stream.gap
        )


@jitable
def _advance_start(source: Source, plan: Plan, stream: _Stream, start: int, stop: int) -> None:
    """Load the chunk that holds row `start`, after moving the pivot if that has been reached."""
    cursor, checkpoints = stream.cursor, stream.checkpoints
    moved = start >= cursor[_PIVOT]
    if moved:
        cursor[_PIVOT] = cursor[_ADDED] = cursor[_SETTLED_TO] = min(stop, start + plan.reach)
        fill(stream.sums[:_MIDDLE], 0.0)
    last = (cursor[_PIVOT] - 1 - start) // plan.chunk
    for c in range(0 if moved else last, last + 1):
        end = cursor[_PIVOT] - c * plan.chunk
        _load_chunk(source, stream, max(start, end - plan.chunk), end)
        if c < last:
            _merge(
                source, checkpoints[c + 1], checkpoints[c], stream.fronts[plan.chunk], stream.gap
            )
        cursor[_CHUNK], cursor[_CHUNK_END] = c, end
    _renew_middle(source, stream)


@jitable
def _settle(source: Source, stream: _Stream) -> None:
    sums = stream.sums
    _merge(source, sums[_SETTLED], sums[_SETTLED], sums[_RECENT], stream.gap)
    fill(sums[_RECENT], 0.0)
    stream.cursor[_SETTLED_TO] = stream.cursor[_ADDED]
    _renew_middle(source, stream)


@kernel
def fit_windows(
    source: Source, task: Task, plan: Plan, table: Integers, results: Results, scratch: Floats
) -> None:
    """Fit the windows of `table`, whose starts and stops never go back.

    The scratch must start out as zeros. With the same scratch, a later table carries on from this.
    """
    rows = source.rows
    lanes, scratch = carve_lanes(rows, scratch)
    stream, arrivals = _carve_stream(rows, plan, scratch)
    cursor, recent, gap = stream.cursor, stream.sums[_RECENT], stream.gap
    read_from = -BLOCK
    for m in range(len(table)):
        start, stop = table[m, START], table[m, STOP]
        if start >= cursor[_CHUNK_END]:
            _advance_start(source, plan, stream, start, stop)
        for i in range(cursor[_ADDED], stop):
            if i >= read_from + BLOCK:
                read_from = i
                _read_singles(rows, i, min(BLOCK, rows.X.n - i), stream.block, arrivals)
            row = arrivals[i - read_from]
            join(recent, recent, row, _fades(source, recent, row), True, gap)
            cursor[_ADDED] = i + 1
            if i - cursor[_SETTLED_TO] >= _MOST_RECENT:
                _settle(source, stream)
        state, older = lanes.states[m % LANES], stream.fronts[cursor[_CHUNK_END] - start]
        for k in range(1 + cursor[_HAS_MIDDLE]):
            newer = stream.sums[_MIDDLE] if k else recent
            join(state, older, newer, _fades(source, older, newer), False, gap)
            older = state
        if m % LANES == LANES - 1 or m == len(table) - 1:
            solve_lanes(lanes, rows.y.d, task, table[m - m % LANES : m + 1], results)
