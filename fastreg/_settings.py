"""Checks of a model's settings. They run at each fit, since settings may change at any time."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_flag(name: str, value: Any) -> bool:
    if value is True or value is False or isinstance(value, np.bool_):
        return bool(value)
    raise ValueError(f"{name} must be True or False, not {value!r}")


def check_number(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, ends: str = "[)"
) -> float:
    """Return a real number in the interval from `low` to `high`, whose `ends` are brackets."""
    if type(value) is float or (isinstance(value, Real) and not isinstance(value, bool)):
        number = float(value)
        if (
            low < number < high
            or (number == low and ends[0] == "[")
            or (number == high and ends[1] == "]")
        ):
            return number
    raise ValueError(
        f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r}"
    )


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
