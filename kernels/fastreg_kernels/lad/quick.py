"""Fits in a compiled call or two, too brief to pay for a driver in Python.

Those of full rank fill coef from a cold start, and return the most iterations of a target, or 0
if the driver must take over. A small fit needs neither moments nor IRLS, and compiles sooner.
"""

from typing import Any

from numba.core import types

from fastreg_kernels.jit import brief_kernel, entry, inline, kernel, shortcut
from fastreg_kernels.lad.driver import (
    carve_moments,
    fit,
    solve_targets,
    start_ordinary,
    starting_space,
    targets_space,
)
from fastreg_kernels.lad.levels import solve_space
from fastreg_kernels.lad.problem import EXCHANGES, ROUNDS, Problem, carve_record, record_space
from fastreg_kernels.lad.small import fit_small, small_space
from fastreg_kernels.matrix import Matrix, Rows, columns_between
from fastreg_kernels.reading import BLOCK, read_column
from fastreg_kernels.scratch import LINE, Floats, Integers, misalignment, stack_room, view
from fastreg_kernels.simd import LANES, load, splat, total
from fastreg_kernels.status import Status
from fastreg_kernels.unboxing import ANY_MATRIX, ANY_ROWS

Setting = tuple[float, bool, int]
"""The fields of a `Problem`, which Numba takes from Python sooner as a plain tuple."""

STACK_SPACE = 1 << 13
"""Scratch that any thread's stack has room for, which spares the smallest fits an allocation."""


@inline
def _iterations(record: Integers) -> int:
    return record[ROUNDS] + record[EXCHANGES]


@brief_kernel
def _fit_small(given: Rows, setting: Setting, coef: Floats, scratch: Floats) -> int:
    """With `NO_SCRATCH`, it works in `STACK_SPACE` values on the stack."""
    (X, y, w), room = given, view(0.0, stack_room(STACK_SPACE), (STACK_SPACE,))
    scratch, most = scratch[misalignment(scratch) :] if len(scratch) else room, 0
    for k in range(y.d):
        record, rest = carve_record(1, X.d, scratch)
        rows = Rows(X, columns_between(y, k, k + 1), w)
        if not fit_small(rows, Problem(*setting), coef[k], record[0], rest):
            return 0
        most = max(most, _iterations(record[0]))
    return most


@kernel
def _start(given: Rows, setting: Setting, coef: Floats, scratch: Floats) -> bool:
    rows = Rows(*given)
    moments, scratch = carve_moments(rows, scratch[misalignment(scratch) :])
    return start_ordinary(rows, setting[1], moments, coef, scratch)


@kernel
def _finish(given: Rows, setting: Setting, coef: Floats, scratch: Floats) -> int:
    rows, problem, most = Rows(*given), Problem(*setting), 0
    moments, scratch = carve_moments(rows, scratch[misalignment(scratch) :])
    record, scratch = carve_record(rows.y.d, rows.X.d, scratch)
    if solve_targets(rows, problem, moments, record[0, :0], coef, record, scratch) == Status.OK:
        for k in range(len(record)):
            most = max(most, _iterations(record[k]))
    return most


@kernel
def _drive(given: Rows, setting: Setting, coef: Floats, scratch: Floats, record: Integers) -> int:
    rows, scratch = Rows(*given), scratch[misalignment(scratch) :]
    return fit(rows, Problem(*setting), coef, record, scratch).value


@brief_kernel
def _sum_weights(given: Matrix) -> float:
    w, block, whole = Matrix(*given), view(0.0, stack_room(BLOCK), (BLOCK,)), splat(0.0)
    for start in range(0, w.n, BLOCK):
        count = min(BLOCK, w.n - start)
        read_column(w, 0, start, count, block)
        for i in range(0, count, LANES):
            whole += load(block, i)
    return total(whole)


def quick_space(n: int, d: int, t: int, small: bool) -> int:
    if small:
        return LINE + record_space(1, d) + small_space(n, d)
    return (
        LINE + record_space(t, d) + starting_space(n, d, t) + targets_space(d) + solve_space(n, d)
    )


_REST = (
    types.Tuple((types.float64, types.boolean, types.int64)),
    types.float64[:, ::1],
    types.float64[::1],
)
small, _finisher = entry(_fit_small, ANY_ROWS, *_REST), entry(_finish, ANY_ROWS, *_REST)
_starter = shortcut(_start, ANY_ROWS, *_REST)
any_rank = shortcut(_drive, ANY_ROWS, *_REST, types.int64[:, ::1])
"""Like `driver.fit` with `LINE` more scratch."""
sum_weights = entry(_sum_weights, ANY_MATRIX)
"""NumPy would take a quarter as long as a small fit."""


def medium(*arguments: Any) -> int:
    """Like `small()`, in two calls, so that an X that lacks rank does not compile the second."""
    start = _starter()
    return int(start(*arguments) and _finisher()(*arguments)) if start else 0
