"""Least squares and ridge for the members that the lanes do not solve."""

import math

from fastreg_kernels.jit import jitable
from fastreg_kernels.least_squares import ladder
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.many.members import STD_ERR
from fastreg_kernels.many.one_by_one import Member, member_loop
from fastreg_kernels.many.statistics import unit_errors, unit_errors_space
from fastreg_kernels.moments import moments_shape
from fastreg_kernels.qr import factor_rows
from fastreg_kernels.scratch import Floats, carve, copy, fill, reserve, space
from fastreg_kernels.status import Status


@jitable
def _fit(member: Member, problem: Problem, scratch: Floats) -> int:
    rows, stats = member.rows, member.stats
    shape = moments_shape(ladder.spanning_rows(rows.X.n, problem), rows.X.d, rows.y.d)
    moments, scratch = carve(reserve(scratch, space(shape[0] * shape[1])), shape)
    status, _, resumable = ladder.fit(rows, problem, False, moments, member.coef, scratch)
    if stats.shape[1] > STD_ERR:
        errors = stats[0][STD_ERR:]
        fill(errors, math.nan)
        errors[0] = math.nan if problem.intercept else 0.0
        if status == Status.OK:
            if not resumable:
                factor_rows(rows, moments, scratch)
            scratch = reserve(scratch, unit_errors_space(rows.X.d))
            unit_errors(moments, problem.intercept, errors, scratch)
        for k in range(1, len(stats)):
            copy(stats[k][STD_ERR:], errors)
    return status.value


def fit_space(n: int, d: int, t: int, problem: Problem) -> int:
    moments = space(math.prod(moments_shape(n, d, t)))
    return moments + max(ladder.fit_space(n, d, t), unit_errors_space(d) if n >= d else 0)


loop = member_loop(_fit)
