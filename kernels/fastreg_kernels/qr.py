"""The triangular factor of the centred rows, with the accuracy of QR.

Cholesky's factor R₁ of the cross-products has the square of the rows' condition in its error. Where
that leaves some digits, Z = X R₁⁻¹ is nearly orthogonal, so the factor R₂ of ZᵀZ is accurate, and
R₂R₁ is that of X (CholeskyQR2; Yamamoto and others, 2015). Other rows take Householder reflections.
"""

import math

from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE, read_root_weights
from fastreg_kernels.jit import driver, inline, jitable, kernel
from fastreg_kernels.matrix import Matrix, Rows
from fastreg_kernels.moments import (
    COUNT,
    FACTOR,
    FORM,
    HEAD,
    OFFSET,
    SQUARES,
    WEIGHT,
    copy_triangle,
    keep_factor,
    sum_noise,
)
from fastreg_kernels.passes import add, row_pass
from fastreg_kernels.probing import PROBE_COLUMNS, PROBE_MARGIN, probe
from fastreg_kernels.reading import BLOCK, read_block
from fastreg_kernels.reflections import absorb
from fastreg_kernels.scratch import Floats, carve, copy, fill, padded, reserve, space
from fastreg_kernels.simd import LANES, address, fma, load, store
from fastreg_kernels.tile import (
    DOT_COLUMNS,
    TILE_COLUMNS,
    TILE_VECTORS,
    VECTOR_BYTES,
    add_dots,
    tile,
    whole_dots,
)
from fastreg_kernels.triangular import cholesky, factor_shape, factor_space, solve_lower

# Rows in a block of the second pass: whole tiles, and an odd number of cache lines.
_HEIGHT = 216
# Where inverting the products magnifies errors no more than this, R₁ is as good as QR's factor.
_HARMLESS = 8.0


@jitable
def read_centred(
    M: Matrix, first: int, start: int, roots: Floats, moments: Floats, out: Floats
) -> None:
    """out[j, i] = roots[i] · (M[start + i, j] − mean) in working units.

    Zeros follow up to a whole vector. M holds the moments' columns from `first` on.
    """
    count = len(roots)
    read_block(M, start, count, out)
    for j in range(M.d):
        scale, origin = moments[SCALE, first + j], moments[ORIGIN, first + j]
        offset, values = moments[OFFSET, first + j], out[j]
        for i in range(0, count, LANES):
            centred = fma(load(values, i), scale, -origin) - offset
            store(values, i, centred * load(roots, i, count - i))


@kernel
def absorb_triangle(R: Floats, other: Floats, scratch: Floats) -> None:
    """Update R so that RᵀR gains the products of other upper triangular rows."""
    height, columns = other.shape
    block, scratch = carve(scratch, (columns, min(padded(height), BLOCK)))
    for start in range(0, height, BLOCK):
        count = min(BLOCK, height - start)
        fill(block, 0.0)
        for i in range(count):
            for j in range(start + i, columns):
                block[j, i] = other[start + i, j]
        absorb(R, len(R), block, count)


@jitable
def absorb_space(d: int, t: int) -> int:
    return space((d + t) * min(padded(d), BLOCK))


@inline
def _read_rows(
    rows: Rows, start: int, count: int, moments: Floats, roots: Floats, block: Floats
) -> None:
    """Fill the block's columns with `count` rows of [X y], centred and weighted."""
    read_root_weights(rows.w, start, count, moments[WEIGHT_SCALE], roots)
    read_centred(rows.X, 0, start, roots[:count], moments, block)
    read_centred(rows.y, rows.X.d, start, roots[:count], moments, block[rows.X.d :])


@jitable
def _part_space(n: int, d: int, t: int) -> int:
    return space((d + t + DOT_COLUMNS) * min(padded(max(n, d)), _HEIGHT)) + space(_HEIGHT)


@kernel
def _reflect_part(rows: Rows, moments: Floats, R: Floats, scratch: Floats) -> None:
    n, d = rows.X.n, rows.X.d
    block, scratch = carve(scratch, (d + rows.y.d, min(padded(n), BLOCK)))
    roots, scratch = carve(scratch, (BLOCK,))
    fill(R, 0.0)
    for start in range(0, n, BLOCK):
        count = min(BLOCK, n - start)
        _read_rows(rows, start, count, moments, roots, block)
        absorb(R, d, block, count)


