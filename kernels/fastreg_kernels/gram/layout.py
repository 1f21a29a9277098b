"""What the Gram routine takes and gives.

A `frame` is (3, d + t) or taller: the rows `ORIGIN` and `SCALE`, and the weights' scale at
`WEIGHT_SCALE`. The `sums` are (padded(d) + 3, pitch(d + t)): the cross-products, then the rows
`SUMS` (Σ √w·z), `SUMS_OF_SQUARES` (Σ z²), and `SUM_OF_WEIGHTS`, which starts with Σ w.
`column_sums` takes sums with one row before those three: the products with the first target.
"""

from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.matrix import Matrix, Rows, place_of
from fastreg_kernels.reading import read_column
from fastreg_kernels.scratch import Floats, padded
from fastreg_kernels.simd import LANES, first_lanes, fma, load, select, splat, sqrt, store, total

ORIGIN, SCALE, WEIGHT_SCALE = 0, 1, (2, 0)
SUMS, SUMS_OF_SQUARES, SUM_OF_WEIGHTS = -3, -2, -1


@inline
def pitch(columns: int) -> int:
    """Return a row length of an odd number of vectors if long, to spread it over the cache."""
    return padded(columns) | (LANES if columns > 32 else 0)


@inline
def sums_shape(products: int, columns: int) -> tuple[int, int]:
    """Return the shape of the sums of d + t `columns`, for d `products` or none."""
    return max(padded(products), 1) + 3, pitch(columns)


@jitable
def gram_nanoseconds(d: int, t: int) -> float:
    """Return the rough cost of one row."""
    return min(0.1 * (d + t) ** 2, 1.2 + (d + t) * (0.23 + 0.007 * d))


@jitable
def read_root_weights(w: Matrix, start: int, count: int, scale: float, roots: Floats) -> float:
    """roots[:count] = √(scale · w[start:]), then zeros to a whole vector. Return Σ scale · w."""
    if w.d:
        read_column(w, 0, start, count, roots)
    weight = splat(0.0)
    for i in range(0, count, LANES):
        each = scale * (load(roots, i) if w.d else select(first_lanes(count - i), splat(1.0), 0.0))
        weight += each
        store(roots, i, sqrt(each) if w.d else each)
    return total(weight)


@jitable
def read_shifted(
    rows: Rows, start: int, j: int, roots: Floats, frame: Floats, values: Floats, sums: Floats
) -> None:
    """Fill `values` with the z of column j of [X y], and add its sums."""
    scale, origin, count = frame[SCALE, j], frame[ORIGIN, j], len(roots)
    M, k = place_of(rows, j)
    read_column(M, k, start, count, values)
    linear = squares = splat(0.0)
    for i in range(0, count, LANES):
        root = load(roots, i, count - i)
        z = fma(load(values, i), scale, -origin) * root
        store(values, i, z)
        linear, squares = fma(z, root, linear), fma(z, z, squares)
    sums[SUMS, j] += total(linear)
    sums[SUMS_OF_SQUARES, j] += total(squares)
