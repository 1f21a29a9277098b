"""The direction of greatest covariance with several targets: a dominant singular vector."""

from fastreg_kernels.jit import inline, jitable, sizing
from fastreg_kernels.pls.lanczos import lanczos, lanczos_space
from fastreg_kernels.product import multiply
from fastreg_kernels.scratch import Floats, carve, copy, fill, flat, padded, space
from fastreg_kernels.triangular import add_products
from fastreg_kernels.vectors import add_multiple, inner, set_multiple

# Enough to part eigenvalues that differ in their last bit. Of equal ones, any will do.
_MOST_SQUARINGS = 60
# If the other eigenvalues hold less than this share of the trace, one squaring leaves rounding.
_NEARLY_RANK_ONE = 1e-9
# Beyond this size, a squaring takes too long beside a step of Lanczos's method.
_LARGEST_SQUARED = 40
# The rows of S or Sᵀ that are multiplied at a time.
_PIECE = 64


@jitable
def _normalise(M: Floats) -> None:
    trace = 0.0
    for i in range(len(M)):
        trace += M[i, i]
    set_multiple(flat(M), 1.0 / trace, flat(M))


@jitable
def _dominant_eigenvector(M: Floats, spare: Floats, scratch: Floats) -> tuple[Floats]:
    """Return a dominant eigenvector of a positive semidefinite M, which is overwritten.

    A small M is squared until it has rank one, and gives its largest row.
    """
    size = len(M)
    if size > _LARGEST_SQUARED:
        _normalise(M)
        lanczos(M, spare, scratch)
        return (scratch[:size],)
    for _ in range(_MOST_SQUARINGS):
        _normalise(M)
        converged = inner(flat(M), flat(M)) > 1.0 - _NEARLY_RANK_ONE
        multiply(M, M, size, spare)
        M, spare = spare, M
        if converged:
            break
    best = 0
    for i in range(size):
        best = i if M[i, i] > M[best, best] else best
    return (M[best],)


@inline
def _add_by_tiles(S: Floats, M: Floats, piece: Floats) -> None:
    """Add the upper triangle of SSᵀ or SᵀS, whichever is smaller, by way of pieces of Sᵀ or S."""
    t, d = S.shape
    fill(piece, 0.0)
    for top in range(0, max(t, d), len(piece)):
        count = min(len(piece), max(t, d) - top)
        for k in range(t if t <= d else 0):
            for i in range(count):
                piece[i, k] = S[k, top + i]
        for i in range(0 if t <= d else count):
            copy(piece[i], S[top + i])
        add_products(piece[:count], M)


@jitable
def dominant_direction(S: Floats, w: Floats, scratch: Floats) -> None:
    """Fill w with a multiple of the first right singular vector of S, (t, d), which is not zero."""
    t, d = S.shape
    size, tiled = padded(min(t, d)), t > min(d, _LARGEST_SQUARED)
    M, scratch = carve(scratch, (size, size))
    spare, scratch = carve(scratch, (size, size))
    fill(M, 0.0)
    if tiled:
        _add_by_tiles(S, M, carve(scratch, (min(max(t, d), _PIECE), size))[0])
    for i in range(min(t, d)):
        for j in range(i, min(t, d)):
            M[j, i] = M[i, j] = M[i, j] if tiled else inner(S[j], S[i])
    (vector,) = _dominant_eigenvector(M, spare, scratch)
    fill(w, 0.0)
    for k in range(t):
        add_multiple(w, vector[k] if t <= d else inner(S[k], vector), S[k])


@sizing
def direction_space(d: int, t: int) -> int:
    size = padded(min(t, d))
    return 2 * space(size * size) + max(space(_PIECE * size), lanczos_space(size))
