"""Upper triangular factors: made by Cholesky or by Householder reflections, and solved with.

A factor R has d rows, and may carry further columns to the right of its triangle, which are
transformed along with it: cross-products [XᵀX Xᵀy] become [R Qᵀy].
"""

import math

from fastreg_kernels.gram import pitch
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.scratch import Floats, padded, space
from fastreg_kernels.simd import LANES, address, first_lanes, fma, load, select, splat, store, total
from fastreg_kernels.tile import TILE_COLUMNS, TILE_VECTORS, VECTOR_BYTES, tile

# The rows that update the rest of the matrix at once; they stay in cache meanwhile.
_DEPTH = 64
# Far below any data in working units, and still safe to divide by.
_NEGLIGIBLE_SQUARES = 1e-290


@inline
def factor_shape(d: int, t: int) -> tuple[int, int]:
    """Return the padded shape that `cholesky` needs for d rows that carry t further columns."""
    return padded(d), pitch(d + t)


@inline
def factor_space(d: int, t: int) -> int:
    return space(padded(d) * pitch(d + t))


@inline
def _finish_row(R: Floats, first: int, i: int) -> bool:
    """Subtract rows first … i − 1 from row i and divide by the pivot, if that is positive."""
    pivot = R[i, i]
    for k in range(first, i):
        pivot = fma(-R[k, i], R[k, i], pivot)
    inverse = 1.0 / math.sqrt(pivot)
    for j in range(first, R.shape[1], LANES):
        row = load(R, (i, j))
        for k in range(first, i):
            row = fma(-R[k, i], load(R, (k, j)), row)
        store(R, (i, j), select(first_lanes(i - j), 0.0, row * inverse))
    return pivot > 0.0


@kernel
def cholesky(R: Floats, d: int) -> bool:
    """Overwrite the upper triangle A with R, where RᵀR = A, or return False if there is none."""
    step = R.strides[0]
    for top in range(0, d, _DEPTH):
        for i in range(top, d, LANES):
            for j in range(i, R.shape[1] if i > top else i, TILE_COLUMNS):
                c, a = (address(R, (i, j)), step), (address(R, (top, i)), step)
                b = address(R, (top, j)), step, VECTOR_BYTES
                vectors = min(TILE_VECTORS, (R.shape[1] - j) // LANES)
                tile(d - i, vectors, c, a, b, min(i - top, _DEPTH), -1.0, c[0])
            for row in range(i, min(i + LANES, d, top + _DEPTH)):
                if not _finish_row(R, i, row):
                    return False
    return True


@jitable
def solve_lower(R: Floats, B: Floats) -> None:
    """Overwrite B, of d rows that are whole vectors long, with R⁻ᵀB."""
    for j in range(0, B.shape[1], LANES):
        for k in range(len(B)):
            solved = load(B, (k, j)) / R[k, k]
            store(B, (k, j), solved)
            for i in range(k + 1, len(B)):
                store(B, (i, j), fma(-R[k, i], solved, load(B, (i, j))))


@jitable
def solve_upper(R: Floats, B: Floats) -> None:
    """Overwrite B, of d rows that are whole vectors long, with R⁻¹B."""
    for k in range(len(B) - 1, -1, -1):
        for j in range(0, B.shape[1], LANES):
            rest = load(B, (k, j))
            for i in range(len(B) - 1, k, -1):
                rest = fma(-R[k, i], load(B, (i, j)), rest)
            store(B, (k, j), rest / R[k, k])


@inline
def dot(a: Floats, b: Floats, length: int) -> float:
    """Return a[:length] · b[:length], where both are zero from there up to a whole vector."""
    even = odd = splat(0.0)
    for i in range(0, length, LANES):
        even, odd = odd, fma(load(a, i), load(b, i), even)
    return total(even + odd)


@kernel
def absorb(R: Floats, d: int, block: Floats, count: int) -> None:
    """Update the first d rows of R so that RᵀR gains BᵀB, by Householder reflections.

    The `count` new rows B are given as columns: block[j, i] = B[i, j], with zeros from `count` up
    to a whole vector. The block is overwritten. R's diagonal stays non-negative.
    """
    for k in range(d):
        pivot_column = block[k]
        squares = dot(pivot_column, pivot_column, count)
        if squares < _NEGLIGIBLE_SQUARES:
            continue
        norm = math.sqrt(fma(R[k, k], R[k, k], squares))
        inverse_norm, inverse_head = 1.0 / norm, 1.0 / (R[k, k] + norm)
        growth = squares * inverse_head
        for j in range(k + 1, len(block)):
            other, old = block[j], R[k, j]
            # As a small change to the old entry, so that long runs round it once a block.
            new = fma(fma(-old, growth, dot(pivot_column, other, count)), inverse_norm, old)
            R[k, j], share = new, -(old + new) * inverse_head
            for i in range(0, count, LANES):
                store(other, i, fma(share, load(pivot_column, i), load(other, i)))
        R[k, k] = norm
