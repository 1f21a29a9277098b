"""The Gram routine for few features and many targets.

Each target has so few products that packing it would cost as much as they do. So a patch of y is
read once, and multiplied by every feature while it is in registers. Its vectors run the way that y
lies: across the targets, or down their rows.

The `shares` of a block are the z of each feature, and then √w. A patch's `totals` are its sums, its
squares, and its products with each feature.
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
from fastreg_kernels.reading import BLOCK, column, dense_run, is_dense, read_vector
from fastreg_kernels.scratch import LINE, Floats, fill, stack_room, view
from fastreg_kernels.simd import (
    LANES,
    Vector,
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
    total,
)
from fastreg_kernels.strips import has_dense_rows
from fastreg_kernels.triangular import dot

MOST_FEATURES, FEWEST_TARGETS = 32, 2 * LANES

# A patch adds so many terms to each of so many vectors, and so fills half of the registers.
_TERMS, _VECTORS = 4, 2
_WIDTH, _DEPTH = _VECTORS * LANES, _TERMS * LANES
# The totals of a strip of targets take so many values, and stay in the first-level cache.
_TOTALS = 2048
# A line more than a block spreads the features over the cache's sets.
_SHARES = (MOST_FEATURES + 1) * (BLOCK + LINE)
# Down columns, a block may be this long, since each lane sums only its own share of it.
_LONGEST = 4 * BLOCK
# About what memory delivers while one request is under way.
_AHEAD_BYTES = 4096


@inline
def _share(at: int, i: int, down: bool) -> Vector:
    """Return the factor of a patch's term i, from the shares that start at that address."""
    values = view(0.0, at, (_DEPTH,))
    return load(values, i * LANES) if down else splat(values[i])


@inline
def _add_patch(patch: Floats, form: tuple, shares: Floats, top: int, totals: Floats) -> None:
    """Add a patch from row `top` on. Its `form` is whether it runs down, and has no weights."""
    (down, plain), d, at = form, len(shares) - 1, address(shares, (0, top))
    for v in range(_VECTORS):
        linear, squares = load(totals, (0, v, 0)), load(totals, (1, v, 0))
        for i in range(_TERMS):
            z, root = load(patch, (i, v, 0)), _share(at + d * shares.strides[0], i, down)
            linear, squares = linear + z if plain else fma(z, root, linear), fma(z, z, squares)
        store(totals, (0, v, 0), linear)
        store(totals, (1, v, 0), squares)
    for j in range(d):
        keep_rolled()
        first, second = load(totals, (2 + j, 0, 0)), load(totals, (2 + j, 1, 0))
        for i in range(_TERMS):
            factor = _share(at + j * shares.strides[0], i, down)
            first = fma(load(patch, (i, 0, 0)), factor, first)
            second = fma(load(patch, (i, 1, 0)), factor, second)
        store(totals, (2 + j, 0, 0), first)
        store(totals, (2 + j, 1, 0), second)


@inline
def _row_of(part: int, sums: Floats) -> int:
    """Return the row of the sums to which a part of the totals belongs."""
    return part - 2 if part >= 2 else len(sums) + (SUMS_OF_SQUARES if part else SUMS)


