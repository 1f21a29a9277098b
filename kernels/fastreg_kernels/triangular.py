"""Upper triangular factors: made by Cholesky, and solved with.

A factor R has d rows, and may carry further columns to the right of its triangle, which are
transformed along with it: cross-products [XᵀX Xᵀy] become [R Qᵀy].
"""

import math

import numpy as np

from fastreg_kernels.crew import crew_size, shared
from fastreg_kernels.gram import pitch
from fastreg_kernels.jit import inline, jitable, kernel, subroutine
from fastreg_kernels.scratch import Floats, flat, padded, space, stack_room, view
from fastreg_kernels.simd import LANES, address, first_lanes, fma, load, select, splat, store, total
from fastreg_kernels.tile import TILE_COLUMNS, TILE_VECTORS, VECTOR_BYTES, tile, transposed

# The rows that update the rest of the matrix at once; they stay in cache meanwhile.
_DEPTH = 64
# Rows in a part of the shared update, and the fewest columns that make sharing worth its cost.
_PART_ROWS, _SHARED_COLUMNS = 32, 96

_Operand = tuple[int, int]


@inline
def factor_shape(d: int, t: int) -> tuple[int, int]:
    """Return the padded shape that `cholesky` needs for d rows that carry t further columns."""
    return padded(d), pitch(d + t)


@inline
def factor_space(d: int, t: int) -> int:
    return space(padded(d) * pitch(d + t))


@inline
def _finish_row(R: Floats, first: int, i: int, least: float) -> bool:
    """Subtract rows first … i − 1 from row i and divide by the pivot, if that exceeds `least`.

    Otherwise the row becomes zero.
    """
    pivot = R[i, i]
    for k in range(first, i):
        pivot = fma(-R[k, i], R[k, i], pivot)
    inverse = 1.0 / math.sqrt(pivot) if pivot > least else 0.0
    for j in range(first, R.shape[1], LANES):
        row = load(R, (i, j))
        for k in range(first, i):
            row = fma(-R[k, i], load(R, (k, j)), row)
        store(R, (i, j), select(first_lanes(i - j), 0.0, row * inverse))
    return pivot > least


