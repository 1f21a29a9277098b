"""Blocks of rows as a second pass reads them: centred, weighted and in working units."""

from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE, read_root_weights
from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.matrix import Matrix, Rows
from fastreg_kernels.moments import OFFSET
from fastreg_kernels.reading import read_block
from fastreg_kernels.scratch import Floats, padded, view
from fastreg_kernels.simd import LANES, address, fma, load, store


@jitable
def read_centred(
    M: Matrix, first: int, start: int, roots: Floats, moments: Floats, out: Floats
) -> None:
    """out[j, i] = roots[i] · (M[start + i, j] − mean) in working units.

    Zeros follow up to a whole vector, as they must follow the roots. M holds the moments' columns
    from `first` on.
    """
    count = len(roots)
    factors = view(0.0, address(roots), (padded(count),))
    read_block(M, start, count, out)
    for j in range(M.d):
        scale, origin = moments[SCALE, first + j], moments[ORIGIN, first + j]
        offset, values = moments[OFFSET, first + j], out[j]
        for i in range(0, count, LANES):
            store(values, i, (fma(load(values, i), scale, -origin) - offset) * load(factors, i))


@inline
def read_rows(
    rows: Rows, start: int, count: int, moments: Floats, roots: Floats, block: Floats
) -> None:
    """Fill the block's columns with `count` rows of [X y], centred and weighted."""
    read_root_weights(rows.w, start, count, moments[WEIGHT_SCALE], roots)
    read_centred(rows.X, 0, start, roots[:count], moments, block)
    read_centred(rows.y, rows.X.d, start, roots[:count], moments, block[rows.X.d :])
