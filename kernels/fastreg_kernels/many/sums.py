"""The sums of `LANES` members side by side. Every entry is a vector, with a member in each lane.

With Z = √w · ([X y] − origin), the sums have a row of `TALLY`s, the `ORIGIN`, the targets' `LINEAR`
sums Σ √w·z and `SQUARES` Σ z², and from `HEAD` on, d rows that hold the upper triangle of
Zₓᵀ [Z √w]. Solving takes further columns.
"""

from fastreg_kernels.jit import inline, kernel
from fastreg_kernels.many.lane_tile import DIAGONAL, SIDE, lane_tile, whole_tiles
from fastreg_kernels.scratch import Floats, stack_room, view
from fastreg_kernels.simd import (
    LANES,
    Vector,
    address,
    bits,
    fma,
    keep_rolled,
    load,
    select,
    splat,
    sqrt,
    store,
)

TALLY, ORIGIN, LINEAR, SQUARES, HEAD = range(5)

WEIGHT, COUNT, FLAW = range(3)
DEPTH = 3
"""The variance of the sums' relative rounding error, in roundings: n / 3 for n terms in turn."""

# A block of so many vectors stays in the first-level cache.
_BLOCK_VECTORS = 512
# Rows are shifted so many vectors at a time, with their weights in registers.
_RUN = 4


@inline
def sums_shape(d: int, t: int) -> tuple[int, int]:
    # An odd length spreads a column over the cache's sets.
    return HEAD + whole_tiles(d), ((2 * d + t + 2 * SIDE) | 1) * LANES


@inline
def lane_block_shape(d: int, t: int) -> tuple[int, int]:
    """Return the shape of a block, as in `screening`, for `add_block`. Its last vector is spare."""
    return d + t + 2, ((32 if 32 * (d + t) <= _BLOCK_VECTORS else 16) + 1) * LANES


@inline
def get(sums: Floats, i: int, j: int) -> Vector:
    keep_rolled()
    return load(sums, (i, j * LANES))


@inline
def put(sums: Floats, i: int, j: int, value: Vector) -> None:
    keep_rolled()
    store(sums, (i, j * LANES), value)


@inline
def larger(a: Vector, b: Vector) -> Vector:
    return select(a > b, a, b)


@inline
def place_origin(block: Floats, depth: int, sums: Floats) -> None:
    """Shift each lane that has no weight yet by its first row: a constant column becomes zero."""
    columns, empty = len(block) - 2, get(sums, TALLY, WEIGHT) == 0.0
    for r in range(depth):
        if not bits(empty):
            return
        first = empty & (get(block, columns, r) > 0.0)
        for j in range(columns if bits(first) else 0):
            put(sums, ORIGIN, j, select(first, get(block, j, r), get(sums, ORIGIN, j)))
        empty = empty & ~first


@inline
def _add_tallies(weight: Vector, count: Vector, sums: Floats) -> None:
    """Tally one more block."""
    put(sums, TALLY, WEIGHT, get(sums, TALLY, WEIGHT) + weight)
    put(sums, TALLY, COUNT, get(sums, TALLY, COUNT) + count)
    put(sums, TALLY, DEPTH, get(sums, TALLY, DEPTH) + 1.0 / 3.0)


@inline
def _tally(block: Floats, depth: int, weighted: bool, sums: Floats) -> None:
    """Add up the block's weights, and replace them by their roots."""
    row, weight, count = len(block) - 2, splat(0.0), splat(0.0)
    for r in range(depth):
        each = get(block, row, r)
        weight += each
        if weighted:
            count += select(each > 0.0, splat(1.0), 0.0)
            put(block, row, r, sqrt(each))
    _add_tallies(weight, count if weighted else weight, sums)


@inline
def _add_products(Z: Floats, d: int, depth: int, fresh: bool, sums: Floats) -> None:
    """Like `add_block`, for a block of [Z √w]."""
    columns = len(Z) - 2
    for j in range(d, columns):
        linear = squares = splat(0.0)
        for r in range(depth):
            z = get(Z, j, r)
            linear, squares = fma(z, get(Z, columns, r), linear), fma(z, z, squares)
        put(sums, LINEAR, j, linear if fresh else linear + get(sums, LINEAR, j))
        put(sums, SQUARES, j, squares if fresh else squares + get(sums, SQUARES, j))
    for i in range(0, d, SIDE):
        for j in range(i, columns + 1, SIDE):
            width = DIAGONAL if i == j else columns + 1 - j
            c = address(sums, (HEAD + i, j * LANES)), sums.strides[0]
            operands = address(Z, (i, 0)), address(Z, (j, 0)), 8 * LANES, Z.strides[0]
            lane_tile(width, c, operands, depth, 1.0, fresh)


@kernel
def add_block(block: Floats, d: int, depth: int, weighted: bool, fresh: bool, sums: Floats) -> None:
    """Add `depth` vectors of a block's rows to the sums, but for their flaws. It is overwritten.

    Unless `weighted`, each weight is 0 or 1. If `fresh`, all but the tallies start from zero.
    """
    columns = len(block) - 2
    _tally(block, depth, weighted, sums)
    roots = view(0.0, stack_room(_RUN * LANES), (_RUN, LANES))
    for first in range(0, depth, _RUN):
        for r in range(_RUN):
            put(roots, r, 0, get(block, columns, first + r))
        for j in range(columns):
            origin = get(sums, ORIGIN, j)
            for r in range(_RUN):
                root, value = get(roots, r, 0), get(block, j, first + r)
                put(block, j, first + r, select(root > 0.0, (value - origin) * root, 0.0))
    _add_products(block, d, depth, fresh, sums)
