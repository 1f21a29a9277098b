"""The driver: tall data is fitted from its moments, and wide data from its rows.

Cross-products that prove too coarse for a late component give way to a factor from QR, or to
the rows themselves if passes over them cost less.
"""

from typing import NamedTuple

from fastreg_kernels.gram import gram_nanoseconds
from fastreg_kernels.jit import driver, inline, jitable, sizing
from fastreg_kernels.matrix import Matrix, Rows
from fastreg_kernels.measuring import measure, measure_space
from fastreg_kernels.moments import FACTOR, FORM, HEAD
from fastreg_kernels.pls.components import Calibration, coefficients, component_length
from fastreg_kernels.pls.extraction import (
    CACHED_VALUES,
    UNMEASURED,
    Extraction,
    from_factor,
    from_moments_space,
    from_products,
    from_rows,
    from_rows_space,
    is_converted,
    measure_and_sweep,
    reads_in_place,
    suits_sweeps,
)
from fastreg_kernels.pls.sweep import sweep_space
from fastreg_kernels.qr import factor_rows, factor_rows_space
from fastreg_kernels.scratch import Floats, carve, copy, reserve, space
from fastreg_kernels.status import Status
from fastreg_kernels.strips import VALUE_NANOSECONDS, has_dense_rows

# Up to this many multiplications QR costs little, and it lets the fit take further rows.
_CHEAP_QR_WORK = 1e8
# QR costs about as much as one pass for every so many columns.
_COLUMNS_A_PASS = 4
# The scores may take this share of X's values, which is 5% of float32, and this many more.
_SCORES_SHARE, _SPARE_VALUES = 0.025, 300_000
# With fewer columns, cross-products cost less than any passes.
_FEWEST_SWEPT_COLUMNS = 32
# What it costs to start, centre and keep a cross-product, and a row of a sweep beyond its values.
_PRODUCT_NS, _ROW_NS = 2.0, 4.0
# A sweep that converts its rows takes this many times as long.
_CONVERTING = 3.0


class Setting(NamedTuple):
    n_components: int
    scale: bool


@inline
def most_components(n: int, d: int, setting: Setting) -> int:
    """Return how many components to look for: centred rows have no greater rank."""
    return min(setting.n_components, n - 1, d)


@inline
def sweeps_nanoseconds(n: int, d: int, t: int, k: int) -> float:
    """Return the rough cost of k components from the rows."""
    return (k + t + 1) * n * (d * VALUE_NANOSECONDS + _ROW_NS + k * VALUE_NANOSECONDS)


@inline
def products_nanoseconds(n: int, d: int, t: int, k: int) -> float:
    """Return the rough cost of k components from the cross-products of n rows."""
    return n * gram_nanoseconds(d, t) + d * d * (_PRODUCT_NS + k * VALUE_NANOSECONDS)


@inline
def sweeps_cost_less(X: Matrix, t: int, k: int) -> bool:
    """Tell whether k components of tall rows are found sooner without their cross-products."""
    sweeps = sweeps_nanoseconds(X.n, X.d, t, k) * (_CONVERTING if is_converted(X) else 1.0)
    return sweeps < products_nanoseconds(X.n, X.d, t, k)


@jitable
def carve_calibration(d: int, t: int, k: int, products: bool, scratch: Floats) -> tuple:
    moments, scratch = carve(scratch, (HEAD + d * products, d + t))
    units, scratch = carve(scratch, (d + t,))
    components, scratch = carve(scratch, (k, component_length(d, t)))
    return Calibration(moments, units, components), scratch


@sizing
def calibration_space(d: int, t: int, k: int, products: bool) -> int:
    return space((HEAD + d * products) * (d + t)) + space(d + t) + space(k * component_length(d, t))


@driver
def solve(calibration: Calibration, scale: bool, scratch: Floats) -> Extraction:
    """Fill the units and components from the moments, in either form; see `from_moments_space`."""
    moments, units, components = calibration
    d = len(moments) - HEAD
    scratch = reserve(scratch, from_moments_space(d, len(units) - d, len(components)))
    if moments[FORM] == FACTOR:
        return from_factor(calibration, scale, scratch)
    return from_products(calibration, scale, scratch)


