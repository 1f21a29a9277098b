import csv
import io
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastreg as fr
from fastreg._saving import write
from fastreg.cli import _sources
from fastreg.cli._output import write_table
from tests.fastreg.cli.test_reading import workbook

# y = 1 + 2 x + 10 (g is b)
TRAINING = "x,g,y\n0,a,1\n1,b,13\n2,a,5\n3,b,17\n4,a,9\n-200,a,0\n"


@pytest.fixture
def predict(command):
    command.fit(TRAINING, "--na=-200", "--save", "model.json")
    return lambda text, *args: command.ok("predict", "model.json", command.file(text), *args)


def predictions(text):
    cells = [row["prediction"] for row in csv.DictReader(io.StringIO(text))]
    return [round(float(cell), 9) if cell else None for cell in cells]


def test_every_input_row_gets_one_output_row(predict, small_blocks):
    result = predict("G;note;X\n" + "b;;0,5\nz;;1\na;;NA\n;;\na;;-200\na;hi;7\n" * 50)
    assert predictions(result.stdout) == [12, None, None, None, None, 15] * 50
    assert "50 rows with an unseen level of 'g', such as 'z'" in result.stderr
    assert "150 rows where 'x' is missing" in result.stderr


def test_text_that_a_spreadsheet_would_run_stays_text(predict):
    cells = ["=1+1", "@SUM(A1)", "+A1", "-2+3", " =A1", "-$E1", "-$1:$2"]
    result = predict("x,g,=note\n" + "".join(f'-1.5,a,"{cell}"\n' for cell in cells))
    header, *rows = csv.reader(io.StringIO(result.stdout))
    assert header == ["x", "g", "'=note", "prediction"]
    assert [row[:3] for row in rows] == [["-1.5", "a", f"'{cell}"] for cell in cells]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.csv", pd.read_csv),
        ("out.csv.gz", pd.read_csv),
        ("out.tsv", pd.read_table),
        ("out.parquet", pd.read_parquet),
        ("out.json", pd.read_json),
    ],
)
def test_the_suffix_picks_the_output_format(predict, name, read):
    assert predict("x,g,prediction\n1.5,a,old\n", "--output", name).stdout == ""
    expected = {"x": 1.5, "g": "a", "prediction": "old", "prediction_": pytest.approx(4)}
    assert read(name).to_dict("records") == [expected]


@pytest.mark.usefixtures("predict")
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_failure_late_in_the_file_leaves_the_old_output(command, small_blocks, name):
    Path(name).write_text("old")
    path = command.file("x,g\n" + "1,a\n" * 900 + "oops,a\n")
    message = command.error("predict", "model.json", path, "--output", name)
    assert message.startswith("error: row 902")
    assert Path(name).read_text() == "old"


@pytest.mark.usefixtures("predict")
def test_bad_arguments_are_refused(command):
    assert "'g'" in command.error("predict", "model.json", command.file("x\n1\n"))
    assert "input" in command.error("predict", "model.json", "data.csv", "--output", "model.json")
    assert "data.csv" in command.error("predict", "data.csv", "data.csv")


@pytest.mark.usefixtures("predict")
def test_saved_models_pass_between_the_command_and_python(command):
    model = fr.load("model.json")
    assert model.predict(pd.DataFrame({"x": [1.0], "g=b": [1.0]})) == pytest.approx([13])
    fr.LinearRegression().fit(pd.DataFrame({"x": [0, 1]}), [1, 4]).save("own.json")
    result = command.ok("predict", "own.json", command.file("x\n2\n\n3\n\n"))
    assert predictions(result.stdout) == [7, None, 10]


def test_a_workbooks_cells_are_copied_as_they_are(predict):
    row = ["12345678901234567891", "01234", 2024, 0.5, "a"]
    result = predict(workbook([["account", "zip", "year", "x", "g"], row]))
    assert list(csv.reader(io.StringIO(result.stdout)))[1][:-1] == list(map(str, row))


def test_true_and_false_are_two_levels_in_any_letter_case(command):
    text = "x,b,y\n0,False,0\n1,True,11\n2,FALSE,2\n3,true,13\n4,TRUE,14\n"
    fit = command.fit(text, "--save", "model.json")
    assert fit["coef"] == pytest.approx({"x": 1, "b=True": 10})
    pd.DataFrame({"x": [5, 6], "b": [True, False]}).to_parquet("new.parquet")
    for new in ("new.parquet", command.file("x,b\n5,TRUE\n6,FALSE\n")):
        assert predictions(command.ok("predict", "model.json", new).stdout) == [15, 6]


