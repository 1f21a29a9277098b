"""The triangular factor of the centred rows, with the accuracy of QR.

Where Cholesky's factor R₁ of the cross-products has some digits, `whitening` gives it the rest.
Other rows take Householder reflections.
"""

import math

import numpy as np
from numba.core import types

from fastreg_kernels.centring import read_rows
from fastreg_kernels.jit import driver, in_python, jitable, kernel, shortcut, sizing
from fastreg_kernels.matrix import ROWS, Rows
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
from fastreg_kernels.passes import row_pass
from fastreg_kernels.probing import PROBE_COLUMNS, PROBE_MARGIN, probe
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.reflections import absorb
from fastreg_kernels.scratch import LINE, Floats, carve, fill, misalignment, padded, reserve, space
from fastreg_kernels.triangular import cholesky, factor_shape, factor_space
from fastreg_kernels.whitening import pass_nanoseconds, whiten, whiten_pass_space, whiten_space

# Merging two factors costs as much as this many rows for each column.
_MERGED_ROWS = 0.25
# Where inverting the products magnifies errors no more than this, R₁ is as good as QR's factor.
_HARMLESS = 8.0
# Threads gain less on a pass this short than its driver costs in Python.
_BRIEF_NS = 200e3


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
        absorb(R, len(R), block, count, 1 - start)


@sizing
def absorb_space(d: int, t: int) -> int:
    return space((d + t) * min(padded(d), BLOCK))


@sizing
def absorb_rows_space(n: int, d: int, t: int) -> int:
    return space((d + t) * min(padded(max(n, d)), BLOCK)) + space(BLOCK)


@jitable
def absorb_rows(rows: Rows, moments: Floats, R: Floats, scratch: Floats) -> None:
    """Update R so that RᵀR gains the products of rows, centred as their moments say."""
    n, d = rows.X.n, rows.X.d
    block, scratch = carve(scratch, (d + rows.y.d, min(padded(n), BLOCK)))
    roots, scratch = carve(scratch, (BLOCK,))
    for start in range(0, n, BLOCK):
        count = min(BLOCK, n - start)
        read_rows(rows, start, count, moments, roots, block)
        absorb(R, d, block, count, count)


@kernel
def _reflect_part(rows: Rows, moments: Floats, R: Floats, scratch: Floats) -> None:
    fill(R, 0.0)
    absorb_rows(rows, moments, R, scratch)


_reflect = row_pass(
    _reflect_part, absorb_triangle, pass_nanoseconds, absorb_rows_space, _MERGED_ROWS
)


@kernel
def _first_factor(moments: Floats, R: Floats, norms: Floats, scratch: Floats) -> float:
    """Fill R with R₁, and return the norm of the scaled products' inverse, or infinity."""
    d = len(moments) - HEAD
    probes, scratch = carve(scratch, (d, PROBE_COLUMNS))
    copy_triangle(moments, R)
    if not cholesky(R, d):
        return math.inf
    for j in range(d):  # The products' errors go with the squares about the origin.
        shifted = moments[SQUARES, j] + moments[WEIGHT] * moments[OFFSET, j] ** 2
        norms[j], probes[j, -1] = math.sqrt(shifted), 0.0
    return probe(R, norms, probes)[0]


@driver
def factor_rows_within(rows: Rows, allowed: float, moments: Floats, scratch: Floats) -> None:
    """Like `factor_rows`, but noise in the scaled products may still grow `allowed` times."""
    if moments[FORM] == FACTOR:
        return
    d, t = rows.X.d, rows.y.d
    first, rest = carve(reserve(scratch, _own_space(d, t)), factor_shape(d, t))
    norms, rest = carve(rest, (d,))
    inverse_norm = _first_factor(moments, first, norms, rest)
    moments[FORM] = FACTOR
    if inverse_norm <= _HARMLESS * math.sqrt(d):
        keep_factor(first, moments)
        return
    has_digits = PROBE_MARGIN * sum_noise(moments[COUNT]) * inverse_norm < 1.0
    if not (has_digits and whiten(rows, (first, norms), allowed, moments, rest)):
        _reflect(rows, moments, moments[HEAD:], scratch)


@kernel
def _factor_at_once(rows: Rows, moments: Floats, scratch: Floats) -> None:
    factor_rows_within(rows, 0.0, moments, scratch[misalignment(scratch) :])


_at_once = shortcut(_factor_at_once, ROWS, types.float64[:, ::1], types.float64[::1])


def _factor_from_python(rows: Rows, moments: Floats, scratch: Floats) -> None:
    n, d, t = rows.X.n, rows.X.d, rows.y.d
    if n * pass_nanoseconds(d, t) <= _BRIEF_NS and (run := _at_once()):
        run(rows, moments, np.empty(LINE + factor_rows_space(n, d, t)))
    else:
        factor_rows_within(rows, 0.0, moments, scratch)


@in_python(_factor_from_python)
def factor_rows(rows: Rows, moments: Floats, scratch: Floats) -> None:
    """Replace any cross-products in the rows' measured moments with their `FACTOR`."""
    factor_rows_within(rows, 0.0, moments, scratch)


@sizing
def _own_space(d: int, t: int) -> int:
    return factor_space(d, t) + space(d) + whiten_space(d, t)


@sizing
def factor_rows_space(n: int, d: int, t: int) -> int:
    reflecting = space(d * (d + t)) + absorb_rows_space(n, d, t)
    return _own_space(d, t) + max(whiten_pass_space(n, d, t), reflecting)
