"""The register tile of `LANES` separate matrix products, one to a lane."""

from typing import Any

from numba.core import cgutils, types

from fastreg_kernels.jit import inline
from fastreg_kernels.simd import I64, LANES, VECTOR, broadcast, call_llvm, primitive, suffix
from fastreg_kernels.tile import VECTOR_BYTES

SIDE = 4 if LANES == 8 else 3
"""A square of sums with this side, and its operands, fit in the registers."""


@inline
def whole_tiles(count: int) -> int:
    return (count + SIDE - 1) // SIDE * SIDE


@primitive(types.none)
def lane_tile(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``lane_tile(c, a, b, steps, depth, sign, fresh)``: C[i, j] += sign · Σₖ A[k, i] B[k, j].

    Every entry is a vector; i, j < `SIDE` and k < depth. `a` and `b` are addresses, and `steps` the
    bytes from one k to the next and from one column to the next in both. `c` is an address and the
    bytes between its rows. If `fresh`, C starts from zero. The caller answers for the bounds.
    """
    (c, c_step), (k_step, column_step) = (cgutils.unpack_tuple(builder, args[i]) for i in (0, 3))
    a, b, depth, sign, fresh = *args[1:3], *args[4:]

    def at(base: Any, row: Any, row_step: Any, column: int, step: Any) -> Any:
        offset = builder.add(builder.mul(row, row_step), builder.mul(I64(column), step))
        return builder.inttoptr(builder.add(base, offset), VECTOR.as_pointer())

    def multiply_add(*terms: Any) -> Any:
        return call_llvm(builder, f"llvm.fmuladd.{suffix(VECTOR)}", VECTOR, *terms)

    cells = [(i, j) for i in range(SIDE) for j in range(SIDE)]
    sums = {cell: cgutils.alloca_once_value(builder, VECTOR(None)) for cell in cells}
    with cgutils.for_range(builder, depth) as loop:
        left, right = (
            [builder.load(at(m, loop.index, k_step, i, column_step), align=8) for i in range(SIDE)]
            for m in (a, b)
        )
        for i, j in cells:
            builder.store(multiply_add(left[i], right[j], builder.load(sums[i, j])), sums[i, j])
    sign = broadcast(builder, sign)
    for i, j in cells:
        target = at(c, I64(i), c_step, j, I64(VECTOR_BYTES))
        before = builder.select(fresh, VECTOR(None), builder.load(target, align=8))
        builder.store(multiply_add(sign, builder.load(sums[i, j]), before), target, align=8)
    return context.get_dummy_value()
