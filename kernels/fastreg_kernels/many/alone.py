"""The sums of one long or lone member, put in its lane.

Plain rows go through the Gram routine. Others are summed with a row in each lane, where they
can be screened.
"""

import math

from fastreg_kernels import moments as measured
from fastreg_kernels.gram import ORIGIN as MEASURED_ORIGIN
from fastreg_kernels.jit import inline, jitable, kernel, subroutine
from fastreg_kernels.many.estimate import SOLVING_ROUNDINGS
from fastreg_kernels.many.members import SLOT, START, STOP, Source, member_rows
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
    larger,
    put,
)
from fastreg_kernels.matrix import Rows
from fastreg_kernels.measuring import measure_space, measure_tall, use_plain_units
from fastreg_kernels.reading import read_column, stored_row
from fastreg_kernels.scratch import Floats, Integers, carve, padded, space
from fastreg_kernels.simd import (
    LANES,
    bits,
    first_lanes,
    lane,
    load,
    prefetch,
    select,
    splat,
    total,
)
from fastreg_kernels.tile import CACHE_LINE

# The Gram routine's scratch no longer grows beyond this many rows.
_MANY_ROWS = 1 << 30


@jitable
def fetch_ordered(rows: Rows, start: int, stop: int) -> None:
    """Prefetch rows that the processor cannot foresee."""
    for M in rows:
        for i in range(start, min(stop, M.n) if M.d else start):
            at = M.address + stored_row(M, i) * M.row_step
            prefetch(at)
            prefetch(at + min((M.d - 1) * M.column_step, CACHE_LINE))


@inline
def start_sums(sums: Floats) -> None:
    for tally in (WEIGHT, COUNT, FLAW, DEPTH):
        put(sums, TALLY, tally, splat(0.0))


@jitable
def screen_into(block: Floats, d: int, depth: int, sums: Floats) -> None:
    screen(block, d, depth * LANES)
    flaw = get(sums, TALLY, FLAW)
    for r in range(depth):
        flaw = larger(get(block, len(block) - 1, r), flaw)
    put(sums, TALLY, FLAW, flaw)


@inline
def _take_first_row(block: Floats, count: int, sums: Floats) -> None:
    """Shift every lane by the first row that counts, if there is one."""
    for i in range(count):
        if block[WEIGHTS, i] > 0.0:
            for j in range(len(block) - 2):
                put(sums, ORIGIN, j, splat(block[j, i]))
            return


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


@inline
def block_rows(block: Floats) -> int:
    return block.shape[1] - LANES


@subroutine
def add_across(rows: Rows, start: int, wary: bool, block: Floats, own: Floats) -> None:
    """Add a member's next block to its `own` sums, which have a row in each lane."""
    count = min(block_rows(block), rows.X.n - start)
    depth = padded(count) // LANES
    read_rows(rows, start, count, block)
    if wary:
        screen_into(block, rows.X.d, depth, own)
    if not bits(get(own, TALLY, WEIGHT) > 0.0):
        _take_first_row(block, count, own)
    add_block(block, rows.X.d, depth, rows.w.d > 0, start == 0, own)


@inline
def _count_weighted(rows: Rows, room: Floats) -> float:
    count = splat(0.0)
    for start in range(0, rows.X.n, len(room)):
        length = min(len(room), rows.X.n - start)
        read_column(rows.w, 0, start, length, room)
        for i in range(0, length, LANES):
            count = select(load(room, i) > 0.0, count + 1.0, count)
    return total(count)


@jitable
def _measure_into(rows: Rows, m: int, block: Floats, sums: Floats, scratch: Floats) -> bool:
    """Put the rows' moments in lane m of the sums, or NaN. Tell whether they are in range."""
    n, d, columns = rows.X.n, rows.X.d, rows.X.d + rows.y.d
    moments, scratch = carve(scratch, (measured.HEAD + d, columns))
    use_plain_units(moments)
    in_range = measure_tall(rows, True, 0.0, moments, scratch, True)
    weight, offsets = moments[measured.WEIGHT] if in_range else math.nan, moments[measured.OFFSET]
    roundings = measured.sum_noise(n) / measured.EPSILON - SOLVING_ROUNDINGS
    sums[TALLY, WEIGHT * LANES + m], sums[TALLY, DEPTH * LANES + m] = weight, roundings**2
    sums[TALLY, COUNT * LANES + m] = _count_weighted(rows, block[0]) if rows.w.d else n
    sums[TALLY, FLAW * LANES + m] = 0.0
    for i in range(columns):
        linear, at = weight * offsets[i], i * LANES + m
        sums[ORIGIN, at], sums[LINEAR, at] = moments[MEASURED_ORIGIN, i], linear
        sums[SQUARES, at] = moments[measured.SQUARES, i] + linear * offsets[i]
        for j in range(i, columns if i < d else i):
            sums[HEAD + i, j * LANES + m] = moments[measured.HEAD + i, j] + linear * offsets[j]
        if i < d:
            sums[HEAD + i, columns * LANES + m] = linear
    return in_range


@inline
def odd_lanes(sums: Floats, d: int, t: int) -> int:
    """Return the bits of the lanes whose sums do not prove that screening would find nothing."""
    odd = first_lanes(0)
    for j in range(d + t):
        squares = get(sums, HEAD + j if j < d else SQUARES, j)
        odd = odd | ~((squares > 0.0) & (squares < math.inf))
    return bits(odd)


@kernel
def sum_alone(
    source: Source, members: Integers, block: Floats, owns: Floats, sums: Floats, scratch: Floats
) -> None:
    """Fill a lane of the sums for each member. Its route depends on its own rows alone.

    If the rows have an order, `owns` holds what `sum_scattered` found for them.
    """
    d, t, left, sound = source.rows.X.d, source.rows.y.d, -1, 0
    for attempt in range(2):
        for m in range(len(members)):
            rows = member_rows(source, members[m, START], members[m, STOP], members[m, SLOT])
            own = owns[m]
            if not left >> m & 1:
                continue
            if attempt or not rows.X.n:
                start_sums(own)
                for start in range(0, max(rows.X.n, 1), block_rows(block)):
                    add_across(rows, start, True, block, own)
            elif not rows.X.order:
                sound |= _measure_into(rows, m, block, sums, scratch) << m
                continue
            _gather_lanes(own, d, t, m, sums)
        left = odd_lanes(sums, d, t) & ~sound


def alone_space(d: int, t: int) -> int:
    return space((measured.HEAD + d) * (d + t)) + measure_space(_MANY_ROWS, d, t, d)
