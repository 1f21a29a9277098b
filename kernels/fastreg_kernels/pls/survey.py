"""How much the residuals in X vary from row to row, which wide data's moments cannot tell later."""

from fastreg_kernels.crew import shared
from fastreg_kernels.jit import inline, jitable, kernel, sizing
from fastreg_kernels.matrix import PIECES, Matrix, columns_between, matrix
from fastreg_kernels.moments import WEIGHT
from fastreg_kernels.pls.along_rows import Design, zeros
from fastreg_kernels.pls.components import Calibration
from fastreg_kernels.reading import cell, column, read, read_vector, stored_row
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, fill, stack_room, view
from fastreg_kernels.simd import LANES, fma, load, prefetch, store, total
from fastreg_kernels.strips import (
    GROUP,
    NOWHERE,
    bounds,
    has_dense_rows,
    part_count,
    pushed,
    row_address,
    turned,
)
from fastreg_kernels.vectors import add_multiple

# Enough rows for the spread to about an eighth, at little cost.
_MOST_ROWS = 32
# A row with less freedom than this, 1 − leverage, is fitted exactly and tells nothing.
_LEAST_FREEDOM = 1e-8
# Columns at a time: of dense rows, whose loadings stay in cache, and of those that are copied.
_DENSE_COLUMNS, _COLUMNS = 2048, 120
_STAGED = _MOST_ROWS * _COLUMNS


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
    """out[i, j] = X[picks[i], j], for an X whose rows are not dense."""
    for j in range(X.d):
        at, step, kind = column(X, j)
        for i in range(len(picks)):
            row = stored_row(X, picks[i])
            prefetch(at + row * step + 4 * X.column_step)
            out[i, j] = cell(X, picks[i], j) if step == PIECES else read(at + row * step, kind)


@inline
def _residuals(
    X: Matrix, rows: tuple, j: int, at: int, Z: Design, calibration: Calibration, scores: Floats
) -> tuple:
    """Return x − P t for a group of X's rows, at its column j, which is column `at` of Z."""
    (_, units, components), count, residuals = calibration, X.d - j, zeros()
    means, factors = load(Z.means, at, count), load(units, at, count)
    for _ in range(GROUP):
        x = read_vector(rows[0] + j * X.column_step, X.kind, count)
        residuals, rows = pushed(residuals, (x - means) * factors), turned(rows)
    for a in range(len(scores)):
        loadings = -load(components, (a, 2 * Z.X.d + at), count)
        for k in range(GROUP):
            residuals = pushed(residuals, fma(loadings, scores[a, k], residuals[0]))
    return residuals


@jitable
def _survey_part(
    part: int,
    seat: int,
    Z: Design,
    calibration: Calibration,
    picks: Integers,
    scores: Floats,
    squares: Floats,
) -> None:
    """Fill squares[part] with a vector of each picked row's squared residuals, over a strip."""
    values = view(0.0, stack_room(_STAGED), (_MOST_ROWS, _COLUMNS))
    (start, stop), dense = bounds(Z.X.d, part, len(squares)), has_dense_rows(Z.X)
    fill(squares[part], 0.0)
    for first in range(start, stop, _DENSE_COLUMNS if dense else _COLUMNS):
        X = columns_between(Z.X, first, min(first + (_DENSE_COLUMNS if dense else _COLUMNS), stop))
        if not dense:
            _read_picks(X, picks, values)
            X = columns_between(matrix(values), 0, X.d)
        for i in range(0, len(picks), GROUP):
            rows, sums = NOWHERE, zeros()
            for k in range(GROUP):
                pick = min(i + k, len(picks) - 1)
                rows = pushed(rows, row_address(X, picks[pick] if dense else pick))
            for j in range(0, X.d, LANES):
                left = _residuals(X, rows, j, first + j, Z, calibration, scores[i // GROUP])
                for _ in range(GROUP):
                    sums, left = pushed(sums, fma(left[0], left[0], sums[0])), turned(left)
            for at in range(i * LANES, (i + GROUP) * LANES, LANES):
                store(squares, (part, at), load(squares, (part, at)) + sums[0])
                sums = turned(sums)


_survey_parts = shared(_survey_part)


@kernel
def survey_residuals(Z: Design, calibration: Calibration, T: Floats, scratch: Floats) -> float:
    """Return the variance over the squared mean of ‖x − P t‖² / (1 − leverage), for scores T."""
    picks, scratch = carve_integers(scratch, (_MOST_ROWS,))
    factors, scratch = carve(scratch, (_MOST_ROWS,))
    scores, scratch = carve(scratch, (_MOST_ROWS // GROUP, len(T), GROUP))
    parts, scratch = carve(scratch, (part_count(Z.X.d, 2 * _MOST_ROWS), _MOST_ROWS * LANES))
    count = _pick_rows(Z, calibration, T, picks, factors)
    for a in range(len(T)):
        for i in range(_MOST_ROWS):
            score = T[a, picks[i]] / Z.roots[picks[i]] if i < count else 0.0
            scores[i // GROUP, a, i % GROUP] = score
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


@sizing
def survey_space(d: int, k: int) -> int:
    return _MOST_ROWS * (2 + k + LANES * part_count(d, 2 * _MOST_ROWS))
