"""The sums of members of few features and one target, which are read where they lie.

Rows that are stored whole fill vectors, so nothing is transposed but the sums. Tiles multiply a
row's `slivers` by each other. A lone feature is read like the target.
"""

from typing import Any

import numpy as np

from fastreg_kernels.jit import inline
from fastreg_kernels.many.alone import fetch_ordered
from fastreg_kernels.many.members import SLOT, START, STOP, Source, member_rows
from fastreg_kernels.many.slivers import (
    KEPT,
    LATER,
    PARTS,
    SLIVERS,
    TARGET,
    TURNS,
    WEIGHTS,
    X_ORIGIN,
    add_row,
    add_target,
    add_terms,
    clear_parts,
    keep_parts,
    place_totals,
)
from fastreg_kernels.many.sums import (
    DEPTH,
    ORIGIN,
    TALLY,
)
from fastreg_kernels.matrix import FLOAT32, FLOAT64, INT64, Matrix, Rows, between
from fastreg_kernels.reading import BLOCK, cell, dense_run, read_some, read_vector
from fastreg_kernels.scratch import Floats, Integers, fill, padded, stack_room, view
from fastreg_kernels.simd import (
    LANES,
    Vector,
    address,
    first_lanes,
    keep_rolled,
    load,
    prefetch,
    select,
    splat,
    store,
)
from fastreg_kernels.strips import has_dense_rows, row_address
from fastreg_kernels.tile import VECTOR_BYTES, tile

# About what memory delivers while one request is under way.
_AHEAD_BYTES = 4096
# Rows summed in turn: with a row in each vector, and in each lane.
_RUN, _LINE_RUN = BLOCK, LANES * BLOCK


@inline
def _fetch(at: int) -> None:
    keep_rolled()
    prefetch(at)


@inline
def _read(at: int, kind: int, count: int) -> Vector:
    _fetch(at + _AHEAD_BYTES)
    return read_vector(at, kind) if count >= LANES else read_vector(at, kind, count)


@inline
def _read_sliver(X: Matrix, i: int, u: int) -> Vector:
    at = row_address(X, i) + u * LANES * X.column_step
    _fetch(at + _AHEAD_BYTES)
    return read_some(at, X.kind, X.column_step, X.d - u * LANES)


@inline
def _next(run: tuple[int, int, int], i: int, count: int) -> Vector:
    """Return a vector of a `dense_run`'s values from number i on, with zeros from `count` on."""
    return _read(run[0] + i * run[1], run[2], count - i)


