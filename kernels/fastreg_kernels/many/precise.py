"""Windows that float64 sums cannot solve, from sums in double-double.

Their noise is so far below the data's that nearly collinear columns, slopes near zero and
residuals near zero need no pass over each window's rows. A *state* is the upper triangle of
Σ w zzᵀ with z = [1 x y], for one target: its high parts, and then its low parts.
"""

import math
from typing import NamedTuple

from fastreg_kernels.compensated import add_product, two_sum
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.least_squares.problem import PROMISE
from fastreg_kernels.many.estimate import (
    DIAGONAL,
    OUTPUT,
    ROUNDING,
    SHIFTED,
    SOLVING_ROUNDINGS,
    STATS_PROMISE,
    SURE_SIGNAL,
    carve_notes,
    notes_shape,
    write_output,
)
from fastreg_kernels.many.lanes import Task
from fastreg_kernels.many.members import (
    R2,
    RMSE,
    SLOT,
    START,
    STD_ERR,
    STOP,
    Results,
    Source,
)
from fastreg_kernels.many.screening import WEIGHTS
from fastreg_kernels.many.shelves import NEW, OLD, Shelves, carve_shelves, place_of, shelves_space
from fastreg_kernels.many.sums import get, put
from fastreg_kernels.many.windows import fade
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import EPSILON
from fastreg_kernels.scales import LARGEST, SMALLEST
from fastreg_kernels.scratch import (
    Floats,
    Integers,
    carve,
    carve_integers,
    copy,
    fill,
    padded,
    space,
)
from fastreg_kernels.simd import (
    LANES,
    Vector,
    bits,
    first_lanes,
    fma,
    load,
    select,
    splat,
    sqrt,
    store,
)
from fastreg_kernels.status import Status

Pair = tuple[Vector, Vector]

_PIVOT, _ADDED = range(2)
# The states of the windows that are taken at once may fill this many values.
_FRONT_VALUES = 1 << 17


class _Work(NamedTuple):
    cursor: Integers
    back: Floats
    """The state of the rows from the pivot to the last that was added."""
    fronts: Floats
    """For each window, that of its rows before the pivot."""
    z: Floats
    shelves: Shelves


@inline
def _state_shape(d: int) -> tuple[int, int, int]:
    return 2, d + 2, padded(d + 2)


