"""The statistics of a member that was fitted on its own, from its residuals."""

import math

from fastreg_kernels.inference import covariance_root, invert_factor, row_norms, subtract
from fastreg_kernels.jit import inline, jitable, kernel, subroutine
from fastreg_kernels.many.members import R2, RMSE, STD_ERR
from fastreg_kernels.many.screening import read_rows
from fastreg_kernels.many.sums import larger
from fastreg_kernels.matrix import Rows, absent, between, columns_between
from fastreg_kernels.reading import BLOCK, read_block
from fastreg_kernels.scratch import Floats, carve, fill, padded, space
from fastreg_kernels.simd import LANES, lane, load, select, splat, store, total
from fastreg_kernels.strips import turned
from fastreg_kernels.triangular import factor_shape, factor_space

TOGETHER = 16
"""So many targets share a reading of X."""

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


@jitable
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
def _conclude(notes: Floats, d: int, stats: Floats) -> None:
    count, weight = total(load(notes, (_COUNT, 0))), total(load(notes, (_WEIGHT, 0)))
    left, unit, uncentred = total(load(notes, (_LEFT, 0))), notes[_UNIT, 0], _is_uncentred(stats)
    squares = total(load(notes, (_SQUARES, 0)))
    squares -= 0.0 if uncentred else total(load(notes, (_SUM, 0))) ** 2 / weight
    stats[R2] = 1.0 - left / squares if squares > 0.0 else 1.0 if left == 0.0 else 0.0
    stats[RMSE] = unit * math.sqrt(left / weight)
    freedom, root = count - d - (not uncentred), math.sqrt(notes[_HEAVIEST, 0])
    noise = unit * root * math.sqrt(left / freedom) if freedom > 0 else math.nan
    for j in range(STD_ERR + uncentred, len(stats)):
        stats[j] *= noise


@subroutine
def assess(rows: Rows, coef: Floats, stats: Floats, scratch: Floats) -> None:
    """Fill `R2` and `RMSE` for up to `TOGETHER` targets, and scale any `unit_errors` by the noise.

    Where those show a least squares fit without an intercept, R² is uncentred.
    """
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
        read_block(rows.y, start, stop - start, r)
        subtract(between(rows.X, start, stop), coef, r, 0, scratch)
        for k in range(len(coef)):
            _add_block(block, r[k], _read(rows, k, start, block), notes[k])
    for k in range(len(coef)):
        _conclude(notes[k], rows.X.d, stats[k])


def assess_space(d: int, t: int) -> int:
    return (3 + d) * BLOCK + min(t, TOGETHER) * (BLOCK + _NOTES * LANES)
