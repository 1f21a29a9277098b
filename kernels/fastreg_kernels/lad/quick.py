"""Fits of full rank in a single compiled call, too brief to pay for a driver in Python.

Each fills coef from a cold start, and returns the most iterations of a target, or 0
if the driver must take over. A small fit needs only the exchange method, and so compiles sooner.
"""

from numba.core import types

from fastreg_kernels.jit import entry, inline, kernel
from fastreg_kernels.lad.driver import (
    for_each_target,
    solve_targets,
    start_by_cholesky,
    starting_space,
    targets_space,
)
from fastreg_kernels.lad.exchange import exchange_space, solve_by_exchange
from fastreg_kernels.lad.levels import solve_space
from fastreg_kernels.lad.problem import EXCHANGES, ROUNDS, Problem, carve_record, record_space
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import HEAD, measure_in_units, use_plain_units
from fastreg_kernels.scratch import LINE, Floats, Integers, carve, misalignment, stack_room, view
from fastreg_kernels.status import Status
from fastreg_kernels.unboxing import ANY_ROWS

Setting = tuple[float, bool, int]
"""The fields of a `Problem`, which Numba takes from Python sooner as a plain tuple."""

STACK_SPACE = 1 << 13

exchange_targets = for_each_target(solve_by_exchange)


@kernel
def _start(
    rows: Rows, intercept: bool, coef: Floats, scratch: Floats
) -> tuple[bool, Floats, Integers, Floats]:
    """Tell whether the rows are ordinary and of full rank, and carve their moments and a record."""
    d = rows.X.d
    moments, scratch = carve(scratch[misalignment(scratch) :], (HEAD + d, d + rows.y.d))
    record, scratch = carve_record(rows.y.d, d, scratch)
    use_plain_units(moments)
    ordinary = measure_in_units(rows, intercept, 0.0, moments, scratch)
    return ordinary and start_by_cholesky(moments, coef, scratch), moments, record, scratch


@inline
def _iterations(status: Status, record: Integers) -> int:
    most = 0
    for k in range(len(record) if status == Status.OK else 0):
        most = max(most, record[k, ROUNDS] + record[k, EXCHANGES])
    return most


@kernel
def _fit_small(given: Rows, setting: Setting, coef: Floats, scratch: Floats) -> int:
    """With `NO_SCRATCH`, it works in `STACK_SPACE` values on the stack."""
    rows, room = Rows(*given), view(0.0, stack_room(STACK_SPACE), (STACK_SPACE,))
    ready, moments, record, scratch = _start(
        rows, setting[1], coef, scratch if len(scratch) else room
    )
    if not ready:
        return 0
    problem, every = Problem(*setting), record[0, :0]
    return _iterations(
        exchange_targets(rows, problem, moments, every, coef, record, scratch), record
    )


@kernel
def _fit_medium(given: Rows, setting: Setting, coef: Floats, scratch: Floats) -> int:
    rows = Rows(*given)
    ready, moments, record, scratch = _start(rows, setting[1], coef, scratch)
    if not ready:
        return 0
    problem, every = Problem(*setting), record[0, :0]
    return _iterations(solve_targets(rows, problem, moments, every, coef, record, scratch), record)


def quick_space(n: int, d: int, t: int, small: bool) -> int:
    solving = exchange_space(n, d) if small else solve_space(n, d)
    return LINE + record_space(t, d) + starting_space(n, d, t) + targets_space(d) + solving


_REST = (
    types.Tuple((types.float64, types.boolean, types.int64)),
    types.float64[:, ::1],
    types.float64[::1],
)
medium = entry(_fit_medium, ANY_ROWS, *_REST)
small = entry(_fit_small, ANY_ROWS, *_REST)
