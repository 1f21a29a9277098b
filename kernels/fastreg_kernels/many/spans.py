"""Least squares and ridge for members that share no rows: those of a batch, and groups.

Short members of like lengths are summed side by side, one to a lane. Others are summed
`alone`, or `along` their rows. Rows are not screened until some sums show that they need it.
"""

import math
from typing import NamedTuple

from fastreg_kernels.jit import inline, subroutine
from fastreg_kernels.many.alone import (
    alone_space,
    fetch_ordered,
    odd_lanes,
    screen_into,
    start_sums,
    sum_alone,
)
from fastreg_kernels.many.along import sum_along
from fastreg_kernels.many.interleaving import (
    Reader,
    carve_reader,
    is_one_stream,
    read_beside,
    reader_space,
)
from fastreg_kernels.many.lanes import Task, carve_lanes, lanes_space, solve_lanes
from fastreg_kernels.many.members import SLOT, START, STOP, Results, Source, Statuses
from fastreg_kernels.many.scattered import MOST_TOGETHER, sum_scattered
from fastreg_kernels.many.sums import add_block, lane_block_shape, place_origin, sums_shape
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, fill, space
from fastreg_kernels.simd import LANES

# A member's own set-up costs as much as this many rows; side by side, padding may take their place.
_SET_UP_ROWS = 96
# Longer members, in values, do not stay in cache between their prefetch and their turn.
LONGEST_BESIDE = 4096
# The Gram routine takes up to three columns so quickly that this many rows repay its set-up.
_LONGEST_NARROW = 320
# Beyond this many rows, separate columns are read sooner in turn than side by side.
_LONGEST_GATHERED = 200
# After rows that needed screening, so many packs are screened at once.
_WARY_PACKS = 16
# The sums of the scattered members of one pass may take so many values.
_TOGETHER_VALUES = 1 << 18


class Spans(NamedTuple):
    """Which members to fit."""

    bounds: Integers
    """Member m has the rows from bounds[m] to bounds[m + 1]. A stack has no bounds."""
    wanted: int
    """Those with another status, for the first target, are left out."""
    longest: int
    """So are those of more rows."""
    set_up: int
    """A member's solution costs as much as this many rows."""
    together: int
    """So many members are summed `alone` before they are solved: `LANES`, or more if scattered."""


class _Work(NamedTuple):
    sums: Floats
    block: Floats
    pack: Integers
    reader: Reader


@inline
def _sum_beside(source: Source, longest: int, wary: bool, work: _Work) -> None:
    (X, _, w), (sums, block, pack, reader) = source.rows, work
    most = block.shape[1] // LANES - 1
    start_sums(sums)
    for first in range(0, max(longest, 1), most):
        depth, following = min(most, longest - first), pack[STOP, -1] + first * LANES
        read_beside(source, pack, (first, depth), math.nan if wary else 0.0, reader, block)
        if wary:
            screen_into(block, X.d, depth, sums)
        place_origin(block, depth, sums)
        if X.order:
            fetch_ordered(source.rows, following, following + depth * LANES)
        add_block(block, X.d, depth, w.d > 0, first == 0, sums)


@inline
def longest_beside(d: int, t: int) -> int:
    """Return the rows beyond which a member is summed sooner `alone`."""
    return LONGEST_BESIDE // (d + t) if d + t > 3 else _LONGEST_NARROW


@inline
def fill_pack(members: Integers, pack: Integers) -> tuple[int, int]:
    """Fill the pack. Return its longest member's rows, and what all cost alone, also in rows."""
    rows = longest = 0
    for m in range(LANES):
        for part in (START, STOP, SLOT):
            pack[part, m] = members[min(m, len(members) - 1), part]
        length = pack[STOP, m] - pack[START, m]
        rows, longest = rows + (length + _SET_UP_ROWS) * (m < len(members)), max(longest, length)
    return longest, rows


@inline
def _pack_members(source: Source, members: Integers, pack: Integers) -> int:
    """Fill the pack. Return its longest member's rows, or −1 if they are better summed alone."""
    X, (longest, rows) = source.rows.X, fill_pack(members, pack)
    most = longest_beside(X.d, source.rows.y.d)
    if not (X.order or is_one_stream(X)):
        most = min(most, _LONGEST_GATHERED)
    return longest if longest <= min(most, max(rows // LANES, _SET_UP_ROWS)) else -1


@inline
def draw(
    source: Source, spans: Spans, first: int, status: Statuses, table: Integers
) -> tuple[int, int]:
    """List the next members to fit, of those with a `status`. Return the next one, and how many."""
    count = 0
    while first < len(status) and count < len(table):
        start, stop = 0, source.rows.X.n
        if len(spans.bounds):
            start, stop = spans.bounds[first], spans.bounds[first + 1]
        table[count, START], table[count, STOP], table[count, SLOT] = start, stop, first
        count += (status[first] == spans.wanted) & (stop - start <= spans.longest)
        first += 1
    return first, count


@subroutine
def fit_spans(
    source: Source,
    task: Task,
    spans: Spans,
    members: tuple[int, int],
    alone: bool | None,
    along: bool | None,
    results: Results,
    scratch: Floats,
) -> None:
    """Fit a range of members `alone`, `along` their rows, or those that suit being side by side.

    The three are compiled apart, so that a first call seldom waits for more than one.
    """
    d, t, (first, last) = source.rows.X.d, source.rows.y.d, members
    fill(scratch[: lanes_space(d, t) + (d + t + 2) * lane_block_shape(d, t)[1]], 0.0)
    sums, notes, scratch = carve_lanes(source.rows, scratch)
    block, scratch = carve(scratch, lane_block_shape(d, t))
    pack, scratch = carve_integers(scratch, (3, LANES))
    table, scratch = carve_integers(scratch, (LANES if alone is None else spans.together, 3))
    reader, scratch = carve_reader(d, block, scratch)
    owns, scratch = carve(scratch, (spans.together, *sums_shape(d, t)))
    status, wary = results.status[:last, task.first_target], 0
    while first < last:
        after, count = draw(source, spans, first, status, table)
        if not count:
            return
        if along is not None:
            sum_along(source, table[:count], sums)
        elif alone is not None:
            if source.rows.X.order:
                sum_scattered(source, table[:count], block, owns)
            for k in range(0, count, LANES):
                some = table[k : min(k + LANES, count)]
                sum_alone(source, some, block, owns[k:], sums, scratch)
                solve_lanes(sums, notes, t, task, some, results)
            first = after
            continue
        else:
            longest = _pack_members(source, table[:count], pack)
            if longest < 0:
                first = after
                continue
            # A row of weight zero adds nothing to the sums, so it could hide an infinity.
            screened = wary > 0 or source.rows.w.d > 0
            _sum_beside(source, longest, screened, _Work(sums, block, pack, reader))
            if not screened and odd_lanes(sums, d, t) & ((1 << count) - 1):
                wary = _WARY_PACKS
                continue
        solve_lanes(sums, notes, t, task, table[:count], results)
        first, wary = after, wary - 1


def members_together(size: int, d: int, t: int) -> int:
    """Return how many of `size` scattered members to sum in one pass."""
    room = _TOGETHER_VALUES // math.prod(sums_shape(d, t))
    return max(LANES, min(size, room, MOST_TOGETHER))


def spans_space(d: int, t: int, together: int) -> int:
    shapes = lane_block_shape(d, t), (3, LANES), (together, 3), (together, *sums_shape(d, t))
    arrays = sum(space(math.prod(shape)) for shape in shapes)
    return lanes_space(d, t) + arrays + reader_space(d, shapes[0][1]) + alone_space(d, t)
