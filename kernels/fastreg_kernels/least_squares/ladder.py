"""The driver: each problem climbs only as far as its error estimate says that it must.

1. Cholesky on the normal equations, which also serves where columns are exactly dependent.
   Without an intercept, columns far from zero take `through_origin`.
2. Refinement with that factor, which also shows how good the cross-products are.
3. A factor from QR, and refinement with it.
4. A basis of columns, for the slopes of smallest norm, and refinement on it.

Where it is quicker, `precise` takes the place of rungs 2 and 3.

Every function fills coef, (t, 1 + d) with the intercept first. A fit that `resumes` must leave
moments into which further rows can be merged, even if that takes a QR which it does not need.
"""

from typing import NamedTuple

from fastreg_kernels.gram import sums_shape
from fastreg_kernels.jit import driver, inline, jitable, sizing
from fastreg_kernels.least_squares.basis import penalty_contraction, whole_basis
from fastreg_kernels.least_squares.dependence import (
    dependent_space,
    factor_dependent,
    fit_dependent,
    fit_dependent_ridge,
)
from fastreg_kernels.least_squares.direct import (
    UNKNOWN_ERROR,
    Estimate,
    bearable_growth,
    count_sound_pivots,
    direct_space,
    is_steered_by_noise,
    solve_by_cholesky,
    solve_by_factor,
    solving_shape,
)
from fastreg_kernels.least_squares.dual import (
    Wide,
    dual_space,
    multiply_rows,
    read_wide,
    solve_dual,
)
from fastreg_kernels.least_squares.precise import fit_precisely, precise_space, suits_precision
from fastreg_kernels.least_squares.problem import PROMISE, Problem, to_user_units
from fastreg_kernels.least_squares.rank import (
    choose_basis,
    choosing_space,
    express,
    solve_on_basis,
)
from fastreg_kernels.least_squares.refinement import refine, refine_space
from fastreg_kernels.least_squares.through_origin import (
    seems_far,
    solve_through_origin,
    through_origin_space,
)
from fastreg_kernels.matrix import Rows, absent
from fastreg_kernels.measuring import measure, measure_space
from fastreg_kernels.moments import EPSILON, FACTOR, FORM, HEAD
from fastreg_kernels.qr import factor_rows_space, factor_rows_within
from fastreg_kernels.scratch import Floats, carve, padded, reserve, space
from fastreg_kernels.status import Status
from fastreg_kernels.triangular import factor_shape, factor_space

# Refinement with Cholesky's factor is worth trying if each step gains two digits. Where a better
# factor will be made in any case, one step must do.
_USEFUL_CONTRACTION, _STRONG_CONTRACTION = 1e-2, 1e-6
# Further rows give other slopes, on which the products' noise may act this much more strongly.
_LATER_MARGIN = 8.0
# With so many rows for each column, looking for dependent ones costs ridge next to nothing.
_ROWS_A_COLUMN = 32


NEEDS_BASIS = -1
"""Stands for the rank of a problem that is left to rung 4."""


class Outcome(NamedTuple):
    status: Status
    rank: int
    resumable: bool
    """Whether the moments are accurate enough for further rows to be merged into them."""


@inline
def spanning_rows(n: int, problem: Problem) -> int:
    """Return how many of n rows make X tall: without a penalty, centring takes one."""
    return n - (problem.intercept and not problem.alpha)


@driver
def _fit_on_basis(
    rows: Rows, problem: Problem, moments: Floats, coef: Floats, scratch: Floats
) -> int:
    """Rung 4, from a `FACTOR` or from wide rows. Return the rank. It refines if there are rows."""
    A, B, basis, scratch = choose_basis(rows, problem.intercept, moments, scratch)
    contraction = express(moments, problem.alpha, A, B, basis, scratch)
    solve_on_basis(moments, problem.alpha, A, basis, coef, scratch)
    if rows.X.n:
        contraction = max(contraction, penalty_contraction(moments, problem.alpha, basis))
        estimate = Estimate(False, False, contraction, UNKNOWN_ERROR)
        refine(rows, problem, moments, basis, estimate, coef, scratch)
    return len(basis.order) if len(moments) == HEAD and problem.alpha else basis.T.shape[1]


