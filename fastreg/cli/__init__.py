"""The `fastreg` command."""

import atexit
import gc
import os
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
    # and freeing them one by one at exit, would take a fifth of a small fit's time.
    gc.set_threshold(1_000_000)
    status: list[int] = []
    atexit.register(_leave, status)  # The first to be registered is the last to run.
    # OpenBLAS's idle threads would spin for a tenth of a second, on cores that parsing needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # The threads that feed Polars must not wait long behind the one that imports Numba.
    sys.setswitchinterval(2e-4)
    # glibc returns freed memory to the system once it has twice its largest freed block, and fresh
    # memory is slow. After this block, which is never touched, it keeps a file's blocks for reuse.
    bytes(32_000_000)
    from fastreg.cli._app import app

    try:
        app(prog_name="fastreg")
    except SystemExit as end:
        status += [end.code] if isinstance(end.code, int) else []
        raise


def _leave(status: list[int]) -> None:
    """End the process at once, if the command has ended with a status."""
    if status:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(*status)
