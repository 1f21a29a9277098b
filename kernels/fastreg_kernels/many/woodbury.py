"""The slopes of neighbouring windows from one factor, in O(d²) for each.

The windows of a *strip* each gain a row and lose at most one. The rows that they have in common
give [R q], with RᵀR = XᵀX + αI and q = R⁻ᵀXᵀy. The rows at the two ends, laid end to end, give the
columns of W = R⁻ᵀZᵀ, with a last row for the intercept, and the residuals e = z_y − Wᵀq. Window s
takes the columns S from s on, and by Woodbury's identity its slopes are

    R⁻¹ (q + W_S λ),  where (I + W_SᵀW_S) λ = e_S.

Rows are only ever added.
"""

import math
from typing import NamedTuple

from fastreg_kernels.gram import pitch
from fastreg_kernels.jit import inline, jitable
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.many import elimination
from fastreg_kernels.many.estimate import carve_notes, notes_shape
from fastreg_kernels.many.states import CELL, HIGH, LOW
from fastreg_kernels.many.sums import HEAD, TALLY, WEIGHT, get, put, sums_shape
from fastreg_kernels.matrix import Rows
from fastreg_kernels.probing import PROBE_COLUMNS
from fastreg_kernels.scratch import Floats, carve, fill, padded, space, stack_room, view
from fastreg_kernels.simd import LANES, address, fma, load, splat, store
from fastreg_kernels.tile import TILE_COLUMNS, TILE_VECTORS, VECTOR_BYTES, tile, transposed
from fastreg_kernels.triangular import cholesky, factor_shape, solve_lower, solve_upper

# So many independent sums hide the latency of each.
WAYS = 4


class Work(NamedTuple):
    R: Floats
    ends: Floats
    """The rows of Z and then of W; √w; and those of z_y and then of e."""
    H: Floats
    """WᵀW."""
    systems: Floats
    """[I + H_SS, e_S] for a window in each lane, as in `elimination`."""
    shares: Floats
    """λ."""
    slopes: Floats
    """(targets, d + 1, windows), with the intercept's share last."""
    probes: Floats
    notes: Floats


@inline
def strip_length(d: int) -> int:
    """Return the windows in a strip: their small systems then cost about as much as its factor."""
    return 8 * min(8, max(2, round(0.42 * math.sqrt(d))))


@inline
def _shapes(d: int, t: int) -> tuple[tuple[int, int], ...]:
    m = strip_length(d)
    size, columns = m + CELL, 2 * m + CELL
    slopes = t * (d + WAYS), m
    squares = (columns, pitch(columns + LANES)), sums_shape(size, t), (1, size * LANES)
    ends, probes = (d + t + WAYS, columns), (d + 1, PROBE_COLUMNS + 1)
    return factor_shape(d, t), ends, squares[0], squares[1], squares[2], slopes, probes


def work_space(rows: Rows) -> int:
    shapes = *_shapes(rows.X.d, rows.y.d), notes_shape(rows.X.d, rows.y.d)
    return sum(space(math.prod(shape)) for shape in shapes)


@jitable
def carve_work(rows: Rows, scratch: Floats) -> tuple[Work, Floats]:
    shapes = _shapes(rows.X.d, rows.y.d)
    R, scratch = carve(scratch, shapes[0])
    ends, scratch = carve(scratch, shapes[1])
    H, scratch = carve(scratch, shapes[2])
    systems, scratch = carve(scratch, shapes[3])
    shares, scratch = carve(scratch, shapes[4])
    slopes, scratch = carve(scratch, shapes[5])
    probes, scratch = carve(scratch, shapes[6])
    notes, scratch = carve_notes(rows, scratch)
    return Work(R, ends, H, systems, shares, slopes, probes, notes), scratch


@jitable
def factor(state: Floats, t: int, problem: Problem, R: Floats) -> bool:
    d, weight = len(state) - HEAD, 0.0 if problem.intercept else state[TALLY, WEIGHT]
    for i in range(d):
        pull = weight * (state[HIGH, i] + state[LOW, i])
        for j in range(i // LANES * LANES, R.shape[1], LANES):
            means = load(state, (HIGH, j), d + t - j) + load(state, (LOW, j), d + t - j)
            store(R, (i, j), fma(pull, means, load(state, (HEAD + i, j), d + t - j)))
        R[i, i] += problem.alpha
    return cholesky(R, d)


@jitable
def whiten(work: Work, shape: tuple[int, int], count: int, unit: float) -> float:
    """Turn the first `count` ends into W and e, and fill H. Return its largest diagonal entry."""
    R, ends, H, step, (d, t) = work.R, work.ends, work.H, work.ends.strides[0], shape
    solve_lower(R, ends[:d])
    for i in range(0, count, LANES):
        store(ends, (d, i), load(ends, (d, i)) * unit)
        for k in range(t):
            residuals = load(ends, (d + 1 + k, i))
            for j in range(d):
                residuals = fma(-R[j, d + k], load(ends, (j, i)), residuals)
            store(ends, (d + 1 + k, i), residuals)
    fill(H, 0.0)
    for i in range(0, count, LANES):
        for j in range(i, count, TILE_COLUMNS):
            c, a = (address(H, (i, j)), H.strides[0]), (address(ends, (0, i)), step)
            b, vectors = (address(ends, (0, j)), step, VECTOR_BYTES), padded(count - j) // LANES
            tile(LANES, min(TILE_VECTORS, vectors), c, a, b, d + 1, 1.0, a)
    largest = 0.0
    for i in range(count):
        largest = max(largest, H[i, i])
    return largest


@inline
def _combine(work: Work, d: int, k: int, s: int, size: int, out: Floats) -> None:
    """Fill `out` with q + W_S λ for target k, in the lanes of the windows from s on."""
    sums = view(0.0, stack_room(WAYS * LANES), (WAYS, LANES))
    for top in range(0, d + 1, WAYS):
        for j in range(WAYS):
            put(sums, j, 0, splat(0.0))
        for i in range(size):
            share = get(work.shares, 0, i)
            for j in range(WAYS):
                put(sums, j, 0, fma(load(work.ends, (top + j, s + i)), share, get(sums, j, 0)))
        for j in range(WAYS):
            store(
                out,
                (top + j, s),
                get(sums, j, 0) + (work.R[top + j, d + k] if top + j < d else 0.0),
            )


@jitable
def update(work: Work, d: int, t: int, m: int, size: int) -> None:
    """Fill the slopes of m windows, each of which takes `size` of the ends."""
    H, systems = work.H, work.systems
    for s in range(0, m, LANES):
        for i in range(size):
            for j in range(i, size, LANES):
                lines = transposed(address(H, (s + i, s + j)), H.strides[0] + 8)
                for k in range(LANES):
                    put(systems, i, j + k, lines[k])
            put(systems, i, i, get(systems, i, i) + 1.0)
            for k in range(t):
                put(systems, i, size + k, load(work.ends, (d + 1 + k, s + i)))
        elimination.factor(systems, size, size + t)
        for k in range(t):
            elimination.solve(systems, size, size + k, work.shares, (0, 0))
            _combine(work, d, k, s, size, work.slopes[k * (d + WAYS) :])
    for k in range(t):
        solve_upper(work.R, work.slopes[k * (d + WAYS) :][:d])
