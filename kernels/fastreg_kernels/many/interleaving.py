"""Reading the rows of `LANES` members into one block, with a member in each lane.

The members are a *pack*, (3, LANES): their `START`s, `STOP`s and `SLOT`s, as in a table.
"""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.many.members import SLOT, START, STOP, Source, moved
from fastreg_kernels.many.screening import WEIGHTS
from fastreg_kernels.many.sums import get, put
from fastreg_kernels.matrix import COLUMNS, FLOAT32, FLOAT64, INT64, Matrix, between
from fastreg_kernels.reading import column, is_dense, read_column, read_vector
from fastreg_kernels.scratch import (
    Floats,
    Integers,
    carve,
    carve_integers,
    flat,
    space,
    stack_room,
    view,
)
from fastreg_kernels.simd import LANES, address, prefetch, select, splat, store
from fastreg_kernels.tile import VECTOR_BYTES, transposed

_ADDRESS, _LENGTH = 0, 1


class Reader(NamedTuple):
    depth: int
    """The rows of each member that a block holds."""
    runs: Integers
    """(2, LANES): each lane's values, as an address and a length."""
    places: Integers
    """Where in a block the values of one column go, and then those of C-ordered features."""
    staging: Floats
    """(LANES, depth · d): for values that cannot be read a vector at a time."""


@jitable
def carve_reader(d: int, block: Floats, scratch: Floats) -> tuple[Reader, Floats]:
    depth = block.shape[1] // LANES - 1
    runs, scratch = carve_integers(scratch, (2, LANES))
    places, scratch = carve_integers(scratch, (depth * (1 + d),))
    staging, scratch = carve(scratch, (LANES, depth * d))
    for r in range(depth):
        places[r] = r * LANES
        for j in range(d):
            places[depth + r * d + j] = j * block.shape[1] + r * LANES
    return Reader(depth, runs, places, staging), scratch


def reader_space(d: int, block_length: int) -> int:
    return space(2 * LANES) + space(block_length // LANES * (1 + d)) + space(block_length * d)


@inline
def is_one_stream(M: Matrix) -> bool:
    """Tell whether the values lie row after row, evenly spaced."""
    return M.kind != COLUMNS and not M.order and (M.d == 1 or M.row_step == M.d * M.column_step)


@jitable
def _interleave(runs: Integers, kind: int, ahead: int, places: Integers, out: Floats) -> None:
    """Put value f of each run in its lane of out[places[f]].

    Short runs end in zeros, and all are read up to a whole vector. Memory is prefetched `ahead`
    bytes after each run.
    """
    square, size = view(0.0, stack_room(LANES * LANES), (LANES, LANES)), 4 if kind == FLOAT32 else 8
    shortest = longest = runs[_LENGTH, 0]
    for m in range(1, LANES):
        shortest, longest = min(shortest, runs[_LENGTH, m]), max(longest, runs[_LENGTH, m])
    for f in range(0, longest, LANES):
        for m in range(LANES):
            at, left = runs[_ADDRESS, m] + f * size, runs[_LENGTH, m] - f
            prefetch(at + ahead)
            whole = f + LANES <= shortest
            store(square, (m, 0), read_vector(at, kind) if whole else read_vector(at, kind, left))
        lines = transposed(address(square), VECTOR_BYTES)
        for k in range(LANES):
            store(out, places[np.uint64(f + k)], lines[k])


@kernel
def read_pack(
    M: Matrix, member_step: int, pack: Integers, first: int, reader: Reader, block: Floats
) -> None:
    """Fill the block's first M.d rows with each member's rows from its row `first` on.

    What lies past a member's end is left undefined.
    """
    depth, runs, places, staging = reader
    d, length = len(places) // depth - 1, pack[STOP, -1] - pack[START, 0]
    together = M.d == d and d > 1 and is_one_stream(M)
    for j in range(1 if together else M.d):
        base, step, kind = column(M, j)
        direct = is_dense(kind, M.column_step if together else step) and not M.order
        for m in range(LANES):
            start, shift = pack[START, m] + first, pack[SLOT, m] * member_step
            count = max(0, min(depth, pack[STOP, m] - start))
            runs[_LENGTH, m] = count * d if together else count
            runs[_ADDRESS, m] = base + shift + (M.first + start) * step
            if not direct:
                stream = Matrix(count * d, 1, runs[_ADDRESS, m], M.column_step, 0, kind, 0, 0)
                some = stream if together else between(moved(M, shift), start, start + count)
                read_column(some, j, 0, some.n, staging[m])
                runs[_ADDRESS, m] = address(staging, (m, 0))
        ahead = 2 * ((pack[SLOT, -1] + 1 - pack[SLOT, 0]) * member_step or length * step) * direct
        out = flat(block)[j * block.shape[1] :]
        own = places[depth * together :]
        _interleave(runs, kind if direct else FLOAT64, ahead, own, out)


@inline
def read_beside(
    source: Source,
    pack: Integers,
    run: tuple[int, int],
    past: float,
    reader: Reader,
    block: Floats,
) -> None:
    """Fill a block of `screening` with a `run` of each member's rows: the first, and how many.

    Past a member's end, the weight is `past`.
    """
    (X, y, w), steps, (first, depth) = source.rows, source.steps, run
    weights = len(block) + WEIGHTS
    read_pack(X, steps[0], pack, first, reader, block)
    read_pack(y, steps[1], pack, first, reader, block[X.d :])
    if w.d:
        read_pack(w, steps[2], pack, first, reader, block[weights:])
    lengths = read_vector(address(pack, (STOP, 0)), INT64) - read_vector(address(pack), INT64)
    for r in range(depth):
        weight = get(block, weights, r) if w.d else splat(1.0)
        put(block, weights, r, select(lengths > first + r, weight, past))
