"""Recursive least squares for each member. An expanding window carries on from the last one."""

from typing import NamedTuple

from fastreg_kernels.jit import jitable
from fastreg_kernels.many.one_by_one import Member, member_loop
from fastreg_kernels.matrix import rows_between
from fastreg_kernels.rls import state as layout
from fastreg_kernels.rls.stream import Record, run, run_space
from fastreg_kernels.scratch import LINE, Floats, copy, reserve
from fastreg_kernels.status import Status


class Setting(NamedTuple):
    fresh: Floats
    """The state before any row."""
    rows_at_once: int


@jitable
def _fit(member: Member, setting: Setting, scratch: Floats) -> int:
    """The memory counts the rows learnt and those refused, and from `LINE` on holds the state."""
    rows, memory, state = member.rows, member.memory, member.memory[LINE:]
    if not member.extends:
        memory[0] = memory[1] = 0.0
        copy(state, setting.fresh)
    if memory[1]:
        return Status.NON_FINITE.value
    scratch, nothing = reserve(scratch, run_space(rows.X.n, rows.X.d)), member.coef[:0]
    for start in range(int(memory[0]), rows.X.n, setting.rows_at_once):
        stop = min(start + setting.rows_at_once, rows.X.n)
        memory[0] += run(state, rows_between(rows, start, stop), Record(nothing, nothing), scratch)
        if memory[0] < stop:
            memory[1] = 1.0
            return Status.NON_FINITE.value
    layout.solve(state, member.coef[0])
    return Status.OK.value if layout.identified(state) else Status.RANK_DEFICIENT.value


def fit_space(n: int, d: int, t: int, setting: Setting) -> int:
    return run_space(n, d)


loop = member_loop(_fit)
