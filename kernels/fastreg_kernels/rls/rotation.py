"""One row's update: Gentleman's square-root-free Givens rotations, a vector of them at a time.

With x and y centred on the running means, solve Uᵀz = x. The prediction is z·θ. Rotation k sees
the row with weight wₖ = 1 / (1/w + 1/(λ Σw) + Σᵢ₍ₖ zᵢ² / λDᵢ), and does

    Dₖ ← λDₖ + wₖzₖ²,   c = λDₖ(old) / Dₖ,   s = wₖzₖ / Dₖ,   [Uₖ θₖ] ← c [Uₖ θₖ] + s [x y]⁽ᵏ⁾

where [x y]⁽ᵏ⁾ is the row less its first k pivots. Every rotation is planned before any is applied,
so a refused row changes nothing.
"""

import math
from typing import Any

from numba.core import types

from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.moments import EPSILON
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
    ROUNDING,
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
    VECTOR,
    Vector,
    bits,
    first_lanes,
    fma,
    lane,
    load,
    primitive,
    select,
    shuffle,
    splat,
    store,
    total,
    vector,
)

LARGEST_VALUE = 1e130
"""Values past this, or a column's first below its reciprocal, leave no room for their squares."""
# Forgetting stops here, short of underflow.
_FLOOR = 1e-290
# Smaller numbers become zero, since subnormal arithmetic is slow.
_FLUSH = 1e-300
# Each row adds about this rounding to U, and the memory tells how many rows add up.
_DRIFT = 4 * EPSILON
# A column with only rounding to offer for this much forgetting has its rounding ignored.
_FADED = 0.5
# After this much, it is no longer identified: its slope is pinned, and its D is held.
_LOST = 1e-20

Z, NOISE_OF_Z, COSINE, SINE, NEW_DIAGONAL, NEW_FADE, WORK_ROWS = range(7)
"""The rows of `work`, which is (`WORK_ROWS`, space(d))."""


