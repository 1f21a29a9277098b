import re
import shlex
from datetime import datetime, timedelta

import pytest

JANUARY = [datetime(2024, 1, 1) + timedelta(days=k) for k in range(31)]
HOURS = [day + timedelta(hours=k % 24) for k, day in enumerate(JANUARY)]
OPTIONS = ("--time", "t", "--window", "3d")


def table(cells):
    return "t,x,y\n" + "".join(f'"{cell}",{k % 7},{k % 5}\n' for k, cell in enumerate(cells))


def read(command, cells, *options):
    fits = command.fit(table(cells), *OPTIONS, *options)["fits"]
    return [fit["t"] and datetime.fromisoformat(fit["t"]) for fit in fits]


@pytest.mark.parametrize(
    "day", ["%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%d%b%Y", "%Y-%b-%d", "%m/%d/%Y", "%Y-%m-%d"]
)
@pytest.mark.parametrize("clock", ["", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S.%f", " %H:%M+00:00"])
def test_dates_that_fit_one_order_are_read(command, day, clock):
    times = HOURS if clock else JANUARY
    assert read(command, [time.strftime(day + clock) for time in times]) == times


@pytest.mark.parametrize("written", ["%b %Y", "%B-%Y", "%Y-%m"])
def test_a_month_is_its_first_day(command, written):
    months = [datetime(2024, month, 1) for month in range(1, 13)]
    assert read(command, [month.strftime(written) for month in months]) == months


def test_midnight_may_be_left_off(command):
    cells = [f"{time:%m/%d/%Y %I:%M %p}".removesuffix(" 12:00 AM") for time in HOURS]
    assert read(command, cells) == HOURS


def test_the_order_of_day_and_month_may_be_settled_late(command, small_blocks):
    times = [datetime(2024, 1, 1) + timedelta(hours=k) for k in range(13 * 24)]
    assert read(command, [f"{time:%m/%d/%Y %H:%M}" for time in times]) == times


@pytest.mark.parametrize("written", ["%m/%d/%y", "%d.%m.%y %H:%M", "%y-%m-%d", "%d-%B-%y"])
def test_a_year_of_two_digits_needs_its_own_format(command, written):
    cells = [day.strftime(written) for day in JANUARY]
    option = f"--date-format {shlex.quote(written)}"
    message = command.refusal(table(cells), *OPTIONS, "--date-format", written.replace("y", "Y"))
    assert "row 2" in message
    assert message.endswith(option)
    hints = re.findall(r"--date-format ('.*?'|\S+)", command.refusal(table(cells), *OPTIONS))
    readings = [read(command, cells, "--date-format", hint.strip("'")) for hint in hints]
    assert JANUARY in readings


@pytest.mark.parametrize("written", ["%m/%d/%Y", "%Y-%m-%d"])
@pytest.mark.parametrize("slip", ["24", "202", "soon"])
def test_one_bad_year_is_named(command, written, slip):
    cells = [day.strftime(written) for day in JANUARY]
    cells[20] = cells[20].replace("2024", slip)
    for options in ([], ["--date-format", written]):
        assert "row 22, column 't'" in command.refusal(table(cells), *OPTIONS, *options)


def test_an_early_year_may_be_written_in_full(command):
    days = [datetime(24, 2, day) for day in (1, 2, 3)]
    assert read(command, [f"02/0{day}/0024" for day in (1, 2, 3)], "--date-format=%m/%d/%Y") == days


@pytest.mark.parametrize("clock", [" %H%M", " %H%M%S"])
def test_a_clock_without_colons_does_not_put_the_day_first(command, clock):
    cells = [time.strftime(f"%m/%d/%Y{clock}") for time in HOURS]
    assert "order of day and month" in command.refusal(table(cells[:12]), *OPTIONS)
    assert read(command, cells) == HOURS
