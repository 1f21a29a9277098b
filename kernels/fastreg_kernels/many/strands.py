"""Least squares and ridge over windows of a fixed number of rows, with a strand in each lane.

A *strand* is the windows that hold one row, its pivot. Window s of a strand is the old rows from
number s on, before the pivot, and the new rows up to number s, from the pivot on. So its sums are
a suffix sum plus a prefix sum (van Herk; Gil and Werman), and no row is ever subtracted.

Rows are kept as *chunks*, (columns, `STEPS` vectors): Z as in `sums`, √w, 1 where the row counts,
and its flaw as a `_mark`. Every sum is then that of a product of two columns.
"""

import math
from typing import Any, NamedTuple

from fastreg_kernels.jit import inline, jitable, kernel, subroutine
from fastreg_kernels.many.estimate import carve_notes, notes_shape
from fastreg_kernels.many.interleaving import Reader, carve_reader, read_beside, reader_space
from fastreg_kernels.many.lanes import Task, solve_lanes
from fastreg_kernels.many.members import SLOT, START, STOP, Results, Source
from fastreg_kernels.many.screening import INFINITE, INFINITE_TARGET, SOUND, TINY, screen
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
    get,
    lane_block_shape,
    put,
    sums_shape,
)
from fastreg_kernels.many.windows import group_of
from fastreg_kernels.reading import stored_row
from fastreg_kernels.scratch import (
    Floats,
    Integers,
    carve,
    carve_integers,
    fill,
    flat,
    space,
    stack_room,
    view,
)
from fastreg_kernels.simd import LANES, Vector, bits, fma, load, select, splat, sqrt, store

STEPS = 8 if LANES == 8 else 4
"""So many windows of each strand are summed at once, in registers."""

# The square of a flaw's mark exceeds those of all lesser flaws in any window.
_MARK_STEP = 2.0**20


class _Work(NamedTuple):
    entries: Integers
    """For each sum, where its two columns lie in a chunk, and where it lies in the sums."""
    old: Floats
    """The chunks of old rows, and then one for new rows."""
    suffixes: Floats
    """suffixes[c] has the sums of the old chunks after c. The last row has those of the new."""
    sums: Floats
    """For `STEPS` windows of each strand."""
    origin: Floats
    block: Floats
    reader: Reader
    packs: Integers
    """The strands' old rows, and their new ones."""


@inline
def _shapes(d: int, t: int, width: int) -> tuple[tuple[int, int, int], tuple[int, int], int]:
    """Return the shapes of the old rows and the suffixes, and the number of sums."""
    chunks, count = (width + STEPS - 1) // STEPS, d * (d + 3) // 2 + (d + 2) * t + 3
    return (chunks + 1, d + t + 3, STEPS * LANES), (chunks + 1, count * LANES), count


def strands_space(d: int, t: int, width: int) -> int:
    old, suffixes, count = _shapes(d, t, width)
    block, sums = lane_block_shape(d, t), (STEPS, *sums_shape(d, t))
    shapes = (count, 3), old, suffixes, sums, (d + t, LANES), block, (9, LANES), notes_shape(d, t)
    return sum(space(math.prod(shape)) for shape in shapes) + reader_space(d, block[1]) + 3 * LANES


@jitable
def _list_entries(d: int, t: int, length: int, entries: Integers) -> None:
    """List the sums, whose rows have that length."""
    count, roots = 0, d + t
    for i in range(roots + 3):
        for j in range(i, roots + 3):
            if i < d and j <= roots:
                row, place = HEAD + i, j
            elif i < roots and j in (i, roots):
                row, place = SQUARES if j == i else LINEAR, i
            elif j == i:
                row, place = TALLY, (WEIGHT, COUNT, FLAW)[i - roots]
            else:
                continue
            entries[count, 0], entries[count, 1] = i * STEPS * LANES, j * STEPS * LANES
            entries[count, 2], count = row * length + place * LANES, count + 1


