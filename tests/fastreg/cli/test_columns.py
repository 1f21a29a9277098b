import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest


def table(rows=30, **columns):
    """y = 1 + 2 x, beside columns that are each a function of the row's index."""
    cells = {"x": lambda k: k, **columns, "y": lambda k: 1 + 2 * k}
    frame = pd.DataFrame({name: [str(f(k)) for k in range(rows)] for name, f in cells.items()})
    return frame.to_csv(index=False)


def test_missing_values_drop_their_rows_and_are_counted(command):
    spellings = ["", "NA", "NaN", "#N/A", "?", " NA ", "gone", "-200", "-200.0"]
    text = table(z=lambda k: spellings[k] if k < 9 else k * k) + "7,1,\nNA,NA,NA\n"
    fit = command.fit(text, "--na", "gone", "--na=-200")
    assert (fit["n_rows"], fit["n_dropped"]) == (21, 11)
    assert fit["missing"] == {"z": 10, "y": 2, "x": 1}
    assert "dropped 11 of 32 rows" in fit["notices"]
    assert "10 in 'z'" in fit["notices"]


def test_a_missing_number_matches_its_decimal_comma(command):
    fit = command.fit("x;y\n1,5;3\n-200,0;9\n2,5;5\n3;6\n", "--na=-200")
    assert (fit["coef"], fit["missing"]) == (pytest.approx({"x": 2}), {"x": 1})


def test_default_features_may_not_lose_over_half_the_rows(command):
    text = table(z=lambda k: k * k if k < 10 else "", w=lambda k: k % 7 if k else "")
    assert "--exclude z," in command.refusal(text)
    assert command.fit(text, "--exclude", "z")["n_rows"] == 29
    assert command.fit(text, "--features", "x,z")["n_rows"] == 10


def test_rows_without_a_target_are_not_blamed_on_features(command):
    assert command.fit(table(4) + "5,\n" * 9)["n_rows"] == 4
    assert "every row" in command.refusal("x,y\n1,\n2,\n")


@pytest.mark.parametrize("place", [0, 5, 900])
@pytest.mark.parametrize("word", ["oops", "inf", "12 kg", "1.2.3"])
def test_a_stray_word_is_an_error_with_its_row(command, small_blocks, place, word):
    text = table(1000, z=lambda k: word if k == place else k % 2)
    assert f"row {place + 2}, column 'z': '{word}'" in command.refusal(text)


def test_a_column_of_numbers_may_start_with_many_words_or_gaps(command, small_blocks):
    assert "'offline'" in command.refusal(table(500, z=lambda k: "offline" if k < 300 else k))
    fit = command.fit(table(500, z=lambda k: "" if k < 200 else k % 7))
    assert (fit["n_rows"], fit["coef"]) == (300, pytest.approx({"x": 2, "z": 0}))


def test_the_first_sorted_level_is_the_baseline(command):
    text = "g,y\nb,3\na,1\nc,7\nb,3\na,1\nc,7\nA0,\n"
    assert command.fit(text)["coef"] == pytest.approx({"g=b": 2, "g=c": 6})
    text = "g,y\n10,3\n2,1\n10.0,3\n2,1\n"
    assert command.fit(text, "--categorical", "g")["coef"] == pytest.approx({"g=10": 2})


@pytest.mark.parametrize("slip", ["Flat", "flat.", "ｆｌａｔ"])
def test_levels_that_look_alike_get_a_notice(command, slip):
    assert "look alike" in command.fit(table(g=lambda k: "flat" if k else slip))["notices"]


def test_columns_that_are_no_features_are_left_out_with_a_notice(command):
    text = table(
        HouseId=lambda k: k * k,
        code=lambda k: f"A{k}",
        sold=lambda k: f"2024-01-0{k % 3 + 1}",
        mass=lambda k: f"{k}.5 kg",
        blank=lambda k: "",
        acid=lambda k: k % 7,
    )
    fit = command.fit(text)
    assert list(fit["coef"]) == ["x", "acid"]
    assert list(fit["left_out"]) == ["HouseId", "code", "sold", "mass", "blank"]
    assert all(f"'{name}'" in fit["notices"] for name in fit["left_out"])
    assert "unit" in fit["left_out"]["mass"]
    assert list(command.fit(text, "--features", "houseid")["coef"]) == ["HouseId"]
    assert "dates" in command.refusal(text, "--features", "sold")


def test_a_mistyped_name_gets_a_suggestion(command):
    text = table(station_km=lambda k: k % 7)
    assert "Did you mean 'station_km'?" in command.refusal(text, "--exclude", "Station km")


def test_names_that_differ_in_case_must_be_typed_exactly(command):
    text = table(ab=lambda k: k % 7, AB=lambda k: k % 5)
    assert list(command.fit(text, "--features", "AB")["coef"]) == ["AB"]
    assert "exactly" in command.refusal(text, "--features", "Ab")


@pytest.mark.parametrize("name", ["*", "^x.*$", "[bold]a[/red]", "a, b", "row", "c0", "{0}"])
def test_a_column_name_is_only_a_name(command, name):
    text = table(**{name: lambda k: 4 * k})
    assert command.fit(text, "--features", name)["coef"] == pytest.approx({name: 0.5})
    assert name in command.ok("fit", "data.csv", "--target", "y", "--features", name).stdout
    assert command.fit(text, "--target", name, "--features", "x")["coef"] == pytest.approx({"x": 4})


def test_control_characters_do_not_reach_the_terminal(command):
    path = command.file(table(**{"\x1b]0;title\x07": lambda k: k % 7}))
    assert "\\x1b]0;title\\x07" in command.ok("fit", path, "--target", "y").stdout


