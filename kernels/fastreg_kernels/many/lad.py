"""Least absolute deviations for each member. A window starts from the last one's vertex.

The memory, (1 + d,), holds the stored rows of that vertex.
"""

from fastreg_kernels.jit import jitable, kernel, sizing
from fastreg_kernels.lad import driver
from fastreg_kernels.lad.levels import suits_small
from fastreg_kernels.lad.problem import NO_ROW, VERTEX, Problem, carve_record, record_space
from fastreg_kernels.lad.small import fit_small, small_space
from fastreg_kernels.many.members import PENDING
from fastreg_kernels.many.one_by_one import Member, member_loop
from fastreg_kernels.matrix import Matrix
from fastreg_kernels.reading import stored_row
from fastreg_kernels.scratch import Floats, Integers, reserve
from fastreg_kernels.status import Status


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
def _fit_ordinary(member: Member, problem: Problem, scratch: Floats) -> int:
    """Fit only ordinary members of full rank, for which less has to be compiled."""
    rows, coef = member.rows, member.coef
    record, scratch = _carve_start(member, scratch)
    if rows.X.n <= rows.X.d:
        return PENDING
    moments, scratch = driver.carve_moments(rows, scratch)
    if not driver.start_ordinary(rows, problem.intercept, moments, coef, scratch):
        return PENDING
    status = driver.solve_targets(rows, problem, moments, record[0, :0], coef, record, scratch)
    if status != Status.OK:
        return PENDING
    _remember(rows.X, record[0][VERTEX:], member.memory)
    return Status.OK.value


@jitable
def _fit_small(member: Member, problem: Problem, scratch: Floats) -> int:
    """Like `_fit_ordinary`, for small members, and with far less again."""
    rows, n, d = member.rows, member.rows.X.n, member.rows.X.d
    if not suits_small(n, d):
        return PENDING
    record, scratch = _carve_start(member, scratch)
    scratch = reserve(scratch, small_space(n, d))
    if not fit_small(rows, problem, member.coef[0], record[0], scratch):
        return PENDING
    _remember(rows.X, record[0][VERTEX:], member.memory)
    return Status.OK.value


@sizing
def fit_space(n: int, d: int, t: int, problem: Problem) -> int:
    return record_space(t, d) + max(driver.fit_space(n, d, t), small_space(n, d) if n > d else 0)


loops = member_loop(_fit_small), member_loop(_fit_ordinary), member_loop(_fit)
