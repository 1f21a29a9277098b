"""The product of two small matrices, on the register tile."""

from fastreg_kernels.jit import jitable
from fastreg_kernels.scratch import Floats, fill
from fastreg_kernels.simd import LANES, address
from fastreg_kernels.tile import TILE_COLUMNS, TILE_VECTORS, VECTOR_BYTES, tile


@jitable
def multiply(A: Floats, B: Floats, columns: int, C: Floats) -> None:
    """Overwrite C with AᵀB[: len(A), :columns], the columns rounded up to whole vectors.

    The rows of all three are whole vectors long, and C has a row for each of A's first columns.
    """
    fill(C, 0.0)
    for j in range(0, columns, TILE_COLUMNS):
        vectors = min(TILE_VECTORS, (columns - j + LANES - 1) // LANES)
        b = address(B, (0, j)), B.strides[0], VECTOR_BYTES
        for i in range(0, len(C), LANES):
            c, a = (address(C, (i, j)), C.strides[0]), (address(A, (0, i)), A.strides[0])
            tile(len(C) - i, vectors, c, a, b, len(A), 1.0, a)
