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
from fastreg_kernels.jit import in_python, jitable, kernel
from fastreg_kernels.matrix import Rows, rows_between
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import (
    LINE,
    Floats,
    carve,
    fill,
    padded,
    reserve,
    space,
    stack_room,
    view,
)
from fastreg_kernels.simd import LANES, address, prefetch
from fastreg_kernels.threads import LONGEST_PART_NS
from fastreg_kernels.tile import TILE_COLUMNS, TILE_VECTORS, VECTOR_BYTES, tile

# Rows in a panel: enough to hide the fetching of the sums, which do not fit in cache.
_HEIGHT = 2 * BLOCK
# The slivers in one part of the packing, and along each side of a rectangle.
_PACKED, _TALL, _WIDE = 64 // LANES, 64 // LANES, 48 // LANES


class _Job(NamedTuple):
    rows: Rows
    frame: Floats
    roots: Floats
    panel: Floats
    sums: Floats
    fresh: bool


@jitable
def _pack_part(part: int, seat: int, job: _Job) -> None:
    staging = view(0.0, stack_room(LANES * BLOCK), (LANES, BLOCK))
    rows, first = job.rows, part * _PACKED
    slivers = job.panel[first : first + _PACKED]
    if job.fresh:
        fill(job.sums[first * LANES : min((first + _PACKED) * LANES, padded(rows.X.d))], 0.0)
    for top in range(0, rows.X.n, BLOCK):
        roots = job.roots[top : min(top + BLOCK, rows.X.n)]
        shares = Shares(roots, roots[:0])
        pack(rows, (top, first * LANES, top), shares, job.frame, slivers, job.sums, staging)


@jitable
def _multiply_part(part: int, seat: int, job: _Job, down: int) -> None:
    """Add one rectangle, as far as it lies in the triangle. The tallest columns come first."""
    X, sums, base, jump = job.rows.X, job.sums, address(job.panel), job.panel.strides[0]
    right, top = len(job.panel) - part // down * _WIDE, part % down * _TALL
    for u in range(top, min(top + _TALL, right, padded(X.d) // LANES)):
        for stop in range(right, max(u, right - _WIDE), -TILE_VECTORS):
            v = max(u, stop - TILE_VECTORS)
            c = address(sums, (u * LANES, v * LANES)), sums.strides[0]
            for i in range(LANES):
                for j in range(0, TILE_COLUMNS, LINE):
                    prefetch(c[0] + i * c[1] + 8 * j)
            a, b = (base + u * jump, VECTOR_BYTES), (base + v * jump, VECTOR_BYTES, jump)
            tile(X.d - u * LANES, stop - v, c, a, b, X.n, 1.0, (a[0] + jump, VECTOR_BYTES))


_pack_parts, _multiply_parts = shared(_pack_part), shared(_multiply_part)


@kernel
def _add_rows(rows: Rows, frame: Floats, sums: Floats, fresh: bool, scratch: Floats) -> None:
    n, d, seats = rows.X.n, rows.X.d, crew_size()
    panel, scratch = carve(scratch, panel_shape(min(n, _HEIGHT), d + rows.y.d))
    roots, scratch = carve(scratch, (_HEIGHT,))
    down = (padded(d) // LANES + _TALL - 1) // _TALL
    if fresh:
        fill(sums[padded(d) :], 0.0)
    for start in range(0, n, _HEIGHT):
        some = rows_between(rows, start, min(n, start + _HEIGHT))
        sums[SUM_OF_WEIGHTS, 0] += read_root_weights(
            some.w, 0, some.X.n, frame[WEIGHT_SCALE], roots
        )
        job = _Job(some, frame, roots, panel, sums, fresh and start == 0)
        _pack_parts((len(panel) + _PACKED - 1) // _PACKED, seats, job)
        _multiply_parts((len(panel) + _WIDE - 1) // _WIDE * down, seats, job, down)
    for j in range(d):
        sums[SUMS_OF_SQUARES, j] = sums[j, j]


@jitable
def broad_space(n: int, d: int, t: int) -> int:
    slivers, height, _ = panel_shape(min(n, _HEIGHT), d + t)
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
