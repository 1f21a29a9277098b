import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.standard_normal((40, 2)), columns=["x", "y"])


def line(member):
    return [member["intercept"], member["coef"]["x"]]


def test_each_group_gets_its_own_fit(command, frame, lstsq):
    frame["g"] = [10, 9] * 19 + [11, None]
    fits = command.fit(frame.to_csv(index=False), "--by", "g")["fits"]
    assert [(fit["g"], fit["n_rows"]) for fit in fits] == [("9", 19), ("10", 19), ("11", 1)]
    for fit in fits[:2]:
        rows = frame[frame.g == int(fit["g"])]
        assert line(fit) == pytest.approx(lstsq(rows.x, rows.y))
    assert (fits[2]["status"], fits[2]["coef"]) == ("TOO_FEW_ROWS", {"x": None})


def test_the_table_of_fits_keeps_names_apart_and_text_inert(command, frame, lstsq):
    frame = frame.rename(columns={"x": "r2"}).assign(status="=1+1")
    path = command.file(frame.to_csv(index=False))
    fits = pd.read_csv(io.StringIO(command.ok("fit", path, "--target=y", "--by=status").stdout))
    assert fits.loc[0, ["status_", "status"]].tolist() == ["'=1+1", "OK"]
    assert fits.loc[0, ["intercept", "r2_"]].tolist() == pytest.approx(lstsq(frame.r2, frame.y))


def test_a_missing_row_keeps_its_place_in_a_window(command, frame, lstsq):
    frame.loc[17, "x"] = np.nan
    fits = command.fit(frame.to_csv(index=False), "--window", 6)["fits"]
    assert [fit["row"] for fit in fits] == list(range(2, 42))
    assert fits[4]["status"] == "TOO_FEW_ROWS"
    for end in range(5, 40):
        rows = frame[end - 5 : end + 1].dropna()
        assert line(fits[end]) == pytest.approx(lstsq(rows.x, rows.y))


@pytest.mark.parametrize("written", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%Y-%m-%dT%H:%M:%S", "%j"])
def test_a_window_in_time_takes_rows_in_any_order(command, frame, rng, lstsq, written):
    day = 2 * rng.permutation(40)
    frame["t"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")).strftime(written)
    frame["g"] = day % 4
    window = 20 if written == "%j" else "20d"
    fits = command.fit(frame.to_csv(index=False), "--time=t", "--by=g", "--window", window)["fits"]
    for i in np.flatnonzero(day > 8):
        rows = frame[(day <= day[i]) & (day > day[i] - 20) & (frame.g == frame.g[i])]
        assert line(fits[i]) == pytest.approx(lstsq(rows.x, rows.y))


def test_an_ambiguous_date_is_not_guessed(command):
    text = "t,x,y\n01/02/2024,1,2\n02/02/2024,2,5\n03/02/2024,3,6\n"
    options = ["--time", "t", "--window", "2d"]
    assert "--date-format" in command.refusal(text, *options)
    fits = command.fit(text, *options, "--date-format", "%d/%m/%Y")["fits"]
    assert (fits[2]["t"], fits[2]["coef"]) == ("2024-02-03", pytest.approx({"x": 1}))


def test_dates_may_look_like_numbers(command):
    text = "t,x,y\n20240130,1,2\n20240131,2,5\n20240201,3,6\n"
    fits = command.fit(text, "--time=t", "--window=2d", "--date-format=%Y%m%d")["fits"]
    assert fits[2]["coef"] == pytest.approx({"x": 1})


@pytest.mark.parametrize("window", ["0", "-3", "2.5", "3d", "soon"])
def test_a_bad_window_is_refused(command, frame, window):
    assert "--window" in command.refusal(frame.to_csv(index=False), f"--window={window}")


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_times_in_nanoseconds_keep_every_digit(command, form):
    times = [1_700_000_000_000_000_000 + k for k in (4, 0, 1, 3, 2, 5)]
    frame = pl.DataFrame({"t": [*times, None], "x": [4, 0, 1, 3, 2, 5, 9]})
    getattr(frame.with_columns(y=pl.col("x") ** 2), f"write_{form}")("data")
    fits = command.fit(Path("data"), "--time", "t", "--window", 2)["fits"]
    assert [fit["t"] for fit in fits] == times
    slopes = [fit["coef"]["x"] for fit in fits]
    assert slopes == pytest.approx([7, None, 1, 5, 3, 9])


def test_a_fraction_may_come_late_among_whole_times(command, small_blocks):
    text = "t,x,y\n" + "".join(f"{k},{k % 7},{k % 5}\n" for k in range(400)) + "400.5,1,2\n"
    fits = command.fit(text, "--time", "t", "--window", 3)["fits"]
    assert [(fit["t"], fit["n_rows"]) for fit in fits[-2:]] == [(399, 3), (400.5, 3)]
