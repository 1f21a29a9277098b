"""The Gram routine for few features and many targets, which lie by rows.

Each target has so few products that packing it would cost as much as they do. So a patch of y is
read once, and multiplied by every feature while it is in registers.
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
from fastreg_kernels.matrix import FLOAT32, FLOAT64, Matrix, Rows, between, columns_between
from fastreg_kernels.reading import BLOCK, read_vector
from fastreg_kernels.scratch import LINE, Floats, fill, stack_room, view
from fastreg_kernels.simd import (
    LANES,
    address,
    bits,
    first_lanes,
    fma,
    keep_rolled,
    load,
    prefetch,
    select,
    splat,
    store,
)
from fastreg_kernels.triangular import dot

MOST_FEATURES = 32

# A patch has so many rows of so many vectors, which fill half of the registers.
_ROWS, _VECTORS = 4, 2
_WIDTH = _VECTORS * LANES
# The totals of a strip of targets take so many values, and stay in the first-level cache.
_TOTALS = 2048
# A line more than a block spreads the features over the cache's sets.
_PITCH = BLOCK + LINE
# About what memory delivers while one request is under way.
_AHEAD_BYTES = 4096


@inline
def _add_patch(patch: Floats, shares: int, d: int, plain: bool, totals: Floats) -> None:
    """Add the patch's sums and squares, and its products with the `shares` at that address."""
    roots = view(0.0, shares + 8 * _PITCH * d, (_ROWS,))
    for v in range(_VECTORS):
        linear, squares = load(totals, (0, v, 0)), load(totals, (1, v, 0))
        for i in range(_ROWS):
            z = load(patch, (i, v, 0))
            linear, squares = linear + z if plain else fma(z, roots[i], linear), fma(z, z, squares)
        store(totals, (0, v, 0), linear)
        store(totals, (1, v, 0), squares)
    for j in range(d):
        keep_rolled()
        factors = view(0.0, shares + 8 * _PITCH * j, (_ROWS,))
        for v in range(_VECTORS):
            terms = load(totals, (2 + j, v, 0))
            for i in range(_ROWS):
                terms = fma(load(patch, (i, v, 0)), factors[i], terms)
            store(totals, (2 + j, v, 0), terms)


@inline
def _sum_strip(y: Matrix, form: tuple, units: tuple, shares: Floats, totals: Floats) -> None:
    """Add up a strip, whose last vectors may repeat some targets.

    The `form` is (kind, whether it needs no weights or scales): constants, which spare choices.
    """
    patch = view(0.0, stack_room(_ROWS * _WIDTH), (_ROWS, _VECTORS, LANES))
    (kind, plain), (scales, origins), step = form, units, y.row_step
    size, d = 4 if kind == FLOAT32 else 8, len(shares) - 1
    ahead = max(_ROWS, _AHEAD_BYTES // (y.d * size)) * step
    for top in range(0, y.n, _ROWS):
        corner, roots = y.address + (y.first + top) * step, shares[d][top:]
        for k in range(len(totals)):
            for v in range(_VECTORS):
                j = min(k * _WIDTH + v * LANES, y.d - LANES)
                at, origin = corner + j * size, load(origins, j)
                for i in range(_ROWS):
                    if v * LANES % LINE == 0:
                        prefetch(at + ahead)
                    x = read_vector(at, kind)
                    z = x - origin if plain else fma(x, load(scales, j), -origin) * roots[i]
                    store(patch, (i, v, 0), z)
                    at += step if plain or top + i + 1 < y.n else 0  # Further rows have no weight.
            _add_patch(patch, address(shares, (0, top)), d, plain, totals[np.uint64(k)])


@inline
def _add_strip(y: Matrix, plain: bool, units: tuple, shares: Floats, totals: Floats) -> None:
    fill(totals, 0.0)
    if plain and y.kind == FLOAT64:
        _sum_strip(y, (FLOAT64, True), units, shares, totals)
    elif plain and y.kind == FLOAT32:
        _sum_strip(y, (FLOAT32, True), units, shares, totals)
    else:
        _sum_strip(y, (y.kind, False), units, shares, totals)


@inline
def _add_targets(y: Matrix, plain: bool, shares: Floats, frame: Floats, sums: Floats) -> None:
    """Add a block of rows, whose `shares` are the z of each feature and then √w."""
    room, d = stack_room(_TOTALS), len(shares) - 1
    width = _TOTALS // (d + 2) // _WIDTH * _WIDTH
    for start in range(0, y.d, width):
        first, stop = min(start, y.d - LANES), min(start + width, y.d)
        totals = view(0.0, room, ((stop - first + _WIDTH - 1) // _WIDTH, d + 2, _VECTORS, LANES))
        units = frame[SCALE][d + first :], frame[ORIGIN][d + first :]
        _add_strip(columns_between(y, first, stop), plain, units, shares, totals)
        for k in range(first, stop, LANES):
            j, (patch, v) = min(k, stop - LANES), divmod((k - first) // LANES, _VECTORS)
            repeated = first_lanes(max(k, start) - j)
            for part in range(d + 2):
                row = part - 2 if part >= 2 else len(sums) + (SUMS, SUMS_OF_SQUARES)[part]
                terms = select(repeated, 0.0, load(totals, (patch, part, v, 0)))
                store(sums, (row, d + j), load(sums, (row, d + j)) + terms)


@subroutine
def add_by_targets(rows: Rows, frame: Floats, sums: Floats) -> None:
    """Fill the `sums`, which must be zero, for at least `LANES` targets."""
    (X, y, w), weight = rows, 0.0
    shares = view(0.0, stack_room((MOST_FEATURES + 1) * _PITCH), (X.d + 1, _PITCH))
    plain = not w.d
    for k in range(0, y.d, LANES):
        plain &= not bits(~(load(frame, (SCALE, X.d + min(k, y.d - LANES))) == 1.0))
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        if count < BLOCK:
            fill(shares, 0.0)
        if w.d or start == 0 or count < BLOCK:  # Otherwise the ones are still there.
            weight = read_root_weights(w, start, count, frame[WEIGHT_SCALE], shares[X.d])
        sums[SUM_OF_WEIGHTS, 0] += weight
        for j in range(X.d):
            read_shifted(rows, start, j, shares[X.d][:count], frame, shares[j], sums)
            for i in range(j):
                sums[i, j] += dot(shares[i], shares[j], count)
            sums[j, j] = sums[SUMS_OF_SQUARES, j]
        some = between(y, start, start + count)
        _add_targets(some, plain and count % _ROWS == 0, shares, frame, sums)
