"""Results as a data frame, in the library and with the names that the caller used."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastreg._inputs import Array, Names
from fastreg._many.labels import Labels
from fastreg._to_frame import library_of, make_frame
from fastreg_kernels.many.members import R2, RMSE, STD_ERR, Results
from fastreg_kernels.status import Status


class Layout(NamedTuple):
    """How the caller's data looked."""

    model: tuple[Any, ...]
    """Its class and settings, since the text would take longer to make than a small fit."""
    names: Names
    has_targets: bool
    """Whether y had an axis of targets."""
    target_names: Names
    library: str | None
    row_index: Any
    """The pandas index of the rows, or None."""

    def model_text(self) -> str:
        blank, names = object.__new__(self.model[0]), inspect.signature(self.model[0]).parameters
        vars(blank).update(zip(names, self.model[1:], strict=False))
        return repr(blank)


@functools.lru_cache(64)
def _describer(kind: type) -> Callable[[Any], Any]:
    """Return a getter of a model's class and settings: a tuple, even if there are none."""
    return operator.attrgetter("__class__", *inspect.signature(kind).parameters, "__class__")


def _native(value: Any) -> Any:
    return value.to_native() if hasattr(type(value), "to_native") else value


def column_names(table: Any) -> Names:
    names = getattr(table, "column_names" if library_of(table) == "pyarrow" else "columns", None)
    return None if names is None else list(names)


def layout_of(model: Any, names: Names, y: Any, has_targets: bool, *inputs: Any) -> Layout:
    """Describe a call. The first of the `inputs` that is a frame or a series sets the library."""
    index = library = None
    for value in reversed(inputs):
        if type(value) is not np.ndarray:
            pandas = sys.modules.get("pandas")
            if pandas and isinstance(value, (pandas.DataFrame, pandas.Series)):
                index = value.index
            library = library_of(_native(value)) or library
    targets = column_names(y) if has_targets else None
    return Layout(_describer(model.__class__)(model), names, has_targets, targets, library, index)


def named(columns: list[Labels], default: str) -> list[Labels]:
    """Give names to the columns that have none."""
    return [
        Labels(f"{default}{k if len(columns) > 1 else ''}" if name is None else name, values)
        for k, (name, values) in enumerate(columns)
    ]


def _figures(results: Results, names: list[Any]) -> list[Labels]:
    """Return the columns that follow the slopes."""
    statuses = np.array([status.name for status in Status])[results.status.ravel()]
    columns = [Labels("n_rows", results.n_rows.ravel()), Labels("status", statuses)]
    labels = {R2: "r2", RMSE: "rmse"}
    labels |= {STD_ERR + j: f"std_err_{name}" for j, name in enumerate(["intercept", *names])}
    stats = results.stats
    return columns + [Labels(labels[j], stats[..., j].ravel()) for j in range(stats.shape[2])]


def _targets(layout: Layout, t: int) -> Array:
    if not (names := layout.target_names):
        return np.arange(t)
    # Only pandas can hold tuples, or names of several types, in one column.
    return np.fromiter(names if layout.library == "pandas" else map(str, names), object, t)


def build_frame(results: Results, layout: Layout, keys: list[Labels], index: Any) -> Any:
    """Return a row for each member and target. A name that a feature has gains an underscore."""
    slots, t, width = results.coef.shape
    members = np.repeat(np.arange(slots), t)
    columns = [key.take(members) for key in keys]
    if layout.has_targets:
        columns.append(Labels("target", np.tile(_targets(layout, t), slots)))
    columns.append(Labels("intercept", results.coef[..., 0].ravel()))
    names = list(layout.names or (f"x{j}" for j in range(width - 1)))
    features = range(len(columns), len(columns) + len(names))
    columns += [Labels(name, results.coef[..., 1 + j].ravel()) for j, name in enumerate(names)]
    table: dict[Any, Any] = {}
    for place, column in enumerate(columns + _figures(results, names)):
        name, values = column.name, _native(column.values)
        name = name if layout.library == "pandas" else str(name)
        while name in table or (name in names and place not in features):
            name = f"{name}_"
        if layout.library is None or library_of(values) != layout.library:
            values = column.to_numpy()
            values = values.tolist() if values.dtype.kind == "O" else values
        elif layout.library == "pandas":
            values = values.reset_index(drop=True)
        table[name] = values
    frame = make_frame(table, layout.library)
    return (
        frame.set_axis(index[members])
        if layout.library == "pandas" and index is not None
        else frame
    )
