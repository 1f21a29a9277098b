"""Double-double arithmetic on scalars or vectors: a value is the unevaluated sum high + low."""

from fastreg_kernels.jit import inline
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import Vector, fma, load, splat, sqrt, store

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


@inline
def less_product(c: Pair, a: Pair, b: Pair) -> Pair:
    """Return c − ab, whose low part may be too large to multiply."""
    return add_product(c[0], fma(-a[1], b[0], c[1]), -a[0], b[0], b[1])


@inline
def inverse_root(a: Pair) -> Pair:
    """Return 1 / √a for vectors, by a step of Newton's method."""
    root = 1.0 / sqrt(a[0]), splat(0.0)
    high, low = less_product((splat(1.0), splat(0.0)), times(root, root), a)
    return root[0], 0.5 * root[0] * (high + low)


@inline
def load_pair(a: Floats, i: int, j: int) -> Pair:
    """Return a vector of row i, from an array of high parts and then low parts."""
    return load(a, (0, i, j)), load(a, (1, i, j))


@inline
def splat_pair(a: Floats, i: int, j: int) -> Pair:
    return splat(a[0, i, j]), splat(a[1, i, j])


@inline
def store_pair(a: Floats, i: int, j: int, value: Pair) -> None:
    store(a, (0, i, j), value[0])
    store(a, (1, i, j), value[1])
