"""The pass that keeps the rows near a plane, and folds the others into one row for each side.

Rows on one side of a plane have the loss of their weighted mean with their summed weight, and at
any other plane they have at least that. So a plane that is optimal for the kept and the two folded
rows, and leaves every folded row on its side, is optimal for all (Portnoy and Koenker 1997).

A `harvest` is flat: the length of its head, the counts of `KEPT` rows and `STRAYS`, Σ w·[X y 1]
above and below the plane, and then the kept rows' numbers, as many as there is room for.
"""

from typing import NamedTuple

from fastreg_kernels.jit import driver, inline, jitable, kernel, sizing
from fastreg_kernels.lad.noise import noises
from fastreg_kernels.lad.selection import lowest_bit
from fastreg_kernels.lad.survey import TIE, magnitude, reach_at
from fastreg_kernels.lad.tables import block_shape, block_space, gather, read_working, residuals_at
from fastreg_kernels.matrix import Rows
from fastreg_kernels.passes import row_pass
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, Integers, carve, fill, reserve, space
from fastreg_kernels.simd import LANES, Vector, bits, fma, load, select, splat, store, total

_HEAD_LENGTH, KEPT, STRAYS, _COUNTS = range(4)

_ROW_BITS = 48  # Numbers of rows are below 2⁴⁸.

MOST_PLANES = 8
"""A band that still has strays after so many optima is too narrow."""


class Sieve(NamedTuple):
    """Which rows to keep: those in the band, and those that a later plane puts on another side."""

    frame: Floats
    planes: Floats
    """The band's centre, then the optima tried so far. The last crosses the folded `STRAYS`."""
    chances: Floats
    """Of being kept: for any row, in units of its reach², and then for each optimum's strays."""
    width: float
    """The band holds the rows with |r| up to this, times their reach."""
    jitter: float
    """Noise of this size, added to y, sends rows that tie with the centre to a side."""
    first: int
    """The `first` of the whole `Matrix`, from which rows are numbered."""


@inline
def head_length(d: int) -> int:
    """Return the length of a harvest without its rows' numbers."""
    return _COUNTS + 2 * (d + 2)


@inline
def _lots(first: int, draw: int) -> Vector:
    """Return numbers in (0, 1) for a vector of rows, unrelated to their jitter and other draws."""
    return abs(noises(first + (1 + draw << _ROW_BITS)))


@inline
def _sort_block(
    block: Floats, count: int, number: int, sieve: Sieve, work: Floats, ties: Floats, out: Floats
) -> None:
    """List the block's kept rows, and put the weights folded above and below in work[:2]."""
    d, planes = len(block) - 2, sieve.planes
    for i in range(0, count, LANES):
        w, reach = load(block, (d + 1, i)), reach_at(block, i, sieve.frame)
        r = residuals_at(block, i, planes[0])
        if sieve.jitter:
            r = fma(sieve.jitter, noises(number + i), r)
        side = select(r > 0.0, splat(1.0), -1.0)
        folded = abs(r) > sieve.width * reach
        if sieve.chances[0]:
            folded = folded & (_lots(number + i, 0) > sieve.chances[0] * reach * reach)
        earlier = folded
        for k in range(1, len(planes)):
            earlier = folded
            folded = folded & (side * residuals_at(block, i, planes[k]) >= -ties[k])
            if sieve.chances[k] < 1.0:
                folded = folded | earlier & (_lots(number + i, k) > sieve.chances[k])
        store(work, (0, i), select(folded & (r > 0.0), w, 0.0))
        store(work, (1, i), select(folded & (r < 0.0), w, 0.0))
        kept, strays = bits(~folded & (w > 0.0)), bits(earlier)
        while kept:
            k = lowest_bit(kept)
            place = head_length(d) + int(out[KEPT])
            if place < len(out):
                out[place] = number + i + k
            out[KEPT] += 1.0
            out[STRAYS] += strays >> k & 1
            kept &= kept - 1


