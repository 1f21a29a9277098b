"""The subcommands and their options. Each imports its work late, so that help is instant."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fastreg
from fastreg.cli._options import CovType, Method, Outputs, Reading, Roles, Settings
from fastreg.cli._terminal import notice, show

BAD_INPUT = 2
_FILE_HELP = "CSV or TSV (gzipped too), Parquet or .xlsx; - for standard input."

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_Features = Annotated[
    list[str] | None, Option(metavar="A,B", help="Use these columns. Default: all that suit.")
]
_Exclude = Annotated[list[str] | None, Option(metavar="A,B", help="Leave these columns out.")]
_Categorical = Annotated[
    list[str] | None, Option(metavar="A,B", help="Treat these columns' values as labels.")
]
_Seed = Annotated[int, Option(metavar="N", min=0, help="Seed for shuffling rows.")]
_Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
_Output = Annotated[
    Path | None, Option(metavar="FILE", help="Write the table here: .csv, .tsv, .parquet or .json.")
]
_Na = Annotated[
    list[str] | None, Option(metavar="VALUE", help="Another value that means missing. Repeatable.")
]
_KeepNa = Annotated[
    list[str] | None, Option(metavar="A,B", help="In these columns NA is a label, not missing.")
]
_Separator = Annotated[
    str | None, Option(metavar="MARK", help="The mark between cells, or tab. Default: detected.")
]
_Decimal = Annotated[
    str | None, Option(metavar="MARK", help="The decimal mark, . or , Default: detected.")
]
_Encoding = Annotated[
    str | None, Option(metavar="NAME", help="The text encoding, such as cp1250. Default: detected.")
]
_Sheet = Annotated[
    str | None, Option(metavar="NAME", help="The workbook's sheet. Default: the first.")
]


@contextmanager
def _reporting() -> Iterator[None]:
    """Turn warnings into notices, and bad input into one message and exit status 2."""
    from polars.exceptions import PolarsError

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: notice(str(message), "warning")
            yield
        return
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except PolarsError as error:
        message = "cannot read the table: " + str(error).partition("\n")[0]
    except (ValueError, MemoryError) as error:
        message = str(error) or "out of memory"
    notice(message, "error")
    raise typer.Exit(BAD_INPUT)


def _print_version(wanted: bool) -> None:
    if wanted:
        show(f"fastreg {fastreg.__version__}")
        raise typer.Exit


@app.callback()
def _fastreg(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Fast, accurate linear regression on a table.

    \b
    Examples:
      fastreg fit houses.csv --target price --save model.json
      fastreg predict model.json new.csv
      fastreg compare houses.csv --target price
    """


