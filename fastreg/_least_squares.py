"""Least squares and ridge regression."""

import functools
from contextlib import nullcontext
from typing import Any, Self

import numpy as np

from fastreg._chunks import KEPT_MATRICES, WORKING_COPIES, Chunk, Chunked, copy_of
from fastreg._inputs import (
    OUT_OF_RANGE,
    Given,
    check_training,
    refuse_values,
    rows_of,
    target_names,
)
from fastreg._settings import check_flag, check_number
from fastreg_kernels.crew import borrowed
from fastreg_kernels.gram import FEWEST_TARGETS, gram_nanoseconds, gram_parts, gram_space, is_broad
from fastreg_kernels.least_squares import ladder, one_pass, quick
from fastreg_kernels.least_squares.precise_products import products_pass_space
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.least_squares.slabs import shares_slabs
from fastreg_kernels.moments import HEAD, moments_shape
from fastreg_kernels.passes import crew_space
from fastreg_kernels.qr import factor_rows_space
from fastreg_kernels.scratch import LINE, NO_SCRATCH, Floats, check_memory
from fastreg_kernels.status import Status
from fastreg_kernels.threads import LONGEST_PART_NS

_FITTED = Status.OK, Status.RANK_DEFICIENT

# In multiplications: enough to gain from threads, and the most for one call, which hears no Ctrl-C.
_THREADED_CLIMB, _SMALL_CLIMB = 100_000, 100_000_000
# That call takes the scratch of every rung at once. Larger fits hardly notice a driver in Python.
# A wide fit copies X in any case, and leaves most of its scratch untouched.
_MOST_SCRATCH, _MOST_WIDE_SCRATCH = 400_000, 3_000_000
# QR costs little more than a step of refinement up to this many columns, and little at all up to
# this many multiplications. It then follows rung 2, since it lets a fit take further rows.
_CHEAP_QR_COLUMNS, _CHEAP_QR_WORK = 24, 1e8


@functools.lru_cache(maxsize=1024)
def _plan(n: int, d: int, t: int, centred: bool) -> tuple[tuple[int, int], int, int]:
    """Return the moments' shape, the scratch for a quick fit, and that for each further thread.

    The second is 0 if the shape suits no quick fit, and the third if it suits no threads.
    """
    check_memory(WORKING_COPIES * min(n, d) * (d + t))
    shape = moments_shape(ladder.spanning_rows(n, Problem(0.0, centred)), d, t)
    tall = shape[0] > HEAD and not is_broad(n, d, t)
    brief = tall and n * gram_nanoseconds(d, t) < LONGEST_PART_NS
    length = quick.first_rung_space(n, d, t) if brief else 0
    shares = gram_parts(n, d, t) > 1 or shares_slabs(d, t)
    each = gram_space(n, d, t, d) if brief and shares else 0
    return shape, length, each


def _takes_further_rows(n: int, d: int) -> bool:
    """Tell whether `partial_fit` may follow a fit of this shape, however badly conditioned."""
    return n == d or (n > d and (d <= _CHEAP_QR_COLUMNS or n * d * d <= _CHEAP_QR_WORK))


@functools.lru_cache(maxsize=1024)
def _climb_lengths(n: int, d: int, t: int) -> tuple[int, int]:
    """Return the scratch for all rungs, and that for each further thread."""
    shape = max(n, d), min(n, d), t
    each = max(factor_rows_space(*shape), products_pass_space(*shape))
    return ladder.fit_space(n, d, t) + LINE, each


def _climb(
    given: Given, problem: Problem, reached: int, moments: Floats, coef: Floats
) -> tuple[int, int, bool]:
    """Run the rest of the ladder, and return the fields of its outcome."""
    (n, d), t = given[0].shape, len(coef)
    resumes = _takes_further_rows(n, d) and n > KEPT_MATRICES * d
    work, (length, each) = n * d * (min(n, d) + t), _climb_lengths(n, d, t)
    most = _MOST_WIDE_SCRATCH if n < d else _MOST_SCRATCH
    if work > _SMALL_CLIMB or length > most or not (all_rungs := quick.all_rungs()):
        climb = ladder.fit if reached == quick.UNMEASURED else ladder.fit_measured
        with borrowed():
            return climb(rows_of(*given), problem, resumes, moments, coef, NO_SCRATCH)
    with borrowed() if work > _THREADED_CLIMB else nullcontext(1) as threads:
        scratch = np.empty(length + crew_space(threads, each))
        status, rank, resumable = all_rungs(
            given, *problem, moments, coef, scratch, reached, resumes
        )
        if rank != ladder.NEEDS_BASIS:
            return status, rank, resumable
        return ladder.finish(rows_of(*given), problem, moments, (rank, resumable), coef, NO_SCRATCH)


