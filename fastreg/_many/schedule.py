"""Running the loops over members on threads, in parts that depend on the data alone.

Least squares and ridge go through the lanes first. What those leave, and every member of another
method, is fitted on its own.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

import fastreg
from fastreg._frames import Columns
from fastreg._inputs import Given, Table, count_weighted, matrix_of
from fastreg._many.calling import call_typed
from fastreg._many.lanes import (
    FEW_MEMBERS,
    LARGE_NS,
    MOST_TARGETS,
    fit_in_lanes,
    fit_precisely,
    for_each,
)
from fastreg._many.members import PAGE, Members, Spans, Windows, lengths, pages
from fastreg._many.methods import Method
from fastreg_kernels.crew import borrowed
from fastreg_kernels.many.lanes import Task
from fastreg_kernels.many.members import PENDING, STD_ERR, Results, Rule, Source, Statuses
from fastreg_kernels.many.one_by_one import FIRST, LAST, carve_work, list_pending, work_space
from fastreg_kernels.many.screening import is_surely_finite
from fastreg_kernels.matrix import between
from fastreg_kernels.moments import HEAD
from fastreg_kernels.scratch import Floats, Integers, check_memory, new_scratch
from fastreg_kernels.status import Status
from fastreg_kernels.threads import one_blas_thread, part_count, run_parts

# Wider problems overflow the cache when they are solved side by side. A window gains so much
# from its running sums that it can afford that, and one that only expands keeps few of them.
WIDEST_SPANS, _WIDEST_WINDOWS = 96, 640
# From so many slopes and features on, a member is done sooner alone: its targets fill the vectors.
_MANY_SLOPES, _MANY_FEATURES = 5000, 40
# BLAS does not use threads on this many columns, and holding it to one takes time.
_NARROW = 16
# A member that costs less takes far longer to drive from Python.
_BRIEF_NS = 1e6
# The moments of a slice of targets have this many values. Its fit takes about eight times as many.
_SLICE_VALUES = 1 << 15
# Where there are gaps at all, so many rows of many targets mostly have one.
_SAMPLED_ROWS = 4
_pages_of_few = itertools.count()
_task = lru_cache(64)(Task)  # A named tuple takes longer to make than to look up.


class Job(NamedTuple):
    method: Method
    source: Source
    members: Members
    rule: Rule
    results: Results
    finite: bool
    """Whether X is known to be finite. Mixed groups are cheaper to check together than apart."""


def new_results(slots: int, d: int, y: Table, stats: bool, method: Method) -> Results:
    shape = _, t = slots, y.shape[1] if y.ndim == 2 else 1
    figures = STD_ERR + (1 + d) * method.std_err if stats else 0
    check_memory(slots * t * (2 + d + figures))
    status = np.empty(shape, np.int8)
    status.fill(PENDING)
    coef, figured = np.empty((slots, t, 1 + d)), np.empty((slots, t, figures))
    return Results(coef, status, np.empty(shape, np.int64), figured)


def _page_length(nanoseconds: float) -> int:
    """Return how many members of that cost to fit before returning to Python."""
    return max(1, min(PAGE, int(LARGE_NS / nanoseconds)))


def _in_parts(table: Integers, costs: Floats, fit: Callable[[Integers], None]) -> None:
    """Run `fit` on threads, over parts of the table that cost about the same."""
    spent = costs.cumsum()
    if (count := part_count(len(table), float(spent[-1]))) == 1:
        fit(table)
    else:
        cuts = np.searchsorted(spent - costs / 2, spent[-1] * np.arange(1, count) / count)
        parts = [part for part in np.split(table, cuts) if len(part)]
        run_parts(lambda k: fit(parts[k]), len(parts))


def _fitter(job: Job, longest: int, t: int, compiled: bool) -> Callable[[Integers], None]:
    """Return a function that fits tables in turn, with entries of that many rows and targets."""
    method, source = job.method, job.source
    length = work_space(source, longest, method.memory)
    if compiled:
        length += method.fit_space(max(longest, 1), source.rows.X.d, t, method.setting)
    work, scratch = carve_work(source, longest, method.memory, job.finite, new_scratch(length))
    loop = partial(call_typed, method.loops[0]) if compiled else method.loops[0].py_func
    return lambda table: loop(source, job.rule, method.setting, table, job.results, work, scratch)


def _fit_entries(job: Job, table: Integers, compiled: bool) -> None:
    t = int(table[0, LAST] - table[0, FIRST])
    _fitter(job, int(lengths(table).max()), t, compiled)(table)


def _expand(job: Job, windows: Windows, target: int) -> None:
    """Fit one target's expanding windows in turn, so that each adds to the last."""
    fit = _fitter(job, int(np.diff(windows.groups.bounds).max()), 1, compiled=True)
    for page in pages(windows, _page_length(sum(job.method.nanoseconds))):
        fit(np.column_stack([page, np.tile([target, target + 1], (len(page), 1))]))


