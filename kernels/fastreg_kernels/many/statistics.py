"""The statistics of a member that was fitted on its own, from its residuals or its moments."""

import math

from fastreg_kernels.gram import WEIGHT_SCALE
from fastreg_kernels.inference import covariance_root, invert_factor, row_norms
from fastreg_kernels.jit import inline, kernel, sizing, subroutine
from fastreg_kernels.least_squares.problem import PROMISE
from fastreg_kernels.many.members import R2, RMSE, STD_ERR
from fastreg_kernels.many.screening import read_rows
from fastreg_kernels.many.sums import larger
from fastreg_kernels.matrix import FLOAT64, Rows, absent, between, columns_between
from fastreg_kernels.moments import COUNT, HEAD, SQUARES, WEIGHT, has_plain_units, sum_noise
from fastreg_kernels.reading import BLOCK, read_spaced
from fastreg_kernels.residuals import TOGETHER, subtract, subtract_space
from fastreg_kernels.scratch import Floats, carve, copy, fill, padded, space, stack_room, view
from fastreg_kernels.simd import (
    LANES,
    address,
    bits,
    first_lanes,
    fma,
    lane,
    load,
    select,
    splat,
    store,
    total,
)
from fastreg_kernels.strips import turned
from fastreg_kernels.triangular import factor_shape, factor_space
from fastreg_kernels.vectors import set_multiple

# Solving adds to the noise of the products.
_SOLVING = 2.0

type _Sums = tuple[float, float, float, float]
"""A target's rows of positive weight, Σ w, Σ w (y − ȳ)² and Σ w r²."""

# A target's notes: a vector of each weighted sum, and then the three numbers that scale them.
_COUNT, _WEIGHT, _SUM, _SQUARES, _LEFT, _HEAVIEST, _ORIGIN, _UNIT, _NOTES = range(9)


@kernel
def unit_errors(moments: Floats, intercept: bool, errors: Floats, scratch: Floats) -> None:
    """Fill errors, (1 + d,), with the roots of the diagonal of ([1 X]ᵀW[1 X])⁻¹."""
    d = len(errors) - 1
    R, scratch = carve(scratch, factor_shape(d, 0))
    inverse, scratch = carve(scratch, (d, padded(d)))
    root, scratch = carve(scratch, (1 + d, 1 + d))
    invert_factor(moments, R, inverse)
    covariance_root(moments, inverse, intercept, root)
    row_norms(root, 1.0, errors)


@kernel
def share_errors(stats: Floats) -> None:
    """Give every target the first one's `unit_errors`."""
    for k in range(1, len(stats)):
        copy(stats[k][STD_ERR:], stats[0][STD_ERR:])


@sizing
def unit_errors_space(d: int) -> int:
    return factor_space(d, 0) + space(d * padded(d)) + space((1 + d) * (1 + d))


@inline
def _read(rows: Rows, k: int, start: int, block: Floats) -> int:
    """Read a block of target k and its weights, and return its rows."""
    count = min(BLOCK, rows.X.n - start)
    read_rows(
        Rows(absent(rows.X.n), columns_between(rows.y, k, k + 1), rows.w), start, count, block
    )
    return count


@inline
def _extremes(rows: Rows, k: int, block: Floats) -> tuple[float, float, float]:
    """Return the greatest weight, the target of a row that has it, and the largest that counts."""
    weights = targets = sizes = splat(0.0)
    for start in range(0, rows.X.n, BLOCK):
        for i in range(0, _read(rows, k, start, block), LANES):
            value, weight = load(block, (0, i)), load(block, (1, i))
            targets, weights = select(weight > weights, value, targets), larger(weight, weights)
            sizes = larger(select(weight > 0.0, abs(value), 0.0), sizes)
    heaviest = target = largest = 0.0
    for i in range(LANES):
        if lane(weights, i) > heaviest:
            heaviest, target = lane(weights, i), lane(targets, i)
        largest = max(largest, lane(sizes, i))
    return heaviest, target, largest


@inline
def _add_block(block: Floats, r: Floats, length: int, notes: Floats) -> None:
    """Add a block of the target, its weights and its residuals r to the sums in its notes."""
    heaviest, origin, unit = notes[_HEAVIEST, 0], notes[_ORIGIN, 0], notes[_UNIT, 0]
    for i in range(0, length, LANES):
        share = load(block, (1, i)) / heaviest
        z = select(share > 0.0, (load(block, (0, i)) - origin) / unit, 0.0)
        error = select(share > 0.0, load(r, i) / unit, 0.0)
        counts = select(share > 0.0, splat(1.0), 0.0)
        terms = counts, share, share * z, share * z * z, share * error * error
        for row in range(_HEAVIEST):
            store(notes, (row, 0), load(notes, (row, 0)) + terms[0])
            terms = turned(terms)


@inline
def _is_uncentred(stats: Floats) -> bool:
    return len(stats) > STD_ERR and stats[STD_ERR] == 0.0


