"""The Gram routine for one or two features and several targets, which lie by rows.

Each target has so few products that packing it would cost more than they do. So a vector of
targets is read once, and multiplied by every feature while it is in a register.
"""

import numpy as np

from fastreg_kernels.gram.layout import (
    ORIGIN,
    SCALE,
    SUM_OF_WEIGHTS,
    SUMS,
    SUMS_OF_SQUARES,
    WEIGHT_SCALE,
    read_root_weights,
    read_shifted,
)
from fastreg_kernels.jit import inline, subroutine
from fastreg_kernels.matrix import FLOAT32, FLOAT64, Matrix, Rows, columns_between, rows_between
from fastreg_kernels.reading import BLOCK, read_vector
from fastreg_kernels.scratch import Floats, fill, stack_room, view
from fastreg_kernels.simd import LANES, bits, first_lanes, fma, load, prefetch, select, splat, store
from fastreg_kernels.strips import row_address
from fastreg_kernels.tile import CACHE_LINE
from fastreg_kernels.triangular import dot

MOST_FEATURES = 2

# Short rows are prefetched a block ahead, if that is no further than this, and long ones along.
_FARTHEST_BYTES, _ALONG_BYTES = 1 << 16, 3 * CACHE_LINE
# So many rows take turns, so that no sum waits for its last term.
_WAYS = 4
# Rows a multiple of this far apart compete for the few lines of one set of the cache.
_SET_BYTES, _SET_LINES = 4096, 8


@inline
def _sum_vector(y: Matrix, form: tuple, units: tuple, shares: Floats, totals: Floats) -> None:
    """Fill `totals` with the products of y's first vector with each row of `shares`, and itself.

    The `form` is (features, kind, whether it needs no weights or scales). These are constants, so
    that the small array becomes registers.
    """
    (d, kind, plain), (scale, origin) = form, units
    ways, at, step = _WAYS // d, row_address(y, 0), y.row_step
    running = view(0.0, stack_room(ways * (d + 2) * LANES), (ways, d + 2, LANES))
    for way in range(ways):
        for k in range(d + 2):
            store(running, (way, k, 0), splat(0.0))
    ahead = BLOCK * step if BLOCK * abs(step) <= _FARTHEST_BYTES else _ALONG_BYTES
    for first in range(0, y.n, ways):
        for way in range(ways):
            i = np.uint64(first + way)
            prefetch(at + ahead)
            value, root = read_vector(at, kind), 1.0 if plain else shares[d, i]
            z = value - origin if plain else fma(value, scale, -origin) * root
            at += step if plain or first + way + 1 < y.n else 0  # Further rows have no weight.
            for k in range(d + 2):
                other = splat(shares[k, i]) if k < d else splat(root) if k == d else z
                store(running, (way, k, 0), fma(z, other, load(running, (way, k, 0))))
    for k in range(d + 2):
        terms = load(running, (0, k, 0))
        for way in range(1, ways):
            terms += load(running, (way, k, 0))
        store(totals, (k, 0), terms)


@inline
def _sum_any_vector(
    d: int, weighted: bool, y: Matrix, units: tuple, shares: Floats, totals: Floats
) -> None:
    plain = not (weighted or y.n % _WAYS or bits(~(units[0] == 1.0)))
    if plain and y.kind == FLOAT64:
        _sum_vector(y, (d, FLOAT64, True), units, shares, totals)
    elif plain and y.kind == FLOAT32:
        _sum_vector(y, (d, FLOAT32, True), units, shares, totals)
    else:
        _sum_vector(y, (d, y.kind, False), units, shares, totals)


@inline
def _add_targets(rows: Rows, shares: Floats, frame: Floats, sums: Floats) -> None:
    """Add a block of rows, whose `shares` are the z of each feature and then √w."""
    totals = view(0.0, stack_room((MOST_FEATURES + 2) * LANES), (MOST_FEATURES + 2, LANES))
    d, y, weighted = rows.X.d, rows.y, rows.w.d > 0
    for k in range(0, y.d, LANES):
        first = min(k, y.d - LANES)  # The last vector is whole too, and may repeat some targets.
        some, j = columns_between(y, first, y.d), d + first
        units = load(frame, (SCALE, j)), load(frame, (ORIGIN, j))
        if d == 1:
            _sum_any_vector(1, weighted, some, units, shares, totals)
        else:
            _sum_any_vector(MOST_FEATURES, weighted, some, units, shares, totals)
        for part in range(d + 2):
            row = part if part < d else len(sums) + (SUMS if part == d else SUMS_OF_SQUARES)
            terms = select(first_lanes(k - first), 0.0, load(totals, (part, 0)))
            store(sums, (row, j), load(sums, (row, j)) + terms)


@subroutine
def add_by_targets(rows: Rows, frame: Floats, sums: Floats) -> None:
    """Fill the `sums`, which must be zero, for at least `LANES` targets."""
    shares = view(0.0, stack_room((MOST_FEATURES + 1) * BLOCK), (MOST_FEATURES + 1, BLOCK))
    (n, d), weight = (rows.X.n, rows.X.d), 0.0
    height = BLOCK if rows.y.row_step % _SET_BYTES else _SET_LINES
    for start in range(0, n, height):
        count = min(height, n - start)
        if count < height:
            fill(shares, 0.0)
        if rows.w.d or start == 0 or count < height:  # Otherwise the ones are still there.
            weight = read_root_weights(rows.w, start, count, frame[WEIGHT_SCALE], shares[d])
        sums[SUM_OF_WEIGHTS, 0] += weight
        for j in range(d):
            read_shifted(rows, start, j, shares[d][:count], frame, shares[j], sums)
            for i in range(j):
                sums[i, j] += dot(shares[i], shares[j], count)
            sums[j, j] = sums[SUMS_OF_SQUARES, j]
        _add_targets(rows_between(rows, start, start + count), shares, frame, sums)
