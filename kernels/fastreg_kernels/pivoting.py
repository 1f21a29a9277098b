"""Householder QR with column pivoting (Businger and Golub, 1965), which can stop at the rank.

The matrix is given column by column: B[j] is column j, and becomes that of R. LAPACK's `dgeqp3`
always runs to the end, and cannot use threads without changing its bits.
"""

import math
from typing import NamedTuple

from fastreg_kernels.crew import crew_size, shared
from fastreg_kernels.jit import inline, jitable, subroutine
from fastreg_kernels.scratch import Floats, Integers, carve, fill, space
from fastreg_kernels.simd import LANES, fma, load, splat, store, total
from fastreg_kernels.vectors import inner, largest_at

# A column's squares are summed again when subtracting from them has left less than this share.
_CANCELLED = 1e-6
# A step of fewer values stays on one thread.
_SHARED_VALUES = 20_000


class _Work(NamedTuple):
    B: Floats
    vector: Floats
    """v, where the reflection is I − vvᵀ."""
    squares: Floats
    """Of what is left of each column."""
    summed: Floats
    """The same, when they were last summed."""


@inline
def _reflect(vector: Floats, a: Floats, b: Floats, start: int) -> None:
    """Reflect two columns side by side, which halves the reads of the vector and the waits."""
    whole, left = len(a) // LANES * LANES, len(a) % LANES
    last = load(vector, whole, left)
    on_a, on_b = last * load(a, whole, left), last * load(b, whole, left)
    other_a = other_b = splat(0.0)
    for i in range(start, whole, LANES):
        on_a, other_a = other_a, fma(load(vector, i), load(a, i), on_a)
        on_b, other_b = other_b, fma(load(vector, i), load(b, i), on_b)
    share_a, share_b = -total(on_a + other_a), -total(on_b + other_b)
    for i in range(start, whole, LANES):
        v = load(vector, i)
        new = fma(share_a, v, load(a, i)), fma(share_b, v, load(b, i))
        store(a, i, new[0])
        store(b, i, new[1])
    for i in range(whole, len(a)):
        a[i], b[i] = fma(share_a, vector[i], a[i]), fma(share_b, vector[i], b[i])


@jitable
def _reflect_part(part: int, seat: int, parts: int, k: int, work: _Work) -> None:
    """Apply reflection k to a part of the later columns."""
    (B, vector, squares, summed), count = work, len(work.B) - k - 1
    first, stop = k + 1 + count * part // parts, k + 1 + count * (part + 1) // parts
    for j in range(first, stop):
        if (j - first) % 2 == 0:  # An odd column pairs with itself.
            _reflect(vector, B[j], B[min(j + 1, stop - 1)], k // LANES * LANES)
        squares[j] -= B[j, k] * B[j, k]
        if squares[j] < _CANCELLED * summed[j]:
            squares[j] = summed[j] = inner(B[j, k + 1 :], B[j, k + 1 :])


_reflect_parts = shared(_reflect_part)


@inline
def _find_reflection(column: Floats, k: int, vector: Floats) -> None:
    """Fill the vector that clears a column below its entry k, and apply it to that column."""
    norm = math.copysign(math.sqrt(inner(column[k:], column[k:])), column[k])
    scale = 1.0 / math.sqrt(norm * (norm + column[k]))
    fill(vector[:k], 0.0)
    column[k] += norm
    for i in range(k, len(column)):
        vector[i], column[i] = scale * column[i], 0.0
    column[k] = -norm


@subroutine
def pivot(B: Floats, order: Integers, start: int, negligible: float, scratch: Floats) -> int:
    """Take steps from `start` on, until the squares of what is left are `negligible`.

    Return the steps so far. The columns' numbers in `order` move with them.
    """
    d, m = B.shape
    vector, scratch = carve(scratch, (m,))
    squares, scratch = carve(scratch, (d,))
    summed, scratch = carve(scratch, (d,))
    for j in range(start, d):
        squares[j] = summed[j] = inner(B[j, start:], B[j, start:])
    for k in range(start, min(d, m)):
        left, j = 0.0, k + largest_at(squares[k:])
        for other in range(k, d):
            left += squares[other]
        if left <= negligible:
            return k
        for i in range(m):
            B[k, i], B[j, i] = B[j, i], B[k, i]
        order[k], order[j], squares[j], summed[j] = order[j], order[k], squares[k], summed[k]
        _find_reflection(B[k], k, vector)
        parts = crew_size() if (d - k) * (m - k) >= _SHARED_VALUES else 1
        _reflect_parts(parts, parts, parts, k, _Work(B, vector, squares, summed))
    return min(d, m)


@inline
def pivot_space(d: int, m: int) -> int:
    return space(m) + 2 * space(d)