@inline
def _products_shape(d: int, t: int) -> tuple[int, int]:
    """Return a shape that suits both the dot tiles and `cholesky`."""
    return factor_shape(whole_dots(d), whole_dots(d + t) - whole_dots(d))


@kernel
def _whiten_part(rows: Rows, setting: tuple[Floats, Floats], C: Floats, scratch: Floats) -> None:
    """Fill C's upper triangle with Zᵀ[Z y]."""
    n, d, (moments, R) = rows.X.n, rows.X.d, setting
    block, scratch = carve(scratch, (whole_dots(d + rows.y.d), min(padded(n), _HEIGHT)))
    roots, scratch = carve(scratch, (_HEIGHT,))
    fill(C, 0.0)
    for start in range(0, n, _HEIGHT):
        count = min(_HEIGHT, n - start)
        if start == 0 or count < _HEIGHT:
            fill(block, 0.0)
        _read_rows(rows, start, count, moments, roots, block)
        solve_lower(R, block[:d])
        add_dots(block, d, 0, count, C)


@jitable
def _nanoseconds(d: int, t: int) -> float:
    return 2.0 + (d + t) * (0.5 + 0.03 * d)


_reflect = row_pass(_reflect_part, absorb_triangle, _nanoseconds, _part_space, 0.25)
_whiten = row_pass(_whiten_part, add, _nanoseconds, _part_space)


@kernel
def _first_factor(moments: Floats, R: Floats, scratch: Floats) -> float:
    """Fill R with R₁, and return the norm of the scaled products' inverse, or infinity."""
    d = len(moments) - HEAD
    probes, scratch = carve(scratch, (d, PROBE_COLUMNS))
    norms, scratch = carve(scratch, (d,))
    copy_triangle(moments, R)
    if not cholesky(R, d):
        return math.inf
    for j in range(d):  # The products' errors go with the squares about the origin.
        shifted = moments[SQUARES, j] + moments[WEIGHT] * moments[OFFSET, j] ** 2
        norms[j], probes[j, -1] = math.sqrt(shifted), 0.0
    return probe(R, norms, probes)[0]


@kernel
def _join(first: Floats, C: Floats, R: Floats, scratch: Floats) -> bool:
    """Factor the products C, and fill R with [R₂R₁ Qᵀy], or return False."""
    d = len(R)
    turned, _ = carve(scratch, (d, LANES))
    if not cholesky(C, d):
        return False
    for top in range(0, d, LANES):
        for i in range(top, min(top + LANES, d)):
            copy(R[i], C[i, : R.shape[1]])
            for k in range(top, d):
                turned[k, i - top] = C[i, k]
            fill(C[i], 0.0)
        a = address(turned, (top, 0)), VECTOR_BYTES
        for j in range(top, d, TILE_COLUMNS):
            c, b = (address(C, (top, j)), C.strides[0]), address(first, (top, j))
            vectors, depth = (
                min(TILE_VECTORS, padded(d - j) // LANES),
                min(d, j + TILE_COLUMNS) - top,
            )
            tile(d - top, vectors, c, a, (b, first.strides[0], VECTOR_BYTES), depth, 1.0, a)
        for i in range(top, min(top + LANES, d)):
            copy(R[i, :d], C[i, :d])
    return True


@driver
def factor_rows(rows: Rows, moments: Floats, scratch: Floats) -> None:
    """Replace any cross-products in the rows' measured moments with their `FACTOR`."""
    if moments[FORM] == FACTOR:
        return
    d, t, R = rows.X.d, rows.y.d, moments[HEAD:]
    first, rest = carve(reserve(scratch, _own_space(d, t)), factor_shape(d, t))
    inverse_norm = _first_factor(moments, first, rest)
    moments[FORM] = FACTOR
    if inverse_norm <= _HARMLESS * math.sqrt(d):
        keep_factor(first, moments)
        return
    if PROBE_MARGIN * sum_noise(moments[COUNT]) * inverse_norm < 1.0:
        C, rest = carve(rest, _products_shape(d, t))
        _whiten(rows, (moments, first), C, rest)
        if _join(first, C, R, rest):
            return
    _reflect(rows, moments, R, scratch)


@jitable
def _own_space(d: int, t: int) -> int:
    height, width = _products_shape(d, t)
    return factor_space(d, t) + space(height * width) + d * PROBE_COLUMNS + space(d)


@jitable
def factor_rows_space(n: int, d: int, t: int) -> int:
    return 2 * _own_space(d, t) + _part_space(n, d, t)
