"""The loops over lanes, cut into parts by size and shared with a borrowed crew."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import typeof
from numba.core import types

from fastreg_kernels.crew import shared
from fastreg_kernels.jit import entry, inline, jitable, kernel, made_for
from fastreg_kernels.many.lanes import TASK, Task
from fastreg_kernels.many.members import (
    RESULTS,
    SLOT,
    START,
    STOP,
    Results,
    Source,
    Statuses,
    has_status,
)
from fastreg_kernels.many.precise import fit_precisely
from fastreg_kernels.many.precise_spans import fit_spans_precisely
from fastreg_kernels.many.rolling import fit_windows
from fastreg_kernels.many.spans import Spans, fit_spans
from fastreg_kernels.many.strands import fit_strands
from fastreg_kernels.many.updates import fit_updates
from fastreg_kernels.many.windows import Series, list_windows
from fastreg_kernels.matrix import Rows, absent, columns_between, take_rows
from fastreg_kernels.scratch import (
    LINE,
    Floats,
    Integers,
    carve,
    carve_integers,
    fill,
    misalignment,
)
from fastreg_kernels.simd import LANES
from fastreg_kernels.unboxing import ANY_ROWS

TABLE_ROWS = 512
"""Windows are listed this many at a time."""


class Round(NamedTuple):
    """The parts from `first` to `last`, exclusive, of `parts` in all, on so many seats."""

    first: int
    last: int
    parts: int
    seats: int


@inline
def _for_seats(scratch: Floats, seats: int) -> tuple[Floats, Floats]:
    scratch = scratch[misalignment(scratch) :]
    return carve(scratch, (seats, len(scratch) // seats // LINE * LINE))


@inline
def _what_is_left(results: Results, wanted: int) -> tuple[bool, bool]:
    status, signs, found = results.status.flat, np.int8(0), False
    for k in range(results.status.size):
        signs, found = signs | status[k], found | (status[k] == np.int8(wanted))
    return bool(signs < 0), found


@inline
def _first_member(spans: Spans, size: int, k: int, parts: int) -> int:
    """Return where part k starts, if all are to cost about the same."""
    low = high = size * k // parts
    if len(spans.bounds):
        low, high = 0, size
        goal = (spans.bounds[size] + size * spans.set_up) * k // parts
        while low < high:
            middle = (low + high) // 2
            before = spans.bounds[middle] + middle * spans.set_up < goal
            low, high = (middle + 1, high) if before else (low, middle)
    return low // LANES * LANES if k < parts and size > 4 * LANES * parts else low


@jitable
def _some_spans(
    k: int,
    seat: int,
    work: tuple[Source, Task, Spans, Round],
    alone: bool | None,
    along: bool | None,
    precisely: bool | None,
    results: Results,
    scratches: Floats,
) -> None:
    source, task, spans, job = work
    size, part = len(results.status), job.first + k
    first = _first_member(spans, size, part, job.parts)
    last = _first_member(spans, size, part + 1, job.parts)
    if first == last:
        return
    if precisely is None:
        fit_spans(source, task, spans, (first, last), alone, along, results, scratches[seat])
    else:
        fit_spans_precisely(source, task, spans, (first, last), results, scratches[seat])


_share_spans = shared(_some_spans)


@kernel
def _span_round(
    given: Rows,
    layout: tuple[tuple[int, int, int], Integers, Integers],
    task: Task,
    choice: tuple[int, int, int, int, int],
    alone: bool | None,
    along: bool | None,
    precisely: bool | None,
    results: Results,
    parts: tuple[int, int, int, int],
    scratch: Floats,
) -> tuple[bool, bool]:
    (X, y, w), (steps, bounds, order), job = given, layout, Round(*parts)
    t, wanted, longest, set_up, together = choice
    rows = Rows(X, columns_between(y, task.first_target, task.first_target + t), w)
    source = Source(take_rows(rows, order) if len(order) else rows, steps, absent(X.n), math.inf)
    spans = Spans(bounds, wanted, longest, set_up, together)
    scratches = _for_seats(scratch, job.seats)[0]
    work = source, task, spans, job
    _share_spans(job.last - job.first, job.seats, work, alone, along, precisely, results, scratches)
    return _what_is_left(results, wanted)


_FOUR, _LIST = types.UniTuple(types.int64, 4), types.int64[::1]
_LAYOUT = types.Tuple((types.UniTuple(types.int64, 3), _LIST, _LIST))
_HEAD = ANY_ROWS, _LAYOUT, TASK, types.UniTuple(types.int64, 5)
_TAIL = (RESULTS, _FOUR, types.float64[::1])
BESIDE, ALONE, ALONG = (None, None, None), (True, None, None), (None, True, None)
PRECISELY = None, None, True
span_rounds = {
    route: entry(_span_round, *_HEAD, *map(typeof, route), *_TAIL)
    for route in (BESIDE, ALONE, ALONG, PRECISELY)
}
"""Entries for ``(given, layout, task, (t, *Spans[1:]), *route, results, round, scratch)``.

