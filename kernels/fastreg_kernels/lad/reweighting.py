"""One round of iteratively reweighted least squares.

|r| is smoothed to s = √(r² + ε²), whose slope is v = r / s. Plain IRLS weighs a row by 1 / s and
crawls; Newton's method weighs it by (1 − v²) / s and overshoots. A round here weighs it by
(1 − u·v) / s, where u in (−1, 1) is an estimate of the row's final slope that takes a Newton step
of its own: the primal–dual method of Chan, Golub and Mulet.
"""

import math

from fastreg_kernels.combination import predict_target
from fastreg_kernels.crew import shared
from fastreg_kernels.gram import (
    ORIGIN,
    SCALE,
    SUM_OF_WEIGHTS,
    SUMS,
    WEIGHT_SCALE,
    gram,
    gram_space,
    sums_shape,
)
from fastreg_kernels.jit import driver, inline, jitable, kernel, sizing, subroutine
from fastreg_kernels.lad.problem import Problem, read_field
from fastreg_kernels.lad.survey import DUAL, KEY, RESIDUAL, WEIGHT
from fastreg_kernels.lad.tables import block_range, block_space, seats_for
from fastreg_kernels.matrix import Matrix, Rows, between, matrix
from fastreg_kernels.predict import predict_space
from fastreg_kernels.scratch import (
    Floats,
    carve,
    copy,
    fill,
    padded,
    reserve,
    space,
    stack_room,
    view,
)
from fastreg_kernels.simd import LANES, Vector, fma, load, select, splat, sqrt, store, total
from fastreg_kernels.triangular import cholesky

# A dual estimate keeps this share of its distance from ±1, so that its row keeps some weight.
_CAUTION = 0.1
# This share of the plain weight is added. It bounds the step of a group with no row within ε, and
# much more would keep that group from crossing a nearly level loss.
_PLAIN = 1e-3
# To a round, no row is further than this many ε, and no weight is smaller by more than this factor.
_FAR = 1e8
# Added to the diagonal, as a share of it, so that a sample that lacks a direction still solves.
_DAMPING = 1e-14
# A search halves or doubles its step at most this often.
_DOUBLINGS = 40


@inline
def _clip(x: Vector, low: Vector, high: Vector) -> Vector:
    x = select(x > low, x, low)
    return select(x < high, x, high)


@inline
def _linearise(survey: Floats, i: int, epsilon: float) -> tuple[Vector, Vector]:
    """Return the slopes v of a vector of rows, and their weights, about ε·(1 − u·v) / s."""
    x = _clip(load(survey, (RESIDUAL, i)) * (1.0 / epsilon), -_FAR, _FAR)
    inverse = 1.0 / sqrt(fma(x, x, 1.0))
    v = x * inverse
    return v, fma(fma(-load(survey, (DUAL, i)), v, 1.0 + _PLAIN), inverse, 1.0 / _FAR)


@kernel
def _reweigh(
    survey: Floats, quantile: float, epsilon: float, snap: bool, frame: Floats, units: Floats
) -> None:
    """Put the round's targets, in units of ε, in `KEY`, and its weights in `WEIGHT`.

    `units` becomes the frame in which the Gram routine reads them with X.
    """
    for i in range(0, survey.shape[1], LANES):
        v, weight = _linearise(survey, i, epsilon)
        target = (v + (2.0 * quantile - 1.0)) / weight
        if snap:
            target = _clip(load(survey, (RESIDUAL, i)) * (1.0 / epsilon), -1.0, 1.0)
            weight = select(abs(target) < 1.0, splat(1.0), 0.0)
        store(survey, (KEY, i), target)
        store(survey, (WEIGHT, i), load(survey, (WEIGHT, i)) * weight)
    d = units.shape[1] - 1
    for j in range(d):
        units[ORIGIN, j], units[SCALE, j] = frame[ORIGIN, j], frame[SCALE, j]
    units[ORIGIN, d], units[SCALE, d], units[WEIGHT_SCALE] = 0.0, 1.0, 1.0


