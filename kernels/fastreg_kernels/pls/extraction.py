"""Components from each form of the data: cross-products, a triangular factor, or wide rows."""

from typing import NamedTuple

from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE, pitch, read_root_weights
from fastreg_kernels.jit import driver, in_python, inline, jitable, kernel, sizing
from fastreg_kernels.matrix import Matrix, Rows, columns_between, matrix
from fastreg_kernels.measuring import measure_space, measure_wide, use_plain_units
from fastreg_kernels.moments import HEAD, OFFSET, SQUARES, WEIGHT, has_plain_units, mean
from fastreg_kernels.pls.along_rows import NO_SHARES, PLAIN, Design, add_scores, add_shares, zeros
from fastreg_kernels.pls.components import (
    Calibration,
    Work,
    accept,
    carve_work,
    nearly_fitted,
    propose,
    standardise,
    work_space,
)
from fastreg_kernels.pls.lookahead import (
    Ahead,
    room_for_columns,
    start_ahead,
    suits_columns,
    sweep_ahead,
)
from fastreg_kernels.pls.survey import survey_residuals, survey_space
from fastreg_kernels.pls.sweep import can_convert, copy_rows, sweep, sweep_space
from fastreg_kernels.reading import cell
from fastreg_kernels.scratch import Floats, carve, copy, fill, flat, padded, reserve, space
from fastreg_kernels.simd import LANES, fma, total
from fastreg_kernels.strips import (
    GROUP,
    group_of_rows,
    has_dense_rows,
    pushed,
    turned,
)
from fastreg_kernels.vectors import add_multiple, inner, set_multiple, set_product

# A deflated YᵀX keeps the rounding of its first value, which matters to weak components. It is
# formed afresh from the residuals when the scores have shrunk by the first factor, or it has itself
# by the second in one component or by the third in all. Its rounding would otherwise come to steer
# the weights into X's null space.
_WEAKENING, _SUDDEN_FALL, _LONG_FALL = 1e-2, 1e-3, 1e-5
# Rows that fit in the second-level cache are worth copying, to align them with its lines.
CACHED_VALUES = 1 << 16
# Means whose squares are within this many variances at most triple the rounding of a score.
_NEAR_MEAN = 8.0


class Extraction(NamedTuple):
    components: int
    """How many components the data supports, of those that the calibration has room for."""
    accurate: bool
    """False if the moments' cross-products are too coarse for them."""
    variation: float
    """The variance over the squared mean of the rows' squared residuals in X, if surveyed."""


UNMEASURED = Extraction(-1, False, 0.0)


@jitable
def _multiply_symmetric(upper: Floats, r: Floats, v: Floats) -> None:
    """v = G r, where G's upper triangle is given, with zeros below it."""
    d, whole = len(r), len(r) // LANES * LANES
    G = Design(matrix(upper), r, r, True)
    fill(v, 0.0)
    for first in range(0, d, GROUP):
        rows, shares, sums = group_of_rows(G.X, first, d), NO_SHARES, zeros()
        for i in range(first, first + GROUP):
            shares = pushed(shares, r[i] if i < d else 0.0)
        for j in range(first, whole, LANES):
            sums = add_scores(G, PLAIN, rows, j, LANES, r, sums)
            add_shares(G, PLAIN, rows, j, LANES, shares, v)
        sums = add_scores(G, PLAIN, rows, whole, d - whole, r, sums)
        add_shares(G, PLAIN, rows, whole, d - whole, shares, v)
        for i in range(first, first + GROUP):
            if i < d:  # The diagonal was counted twice.
                v[i] += fma(-upper[i, i], r[i], total(sums[0]))
            sums = turned(sums)


