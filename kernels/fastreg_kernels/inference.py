"""What standard errors are made of: a root of (XᵀWX)⁻¹."""

import math

from numba.core import types

from fastreg_kernels.gram import SCALE, WEIGHT_SCALE
from fastreg_kernels.jit import entry, kernel
from fastreg_kernels.moments import FORM, HEAD, PRODUCTS, SQUARES, WEIGHT, mean
from fastreg_kernels.scales import LARGEST, SMALLEST
from fastreg_kernels.scratch import Floats, fill
from fastreg_kernels.simd import LANES, fma, load, splat, total
from fastreg_kernels.triangular import back_substitute, cholesky


@kernel
def invert_factor(moments: Floats, R: Floats, inverse: Floats) -> float:
    """Fill R, of `factor_shape(d, 0)`, with X's factor, and `inverse`, (d, padded(d)), with R⁻¹.

    Return the sum of the variance inflation factors, or infinity if there is no factor.
    """
    d = len(inverse)
    fill(R, 0.0)
    fill(inverse, 0.0)
    for i in range(d):
        inverse[i, i] = 1.0
        for j in range(i, d):
            R[i, j] = moments[HEAD + i, j]
    if moments[FORM] == PRODUCTS and not cholesky(R, d):
        return math.inf
    # By columns, R times the inverse is I to rounding. By rows, X times it is far from orthonormal.
    back_substitute(R, inverse, True)
    inflation = 0.0
    for i in range(d):
        for j in range(i, d):
            inflation += moments[SQUARES, i] * inverse[i, j] * inverse[i, j]
    return inflation


@kernel
def covariance_root(moments: Floats, inverse: Floats, intercept: bool, root: Floats) -> None:
    """Fill `root`, (1 + d, 1 + rank), so that √w [1 X] root has orthonormal columns.

    The first `rank` columns of `inverse` do that for the centred X in working units; `root` is in
    the user's. Without an intercept, its first row and column are zero.
    """
    unit = math.sqrt(moments[WEIGHT_SCALE])
    fill(root, 0.0)
    root[0, 0] = unit / math.sqrt(moments[WEIGHT]) if intercept else 0.0
    for j in range(len(inverse)):
        for k in range(root.shape[1] - 1):
            root[0, 1 + k] -= mean(moments, j) * inverse[j, k] * unit
            root[1 + j, 1 + k] = inverse[j, k] * unit * moments[SCALE, j]


@kernel
def row_norms(A: Floats, factor: float, out: Floats) -> None:
    """out[i] = factor · ‖A[i]‖, even where the squares of A leave float64's range."""
    for i in range(len(A)):
        row, sums = A[i], splat(0.0)
        for j in range(0, len(row), LANES):
            values = load(row, j, len(row) - j)
            sums = fma(values, values, sums)
        if SMALLEST < total(sums) < LARGEST:
            out[i] = factor * math.sqrt(total(sums))
            continue
        largest = squares = 0.0
        for value in row:
            largest = max(largest, abs(value))
        for value in row:
            squares += (value / largest) ** 2 if value else 0.0
        out[i] = factor * largest * math.sqrt(squares)


# A small summary takes microseconds, of which dispatch would be a tenth.
_FLAT, _TABLE = types.float64[::1], types.float64[:, ::1]
row_norms_entry = entry(row_norms, _TABLE, types.float64, _FLAT)
invert_factor_entry = entry(invert_factor, _TABLE, _TABLE, _TABLE)
covariance_root_entry = entry(covariance_root, _TABLE, _TABLE, types.boolean, _TABLE)
