"""One row's update: Gentleman's square-root-free Givens rotations, a vector of them at a time.

With x and y centred on the running means, solve Uᵀz = x. The prediction is z·θ. Rotation k sees
the row with weight wₖ = 1 / (1/w + 1/(λ Σw) + Σᵢ₍ₖ zᵢ² / λDᵢ), and does

    Dₖ ← λDₖ + wₖzₖ²,   c = λDₖ(old) / Dₖ,   s = wₖzₖ / Dₖ,   [Uₖ θₖ] ← c [Uₖ θₖ] + s [x y]⁽ᵏ⁾

where [x y]⁽ᵏ⁾ is the row less its first k pivots. Planning a rotation changes nothing in the state.
"""

import math
from typing import Any

from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.rls.baton import (
    COSINE,
    NEW_DIAGONAL,
    NEW_FADE,
    NEW_NOISE,
    SINE,
    TERMS,
    Span,
    Z,
)
from fastreg_kernels.rls.noise import drift, estimated_noise, exact_noise, hidden_noise
from fastreg_kernels.rls.state import (
    DIAGONAL,
    FADE,
    FORGETTING,
    NOISE,
    OFFSET,
    ORIGIN,
    ROUNDING,
    THETA,
    Y_OFFSET,
    Y_ORIGIN,
    column_at,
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
FLOOR = 1e-290
# Squares this far above a column's own rounding are above what other columns pass on, too.
_CLEAR = 1e12
# Squares this far above the estimate of what they inherit count as signal. The exact value can be
# larger still in a stream's first rows, but only by chance, and a dropped row is lost for good.
_SAFE = 16.0
# A column with only rounding to offer for this much forgetting has its rounding ignored.
_FADED = 0.5
# After this much, it is no longer identified: its slope is pinned, and its D is held.
LOST = 1e-20


@primitive(vector)
def sums_before(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``sums_before(v)``: in each lane, the sum of the lanes below it."""

    def shifted(value: Any, by: int) -> Any:
        return shuffle(builder, VECTOR(None), value, list(range(LANES - by, 2 * LANES - by)))

    # Four shifts side by side, then one more, wait less than a shift for each power of two.
    terms = [shifted(args[0], min(by, LANES)) for by in (1, 2, 3, 4)]
    sums = builder.fadd(builder.fadd(*terms[:2]), builder.fadd(*terms[2:]))
    return builder.fadd(sums, shifted(sums, 4)) if LANES > 4 else sums


@inline
def forgotten(v: Vector, forgetting: float) -> Vector:
    return select(v * forgetting > FLOOR, v * forgetting, v)


@inline
def centred_row(state: Floats, x: Floats, j: int) -> Vector:
    d = len(x)
    shifted = load(x, j, d - j) - load(state, vector_at(ORIGIN, d) + j)
    return shifted - load(state, vector_at(OFFSET, d) + j)


@inline
def substitute(state: Floats, x: Floats, j: int, work: Floats) -> Vector:
    """Fill one vector of `Z`, from column j on, and return it."""
    d, panel = len(x), column_at(j, len(x))
    z = centred_row(state, x, j)
    if j:  # Four sums in turn, since each waits on its own last term.
        a = b = c = splat(0.0)
        for pair in range(j >> 1):
            i = 2 * pair
            even = fma(-load(state, panel + LINE * i), work[Z, i], z)
            odd = fma(-load(state, panel + LINE * (i + 1)), work[Z, i + 1], a)
            z, a, b, c = b, c, even, odd
        z = ((z + a) + b) + c
    for k in range(LANES - 1):
        if j + k + 1 < d:
            z = fma(-load(state, panel + LINE * (j + k)), lane(z, k), z)
    store(work, (Z, j), z)
    return z


@inline
def _careful_rotations(resistance: float, z: Vector, D: Vector, bar: Vector) -> Any:
    """Like `_rotations`, where a lane takes all of the row, or leaves another below `bar`."""
    kept, shares = z * z > bar * resistance, z * z / D
    while True:
        taken = select(kept, shares, 0.0)
        before = resistance + sums_before(taken)
        news = z / before * z
        wrong = kept & (news <= bar)
        if not bits(wrong):
            c, s = select(kept, D / (D + news), 1.0), select(kept, z / before / (D + news), 0.0)
            return c, s, select(kept, news, 0.0), lane(before + taken, LANES - 1)
        kept = kept & ~(wrong & (sums_before(select(wrong, splat(1.0), 0.0)) == 0.0))


@inline
def _rotations(resistance: float, z: Vector, D: Vector, bar: Vector) -> Any:
    """Return c, s, wₖzₖ² and the last 1/wₖ, from the first 1/wₖ, which is `resistance`.

    A lane whose wₖzₖ² is not above `bar` is not rotated. One whose D is zero takes all the weight
    that the row has left: that is the exact start.
    """
    kept, ratio = z * z > bar * resistance, z * (1.0 / D)
    taken = select(kept, z * ratio, 0.0)
    before = resistance + sums_before(taken)
    after = before + taken
    if bits((kept & (z * z <= bar * before)) | ~(after < math.inf)):
        return _careful_rotations(resistance, z, D, bar)
    s, news = select(kept, ratio, 0.0) / after, select(kept, z, 0.0) / before * z
    return before / after, s, news, lane(after, LANES - 1)


@inline
def _close_calls(resistance: float, z: Vector, D: Vector, level: Vector, band: tuple) -> Any:
    """Return the lanes whose wₖzₖ² lies within a band. A D up to its `level` is only rounding."""
    before = resistance + sums_before(select(level < D, z * z / D, 0.0))
    return (z * z > band[0] * before) & (z * z <= band[1] * before)


@inline
def plan(
    state: Floats, x: Floats, j: int, z: Vector, row: tuple[float, float, bool], work: Floats
) -> tuple[Vector, float, int]:
    """Fill one vector of `work`, from column j on.

    `row` is the weight, the resistance so far, and whether the row is hasty, and so has changed
    the earlier columns' U. Return the vector's terms of z·θ, the resistance after it, and the bits
    of the lanes that are out of range, or that cannot be told from rounding without the old U.
    """
    (weight, resistance, hasty), d, forgetting, undecided = row, len(x), state[FORGETTING], 0
    D, fade = load(state, vector_at(DIAGONAL, d) + j), load(state, vector_at(FADE, d) + j)
    noise = forgotten(load(state, vector_at(NOISE, d) + j), forgetting)
    size = abs(load(x, j, d - j))
    too_small = (D + noise == 0.0) & (size > 0.0) & (size < 1.0 / LARGEST_VALUE)
    squares = weight * size * size
    rounding = squares * (load(state, vector_at(ROUNDING, d) + j) + drift(state))
    noise = select(rounding > noise, rounding, noise)
    D, level = select(fade > LOST, forgotten(D, forgetting), D), noise + FLOOR
    clear = (z * z > level * resistance * _CLEAR) & (level * _CLEAR < D) & (fade >= _FADED)
    if bits((z * z > level * resistance) & ~clear):  # Neither surely signal nor surely noise.
        own, level = level, level + estimated_noise(state, d, j)
        barred = (fade < _FADED) | (level >= D)
        if bits(barred):
            safe = _SAFE * (level + hidden_noise(state, d, j, own))
            undecided = bits(barred & _close_calls(resistance, z, D, level, (own, safe)))
        for k in range(LANES if undecided and not hasty else 0):
            if undecided >> k & 1:
                exact = own + exact_noise(state, j + k)
                level = select(first_lanes(k + 1) & ~first_lanes(k), exact, level)
    bar = select((fade < _FADED) | (level >= D), level, -1.0)
    c, s, news, resistance = _rotations(resistance, z, D, bar)
    store(work, (COSINE, j), c)
    store(work, (SINE, j), s)
    store(work, (NEW_DIAGONAL, j), D + news)
    store(work, (NEW_NOISE, j), noise)
    store(work, (NEW_FADE, j), select(news > level, 1.0, forgotten(fade, forgetting)))
    in_range = (size < LARGEST_VALUE) & (squares < LARGEST_VALUE**2) & (D + news < math.inf)
    refused = bits(too_small | ~in_range) | (undecided if hasty else 0)
    return z * load(state, vector_at(THETA, d) + j), resistance, refused


@jitable
def fitted_value(state: Floats, x: Floats, span: Span, work: Floats) -> float:
    """Return z·θ up to the span's end: over a whole contiguous x, the prediction less y's mean."""
    terms = load(work, (TERMS, 0)) if span.first else splat(0.0)
    for j in range(span.first, span.stop, LANES):
        theta = load(state, vector_at(THETA, len(x)) + j)
        terms += substitute(state, x, j, work) * theta
    store(work, (TERMS, 0), terms)
    return total(terms)


@inline
def prediction_from(state: Floats, fitted: float) -> float:
    return state[Y_ORIGIN] + (state[Y_OFFSET] + fitted)