@inline
def _fold_block(block: Floats, count: int, work: Floats, sums: Floats) -> None:
    for j in range(len(block)):
        above = below = splat(0.0)
        for i in range(0, count, LANES):
            value = load(block, (j, i)) if j < len(block) - 1 else splat(1.0)
            above = fma(value, load(work, (0, i)), above)
            below = fma(value, load(work, (1, i)), below)
        store(sums, (j, 0), load(sums, (j, 0)) + above)
        store(sums, (len(block) + j, 0), load(sums, (len(block) + j, 0)) + below)


@kernel
def _sift_part(rows: Rows, sieve: Sieve, harvest: Floats, scratch: Floats) -> None:
    n, d = rows.X.n, rows.X.d
    block, scratch = carve(scratch, block_shape(d))
    sums, scratch = carve(scratch, (2 * (d + 2), LANES))
    work, scratch = carve(scratch, (2, BLOCK))
    ties, scratch = carve(scratch, (len(sieve.planes),))
    fill(sums, 0.0)
    for k in range(len(ties)):
        ties[k] = TIE * magnitude(sieve.frame, sieve.planes[k])
    harvest[KEPT] = harvest[STRAYS] = 0.0
    for start in range(0, n, BLOCK):
        count = min(BLOCK, n - start)
        read_working(rows, sieve.frame, start, count, block)
        _sort_block(block, count, rows.X.first - sieve.first + start, sieve, work, ties, harvest)
        _fold_block(block, count, work, sums)
    for j in range(len(sums)):
        harvest[_COUNTS + j] = total(load(sums, (j, 0)))
    harvest[_HEAD_LENGTH] = head_length(d)


@kernel
def merge_harvests(harvest: Floats, part: Floats, scratch: Floats) -> None:
    """Add the harvest of later rows."""
    head = int(harvest[_HEAD_LENGTH])
    place = head + int(harvest[KEPT])
    for k in range(min(int(part[KEPT]), len(harvest) - place)):
        harvest[place + k] = part[head + k]
    for j in range(KEPT, head):
        harvest[j] += part[j]


@sizing
def _part_space(n: int, d: int, t: int) -> int:
    return block_space(d) + space(2 * (d + 2) * LANES) + 2 * BLOCK + space(MOST_PLANES)


@jitable
def _nanoseconds(d: int, t: int) -> float:
    return 2.0 + 0.6 * d


sift = row_pass(_sift_part, merge_harvests, _nanoseconds, _part_space)
"""``sift(rows, sieve, harvest, scratch)``."""


@jitable
def unfold(harvest: Floats, table: Floats) -> None:
    """Put the two folded rows in the table, after the kept ones."""
    columns, kept = len(table), int(harvest[KEPT])
    for side in range(2):
        sums = harvest[_COUNTS + side * columns :]
        weight = table[-1, kept + side] = sums[columns - 1]
        for j in range(columns - 1):
            table[j, kept + side] = sums[j] / weight if weight else 0.0


@kernel
def _collect(rows: Rows, frame: Floats, harvest: Floats, picks: Integers, table: Floats) -> None:
    for k in range(len(picks)):
        picks[k] = int(harvest[head_length(rows.X.d) + k])
    gather(rows, frame, picks, table)
    unfold(harvest, table)


@driver
def reduce_rows(
    rows: Rows, sieve: Sieve, picks: Integers, table: Floats, scratch: Floats
) -> tuple[int, int]:
    """Sift the rows, and return how many are kept and how many of those are strays.

    If `picks` has room, and there are strays or no optimum yet, `table` receives the kept rows,
    whose numbers go in `picks`, and then the two folded ones.
    """
    d = rows.X.d
    scratch = reserve(scratch, reduce_space(len(picks), d))
    harvest, scratch = carve(scratch, (head_length(d) + len(picks),))
    sift(rows, sieve, harvest, scratch)
    kept, strays = int(harvest[KEPT]), int(harvest[STRAYS])
    if kept <= len(picks) and (strays or len(sieve.planes) == 1):
        _collect(rows, sieve.frame, harvest, picks[:kept], table)
    return kept, strays


@sizing
def reduce_space(room: int, d: int) -> int:
    return 2 * space(head_length(d) + room) + _part_space(0, d, 1)
