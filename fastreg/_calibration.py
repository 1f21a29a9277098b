"""The routes from data to PLS components: by cross-products, or by sweeps over the rows."""

import functools
from typing import NamedTuple

import numpy as np

from fastreg._chunks import KEPT_MATRICES, copy_of
from fastreg._inputs import Given, Table, matrix_of, rows_of
from fastreg._weakness import has_weak_component, looks_weak
from fastreg_kernels.crew import borrowed
from fastreg_kernels.gram import gram_parts, gram_space, pitch
from fastreg_kernels.matrix import Rows
from fastreg_kernels.measuring import measure
from fastreg_kernels.moments import COUNT, HEAD
from fastreg_kernels.passes import crew_space
from fastreg_kernels.pls import driver, quick
from fastreg_kernels.pls.components import Calibration, coefficients, component_length
from fastreg_kernels.pls.driver import Setting, products_nanoseconds, sweeps_nanoseconds
from fastreg_kernels.pls.extraction import CACHED_VALUES, UNMEASURED, Extraction, suits_sweeps
from fastreg_kernels.pls.lookahead import suits_columns
from fastreg_kernels.pls.sweep import copy_rows
from fastreg_kernels.scratch import NO_SCRATCH, Floats, carve, check_memory, new_scratch
from fastreg_kernels.status import Status
from fastreg_kernels.strips import has_dense_rows, strip_count
from fastreg_kernels.threads import LONGEST_PART_NS

# A copy of X may take this many values beyond `KEPT_MATRICES`.
_SPARE_VALUES = 300_000
# What it costs to copy a value to fresh memory, and what Python spends on a copy.
_COPY_NS, _KEEPING_NS = 0.6, 30_000.0
# Cross-products that are put off may be paid for after all, so the copy must be this much faster.
_KEEPING_GAIN = 1.3
# From this many columns on, and this many more for each component and target, sweeps gain enough to
# give up further rows for. Users see this rule, so it is the same on every processor.
_FEWEST_COLUMNS, _COLUMNS_A_SWEEP = 200, 25


class Fitted(NamedTuple):
    calibration: Calibration
    found: Extraction
    rows: Given | None = None
    """A copy of tall rows whose cross-products have been put off until they are needed."""


def may_copy(n: int, d: int) -> bool:
    return n * pitch(d) <= KEPT_MATRICES * d * d + _SPARE_VALUES or n < d


def _does_without_products(n: int, d: int, t: int, k: int) -> bool:
    """Tell whether tall rows that are too many to keep should be swept where they lie."""
    if may_copy(n, d) or d < _FEWEST_COLUMNS + _COLUMNS_A_SWEEP * (k + t):
        return False
    vectors = k + t + 2 + strip_count(n, d)
    return vectors * n <= driver.room_for_scores(n, d) + KEPT_MATRICES * d * d


def _shapes(n: int, d: int, t: int, setting: Setting, products: bool) -> tuple:
    """Return the shapes of a calibration's arrays."""
    k = driver.most_components(n, d, setting)
    check_memory(5 * d * (d + t) if products else 4 * (k + t) * d)
    return (HEAD + d * products, d + t), d + t, (k, component_length(d, t))


class _Plan(NamedTuple):
    products: bool
    shapes: tuple
    length: int
    """The scratch for a quick fit, or 0 if the shape suits none."""
    each: int | None
    """The scratch for each further thread, or None if the shape suits no threads."""


@functools.lru_cache(maxsize=1024)
def _plan(n: int, d: int, t: int, setting: Setting, in_place: bool) -> _Plan:
    k = driver.most_components(n, d, setting)
    by_products, by_sweeps = products_nanoseconds(n, d, t, k), sweeps_nanoseconds(n, d, t, k)
    keeping = by_sweeps + n * d * _COPY_NS + _KEEPING_NS
    worthwhile = n >= d and by_products < _KEEPING_GAIN * keeping
    products = not in_place and (worthwhile or not may_copy(n, d))
    if products:
        nanoseconds, each = by_products, gram_space(n, d, t, d) if gram_parts(n, d, t) > 1 else None
    else:
        nanoseconds, each = by_sweeps, 0 if strip_count(n, d) > 1 else None
    length = quick.quick_space(n, d, t, k, products, in_place or (n >= d and n * d > CACHED_VALUES))
    shapes = _shapes(n, d, t, setting, products)
    return _Plan(products, shapes, length * (nanoseconds < LONGEST_PART_NS), each)


