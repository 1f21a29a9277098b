"""The dominant eigenvector of a large matrix, by Lanczos's method with full reorthogonalisation.

The rows of Q are an orthonormal basis of v, Mv, M²v, …, in which M is a tridiagonal T.
"""

import math

from fastreg_kernels.jit import inline, jitable, subroutine
from fastreg_kernels.moments import EPSILON
from fastreg_kernels.scratch import Floats, carve, fill, space
from fastreg_kernels.vectors import add_multiple, inner, set_multiple

_DIAGONAL, _BESIDE, _PIVOTS, _VECTOR, _ROWS = range(5)
# Each halves an interval that starts as [0, 2], around an eigenvalue of at least 1 / len(M).
_BISECTIONS = 70
# Each gains the digits of the gap to the next eigenvalue over the rounding of this one.
_INVERSE_STEPS = 3
# Finding T's eigenvector costs about as much as a step, so it is done only this often.
_STEPS_A_CHECK = 6
_GOLDEN = (math.sqrt(5.0) - 1.0) / 2.0


@inline
def _is_above(shift: float, T: Floats, size: int) -> bool:
    """Tell whether a shift is above T's eigenvalues, and if so fill the pivots of shift − T."""
    taken = 0.0
    for i in range(size):
        T[_PIVOTS, i] = shift - T[_DIAGONAL, i] - taken
        if not T[_PIVOTS, i] > 0.0:
            return False
        taken = T[_BESIDE, i] ** 2 / T[_PIVOTS, i]
    return True


@jitable
def _solve_tridiagonal(T: Floats, size: int) -> float:
    """Fill T's dominant unit eigenvector, and return its value. No term of it is negative."""
    low, high, y = 0.0, 2.0, T[_VECTOR, :size]
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2.0
        low, high = (low, middle) if _is_above(middle, T, size) else (middle, high)
    _is_above(high, T, size)
    fill(y, 1.0)
    for _ in range(_INVERSE_STEPS):
        for i in range(1, size):
            y[i] += T[_BESIDE, i - 1] / T[_PIVOTS, i - 1] * y[i - 1]
        later = 0.0
        for i in range(size - 1, -1, -1):
            y[i] = later = (y[i] + T[_BESIDE, i] * later) / T[_PIVOTS, i]
        set_multiple(y, 1.0 / math.sqrt(inner(y, y)), y)
    return high


@inline
def _extend(M: Floats, Q: Floats, k: int, v: Floats, T: Floats) -> None:
    """Fill T's row k, and v with what Q lacks of M Q[k]."""
    for i in range(len(M)):
        v[i] = inner(M[i], Q[k])
    T[_DIAGONAL, k] = inner(v, Q[k])
    for _ in range(2):
        for i in range(k, -1, -1):
            add_multiple(v, -inner(v, Q[i]), Q[i])
    T[_BESIDE, k] = math.sqrt(inner(v, v))


@subroutine
def lanczos(M: Floats, Q: Floats, scratch: Floats) -> None:
    """Start scratch with the dominant eigenvector of a semidefinite M of trace 1.

    Q has M's shape, and is overwritten.
    """
    v, scratch = carve(scratch, (len(M),))
    T, _ = carve(scratch, (_ROWS, len(M)))
    for i in range(len(M)):  # No pattern in the data is orthogonal to this.
        v[i] = (i + 1) * (i + 1) * _GOLDEN % 1.0 - 0.5
    size, length = 0, math.sqrt(inner(v, v))
    while True:
        set_multiple(Q[size], 1.0 / length, v)
        _extend(M, Q, size, v, T)
        size, length = size + 1, T[_BESIDE, size]
        if size % _STEPS_A_CHECK == 0 or size == len(M) or length <= EPSILON:
            value = _solve_tridiagonal(T, size)
            if size == len(M) or not length * T[_VECTOR, size - 1] > EPSILON * value:
                break
    fill(v, 0.0)
    for i in range(size):
        add_multiple(v, T[_VECTOR, i], Q[i])


@inline
def lanczos_space(size: int) -> int:
    return space(size) + space(_ROWS * size)
