"""PLS on many folds in one call, for folds too brief to pay for a driver in Python."""

from typing import NamedTuple

from fastreg_kernels.gram import WEIGHT_SCALE
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.matrix import Rows, take_rows
from fastreg_kernels.measuring import measure_space, measure_tall, measure_wide, use_plain_units
from fastreg_kernels.merging import merge_moments, merge_space
from fastreg_kernels.moments import COUNT, FACTOR, FORM, HEAD, has_plain_units
from fastreg_kernels.pls.components import coefficients
from fastreg_kernels.pls.driver import (
    Setting,
    calibration_space,
    carve_calibration,
    most_components,
)
from fastreg_kernels.pls.extraction import UNMEASURED, from_factor, from_products, measure_and_sweep
from fastreg_kernels.pls.quick import quick_space
from fastreg_kernels.qr import absorb_rows, absorb_rows_space
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, copy, fill, space
from fastreg_kernels.validation.held_out import held_out_space, held_out_squares
from fastreg_kernels.vectors import add_multiple


class FoldRun(NamedTuple):
    """Fold i holds out order[bounds[i] : bounds[i + 1]], and trains on the rest of `order`."""

    rows: Rows
    weight_scale: float
    order: Integers
    bounds: Integers
    outside: Floats
    """The moments of further rows that every fold trains on, in the route's form; or empty."""
    swept: bool | None = None
    merged: bool | None = None
    factored: bool | None = None
    """One of these three routes is True. None keeps the others from being compiled."""


@inline
def _training_rows(run: FoldRun, i: int, numbers: Integers) -> Rows:
    start, held = run.bounds[i], run.bounds[i + 1] - run.bounds[i]
    for k in range(len(run.order) - held):
        numbers[k] = run.order[k if k < start else k + held]
    return take_rows(run.rows, numbers[: len(run.order) - held])


@jitable
def _factor(train: Rows, outside: Floats, moments: Floats, scratch: Floats) -> bool:
    """Fill the moments with the factor of the rows and any others, if all are in plain units."""
    own, scratch = carve(scratch, moments.shape)
    fill(own, 0.0)
    use_plain_units(own)
    if not measure_wide(train, own[:HEAD], scratch[:0], scratch):
        return False
    own[FORM] = FACTOR
    copy(moments, outside if len(outside) else own)
    if moments[WEIGHT_SCALE] != 1.0 or not has_plain_units(moments):
        return False
    absorb_rows(train, own, moments[HEAD:], scratch)
    if len(outside):  # Only the difference of the means is left to add.
        merge_moments(moments, own, scratch)
    return True


@jitable
def _fit(
    train: Rows,
    swept: bool | None,
    merged: bool | None,
    factored: bool | None,
    outside: Floats,
    setting: Setting,
    path: Floats,
    scratch: Floats,
) -> int:
    """Fill the path, and return the components found, or −1 if the fold needs the driver."""
    n, d, t = train.X.n + (int(outside[COUNT]) if len(outside) else 0), train.X.d, train.y.d
    k, found = most_components(n, d, setting), UNMEASURED
    calibration, scratch = carve_calibration(d, t, k, swept is None, scratch)
    moments = calibration.moments
    use_plain_units(moments)
    if swept is not None:
        found = measure_and_sweep(train, train, calibration, setting.scale, False, scratch)
    if merged is not None and measure_tall(train, True, 0.0, moments, scratch, True):
        if len(outside):
            part, rest = carve(scratch, outside.shape)
            copy(part, outside)
            merge_moments(moments, part, rest)
        found = from_products(calibration, setting.scale, scratch)
    if factored is not None and _factor(train, outside, moments, scratch):
        found = from_factor(calibration, setting.scale, scratch)
    sound = found.accurate and coefficients(calibration, found.components, path)
    return found.components if sound else -1


@kernel
def fold_squares(run: FoldRun, setting: Setting, squares: Floats, scratch: Floats) -> int:
    """Fill squares as `held_out_squares` does, summed over the folds.

    Return the most components that any fold supported, or −1 if one needs the driver.
    """
    numbers, scratch = carve_integers(scratch, run.order.shape)
    path, scratch = carve(scratch, (len(squares), run.rows.y.d, 1 + run.rows.X.d))
    own, scratch = carve(scratch, squares.shape)
    fill(squares, 0.0)
    most = 0
    for i in range(len(run.bounds) - 1):
        train = _training_rows(run, i, numbers)
        count = _fit(
            train, run.swept, run.merged, run.factored, run.outside, setting, path, scratch
        )
        if count < 0:
            return -1
        test = take_rows(run.rows, run.order[run.bounds[i] : run.bounds[i + 1]])
        held_out_squares(test, run.weight_scale, path, own, scratch)
        add_multiple(squares, 1.0, own)
        most = max(most, count)
    return most


def fold_squares_space(run: FoldRun, c: int) -> int:
    n, d, t = len(run.order), run.rows.X.d, run.rows.y.d
    kept = space(n) + space(c * t * (1 + d)) + space(c) + calibration_space(d, t, c, not run.swept)
    fitting = quick_space(n, d, t, c, not run.swept, False)
    if not run.swept:
        joining = max(merge_space(d, t), absorb_rows_space(n, d, t), measure_space(n, d, t, 0))
        fitting = max(fitting, space((HEAD + d) * (d + t)) + joining)
    return kept + max(fitting, held_out_space(n, d, t, c))
