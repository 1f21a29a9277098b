"""Summaries of rows that will not be seen again, as moments that hold a `FACTOR`.

Nothing can be refined later, so the factor comes from Cholesky only where that is accurate enough.
"""

from fastreg_kernels.householder import factor_rows
from fastreg_kernels.jit import jitable, kernel
from fastreg_kernels.least_squares.direct import direct_space, solve_by_cholesky
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import FACTOR, FORM, HEAD, measure
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, carve, copy, reserve, space
from fastreg_kernels.status import Status
from fastreg_kernels.triangular import factor_shape, factor_space


@kernel
def _try_cholesky(moments: Floats, scratch: Floats) -> bool:
    d, columns = len(moments) - HEAD, moments.shape[1]
    R, scratch = carve(scratch, factor_shape(d, columns - d))
    coef, scratch = carve(scratch, (columns - d, 1 + d))
    if not solve_by_cholesky(moments, 0.0, R, coef, scratch).accurate:
        return False
    for i in range(d):
        copy(moments[HEAD + i], R[i, :columns])
    moments[FORM] = FACTOR
    return True


@jitable
def summarise(rows: Rows, problem: Problem, moments: Floats, scratch: Floats) -> Status:
    """Fill moments, (HEAD + d, d + t), and return the status that `measure` gives."""
    d, t = rows.X.d, rows.y.d
    status = measure(rows, problem.intercept, problem.alpha, moments, scratch)
    if status == Status.OK:
        scratch = reserve(scratch, factor_space(d, t) + space(t * (1 + d)) + direct_space(d, t))
        if rows.X.n <= max(d, BLOCK) or not _try_cholesky(moments, scratch):
            factor_rows(rows, moments, scratch)
    return status
