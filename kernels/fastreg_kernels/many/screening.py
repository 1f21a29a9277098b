"""Reading a block of rows, and telling which of them count.

A row is missing if its weight, one of its features or all of its targets are NaN. A block is
(d + t + 2, ·): the columns of [X y], then each row's `WEIGHTS` and `FLAWS`. A missing row has
weight zero. The flaw of several rows is the largest of theirs.
"""

import math

from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.matrix import FLOAT64, PIECES, Matrix, Rows
from fastreg_kernels.reading import BLOCK, column, read_block, read_some, read_weights
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import LANES, bits, first_lanes, fma, load, select, splat, store
from fastreg_kernels.strips import lies_by_rows, row_address

WEIGHTS, FLAWS = -2, -1

MISSING, SOUND = -1.0, 0.0
TINY = 1.0
"""A value so small that a sum of squares of zero no longer proves a column constant."""
INFINITE_TARGET = 2.0
"""An infinity in one of several targets."""
INFINITE = 3.0

# The square of an ulp of this, with a weight of this, is still far from underflow.
_TINY_VALUE = 1e-60
# With this factor no sum of finite values overflows.
_SHRINK = 2.0**-32


@inline
def block_shape(rows: Rows) -> tuple[int, int]:
    return rows.X.d + rows.y.d + 2, BLOCK


@kernel
def screen(block: Floats, d: int, count: int) -> None:
    """Fill the flaws of a block's first `count` rows, and clear the weights of the missing ones."""
    last = len(block)
    t = last - 2 - d
    for i in range(0, count, LANES):
        weight = load(block, (last + WEIGHTS, i))
        size, tiny = weight * _SHRINK, (weight > 0.0) & (weight < _TINY_VALUE)
        for j in range(d):
            x = abs(load(block, (j, i)))
            size, tiny = fma(x, _SHRINK, size), tiny | ((x > 0.0) & (x < _TINY_VALUE))
        present = infinite = first_lanes(0)
        for j in range(d, d + t):
            y = abs(load(block, (j, i)))
            present, infinite = present | (y >= 0.0), infinite | (y == math.inf)
            tiny = tiny | ((y > 0.0) & (y < _TINY_VALUE))
        present = present & (size >= 0.0)
        flaw = select(tiny, splat(TINY), SOUND)
        flaw = select(infinite, INFINITE if t == 1 else INFINITE_TARGET, flaw)
        flaw = select(size == math.inf, INFINITE, flaw)
        store(block, (last + WEIGHTS, i), select(present, weight, 0.0))
        store(block, (last + FLAWS, i), select(present, flaw, MISSING))


@inline
def read_rows(rows: Rows, start: int, count: int, block: Floats) -> None:
    """Fill the block with rows[start : start + count], and weightless ones to a whole vector."""
    read_block(rows.X, start, count, block)
    read_block(rows.y, start, count, block[rows.X.d :])
    read_weights(rows.w, start, count, block[WEIGHTS])


@inline
def _are_finite(at: int, kind: int, step: int, count: int) -> bool:
    flawed, whole = first_lanes(0), count // LANES * LANES
    for i in range(0, whole, LANES):
        flawed = flawed | ~(abs(read_some(at + i * step, kind, step, LANES)) < math.inf)
    if whole < count:
        flawed = flawed | ~(abs(read_some(at + whole * step, kind, step, count - whole)) < math.inf)
    return not bits(flawed)


@jitable
def _is_finite_run(at: int, kind: int, step: int, count: int) -> bool:
    if kind == FLOAT64 and step == 8:  # Constants take the choices out of the loop.
        return _are_finite(at, FLOAT64, 8, count)
    return step != PIECES and _are_finite(at, kind, step, count)


@kernel
def is_surely_finite(X: Matrix) -> bool:
    """Tell whether X is finite, if it can be read in runs. That costs far less than `screen`."""
    finite = True
    if X.d > 1 and lies_by_rows(X):
        together = not X.order and X.row_step == X.d * X.column_step
        runs, length = (min(X.n, 1), X.n * X.d) if together else (X.n, X.d)
        for i in range(runs):
            finite = finite and _is_finite_run(row_address(X, i), X.kind, X.column_step, length)
        return finite
    for j in range(X.d):
        at, step, kind = column(X, j)
        finite = finite and not X.order and _is_finite_run(at + X.first * step, kind, step, X.n)
    return finite
