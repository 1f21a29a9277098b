"""The register tiles, unrolled for this CPU: a block of a matrix product, and a transpose.

Both work on raw byte addresses, so their callers answer for the bounds.
"""

from typing import Any

from numba.core import cgutils, types

from fastreg_kernels.jit import jitable
from fastreg_kernels.simd import (
    DOUBLE,
    I64,
    LANES,
    VECTOR,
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
VECTOR_BYTES = 8 * LANES
CACHE_LINE = 64

# The last rows of a matrix get a lower tile, one vector wide, rather than work on padding.
_LOW_TILES = [rows for rows in (2, 4) if rows < LANES]


def _pointer(builder: Any, kind: Any, base: Any, *terms: tuple[Any, Any]) -> Any:
    """Emit the pointer base + Σ count·step."""
    for count, step in terms:
        base = builder.add(base, builder.mul(I64(count) if isinstance(count, int) else count, step))
    return builder.inttoptr(base, kind.as_pointer())


def _emit_tile(builder: Any, rows: int, vectors: int, args: Any) -> None:
    c, c_step, a, a_step, b, b_step, b_jump, depth, sign, ahead = args
    fmuladd = f"llvm.fmuladd.{suffix(VECTOR)}"
    cells = [(i, j) for i in range(rows) for j in range(vectors)]
    sums = {cell: cgutils.alloca_once_value(builder, VECTOR(None)) for cell in cells}
    with cgutils.for_range(builder, depth) as loop:
        k = loop.index
        emit_prefetch(builder, builder.add(ahead, builder.mul(k, I64(CACHE_LINE))))
        right = [
            builder.load(_pointer(builder, VECTOR, b, (k, b_step), (j, b_jump)), align=8)
            for j in range(vectors)
        ]
        for i in range(rows):
            left = builder.load(_pointer(builder, DOUBLE, a, (k, a_step), (i, I64(8))))
            left = broadcast(builder, left)
            for j in range(vectors):
                before = builder.load(sums[i, j])
                builder.store(
                    call_llvm(builder, fmuladd, VECTOR, left, right[j], before), sums[i, j]
                )
    sign = broadcast(builder, sign)
    for i, j in cells:
        target = _pointer(builder, VECTOR, c, (i, c_step), (j, I64(VECTOR_BYTES)))
        terms = sign, builder.load(sums[i, j]), builder.load(target, align=8)
        builder.store(call_llvm(builder, fmuladd, VECTOR, *terms), target, align=8)


@primitive(types.none)
def _tile(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    rows, vectors, *operands = args
    shapes = [(low, 1) for low in _LOW_TILES] + [(LANES, v + 1) for v in range(TILE_VECTORS)]
    done = builder.append_basic_block()
    for most_rows, most_vectors in shapes:
        fits = builder.and_(
            builder.icmp_signed("<=", rows, I64(most_rows)),
            builder.icmp_signed("<=", vectors, I64(most_vectors)),
        )
        with builder.if_then(fits):
            _emit_tile(builder, most_rows, most_vectors, operands)
            builder.branch(done)
    builder.branch(done)
    builder.position_at_end(done)
    return context.get_dummy_value()


@jitable
def tile(
    rows: int,
    vectors: int,
    c: tuple[int, int],
    a: tuple[int, int],
    b: tuple[int, int, int],
    depth: int,
    sign: float,
    ahead: int,
) -> None:
    """C[i, j] += sign · Σₖ A[k, i] B[k, j], for k < depth and j < vectors · LANES.

    Each operand is (address, bytes from one row to the next); B's third entry is the bytes from
    one vector to the next within a row. `vectors` is at most `TILE_VECTORS`. At least
    min(rows, LANES) rows of C are updated and at most `LANES`, so C and A must be padded to whole
    vectors. Meanwhile `depth` cache lines are prefetched from `ahead` on.
    """
    _tile(min(rows, LANES), vectors, c[0], c[1], a[0], a[1], b[0], b[1], b[2], depth, sign, ahead)


@primitive(types.UniTuple(vector, LANES))
def transposed(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``transposed(address, step)``: the columns of `LANES` vectors that lie `step` bytes apart."""
    start, step = args
    rows = [
        builder.load(_pointer(builder, VECTOR, start, (i, step)), align=8) for i in range(LANES)
    ]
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
