"""Fits in a single compiled call, for problems too brief to pay for a driver in Python."""

from numba.core import types

from fastreg_kernels.jit import entry, kernel, shortcut, sizing
from fastreg_kernels.lapack import UNSPLIT_COLUMNS
from fastreg_kernels.least_squares import ladder
from fastreg_kernels.least_squares.direct import direct_space, solve_by_cholesky, solving_shape
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.matrix import Rows
from fastreg_kernels.measuring import measure, measure_space, measure_tall, use_plain_units
from fastreg_kernels.scratch import LINE, Floats, carve, misalignment
from fastreg_kernels.status import Status
from fastreg_kernels.triangular import factor_space
from fastreg_kernels.unboxing import ANY_ROWS

UNMEASURED, MEASURED, SOLVED = range(3)
"""How far the first rung came: the moments hold from the second on, and coef in the third."""


@kernel
def _first_rung(
    given: Rows,
    alpha: float,
    intercept: bool,
    moments: Floats,
    coef: Floats,
    scratch: Floats,
    targets: bool | None,
) -> int:
    rows, scratch = Rows(*given), scratch[misalignment(scratch) :]
    use_plain_units(moments)
    if not measure_tall(rows, intercept, alpha, moments, scratch, targets):
        return UNMEASURED
    R, scratch = carve(scratch, solving_shape(rows.X.d, rows.y.d))
    return SOLVED if solve_by_cholesky(moments, alpha, R, coef, scratch).accurate else MEASURED


@sizing
def first_rung_space(n: int, d: int, t: int) -> int:
    return LINE + max(measure_space(n, d, t, d), factor_space(d, t) + direct_space(d, t))


@kernel
def _all_rungs(
    given: Rows,
    alpha: float,
    intercept: bool,
    moments: Floats,
    coef: Floats,
    scratch: Floats,
    reached: int,
    resumes: bool,
) -> tuple[int, int, bool]:
    rows, problem, scratch = (
        Rows(*given),
        Problem(alpha, intercept),
        scratch[misalignment(scratch) :],
    )
    status = (
        measure(rows, intercept, alpha, moments, scratch) if reached == UNMEASURED else Status.OK
    )
    if status != Status.OK:
        return status.value, 0, False
    found = ladder.fit_without_basis(rows, problem, resumes, moments, coef, scratch)
    if found[0] == ladder.NEEDS_BASIS and rows.X.d > UNSPLIT_COLUMNS:
        return status.value, found[0], found[1]
    status, rank, resumable = ladder.finish(rows, problem, moments, found, coef, scratch)
    return status.value, rank, resumable


_TABLE = types.float64[:, ::1]
_ARGUMENTS = ANY_ROWS, types.float64, types.boolean, _TABLE, _TABLE, types.float64[::1]
first_rungs = {
    None: entry(_first_rung, *_ARGUMENTS, types.none),
    True: entry(_first_rung, *_ARGUMENTS, types.boolean),
}
"""For each last argument, which is the `targets` of `measure_tall`."""
all_rungs = shortcut(_all_rungs, *_ARGUMENTS, types.int64, types.boolean)
"""Like `ladder.fit` with `LINE` more scratch, but the rank may be `NEEDS_BASIS`."""
