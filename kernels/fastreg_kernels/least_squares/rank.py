"""Rung 4: find the rank and a basis of columns, and solve on it. See `basis` for the notation.

The input A is (d + t, m): column by column, any m rows with the cross-products of the centred
[X y] in working units. They are the rows of a triangular factor, or of wide data itself.
"""

import math

from fastreg_kernels.gram import SCALE, WEIGHT_SCALE
from fastreg_kernels.jit import driver, inline, jitable, kernel, sizing, subroutine
from fastreg_kernels.lapack import dgesvd, dtrsm, dtrtri, lapack_kernel
from fastreg_kernels.least_squares.basis import (
    Basis,
    basis_space,
    carve_basis,
    solve_in_basis,
    solve_in_basis_space,
)
from fastreg_kernels.least_squares.dual import read_wide
from fastreg_kernels.least_squares.problem import set_coefficients
from fastreg_kernels.least_squares.relations import cut_loose, exchange, relative_loss
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import COUNT, FLOAT64_ROUNDING, HEAD, ROUNDING, floor, sum_noise
from fastreg_kernels.pivoting import pivot, pivot_space
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.reflections import absorb
from fastreg_kernels.scratch import (
    Floats,
    Integers,
    carve,
    carve_integers,
    copy,
    fill,
    padded,
    reserve,
    space,
)
from fastreg_kernels.triangular import add_products, cholesky, dot, solve_lower
from fastreg_kernels.vectors import inner, set_multiple

# Leaving out squares this small moves no singular value near 1 by more than a part in a million.
_NO_DIRECTION = 1e-6
# Refitting shares may cost this many times the pivoted QR, which leaves out only long relations.
_REFITTING = 4
# LAPACK's block size is at most this on the builds that SciPy ships.
_LAPACK_BLOCK = 64
_LEFT, _UPPER, _NO = ord("L"), ord("U"), ord("N")


@inline
def _work_length(d: int, m: int) -> int:
    return space((d + m + 1) * (_LAPACK_BLOCK + 5))


@jitable
def _is_all_signal(B: Floats, rank: int, scratch: Floats) -> bool:
    """Tell whether the inverse of the leading triangle proves that its singular values exceed 1."""
    inverse, squares = carve(scratch, (rank, rank))[0], 0.0
    for j in range(rank):
        copy(inverse[j], B[j, :rank])
    dtrtri(_UPPER, _NO, rank, inverse, max(rank, 1))
    for j in range(rank):
        squares += inner(inverse[j], inverse[j])
    return squares < 1.0


@lapack_kernel
def reveal_rank(moments: Floats, A: Floats, B: Floats, order: Integers, scratch: Floats) -> int:
    """Fill B, (d, m), with the pivoted QR of X over its rounding, and return the rank.

    In those units a direction is signal if its singular value exceeds 1. Only the first rows of R,
    as many as the rank, are sure to be finished.
    """
    d, m = B.shape
    for j in range(d):
        order[j], unit = j, floor(moments, j)
        for i in range(m):
            B[j, i] = A[j, i] / unit if unit > 0.0 else 0.0
    most = pivot(B, order, 0, 1.0, scratch)
    if _is_all_signal(B, most, scratch):
        return most
    most, length = pivot(B, order, most, _NO_DIRECTION, scratch), _work_length(d, m)
    values, scratch = carve(scratch, (most,))
    work, scratch = carve(scratch, (length,))
    triangle, scratch = carve(scratch, (d, most))
    for j in range(d):
        copy(triangle[j], B[j, :most])
    dgesvd(_NO, _NO, most, d, triangle, most, values, work, 1, work, 1, work, length)
    rank = 0
    while rank < most and values[rank] > 1.0:
        rank += 1
    return rank


@jitable
def _refit(B: Floats, column: Floats, kept: Integers, shares: Floats, scratch: Floats) -> None:
    """Give a column the shares of the kept basic columns alone, if they fit it within rounding."""
    rank, count = len(shares), len(kept)
    block, scratch = carve(scratch, (count + 1, padded(rank)))
    R, _ = carve(scratch, (count, count + 1))
    fill(block, 0.0)
    fill(R, 0.0)
    for k in range(count + 1):
        copy(block[k], B[kept[k], :rank] if k < count else column[:rank])
    absorb(R, count, block, rank, rank)
    if dot(block[count], block[count], rank) <= 1.0:
        fill(shares, 0.0)
        for k in range(count - 1, -1, -1):
            for later in range(k + 1, count):
                R[k, count] -= R[k, later] * shares[kept[later]]
            shares[kept[k]] = R[k, count] / R[k, k]


