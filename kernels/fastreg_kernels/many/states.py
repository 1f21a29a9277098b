"""A state: the centred moments of a run of rows, light enough to keep one for every row.

It is (HEAD + d, pitch), in the user's units. Row `TALLY` holds scalars, each mean is `HIGH` +
`LOW`, `SQUARES` is Σ w (z − mean)² of each column of [X y], and the d rows from `HEAD` on hold
Xᶜᵀ W [Xᶜ yᶜ] in their upper triangle. A state of zeros has no rows. A single row needs only
`TALLY` and `HIGH`.
"""

from fastreg_kernels.compensated import two_sum
from fastreg_kernels.jit import inline
from fastreg_kernels.scratch import Floats, space
from fastreg_kernels.simd import LANES, fma, load, splat, store

TALLY, HIGH, LOW, SQUARES, HEAD = range(5)

WEIGHT, COUNT, FLAW = range(3)
DEPTH = 3
"""The variance of the sums' relative rounding error, in roundings: n / 3 for n terms in turn."""
END = 4
"""One past the last row. Under decay, the weights are as that last row sees them."""


@inline
def state_shape(d: int, t: int) -> tuple[int, int]:
    return HEAD + d, space(d + t)


@inline
def join(
    out: Floats, A: Floats, B: Floats, fades: tuple[float, float], single: bool, gap: Floats
) -> None:
    """Fill `out`, which may be A, with the state of A's and B's rows, their weights times `fades`.

    With δ the gap between the means, the products gain δδᵀ wᴬwᴮ / (wᴬ + wᴮ) (Chan, Golub and
    LeVeque). Nothing is subtracted from them, so nothing cancels. B may be a `single` row.
    `gap` is a row of scratch.
    """
    fade_a, fade_b = fades
    a, b = fade_a * A[TALLY, WEIGHT], fade_b * B[TALLY, WEIGHT]
    inverse = 1.0 / (a + b) if a + b > 0.0 else 0.0
    share_a, share_b = a * inverse, b * inverse
    cross, width = a * share_b, out.shape[1]
    depth = share_a * share_a * A[TALLY, DEPTH] + share_b * share_b * B[TALLY, DEPTH]
    out[TALLY, WEIGHT], out[TALLY, DEPTH] = a + b, depth + 1.0
    out[TALLY, COUNT] = A[TALLY, COUNT] + B[TALLY, COUNT]
    out[TALLY, FLAW] = max(A[TALLY, FLAW], B[TALLY, FLAW])
    out[TALLY, END] = max(A[TALLY, END], B[TALLY, END])
    for j in range(0, width, LANES):
        high_a, low_a, high_b = load(A, (HIGH, j)), load(A, (LOW, j)), load(B, (HIGH, j))
        low_b = splat(0.0) if single else load(B, (LOW, j))
        delta = (high_b - high_a) + (low_b - low_a)
        # Moving from the heavier side keeps the digits, however wild the lighter side is.
        if a >= b:
            high, low = two_sum(high_a, fma(share_b, delta, low_a))
        else:
            high, low = two_sum(high_b, fma(-share_a, delta, low_b))
        squares = fma(cross * delta, delta, fade_a * load(A, (SQUARES, j)))
        store(out, (SQUARES, j), squares if single else fma(fade_b, load(B, (SQUARES, j)), squares))
        store(out, (HIGH, j), high)
        store(out, (LOW, j), low)
        store(gap, j, delta)
        delta = cross * delta
        for i in range(min(j + LANES, len(out) - HEAD)):
            products = fma(gap[i], delta, fade_a * load(A, (HEAD + i, j)))
            if not single:
                products = fma(fade_b, load(B, (HEAD + i, j)), products)
            store(out, (HEAD + i, j), products)