class _LeastSquares(Chunked):
    fit_intercept: bool
    rank_: int

    def _alpha(self) -> float:
        return 0.0

    def _problem(self) -> Problem:
        return Problem(self._alpha(), check_flag("fit_intercept", self.fit_intercept))

    def _solve_chunk(self, chunk: Chunk) -> None:
        d, t = chunk.shape
        coef = np.empty((t, 1 + d))
        rank = one_pass.solve(self._problem(), chunk.moments, coef)
        if rank is None:
            raise ValueError(OUT_OF_RANGE)
        self._keep(coef, chunk.one_target, chunk.names)
        self.rank_ = rank

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, forgetting any earlier fit.

        Parameters
        ----------
        X : array-like or table, (rows, features)
        y : array-like or table, (rows,) or (rows, targets)
        sample_weight : array-like, (rows,), optional
            Non-negative. A weight of zero leaves the row out.
        """
        alpha, intercept = self._alpha(), check_flag("fit_intercept", self.fit_intercept)
        X, y, w, names = check_training(X, y, sample_weight)
        (n, d), one_target = X.shape, y.ndim == 1
        t = 1 if one_target else y.shape[1]
        shape, length, each = _plan(n, d, t, intercept and not alpha)
        given, moments, coef = (X, y, w), np.empty(shape), np.empty((t, 1 + d))
        reached, rank, resumable, kept = quick.UNMEASURED, d, True, None
        many = True if t >= FEWEST_TARGETS else None
        first_rung = quick.first_rungs[many]
        if each:
            with borrowed() as threads:
                scratch = np.empty(length + crew_space(threads, each))
                reached = first_rung()(given, alpha, intercept, moments, coef, scratch, many)
        elif length:
            reached = first_rung()(given, alpha, intercept, moments, coef, np.empty(length), many)
        if reached != quick.SOLVED:
            problem = Problem(alpha, intercept)
            status, rank, resumable = _climb(given, problem, reached, moments, coef)
            if status not in _FITTED:
                refuse_values(X, y, w, names)
            put_off = not resumable and _takes_further_rows(n, d)
            if alpha and (resumable or put_off) and one_pass.has_lost_column(moments, coef[:, 1:]):
                resumable = False
            elif put_off:
                kept = copy_of(given, np.array(X, float))
        self._keep(coef, one_target, names)
        self._targets = target_names(y)
        self.rank_, self._centred = rank, intercept
        self._moments = moments if resumable else None
        if kept or self._put_off:
            self._put_off_summary(kept, moments, intercept)
        return self


class LinearRegression(_LeastSquares):
    """Least squares: minimise Σ w (y − b₀ − x·b)².

    If the data does not identify every slope, the answer is the one with the smallest ‖b‖.

    Parameters
    ----------
    fit_intercept : bool
        If False, b₀ is 0.

    Attributes
    ----------
    coef_ : ndarray, (features,) or (targets, features)
    intercept_ : float or ndarray, (targets,)
    rank_ : int
        The rank of X, centred if there is an intercept. It does not depend on the columns' units.

    Examples
    --------
    >>> model = LinearRegression().fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[10]]).round(9)
    array([21.])
    """

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept


class Ridge(_LeastSquares):
    """Ridge regression: minimise Σ w (y − b₀ − x·b)² + α‖b‖².

    The intercept is not penalised, and neither the weights nor the columns are normalised.

    Parameters
    ----------
    alpha : float
        The penalty α, at least 0.
    fit_intercept : bool
        If False, b₀ is 0.

    Attributes
    ----------
    coef_ : ndarray, (features,) or (targets, features)
    intercept_ : float or ndarray, (targets,)

    Examples
    --------
    >>> Ridge(alpha=2.0).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(9)
    array([1.])
    """

    def __init__(self, alpha: float = 1.0, *, fit_intercept: bool = True) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept

    def _alpha(self) -> float:
        return check_number("alpha", self.alpha)
