"""Iteratively reweighted least squares, which comes close to the optimum in a few rounds.

With s = max(|r|, ε), a round regresses r + (2·quantile − 1)·s on X with weights w / s. That step
is too short, by about log(1 / ε), so an exact line search sets its length.
"""

import math

from fastreg_kernels.gram import ORIGIN, SCALE
from fastreg_kernels.jit import driver, jitable, kernel
from fastreg_kernels.lad.problem import ROUNDS, Problem, Progress, block_space, iterations_left
from fastreg_kernels.lad.selection import breakpoints, weighted_quantile
from fastreg_kernels.lad.survey import (
    KEY,
    MASS,
    RESIDUAL,
    WEIGHT,
    jitter_for_ties,
    shake,
    take_survey,
    width_holding,
)
from fastreg_kernels.least_squares.direct import direct_space, solve_by_cholesky
from fastreg_kernels.matrix import Rows, matrix
from fastreg_kernels.moments import HEAD, measure_in_units, measure_space, use_plain_units
from fastreg_kernels.predict import predict_target
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, carve, copy, fill, padded, reserve, space
from fastreg_kernels.simd import LANES, fma, load, select, splat, store, total
from fastreg_kernels.triangular import factor_shape, factor_space

# At the median, ε first holds this share of the rows, and shrinks by this factor each round …
_FIRST_SHARE, _SHRINKING = 0.4, 0.4
# … until it holds this many rows for each coefficient. There, this many more rounds follow.
_ROWS_WITHIN, _LAST_ROUNDS = 2.0, 2
# A round that changes ε by this factor has found the plane far off, and so does not count.
_UNSETTLED, _MOST_ROUNDS = 1.5, 60
# Added to the diagonal, as a share of it, so that a sample that lacks a direction still solves.
_DAMPING = 1e-14


@kernel
def _reweigh(survey: Floats, quantile: float, epsilon: float) -> None:
    """Put the round's targets in `KEY` and its weights in `MASS`."""
    for i in range(0, survey.shape[1], LANES):
        r, w = load(survey, (RESIDUAL, i)), load(survey, (WEIGHT, i))
        size = select(abs(r) > epsilon, abs(r), epsilon)
        store(survey, (KEY, i), fma(size, 2.0 * quantile - 1.0, r))
        store(survey, (MASS, i), w * (epsilon / size))


@kernel
def _damp(moments: Floats) -> None:
    for j in range(len(moments) - HEAD):
        diagonal = moments[HEAD + j, j]
        moments[HEAD + j, j] = diagonal * (1.0 + _DAMPING) if diagonal > 0.0 else 1.0


@jitable
def _rate(r: Floats, w: Floats, quantile: float, change: Floats, sign: float) -> float:
    """Return how fast the loss falls as the fitted values move by sign · change."""
    rate = splat(0.0)
    for i in range(0, len(r), LANES):
        z, residual = sign * load(change, i), load(r, i)
        above = select(residual == 0.0, -z, residual) > 0.0
        rate = fma(z * load(w, i), select(above, splat(quantile), quantile - 1.0), rate)
    return total(rate)


@kernel
def _search(survey: Floats, r: Floats, quantile: float, change: Floats) -> float:
    """Return the best step along a change of the fitted values, or 0, and update the residuals."""
    w, steps, masses = survey[WEIGHT], survey[KEY], survey[MASS]
    for i in range(0, len(r), LANES):
        store(change, i, select(load(w, i) > 0.0, load(change, i), 0.0))
    for sign in 1.0, -1.0:
        rate = _rate(r, w, quantile, change, sign)
        if 0.0 < rate < math.inf and breakpoints(r, change, w, sign, 0.0, (steps, masses)):
            step = sign * weighted_quantile(steps, masses, rate, 2.0)
            if math.isfinite(step):
                for i in range(0, len(r), LANES):
                    store(r, i, fma(-step, load(change, i), load(r, i)))
                return step
    return 0.0


