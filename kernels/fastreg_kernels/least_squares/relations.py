"""The relations X₂ = X₁T along which slopes are shared. See `basis` and `rank` for the notation.

They hold only within rounding, so sharing moves the fitted values. That is harmless unless a column
varies little beside its rounding, as float32 timestamps do. Its relation is then *cut*: its row of
T is cleared, which leaves it no slope.
"""

import math

from fastreg_kernels.jit import jitable
from fastreg_kernels.least_squares.basis import Basis, squared_rounding, working_share
from fastreg_kernels.moments import FLOAT64_ROUNDING, SQUARES, penalty
from fastreg_kernels.scratch import Floats, carve, copy, fill
from fastreg_kernels.simd import LANES, fma, load, select, splat, store, total
from fastreg_kernels.vectors import add_multiple, inner

LARGEST_SHARE = 16.0
"""Entries of T up to this keep H well conditioned, and seldom call for an exchange."""

# A relation may move the fitted values, or a basic column, by this share of their norm.
_BEARABLE = 1e-3
# What a relation leaves of its column is seldom above the rounding, and never this far.
_MARGIN = 10.0


@jitable
def _cut_if_loose(
    moments: Floats, A: Floats, basis: Basis, other: int, size: float, scratch: Floats
) -> bool:
    """Cut a relation if it leaves too much of its column, beside a norm of `size`."""
    order, rank, allowed = basis.order, basis.T.shape[1], _BEARABLE * size
    if not _MARGIN * math.sqrt(squared_rounding(moments, basis, other)) > allowed:
        return False
    left, _ = carve(scratch, (A.shape[1],))
    copy(left, A[order[rank + other]])
    for i in range(rank):
        add_multiple(left, -working_share(moments, basis, other, i), A[order[i]])
    loose = math.sqrt(inner(left, left)) > allowed
    if loose:
        fill(basis.T[other], 0.0)
    return loose


@jitable
def cut_loose(moments: Floats, A: Floats, basis: Basis, coef: Floats, scratch: Floats) -> bool:
    """Cut the relations whose slopes in coef move a fit too far. Tell whether there were any."""
    d, cut = len(basis.order), False
    for other, j in enumerate(basis.order[basis.T.shape[1] :]):
        size = math.inf
        for k in range(len(coef)):
            if coef[k, 1 + j] and moments[SQUARES, d + k]:
                size = min(size, math.sqrt(moments[SQUARES, d + k]) / abs(coef[k, 1 + j]))
        cut |= _cut_if_loose(moments, A, basis, other, size, scratch)
    return cut


@jitable
def relative_loss(moments: Floats, alpha: float, A: Floats, coef: Floats, scratch: Floats) -> float:
    """Return the objective, up to a constant, with each target's share over its own squares."""
    d, loss = coef.shape[1] - 1, 0.0
    residuals, _ = carve(scratch, (A.shape[1],))
    for k in range(len(coef)):
        copy(residuals, A[d + k])
        squares = 0.0
        for j in range(d):
            add_multiple(residuals, -coef[k, 1 + j], A[j])
            squares += penalty(moments, alpha, j) * coef[k, 1 + j] ** 2
        if moments[SQUARES, d + k]:
            loss += (squares + inner(residuals, residuals)) / moments[SQUARES, d + k]
    return loss


@jitable
def _eliminate(row: Floats, share: float, pivot_row: Floats) -> float:
    """row −= share · pivot_row, clearing what cancels to rounding. Return its sum of squares."""
    squares = splat(0.0)
    for i in range(0, len(row), LANES):
        old = load(row, i, len(row) - i)
        new = fma(-share, load(pivot_row, i, len(row) - i), old)
        new = select(abs(new) > FLOAT64_ROUNDING * abs(old), new, 0.0)
        store(row, i, new, len(row) - i)
        squares = fma(new, new, squares)
    return total(squares)


@jitable
def exchange(moments: Floats, alpha: float, A: Floats, basis: Basis, scratch: Floats) -> None:
    """Swap columns into the basis until no row of T is long: the basis then has the big ones."""
    order, T, rank = basis.order, basis.T, basis.T.shape[1]
    sizes, scratch = carve(scratch, (len(T),))
    for j in range(len(T)):
        sizes[j] = _eliminate(T[j], 0.0, T[j])
    while len(T):
        enters = leaves = 0
        for j in range(len(T)):
            enters = j if sizes[j] > sizes[enters] else enters
        pivot_row = T[enters]
        for i in range(rank):
            leaves = i if abs(pivot_row[i]) > abs(pivot_row[leaves]) else leaves
        if not (rank and LARGEST_SHARE < abs(pivot_row[leaves]) < math.inf):
            return
        # It must stand in for the column that leaves, unless the penalty would shrink that more.
        squares = moments[SQUARES, order[leaves]]
        term = abs(working_share(moments, basis, enters, leaves)) * math.sqrt(squares)
        size = term * max(1.0, penalty(moments, alpha, order[leaves]) / squares / _BEARABLE)
        if _cut_if_loose(moments, A, basis, enters, size, scratch):
            sizes[enters] = 0.0
            continue
        head, pivot_row[leaves] = pivot_row[leaves], -1.0
        for j in range(len(T)):
            if j != enters and T[j, leaves] != 0.0:
                share, T[j, leaves] = T[j, leaves] / head, 0.0
                sizes[j] = _eliminate(T[j], share, pivot_row)
        for i in range(rank):
            pivot_row[i] /= -head
        sizes[enters] = _eliminate(pivot_row, 0.0, pivot_row)
        order[leaves], order[rank + enters] = order[rank + enters], order[leaves]
