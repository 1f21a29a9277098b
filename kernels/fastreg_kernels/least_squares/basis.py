"""Solving on a basis of columns, for the slopes of smallest norm.

If the r basic columns X₁ span the others, X₂ = X₁T, then slopes b act only through
c = b₁ + T b₂. The smallest b for a given c is [I T]ᵀH⁻¹c, with H = I + TTᵀ, and its squared norm
is cᵀH⁻¹c. So the problem becomes one of full rank in c. A design of full rank is its own basis.
"""

from typing import NamedTuple

from fastreg_kernels.gram import SCALE
from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, padded, space
from fastreg_kernels.simd import LANES, fma, load, splat, store
from fastreg_kernels.triangular import solve_lower, solve_upper


class Basis(NamedTuple):
    R: Floats
    """The factor of the basic columns and their penalty, in working units."""
    order: Integers
    """The basic columns, then the others. Empty if all are basic, in their own order."""
    T: Floats
    """(d − r, r): each other column in terms of the basic ones, in the user's units."""
    H: Floats
    """The Cholesky factor of I + TᵀT."""


@inline
def whole_basis(R: Floats) -> Basis:
    """Return the basis of a design of full rank."""
    return Basis(R, carve_integers(R[0], (0,))[0], R[:0], R[:0])


@jitable
def _lift(moments: Floats, basis: Basis, c: Floats, slopes: Floats) -> None:
    """Fill the slopes of smallest norm for c, which is overwritten; both in working units."""
    order, T, rank = basis.order, basis.T, len(c)
    for k in range(0, c.shape[1], LANES):
        for i in range(rank):
            store(c, (i, k), load(c, (i, k)) * moments[SCALE, order[i]])
    solve_lower(basis.H, c)
    solve_upper(basis.H, c)
    for k in range(0, c.shape[1], LANES):
        for place, j in enumerate(order):
            slope = load(c, (place, k)) if place < rank else splat(0.0)
            for i in range(0 if place < rank else rank):
                slope = fma(T[place - rank, i], load(c, (i, k)), slope)
            store(slopes, (j, k), slope / moments[SCALE, j])


@jitable
def solve_in_basis(
    moments: Floats, basis: Basis, B: Floats, gradient: bool, scratch: Floats
) -> None:
    """Overwrite B, (d, padded(t)), with slopes.

    It holds the centred `gradient` of all d columns, or else Qᵀy in its first r rows.
    """
    whole = len(basis.order) == 0
    c = B if whole else carve(scratch, (basis.T.shape[1], B.shape[1]))[0]
    for i in range(0 if whole else len(c)):
        for k in range(0, B.shape[1], LANES):
            store(c, (i, k), load(B, (basis.order[i] if gradient else i, k)))
    if gradient:
        solve_lower(basis.R, c)
    solve_upper(basis.R, c)
    if not whole:
        _lift(moments, basis, c, B)


@inline
def solve_in_basis_space(d: int, t: int) -> int:
    return space(d * padded(t))
