"""The three public functions."""

from typing import Any

import numpy as np

from fastreg._frames import check_same_order
from fastreg._inputs import Array, Given, Table, as_numbers, check_training, rows_of
from fastreg._many.call import Call
from fastreg._many.fits import BatchFits, GroupFits, RollingFits
from fastreg._many.frames import layout_of, named
from fastreg._many.groups import Groups
from fastreg._many.labels import check_paired, read_labels
from fastreg._many.lanes import FEW_MEMBERS
from fastreg._many.members import NO_STEPS, NONE, Spans
from fastreg._many.schedule import WIDEST_SPANS, fit_singly, new_results, run
from fastreg._many.times import (
    half_life_ticks,
    in_common_units,
    read_times,
    window_width,
    without_rows,
)
from fastreg._many.windows import find_windows, leave_out, share_fits
from fastreg_kernels.matrix import take_rows

# The lanes solve this many targets of one design sooner than a model is set up.
_FEW_TARGETS = 40


def _check_stack(X: Array, y: Any, sample_weight: Any) -> tuple[Array, Array | None]:
    """Return the targets and weights of a 3-D X, both (fits, n)."""
    shape = X.shape
    if shape[2] == 0:
        raise ValueError(f"X has 0 features (shape={shape}) while a minimum of 1 is required")
    targets = np.asarray(as_numbers(y, "y")[0])
    if targets.shape != shape[:2]:
        raise ValueError(f"y must have shape {shape[:2]}, as X is {shape}, not {targets.shape}")
    if sample_weight is None:
        return targets, None
    weights = np.asarray(as_numbers(sample_weight, "sample_weight")[0])
    if weights.shape not in ((), X.shape[1:2], X.shape[:2]):
        raise ValueError(
            f"sample_weight must have shape {X.shape[:2]} or {X.shape[1:2]}, not {weights.shape}"
        )
    return targets, weights if weights.ndim == 2 else np.broadcast_to(weights, X.shape[:2])


def _stacked(X: Array, y: Any, w: Array | None) -> Spans:
    fits, n, _ = X.shape
    if not fits:
        return Spans(0, 0, (X, np.empty(n), None), (NO_STEPS, NONE, NONE))
    first = X[0], y[0], None if w is None else w[0]
    steps = X.strides[0], y.strides[0], 0 if w is None else w.strides[0]
    return Spans(fits, fits * n, first, (steps, NONE, NONE))


def _beyond_lanes(X: Any, y: Any, w: Array | None) -> list[Given]:
    """Return the members of a batch if they are too few, and too wide, to gain from the lanes."""
    if X.ndim == 2:
        return [(X, y, w)] if y.ndim == 2 and y.shape[1] > _FEW_TARGETS else []
    count = len(X) if len(X) <= FEW_MEMBERS and X.shape[2] > WIDEST_SPANS else 0
    return [(X[m], y[m], None if w is None else w[m]) for m in range(count)]


def fit_batch(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    min_rows: int | None = None,
    missing: str = "drop",
    stats: bool = False,
) -> BatchFits:
    """Fit a model to each problem of a stack, or to each target of one design.

    Parameters
    ----------
    model : LinearRegression, Ridge, RecursiveLeastSquares, PLSRegression or LADRegression
        Only its settings are read. Each member equals this model fitted alone.
    X : array-like, (fits, rows, features), or a table, (rows, features)
    y : array-like, (fits, rows); with a 2-D X, (rows,) or (rows, targets)
        Each target is its own fit, and drops its own missing rows.
    sample_weight : array-like, (fits, rows) or (rows,), optional
    min_rows : int, optional
        The fewest kept rows of positive weight that make a fit. By default one for each
        coefficient, 1 for ridge, and components + 1 for PLS.
    missing : "drop" or "raise"
        What to do with rows that have NaN or null.
    stats : bool
        Whether to add `r2`, `rmse` and, for `LinearRegression`, `std_err`.

    Returns
    -------
    BatchFits
        With `coef`, `intercept`, `n_rows` and `status`: one entry for each fit or target.

    Examples
    --------
    >>> import fastreg as fr
    >>> X = [[[0], [1], [2]], [[0], [1], [2]]]
    >>> fr.fit_batch(fr.LinearRegression(), X, [[1, 3, 5], [0, -1, -2]]).coef.round(9)
    array([[ 2.],
           [-1.]])
    """
    stack, names = as_numbers(X, "X")
    table: Any
    targets: Table
    if stacked := stack.ndim == 3:
        table = np.asarray(stack)
        targets, w = _check_stack(table, y, sample_weight)
        members = _stacked(table, targets, w)
    else:
        table, targets, w, _ = check_training(stack, y, sample_weight)
        check_same_order(X=X, y=y, sample_weight=sample_weight)
        members = Spans(1, table.shape[0], (table, targets, w), (NO_STEPS, NONE, NONE))
    d = table.shape[-1]
    call = Call(model, d, min_rows, missing, stats)
    call.check_values(table, targets, w, names)
    results = new_results(members.size, d, members.given[1], call.stats, call.method)
    few = _beyond_lanes(table, targets, w)
    if not (few and fit_singly(call.method, few, call.rule, results)):
        run(call.method, members, call.rule, results)
    layout = layout_of(
        model, names, None if stacked else y, targets.ndim == 2 and not stacked, X, y
    )
    return BatchFits(results, layout, stacked)


