"""Least squares and ridge for the members that the lanes do not solve."""

import math

from fastreg_kernels.jit import jitable, sizing
from fastreg_kernels.least_squares import ladder
from fastreg_kernels.least_squares.ladder import Outcome
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.many.members import STD_ERR
from fastreg_kernels.many.one_by_one import Member, has_answer, member_loop
from fastreg_kernels.many.statistics import (
    assess,
    assess_solution,
    assess_space,
    share_errors,
    unit_errors,
    unit_errors_space,
)
from fastreg_kernels.moments import FORM, HEAD, PRODUCTS, moments_shape
from fastreg_kernels.qr import factor_rows
from fastreg_kernels.scratch import Floats, carve, fill, reserve, space
from fastreg_kernels.status import Status


@jitable
def _assess(
    member: Member, problem: Problem, outcome: Outcome, moments: Floats, scratch: Floats
) -> None:
    rows, stats, full_rank = member.rows, member.stats, outcome.status == Status.OK
    with_errors = stats.shape[1] > STD_ERR
    if with_errors:
        errors = stats[0][STD_ERR:]
        fill(errors, math.nan)
        errors[0] = math.nan if problem.intercept else 0.0
        if full_rank:
            if not outcome.resumable:
                factor_rows(rows, moments, scratch)
            room = reserve(scratch, unit_errors_space(rows.X.d))
            unit_errors(moments, problem.intercept, errors, room)
        share_errors(stats)
    scratch = reserve(scratch, assess_space(rows.X.d, rows.y.d))
    # Without an intercept the moments are uncentred, which suits only least squares.
    suitable = full_rank and (problem.intercept or with_errors) and len(moments) > HEAD
    if suitable and moments[FORM] == PRODUCTS:
        assess_solution(rows, moments, (problem.alpha, member.n_rows), member.coef, stats, scratch)
    else:
        assess(rows, member.coef, stats, scratch)


@jitable
def _fit(member: Member, problem: Problem, scratch: Floats) -> int:
    rows = member.rows
    shape = moments_shape(ladder.spanning_rows(rows.X.n, problem), rows.X.d, rows.y.d)
    moments, scratch = carve(reserve(scratch, space(shape[0] * shape[1])), shape)
    outcome = ladder.fit(rows, problem, False, moments, member.coef, scratch)
    if member.stats.shape[1] and has_answer(outcome.status.value):
        _assess(member, problem, outcome, moments, scratch)
    return outcome.status.value


@sizing
def fit_space(n: int, d: int, t: int, problem: Problem) -> int:
    moments = space(math.prod(moments_shape(n, d, t)))
    return moments + max(ladder.fit_space(n, d, t), unit_errors_space(d) if n >= d else 0)


loop = member_loop(_fit, assesses=True)
