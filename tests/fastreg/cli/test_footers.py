import pytest

from tests.fastreg.cli.test_reading import workbook

HOUSES = "name,x,y\nh0,1,12\nh1,2,13\nh2,3,17\nh3,4,18\nh4,5,20\n"
FOOTERS = [
    "Total,15,80\n\nSource: ONS,,\n",
    "Total,15,80\nAverage,3,16\n",
    "Average,3,16\n\nGrand Total:,15,80\nSource: ONS\n",
    "Min,1,12\nMax,5,20\nTotal sales,15,80\nStd. dev.,1.6,3.4\nCount,5,5\n",
    "Average,3.0,16.0\n",
    "All,3,16\n",
    "Total,15,17.4\n",
    ",Total,80\n,see the notes,on page 2\n",
]


def cells(line):
    return [float(cell) if cell[:1].isdigit() else cell for cell in line.split(",")]


@pytest.mark.parametrize("footer", FOOTERS)
@pytest.mark.parametrize("form", ["csv", "semicolons", "xlsx"])
def test_a_footer_is_left_out_with_a_notice(command, footer, form):
    text = HOUSES + footer
    fit = command.fit(
        {
            "csv": text,
            "semicolons": text.translate(str.maketrans(",.", ";,")),
            "xlsx": workbook(map(cells, text.splitlines())),
        }[form]
    )
    assert (fit["n_rows"], fit["n_dropped"], fit["coef"]) == (5, 0, pytest.approx({"x": 2.1}))
    assert "left out row 7," in fit["notices"] or "left out rows 7 to" in fit["notices"]


@pytest.mark.parametrize("rows", range(296, 312))
@pytest.mark.parametrize("memory", [0, 1000])
def test_a_footer_may_span_the_blocks_of_a_large_file(command, small_blocks, rows, memory):
    x = range(rows)
    text = "name,x,y\n" + "".join(f"house {k},{k},{2 * k + 1}\n" for k in x)
    text += f"Average,{sum(x) / rows},{rows}\nTotal,{sum(x)},{rows**2}\n" + "A remark,,\n" * 90
    fit = command.fit(text, "--memory", memory)
    assert (fit["n_rows"], fit["intercept"]) == (rows, pytest.approx(1))
    assert fit["notices"].count("left out rows") == 1


def test_a_label_may_stand_among_dates(command):
    text = HOUSES.replace("h", "2024-01-1") + FOOTERS[0]
    assert command.fit(text, "--time", "name")["coef"] == pytest.approx({"x": 2.1})


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ("Total,6,23\n", 6),
        ("Total,6,23\nShell,7,25\n", 7),
        ("h5,15,80\n", 6),
        ("Max,6,23\nTotal,21,103\n", 6),
        ("Average,6,16\n", 6),
        ("Average,3,16\nGood,6,23\n", 7),
        ("Average,3,16\nAverage,3,16\n", 7),
    ],
)
def test_rows_that_only_look_like_a_footer_are_data(command, rows, kept):
    assert command.fit(HOUSES + rows, "--features", "x")["n_rows"] == kept


def test_numbers_below_a_total_are_not_guessed_at(command):
    message = command.refusal(HOUSES + "Total,15,80\n\nLast year,14,75\n")
    assert all(part in message for part in ("row 7, 'Total'", "row 9"))


@pytest.mark.parametrize("label", ["Subtotal", "Region", ""])
def test_subtotals_are_refused(command, label):
    text = HOUSES + f"{label},15,80\nh5,6,23\nh6,7,25\n{label},13,48\nTotal,28,128\n"
    assert "subtotals" in command.refusal(text)


def test_a_total_that_counts_the_row_above_it_keeps_that_row(command):
    text = "name,x,y\n" + "Ann,1,2\nBo,2,4\n" * 2000 + "Max,3,6\nTotal,6003,12006\n"
    assert command.fit(text)["n_rows"] == 4001


def test_a_total_that_does_not_add_up_gets_a_notice(command):
    assert "kept row 7, 'Total'" in command.fit(HOUSES + "Total,6,23\n")["notices"]


@pytest.mark.parametrize(
    "rows",
    [
        "Total,1,0 Part,2,1 Total,3,0 Part,4,0 Part,7,0 Total,6,1",
        "Total,1,0 Part,2,1 Total,3,0 Part,4,1 Part,7,0 Total,6,1",
        "Alien,1,1 Big,2,0 Total-Recall,3,1 Up,4,0 Wings,5,1 Zulu,6,0",
        "BP,0,12 Eni,1,13 Shell,0,17 OMV,1,18 Repsol,0,11 Total,2,20",
    ],
)
@pytest.mark.parametrize("zeros", [0, 400])
def test_chance_makes_no_total_among_zeros_and_ones(command, small_blocks, rows, zeros):
    first, *rest = rows.split()
    text = "\n".join(["name,x,y", first, *["None,0,0"] * zeros, *rest])
    assert command.fit(text, "--features", "x")["n_rows"] == 6 + zeros


@pytest.mark.parametrize(
    ("text", "row", "count"),
    [
        (HOUSES + ",15,80\n", 7, 6),
        (HOUSES + "\nWorld,15,80\nSource: ONS,,\n", 8, 6),
        (HOUSES + "Min,1,12\nMax,5,20\n", 8, 7),
        (HOUSES.replace("h0", "Total,15,80\nh0"), 2, 6),
        ("name,x,y\n" + "h,1,2\nh,2,3\n" * 200 + ",600,1000\n", 402, 401),
    ],
)
@pytest.mark.parametrize("memory", [0, 1000])
def test_a_kept_row_that_may_sum_up_others_is_named(
    command, small_blocks, text, row, count, memory
):
    fit = command.fit(text, "--features", "x", "--memory", memory)
    assert fit["n_rows"] == count
    assert fit["notices"].count(f"kept row {row},") == 1


@pytest.mark.parametrize("y", [[0] * 9, [5] * 9, [0, 1, 0, 0, 1], [1, 2, 3], [1, 3, 6, 10, 15]])
def test_plain_data_gets_no_notice(command, y):
    text = "x,y\n" + "".join(f"{k},{value}\n" for k, value in enumerate(y))
    assert "row" not in command.fit(text)["notices"]


@pytest.mark.parametrize(
    ("text", "row"),
    [
        (HOUSES + "Total,15,80\nh0,1,9\nh1,2,3\nTotal,3,12\n", 7),
        (HOUSES + "Subtotal,15,80\nh5,6,23\nh6,7,25\nSubtotal,13,48\n", 7),
        ("name,x,y\n" + "a,1,2\nb,2,5\nSubtotal,3,7\n" * 200, 4),
        ("name,x,y\na,1,30\nSubtotal,1,30\n" + ("b,2,5\n" * 400 + "B total,,2000\n") * 3, 404),
    ],
    ids=["totals", "subtotals", "small", "far apart"],
)
@pytest.mark.parametrize("memory", [0, 1000])
def test_subtotals_without_a_grand_total_are_refused(command, small_blocks, text, row, memory):
    message = command.refusal(text, "--features", "x", "--memory", memory)
    assert f"row {row} is labelled as a total" in message
