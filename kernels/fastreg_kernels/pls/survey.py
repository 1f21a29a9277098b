"""How much the residuals in X vary from row to row, which wide data's moments cannot tell later."""

from fastreg_kernels.crew import shared
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.matrix import PIECES, Matrix, columns_between
from fastreg_kernels.moments import WEIGHT
from fastreg_kernels.pls.along_rows import Design
from fastreg_kernels.pls.components import Calibration
from fastreg_kernels.pls.vectors import add_multiple
from fastreg_kernels.product import multiply
from fastreg_kernels.reading import cell, column, read
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, fill, space
from fastreg_kernels.simd import LANES, address, fma, load, prefetch, splat, store, total
from fastreg_kernels.strips import bounds, lies_by_rows, part_count, read_row

# Enough rows for the spread to about an eighth, at little cost.
_MOST_ROWS = 32
# A row with less freedom than this, 1 − leverage, is fitted exactly and tells nothing.
_LEAST_FREEDOM = 1e-8
# Columns reconstructed at a time, so that they stay in the first-level cache.
_COLUMNS = 120


@jitable
def _pick_rows(
    Z: Design, calibration: Calibration, T: Floats, picks: Integers, factors: Floats
) -> int:
    """Pick evenly spaced rows of positive weight, with 1 / (1 − leverage), and count them."""
    kept = seen = count = 0
    for i in range(Z.X.n):
        kept += Z.roots[i] > 0.0
    for i in range(Z.X.n):
        seen += Z.roots[i] > 0.0
        if Z.roots[i] > 0.0 and seen % ((kept + _MOST_ROWS - 1) // _MOST_ROWS) == 0:
            share = Z.roots[i] ** 2 / calibration.moments[WEIGHT]
            freedom = 1.0 - share
            for a in range(len(T)):
                freedom -= (T[a, i] / calibration.components[a, -1]) ** 2
            if freedom > _LEAST_FREEDOM:
                picks[count], factors[count] = i, calibration.moments[WEIGHT] / freedom
                count += 1
    return count


@jitable
def _read_picks(X: Matrix, picks: Integers, out: Floats) -> None:
    """out[i, j] = X[picks[i], j]."""
    if lies_by_rows(X):
        for i in range(len(picks)):
            read_row(X, picks[i], out[i])
        return
    for j in range(X.d):
        at, step, kind = column(X, j)
        for i in range(len(picks)):
            row = X.first + picks[i]
            out[i, j] = cell(X, picks[i], j) if step == PIECES else read(at + row * step, kind)


@jitable
def _survey_part(
    part: int,
    seat: int,
    Z: Design,
    calibration: Calibration,
    picks: Integers,
    scores: Floats,
    scratches: Floats,
) -> None:
    """Start the part's scratch with each picked row's squared residuals, over its columns."""
    (_, units, components), X = calibration, Z.X
    squares, scratch = carve(scratches[part], (_MOST_ROWS, LANES))
    loadings, scratch = carve(scratch, (len(scores), _COLUMNS))
    fitted, scratch = carve(scratch, (_MOST_ROWS, _COLUMNS))
    values, scratch = carve(scratch, (_MOST_ROWS, _COLUMNS))
    start, stop = bounds(X.d, part, len(scratches))
    fill(squares, 0.0)
    for first in range(start, stop, _COLUMNS):
        width = min(_COLUMNS, stop - first)
        for a in range(len(scores)):
            for j in range(0, width, LANES):
                prefetch(address(components, (a, 2 * X.d + first + j)) + 8 * _COLUMNS)
                store(loadings, (a, j), load(components, (a, 2 * X.d + first + j), width - j))
        _read_picks(columns_between(X, first, first + width), picks, values)
        multiply(scores, loadings, width, fitted)
        for i in range(len(picks)):
            sums = splat(0.0)
            for j in range(0, width, LANES):
                x = load(values, (i, j), width - j) - load(Z.means, first + j, width - j)
                residual = fma(x, load(units, first + j, width - j), -load(fitted, (i, j)))
                sums = fma(residual, residual, sums)
            store(squares, (i, 0), load(squares, (i, 0)) + sums)


_survey_parts = shared(_survey_part)


@inline
def _parts_shape(d: int, k: int) -> tuple[int, int]:
    return part_count(d, 2 * _MOST_ROWS), _MOST_ROWS * (LANES + 2 * _COLUMNS) + space(k * _COLUMNS)


@kernel
def survey_residuals(Z: Design, calibration: Calibration, T: Floats, scratch: Floats) -> float:
    """Return the variance over the squared mean of ‖x − P t‖² / (1 − leverage), for scores T."""
    picks, scratch = carve_integers(scratch, (_MOST_ROWS,))
    factors, scratch = carve(scratch, (_MOST_ROWS,))
    scores, scratch = carve(scratch, (len(T), _MOST_ROWS))
    parts, scratch = carve(scratch, _parts_shape(Z.X.d, len(T)))
    count = _pick_rows(Z, calibration, T, picks, factors)
    for a in range(len(T)):
        for i in range(_MOST_ROWS):
            scores[a, i] = T[a, picks[i]] / Z.roots[picks[i]] if i < count else 0.0
    _survey_parts(len(parts), len(parts), Z, calibration, picks[:count], scores, parts)
    for k in range(1, len(parts)):
        add_multiple(parts[0, : count * LANES], 1.0, parts[k])
    mean = mean_square = 0.0
    for i in range(count):
        value = total(load(parts, (0, i * LANES))) * factors[i]
        mean, mean_square = mean + value / count, mean_square + value * value / count
    if count < 2 or mean == 0.0:
        return 0.0
    return max(mean_square / (mean * mean) - 1.0, 0.0) * count / (count - 1)


@jitable
def survey_space(d: int, k: int) -> int:
    count, length = _parts_shape(d, k)
    return _MOST_ROWS * (2 + k) + count * length
