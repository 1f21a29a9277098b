import gzip
import io
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fastreg.cli import _delimited

# y = 10 + 2 a - 3 b + 5 (kind is "été"), exactly.
A = [1234.5, -2.25, 7.0, 0.5, 3000.75, 12.0, -8.5, 41.25]
B = [3, 1, 4, 1, 5, 9, 2, 6]
KIND = ["flat", "été", "été", "flat", "flat", "été", "flat", "été"]
Y = [10 + 2 * a - 3 * b + 5 * (kind == "été") for a, b, kind in zip(A, B, KIND, strict=True)]
ROWS = list(zip(A, B, KIND, Y, strict=True))


def table(separator=",", number=str, header=("a", "b", "kind", "y")):
    cells = [header, *([number(a), str(b), kind, number(y)] for a, b, kind, y in ROWS)]
    return "".join(separator.join(row) + "\n" for row in cells)


def comma(value):
    return str(value).replace(".", ",")


def grouped(value, marks):
    return f"{value:,}".translate(str.maketrans(",.", marks))


def workbook(rows):
    def cell(place, value):
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f'<c r="{place}"><v>{value!r}</v></c>'

    sheet = "".join(
        f'<row r="{i}">{"".join(cell(f"{chr(65 + j)}{i}", v) for j, v in enumerate(row))}</row>'
        for i, row in enumerate(rows, 1)
    )
    schemas = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    parts = {
        "_rels/.rels": f'<Relationships><Relationship Id="r" Type="{schemas}/officeDocument" '
        'Target="xl/workbook.xml"/></Relationships>',
        "xl/workbook.xml": f'<workbook xmlns:r="{schemas}"><sheets>'
        '<sheet name="Sales" sheetId="1" r:id="r"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f'<Relationships><Relationship Id="r" Type="{schemas}/'
        'worksheet" Target="worksheets/sheet1.xml"/></Relationships>',
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{sheet}</sheetData></worksheet>",
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return data.getvalue()


CLEAN = table()
FRAME = pd.DataFrame(ROWS, columns=["a", "b", "kind", "y"])
SAVED = {
    "clean": CLEAN,
    "tabs": table("\t"),
    "pipes": table("|"),
    "semicolons": table(";"),
    "decimal commas": table(";", comma),
    "decimal commas and tabs": table("\t", comma),
    "quoted decimal commas": table(",", lambda value: f'"{comma(value)}"'),
    "thousands commas": table(",", lambda value: f'"{value:,}"'),
    "thousands points": table(";", lambda value: grouped(value, ".,")),
    "thousands spaces": table(";", lambda value: grouped(value, "\u202f,")),
    "currency": table(";", lambda value: f"${value}" if value > 0 else f"(${-value})"),
    "accounting": table(",", lambda v: f'" $ {v:,.2f} "' if v > 0 else f'" $ ({-v:,.2f})"'),
    "percent": table(",", lambda value: f"{100 * value}%"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16": table("\t").encode("utf-16"),
    "decomposed accents": CLEAN.replace("é", "e\u0301", 2),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Sales, by kind; 2024\n\n" + CLEAN,
    "title that names the target": "y;;;\n;;;\n" + table(";", comma),
    "empty rows": CLEAN.replace("\n7.0", "\n\n,,,\n  \n7.0") + ",,,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separators after the rows only": CLEAN.replace("\n", ",\n").replace("y,", "y"),
    "spaces": table(" , "),
    "spaces around quotes": table(" , ").replace("été", '"été"'),
    "letter case": table(header=("a", "b", "kind", "Y")),
    "totals": CLEAN + f"{sum(A)},{sum(B)},Total,{sum(Y)}\n",
    "row index": FRAME.to_csv(),
    "gzip": gzip.compress(table(";", comma).encode()),
    "parquet": FRAME.set_axis([9, 3, 4, 1, 7, 8, 0, 2]).to_parquet(),
    "xlsx": workbook([["Sales"], [], ["a", "b", "kind", "y"], *ROWS]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_fit(command, form):
    fit = command.fit(SAVED[form])
    assert fit["coef"] == pytest.approx({"a": 2, "b": -3, "kind=été": 5})
    assert fit["intercept"] == pytest.approx(10)
    assert (fit["n_rows"], fit["n_dropped"]) == (8, 0)


@pytest.mark.parametrize("word", ["👩‍🔧 ✅", "Ø", "価格", "°C", "Цена"])
def test_valid_utf8_is_never_taken_for_a_code_page(command, word):
    assert word in command.fit(table(header=(word, "b", "kind", "y")))["coef"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(command, small_blocks, encoding):
    data = ("kind,y\n" + "flat,1\n" * 500 + "été,3\n").encode(encoding)
    assert command.fit(data)["coef"] == pytest.approx({"kind=été": 2})
    assert command.fit(data, "--memory", 0)["coef"] == pytest.approx({"kind=été": 2})


def test_the_encoding_can_be_named(command):
    data = table(header=("Цена", "b", "kind", "y")).replace("été", "дом").encode("cp1251")
    assert "--encoding" in command.fit(data)["notices"]
    assert "Цена" in command.fit(data, "--encoding", "cp1251")["coef"]
    assert "--encoding" in command.refusal(data, "--encoding", "utf-8")
    assert "not a known" in command.refusal(data, "--encoding", "klingon")


@pytest.mark.parametrize("text", ["x;y\n1,234;2\n2,468;4\n3,702;6\n", "x;y\n1.234;2\n2.468;4\n"])
def test_a_mark_before_three_digits_is_not_guessed(command, text):
    assert all(part in command.refusal(text) for part in ("row 2", "ambiguous", "--decimal"))
    mark, other = (",", ".") if "," in text else (".", ",")
    assert command.fit(text, "--decimal", mark)["coef"]["x"] == pytest.approx(2 / 1.234)
    assert command.fit(text, "--decimal", other)["coef"]["x"] == pytest.approx(2 / 1234)


def test_another_column_settles_the_decimal_mark(command):
    assert command.fit("x;y\n1.000;0,5\n3.000;1,5\n")["coef"]["x"] == pytest.approx(0.0005)


def test_each_column_may_have_its_own_decimal_mark(command):
    assert command.fit("x;y\n1,5;2.5\n2,500;4.500\n")["coef"]["x"] == pytest.approx(2)
    assert "row 3, column 'x': '2.5'" in command.refusal("x;y\n1,5;2\n2.5;4\n3,5;6\n")


def test_a_workbook_keeps_every_digit(command):
    rows = [[k * 1.2345678912345e-11, k] for k in range(1, 6)]
    fit = command.fit(workbook([["x", "y"], *rows, ["NA", 7], [str(6 * 1.2345678912345e-11), 6]]))
    assert fit["coef"]["x"] == pytest.approx(1 / 1.2345678912345e-11, rel=1e-12)
    assert fit["missing"] == {"x": 1}


def test_a_workbook_error_gives_the_sheets_row(command):
    data = workbook([[], ["x", "y"], [1, 2], [2, 3], ["oops", 4]])
    assert "row 5, column 'x': 'oops'" in command.refusal(data)
    assert "'Sales'" in command.refusal(data, "--sheet", "Costs")


def test_inch_marks_and_line_breaks_stay_in_their_cells(command, small_blocks):
    for note in ['5" pipe', '"two\nlines, ""quoted"""']:
        text = "x,note,y\n" + "".join(f"{k},{note},{2 * k}\n" for k in range(301))
        fit = command.fit(text)
        assert (fit["n_rows"], fit["coef"]) == (301, pytest.approx({"x": 2}))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n2,3,4\n3,5\n", "row 3 has 3 cells"),
        ('x,y\n1,2\n2,"3\n3,5\n', "row 3"),
        ('x,y\n1,"2\n' + "3,4\n" * 300_000, "quotation marks"),
        ("x,x,y\n1,2,3\n", "more than one column is named 'x'"),
        (gzip.compress(CLEAN.encode())[:-20], "damaged gzip"),
        (FRAME.to_parquet()[:-20], "cannot read"),
        (b"PK\x03\x04 and no more", "not a readable Excel"),
        (bytes(range(256)), "--encoding"),
        ("y," + "x" * 1_000_001, "limit of 1,000,000 bytes"),
        ("x,y\n" + "1,2\n" * 600_000 + "1" * 1_000_001, "limit of 1,000,000 bytes"),
        ("y" + "," * 20_000 + "\n", "limit is 20,000"),
    ],
    ids=lambda value: value if len(value) < 40 and isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_with_its_cause(command, content, expected):
    assert expected in command.refusal(content)


def test_a_file_name_is_never_a_pattern(command):
    for name in ["a1.parquet", "a[1].parquet"]:
        pl.DataFrame({"x": [1, 2, 3], "y": [len(name) * k for k in (1, 2, 3)]}).write_parquet(name)
    assert command.fit(Path("a[1].parquet"))["coef"]["x"] == pytest.approx(12)
    assert "No such file" in command.refusal(Path("*.parquet"))


def test_a_file_name_is_never_a_url(command):
    Path("file:").mkdir()
    Path("file:/data").write_bytes(FRAME.to_parquet())
    assert command.ok("fit", "file://data", "--target", "y").stdout


@pytest.mark.parametrize(
    ("name", "target", "options", "pandas_options", "unused"),
    [
        ("auto-mpg.csv", "mpg", [], {"na_values": "?"}, ["name"]),
        ("winequality-red.csv", "quality", [], {"sep": ";"}, []),
        (
            "AirQualityUCI.csv",
            "CO(GT)",
            ["--na=-200", "--exclude", "NMHC(GT)"],
            {"sep": ";", "decimal": ",", "usecols": range(15)},
            ["Date", "Time", "NMHC(GT)"],
        ),
    ],
)
def test_published_files_match_a_fit_of_the_cleaned_numbers(
    command, reference_data, lstsq, name, target, options, pandas_options, unused
):
    path = reference_data / "messy" / name
    X = pd.read_csv(path, **pandas_options).drop(columns=unused).replace(-200, np.nan).dropna()
    y = X.pop(target)
    fit = command.fit(path, "--target", target, *options)
    assert (list(fit["coef"]), fit["n_rows"]) == (list(X.columns), len(y))
    assert [fit["intercept"], *fit["coef"].values()] == pytest.approx(lstsq(X, y), rel=1e-7)


@pytest.mark.parametrize("name", ["item {}", '"item, {}\nboxed"', '{}" pipe'])
@pytest.mark.parametrize("memory", [0, 1000])
def test_a_row_that_skips_a_cell_is_named(command, small_blocks, name, memory):
    lines = [f"{k},{2 * k},{k % 7},{name.format(k)}\n" for k in range(200)]
    lines[150] = f"300,3,{name.format(0)}\n"
    text, options = "x,y,z,name\n\n" + "".join(lines), ("--features", "x", "--memory", memory)
    assert "row 153 has 3 cells and the header has 4" in command.refusal(text, *options)


def test_a_short_row_that_lacks_a_used_column_is_dropped_and_named(command):
    fit = command.fit("x,z,y\n1,0,2\n2,1,4\n9,18\n3,0,6\n5,7,10\nSource\n", "--na", "Source")
    assert (fit["n_rows"], fit["coef"]["x"]) == (4, pytest.approx(2))
    assert "row 4 has 2 cells" in fit["notices"]


def test_remarks_may_be_left_off_the_end_of_a_row(command):
    fit = command.fit("x,y,remark\n1,2\n2,4,checked\n3,6\n4,8\n", "--features", "x")
    assert (fit["n_rows"], fit["notices"]) == (4, "")


@pytest.mark.parametrize("separator", [";", ","])
def test_decimal_commas_leave_thousands_and_labels_as_they_are(command, monkeypatch, separator):
    monkeypatch.setattr(_delimited, "TOP_BYTES", 200)
    monkeypatch.setattr(_delimited, "BLOCK_BYTES", 200)
    rows = [(i + 0.5, i % 2) for i in range(60)] + [(1234, 0), (1235, 1)]
    cells = [
        [f"{x:,}".translate({44: 46, 46: 44}), ("a.b", "a,b")[k], f"{2 * x + 3 * k:.0f}"]
        for x, k in rows
    ]
    cells[40][0] = "-9,5"
    text = pl.DataFrame(cells, ["x", "kind", "y"], orient="row").write_csv(separator=separator)
    fit = command.fit(text, "--na=-9,5")
    assert fit["coef"] == pytest.approx({"x": 2, "kind=a.b": -3})
    assert fit["n_rows"] == 61


@pytest.mark.parametrize(("separator", "quoting"), [(",", 0), ("\t", 2), (";", 2), (" ", 2)])
def test_a_header_that_omits_the_row_names_is_told_so(command, separator, quoting):
    text = FRAME.to_csv(index_label=False, sep=separator, quoting=quoting)
    options = ["--separator", " "] if separator == " " else []
    message = command.refusal(text, *options)
    assert "the rows have 5 cells and the header has 4" in message
    assert "row names" in message
    assert "quotes" not in message
    fit = command.fit('""' + separator + text, *options)
    assert fit["coef"] == pytest.approx({"a": 2, "b": -3, "kind=été": 5})


def test_a_workbooks_codes_are_not_turned_into_numbers(command):
    codes = ["007", "1.1", "1.10", "7", "12345678901234567891", "12345678901234567892"]
    rows = [[code, x, slope * x] for slope, code in enumerate(codes) for x in range(3)]
    fits = command.fit(workbook([["g", "x", "y"], *rows]), "--by", "g")["fits"]
    slopes = {fit["g"]: fit["coef"]["x"] for fit in fits}
    assert slopes == pytest.approx(dict(zip(codes, range(6), strict=True)))


@pytest.mark.parametrize("scale", [1e-30, 1 / 3, 1e15 / 3, 1e30 / 3])
def test_a_workbooks_numbers_may_be_of_any_size(command, scale):
    fit = command.fit(workbook([["x", "y"], *([k * scale, k] for k in range(-3, 9))]))
    assert fit["coef"]["x"] * scale == pytest.approx(1, rel=1e-13)


def test_a_value_that_spells_the_targets_name_does_not_make_a_header(command):
    rows = [[k, "yn"[k % 2], k, 2 * k + 5 * (k % 2)] for k in range(6)]
    frame = pd.DataFrame([row[1:] for row in rows], columns=["ok", "x", "y"])
    for content in (frame.to_csv(), workbook([["", *frame.columns], *rows])):
        assert command.fit(content)["coef"] == pytest.approx({"ok=y": -5, "x": 2})


@pytest.mark.parametrize("cell", ["12¹", "10³", "7₂"])
def test_a_raised_or_lowered_digit_is_not_part_of_a_number(command, cell):
    assert f"row 4, column 'x': '{cell}'" in command.refusal(f"x,y\n1,2\n2,3\n{cell},5\n")


def test_a_plus_may_stand_before_a_currency_sign(command):
    assert command.fit("x,y\n+$1,2\n-$2,-4\n+$4,8\n")["coef"] == pytest.approx({"x": 2})


@pytest.mark.parametrize("name", ["data.csv.bz2", "data.csv.xz"])
def test_other_compression_is_named(command, name):
    FRAME.to_csv(name, index=False)
    assert "decompress" in command.refusal(Path(name))


def test_zstandard_is_not_read_as_text(command):
    assert "decompress" in command.refusal(b"\x28\xb5\x2f\xfd\x20\x0c\x61\0\0x,y\n1,2\n2,4\n")


def test_a_parquet_file_without_columns_is_empty(command):
    assert "empty" in command.refusal(pd.DataFrame().to_parquet())


@pytest.mark.parametrize("options", [[], ["--decimal", ","]])
def test_a_workbooks_true_numbers_have_no_decimal_mark(command, options):
    x = [1.234, "2,5", -0.125, "1.234", 7, 1.5, 1.25e-12]
    y = [1.234, 2.5, -0.125, 1234, 7, 1.5, 1.25e-12]
    rows = [["x", "y"], *zip(x, y, strict=True)]
    fit = command.fit(workbook([*rows[:3], ["", ""], *rows[3:]]), "--save", "m.json", *options)
    assert (fit["n_rows"], fit["metrics"]["rmse"]) == (7, pytest.approx(0, abs=1e-9))
    output = command.ok("predict", "m.json", command.file(workbook(rows)), *options).stdout
    predicted = pd.read_csv(io.StringIO(output))
    assert list(predicted["prediction"]) == pytest.approx(y, abs=1e-9)
    assert list(predicted["x"]) == list(map(str, x))


def test_a_workbooks_true_numbers_settle_no_mark_in_its_text(command):
    data = workbook([["x", "y"], [2.5, 1], ["1,200", 2], [3.5, 3]])
    assert "'1,200' is ambiguous" in command.refusal(data)


@pytest.mark.parametrize("x", [["1.234", "2.468", "3.702"], ["1.200", "2.400", "3.600"]])
@pytest.mark.parametrize(
    ("z", "options", "unit"),
    [("2", [], 1), ("2", ["--decimal", ","], 1000), ("2,5", [], 1000), ("1.000.000", [], 1000)],
)
def test_a_workbooks_text_is_read_as_in_a_csv(command, x, z, options, unit):
    frame = pd.DataFrame({"x": x, "z": z, "y": [1, 2, 3]})
    for content in (frame.to_csv(index=False), workbook([frame.columns, *frame.values.tolist()])):
        slope = command.fit(content, "--features", "x", *options)["coef"]["x"]
        assert 1 / slope == pytest.approx(float(x[0]) * unit)


def test_a_workbooks_text_is_ambiguous_after_a_fit_on_decimal_commas(command):
    command.fit("x;y\n1,5;3\n2,5;5\n4;8\n", "--save", "m.json")
    new = command.file(workbook([["x"], ["1.234"], ["2.468"]]))
    assert "'1.234' is ambiguous" in command.error("predict", "m.json", new)


def test_an_option_that_would_be_ignored_is_refused(command):
    for form in ("clean", "parquet"):
        assert "--sheet is for a workbook" in command.refusal(SAVED[form], "--sheet", "Sales")
    assert "--time" in command.refusal(CLEAN, "--date-format", "%Y")


def test_a_header_that_starts_like_bzip2_is_text(command):
    assert command.fit("BZh,y\n1,3\n2,5\n4,9\n")["coef"]["BZh"] == pytest.approx(2)
