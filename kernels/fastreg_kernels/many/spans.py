"""Least squares and ridge for members that share no rows: those of a batch, and groups.

Short members of like lengths are summed side by side, one to a lane. Others are summed in turn,
with a row in each lane. Rows are not screened until some sums show that they need it.
"""

import math
from typing import NamedTuple

from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.many.interleaving import (
    STREAMED_LANES,
    Reader,
    carve_reader,
    is_one_stream,
    read_beside,
    reader_space,
)
from fastreg_kernels.many.lanes import Task, carve_lanes, lanes_space, solve_lanes
from fastreg_kernels.many.members import SLOT, START, STOP, Results, Source, Statuses, member_rows
from fastreg_kernels.many.screening import WEIGHTS, read_rows, screen
from fastreg_kernels.many.sums import (
    COUNT,
    DEPTH,
    FLAW,
    HEAD,
    LINEAR,
    ORIGIN,
    SQUARES,
    TALLY,
    WEIGHT,
    add_block,
    get,
    lane_block_shape,
    larger,
    place_origin,
    put,
    sums_shape,
)
from fastreg_kernels.matrix import Matrix, Rows
from fastreg_kernels.reading import stored_row
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, padded, space
from fastreg_kernels.simd import LANES, bits, first_lanes, lane, prefetch, splat, total
from fastreg_kernels.tile import CACHE_LINE

# A member's own set-up costs as much as this many rows; side by side, padding may take their place.
_SET_UP_ROWS = 96
# Longer members, in values, do not stay in cache between their prefetch and their turn.
_LONGEST_BESIDE = 4096
# After rows that needed screening, so many packs are screened at once.
_WARY_PACKS = 16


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


class _Work(NamedTuple):
    sums: Floats
    own_sums: Floats
    """Of one member, with a row in each lane."""
    block: Floats
    pack: Integers
    reader: Reader


@inline
def _ahead(X: Matrix, shift: int, start: int, count: int) -> tuple[int, int]:
    """Return the memory of `count` rows from `start` on, if tiles can prefetch it."""
    at = X.address + shift + (X.first + start) * X.row_step
    return at, at + (count * X.row_step if is_one_stream(X) else 0)


@jitable
def _fetch_ordered(rows: Rows, start: int, stop: int) -> None:
    """Prefetch rows that the processor cannot foresee."""
    for M in rows:
        for i in range(start, min(stop, M.n) if M.d else start):
            at = M.address + stored_row(M, i) * M.row_step
            prefetch(at)
            prefetch(at + min((M.d - 1) * M.column_step, CACHE_LINE))


@inline
def _start_sums(sums: Floats) -> None:
    for tally in (WEIGHT, COUNT, FLAW, DEPTH):
        put(sums, TALLY, tally, splat(0.0))


@jitable
def _screen_into(block: Floats, d: int, depth: int, sums: Floats) -> None:
    screen(block, d, depth * LANES)
    flaw = get(sums, TALLY, FLAW)
    for r in range(depth):
        flaw = larger(get(block, len(block) - 1, r), flaw)
    put(sums, TALLY, FLAW, flaw)


@inline
def _sum_beside(source: Source, longest: int, wary: bool, work: _Work) -> None:
    (X, _, w), steps, (sums, _, block, pack, reader) = source.rows, source.steps, work
    most = block.shape[1] // LANES - 1
    _start_sums(sums)
    for first in range(0, max(longest, 1), most):
        depth = min(most, longest - first)
        start, count = pack[STOP, -1] + first * LANES, depth * LANES
        at, end = _ahead(X, pack[SLOT, -1] * steps[0], start, count)
        run = first, depth, at if at < end else 0
        read_beside(source, pack, run, math.nan if wary else 0.0, reader, block)
        if wary:
            _screen_into(block, X.d, depth, sums)
        place_origin(block, depth, sums)
        ahead = at + (end - at) // LANES * STREAMED_LANES, end
        if X.order:
            _fetch_ordered(source.rows, start, start + count)
        add_block(block, X.d, depth, w.d > 0, first == 0, ahead, sums)


@inline
def _take_first_row(block: Floats, count: int, sums: Floats) -> bool:
    """Shift every lane by the first row that counts, if there is one."""
    for i in range(count):
        if block[WEIGHTS, i] > 0.0:
            for j in range(len(block) - 2):
                put(sums, ORIGIN, j, splat(block[j, i]))
            return True
    return False


