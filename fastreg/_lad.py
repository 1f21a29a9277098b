"""Least absolute deviations and other regression quantiles."""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastreg._chunks import WORKING_COPIES
from fastreg._inputs import Given, check_training, refuse_values, rows_of, target_names
from fastreg._model import Model
from fastreg._settings import check_count, check_flag, check_number
from fastreg_kernels.crew import borrowed
from fastreg_kernels.lad import driver, quick
from fastreg_kernels.lad.levels import is_large, suits_small
from fastreg_kernels.lad.pace import BRIEF_WORK
from fastreg_kernels.lad.problem import NO_LIMIT, NO_ROW, VERTEX, Problem
from fastreg_kernels.lapack import UNSPLIT_COLUMNS
from fastreg_kernels.scratch import LINE, NO_SCRATCH, Floats, Integers, check_memory
from fastreg_kernels.status import Status

# From this many values on, the crew saves more than borrowing it costs.
_SHARED_VALUES = 20_000


@functools.lru_cache(maxsize=1024)
def _plan(n: int, d: int, t: int) -> tuple[Callable[..., int] | None, int]:
    """Return the quick fit that suits a shape, if any, and the scratch to allocate for it."""
    check_memory(WORKING_COPIES * min(n, d) * (d + t))
    if n <= d or is_large(n, d) or t * n * (1 + d) ** 2 > BRIEF_WORK:
        return None, 0
    small = suits_small(n, d)
    length = quick.quick_space(n, d, t, small)
    if small:
        return quick.small(), length if length > quick.STACK_SPACE else 0
    return quick.medium if n * (1 + d) < _SHARED_VALUES else _medium_on_crew, length


def _medium_on_crew(*arguments: Any) -> int:
    with borrowed():
        return quick.medium(*arguments)


def _drive(
    given: Given, setting: quick.Setting, brief: bool, coef: Floats, record: Integers
) -> int:
    """Run the driver, in one compiled call if the fit is brief, and return its status."""
    n, d = given[0].shape
    with borrowed():
        if brief and d <= UNSPLIT_COLUMNS and (run := quick.any_rank()):
            scratch = np.empty(driver.fit_space(n, d, len(coef)) + LINE)
            return run(given, setting, coef, scratch, record)
        return driver.fit(rows_of(*given), Problem(*setting), coef, record, NO_SCRATCH)


class LADRegression(Model):
    """Least absolute deviations, or any other quantile: minimise Σ w ρ(y − b₀ − x·b), exactly.

    ρ(r) is quantile · r above zero and (quantile − 1) · r below. If several fits share the least
    loss, the answer is one of them; if X lacks rank, it has the smallest ‖b‖ for its fitted values.

    Parameters
    ----------
    quantile : float
        Between 0 and 1. The default, the median, minimises Σ w |r|.
    fit_intercept : bool
        If False, b₀ is 0.
    max_iter : int, optional
        Stop with a warning after this many iterations for a target. By default there is no limit.

    Attributes
    ----------
    coef_ : ndarray, (features,) or (targets, features)
    intercept_ : float or ndarray, (targets,)
    n_iter_ : int
        The rounds of IRLS plus the exchanges of a row, for the target that took most.

    Examples
    --------
    >>> model = LADRegression().fit([[0], [1], [2], [3], [4]], [1, 3, 500, 7, 9])
    >>> model.predict([[10]]).round(9)
    array([21.])
    """

    n_iter_: int
    _totals: tuple[int, float]

    def __init__(
        self, quantile: float = 0.5, *, fit_intercept: bool = True, max_iter: int | None = None
    ) -> None:
        self.quantile = quantile
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter

    def _setting(self) -> quick.Setting:
        """Return the fields of the kernels' `Problem`, checked."""
        quantile, intercept, limit = self.quantile, self.fit_intercept, self.max_iter
        if type(quantile) is float and 0.0 < quantile < 1.0 and intercept is True and limit is None:
            return quantile, True, NO_LIMIT
        return (
            check_number("quantile", quantile, 0.0, 1.0, "()"),
            check_flag("fit_intercept", intercept),
            NO_LIMIT if limit is None else min(check_count("max_iter", limit), NO_LIMIT),
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, forgetting any earlier fit. The arguments are those of `Ridge.fit`."""
        setting = self._setting()
        X, y, w, names = check_training(X, y, sample_weight)
        (n, d), one_target = X.shape, y.ndim == 1
        t = 1 if one_target else y.shape[1]
        solve, length = _plan(n, d, t)
        coef = np.empty((t, 1 + d))
        scratch = np.empty(length) if length else NO_SCRATCH
        iterations = solve((X, y, w), setting, coef, scratch) if solve else 0
        if not iterations:
            record = np.full((t, VERTEX + 1 + d), NO_ROW, np.int64)
            status = _drive((X, y, w), setting, solve is not None, coef, record)
            if status in (Status.NON_FINITE, Status.TOO_FEW_ROWS):
                refuse_values(X, y, w, names)
            iterations = count_iterations(status, record)
        self._keep(coef, one_target, names)
        self._targets = target_names(y)
        self.n_iter_ = iterations
        self._totals = n, float(n) if w is None else quick.sum_weights()(w)
        return self


def count_iterations(status: int, record: Integers) -> int:
    """Return the most iterations of a target, with a warning if they did not suffice."""
    most = int(record[:, :VERTEX].sum(axis=1).max())
    if status == Status.NOT_CONVERGED:
        category = getattr(sys.modules.get("sklearn.exceptions"), "ConvergenceWarning", UserWarning)
        warnings.warn(
            f"LADRegression stopped after {most} iterations without proof of the optimum, so its "
            "loss may not be the least; raise max_iter if you set it",
            category,
            stacklevel=3,
        )
    return most
