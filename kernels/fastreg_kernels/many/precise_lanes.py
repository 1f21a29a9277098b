"""Least squares and ridge for `LANES` members side by side, from sums in double-double.

A *system* is the upper triangle of Σ w zzᵀ, with z = [1 x y] − origin, laid out as in
`elimination`. The low parts lie in the right half of each row. The sums' noise goes with the
squares about the origin, and the data's rounding with the uncentred ones.

The sums are so exact that they show which columns the earlier ones determine, as in a full set of
dummies. Those are *spare*, and left out of the factor.
"""

import math

from fastreg_kernels.compensated import (
    Pair,
    add_product,
    inverse_root,
    less_product,
    times,
    two_sum,
)
from fastreg_kernels.jit import inline, jitable, subroutine
from fastreg_kernels.least_squares.problem import PROMISE, Problem
from fastreg_kernels.many import estimate
from fastreg_kernels.many.elimination import find_variances
from fastreg_kernels.many.estimate import DIAGONAL, OUTPUT, ROUNDING, SHIFTED, VARIANCE
from fastreg_kernels.many.lane_tile import SIDE, whole_tiles
from fastreg_kernels.many.lanes import Task
from fastreg_kernels.many.members import R2, RMSE, SLOT, STD_ERR, Results
from fastreg_kernels.many.sums import get, put
from fastreg_kernels.moments import EPSILON, FLOAT64_ROUNDING
from fastreg_kernels.scales import LARGEST, SMALLEST
from fastreg_kernels.scratch import Floats, Integers, padded
from fastreg_kernels.simd import LANES, Vector, bits, first_lanes, fma, select, splat, sqrt
from fastreg_kernels.status import Status

ORIGIN = estimate.MEAN
"""The notes' row for the origin, which callers fill."""
_UNCENTRED = estimate.OFFSET
# The notes' row for the squares that the earlier columns leave of a spare one; −1 for any other.
_LEFT_OVER = estimate.PULL
# No estimate clears a pivot below this share of its column's squares, so that is taken for spare.
_FAINT_PIVOT = 1e-20
# It is proved spare by a left-over this far below the squares at which rank is lost.
_SURELY_ROUNDING = (FLOAT64_ROUNDING / 10) ** 2
# Sharing out the slopes loses the digits of this cancellation in a squared norm.
_WORST_SHARING = 1e6
# Where the fit's own terms cancel, it may lose only this much more.
_WORST_TERMS = 1e2


@inline
def system_shape(d: int) -> tuple[int, int]:
    return whole_tiles(d + 2), (2 * max(padded(d + 2), d + 1 + SIDE) + 1) * LANES


@inline
def half(A: Floats) -> int:
    return A.shape[1] // LANES // 2


@inline
def get_pair(A: Floats, i: int, j: int) -> Pair:
    return get(A, i, j), get(A, i, half(A) + j)


@inline
def put_pair(A: Floats, i: int, j: int, value: Pair) -> None:
    put(A, i, j, value[0])
    put(A, i, half(A) + j, value[1])


@inline
def _set_up(A: Floats, notes: Floats, last: int, problem: Problem) -> None:
    """Note the columns' sums of squares, add the penalty, and take out an unwanted intercept."""
    weight, zero = get_pair(A, 0, 0), splat(0.0)
    for j in range(last + 1):
        own, linear = get_pair(A, j, j), get_pair(A, 0, j)
        centred = two_sum(*less_product(times(own, weight), linear, linear))[0] / weight[0]
        origin = get(notes, ORIGIN, j)
        put(notes, SHIFTED, j, own[0])
        put(notes, _UNCENTRED, j, fma(origin, fma(origin, weight[0], 2.0 * linear[0]), own[0]))
        put(notes, DIAGONAL, j, centred if problem.intercept or j == last else own[0])
        if 0 < j < last:
            put_pair(A, j, j, add_product(*own, zero + 1.0, splat(problem.alpha), zero))
        if j and not problem.intercept:
            put_pair(A, 0, j, (zero, zero))


