"""The rounding that a column's part of z inherits from the earlier columns of a stream.

That part is xₖ − Σᵢ βᵢxᵢ, where β regresses column k on them, so it has the noise Σᵢ noiseᵢ βᵢ².
"""

from fastreg_kernels.jit import inline, subroutine
from fastreg_kernels.moments import EPSILON, FLOAT16_ROUNDING, FLOAT64_ROUNDING
from fastreg_kernels.rls.state import (
    FEATURES,
    FORGETTING,
    MEMORY,
    NOISE,
    ROUNDING,
    back_substitute,
    column_at,
    vector_at,
)
from fastreg_kernels.scratch import LINE, Floats, fill, space, stack_room, view
from fastreg_kernels.simd import LANES, Vector, first_lanes, fma, lane, load, select, splat, total

# Each row adds about this rounding to U.
_STEP_ROUNDING = 4 * EPSILON
# The level of rounding for so many float32 columns is seven deviations of one of them.
_FLOAT32_COLUMNS = 4.0
# This many times a float64 column's own noise still lies eight digits below its values.
_MAGNIFIED = 1e10


@inline
def drift(state: Floats) -> float:
    """Return the squared relative rounding that has gathered in U.

    The rows' errors add as a random walk, until forgetting makes the steps alike and they pile up.
    """
    memory = state[MEMORY]
    return _STEP_ROUNDING**2 * memory * (1.0 + (1.0 - state[FORGETTING]) * memory * memory)


@inline
def _passed_on(state: Floats, d: int, j: int) -> Vector:
    """Return the noise that the columns from j on pass on.

    That of float64 and float32 lacks their own wide margins, which β would magnify past signal.
    """
    rounding = load(state, vector_at(ROUNDING, d) + j)
    fine = (drift(state) + _STEP_ROUNDING**2) / (drift(state) + FLOAT64_ROUNDING**2)
    coarse = select(rounding < FLOAT16_ROUNDING**2, splat(min(1.0, _FLOAT32_COLUMNS / d)), 1.0)
    share = select(rounding > FLOAT64_ROUNDING**2, coarse, fine)
    return load(state, vector_at(NOISE, d) + j) * share


@inline
def estimated_noise(state: Floats, d: int, j: int) -> Vector:
    """Return it for the columns from j on, with U in place of β, which needs only their own U.

    After nearly dependent columns, that can be far too large or too small.
    """
    panel, noise = column_at(j, d), splat(0.0)
    for first in range(0, j + 1, LANES):
        passed, some = _passed_on(state, d, first), splat(0.0)
        for k in range(LANES):
            u = load(state, panel + LINE * (first + k))
            some = fma(u * lane(passed, k), u, some)
        noise += some
    return noise


@inline
def hidden_noise(state: Floats, d: int, j: int, own: Vector) -> Vector:
    """Return what that estimate may miss, as when a large total comes before its parts.

    For columns in one unit, it is all the noise so far. For others, it is a multiple of their own.
    """
    passed = splat(0.0)
    for first in range(0, j + 1, LANES):
        passed += _passed_on(state, d, first)
    coarse = load(state, vector_at(ROUNDING, d) + j) > FLOAT64_ROUNDING**2
    return select(coarse, 0.0, _MAGNIFIED * own) + total(passed)


@subroutine
def exact_noise(state: Floats, k: int) -> float:
    """Return it for column k, whose −β is that column of U⁻¹."""
    d, noise = int(state[FEATURES]), splat(0.0)
    b = view(0.0, stack_room(space(k + 1)), (space(k + 1),))
    sums = view(0.0, stack_room(LANES * LANES), (LANES, LANES))
    fill(b, 0.0)
    b[k] = 1.0
    for first in range(k // LANES * LANES, -1, -LANES):
        back_substitute(state, first, k + 1, load(b, first), b, sums)
        others = select(first_lanes(k - first), load(b, first), 0.0)
        noise = fma(others * _passed_on(state, d, first), others, noise)
    return total(noise)