@pytest.mark.parametrize("cell", ["-$12", "-1 234,5", "-12 €", "-1.5e-3", "-"])
def test_a_negative_amount_is_copied_without_an_apostrophe(predict, cell):
    result = predict(f'x,g,balance\n1,a,"{cell}"\n')
    assert next(csv.DictReader(io.StringIO(result.stdout)))["balance"] == cell


def test_parquet_columns_keep_their_types(predict, monkeypatch):
    monkeypatch.setattr(_sources, "_CHUNK_CELLS", 12)
    rows = [(date(2024, 1, k), k > 2, [k], b"\xff", k, "a") for k in range(1, 6)]
    frame = pl.DataFrame(rows, ["day", "sold", "tags", "*", "x", "g"], orient="row")
    frame.write_parquet("in.parquet")
    predict(Path("in.parquet"), "--output", "out.parquet")
    *copied, prediction = pl.read_parquet("out.parquet")
    assert [(c.name, c.dtype, c.to_list()) for c in copied] == [
        (c.name, c.dtype, c.to_list()) for c in frame
    ]
    assert prediction.to_list() == pytest.approx([3, 5, 7, 9, 11])


def test_parquet_is_written_without_holding_every_chunk(tmp_path):
    def frames():
        for _ in range(200):
            yield pl.DataFrame({"x": rng.random(50_000)})
        sizes.extend(path.stat().st_size for path in tmp_path.iterdir())

    rng, sizes = np.random.default_rng(0), []
    write_table(frames(), tmp_path / "out.parquet")
    assert sum(sizes) > 0
    assert pl.scan_parquet(tmp_path / "out.parquet").select(pl.len()).collect().item() == 10**7


@pytest.mark.parametrize(
    ("training", "options"),
    [("x;y\n0,5;1\n2;4\n3;6\n", []), ("x;y\n1.000;2000\n2;4\n3;6\n", ["--decimal", ","])],
)
def test_a_model_fitted_on_decimal_commas_doubts_a_point(command, training, options):
    command.fit(training, "--save", "model.json", *options)
    predict = "predict", "model.json", command.file("x\n1.200\n")
    assert "'1.200' is ambiguous" in command.error(*predict)
    assert predictions(command.ok(*predict, "--decimal", ",").stdout) == [2400]
    command.file("x\n1.200\n0.5\n")
    assert predictions(command.ok(*predict).stdout) == [2.4, 1]


def test_a_model_need_not_record_its_decimal_mark(command):
    model = fr.LinearRegression().fit(pd.DataFrame({"x": [0, 1]}), [0, 2])
    write(model, Path("model.json"), {"features": [{"name": "x", "levels": None}], "na": []})
    result = command.ok("predict", "model.json", command.file("x\n1.200\n"))
    assert predictions(result.stdout) == [2.4]


@pytest.mark.parametrize("form", ["csv", "xlsx"])
@pytest.mark.parametrize("memory", [0, 1000])
def test_na_can_be_kept_as_a_label(command, small_blocks, form, memory):
    steps = {"EU": 0, "NA": 5, "None": 7}
    rows = [[k, g, 2 * k + step] for k in range(100) for g, step in steps.items()]
    rows = [["x", "g", "y"], *rows, ["NA", "EU", 0], [1, "", 0]]
    data = workbook(rows) if form == "xlsx" else "".join("{},{},{}\n".format(*row) for row in rows)
    fit = command.fit(data, "--memory", memory)
    assert fit["coef"] == pytest.approx({"x": 2, "g=None": 7})
    assert "--keep-na g" in fit["notices"]
    fit = command.fit(data, "--memory", memory, "--keep-na", "g", "--save", "model.json")
    assert fit["coef"] == pytest.approx({"x": 2, "g=NA": 5, "g=None": 7})
    assert fit["missing"] == {"x": 1, "g": 1}
    assert "--keep-na" not in fit["notices"]
    assert "for labels" in command.refusal(data, "--keep-na", "x")
    result = command.ok("predict", "model.json", command.file("x,g\n1,NA\n1,\nNA,EU\n"))
    assert predictions(result.stdout) == [7, None, None]


@pytest.mark.parametrize("name", ["o.json.gz", "o.parquet.gz", "o.csv.zip", "o.xlsx", "o.feather"])
def test_a_format_that_cannot_be_written_is_refused_before_any_reading(command, name):
    assert "cannot write" in command.error("predict", "no.json", "no.csv", "--output", name)
    assert "cannot write" in command.refusal(Path("no.csv"), "--output", name)


@pytest.mark.parametrize("name", ["out", "out.txt", "in.tsv.csv", "OUT.CSV.GZ"])
def test_other_names_for_text_get_csv(predict, name):
    predict("x,g\n1,a\n", "--output", name)
    assert list(pd.read_csv(name)) == ["x", "g", "prediction"]
