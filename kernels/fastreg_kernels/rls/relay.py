"""Streams on several threads: a thread for each target, or else for each span of the columns.

A column's rotations wait only on the earlier columns of its row, and on its own earlier rows. So
each thread runs a *leg*: it learns one span, on its own copy of the state, a block of rows behind
the leg before it. The arithmetic is that of one thread, and so are the bits.
"""

import bisect
import functools
import math
from typing import NamedTuple

import numpy as np

from fastreg_kernels.crew import borrowed, shared
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.matrix import Rows, columns_between, rows_between
from fastreg_kernels.rls.baton import baton_length, paced
from fastreg_kernels.rls.state import HEAD, VECTORS, column_at, state_space, vector_at
from fastreg_kernels.rls.stream import (
    Record,
    row_nanoseconds,
    rows_at_once,
    run,
    run_space,
    run_span,
    span_space,
)
from fastreg_kernels.scratch import LINE, Floats, Integers, carve, copy, new_scratch, space
from fastreg_kernels.simd import LANES, load, store
from fastreg_kernels.threads import run_parts, thread_count

# Legs repay their copies of the state from so many columns, rows and nanoseconds on, if few.
_FEWEST_COLUMNS, _FEWEST_ROWS, _LEAST_NANOSECONDS, _MOST_LEGS = max(8, 2 * LANES), 64, 1e6, 4
# After each block the legs wait for each other, for about this long.
_WAIT_NANOSECONDS = 2500.0
# A block's batons stay in cache.
_BATON_VALUES = 1 << 15
# A lap starts and ends with idle legs, but is learnt again on one thread up to a failure.
_LAP_BLOCKS = 64


class Team(NamedTuple):
    cuts: Integers
    """Leg k has the columns from cuts[k] to cuts[k + 1]."""
    states: Floats
    batons: Floats
    """(legs, rows of a block, ·), for the blocks that are under way."""
    scratches: Floats
    failed: Floats
    """Zero, or a number of a lap's rows among which a leg has failed."""


def new_team(n: int, d: int, legs: int) -> Team:
    """Return the arrays for n rows, in legs that take about as long as each other."""
    costs = np.linspace(row_nanoseconds(0), row_nanoseconds(d), legs + 1)[1:-1]
    middles = range(LANES // 2, d, LANES)
    cuts = [0, *(LANES * bisect.bisect(middles, cost, key=row_nanoseconds) for cost in costs), d]
    length = space(baton_length(cuts[-2]))
    best = math.sqrt(n * _WAIT_NANOSECONDS / row_nanoseconds(d))
    height = math.ceil(min(best, _BATON_VALUES / length))
    shapes = (legs, state_space(d)), (legs, height, length), (legs, span_space(height, d)), (1,)
    arrays = (carve(new_scratch(math.prod(shape)), shape)[0] for shape in shapes)
    return Team(np.array(cuts, np.int64), *arrays)


@jitable
def _run_leg(leg: int, seat: int, step: int, rows: Rows, record: Record, team: Team) -> None:
    (legs, height, _), block = team.batons.shape, step - leg
    start, stop = block * height, min((block + 1) * height, rows.X.n)
    if 0 <= start < stop:
        some, batons = rows_between(rows, start, stop), team.batons[block % legs]
        part = Record(record.outputs[start : stop if leg == legs - 1 else start], record.coef)
        span = paced(team.cuts[leg], team.cuts[leg + 1], batons)
        if not run_span(team.states[leg], some, part, span, batons, team.scratches[leg]):
            team.failed[0] = min((step + 1) * height, rows.X.n)


_run_legs = shared(_run_leg)


@inline
def _copy_columns(state: Floats, source: Floats, d: int, first: int, stop: int) -> None:
    for j in range(first, stop, LANES):
        for at in range(vector_at(0, d) + j, vector_at(VECTORS, d), space(d)):
            store(state, at, load(source, at))
        for at in range(column_at(j, d), column_at(j, d) + LINE * (j + LANES), LINE):
            store(state, at, load(source, at))


@kernel
def run_lap(state: Floats, rows: Rows, record: Record, team: Team) -> bool:
    """Learn all the rows in legs, without coefficients, or leave the state and return False."""
    legs, height, _ = team.batons.shape
    team.failed[0] = 0.0
    for leg in range(legs):
        copy(team.states[leg], state)
    for step in range((rows.X.n + height - 1) // height + legs - 1):
        _run_legs(legs, legs, step, rows, record, team)
        if team.failed[0]:
            return False
    copy(state[:HEAD], team.states[0][:HEAD])
    for leg in range(legs):
        _copy_columns(state, team.states[leg], rows.X.d, team.cuts[leg], team.cuts[leg + 1])
    return True


def _count_legs(n: int, d: int, record: Record) -> int:
    brief = n < _FEWEST_ROWS or n * row_nanoseconds(d) < _LEAST_NANOSECONDS
    if brief or d < _FEWEST_COLUMNS or record.coef.size:
        return 1
    return min(thread_count(), _MOST_LEGS, max(2, d // _FEWEST_COLUMNS))


def _part_of(rows: Rows, record: Record, start: int, stop: int, k: int) -> tuple[Rows, Record]:
    X, y, w = rows_between(rows, start, stop)
    part = Record(record.outputs[k, start:stop], record.coef[k, start:stop])
    return Rows(X, columns_between(y, k, k + 1), w), part


def run_targets(states: list[Floats], rows: Rows, record: Record) -> int:
    """Like `run`, from Python, with a state for each target and targets first in the record."""
    n, d = rows.X.n, rows.X.d
    step, learnt = rows_at_once(d), [0] * len(states)
    legs = _count_legs(min(n, step), d, record) if len(states) == 1 else 1
    if team := legs > 1 and new_team(n, d, legs):
        step = min(step, _LAP_BLOCKS * team.batons.shape[1])

    def task(start: int, stop: int, k: int) -> None:
        scratch = new_scratch(run_space(n, d))
        learnt[k] += run(states[k], *_part_of(rows, record, start, stop, k), scratch)

    stop = alone = 0
    while min(learnt) == stop < n:
        start, stop = stop, min(n, stop + step)
        if team:
            with borrowed():
                if run_lap(states[0], *_part_of(rows, record, start, stop, 0), team):
                    learnt[0], alone = stop, 0
                    continue
            alone = max(2 * alone, int(team.failed[0]))  # Failures may come in every block.
            stop = min(stop, start + alone)
        run_parts(functools.partial(task, start, stop), len(states))
    return min(learnt)
