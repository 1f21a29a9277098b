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
    ROWS,
    THETA,
    WEIGHT,
    Y_OFFSET,
    Y_ORIGIN,
    column_at,
    solve_slopes,
    vector_at,
)
from fastreg_kernels.scratch import LINE, Floats, view
from fastreg_kernels.simd import (
    LANES,
    VECTOR,
    Vector,
    address,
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
# Every so many rows, numbers on their way to subnormal become zero: such arithmetic is slow.
_FLUSH, _FLUSH_ROWS = 1e-295, 64
# Squares this far above a column's own rounding are above what other columns pass on, too.
_CLEAR = 1e12
# Each row adds about this rounding to U, and the memory tells how many rows add up.
_DRIFT = 4 * EPSILON
# A column with only rounding to offer for this much forgetting has its rounding ignored.
_FADED = 0.5
# After this much, it is no longer identified: its slope is pinned, and its D is held.
_LOST = 1e-20

Z, NEW_NOISE, COSINE, SINE, NEW_DIAGONAL, NEW_FADE, WORK_ROWS = range(7)
"""The rows of `work`, which is (`WORK_ROWS`, space(d))."""


@primitive(vector)
def _sums_before(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``_sums_before(v)``: in each lane, the sum of the lanes below it."""

    def shifted(value: Any, by: int) -> Any:
        return shuffle(builder, VECTOR(None), value, list(range(LANES - by, 2 * LANES - by)))

    # Four shifts side by side, then one more, wait less than a shift for each power of two.
    terms = [shifted(args[0], min(by, LANES)) for by in (1, 2, 3, 4)]
    sums = builder.fadd(builder.fadd(*terms[:2]), builder.fadd(*terms[2:]))
    return builder.fadd(sums, shifted(sums, 4)) if LANES > 4 else sums


@primitive(types.int64)
def stack_room(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``stack_room(count)``: the address of aligned room for float64s, until the caller returns."""
    room = builder.alloca(VECTOR.element, size=args[0])
    room.align = 8 * LINE
    return builder.ptrtoint(room, args[0].type)


@inline
def _forgotten(v: Vector, forgetting: float) -> Vector:
    return select(v * forgetting > _FLOOR, v * forgetting, v)


@inline
def _centred(state: Floats, x: Floats, j: int) -> Vector:
    d = len(x)
    shifted = load(x, j, d - j) - load(state, vector_at(ORIGIN, d) + j)
    return shifted - load(state, vector_at(OFFSET, d) + j)


@inline
def _substitute(state: Floats, x: Floats, j: int, work: Floats) -> Vector:
    """Fill one vector of `Z`, from column j on, and return it."""
    d, panel = len(x), column_at(j, len(x))
    z, odd = _centred(state, x, j), splat(0.0)
    for pair in range(j >> 1):  # Two sums, since each waits on its own last term.
        i = 2 * pair
        z = fma(-load(state, panel + LINE * i), work[Z, i], z)
        odd = fma(-load(state, panel + LINE * (i + 1)), work[Z, i + 1], odd)
    z += odd
    for k in range(LANES - 1):
        if j + k + 1 < d:
            z = fma(-load(state, panel + LINE * (j + k)), lane(z, k), z)
    store(work, (Z, j), z)
    return z


@inline
def _inherited_noise(state: Floats, d: int, j: int) -> Vector:
    """Return Σᵢ noiseᵢ Uᵢₖ²: the rounding that earlier columns pass on to those from j on."""
    noises, noise = view(0.0, address(state, vector_at(NOISE, d)), (d,)), splat(0.0)
    for i in range(min(j + LANES, d) - 1):
        u = load(state, column_at(j, d) + LINE * i)
        noise += u * noises[i] * u
    return noise


@inline
def _careful_rotations(resistance: float, z: Vector, D: Vector, bar: Vector) -> Any:
    """Like `_rotations`, where a lane takes all of the row, or leaves another below `bar`."""
    kept, shares = z * z > bar * resistance, z * z / D
    while True:
        taken = select(kept, shares, 0.0)
        before = resistance + _sums_before(taken)
        news = z / before * z
        wrong = kept & (news <= bar)
        if not bits(wrong):
            c, s = select(kept, D / (D + news), 1.0), select(kept, z / before / (D + news), 0.0)
            return c, s, select(kept, news, 0.0), lane(before + taken, LANES - 1)
        kept = kept & ~(wrong & (_sums_before(select(wrong, splat(1.0), 0.0)) == 0.0))


@inline
def _rotations(resistance: float, z: Vector, D: Vector, bar: Vector) -> Any:
    """Return c, s, wₖzₖ² and the last 1/wₖ, from the first 1/wₖ, which is `resistance`.

    A lane whose wₖzₖ² is not above `bar` is not rotated. One whose D is zero takes all the weight
    that the row has left: that is the exact start.
    """
    kept, ratio = z * z > bar * resistance, z * (1.0 / D)
    taken = select(kept, z * ratio, 0.0)
    before = resistance + _sums_before(taken)
    after = before + taken
    if bits((kept & (z * z <= bar * before)) | ~(after < math.inf)):
        return _careful_rotations(resistance, z, D, bar)
    s, news = select(kept, ratio, 0.0) / after, select(kept, z, 0.0) / before * z
    return before / after, s, news, lane(after, LANES - 1)


@inline
def _plan(state: Floats, x: Floats, weight: float, resistance: float, work: Floats) -> float:
    """Fill `work`, and return z·θ, or NaN if the row is out of range."""
    d, forgetting, drift = len(x), state[FORGETTING], (_DRIFT * state[MEMORY]) ** 2
    fitted, refused = splat(0.0), 0
    for j in range(0, d, LANES):
        z = _substitute(state, x, j, work)
        fitted = fma(z, load(state, vector_at(THETA, d) + j), fitted)
        D, fade = load(state, vector_at(DIAGONAL, d) + j), load(state, vector_at(FADE, d) + j)
        noise = _forgotten(load(state, vector_at(NOISE, d) + j), forgetting)
        size = abs(load(x, j, d - j))
        too_small = (D + noise == 0.0) & (size > 0.0) & (size < 1.0 / LARGEST_VALUE)
        squares = weight * size * size
        rounding = squares * (load(state, vector_at(ROUNDING, d) + j) + drift)
        noise = select(rounding > noise, rounding, noise)
        D, level = select(fade > _LOST, _forgotten(D, forgetting), D), noise + _FLOOR
        clear = (z * z > level * resistance * _CLEAR) & (level * _CLEAR < D) & (fade >= _FADED)
        if bits(first_lanes(d - j) & ~clear):
            level += _inherited_noise(state, d, j)
        bar = select((fade < _FADED) | (level >= D), level, -1.0)
        c, s, news, resistance = _rotations(resistance, z, D, bar)
        store(work, (COSINE, j), c)
        store(work, (SINE, j), s)
        store(work, (NEW_DIAGONAL, j), D + news)
        store(work, (NEW_NOISE, j), noise)
        store(work, (NEW_FADE, j), select(news > level, 1.0, _forgotten(fade, forgetting)))
        in_range = (size < LARGEST_VALUE) & (squares < LARGEST_VALUE**2) & (D + news < math.inf)
        refused |= bits(too_small | ~in_range)
    return math.nan if refused else total(fitted)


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
def _apply(state: Floats, x: Floats, y: float, c: float, s: float, work: Floats) -> bool:
    """Apply the plan to a centred y, and move X's means. Tell whether a column is newly lost."""
    d, lost, every = len(x), 0, first_lanes(LANES)
    for j in range(0, d, LANES):
        rest, panel = _centred(state, x, j), column_at(j, d)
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
        step = load(work, (SINE, j)) * (y - _sums_before(fitted))
        y -= total(fitted)
        store(state, vector_at(THETA, d) + j, fma(load(work, (COSINE, j)), theta, step))
        lost |= bits((fade <= _LOST) & (load(state, vector_at(FADE, d) + j) > _LOST))
        store(state, vector_at(FADE, d) + j, fade)
        store(state, vector_at(DIAGONAL, d) + j, load(work, (NEW_DIAGONAL, j)))
        store(state, vector_at(NOISE, d) + j, load(work, (NEW_NOISE, j)))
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


@jitable
def fitted_value(state: Floats, x: Floats, work: Floats) -> float:
    """Return z·θ: the prediction for a contiguous x, less y's mean."""
    fitted = splat(0.0)
    for j in range(0, len(x), LANES):
        theta = load(state, vector_at(THETA, len(x)) + j)
        fitted = fma(_substitute(state, x, j, work), theta, fitted)
    return total(fitted)


@inline
def prediction_from(state: Floats, fitted: float) -> float:
    return state[Y_ORIGIN] + (state[Y_OFFSET] + fitted)


@inline
def _count_row(state: Floats) -> None:
    state[ROWS], state[MEMORY] = state[ROWS] + 1.0, state[FORGETTING] * state[MEMORY] + 1.0
    if int(state[ROWS]) % _FLUSH_ROWS == 0:
        for at in range(LINE, len(state), LANES):
            values = load(state, at)
            store(state, at, select(abs(values) > _FLUSH, values, 0.0))


@jitable
def _pass_over(state: Floats, x: Floats, y: float, work: Floats) -> tuple[float, float]:
    """Like `learn`, for a row without weight, which only ages the others."""
    d, forgetting, fitted = len(x), state[FORGETTING], fitted_value(state, x, work)
    error = ((y - state[Y_ORIGIN]) - state[Y_OFFSET]) - fitted
    if not math.isfinite(error):
        return math.nan, math.nan
    for j in range(0, d, LANES):
        for at in (vector_at(DIAGONAL, d) + j, vector_at(NOISE, d) + j):
            store(state, at, _forgotten(load(state, at), forgetting))
    state[WEIGHT] = lane(_forgotten(splat(state[WEIGHT]), forgetting), 0)
    _count_row(state)
    return prediction_from(state, fitted), error


@inline
def learn(state: Floats, x: Floats, y: float, weight: float, work: Floats) -> tuple[float, float]:
    """Learn one row, and return the prediction and the error from before it.

    The error is NaN, and the state untouched, if the row is not finite or is out of range, or its
    weight is negative. x is contiguous, with the state's length.
    """
    if not _FLOOR < weight < LARGEST_VALUE**2:
        return _pass_over(state, x, y, work) if 0.0 <= weight <= _FLOOR else (math.nan, math.nan)
    forgetting = state[FORGETTING]
    past = state[WEIGHT] * forgetting if state[WEIGHT] * forgetting > _FLOOR else state[WEIGHT]
    c, s, resistance = 1.0, 0.0, 1.0 / weight
    if state[INTERCEPT]:
        c, s, resistance = past / (past + weight), weight / (past + weight), resistance + 1.0 / past
    fitted = _plan(state, x, weight, resistance, work)
    centred = (y - state[Y_ORIGIN]) - state[Y_OFFSET]
    prediction, error = prediction_from(state, fitted), centred - fitted
    if not (math.isfinite(error) and weight * y * y < LARGEST_VALUE**2):
        return math.nan, math.nan
    lost = _apply(state, x, centred, c, s, work)
    origin, offset = _moved(splat(state[Y_ORIGIN]), splat(state[Y_OFFSET]), splat(y), c, s)
    state[Y_ORIGIN], state[Y_OFFSET] = lane(origin, 0), lane(offset, 0)
    state[WEIGHT] = past + weight
    _count_row(state)
    if lost:
        _pin_lost(state, work[Z])
    return prediction, error