@inline
def _row_of_tiles(
    rows: int, columns: int, c: _Operand, a: _Operand, b: _Operand, depth: int, sign: float
) -> None:
    """Like `tile`, across any number of columns, rounded up to whole vectors."""
    for j in range(0, columns, TILE_COLUMNS):
        vectors = min(TILE_VECTORS, padded(columns - j) // LANES)
        into, right = (c[0] + 8 * j, c[1]), (b[0] + 8 * j, b[1], VECTOR_BYTES)
        tile(rows, vectors, into, a, right, depth, sign, a)


@subroutine
def _subtract(R: Floats, B: Floats, i: int, rows: int, top: int, depth: int, left: int) -> None:
    """B[i + r, left:] −= Σₖ R[top + k, i + r] B[top + k, left:], for r < min(rows, LANES)."""
    step, a = B.strides[0], (address(R, (top, i)), R.strides[0])
    c, b = (address(B, (i, left)), step), (address(B, (top, left)), step)
    _row_of_tiles(rows, B.shape[1] - left, c, a, b, depth, -1.0)


@subroutine
def add_products(T: Floats, R: Floats) -> None:
    """Add TᵀT to R's upper triangle. It reads up to a vector beyond T, for R's padding."""
    d = T.shape[1]
    for top in range(0, len(T), _DEPTH):
        for i in range(0, d, LANES):
            c, a = (address(R, (i, i)), R.strides[0]), (address(T, (top, i)), T.strides[0])
            _row_of_tiles(d - i, d - i, c, a, a, min(len(T) - top, _DEPTH), 1.0)


@jitable
def _update_part(part: int, seat: int, R: Floats, d: int, top: int) -> None:
    start = top + _DEPTH + part * _PART_ROWS
    for i in range(start, min(start + _PART_ROWS, d), LANES):
        _subtract(R, R, i, d - i, top, _DEPTH, i)


_update_parts = shared(_update_part)


@kernel
def cholesky_above(R: Floats, d: int, floors: Floats) -> int:
    """Like `cholesky`, but return the number of pivots, of which the i-th must exceed floors[i].

    One that does not leaves a row of zeros. Without floors, the first that is not positive ends it.
    """
    rank = 0
    for top in range(0, d, _DEPTH):
        for i in range(top, min(top + _DEPTH, d), LANES):
            if i > top:
                _subtract(R, R, i, d - i, top, i - top, i)
            for row in range(i, min(i + LANES, d)):
                rank += _finish_row(R, i, row, floors[row] if len(floors) else 0.0)
                if rank <= row and not len(floors):
                    return rank
        below = d - top - _DEPTH
        if below > 0:
            seats = crew_size() if below >= _SHARED_COLUMNS else 1
            _update_parts((below + _PART_ROWS - 1) // _PART_ROWS, seats, R, d, top)
    return rank


@inline
def cholesky(R: Floats, d: int) -> bool:
    """Overwrite the upper triangle A with R, where RᵀR = A, or return False if there is none."""
    return cholesky_above(R, d, flat(R)[:0]) == d


@subroutine
def solve_lower_from(R: Floats, B: Floats, start: int) -> None:
    """Like `solve_lower`, where the rows before `start` are solved already."""
    solved = view(0.0, stack_room(LANES * LANES), (LANES, LANES))
    inverses = view(0.0, stack_room(LANES), (LANES,))
    for first in range(start, len(B), LANES):
        rows, corner = B[first:], flat(R)[first * R.shape[1] + first :]
        if first:
            _subtract(R, B, first, len(rows), 0, first, 0)
        for k in range(min(LANES, len(rows))):
            inverses[k] = 1.0 / R[first + k, first + k]
        for j in range(0, B.shape[1], LANES):
            for k in range(LANES):  # Constant bounds keep the solved rows in registers.
                if k < len(rows):
                    rest = load(rows, (k, j))
                    for i in range(k):
                        factor = corner[np.uint64(i * R.shape[1] + k)]
                        rest = fma(-factor, load(solved, (i, 0)), rest)
                    store(solved, (k, 0), rest * inverses[k])
                    store(rows, (k, j), load(solved, (k, 0)))


@inline
def solve_lower(R: Floats, B: Floats) -> None:
    """Overwrite B, of d rows that are whole vectors long, with R⁻ᵀB."""
    solve_lower_from(R, B, 0)


@subroutine
def _subtract_later(R: Floats, B: Floats, first: int, left: int) -> None:
    """B[first + r, left:] −= Σₖ R[first + r, k] B[k, left:], for r < LANES and all later k."""
    turned, step = view(0.0, stack_room(_DEPTH * LANES), (_DEPTH, LANES)), B.strides[0]
    for top in range(first + LANES, len(B), _DEPTH):
        depth, a = min(_DEPTH, len(B) - top), (address(turned), VECTOR_BYTES)
        for k in range(0, depth, LANES):
            columns = transposed(address(R, (first, top + k)), R.strides[0])
            for i in range(LANES):
                store(turned, (k + i, 0), columns[i])
        c, b = (address(B, (first, left)), step), (address(B, (top, left)), step)
        _row_of_tiles(LANES, B.shape[1] - left, c, a, b, depth, -1.0)


@jitable
def back_substitute(R: Floats, B: Floats, triangular: bool) -> None:
    """Like `solve_upper`, and quicker if B is known to be upper `triangular`."""
    stop = len(B)
    for k in range(len(B) - 1, -1, -1):
        left = k // LANES * LANES if triangular else 0
        if B.shape[1] >= TILE_COLUMNS and (k + 1) % LANES == 0:
            stop = k + 1
            _subtract_later(R, B, stop - LANES, left)
        for j in range(left, B.shape[1], LANES):
            a, b = load(B, (k, j)), splat(0.0)
            c = e = b  # Four sums in turn hide the latency of each.
            for i in range(stop - 1, k, -1):
                a, b, c, e = b, c, e, fma(-R[k, np.uint64(i)], load(B, (i, j)), a)
            store(B, (k, j), ((a + b) + (c + e)) * (1.0 / R[k, k]))


@inline
def solve_upper(R: Floats, B: Floats) -> None:
    """Overwrite B, of d rows that are whole vectors long, with R⁻¹B."""
    back_substitute(R, B, False)


@inline
def dot(a: Floats, b: Floats, length: int) -> float:
    """Return a[:length] · b[:length], where both are zero from there up to a whole vector."""
    even = odd = splat(0.0)
    for i in range(0, length, LANES):
        even, odd = odd, fma(load(a, i), load(b, i), even)
    return total(even + odd)
