"""Least absolute deviations for each member. A window starts from the last one's vertex.

The memory, (1 + d,), holds the stored rows of that vertex.
"""

from fastreg_kernels.jit import jitable, kernel
from fastreg_kernels.lad import driver
from fastreg_kernels.lad.levels import suits_exchange, suits_sample
from fastreg_kernels.lad.problem import NO_ROW, VERTEX, Problem, carve_record, record_space
from fastreg_kernels.lad.quick import exchange_targets
from fastreg_kernels.many.members import PENDING
from fastreg_kernels.many.one_by_one import Member, member_loop
from fastreg_kernels.matrix import Matrix
from fastreg_kernels.moments import HEAD, measure_in_units, use_plain_units
from fastreg_kernels.reading import stored_row
from fastreg_kernels.scratch import Floats, Integers, carve, reserve, space


@kernel
def _recall(X: Matrix, memory: Floats, vertex: Integers) -> None:
    """Find the remembered rows among X's, by bisection."""
    for j in range(len(vertex)):
        low, high = 0, X.n - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if stored_row(X, middle) < memory[j] else (low, middle)
        vertex[j] = low if stored_row(X, low) == memory[j] else NO_ROW


@kernel
def _remember(X: Matrix, vertex: Integers, memory: Floats) -> None:
    for j, i in enumerate(vertex):
        memory[j] = stored_row(X, i) if 0 <= i < X.n else NO_ROW


@jitable
def _carve_start(member: Member, scratch: Floats) -> tuple[Integers, Floats]:
    X = member.rows.X
    record, scratch = carve_record(1, X.d, reserve(scratch, record_space(1, X.d)))
    if member.overlaps:
        _recall(X, member.memory, record[0][VERTEX:])
    return record, scratch


@jitable
def _fit(member: Member, problem: Problem, scratch: Floats) -> int:
    record, scratch = _carve_start(member, scratch)
    status = driver.fit(member.rows, problem, member.coef, record, scratch)
    _remember(member.rows.X, record[0][VERTEX:], member.memory)
    return status.value


@jitable
def _fit_small(member: Member, problem: Problem, scratch: Floats) -> int:
    """Fit only small, ordinary members of full rank, for which far less has to be compiled."""
    rows, coef, n, d = member.rows, member.coef, member.rows.X.n, member.rows.X.d
    if n <= d or suits_sample(n, d) or not suits_exchange(n, d):
        return PENDING
    record, scratch = _carve_start(member, scratch)
    moments, scratch = carve(reserve(scratch, space((HEAD + d) * (d + 1))), (HEAD + d, d + 1))
    use_plain_units(moments)
    ordinary = measure_in_units(rows, problem.intercept, 0.0, moments, scratch)
    if not (ordinary and driver.start_by_cholesky(moments, coef, scratch)):
        return PENDING
    status = exchange_targets(rows, problem, moments, record[0, :0], coef, record, scratch)
    _remember(rows.X, record[0][VERTEX:], member.memory)
    return status.value


def fit_space(n: int, d: int, t: int, problem: Problem) -> int:
    return record_space(t, d) + driver.fit_space(n, d, t)


loops = member_loop(_fit_small), member_loop(_fit)
