"""What the tasks share: their options, their process's settings, and their saved results."""

import argparse
import json
import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastreg._atomic import replacing

ROOT = Path(__file__).parent.parent
RESULTS = Path(__file__).parent / "results"

_THREAD_VARIABLES = ("NUMBA_NUM", "OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "POLARS_MAX", "RAYON_NUM")
_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
_SLOWS_THE_PEERS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def parser(description: str) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    add = options.add_argument
    add("filter", nargs="?", default="", help="a regular expression to find in the rows' names")
    add("--smallest", action="store_true", help="only check that it runs: judge and save no time")
    add("--results", type=Path, default=RESULTS, help="the folder of saved results")
    return options


def environment(threads: int | None = None, avx2: bool = False) -> dict[str, str]:
    """Return this process's variables, with the given threads or else all, and a free BLAS."""
    counts = [f"{prefix}_THREADS" for prefix in _THREAD_VARIABLES]
    env = {k: v for k, v in os.environ.items() if k not in (*counts, *_SLOWS_THE_PEERS)}
    return env | (dict.fromkeys(counts, str(threads)) if threads else {}) | (_AVX2 if avx2 else {})


def restart_in(threads: int | None = None, avx2: bool = False, pin: bool = True) -> None:
    """Hand over to a new process unless the variables are right: libraries read them at import."""
    if (env := environment(threads, avx2)) != dict(os.environ):
        sys.exit(subprocess.run([sys.executable, *sys.orig_argv[1:]], env=env).returncode)
    if pin:  # Intel's thread pool reads no variable.
        pin_to_cores(0, threads)


def pin_to_cores(process: int, cores: int | None) -> None:
    """Hold a process, or 0 for this one, to so many cores, where the system allows that."""
    if cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(process, sorted(os.sched_getaffinity(0))[-cores:])


def machine() -> str:
    """Describe the hardware and the software that a result comes from."""
    from llvmlite.binding import get_host_cpu_name

    from fastreg_kernels.simd import LANES
    from fastreg_kernels.threads import thread_count

    return (
        f"{platform.system()} {platform.machine()}, {get_host_cpu_name()} processor, "
        f"{thread_count()} of {os.cpu_count()} cores, {64 * LANES}-bit vectors, "
        f"Python {platform.python_version()}, NumPy {version('numpy')}, Numba {version('numba')}"
    )


def load(folder: Path, table: str) -> dict[str, dict[str, Any]]:
    """Return the saved rows of a table, by name."""
    path = folder / f"{table}.jsonl"
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return {row["name"]: row for row in map(json.loads, lines)}


def save(options: argparse.Namespace, table: str, row: dict[str, Any], *same: str) -> None:
    """Add or replace one row. Saved rows that differ from it in a field of `same` are dropped."""
    if options.smallest:
        return
    rows = load(options.results, table) | {row["name"]: row | {"machine": machine()}}
    kept = [each for each in rows.values() if all(each[key] == row[key] for key in same)]
    options.results.mkdir(parents=True, exist_ok=True)
    with replacing(options.results / f"{table}.jsonl") as draft:
        draft.write_text("".join(json.dumps(each) + "\n" for each in kept), "utf-8")


def finish(rows: int, failures: list[str], what: str) -> None:
    """Exit with an error if no row ran, or if some failed."""
    if not rows:
        sys.exit("No row matches the filter.")
    if failures:
        sys.exit("\n  ".join([f"{what}:", *failures]))
