"""How much the residuals in X vary from row to row, which wide data's moments cannot tell later."""

from fastreg_kernels.jit import jitable, kernel
from fastreg_kernels.moments import WEIGHT
from fastreg_kernels.pls.components import Calibration
from fastreg_kernels.pls.sweep import Design, row_address
from fastreg_kernels.product import multiply
from fastreg_kernels.reading import read_vector
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, fill, space
from fastreg_kernels.simd import LANES, fma, load, splat, store, total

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


@kernel
def survey_residuals(Z: Design, calibration: Calibration, T: Floats, scratch: Floats) -> float:
    """Return the variance over the squared mean of ‖x − P t‖² / (1 − leverage), for scores T."""
    (_, units, components), X, k = calibration, Z.X, len(T)
    picks, scratch = carve_integers(scratch, (_MOST_ROWS,))
    factors, scratch = carve(scratch, (_MOST_ROWS,))
    squares, scratch = carve(scratch, (_MOST_ROWS, LANES))
    scores, scratch = carve(scratch, (k, _MOST_ROWS))
    loadings, scratch = carve(scratch, (k, _COLUMNS))
    fitted, scratch = carve(scratch, (_MOST_ROWS, _COLUMNS))
    count = _pick_rows(Z, calibration, T, picks, factors)
    fill(squares, 0.0)
    for a in range(k):
        for i in range(_MOST_ROWS):
            scores[a, i] = T[a, picks[i]] / Z.roots[picks[i]] if i < count else 0.0
    for first in range(0, X.d, _COLUMNS):
        width = min(_COLUMNS, X.d - first)
        for a in range(k):
            for j in range(0, width, LANES):
                store(loadings, (a, j), load(components, (a, 2 * X.d + first + j), width - j))
        multiply(scores, loadings, width, fitted)
        for i in range(count):
            row, sums = row_address(X, picks[i]) + first * X.column_step, splat(0.0)
            for j in range(0, width, LANES):
                x = read_vector(row + j * X.column_step, X.kind, width - j)
                x -= load(Z.means, first + j, width - j)
                residual = fma(x, load(units, first + j, width - j), -load(fitted, (i, j)))
                sums = fma(residual, residual, sums)
            store(squares, (i, 0), load(squares, (i, 0)) + sums)
    mean = mean_square = 0.0
    for i in range(count):
        value = total(load(squares, (i, 0))) * factors[i]
        mean, mean_square = mean + value / count, mean_square + value * value / count
    if count < 2 or mean == 0.0:
        return 0.0
    return max(mean_square / (mean * mean) - 1.0, 0.0) * count / (count - 1)


@jitable
def survey_space(k: int) -> int:
    return _MOST_ROWS * (2 + LANES + k + _COLUMNS) + space(k * _COLUMNS)
