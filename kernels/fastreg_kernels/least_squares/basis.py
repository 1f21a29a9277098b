"""Solving on a basis of columns, for the slopes of smallest norm.

If the r basic columns X₁ span the others, X₂ = X₁T, then slopes b act only through
c = b₁ + T b₂. The smallest b for a given c is [I T]ᵀH⁻¹c, with H = I + TTᵀ, and its squared norm
is cᵀH⁻¹c. So the problem becomes one of full rank in c. A design of full rank is its own basis.

With a penalty, refinement also moves b where X does not see it, since T is only as good as
float64, and the penalty alone then says where b belongs.
"""

import math
from typing import NamedTuple

from fastreg_kernels.gram import SCALE, WEIGHT_SCALE
from fastreg_kernels.jit import inline, jitable, kernel, sizing
from fastreg_kernels.moments import SQUARES, floor, penalty
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, fill, padded, space
from fastreg_kernels.simd import LANES, fma, load, splat, store
from fastreg_kernels.triangular import factor_shape, factor_space, solve_lower, solve_upper

# A penalty must be this many times a column's rounding times the largest, as a step moves all the
# other columns. Otherwise that rounding would steer it.
_PENALTY_MARGIN = 10.0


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
def carve_basis(order: Integers, rank: int, t: int, scratch: Floats) -> tuple[Basis, Floats]:
    R, scratch = carve(scratch, factor_shape(rank, t))
    T, scratch = carve(scratch, (len(order) - rank, rank))
    H, scratch = carve(scratch, factor_shape(rank, 0))
    return Basis(R, order, T, H), scratch


@sizing
def basis_space(m: int, d: int, t: int) -> int:
    least = min(m, d)
    return factor_space(least, t) + space(d * least) + factor_space(least, 0)


@jitable
def _lift(moments: Floats, basis: Basis, c: Floats, slopes: Floats) -> None:
    """Fill the slopes of smallest norm for c, which is overwritten; both in working units.

    b₁ is taken as c − T b₂. H⁻¹c is the same, but its error would reach the fitted values.
    """
    order, T, rank = basis.order, basis.T, len(c)
    for k in range(0, c.shape[1], LANES):
        for i in range(rank):
            store(c, (i, k), load(c, (i, k)) * moments[SCALE, order[i]])
            store(slopes, (order[i], k), load(c, (i, k)))
    solve_lower(basis.H, c)
    solve_upper(basis.H, c)
    for k in range(0, c.shape[1], LANES):
        for other, j in enumerate(order[rank:]):
            slope = splat(0.0)
            for i in range(rank):
                slope = fma(T[other, i], load(c, (i, k)), slope)
            store(slopes, (j, k), slope)
            for i in range(rank):
                store(slopes, (order[i], k), fma(-T[other, i], slope, load(slopes, (order[i], k))))
        for j in range(len(order)):
            store(slopes, (j, k), load(slopes, (j, k)) / moments[SCALE, j])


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
def working_share(moments: Floats, basis: Basis, other: int, i: int) -> float:
    """Return T[other, i] in working units."""
    _, order, T, _ = basis
    return T[other, i] * moments[SCALE, order[T.shape[1] + other]] / moments[SCALE, order[i]]


@jitable
def squared_rounding(moments: Floats, basis: Basis, other: int) -> float:
    """Return that of another column or of its basic ones' terms, or 0 if it has no terms."""
    order, rank, terms = basis.order, basis.T.shape[1], 0.0
    for i in range(rank):
        terms += (working_share(moments, basis, other, i) * floor(moments, order[i])) ** 2
    return max(floor(moments, order[rank + other]) ** 2, terms) if terms else 0.0


@jitable
def _rounding_share(moments: Floats, alpha: float, basis: Basis, other: int) -> float:
    """Return another column's rounding over the root of its penalty."""
    j = basis.order[basis.T.shape[1] + other]
    squares = min(squared_rounding(moments, basis, other), moments[SQUARES, j])
    return math.sqrt(squares) / math.sqrt(penalty(moments, alpha, j)) if squares else 0.0


@jitable
def _largest_share(moments: Floats, alpha: float, basis: Basis) -> float:
    largest = 0.0
    for other in range(len(basis.T) if alpha else 0):
        largest = max(largest, _rounding_share(moments, alpha, basis, other))
    return largest


@inline
def _steering(moments: Floats, alpha: float, basis: Basis, other: int, largest: float) -> float:
    """Return how far rounding steers another column's step, or 0 if the penalty cannot place it."""
    product = largest * _rounding_share(moments, alpha, basis, other)
    return math.sqrt(product) if _PENALTY_MARGIN * product < 1.0 else 0.0


@kernel
def penalty_contraction(moments: Floats, alpha: float, basis: Basis) -> float:
    """Return the factor by which `step_in_basis` shrinks the error that X does not see."""
    largest, contraction = _largest_share(moments, alpha, basis), 0.0
    for other in range(len(basis.T) if alpha else 0):
        contraction = max(contraction, _steering(moments, alpha, basis, other, largest))
    return contraction


@jitable
def _split_gradient(moments: Floats, alpha: float, basis: Basis, B: Floats, parts: Floats) -> None:
    """Fill parts, in the basis's order and the user's units, with u = H⁻¹Tᵀe, and then e − T u.

    e = g₂ − T g₁ is what keeps the gradient g, which is in B, from being one that X could cause.
    """
    order, T, rank = basis.order, basis.T, basis.T.shape[1]
    largest = _largest_share(moments, alpha, basis)
    fill(parts, 0.0)
    for other, j in enumerate(order[rank:]):
        if _steering(moments, alpha, basis, other, largest):
            for k in range(0, B.shape[1], LANES):
                e = load(B, (j, k)) / moments[SCALE, j]
                for i in range(rank):
                    e = fma(-T[other, i] / moments[SCALE, order[i]], load(B, (order[i], k)), e)
                store(parts, (rank + other, k), e)
                for i in range(rank):
                    store(parts, (i, k), fma(T[other, i], e, load(parts, (i, k))))
    solve_lower(basis.H, parts[:rank])
    solve_upper(basis.H, parts[:rank])
    for k in range(0, B.shape[1], LANES):
        for other in range(len(T)):
            e = load(parts, (rank + other, k))
            for i in range(rank):
                e = fma(-T[other, i], load(parts, (i, k)), e)
            store(parts, (rank + other, k), e)


@jitable
def step_in_basis(moments: Floats, alpha: float, basis: Basis, B: Floats, scratch: Floats) -> None:
    """Overwrite a centred gradient B, (d, padded(t)), with Newton's step."""
    order, rank = basis.order, basis.T.shape[1]
    parts, scratch = carve(scratch, (len(order) if alpha else 0, B.shape[1]))
    if len(parts):
        _split_gradient(moments, alpha, basis, B, parts)
    for i in range(min(rank, len(parts))):
        for k in range(B.shape[1]):
            B[order[i], k] += parts[i, k] * moments[SCALE, order[i]]
    solve_in_basis(moments, basis, B, True, scratch)
    for i in range(len(parts)):
        for k in range(B.shape[1]):
            unseen = parts[i, k] / alpha / moments[WEIGHT_SCALE] / moments[SCALE, order[i]]
            B[order[i], k] += -unseen if i < rank else unseen


@inline
def solve_in_basis_space(d: int, t: int) -> int:
    return space(d * padded(t))
