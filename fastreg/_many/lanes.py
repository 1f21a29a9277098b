"""Least squares and ridge side by side, on the crew, in parts that depend on the data alone."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastreg._many.calling import call_typed
from fastreg._many.members import Members, Spans, Windows, lengths, pages
from fastreg_kernels.crew import borrowed
from fastreg_kernels.many.lanes import Task
from fastreg_kernels.many.members import DOUBTFUL, GAPPED, PENDING, Results, Source
from fastreg_kernels.many.parts import (
    ALONE,
    ALONG,
    BESIDE,
    PRECISELY,
    TABLE_ROWS,
    Page,
    Round,
    precise_round,
    span_rounds,
    strand_round,
    update_round,
    window_round,
)
from fastreg_kernels.many.precise import plan_precisely, precise_space
from fastreg_kernels.many.precise_spans import precise_spans_space
from fastreg_kernels.many.rolling import windows_space
from fastreg_kernels.many.sliding import plan_sliding
from fastreg_kernels.many.slivers import WIDEST_ALONG
from fastreg_kernels.many.spans import LONGEST_BESIDE, longest_beside, members_together, spans_space
from fastreg_kernels.many.strands import strands_space
from fastreg_kernels.many.updates import updates_space
from fastreg_kernels.many.woodbury import strip_length
from fastreg_kernels.matrix import Rows, columns_between
from fastreg_kernels.scratch import LINE, Floats, new_scratch, padded
from fastreg_kernels.simd import LANES
from fastreg_kernels.threads import LONGEST_PART_NS, crew_part_count, run_parts, this_thread_only

LARGE_NS = 40e6
"""A member that costs more is driven from Python, where it uses every thread and hears Ctrl-C."""
FEW_MEMBERS = 8
"""So few members cost less to drive from Python than the whole ladder takes to load or compile."""
MOST_TARGETS = 128
"""The lanes take this many targets at a time, which bounds their memory."""

# Rows in vectors pay if the last fills more than this many lanes, by this many values in a member.
_IDLE_LANES, _ALONG_VALUES = 3 / 8 * LANES, 64
# Scattered groups are summed together if they have this many rows each, need no more than so many
# passes, and have more values than the cache holds.
_SWEPT_ROWS, _MOST_PASSES, _CACHED_VALUES = 200, 8, 1 << 17
# Each part of a rolling fit starts by summing a window, so parts are this many windows long.
_WINDOWS_IN_PART = 2
# Strands beat a slider on up to this many features, in this much scratch, while they fill this
# share of their lanes.
_WIDEST_STRANDS, _STRANDS_VALUES, _LEAST_FILL = 24, 3 << 17, 0.5
# Updates pay from this many features on, or more with times, which may cut their strips short. They
# are accurate only with this many rows for each.
_NARROWEST_UPDATES, _ROWS_A_FEATURE = (20, 44), 1.25
# Wider windows overflow the cache when each lane has a factor of its own.
_WIDEST_LANES = 384
# Sums in double-double cost this many times as much as plain ones, and each target has its own.
_PRECISE_COST = 4.0
# Beyond so many columns for all targets, or values in a member, spans are fitted sooner one by one.
_PRECISE_COLUMNS, _PRECISE_VALUES = 100, 2 * LONGEST_BESIDE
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


def _in_rounds(
    items: int, nanoseconds: float, length: int, run: Callable[..., Any], few: bool = False
) -> Any:
    """Call ``run(round, scratch)``, with that length for each seat, and return its last result.

    Rounds are brief enough to hear Ctrl-C, but have a part for each thread. `few` parts are as
    long as a round allows, for work whose results do not depend on its parts.
    """
    parts = crew_part_count(items, nanoseconds, _CLEARING_NS * length)
    with borrowed() as threads:
        if few:
            parts = min(items, threads * math.ceil(nanoseconds / threads / LONGEST_PART_NS))
        seats, step = min(threads, parts), threads * max(1, int(parts * LARGE_NS / nanoseconds))
        scratch = new_scratch(seats * length)
        for first in range(0, parts, step):
            result = run(Round(first, min(first + step, parts), parts, seats), scratch)
    return result


def _solve_nanoseconds(d: int, t: int) -> float:
    return 10.0 * t + d * (d + t) * (0.5 + 0.005 * d)


@lru_cache(256)
def _plan_spans(size: int, rows: int, d: int, t: int, stack: bool, scattered: bool) -> Any:
    """Return the cost, a seat's scratch, the end of `Spans`, and the routes of any or of C rows."""
    row = (d + t) * (0.4 + 0.015 * d)
    set_up = int((40.0 + _solve_nanoseconds(d, t)) / row) + 1
    long = rows > longest_beside(d, t) * size
    routes = (ALONE,) if stack and long else (BESIDE, ALONE)
    values = rows * ((d - 1) % LANES + 1 - _IDLE_LANES)
    along = t == 1 < size and d <= WIDEST_ALONG and (d == 1 or values >= _ALONG_VALUES * size)
    along &= not long or d == 1 or LANES // 2 < d <= LANES  # Else the Gram routine wastes less.
    together = members_together(size, d, t)
    large = rows >= _SWEPT_ROWS * size and rows * (d + t) > _CACHED_VALUES
    if scattered and large and size <= _MOST_PASSES * together:
        routes, along = (ALONE,), False
    else:
        together = LANES
    limits, cost = (int(LARGE_NS / row), set_up, together), row * (rows + size * set_up)
    return cost, spans_space(d, t, together), limits, routes, (ALONG, *routes) if along else None


