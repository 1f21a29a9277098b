"""Ridge regression with the penalty chosen by cross-validation."""

import bisect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from fastreg._cross_validation import Candidates, CoarseProducts, Validation
from fastreg._dual_spectrum import Dual, dual
from fastreg._folds import Folds
from fastreg._inputs import Array, as_numbers, check_finite, target_names
from fastreg._least_squares import Ridge
from fastreg._leave_one_out import condense, dual_squares, leveraged_squares, primal_squares
from fastreg._model import Model
from fastreg._settings import check_flag
from fastreg._spectrum import Primal, primal
from fastreg_kernels.crew import borrowed
from fastreg_kernels.gram import WEIGHT_SCALE
from fastreg_kernels.least_squares.dependence import factor_any_rank
from fastreg_kernels.least_squares.direct import direct_space, solve_by_cholesky, solving_shape
from fastreg_kernels.least_squares.dual import solve_dual
from fastreg_kernels.least_squares.problem import Problem, to_user_units
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import FORM, PRODUCTS
from fastreg_kernels.scratch import NO_SCRATCH, Floats, carve, check_memory, new_scratch
from fastreg_kernels.threads import one_blas_thread
from fastreg_kernels.triangular import factor_space

# The default grid runs from shrinking no direction by more than a millionth to leaving none
# more than a thousandth.
_LEAST_SHRINKAGE, _MOST_SHRINKAGE = 1e-6, 1e3
_LEAST_CANDIDATES, _CANDIDATES_A_DECADE = 50, 5
# Beyond so many leverages for each cross-product, the eigenvectors repay their cost.
_LEVERAGES_A_PRODUCT = 2


def _check_alphas(value: Any) -> Floats:
    alphas = np.array(as_numbers(value, "alphas")[0], dtype=float, ndmin=1)
    if alphas.ndim != 1 or not alphas.size:
        raise ValueError(f"alphas must be a list of penalties, but has shape {alphas.shape}")
    check_finite(alphas, "alphas", signed=False)
    return alphas


def _default_alphas(spectrum: Primal | Dual) -> Floats:
    values = spectrum.middle.values
    values = values[values > 0.0] if values.any() else np.ones(1)
    low, high = _LEAST_SHRINKAGE * float(values.min()), _MOST_SHRINKAGE * float(values.max())
    size = spectrum.frame.size
    if not 0.0 < low * size * size < high * size * size < math.inf:
        raise ValueError("the penalties that suit X leave float64's range; rescale X")
    count = max(_LEAST_CANDIDATES, math.ceil(_CANDIDATES_A_DECADE * math.log10(high / low)))
    return np.geomspace(low, high, count) * size * size


def _decompose(
    validation: Validation, rows: Rows, intercept: bool, alpha: float, leverages: int = 0
) -> Primal | Dual:
    """Decompose rows of positive weight, well enough for penalties from `alpha` up.

    Each row will need that many leverages. With none, it is the slopes that are needed.
    """
    wide = intercept < rows.X.n <= rows.X.d + intercept
    if wide:
        moments = validation.measure(rows, intercept, products=False)
        return dual(rows, moments, intercept, alpha, slopes=not leverages)
    diagonal = rows.X.n * leverages > _LEVERAGES_A_PRODUCT * rows.X.d**2
    return _decompose_columns(validation, rows, intercept, alpha, diagonal)


def _decompose_columns(
    validation: Validation, rows: Rows, intercept: bool, alpha: float, diagonal: bool
) -> Primal:
    moments = validation.measure(rows, intercept)
    try:
        return primal(moments, alpha, diagonal)
    except CoarseProducts:
        factor_any_rank(rows, moments, NO_SCRATCH)
        return primal(moments, alpha, diagonal)


def _by_cuts(
    evaluate: Callable[[Primal | Dual, Floats], Floats],
    decompose: Callable[[float], Primal | Dual],
    spectrum: Primal | Dual,
    alphas: Floats,
) -> Floats:
    """Return a result for each penalty, from a decomposition that cuts the columns that it does.

    `spectrum` is that of the least penalty. Greater ones cut fewer, so mostly it serves them all.
    """
    results = evaluate(spectrum, alphas)
    if cut := spectrum.middle.cut:
        rising = np.sort(alphas).tolist()
        count = bisect.bisect(rising, False, key=lambda alpha: decompose(alpha).middle.cut != cut)
        if count < len(alphas):
            later = alphas >= rising[count]
            results[later] = _by_cuts(evaluate, decompose, decompose(rising[count]), alphas[later])
    return results


def _candidates(
    validation: Validation, intercept: bool, least: float, alphas: Floats
) -> Candidates:
    def path(decompose: Callable[[float], Primal | Dual]) -> Floats:
        return _by_cuts(lambda found, some: found.path(some), decompose, decompose(least), alphas)

    return Candidates(
        intercept,
        lambda moments: path(partial(primal, moments)),
        lambda train: path(partial(_decompose, validation, train, intercept)),
    )


def _doubtful_squares(
    validation: Validation, doubtful: Array, candidates: Candidates, alphas: Floats
) -> Floats:
    """Return the leave-one-out sums of the marked rows: all from one further fit, if it serves."""
    order, intercept = validation.folds.order, candidates.intercept
    some, rest = order[doubtful], order[~doubtful]
    if len(some) > 1 and len(rest) and len(order) > validation.rows.X.d:
        rows = validation.select(rest)
        others = _decompose_columns(validation, rows, intercept, alphas.min(), diagonal=True)
        squares = leveraged_squares(validation.select(some), others, intercept, alphas)
        if squares is not None:
            return squares * (validation.weight_scale / others.frame.moments[WEIGHT_SCALE])
    folds = Folds(np.concatenate([some, rest]), np.arange(len(some) + 1), [])
    return validation.squares(folds, candidates)