@inline
def _factor(sums: Floats, d: int, intercept: bool) -> bool:
    """Overwrite the Gram routine's products with the Cholesky factor of the centred ones."""
    R, linear = sums[: padded(d)], sums[SUMS]
    for i in range(d):
        diagonal, mean = R[i, i], intercept * linear[i] / sums[SUM_OF_WEIGHTS, 0]
        R[i, i] = diagonal * (1.0 + _DAMPING) if diagonal > 0.0 else 1.0
        for j in range(i // LANES * LANES, d + 1, LANES):
            store(R, (i, j), fma(-mean, load(linear, j), load(R, (i, j))))
    return cholesky(R, d)


@inline
def _solve(sums: Floats, d: int, intercept: bool, slopes: Floats) -> float:
    """Fill the slopes, whole vectors long, from the factor. Return the intercept."""
    fill(slopes, 0.0)
    level = sums[SUMS, d]
    for first in range((d - 1) // LANES * LANES, -1, -LANES):
        stop = min(first + LANES, d)
        for i in range(stop - 1, first - 1, -1):
            later = splat(0.0)
            for j in range(first + LANES, d, LANES):
                later = fma(load(sums, (i, j)), load(slopes, j), later)
            rest = sums[i, d] - total(later)
            for j in range(stop - 1, i, -1):
                rest = fma(-sums[i, j], slopes[j], rest)
            slopes[i] = rest * (1.0 / sums[i, i])
            level = fma(-sums[SUMS, i], slopes[i], level)
    return level / sums[SUM_OF_WEIGHTS, 0] if intercept else 0.0


@inline
def _rate(survey: Floats, quantile: float, epsilon: float, step: float, rough: bool) -> float:
    """Return how fast the smoothed loss falls after a step of the changes in `KEY`.

    A `rough` slope is clipped, which spares a root and a division.
    """
    even = odd = splat(0.0)
    for i in range(0, survey.shape[1], LANES):
        change = load(survey, (KEY, i))
        x = fma(load(survey, (RESIDUAL, i)), 1.0 / epsilon, -step * change)
        x = _clip(x, -_FAR, _FAR)
        slope = (_clip(x, -1.0, 1.0) if rough else x / sqrt(fma(x, x, 1.0))) + (
            2.0 * quantile - 1.0
        )
        even, odd = odd, fma(slope, change * load(survey, (WEIGHT, i)), even)
    return total(even + odd)


@inline
def _search(survey: Floats, quantile: float, epsilon: float, rough: bool) -> float:
    """Return about the best step, or 0 if the loss does not fall, or a `rough` one is short."""
    step, last, last_rate = 1.0, 0.0, math.nan
    for _ in range(_DOUBLINGS):
        rate = _rate(survey, quantile, epsilon, step, rough)
        if rough and rate <= 0.0 and step < 1.0:
            return 0.0
        if (rate <= 0.0 < last_rate) or (last_rate <= 0.0 < rate):
            return step + (last - step) * (rate / (rate - last_rate))
        step, last, last_rate = step * (2.0 if rate > 0.0 else 0.5), step, rate
    return last if last_rate > 0.0 else 0.0


@inline
def _move_rows(survey: Floats, epsilon: float, step: float) -> None:
    """Update the residuals and the duals by the changes in `KEY`, which then receives |r|."""
    for i in range(0, survey.shape[1], LANES):
        (v, weight), change = _linearise(survey, i, epsilon), load(survey, (KEY, i))
        kept = _CAUTION * load(survey, (DUAL, i))
        u = _clip(fma(-weight, change, v), kept - (1.0 - _CAUTION), kept + (1.0 - _CAUTION))
        r = fma(-step * epsilon, change, load(survey, (RESIDUAL, i)))
        store(survey, (DUAL, i), u)
        store(survey, (RESIDUAL, i), r)
        store(survey, (KEY, i), select(load(survey, (WEIGHT, i)) > 0.0, abs(r), math.inf))


@jitable
def _predict_part(
    k: int, seat: int, X: Matrix, slopes: Floats, level: float, out: Floats, parts: int
) -> None:
    length = predict_space(X.n, X.d, 1)
    scratch = view(0.0, stack_room(length), (length,))
    start, stop = block_range(X.n, k, parts)
    if start < stop:
        predict_target(between(X, start, stop), slopes, level, out[start:stop], scratch)


_predict_parts = shared(_predict_part)


@subroutine
def find_changes(
    X: Matrix, frame: Floats, direction: Floats, changes: Floats, slopes: Floats
) -> None:
    """Fill the changes of the fitted values for a change of the plane. `slopes` is scratch."""
    level, parts = direction[0], seats_for(X.n * X.d)
    for j in range(X.d):
        level -= direction[1 + j] * frame[ORIGIN, j]
        slopes[j] = direction[1 + j] * frame[SCALE, j]
    _predict_parts(parts, parts, X, slopes[: X.d], level, changes, parts)


@kernel
def _find_direction(
    X: Matrix,
    frame: Floats,
    intercept: bool,
    sums: Floats,
    direction: Floats,
    changes: Floats,
    scratch: Floats,
) -> None:
    """Fill the change of the plane that the sums call for, and that of the fitted values."""
    slopes, scratch = carve(scratch, (padded(X.d),))
    if not _factor(sums, X.d, intercept):
        fill(direction, 0.0)
        fill(changes, 0.0)
        return
    direction[0] = _solve(sums, X.d, intercept, slopes)
    copy(direction[1:], slopes[: X.d])
    find_changes(X, frame, direction, changes, slopes)


@kernel
def _step(survey: Floats, quantile: float, epsilon: float) -> tuple[float, float]:
    """Move the rows by the best multiple of the changes in `KEY`. Return it, and their mean."""
    sizes = count = splat(0.0)
    for i in range(0, survey.shape[1], LANES):
        counts = load(survey, (WEIGHT, i)) > 0.0  # The others may be wild.
        change = select(counts, load(survey, (KEY, i)), 0.0)
        store(survey, (KEY, i), change)
        sizes, count = sizes + abs(change), count + select(counts, splat(1.0), 0.0)
    for rough in True, False:
        step = _search(survey, quantile, epsilon, rough)
        if step:
            break
    _move_rows(survey, epsilon, step)
    return step, total(sizes) / total(count)


@kernel
def _move(plane: Floats, step: float, direction: Floats) -> None:
    for j in range(len(plane)):
        moved = fma(step, direction[j], plane[j])
        plane[j] = moved if math.isfinite(moved) else plane[j]


@driver
def irls_round(
    rows: Rows,
    frame: Floats,
    problem: Problem,
    epsilon: float,
    snap: bool,
    survey: Floats,
    plane: Floats,
    scratch: Floats,
) -> float:
    """Move the plane and the survey, and return the mean change of r. `KEY` gets |r|.

    To `snap` is instead to fit least squares to the rows within ε, which lands on their plane if
    they have one. That leaves the survey out of date.
    """
    n, d = rows.X.n, rows.X.d
    sums, scratch = carve(reserve(scratch, irls_space(n, d)), sums_shape(d, d + 1))
    units, scratch = carve(scratch, (3, d + 1))
    direction, scratch = carve(scratch, (1 + d,))
    _reweigh(survey, problem.quantile, epsilon, snap, frame, units)
    gram(Rows(rows.X, matrix(survey[KEY, :n]), matrix(survey[WEIGHT, :n])), units, sums, scratch)
    read_field(rows.w, frame[SCALE, d + 1], 0.0, survey[WEIGHT])
    _find_direction(rows.X, frame, problem.intercept, sums, direction, survey[KEY], scratch)
    step, size = (1.0, 0.0) if snap else _step(survey, problem.quantile, epsilon)
    _move(plane, step * epsilon, direction)
    return step * epsilon * size


@sizing
def irls_space(n: int, d: int) -> int:
    height, width = sums_shape(d, d + 1)
    own = space(height * width) + space(3 * (d + 1)) + space(1 + d)
    return own + max(gram_space(n, d, 1, max(d, 1)), space(padded(d)), block_space(d))
