"""Rung 1 in a single compiled call, for problems too small to pay for a driver in Python."""

from numba.core import types

from fastreg_kernels.jit import entry, jitable, kernel, readonly
from fastreg_kernels.least_squares.direct import direct_space, solve_by_cholesky
from fastreg_kernels.matrix import ROWS, Rows, absent, matrix
from fastreg_kernels.moments import HEAD, measure_in_units, measure_space, use_plain_units
from fastreg_kernels.scratch import LINE, Floats, carve, misalignment, space
from fastreg_kernels.triangular import factor_shape, factor_space


@jitable
def split_result(result: Floats, d: int, t: int) -> tuple[Floats, Floats]:
    """Return the coefficients and the moments, which share one array to save an allocation."""
    coef, rest = carve(result, (t, 1 + d))
    return coef, carve(rest, (HEAD + d, d + t))[0]


def result_space(d: int, t: int) -> int:
    return space(t * (1 + d)) + space((HEAD + d) * (d + t))


@kernel
def first_rung(rows: Rows, alpha: float, intercept: bool, result: Floats, scratch: Floats) -> bool:
    """Fill `result`, and return whether it keeps the promise. If not, climb the ladder."""
    d, t = rows.X.d, rows.y.d
    coef, moments = split_result(result, d, t)
    scratch = scratch[misalignment(scratch) :]
    use_plain_units(moments)
    if not measure_in_units(rows, intercept, alpha, moments, scratch):
        return False
    R, scratch = carve(scratch, factor_shape(d, t))
    return solve_by_cholesky(moments, alpha, R, coef, scratch).accurate


@jitable
def first_rung_space(n: int, d: int, t: int) -> int:
    return LINE + max(measure_space(n, d, t, d), factor_space(d, t) + direct_space(d, t))


@kernel
def _first_rung_of_arrays(
    X: Floats, y: Floats, w: Floats, alpha: float, intercept: bool, result: Floats, scratch: Floats
) -> bool:
    rows = Rows(matrix(X), matrix(y), matrix(w) if len(w) else absent(len(X)))
    return first_rung(rows, alpha, intercept, result, scratch)


_REST = types.float64, types.boolean, types.float64[::1], types.float64[::1]
of_rows = entry(first_rung, ROWS, *_REST)
of_arrays = entry(_first_rung_of_arrays, readonly(2), readonly(2), readonly(1), *_REST)
"""Takes float64 X, y and w in place of rows; an empty w means no weights."""
