"""Figures of fitted models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

import fastreg as fr
from fastreg._inputs import check_features
from fastreg._many.fits import Fits
from fastreg._settings import check_count
from fastreg.plot._drawing import (
    BLUE,
    GREY,
    RED,
    axes,
    column_labels,
    curves,
    legend,
    name_ticks,
    one_column,
)

_MOST_BARS = 40
# The rows for each coefficient after which a stream's estimates have settled.
_SETTLING = 3


def _attribute(model: Any, name: str, kind: str) -> Any:
    if not hasattr(model, name):
        raise ValueError(f"this figure needs a fitted {kind}, not {model!r}")
    return getattr(model, name)


def ridge_path(X: Any, y: Any, alphas: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw each ridge slope against the penalty; by default over `RidgeCV`'s grid.

    Examples
    --------
    >>> ridge_path([[0, 1], [1, 3], [2, 4]], [1, 2, 4], [0.1, 1, 10]).get_xscale()
    'log'
    """
    table, names = check_features(X)
    one_column(y, "y")
    grid = np.sort(
        one_column(fr.RidgeCV().fit(X, y).alphas_ if alphas is None else alphas, "alphas")
    )
    if grid[0] <= 0.0:
        raise ValueError("alphas must be positive, since their axis is logarithmic")
    slopes = np.array([fr.Ridge(alpha).fit(X, y).coef_.ravel() for alpha in grid])
    ax = axes(ax, "Penalty α", "Slope")
    ax.set_xscale("log")
    ax.axhline(0.0, color=GREY, linewidth=0.5)
    curves(ax, grid, slopes, column_labels(names, table.shape[1]))
    return ax


def cv_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the held-out error of each candidate of a `RidgeCV` or `PLSRegressionCV`.

    Examples
    --------
    >>> data = fr.scenarios.collinear()
    >>> cv_curve(fr.RidgeCV().fit(data.X, data.y)).get_xlabel()
    'Penalty α'
    """
    errors = _attribute(model, "cv_errors_", "RidgeCV or PLSRegressionCV")
    ridge = hasattr(model, "alphas_")
    ax = axes(ax, "Penalty α" if ridge else "Components", "Held-out mean squared error")
    if ridge:
        order = np.argsort(model.alphas_)
        x, errors, chosen = model.alphas_[order], errors[order], model.alpha_
        if x[0] > 0.0:
            ax.set_xscale("log")
        elif x[-1] > 0.0:
            ax.set_xscale("symlog", linthresh=x[x > 0.0][0])
    else:
        x, chosen = np.arange(1, len(errors) + 1), model.n_components_
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if 0.0 < 20.0 * np.nanmin(errors) < np.nanmax(errors):
        ax.set_yscale("log")
    ax.plot(x, errors, "o-", color=BLUE, markersize=3)
    line = ax.axvline(chosen, color=RED, linewidth=1.0, linestyle="--")
    legend(ax, [line], [f"chosen: {chosen:.3g}"], loc="best")
    return ax


def loadings(model: Any, n_components: int = 3, *, ax: Axes | None = None) -> Axes:
    """Draw the X loadings of a PLS model's first components across the columns.

    Examples
    --------
    >>> data = fr.scenarios.collinear()
    >>> loadings(fr.PLSRegression(2).fit(data.X, data.y)).get_ylabel()
    'Loading'
    """
    P = _attribute(model, "x_loadings_", "PLS model")
    P = P[:, : min(check_count("n_components", n_components), model.n_components_)]
    ax = axes(ax, "Column", "Loading")
    ax.axhline(0.0, color=GREY, linewidth=0.5)
    curves(ax, np.arange(len(P)), P, [f"component {k + 1}" for k in range(P.shape[1])])
    _name_columns(ax, model)
    return ax


def vip(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each column's importance in a PLS model. Above the line at 1 is more than average.

    Examples
    --------
    >>> data = fr.scenarios.collinear()
    >>> len(vip(fr.PLSRegression(2).fit(data.X, data.y)).patches)
    30
    """
    scores = _attribute(model, "vip_", "PLS model")
    ax = axes(ax, "Column", "Variable importance in projection")
    if len(scores) <= _MOST_BARS:
        ax.bar(range(len(scores)), scores, color=BLUE)
    else:
        ax.plot(scores, color=BLUE)
    ax.axhline(1.0, color=RED, linewidth=1.0, linestyle="--")
    ax.set_ylim(bottom=0.0)
    _name_columns(ax, model)
    return ax


def _name_columns(ax: Axes, model: Any) -> None:
    name_ticks(ax.xaxis, column_labels(model._names, model.n_features_in_), rotation=90)


def coefficients(
    fits: Any, times: Any = None, names: Sequence[Any] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw each slope over time. A row without a fit leaves a gap.

    The first fits of a stream swing wildly, so they may leave the axis.

    Parameters
    ----------
    fits : the result of `fit_rolling` or of ``filter(return_coef=True)``, or (rows, features)
    times : array-like, (rows,), optional
        Numbers or dates. The default is the row number.
    names : sequence, (features,), optional
        By default those of the table that `fit_rolling` was given.

    Examples
    --------
    >>> coefficients(fr.scenarios.drift().coef).get_xlabel()
    'Row'
    """
    coef = fits if hasattr(fits, "shape") else getattr(fits, "coef", fits)
    if coef is None or np.ndim(coef) != 2:
        raise ValueError("fits must hold one target's slopes for each row, as (rows, features)")
    table, own_names = check_features(coef)
    own_names = fits._layout.names if isinstance(fits, Fits) else own_names
    slopes = np.asarray(table, dtype=np.float64)
    x = np.arange(len(slopes)) if times is None else np.asarray(times)
    if x.shape != (len(slopes),):
        raise ValueError(f"times must have shape ({len(slopes)},), not {x.shape}")
    ax = axes(ax, "Row" if times is None else "Time", "Slope")
    curves(ax, x, slopes, column_labels(own_names if names is None else names, slopes.shape[1]))
    settled = slopes[_SETTLING * (1 + slopes.shape[1]) :]
    if len(settled) > len(slopes) / 2 and (finite := settled[np.isfinite(settled)]).size:
        low, high = finite.min(), finite.max()
        if low < high:
            ax.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
    return ax
