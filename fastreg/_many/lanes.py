"""Least squares and ridge side by side, on the crew, in parts that depend on the data alone."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from fastreg._many.calling import call_typed
from fastreg._many.members import Members, Spans, Windows, lengths, pages
from fastreg_kernels.crew import borrowed
from fastreg_kernels.many.lanes import Task
from fastreg_kernels.many.members import GAPPED, PENDING, Results
from fastreg_kernels.many.parts import TABLE_ROWS, Page, Round, span_round, window_round
from fastreg_kernels.many.rolling import windows_space
from fastreg_kernels.many.sliding import plan_sliding
from fastreg_kernels.many.spans import spans_space
from fastreg_kernels.matrix import columns_between
from fastreg_kernels.scratch import LINE, check_memory
from fastreg_kernels.threads import crew_part_count, run_parts, this_thread_only

LARGE_NS = 40e6
"""A member that costs more is driven from Python, where it uses every thread and hears Ctrl-C."""
FEW_MEMBERS = 8
"""So few members cost less to drive from Python than the whole ladder takes to load or compile."""

# The lanes take this many targets at a time, which bounds their memory.
_MOST_TARGETS = 128
# Each part of a rolling fit starts by summing a window, so parts are this many windows long.
_WINDOWS_IN_PART = 2
# A part starts by clearing its scratch, at about this cost for each value.
_CLEARING_NS = 0.15
# Less work than this is over before the crew has been borrowed.
_BRIEF_NS = 25e3


def for_each(items: list[int], task: Callable[[int], object]) -> None:
    """Run tasks that use threads themselves: side by side instead, if they are enough for that."""

    def alone(k: int) -> None:
        with this_thread_only():
            task(items[k])

    if len(items) > FEW_MEMBERS:
        run_parts(alone, len(items))
    else:
        for item in items:
            task(item)


def _rounds(parts: int, nanoseconds: float, threads: int) -> Iterator[Round]:
    """Yield rounds that are brief enough to hear Ctrl-C, but have a part for each thread."""
    step = threads * max(1, int(parts * LARGE_NS / nanoseconds))
    for first in range(0, parts, step):
        yield Round(first, min(first + step, parts), parts, min(threads, parts))


def _solve_nanoseconds(d: int, t: int) -> float:
    return 10.0 * t + d * (d + t) * (0.5 + 0.005 * d)


@functools.lru_cache(256)
def _span_costs(d: int, t: int) -> tuple[float, int, int]:
    """Return the cost of a row, that of a solution in rows, and a seat's scratch."""
    row = (d + t) * (0.4 + 0.015 * d)
    return row, int((40.0 + _solve_nanoseconds(d, t)) / row) + 1, spans_space(d, t)


def _fit_spans(spans: Spans, task: Task, t: int, wanted: int, results: Results) -> bool:
    row, set_up, length = _span_costs(results.coef.shape[2] - 1, t)
    cost, run = row * (spans.rows + spans.size * set_up), span_round()
    work = spans.given, spans.layout, task, (t, wanted, int(LARGE_NS / row), set_up)
    if cost < _BRIEF_NS:
        return bool(run(*work, (0, 1, 1, 1), results, np.empty(length + LINE)))
    parts = crew_part_count(spans.size, cost, _CLEARING_NS * length)
    with borrowed() as threads:
        scratch = np.empty(min(threads, parts) * length + LINE)
        return [run(*work, job, results, scratch) for job in _rounds(parts, cost, threads)][-1]


def _fit_windows(windows: Windows, task: Task, t: int, wanted: int, results: Results) -> bool:
    X, y, _ = rows = windows.source.rows
    rows = rows._replace(y=columns_between(y, task.first_target, task.first_target + t))
    work, size = (windows.source._replace(rows=rows), task, windows.series), windows.size
    reach = windows.reach or max(int(lengths(table).max()) for table in pages(windows))
    plan = plan_sliding(rows, reach)
    length = windows_space(rows, plan) + 3 * TABLE_ROWS
    cost = (30.0 + _solve_nanoseconds(X.d, t)) * X.n
    longest = max(reach, int(lengths(windows.table(size - 1, size))[0]))
    most = max(2, X.n // (_WINDOWS_IN_PART * longest))
    parts = crew_part_count(min(most, size), cost, _CLEARING_NS * length)
    step = max(1, int(size * LARGE_NS / cost))
    with borrowed() as threads:
        check_memory(min(threads, parts) * length)
        scratch = np.empty(min(threads, parts) * length + LINE)
        for job in _rounds(parts, cost, threads):
            for offset in range(0, -(-size // parts), step):
                page = Page(size, offset, step)
                call_typed(window_round, (*work, plan), job, page, results, scratch)
    return bool(results.status.min() < 0)


def fit_in_lanes(members: Members, task: Task, results: Results) -> bool:
    """Fit every target of the members that the lanes can solve. Tell whether any may be left."""
    t = results.status.shape[1]
    fit: Callable[..., bool] = _fit_spans if type(members) is Spans else _fit_windows
    if t <= _MOST_TARGETS and not fit(members, task, t, PENDING, results):
        return False

    def some(first: int, count: int, wanted: int) -> None:
        fit(members, task._replace(first_target=first), min(count, t - first), wanted, results)

    if t > _MOST_TARGETS:
        for_each(list(range(0, t, _MOST_TARGETS)), lambda k: some(k, _MOST_TARGETS, PENDING))
    if t > 1:
        gapped = np.flatnonzero(results.status.min(axis=0) == GAPPED).tolist()
        for_each(gapped, lambda k: some(k, 1, GAPPED))
    return True
