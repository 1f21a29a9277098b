"""PLS on many folds in one call, for folds too brief to pay for a driver in Python."""

from typing import NamedTuple

from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.matrix import Rows, take_rows
from fastreg_kernels.merging import merge_moments, merge_space
from fastreg_kernels.moments import COUNT, HEAD, measure, measure_space
from fastreg_kernels.pls.components import Calibration, coefficients, component_length
from fastreg_kernels.pls.driver import Setting, most_components
from fastreg_kernels.pls.extraction import (
    from_moments_space,
    from_products,
    from_rows,
    from_rows_space,
)
from fastreg_kernels.pls.vectors import add_multiple
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, copy, fill, space
from fastreg_kernels.status import Status
from fastreg_kernels.validation.held_out import held_out_space, held_out_squares


class FoldRun(NamedTuple):
    """Fold i holds out order[bounds[i] : bounds[i + 1]], and trains on the rest of `order`."""

    rows: Rows
    weight_scale: float
    order: Integers
    bounds: Integers
    outside: Floats
    """The cross-products of further rows that every fold trains on, or an array of no rows."""
    swept: bool
    """Whether tall folds too are fitted from their rows."""


@inline
def _training_rows(run: FoldRun, i: int, numbers: Integers) -> Rows:
    start, held = run.bounds[i], run.bounds[i + 1] - run.bounds[i]
    for k in range(len(run.order) - held):
        numbers[k] = run.order[k if k < start else k + held]
    return take_rows(run.rows, numbers[: len(run.order) - held])


@jitable
def _fit(train: Rows, run: FoldRun, setting: Setting, path: Floats, scratch: Floats) -> int:
    """Fill the path, and return the components found, or −1 if the fold needs the driver."""
    outside = run.outside
    n, d, t = train.X.n + (int(outside[COUNT]) if len(outside) else 0), train.X.d, train.y.d
    products = len(outside) > 0 or (n >= d and not run.swept)
    moments, scratch = carve(scratch, (HEAD + d * products, d + t))
    units, scratch = carve(scratch, (d + t,))
    components, scratch = carve(scratch, (most_components(n, d, setting), component_length(d, t)))
    if measure(train, True, 0.0, moments, scratch) != Status.OK:
        return -1
    if len(outside):
        part, rest = carve(scratch, outside.shape)
        copy(part, outside)
        merge_moments(moments, part, rest)
    calibration = Calibration(moments, units, components)
    if products:
        found = from_products(calibration, setting.scale, scratch)
    else:
        found = from_rows(train, calibration, setting.scale, False, scratch)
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
        count = _fit(_training_rows(run, i, numbers), run, setting, path, scratch)
        if count < 0:
            return -1
        test = take_rows(run.rows, run.order[run.bounds[i] : run.bounds[i + 1]])
        held_out_squares(test, run.weight_scale, path, own, scratch)
        add_multiple(squares, 1.0, own)
        most = max(most, count)
    return most


def fold_squares_space(run: FoldRun, c: int) -> int:
    n, d, t = len(run.order), run.rows.X.d, run.rows.y.d
    side = d if len(run.outside) or (n > d and not run.swept) else 0
    moments = space((HEAD + side) * (d + t))
    kept = space(n) + space(c * t * (1 + d)) + space(c)
    calibration = moments + space(d + t) + space(c * component_length(d, t))
    tall = max(moments + merge_space(d, t), from_moments_space(d, t, c)) if side else 0
    wide = 0 if len(run.outside) else from_rows_space(n if run.swept else min(n, d), d, t, c, False)
    steps = measure_space(n, d, t, side), tall, wide, held_out_space(n, d, t, c)
    return kept + calibration + max(steps)