The layout is (steps, bounds, order), where an empty order is that in which the rows are stored.
Scratch that is not aligned has `LINE` values to spare. They return whether any member is left,
and whether any still has the wanted status.
"""


_Work = tuple[Source, Task, Series, Any]
"""The last is the plan of the loop."""


class Page(NamedTuple):
    """Of `size` windows in all, each part fits up to `length`, from its window `offset` on."""

    size: int
    offset: int
    length: int
    wanted: int
    """Windows are left out unless some target has this status."""


@jitable
def _keep_wanted(table: Integers, status: Statuses, targets: tuple[int, int], wanted: int) -> int:
    count = 0
    for m in range(len(table)):
        for part in (START, STOP, SLOT):
            table[count, part] = table[m, part]
        count += has_status(status, table[m, SLOT], targets, wanted)
    return count


def _window_rounds(fit: Callable[..., None]) -> Callable[..., None]:
    """Return a kernel that runs a page of each part of a round, through one like `fit_windows`.

    Each seat's scratch is a table, and then what `fit` takes.
    """

    @shared
    @jitable
    @made_for(fit)
    def share(
        k: int, seat: int, work: _Work, job: Round, page: Page, results: Results, scratches: Floats
    ) -> None:
        (source, task, series, plan), part = work, job.first + k
        # Where there is scratch for each part, it can carry on in the next round.
        scratch = scratches[k if job.last - job.first <= job.seats else seat]
        if not page.offset:
            fill(scratch, 0.0)
        table, scratch = carve_integers(scratch, (TABLE_ROWS, 3))
        targets = task.first_target, task.first_target + source.rows.y.d
        start = page.size * part // job.parts + page.offset
        stop = min(start + page.length, page.size * (part + 1) // job.parts)
        for first in range(start, stop, TABLE_ROWS):
            listed = table[: stop - first]
            list_windows(source, series, first, listed)
            count = _keep_wanted(listed, results.status, targets, page.wanted)
            fit(source, task, plan, listed[:count], results, scratch)

    @kernel
    @made_for(fit)
    def run(work: _Work, job: Round, page: Page, results: Results, scratch: Floats) -> None:
        scratches = _for_seats(scratch, job.seats)[0]
        share(job.last - job.first, job.seats, work, job, page, results, scratches)

    return run


window_round = _window_rounds(fit_windows)
update_round = _window_rounds(fit_updates)
precise_round = _window_rounds(fit_precisely)


@jitable
def _some_strands(
    k: int, seat: int, work: _Work, job: Round, results: Results, scratches: Floats
) -> None:
    (source, task, series, width), part = work, job.first + k
    n, unit = source.rows.X.n, LANES * width
    units = (n + unit - 1) // unit
    pivots = units * part // job.parts * unit, min(units * (part + 1) // job.parts * unit, n)
    fill(scratches[seat], 0.0)
    fit_strands(source, task, (series.bounds, width), pivots, results, scratches[seat])


_share_strands = shared(_some_strands)


@kernel
def strand_round(work: _Work, results: Results, job: Round, scratch: Floats) -> None:
    """Run the parts of a round. The plan is the windows' width."""
    scratches = _for_seats(scratch, job.seats)[0]
    _share_strands(job.last - job.first, job.seats, work, job, results, scratches)
