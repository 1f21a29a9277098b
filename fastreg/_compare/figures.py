"""The study's charts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

import fastreg as fr
from fastreg._compare.entrants import LEAST_SQUARES, fit_stream
from fastreg._compare.study import TIMED_SHAPES, Study, Sweep
from fastreg.plot._drawing import BLUE, RED, axes, legend, style
from fastreg_kernels.scratch import Floats

_MARKERS = "os^Dv<>"
# A range wider than this factor gets a logarithmic axis.
_WIDE_RANGE = 30.0
_SHOWN_SLOPES = 3


def _lines(ax: Axes, x: Sequence[float], columns: Floats, names: list[str]) -> None:
    """Draw a line for each model, with hollow markers so that equal models all show."""
    lines = [
        ax.plot(x, columns[:, k], marker=_MARKERS[k], fillstyle="none", lw=1.2, **style(k))[0]
        for k in range(len(names))
    ]
    for values, set_scale in ((np.array(x), ax.set_xscale), (columns, ax.set_yscale)):
        if 0.0 < _WIDE_RANGE * values.min() < values.max():
            set_scale("log")
    legend(ax, lines, names)


def error_against_dial(sweep: Sweep, ax: Axes) -> None:
    ax = axes(ax, sweep.dial.label.capitalize(), "RMSE against the truth")
    _lines(ax, sweep.dial.values, sweep.mean("distance"), sweep.names)


def time_against(study: Study, size: str, ax: Axes) -> None:
    shapes = TIMED_SHAPES[size]
    x = [n if size == "rows" else d for n, d in shapes]
    seconds = np.array([list(study.times[shape].values()) for shape in shapes])
    _lines(axes(ax, size.capitalize(), "Milliseconds"), x, 1e3 * seconds, [*study.times[shapes[0]]])


def slopes_under_drift(sweep: Sweep, seed: int, ax: Axes) -> None:
    """Draw the slopes that move most: the truth, RLS, and least squares on all rows so far."""
    X, y, truth, *_ = sweep.dial.data(sweep.dial.headline, seed)
    shown, rows = (
        np.argsort(-np.ptp(truth, axis=0))[:_SHOWN_SLOPES],
        np.arange(len(y) // 25, len(y)),
    )
    forgetting = fit_stream(X, y).forgetting
    paths: list[Any] = [
        fr.RecursiveLeastSquares(f).filter(X, y, return_coef=True).coef for f in (1.0, forgetting)
    ]
    ax, looks = axes(ax, "Row", "Slope"), ((BLUE, "-."), (RED, "-"), ("black", "--"))
    lines = [
        ax.plot(rows, path[np.ix_(rows, shown)], lw=1.2, color=colour, ls=dashes)[0]
        for path, (colour, dashes) in zip([*paths, truth], looks, strict=True)
    ]
    legend(ax, lines, [f"{LEAST_SQUARES} so far", f"RLS, forgetting {forgetting:.3f}", "Truth"])
