"""Exactly dependent columns, such as constants, copies and full sets of indicators, without QR.

Cross-products cannot tell such a column from one that adds a part in 10⁷. So Cholesky only
proposes X₂ = X₁T, and a pass over the columns involved then checks that. `basis` has the
notation.
"""

import math

import numpy as np

from fastreg_kernels.gram import ORIGIN, SCALE
from fastreg_kernels.jit import driver, inline, kernel, sizing
from fastreg_kernels.least_squares.basis import (
    Basis,
    solve_in_basis,
    solve_in_basis_space,
    whole_basis,
)
from fastreg_kernels.least_squares.direct import (
    direct_space,
    solve_by_cholesky,
    solve_with_factor,
    solving_shape,
)
from fastreg_kernels.least_squares.left_over import MOST_LEFT_OVER, left_over_space, relations_hold
from fastreg_kernels.least_squares.problem import PROMISE, set_coefficients
from fastreg_kernels.least_squares.rank import factor_metric
from fastreg_kernels.least_squares.relations import LARGEST_SHARE
from fastreg_kernels.matrix import Rows, columns_between
from fastreg_kernels.moments import (
    COUNT,
    EPSILON,
    FACTOR,
    FORM,
    HEAD,
    OFFSET,
    ROUNDING,
    SQUARES,
    copy_triangle,
    keep_factor,
    penalty,
)
from fastreg_kernels.qr import factor_rows, factor_rows_space
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import (
    Floats,
    Integers,
    carve,
    carve_integers,
    copy,
    fill,
    flat,
    padded,
    reserve,
    space,
)
from fastreg_kernels.triangular import cholesky_above, factor_shape, factor_space, solve_upper
from fastreg_kernels.vectors import add_multiple, set_multiple

# A pivot below this share of its column's squares is noise, or too small for rung 1 in any case.
_SUSPECT = 1e-9
# A penalty may let a tiny left-over steer the slopes, so a mere factor drops only what QR would.
_LEFT_BY_QR = 8 * EPSILON


@kernel
def _propose(moments: Floats, R: Floats, order: Integers, scratch: Floats) -> int:
    """Fill R, with zero rows for the suspect columns, which `order` lists last. Return the rank."""
    d = len(order)
    floors, _ = carve(scratch, (d,))
    for j in range(d):
        floors[j] = _SUSPECT * moments[SQUARES, j]
    copy_triangle(moments, R)
    rank, basic = cholesky_above(R, d, floors), 0
    for j in range(d):
        order[basic if R[j, j] > 0.0 else rank + j - basic] = j
        basic += R[j, j] > 0.0
    return rank


@kernel
def _keep_basic(moments: Floats, R: Floats, basis: Basis, scratch: Floats) -> bool:
    """Fill the basis's factor from R, and tell whether rung 1 is accurate on those columns."""
    order, rank = basis.order, basis.T.shape[1]
    d, t = len(order), moments.shape[1] - len(order)
    head, scratch = carve(scratch, (HEAD, rank + t))
    coef, scratch = carve(scratch, (t, 1 + rank))
    fill(basis.R, 0.0)
    for i in range(HEAD):
        copy(head[i], moments[i, : rank + t])
    for place in range(rank + t):
        j = order[place] if place < rank else d + place - rank
        for row in ORIGIN, SCALE, OFFSET, SQUARES, ROUNDING:
            head[row, place] = moments[row, j]
        for i in range(min(place + 1, rank)):
            basis.R[i, place] = R[order[i], j]
    return solve_with_factor(head, 0.0, basis.R, coef, scratch).accurate


@kernel
def _find_shares(moments: Floats, R: Floats, basis: Basis, scratch: Floats) -> tuple[int, int]:
    """Fill the basis's T in working units, and return the range of the columns that it involves.

    A share within its error of a whole number becomes that, so most relations hold exactly.
    """
    order, T, rank = basis.order, basis.T, basis.T.shape[1]
    shares, _ = carve(scratch, (rank, padded(len(T))))
    for i in range(rank):
        for j in range(shares.shape[1]):
            shares[i, j] = R[order[i], order[rank + j]] if j < len(T) else 0.0
    solve_upper(basis.R, shares)
    first, stop = len(order), 0
    for j in range(len(T)):
        squares = moments[SQUARES, order[rank + j]]
        if squares:
            first, stop = min(first, order[rank + j]), max(stop, order[rank + j] + 1)
        for i in range(rank):
            share, error = shares[i, j], PROMISE * math.sqrt(squares / moments[SQUARES, order[i]])
            whole = np.rint(share) if abs(share) > error and squares else 0.0
            T[j, i] = share if squares and abs(share - whole) > error else whole
            first = min(first, order[i]) if T[j, i] else first
    return first, stop


@kernel
def _adopt(moments: Floats, R: Floats, basis: Basis) -> bool:
    """Make R the moments' `FACTOR`, and turn T to the user's units. Tell whether T is moderate."""
    order, T, rank, moderate = basis.order, basis.T, basis.T.shape[1], True
    keep_factor(R, moments)
    for other, j in enumerate(order[rank:]):
        for i in range(j):
            moments[HEAD + i, j] = 0.0
        for k in range(rank):
            for i in range(k + 1 if T[other, k] else 0):
                moments[HEAD + order[i], j] += basis.R[i, k] * T[other, k]
            T[other, k] = T[other, k] * moments[SCALE, order[k]] / moments[SCALE, j]
            moderate &= abs(T[other, k]) <= LARGEST_SHARE
    return moderate


