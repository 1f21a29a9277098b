"""Windows that float64 sums cannot solve, from sums in double-double.

Their noise is so far below the data's that collinear columns, slopes near zero and residuals near
zero need no pass over each window's rows. A *state* is the upper triangle of Σ w zzᵀ with
z = [1 x y] − origin, for one target: its high parts, and then its low parts.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg_kernels.compensated import Pair, add_product, load_pair, store_pair, times, two_sum
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.many.estimate import carve_notes, notes_shape
from fastreg_kernels.many.lanes import Task
from fastreg_kernels.many.members import START, STOP, Results, Source
from fastreg_kernels.many.precise_lanes import ORIGIN, half, solve_precisely, system_shape
from fastreg_kernels.many.screening import FLAWS, TINY, WEIGHTS, block_shape, read_rows, screen
from fastreg_kernels.many.shelves import NEW, OLD, Shelves, carve_shelves, place_of, shelves_space
from fastreg_kernels.many.sums import put
from fastreg_kernels.many.windows import fade
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import EPSILON
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scales import SMALLEST
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, copy, fill, space
from fastreg_kernels.simd import LANES, keep_rolled, lane, load, splat, store

_PIVOT, _ADDED = range(2)
# The states of the windows that are taken at once may fill this many values, or be this many.
_FRONT_VALUES, _FEW_FRONTS = 1 << 17, 4
# Stands for squares that underflow: not zero, and below the rounding of any sum that is in range.
_TRACE = SMALLEST * EPSILON**2


class Plan(NamedTuple):
    fronts: int
    origin: Floats
    """Of [x y]. Subtracting it is exact."""


class _Work(NamedTuple):
    cursor: Integers
    back: Floats
    """The state of the rows from the pivot to the last that was added."""
    fronts: Floats
    """For each window, that of its rows before the pivot."""
    z: Floats
    origin: Floats
    shelves: Shelves


@inline
def _state_shape(d: int) -> tuple[int, int, int]:
    return 2, d + 2, space(d + 2)


@kernel
def _find_origin(rows: Rows, block: Floats, origin: Floats) -> None:
    """Fill in the first value of each column that stays within a factor of two of it, or else 0."""
    fill(origin, math.nan)
    for start in range(0, rows.X.n, BLOCK):
        count, left = min(BLOCK, rows.X.n - start), False
        read_rows(rows, start, count, block)
        screen(block, rows.X.d, count)
        for j in range(len(origin)):
            first = origin[j]
            for i in range(count if first != 0.0 else 0):
                if block[WEIGHTS, i] > 0.0 and block[FLAWS, i] <= TINY:
                    first = block[j, i] if math.isnan(first) else first
                    first = first if 0.5 < block[j, i] / first < 2.0 else 0.0
            origin[j], left = first, left or first != 0.0
        if not left:
            return


def plan_precisely(rows: Rows, intercept: bool, reach: int) -> Plan:
    """Plan windows that hold up to `reach` rows when they slide."""
    most = max(_FEW_FRONTS, _FRONT_VALUES // math.prod(_state_shape(rows.X.d)))
    origin = np.zeros(rows.X.d + 1)
    if intercept:
        _find_origin(rows, np.empty(block_shape(rows)), origin)
    return Plan(min(reach, most), np.nan_to_num(origin))


def precise_space(rows: Rows, fronts: int) -> int:
    d = rows.X.d
    shapes = notes_shape(d, 1), system_shape(d), (2,), (space(d + 2) + 1,)
    states = (fronts + 1) * math.prod(_state_shape(d))
    return sum(space(math.prod(shape)) for shape in shapes) + states + shelves_space(rows)


@inline
def _left(source: Source, then: int, now: int) -> float:
    return fade(source.times, source.half_life, then, now) if source.half_life < math.inf else 1.0


@inline
def _load(state: Floats, i: int, j: int) -> Pair:
    keep_rolled()
    return load_pair(state, i, j)


@jitable
def _add_row(source: Source, work: _Work, at: tuple[int, int], fades: Pair, state: Floats) -> None:
    """Add the row at (`OLD` or `NEW`, number). `fades` scale the state's weights and its own."""
    place, z, zero = place_of(source.rows, work.shelves, at[0], at[1]), work.z, splat(0.0)
    weight, size = work.shelves.block[WEIGHTS, place] * fades[1], state.shape[1]
    for j in range(0, size - 1, LANES):
        left = size - 1 - j
        store(z, j + 1, load(work.shelves.rows, (place, j), left) - load(work.origin, j, left))
    for j in range(0, size, LANES):
        scaled = times((load(z, j), zero), (splat(weight), zero))
        for i in range(min(j + LANES, size)):
            entry = _load(state, i, j)
            if fades[0] != 1.0:
                entry = times(entry, (splat(fades[0]), zero))
            store_pair(state, i, j, two_sum(*add_product(*entry, splat(z[i]), *scaled)))
    for j in range(size if work.shelves.block[FLAWS, place] == TINY else 0):
        state[0, j, j] = max(state[0, j, j], _TRACE if z[j] else 0.0)


