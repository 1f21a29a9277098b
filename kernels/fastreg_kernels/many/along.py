"""The sums of members of few features and one target, which are read where they lie.

A row that is stored whole fills a vector. Times itself, turned by k lanes, it is diagonal k of its
outer product, so nothing is transposed but the sums. A lone feature is read like the target.
"""

import math
from typing import Any

from numba.core import types

from fastreg_kernels.jit import inline
from fastreg_kernels.many.alone import fetch_ordered
from fastreg_kernels.many.lane_tile import keep_rolled
from fastreg_kernels.many.members import SLOT, START, STOP, Source, member_rows
from fastreg_kernels.many.screening import SOUND, TINY
from fastreg_kernels.many.sums import (
    COUNT,
    DEPTH,
    FLAW,
    HEAD,
    LINEAR,
    ORIGIN,
    SQUARES,
    TALLY,
    WEIGHT,
    get,
    put,
)
from fastreg_kernels.matrix import FLOAT32, FLOAT64, Matrix, Rows
from fastreg_kernels.reading import BLOCK, cell, dense_run, read_some, read_vector
from fastreg_kernels.scratch import Floats, Integers, fill, stack_room, view
from fastreg_kernels.simd import (
    LANES,
    Vector,
    address,
    first_lanes,
    fma,
    load,
    prefetch,
    primitive,
    select,
    shuffle,
    splat,
    store,
    vector,
)
from fastreg_kernels.strips import has_dense_rows, row_address
from fastreg_kernels.tile import transposed

_TURNS = LANES // 2 + 1
# A member's parts: the diagonals, and other sums with a column in each lane. Then, with rows in
# the lanes, those of the target and weights.
_XY, _X, _X_SIZE, _Y, _YY, _Y_SIZE, _W, _KEPT, _X_ORIGIN, _PARTS = range(_TURNS, _TURNS + 10)

# About what memory delivers while one request is under way.
_AHEAD_BYTES = 4096
# Rows summed in turn: with a row in each vector, and in each lane.
_RUN, _LINE_RUN = BLOCK, LANES * BLOCK