@inline
def room_for_scores(n: int, d: int) -> int:
    """Return the values that passes over tall rows may keep."""
    return int(_SCORES_SHARE * n * d) + _SPARE_VALUES if d >= _FEWEST_SWEPT_COLUMNS else 0


@inline
def sweeps_beat_qr(n: int, d: int, t: int, k: int) -> bool:
    """Tell whether k components of dense rows, if too weak for products, come from the rows."""
    passes = k + t + 1
    cheaper = _COLUMNS_A_PASS * passes <= d and 1.0 * n * d * d > _CHEAP_QR_WORK
    return cheaper and passes * n <= room_for_scores(n, d)


@inline
def _prefers_sweeps(X: Matrix, t: int, k: int) -> bool:
    """Tell whether a fit that will take no further rows should do without cross-products."""
    n, d = X.n, X.d
    able = (k + t + 1) * n <= room_for_scores(n, d) and (n * d <= CACHED_VALUES or suits_sweeps(X))
    return n < d or (able and sweeps_cost_less(X, t, k))


@driver
def fit_measured(
    rows: Rows, scale: bool, survey: bool, calibration: Calibration, scratch: Floats
) -> Extraction:
    """Fill the rest of what `carve_calibration` gave, once it has the moments of the rows.

    If the components came from the rows, those may be surveyed. If they had to, as the moments
    were too coarse, the extraction is not `accurate`: the components are, but not the moments.
    """
    moments = calibration.moments
    if len(moments) == HEAD:
        return from_rows(rows, calibration, scale, survey, scratch[:0], scratch)
    extraction = solve(calibration, scale, scratch)
    if extraction.accurate:
        return extraction
    X, k = rows.X, len(calibration.components)
    if sweeps_beat_qr(X.n, X.d, rows.y.d, k) and has_dense_rows(X) and reads_in_place(X, moments):
        count, _, variation = from_rows(rows, calibration, scale, survey, scratch[:0], scratch)
        return Extraction(count, False, variation)
    factor_rows(rows, moments, scratch)
    return solve(calibration, scale, scratch)


@driver
def fit_coef(rows: Rows, setting: Setting, coef: Floats, scratch: Floats) -> Status:
    """Fill coef, (t, 1 + d) with the intercept first, from one or more rows.

    The status is `RANK_DEFICIENT` if the data supports fewer components than were asked for.
    """
    n, d, t = rows.X.n, rows.X.d, rows.y.d
    k, extraction = most_components(n, d, setting), UNMEASURED
    scratch = reserve(scratch, space(t * (1 + d)) + calibration_space(d, t, k, n >= d))
    path, rest = carve(scratch, (1, t, 1 + d))
    calibration, scratch = carve_calibration(d, t, k, False, rest)
    if _prefers_sweeps(rows.X, t, k):
        extraction = measure_and_sweep(rows, rows, calibration, setting.scale, False, scratch)
    if extraction.components < 0:
        calibration, scratch = carve_calibration(d, t, k, n >= d, rest)
        status = measure(rows, True, 0.0, calibration.moments, scratch)
        if status != Status.OK:
            return status
        extraction = fit_measured(rows, setting.scale, False, calibration, scratch)
    if not coefficients(calibration, extraction.components, path):
        return Status.NON_FINITE
    copy(coef, path[0])
    return Status.OK if extraction.components == setting.n_components else Status.RANK_DEFICIENT


@sizing
def fit_coef_space(n: int, d: int, t: int, setting: Setting) -> int:
    """Return scratch that is enough for a compiled `fit_coef` of no more rows or components."""
    k, room, side = most_components(n, d, setting), room_for_scores(n, d), d if n >= d else 0
    tall = max(factor_rows_space(n, d, t), from_moments_space(d, t, k)) if side else 0
    copied = from_rows_space(min(n, max(d, min(room, CACHED_VALUES // d))), d, t, k, False)
    scores = min((k + t + 1) * n, room) + from_rows_space(1, d, t, k, True) + sweep_space(n, d, t)
    most = max(measure_space(n, d, t, side), tall, copied, scores)
    return space(t * (1 + d)) + calibration_space(d, t, k, n >= d) + most