@inline
def _conclude(sums: _Sums, units: tuple[float, float], d: int, stats: Floats) -> None:
    """Fill one target's statistics from sums in those units of y and of the weights."""
    (count, weight, squares, left), (unit, heaviest) = sums, units
    stats[R2] = 1.0 - left / squares if squares > 0.0 else 1.0 if left == 0.0 else 0.0
    stats[RMSE] = unit * math.sqrt(left / weight)
    uncentred = _is_uncentred(stats)
    freedom = count - d - (not uncentred)
    noise = unit * math.sqrt(heaviest) * math.sqrt(left / freedom) if freedom > 0 else math.nan
    errors = stats[STD_ERR + uncentred :]
    set_multiple(errors, noise, errors)


@inline
def _totals(notes: Floats, uncentred: bool) -> _Sums:
    weight, squares = total(load(notes, (_WEIGHT, 0))), total(load(notes, (_SQUARES, 0)))
    squares -= 0.0 if uncentred else total(load(notes, (_SUM, 0))) ** 2 / weight
    return total(load(notes, (_COUNT, 0))), weight, squares, total(load(notes, (_LEFT, 0)))


@subroutine
def _assess_some(rows: Rows, first: int, coef: Floats, stats: Floats, scratch: Floats) -> None:
    """Like `assess`, for up to `TOGETHER` targets from `first` on."""
    coef, stats = coef[first : first + TOGETHER], stats[first : first + TOGETHER]
    rows = Rows(rows.X, columns_between(rows.y, first, first + len(coef)), rows.w)
    block, scratch = carve(scratch, (3, BLOCK))
    r, scratch = carve(scratch, (len(coef), BLOCK))
    notes, scratch = carve(scratch, (len(coef), _NOTES, LANES))
    fill(notes, 0.0)
    for k in range(len(coef)):
        heaviest, target, largest = _extremes(rows, k, block)
        notes[k, _HEAVIEST, 0], notes[k, _UNIT, 0] = heaviest, largest if largest else 1.0
        notes[k, _ORIGIN, 0] = 0.0 if _is_uncentred(stats[k]) else target
    for start in range(0, rows.X.n, BLOCK):
        stop = min(start + BLOCK, rows.X.n)
        subtract(between(rows.X, start, stop), between(rows.y, start, stop), coef, r, 0, scratch)
        for k in range(len(coef)):
            _add_block(block, r[k], _read(rows, k, start, block), notes[k])
    for k in range(len(coef)):
        units = notes[k, _UNIT, 0], notes[k, _HEAVIEST, 0]
        _conclude(_totals(notes[k], _is_uncentred(stats[k])), units, rows.X.d, stats[k])


@kernel
def assess(rows: Rows, coef: Floats, stats: Floats, scratch: Floats) -> None:
    """Fill `R2` and `RMSE` of each target, and scale any `unit_errors` by the noise.

    Where those show a least squares fit without an intercept, R² is uncentred.
    """
    for first in range(0, len(coef), TOGETHER):
        _assess_some(rows, first, coef, stats, scratch)


@inline
def _residual_squares(moments: Floats, alpha: float, first: int, coef: Floats, out: Floats) -> bool:
    """out = Σ w r² of up to `LANES` targets from `first` on. Tell whether that is accurate."""
    d, count, step = coef.shape[1] - 1, len(coef) - first, coef.strides[0]
    left = size = load(moments, (SQUARES, d + first), count)
    for j in range(d):
        b = read_spaced(address(coef, (first, 1 + j)), FLOAT64, step, count)
        left -= b * fma(alpha, b, load(moments, (HEAD + j, d + first), count))
        size = fma((moments[SQUARES, j] + alpha) * b, b, size)
    store(out, 0, left)
    error = _SOLVING * sum_noise(moments[COUNT]) * size
    return not bits(first_lanes(count) & ~(error < PROMISE * left))


@kernel
def assess_solution(
    rows: Rows,
    moments: Floats,
    fit: tuple[float, int],
    coef: Floats,
    stats: Floats,
    scratch: Floats,
) -> None:
    """Like `assess`, where coef solves the moments' normal equations; `fit` is (alpha, n_rows).

    The rows are read only where those moments would not be accurate enough.
    """
    (alpha, count), d = fit, rows.X.d
    lefts = view(0.0, stack_room(TOGETHER), (TOGETHER,))
    plain = moments[WEIGHT_SCALE] == 1.0 and has_plain_units(moments)
    for first in range(0, len(coef), TOGETHER):
        stop, known = min(first + TOGETHER, len(coef)), plain
        for k in range(first, stop, LANES):
            known = known and _residual_squares(moments, alpha, k, coef, lefts[k - first :])
        if not known:
            _assess_some(rows, first, coef, stats, scratch)
            continue
        for k in range(first, stop):
            sums = float(count), moments[WEIGHT], moments[SQUARES, d + k], lefts[k - first]
            _conclude(sums, (1.0, 1.0), d, stats[k])


@sizing
def assess_space(d: int, t: int) -> int:
    return 3 * BLOCK + space(min(t, TOGETHER) * (BLOCK + _NOTES * LANES)) + subtract_space(d, t)
