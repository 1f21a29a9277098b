"""The triangular factor of the centred rows by QR, which does not square their condition."""

from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE, read_root_weights
from fastreg_kernels.jit import driver, jitable, kernel
from fastreg_kernels.matrix import Matrix, Rows
from fastreg_kernels.moments import FACTOR, FORM, HEAD, OFFSET
from fastreg_kernels.passes import row_pass
from fastreg_kernels.reading import BLOCK, read_block
from fastreg_kernels.reflections import absorb
from fastreg_kernels.scratch import Floats, carve, fill, padded, space
from fastreg_kernels.simd import LANES, fma, load, store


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
def factor_rows_space(n: int, d: int, t: int) -> int:
    return space(d * (d + t)) + space((d + t) * min(padded(max(n, d)), BLOCK)) + BLOCK


@kernel
def _factor_part(rows: Rows, moments: Floats, R: Floats, scratch: Floats) -> None:
    X, y, w = rows
    block, scratch = carve(scratch, (X.d + y.d, min(padded(X.n), BLOCK)))
    roots, scratch = carve(scratch, (BLOCK,))
    fill(R, 0.0)
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        read_root_weights(w, start, count, moments[WEIGHT_SCALE], roots)
        read_centred(X, 0, start, roots[:count], moments, block)
        read_centred(y, X.d, start, roots[:count], moments, block[X.d :])
        absorb(R, X.d, block, count)


@jitable
def _nanoseconds(d: int, t: int) -> float:
    return 3.0 + (d + t) * (0.6 + 0.04 * d)


_factor = row_pass(_factor_part, absorb_triangle, _nanoseconds, factor_rows_space)


@driver
def factor_rows(rows: Rows, moments: Floats, scratch: Floats) -> None:
    """Replace the cross-products in the rows' measured moments with their `FACTOR`."""
    _factor(rows, moments, moments[HEAD:], scratch)
    moments[FORM] = FACTOR