@inline
def _sum_fronts(source: Source, table: Integers, work: _Work) -> int:
    """Sum the fronts of the next windows that have a row in common, and return their count."""
    size, (start, stop) = 1, (table[0, START], table[0, STOP])
    while size < min(len(table), len(work.fronts)) and table[size, START] < stop:
        size += 1
    i, pivot = table[size - 1, START], work.cursor[_PIVOT]
    if i > pivot:
        # A distant pivot lengthens the sums of fronts, and a near one renews the back more often.
        pivot = min(i + int(math.sqrt(2.0 * (i - start) * (stop - start))), stop - 1)
        work.cursor[_PIVOT] = work.cursor[_ADDED] = pivot
        fill(work.back, 0.0)
    fill(work.fronts[size - 1], 0.0)
    for m in range(size - 1, -1, -1):
        if m < size - 1:
            copy(work.fronts[m], work.fronts[m + 1])
        for i in range(table[m, START], table[m + 1, START] if m < size - 1 else pivot):
            _add_row(source, work, (OLD, i), (1.0, _left(source, i, pivot)), work.fronts[m])
    return size


@inline
def _sum_window(source: Source, work: _Work, front: Floats, stop: int, A: Floats, m: int) -> None:
    """Put the state of the window with that front and stop in lane m of a system."""
    cursor, back, size = work.cursor, work.back, front.shape[1]
    for i in range(cursor[_ADDED], stop):
        _add_row(source, work, (NEW, i), (_left(source, max(i - 1, cursor[_PIVOT]), i), 1.0), back)
    cursor[_ADDED], left = stop, splat(_left(source, cursor[_PIVOT], stop - 1))
    for j in range(0, size, LANES):
        for i in range(min(j + LANES, size)):
            high, low = two_sum(*add_product(*_load(back, i, j), left, *_load(front, i, j)))
            highs, lows = A[i, j * LANES + m :], A[i, (half(A) + j) * LANES + m :]
            for k in range(LANES):
                highs[k * LANES], lows[k * LANES] = lane(high, k), lane(low, k)


@kernel
def fit_precisely(
    source: Source, task: Task, plan: Plan, table: Integers, results: Results, scratch: Floats
) -> None:
    """Like `fit_windows`, for one target and windows that are `DOUBTFUL`."""
    rows, d = source.rows, source.rows.X.d
    notes, scratch = carve_notes(rows, scratch)
    A, scratch = carve(scratch, system_shape(d))
    cursor, scratch = carve_integers(scratch, (2,))
    z, scratch = carve(scratch, (space(d + 2) + 1,))
    states, scratch = carve(scratch, (plan.fronts + 1, *_state_shape(d)))
    work = _Work(cursor, states[0], states[1:], z, plan.origin, carve_shelves(rows, scratch)[0])
    for j in range(d + 1):
        put(notes, ORIGIN, 1 + j, splat(plan.origin[j]))
    z[0], first, size = 1.0, 0, 0
    for m in range(len(table)):
        if m == first + size:
            first, size = m, _sum_fronts(source, table[m:], work)
        _sum_window(source, work, work.fronts[m - first], table[m, STOP], A, m % LANES)
        if m % LANES == LANES - 1 or m == len(table) - 1:
            solve_precisely(A, 0.0, notes, task, table[m - m % LANES : m + 1], results)