@inline
def _faint_pivot(A: Floats, notes: Floats, c: int) -> Vector:
    """Return the pivot up to which column c is taken for spare.

    It may be the difference of far larger columns. The factor's shares stand in for its slopes.
    """
    terms = get(notes, _UNCENTRED, c)
    for k in range(c):
        share = get(A, k, c) * get(A, k, k)
        terms = fma(share * get(notes, _UNCENTRED, k), share, terms)
    return fma(_FAINT_PIVOT, get(notes, SHIFTED, c), _SURELY_ROUNDING * terms)


@inline
def _factor(A: Floats, notes: Floats, last: int, alpha: float) -> None:
    """Turn [XᵀX Xᵀy; · yᵀy] into [R Qᵀy; · Σ r²]. A spare column's row is zero."""
    judged = math.nan if alpha else 1.0
    for i in range(last + 1):
        for j in range(i, last + 1):
            rest = get_pair(A, i, j)
            for k in range(i):
                rest = less_product(rest, get_pair(A, k, i), get_pair(A, k, j))
            rest = two_sum(*rest)
            if i == j < last:
                spare, root = rest[0] <= _faint_pivot(A, notes, i) * judged, inverse_root(rest)
                put(notes, _LEFT_OVER, i, select(spare, abs(rest[0]), -1.0))
                rest = select(spare, 0.0, root[0]), select(spare, 0.0, root[1])
            put_pair(A, i, j, times(rest, get_pair(A, i, i)) if i < j else rest)


@inline
def _restore_origin(A: Floats, notes: Floats, last: int, weight: Pair) -> None:
    """Make the factor that of [1 x y] itself, which differs only in the intercept's row."""
    root = times(weight, get_pair(A, 0, 0))
    for j in range(1, last + 1):
        put_pair(A, 0, j, two_sum(*add_product(*get_pair(A, 0, j), get(notes, ORIGIN, j), *root)))


@jitable
def _substitute(A: Floats, c: int, lanes: Vector) -> None:
    """In those lanes, replace column c of a factor by its slopes on the earlier columns."""
    for i in range(c - 1, -1, -1):
        rest = old = get_pair(A, i, c)
        for j in range(i + 1, c):
            rest = less_product(rest, get_pair(A, i, j), get_pair(A, j, c))
        high, low = two_sum(*times(two_sum(*rest), get_pair(A, i, i)))
        put_pair(A, i, c, (select(lanes, high, old[0]), select(lanes, low, old[1])))


@jitable
def _slopes_dot(A: Floats, k: int, c: int) -> Vector:
    """Return the product of columns k ≤ c, without the intercept's row."""
    product = splat(0.0)
    for i in range(1, k + 1):
        product = fma(get(A, i, k), get(A, i, c), product)
    return product


@jitable
def _project(A: Floats, notes: Floats, c: int) -> None:
    """Take the directions of the earlier spare columns out of column c."""
    for k in range(1, c):
        spare = get(notes, _LEFT_OVER, k) >= 0.0
        if bits(spare):
            share = _slopes_dot(A, k, c) / _slopes_dot(A, k, k)
            for i in range(k + 1):
                put(A, i, c, select(spare, fma(-share, get(A, i, k), get(A, i, c)), get(A, i, c)))


@inline
def _terms(A: Floats, notes: Floats, last: int) -> Vector:
    """Return the squares of the fit's terms xⱼbⱼ, on which its rounding depends."""
    squares = splat(0.0)
    for j in range(1, last):
        squares = fma(get(notes, _UNCENTRED, j) * get(A, j, last), get(A, j, last), squares)
    return squares


