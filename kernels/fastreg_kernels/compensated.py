"""Double-double arithmetic on scalars or vectors: a value is the unevaluated sum high + low."""

from fastreg_kernels.jit import inline
from fastreg_kernels.simd import Vector, fma

type Pair = tuple[Vector, Vector]


@inline
def two_sum(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """Return a + b rounded, and exactly what the rounding lost (Knuth)."""
    high = a + b
    b_part = high - a
    return high, (a - (high - b_part)) + (b - b_part)


@inline
def add_product(
    high: Vector, low: Vector, a: Vector, b: Vector, b_low: Vector
) -> tuple[Vector, Vector]:
    """Return (high + low) + a · (b + b_low), to about twice the working precision.

    This is `two_sum` with the exact product, so one step finds what both roundings lost of it.
    """
    total = high + a * b
    taken = total - high
    return total, low + ((high - (total - taken)) + fma(a, b_low, fma(a, b, -taken)))


@inline
def times(a: Pair, b: Pair) -> Pair:
    """Return a · b, to about twice the working precision."""
    high = a[0] * b[0]
    return high, fma(a[1], b[0], fma(a[0], b[1], fma(a[0], b[0], -high)))
