"""Ridge's leave-one-out errors for many penalties, in one read of tall rows.

With XᵀX = V M Vᵀ for the centred, weighted X, and u = Vᵀx, a row's leverage is
h = w / Σw + uᵀ(M + αI)⁻¹u, and its error when left out is its residual over 1 − h.
"""

from typing import NamedTuple

from fastreg_kernels.centring import read_rows
from fastreg_kernels.crew import shared
from fastreg_kernels.gram import SCALE
from fastreg_kernels.jit import inline, jitable, kernel, sizing
from fastreg_kernels.matrix import Rows
from fastreg_kernels.passes import part_of
from fastreg_kernels.product import multiply
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, carve, fill, padded, space
from fastreg_kernels.simd import LANES, bits, fma, load, select, splat, store, total
from fastreg_kernels.validation.tridiagonal import quadratic_forms

# The quotient loses the digits of 1 − h. Rows with less of it are marked, to be refitted.
_LEAST_FREEDOM = 1e-4
# An odd number of vectors, which spreads a block's rows over the cache.
_WIDTH = BLOCK + LANES


class Smoothers(NamedTuple):
    """The ridge fits of c penalties, on r directions, in working units."""

    moments: Floats
    V: Floats
    """(d, padded(r))."""
    multipliers: Floats
    """Those of M + αI, as in `tridiagonal`; without rows if M is diagonal."""
    inverses: Floats
    """(r, padded(c)): the reciprocals of its pivots."""
    slopes: Floats
    """(t, r, padded(c)): each target's slopes on u."""
    intercept_share: float
    """1 / Σw, or 0 without an intercept."""
    least: int
    """Which penalty is the smallest."""


@inline
def _set_freedoms(
    smoothers: Smoothers, roots: Floats, count: int, freedoms: Floats, doubtful: Floats
) -> None:
    """Turn leverages into 1 / (1 − h), or into 0 for rows that are then marked as doubtful."""
    for i in range(0, count, LANES):
        free = 1.0 - smoothers.intercept_share * load(roots, i) * load(roots, i)
        sound = free - load(freedoms, (smoothers.least, i)) > _LEAST_FREEDOM
        if bits(~sound):
            store(doubtful, i, select(sound, splat(0.0), 1.0), count - i)
        for a in range(len(freedoms)):
            store(freedoms, (a, i), select(sound, 1.0 / (free - load(freedoms, (a, i))), 0.0))


@jitable
def _sum_rows(
    rows: Rows, smoothers: Smoothers, squares: Floats, doubtful: Floats, scratch: Floats
) -> None:
    (X, y, _), (moments, V, multipliers, inverses, slopes, _, _) = rows, smoothers
    block, scratch = carve(scratch, (X.d + y.d, _WIDTH))
    U, scratch = carve(scratch, (V.shape[1], _WIDTH))
    squared, scratch = carve(scratch, (len(inverses), _WIDTH))
    freedoms, scratch = carve(scratch, (inverses.shape[1], _WIDTH))
    fitted, scratch = carve(scratch, (inverses.shape[1], _WIDTH))
    roots, scratch = carve(scratch, (BLOCK,))
    fill(squares, 0.0)
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        read_rows(rows, start, count, moments, roots, block)
        multiply(V, block, count, U[: len(squared)])
        if len(multipliers):
            quadratic_forms(multipliers, inverses, U, padded(count), freedoms[: len(squares)])
        else:
            for k in range(len(squared)):
                for i in range(0, count, LANES):
                    store(squared, (k, i), load(U, (k, i)) * load(U, (k, i)))
            multiply(inverses, squared, count, freedoms[: len(squares)])
        _set_freedoms(smoothers, roots, count, freedoms[: len(squares)], doubtful[start:])
        for k in range(y.d):
            multiply(slopes[k], U, count, fitted[: len(squares)])
            for a in range(len(squares)):
                sums = splat(0.0)
                for i in range(0, count, LANES):
                    residual = load(block, (X.d + k, i)) - load(fitted, (a, i))
                    error = residual * load(freedoms, (a, i))
                    sums = fma(error, error, sums)
                squares[a] += total(sums) / moments[SCALE, X.d + k] / moments[SCALE, X.d + k]


@jitable
def _sum_part(
    k: int, seat: int, rows: Rows, smoothers: Smoothers, first: int, arrays: tuple
) -> None:
    (squares, doubtful, scratches), part = arrays, part_of(rows, first + k, len(arrays[0]))
    marks = doubtful[part.X.first - rows.X.first :]
    _sum_rows(part, smoothers, squares[first + k], marks, scratches[seat])


_sum_parts = shared(_sum_part)


@kernel
def leave_one_out_squares(
    rows: Rows,
    smoothers: Smoothers,
    parts: tuple[int, int],
    squares: Floats,
    doubtful: Floats,
    scratches: Floats,
) -> None:
    """Fill that span of squares, (parts, c), with Σ w e² in the units of y and working units of w.

    Rows of leverage near 1 are left out of it, and set to 1 in `doubtful`, which comes as zeros.
    There is a row of `scratches` for each thread.
    """
    first, stop = parts
    _sum_parts(stop - first, len(scratches), rows, smoothers, first, (squares, doubtful, scratches))


@sizing
def leave_one_out_space(d: int, t: int, c: int) -> int:
    return (
        space((d + t) * _WIDTH)
        + 2 * space(padded(d) * _WIDTH)
        + 2 * space(padded(c) * _WIDTH)
        + BLOCK
    )