def plan_fronts(d: int, reach: int) -> int:
    """Return how many windows to take at once, if they hold up to `reach` rows when they slide."""
    return LANES * max(1, min(reach, _FRONT_VALUES // math.prod(_state_shape(d))) // LANES)


def precise_space(rows: Rows, fronts: int) -> int:
    d = rows.X.d
    shapes = notes_shape(d, 1), (2, d + 2, (d + 2) * LANES), (2,), (padded(d + 2),)
    states = (fronts + 1) * space(math.prod(_state_shape(d)))
    return sum(space(math.prod(shape)) for shape in shapes) + states + shelves_space(rows)


@inline
def _plus_product(c: Pair, a: Pair, b: Pair) -> Pair:
    high, low = add_product(c[0], fma(a[1], b[0], c[1]), a[0], b[0], b[1])
    return two_sum(high, low)


@inline
def _left(source: Source, then: int, now: int) -> float:
    return fade(source.times, source.half_life, then, now) if source.half_life < math.inf else 1.0


@jitable
def _add_row(source: Source, work: _Work, at: tuple[int, int], fades: Pair, state: Floats) -> None:
    """Add the row at (`OLD` or `NEW`, number). `fades` scale the state's weights and its own."""
    place, z, zero = place_of(source.rows, work.shelves, at[0], at[1]), work.z, splat(0.0)
    weight, size = work.shelves.block[WEIGHTS, place] * fades[1], state.shape[1]
    for j in range(1, size):
        z[j] = work.shelves.rows[place, j - 1]
    for i in range(size):
        scaled = splat(weight * z[i]), splat(fma(weight, z[i], -(weight * z[i])))
        for j in range(i // LANES * LANES, size, LANES):
            entry = load(state, (0, i, j)), load(state, (1, i, j))
            if fades[0] != 1.0:
                entry = _plus_product((zero, zero), (splat(fades[0]), zero), entry)
            entry = _plus_product(entry, (load(z, j), zero), scaled)
            store(state, (0, i, j), entry[0])
            store(state, (1, i, j), entry[1])


@inline
def _get(A: Floats, i: int, j: int) -> Pair:
    return get(A[0], min(i, j), max(i, j)), get(A[1], min(i, j), max(i, j))


@inline
def _put(A: Floats, i: int, j: int, value: Pair) -> None:
    put(A[0], min(i, j), max(i, j), value[0])
    put(A[1], min(i, j), max(i, j), value[1])


@jitable
def _sweep(A: Floats, k: int) -> None:
    """Sweep column k of each lane's system (Goodnight). A pivot that is not positive gives NaN.

    With every column of X swept, [XᵀX Xᵀy; · yᵀy] has become [−(XᵀX)⁻¹ b; · Σ r²].
    """
    pivot, zero = _get(A, k, k), splat(0.0)
    rough = select(pivot[0] > 0.0, -1.0 / pivot[0], math.nan)
    minus_inverse = rough, rough * _plus_product((splat(1.0), zero), (rough, zero), pivot)[0]
    for i in range(A.shape[1]):
        if i != k:
            share = _plus_product((zero, zero), _get(A, i, k), minus_inverse)
            for j in range(i, A.shape[1]):
                if j != k:
                    _put(A, i, j, _plus_product(_get(A, i, j), share, _get(A, k, j)))
            _put(A, i, k, (-share[0], -share[1]))
    _put(A, k, k, minus_inverse)


@inline
def _judge(A: Floats, notes: Floats, task: Task, count: Vector) -> tuple[Vector, Vector]:
    """Return where swept systems' fits are accurate, and the error of their Σ w r²."""
    last, zero = A.shape[1] - 1, splat(0.0)
    squares = get(notes, SHIFTED, last)
    safe, trace, rounding, terms, size = squares < LARGEST, zero, zero, squares, zero
    for j in range(1 - task.problem.intercept, last):
        uncentred, variance, b = get(notes, SHIFTED, j), -get(A[0], j, j), get(A[0], j, last)
        diagonal = uncentred + (task.problem.alpha if j else 0.0)
        safe = safe & (diagonal > SMALLEST) & (diagonal < LARGEST)
        trace, terms = fma(diagonal, variance, trace), fma(diagonal * b, b, terms)
        if j:
            rounding = fma(get(notes, ROUNDING, j - 1) * uncentred, variance, rounding)
        # A large intercept must not excuse the slopes, unless they are next to nothing.
        size = fma((get(notes, DIAGONAL, j) if j else PROMISE**2 * uncentred) * b, b, size)
    noise = (SOLVING_ROUNDINGS + sqrt(count)) * (4.0 * EPSILON**2)
    full_rank = safe & (squares > SMALLEST) & (SURE_SIGNAL * rounding < 1.0)
    return full_rank & (noise * trace * sqrt(terms) <= PROMISE * sqrt(size)), noise * terms * last


@inline
def _put_stats(A: Floats, notes: Floats, task: Task, count: Vector, errors: bool) -> Vector:
    """Put the statistics of swept systems in `OUTPUT`, and return their Σ w r²."""
    last, (alpha, intercept) = A.shape[1] - 1, task.problem
    zero, left = splat(0.0), _get(A, last, last)
    for j in range(1, last if alpha else 0):
        pull = _plus_product((zero, zero), (splat(-alpha), zero), _get(A, j, last))
        left = _plus_product(left, pull, _get(A, j, last))
    squares = get(notes, SHIFTED if errors and not intercept else DIAGONAL, last)
    put(notes, OUTPUT, R2, 1.0 - left[0] / squares)
    put(notes, OUTPUT, RMSE, sqrt(left[0] / get(notes, SHIFTED, 0)))
    freedom = count - (last - 1 + intercept)
    noise = select(freedom > 0.0, left[0] / freedom, math.nan)
    for j in range(last if errors else 0):
        put(notes, OUTPUT, STD_ERR + j, sqrt(-noise * get(A[0], j, j)) if j or intercept else zero)
    return left[0]


@jitable
def _solve(A: Floats, notes: Floats, task: Task, table: Integers, results: Results) -> None:
    """Conclude those windows of `table` that their systems, one in each lane, can solve."""
    last, target, zero, count = A.shape[1] - 1, task.first_target, splat(0.0), splat(0.0)
    for m in range(len(table)):
        count = select(first_lanes(m), count, results.n_rows[table[m, SLOT], target])
    weight = _get(A, 0, 0)
    for j in range(last + 1):
        own, linear = _get(A, j, j), _get(A, 0, j)
        scaled = _plus_product((zero, zero), own, weight)
        centred = _plus_product(scaled, (-linear[0], -linear[1]), linear)[0] / weight[0]
        put(notes, SHIFTED, j, own[0])
        put(notes, DIAGONAL, j, centred if task.problem.intercept or j == last else own[0])
        if 0 < j < last:
            _put(A, j, j, _plus_product(own, (splat(task.problem.alpha), zero), (zero + 1.0, zero)))
    for k in range(1 - task.problem.intercept, last):
        _sweep(A, k)
    accurate, error = _judge(A, notes, task, count)
    for j in range(last):
        put(notes, OUTPUT, j, get(A[0], j, last) if j or task.problem.intercept else zero)
    write_output(notes, table, target, results.coef)
    if results.stats.shape[2]:
        left = _put_stats(A, notes, task, count, results.stats.shape[2] > STD_ERR)
        accurate = accurate & (error < STATS_PROMISE * left)
        accurate = accurate & (error < STATS_PROMISE * get(notes, DIAGONAL, last))
        write_output(notes, table, target, results.stats)
    for m in range(len(table)):
        if bits(accurate) >> m & 1:
            results.status[table[m, SLOT], target] = Status.OK.value


@jitable
def _sum_fronts(source: Source, table: Integers, work: _Work) -> int:
    """Sum the fronts of the next windows that have a row in common, and return their count."""
    size = 1
    while size < min(len(table), len(work.fronts)) and table[size, START] < table[0, STOP]:
        size += 1
    pivot = table[size - 1, START]
    if pivot != work.cursor[_PIVOT]:
        work.cursor[_PIVOT] = work.cursor[_ADDED] = pivot
        fill(work.back, 0.0)
    fill(work.fronts[size - 1], 0.0)
    for m in range(size - 2, -1, -1):
        copy(work.fronts[m], work.fronts[m + 1])
        for i in range(table[m + 1, START] - 1, table[m, START] - 1, -1):
            _add_row(source, work, (OLD, i), (1.0, _left(source, i, pivot)), work.fronts[m])
    return size


@jitable
def _sum_window(source: Source, work: _Work, m: int, stop: int, A: Floats) -> None:
    """Put the state of window m, which has that stop, in its lane of A."""
    cursor, back, front = work.cursor, work.back, work.fronts[m]
    for i in range(cursor[_ADDED], stop):
        _add_row(source, work, (NEW, i), (_left(source, max(i - 1, cursor[_PIVOT]), i), 1.0), back)
    cursor[_ADDED], left = stop, (_left(source, cursor[_PIVOT], stop - 1), 0.0)
    for i in range(A.shape[1]):
        for j in range(i, A.shape[1]):
            own, at = (back[0, i, j], back[1, i, j]), j * LANES + m % LANES
            A[0, i, at], A[1, i, at] = _plus_product(own, left, (front[0, i, j], front[1, i, j]))


@kernel
def fit_precisely(
    source: Source, task: Task, fronts: int, table: Integers, results: Results, scratch: Floats
) -> None:
    """Like `fit_windows`, for one target and windows whose `n_rows` are known."""
    d = source.rows.X.d
    notes, scratch = carve_notes(source.rows, scratch)
    A, scratch = carve(scratch, (2, d + 2, (d + 2) * LANES))
    cursor, scratch = carve_integers(scratch, (2,))
    z, scratch = carve(scratch, (padded(d + 2),))
    states, scratch = carve(scratch, (fronts + 1, *_state_shape(d)))
    work = _Work(
        cursor, states[0], states[1:], z, carve_shelves(source.rows, source.rows.X.n, scratch)[0]
    )
    z[0] = 1.0
    while len(table):
        size = _sum_fronts(source, table, work)
        for m in range(size):
            _sum_window(source, work, m, table[m, STOP], A)
            if m % LANES == LANES - 1 or m == size - 1:
                _solve(A, notes, task, table[m - m % LANES : m + 1], results)
        table = table[size:]
