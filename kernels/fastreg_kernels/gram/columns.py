"""The Gram routine for few columns: vectors run down a column, and tiles take dot products.

No lane is then spent on padding or on the lower triangle, and contiguous columns need no transpose.
"""

from typing import NamedTuple

from fastreg_kernels.gram.layout import (
    ORIGIN,
    SCALE,
    SUM_OF_WEIGHTS,
    SUMS,
    SUMS_OF_SQUARES,
    WEIGHT_SCALE,
    read_root_weights,
)
from fastreg_kernels.jit import inline, sizing, subroutine
from fastreg_kernels.matrix import FLOAT32, FLOAT64, Rows, place_of
from fastreg_kernels.reading import BLOCK, column, is_dense, read_block, read_column, read_vector
from fastreg_kernels.scratch import (
    LINE,
    Floats,
    Integers,
    carve,
    fill,
    padded,
    space,
    stack_room,
    view,
)
from fastreg_kernels.simd import LANES, Vector, address, fma, load, prefetch, splat, store, total
from fastreg_kernels.tile import DOT_COLUMNS, add_dots, whole_dots

# Values in a block, which stays in the first-level cache. Longer columns spread the cost of a tile.
_BLOCK_VALUES = 16 * BLOCK
_AHEAD_BYTES = 2048
# What a column keeps in registers beside its `ORIGIN` and `SCALE`.
_VALUE = 2
# Stands for the kind of a group that has weights, scales or mixed kinds, or ends the rows unevenly.
_NOT_PLAIN = -1


