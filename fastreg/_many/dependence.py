"""Columns that the others determine in every row of a stretch, as in a full set of dummies.

Running sums cannot tell such a column from one that is merely close to the others. Once it is
proved row by row, it holds in every window of the stretch, whatever the weights. The windows can
then be fitted on the other columns, and their slopes shared out.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from fastreg._frames import Columns
from fastreg._inputs import Array, Table
from fastreg._many.groups import Groups
from fastreg_kernels.moments import FLOAT64_ROUNDING
from fastreg_kernels.scales import LARGEST, SMALLEST
from fastreg_kernels.scratch import Floats, Integers
from fastreg_kernels.threads import one_blas_thread

_BLOCK_VALUES = 1 << 15
# A pivot or a share below this part of its column is taken for the factorisation's rounding.
_LEAST_SHARE = 1e-11
# Sharing out the slopes loses the digits of this condition number.
_WORST_SHARING = 1e4


class Dependence(NamedTuple):
    """X[:, others] = offsets + X[:, basic] @ shares."""

    basic: Integers
    others: Integers
    offsets: Floats
    shares: Floats

    def metric(self) -> Floats:
        return np.eye(len(self.others)) + self.shares.T @ self.shares

    def basic_columns(self, X: Table, rows: Any) -> list[Array]:
        """Return those columns of X. Of the `rows`, any that misses another value stays missing."""
        columns = X.columns if isinstance(X, Columns) else X.T
        first, *rest = (columns[j] for j in self.basic)
        gaps = reduce(np.logical_or, (np.isnan(columns[j][rows]) for j in self.others))
        if gaps.any():
            marked = np.zeros(len(first), first.dtype if first.dtype.kind == "f" else np.float64)
            marked[rows] = np.where(gaps, np.nan, first[rows])
            first = marked
        return [first, *rest]

    def share_out(self, coef: Floats) -> Floats:
        """From intercepts and slopes on the basic columns, return those of smallest norm on all."""
        out = np.empty((len(coef), 1 + len(self.basic) + len(self.others)))
        with one_blas_thread():
            moved = coef[:, 1:] @ np.linalg.solve(self.metric(), self.shares.T).T
            out[:, 0] = coef[:, 0] - moved @ self.offsets
            out[:, 1 + self.basic] = coef[:, 1:] - moved @ self.shares.T
        out[:, 1 + self.others] = moved
        return out

    def holds(self, X: Floats) -> bool:
        """Tell whether, in each row, what is left over is below the rounding that rank allows."""
        basic, others = X[:, self.basic], X[:, self.others]
        left = others - self.offsets - basic @ self.shares
        sizes = np.sqrt(others**2 + basic**2 @ self.shares**2)
        return bool((np.abs(left) <= FLOAT64_ROUNDING / 2 * sizes).all())


def _finite_rows(X: Table, groups: Groups, start: int, stop: int) -> Iterator[Floats]:
    """Yield [1 X] in blocks."""
    step = max(_BLOCK_VALUES // X.shape[1], 4 * X.shape[1])
    for first in range(start, stop, step):
        values = np.asarray(X[groups.rows(slice(first, min(first + step, stop)))])
        block = np.c_[np.ones(len(values)), values].astype(np.float64, copy=False)
        finite = np.isfinite(block)
        yield block if finite.all() else block[finite.all(axis=1)]


def _guess(blocks: Callable[[], Iterator[Floats]], d: int, intercept: bool) -> Dependence | None:
    """Return the dependence that a pivoted QR of [1 X] suggests, if any."""
    from scipy import linalg

    R: Any = np.zeros((1 + d, 1 + d))
    for block in blocks():
        R = np.linalg.qr(np.r_[R, block], mode="r")
    norms = np.hypot.reduce(R, axis=0)
    if not ((norms == 0.0) | ((norms**2 > SMALLEST) & (norms**2 < LARGEST))).all():
        return None
    units, ones = np.where(norms > 0.0, norms, 1.0), int(intercept)
    R /= units
    pivoted, order = linalg.qr(R[ones:, 1:], mode="r", pivoting=True)
    rank = int(np.count_nonzero(np.abs(pivoted.diagonal()) > _LEAST_SHARE))
    if not 0 < rank < d:
        return None
    known, others = np.r_[:ones, 1 + order[:rank]], 1 + order[rank:]
    Q, factor = np.linalg.qr(R[:, known])
    scale = units[others] / units[known, None]
    shares = scale * linalg.solve_triangular(factor, Q.T @ R[:, others])
    # One step of refinement, since rounding adds up over many rows of the same few values.
    gradient = sum(B[:, known].T @ (B[:, others] - B[:, known] @ shares) for B in blocks())
    step = linalg.cho_solve((factor, False), gradient / units[known, None], check_finite=False)
    shares += step / units[known, None]
    shares[np.abs(shares) < _LEAST_SHARE * scale] = 0.0
    return Dependence(order[:rank], order[rank:], shares[:ones].sum(axis=0), shares[ones:])


def find_dependence(
    X: Table, groups: Groups, start: int, stop: int, intercept: bool
) -> Dependence | None:
    """Return a dependence that holds in all finite rows between two places of the groups."""
    blocks = partial(_finite_rows, X, groups, start, stop)
    with one_blas_thread(), np.errstate(all="ignore"):
        found = _guess(blocks, X.shape[1], intercept)
        if found is None or not all(found.holds(block[:, 1:]) for block in blocks()):
            return None
        metric = found.metric()
        sound = np.isfinite(metric).all() and np.linalg.cond(metric) <= _WORST_SHARING
    return found if sound else None