@jitable
def _clear_rounding(B: Floats, j: int, errors: Floats, shares: Floats, scratch: Floats) -> None:
    """Zero the shares of column j that are within their errors, if its fit stays within rounding.

    Otherwise they would tie together columns whose units differ by more than 1 / ε. Where basic
    columns are nearly dependent, their errors offset each other, so the rest must be refitted.
    """
    rank, count = len(shares), 0
    change, scratch = carve(scratch, (padded(rank),))
    kept, scratch = carve_integers(scratch, (rank,))
    fill(change, 0.0)
    for i in range(rank):
        kept[count], count = i, count + (abs(shares[i]) > errors[i])
        for row in range(i + 1 if abs(shares[i]) <= errors[i] else 0):
            change[row] += shares[i] * B[i, row]
    harmless = dot(change, change, rank) <= 1.0
    for i in range(rank):
        if abs(shares[i]) <= (errors[i] if harmless else 1.0 / (rank * abs(B[0, 0]))):
            shares[i] = 0.0
    if not harmless and (len(B) - rank) * count * count <= _REFITTING * len(B) * rank:
        _refit(B, B[j], kept[:count], shares, scratch)


@jitable
def _sharpen(column: Floats, rounding: float, shares: Floats) -> float:
    """If the basis gives a column exactly, put it in units of float64's rounding. Return the gain.

    A basis that spans the distinct rows does so, even below a coarse dtype's rounding.
    """
    left, gain = column[len(shares) :], rounding / FLOAT64_ROUNDING
    if gain * gain * inner(left, left) > 1.0:
        return 1.0
    set_multiple(column, gain, column)
    set_multiple(shares, gain, shares)
    return gain


@lapack_kernel
def express(
    moments: Floats, alpha: float, A: Floats, B: Floats, basis: Basis, scratch: Floats
) -> float:
    """Fill the basis's T from the pivoted QR, and return the contraction of refinement on it."""
    order, T, m, rank = basis.order, basis.T, B.shape[1], basis.T.shape[1]
    inverse, scratch = carve(scratch, (rank, rank))
    errors, scratch = carve(scratch, (rank,))
    units, scratch = carve(scratch, (len(order),))
    for j in range(len(B)):
        copy(inverse[j] if j < rank else T[j - rank], B[j, :rank])
        units[j] = floor(moments, order[j]) / moments[SCALE, order[j]]
    if rank:
        dtrsm(_LEFT, _UPPER, _NO, _NO, rank, len(T), 1.0, B, m, T, rank)
        dtrtri(_UPPER, _NO, rank, inverse, rank)
    condition = 0.0
    for i in range(rank):
        squares = 0.0
        for j in range(i, rank):
            squares += inverse[j, i] ** 2
        errors[i] = math.sqrt(squares)
        condition += squares / moments[ROUNDING, order[i]] ** 2
    for j in range(len(T)):
        units[rank + j] /= _sharpen(B[rank + j], moments[ROUNDING, order[rank + j]], T[j])
        _clear_rounding(B, rank + j, errors, T[j], scratch)
        for i in range(rank):
            T[j, i] = T[j, i] * units[rank + j] / units[i]
    exchange(moments, alpha, A, basis, scratch)
    return sum_noise(moments[COUNT]) * math.sqrt(condition)


@jitable
def factor_metric(T: Floats, H: Floats) -> None:
    """Fill H with the Cholesky factor of I + TᵀT."""
    rank = T.shape[1]
    fill(H, 0.0)
    for i in range(rank):
        H[i, i] = 1.0
    add_products(T, H)
    cholesky(H, rank)


