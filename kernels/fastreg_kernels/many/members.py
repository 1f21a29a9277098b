"""What every loop over members takes: the rows, the rules, a table of members and the results.

A table has a row (`START`, `STOP`, `SLOT`) for each member: its rows, and its place in the results.
"""

from typing import NamedTuple

import numpy as np
from numba.core import types
from numpy.typing import NDArray

from fastreg_kernels.jit import inline
from fastreg_kernels.matrix import Matrix, Rows, between
from fastreg_kernels.scratch import Floats, Integers, fill

Statuses = NDArray[np.int8]

START, STOP, SLOT = range(3)

PENDING = -1
"""In place of a status: the member still has to be fitted on its own."""
DOUBTFUL = -2
"""In place of a status: the lanes counted its rows, but their sums were too coarse to fit it."""
GAPPED = -3
"""In place of a status: the target cannot share its rows with the other targets."""

R2, RMSE, STD_ERR = range(3)


class Source(NamedTuple):
    rows: Rows
    """In the order that makes each member a run."""
    steps: tuple[int, int, int]
    """In a 3-D batch, the bytes from one member's X, y and weights to the next one's; else zero."""
    times: Matrix
    """(n, 1) of int64 or float64, or (n, 0) where time is the row's number."""
    half_life: float
    """In the units of the times; infinite without decay."""


class Rule(NamedTuple):
    """A member needs `min_rows` kept rows of positive weight, among `min_span` rows in all."""

    min_rows: int
    min_span: int


class Results(NamedTuple):
    coef: Floats
    """(slots, t, 1 + d), with the intercept first."""
    status: Statuses
    """(slots, t)."""
    n_rows: Integers
    """(slots, t)."""
    stats: Floats
    """(slots, t, ·): nothing; or `R2` and `RMSE`; or those, and 1 + d values from `STD_ERR` on."""


_FIGURES = types.float64[:, :, ::1]
RESULTS = types.NamedTuple((_FIGURES, types.int8[:, ::1], types.int64[:, ::1], _FIGURES), Results)


@inline
def moved(M: Matrix, step: int) -> Matrix:
    return Matrix(M.n, M.d, M.address + step, M.row_step, M.column_step, M.kind, M.first, M.order)


@inline
def member_rows(source: Source, start: int, stop: int, slot: int) -> Rows:
    (X, y, w), steps = source.rows, source.steps
    return Rows(
        between(moved(X, slot * steps[0]), start, stop),
        between(moved(y, slot * steps[1]), start, stop),
        between(moved(w, slot * steps[2]), start, stop),
    )


@inline
def leave_blank(results: Results, slot: int, target: int) -> None:
    """Give a member that has no answer NaN for one."""
    fill(results.coef[slot, target], np.nan)
    fill(results.stats[slot, target], np.nan)


@inline
def has_status(status: Statuses, slot: int, targets: tuple[int, int], wanted: int) -> bool:
    """Tell whether any of a member's range of targets has that status."""
    found = False
    for k in range(*targets):
        found |= status[slot, k] == wanted
    return found