@driver
def _fit_by_factor(
    rows: Rows, problem: Problem, moments: Floats, coef: Floats, scratch: Floats
) -> int:
    """Rung 3, which refines if there are rows. Return the rank, or `NEEDS_BASIS`."""
    t, d = len(coef), coef.shape[1] - 1
    R, rest = carve(reserve(scratch, factor_space(d, t) + direct_space(d, t)), factor_shape(d, t))
    estimate = solve_by_factor(moments, problem.alpha, R, coef, rest)
    if estimate.full_rank and rows.X.n:
        refine(rows, problem, moments, whole_basis(R), estimate, coef, rest)
    return d if estimate.full_rank else NEEDS_BASIS


@driver
def fit_factored(problem: Problem, moments: Floats, coef: Floats, scratch: Floats) -> int:
    """Fill coef in working units from a `FACTOR` alone, and return the rank."""
    arguments = Rows(absent(0), absent(0), absent(0)), problem, moments, coef, scratch
    if is_steered_by_noise(moments, problem.alpha):
        rank = _fit_on_basis(*arguments)
        # A smaller basis also cuts a direction within the data's rounding, which ridge must keep.
        if rank >= count_sound_pivots(moments):
            return rank
    rank = _fit_by_factor(*arguments)
    return _fit_on_basis(*arguments) if rank == NEEDS_BASIS else rank


@sizing
def _wide_space(n: int, d: int, t: int) -> int:
    height, width = sums_shape(n, n)
    return space((d + t) * padded(n)) + space(n) + space(height * width)


@driver
def _fit_wide(rows: Rows, problem: Problem, moments: Floats, coef: Floats, scratch: Floats) -> int:
    n, d, t = rows.X.n, rows.X.d, rows.y.d
    A, scratch = carve(reserve(scratch, _wide_space(n, d, t)), (d + t, padded(n)))
    roots, rest = carve(scratch, (padded(n),))
    K, rest = carve(rest, sums_shape(n, n))
    read_wide(rows, moments, roots, A)
    multiply_rows(A[:d], n, K, rest)
    rank = solve_dual(rows, problem, moments, Wide(A, roots[:n], K), coef, rest)
    return NEEDS_BASIS if rank < 0 else d if problem.alpha else rank


@driver
def _fit_tall(
    rows: Rows, problem: Problem, resumes: bool, moments: Floats, coef: Floats, scratch: Floats
) -> tuple[int, bool]:
    d, t = rows.X.d, rows.y.d
    scratch = reserve(scratch, factor_space(d, t) + direct_space(d, t))
    whole, rest = carve(scratch, factor_shape(d, t))
    R, _ = carve(scratch, solving_shape(d, t))
    estimate = solve_by_cholesky(moments, problem.alpha, R, coef, rest)
    if estimate.accurate:
        return d, True
    if not estimate.full_rank and problem.alpha:
        factor_dependent(rows, moments, whole, rest)
    elif not estimate.full_rank:
        rank = fit_dependent(rows, moments, whole, coef, rest)
        if rank >= 0:
            return rank, True
    elif problem.alpha and rows.X.n > _ROWS_A_COLUMN * d:
        spare, room = carve(reserve(rest, factor_space(d, t)), factor_shape(d, t))
        if fit_dependent_ridge(rows, problem.alpha, moments, spare, coef, room):
            return d, True
    worthwhile, reached = _STRONG_CONTRACTION if resumes else _USEFUL_CONTRACTION, False
    needs_qr = resumes or estimate.contraction >= _STRONG_CONTRACTION  # Or more steps.
    if suits_precision(moments, problem.alpha, estimate, needs_qr, coef):
        reached = fit_precisely(rows, problem, moments, coef, scratch)
    elif estimate.full_rank and estimate.contraction < worthwhile:
        found = refine(rows, problem, moments, whole_basis(R), estimate, coef, rest)
        # The estimate allows for the worst rounding. The products are mostly far better.
        error = max(found.error, max(found.noise, EPSILON) * estimate.error.inverse_norm)
        reached, suffice = found.reached, _LATER_MARGIN * error <= PROMISE
        if reached and (suffice or not resumes):
            return d, suffice
    if moments[FORM] != FACTOR:
        if problem.alpha and estimate.full_rank:  # X itself may lack rank.
            factor_dependent(rows, moments, whole, rest)
        allowed = bearable_growth(moments, coef) / _LATER_MARGIN if estimate.full_rank else 0.0
        factor_rows_within(rows, allowed, moments, scratch)
    return d if reached else _fit_by_factor(rows, problem, moments, coef, scratch), True


