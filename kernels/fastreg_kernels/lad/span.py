"""Designs that may lack rank: fit a basis of the columns, then lift to the smallest slopes."""

from typing import NamedTuple

from fastreg_kernels.gram import ORIGIN, SCALE
from fastreg_kernels.jit import jitable, kernel, sizing
from fastreg_kernels.least_squares.basis import Basis
from fastreg_kernels.least_squares.dependence import any_rank_space, factor_any_rank
from fastreg_kernels.least_squares.problem import to_user_units
from fastreg_kernels.least_squares.rank import (
    choose_basis,
    choosing_space,
    express,
    rank_space,
    solve_on_basis,
)
from fastreg_kernels.matrix import COLUMNS, Matrix, Rows
from fastreg_kernels.moments import HEAD, OFFSET, mean
from fastreg_kernels.reading import column
from fastreg_kernels.scratch import Floats, Integers, carve, fill, padded, reserve
from fastreg_kernels.simd import address
from fastreg_kernels.triangular import solve_lower, solve_upper
from fastreg_kernels.vectors import add_multiple


class Span(NamedTuple):
    """The columns' span, in the notation of `least_squares.rank`."""

    A: Floats
    basis: Basis
    basic: Integers
    """The basic columns. Those of a design of full rank are in their own order."""


@jitable
def find_span(rows: Rows, intercept: bool, moments: Floats, scratch: Floats) -> tuple[Span, Floats]:
    """Carve the span of measured rows. Moments that hold a `FACTOR` need no rows."""
    if len(moments) > HEAD:
        factor_any_rank(rows, moments, scratch)
    A, B, basis, scratch = choose_basis(rows, intercept, moments, scratch)
    order, d, rank = basis.order, rows.X.d, basis.T.shape[1]
    if rank < d:
        express(moments, 0.0, A, B, basis, scratch)
    for j in range(d if rank == d else 0):
        order[j] = j
    return Span(A, basis, order[:rank]), scratch


@kernel
def _list_columns(M: Matrix, columns: Integers, table: Integers) -> None:
    for k, j in enumerate(columns):
        table[k, 0], table[k, 1], table[k, 2] = column(M, j)


@jitable
def pick_columns(M: Matrix, columns: Integers, table: Integers) -> Matrix:
    """Return M[:, columns], which lives as long as M and the (len(columns), 3) `table`."""
    if len(columns) == M.d:
        return M
    _list_columns(M, columns, table)
    return Matrix(M.n, len(columns), address(table), 0, 0, COLUMNS, M.first, M.order)


@kernel
def _replace_targets(moments: Floats, A: Floats, basic: Integers, coef: Floats) -> None:
    """Make the targets in the moments and in A the fitted values of the basic columns' coef."""
    d = coef.shape[1] - 1
    for k in range(len(coef)):
        level = coef[k, 0] * moments[SCALE, d + k]
        fill(A[d + k], 0.0)
        for place, j in enumerate(basic):
            slope = coef[k, 1 + place] * (moments[SCALE, d + k] / moments[SCALE, j])
            level += slope * mean(moments, j)
            add_multiple(A[d + k], slope, A[j])
        moments[ORIGIN, d + k], moments[OFFSET, d + k] = level, 0.0


@kernel
def _restore_fit(moments: Floats, span: Span, coef: Floats, scratch: Floats) -> None:
    """Have the basic columns make up what coef, in working units, lacks of the targets in A.

    T has lost its entries that are within the rounding of X, which is coarse in a narrow dtype.
    """
    (A, basis, basic), d = span, coef.shape[1] - 1
    change, _ = carve(scratch, (len(basic), padded(len(coef))))
    fill(change, 0.0)
    for k in range(len(coef)):
        for j in range(d):
            add_multiple(A[d + k], -coef[k, 1 + j], A[j])
        for place, j in enumerate(basic):
            for i in range(A.shape[1]):
                change[place, k] += A[j, i] * A[d + k, i]
    solve_lower(basis.R, change)
    solve_upper(basis.R, change)
    for k in range(len(coef)):
        for place, j in enumerate(basic):
            coef[k, 1 + j] += change[place, k]
            coef[k, 0] -= change[place, k] * mean(moments, j)


@jitable
def lift(moments: Floats, span: Span, coef: Floats, scratch: Floats) -> bool:
    """Overwrite coef, which starts with the basic columns' fit, with the smallest slopes that have
    its fitted values. Return whether they are finite.
    """
    t, d = len(coef), coef.shape[1] - 1
    _replace_targets(moments, span.A, span.basic, coef)
    scratch = reserve(scratch, rank_space(span.A.shape[1], d, t))
    solve_on_basis(moments, 0.0, span.A, span.basis, coef, scratch)
    _restore_fit(moments, span, coef, scratch)
    return to_user_units(moments, coef)


@sizing
def span_space(n: int, d: int, t: int) -> int:
    m = padded(min(n, d))
    factoring = any_rank_space(n, d, t) if n >= d else 0
    return choosing_space(m, d, t) + factoring
