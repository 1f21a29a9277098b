"""New rows absorbed into a triangular factor, by Householder reflections.

Reflection k joins row k of R with the new rows, and its vector is their column k as it then stands.
A panel of reflections is found one by one, and reaches the columns to its right through tiles.
"""

import math
from typing import Any

from fastreg_kernels.jit import inline, kernel, subroutine
from fastreg_kernels.scratch import Floats, fill, padded, stack_room, view
from fastreg_kernels.simd import LANES, address, fma, load, store
from fastreg_kernels.tile import (
    DOT_COLUMNS,
    TILE_COLUMNS,
    TILE_VECTORS,
    VECTOR_BYTES,
    dot_tile,
    tile,
)
from fastreg_kernels.triangular import dot

_PANEL = 2 * DOT_COLUMNS
# Columns that a panel meets at a time: whole tiles of both kinds, which stay in cache meanwhile.
_STRIP = 24
# Far below any data in working units, and still safe to divide by.
_NEGLIGIBLE_SQUARES = 1e-290

_Terms = tuple[float, float, float]


@inline
def _reflected(old: Any, product: Any, terms: _Terms) -> tuple[Any, Any]:
    """Return an entry of R after a reflection, and the share of the vector that its column gains.

    The entry is found as a small change to the old one, so that long runs round it once a block.
    """
    growth, inverse_norm, inverse_head = terms
    new = fma(fma(-old, growth, product), inverse_norm, old)
    return new, -(old + new) * inverse_head


@inline
def _reflect(R: Floats, k: int, stop: int, block: Floats, count: int) -> _Terms:
    """Find reflection k, apply it to the columns before `stop`, and return its terms."""
    vector = block[k]
    squares = dot(vector, vector, count)
    if squares < _NEGLIGIBLE_SQUARES:
        return 0.0, 0.0, 0.0
    norm = math.sqrt(fma(R[k, k], R[k, k], squares))
    inverse_head = 1.0 / (R[k, k] + norm)
    terms, R[k, k] = (squares * inverse_head, 1.0 / norm, inverse_head), norm
    for j in range(k + 1, stop):
        other = block[j]
        R[k, j], share = _reflected(R[k, j], dot(vector, other, count), terms)
        for i in range(0, count, LANES):
            store(other, i, fma(share, load(vector, i), load(other, i)))
    return terms


@inline
def _products(block: Floats, first: int, start: int, stop: int, count: int, out: Floats) -> None:
    """out[k, j] = block[first + k] · block[start + j], where that is on or above the diagonal."""
    fill(out, 0.0)
    for j in range(start, stop, DOT_COLUMNS):
        for k in range(first, min(first + _PANEL, j + 1), DOT_COLUMNS):
            a, b = address(block, (k, 0)), address(block, (j, 0))
            dot_tile(
                address(out, (k - first, j - start)), 8 * _STRIP, a, b, block.strides[0], count
            )


@subroutine
def _apply_panel(
    R: Floats, first: int, edge: int, terms: Floats, block: Floats, count: int
) -> None:
    """Apply the panel of reflections from `first` on to the columns from `edge` on."""
    overlaps = view(0.0, stack_room(_PANEL * _STRIP), (_PANEL, _STRIP))
    shares = view(0.0, stack_room(_PANEL * _STRIP), (_PANEL, _STRIP))
    step, length = block.strides[0], padded(count)
    _products(block, first, first, first + _PANEL, count, overlaps)
    for start in range(edge, len(block), _STRIP):
        width = min(_STRIP, len(block) - start)
        _products(block, first, start, start + width, count, shares)
        for k in range(_PANEL):
            own = terms[k, 0], terms[k, 1], terms[k, 2]
            for j in range(0, width, LANES):
                product = load(shares, (k, j))
                for earlier in range(k):
                    product = fma(overlaps[earlier, k], load(shares, (earlier, j)), product)
                new, share = _reflected(load(R, (first + k, start + j), width - j), product, own)
                store(R, (first + k, start + j), new, width - j)
                store(shares, (k, j), share)
        for j in range(0, width, LANES):
            for i in range(0, length, TILE_COLUMNS):
                c, a = (address(block, (start + j, i)), step), (address(shares, (0, j)), 8 * _STRIP)
                b = address(block, (first, i)), step, VECTOR_BYTES
                tile(width - j, min(TILE_VECTORS, (length - i) // LANES), c, a, b, _PANEL, 1.0, a)


@kernel
def absorb(R: Floats, d: int, block: Floats, rows: int, lead: int) -> None:
    """Update the first d rows of R so that RᵀR gains BᵀB.

    The new `rows` B are given as columns: block[j, i] = B[i, j], then zeros up to a whole vector.
    Column j is zero from row j + `lead` on, which spares a triangle two thirds of the work.
    The block is overwritten. R's diagonal stays non-negative.
    """
    terms = view(0.0, stack_room(3 * _PANEL), (_PANEL, 3))
    for first in range(0, d, _PANEL):
        count = max(0, min(rows, first + _PANEL - 1 + lead))
        tiled = (len(block) - first - _PANEL) // DOT_COLUMNS * DOT_COLUMNS
        tiled, acts = tiled if tiled >= _PANEL and first + _PANEL <= d else 0, False
        for k in range(min(_PANEL, d - first)):
            found = _reflect(R, first + k, len(block) - tiled, block, count)
            terms[k, 0], terms[k, 1], terms[k, 2] = found
            acts |= found[1] != 0.0
        if tiled and acts:
            _apply_panel(R, first, len(block) - tiled, terms, block, count)
