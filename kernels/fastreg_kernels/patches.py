"""Predictions of several targets on the register tile, a patch of slopes at a time."""

from typing import NamedTuple

from fastreg_kernels.jit import inline, sizing, subroutine
from fastreg_kernels.matrix import FLOAT64, Matrix, between, columns_between
from fastreg_kernels.reading import BLOCK, cell, read_block, read_column, read_spaced
from fastreg_kernels.scratch import Floats, carve, fill, padded, space, stack_room, view
from fastreg_kernels.simd import LANES, address, fma, load, splat, store, total
from fastreg_kernels.tile import TILE_COLUMNS, TILE_VECTORS, VECTOR_BYTES, tile, transposed
from fastreg_kernels.vectors import all_finite

PATCH_ROWS = 8 * BLOCK
"""So many rows repay the packing of a patch, and their predictions stay in cache."""

# A patch stays in cache while the rows go by. With few columns it has more targets.
_COLUMNS, _SLOPES, _MOST_TARGETS = 128, 192 * 128, 1008
# So few rows do not repay the packing of the slopes.
_FEW_ROWS = 3


class _Patch(NamedTuple):
    slopes: Floats
    """A strip, (columns, `TILE_COLUMNS`), for each tile of targets."""
    intercepts: Floats
    """Empty, unless these are the first columns."""
    targets: tuple[int, int]
    sums: Floats
    """Room for `LANES` rows of whole tiles."""


@inline
def strip_count(t: int) -> int:
    return (t + TILE_COLUMNS - 1) // TILE_COLUMNS


