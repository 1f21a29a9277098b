"""Summaries of rows that will not be seen again, as moments that hold a `FACTOR`, and their fits.

Nothing can be refined later, so the factor comes from Cholesky only where that is accurate enough.
A summary's units follow its data alone: in those of a large penalty, its squares could underflow.
"""

import functools
import math

import numpy as np
from numba.core import types

from fastreg_kernels.crew import borrowed
from fastreg_kernels.gram import SCALE, WEIGHT_SCALE, gram_nanoseconds, gram_parts, gram_space
from fastreg_kernels.jit import entry, inline, kernel, shortcut
from fastreg_kernels.lapack import UNSPLIT_COLUMNS
from fastreg_kernels.least_squares import ladder
from fastreg_kernels.least_squares.dependence import factor_any_rank, has_many_rows
from fastreg_kernels.least_squares.direct import (
    is_steered_by_noise,
    solve_by_cholesky,
    solve_by_factor,
)
from fastreg_kernels.least_squares.problem import Problem, set_intercepts, to_user_units
from fastreg_kernels.least_squares.through_origin import (
    seems_far,
    solve_through_origin,
    through_origin_space,
)
from fastreg_kernels.matrix import Rows
from fastreg_kernels.measuring import measure, measure_in_units, measure_space, use_plain_units
from fastreg_kernels.moments import HEAD, SQUARES, keep_factor, penalty, uncentred_squares
from fastreg_kernels.passes import crew_space
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import LINE, NO_SCRATCH, Floats, carve, misalignment, space
from fastreg_kernels.status import Status
from fastreg_kernels.threads import LONGEST_PART_NS
from fastreg_kernels.triangular import factor_shape
from fastreg_kernels.unboxing import ANY_ROWS

# Once the root of a penalty is this power of two above its column's norm, the column moves no
# other slope, and its own is inversely proportional to the penalty.
_OVERWHELMING = 64
# Below this sum of squares, the part of a column that is not its mean may have underflowed.
_LOST_SQUARES = 1e-250
# Beyond so many multiplications, threads gain more than a driver in Python costs.
_BRIEF_WORK = 3_000_000
_TABLE, _FLAT = types.float64[:, ::1], types.float64[::1]


@functools.lru_cache(maxsize=64)
def _solving_space(d: int, t: int) -> int:
    return LINE + space(t * (1 + d)) + through_origin_space(d, t)


@kernel
def _try_cholesky(moments: Floats, far: bool, scratch: Floats) -> None:
    """Turn products into a factor if that is accurate, and saves time.

    Moments that were centred only because they are `far` from zero are uncentred in any case.
    """
    d, columns = len(moments) - HEAD, moments.shape[1]
    coef, scratch = carve(scratch[misalignment(scratch) :], (columns - d, 1 + d))
    R, rest = carve(scratch, factor_shape(d, columns - d))
    if far:
        solve_through_origin(moments, 0.0, coef, scratch)
    elif has_many_rows(moments) and solve_by_cholesky(moments, 0.0, R, coef, rest).accurate:
        keep_factor(R, moments)


def try_cholesky(moments: Floats, far: bool = False) -> None:
    """Turn products into a `FACTOR` if plain Cholesky serves, from Python."""
    d = len(moments) - HEAD
    _try_cholesky(moments, far, np.empty(_solving_space(d, moments.shape[1] - d)))


@inline
def _is_far(rows: Rows, intercept: bool) -> bool:
    return not intercept and rows.X.n > max(rows.X.d, BLOCK) and seems_far(rows)


@kernel
def _measure_plainly(given: Rows, intercept: bool, moments: Floats, scratch: Floats) -> bool:
    rows, scratch = Rows(*given), scratch[misalignment(scratch) :]
    far = _is_far(rows, intercept)
    use_plain_units(moments)
    in_range = measure_in_units(rows, intercept or far, 0.0, moments, scratch)
    if in_range:
        _try_cholesky(moments, far, scratch)
    return in_range


_plainly = shortcut(_measure_plainly, ANY_ROWS, types.boolean, _TABLE, _FLAT)


@functools.lru_cache(maxsize=64)
def _plan(n: int, d: int, t: int) -> tuple[int, int]:
    """Return the scratch for `measure_briefly`, and that for each further thread, or zeros."""
    if n * gram_nanoseconds(d, t) > LONGEST_PART_NS:
        return 0, 0
    length = max(LINE + measure_space(n, d, t, d), _solving_space(d, t))
    return length, gram_space(n, d, t, d) if gram_parts(n, d, t) > 1 else 0


def measure_briefly(given: tuple[object, ...], n: int, intercept: bool, moments: Floats) -> bool:
    """Try to measure n rows, as `ANY_ROWS` takes them, in one call. It often leaves a `FACTOR`."""
    d = len(moments) - HEAD
    length, each = _plan(n, d, moments.shape[1] - d)
    if not (length and (run := _plainly())):
        return False
    if not each:
        return run(given, intercept, moments, np.empty(length))
    with borrowed() as threads:
        return run(given, intercept, moments, np.empty(length + crew_space(threads, each)))


@kernel
def _factor_given(given: Rows, moments: Floats, scratch: Floats) -> None:
    factor_any_rank(Rows(*given), moments, scratch[misalignment(scratch) :])


