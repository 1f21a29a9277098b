"""The register tile of `LANES` separate matrix products, one to a lane."""

from typing import Any

from numba.core import cgutils, types

from fastreg_kernels.jit import inline
from fastreg_kernels.simd import I64, LANES, VECTOR, broadcast, call_llvm, primitive, suffix
from fastreg_kernels.tile import VECTOR_BYTES

SIDE = 4 if LANES == 8 else 3
"""A square of sums with this side, and its operands, fit in the registers."""
DIAGONAL = 0
"""In place of a tile's width: its upper triangle, where B is A."""


@inline
def whole_tiles(count: int) -> int:
    return (count + SIDE - 1) // SIDE * SIDE


def _emit_tile(builder: Any, width: int, args: Any) -> None:
    (c, c_step), (a, b, k_step, column_step) = (cgutils.unpack_tuple(builder, x) for x in args[:2])
    depth, sign, fresh = args[2:]

    def at(base: Any, row: Any, row_step: Any, column: int, step: Any) -> Any:
        offset = builder.add(builder.mul(row, row_step), builder.mul(I64(column), step))
        return builder.inttoptr(builder.add(base, offset), VECTOR.as_pointer())

    def operands(base: Any, k: Any, count: int) -> list[Any]:
        return [builder.load(at(base, k, k_step, i, column_step), align=8) for i in range(count)]

    def multiply_add(*terms: Any) -> Any:
        return call_llvm(builder, f"llvm.fmuladd.{suffix(VECTOR)}", VECTOR, *terms)

    cells = [(i, j) for i in range(SIDE) for j in (range(width) if width else range(i, SIDE))]
    sums = {cell: cgutils.alloca_once_value(builder, VECTOR(None)) for cell in cells}
    with cgutils.for_range(builder, depth) as loop:
        left = operands(a, loop.index, SIDE)
        right = operands(b, loop.index, width) if width else left
        for i, j in cells:
            builder.store(multiply_add(left[i], right[j], builder.load(sums[i, j])), sums[i, j])
    sign = broadcast(builder, sign)
    for i, j in cells:
        target = at(c, I64(i), c_step, j, I64(VECTOR_BYTES))
        before = builder.select(fresh, VECTOR(None), builder.load(target, align=8))
        builder.store(multiply_add(sign, builder.load(sums[i, j]), before), target, align=8)


@primitive(types.none)
def lane_tile(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``lane_tile(width, c, operands, depth, sign, fresh)``: C += sign · AᵀB.

    Every entry is a vector. C has `SIDE` rows and min(`SIDE`, width) columns, and starts from zero
    if `fresh`; A and B have `depth` rows. `c` is an address and the bytes between its rows.
    `operands` are the addresses of A and B, and the bytes between their rows and between their
    columns. The caller answers for the bounds.
    """
    done = builder.append_basic_block()
    blocks = [builder.append_basic_block() for _ in range(SIDE + 1)]
    switch = builder.switch(args[0], blocks[SIDE])
    for width, block in enumerate(blocks):
        switch.add_case(I64(width), block)
        builder.position_at_end(block)
        _emit_tile(builder, width, args[1:])
        builder.branch(done)
    builder.position_at_end(done)
    return context.get_dummy_value()
