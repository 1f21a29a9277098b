"""Learning one row: plan its rotations, and apply them unless it is refused."""

import math
from typing import Any

from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.rls.baton import (
    COSINE,
    LEFT,
    NEW_DIAGONAL,
    NEW_FADE,
    NEW_NOISE,
    SINE,
    TERMS,
    Span,
    Z,
    fetch_later,
)
from fastreg_kernels.rls.plan import (
    FLOOR,
    LARGEST_VALUE,
    LOST,
    centred_row,
    fitted_value,
    forgotten,
    plan,
    prediction_from,
    substitute,
    sums_before,
)
from fastreg_kernels.rls.state import (
    DIAGONAL,
    FADE,
    FEATURES,
    FORGETTING,
    INTERCEPT,
    MEMORY,
    NOISE,
    OFFSET,
    ORIGIN,
    ROWS,
    THETA,
    WEIGHT,
    Y_OFFSET,
    Y_ORIGIN,
    column_at,
    solve_slopes,
    vector_at,
)
from fastreg_kernels.scratch import LINE, Floats
from fastreg_kernels.simd import (
    LANES,
    Vector,
    bits,
    first_lanes,
    fma,
    lane,
    load,
    select,
    splat,
    store,
    total,
)

# Every so many rows, numbers on their way to subnormal become zero: such arithmetic is slow.
_FLUSH, _FLUSH_ROWS = 1e-295, 64


@inline
def _moved(origin: Vector, offset: Vector, value: Vector, c: float, s: float) -> Any:
    """Return the origin and offset of c·mean + s·value, stepping from the heavier of the two.

    So a mean comes to equal a stuck input exactly, and an outlier leaves no lasting rounding.
    """
    gap = (value - origin) - offset
    base, step = (value, -c * gap) if s > c else (origin, fma(s, gap, offset))
    rounded = base + step
    return rounded, (base - rounded) + step


@inline
def _rotate(state: Floats, at: int, work: Floats, i: int, rest: Vector, above: Vector) -> None:
    """Rotate row i of U, in the lanes `above` its diagonal, with what is left of the row."""
    new = fma(load(state, at), work[COSINE, i], rest * work[SINE, i])
    store(state, at, select(above, new, 0.0))


@inline
def _apply(
    state: Floats, x: Floats, j: int, y: float, c: float, s: float, work: Floats
) -> tuple[float, int]:
    """Apply one vector of the plan, from column j on, and move those columns' means.

    y is centred, and less its earlier pivots. Return it less these too, and the newly lost lanes.
    """
    d, every = len(x), first_lanes(LANES)
    rest, panel = centred_row(state, x, j), column_at(j, d)
    for pair in range(j >> 1):
        i, at = 2 * pair, panel + 2 * LINE * pair
        first = load(state, at) * work[Z, i]
        both = fma(load(state, at + LINE), work[Z, i + 1], first)
        _rotate(state, at, work, i, rest, every)
        _rotate(state, at + LINE, work, i + 1, rest - first, every)
        rest -= both
    for k in range(LANES - 1):
        if j + k + 1 < d:
            u = load(state, panel + LINE * (j + k))
            _rotate(state, panel + LINE * (j + k), work, j + k, rest, ~first_lanes(k + 1))
            rest = fma(-u, work[Z, j + k], rest)
    theta, fade = load(state, vector_at(THETA, d) + j), load(work, (NEW_FADE, j))
    fitted = load(work, (Z, j)) * theta
    step = load(work, (SINE, j)) * (y - sums_before(fitted))
    store(state, vector_at(THETA, d) + j, fma(load(work, (COSINE, j)), theta, step))
    lost = bits((fade <= LOST) & (load(state, vector_at(FADE, d) + j) > LOST))
    store(state, vector_at(FADE, d) + j, fade)
    store(state, vector_at(DIAGONAL, d) + j, load(work, (NEW_DIAGONAL, j)))
    origins, offsets = vector_at(ORIGIN, d) + j, vector_at(OFFSET, d) + j
    moved = _moved(load(state, origins), load(state, offsets), load(x, j, d - j), c, s)
    store(state, origins, moved[0])
    store(state, offsets, moved[1])
    return y - total(fitted), lost


@jitable
def _pin_lost(state: Floats, slopes: Floats) -> None:
    """Untie each lost slope from the others, so that it keeps its value while they move."""
    d = int(state[FEATURES])
    solve_slopes(state, slopes)
    for i in range(d):
        if state[vector_at(FADE, d) + i] <= LOST:
            state[vector_at(THETA, d) + i] = slopes[i]
            for j in range(i + 1, d):
                state[column_at(j, d) + LINE * i] = 0.0