@kernel
def from_products(calibration: Calibration, scale: bool, scratch: Floats) -> Extraction:
    """Extract from moments that hold `PRODUCTS`, at d² operations a component."""
    moments, units, components = calibration
    d = len(moments) - HEAD
    work, _ = carve_work(0, d, len(units) - d, len(components), scratch)
    standardise(moments, scale, units, work)
    for k in range(len(work.S)):
        for j in range(d):
            work.S[k, j] = moments[HEAD + j, d + k] * units[j] * units[d + k]
    accurate = True
    for a in range(len(components)):
        if not propose(calibration, a, work):  # Only the residuals can tell if a close fit is done.
            return Extraction(
                a, accurate and not nearly_fitted(components[:a], work.norms[d:]), 0.0
            )
        _multiply_symmetric(moments[HEAD:], work.r, work.v[0])
        signal, sure = accept(calibration, a, work)
        accurate &= sure
        if not signal:
            return Extraction(a, accurate, 0.0)
    return Extraction(len(components), accurate, 0.0)


@kernel
def _scale_columns(A: Floats, factors: Floats) -> None:
    for i in range(len(A)):
        set_product(A[i, : len(factors)], A[i], factors)


@kernel
def _take_covariances(Xy: Floats, units: Floats, S: Floats) -> None:
    set_multiple(Xy, units[len(Xy)], Xy)
    set_product(S, Xy, units)


@kernel
def _squares(S: Floats) -> float:
    return inner(flat(S), flat(S))


@driver
def _form_covariances(
    Z: Design, units: Floats, work: Work, ahead: Ahead | None, scratch: Floats
) -> None:
    if ahead is None:
        sweep(Z, work.r[:0], work.Y, work.S, scratch)
        _scale_columns(work.S, units[: Z.X.d])
    else:
        start_ahead(Z, units, work, ahead)


@driver
def _from_design(
    Z: Design, calibration: Calibration, work: Work, ahead: Ahead | None, scratch: Floats
) -> int:
    """Extract from rows, given `work.Y` and `work.S`, and return the count."""
    norms, strongest, squares = calibration.components[:, -1], 0.0, 0.0
    formed = _squares(work.S)
    for a in range(len(norms)):
        found = propose(calibration, a, work)
        before, squares = squares, _squares(work.S) if found else 0.0
        fallen = squares < max(_SUDDEN_FALL**2 * before, _LONG_FALL**2 * formed)
        if a and (fallen or norms[a - 1] < _WEAKENING * strongest):
            _form_covariances(Z, calibration.units, work, ahead, scratch)
            found, strongest, formed = propose(calibration, a, work), 0.0, _squares(work.S)
        if not found:
            return a
        if ahead is None:
            sweep(Z, work.r, work.T[a : a + 1], work.v, scratch)
        else:
            sweep_ahead(Z, calibration, a, work, ahead)
        if not accept(calibration, a, work)[0]:
            return a
        strongest = max(strongest, norms[a])
    return len(norms)


@kernel
def from_factor(calibration: Calibration, scale: bool, scratch: Floats) -> Extraction:
    """Extract from moments that hold a `FACTOR`, whose d rows stand for all the others."""
    moments, units, components = calibration
    d = len(moments) - HEAD
    work, scratch = carve_work(d, d, len(units) - d, len(components), scratch)
    means, scratch = carve(scratch, (d,))
    roots, scratch = carve(scratch, (d,))
    standardise(moments, scale, units, work)
    fill(means, 0.0)
    fill(roots, 1.0)
    for k in range(len(work.Y)):
        for i in range(d):
            work.Y[k, i] = moments[HEAD + i, d + k] * units[d + k]
    Z = Design(columns_between(matrix(moments[HEAD:]), 0, d), means, roots, True)
    _form_covariances(Z, units, work, None, scratch)
    return Extraction(_from_design(Z, calibration, work, None, scratch), True, 0.0)


@sizing
def from_moments_space(d: int, t: int, k: int) -> int:
    return work_space(d, d, t, k) + 2 * space(d) + sweep_space(d, d, t)


