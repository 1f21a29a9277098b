"""Writing results as tables and JSON, to standard output or atomically to a file."""

import gzip
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, combinations
from pathlib import Path
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from fastreg._atomic import replacing
from fastreg._document import plain
from fastreg.cli._terminal import show

# A spreadsheet runs a cell that starts like this, unless it is a number or a lone sign.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^\s*[+-][0-9.,\p{Sc}\p{Zs}]*([0-9.][eE][+-]?[0-9]+)?%?\s*$"


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuse, before any work, a file that cannot be written or that would replace an input."""
    paths = [path for path in outputs if path is not None]
    for path in paths:
        if path.is_dir():
            raise ValueError(f"cannot write {path}: it is a folder")
        if not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
        if path.suffix.lower() in (".xlsx", ".xls"):
            raise ValueError(f"cannot write a workbook. Excel opens {path.with_suffix('.csv')}")
        if any(source and _is_read_as(path, source) for source in inputs):
            raise ValueError(f"{path} is an input, and would be overwritten; give another name")
    for first, second in combinations(paths, 2):
        if first.resolve() == second.resolve():
            raise ValueError(f"two results would both be written to {first}")


def check_table_name(path: Path | None) -> None:
    if path and not keeps_types(path) and _text_suffix(path) not in ("", ".csv", ".tsv", ".txt"):
        raise ValueError(
            f"cannot write {path} in the format that its name says. End the name in .csv, .tsv "
            "(either with .gz), .parquet or .json"
        )


def _text_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_read_as(path: Path, source: Path) -> bool:
    with suppress(FileNotFoundError):
        read = os.fstat(sys.stdin.fileno()) if str(source) == "-" else source.stat()
        return path.is_file() and os.path.samestat(path.stat(), read)
    return False


def is_json(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".json"


def is_parquet(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".parquet"


def keeps_types(path: Path | None) -> bool:
    return is_json(path) or is_parquet(path)


def distinct_name(name: str, taken: Iterable[str]) -> str:
    names = set(taken)
    while name in names:
        name += "_"
    return name


def write_json(result: dict[str, Any], path: Path | None = None) -> None:
    text = json.dumps(plain(result), indent=2, allow_nan=False, default=str)
    if path is None:
        print(text, flush=True)
        return
    with replacing(path) as temporary:
        temporary.write_text(text + "\n")


def write_table(frames: Iterable[pl.DataFrame], path: Path | None) -> None:
    """Write one table from its chunks, in the format that the file's suffix names, or as CSV."""
    if path is None:
        for text in _as_delimited(frames, ","):
            if sys.stdout.isatty():
                show(text.removesuffix("\n"))
            else:
                sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
        return
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with replacing(path) as temporary, opener(temporary, "wb") as file:
        if is_parquet(path):
            _lazily(iter(frames)).sink_parquet(file)
        elif is_json(path):
            pl.concat(frames).write_json(file)
        else:
            for text in _as_delimited(frames, "\t" if _text_suffix(path) == ".tsv" else ","):
                file.write(text.encode())


def _lazily(frames: Iterator[pl.DataFrame]) -> pl.LazyFrame:
    first = next(frames)
    return register_io_source(lambda *_: chain([first], frames), schema=first.schema)


def _as_delimited(frames: Iterable[pl.DataFrame], separator: str) -> Iterator[str]:
    for index, frame in enumerate(frames):
        if index == 0:
            yield _csv_lines(pl.DataFrame([frame.columns], orient="row"), separator)
        yield _csv_lines(frame, separator)


def _csv_lines(frame: pl.DataFrame, separator: str) -> str:
    text = pl.col(pl.String)
    runs = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    inert = pl.when(runs).then("'" + text).otherwise(text).name.keep()
    keyed = frame.rename({name: f"c{i}" for i, name in enumerate(frame.columns)})
    return keyed.with_columns(inert).write_csv(include_header=False, separator=separator)
