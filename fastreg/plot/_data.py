"""Figures of the data alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastreg._frames import check_same_order
from fastreg._inputs import Table, check_features, check_finite, refuse_values, rows_of
from fastreg.plot._drawing import axes, cloud, column_labels, label, name_ticks, one_column
from fastreg_kernels.measuring import measure
from fastreg_kernels.moments import HEAD, SQUARES
from fastreg_kernels.scratch import NO_SCRATCH, Floats, check_memory
from fastreg_kernels.status import Status

_MOST_PRINTED = 12
_MOST_PANELS = 36


def _target(X: Any, y: Any, table: Table) -> tuple[Floats, str]:
    check_same_order(X=X, y=y)
    return one_column(y, "y", table.shape[0]), label(getattr(y, "name", None) or "y")


def correlation(X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the matrix of correlations between the columns, and y. A constant column is blank.

    Examples
    --------
    >>> correlation([[0, 1], [1, 3], [2, 4]]).images[0].get_array().shape
    (2, 2)
    """
    table, names = check_features(X)
    n, d = table.shape
    target, name = _target(X, np.zeros(n) if y is None else y, table)
    check_memory(4 * d * d)
    moments = np.empty((HEAD + d, d + 1))
    if measure(rows_of(table, target, None), True, 0.0, moments, NO_SCRATCH) != Status.OK:
        refuse_values(table, target, None, names)
    labels = column_labels(names, d) + [name] * (y is not None)
    count = len(labels)
    upper = np.triu(np.vstack([moments[HEAD:], np.zeros(d + 1)]), 1)
    norms = np.sqrt(np.where(moments[SQUARES] > 0.0, moments[SQUARES], np.nan))
    matrix = ((upper + upper.T) / norms / norms[:, None] + np.eye(d + 1))[:count, :count]

    ax = axes(ax, "Column", "Column")
    image = ax.imshow(matrix, "RdBu_r", vmin=-1.0, vmax=1.0)
    ax.figure.colorbar(image, ax=ax, label="Correlation")
    name_ticks(ax.xaxis, labels, rotation=45, ha="right", rotation_mode="anchor")
    name_ticks(ax.yaxis, labels)
    for i, j in np.argwhere(np.isfinite(matrix)) if count <= _MOST_PRINTED else []:
        ink, size = "white" if abs(matrix[i, j]) > 0.6 else "black", 9 if count <= 8 else 7
        ax.text(j, i, f"{matrix[i, j]:z.2f}", ha="center", va="center", color=ink, size=size)
    return ax


def features(
    X: Any, y: Any, columns: Sequence[Any] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw y against each column, in panels that are the `child_axes` if there are several.

    `columns` picks up to 36 columns, by name if X has names, and otherwise by position.

    Examples
    --------
    >>> len(features([[0, 1], [1, 3], [2, 4]], [1, 2, 4]).child_axes)
    2
    """
    table, names = check_features(X)
    target, name = _target(X, y, table)
    check_finite(table, "X", names)
    known = list(names or range(table.shape[1]))
    chosen = list(range(len(known)))
    if columns is not None:
        wanted = [columns] if np.isscalar(columns) else list(columns)
        if unknown := [column for column in wanted if column not in known]:
            raise ValueError(f"X has no column {unknown[0]!r}")
        chosen = [j for column in wanted for j in chosen if known[j] == column]
    if not 0 < len(chosen) <= _MOST_PANELS:
        raise ValueError(f"pick 1 to {_MOST_PANELS} columns with `columns`, not {len(chosen)}")
    across = math.ceil(math.sqrt(len(chosen)))
    down, labels = math.ceil(len(chosen) / across), column_labels(names, len(known))
    own_figure, ax = ax is None, axes(ax)
    if len(chosen) > 1:
        ax.set_axis_off()
        if own_figure:
            ax.figure.figure.set_size_inches(2.6 * across + 0.5, 2.2 * down + 0.3)
    for k, j in enumerate(chosen):
        row, place = divmod(k, across)
        box = (place + 0.04) / across, (down - row - 0.72) / down, 0.9 / across, 0.68 / down
        panel = axes(ax.inset_axes(box) if len(chosen) > 1 else ax, labels[j], name * (place == 0))
        if len(chosen) > 1:
            panel.tick_params(labelleft=place == 0, labelsize="x-small", length=2, pad=1)
            panel.set_xlabel(labels[j], size="small", labelpad=1)
        values = table[:, j] if isinstance(table, np.ndarray) else table.columns[j]
        cloud(panel, values.astype(np.float64), target, key=len(chosen) == 1)
    return ax
