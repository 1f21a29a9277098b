"""The Gram routine for data whose products outweigh its rows: threads share out the products.

Splitting the rows would give each part a matrix of its own to clear and to merge. Here all threads
pack one deep panel, and each then adds some rectangles of its triangle to the one result.
"""

from typing import NamedTuple

from fastreg_kernels.crew import borrowed, crew_size, shared
from fastreg_kernels.gram.layout import (
    SUM_OF_WEIGHTS,
    SUMS_OF_SQUARES,
    WEIGHT_SCALE,
    gram_nanoseconds,
    read_root_weights,
)
from fastreg_kernels.gram.packing import Shares, pack, panel_shape
from fastreg_kernels.jit import in_python, inline, jitable, kernel, sizing
from fastreg_kernels.matrix import Rows, rows_between
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import (
    LINE,
    Floats,
    carve,
    padded,
    reserve,
    space,
    stack_room,
    view,
)
from fastreg_kernels.simd import LANES, address, prefetch, splat, store
from fastreg_kernels.strips import has_dense_rows, row_address
from fastreg_kernels.threads import LONGEST_PART_NS
from fastreg_kernels.tile import CACHE_LINE, TILE_COLUMNS, TILE_VECTORS, VECTOR_BYTES, tile

# Rows in a panel: enough to hide the fetching of the sums, which do not fit in cache.
_HEIGHT = 2 * BLOCK
# The slivers in one part of the packing, and along each side of a rectangle.
_PACKED, _TALL, _WIDE = 64 // LANES, 64 // LANES, 48 // LANES
# Runs of targets for each thread: long, since each slab prefetches the next.
_RUNS = 4

MANY_TARGETS = 200
"""From so many on, targets stay out of the panel. A thread packs each slab just before its use."""


class _Job(NamedTuple):
    rows: Rows
    frame: Floats
    roots: Floats
    panel: Floats
    sums: Floats
    fresh: bool


@jitable
def _pack(job: _Job, first: int, slivers: Floats) -> None:
    """Pack the slivers from `first` on, and if the sums are fresh, clear their columns."""
    staging, left = view(0.0, stack_room(LANES * BLOCK), (LANES, BLOCK)), first * LANES
    for i in range(len(job.sums) if job.fresh else 0):
        for j in range(left, left + len(slivers) * LANES, LANES):
            store(job.sums, (i, j), splat(0.0))
    for top in range(0, job.rows.X.n, BLOCK):
        roots = job.roots[top : min(top + BLOCK, job.rows.X.n)]
        shares = Shares(roots, roots[:0])
        pack(job.rows, (top, left, top), shares, job.frame, slivers, job.sums, staging)


@jitable
def _pack_part(part: int, seat: int, job: _Job) -> None:
    _pack(job, part * _PACKED, job.panel[part * _PACKED : (part + 1) * _PACKED])


@inline
def _ahead(job: _Job, right: int, turn: int, idle: tuple[int, int]) -> tuple[int, int]:
    """Return what a tile should prefetch of the targets from sliver `right` on: a line a row."""
    X, y, _ = job.rows
    byte = turn * CACHE_LINE
    if right <= len(job.panel) or not has_dense_rows(y) or byte > _WIDE * LANES * y.column_step:
        return idle
    return row_address(y, 0) + (right * LANES - X.d) * y.column_step + byte, y.row_step


