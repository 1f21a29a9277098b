"""`least_squares.through_origin`, for `LANES` members side by side.

Where a column is far from zero, most of the means' weight is *withheld* from the products.
Rotations bring it in, and leave the other lanes exactly as they are.
"""

import math

from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.least_squares.through_origin import KEPT
from fastreg_kernels.many.estimate import (
    MEAN,
    OFFSET,
    OUTPUT,
    PULL,
    STATS_PROMISE,
    factored_squares,
)
from fastreg_kernels.many.sums import HEAD, SQUARES, TALLY, WEIGHT, get, put
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import Vector, first_lanes, fma, select, sqrt

# The notes' rows for √W m during the rotations, and for what the factor leaves of each target.
_ROW, _UNEXPLAINED = PULL, OFFSET
# Means magnify the noise by about d times their squares over the variance. This much is harmless.
_FAR = 1e3


@inline
def withheld_weight(sums: Floats, notes: Floats, d: int) -> Vector:
    weight, far = get(sums, TALLY, WEIGHT), first_lanes(0)
    for j in range(d if d > 1 else 0):
        squares, mean = get(sums, SQUARES, j), get(notes, MEAN, j)
        far = far | ((squares > 0.0) & (d * weight * mean * mean > _FAR * squares))
    return select(far, (1.0 - KEPT) * weight, 0.0)


@jitable
def rotate_in(sums: Floats, notes: Floats, d: int, t: int, withheld: Vector) -> None:
    """Give the factor the withheld weight of the means."""
    R, root, kept = sums[HEAD:], sqrt(withheld), get(sums, TALLY, WEIGHT) - withheld
    for j in range(d + t):
        put(notes, _ROW, j, root * get(notes, MEAN, j))
    for k in range(d, d + t):
        left = fma(kept * get(notes, MEAN, k), get(notes, MEAN, k), get(sums, SQUARES, k))
        for i in range(d):
            left = fma(-get(R, i, k), get(R, i, k), left)
        put(notes, _UNEXPLAINED, k, left)
    for i in range(d):
        tangent = get(notes, _ROW, i) * get(R, i, i)
        cosine = sqrt(1.0 / fma(tangent, tangent, 1.0))
        sine = tangent * cosine
        put(R, i, i, cosine * get(R, i, i))
        for j in range(i + 1, d + t):
            own, new = get(R, i, j), get(notes, _ROW, j)
            put(R, i, j, fma(cosine, own, sine * new))
            put(notes, _ROW, j, fma(cosine, new, -sine * own))
    for k in range(d, d + t):
        new = get(notes, _ROW, k)
        put(notes, _UNEXPLAINED, k, fma(new, new, get(notes, _UNEXPLAINED, k)))


@jitable
def rotated_residuals(
    sums: Floats, notes: Floats, d: int, k: int, alpha: float, errors: tuple[Vector, Vector]
) -> Vector:
    """Return Σ w r² of column k after `rotate_in`, or NaN where it is not accurate.

    `errors` are the noise of a product, and the error that uncentred products would have given.
    """
    (noise, plain_error), left = errors, get(notes, _UNEXPLAINED, k)
    size = factored_squares(sums, notes, k, 0.0)
    for j in range(d):
        slope = get(notes, OUTPUT, 1 + j)
        left = fma(-alpha * slope, slope, left)
        size = fma(factored_squares(sums, notes, j, alpha) * slope, slope, size)
    error = fma(noise, size, sqrt(noise * left) * sqrt(plain_error))
    return select((error < STATS_PROMISE * left) & (get(sums, SQUARES, k) > 0.0), left, math.nan)
