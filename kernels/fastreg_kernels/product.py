"""The product of two small matrices, on the register tile."""

from fastreg_kernels.jit import jitable
from fastreg_kernels.scratch import Floats, fill
from fastreg_kernels.simd import LANES, address
from fastreg_kernels.tile import CACHE_LINE, TILE_COLUMNS, TILE_VECTORS, VECTOR_BYTES, tile

# So many rows of B stay in cache while A goes by.
_DEPTH = 128


@jitable
def multiply(A: Floats, B: Floats, columns: int, C: Floats) -> None:
    """Overwrite C with AᵀB[: len(A), :columns], the columns rounded up to whole vectors.

    The rows of all three are whole vectors long, and C has a row for each of A's first columns.
    """
    fill(C, 0.0)
    for top in range(0, len(A), _DEPTH):
        depth = min(_DEPTH, len(A) - top)
        for i in range(0, len(C), LANES):
            a = address(A, (top, i)), A.strides[0]
            ahead = a[0] + CACHE_LINE, a[1]
            for j in range(0, columns, TILE_COLUMNS):
                vectors = min(TILE_VECTORS, (columns - j + LANES - 1) // LANES)
                b = address(B, (top, j)), B.strides[0], VECTOR_BYTES
                c = address(C, (i, j)), C.strides[0]
                tile(len(C) - i, vectors, c, a, b, depth, 1.0, a if j else ahead)
