"""A stream's state, in one float64 array, and the coefficients that it implies.

The weighted, centred cross-products of X are Uᵀ D U, with D diagonal and U unit upper triangular,
and the slopes solve U b = θ. The array is `HEAD` scalars, then one vector for each name below, then
U above its diagonal, in panels of `LINE` columns. The layout is the same on every processor.

============  ==================================================================================
`ORIGIN`      The means, rounded. A mean is origin + offset, to more than float64 holds.
`OFFSET`
`DIAGONAL`    D. It is zero for a column that no row has identified.
`THETA`       θ.
`NOISE`       The weighted square of one row's rounding in each column: its recent peak.
`FADE`        λ to the power of the number of rows since each column last brought anything new.
`ROUNDING`    The square of each column's relative rounding.
============  ==================================================================================
"""

from fastreg_kernels.jit import brief_kernel, inline, jitable
from fastreg_kernels.moments import FLOAT64_ROUNDING
from fastreg_kernels.scratch import LINE, Floats, fill, space, stack_room, view
from fastreg_kernels.simd import (
    LANES,
    Vector,
    address,
    first_lanes,
    fma,
    lane,
    load,
    select,
    splat,
    store,
    total,
)
from fastreg_kernels.tile import VECTOR_BYTES, transposed

FEATURES, FORGETTING, ALPHA, INTERCEPT, ROWS, WEIGHT, MEMORY, BUSY = range(8)
"""The first line of scalars. `WEIGHT` is Σ λ^(t−i) wᵢ, and `MEMORY` is Σ λ^(t−i). `BUSY`
turns away single rows while the state's owner reads or replaces it without the GIL."""
Y_ORIGIN, Y_OFFSET, HEAD = LINE, LINE + 1, 2 * LINE
SCALARS = [*range(MEMORY + 1), Y_ORIGIN, Y_OFFSET]
"""The entries of the head that describe the stream."""
ORIGIN, OFFSET, DIAGONAL, THETA, NOISE, FADE, ROUNDING, VECTORS = range(8)

MOST_FEATURES = 4096
"""An update works on the stack, and at this width takes 200 kB of it."""


@inline
def vector_at(name: int, d: int) -> int:
    """Return where one of the named vectors starts."""
    return HEAD + name * space(d)


@inline
def column_at(j: int, d: int) -> int:
    """Return where U[0, j] lies. U[i, j] lies `LINE` · i further on."""
    first = j // LINE * LINE
    return vector_at(VECTORS, d) + first * (first + LINE) // 2 + j - first


@inline
def state_space(d: int) -> int:
    """Return the length of the state of a stream of d features."""
    return column_at(space(d), d)


@inline
def features_of(state: Floats) -> int:
    """Return a state's number of features, or 0 if the array is busy or is not a state."""
    if len(state) < HEAD or state[BUSY] or not 1.0 <= state[FEATURES] <= MOST_FEATURES:
        return 0
    d = int(state[FEATURES])
    return d if len(state) == state_space(d) else 0


@jitable
def start(state: Floats, d: int, forgetting: float, alpha: float, intercept: bool) -> None:
    """Overwrite `state`, of `state_space(d)`, with that of a stream that has seen no rows."""
    fill(state, 0.0)
    state[FEATURES], state[FORGETTING] = d, forgetting
    state[ALPHA], state[INTERCEPT] = alpha, intercept
    for j in range(d):
        state[vector_at(DIAGONAL, d) + j] = alpha
        state[vector_at(FADE, d) + j] = 1.0
        state[vector_at(ROUNDING, d) + j] = FLOAT64_ROUNDING**2


@jitable
def identified(state: Floats) -> bool:
    """Tell whether every coefficient has been identified."""
    d = int(state[FEATURES])
    known = state[WEIGHT] > 0.0 or state[INTERCEPT] == 0.0
    for j in range(d):
        known &= state[vector_at(DIAGONAL, d) + j] > 0.0
    return known


@inline
def back_substitute(
    state: Floats, first: int, stop: int, rest: Vector, b: Floats, sums: Floats
) -> Vector:
    """Fill and return b's vector from `first` on, where U b = `rest` in those rows.

    Its later entries must be known, and it is zero from `stop` on. `sums` is (LANES, LANES).
    """
    d = int(state[FEATURES])
    if first + LANES < stop:
        for k in range(LANES):
            store(sums, (k, 0), splat(0.0))
        for j in range((stop - 1) // LANES * LANES, first, -LANES):
            later, at = load(b, j), column_at(j, d) + LINE * first
            for k in range(LANES):
                store(sums, (k, 0), fma(load(state, at + LINE * k), later, load(sums, (k, 0))))
        terms, half = transposed(address(sums), VECTOR_BYTES), splat(0.0)
        for k in range(0, LANES, 2):
            rest, half = rest - terms[k], half + terms[k + 1]
        rest -= half
    columns = transposed(address(state, column_at(first, d) + LINE * first), 8 * LINE)
    for k in range(LANES - 1, 0, -1):
        if first + k < stop:
            rest = select(first_lanes(k), fma(-columns[k], lane(rest, k), rest), rest)
    store(b, first, rest)
    return rest


@inline
def solve_slopes(state: Floats, slopes: Floats) -> float:
    """Solve U b = θ into `slopes`, which is whole vectors long, and return the intercept."""
    sums = view(0.0, stack_room(LANES * LANES), (LANES, LANES))
    d, at_origin, at_offset = int(state[FEATURES]), splat(0.0), splat(0.0)
    for first in range((d - 1) // LANES * LANES, -1, -LANES):
        b = back_substitute(state, first, d, load(state, vector_at(THETA, d) + first), slopes, sums)
        at_origin = fma(load(state, vector_at(ORIGIN, d) + first), b, at_origin)
        at_offset = fma(load(state, vector_at(OFFSET, d) + first), b, at_offset)
    return (state[Y_ORIGIN] - total(at_origin)) + (state[Y_OFFSET] - total(at_offset))


@jitable
def write_coef(state: Floats, slopes: Floats, coef: Floats) -> None:
    """Fill coef, (1 + d,), with the intercept and then the slopes, by way of `solve_slopes`."""
    coef[0] = solve_slopes(state, slopes)
    for j in range(1, len(coef), LANES):
        store(coef, j, load(slopes, j - 1), len(coef) - j)


@brief_kernel
def solve(state: Floats, coef: Floats) -> None:
    """Fill coef, (1 + d,), with the intercept and then the slopes."""
    write_coef(state, view(0.0, stack_room(space(len(coef))), (space(len(coef)),)), coef)