@app.command()
def fit(
    file: Annotated[Path, Argument(metavar="FILE", help=_FILE_HELP)],
    target: Annotated[str, Option(metavar="COL", help="The column to predict.")],
    features: _Features = None,
    exclude: _Exclude = None,
    categorical: _Categorical = None,
    weights: Annotated[str | None, Option(metavar="COL", help="Each row's weight.")] = None,
    method: Annotated[Method, Option(case_sensitive=False, help="What to fit.")] = Method.ols,
    no_intercept: Annotated[bool, Option("--no-intercept", help="Fit through zero.")] = False,
    alpha: Annotated[
        float | None,
        Option(metavar="A", help="Penalty for ridge (default: cross-validated) or rls (0)."),
    ] = None,
    components: Annotated[
        int | None, Option(metavar="N", min=1, help="For pls. Default: cross-validated.")
    ] = None,
    no_scale: Annotated[bool, Option("--no-scale", help="For pls: only centre columns.")] = False,
    quantile: Annotated[float | None, Option(metavar="Q", help="For lad. Default: 0.5.")] = None,
    forgetting: Annotated[float | None, Option(metavar="F", help="For rls. Default: 1.")] = None,
    test_size: Annotated[
        float | None, Option(metavar="SHARE", help="Hold out this share of the rows, and score it.")
    ] = None,
    seed: _Seed = 0,
    cov_type: Annotated[
        CovType, Option(case_sensitive=False, help="For ols: the kind of standard errors.")
    ] = CovType.classical,
    diagnostics: Annotated[
        bool | None, Option(help="Check the assumptions. Default: unless the table is large.")
    ] = None,
    by: Annotated[str | None, Option(metavar="COL", help="One fit for each value.")] = None,
    window: Annotated[
        str | None,
        Option(metavar="N", help="One fit a row, on the last N rows; with --time, a span: 30d."),
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="Numbers or dates that put the rows in order.")
    ] = None,
    output: _Output = None,
    save: Annotated[Path | None, Option(metavar="MODEL", help="Save the model here.")] = None,
    json: _Json = False,
    na: _Na = None,
    keep_na: _KeepNa = None,
    separator: _Separator = None,
    decimal: _Decimal = None,
    encoding: _Encoding = None,
    sheet: _Sheet = None,
    date_format: Annotated[
        str | None, Option(metavar="FORMAT", help="How --time is written, such as %d/%m/%Y.")
    ] = None,
    memory: Annotated[
        float, Option(metavar="MB", min=0, help="Stream a table whose values take more than this.")
    ] = 1000,
) -> None:
    """Fit a model to a table, and print its summary.

    \b
    Examples:
      fastreg fit houses.csv --target price
      fastreg fit houses.csv --target price --method ridge --test-size 0.2
      fastreg fit houses.csv --target price --by district --output fits.csv
      fastreg fit returns.csv --target fund --time date --window 90d

    Limits: 20,000 columns, 1,000 levels in a column, and 1,000,000 bytes in a line.
    """
    reading = Reading(
        file, na or (), separator, decimal, encoding, sheet, date_format, keep_na or ()
    )
    roles = Roles(target, features or (), exclude or (), categorical or (), weights, by, time)
    settings = Settings(
        method=method,
        intercept=not no_intercept,
        alpha=alpha,
        components=components,
        scale=not no_scale,
        quantile=quantile,
        forgetting=forgetting,
        test_size=test_size,
        seed=seed,
        cov_type=cov_type,
    )
    outputs = Outputs(output, save, json, diagnostics)
    with _reporting():
        from fastreg.cli._models import check_settings
        from fastreg.cli._output import check_outputs, check_table_name

        check_settings(settings)
        check_outputs([output, save], [file])
        check_table_name(output)
        if date_format is not None and time is None:
            raise ValueError("--date-format is for the column in --time; give that too")
        if by is None and window is None:
            from fastreg.cli._fit import run_fit

            run_fit(reading, roles, settings, memory * 1e6, outputs)
        else:
            from fastreg.cli._many import run_many

            run_many(reading, roles, settings, window, outputs)


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model that fit --save wrote.")],
    file: Annotated[Path, Argument(metavar="FILE", help=_FILE_HELP)],
    output: _Output = None,
    na: _Na = None,
    separator: _Separator = None,
    decimal: _Decimal = None,
    encoding: _Encoding = None,
    sheet: _Sheet = None,
) -> None:
    """Add a prediction to each row of a table.

    \b
    Examples:
      fastreg predict model.json new.csv
      fastreg predict model.json new.xlsx --output priced.csv
    """
    with _reporting():
        from fastreg.cli._predict import run_predict

        run_predict(model, Reading(file, na or (), separator, decimal, encoding, sheet), output)


@app.command()
def compare(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help=_FILE_HELP)] = None,
    target: Annotated[str | None, Option(metavar="COL", help="The column to predict.")] = None,
    features: _Features = None,
    exclude: _Exclude = None,
    categorical: _Categorical = None,
    ordered: Annotated[
        bool, Option("--ordered", help="The rows are a series: train on the past only.")
    ] = False,
    seed: _Seed = 0,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a page with figures.")
    ] = None,
    json: _Json = False,
    na: _Na = None,
    keep_na: _KeepNa = None,
    separator: _Separator = None,
    decimal: _Decimal = None,
    encoding: _Encoding = None,
    sheet: _Sheet = None,
) -> None:
    """Compare the methods on a table, or on standard scenarios.

    \b
    Examples:
      fastreg compare houses.csv --target price
      fastreg compare returns.csv --target fund --ordered --json
      fastreg compare --report study.html
    """
    with _reporting():
        from fastreg.cli._compare import compare_on_scenarios, compare_on_table
        from fastreg.cli._output import check_outputs

        check_outputs([report], [file])
        if file is not None and target is not None:
            reading = Reading(
                file, na or (), separator, decimal, encoding, sheet, keep_na=keep_na or ()
            )
            roles = Roles(target, features or (), exclude or (), categorical or ())
            compare_on_table(reading, roles, ordered, seed, report, json)
        elif file is not None:
            raise ValueError("name the column to predict with --target")
        elif any([target, features, exclude, categorical, ordered, na, keep_na, sheet]):
            raise ValueError("those options are for a table; give its FILE too")
        else:
            compare_on_scenarios(seed, report, json)


@app.command()
def warmup() -> None:
    """Compile every kernel now, so that no later fit waits.

    \b
    Example:
      fastreg warmup
    """
    with _reporting():
        fastreg.warmup()
    notice("every kernel is compiled")
