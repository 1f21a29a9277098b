"""The direction of greatest covariance with several targets: a dominant singular vector."""

from fastreg_kernels.jit import jitable
from fastreg_kernels.product import multiply
from fastreg_kernels.scratch import Floats, carve, fill, flat, padded, space
from fastreg_kernels.vectors import add_multiple, inner, set_multiple

# Enough to part eigenvalues that differ in their last bit. Of equal ones, any will do.
_MOST_SQUARINGS = 60
# If the other eigenvalues hold less than this share of the trace, one squaring leaves rounding.
_NEARLY_RANK_ONE = 1e-9


@jitable
def _dominant_eigenvector(M: Floats, spare: Floats) -> tuple[Floats]:
    """Square a positive semidefinite M until it has rank one, and return its largest row."""
    size = len(M)
    for _ in range(_MOST_SQUARINGS):
        trace = 0.0
        for i in range(size):
            trace += M[i, i]
        set_multiple(flat(M), 1.0 / trace, flat(M))
        converged = inner(flat(M), flat(M)) > 1.0 - _NEARLY_RANK_ONE
        multiply(M, M, size, spare)
        M, spare = spare, M
        if converged:
            break
    best = 0
    for i in range(size):
        best = i if M[i, i] > M[best, best] else best
    return (M[best],)


@jitable
def dominant_direction(S: Floats, w: Floats, scratch: Floats) -> None:
    """Fill w with a multiple of the first right singular vector of S, (t, d), which is not zero."""
    t, d = S.shape
    size = padded(min(t, d))
    M, scratch = carve(scratch, (size, size))
    spare, scratch = carve(scratch, (size, size))
    fill(M, 0.0)
    for k in range(t):
        for i in range(k + 1 if t <= d else d):
            if t <= d:
                M[k, i] = M[i, k] = inner(S[k], S[i])
            else:
                add_multiple(M[i, :d], S[k, i], S[k])
    (vector,) = _dominant_eigenvector(M, spare)
    fill(w, 0.0)
    for k in range(t):
        add_multiple(w, vector[k] if t <= d else inner(S[k], vector), S[k])


@jitable
def direction_space(d: int, t: int) -> int:
    return 2 * space(padded(min(t, d)) ** 2)
