"""A fit in a single compiled call, for problems too small to pay for a driver in Python.

Each kernel fills a calibration and its path, and returns an `Extraction`. If that is not
`accurate`, the problem needs the driver.
"""

from numba.core import types

from fastreg_kernels.jit import entry, inline, jitable, kernel
from fastreg_kernels.matrix import ROWS, Rows
from fastreg_kernels.moments import measure_in_units, use_plain_units
from fastreg_kernels.pls.components import Calibration, coefficients
from fastreg_kernels.pls.driver import Setting, fit_space
from fastreg_kernels.pls.extraction import Extraction, from_products, from_rows
from fastreg_kernels.scratch import LINE, Floats, misalignment


@inline
def _measured(rows: Rows, moments: Floats, scratch: Floats) -> bool:
    use_plain_units(moments)
    return measure_in_units(rows, True, 0.0, moments, scratch)


@inline
def _concluded(found: Extraction, calibration: Calibration, path: Floats) -> Extraction:
    finite = coefficients(calibration, found.components, path)
    return Extraction(found.components, found.accurate and finite, found.variation)


@kernel
def _tall(
    rows: Rows, scale: bool, survey: bool, calibration: Calibration, path: Floats, scratch: Floats
) -> Extraction:
    scratch = scratch[misalignment(scratch) :]
    if not _measured(rows, calibration.moments, scratch):
        return Extraction(0, False, 0.0)
    return _concluded(from_products(calibration, scale, scratch), calibration, path)


@kernel
def _wide(
    rows: Rows, scale: bool, survey: bool, calibration: Calibration, path: Floats, scratch: Floats
) -> Extraction:
    scratch = scratch[misalignment(scratch) :]
    if not _measured(rows, calibration.moments, scratch):
        return Extraction(0, False, 0.0)
    return _concluded(from_rows(rows, calibration, scale, survey, scratch), calibration, path)


@jitable
def quick_space(n: int, d: int, t: int, setting: Setting) -> int:
    return LINE + fit_space(n, d, t, setting)


_FLAT, _TABLE = types.float64[::1], types.float64[:, ::1]
_CALIBRATION = types.NamedTuple((_TABLE, _FLAT, _TABLE), Calibration)
_ARGUMENTS = ROWS, types.boolean, types.boolean, _CALIBRATION, types.float64[:, :, ::1], _FLAT
tall, wide = entry(_tall, *_ARGUMENTS), entry(_wide, *_ARGUMENTS)
