"""How near a time is to what the machine allows: its measured read bandwidth and FMA peak."""

import functools
import time
from collections.abc import Callable

import numba
import numpy as np

from asv_bench.timing import settle
from asv_bench.workloads import Workload
from fastreg_kernels.simd import LANES, fma, load, splat, total
from fastreg_kernels.threads import run_parts, thread_count

_CHAINS = 12  # Independent sums: enough to hide the latency of two FMA units.
_STREAMS = 4
_BEYOND_CACHE = 2**28


@numba.njit(nogil=True)
def _multiply_add(x: float, steps: int) -> float:
    v = splat(x)
    a, b, c, d, e, f = v + 1.0, v + 2.0, v + 3.0, v + 4.0, v + 5.0, v + 6.0
    g, h, i, j, k, m = v + 7.0, v + 8.0, v + 9.0, v + 10.0, v + 11.0, v + 12.0
    for _ in range(steps):
        a, b, c, d = fma(a, v, v), fma(b, v, v), fma(c, v, v), fma(d, v, v)
        e, f, g, h = fma(e, v, v), fma(f, v, v), fma(g, v, v), fma(h, v, v)
        i, j, k, m = fma(i, v, v), fma(j, v, v), fma(k, v, v), fma(m, v, v)
    return total(a + b + c + d + e + f + g + h + i + j + k + m)


@numba.njit(nogil=True)
def _read(values: np.ndarray, passes: int) -> float:
    a = b = c = d = splat(0.0)
    step = len(values) // _STREAMS
    for _ in range(passes):
        for i in range(0, step - LANES + 1, LANES):
            a, b = a + load(values, i), b + load(values, step + i)
            c, d = c + load(values, 2 * step + i), d + load(values, 3 * step + i)
    return total(a + b + c + d)


def _best_seconds(task: Callable[[int], object]) -> float:
    settle()
    times: list[float] = []
    # For some tens of milliseconds the scheduler may keep both threads on one core.
    while len(times) < 6 or sum(times) < 0.6:
        start = time.perf_counter()
        run_parts(task, thread_count())
        times.append(time.perf_counter() - start)
    return min(times)


@functools.cache
def multiply_adds_per_second() -> float:
    steps = 5_000_000
    seconds = _best_seconds(lambda _: _multiply_add(0.5, steps))
    return thread_count() * steps * _CHAINS * LANES / seconds


@functools.cache
def bytes_per_second(size: int) -> float:
    """Return how fast all threads read an array of so many bytes, from whichever cache holds it."""
    parts, passes = np.ones((thread_count(), size // 8 // thread_count())), _BEYOND_CACHE // size
    return passes * parts.nbytes / _best_seconds(lambda part: _read(parts[part], passes))


def _multiply_adds(work: Workload) -> float:
    """Count only the leading terms of the cheapest known method."""
    short, long = sorted((work.n, work.d))
    gram = long * short**2 / 2 + work.n * work.d * work.targets
    if work.call in ("predict", "score", "transform"):
        return work.n * work.d * (work.components if work.call == "transform" else work.targets)
    if work.model == "pls":
        return work.members * min(gram, 2 * work.n * work.d * work.components)
    if work.call in ("update", "filter"):
        return 2 * gram
    if work.call == "rolling":
        return 2 * gram + work.n * work.d**3 / 6
    if work.call == "cv":
        return 3 * gram + 2 * work.n * work.d * len(work.alphas)
    return work.members * (gram + short**3 / 6)


def share(work: Workload, seconds: float) -> tuple[float, str] | None:
    """Return the least possible time as a share of ours, and which limit sets it."""
    if work.call in ("start", "command", "predict_row"):
        return None
    size = work.rows * (work.d + work.targets) * (4 if work.interface == "float32" else 8)
    bandwidth = bytes_per_second(min(max(size, 2**14), _BEYOND_CACHE))
    least, limit = max(
        (size / bandwidth, "memory"), (_multiply_adds(work) / multiply_adds_per_second(), "FMA")
    )
    return least / seconds, limit
