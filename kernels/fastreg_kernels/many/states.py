"""A state: the centred moments of a run of rows, light enough to keep one for every few rows.

It has the rows of `sums`, but each entry is one number and the sums are about the mean, which is
`HIGH` + `LOW`. `SQUARES` covers every column. Nothing is ever subtracted from a state, so nothing
cancels. A state of zeros has no rows.
"""

import numpy as np

from fastreg_kernels.compensated import two_sum
from fastreg_kernels.jit import inline, kernel
from fastreg_kernels.many.sums import (
    COUNT,
    DEPTH,
    FLAW,
    HEAD,
    LINEAR,
    ORIGIN,
    SQUARES,
    TALLY,
    WEIGHT,
    put,
)
from fastreg_kernels.scratch import Floats, space, stack_room, view
from fastreg_kernels.simd import LANES, Vector, bits, fma, keep_rolled, load, splat, store, total

HIGH, LOW = ORIGIN, LINEAR
END = 4
"""The tally that is one past the last row. Under decay, weights are as that last row sees them."""

CELL = LANES
"""Rows are added this many at a time."""
GAP_ROWS = CELL + 1


@inline
def state_shape(d: int, t: int) -> tuple[int, int]:
    return HEAD + d, space(d + t)


@inline
def _merge_tallies(out: Floats, A: Floats, a: float, b: float, tallies: tuple[float, ...]) -> None:
    """Tally A, of weight a, with rows of weight b and that count, flaw, depth and end."""
    count, flaw, depth, end = tallies
    share = a / (a + b) if a else 0.0
    out[TALLY, WEIGHT], out[TALLY, COUNT] = a + b, A[TALLY, COUNT] + count
    out[TALLY, DEPTH] = share * share * A[TALLY, DEPTH] + (1.0 - share) ** 2 * depth + 1.0
    out[TALLY, FLAW], out[TALLY, END] = max(A[TALLY, FLAW], flaw), max(A[TALLY, END], end)


@kernel
def join(out: Floats, A: Floats, B: Floats, fades: tuple[float, float], gaps: Floats) -> None:
    """Fill `out`, which may be A, with the state of A's and B's rows, their weights times `fades`.

    With δ the gap between the means, the products gain δδᵀ wᴬwᴮ / (wᴬ + wᴮ) (Chan, Golub and
    LeVeque). `gaps` is scratch, of `GAP_ROWS` rows as wide as a state.
    """
    fade_a, fade_b = fades
    a, b = fade_a * A[TALLY, WEIGHT], fade_b * B[TALLY, WEIGHT]
    # Moving from the heavier side keeps the digits, however wild the lighter side is.
    heavy, light = (A, B) if a >= b else (B, A)
    share = min(a, b) / (a + b) if a + b > 0.0 else 0.0
    _merge_tallies(out, A, a, b, (B[TALLY, COUNT], B[TALLY, FLAW], B[TALLY, DEPTH], B[TALLY, END]))
    for j in range(0, out.shape[1], LANES):
        high, low = load(heavy, (HIGH, j)), load(heavy, (LOW, j))
        gap = (load(light, (HIGH, j)) - high) + (load(light, (LOW, j)) - low)
        high, low = two_sum(high, fma(share, gap, low))
        store(out, (HIGH, j), high)
        store(out, (LOW, j), low)
        store(gaps, (0, j), gap)
        pull = share * max(a, b) * gap
        for i in range(SQUARES, HEAD + min(j + LANES, len(out) - HEAD)):
            keep_rolled()
            other = gap if i == SQUARES else splat(gaps[0, i - HEAD])
            merged = fma(fade_a, load(A, (i, j)), fade_b * load(B, (i, j)))
            store(out, (i, j), fma(other, pull, merged))


@kernel
def add_cell(
    out: Floats, A: Floats, fade: float, cell: tuple[Floats, int], weights: Vector, gaps: Floats
) -> None:
    """Like `join`, with a cell of [X y] in place of B: rows, and how many of them to take.

    The products gain those of the rows, and of A's mean, about the new mean. The rows' count, flaw
    and end are left for the caller to tally.
    """
    each = view(0.0, stack_room(CELL), (CELL,))
    pulls = view(0.0, stack_room(GAP_ROWS * LANES), (GAP_ROWS, LANES))
    (rows, count), a, b = cell, fade * A[TALLY, WEIGHT], total(weights)
    heaviest, most = -1, a
    store(each, 0, weights)
    for r in range(count if bits(weights > a) else 0):
        if each[r] > most:
            heaviest, most = r, each[r]
    inverse = 1.0 / (a + b) if a + b > 0.0 else 0.0
    _merge_tallies(out, A, a, b, (0.0, 0.0, 0.0, 0.0))
    for j in range(0, out.shape[1], LANES):
        high, low = load(A, (HIGH, j)), load(A, (LOW, j))
        base = high if heaviest < 0 else load(rows, (heaviest, j))
        store(pulls, (CELL, 0), (high - base) + low)
        even, odd = a * load(pulls, (CELL, 0)), splat(0.0)
        for r in range(CELL):
            # The rows that follow may be infinite, and must not be seen.
            store(pulls, (r, 0), load(rows, (r, j)) - base if r < count else splat(0.0))
            even, odd = odd, fma(each[r], load(pulls, (r, 0)), even)
        offset = (even + odd) * inverse
        squares = fade * load(A, (SQUARES, j))
        for r in range(CELL + 1):
            gap = load(pulls, (r, 0)) - offset
            pull = (each[r] if r < CELL else a) * gap
            store(gaps, (r, j), gap)
            store(pulls, (r, 0), pull)
            squares = fma(gap, pull, squares)
        high, low = two_sum(base, offset)
        store(out, (HIGH, j), high)
        store(out, (LOW, j), low)
        store(out, (SQUARES, j), squares)
        for i in range(min(j + LANES, len(out) - HEAD)):
            keep_rolled()
            products = splat(0.0)
            for r in range(CELL + 1):
                products = fma(gaps[r, np.uint64(i)], load(pulls, (r, 0)), products)
            store(out, (HEAD + i, j), fma(fade, load(A, (HEAD + i, j)), products))


@inline
def spread(state: Floats, t: int, fades: Vector, sums: Floats) -> None:
    """Start the sums of every lane as the state, with its weights times the lane's fade."""
    d, weight = len(state) - HEAD, state[TALLY, WEIGHT]
    put(sums, TALLY, WEIGHT, fades * weight)
    for tally in (COUNT, FLAW, DEPTH):
        put(sums, TALLY, tally, splat(state[TALLY, tally]))
    for i in range(d + t):
        linear = fades * (weight * state[LOW, i])
        put(sums, ORIGIN, i, splat(state[HIGH, i]))
        if i < d:
            for j in range(i, d + t):
                put(sums, HEAD + i, j, fma(linear, state[LOW, j], fades * state[HEAD + i, j]))
            put(sums, HEAD + i, d + t, linear)
        else:
            put(sums, LINEAR, i, linear)
            put(sums, SQUARES, i, fma(linear, state[LOW, i], fades * state[SQUARES, i]))