@inline
def _block_shape(n: int, columns: int) -> tuple[int, int]:
    """Return the columns, in whole tiles, and their length. A spare line spreads them in cache."""
    width = whole_dots(columns)
    return width, min(space(n), max(1, _BLOCK_VALUES // (width * BLOCK)) * BLOCK) + LINE


@inline
def _locate(rows: Rows, start: int, count: int, Z: Floats, runs: Integers) -> None:
    """Set the address, step and kind of each column's next values, read into Z if they must be."""
    for j in range(len(runs)):
        M, k = place_of(rows, j)
        (at, step, kind), run = column(M, k), (address(Z, (j, 0)), 8, FLOAT64)
        if is_dense(kind, step) and count % LANES == 0 and not M.order:
            run = at + step * (M.first + start), step, kind
        elif not is_dense(M.kind, M.column_step):
            read_column(M, k, start, count, Z[j])
        elif k == 0:
            read_block(M, start, count, Z[j:])
        runs[j, 0], runs[j, 1], runs[j, 2] = run


class _Block(NamedTuple):
    runs: Integers
    roots: Floats
    frame: Floats
    Z: Floats
    products: Floats
    """Those of each pair of columns, and in the last row each column's sum."""


@inline
def _add_term(running: Floats, a: int, b: int, z: Vector, other: Vector) -> None:
    store(running, (a, b, 0), fma(z, other, load(running, (a, b, 0))))


@inline
def _add_vectors(run: Integers, plain: int, root: Vector, own: Floats, running: Floats) -> None:
    """Take the next vector of each of a group's columns, and add their products and their sums."""
    for a in range(len(own)):
        origin = load(own, (a, ORIGIN, 0))
        if plain == _NOT_PLAIN:
            z = fma(read_vector(run[a, 0], run[a, 2]), load(own, (a, SCALE, 0)), -origin) * root
        else:
            z = read_vector(run[a, 0], plain) - origin
        run[a, 0] += LANES * (run[a, 1] if plain == _NOT_PLAIN else 4 if plain == FLOAT32 else 8)
        store(own, (a, _VALUE, 0), z)
        _add_term(running, a, len(own), z, root)
        for b in range(a + 1):
            _add_term(running, a, b, z, load(own, (b, _VALUE, 0)))


@inline
def _add_group(first: int, width: int, plain: int, block: _Block) -> None:
    """Fill `width` columns of Z from `first` on, and add their own products and their sums.

    The width and the `plain` kind are constants, so that the small arrays become registers.
    """
    runs, roots, frame, Z, products = block
    ways = 2 if width <= 2 and plain != _NOT_PLAIN else 1  # So few sums would wait for each other.
    shape = ways, width, width + 1, LANES
    running = view(0.0, stack_room(ways * width * (width + 1) * LANES), shape)
    own = view(0.0, stack_room(width * 3 * LANES), (width, 3, LANES))
    run = view(0, stack_room(width * 3), (width, 3))
    for a in range(width):
        run[a, 0], run[a, 1], run[a, 2] = runs[first + a, 0], runs[first + a, 1], runs[first + a, 2]
        store(own, (a, SCALE, 0), splat(frame[SCALE, first + a]))
        store(own, (a, ORIGIN, 0), splat(frame[ORIGIN, first + a]))
        for b in range(width + 1):
            store(running, (0, a, b, 0), splat(0.0))
            store(running, (ways - 1, a, b, 0), splat(0.0))
    for i in range(0, len(roots), ways * LANES):
        for a in range(width):
            prefetch(run[a, 0] + _AHEAD_BYTES)
        for way in range(ways):
            root = load(roots, i) if plain == _NOT_PLAIN else splat(1.0)
            _add_vectors(run, plain, root, own, running[way])
            if len(Z) > DOT_COLUMNS:
                for a in range(width):
                    store(Z, (first + a, i + way * LANES), load(own, (a, _VALUE, 0)))
    for way in range(ways):
        for a in range(width):
            products[-1, first + a] += total(load(running, (way, a, width, 0)))
            for b in range(a + 1):
                products[first + b, first + a] += total(load(running, (way, a, b, 0)))


@inline
def _add_next_group(first: int, plain: int, block: _Block) -> None:
    left = len(block.runs) - first
    if left >= DOT_COLUMNS:
        _add_group(first, DOT_COLUMNS, plain, block)
    elif left == 1:
        _add_group(first, 1, plain, block)
    elif left == 2:
        _add_group(first, 2, plain, block)
    else:
        _add_group(first, 3, plain, block)


@inline
def _plain_kind(first: int, block: _Block) -> int:
    """Return the kind that a group's columns share, if they need no scales."""
    kind = block.runs[first, 2]
    for j in range(first, min(first + DOT_COLUMNS, len(block.runs))):
        if block.runs[j, 2] != kind or block.frame[SCALE, j] != 1.0:
            return _NOT_PLAIN
    return kind


@subroutine
def add_by_columns(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    """Fill the `sums`, which must be zero."""
    X, y, w = rows
    columns = X.d + y.d
    width, length = _block_shape(X.n, columns)
    runs = view(0, stack_room(3 * columns), (columns, 3))
    Z, scratch = carve(scratch, (width, length))
    roots, scratch = carve(scratch, (length,))
    products, scratch = carve(scratch, (width + 1, width))
    fill(Z[columns:], 0.0)
    fill(products, 0.0)
    height, weight = max(LINE, length - LINE), 0.0
    for start in range(0, X.n, height):
        count = min(height, X.n - start)
        if w.d or start == 0 or count < height:  # Otherwise the ones are still there.
            weight = read_root_weights(w, start, count, frame[WEIGHT_SCALE], roots)
        sums[SUM_OF_WEIGHTS, 0] += weight
        _locate(rows, start, count, Z, runs)
        block = _Block(runs, roots[: padded(count)], frame, Z, products)
        for j in range(0, columns, DOT_COLUMNS):
            plain = _NOT_PLAIN if w.d or count % (2 * LANES) else _plain_kind(j, block)
            if plain == FLOAT64:
                _add_next_group(j, FLOAT64, block)
            elif plain == FLOAT32:
                _add_next_group(j, FLOAT32, block)
            else:
                _add_next_group(j, _NOT_PLAIN, block)
        add_dots(Z, X.d, DOT_COLUMNS, count, products)
    for j in range(columns):
        sums[SUMS, j], sums[SUMS_OF_SQUARES, j] = products[-1, j], products[j, j]
        for i in range(min(j + 1, X.d)):
            sums[i, j] = products[i, j]


@sizing
def columns_space(n: int, columns: int) -> int:
    width, length = _block_shape(n, columns)
    return (width + 1) * length + space((width + 1) * width)