@kernel
def _solve(moments: Floats, basis: Basis, coef: Floats, scratch: Floats) -> None:
    t, rank = len(coef), basis.T.shape[1]
    slopes, scratch = carve(scratch, (len(basis.order), padded(t)))
    factor_metric(basis.T, basis.H)
    fill(slopes, 0.0)
    for i in range(rank):
        copy(slopes[i, :t], basis.R[i, rank : rank + t])
    solve_in_basis(moments, basis, slopes, False, scratch)
    set_coefficients(moments, slopes, 0, coef)


@kernel
def _stiffen(moments: Floats, alpha: float, basis: Basis, scratch: Floats) -> None:
    """Add a multiple of u uᵀ to the products, where u is the penalty times a v with X v = 0.

    Ridge's slopes have uᵀb = 0, so they stay, but rounding no longer moves them along v. Together,
    the terms at most double the diagonal. T is in working units.
    """
    order, T, rank = basis.order, basis.T, basis.T.shape[1]
    u, _ = carve(scratch, (len(order),))
    for other, column in enumerate(order[rank:]):
        fill(u, 0.0)
        largest = 0.0
        for i in range(rank + 1):
            j, share = (order[i], T[other, i]) if i < rank else (column, -1.0)
            own = penalty(moments, alpha, j)
            u[j] = share * own
            largest = max(largest, abs(u[j]) / math.sqrt(moments[SQUARES, j] + own))
        set_multiple(u, 1.0 / (largest * math.sqrt(len(T))), u)
        for j in range(len(u)):
            if u[j]:
                add_multiple(moments[HEAD + j][j : len(u)], u[j], u[j:])


@sizing
def _basis_space(d: int, rank: int, t: int) -> int:
    steps = space(HEAD * (d + t)) + space(t * (1 + d)) + direct_space(d, t)
    steps += 2 * solve_in_basis_space(d, t) + space(rank * padded(d - rank)) + space(1)
    return factor_space(rank, t) + space((d - rank) * rank) + steps


@driver
def _find_basis(
    rows: Rows, limit: float, moments: Floats, R: Floats, scratch: Floats
) -> tuple[bool, Basis, Floats]:
    """Tell whether some columns suit rung 1, and leave at most a share `limit` of all the others.

    Also return them as a basis with T in working units, and the rest of the scratch. R, of
    `factor_shape`, receives the factor that `_adopt` takes.
    """
    d, t = rows.X.d, moments.shape[1] - rows.X.d
    order, scratch = carve_integers(reserve(scratch, 2 * space(d)), (d,))
    rank = _propose(moments, R, order, scratch)
    if rank == 0 or rank == d:
        return False, whole_basis(R), scratch
    basic, scratch = carve(reserve(scratch, _basis_space(d, rank, t)), factor_shape(rank, t))
    T, scratch = carve(scratch, (d - rank, rank))
    basis = Basis(basic, order, T, carve(flat(R), factor_shape(rank, 0))[0])
    if not _keep_basic(moments, R, basis, scratch):
        return False, basis, scratch
    first, stop = _find_shares(moments, R, basis, scratch)
    involved = Rows(columns_between(rows.X, first, stop), rows.y, rows.w)
    holds = first >= stop or relations_hold(involved, limit, (moments, basis, first), scratch)
    return holds, basis, scratch


@driver
def factor_dependent(rows: Rows, moments: Floats, R: Floats, scratch: Floats) -> None:
    """Give the moments a `FACTOR` if the dependence is exact. R is overwritten, here and below."""
    found, basis, _ = _find_basis(rows, _LEFT_BY_QR, moments, R, scratch)
    if found:
        _adopt(moments, R, basis)


@driver
def fit_dependent(rows: Rows, moments: Floats, R: Floats, coef: Floats, scratch: Floats) -> int:
    """Also fill coef by least squares. Return the rank, or −1 to leave that to later rungs."""
    found, basis, scratch = _find_basis(rows, MOST_LEFT_OVER, moments, R, scratch)
    if not (found and _adopt(moments, R, basis)):
        return -1
    _solve(moments, basis, coef, scratch)
    return basis.T.shape[1]


@driver
def fit_dependent_ridge(
    rows: Rows, alpha: float, moments: Floats, R: Floats, coef: Floats, scratch: Floats
) -> bool:
    """The same for ridge, if the dependence has no rounding. Tell whether coef is accurate."""
    t, d = len(coef), coef.shape[1] - 1
    found, basis, scratch = _find_basis(rows, 0.0, moments, R, scratch)
    if not found:
        return False
    _stiffen(moments, alpha, basis, scratch)
    scratch = reserve(scratch, factor_space(d, t) + direct_space(d, t))
    stiff, rest = carve(scratch, solving_shape(d, t))
    accurate = solve_by_cholesky(moments, alpha, stiff, coef, rest).accurate
    _adopt(moments, R, basis)
    return accurate


@sizing
def dependent_space(n: int, d: int, t: int) -> int:
    shares = 2 * space(padded(d) ** 2) + factor_space(d, t)
    return 2 * space(d) + space(1) + _basis_space(d, d, t) + shares + left_over_space(n, d, t)


@inline
def has_many_rows(moments: Floats) -> bool:
    """Tell whether QR of the rows would cost more than working from their products."""
    return moments[COUNT] > max(len(moments) - HEAD, BLOCK)


@driver
def factor_any_rank(rows: Rows, moments: Floats, scratch: Floats) -> None:
    """Like `factor_rows`, but exactly dependent columns do not call for QR."""
    d, t = rows.X.d, rows.y.d
    if moments[FORM] != FACTOR and has_many_rows(moments):
        R, rest = carve(reserve(scratch, factor_space(d, t)), factor_shape(d, t))
        factor_dependent(rows, moments, R, rest)
    factor_rows(rows, moments, scratch)


@sizing
def any_rank_space(n: int, d: int, t: int) -> int:
    return max(factor_space(d, t) + dependent_space(n, d, t), factor_rows_space(n, d, t))