@inline
def patch_targets(d: int) -> int:
    """Return the most targets of a patch: whole tiles."""
    return min(_MOST_TARGETS, _SLOPES // min(d + 1, _COLUMNS)) // TILE_COLUMNS * TILE_COLUMNS


@inline
def _block_shape(n: int, d: int) -> tuple[int, int]:
    return min(d, _COLUMNS), min(padded(n), BLOCK) + LANES


@subroutine
def _add_patch(block: Floats, patch: _Patch, ahead: tuple[int, int, int], out: Floats) -> bool:
    """Add the shares of a block of X's columns to out, or to the intercepts.

    Meanwhile fetch the next block, which has that address, and steps within and between its runs.
    """
    B, intercepts, (first, stop), sums = patch
    t, whole = stop - first, (stop - first) // LANES * LANES
    even = odd = splat(0.0)
    for i in range(0, len(out), LANES):
        a, rows = (address(block, (0, i)), block.strides[0]), min(LANES, len(out) - i)
        for row in range(LANES):
            before = intercepts if len(intercepts) else out[i + min(row, rows - 1)][first:]
            for j in range(0, t, LANES):
                store(sums, (row, j), load(before, j, t - j))
        for strip in range(len(B)):
            k, wanted = strip * TILE_COLUMNS, a if strip else (ahead[0] + i * ahead[1], ahead[2])
            c = address(sums, (0, k)), sums.strides[0]
            b = address(B) + strip * B.strides[0], B.strides[1], VECTOR_BYTES
            # A short tile would sum in another order, so a row's place would change its bits.
            tile(LANES, min(TILE_VECTORS, padded(t - k) // LANES), c, a, b, len(block), 1.0, wanted)
        for row in range(rows):
            results = out[i + row][first:]
            for j in range(0, whole, LANES):
                value = load(sums, (row, j))
                store(results, j, value)
                even, odd = odd, fma(0.0, value, even)
            for j in range(LANES - 1):  # Before AVX-512, a masked store takes longer.
                if whole + j < t:
                    results[whole + j] = sums[row, whole + j]
            even, odd = odd, fma(0.0, load(sums, (row, whole), t - whole), even)
    return total(even + odd) == 0.0


@inline
def _add_strip(x: Floats, slopes: Matrix, out: Floats, sums: Floats) -> None:
    """Add one row's products with a strip of unpacked slopes, in the order that the tile has."""
    at, whole = slopes.address + slopes.first * slopes.row_step, len(x) // LANES * LANES
    fill(sums, 0.0)
    for j in range(0, whole, LANES):
        for k in range(0, TILE_COLUMNS, LANES):
            found, corner = load(sums, k), at + k * slopes.row_step + 8 * j
            for i, column in enumerate(transposed(corner, slopes.row_step)):
                found = fma(column, x[j + i], found)
            store(sums, k, found)
    for j in range(whole, len(x)):
        for k in range(0, TILE_COLUMNS, LANES):
            column = read_spaced(at + k * slopes.row_step + 8 * j, FLOAT64, slopes.row_step, LANES)
            store(sums, k, fma(column, x[j], load(sums, k)))
    for k in range(0, TILE_COLUMNS, LANES):
        store(out, k, load(out, k) + load(sums, k))


@subroutine
def _predict_unpacked(
    X: Matrix, fit: tuple[Matrix, Matrix], targets: tuple[int, int], out: Floats, scratch: Floats
) -> bool:
    """Like `_predict_packed`, for whole strips of targets whose slopes are adjacent."""
    sums, finite = view(0.0, stack_room(TILE_COLUMNS), (TILE_COLUMNS,)), True
    x, _ = carve(scratch, (X.d,))
    for i in range(X.n):
        for j in range(X.d):
            x[j] = cell(X, i, j)
        read_column(fit[1], 0, targets[0], targets[1] - targets[0], out[i][targets[0] :])
        for k in range(targets[0], targets[1], TILE_COLUMNS):
            for top in range(0, X.d, _COLUMNS):
                slopes = columns_between(between(fit[0], k, k + TILE_COLUMNS), top, X.d)
                _add_strip(x[top : min(top + _COLUMNS, X.d)], slopes, out[i][k:], sums)
        finite &= all_finite(out[i][targets[0] : targets[1]])
    return finite


@inline
def _next_block(X: Matrix, start: int, top: int) -> tuple[int, int, int]:
    """Return where the block after this one lies, if X has strides. It is only a hint."""
    i, j = (start + BLOCK, top) if start + BLOCK < X.n else (0, top + _COLUMNS)
    at = X.address + (X.first + i) * X.row_step + j * X.column_step
    return at, min(X.row_step, X.column_step), max(X.row_step, X.column_step)


@subroutine
def _predict_packed(
    X: Matrix, fit: tuple[Matrix, Matrix], targets: tuple[int, int], out: Floats, scratch: Floats
) -> bool:
    coef, finite = between(fit[0], *targets), True
    block, scratch = carve(scratch, _block_shape(X.n, X.d))
    sums, scratch = carve(scratch, (LANES, strip_count(coef.n) * TILE_COLUMNS))
    intercepts, scratch = carve(scratch, (padded(coef.n),))
    read_column(fit[1], 0, targets[0], coef.n, intercepts)
    for top in range(0, max(X.d, 1), _COLUMNS):  # PLS may have no scores.
        bottom = min(top + _COLUMNS, X.d)
        B, _ = carve(scratch, (strip_count(coef.n), bottom - top, TILE_COLUMNS))
        for k in range(0, coef.n, TILE_COLUMNS):
            count = min(TILE_COLUMNS, coef.n - k)
            read_block(columns_between(coef, top, bottom), k, count, B[k // TILE_COLUMNS])
        patch = _Patch(B, intercepts[: 0 if top else coef.n], targets, sums)
        for start in range(0, X.n, BLOCK):
            some = out[start : start + BLOCK]
            read_block(columns_between(X, top, bottom), start, len(some), block)
            finite &= _add_patch(block[: bottom - top], patch, _next_block(X, start, top), some)
    return finite


@inline
def predict_targets(
    X: Matrix, fit: tuple[Matrix, Matrix], targets: tuple[int, int], out: Floats, scratch: Floats
) -> bool:
    """Fill up to `patch_targets` columns of out, (n, t), and tell whether they are finite.

    `fit` is the slopes, (t, d), and the intercepts.
    """
    (first, stop), finite = targets, True
    if X.n <= _FEW_ROWS and stop - first >= TILE_COLUMNS and fit[0].column_step == 8:
        first = stop - (stop - first) % TILE_COLUMNS
        finite = _predict_unpacked(X, fit, (targets[0], first), out, scratch)
    return finite & (first == stop or _predict_packed(X, fit, (first, stop), out, scratch))


@sizing
def patches_space(n: int, d: int, t: int) -> int:
    (columns, height), width = (
        _block_shape(n, d),
        strip_count(min(t, patch_targets(d))) * TILE_COLUMNS,
    )
    packed = space(columns * height) + space(LANES * width) + space(width) + space(columns * width)
    return max(packed, space(d))