def _fit_spans(spans: Spans, task: Task, t: int, wanted: int, results: Results) -> bool:
    size, rows, given, layout = spans
    d, scattered = results.coef.shape[2] - 1, len(layout[2]) > 0
    plan = _plan_spans(size, rows, d, t, not len(layout[1]), scattered)
    (cost, length, limits, routes, along), X = plan, given[0]
    by_rows = along and (
        X.shape[1] == 1 or (type(X) is np.ndarray and abs(X.strides[1]) <= abs(X.strides[0]))
    )
    work = given, layout, task, (t, wanted, *limits)
    for route in along if by_rows and wanted == PENDING else routes:
        run = span_rounds[route]()
        if cost < _BRIEF_NS:
            left, more = run(*work, *route, results, (0, 1, 1, 1), np.empty(length + LINE))
        else:
            few = limits[-1] > LANES  # Each part is a pass over all the rows.
            job = partial(run, *work, *route, results)
            left, more = _in_rounds(size, cost, length, job, few)
        if not more:
            break
    return left


def _reach(windows: Windows) -> int:
    return windows.reach or max(int(lengths(table).max()) for table in pages(windows))


def _of_targets(windows: Windows, task: Task, t: int) -> Source:
    (X, y, w), first = windows.source.rows, task.first_target
    return Source(Rows(X, columns_between(y, first, first + t), w), *windows.source[1:])


