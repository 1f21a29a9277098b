"""Partial least squares for each member, one target at a time."""

from fastreg_kernels.jit import jitable
from fastreg_kernels.many.one_by_one import Member, member_loop
from fastreg_kernels.pls.driver import Setting, fit_coef
from fastreg_kernels.scratch import Floats


@jitable
def _fit(member: Member, setting: Setting, scratch: Floats) -> int:
    return fit_coef(member.rows, setting, member.coef, scratch).value


loop = member_loop(_fit)