def _fit_page(job: Job, table: Integers, t: int, few: bool) -> None:
    """Fit entries of t targets each. If they are `few`, Python drives them.

    That spares a script of one call the loading of the loop. Brief ones get it from then on.
    """
    method, d = job.method, job.source.rows.X.d
    if method.longest < math.inf:
        table = table[lengths(table) <= method.longest]
    fixed, per_row = (cost * (1.0 + (t - 1) / d) for cost in method.nanoseconds)
    costs = fixed + per_row * lengths(table)
    limit = LARGE_NS * (5 if method.in_lanes else 1)
    if few:
        limit = _BRIEF_NS if next(_pages_of_few) else 0.0
    if (large := costs > limit).any():
        with borrowed():
            _fit_entries(job, table[large], compiled=False)
        table, costs = table[~large], costs[~large]
    if len(table):
        with one_blas_thread() if d > _NARROW else nullcontext():
            _in_parts(table, costs, lambda part: _fit_entries(job, part, compiled=True))


def _one_by_one(job: Job, together: bool) -> None:
    """Fit what is pending: a member's targets `together`, or each target's members in turn."""
    status = job.results.status
    t = status.shape[1]
    few = job.method.in_lanes and np.count_nonzero(status == PENDING) <= FEW_MEMBERS * t
    for page in pages(job.members, max(PAGE // t, 256)):
        table = np.empty((len(page) * (1 if together else t), LAST + 1), np.int64)
        if count := list_pending(page, status, together, table):
            _fit_page(job, table[:count], t if together else 1, few and count <= FEW_MEMBERS)


def _has_pending_run(status: Statuses) -> bool:
    """Tell whether any neighbouring targets could share a fit, which repays screening them all."""
    return bool(((status[:, 1:] == PENDING) & (status[:, :-1] == PENDING)).any())


def _slices(y: Table, d: int) -> Iterator[tuple[slice, Table]]:
    """Cut the targets into ranges that take little memory, and which the lanes keep whole."""
    step = MOST_TARGETS * math.ceil(max(4 * d, _SLICE_VALUES // (HEAD + d)) / MOST_TARGETS)
    if y.ndim == 1 or y.shape[1] <= step:
        return iter([(slice(None), y)])
    ranges = [slice(start, start + step) for start in range(0, y.shape[1], step)]
    tables = y.split(step) if isinstance(y, Columns) else (y[:, each] for each in ranges)
    return zip(ranges, tables, strict=True)


def _starts_finite(y: Table) -> bool:
    """Tell whether the first rows have no gap, which spares most data with gaps a failed fit."""
    return bool(call_typed(is_surely_finite, between(matrix_of(y), 0, min(len(y), _SAMPLED_ROWS))))


def fit_singly(method: Method, members: list[Given], rule: Rule, results: Results) -> bool:
    """Give a few members to the model itself, which screens no rows. Tell if it fitted all."""
    if not method.in_lanes or results.stats.size:
        return False
    model = fastreg.Ridge(method.setting.alpha, fit_intercept=method.setting.intercept)
    with suppress(ValueError):
        for m, (X, y, w) in enumerate(members):
            count, d = X.shape[0] if w is None else count_weighted(w), X.shape[1]
            if count < rule.min_rows or not _starts_finite(y):
                return False
            for targets, some in _slices(y, d):
                rank, coef = model.fit(X, some, w).rank_, results.coef[m, targets]
                coef[:, 0], coef[:, 1:] = model.intercept_, model.coef_
                results.n_rows[m, targets] = count
                results.status[m, targets] = Status.OK if rank == d else Status.RANK_DEFICIENT
        return True
    return False


def _suits_lanes(members: Members, d: int, t: int) -> bool:
    if isinstance(members, Windows):
        return d <= _WIDEST_WINDOWS or members.reach == 1
    if d > WIDEST_SPANS:
        return False
    if d * t < _MANY_SLOPES or d < _MANY_FEATURES:
        return True
    return not call_typed(is_surely_finite, matrix_of(members.given[1]))  # Gaps part the targets.


def run(method: Method, members: Members, rule: Rule, results: Results) -> None:
    """Fill the results of every member."""
    status, d = results.status, results.coef.shape[2] - 1
    windows = members if type(members) is Windows else None
    in_lanes = method.in_lanes and _suits_lanes(members, d, status.shape[1])
    if not members.size or (
        in_lanes and not fit_in_lanes(members, _task(method.setting, rule, 0), results)
    ):
        return
    source, finite = members.source, False
    if isinstance(members, Spans) and source.rows.X.order:
        finite = call_typed(is_surely_finite, matrix_of(members.given[0]))
    job = Job(method, source, members, rule, results, finite)
    if in_lanes:
        fit_precisely(members, _task(method.setting, rule, 0), results)
    elif method.resumes and windows and windows.reach == 1 and job.source.half_life == math.inf:
        for_each(list(range(status.shape[1])), lambda k: _expand(job, windows, k))
    for together in (True, False) if method.in_lanes and _has_pending_run(status) else (False,):
        for k in range(len(method.loops)):
            if status.min() == PENDING:
                later = method._replace(loops=method.loops[k:], longest=math.inf) if k else method
                _one_by_one(job._replace(method=later) if k else job, together)
