"""Fits of full rank in a single compiled call, too brief to pay for a driver in Python.

Each fills coef from a cold start, and returns the most iterations of a target, or 0
if the driver must take over. A small fit needs neither moments nor IRLS, and so compiles sooner.
"""

from numba.core import types

from fastreg_kernels.jit import brief_kernel, entry, inline, kernel
from fastreg_kernels.lad.driver import (
    fit_ordinary,
    starting_space,
    targets_space,
)
from fastreg_kernels.lad.levels import solve_space
from fastreg_kernels.lad.problem import EXCHANGES, ROUNDS, Problem, carve_record, record_space
from fastreg_kernels.lad.small import fit_small, small_space
from fastreg_kernels.matrix import Rows, columns_between
from fastreg_kernels.scratch import LINE, Floats, Integers, misalignment, stack_room, view
from fastreg_kernels.unboxing import ANY_ROWS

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
def _fit_medium(given: Rows, setting: Setting, coef: Floats, scratch: Floats) -> int:
    rows, most = Rows(*given), 0
    record, scratch = carve_record(rows.y.d, rows.X.d, scratch[misalignment(scratch) :])
    if fit_ordinary(rows, Problem(*setting), coef, record, scratch):
        for k in range(len(record)):
            most = max(most, _iterations(record[k]))
    return most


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
medium = entry(_fit_medium, ANY_ROWS, *_REST)
small = entry(_fit_small, ANY_ROWS, *_REST)
