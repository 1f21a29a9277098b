"""R's quantreg, timed inside one long-lived R process."""

import functools
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np

from asv_bench.data import Data, Entry, with_ones
from asv_bench.rivals.arrays import weighted
from asv_bench.workloads import MANY_FITS

# The simplex method can run without end on tied data.
_MOST_SECONDS = 120


@functools.cache
def _server() -> subprocess.Popen[str]:
    if not shutil.which("Rscript"):
        raise ImportError("R is not installed")
    command = ["Rscript", Path(__file__).with_suffix(".R")]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    if not server.stdout.readline():
        raise ImportError("R's quantreg is not installed")
    return server


def _ask(*words: object) -> list[str]:
    server = _server()
    print(*words, sep="\t", file=server.stdin, flush=True)
    (deadline := threading.Timer(_MOST_SECONDS, server.kill)).start()
    try:
        line = server.stdout.readline()
    finally:
        deadline.cancel()
    if not line:
        _server.cache_clear()
        raise RuntimeError(f"R ended, or gave no answer within {_MOST_SECONDS} s")
    status, *reply = line.rstrip("\n").split("\t")
    if status != "ok":
        raise RuntimeError(" ".join(reply))
    return reply


def enter(method: str, data: Data) -> Entry:
    work, path = data.work, data.folder / "quantreg.bin"
    many = work.call in MANY_FITS
    if not path.exists():
        # A weight scales a row, and the loss is linear in it.
        table = np.column_stack([data.y, with_ones(data.X)])
        table = weighted(table, None if data.w is None else data.w**2)
        parts = data.members.values() if many else [slice(None)]
        sizes = [len(table[rows]) for rows in parts]
        with path.open("wb") as file:
            np.array([len(sizes), *sizes], float).tofile(file)
            for rows in parts:
                table[rows].T.copy().tofile(file)

    def clock(count: int) -> float:
        return float(_ask("time", path, 2 + work.d, method, count)[0])

    def answer(_: object) -> np.ndarray:
        fits = np.array(_ask("answer"), float).reshape(-1, 1 + work.d)
        return fits[np.searchsorted(list(data.members), data.checked)] if many else fits

    return Entry(lambda: clock(1), answer, clock)
