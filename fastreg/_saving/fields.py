"""Values as JSON data, and back again with their types and shapes checked."""

import math
from typing import Any

import numpy as np

from fastreg_kernels.scratch import Floats

# JSON has no numbers for these, so they are written as text.
_NON_FINITE = ("inf", "-inf", "nan")
_LARGEST_COUNT = 2**53


def plain(value: Any) -> Any:
    """Return a number, an array or a sequence of them as JSON data, with every float exact."""
    if isinstance(value, np.ndarray | np.generic):
        finite = value.dtype.kind in "fiub" and np.isfinite(value).all()
        return value.tolist() if finite else plain(value.tolist())
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"JSON cannot hold {value!r}")


def damaged(what: str) -> ValueError:
    return ValueError(f"it is damaged: {what}")


class Fields:
    """The members of an object from a file."""

    def __init__(self, members: Any, name: str) -> None:
        if not isinstance(members, dict):
            raise damaged(f"{name} must be an object")
        self.members = members

    def any(self, name: str) -> Any:
        if name not in self.members:
            raise damaged(f"{name} is missing")
        return self.members[name]

    def flag(self, name: str) -> bool:
        if type(value := self.any(name)) is not bool:
            raise damaged(f"{name} must be true or false")
        return value

    def count(self, name: str, least: int = 0, most: int = _LARGEST_COUNT) -> int:
        if type(value := self.any(name)) is not int or not least <= value <= most:
            raise damaged(f"{name} must be a whole number from {least} to {most}")
        return value

    def floats(self, name: str, *shape: int | None, finite: bool = True) -> Floats:
        """Return a new C-ordered array. None in `shape` stands for any positive length."""
        cells = np.array(self.any(name), dtype=object)
        if cells.shape == (0,) and 0 in shape:
            return np.empty([length or 0 for length in shape])
        if cells.ndim != len(shape) or not all(
            found > 0 and length in (found, None)
            for found, length in zip(cells.shape, shape, strict=True)
        ):
            raise damaged(f"{name} has shape {cells.shape}, where {shape} is needed")
        if not all(type(c) in (float, int) or c in _NON_FINITE for c in cells.ravel().tolist()):
            raise damaged(f"{name} must hold numbers")
        try:
            values = cells.astype(np.float64)
        except OverflowError:
            raise damaged(f"{name} holds a number beyond float64") from None
        if finite and not np.isfinite(values).all():
            raise damaged(f"{name} must be finite")
        return values

    def number(self, name: str, *, finite: bool = True) -> float:
        return float(self.floats(name, finite=finite))