def fit_groups(
    model: Any,
    X: Any,
    y: Any,
    groups: Any,
    sample_weight: Any = None,
    *,
    min_rows: int | None = None,
    missing: str = "drop",
    stats: bool = False,
) -> GroupFits:
    """Fit a model to the rows of each group.

    Parameters
    ----------
    model, sample_weight, min_rows, missing, stats
        As in `fit_batch`.
    X : array-like or table, (rows, features)
    y : array-like or table, (rows,) or (rows, targets)
    groups : a column of labels, or a table or list of such columns
        Numbers, text, dates or categories, in any order. A row without a label is missing.

    Returns
    -------
    GroupFits
        With one entry for each of its sorted `keys`.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [0], [1], [1]], [1, 0, 3, -1]
    >>> fits = fr.fit_groups(fr.LinearRegression(), X, y, ["b", "a", "b", "a"])
    >>> fits.keys.tolist(), fits.coef.round(9).tolist()
    (['a', 'b'], [[-1.0], [2.0]])
    """
    table, targets, w, names = check_training(X, y, sample_weight)
    n, d = table.shape
    call, labels = Call(model, d, min_rows, missing, stats), read_labels(groups, "groups", n)
    check_paired(labels, X=X, y=y, sample_weight=sample_weight)
    call.check_values(table, targets, w, names)
    found = call.groups_of(labels, n)
    order, size = NONE if found.order is None else found.order, len(found.bounds) - 1
    members = Spans(
        size, int(found.bounds[-1]), (table, targets, w), (NO_STEPS, found.bounds, order)
    )
    results = new_results(size, d, targets, call.stats, call.method)
    run(call.method, members, call.rule, results)
    layout = layout_of(
        model, names, y, targets.ndim == 2, X, y, *(column.values for column in labels)
    )
    return GroupFits(results, layout, found.keys)


def fit_rolling(
    model: Any,
    X: Any,
    y: Any,
    window: Any,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    times: Any = None,
    half_life: Any = None,
    min_rows: int | None = None,
    missing: str = "drop",
    stats: bool = False,
) -> RollingFits:
    """Fit a model to the window that ends at each row.

    Parameters
    ----------
    model, sample_weight, missing, stats
        As in `fit_batch`. A dropped row keeps its place in the window.
    X : array-like or table, (rows, features)
    y : array-like or table, (rows,) or (rows, targets)
    window : int, duration or None
        A number of rows, the row itself included. With `times`, a duration: the window is
        (t − window, t]. None expands from the first row.
    groups : labels, optional
        As in `fit_groups`. A window then holds rows of one group only.
    times : column of dates or numbers, optional
        It must not go backwards within a group. Rows at one time share one fit.
    half_life : number or duration, optional
        The age, in rows or with `times` in time, at which a row's weight has halved.
    min_rows : int, optional
        As in `fit_batch`. Unless it is given, a window that is a number of rows must also be full.

    Returns
    -------
    RollingFits
        With one entry for each row.

    Examples
    --------
    >>> import fastreg as fr
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 4, 9]
    >>> fr.fit_rolling(fr.LinearRegression(), X, y, window=2).coef.round(9).ravel()
    array([nan,  1.,  3.,  5.])
    """
    table, targets, w, names = check_training(X, y, sample_weight)
    n, d = table.shape
    call = Call(model, d, min_rows, missing, stats)
    labels = [] if groups is None else read_labels(groups, "groups", n)
    dates = [] if times is None else read_labels(times, "times", n)
    check_paired(labels + dates, X=X, y=y, sample_weight=sample_weight)
    clock, untimed = read_times(dates) if dates else (None, np.zeros(0, bool))
    clock = None if clock is None else in_common_units(clock, window, half_life)
    width, decay = window_width(window, clock), half_life_ticks(half_life, clock)
    if clock is None and window is not None and min_rows is None:
        call.rule = call.rule._replace(min_span=width.ticks)
    call.check_values(table, targets, w, names)

    found = call.groups_of(labels, n) if labels else Groups(list, np.array([0, n]), None)
    if untimed.any():
        call.check_present(untimed, "times")
        found = without_rows(found, untimed)
    rows = rows_of(table, targets, w)
    rows = rows if found.order is None else take_rows(rows, found.order)
    windows = find_windows(rows, found, clock, width, decay)
    results = new_results(n, d, targets, call.stats, call.method)
    leave_out(results, found)
    run(call.method, windows, call.rule, results)
    share_fits(results, found, windows.stops)
    layout = layout_of(
        model, names, y, targets.ndim == 2, X, y, *(column.values for column in labels + dates)
    )
    return RollingFits(
        results, layout, found, windows.stops, named(labels, "group") + named(dates, "time")
    )
