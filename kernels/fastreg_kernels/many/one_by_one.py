"""The loop that fits members one at a time, by a method's own driver.

Its table has two more columns: each entry is for the targets from `FIRST` to `LAST`, exclusive.
Of those, it fits the ones that are `PENDING`. An entry for several targets fits together those that
have all of their rows, and leaves the others for an entry of their own.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fastreg_kernels.jit import inline, jitable, kernel, made_for
from fastreg_kernels.many.members import (
    PENDING,
    SLOT,
    START,
    STOP,
    Results,
    Rule,
    Source,
    Statuses,
    has_status,
    leave_blank,
    member_rows,
)
from fastreg_kernels.many.screening import (
    FLAWS,
    INFINITE,
    MISSING,
    WEIGHTS,
    block_shape,
    is_surely_finite,
    read_rows,
    screen,
)
from fastreg_kernels.many.statistics import assess, assess_space
from fastreg_kernels.many.windows import fade
from fastreg_kernels.matrix import Rows, between, columns_between, matrix, take_rows
from fastreg_kernels.reading import BLOCK, stored_row
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, fill, space
from fastreg_kernels.simd import LANES, bits, first_lanes, load, select, splat, total
from fastreg_kernels.status import Status

FIRST, LAST = 3, 4

# The places in a work's `tally`: of the rows that were last screened, and last fitted.
_SCREENED, _KEPT, _COUNT, _INFINITE, _FITTED, _TALLIES = 0, 3, 4, 5, 6, 9


class Member(NamedTuple):
    """What a method's `fit(member, setting, scratch)` gets.

    That returns the value of a status, or `PENDING` to leave the member to a later loop.
    """

    rows: Rows
    """Without the missing ones. All are finite, and they are stored in rising order."""
    n_rows: int
    """Those of positive weight."""
    coef: Floats
    """(t, 1 + d), to fill."""
    stats: Floats
    """(t, ·), to fill by a fit that assesses itself."""
    memory: Floats
    """As the last fit left it, or zeros."""
    overlaps: bool
    """Whether the last fit was of an earlier window with rows in common, for the same target."""
    extends: bool
    """Whether all rows of that window are the first of this one, with the same weights."""


class Work(NamedTuple):
    kept: Integers
    """The stored rows that are not missing, if any are."""
    weights: Floats
    """Their weights, under decay."""
    gaps: Floats
    """For each target, 0 if it is finite in all of them."""
    block: Floats
    memory: Floats
    tally: Integers
    finite: bool
    """Whether X is known to be finite in every member."""


def carve_work(
    source: Source, longest: int, memory: int, finite: bool, scratch: Floats
) -> tuple[Work, Floats]:
    kept, scratch = carve_integers(scratch, (longest,))
    weights, scratch = carve(scratch, (longest if source.half_life < math.inf else 0,))
    gaps, scratch = carve(scratch, (source.rows.y.d,))
    block, scratch = carve(scratch, block_shape(source.rows))
    carried, scratch = carve(scratch, (memory,))
    tally, scratch = carve_integers(scratch, (_TALLIES,))
    carried[:], tally[:] = 0.0, -1
    return Work(kept, weights, gaps, block, carried, tally, finite), scratch


def work_space(source: Source, longest: int, memory: int) -> int:
    lists = space(longest) * (2 if source.half_life < math.inf else 1)
    rest = space(source.rows.y.d) + math.prod(block_shape(source.rows)) + space(memory)
    return lists + rest + space(_TALLIES) + assess_space(source.rows.X.d, source.rows.y.d)


@kernel
def list_pending(page: Integers, status: Statuses, together: bool, table: Integers) -> int:
    """List the entries of a page's pending members, and return how many there are."""
    t, count = status.shape[1], 0
    for first in range(0, t, t if together else 1):
        last = t if together else first + 1
        for m in range(len(page)):
            if has_status(status, page[m, SLOT], (first, last), PENDING):
                for part in (START, STOP, SLOT):
                    table[count, part] = page[m, part]
                table[count, FIRST], table[count, LAST], count = first, last, count + 1
    return count


@jitable
def _relate(
    source: Source, last: Integers, start: int, stop: int, target: int
) -> tuple[bool, bool]:
    """Tell whether a member overlaps and extends the `last`, which it then replaces there."""
    overlaps = source.steps == (0, 0, 0) and start < last[STOP] and target == last[2]
    extends = overlaps and start == last[START] and source.half_life == math.inf
    last[START], last[STOP], last[2] = start, stop, target
    return overlaps, extends


@inline
def _tally_block(block: Floats, length: int, gaps: Floats) -> tuple[int, bool, bool]:
    """Return the screened rows of positive weight, and whether any is missing, or infinite."""
    last, count = len(block), splat(0.0)
    missing = infinite = first_lanes(0)
    for i in range(0, length, LANES):
        flaws = load(block, (last + FLAWS, i))
        count = select(load(block, (last + WEIGHTS, i)) > 0.0, count + 1.0, count)
        missing, infinite = missing | (flaws == MISSING), infinite | (flaws == INFINITE)
    for k in range(len(gaps)):
        poison = splat(0.0)
        for i in range(0, length, LANES):
            y = load(block, (last + WEIGHTS - len(gaps) + k, i))
            poison += select(load(block, (last + FLAWS, i)) == MISSING, 0.0, 0.0 * y)
        gaps[k] += total(poison)
    return int(total(count)), bits(missing) != 0, bits(infinite) != 0


