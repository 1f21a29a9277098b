"""The slopes b = Xᵀa, from solutions of the dual. A holds the centred Xᵀ."""

from fastreg_kernels.crew import shared
from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.scratch import Floats, padded, stack_room, view
from fastreg_kernels.simd import LANES, address, prefetch, splat, store
from fastreg_kernels.strips import bounds
from fastreg_kernels.tile import (
    CACHE_LINE,
    TILE_COLUMNS,
    TILE_VECTORS,
    VECTOR_BYTES,
    tile,
    transposed,
)
from fastreg_kernels.triangular import dot

# Transposing X for the tile pays from this many targets on. It takes so many rows at a time.
_TILED_TARGETS, _DEPTH = 3, 128


@inline
def _tile_slopes(A: Floats, B: Floats, j: int, vectors: int, coef: Floats, turned: Floats) -> None:
    """Fill some vectors of each target's slopes, from column j on."""
    b, later = (address(turned), turned.strides[0], VECTOR_BYTES), address(A, (j + TILE_COLUMNS, 0))
    pace = min(CACHE_LINE, 8 * TILE_COLUMNS * LANES // padded(len(coef)))
    for k in range(len(coef)):
        for v in range(TILE_VECTORS):  # Constant bounds keep this from becoming a call.
            prefetch(address(coef, (k, 1 + j + (2 * TILE_VECTORS + v) * LANES)))
            if v < vectors:
                store(coef, (k, 1 + j + v * LANES), splat(0.0))
    for top in range(0, len(B), len(turned)):
        depth = min(len(turned), len(B) - top)
        for v in range(0, vectors * LANES, LANES):
            for i in range(0, depth, LANES):
                lines = transposed(address(A, (j + v, top + i)), A.strides[0])
                for k in range(LANES):
                    store(turned, (i + k, v), lines[k])
        for k in range(0, len(coef), LANES):
            c, a = (
                (address(coef, (k, 1 + j)), coef.strides[0]),
                (address(B, (top, k)), B.strides[0]),
            )
            tile(len(coef) - k, vectors, c, a, b, depth, 1.0, (later, pace))
            later += depth * pace


@jitable
def _slopes_of_strip(
    part: int, seat: int, A: Floats, count: int, B: Floats, duals: Floats, coef: Floats
) -> None:
    turned = view(0.0, stack_room(_DEPTH * TILE_COLUMNS), (_DEPTH, TILE_COLUMNS))
    start, stop = bounds(coef.shape[1] - 1, part, count)
    tiled = stop // LANES * LANES if len(coef) >= _TILED_TARGETS else start
    for j in range(start, tiled, TILE_COLUMNS):
        _tile_slopes(A, B, j, min(TILE_VECTORS, (tiled - j) // LANES), coef, turned)
    for j in range(tiled, stop):
        for k in range(len(coef)):
            coef[k, 1 + j] = dot(A[j], duals[k], A.shape[1])


_slopes_of_strips = shared(_slopes_of_strip)


@inline
def set_slopes(A: Floats, B: Floats, duals: Floats, strips: int, coef: Floats) -> None:
    """Fill coef's slopes, from a in the columns of B, (n, padded(t)), and the rows of `duals`."""
    _slopes_of_strips(strips, strips, A, strips, B, duals, coef)
