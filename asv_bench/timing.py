"""Timing that is fair on a noisy machine."""

import itertools
import math
import time

from asv_bench.data import Entry

_NAP = 0.005
_LONGEST_SPIN = 0.3


def settle() -> None:
    """Wait until the threads of the last contestant have stopped spinning."""
    for _ in range(round(_LONGEST_SPIN / _NAP)):
        before = time.process_time()
        time.sleep(_NAP)
        if time.process_time() - before < _NAP / 10:
            return


def seconds_per_run(entry: Entry, count: int = 1) -> float:
    if entry.clock:
        return entry.clock(count) / count
    run, start = entry.run, time.perf_counter()
    for _ in itertools.repeat(None, count):
        run()
    return (time.perf_counter() - start) / count


def runs_to_fill(seconds: float, each: float) -> int:
    """Return how many runs of a known length make a sample of so many seconds."""
    return max(1, math.floor(seconds / max(each, 1e-7)))


def format_seconds(seconds: float) -> str:
    for unit, size in (("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"