@primitive(types.UniTuple(vector, _TURNS))
def _turned(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``_turned(v)``: entry k has lane (j + k) mod `LANES` of v in its lane j."""
    turns = [shuffle(builder, args[0], args[0], list(range(k, k + LANES))) for k in range(_TURNS)]
    return context.make_tuple(builder, sig.return_type, turns)


@inline
def _add(parts: Floats, k: int, terms: Vector) -> None:
    store(parts, (k, 0), load(parts, (k, 0)) + terms)


@inline
def _add_product(parts: Floats, k: int, a: Vector, b: Vector) -> None:
    store(parts, (k, 0), fma(a, b, load(parts, (k, 0))))


@inline
def _read(at: int, kind: int, count: int) -> Vector:
    keep_rolled()
    prefetch(at + _AHEAD_BYTES)
    return read_vector(at, kind) if count >= LANES else read_vector(at, kind, count)


@inline
def _row(X: Matrix, i: int) -> Vector:
    at = row_address(X, i)
    return (
        _read(at, X.kind, X.d) if has_dense_rows(X) else read_some(at, X.kind, X.column_step, X.d)
    )


@inline
def _next(run: tuple[int, int, int], i: int, count: int) -> Vector:
    """Return a vector of a `dense_run`'s values from number i on, with zeros from `count` on."""
    return _read(run[0] + i * run[1], run[2], count - i)


@inline
def _add_plain_line(x: int, y: int, kind: int, count: int, origin: Any, parts: Floats) -> int:
    """Add the whole vectors of a lone feature and target at those addresses. Return their rows."""
    size = 4 if kind == FLOAT32 else 8
    for i in range(count // LANES):
        z = _read(y + i * LANES * size, kind, LANES) - origin[1]
        _add_target(z, splat(1.0), parts)
        _add_row(_read(x + i * LANES * size, kind, LANES) - origin[0], 1.0, z, 1, parts)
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
            _add(parts, _KEPT, select(weight > 0.0, splat(1.0), 0.0))
        _add_target(z, weight, parts)
        if runs[0][0]:
            _add_row(_next(runs[0], i, count) - origin[0], weight, z, 1, parts)
        else:
            store(block, (0, i), z)
            store(block, (1, i), weight)


@inline
def _add_target(z: Vector, weight: Vector, parts: Floats) -> None:
    _add(parts, _W, weight)
    _add_product(parts, _Y, weight, z)
    _add_product(parts, _YY, weight * z, z)
    _add(parts, _Y_SIZE, abs(z))


@inline
def _add_row(z: Vector, weight: Vector, target: Vector, turns: int, parts: Floats) -> None:
    weighted, turned = z * weight, _turned(z)
    for k in range(turns):
        _add_product(parts, k, weighted, turned[k])
    _add_product(parts, _XY, weighted, target)
    _add(parts, _X, weighted)
    _add(parts, _X_SIZE, abs(z))


@inline
def _add_run(rows: Rows, start: int, count: int, origin: Any, block: Floats, parts: Floats) -> None:
    (X, y, w), none = rows, (0, 0, 0)
    xs = dense_run(X, 0, start, count, block[2]) if X.d == 1 else none
    ys = dense_run(y, 0, start, count, block[0])
    ws = dense_run(w, 0, start, count, block[1]) if w.d else none
    # With constant kinds, the loops have no branch.
    kind, done = xs[2] if xs[0] and xs[2] == ys[2] and not w.d else -1, 0
    if kind == FLOAT64:
        done = _add_plain_line(xs[0], ys[0], FLOAT64, count, origin, parts)
    elif kind == FLOAT32:
        done = _add_plain_line(xs[0], ys[0], FLOAT32, count, origin, parts)
    _add_columns((xs, ys, ws), (done, count), origin, block, parts)
    if not w.d:
        store(parts, (_KEPT, 0), load(parts, (_W, 0)))
    if X.d > 1 and X.kind == FLOAT64 and has_dense_rows(X) and not X.order:
        for i in range(count):
            at = X.address + (X.first + start + i) * X.row_step
            _add_row(_read(at, FLOAT64, X.d) - origin[0], block[1, i], block[0, i], _TURNS, parts)
    elif X.d > 1:
        for i in range(count):
            z = _row(X, start + i) - origin[0]
            _add_row(z, block[1, i], block[0, i], _TURNS, parts)


@inline
def _sum_member(whole: Rows, rows: Rows, block: Floats, totals: Floats) -> float:
    """Fill the member's parts, about its first row. Return the target's origin."""
    parts, X = view(0.0, stack_room(_X_ORIGIN * LANES), (_X_ORIGIN, LANES)), rows.X
    first = _row(X, 0) if X.d > 1 else splat(cell(X, 0, 0))
    origin, most = (first, cell(rows.y, 0, 0)), _RUN if X.d > 1 else _LINE_RUN
    store(totals, (_X_ORIGIN, 0), first)
    for start in range(0, X.n, most):
        count = min(most, X.n - start)
        for k in range(_X_ORIGIN):
            store(parts, (k, 0), splat(0.0))
        if X.order:
            fetch_ordered(whole, X.first + start + count, X.first + start + 2 * count)
        _add_run(rows, start, count, origin, block, parts)
        for k in range(_X_ORIGIN):
            before = load(totals, (k, 0)) if start else splat(0.0)
            store(totals, (k, 0), before + load(parts, (k, 0)))
    return origin[1]


@inline
def _place(parts: Floats, d: int, sums: Floats) -> None:
    """Fill the sums from parts that have a member in each lane."""
    size = get(parts, _YY, 0)
    lost = (size == 0.0) & (get(parts, _Y_SIZE, 0) > 0.0)
    for i in range(d):
        for j in range(i, d):
            turn, column = (j - i, i) if j - i < _TURNS else (LANES + i - j, j)
            put(sums, HEAD + i, j, get(parts, turn, column))
        put(sums, ORIGIN, i, get(parts, _X_ORIGIN, i))
        put(sums, HEAD + i, d, get(parts, _XY, i))
        put(sums, HEAD + i, d + 1, get(parts, _X, i))
        size += get(parts, 0, i)
        lost = lost | ((get(parts, 0, i) == 0.0) & (get(parts, _X_SIZE, i) > 0.0))
    put(sums, LINEAR, d, get(parts, _Y, 0))
    put(sums, SQUARES, d, get(parts, _YY, 0))
    put(sums, TALLY, WEIGHT, get(parts, _W, 0))
    # Rows that need screening have not been counted, so they must not seem too few.
    put(sums, TALLY, COUNT, select(size < math.inf, get(parts, _KEPT, 0), math.inf))
    put(sums, TALLY, FLAW, select(lost, splat(TINY), SOUND))


@inline
def sum_along(source: Source, members: Integers, sums: Floats) -> None:
    """Fill a lane of the sums for each member, none of which is empty.

    No error estimate clears a member whose rows need screening.
    """
    block = view(0.0, stack_room(3 * _LINE_RUN), (3, _LINE_RUN))
    totals = view(0.0, stack_room(LANES * _PARTS * LANES), (LANES, _PARTS, LANES))
    parts = view(0.0, stack_room(_PARTS * LANES * LANES), (_PARTS, LANES * LANES))
    fill(totals[len(members) :], 0.0)
    for m in range(len(members)):
        rows = member_rows(source, members[m, START], members[m, STOP], members[m, SLOT])
        sums[ORIGIN, rows.X.d * LANES + m] = _sum_member(source.rows, rows, block, totals[m])
        sums[TALLY, DEPTH * LANES + m] = (min(rows.X.n, _RUN) + rows.X.n // _RUN) / 3.0
    for k in range(_PARTS):
        lines, whole = transposed(address(totals, (0, k, 0)), totals.strides[0]), splat(0.0)
        for j in range(LANES):
            put(parts, k, j, lines[j])
            whole += lines[j]
        if (_Y if source.rows.X.d > 1 else 0) <= k <= _KEPT:
            put(parts, k, 0, whole)
    _place(parts, source.rows.X.d, sums)
