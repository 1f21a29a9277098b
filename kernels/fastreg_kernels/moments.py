"""The moments of [X y]: weight sum, means and centred cross-products, in one array.

Moments are (HEAD + d, d + t), or (HEAD, d + t) without the cross-products. They are in *working
units*: column j times `SCALE`[j] and weights times `WEIGHT_SCALE`, powers of two that are 1 unless
squares would leave float64's range. Without an intercept, the means are taken as zero.

==============  ===============================================================================
`ORIGIN`        A value near each mean. The mean is origin + offset, to more than float64 holds.
`OFFSET`
`SQUARES`       Σ w (z − mean)² of each column.
`ROUNDING`      The share of a column's uncentred norm below which a direction is not signal.
`WEIGHT`        Σ w.
`COUNT`         The number of rows.
`FORM`          What the d rows from `HEAD` on hold, in their upper triangle: `PRODUCTS`,
                Xᶜᵀ W [Xᶜ yᶜ]; or a `FACTOR` [R Qᵀy], whose products those are.
==============  ===============================================================================
"""

import math
from typing import Any

from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.matrix import FLOAT16, FLOAT32, Matrix
from fastreg_kernels.reading import column
from fastreg_kernels.scratch import Floats, copy, fill
from fastreg_kernels.simd import LANES, Vector, load, store

WEIGHT, COUNT, FORM = (2, 1), (3, 0), (3, 1)
OFFSET, SQUARES, ROUNDING, HEAD = 4, 5, 6, 7
PRODUCTS, FACTOR = 0.0, 1.0

EPSILON = 2.0**-53
FLOAT64_ROUNDING = 1e-13
"""A few hundred ulps: above what a factorisation adds, and below any real signal."""
FLOAT32_ROUNDING = 1.2e-7
"""Two roundings of a float32. A direction mixes d columns, so it is multiplied by √d."""
FLOAT16_ROUNDING = 2.0**-11
"""One rounding of a float16, twice its typical size. Times √d, it would hide real signal."""


@inline
def moments_shape(n: int, d: int, t: int) -> tuple[int, int]:
    """Return the shape of the moments of n rows: wide data has no cross-products."""
    return HEAD + (d if n >= d else 0), d + t


@inline
def mean(moments: Floats, j: int) -> float:
    return moments[ORIGIN, j] + moments[OFFSET, j]


@inline
def uncentred_squares(moments: Floats, j: Any) -> Any:
    """Return Σ w z² of column j, or in Python of a slice of columns."""
    return moments[SQUARES, j] + moments[WEIGHT] * mean(moments, j) ** 2


@inline
def load_means(moments: Floats, j: int, count: int) -> Vector:
    """Return the means of up to `count` columns from j on, and then zeros."""
    return load(moments, (ORIGIN, j), count) + load(moments, (OFFSET, j), count)


@inline
def penalty(moments: Floats, alpha: float, j: int) -> float:
    """Return the ridge penalty of slope j in working units."""
    if moments[SCALE, j] == 1.0:
        return alpha * moments[WEIGHT_SCALE]
    return (math.sqrt(alpha) * math.sqrt(moments[WEIGHT_SCALE]) * moments[SCALE, j]) ** 2


@kernel
def has_plain_units(moments: Floats) -> bool:
    """Tell whether the columns' working units are the user's."""
    plain = True
    for scale in moments[SCALE]:
        plain &= scale == 1.0
    return plain


@inline
def rounding_of(M: Matrix, j: int, d: int) -> float:
    """Return the `ROUNDING` of M's column j, in a fit of d features."""
    kind = column(M, j)[2]
    if kind == FLOAT32:
        return FLOAT32_ROUNDING * math.sqrt(d)
    return FLOAT16_ROUNDING if kind == FLOAT16 else FLOAT64_ROUNDING


@inline
def floor(moments: Floats, j: int) -> float:
    """Return the norm below which what is left of column j is rounding."""
    return moments[ROUNDING, j] * math.sqrt(uncentred_squares(moments, j))


@inline
def sum_noise(n: float) -> float:
    """Return a generous relative error of a blocked sum of n terms, from a random walk."""
    return EPSILON * (18.0 + math.sqrt(n) / 16.0)


@jitable
def copy_triangle(moments: Floats, R: Floats) -> None:
    """Fill R, of `factor_shape`, with what it can hold of the products or the factor, and zeros."""
    fill(R, 0.0)
    columns = min(moments.shape[1], R.shape[1])
    for i in range(len(moments) - HEAD):
        for j in range(i // LANES * LANES, columns, LANES):
            store(R, (i, j), load(moments, (HEAD + i, j), columns - j))


@kernel
def keep_factor(R: Floats, moments: Floats) -> None:
    """Make R, of `factor_shape`, the moments' `FACTOR`."""
    for i in range(len(moments) - HEAD):
        copy(moments[HEAD + i], R[i, : moments.shape[1]])
    moments[FORM] = FACTOR
