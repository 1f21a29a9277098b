"""The input checks for a single row."""

from typing import Any

import numpy as np

from fastreg._inputs import FLOAT64, Array, Names, as_numbers
from fastreg_kernels.scratch import Floats


def check_row(x: Any) -> tuple[Array, Names]:
    """Return one row as (1, d), and its names if it is a pandas Series labelled by text."""
    row = np.asarray(as_numbers(x, "x")[0])
    if row.ndim != 1 or not row.size:
        raise ValueError(f"x must be one row, (features,), but has shape {row.shape}")
    labels: list[Any] = getattr(getattr(x, "index", None), "tolist", list)()
    return row[None], labels if labels and all(type(name) is str for name in labels) else None


def plain_row(x: Any) -> Floats | None:
    """Return a list, tuple or array of plain numbers as one float64 row, and otherwise None."""
    if type(x) is list or type(x) is tuple:
        try:
            x = np.array(x)
        except ValueError:
            return None
    if type(x) is not np.ndarray or x.ndim != 1:
        return None
    return x if x.dtype is FLOAT64 else x.astype(FLOAT64) if x.dtype.kind in "fiub" else None
