"""Figures of one target's predictions and errors. An error is y minus its prediction."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastreg._frames import check_same_order
from fastreg._special import special
from fastreg.plot._drawing import (
    BLUE,
    axes,
    bin_edges,
    cloud,
    guide,
    label,
    legend,
    one_column,
    style,
)
from fastreg_kernels.scratch import Floats

_TAIL_POINTS = 600
# A histogram ends this many interquartile ranges past the quartiles, so outliers cannot crush it.
_FENCE = 4.0


def _pair(y: Any, prediction: Any) -> tuple[Floats, Floats]:
    check_same_order(y=y, prediction=prediction)
    actual = one_column(y, "y")
    return actual, one_column(prediction, "prediction", len(actual))


def predicted(y: Any, prediction: Any, *, ax: Axes | None = None) -> Axes:
    """Draw predicted against actual values, with the line on which they are equal.

    Examples
    --------
    >>> predicted([1, 2, 3], [1.1, 1.8, 3.2]).get_ylabel()
    'Predicted'
    """
    actual, guess = _pair(y, prediction)
    ax = axes(ax, "Actual", "Predicted")
    cloud(ax, actual, guess)
    guide(ax, 1.0, (guess.mean(), guess.mean()))
    return ax


def residuals(y: Any, prediction: Any, *, ax: Axes | None = None) -> Axes:
    """Draw residuals against fitted values: a curve is a missing term, a fan unequal variance.

    Examples
    --------
    >>> residuals([1, 2, 3], [1.1, 1.8, 3.2]).get_ylabel()
    'Residual'
    """
    actual, guess = _pair(y, prediction)
    ax = axes(ax, "Fitted", "Residual")
    cloud(ax, guess, actual - guess)
    guide(ax, 0.0, (guess.mean(), 0.0))
    return ax


def qq(y: Any, prediction: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the sorted residuals against normal quantiles, with the line through their quartiles.

    Of many rows, the extremes are all drawn and the middle is thinned.

    Examples
    --------
    >>> qq([1, 2, 3], [1.1, 1.8, 3.2]).get_xlabel()
    'Normal quantile'
    """
    ordered = np.sort(np.subtract(*_pair(y, prediction)))
    n = len(ordered)
    ranks = np.arange(n)
    if n > 4 * _TAIL_POINTS:
        tail = np.geomspace(1, n / 2, _TAIL_POINTS).astype(np.intp) - 1
        ranks = np.unique(np.r_[tail, n - 1 - tail])
    ax = axes(ax, "Normal quantile", "Residual")
    ax.scatter(special.ndtri((ranks + 0.5) / n), ordered[ranks], 12, BLUE, linewidths=0)
    low, high = np.quantile(ordered, [0.25, 0.75])
    guide(ax, (high - low) / (2 * special.ndtri(0.75)), (0.0, (low + high) / 2))
    return ax


def errors(y: Any, prediction: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a histogram of the errors; `prediction` may map several models' names to theirs.

    Far outliers are left off, and the axis label counts them.

    Examples
    --------
    >>> ax = errors([1, 2, 3], {"ridge": [1.1, 1.8, 3.2], "LAD": [1, 2, 3.5]})
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['ridge', 'LAD']
    """
    several = isinstance(prediction, Mapping)
    if several and not prediction:
        raise ValueError("prediction names no models")
    each = np.array(
        [np.subtract(*_pair(y, p)) for p in (prediction.values() if several else [prediction])]
    )
    lows, highs = np.quantile(each, [0.25, 0.75], axis=1)
    # The median of two models' quartiles could lie in the gap between their errors.
    low, high = np.quantile(lows, 0.5, method="lower"), np.quantile(highs, 0.5, method="higher")
    reach = _FENCE * (high - low) or np.inf
    shown = each[(low - reach <= each) & (each <= high + reach)]
    edges = bin_edges(shown, int(np.clip(each.shape[1] ** 0.5, 5, 40 if several else 100)))
    beyond = each.size - shown.size
    note = f" ({100 * beyond / each.size:.2g}% lie off the axis)" if beyond else ""
    ax = axes(ax, f"Actual − predicted{note}", "Rows")
    steps = [
        ax.stairs(np.histogram(e, edges)[0], edges, fill=not several, linewidth=1.4, **style(k))
        for k, e in enumerate(each)
    ]
    if several:
        legend(ax, steps, [label(name) for name in prediction])
    return ax
