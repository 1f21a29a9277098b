"""Fits in chunks: `partial_fit` and `merge`, for the models that depend only on moments."""

import functools
from abc import abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg._inputs import (
    Array,
    Given,
    Names,
    check_same_places,
    check_training,
    count_weighted,
    refuse_values,
    rows_of,
    target_names,
)
from fastreg._model import Model, check_same_columns
from fastreg_kernels.least_squares import one_pass
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.merging import merge_entry, merge_space
from fastreg_kernels.moments import COUNT, FACTOR, FORM, HEAD, ROUNDING, SQUARES, sum_noise
from fastreg_kernels.scratch import Floats, check_memory
from fastreg_kernels.status import Status
from fastreg_kernels.threads import one_blas_thread

WORKING_COPIES = 6
"""About how many matrices of cross-products a fit holds at once."""
KEPT_MATRICES = 4
"""A model may keep rows that take the memory of this many, in place of their summary."""


class Chunk(NamedTuple):
    """All that a model needs to know of some rows. The moments hold a `FACTOR`."""

    moments: Floats
    one_target: bool
    names: Names
    targets: Names

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of features and of targets."""
        d = len(self.moments) - HEAD
        return d, self.moments.shape[1] - d


def count_kept_rows(moments: Floats, weights: Array | None) -> None:
    """Leave the rows of zero weight out of the count in the moments of those weights' rows."""
    if weights is not None:
        moments[COUNT] = count_weighted(weights)


def summarise_chunk(problem: Problem, X: Any, y: Any, sample_weight: Any) -> Chunk | None:
    """Check and summarise some rows. Return None if they have no weight."""
    X, y, w, names = check_training(X, y, sample_weight, least_rows=0)
    (n, d), t = X.shape, 1 if y.ndim == 1 else y.shape[1]
    if not n:
        return None
    check_memory(WORKING_COPIES * d * (d + t))
    given, moments = (X, y, w), np.empty((HEAD + d, d + t))
    measured = one_pass.measure_briefly(given, n, problem.intercept, moments)
    if not (measured and (moments[FORM] == FACTOR or one_pass.factor_briefly(given, n, moments))):
        status = one_pass.summarise(rows_of(X, y, w), problem.intercept, measured, moments)
        if status == Status.NON_FINITE:
            refuse_values(X, y, w, names)
        if status != Status.OK:
            return None
    count_kept_rows(moments, w)
    return Chunk(moments, y.ndim == 1, names, target_names(y))


def combine(first: Chunk | None, second: Chunk | None, owner: str) -> Chunk | None:
    """Return the summary of both chunks' rows, for a model of the class named `owner`."""
    if first is None or second is None:
        return first or second
    (d, t), (other_d, other_t) = first.shape, second.shape
    check_same_columns(owner, d, first.names, other_d, second.names)
    if t != other_t:
        raise ValueError(f"y has {other_t} targets, but the earlier rows had {t}")
    check_same_places(first.targets, second.targets)
    total = first.moments.copy()
    merge_entry()(total, second.moments.copy(), np.empty(merge_space(d, t)))
    names, targets = first.names or second.names, first.targets or second.targets
    return Chunk(total, first.one_target, names, targets)


def _as_factor(moments: Floats) -> Floats:
    """Return moments that hold a `FACTOR`, by pivoted Cholesky if the products may be singular.

    A direction of size 10⁻⁸ is lost in XᵀX but not in Xᵀy. So each target gets a further row,
    which restores its products with the columns that have no pivot, and adds only noise to XᵀX.
    """
    if moments[FORM] != FACTOR:
        one_pass.try_cholesky(moments := moments.copy())
    if moments[FORM] == FACTOR:
        return moments
    from scipy.linalg import lapack, qr, solve_triangular

    d = len(moments) - HEAD
    products = moments[HEAD:]
    norms = np.sqrt(np.maximum(products.diagonal(), 0.0))
    units = np.where(norms > 0.0, norms, 1.0)
    sizes = np.sqrt(np.maximum(moments[SQUARES, d:], 0.0))
    rows, further = np.zeros_like(products), np.zeros((len(sizes), d))
    with one_blas_thread():
        R, pivots, rank, _ = lapack.dpstrf(products[:, :d] / units / units[:, None])
        order = pivots - 1
        rows[:rank, order] = np.triu(R[:rank]) * units[order]
        basic, rest = order[:rank], order[rank:]
        rows[:rank, d:] = solve_triangular(rows[:rank, basic], products[basic, d:], trans="T")
        missed = products[rest, d:] - rows[:rank, rest].T @ rows[:rank, d:]
        noise = sum_noise(moments[COUNT]) * norms[rest, None] * sizes
        for k in np.flatnonzero((abs(missed) > noise).any(axis=0) & (sizes > 0.0)):
            further[k, rest] = missed[:, k] / sizes[k]
        # The targets' part of the further rows is diag(sizes), which is never formed.
        Q, R = qr(np.r_[rows[:, :d], further], mode="economic")
        R = np.c_[R, Q[:d].T @ rows[:, d:] + Q[d:].T * (sizes * further.any(axis=1))]
    factored = np.vstack([moments[:HEAD], R * np.where(R.diagonal() < 0.0, -1.0, 1.0)[:, None]])
    factored[FORM] = FACTOR
    return np.ascontiguousarray(factored)


