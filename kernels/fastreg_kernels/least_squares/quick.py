"""Fits in a single compiled call, for problems too brief to pay for a driver in Python."""

from numba.core import types

from fastreg_kernels.jit import entry, kernel, shortcut, sizing
from fastreg_kernels.lapack import UNSPLIT_COLUMNS
from fastreg_kernels.least_squares import ladder
from fastreg_kernels.least_squares.direct import solve_by_cholesky, solving_shape
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.least_squares.through_origin import (
    seems_far,
    solve_through_origin,
    through_origin_space,
)
from fastreg_kernels.matrix import Rows
from fastreg_kernels.measuring import measure_space, measure_tall, use_plain_units
from fastreg_kernels.scratch import LINE, Floats, carve, misalignment
from fastreg_kernels.status import Status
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
    far = not intercept and seems_far(rows)
    if not measure_tall(rows, intercept or far, alpha, moments, scratch, targets):
        return UNMEASURED
    if far:
        return SOLVED if solve_through_origin(moments, alpha, coef, scratch) else MEASURED
    R, scratch = carve(scratch, solving_shape(rows.X.d, rows.y.d))
    return SOLVED if solve_by_cholesky(moments, alpha, R, coef, scratch).accurate else MEASURED


@sizing
def first_rung_space(n: int, d: int, t: int) -> int:
    return LINE + max(measure_space(n, d, t, d), through_origin_space(d, t))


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
    status, solved = Status.OK, False
    if reached == UNMEASURED:
        status, solved = ladder.begin(rows, problem, moments, coef, scratch)
    if status != Status.OK:
        return status.value, 0, False
    found = rows.X.d, True
    if not solved:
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