@jitable
def _gather_lanes(own: Floats, d: int, t: int, m: int, sums: Floats) -> None:
    """Put the total of one member's lanes in lane m of the sums."""
    for tally in (WEIGHT, COUNT):
        sums[TALLY, tally * LANES + m] = total(get(own, TALLY, tally))
    for tally in (FLAW, DEPTH):
        largest = 0.0
        for k in range(LANES):
            largest = max(largest, lane(get(own, TALLY, tally), k))
        sums[TALLY, tally * LANES + m] = largest
    for j in range(d + t):
        sums[ORIGIN, j * LANES + m] = own[ORIGIN, j * LANES]
    for i in range(LINEAR, HEAD + d):
        for j in range(d if i < HEAD else i - HEAD, d + t + 1):
            sums[i, j * LANES + m] = total(get(own, i, j))


@jitable
def _sum_alone(rows: Rows, wary: bool, block: Floats, own: Floats) -> None:
    X, most, placed = rows.X, block.shape[1] - LANES, False
    _start_sums(own)
    for start in range(0, max(X.n, 1), most):
        count = min(most, X.n - start)
        depth = padded(count) // LANES
        read_rows(rows, start, count, block)
        if wary:
            _screen_into(block, X.d, depth, own)
        placed = placed or _take_first_row(block, count, own)
        if X.order:
            _fetch_ordered(rows, start + count, start + count + most)
        ahead = _ahead(X, 0, start + count, most)
        add_block(block, X.d, depth, rows.w.d > 0, start == 0, ahead, own)


@inline
def _look_plain(sums: Floats, d: int, t: int, members: int) -> bool:
    """Tell whether the sums prove that screening would find nothing that matters."""
    odd = first_lanes(0)
    for j in range(d + t):
        squares = get(sums, HEAD + j if j < d else SQUARES, j)
        odd = odd | ~((squares > 0.0) & (squares < math.inf))
    return bits(odd & first_lanes(members)) == 0


@inline
def _sum_members(source: Source, members: Integers, wary: bool, work: _Work) -> None:
    d, t, pack, rows, longest = source.rows.X.d, source.rows.y.d, work.pack, 0, 0
    for m in range(LANES):
        for part in (START, STOP, SLOT):
            pack[part, m] = members[min(m, len(members) - 1), part]
        length = pack[STOP, m] - pack[START, m]
        rows, longest = rows + (length + _SET_UP_ROWS) * (m < len(members)), max(longest, length)
    if longest * LANES <= rows and longest * (d + t) <= _LONGEST_BESIDE:
        _sum_beside(source, longest, wary, work)
        return
    for m in range(len(members)):
        own = member_rows(source, pack[START, m], pack[STOP, m], pack[SLOT, m])
        _sum_alone(own, wary, work.block, work.own_sums)
        _gather_lanes(work.own_sums, d, t, m, work.sums)


@inline
def _draw(
    source: Source, spans: Spans, first: int, status: Statuses, table: Integers
) -> tuple[int, int]:
    """List the next members to fit, of those with a `status`. Return the next one, and how many."""
    count = 0
    while first < len(status) and count < LANES:
        start, stop = 0, source.rows.X.n
        if len(spans.bounds):
            start, stop = spans.bounds[first], spans.bounds[first + 1]
        table[count, START], table[count, STOP], table[count, SLOT] = start, stop, first
        count += (status[first] == spans.wanted) & (stop - start <= spans.longest)
        first += 1
    return first, count


@kernel
def fit_spans(
    source: Source,
    task: Task,
    spans: Spans,
    members: tuple[int, int],
    results: Results,
    scratch: Floats,
) -> None:
    """Fit a range of members. The scratch must start out as zeros."""
    d, t, (first, last) = source.rows.X.d, source.rows.y.d, members
    sums, notes, scratch = carve_lanes(source.rows, scratch)
    own_sums, scratch = carve(scratch, sums_shape(d, t))
    block, scratch = carve(scratch, lane_block_shape(d, t))
    pack, scratch = carve_integers(scratch, (3, LANES))
    table, scratch = carve_integers(scratch, (LANES, 3))
    work = _Work(sums, own_sums, block, pack, carve_reader(d, block, scratch)[0])
    # A row of weight zero adds nothing to the sums, so it could hide an infinity.
    status, wary = results.status[:last, task.first_target], last if source.rows.w.d else 0
    while first < last:
        after, count = _draw(source, spans, first, status, table)
        if not count:
            return
        _sum_members(source, table[:count], wary > 0, work)
        if wary <= 0 and not _look_plain(sums, d, t, count):
            wary = _WARY_PACKS
            continue
        solve_lanes(sums, notes, t, task, table[:count], results)
        first, wary = after, wary - 1


def spans_space(d: int, t: int) -> int:
    shapes = sums_shape(d, t), lane_block_shape(d, t), (3, LANES), (LANES, 3)
    arrays = sum(space(math.prod(shape)) for shape in shapes)
    return lanes_space(d, t) + arrays + reader_space(d, lane_block_shape(d, t)[1])