@jitable
def _carve_work(d: int, t: int, width: int, scratch: Floats) -> _Work:
    (old_shape, suffixes_shape, count), (height, length) = _shapes(d, t, width), sums_shape(d, t)
    entries, scratch = carve_integers(scratch, (count, 3))
    old, scratch = carve(scratch, old_shape)
    suffixes, scratch = carve(scratch, suffixes_shape)
    sums, scratch = carve(scratch, (STEPS, height, length))
    origin, scratch = carve(scratch, (d + t, LANES))
    block, scratch = carve(scratch, lane_block_shape(d, t))
    packs, scratch = carve_integers(scratch, (2, 3, LANES))
    _list_entries(d, t, length, entries)
    return _Work(
        entries, old, suffixes, sums, origin, block, carve_reader(d, block, scratch)[0], packs
    )


@inline
def _mark(flaw: Vector) -> Vector:
    infinite = select(flaw == INFINITE, splat(_MARK_STEP**2), _MARK_STEP)
    return select(flaw > TINY, infinite, select(flaw == TINY, splat(1.0), 0.0))


@inline
def _worst_flaw(squares: Vector) -> Vector:
    infinite = select(squares >= _MARK_STEP**4, splat(INFINITE), INFINITE_TARGET)
    return select(squares >= _MARK_STEP**2, infinite, select(squares > 0.0, splat(TINY), SOUND))


@kernel
def _read(source: Source, pack: Integers, first: int, work: _Work) -> None:
    """Fill the block with each lane's rows from number `first` on, screened."""
    depth = work.block.shape[1] // LANES - 1
    read_beside(source, pack, (first, depth), math.nan, work.reader, work.block)
    screen(work.block, source.rows.X.d, depth * LANES)