@jitable
def conclude(moments: Floats, rank: int, coef: Floats) -> Status:
    """Convert coef to the user's units, and return the status of a fit of that rank."""
    if not to_user_units(moments, coef):
        return Status.NON_FINITE
    return Status.OK if rank == coef.shape[1] - 1 else Status.RANK_DEFICIENT


@driver
def fit_without_basis(
    rows: Rows, problem: Problem, resumes: bool, moments: Floats, coef: Floats, scratch: Floats
) -> tuple[int, bool]:
    """Rungs 1 to 3, which call no LAPACK, on measured rows.

    Return the rank or `NEEDS_BASIS`, and whether the moments alone are as accurate as the fit.
    """
    if len(moments) == HEAD:
        return _fit_wide(rows, problem, moments, coef, scratch), False
    return _fit_tall(rows, problem, resumes, moments, coef, scratch)


@driver
def finish(
    rows: Rows,
    problem: Problem,
    moments: Floats,
    found: tuple[int, bool],
    coef: Floats,
    scratch: Floats,
) -> Outcome:
    """Go on from what `fit_without_basis` found."""
    rank, resumable = found
    if rank == NEEDS_BASIS:
        rank = _fit_on_basis(rows, problem, moments, coef, scratch)
    return Outcome(conclude(moments, rank, coef), rank, resumable)


@driver
def fit_measured(
    rows: Rows, problem: Problem, resumes: bool, moments: Floats, coef: Floats, scratch: Floats
) -> Outcome:
    """Fit rows whose moments are known, in the `moments_shape` of their `spanning_rows`."""
    found = fit_without_basis(rows, problem, resumes, moments, coef, scratch)
    return finish(rows, problem, moments, found, coef, scratch)


@driver
def begin(
    rows: Rows, problem: Problem, moments: Floats, coef: Floats, scratch: Floats
) -> tuple[Status, bool]:
    """Measure the rows. Also tell whether that has filled coef, as `through_origin` may."""
    far = not problem.intercept and len(moments) > HEAD and seems_far(rows)
    status = measure(rows, problem.intercept or far, problem.alpha, moments, scratch)
    if status != Status.OK or not far:
        return status, False
    scratch = reserve(scratch, through_origin_space(rows.X.d, rows.y.d))
    return status, solve_through_origin(moments, problem.alpha, coef, scratch)


@driver
def fit(
    rows: Rows, problem: Problem, resumes: bool, moments: Floats, coef: Floats, scratch: Floats
) -> Outcome:
    """Fit one or more rows. `moments`, shaped as for `fit_measured`, receives theirs."""
    status, solved = begin(rows, problem, moments, coef, scratch)
    if status != Status.OK:
        return Outcome(status, 0, False)
    if solved:
        return finish(rows, problem, moments, (rows.X.d, True), coef, scratch)
    return fit_measured(rows, problem, resumes, moments, coef, scratch)


@sizing
def fit_space(n: int, d: int, t: int) -> int:
    """Return scratch that is enough for a compiled `fit` of n rows or fewer."""
    m = padded(min(n, d))
    side = d if n >= d else 0
    tall = factor_space(side, t) + direct_space(side, t)
    tall += factor_rows_space(n, side, t) + measure_space(n, d, t, side)
    tall += factor_space(d, t) + dependent_space(n, d, t) if n >= d else 0
    tall = max(tall, precise_space(n, side, t), through_origin_space(side, t))
    m = max(m, side)
    wide = max(_wide_space(m, d, t) + dual_space(m, d, t), choosing_space(m, d, t))
    return space((HEAD + side) * (d + t)) + max(tall, wide) + refine_space(n, d, t)