@inline
def _add_plain_line(
    x: int, y: int, kinds: tuple[int, int], count: int, origin: Any, parts: Floats
) -> int:
    """Add the whole vectors of a lone feature and target at those addresses. Return their rows."""
    size = 4 if kinds[0] == FLOAT32 else 8
    for i in range(count // LANES):
        z = _read(y + i * LANES * size, kinds[1], LANES) - origin[1]
        add_target(z, splat(1.0), parts)
        add_row(_read(x + i * LANES * size, kinds[0], LANES) - origin[0], 1.0, z, 1, parts)
    return count // LANES * LANES


@inline
def _add_columns(
    runs: Any, rows: tuple[int, int], origin: Any, block: Floats, parts: Floats
) -> None:
    """Add runs of (a lone feature, the target, weights), of which those at address 0 are absent.

    Without the first, fill the block with z and the weights: zeros where the target is missing.
    """
    done, count = rows
    for i in range(done, count, LANES):
        y = _next(runs[1], i, count)
        present = (y == y) & first_lanes(count - i)
        z, weight = select(present, y - origin[1], 0.0), select(present, splat(1.0), 0.0)
        if runs[2][0]:
            weight = select(present, _next(runs[2], i, count), 0.0)
            add_terms(parts, KEPT, select(weight > 0.0, splat(1.0), 0.0))
        add_target(z, weight, parts)
        if runs[0][0]:
            add_row(_next(runs[0], i, count) - origin[0], weight, z, 1, parts)
        else:
            store(block, (0, i), z)
            store(block, (1, i), weight)


@inline
def _add_target_run(
    rows: Rows, run: tuple[int, int], origin: Any, block: Floats, parts: Floats
) -> None:
    """Add a (start, count) run of the target, and of a lone feature; see `_add_columns`."""
    (X, y, w), (start, count), none = rows, run, (0, 0, 0)
    xs = dense_run(X, 0, start, count, block[2]) if X.d == 1 else none
    ys = dense_run(y, 0, start, count, block[0])
    ws = dense_run(w, 0, start, count, block[1]) if w.d else none
    # With constant kinds, the loops have no branch.
    kinds, done = (xs[2] if xs[0] and not w.d else -1, ys[2]), 0
    if kinds == (FLOAT64, FLOAT64):
        done = _add_plain_line(xs[0], ys[0], (FLOAT64, FLOAT64), count, origin, parts)
    elif kinds == (INT64, FLOAT64):
        done = _add_plain_line(xs[0], ys[0], (INT64, FLOAT64), count, origin, parts)
    elif kinds == (FLOAT32, FLOAT32):
        done = _add_plain_line(xs[0], ys[0], (FLOAT32, FLOAT32), count, origin, parts)
    _add_columns((xs, ys, ws), (done, count), origin, block, parts)
    if not w.d:
        store(parts, (KEPT, 0), load(parts, (WEIGHTS, 0)))


@inline
def _pack_row(z: Vector, i: int, block: Floats, sliver: Floats, parts: Floats) -> None:
    """Add row i of a sliver, and keep its w·z and its z for the tiles."""
    weight, target = block[1, np.uint64(i)], block[0, np.uint64(i)]
    if SLIVERS > 1:
        store(sliver, (0, i, 0), z * weight)
        store(sliver, (1, i, 0), z)
    add_row(z, weight, target, TURNS, parts)


@inline
def _pack_dense_rows(X: Matrix, kind: int, u: int, origin: Vector, arrays: tuple) -> None:
    # Each sliver's pass prefetches its share of later rows, so that memory is never idle.
    at, pace = row_address(X, 0), X.row_step * LANES // padded(X.d)
    ahead = at + max(_AHEAD_BYTES, X.n * X.row_step) + u * X.n * pace
    for i in range(X.n):
        _fetch(ahead + i * pace)
        x = read_vector(at + i * X.row_step + u * LANES * X.column_step, kind, X.d - u * LANES)
        _pack_row(x - origin, i, *arrays)


@inline
def _pack_sliver(X: Matrix, u: int, origin: Vector, arrays: tuple) -> None:
    """Add sliver u of a run of rows. The `arrays` are those of `_pack_row`."""
    if X.order or not has_dense_rows(X) or X.kind == INT64:
        for i in range(X.n):
            _pack_row(_read_sliver(X, i, u) - origin, i, *arrays)
    elif X.kind == FLOAT64:  # A constant kind takes the choice out of the loop.
        _pack_dense_rows(X, FLOAT64, u, origin, arrays)
    else:
        _pack_dense_rows(X, FLOAT32, u, origin, arrays)


@inline
def _sum_member(whole: Rows, rows: Rows, block: Floats, panel: Floats, totals: Floats) -> float:
    """Fill the parts of each of the member's slivers, about its first row. Return y's origin."""
    parts, X = view(0.0, stack_room(X_ORIGIN * LANES), (X_ORIGIN, LANES)), rows.X
    slivers, most = padded(X.d) // LANES, _RUN if X.d > 1 else _LINE_RUN
    for u in range(slivers):
        first = _read_sliver(X, 0, u) if X.d > 1 else splat(cell(X, 0, 0))
        store(totals, (u, X_ORIGIN, 0), first)
        clear_parts(totals[u], LATER, PARTS if u < slivers - 1 else LATER)
    origin = load(totals, (0, X_ORIGIN, 0)), cell(rows.y, 0, 0)
    for start in range(0, X.n, most):
        count = min(most, X.n - start)
        if X.order:
            fetch_ordered(whole, X.first + start + count, X.first + start + 2 * count)
        clear_parts(parts, 0, X_ORIGIN)
        _add_target_run(rows, (start, count), origin, block, parts)
        keep_parts(parts, TARGET, X_ORIGIN, start == 0, totals[0])
        for u in range(slivers):
            if X.d > 1:
                some, first = between(X, start, start + count), load(totals, (u, X_ORIGIN, 0))
                clear_parts(parts, 0, TARGET)
                _pack_sliver(some, u, first, (block, panel[u], parts))
            keep_parts(parts, 0, TARGET, start == 0, totals[u])
        for u in range(slivers - 1):
            c = address(totals, (u, LATER, 0)), (SLIVERS - 1) * VECTOR_BYTES
            a = address(panel, (u, 0, 0, 0)), VECTOR_BYTES
            b = address(panel, (u + 1, 1, 0, 0)), VECTOR_BYTES, panel.strides[0]
            tile(LANES, slivers - 1 - u, c, a, b, count, 1.0, a)
    return origin[1]


@inline
def sum_along(source: Source, members: Integers, sums: Floats) -> None:
    """Fill a lane of the sums for each member, none of which is empty.

    No error estimate clears a member whose rows need screening.
    """
    block = view(0.0, stack_room(3 * _LINE_RUN), (3, _LINE_RUN))
    panel = view(0.0, stack_room(SLIVERS * 2 * (_RUN + 1) * LANES), (SLIVERS, 2, _RUN + 1, LANES))
    shape = LANES, SLIVERS, PARTS, LANES
    totals = view(0.0, stack_room(LANES * SLIVERS * PARTS * LANES), shape)
    fill(totals[len(members) :], 0.0)
    for m in range(len(members)):
        rows = member_rows(source, members[m, START], members[m, STOP], members[m, SLOT])
        origin = _sum_member(source.rows, rows, block, panel, totals[m])
        sums[ORIGIN, rows.X.d * LANES + m] = origin
        sums[TALLY, DEPTH * LANES + m] = (min(rows.X.n, _RUN) + rows.X.n // _RUN) / 3.0
    place_totals(totals, source.rows.X.d, sums)