@inline
def _sum_strip(y: Matrix, form: tuple, units: tuple, shares: Floats, totals: Floats) -> None:
    """Add up a strip, whose last vectors may repeat some targets.

    The `form` is (kind, whether it needs no weights or scales): constants, which spare choices.
    """
    patch = view(0.0, stack_room(_TERMS * _WIDTH), (_TERMS, _VECTORS, LANES))
    (kind, plain), (scales, origins), step = form, units, y.row_step
    size, d = 4 if kind == FLOAT32 else 8, len(shares) - 1
    ahead = max(_TERMS, _AHEAD_BYTES // (y.d * size)) * step
    for top in range(0, y.n, _TERMS):
        corner, roots = y.address + (y.first + top) * step, shares[d][top:]
        for k in range(len(totals)):
            for v in range(_VECTORS):
                j = min(k * _WIDTH + v * LANES, y.d - LANES)
                at, origin = corner + j * size, load(origins, j)
                for i in range(_TERMS):
                    if v * LANES % LINE == 0:
                        prefetch(at + ahead)
                    x = read_vector(at, kind)
                    z = x - origin if plain else fma(x, load(scales, j), -origin) * roots[i]
                    store(patch, (i, v, 0), z)
                    at += step if plain or top + i + 1 < y.n else 0  # Further rows have no weight.
            _add_patch(patch, (False, plain), shares, top, totals[np.uint64(k)])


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
def _add_across(y: Matrix, plain: bool, shares: Floats, frame: Floats, sums: Floats) -> None:
    """Add a block of dense rows."""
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
                at, terms = (_row_of(part, sums), d + j), load(totals, (patch, part, v, 0))
                store(sums, at, load(sums, at) + select(repeated, 0.0, terms))


@inline
def _sum_down(runs: tuple, span: tuple, plain: bool, units: tuple, arrays: tuple) -> None:
    """Add a span of two `dense_run`s. If `plain`, a constant, it is whole patches of float64."""
    patch = view(0.0, stack_room(_TERMS * _WIDTH), (_TERMS, _VECTORS, LANES))
    (shares, totals), (start, stop, ahead) = arrays, span
    for top in range(start, stop, _DEPTH):
        for v in range(_VECTORS):
            (at, step, kind), (scale, origin) = runs[v], units[v]
            for i in range(_TERMS):
                row = top + i * LANES
                if i * LANES % LINE == 0:
                    prefetch(ahead[v] + row * (8 if plain else step))
                if plain:
                    z = read_vector(at + 8 * row, FLOAT64) - origin
                else:
                    x = read_vector(at + row * step, kind, stop - row)
                    z = fma(x, scale, -origin) * load(shares, (len(shares) - 1, row))
                store(patch, (i, v, 0), z)
        _add_patch(patch, (True, plain), shares, top, totals)


@inline
def _later(y: Matrix, k: int) -> int:
    """Return what to prefetch in place of target k: a later one, if it lies in one run."""
    at, step, kind = column(y, min(k + _VECTORS * (1 + BLOCK // y.n), y.d - 1))
    return at + y.first * step if is_dense(kind, step) else at


@inline
def _add_down(y: Matrix, plain: bool, shares: Floats, frame: Floats, sums: Floats) -> None:
    """Add a block of rows, two targets at a time. A last one stands in for its missing twin."""
    spare, d = view(0.0, stack_room(_VECTORS * _LONGEST), (_VECTORS, _LONGEST)), len(shares) - 1
    totals = view(0.0, stack_room((MOST_FEATURES + 2) * _WIDTH), (d + 2, _VECTORS, LANES))
    fill(totals, 0.0)
    for k in range(0, y.d, _VECTORS):
        twin = min(k + 1, y.d - 1)
        runs = dense_run(y, k, 0, y.n, spare[0]), dense_run(y, twin, 0, y.n, spare[1])
        units = (
            (frame[SCALE, d + k], frame[ORIGIN, d + k]),
            (frame[SCALE, d + twin], frame[ORIGIN, d + twin]),
        )
        whole = y.n // _DEPTH * _DEPTH if plain and runs[0][2] == runs[1][2] == FLOAT64 else 0
        ahead = _later(y, k), _later(y, twin)
        _sum_down(runs, (0, whole, ahead), True, units, (shares, totals))
        _sum_down(runs, (whole, y.n, ahead), False, units, (shares, totals))
        for part in range(d + 2):
            keep_rolled()
            row = sums[_row_of(part, sums)]
            for v in range(_VECTORS):
                if k + v < y.d:
                    row[np.uint64(d + k + v)] += total(load(totals, (part, v, 0)))
                store(totals, (part, v, 0), splat(0.0))


@subroutine
def add_by_targets(rows: Rows, frame: Floats, sums: Floats) -> None:
    """Fill the `sums`, which must be zero, for at least `FEWEST_TARGETS`, in no `order`."""
    room, (X, y, w), weight = stack_room(_SHARES), rows, 0.0
    across = has_dense_rows(y)
    height = BLOCK if across else min(_LONGEST, (_SHARES // (X.d + 1) - LINE) // BLOCK * BLOCK)
    shares, plain = view(0.0, room, (X.d + 1, height + LINE)), not w.d
    for k in range(0, y.d, LANES):
        plain &= not bits(~(load(frame, (SCALE, X.d + min(k, y.d - LANES))) == 1.0))
    for start in range(0, X.n, height):
        count = min(height, X.n - start)
        if count < height:
            fill(shares, 0.0)
        if w.d or start == 0 or count < height:  # Otherwise the ones are still there.
            weight = read_root_weights(w, start, count, frame[WEIGHT_SCALE], shares[X.d])
        sums[SUM_OF_WEIGHTS, 0] += weight
        for j in range(X.d):
            read_shifted(rows, start, j, shares[X.d][:count], frame, shares[j], sums)
            for i in range(j):
                sums[i, j] += dot(shares[i], shares[j], count)
            sums[j, j] = sums[SUMS_OF_SQUARES, j]
        some = between(y, start, start + count)
        if across:
            _add_across(some, plain and count % _TERMS == 0, shares, frame, sums)
        else:
            _add_down(some, plain, shares, frame, sums)