def test_too_many_levels_are_refused(command):
    assert "1,000 levels" in command.refusal(table(1001), "--categorical", "x")


def test_the_target_cannot_be_a_feature(command):
    assert "another role" in command.refusal(table(), "--features", "x,y")


def test_a_target_of_true_and_false_is_one_and_zero(command):
    text = "x,y\n0,FALSE\n0,false\n2, True\n2,TRUE\n5,NA\n"
    pl.DataFrame({"x": [0, 0, 2, 2, 5], "y": [False, False, True, True, None]}).write_parquet("p")
    for content in (text, Path("p")):
        fit = command.fit(content)
        assert (fit["coef"], fit["missing"]) == (pytest.approx({"x": 0.5}), {"y": 1})
    assert "row 7, column 'y': 'Maybe'" in command.refusal(text + "1,Maybe\n")


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([{"a": 1, "b": "x"}, {"a": 1, "b": "y"}], ['{"a":1,"b":"x"}', '{"a":1,"b":"y"}']),
        ([[1, 2], [3]], ["[1,2]", "[3]"]),
        ([b"\xfa", b"\xfb"], ["fa", "fb"]),
        ([{"*": [b"\xfa"]}, {"*": [b"\xfb"]}], ['{"*":["fa"]}', '{"*":["fb"]}']),
    ],
)
def test_nested_values_are_labels_when_they_are_named(command, values, labels):
    x = np.arange(21.0) % 7
    table = {"x": x, "kind": [*values * 10, None], "y": 2 * x + 5 * (np.arange(21) % 2)}
    pl.DataFrame(table).write_parquet("t.parquet")
    fit = "fit", "t.parquet", "--target", "y", "--json"
    assert json.loads(command.ok(*fit).stdout)["left_out"] == {"kind": "records, lists or bytes"}
    fits = json.loads(command.ok(*fit, "--by", "kind").stdout)["fits"]
    assert {f["kind"]: round(f["intercept"]) for f in fits} == {labels[0]: 0, labels[1]: 5}
    result = json.loads(command.ok(*fit, "--categorical", "kind", "--save", "m.json").stdout)
    assert result["coef"] == pytest.approx({"x": 2, f"kind={labels[1]}": 5})
    rows = pl.read_csv(command.ok("predict", "m.json", "t.parquet").stdout.encode())
    assert rows["kind"].to_list() == [*labels * 10, None]
    assert rows["prediction"][:20].to_list() == pytest.approx(table["y"][:20])


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[(cell, -2) for cell in ("$(2.00)", "($2.00)", "(2.00) €", "£ ( 2 )", "-$2", "$-2")],
        *[(cell, 0) for cell in ("$ -", " $-   ", "- €", "€ –")],
        ("$ (3,750.00)", -3750),
    ],
)
def test_accountants_forms_are_numbers(command, cell, value):
    (sign,) = set(cell) & set("$€£")
    fit = command.fit(f'x,y\n{sign}1.00,1\n"{cell}",{value}\n{sign}5.00,5\n')
    assert (fit["n_rows"], fit["coef"]["x"]) == (3, pytest.approx(1))
    assert fit["intercept"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("cell", ["-", "$", "$(-2)", "$(2", "$($2)"])
def test_a_lone_or_doubled_sign_is_no_number(command, cell):
    assert f"row 3, column 'x': '{cell}'" in command.refusal(f"x,y\n$1,1\n{cell},2\n$5,5\n")


@pytest.mark.parametrize("cell", ["(3%)", "(3)%", "-3 %", "-3％"])
def test_a_percentage_is_a_hundredth_however_it_is_signed(command, cell):
    fit = command.fit(f"x,y\n0,0\n1%,1\n{cell},-3\n0.0,0\n-99,7\n5%,5\n", "--na=-99")
    assert (fit["n_rows"], fit["coef"]["x"]) == (5, pytest.approx(100))


@pytest.mark.parametrize("change", [2, 150, 900])
@pytest.mark.parametrize("signs", [("%", ""), ("", "%")])
@pytest.mark.parametrize("memory", [0, 1000])
def test_percentages_among_bare_numbers_are_refused(command, small_blocks, change, signs, memory):
    text = table(1000, z=lambda k: f"{k % 7 + 1}{signs[k >= change]}")
    message = command.refusal(text, "--memory", memory)
    assert f"row {change + 2}, column 'z'" in message
    assert "percent sign" in message


def test_a_stream_leaves_out_a_column_of_numbers_without_values(command, small_blocks):
    text = "x,sensor,y\n" + "".join(f"{k},-200.0,{2 * k}\n" for k in range(900))
    fit = command.fit(text, "--na=-200", "--memory", 0)
    assert (fit["n_rows"], fit["coef"]) == (900, pytest.approx({"x": 2}))
    assert fit["left_out"] == {"sensor": "no values in the first rows"}


@pytest.mark.parametrize("change", [1, 900])
@pytest.mark.parametrize("memory", [0, 1000])
def test_two_currencies_in_a_column_are_refused(command, small_blocks, change, memory):
    text = table(1000, z=lambda k: f"${k % 7 + 1}" if k < change else "5 €")
    message = command.refusal(text, "--memory", memory)
    assert f"row {change + 2}, column 'z': '5 €' is not in the currency of '$1' in row 2" in message


def test_each_column_may_have_its_own_currency(command):
    fit = command.fit("x,y\n$1,2 €\n＄2,4 €\n3,6\n€0,$0\n")
    assert (fit["n_rows"], fit["coef"]) == (4, pytest.approx({"x": 2}))