@inline
def _clean(A: Floats, notes: Floats, c: int) -> Vector:
    """Clear the slopes of spare column c that are rounding. Return where the rest surely give it.

    Nearly equal columns magnify its rounding into slopes that cancel, which only a refit clears.
    """
    left, terms, magnified = get(notes, _LEFT_OVER, c), get(notes, _UNCENTRED, c), first_lanes(0)
    for i in range(1, c):
        terms = fma(get(A, i, c) * get(notes, _UNCENTRED, i), get(A, i, c), terms)
    rounding = FLOAT64_ROUNDING**2 * terms
    for i in range(1, c):
        square = get(A, i, c) * get(A, i, c)
        part = square * get(notes, _UNCENTRED, i)
        kept = part > rounding
        put(A, i, c, select(kept, get(A, i, c), 0.0))
        left += select(kept, 0.0, part)
        magnified = magnified | (kept & (square <= rounding * get(notes, VARIANCE, i)))
    return (left <= _SURELY_ROUNDING * terms) & ~magnified


@inline
def _share_out(A: Floats, notes: Floats, last: int) -> Pair:
    """Make the fit's slopes those of smallest norm. Return where they moved, and may be wrong.

    A spare column's slopes give a direction that changes no fitted value. These directions are
    made orthogonal, and taken out of the fit.
    """
    deficient = doubtful = first_lanes(0)
    for c in range(1, last):
        spare = get(notes, _LEFT_OVER, c) >= 0.0
        if bits(spare):
            sure = _clean(A, notes, c)
            put(A, c, c, splat(-1.0))
            before = _slopes_dot(A, c, c)
            _project(A, notes, c)
            sure = sure & (before < _WORST_SHARING * _slopes_dot(A, c, c))
            deficient, doubtful = deficient | spare, doubtful | (spare & ~sure)
    before = _terms(A, notes, last)
    _project(A, notes, last)
    bearable = _WORST_SHARING * get(notes, DIAGONAL, last) + _WORST_TERMS * _terms(A, notes, last)
    return deficient, doubtful | (before > bearable)


@inline
def _at_origin(A: Floats, notes: Floats, last: int) -> Pair:
    """Return the fit's value at the origin, and its variance, from what `find_variances` left."""
    value, variance = get(A, 0, last) - get(notes, ORIGIN, last), splat(0.0)
    for i in range(last):
        value, entry = fma(get(notes, ORIGIN, i), get(A, i, last), value), get(A, i, half(A))
        for j in range(1, i + 1):
            entry = fma(get(notes, ORIGIN, j), get(A, i, half(A) + j), entry)
        variance = fma(entry, entry, variance)
    return value, variance


@inline
def _in_range(squares: Vector) -> Vector:
    return ((squares > SMALLEST) | (squares == 0.0)) & (squares < LARGEST)


@inline
def _judge(A: Floats, notes: Floats, last: int, problem: Problem, noise: Vector) -> Pair:
    """Return where the fits on the factor's columns are accurate, and the error of their Σ w r².

    The sums' noise moves each coefficient by a `push` times the root of its variance.
    """
    squares, zero = get(notes, _UNCENTRED, last), splat(0.0)
    weight = get(notes, SHIFTED, 0) if problem.intercept else zero
    safe = (squares < LARGEST) & _in_range(weight) & _in_range(get(notes, SHIFTED, last))
    (b, variance), rounding, size, spread = _at_origin(A, notes, last), zero, zero, zero
    trace, terms = weight * variance, fma(weight * b, b, get(notes, SHIFTED, last))
    for j in range(1, last):
        uncentred, variance, b = get(notes, _UNCENTRED, j), get(notes, VARIANCE, j), get(A, j, last)
        whole, diagonal = uncentred + problem.alpha, get(notes, SHIFTED, j) + problem.alpha
        safe = safe & _in_range(whole) & _in_range(diagonal)
        trace, terms = fma(diagonal, variance, trace), fma(diagonal * b, b, terms)
        rounding = fma(get(notes, ROUNDING, j - 1) * uncentred, variance, rounding)
        size = fma(get(notes, DIAGONAL, j) * b, b, size)
        spread = fma(abs(get(notes, DIAGONAL, j)), variance, spread)
    full_rank = safe & (squares > SMALLEST) & (estimate.SURE_SIGNAL * rounding < 1.0)
    push, level = noise * sqrt(trace) * sqrt(terms), weight * get(A, 0, last) * get(A, 0, last)
    # A large intercept must not excuse the slopes, unless they are next to nothing.
    slopes = push * sqrt(spread) <= PROMISE * sqrt(fma(PROMISE**2, level, size))
    intercept = push * sqrt(weight * get(notes, VARIANCE, 0)) <= PROMISE * sqrt(level + size)
    return full_rank & slopes & intercept & (noise * trace < PROMISE), noise * terms * last