@inline
def _count_row(state: Floats) -> None:
    state[ROWS], state[MEMORY] = state[ROWS] + 1.0, state[FORGETTING] * state[MEMORY] + 1.0
    if int(state[ROWS]) % _FLUSH_ROWS == 0:
        for at in range(LINE, len(state), LANES):
            values = load(state, at)
            store(state, at, select(abs(values) > _FLUSH, values, 0.0))


@jitable
def _pass_over(state: Floats, x: Floats, y: float, span: Span, work: Floats) -> tuple[float, float]:
    """Like `learn`, for a row without weight, which only ages the others."""
    d, forgetting, fitted = len(x), state[FORGETTING], fitted_value(state, x, span, work)
    error = ((y - state[Y_ORIGIN]) - state[Y_OFFSET]) - fitted
    if not math.isfinite(error):
        return math.nan, math.nan
    for j in range(0, d, LANES):
        for at in (vector_at(DIAGONAL, d) + j, vector_at(NOISE, d) + j):
            store(state, at, forgotten(load(state, at), forgetting))
    state[WEIGHT] = lane(forgotten(splat(state[WEIGHT]), forgetting), 0)
    _count_row(state)
    return prediction_from(state, fitted), error


@inline
def learn(
    state: Floats, x: Floats, y: float, weight: float, span: Span, work: Floats, hasty: bool
) -> tuple[float, float]:
    """Learn one row, and return the prediction and the error from before it.

    The error is NaN if the row is not finite or is out of range, or its weight is negative. The
    state is then untouched, unless `hasty`: that applies each vector of rotations while the next
    waits on its divisions, and gives the same bits. x is contiguous, with the state's length.

    A hasty row also gives NaN if it cannot tell a column's signal from rounding.

    It may be learnt a span at a time, each on its own state. The last gives the results.
    Pinning a lost slope takes all columns, so a span that loses one gives NaN too.
    """
    if not FLOOR < weight < LARGEST_VALUE**2:
        valid = 0.0 <= weight <= FLOOR
        return _pass_over(state, x, y, span, work) if valid else (math.nan, math.nan)
    forgetting = state[FORGETTING]
    past = state[WEIGHT] * forgetting if state[WEIGHT] * forgetting > FLOOR else state[WEIGHT]
    c, s, resistance = 1.0, 0.0, 1.0 / weight
    if state[INTERCEPT]:
        c, s, resistance = past / (past + weight), weight / (past + weight), resistance + 1.0 / past
    centred = rest = (y - state[Y_ORIGIN]) - state[Y_OFFSET]
    d, terms, refused, lost = len(x), splat(0.0), 0, 0
    if span.first:
        terms, rest, resistance = load(work, (TERMS, 0)), work[LEFT, 0], work[LEFT, 1]
    z = substitute(state, x, span.first, work)
    for j in range(span.first, span.stop, LANES):
        fetch_later(span, j)
        more, resistance, out_of_range = plan(state, x, j, z, (weight, resistance, hasty), work)
        terms, refused = terms + more, refused | out_of_range
        if j + LANES < span.stop:
            z = substitute(state, x, j + LANES, work)
        if hasty:
            rest, lanes = _apply(state, x, j, rest, c, s, work)
            lost |= lanes
    if span.stop < d:
        store(work, (TERMS, 0), terms)
        store(work, (LEFT, 0), select(first_lanes(1), splat(rest), resistance))
    prediction, error = prediction_from(state, total(terms)), centred - total(terms)
    if refused or not (math.isfinite(error) and weight * y * y < LARGEST_VALUE**2):
        return math.nan, math.nan
    for j in range(0, span.stop, LANES):
        store(state, vector_at(NOISE, d) + j, load(work, (NEW_NOISE, j)))
        if not hasty:
            rest, lanes = _apply(state, x, j, rest, c, s, work)
            lost |= lanes
    origin, offset = _moved(splat(state[Y_ORIGIN]), splat(state[Y_OFFSET]), splat(y), c, s)
    state[Y_ORIGIN], state[Y_OFFSET] = lane(origin, 0), lane(offset, 0)
    state[WEIGHT] = past + weight
    _count_row(state)
    if lost:
        if span.stop - span.first < d:
            return math.nan, math.nan
        _pin_lost(state, work[Z])
    return prediction, error