_factoring = shortcut(_factor_given, ANY_ROWS, _TABLE, _FLAT)


@functools.lru_cache(maxsize=64)
def _climbing_space(n: int, d: int, t: int) -> int:
    """Return the scratch of all rungs, or 0 if they are too long for one call on one thread."""
    brief = d <= UNSPLIT_COLUMNS and n * d * (d + t) <= _BRIEF_WORK
    return _solving_space(d, t) + ladder.fit_space(max(n, d), d, t) if brief else 0


def factor_briefly(given: tuple[object, ...], n: int, moments: Floats) -> bool:
    """Try to give a `FACTOR` to what `measure_briefly` measured, in one call."""
    d = len(moments) - HEAD
    if not ((length := _climbing_space(n, d, moments.shape[1] - d)) and (run := _factoring())):
        return False
    run(given, moments, np.empty(length))
    return True


def summarise(rows: Rows, intercept: bool, measured: bool, moments: Floats) -> Status:
    """Finish moments, (HEAD + d, d + t), and return the status that `measure` gives."""
    if not measured:
        far = _is_far(rows, intercept)
        if (status := measure(rows, intercept or far, 0.0, moments, NO_SCRATCH)) != Status.OK:
            return status
        try_cholesky(moments, far)
    factor_any_rank(rows, moments, NO_SCRATCH)
    return Status.OK


def has_lost_column(moments: Floats, slopes: Floats) -> bool:
    """Tell whether a column that has a slope lost its squares, in units that suit a penalty."""
    d = slopes.shape[-1]
    if moments[SQUARES, :d].min() >= _LOST_SQUARES:
        return False
    return bool(slopes[..., uncentred_squares(moments, slice(d)) < _LOST_SQUARES].any())


def _excess(moments: Floats, alpha: float, j: int) -> int:
    """Return by what power of two the root of slope j's penalty is beyond `_OVERWHELMING`."""
    if alpha == 0.0:
        return 0
    root = math.frexp(math.sqrt(alpha) * math.sqrt(moments[WEIGHT_SCALE]))[1]
    norm = math.frexp(math.sqrt(uncentred_squares(moments, j)))[1]
    return max(0, root + math.frexp(moments[SCALE, j])[1] - norm - _OVERWHELMING)


@inline
def _is_overwhelmed(moments: Floats, alpha: float) -> bool:
    found = False
    for j in range(len(moments) - HEAD):
        squares = uncentred_squares(moments, j) or 1.0
        found |= penalty(moments, alpha, j) > 4.0**_OVERWHELMING * squares
    return found


@kernel
def _solve_plainly(moments: Floats, alpha: float, coef: Floats, scratch: Floats) -> bool:
    t, d = len(coef), coef.shape[1] - 1
    if _is_overwhelmed(moments, alpha) or is_steered_by_noise(moments, alpha):
        return False
    R, scratch = carve(scratch[misalignment(scratch) :], factor_shape(d, t))
    full_rank = solve_by_factor(moments, alpha, R, coef, scratch).full_rank
    return full_rank and to_user_units(moments, coef)


@kernel
def _solve_any_rank(
    moments: Floats, alpha: float, intercept: bool, coef: Floats, scratch: Floats
) -> int:
    """Return the rank, or −1 if the units need the care of `solve`."""
    if _is_overwhelmed(moments, alpha):
        return -1
    scratch = scratch[misalignment(scratch) :]
    rank = ladder.fit_factored(Problem(alpha, intercept), moments, coef, scratch)
    return rank if to_user_units(moments, coef) else -1


_full_rank = entry(_solve_plainly, _TABLE, types.float64, _TABLE, _FLAT)
_any_rank = shortcut(_solve_any_rank, _TABLE, types.float64, types.boolean, _TABLE, _FLAT)


def solve(problem: Problem, moments: Floats, coef: Floats) -> int | None:
    """Fill coef, (t, 1 + d), with the fit of a summary. Return the rank, or None for no finite fit.

    An overwhelming penalty is eased, and its slope shrunk afterwards, so neither leaves the range.
    """
    t, d = len(coef), coef.shape[1] - 1
    if _full_rank()(moments, problem.alpha, coef, np.empty(_solving_space(d, t))):
        return d
    run = _any_rank() if (length := _climbing_space(d, d, t)) else None
    if run and (rank := run(moments, *problem, coef, np.empty(length))) >= 0:
        return rank
    excess = np.array([_excess(moments, problem.alpha, j) for j in range(d)])
    eased, powers = moments.copy(), np.frexp(moments[SCALE])[1] - 1
    eased[SCALE, :d] = np.ldexp(moments[SCALE, :d], -excess)
    rank = ladder.fit_factored(problem, eased, coef, NO_SCRATCH)
    with np.errstate(all="ignore"):
        slopes = np.ldexp(coef[:, 1:], powers[:d] - 2 * excess - powers[d:, None])
        coef[:, 1:] = np.ldexp(coef[:, 1:], -2 * excess)
        if excess.any():
            set_intercepts(moments, 0, coef)
        coef[:, 0], coef[:, 1:] = np.ldexp(coef[:, 0], -powers[d:]), slopes
    return rank if np.isfinite(coef).all() else None
