"""Screened rows near the two ends of a window, kept row by row so that each is read only once.

A row is [X y], its weight and its flaw. If it does not count, its values are zero.
"""

import math
from typing import NamedTuple

from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.many.screening import WEIGHTS, block_shape, read_rows, screen
from fastreg_kernels.many.states import CELL
from fastreg_kernels.matrix import Rows
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, space
from fastreg_kernels.simd import LANES, address, first_lanes, select, store
from fastreg_kernels.tile import transposed

OLD, NEW = 0, 1

_SHELVES = 4
# A shelf repeats the first rows of the next, so that every cell lies on one.
_STRIDE = 128
_LENGTH = _STRIDE + CELL


class Shelves(NamedTuple):
    rows: Floats
    """(shelves · length, width)."""
    held: Integers
    """One more than the number of the stretch of rows on each shelf."""
    block: Floats
    shared: bool
    """Whether windows are so short that their ends can share the shelves."""


@inline
def _shapes(rows: Rows) -> tuple[tuple[int, int], tuple[int, int]]:
    width = space(block_shape(rows)[0])
    return (_SHELVES * _LENGTH, width), (width, _LENGTH)


def shelves_space(rows: Rows) -> int:
    return sum(map(math.prod, _shapes(rows))) + space(_SHELVES)


@jitable
def carve_shelves(rows: Rows, reach: int, scratch: Floats) -> tuple[Shelves, Floats]:
    kept, scratch = carve(scratch, _shapes(rows)[0])
    held, scratch = carve_integers(scratch, (_SHELVES,))
    block, scratch = carve(scratch, _shapes(rows)[1])
    shared = reach + 4 * CELL <= (_SHELVES - 1) * _STRIDE
    return Shelves(kept, held, block[: block_shape(rows)[0]], shared), scratch


@kernel
def _stock(rows: Rows, start: int, block: Floats, shelf: Floats) -> None:
    count, columns = min(_LENGTH, rows.X.n - start), len(block) - 2
    read_rows(rows, start, count, block)
    screen(block, rows.X.d, count)
    for i in range(0, count, LANES):
        for j in range(0, len(block), LANES):
            lines = transposed(address(block, (j, i)), block.strides[0])
            for k in range(LANES):
                cleared = first_lanes(0 if block[WEIGHTS, i + k] > 0.0 else columns - j)
                store(shelf, (i + k, j), select(cleared, 0.0, lines[k]))


@inline
def place_of(rows: Rows, shelves: Shelves, end: int, i: int) -> int:
    """Return where in `shelves.rows` a cell from row i on lies, near the `OLD` or the `NEW` end."""
    stretch, half = i // _STRIDE, _SHELVES // 2
    shelf = stretch % _SHELVES if shelves.shared else end * half + stretch % half
    if shelves.held[shelf] != stretch + 1:
        _stock(rows, stretch * _STRIDE, shelves.block, shelves.rows[shelf * _LENGTH :])
        shelves.held[shelf] = stretch + 1
    return shelf * _LENGTH + i % _STRIDE
