"""The sums of a member whose rows are cut into *slivers* of one vector, and their places in `sums`.

A sliver's row times itself, turned by k lanes, is diagonal k of its outer product.
"""

import math
from typing import Any

from numba.core import types

from fastreg_kernels.jit import inline
from fastreg_kernels.many.screening import SOUND, TINY
from fastreg_kernels.many.sums import (
    COUNT,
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
from fastreg_kernels.scratch import Floats, padded, stack_room, view
from fastreg_kernels.simd import (
    LANES,
    VECTOR,
    Vector,
    address,
    call_llvm,
    first_lanes,
    fma,
    load,
    primitive,
    select,
    shuffle,
    splat,
    store,
    suffix,
    vector,
)
from fastreg_kernels.tile import transposed

WIDEST_ALONG = 16 if LANES == 4 else LANES
"""The most features. Rows of several slivers are known to gain only with four lanes."""

TURNS, SLIVERS = LANES // 2 + 1, WIDEST_ALONG // LANES
# A sliver's parts: the diagonals, and other sums with a column in each lane. Then, with rows in
# the lanes, those of the target and weights. Last, each column's products with the later slivers.
_XY, _X, _X_SIZE, TARGET, _YY, _Y_SIZE, WEIGHTS, KEPT, X_ORIGIN, LATER = range(TURNS, TURNS + 10)
PARTS = LATER + LANES * (SLIVERS - 1)


@primitive(types.UniTuple(vector, TURNS))
def _turned(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``_turned(v)``: entry k has lane (j + k) mod `LANES` of v in its lane j."""
    # Given what seem two vectors, LLVM avoids the general permutation, which is slow on AMD.
    twin = call_llvm(builder, f"llvm.arithmetic.fence.{suffix(VECTOR)}", VECTOR, args[0])
    turns = [shuffle(builder, args[0], twin, list(range(k, k + LANES))) for k in range(TURNS)]
    return context.make_tuple(builder, sig.return_type, turns)


@inline
def add_terms(parts: Floats, k: int, terms: Vector) -> None:
    store(parts, (k, 0), load(parts, (k, 0)) + terms)


@inline
def _add_product(parts: Floats, k: int, a: Vector, b: Vector) -> None:
    store(parts, (k, 0), fma(a, b, load(parts, (k, 0))))


@inline
def add_target(z: Vector, weight: Vector, parts: Floats) -> None:
    add_terms(parts, WEIGHTS, weight)
    _add_product(parts, TARGET, weight, z)
    _add_product(parts, _YY, weight * z, z)
    add_terms(parts, _Y_SIZE, abs(z))


@inline
def add_row(z: Vector, weight: Vector, target: Vector, turns: int, parts: Floats) -> None:
    weighted, turned = z * weight, _turned(z)
    for k in range(turns):
        _add_product(parts, k, weighted, turned[k])
    _add_product(parts, _XY, weighted, target)
    add_terms(parts, _X, weighted)
    add_terms(parts, _X_SIZE, abs(z))


@inline
def clear_parts(parts: Floats, first: int, stop: int) -> None:
    for k in range(first, stop):
        store(parts, (k, 0), splat(0.0))


@inline
def keep_parts(parts: Floats, first: int, stop: int, fresh: bool, totals: Floats) -> None:
    for k in range(first, stop):
        store(totals, (k, 0), load(parts, (k, 0)) + (splat(0.0) if fresh else load(totals, (k, 0))))


@inline
def _across_members(totals: Floats, u: int, k: int) -> tuple:
    """Return each lane of part k of sliver u, with a member in each lane."""
    return transposed(address(totals, (0, u, k, 0)), totals.strides[0])


@inline
def _place_sliver(parts: Floats, first: int, d: int, sums: Floats) -> tuple[Vector, Vector]:
    """Place the columns from `first` on. Return their squares, and where some have underflowed."""
    width, size, lost = min(LANES, d - first), splat(0.0), first_lanes(0)
    for i in range(width):
        row = HEAD + first + i
        for j in range(i, width):
            turn, column = (j - i, i) if j - i < TURNS else (LANES + i - j, j)
            put(sums, row, first + j, get(parts, turn, column))
        put(sums, ORIGIN, first + i, get(parts, X_ORIGIN, i))
        put(sums, row, d, get(parts, _XY, i))
        put(sums, row, d + 1, get(parts, _X, i))
        size += get(parts, 0, i)
        lost = lost | ((get(parts, 0, i) == 0.0) & (get(parts, _X_SIZE, i) > 0.0))
    return size, lost


@inline
def place_totals(totals: Floats, d: int, sums: Floats) -> None:
    """Fill the sums from each member's totals."""
    parts = view(0.0, stack_room(LATER * LANES * LANES), (LATER, LANES * LANES))
    slivers, size, lost = padded(d) // LANES, splat(0.0), first_lanes(0)
    for u in range(slivers - 1, -1, -1):
        for v in range(u + 1, slivers):
            for i in range(LANES):
                lines = _across_members(totals, u, LATER + i * (SLIVERS - 1) + v - u - 1)
                for j in range(LANES):
                    put(sums, HEAD + u * LANES + i, v * LANES + j, lines[j])
        for k in range(LATER):
            if u == 0 or not TARGET <= k <= KEPT:
                lines, whole = _across_members(totals, u, k), splat(0.0)
                for j in range(LANES):
                    put(parts, k, j, lines[j])
                    whole += lines[j]
                if (TARGET if d > 1 else 0) <= k <= KEPT:
                    put(parts, k, 0, whole)
        squares, underflowed = _place_sliver(parts, u * LANES, d, sums)
        size, lost = size + squares, lost | underflowed
    squares = get(parts, _YY, 0)
    lost = lost | ((squares == 0.0) & (get(parts, _Y_SIZE, 0) > 0.0))
    put(sums, LINEAR, d, get(parts, TARGET, 0))
    put(sums, SQUARES, d, squares)
    put(sums, TALLY, WEIGHT, get(parts, WEIGHTS, 0))
    # Rows that need screening have not been counted, so they must not seem too few.
    put(sums, TALLY, COUNT, select(size + squares < math.inf, get(parts, KEPT, 0), math.inf))
    put(sums, TALLY, FLAW, select(lost, splat(TINY), SOUND))
