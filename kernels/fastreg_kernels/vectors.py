"""Level-1 operations on contiguous vectors of any length, which the first argument gives."""

from fastreg_kernels.jit import jitable
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import LANES, bits, fma, lane, load, select, splat, store, total


@jitable
def inner(x: Floats, y: Floats) -> float:
    """Return x · y."""
    whole, left = len(x) // LANES * LANES, len(x) % LANES
    a = load(x, whole, left) * load(y, whole, left)
    b = c = d = splat(0.0)
    for j in range(0, whole, LANES):
        a, b, c, d = b, c, d, fma(load(x, j), load(y, j), a)
    return total((a + b) + (c + d))


@jitable
def add_multiple(x: Floats, factor: float, y: Floats) -> None:
    """x += factor · y."""
    whole, left = len(x) // LANES * LANES, len(x) % LANES
    for j in range(0, whole, LANES):
        store(x, j, fma(factor, load(y, j), load(x, j)))
    store(x, whole, fma(factor, load(y, whole, left), load(x, whole, left)), left)


@jitable
def set_multiple(x: Floats, factor: float, y: Floats) -> None:
    """x = factor · y."""
    whole, left = len(x) // LANES * LANES, len(x) % LANES
    for j in range(0, whole, LANES):
        store(x, j, factor * load(y, j))
    store(x, whole, factor * load(y, whole, left), left)


@jitable
def set_product(x: Floats, y: Floats, z: Floats) -> None:
    """x = y · z, entry by entry."""
    whole, left = len(x) // LANES * LANES, len(x) % LANES
    for j in range(0, whole, LANES):
        store(x, j, load(y, j) * load(z, j))
    store(x, whole, load(y, whole, left) * load(z, whole, left), left)


@jitable
def all_finite(values: Floats) -> bool:
    whole = len(values) // LANES * LANES
    a = b = c = splat(0.0)
    d = 0.0 * load(values, whole, len(values) - whole)
    for i in range(0, whole, LANES):
        a, b, c, d = b, c, d, fma(0.0, load(values, i), a)
    return total((a + b) + (c + d)) == 0.0


@jitable
def largest_at(x: Floats) -> int:
    """Return where the first entry of the greatest magnitude lies."""
    lanes, most = splat(0.0), 0.0
    for j in range(0, len(x), LANES):
        sizes = abs(load(x, j, len(x) - j))
        lanes = select(sizes > lanes, sizes, lanes)
    for k in range(LANES):
        most = max(most, lane(lanes, k))
    for j in range(0, len(x), LANES):
        if bits(abs(load(x, j, len(x) - j)) == most):
            for k in range(j, min(j + LANES, len(x))):
                if abs(x[k]) == most:
                    return k
    return 0