@subroutine
def _solve(
    moments: Floats, alpha: float, A: Floats, basis: Basis, coef: Floats, scratch: Floats
) -> None:
    (R, order, T, H), t = basis, len(coef)
    d, rank = len(order), T.shape[1]
    slopes, scratch = carve(scratch, (d, padded(t)))
    block, rest = carve(scratch, (rank + t, BLOCK))
    inverse, rest = carve(rest, (rank, padded(rank)))
    factor_metric(T, H)
    fill(inverse, 0.0)
    for i in range(rank):
        inverse[i, i] = (
            math.sqrt(alpha) * math.sqrt(moments[WEIGHT_SCALE]) * moments[SCALE, order[i]]
        )
    if alpha:
        solve_lower(H, inverse)
    fill(R, 0.0)
    m = A.shape[1]
    height = m + (rank if alpha else 0)
    for start in range(0, height, BLOCK):
        count = min(BLOCK, height - start)
        fill(block, 0.0)
        for j in range(rank + t):
            for i in range(start, start + count):
                if i < m:
                    block[j, i - start] = A[order[j] if j < rank else d + j - rank, i]
                elif j < rank:
                    block[j, i - start] = inverse[i - m, j]
        absorb(R, rank, block, count, count)
    fill(slopes, 0.0)
    for i in range(rank):
        copy(slopes[i, :t], R[i, rank : rank + t])
    solve_in_basis(moments, basis, slopes, False, scratch)
    set_coefficients(moments, slopes, 0, coef)


@kernel
def solve_on_basis(
    moments: Floats, alpha: float, A: Floats, basis: Basis, coef: Floats, scratch: Floats
) -> None:
    """Fill the basis's factors H and R, and then coef in working units.

    Loose relations are cut if that gives a better fit. They can also help, by averaging rounding.
    """
    _solve(moments, alpha, A, basis, coef, scratch)
    uncut, rest = carve(scratch, basis.T.shape)
    copy(uncut, basis.T)
    if not cut_loose(moments, A, basis, coef, rest):
        return
    loss, again = relative_loss(moments, alpha, A, coef, rest), True
    while again:
        _solve(moments, alpha, A, basis, coef, rest)
        again = cut_loose(moments, A, basis, coef, rest)
    if loss <= relative_loss(moments, alpha, A, coef, rest):
        copy(basis.T, uncut)
        _solve(moments, alpha, A, basis, coef, rest)


@kernel
def _transpose_factor(moments: Floats, A: Floats) -> None:
    """Fill A, (d + t, d), from moments that hold a `FACTOR`."""
    for j in range(len(A)):
        for i in range(A.shape[1]):
            A[j, i] = moments[HEAD + i, j]


@driver
def choose_basis(
    rows: Rows, intercept: bool, moments: Floats, scratch: Floats
) -> tuple[Floats, Floats, Basis, Floats]:
    """From a `FACTOR` or wide rows, carve what `express` takes: A, B, the basis and its scratch."""
    wide = len(moments) == HEAD
    d = rows.X.d if wide else len(moments) - HEAD
    t, m = moments.shape[1] - d, padded(rows.X.n) if wide else d
    A, scratch = carve(reserve(scratch, choosing_space(m, d, t)), (d + t, m))
    if wide:
        read_wide(rows, moments, carve(scratch, (m,))[0], A)
    else:
        _transpose_factor(moments, A)
    B, scratch = carve(scratch, (d, m))
    order, scratch = carve_integers(scratch, (d,))
    rank = min(reveal_rank(moments, A, B, order, scratch), int(moments[COUNT]) - intercept)
    basis, scratch = carve_basis(order, rank, t, scratch)
    return A, B, basis, scratch


@sizing
def choosing_space(m: int, d: int, t: int) -> int:
    basis = space(d) + basis_space(m, d, t)
    return space((d + t) * m) + space(d * m) + basis + rank_space(m, d, t)


@sizing
def rank_space(m: int, d: int, t: int) -> int:
    """Return the most scratch that one of this module's kernels needs."""
    least = padded(min(d, m))
    revealing = pivot_space(d, m) + space(least) + _work_length(d, m) + space(d * least)
    solving = 2 * solve_in_basis_space(d, t) + (least + t) * BLOCK + space(least * least)
    solving += space(d * least) + space(m)
    expressing = 3 * space(least * (least + 1)) + 3 * space(least) + 2 * space(d) + space(m)
    return max(revealing + space(least * least), expressing, solving)
