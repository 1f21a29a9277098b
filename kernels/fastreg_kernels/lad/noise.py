"""A fixed pseudo-random number in (−1, 1), never 0, for each integer."""

from typing import Any

from llvmlite import ir

from fastreg_kernels.jit import inline
from fastreg_kernels.simd import I64, LANES, VECTOR, broadcast, lane, primitive, vector


@primitive(vector)
def noises(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``noises(first)``: the numbers for `LANES` integers from `first` on."""
    integers = ir.VectorType(I64, LANES)
    mixed = builder.add(broadcast(builder, args[0]), integers(list(range(1, LANES + 1))))
    mixed = builder.mul(mixed, integers(0x2545F4914F6CDD1D))
    mixed = builder.xor(mixed, builder.ashr(mixed, integers(29)))
    mixed = builder.mul(mixed, integers(0x5851F42D4C957F2D))
    whole = builder.sitofp(builder.ashr(mixed, integers(12)), VECTOR)
    return builder.fmul(builder.fadd(whole, VECTOR(0.5)), VECTOR(2.0**-51))


@inline
def noise(i: int) -> float:
    return lane(noises(i), 0)