@kernel
def _prepare(rows: Rows, calibration: Calibration, means: Floats, roots: Floats, Y: Floats) -> bool:
    """Fill a design's means and roots, and Y with the weighted, centred targets in standard units.

    Tell whether the means are `near`.
    """
    (moments, units, _), n, d = calibration, rows.X.n, rows.X.d
    read_root_weights(rows.w, 0, n, moments[WEIGHT_SCALE], roots)
    copy(means, moments[ORIGIN, :d])
    add_multiple(means, 1.0, moments[OFFSET])
    for k in range(len(Y)):
        for i in range(n):
            value = cell(rows.y, i, k) * moments[SCALE, d + k] - mean(moments, d + k)
            Y[k, i] = value * roots[i] * units[d + k]
    near, weight = True, moments[WEIGHT]
    for j in range(d):
        near &= (weight * means[j] ** 2 <= _NEAR_MEAN * moments[SQUARES, j]) | (units[j] == 0.0)
    return near


@inline
def _suits_rows(X: Matrix) -> bool:
    return (has_dense_rows(X) or can_convert(X)) and X.n * X.d > CACHED_VALUES


@in_python(lambda X: _suits_rows(X) or suits_columns(X))
def suits_sweeps(X: Matrix) -> bool:
    """Tell whether X's size and layout make it better swept where it lies than copied."""
    return _suits_rows(X)


@inline
def _converts_rows(X: Matrix) -> bool:
    return _suits_rows(X) and not has_dense_rows(X)


@in_python(lambda X: _converts_rows(X) and not suits_columns(X))
def is_converted(X: Matrix) -> bool:
    """Tell whether each sweep would convert X's rows anew."""
    return _converts_rows(X)


@driver
def reads_in_place(X: Matrix, moments: Floats) -> bool:
    """Tell whether `from_rows` would work on X where it lies, rather than on a copy."""
    return suits_sweeps(X) and has_plain_units(moments)


@driver
def from_rows(
    rows: Rows, calibration: Calibration, scale: bool, survey: bool, Xy: Floats, scratch: Floats
) -> Extraction:
    """Extract from rows whose moments are measured, in one pass a component.

    `Xy` is the covariances of a single target in working units, or is empty.
    """
    X, t, k = rows.X, rows.y.d, len(calibration.components)
    n, d, in_place = X.n, X.d, reads_in_place(X, calibration.moments)
    scratch = reserve(scratch, from_rows_space(n, d, t, k, in_place))
    work, scratch = carve_work(n, d, t, k, scratch)
    means, scratch = carve(scratch, (d,))
    roots, scratch = carve(scratch, (padded(n),))
    if not in_place:
        converted, scratch = carve(scratch, (n, pitch(d)))
        copy_rows(X, converted)
        if not has_plain_units(calibration.moments):
            _scale_columns(converted, calibration.moments[SCALE, :d])
        X = columns_between(matrix(converted), 0, d)
    standardise(calibration.moments, scale, calibration.units, work)
    Z = Design(X, means, roots, _prepare(rows, calibration, means, roots, work.Y))
    ahead, units = room_for_columns(Z), calibration.units
    if len(Xy):
        _take_covariances(Xy, units, work.S[0])
    else:
        _form_covariances(Z, units, work, ahead, scratch)
    count = _from_design(Z, calibration, work, ahead, scratch)
    variation = survey_residuals(Z, calibration, work.T[:count], scratch) if survey else 0.0
    return Extraction(count, True, variation)


@driver
def measure_and_sweep(
    given: Rows, swept: Rows, calibration: Calibration, scale: bool, survey: bool, scratch: Floats
) -> Extraction:
    """Like `from_rows`, for rows not yet measured. Values that are not ordinary are `UNMEASURED`.

    The rows that are `swept` may be a copy of those `given`, which no longer shows their rounding.
    """
    Xy = flat(calibration.components)[: given.X.d if given.y.d == 1 else 0]
    use_plain_units(calibration.moments)
    scratch = reserve(scratch, measure_space(given.X.n, given.X.d, given.y.d, 0))
    if not measure_wide(given, calibration.moments, Xy, scratch):
        return UNMEASURED
    return from_rows(swept, calibration, scale, survey, Xy, scratch)


@sizing
def from_rows_space(n: int, d: int, t: int, k: int, in_place: bool) -> int:
    converted = 0 if in_place else space(n * pitch(d))
    design = converted + space(d) + space(n)
    return work_space(n, d, t, k) + design + max(sweep_space(n, d, t), survey_space(d, k))
