"""Measuring rows: the passes that fill their `moments`, about an origin near the means."""

from fastreg_kernels.gram import (
    ORIGIN,
    SCALE,
    SUM_OF_WEIGHTS,
    SUMS,
    SUMS_OF_SQUARES,
    WEIGHT_SCALE,
    column_sums,
    gram,
    gram_space,
    suits_targets,
    sums_shape,
    tall_gram,
    targets_gram,
)
from fastreg_kernels.jit import driver, inline, kernel, sizing
from fastreg_kernels.matrix import Rows, place_of
from fastreg_kernels.moments import (
    COUNT,
    FORM,
    HEAD,
    OFFSET,
    PRODUCTS,
    ROUNDING,
    SQUARES,
    WEIGHT,
    penalty,
    rounding_of,
)
from fastreg_kernels.reading import BLOCK, cell, read_column, read_vector
from fastreg_kernels.scales import LARGEST, SMALLEST, choose_scales, choose_scales_space
from fastreg_kernels.scratch import Floats, carve, fill, reserve, space, stack_room, view
from fastreg_kernels.simd import LANES, first_lanes, fma, load, select, splat, store, total
from fastreg_kernels.status import Status
from fastreg_kernels.strips import has_dense_rows, row_address

# Centring loses the digits of this ratio of shifted to centred squares. Beyond it, shift again.
_MOST_CANCELLATION = 32.0


@inline
def _row_of_weight(rows: Rows, start: int) -> int:
    """Return the first row of positive weight from `start` on, going round if need be."""
    n = rows.X.n
    for i in range(start, start + n if rows.w.d else start):
        if cell(rows.w, i % n, 0) > 0.0:
            return i % n
    return start


