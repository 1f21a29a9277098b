"""The times of a rolling fit, and the durations that go with them."""

import datetime
import math
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np

from fastreg._inputs import Array
from fastreg._many.groups import Groups
from fastreg._many.labels import Labels, is_missing, naive_time
from fastreg._settings import check_count, check_number
from fastreg_kernels.many.windows import Width
from fastreg_kernels.scratch import Integers

_MOST_TICKS = np.iinfo(np.int64).max
_BLOCK = 1 << 16
_CALENDAR = ("Y", "M")


def _from_objects(values: Array) -> Array:
    """Return Python values as an array of times, with NaT or 0 for a missing one."""
    times = [naive_time(time) for time in values]
    for kinds, dtype in (
        (datetime.date | np.datetime64, "M8"),
        (datetime.timedelta | np.timedelta64, "m8"),
        (Integral | float, None),
    ):
        if all(time is None or isinstance(time, kinds) for time in times):
            return np.array(times, dtype) if dtype else np.array([time or 0 for time in times])
    return values


def _with_gaps(column: Labels) -> tuple[Array, Array]:
    """Return the times, and which are missing. Integers stay so: float64 would round large ones."""
    values = column.values
    if not isinstance(values, np.ndarray) and values.dtype.is_integer() and values.null_count():
        return values.fill_null(0).to_numpy(), values.is_null().to_numpy()
    times = column.to_numpy()
    if times.dtype.kind == "O":
        return _from_objects(times), np.fromiter(map(is_missing, times), bool, len(times))
    return times, times != times


def read_times(columns: list[Labels]) -> tuple[Array, Array]:
    """Return the times as int64, float64, datetime64 or timedelta64, and which are missing."""
    if len(columns) != 1:
        raise ValueError(f"times must be one column, not {len(columns)}")
    times, missing = _with_gaps(columns[0])
    kind = times.dtype.kind
    if kind not in "iufmM":
        raise ValueError(f"times must hold dates or numbers, not values like {times[0]!r}")
    if kind in "fu" and (wild := np.abs(times) > (_MOST_TICKS if kind == "u" else 1.7e308)).any():
        raise ValueError(f"times has {times[wild][0]} at row {wild.argmax()}, which is too large")
    dtype = times.dtype.newbyteorder("=") if kind in "mM" else "f8" if kind == "f" else "i8"
    return np.require(times, dtype, "A"), missing


def in_common_units(times: Array, *durations: Any) -> Array:
    """Return times in days if they are in months or years and a duration is not."""
    if times.dtype.kind == "M" and np.datetime_data(times.dtype)[0] in _CALENDAR:
        for value in durations:
            in_months = isinstance(value, np.timedelta64) and _unit(value)[0] in _CALENDAR
            if value is not None and not in_months:
                return times.astype("M8[D]")
    return times


def _unit(value: Any) -> tuple[Any, int]:
    return np.datetime_data(value.dtype)


def _duration(name: str, value: Any, times: Array | None) -> Fraction:
    """Return a positive duration in the units of the times, or in rows, exactly."""
    if times is None or times.dtype.kind not in "mM":
        if isinstance(value, np.timedelta64 | datetime.timedelta):
            raise ValueError(f"{name} is a timedelta, {value!r}, which needs dates as times")
        number = check_number(name, value, ends="()")
        return Fraction(int(value) if isinstance(value, Integral) else number)
    if isinstance(value, datetime.timedelta):
        value = (
            value.to_timedelta64() if hasattr(value, "to_timedelta64") else np.timedelta64(value)
        )
    if (
        not isinstance(value, np.timedelta64)
        or _unit(value)[0] == "generic"
        or not value > 0 * value
    ):
        raise ValueError(f"{name} must be a positive timedelta, since times has dates: {value!r}")
    given, tick = np.timedelta64(1, _unit(value)), np.timedelta64(1, _unit(times))
    if (_unit(value)[0] in _CALENDAR) != (_unit(times)[0] in _CALENDAR):
        raise ValueError(f"{name} must have a fixed length, which months and years do not")
    common = np.result_type(given, tick)
    return Fraction(
        int(value.astype(np.int64)) * int(given.astype(common).astype(np.int64)),
        int(tick.astype(common).astype(np.int64)),
    )


def window_width(window: Any, times: Array | None) -> Width:
    if window is None:
        return Width(_MOST_TICKS, math.inf)
    length = _duration("window", window, times)
    if times is None:
        check_count("window", window)
    return Width(min(math.ceil(length), _MOST_TICKS), float(length))


def half_life_ticks(half_life: Any, times: Array | None) -> float:
    return math.inf if half_life is None else float(_duration("half_life", half_life, times))


def without_rows(groups: Groups, unwanted: Array) -> Groups:
    """Return the groups without some rows. One that loses all of its rows stays, empty."""
    order = groups.rows(np.arange(groups.bounds[-1]))
    lost = np.flatnonzero(unwanted[order])
    return Groups(
        groups.keys, groups.bounds - np.searchsorted(lost, groups.bounds), np.delete(order, lost)
    )


def time_stops(times: Array, groups: Groups) -> Integers | None:
    """Return the places at which each group's rows of each time end; None if no two share one."""
    count = int(groups.bounds[-1])
    ends = np.zeros(count + 1, bool)
    ends[groups.bounds] = True
    for start in range(0, count, _BLOCK):
        block = times[groups.rows(slice(start, min(start + _BLOCK + 1, count)))]
        inner = ends[start + 1 : start + len(block)]
        if (back := (block[1:] < block[:-1]) & ~inner).any():
            at = int(back.argmax())
            earlier, row = groups.rows(np.array([start + at, start + at + 1]))
            raise ValueError(
                f"times goes backwards at row {row}: {block[at + 1]} comes after {block[at]}, at "
                f"row {earlier}. Sort the rows by time"
            )
        inner |= block[1:] != block[:-1]
    if times.dtype.kind != "f" and count:
        known = times if groups.order is None or count == len(times) else times[groups.order]
        if int(known.view(np.int64).max()) - int(known.view(np.int64).min()) >= _MOST_TICKS:
            raise ValueError("times spans more than 2⁶³ of its units; use a coarser unit")
    return None if ends.all() else np.flatnonzero(ends)[1:]
