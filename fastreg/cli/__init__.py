"""The `fastreg` command."""

import gc
import sys
from importlib.util import find_spec

_EXTRA = ("charset_normalizer", "fastexcel", "polars", "rich", "typer")


def main() -> None:
    """Run the command that `sys.argv` names."""
    if absent := [name for name in _EXTRA if find_spec(name) is None]:
        print(
            f"error: the command needs {', '.join(absent)}. Install fastreg with its cli extra; "
            "in a clone, that is: pip install '.[cli]'",
            file=sys.stderr,
        )
        sys.exit(2)

    # The libraries make a great many objects that live to the end. Searching them for garbage,
    # while importing and again at exit, would take a sixth of a small fit's time.
    gc.set_threshold(100_000)
    from fastreg.cli._app import app

    try:
        app(prog_name="fastreg")
    finally:
        gc.freeze()