def _drive(
    rows: Rows, scale: bool, survey: bool, calibration: Calibration, path: Floats
) -> Extraction | None:
    with borrowed():
        found = driver.fit_measured(rows, scale, survey, calibration, NO_SCRATCH)
    return found if coefficients(calibration, found.components, path) else None


def _copy_of(given: Given) -> Given:
    X = given[0]
    shape = X.shape[0], pitch(X.shape[1])
    dense, _ = carve(new_scratch(shape[0] * shape[1]), shape)
    with borrowed():
        copy_rows(matrix_of(X), dense)
    return copy_of(given, dense[:, : X.shape[1]])


def calibrate(given: Given, setting: Setting, path: Floats) -> Fitted | None:
    """Fit rows, and fill their `path` of coefficients. Return None if they have no finite fit."""
    X, t, k = given[0], path.shape[1], setting.n_components
    n, d = X.shape
    if n * d <= CACHED_VALUES:
        return _calibrate(given, setting, path, unkept=False)
    unkept = n < d or _does_without_products(n, d, t, k)
    if not unkept and _expects_sweeps(X, t, k):
        fitted = _calibrate(given, setting, path, unkept=True)
        if not fitted or has_weak_component(fitted.calibration, fitted.found.components, d):
            return fitted
    return _calibrate(given, setting, path, unkept)


def _expects_sweeps(X: Table, t: int, k: int) -> bool:
    """Tell whether cross-products would probably be formed only to give way to sweeps."""
    n, d = X.shape
    suits = driver.sweeps_beat_qr(n, d, t, k) and not may_copy(n, d)
    return suits and has_dense_rows(matrix_of(X)) and looks_weak(np.asarray(X), k)


def _calibrate(given: Given, setting: Setting, path: Floats, unkept: bool) -> Fitted | None:
    """Like `calibrate`. If `unkept`, it leaves neither cross-products nor rows where it can."""
    (n, d), t, scale = given[0].shape, path.shape[1], setting.scale
    large = matrix_of(given[0]) if unkept else None
    in_place = large is not None and suits_sweeps(large)
    products, (moments, units, components), length, each = _plan(n, d, t, setting, in_place)
    calibration = Calibration(np.empty(moments), np.empty(units), np.empty(components))
    kept = None if products or in_place or n < d else _copy_of(given)
    swept, found = kept or given, UNMEASURED
    if length and not (large and suits_columns(large)):
        attempt = quick.tall() if products else quick.wide()
        if each is None:
            found = attempt(given, swept, scale, calibration, path, np.empty(length))
        else:
            with borrowed() as threads:
                scratch = np.empty(length + crew_space(threads, each))
                found = attempt(given, swept, scale, calibration, path, scratch)
        if found.accurate:
            return Fitted(calibration, found, kept)
    if found == UNMEASURED and not _measure(rows_of(*given), calibration):
        return None
    driven = _drive(rows_of(*swept), scale, True, calibration, path)
    return driven and Fitted(calibration, driven, kept)


def _measure(rows: Rows, calibration: Calibration) -> bool:
    return measure(rows, True, 0.0, calibration.moments, NO_SCRATCH) == Status.OK


def calibrate_once(rows: Rows, setting: Setting, path: Floats, survey: bool) -> Fitted | None:
    """Like `calibrate`, for a fit that will take no further rows."""
    n, d, t = rows.X.n, rows.X.d, rows.y.d
    k = driver.most_components(n, d, setting)
    products = n >= d and not driver.sweeps_cost_less(rows.X, t, k)
    products |= not (may_copy(n, d) or suits_sweeps(rows.X))
    calibration = Calibration(*map(np.empty, _shapes(n, d, t, setting, products)))
    if not _measure(rows, calibration):
        return None
    found = _drive(rows, setting.scale, survey, calibration, path)
    return found and Fitted(calibration, found)


def calibrate_moments(moments: Floats, setting: Setting, path: Floats) -> Fitted | None:
    """Like `calibrate`, from moments in either form."""
    d, t = len(moments) - HEAD, path.shape[1]
    shape = driver.most_components(int(moments[COUNT]), d, setting), component_length(d, t)
    calibration = Calibration(moments, np.empty(d + t), np.empty(shape))
    found = driver.solve(calibration, setting.scale, NO_SCRATCH)
    return Fitted(calibration, found) if coefficients(calibration, found.components, path) else None
