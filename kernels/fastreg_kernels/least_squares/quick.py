"""Fits in a single compiled call, for problems too small to pay for a driver in Python."""

from numba.core import types

from fastreg_kernels.jit import entry, jitable, kernel
from fastreg_kernels.least_squares import ladder
from fastreg_kernels.least_squares.direct import direct_space, solve_by_cholesky
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.matrix import ANY_ARRAY, ROWS, Rows, matrix_of_kind
from fastreg_kernels.moments import measure_in_units, measure_space, use_plain_units
from fastreg_kernels.scratch import LINE, Floats, carve, misalignment
from fastreg_kernels.triangular import factor_shape, factor_space


@kernel
def first_rung(
    rows: Rows, alpha: float, intercept: bool, moments: Floats, coef: Floats, scratch: Floats
) -> bool:
    """Fill moments and coef, and return whether they keep the promise. If not, climb the ladder."""
    scratch = scratch[misalignment(scratch) :]
    use_plain_units(moments)
    if not measure_in_units(rows, intercept, alpha, moments, scratch):
        return False
    R, scratch = carve(scratch, factor_shape(rows.X.d, rows.y.d))
    return solve_by_cholesky(moments, alpha, R, coef, scratch).accurate


@jitable
def first_rung_space(n: int, d: int, t: int) -> int:
    return LINE + max(measure_space(n, d, t, d), factor_space(d, t) + direct_space(d, t))


@kernel
def _first_rung_of_arrays(
    X: Floats,
    y: Floats,
    w: Floats,
    kinds: tuple[int, int, int],
    alpha: float,
    intercept: bool,
    moments: Floats,
    coef: Floats,
    scratch: Floats,
) -> bool:
    rows = Rows(
        matrix_of_kind(X, kinds[0]), matrix_of_kind(y, kinds[1]), matrix_of_kind(w, kinds[2])
    )
    return first_rung(rows, alpha, intercept, moments, coef, scratch)


@kernel
def all_rungs(
    rows: Rows, alpha: float, intercept: bool, moments: Floats, coef: Floats, scratch: Floats
) -> tuple[int, int, bool]:
    """Return the fields of `ladder.fit`'s outcome, with `LINE` more scratch than that needs."""
    status, rank, resumable = ladder.fit(
        rows, Problem(alpha, intercept), moments, coef, scratch[misalignment(scratch) :]
    )
    return status.value, rank, resumable


_REST = (
    types.float64,
    types.boolean,
    types.float64[:, ::1],
    types.float64[:, ::1],
    types.float64[::1],
)
all_rungs_entry = entry(all_rungs, ROWS, *_REST)
first_rung_of_rows = entry(first_rung, ROWS, *_REST)
first_rung_of_arrays = entry(
    _first_rung_of_arrays, *[ANY_ARRAY] * 3, types.UniTuple(types.int64, 3), *_REST
)
"""Takes 2-D X, y and w and their kinds in place of rows, which take longer to make than to fit."""