def copy_of(given: Given, X: Floats) -> Given:
    """Return rows that the user cannot change, from a copy of their X."""
    _, y, w = given
    return X, np.array(np.asarray(y)), None if w is None else w.copy()


class Summarised(Model):
    """A model whose `fit` leaves its rows' moments in `_moments`, or None if it cannot."""

    _put_off: tuple[Given, Floats, bool] | None = None

    def _put_off_summary(self, rows: Given | None, head: Floats, intercept: bool) -> None:
        """Keep a `copy_of` the rows, if any, in place of the `_moments` that were just set."""
        if rows:
            self._put_off = rows, head[ROUNDING].copy(), intercept
            del self._moments
        elif self._put_off:
            del self._put_off

    @functools.cached_property
    def _moments(self) -> Floats | None:
        if put_off := self._put_off:
            rows, rounding, intercept = put_off
            if chunk := summarise_chunk(Problem(0.0, intercept), *rows):
                chunk.moments[ROUNDING] = rounding  # The copy is float64.
                self._moments = chunk.moments
                vars(self).pop("_put_off", None)
        return vars(self).get("_moments")

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the moments, and never the user's rows."""
        return {"_moments": self._moments, **vars(self)} if self._put_off else vars(self)


class Chunked(Summarised):
    """A model that takes further rows."""

    _centred = True

    def _problem(self) -> Problem:
        """Check the settings, and return those that matter to the measuring of rows."""
        return Problem(0.0, True)

    @abstractmethod
    def _solve_chunk(self, chunk: Chunk) -> None:
        """Become the fit of a chunk, or raise and stay unchanged."""

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn further rows, and become the fit of all rows so far.

        The arguments are those of `fit`. Any split of the rows, in any order, gives the same model
        to 10 digits, or about those of a QR fit if that has fewer. Memory does not grow with rows.
        """
        problem = self._problem()
        return self._add(self._chunk(), summarise_chunk(problem, X, y, sample_weight))

    def merge(self, other: Self) -> Self:
        """Become the fit of this model's rows and those of `other`, which is left as it is.

        Both must have the same class, settings and columns.
        """
        if type(other) is not type(self) or other.get_params() != self.get_params():
            raise ValueError(f"cannot merge {other!r} into {self!r}: the settings must be the same")
        return self._add(self._chunk(), other._chunk())

    def _add(self, first: Chunk | None, second: Chunk | None) -> Self:
        if second is not None and (total := combine(first, second, type(self).__name__)):
            self._solve_chunk(total)
            self._targets = total.targets
            self._moments, self._centred = total.moments, self._problem().intercept
        return self

    def _chunk(self) -> Chunk | None:
        """Return the summary of the rows so far."""
        if not self.__sklearn_is_fitted__():
            return None
        moments = self._moments
        if moments is None or (
            moments[FORM] != FACTOR and one_pass.has_lost_column(moments, self.coef_)
        ):
            raise ValueError(
                "this model cannot take further rows: fit keeps no summary of wide data, of large, "
                "badly conditioned data, of hundreds of columns for a few PLS components, or of a "
                "column that is vanishingly small beside its penalty. Give every chunk to "
                "partial_fit, the first one too"
            )
        if self._centred != self._problem().intercept:
            raise ValueError("fit_intercept has changed since the earlier rows; start a new fit")
        return Chunk(_as_factor(moments), self.coef_.ndim == 1, self._names, self._targets)
