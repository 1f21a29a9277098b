"""Members of a batch, and groups, that float64 sums cannot solve: side by side in double-double."""

import math
from typing import NamedTuple

from fastreg_kernels.anchored import anchored_noise, anchored_tile
from fastreg_kernels.compensated import add_product, two_sum
from fastreg_kernels.jit import inline, subroutine
from fastreg_kernels.many.estimate import carve_notes, notes_shape
from fastreg_kernels.many.interleaving import Reader, carve_reader, read_beside, reader_space
from fastreg_kernels.many.lanes import Task
from fastreg_kernels.many.members import Results, Source
from fastreg_kernels.many.precise_lanes import get_pair, put_pair, solve_precisely, system_shape
from fastreg_kernels.many.screening import FLAWS, TINY, WEIGHTS, screen
from fastreg_kernels.many.spans import Spans, draw, fill_pack
from fastreg_kernels.many.sums import get, put
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, fill, space
from fastreg_kernels.simd import LANES, bits, first_lanes, fma, select, splat, sqrt

# Rows of each member in a block. More would add to the noise.
_DEPTH = 32
# A pack is left to single fits if it would take this many times the rows that its members cost.
_RAGGED = 2


class _Work(NamedTuple):
    Z: Floats
    """A row that stands for the intercept, and then a block of `screening`."""
    norms: Floats
    pack: Integers
    reader: Reader


@inline
def _block_shape(d: int) -> tuple[int, int]:
    return d + 4, (_DEPTH + 1) * LANES


@inline
def _prepare(Z: Floats, depth: int, norms: Floats) -> None:
    """Clear the rows that do not count, and fill the norms: NaN where squares may underflow."""
    weights, tiny, idle = len(Z) + WEIGHTS, first_lanes(0), first_lanes(0)
    for r in range(depth):
        tiny, idle = tiny | (get(Z, len(Z) + FLAWS, r) == TINY), idle | (get(Z, weights, r) == 0.0)
        put(Z, 0, r, splat(1.0))
    for j in range(weights):
        for r in range(depth if bits(idle) else 0):
            put(Z, j, r, select(get(Z, weights, r) > 0.0, get(Z, j, r), 0.0))
        squares = other = splat(0.0)
        for r in range(depth):
            squares, other = other, fma(get(Z, weights, r) * get(Z, j, r), get(Z, j, r), squares)
        put(norms, j, 0, select(tiny, math.nan, sqrt(squares + other)))


@inline
def _sum_pack(source: Source, longest: int, work: _Work, A: Floats) -> None:
    """Fill a system with the sums of a pack of members."""
    (Z, norms, pack, reader), size = work, source.rows.X.d + 2
    for first in range(0, longest, _DEPTH):
        depth = min(_DEPTH, longest - first)
        read_beside(source, pack, (first, depth), math.nan, reader, Z[1:])
        screen(Z[1:], size - 2, depth * LANES)
        _prepare(Z, depth, norms)
        weights = Z[size][: depth * LANES]
        for j in range(0, size, 2):
            for i in range(0, j + 1, 2):
                for k, sums in enumerate(
                    anchored_tile(Z, norms, weights, source.rows.w.d > 0, i, j)
                ):
                    a, b = i + k // 2, j + k % 2
                    if a <= b < size:
                        more = add_product(*get_pair(A, a, b), splat(1.0), *sums) if first else sums
                        put_pair(A, a, b, two_sum(*more))


@subroutine
def fit_spans_precisely(
    source: Source,
    task: Task,
    spans: Spans,
    members: tuple[int, int],
    results: Results,
    scratch: Floats,
) -> None:
    """Like `fit_spans`, for one target and members that are `DOUBTFUL`."""
    d, (first, last) = source.rows.X.d, members
    fill(scratch, 0.0)
    notes, scratch = carve_notes(source.rows, scratch)
    A, scratch = carve(scratch, system_shape(d))
    Z, scratch = carve(scratch, _block_shape(d))
    norms, scratch = carve(scratch, (len(Z), LANES))
    pack, scratch = carve_integers(scratch, (3, LANES))
    table, scratch = carve_integers(scratch, (LANES, 3))
    work = _Work(Z, norms, pack, carve_reader(d, Z[1:], scratch)[0])
    while first < last:
        first, count = draw(source, spans, first, results.status[:last, task.first_target], table)
        if count:
            longest, rows = fill_pack(table[:count], pack)
            if longest * LANES <= _RAGGED * rows:
                _sum_pack(source, longest, work, A)
                solve_precisely(A, anchored_noise(_DEPTH), notes, task, table[:count], results)


def precise_spans_space(d: int) -> int:
    block = _block_shape(d)
    shapes = notes_shape(d, 1), system_shape(d), block, (block[0], LANES), (3, LANES), (LANES, 3)
    return sum(space(math.prod(shape)) for shape in shapes) + reader_space(d, block[1])
