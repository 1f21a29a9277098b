"""Printing: results to standard output, everything else to standard error.

Nothing here interprets markup, and control characters are spelled out, so a file's text cannot
restyle or drive the terminal.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from fastreg._document import printable

_LONGEST_QUOTE = 60
_LONGEST_LIST = 12


def _print(text: str, stream: TextIO) -> None:
    text = "\n".join(map(printable, text.split("\n")))
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def show(text: str) -> None:
    _print(text, sys.stdout)


def notice(text: str, label: str = "note") -> None:
    _print(f"{label}: {text}", sys.stderr)


def quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(quoted, names[:_LONGEST_LIST]))
    more = len(names) - _LONGEST_LIST
    return f"{shown} and {more:,} more" if more > 0 else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


@contextmanager
def progress(work: str, hidden: bool = False) -> Iterator[Callable[[str], None]]:
    """Show a spinner on a terminal, and yield a function that sets the text beside it."""
    if hidden or not sys.stderr.isatty():
        yield lambda detail: None
        return

    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    with Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True, markup=False, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        task = display.add_task(work, total=None)
        yield lambda detail: display.update(task, description=f"{work}: {detail}")