def _errors(
    validation: Validation, alphas: Floats | None, intercept: bool, leave_one_out: bool
) -> tuple[Floats, Floats, Primal | Dual | None]:
    """Return the penalties, the mean squared error of each, and any decomposition of all rows."""
    folds = validation.folds
    least = 0.0 if alphas is None else float(alphas.min())
    rows = validation.select(folds.order)
    tried = _LEAST_CANDIDATES if alphas is None else len(alphas)
    decompose = partial(_decompose, validation, rows, intercept, leverages=tried)
    spectrum = decompose(least) if leave_one_out else None
    if (grid := alphas) is None:
        spectrum = spectrum or _decompose(validation, rows, intercept, least)
        grid = _default_alphas(spectrum)
    check_memory(4 * len(grid) * rows.y.d * (1 + rows.X.d))
    candidates = partial(_candidates, validation, intercept, least)
    if not (leave_one_out and spectrum):
        return grid, validation.mean_squares(validation.squares(folds, candidates(grid))), spectrum

    def left_out(found: Primal | Dual, some: Floats) -> Floats:
        if isinstance(found, Primal):
            squares, doubtful = primal_squares(*condense(validation, rows, found), intercept, some)
        else:
            squares, doubtful = dual_squares(found, some)
        squares *= validation.weight_scale / found.frame.moments[WEIGHT_SCALE]
        if doubtful.any():
            squares += _doubtful_squares(validation, doubtful, candidates(some), some)
        return squares

    validation.merged = spectrum.frame.moments
    return grid, validation.mean_squares(_by_cuts(left_out, decompose, spectrum, grid)), spectrum


def _fit_all_rows(
    validation: Validation, spectrum: Primal | Dual | None, alpha: float, intercept: bool
) -> Floats:
    """Return coef, (t, 1 + d): from the products at hand if they keep the promise, or afresh."""
    (X, y, w, _), d, t = validation.data, validation.rows.X.d, validation.rows.y.d
    moments = validation.moments_of_all_rows()
    coef, problem = np.empty((t, 1 + d)), Problem(alpha, intercept)
    if isinstance(spectrum, Dual) and spectrum.wide and validation.unit == 1.0:
        rows, head = validation.select(validation.folds.order), spectrum.frame.moments
        with borrowed():
            rank = solve_dual(rows, problem, head, spectrum.wide, coef, NO_SCRATCH)
        if rank >= 0 and to_user_units(head, coef):
            return coef
    if moments is not None and moments[FORM] == PRODUCTS:
        scratch = new_scratch(factor_space(d, t) + direct_space(d, t))
        R, scratch = carve(scratch, solving_shape(d, t))
        with borrowed():
            accurate = solve_by_cholesky(moments, alpha, R, coef, scratch).accurate
        if accurate and to_user_units(moments, coef):
            return coef
    ridge = Ridge(alpha, fit_intercept=intercept).fit(X, y, w)
    return np.column_stack([np.atleast_1d(ridge.intercept_), np.atleast_2d(ridge.coef_)])


class RidgeCV(Model):
    """`Ridge` with the penalty that has the least cross-validated error.

    One decomposition serves every penalty, and for leave-one-out every row too.

    Parameters
    ----------
    alphas : array-like, optional
        The penalties to try, each at least 0. None takes 50 or more from the eigenvalues of XᵀX,
        so that the fit does not depend on the unit of X.
    fit_intercept : bool
        If False, b₀ is 0.
    cv : None, int, splitter, or iterable of (train, test)
        None is leave-one-out, and a number gives that many contiguous folds.

    Attributes
    ----------
    alpha_ : float
        The choice, one for all targets.
    alphas_, cv_errors_ : ndarray, (candidates,)
        The penalties, and their mean squared errors over all held-out rows and the targets.
    coef_, intercept_
        Those of ``Ridge(alpha_)`` on all rows.

    Examples
    --------
    >>> model = RidgeCV([0.1, 1, 10]).fit([[0], [1], [2], [3]], [1, 3, 4, 8])
    >>> model.alpha_, model.cv_errors_.round(2)
    (0.1, array([2.27, 3.31, 8.6 ]))
    """

    alpha_: float
    alphas_: Floats
    cv_errors_: Floats

    def __init__(self, alphas: Any = None, *, fit_intercept: bool = True, cv: Any = None) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.cv = cv

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalty, and fit it on all rows.

        Parameters
        ----------
        X, y, sample_weight
            As for `Ridge`. The weights count in the errors too.
        groups : array-like, (rows,), optional
            Passed to a splitter.
        """
        intercept = check_flag("fit_intercept", self.fit_intercept)
        alphas = None if self.alphas is None else _check_alphas(self.alphas)
        validation = Validation(self.cv, X, y, sample_weight, groups)
        with one_blas_thread():
            alphas, errors, spectrum = _errors(validation, alphas, intercept, self.cv is None)
        alpha = float(alphas[np.argmin(errors)])
        _, targets, _, names = validation.data
        coef = _fit_all_rows(validation, spectrum, alpha, intercept)
        self._keep(coef, targets.ndim == 1, names)
        self._targets = target_names(targets)
        self.alpha_, self.alphas_, self.cv_errors_ = alpha, alphas, validation.in_units_of_y(errors)
        return self
