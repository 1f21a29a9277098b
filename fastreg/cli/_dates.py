"""Reading a column of dates, in the format that is given or the only one that fits."""

import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from fastreg.cli._table import refuse_any
from fastreg.cli._terminal import quoted

_CLOCK = r"\d{1,2}:\d{2}(:\d{2}([.,]\d+)?)?\s*([ap]m)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{4}[-/]\d{1,2}([-/]\d{1,2})?|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"
    rf"|(\d{{1,2}}\.?[ -])?{_MONTH}[ -](\d{{1,2}},? )?\d{{2,4}}"
)
DATE = rf"(?i)^(({_DAY})([ T]{_CLOCK}.*)?|{_CLOCK})$"

# %B takes a month's name in full or in three letters, and a space takes any number of spaces.
# Those who write points put the day before the month.
_DAY_FORMATS = [
    *(f"%d{mark}{month}{mark}%Y" for mark in "/-." for month in ("%m", "%B")),
    *(f"{month}{mark}%d{mark}%Y" for mark in "/-" for month in ("%m", "%B")),
    *(f"%Y{mark}{month}{mark}%d" for mark in "/-." for month in ("%m", "%B")),
    *("%d %B %Y", "%B %d, %Y", "%B %d %Y", "%B %Y", "%B-%Y", "%Y-%m", "%Y/%m"),
]
_CLOCK_FORMATS = [
    "",
    " %H%M",
    " %H%M%S",
    *(
        f"{gap}{clock}{offset}"
        for gap in (" ", ", ")
        for offset in ("", "%#z")
        for seconds in ("", ":%S", ":%S%.f")
        for clock in (f"%H:%M{seconds}", f"%I:%M{seconds} %p")
    ),
]


class _Attempt(NamedTuple):
    """The times that one way of writing the day gives, and the whole format of the first."""

    format: str
    times: pl.Series


def read_times(
    text: pl.Series, rows: pl.Series, given: str | None, names: Mapping[str, str]
) -> pl.Series:
    """Return the times in UTC, or raise an error that says which format to give."""
    if given is None:
        times = _in_only_format(text, names[text.name])
        problem = (
            "is not a date, or not written like the others. Name the format with --date-format"
        )
    else:
        times = _parsed(text, given)
        problem = f"is not a date in {_option(given)}"
        short = given.replace("%F", "%Y-%m-%d").replace("%Y", "%y")
        if _parsed(text.filter(times.is_null()).drop_nulls()[:1], short).count():
            problem = f"has a year of two digits, and %Y takes four. Use {_option(short)}"
    refuse_any(text, rows, times.is_null() & text.is_not_null(), problem, names)
    return times


def _in_only_format(text: pl.Series, name: str) -> pl.Series:
    """Read the dates in the one format that fits them all or, without one, in the nearest."""
    cells = text.drop_nulls()
    readings = [_no_times(text)]
    # Polars infers more formats than are listed here, but would guess that the day comes first.
    if len(cells) and not re.match(r"\d{1,2}[-/.]", cells[0]):
        readings.append(_parsed(text, None))
    if readings[-1].count() == len(cells):
        return readings[-1]
    # A year of two digits shows neither its century nor its place, so it is only ever suggested.
    for year in ("%Y", "%y"):
        tried = [_attempt(text, day.replace("%Y", year)) for day in _DAY_FORMATS]
        fitting = [attempt for attempt in tried if attempt.times.count() == len(cells)]
        if year == "%Y" and len(fitting) == 1:
            return fitting[0].times
        if fitting:
            cause = "order of day and month is unclear" if year == "%Y" else "year has two digits"
            raise ValueError(
                f"column {quoted(name)} has dates such as {quoted(cells[0])}, whose {cause}. Name "
                f"the format: {' or '.join(_option(attempt.format) for attempt in fitting)}"
            )
        readings += [attempt.times for attempt in tried]
    return max(readings, key=pl.Series.count)


def _attempt(text: pl.Series, day: str) -> _Attempt:
    """Read until a cell does not fit. The clock may vary, as midnight is often left off."""
    times, formats = _no_times(text), []
    while len(unread := text.filter(times.is_null()).drop_nulls()[:1]):
        fitting = (day + clock for clock in _CLOCK_FORMATS if _parsed(unread, day + clock).count())
        if (found := next(fitting, None)) is None or found in formats:
            break
        formats.append(found)
        times = times.fill_null(_parsed(text, found))
    return _Attempt(formats[0] if formats else day, times)


def _parsed(text: pl.Series, written: str | None) -> pl.Series:
    """Return times in UTC, and null for the cells that are not so written."""
    try:
        times = text.str.to_datetime(written, time_unit="us", time_zone="UTC", strict=False)
    except pl.exceptions.PolarsError:
        return _no_times(text)
    times = times.dt.replace_time_zone(None)
    # Polars' %Y takes any number of digits, and so reads 24 as the year 0024.
    if times.count() and (written is None or re.search("%[YF]", written)):
        year = times.dt.year()
        if (early := year < 1000).any():
            digits = pl.lit(year.cast(pl.String).str.zfill(4))
            padded = text.str.contains(digits, literal=True)
            return times.set((early & ~padded).fill_null(False), None)
    return times


def _no_times(text: pl.Series) -> pl.Series:
    return pl.Series(text.name, dtype=pl.Datetime("us")).clear(len(text))


def _option(written: str) -> str:
    return f"--date-format {shlex.quote(written)}"