@kernel
def _choose_start(survey: Floats, problem: Problem, plane: Floats, scratch: Floats) -> None:
    """Give the plane of a fresh survey its best intercept, or no slopes if that has less loss.

    A level plane is the optimum of much tied data, and no wild y can drag it away.
    """
    r, w, quantile = survey[RESIDUAL], survey[WEIGHT], problem.quantile
    level, scratch = carve(scratch, r.shape)
    ones, scratch = carve(scratch, r.shape)
    copy(level, survey[KEY])
    fill(ones, 1.0 * problem.intercept)
    plane[0] += _search(survey, r, quantile, ones)
    height = _search(survey, level, quantile, ones)
    # Taking away a whole residual removes its loss.
    if _rate(level, w, quantile, level, 1.0) < _rate(r, w, quantile, r, 1.0):
        copy(r, level)
        fill(plane, 0.0)
        plane[0] = height


@kernel
def _move(frame: Floats, direction: Floats, step: float, plane: Floats) -> None:
    plane[0] += step * direction[0]
    for j in range(len(plane) - 1):
        plane[1 + j] += step * direction[1 + j]
        plane[0] += step * direction[1 + j] * frame[ORIGIN, j]


@kernel
def _unscale(frame: Floats, direction: Floats, slopes: Floats) -> None:
    for j in range(len(slopes)):
        slopes[j] = direction[1 + j] * frame[SCALE, j]


@jitable
def irls_round(
    rows: Rows,
    frame: Floats,
    problem: Problem,
    epsilon: float,
    survey: Floats,
    plane: Floats,
    scratch: Floats,
) -> None:
    """Move the plane and the survey's residuals by one round."""
    n, d = rows.X.n, rows.X.d
    moments, scratch = carve(reserve(scratch, irls_space(n, d)), (HEAD + d, d + 1))
    direction, scratch = carve(scratch, (1, 1 + d))
    slopes, scratch = carve(scratch, (d,))
    change, scratch = carve(scratch, (padded(n),))
    R, scratch = carve(scratch, factor_shape(d, 1))
    _reweigh(survey, problem.quantile, epsilon)
    use_plain_units(moments)
    copy(moments[SCALE, :d], frame[SCALE, :d])
    reweighted = Rows(rows.X, matrix(survey[KEY, :n]), matrix(survey[MASS, :n]))
    measure_in_units(reweighted, problem.intercept, 0.0, moments, scratch)
    _damp(moments)
    fill(direction, 0.0)
    solve_by_cholesky(moments, 0.0, R, direction, scratch)
    _unscale(frame, direction[0], slopes)
    predict_target(rows.X, slopes, direction[0, 0], change[:n], scratch)
    step = _search(survey, survey[RESIDUAL], problem.quantile, change)
    if step:
        _move(frame, direction[0], step, plane)


@driver
def approach(
    rows: Rows, frame: Floats, problem: Problem, survey: Floats, progress: Progress, scratch: Floats
) -> float:
    """Run rounds from the plane while they pay, and fill the survey at the plane that they reach.

    Once rows tie with the plane, y gets noise, so that they come to lie on one side or the other.
    Return that jitter.
    """
    n, d, plane = rows.X.n, rows.X.d, progress.plane
    scratch = reserve(scratch, irls_space(n, d))
    take_survey(rows, frame, plane, survey, scratch)
    _choose_start(survey, problem, plane, scratch)
    least = _ROWS_WITHIN * (1 + d) / n
    goal = max(least, _FIRST_SHARE * 2.0 * min(problem.quantile, 1.0 - problem.quantile))
    jitter, settled = 0.0, False
    for _ in range(min(_MOST_ROUNDS, iterations_left(problem, progress))):
        if not settled:
            jitter = jitter or jitter_for_ties(survey, frame, plane, least)
            shake(survey[RESIDUAL], 0, 1, jitter)
        share = max(goal, least)
        epsilon = width_holding(survey, share, False)
        if not 0.0 < epsilon < math.inf:
            break
        irls_round(rows, frame, problem, epsilon, survey, plane, scratch)
        progress.tally[ROUNDS] += 1
        settled = 1.0 / _UNSETTLED < width_holding(survey, share, False) / epsilon < _UNSETTLED
        if not settled:  # The residuals have lost digits, and ties may have come to light.
            take_survey(rows, frame, plane, survey, scratch)
        elif (goal := goal * _SHRINKING) <= least * _SHRINKING**_LAST_ROUNDS:
            break
    return jitter


@jitable
def irls_space(n: int, d: int) -> int:
    own = space((HEAD + d) * (d + 1)) + 2 * space(1 + d) + space(padded(n)) + factor_space(d, 1)
    return own + max(
        measure_space(n, d, 1, d), direct_space(d, 1), 2 * BLOCK, block_space(d), space(padded(n))
    )