@inline
def _put_stats(notes: Floats, last: int, kind: tuple[bool, bool], left: Vector, n: Vector) -> None:
    """Put in `OUTPUT` the statistics of n rows with that Σ w r²; `kind` is (intercept, errors)."""
    intercept, errors = kind
    squares = get(notes, SHIFTED if errors and not intercept else DIAGONAL, last)
    put(notes, OUTPUT, R2, 1.0 - left / squares)
    put(notes, OUTPUT, RMSE, sqrt(left / get(notes, SHIFTED, 0)))
    freedom = n - (last - 1 + intercept)
    noise = select(freedom > 0.0, left / freedom, math.nan)
    for j in range(last if errors else 0):
        error = sqrt(noise * get(notes, VARIANCE, j))
        put(notes, OUTPUT, STD_ERR + j, error if j or intercept else splat(0.0))


@subroutine
def solve_precisely(
    A: Floats, noise: float, notes: Floats, task: Task, table: Integers, results: Results
) -> None:
    """Conclude those members of `table`, whose `n_rows` are known, that their systems can solve.

    The sums have `noise` beyond that of adding their terms in double-double.
    """
    last, target, problem = results.coef.shape[2], task.first_target, task.problem
    zero = count = splat(0.0)
    for m in range(len(table)):
        count = select(first_lanes(m), count, results.n_rows[table[m, SLOT], target])
    weight = get_pair(A, 0, 0)
    _set_up(A, notes, last, problem)
    _factor(A, notes, last, problem.alpha)
    _restore_origin(A, notes, last, weight)
    put(notes, _LEFT_OVER, last, zero)
    for c in range(1, last + 1):
        if bits(get(notes, _LEFT_OVER, c) >= 0.0):
            _substitute(A, c, get(notes, _LEFT_OVER, c) >= 0.0)
    rest = get_pair(A, last, last)
    for j in range(1, last):
        b = get_pair(A, j, last)
        rest = less_product(rest, times((splat(problem.alpha), zero), b), b)
    find_variances(A, last, half(A), notes, VARIANCE)
    noises = noise + (estimate.SOLVING_ROUNDINGS + sqrt(count) + last / 4) * (4.0 * EPSILON**2)
    (accurate, error), left = _judge(A, notes, last, problem, noises), rest[0] + rest[1]
    deficient, doubtful = _share_out(A, notes, last)
    for j in range(last):
        put(notes, OUTPUT, j, get(A, j, last) if j or problem.intercept else zero)
    estimate.write_output(notes, table, target, results.coef)
    if results.stats.shape[2]:
        kind = problem.intercept, results.stats.shape[2] > STD_ERR
        _put_stats(notes, last, kind, abs(left), select(deficient, 0.0, count))
        squares = get(notes, DIAGONAL, last)
        # The residuals of an exact fit are rounding, of which the rows could tell no more.
        rounding = fma(FLOAT64_ROUNDING**2, squares, EPSILON**2 * _terms(A, notes, last))
        exact = (abs(left) <= error) & (error < rounding)
        accurate = accurate & (exact | (error < estimate.STATS_PROMISE * left))
        accurate = accurate & (error < estimate.STATS_PROMISE * squares)
        estimate.write_output(notes, table, target, results.stats)
    for m in range(len(table)):
        if bits(accurate & ~doubtful) >> m & 1:
            status = Status.RANK_DEFICIENT.value if bits(deficient) >> m & 1 else Status.OK.value
            results.status[table[m, SLOT], target] = status