@jitable
def _add_rectangle(job: _Job, down: tuple[int, int], left: int, slivers: Floats) -> None:
    """Add the products of a range of the panel with slivers from `left` on, within the triangle."""
    X, sums, base, jump = job.rows.X, job.sums, address(job.panel), job.panel.strides[0]
    right, turn = left + len(slivers), 0
    for u in range(down[0], min(down[1], right, padded(X.d) // LANES)):
        for stop in range(right, max(u, left), -TILE_VECTORS):
            v = max(u, left, stop - TILE_VECTORS)
            c = address(sums, (u * LANES, v * LANES)), sums.strides[0]
            for i in range(LANES):
                for j in range(0, TILE_COLUMNS, LINE):
                    prefetch(c[0] + i * c[1] + 8 * j)
            a = base + u * jump, VECTOR_BYTES
            b = address(slivers) + (v - left) * jump, VECTOR_BYTES, jump
            ahead = _ahead(job, right, turn, (a[0] + jump, VECTOR_BYTES))
            tile(X.d - u * LANES, stop - v, c, a, b, X.n, 1.0, ahead)
            turn += 1


@inline
def _slivers_beyond(job: _Job) -> int:
    return padded(job.rows.X.d + job.rows.y.d) // LANES - len(job.panel)


@jitable
def _multiply_part(part: int, seat: int, job: _Job, down: int, runs: int) -> None:
    """Add one of the `runs` of targets beyond the panel, or then a rectangle, the tallest first."""
    room, inside = stack_room(_WIDE * (_HEIGHT + 1) * LANES), len(job.panel)
    if part >= runs:
        right, top = inside - (part - runs) // down * _WIDE, (part - runs) % down * _TALL
        left = max(0, right - _WIDE)
        _add_rectangle(job, (top, top + _TALL), left, job.panel[left:right])
        return
    beyond = _slivers_beyond(job)
    slabs = (beyond + _WIDE - 1) // _WIDE
    for slab in range(slabs * part // runs, slabs * (part + 1) // runs):
        left, width = inside + slab * _WIDE, min(_WIDE, beyond - slab * _WIDE)
        slivers = view(0.0, room, (width, job.panel.shape[1], LANES))
        _pack(job, left, slivers)
        _add_rectangle(job, (0, inside), left, slivers)


_pack_parts, _multiply_parts = shared(_pack_part), shared(_multiply_part)


@inline
def _shared_shape(n: int, d: int, t: int) -> tuple[int, int, int]:
    return panel_shape(min(n, _HEIGHT), d + t if t < MANY_TARGETS else d)


@kernel
def _add_rows(rows: Rows, frame: Floats, sums: Floats, fresh: bool, scratch: Floats) -> None:
    n, d, seats = rows.X.n, rows.X.d, crew_size()
    panel, scratch = carve(scratch, _shared_shape(n, d, rows.y.d))
    roots, scratch = carve(scratch, (_HEIGHT,))
    down = (padded(d) // LANES + _TALL - 1) // _TALL
    rectangles = (len(panel) + _WIDE - 1) // _WIDE * down
    for i in range(len(sums) if fresh else 0):  # No sliver may cover the last vector.
        store(sums, (i, sums.shape[1] - LANES), splat(0.0))
    weight = 0.0 if fresh else sums[SUM_OF_WEIGHTS, 0]
    for start in range(0, n, _HEIGHT):
        some = rows_between(rows, start, min(n, start + _HEIGHT))
        weight += read_root_weights(some.w, 0, some.X.n, frame[WEIGHT_SCALE], roots)
        job = _Job(some, frame, roots, panel, sums, fresh and start == 0)
        runs = min((_slivers_beyond(job) + _WIDE - 1) // _WIDE, _RUNS * seats)
        _pack_parts((len(panel) + _PACKED - 1) // _PACKED, seats, job)
        _multiply_parts(runs + rectangles, seats, job, down, runs)
    sums[SUM_OF_WEIGHTS, 0] = weight
    for j in range(d):
        sums[SUMS_OF_SQUARES, j] = sums[j, j]


@sizing
def broad_space(n: int, d: int, t: int) -> int:
    slivers, height, _ = _shared_shape(n, d, t)
    return space(slivers * height * LANES) + _HEIGHT


def _from_python(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    n, d, t = rows.X.n, rows.X.d, rows.y.d
    scratch = reserve(scratch, broad_space(n, d, t))
    with borrowed():
        step = _HEIGHT * max(1, int(LONGEST_PART_NS / (_HEIGHT * gram_nanoseconds(d, t))))
        for start in range(0, n, step):
            some = rows_between(rows, start, min(n, start + step))
            _add_rows(some, frame, sums, start == 0, scratch)


@in_python(_from_python)
def broad_gram(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    """Overwrite `sums` with those of one or more rows."""
    _add_rows(rows, frame, sums, True, scratch)