@inline
def _place_origin(block: Floats, origin: Floats) -> None:
    """Shift each lane by its pivot or, if that does not count, by a row soon after it."""
    columns = len(origin)
    fill(origin, 0.0)
    for r in range(block.shape[1] // LANES - 2, -1, -1):
        counts = get(block, columns, r) > 0.0
        for j in range(columns):
            put(origin, j, 0, select(counts, get(block, j, r), get(origin, j, 0)))


@inline
def _fill_chunk(block: Floats, first: int, origin: Floats, weighted: bool, chunk: Floats) -> None:
    columns = len(origin)
    for r in range(STEPS):
        weight, flaw = get(block, columns, first + r), get(block, columns + 1, first + r)
        put(chunk, columns, r, sqrt(weight) if weighted else weight)
        put(chunk, columns + 1, r, select(weight > 0.0, splat(1.0), 0.0))
        put(chunk, columns + 2, r, _mark(flaw) if bits(flaw > SOUND) else splat(0.0))
    for j in range(columns):
        shift = get(origin, j, 0)
        for r in range(STEPS):
            root, value = get(chunk, columns, r), get(block, j, first + r)
            put(chunk, j, r, select(root > 0.0, (value - shift) * root, 0.0))


@inline
def _term(chunk: Floats, entry: Any, r: int, rest: Vector) -> Vector:
    """Return the product of an entry's columns in row r of a chunk, plus the rest."""
    values = flat(chunk)
    return fma(load(values, entry[0] + r * LANES), load(values, entry[1] + r * LANES), rest)


@jitable
def _sum_old_rows(source: Source, work: _Work) -> None:
    entries, old, suffixes, _, origin, block, _, packs = work
    depth, chunks = block.shape[1] // LANES - 1, len(old) - 1
    for c in range(chunks):
        if c * STEPS % depth == 0:
            _read(source, packs[0], c * STEPS, work)
        _fill_chunk(block, c * STEPS % depth, origin, source.rows.w.d > 0, old[c])
    fill(suffixes[chunks - 1 :], 0.0)
    for c in range(chunks - 1, 0, -1):
        for e in range(len(entries)):
            suffix = splat(0.0)
            for r in range(STEPS):
                suffix = _term(old[c], entries[e], r, suffix)
            put(suffixes, c - 1, e, get(suffixes, c, e) + suffix)


@inline
def _sum_windows(c: int, work: _Work) -> None:
    """Fill the sums of the windows that start in the old chunk c, and stop in the new chunk."""
    later = view(0.0, stack_room(STEPS * LANES), (STEPS, LANES))
    entries, old, suffixes, sums = work[:4]
    last = len(old) - 1
    for e in range(len(entries)):
        entry = entries[e, 0], entries[e, 1], entries[e, 2]
        before = get(suffixes, last, e)
        suffix, prefix = get(suffixes, c, e) + before, splat(0.0)
        for r in range(STEPS - 1, -1, -1):
            suffix = _term(old[c], entry, r, suffix)
            store(later, (r, 0), suffix)
        for r in range(STEPS):
            prefix = _term(old[last], entry, r, prefix)
            store(flat(sums[r]), entry[2], load(later, (r, 0)) + prefix)
        put(suffixes, last, e, before + prefix)


@inline
def _draw(
    bounds: Integers, width: int, at: tuple[int, int], stop: int, packs: Integers
) -> tuple[int, int]:
    """Pack the strands from a (group, pivot) on, the longest first. Return the next."""
    (group, pivot), (old, new) = at, (packs[0], packs[1])
    for m in range(LANES):
        while pivot < stop and pivot >= bounds[group + 1]:
            group += 1
        end = min(pivot + width, bounds[group + 1]) if pivot < stop else pivot
        k = m
        while k and new[STOP, k - 1] - new[START, k - 1] < end - pivot:
            for part in (START, STOP):
                old[part, k], new[part, k] = old[part, k - 1], new[part, k - 1]
            k -= 1
        old[START, k] = pivot + 1 - width if bounds[group] < pivot < end else pivot
        old[STOP, k], new[START, k], new[STOP, k], pivot = pivot, pivot, end, end
    return group, pivot


@inline
def _list_step(source: Source, packs: Integers, step: int, table: Integers) -> int:
    """List window number `step` of each strand that has one, and return how many do."""
    for m in range(LANES):
        pivot = packs[1, START, m]
        if pivot + step >= packs[1, STOP, m]:
            return m
        table[m, START], table[m, STOP] = min(packs[0, START, m] + step, pivot), pivot + step + 1
        table[m, SLOT] = stored_row(source.rows.X, pivot + step)
    return LANES


@subroutine
def fit_strands(
    source: Source,
    task: Task,
    series: tuple[Integers, int],
    pivots: tuple[int, int],
    results: Results,
    scratch: Floats,
) -> None:
    """Fit the strands whose pivots are in a range of rows. The scratch must start out as zeros.

    `series` is the groups' bounds and the windows' width. A group has a pivot every so many rows.
    """
    (bounds, width), (pivot, stop), d, t = series, pivots, source.rows.X.d, source.rows.y.d
    notes, scratch = carve_notes(source.rows, scratch)
    table, scratch = carve_integers(scratch, (LANES, 3))
    work, group = _carve_work(d, t, width, scratch), group_of(bounds, pivot)
    block, packs, depth = work.block, work.packs, work.block.shape[1] // LANES - 1
    pivot = min(pivot + (bounds[group] - pivot) % width, bounds[group + 1])
    while pivot < stop:
        group, pivot = _draw(bounds, width, (group, pivot), stop, packs)
        _read(source, packs[1], 0, work)
        _place_origin(block, work.origin)
        _sum_old_rows(source, work)
        for k in range(STEPS):
            sums = work.sums[k]
            put(sums, TALLY, DEPTH, splat(STEPS + len(work.old) / 3.0))
            for j in range(d + t):
                put(sums, ORIGIN, j, get(work.origin, j, 0))
        for step in range(packs[1, STOP, 0] - packs[1, START, 0]):
            if step % depth == 0:
                _read(source, packs[1], step, work)
            if step % STEPS == 0:
                _fill_chunk(block, step % depth, work.origin, source.rows.w.d > 0, work.old[-1])
                _sum_windows(step // STEPS, work)
            sums = work.sums[step % STEPS]
            put(sums, TALLY, FLAW, _worst_flaw(get(sums, TALLY, FLAW)))
            solve_lanes(
                sums, notes, t, task, table[: _list_step(source, packs, step, table)], results
            )
