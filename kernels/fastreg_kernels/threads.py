"""Threads: how many to use, a pool for Python tasks, and a limit on those of BLAS.

Work is split by its size and merged in a fixed order, so results do not depend on the number of
threads. Numba's own threading layers are not used, since they break under `fork` or when two
Python threads call at once.
"""

import functools
import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from queue import SimpleQueue
from typing import Any

from fastreg_kernels.jit import inline, jitable

# Handing a Python task to another thread costs tens of microseconds, and a kernel's part under one.
_PYTHON_PART_NS, _CREW_PART_NS = 12_000.0, 600.0
# Two parts are worth making if the work is this many times what one more part costs.
_WORTH = 20.0
# Python hears Ctrl-C only between parts.
LONGEST_PART_NS = 100e6


class _Process:
    """What a forked child must not inherit: its parent's threads are gone, with their locks."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.helpers = 0
        self.blas_lock = threading.Lock()
        self.blas_users: set[object] = set()
        self.blas_before: dict[Any, int] = {}


_process = _Process()
_cap: int | None = None
_this_thread = threading.local()


def _after_fork() -> None:
    global _process
    _restore(_process.blas_before)
    _process = _Process()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def set_num_threads(n: int | None) -> None:
    """Cap the threads that fastreg uses in this process.

    Parameters
    ----------
    n : int or None
        At least 1. None restores the default: ``NUMBA_NUM_THREADS``, else ``OMP_NUM_THREADS``,
        else the cores that the process may run on. Results do not depend on it.
    """
    global _cap
    if n is not None and operator.index(n) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {n}")
    _cap = n


def _asked(variable: str) -> int:
    text = os.environ.get(variable, "").partition(",")[0].strip()
    return int(text) if text.isdecimal() else 0


def thread_count() -> int:
    """Return how many threads a call from this thread may use."""
    if getattr(_this_thread, "alone", False):
        return 1
    cores = os.process_cpu_count() or 1
    asked = _cap or _asked("NUMBA_NUM_THREADS") or _asked("OMP_NUM_THREADS")
    return min(asked or cores, cores)


@contextmanager
def this_thread_only() -> Iterator[None]:
    """Keep this thread's calls off the pool, when its caller already fills the cores."""
    before = getattr(_this_thread, "alone", False)
    _this_thread.alone = True
    try:
        yield
    finally:
        _this_thread.alone = before


@jitable
def _split(items: int, nanoseconds: float, overhead: float) -> int:
    count = 1
    while 2 * count <= items and (
        nanoseconds >= count * count * _WORTH * overhead or nanoseconds > count * LONGEST_PART_NS
    ):
        count *= 2
    return count


@inline
def part_count(items: int, nanoseconds: float) -> int:
    """Return into how many Python tasks to split work of that duration: more as its square root."""
    return _split(items, nanoseconds, _PYTHON_PART_NS)


@inline
def crew_part_count(items: int, nanoseconds: float, overhead: float) -> int:
    """Like `part_count`, for the parts of a shared loop that each add `overhead` nanoseconds."""
    return _split(items, nanoseconds, _CREW_PART_NS + overhead)


def _serve(jobs: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        jobs.get()()


def _hire(count: int) -> int:
    """Return how many of `count` helpers the pool has, after starting those that it can.

    The standard library's pool would keep one of its locks if Ctrl-C came at the wrong moment.
    """
    with suppress(RuntimeError):  # No thread may start at shutdown.
        while _process.helpers < count:
            jobs = _process.jobs
            threading.Thread(target=_serve, args=(jobs,), name="fastreg", daemon=True).start()
            _process.helpers += 1
    return min(count, _process.helpers)


def run_parts(task: Callable[[int], object], count: int, threads: int = 0) -> None:
    """Call task(0), …, task(count − 1), in that order of starting, on this thread and the pool.

    No task is still running when this returns or raises. `threads` defaults to `thread_count()`.
    If the tasks fill the threads, each keeps its own work to itself.
    """
    if count == 1:
        task(0)
        return
    parts, threads = deque(range(count)), threads or thread_count()

    def work() -> None:
        try:
            with this_thread_only() if count >= threads else nullcontext():
                while (part := _take(parts)) is not None:
                    task(part)
        finally:
            parts.clear()  # After a failure or Ctrl-C, the other threads take no more parts.

    def assist(turn: threading.Lock) -> None:
        if turn.acquire(blocking=False):  # Otherwise the caller has finished.
            try:
                with one_blas_thread() if _process.blas_users else nullcontext():
                    work()
            except BaseException as failure:
                failures.append(failure)
            finally:
                turn.release()

    failures: list[BaseException] = []
    turns = [threading.Lock() for _ in range(_hire(min(count, threads) - 1))]
    try:
        try:
            for turn in turns:
                _process.jobs.put(functools.partial(assist, turn))
            work()
        finally:
            parts.clear()
            for turn in turns:
                turn.acquire()
        if failures:
            raise failures[0]
    finally:
        failures.clear()  # Their tracebacks refer to this list, and would keep the data alive.


def _take(parts: deque[int]) -> int | None:
    try:
        return parts.popleft()
    except IndexError:
        return None


@functools.cache
def _blas() -> list[Any]:
    import scipy.linalg  # noqa: F401  (The controller sees only libraries that are loaded.)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _limits_each_thread(library: Any) -> bool:
    """Tell whether a limit holds only for the thread that set it, and not for the process."""
    kind = library.internal_api
    return bool(kind == "mkl" or (kind == "openblas" and library.threading_layer == "openmp"))


def _limit(library: Any, count: int) -> None:
    """threadpoolctl's public setter gives OpenBLAS to the first thread, and then ignores others."""
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


def _restore(counts: dict[Any, int]) -> None:
    for library, count in counts.items():
        _limit(library, count)
    counts.clear()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, on whose count its rounding depends, until the last user leaves."""
    process, user = _process, object()
    own: dict[Any, int] = {}
    try:  # The old limits are noted before they change, since Ctrl-C may come at any step.
        with process.blas_lock:
            for library in _blas():
                if (count := library.num_threads) != 1:
                    before = own if _limits_each_thread(library) else process.blas_before
                    before.setdefault(library, count)
                    _limit(library, 1)
            process.blas_users.add(user)
        yield
    finally:
        with process.blas_lock:
            process.blas_users.discard(user)
            _restore(own)
            if not process.blas_users:
                _restore(process.blas_before)
