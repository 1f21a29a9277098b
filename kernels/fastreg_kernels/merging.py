"""The moments of two sets of rows together, from the moments of each (Chan, Golub and LeVeque).

With δ the difference of the means, the centred products add, and gain δδᵀ · W₁W₂ / (W₁ + W₂).
"""

import math

from numba.core import types

from fastreg_kernels.compensated import two_sum
from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE
from fastreg_kernels.jit import entry, inline, jitable, kernel, sizing
from fastreg_kernels.moments import COUNT, FACTOR, FORM, HEAD, OFFSET, ROUNDING, SQUARES, WEIGHT
from fastreg_kernels.qr import absorb_space, absorb_triangle
from fastreg_kernels.scratch import Floats, carve, space


@inline
def _is_zero(moments: Floats, j: int) -> bool:
    return moments[SQUARES, j] == moments[ORIGIN, j] == moments[OFFSET, j] == 0.0


@jitable
def _convert(moments: Floats, scales: Floats, weight_scale: float, ratios: Floats) -> None:
    """Put moments into other working units."""
    by_weight = weight_scale / moments[WEIGHT_SCALE]
    same = by_weight == 1.0
    for j in range(len(scales)):
        ratios[j] = 1.0 if _is_zero(moments, j) else scales[j] / moments[SCALE, j]
        same &= ratios[j] == 1.0
        moments[SCALE, j] = scales[j]
        moments[ORIGIN, j] *= ratios[j]
        moments[OFFSET, j] *= ratios[j]
        moments[SQUARES, j] *= ratios[j] * ratios[j] * by_weight
    moments[WEIGHT_SCALE] = weight_scale
    moments[WEIGHT] *= by_weight
    for i in range(0 if same else len(moments) - HEAD):
        by_row = math.sqrt(by_weight) if moments[FORM] == FACTOR else by_weight * ratios[i]
        for j in range(i, len(scales)):
            moments[HEAD + i, j] *= by_row * ratios[j]


@jitable
def _share_units(a: Floats, b: Floats, scratch: Floats) -> None:
    """Put both into the units of whichever has the larger values, column by column."""
    scales, scratch = carve(scratch, (a.shape[1],))
    ratios, scratch = carve(scratch, (a.shape[1],))
    for j in range(len(scales)):
        if _is_zero(a, j) == _is_zero(b, j):
            scales[j] = min(a[SCALE, j], b[SCALE, j])
        else:
            scales[j] = b[SCALE, j] if _is_zero(a, j) else a[SCALE, j]
    weight_scale = min(a[WEIGHT_SCALE], b[WEIGHT_SCALE])
    _convert(a, scales, weight_scale, ratios)
    _convert(b, scales, weight_scale, ratios)


@kernel
def merge_moments(total: Floats, part: Floats, scratch: Floats) -> None:
    """Merge `part` into `total`. They have one shape and form; `part` may change its units."""
    _share_units(total, part, scratch)
    d, columns = len(total) - HEAD, total.shape[1]
    gap, scratch = carve(scratch, (1, columns))
    weight = total[WEIGHT] + part[WEIGHT]
    own, share = total[WEIGHT] / weight, part[WEIGHT] / weight
    # Move from the heavier mean, so that the step and its rounding are small.
    base, step = (total, share) if share <= own else (part, -own)
    for j in range(columns):
        delta = (part[ORIGIN, j] - total[ORIGIN, j]) + (part[OFFSET, j] - total[OFFSET, j])
        gap[0, j] = delta * math.sqrt(total[WEIGHT] * share)
        total[ORIGIN, j], total[OFFSET, j] = two_sum(
            base[ORIGIN, j], base[OFFSET, j] + step * delta
        )
        total[SQUARES, j] += part[SQUARES, j] + gap[0, j] ** 2
        total[ROUNDING, j] = max(total[ROUNDING, j], part[ROUNDING, j])
    total[WEIGHT] = weight
    total[COUNT] += part[COUNT]
    if total[FORM] == FACTOR:
        absorb_triangle(total[HEAD:], part[HEAD:], scratch)
        absorb_triangle(total[HEAD:], gap, scratch)
        return
    for i in range(d):
        sums, terms, gaps = total[HEAD + i, i:], part[HEAD + i, i:], gap[0, i:]
        for j in range(len(sums)):
            sums[j] += terms[j] + gaps[0] * gaps[j]


@sizing
def merge_space(d: int, t: int) -> int:
    return 2 * space(d + t) + absorb_space(d, t)


_TABLE = types.float64[:, ::1]
merge_entry = entry(merge_moments, _TABLE, _TABLE, types.float64[::1])
