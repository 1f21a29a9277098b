"""Cholesky's method on `LANES` systems side by side. Every entry is a vector; see `sums`.

A factor R has the reciprocals of its pivots on its diagonal, and rows up to whole tiles, in which
anything may stand. Where there is no factor, it has NaN. An infinite diagonal entry takes its
column out of the system.
"""

from fastreg_kernels.jit import inline, jitable, subroutine
from fastreg_kernels.many.lane_tile import DIAGONAL, SIDE, lane_tile
from fastreg_kernels.many.sums import get, put
from fastreg_kernels.scratch import Floats, stack_room, view
from fastreg_kernels.simd import LANES, address, fma, load, splat, sqrt, store
from fastreg_kernels.tile import VECTOR_BYTES


@jitable
def _subtract_rows(R: Floats, first: int, top: int, j: int, width: int) -> None:
    """Subtract the share of the rows from `first` to `top` from the tile at R[top, j]."""
    step = R.strides[0]
    a, b = address(R, (first, top * LANES)), address(R, (first, j * LANES))
    c = address(R, (top, j * LANES)), step
    lane_tile(width, c, (a, b, step, VECTOR_BYTES), top - first, -1.0, False)


@inline
def _finish_column(R: Floats, top: int, j: int, count: int, tile: Floats, column: Floats) -> None:
    """Finish `count` rows of R's column j, from `top` on, with the factor of their diagonal tile.

    The `tile` holds that factor's columns as rows, and `column` receives this one. Both are small
    enough to stay in registers, so that no step waits for memory.
    """
    for i in range(count):
        value = get(R, top + i, j)
        for k in range(i):
            value = fma(-get(tile, i, k), load(column, k * LANES), value)
        store(column, i * LANES, value * get(tile, i, i))
        put(R, top + i, j, load(column, i * LANES))


@inline
def _finish_columns(R: Floats, top: int, first: int, stop: int) -> None:
    tile = view(0.0, stack_room((SIDE + 1) * SIDE * LANES), (SIDE + 1, SIDE * LANES))
    for j in range(SIDE):
        for i in range(j + 1):
            put(tile, j, i, get(R, top + i, top + j))
    for j in range(first, stop):
        _finish_column(R, top, j, SIDE, tile, tile[SIDE])


@inline
def factor(R: Floats, d: int, columns: int) -> None:
    """Overwrite [A B], of d rows and that many columns, with [R R⁻ᵀB], where RᵀR = A."""
    tile = view(0.0, stack_room((SIDE + 1) * SIDE * LANES), (SIDE + 1, SIDE * LANES))
    for top in range(0, d, SIDE):
        for j in range(top, columns if top else 0, SIDE):
            _subtract_rows(R, 0, top, j, DIAGONAL if j == top else columns - j)
        for j in range(SIDE):
            _finish_column(R, top, top + j, j, tile, tile[j])
            pivot = get(R, top + j, top + j)
            if top + j < d:
                for k in range(j):
                    pivot = fma(-get(tile, j, k), get(tile, j, k), pivot)
                pivot = sqrt(1.0 / pivot)
                put(R, top + j, top + j, pivot)
            put(tile, j, j, pivot)
        for j in range(top + SIDE, columns):
            _finish_column(R, top, j, SIDE, tile, tile[SIDE])


@inline
def solve(R: Floats, d: int, column: int, out: Floats, at: tuple[int, int]) -> None:
    """Fill a row of `out`, from the entry `at` on, with R⁻¹ times a column that lies beside R."""
    (row, first), last = at, splat(0.0)
    for i in range(d - 1, -1, -1):
        value = get(R, i, column)
        for j in range(d - 1, i + 1, -1):
            value = fma(-get(R, i, j), get(out, row, first + j), value)
        if i + 1 < d:  # From a register, since each row waits for this term.
            value = fma(-get(R, i, i + 1), last, value)
        last = value * get(R, i, i)
        put(out, row, first + i, last)


@inline
def bound_variances(R: Floats, d: int, out: Floats, row: int) -> None:
    """Fill out[row] with upper bounds on the diagonal of A⁻¹, in O(d²).

    The rows of R⁻¹ have the largest sums if no terms cancel in the substitution.
    """
    last = splat(0.0)
    for i in range(d - 1, -1, -1):
        value = splat(1.0)
        for j in range(d - 1, i + 1, -1):
            value = fma(abs(get(R, i, j)), get(out, row, j), value)
        if i + 1 < d:
            value = fma(abs(get(R, i, i + 1)), last, value)
        last = value * get(R, i, i)
        put(out, row, i, last)
    for i in range(d):
        put(out, row, i, get(out, row, i) * get(out, row, i))


@subroutine
def find_variances(R: Floats, d: int, spare: int, out: Floats, row: int) -> None:
    """Fill out[row] with the diagonal of A⁻¹. R⁻ᵀ is formed in the columns from `spare` on."""
    for top in range(0, d, SIDE):
        for i in range(top, top + SIDE):
            for j in range(top + SIDE):
                put(R, i, spare + j, splat(1.0 if i == j else 0.0))
        for j in range(0, top, SIDE):
            _subtract_rows(R, j, top, spare + j, SIDE)
        _finish_columns(R, top, spare, spare + top + SIDE)
    for j in range(d):
        variance = splat(0.0)
        for i in range(j, d):
            variance = fma(get(R, i, spare + j), get(R, i, spare + j), variance)
        put(out, row, j, variance)
