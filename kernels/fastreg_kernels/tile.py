"""The register tiles, unrolled for this CPU: two blocks of matrix products, and a transpose.

They work on raw byte addresses, so their callers answer for the bounds.
"""

import functools
import itertools
import math
from typing import Any

from numba.core import cgutils, types

from fastreg_kernels.jit import inline, subroutine
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import (
    DOUBLE,
    I8,
    I64,
    LANES,
    VECTOR,
    address,
    broadcast,
    call_llvm,
    emit_prefetch,
    primitive,
    shuffle,
    suffix,
    vector,
)

# With LANES rows, this many vectors of sums nearly fill the registers and leave room for operands.
TILE_VECTORS = {8: 3, 4: 3, 2: 6}[LANES]
TILE_COLUMNS = TILE_VECTORS * LANES
# A square of this side, and its operands, fit in the registers too.
DOT_COLUMNS = 4 if LANES == 8 else 3
VECTOR_BYTES = 8 * LANES
CACHE_LINE = 64

# Two units of four cycles' latency need this many independent sums; small tiles keep several sets.
_SUMS_IN_FLIGHT = 8
_MULTIPLY_ADD = f"llvm.fmuladd.{suffix(VECTOR)}"


def _pointer(builder: Any, kind: Any, base: Any, *terms: tuple[Any, Any]) -> Any:
    """Emit the pointer base + Σ count·step."""
    for count, step in terms:
        base = builder.add(base, builder.mul(I64(count) if isinstance(count, int) else count, step))
    return builder.inttoptr(base, kind.as_pointer())


def _emit_step(builder: Any, k: Any, sums: list[list[Any]], args: Any) -> None:
    """Emit sums[i][j] += A[k, i] · B[k, vector j]."""
    _, _, a, a_step, b, b_step, b_jump, _, _, ahead, pace = args
    emit_prefetch(builder, builder.add(ahead, builder.mul(k, pace)))
    right = [
        builder.load(_pointer(builder, VECTOR, b, (k, b_step), (j, b_jump)), align=8)
        for j in range(len(sums[0]))
    ]
    for i, row in enumerate(sums):
        left = builder.load(_pointer(builder, DOUBLE, a, (k, a_step), (i, I64(8))))
        for vector_sum, operand in zip(row, right, strict=True):
            terms = broadcast(builder, left), operand, builder.load(vector_sum)
            builder.store(call_llvm(builder, _MULTIPLY_ADD, VECTOR, *terms), vector_sum)


def _emit_tile(builder: Any, rows: int, vectors: int, args: Any) -> None:
    c, c_step, *_, depth, sign, _, _ = args
    ways = math.ceil(_SUMS_IN_FLIGHT / max(2, rows * vectors))
    sums = [
        [
            [cgutils.alloca_once_value(builder, VECTOR(None)) for _ in range(vectors)]
            for _ in range(rows)
        ]
        for _ in range(ways)
    ]
    whole = builder.sub(depth, builder.urem(depth, I64(ways)))
    with cgutils.for_range_slice(builder, I64(0), whole, I64(ways)) as (k, _):
        for way in range(ways):
            _emit_step(builder, builder.add(k, I64(way)), sums[way], args)
    with cgutils.for_range(builder, depth, start=whole) as rest:
        _emit_step(builder, rest.index, sums[0], args)
    for i, j in itertools.product(range(rows), range(vectors)):
        target = _pointer(builder, VECTOR, c, (i, c_step), (j, I64(VECTOR_BYTES)))
        product = functools.reduce(builder.fadd, [builder.load(way[i][j]) for way in sums])
        terms = broadcast(builder, sign), product, builder.load(target, align=8)
        builder.store(call_llvm(builder, _MULTIPLY_ADD, VECTOR, *terms), target, align=8)