@kernel
def _keep_rows(source: Source, rows: Rows, start: int, target: int, work: Work) -> None:
    """List and tally the rows that are not missing, of a member whose first row is `start`."""
    n, t, tally = rows.X.n, rows.y.d, work.tally
    done = tally[_SCREENED + STOP] - start
    kept, count, infinite = tally[_KEPT], tally[_COUNT], tally[_INFINITE]
    if not _relate(source, tally[_SCREENED:], start, start + n, target)[1]:
        done = kept = count = infinite = 0
        fill(work.gaps[:t], 0.0)
    d = 0 if work.finite or is_surely_finite(between(rows.X, done, n)) else rows.X.d
    if is_surely_finite(between(rows.y, done, n)):
        t = 1  # One stands for them all.
        if kept == done and not (d or rows.w.d or len(work.weights)):
            done, kept, count = n, n, count + n - done
    doubtful = Rows(columns_between(rows.X, 0, d), columns_between(rows.y, 0, t), rows.w)
    block = work.block[: d + t + 2]
    for first in range(done, n, BLOCK):
        length = min(BLOCK, n - first)
        read_rows(doubtful, first, length, block)
        screen(block, d, length)
        positive, missing, wild = _tally_block(block, length, work.gaps[: t if t > 1 else 0])
        count, infinite = count + positive, infinite | wild
        if kept == first and not (missing or len(work.weights)):
            kept += length
            continue
        for i in range(length):
            if block[FLAWS, i] == MISSING:
                # The list is not needed, and its memory not touched, until a row is missing.
                for k in range(kept if kept == first + i else 0):
                    work.kept[k] = stored_row(rows.X, k)
                continue
            if kept < first + i:
                work.kept[kept] = stored_row(rows.X, first + i)
            if len(work.weights):
                left = fade(source.times, source.half_life, start + first + i, start + n - 1)
                work.weights[kept] = block[WEIGHTS, i] * left
            kept += 1
    tally[_KEPT], tally[_COUNT], tally[_INFINITE] = kept, count, infinite


@jitable
def _kept_rows(rows: Rows, work: Work) -> Rows:
    kept = work.tally[_KEPT]
    X, y, w = rows if kept == rows.X.n else take_rows(rows, work.kept[:kept])
    return Rows(X, y, matrix(work.weights[:kept]) if len(work.weights) else w)


@jitable
def _with_targets(rows: Rows, first: int, last: int) -> Rows:
    return Rows(rows.X, columns_between(rows.y, first, last), rows.w)


@jitable
def _next_targets(status: Any, gaps: Floats, first: int, k: int, last: int) -> tuple[int, int]:
    """Return the next run of pending targets without gaps, from target k on."""
    while k < last and not (status[k] == PENDING and gaps[k - first] == 0.0):
        k += 1
    end = k
    while end < last and status[end] == PENDING and gaps[end - first] == 0.0:
        end += 1
    return k, end


@kernel
def _record(status: int, count: int, slot: int, targets: tuple[int, int], results: Results) -> None:
    """Conclude the fit of a range of targets, to so many rows."""
    if status == Status.NON_FINITE.value and targets[1] - targets[0] > 1:
        return  # One target may have overflowed, and must not take the others with it.
    for k in range(*targets):
        results.status[slot, k], results.n_rows[slot, k] = status, count
        if not has_answer(status) and status != PENDING:
            leave_blank(results, slot, k)


@inline
def has_answer(status: int) -> bool:
    failed = status == Status.NON_FINITE.value or status == Status.TOO_FEW_ROWS.value
    return not failed and status != PENDING


def member_loop(fit: Callable[[Member, Any, Floats], int], assesses: bool = False) -> Any:
    """Return the loop for a jitable `fit`, as a kernel. Its `py_func` runs the driver in Python.

    The loop finds the statistics, unless `fit` itself `assesses` its answers.
    """

    @kernel
    @made_for(fit)
    def loop(
        source: Source,
        rule: Rule,
        setting: Any,
        table: Integers,
        results: Results,
        work: Work,
        scratch: Floats,
    ) -> None:
        for m in range(len(table)):
            start, stop, slot = table[m, START], table[m, STOP], table[m, SLOT]
            first, last = table[m, FIRST], table[m, LAST]
            rows = _with_targets(member_rows(source, start, stop, slot), first, last)
            _keep_rows(source, rows, start, first, work)
            rows, count = _kept_rows(rows, work), work.tally[_COUNT]
            too_few = count < rule.min_rows or stop - start < rule.min_span
            k, end = _next_targets(results.status[slot], work.gaps, first, first, last)
            while k < last:
                shared = _with_targets(rows, k - first, end - first)
                coef, stats = results.coef[slot][k:end], results.stats[slot][k:end]
                if too_few or work.tally[_INFINITE]:
                    status = Status.TOO_FEW_ROWS.value if too_few else Status.NON_FINITE.value
                else:
                    overlaps, extends = _relate(source, work.tally[_FITTED:], start, stop, k)
                    member = Member(shared, count, coef, stats, work.memory, overlaps, extends)
                    status = fit(member, setting, scratch)
                    if not assesses and stats.shape[1] and has_answer(status):
                        assess(shared, coef, stats, scratch)
                _record(status, count, slot, (k, end), results)
                k, end = _next_targets(results.status[slot], work.gaps, first, end, last)

    return loop
