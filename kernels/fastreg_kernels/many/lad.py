"""Least absolute deviations for each member. A window starts from the last one's vertex."""

from fastreg_kernels.jit import jitable, kernel
from fastreg_kernels.lad import driver
from fastreg_kernels.lad.problem import NO_ROW, VERTEX, Problem, carve_record, record_space
from fastreg_kernels.many.one_by_one import Member, member_loop
from fastreg_kernels.matrix import Matrix
from fastreg_kernels.reading import stored_row
from fastreg_kernels.scratch import Floats, reserve
from fastreg_kernels.status import Status


@kernel
def _place_of(X: Matrix, stored: int) -> int:
    """Return which of X's rows is that stored row, or `NO_ROW`."""
    low, high = 0, X.n - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if stored_row(X, middle) < stored else (low, middle)
    return low if stored_row(X, low) == stored else NO_ROW


@kernel
def _stored(X: Matrix, i: int) -> int:
    return stored_row(X, i) if 0 <= i < X.n else NO_ROW


@jitable
def _fit(member: Member, problem: Problem, scratch: Floats) -> Status:
    """The memory, (1 + d,), holds the stored rows of the last vertex."""
    X, memory = member.rows.X, member.memory
    record, scratch = carve_record(1, X.d, reserve(scratch, record_space(1, X.d)))
    vertex = record[0][VERTEX:]
    for j in range(len(vertex) if member.overlaps else 0):
        vertex[j] = _place_of(X, int(memory[j]))
    status = driver.fit(member.rows, problem, member.coef, record, scratch)
    for j in range(len(vertex)):
        memory[j] = _stored(X, vertex[j])
    return status


def fit_space(n: int, d: int, t: int, problem: Problem) -> int:
    return record_space(t, d) + driver.fit_space(n, d, t)


loop = member_loop(_fit)