@primitive(types.none)
def _tile(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    rows, vectors, *operands = args
    done = builder.append_basic_block()
    shape = builder.add(builder.mul(vectors, I64(LANES)), rows)
    switch = builder.switch(shape, done)
    for height, width in itertools.product(range(1, LANES + 1), range(1, TILE_VECTORS + 1)):
        block = builder.append_basic_block()
        switch.add_case(I64(width * LANES + height), block)
        builder.position_at_end(block)
        _emit_tile(builder, height, width, operands)
        builder.branch(done)
    builder.position_at_end(done)
    return context.get_dummy_value()


@subroutine
def tile(
    rows: int,
    vectors: int,
    c: tuple[int, int],
    a: tuple[int, int],
    b: tuple[int, int, int],
    depth: int,
    sign: float,
    ahead: tuple[int, int],
) -> None:
    """C[i, j] += sign · Σₖ A[k, i] B[k, j], for k < depth and j < vectors · LANES.

    Each operand is (address, bytes from one row to the next); B's third entry is the bytes from
    one vector to the next within a row. `vectors` is at most `TILE_VECTORS`. The first
    min(rows, LANES) rows of C are updated, and there is at least one.
    Meanwhile row k of `ahead` is prefetched; pass `a` to fetch nothing new.
    """
    _tile(min(rows, LANES), vectors, *c, *a, *b, depth, sign, *ahead)


def _emit_totals(builder: Any, vectors: list[Any]) -> list[Any]:
    """Emit the sum of each vector's lanes, in a tree that packs the sums of several together."""
    packed = vectors + [VECTOR(None)] * (-len(vectors) % LANES)
    for _ in range(LANES.bit_length() - 1):
        packed = [
            builder.fadd(*(shuffle(builder, *pair, list(range(k, 2 * LANES, 2))) for k in (0, 1)))
            for pair in zip(packed[::2], packed[1::2], strict=True)
        ]
    return packed


def _emit_dots(builder: Any, diagonal: bool, args: Any) -> None:
    c, c_step, a, b, step, length = args
    side = range(DOT_COLUMNS)
    sums = {(i, j): cgutils.alloca_once_value(builder, VECTOR(None)) for i in side for j in side}
    with cgutils.for_range_slice(builder, I64(0), length, I64(LANES)) as (k, _):
        left, right = (
            [
                builder.load(_pointer(builder, VECTOR, base, (k, I64(8)), (i, step)), align=8)
                for i in side
            ]
            for base in (a, a if diagonal else b)
        )
        for (i, j), vector_sum in sums.items():
            if j >= i or not diagonal:
                terms = left[i], right[j], builder.load(vector_sum)
                builder.store(call_llvm(builder, _MULTIPLY_ADD, VECTOR, *terms), vector_sum)
    totals = _emit_totals(builder, [builder.load(vector_sum) for vector_sum in sums.values()])
    for i in side:
        which, lane = divmod(i * DOT_COLUMNS, LANES)
        pair = totals[which], totals[min(which + 1, len(totals) - 1)]
        row = shuffle(builder, *pair, [lane + j for j in side])
        target = _pointer(builder, row.type, c, (i, c_step))
        builder.store(builder.fadd(builder.load(target, align=8), row), target, align=8)


@primitive(types.none)
def dot_tile(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``dot_tile(c, c_step, a, b, step, length)``: C[i, j] += A[i] · B[j].

    C is square, of side `DOT_COLUMNS`.
    A's and B's rows are `step` bytes apart, and zero from `length` up to a whole vector. If they
    are the same rows, only the upper triangle is updated.
    """
    with builder.if_else(builder.icmp_signed("==", args[2], args[3])) as branches:
        for branch, diagonal in zip(branches, (True, False), strict=True):
            with branch:
                _emit_dots(builder, diagonal, args)
    return context.get_dummy_value()


@inline
def whole_dots(count: int) -> int:
    """Return `count` rounded up to whole dot tiles."""
    return (count + DOT_COLUMNS - 1) // DOT_COLUMNS * DOT_COLUMNS


@inline
def add_dots(Z: Floats, d: int, gap: int, length: int, C: Floats) -> None:
    """Add Z[i] · Z[j] to C, by tiles that cover i < d and j ≥ i + gap. Z has whole tiles.

    C's columns stand for the last rows of Z, and earlier ones are left out.
    """
    left = len(Z) - C.shape[1]
    for i in range(0, d, DOT_COLUMNS):
        for j in range(max(i + gap, left), len(Z), DOT_COLUMNS):
            a, b = address(Z, (i, 0)), address(Z, (j, 0))
            dot_tile(address(C, (i, j - left)), C.strides[0], a, b, Z.strides[0], length)


@primitive(types.UniTuple(vector, LANES))
def transposed(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``transposed(address, step)``: the columns of `LANES` vectors that lie `step` bytes apart."""
    # Offsets from a pointer, unlike sums of integers, let a square on the stack stay in registers.
    start = builder.inttoptr(args[0], I8.as_pointer())
    places = [builder.gep(start, [builder.mul(args[1], I64(i))]) for i in range(LANES)]
    rows = [builder.load(builder.bitcast(at, VECTOR.as_pointer()), align=8) for at in places]
    half = 1
    while half < LANES:
        low = [k - half + LANES if k & half else k for k in range(LANES)]
        for i in range(LANES):
            if not i & half:
                pair = rows[i], rows[i + half]
                rows[i] = shuffle(builder, *pair, low)
                rows[i + half] = shuffle(builder, *pair, [k + half for k in low])
        half *= 2
    return context.make_tuple(builder, sig.return_type, rows)