@primitive(vector)
def _sums_before(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``_sums_before(v)``: in each lane, the sum of the lanes below it."""

    def shifted(value: Any, by: int) -> Any:
        return shuffle(builder, VECTOR(None), value, list(range(LANES - by, 2 * LANES - by)))

    sums = shifted(args[0], 1)
    for power in range(LANES.bit_length() - 1):
        sums = builder.fadd(sums, shifted(sums, 1 << power))
    return sums


@primitive(types.int64)
def stack_room(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``stack_room(count)``: the address of aligned room for float64s, until the caller returns."""
    room = builder.alloca(VECTOR.element, size=args[0])
    room.align = 8 * LINE
    return builder.ptrtoint(room, args[0].type)


@inline
def _flushed(v: Vector) -> Vector:
    return select(abs(v) > _FLUSH, v, 0.0)


@inline
def _forgotten(v: Vector, forgetting: float) -> Vector:
    return select(v * forgetting > _FLOOR, v * forgetting, v)


@inline
def _centred(state: Floats, x: Floats, j: int) -> Vector:
    d = len(x)
    shifted = load(x, j, d - j) - load(state, vector_at(ORIGIN, d) + j)
    return shifted - load(state, vector_at(OFFSET, d) + j)


@inline
def substitute(state: Floats, x: Floats, work: Floats) -> float:
    """Fill `Z`, and `NOISE_OF_Z` with what earlier columns pass on. Return z·θ."""
    d, fitted = len(x), splat(0.0)
    noises = vector_at(NOISE, d)
    for j in range(0, d, LANES):
        z, noise, panel = _centred(state, x, j), splat(0.0), column_at(j, d)
        for i in range(j):
            u = load(state, panel + LINE * i)
            z, noise = fma(u, -work[Z, i], z), fma(u * state[noises + i], u, noise)
        for k in range(LANES - 1):
            if j + k + 1 < d:
                u = load(state, panel + LINE * (j + k))
                z, noise = fma(-u, lane(z, k), z), fma(u * state[noises + j + k], u, noise)
        store(work, (Z, j), z)
        store(work, (NOISE_OF_Z, j), noise)
        fitted = fma(z, load(state, vector_at(THETA, d) + j), fitted)
    return total(fitted)


@inline
def _row_weights(resistance: float, z: Vector, D: Vector, bar: Vector) -> Any:
    """Return wₖ, the lanes whose wₖzₖ² exceeds `bar`, and 1 / w after the last lane.

    The other lanes are not rotated, and take no weight from the row. A lane whose D is zero takes
    all of it: that is the exact start.
    """
    kept, shares = z * z > bar * resistance, z * z / D
    kept = kept | (bar < 0.0)
    while True:
        taken = select(kept, shares, 0.0)
        resistances = resistance + _sums_before(taken)
        w = 1.0 / resistances
        wrong = kept & (w * z * z <= bar)
        if not bits(wrong):
            return w, kept, lane(resistances + taken, LANES - 1)
        kept = kept & ~(wrong & (_sums_before(select(wrong, splat(1.0), 0.0)) == 0.0))


@inline
def _plan(state: Floats, x: Floats, weight: float, resistance: float, work: Floats) -> bool:
    """Fill the rest of `work`, with the new `NOISE` in `NOISE_OF_Z`. Tell whether all is in range."""
    d, forgetting, drift = len(x), state[FORGETTING], (_DRIFT * state[MEMORY]) ** 2
    refused = 0
    for j in range(0, d, LANES):
        size, z = abs(load(x, j, d - j)), load(work, (Z, j))
        D, fade = load(state, vector_at(DIAGONAL, d) + j), load(state, vector_at(FADE, d) + j)
        noise = _forgotten(load(state, vector_at(NOISE, d) + j), forgetting)
        too_small = (D + noise == 0.0) & (size > 0.0) & (size < 1.0 / LARGEST_VALUE)
        squares = weight * size * size
        rounding = squares * (load(state, vector_at(ROUNDING, d) + j) + drift)
        noise = select(rounding > noise, rounding, noise)
        level = noise + load(work, (NOISE_OF_Z, j)) + _FLOOR
        D = select(fade > _LOST, _forgotten(D, forgetting), D)
        bar = select((fade < _FADED) | (level >= D), level, -1.0)
        w, kept, resistance = _row_weights(resistance, z, D, bar)
        news = w * z * z
        grown = select(kept, D + news, D)
        store(work, (NOISE_OF_Z, j), noise)
        store(work, (COSINE, j), select(kept, D / grown, 1.0))
        store(work, (SINE, j), select(kept, w * z / grown, 0.0))
        store(work, (NEW_DIAGONAL, j), grown)
        store(work, (NEW_FADE, j), select(news > level, 1.0, _forgotten(fade, forgetting)))
        in_range = (size < LARGEST_VALUE) & (squares < LARGEST_VALUE**2) & (D + news < math.inf)
        refused |= bits(too_small | ~in_range)
    return not refused


@inline
def _moved(origin: Vector, offset: Vector, value: Vector, c: float, s: float) -> Any:
    """Return the origin and offset of c·mean + s·value, stepping from the heavier of the two.

    So a mean comes to equal a stuck input exactly, and an outlier leaves no lasting rounding.
    """
    gap = (value - origin) - offset
    base, step = (value, -c * gap) if s > c else (origin, fma(s, gap, offset))
    rounded = base + step
    return _flushed(rounded), _flushed((base - rounded) + step)


@inline
def _rotated(state: Floats, at: int, work: Floats, i: int, rest: Vector, above: Vector) -> Vector:
    """Rotate row i of U in the lanes `above` its diagonal, and return the row less pivot i."""
    u = load(state, at)
    new = fma(u, work[COSINE, i], rest * work[SINE, i])
    store(state, at, select(above & (abs(new) > _FLUSH), new, 0.0))
    return fma(u, -work[Z, i], rest)


@inline
def _apply(state: Floats, x: Floats, y: float, c: float, s: float, work: Floats) -> bool:
    """Apply the plan to a centred y, and move X's means. Tell whether a column is newly lost."""
    d, lost = len(x), 0
    for j in range(0, d, LANES):
        rest, panel = _centred(state, x, j), column_at(j, d)
        for i in range(j):
            rest = _rotated(state, panel + LINE * i, work, i, rest, first_lanes(LANES))
        for k in range(LANES - 1):
            if j + k + 1 < d:
                at = panel + LINE * (j + k)
                rest = _rotated(state, at, work, j + k, rest, ~first_lanes(k + 1))
        theta, fade = load(state, vector_at(THETA, d) + j), load(work, (NEW_FADE, j))
        fitted = load(work, (Z, j)) * theta
        step = load(work, (SINE, j)) * (y - _sums_before(fitted))
        y -= total(fitted)
        store(state, vector_at(THETA, d) + j, _flushed(fma(load(work, (COSINE, j)), theta, step)))
        lost |= bits((fade <= _LOST) & (load(state, vector_at(FADE, d) + j) > _LOST))
        store(state, vector_at(FADE, d) + j, fade)
        store(state, vector_at(DIAGONAL, d) + j, load(work, (NEW_DIAGONAL, j)))
        store(state, vector_at(NOISE, d) + j, load(work, (NOISE_OF_Z, j)))
        origins, offsets = vector_at(ORIGIN, d) + j, vector_at(OFFSET, d) + j
        moved = _moved(load(state, origins), load(state, offsets), load(x, j, d - j), c, s)
        store(state, origins, moved[0])
        store(state, offsets, moved[1])
    return lost != 0


@jitable
def _pin_lost(state: Floats, slopes: Floats) -> None:
    """Untie each lost slope from the others, so that it keeps its value while they move."""
    d = int(state[FEATURES])
    solve_slopes(state, slopes)
    for i in range(d):
        if state[vector_at(FADE, d) + i] <= _LOST:
            state[vector_at(THETA, d) + i] = slopes[i]
            for j in range(i + 1, d):
                state[column_at(j, d) + LINE * i] = 0.0


@inline
def prediction_from(state: Floats, fitted: float) -> float:
    """Return the prediction that goes with the result of `substitute`."""
    return state[Y_ORIGIN] + (state[Y_OFFSET] + fitted)


@jitable
def learn(state: Floats, x: Floats, y: float, weight: float, work: Floats) -> tuple[float, float]:
    """Learn one row, and return the prediction and the error from before it.

    The error is NaN, and the state untouched, if the row is not finite or is out of range, or its
    weight is negative. x is contiguous, with the state's length.
    """
    d, forgetting = len(x), state[FORGETTING]
    fitted, centred = substitute(state, x, work), (y - state[Y_ORIGIN]) - state[Y_OFFSET]
    prediction, error = prediction_from(state, fitted), centred - fitted
    if not (math.isfinite(error) and 0.0 <= weight < LARGEST_VALUE**2):
        return math.nan, math.nan
    past = state[WEIGHT] * forgetting if state[WEIGHT] * forgetting > _FLOOR else state[WEIGHT]
    if weight <= _FLOOR:
        for j in range(0, d, LANES):
            for at in (vector_at(DIAGONAL, d) + j, vector_at(NOISE, d) + j):
                store(state, at, _forgotten(load(state, at), forgetting))
        state[WEIGHT] = past
        return prediction, error
    c, s, resistance = 1.0, 0.0, 1.0 / weight
    if state[INTERCEPT]:
        c, s, resistance = past / (past + weight), weight / (past + weight), resistance + 1.0 / past
    if not (weight * y * y < LARGEST_VALUE**2 and _plan(state, x, weight, resistance, work)):
        return math.nan, math.nan
    lost = _apply(state, x, centred, c, s, work)
    origin, offset = _moved(splat(state[Y_ORIGIN]), splat(state[Y_OFFSET]), splat(y), c, s)
    state[Y_ORIGIN], state[Y_OFFSET] = lane(origin, 0), lane(offset, 0)
    state[WEIGHT], state[MEMORY] = past + weight, forgetting * state[MEMORY] + 1.0
    if lost:
        _pin_lost(state, work[Z])
    return prediction, error