@kernel
def _place_origin(rows: Rows, intercept: bool, moments: Floats) -> None:
    """Set `ORIGIN` to the medians of three rows: near the centre, and exact for a constant."""
    n, d = rows.X.n, rows.X.d
    picks = (
        _row_of_weight(rows, n // 4),
        _row_of_weight(rows, n // 2),
        _row_of_weight(rows, 3 * n // 4),
    )
    for M, first in (rows.X, 0), (rows.y, d):
        whole = M.d // LANES * LANES if intercept and has_dense_rows(M) else 0
        for k in range(0, whole, LANES):
            at, j = k * M.column_step, first + k
            u = read_vector(row_address(M, picks[0]) + at, M.kind)
            v = read_vector(row_address(M, picks[1]) + at, M.kind)
            w = read_vector(row_address(M, picks[2]) + at, M.kind)
            low, high = select(u < v, u, v), select(u < v, v, u)
            medians = select(w < low, low, select(w < high, w, high))
            store(moments, (ORIGIN, j), medians * load(moments, (SCALE, j)))
            store(moments, (ROUNDING, j), splat(rounding_of(M, 0, d)))
        for k in range(whole, M.d):
            a, b, c = cell(M, picks[0], k), cell(M, picks[1], k), cell(M, picks[2], k)
            median, j = max(min(a, b), min(max(a, b), c)), first + k
            moments[ORIGIN, j] = median * moments[SCALE, j] if intercept else 0.0
            moments[ROUNDING, j] = rounding_of(M, k, d)
    moments[COUNT], moments[FORM] = n, PRODUCTS


@inline
def use_plain_units(moments: Floats) -> None:
    fill(moments[:HEAD], 0.0)
    fill(moments[SCALE], 1.0)
    moments[WEIGHT_SCALE] = 1.0


@inline
def _is_zero(rows: Rows, j: int, values: Floats) -> bool:
    """Tell whether column j of [X y] holds only zeros, and not values whose squares underflow."""
    M, k = place_of(rows, j)
    size = splat(0.0)
    for start in range(0, M.n, BLOCK):
        count = min(BLOCK, M.n - start)
        read_column(M, k, start, count, values)
        for i in range(0, count, LANES):
            size += abs(load(values, i))
    return total(size) == 0.0


@kernel
def _centre(rows: Rows, sums: Floats, intercept: bool, alpha: float, moments: Floats) -> bool:
    """Fill the moments from the Gram routine's sums, and tell whether they are safely in range."""
    values = view(0.0, stack_room(BLOCK), (BLOCK,))
    d, columns, weight = rows.X.d, moments.shape[1], sums[SUM_OF_WEIGHTS, 0]
    moments[WEIGHT] = weight
    in_range = SMALLEST < weight * weight < LARGEST
    for j in range(columns):
        shifted, origin = sums[SUMS_OF_SQUARES, j], moments[ORIGIN, j]
        offset = sums[SUMS, j] / weight if intercept and weight > 0.0 else 0.0
        squares = max(shifted - offset * sums[SUMS, j], 0.0)
        moments[OFFSET, j], moments[SQUARES, j] = offset, squares
        size = shifted + weight * origin * origin + (penalty(moments, alpha, j) if j < d else 0.0)
        if in_range and not SMALLEST < size < LARGEST:
            in_range = size == 0.0 and _is_zero(rows, j, values)
    for i in range(len(moments) - HEAD):
        for j in range(0, columns, LANES):
            offsets = load(moments, (OFFSET, j), columns - j)
            products = fma(offsets, -sums[SUMS, i], load(sums, (i, j)))
            store(moments, (HEAD + i, j), select(first_lanes(i - j), 0.0, products), columns - j)
    return in_range


@kernel
def _move_origin(moments: Floats) -> bool:
    """Move the origin to the means, and tell whether the last pass was far from them."""
    far = False
    for j in range(moments.shape[1]):
        far |= moments[WEIGHT] * moments[OFFSET, j] ** 2 > _MOST_CANCELLATION * moments[SQUARES, j]
    for j in range(moments.shape[1] if far else 0):
        moments[ORIGIN, j] += moments[OFFSET, j]
    return far


@inline
def _centre_target(rows: Rows, moments: Floats) -> None:
    """Move the first target's origin to its mean, so that its products with X do not cancel."""
    origin, weight, shifted = moments[ORIGIN, rows.X.d], 0.0, 0.0
    for i in range(rows.X.n):
        w = cell(rows.w, i, 0) if rows.w.d else 1.0
        weight, shifted = weight + w, shifted + w * (cell(rows.y, i, 0) - origin)
    moments[ORIGIN, rows.X.d] += shifted / weight


@inline
def _measure(
    rows: Rows,
    intercept: bool,
    alpha: float,
    moments: Floats,
    scratch: Floats,
    wide: bool | None,
    products: bool | None,
    tall: bool | None,
    targets: bool | None,
) -> bool:
    """None leaves a pass out of the compiled code, which saves seconds."""
    shape = sums_shape(len(moments) - HEAD, moments.shape[1])
    sums, scratch = carve(reserve(scratch, space(shape[0] * shape[1])), shape)
    _place_origin(rows, intercept, moments)
    if wide is not None and products is None:
        _centre_target(rows, moments)
    again = False
    while True:
        if wide is not None and len(moments) == HEAD:
            column_sums(rows, moments, sums, scratch)
        elif targets is not None and suits_targets(rows.X, rows.y):
            targets_gram(rows, moments, sums, scratch)
        elif products is not None:
            gram(rows, moments, sums, scratch)
        elif tall is not None:
            tall_gram(rows, moments, sums, scratch)
        in_range = _centre(rows, sums, intercept, alpha, moments)
        if again or not _move_origin(moments):
            return in_range
        again = True


@driver
def measure_in_units(
    rows: Rows, intercept: bool, alpha: float, moments: Floats, scratch: Floats
) -> bool:
    """Measure in the units that `moments` already holds, and tell whether those sufficed."""
    return _measure(rows, intercept, alpha, moments, scratch, True, True, None, True)


@inline
def measure_products(rows: Rows, intercept: bool, moments: Floats, scratch: Floats) -> bool:
    """Like `measure_in_units`, for moments that have cross-products."""
    return _measure(rows, intercept, 0.0, moments, scratch, None, True, None, True)


@inline
def measure_tall(
    rows: Rows,
    intercept: bool,
    alpha: float,
    moments: Floats,
    scratch: Floats,
    targets: bool | None,
) -> bool:
    """Like `measure_in_units`, for rows that are neither wide nor broad.

    It compiles sooner, the more so if `targets` is None, which suits fewer than `FEWEST_TARGETS`.
    """
    return _measure(rows, intercept, alpha, moments, scratch, None, None, True, targets)


@kernel
def measure_wide(rows: Rows, moments: Floats, covariances: Floats, scratch: Floats) -> bool:
    """Like `measure_tall` with an intercept, for moments in plain units without cross-products.

    The same pass fills `covariances`, (d,), with Xᶜᵀ W yᶜ for the first target.
    """
    in_range = _measure(rows, True, 0.0, moments, scratch, True, None, None, None)
    sums, _ = carve(scratch, sums_shape(0, moments.shape[1]))
    for j in range(len(covariances)):
        covariances[j] = fma(-moments[OFFSET, j], sums[SUMS, rows.X.d], sums[0, j])
    return in_range


@driver
def remeasure(
    rows: Rows, intercept: bool, alpha: float, moments: Floats, scratch: Floats
) -> Status:
    """After plain units failed, find the bad value, or measure in better units."""
    status, changed = choose_scales(rows, alpha, moments, reserve(scratch, choose_scales_space()))
    if changed:
        measure_in_units(rows, intercept, alpha, moments, scratch)
    return status


@driver
def measure(rows: Rows, intercept: bool, alpha: float, moments: Floats, scratch: Floats) -> Status:
    """Fill `moments` with those of one or more rows.

    Return `NON_FINITE` for a NaN, an infinity or a negative weight, and `TOO_FEW_ROWS` if all
    weights are zero. A ridge penalty `alpha` is not added; it only guides the choice of units.
    """
    use_plain_units(moments)
    if measure_in_units(rows, intercept, alpha, moments, scratch):
        return Status.OK
    return remeasure(rows, intercept, alpha, moments, scratch)


@sizing
def measure_space(n: int, d: int, t: int, products: int) -> int:
    height, width = sums_shape(products, d + t)
    return space(height * width) + gram_space(n, d, t, products) + choose_scales_space()
