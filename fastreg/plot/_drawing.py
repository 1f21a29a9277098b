"""The marks that the figures share: colours, labels, and clouds and lines of any size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from fastreg._document import printable
from fastreg._inputs import Array, Names, as_numbers, check_finite
from fastreg_kernels.scratch import Floats

# Okabe and Ito's colours, which colour-blind readers can tell apart; yellow is too faint for lines.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
BLUE, RED, GREY = COLOURS[0], COLOURS[3], "#666666"

_MOST_POINTS = 5000
_CELLS = 120
_MOST_LABELS, _FEW_LABELS = 40, 12
_LONGEST_LABEL = 28
_LEGEND_LETTERS = 70


def axes(ax: Axes | None, x: str = "", y: str = "") -> Axes:
    """Return `ax`, or that of a new figure, with its axes labelled."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(name: Any) -> str:
    text = printable(str(name))
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def column_labels(names: Names, count: int) -> list[str]:
    if names is not None and len(names) != count:
        raise ValueError(f"there are {len(names)} names for {count} columns")
    return [f"x{j}" for j in range(count)] if names is None else [label(name) for name in names]


def one_column(value: Any, argument: str, rows: int | None = None) -> Floats:
    """Return finite numbers as (rows,)."""
    values = np.asarray(as_numbers(value, argument)[0], dtype=np.float64)
    if values.shape[1:] not in ((), (1,)) or values.ndim == 0 or len(values) == 0:
        raise ValueError(f"{argument} must be one column, but has shape {values.shape}")
    if rows is not None and len(values) != rows:
        raise ValueError(f"{argument} has {len(values)} rows, where {rows} are needed")
    check_finite(values, argument)
    return values.ravel()


def name_ticks(axis: Any, labels: Sequence[str], **style: Any) -> None:
    """Put names at 0, 1, …, or at as many of those places as stay legible."""
    step = 1 if len(labels) <= _MOST_LABELS else len(labels) // _FEW_LABELS
    size = "small" if len(labels) <= 20 * step else "x-small"
    axis.set_ticks(
        range(0, len(labels), step), labels[::step], parse_math=False, size=size, **style
    )


def style(k: int) -> dict[str, Any]:
    """Return the look of line k. Dashes differ as well as colours, for print in grey."""
    return {"color": COLOURS[k % len(COLOURS)], "linestyle": DASHES[k % len(DASHES)]}


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **place: Any) -> None:
    """Add a legend whose labels are plain text; by default above the axes, to hide no data."""
    across = max(1, _LEGEND_LETTERS // (7 + max(map(len, labels), default=0)))
    place = place or {"loc": "lower left", "bbox_to_anchor": (0.0, 1.0), "ncols": across}
    # Matplotlib drops or typesets some labels, so they are set after it has read them.
    box = ax.legend(handles, ["-"] * len(labels), frameon=False, fontsize="small", **place)
    for text, words in zip(box.get_texts(), labels, strict=True):
        text.set(text=words, parse_math=False)


def guide(ax: Axes, slope: float, through: tuple[float, float]) -> None:
    """Draw the line on which the points would ideally lie."""
    ax.axline(through, slope=slope, color=RED, linewidth=1.0, linestyle="--")


def bin_edges(values: Floats, count: int) -> Floats:
    """Return the edges of equal bins, widened if the values differ too little to fill them."""
    low, high = values.min(), values.max()
    margin = 0.0 if high - low > count * np.spacing(abs(low)) else (abs(low) or 1.0) / 2
    return np.linspace(low - margin, high + margin, count + 1)


def _cells(values: Floats) -> tuple[Array, Floats]:
    edges = bin_edges(values, _CELLS)
    places = (values - edges[0]) * (_CELLS / (edges[-1] - edges[0]))
    return np.minimum(places.astype(np.intp), _CELLS - 1), edges


def cloud(ax: Axes, x: Floats, y: Floats, *, key: bool = True) -> None:
    """Draw points or, if they are many, their counts in cells, where a lone outlier still shows."""
    if len(x) <= _MOST_POINTS:
        size, alpha = (16, 0.7) if len(x) <= 500 else (7, 0.4)
        ax.scatter(x, y, size, BLUE, alpha=alpha, linewidths=0, rasterized=len(x) > 500)
        return
    (column, x_edges), (row, y_edges) = _cells(x), _cells(y)
    counts = np.bincount(row * _CELLS + column, minlength=_CELLS**2).reshape(_CELLS, _CELLS)
    mesh = ax.pcolormesh(x_edges, y_edges, counts, cmap="viridis", norm=LogNorm(1), rasterized=True)
    ax.use_sticky_edges = False
    ax.autoscale_view()
    if key:
        ax.figure.colorbar(mesh, ax=ax, label="Rows in cell")


def _envelope(values: Floats) -> Any:
    """Return the places that draw the same line: each stretch's lowest and highest, and gaps."""
    if len(values) <= _MOST_POINTS:
        return slice(None)
    step = len(values) // (_MOST_POINTS // 4)
    stretches = np.pad(values, (0, -len(values) % step), "edge").reshape(-1, step)
    gaps, starts = np.isnan(stretches), np.arange(len(stretches)) * step
    picks = (
        np.where(gaps, np.inf, stretches).argmin(1),
        np.where(gaps, -np.inf, stretches).argmax(1),
    )
    places = (np.array([*picks, gaps.argmax(1)]) + starts).ravel()
    return np.unique(np.r_[places, len(values)].clip(max=len(values) - 1))


def curves(ax: Axes, x: Array, columns: Floats, labels: Sequence[str]) -> None:
    """Draw a line for each column. Of many, the largest are named and the others are grey."""
    sizes = np.nan_to_num(np.abs(columns[:: 1 + len(columns) // _MOST_POINTS])).mean(axis=0)
    named = sorted(np.argsort(-sizes, kind="stable")[: len(COLOURS) + 3].tolist())
    handles = {}
    for j in range(columns.shape[1]):
        look = style(named.index(j)) if j in named else {"color": "#cccccc", "lw": 0.6, "zorder": 1}
        shown = _envelope(columns[:, j])
        if not isinstance(shown, slice):
            look |= {"linestyle": "-", "lw": 0.8}  # Dashes blur on a dense line.
        (handles[j],) = ax.plot(x[shown], columns[shown, j], **look)
    legend(ax, [handles[j] for j in named], [labels[j] for j in named])