def _slide(
    kernel: Any, windows: Windows, work: Any, needs: tuple[float, int, int], results: Results
) -> None:
    """Run a kernel of `window_round`'s kind, which `needs` that time, scratch and status."""
    size, cost, length = windows.size, needs[0], needs[1] + 3 * TABLE_ROWS
    longest = max(windows.reach or 0, int(lengths(windows.table(size - 1, size))[0]))
    most = max(2, windows.source.rows.X.n // (_WINDOWS_IN_PART * longest))
    step = max(1, int(size * LARGE_NS / cost))

    def run(job: Round, scratch: Floats) -> None:
        for offset in range(0, -(-size // job.parts), step):
            call_typed(kernel, work, job, Page(size, offset, step, needs[2]), results, scratch)

    _in_rounds(min(most, size), cost, length, run)


def _strand_width(windows: Windows, t: int) -> int:
    """Return the width of the windows if strands suit them, and otherwise 0."""
    source, (width, bounds, _) = windows.source, windows.series
    n, d = source.rows.X[:2]
    if source.times.d or source.half_life < math.inf or d > _WIDEST_STRANDS:
        return 0
    sizes = bounds[1:] - bounds[:-1]
    rows = min(width.ticks, int(sizes.max()))
    places = padded(int(((sizes + (rows - 1)) // rows).sum())) * rows
    suits = n >= _LEAST_FILL * places and strands_space(d, t, rows) <= _STRANDS_VALUES
    return rows if suits else 0


def _suits_updates(windows: Windows, reach: int, task: Task, results: Results) -> bool:
    source, d = windows.source, windows.source.rows.X.d
    if results.stats.size or (task.problem.alpha and source.half_life < math.inf):
        return False
    rows = math.inf if windows.reach == 1 else reach
    return d >= _NARROWEST_UPDATES[source.times.d] and rows >= _ROWS_A_FEATURE * d + strip_length(d)


def _fit_windows(windows: Windows, task: Task, t: int, wanted: int, results: Results) -> bool:
    source = _of_targets(windows, task, t)
    (n, d), work = source.rows.X[:2], (source, task, windows.series)
    cost = (20.0 + _solve_nanoseconds(d, t)) * n
    if width := _strand_width(windows, t):
        run = partial(call_typed, strand_round, (*work, width), results)
        _in_rounds(-(-n // (LANES * width)), cost, strands_space(d, t, width), run)
    else:
        plan = plan_sliding(source.rows, reach := _reach(windows))
        if _suits_updates(windows, reach, task, results):
            needs = (50.0 + d * (d + t) * 0.25) * n, updates_space(source.rows, plan), wanted
            _slide(update_round, windows, (*work, plan), needs, results)
        needs = cost, windows_space(source.rows, plan), wanted
        if d <= _WIDEST_LANES and (results.status == wanted).any():
            _slide(window_round, windows, (*work, plan), needs, results)
    return bool(results.status.min() < 0)


def _fit_spans_precisely(spans: Spans, task: Task, results: Results, doubtful: int) -> None:
    size, rows, given, layout = spans
    d, t = results.coef.shape[2] - 1, results.status.shape[1]
    cost, _, (_, *limits), _, _ = _plan_spans(size, rows, d, t, not len(layout[1]), False)
    choice = 1, DOUBTFUL, _PRECISE_VALUES // (d + 2), *limits
    run = partial(span_rounds[PRECISELY](), given, layout, task, choice, *PRECISELY)
    cost *= _PRECISE_COST * doubtful / size
    _in_rounds(size, cost, precise_spans_space(d), partial(run, results))


def _fit_windows_precisely(windows: Windows, task: Task, results: Results, doubtful: int) -> None:
    source = _of_targets(windows, task, 1)
    n, d = source.rows.X[:2]
    plan = plan_precisely(source.rows, task.problem.intercept, _reach(windows))
    cost = _PRECISE_COST * _solve_nanoseconds(d + 2, 1) * n
    needs = cost, precise_space(source.rows, plan.fronts), DOUBTFUL
    _slide(precise_round, windows, (source, task, windows.series, plan), needs, results)


def fit_precisely(members: Members, task: Task, results: Results) -> None:
    """Fit doubtful members from sums in double-double, where that pays. Leave others pending."""
    status, d, spans = results.status, results.coef.shape[2] - 1, type(members) is Spans
    fit: Any = _fit_spans_precisely if spans else _fit_windows_precisely
    pays = status.shape[1] * (d + 2) <= _PRECISE_COLUMNS if spans else d <= _WIDEST_LANES
    if pays and np.count_nonzero(doubtful := status == DOUBTFUL) > FEW_MEMBERS:
        counts = doubtful.sum(axis=0)
        targets = np.flatnonzero(counts > FEW_MEMBERS).tolist()
        for_each(targets, lambda k: fit(members, task._replace(first_target=k), results, counts[k]))
    status[status == DOUBTFUL] = PENDING


def fit_in_lanes(members: Members, task: Task, results: Results) -> bool:
    """Fit every target of the members that the lanes can solve. Tell whether any may be left."""
    t = results.status.shape[1]
    fit: Any = _fit_spans if type(members) is Spans else _fit_windows
    if t <= MOST_TARGETS and not fit(members, task, t, PENDING, results):
        return False

    def some(first: int, count: int, wanted: int) -> None:
        fit(members, task._replace(first_target=first), min(count, t - first), wanted, results)

    if t > MOST_TARGETS:
        for_each(list(range(0, t, MOST_TARGETS)), lambda k: some(k, MOST_TARGETS, PENDING))
    if t > 1 and type(members) is Spans and (stack := members.by_target()):
        apart = Results._make(array.reshape(t, 1, *array.shape[2:]) for array in results)
        _fit_spans(stack, task, 1, GAPPED, apart)
    elif t > 1:
        gapped = np.flatnonzero(results.status.min(axis=0) == GAPPED).tolist()
        for_each(gapped, lambda k: some(k, 1, GAPPED))
    return True
