"""A small fit of full rank in a single compiled call, without a driver in Python."""

from numba.core import types

from fastreg_kernels.jit import entry, kernel
from fastreg_kernels.lad.driver import (
    for_each_target,
    start_by_cholesky,
    starting_space,
    targets_space,
)
from fastreg_kernels.lad.exchange import exchange_space, solve_by_exchange
from fastreg_kernels.lad.problem import EXCHANGES, ROUNDS, Problem, forget
from fastreg_kernels.matrix import ANY_ARRAY, ROWS, Rows, matrix_of_kind
from fastreg_kernels.moments import HEAD, measure_in_units, use_plain_units
from fastreg_kernels.scratch import LINE, Floats, Integers, carve, misalignment
from fastreg_kernels.status import Status

_exchange_targets = for_each_target(solve_by_exchange)

Setting = tuple[float, bool, int]


@kernel
def _fit_small(
    rows: Rows, setting: Setting, coef: Floats, record: Integers, scratch: Floats
) -> int:
    """Fill coef and the record from a cold start, and return the most iterations of a target.

    Return 0 if the driver must do it. `setting` holds the fields of a `Problem`.
    """
    problem, d, most = Problem(*setting), rows.X.d, 0
    moments, scratch = carve(scratch[misalignment(scratch) :], (HEAD + d, d + rows.y.d))
    use_plain_units(moments)
    for k in range(len(record)):
        forget(record[k])
    if (
        measure_in_units(rows, problem.intercept, 0.0, moments, scratch)
        and start_by_cholesky(moments, coef, scratch)
        and _exchange_targets(rows, problem, moments, record[0, :0], coef, record, scratch)
        == Status.OK
    ):
        for k in range(len(record)):
            most = max(most, record[k, ROUNDS] + record[k, EXCHANGES])
    return most


def small_space(n: int, d: int, t: int) -> int:
    return LINE + starting_space(n, d, t) + targets_space(d) + exchange_space(n, d)


@kernel
def _fit_small_arrays(
    X: Floats,
    y: Floats,
    w: Floats,
    kinds: tuple[int, int, int],
    setting: Setting,
    coef: Floats,
    record: Integers,
    scratch: Floats,
) -> int:
    rows = Rows(
        matrix_of_kind(X, kinds[0]), matrix_of_kind(y, kinds[1]), matrix_of_kind(w, kinds[2])
    )
    return _fit_small(rows, setting, coef, record, scratch)


_REST = (
    types.Tuple((types.float64, types.boolean, types.int64)),
    types.float64[:, ::1],
    types.int64[:, ::1],
    types.float64[::1],
)
of_rows = entry(_fit_small, ROWS, *_REST)
of_arrays = entry(_fit_small_arrays, *[ANY_ARRAY] * 3, types.UniTuple(types.int64, 3), *_REST)
"""Takes 2-D X, y and w and their kinds in place of rows."""
