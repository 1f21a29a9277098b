"""A small fit of ordinary data, all within its tableau.

Gram–Schmidt on the edges gives what the driver takes from the moments: the proof of full rank and
the least-squares plane. It also leaves the edges orthogonal, which suits the first exchanges.
"""

import math

from fastreg_kernels.gram import ORIGIN, SCALE
from fastreg_kernels.jit import inline, kernel
from fastreg_kernels.lad.exchange import exchange_space, solve_tableau
from fastreg_kernels.lad.problem import (
    EXCHANGES,
    ROUNDS,
    VERTEX,
    Problem,
    Progress,
    is_warm,
    nearest_zero,
    read_field,
    to_coef,
    value_range,
)
from fastreg_kernels.lad.search import breakpoints, line_of, size_up
from fastreg_kernels.lad.selection import weighted_quantile
from fastreg_kernels.lad.tableau import (
    DUAL,
    MASS,
    RESIDUAL,
    STEP,
    WEIGHT,
    Tableau,
    carve_tableau,
    load_tableau,
    set_residuals,
)
from fastreg_kernels.lad.tables import table_shape
from fastreg_kernels.matrix import Matrix, Rows
from fastreg_kernels.moments import rounding_of
from fastreg_kernels.reading import read_block
from fastreg_kernels.scratch import Floats, Integers, carve, fill, padded, space
from fastreg_kernels.simd import LANES, fma, load, select, splat, store, total
from fastreg_kernels.status import Status
from fastreg_kernels.triangular import dot

# A column's largest value is within this factor of 1, so that no product of a few leaves the range.
_ORDINARY = 1e50
# The smallest direction is surely this many times the rounding, and so the rank is full.
_MARGIN = 100.0
# Descent takes k steps from k² times this many entries on, up to so many; each may stop this short.
_ENTRIES_A_STEP, _MOST_STEPS, _SLACK = 250, 5, 0.3


@inline
def _read_table(rows: Rows, intercept: bool, table: Floats, frame: Floats) -> bool:
    """Fill the table and the frame's units, and tell whether the values are all ordinary."""
    n, d = rows.X.n, rows.X.d
    w, poison, ordinary = table[d + 1][: padded(n)], splat(0.0), True
    read_block(rows.X, 0, n, table)
    read_block(rows.y, 0, n, table[d:])
    read_field(rows.w, 1.0, 0.0, w)
    for j in range(d + 1 + rows.w.d):
        values = table[j][: padded(n)]
        low, high = value_range(values, w)
        size, origin = max(-low, high), nearest_zero(low, high) if intercept and j <= d else 0.0
        ordinary &= 1.0 / _ORDINARY < size < _ORDINARY or (j == d and size == 0.0)
        frame[SCALE, j], frame[ORIGIN, j] = 1.0, origin
        for i in range(0, n, LANES):
            value, weight = load(values, i), load(w, i)
            poison += select(weight >= 0.0, 0.0 * value, 1.0)
            store(values, i, select(weight > 0.0, value - origin, 0.0))
    return ordinary and total(poison) == 0.0


@inline
def _orthogonalise(tableau: Tableau, problem: Problem, squares: Floats) -> None:
    """Make the edges and the residuals orthogonal under the weights, and fill the edges' Σ w·z²."""
    edges, by_row, _ = tableau
    m, weighted, r = by_row.shape[1], by_row[STEP], by_row[RESIDUAL]
    for j in range(1 - problem.intercept, len(edges)):
        source = edges[j]
        for i in range(0, m, LANES):
            store(weighted, i, load(source, i) * load(by_row, (WEIGHT, i)))
        squares[j] = dot(source, weighted, m)
        inverse = -1.0 / squares[j]
        for k in range(j + 1, len(edges) + 1):
            other, length = (edges[k], m + j + 1) if k < len(edges) else (r, m)
            share = dot(other, weighted, m) * inverse
            for i in range(0, length, LANES):
                store(other, i, fma(share, load(source, i), load(other, i)))
    for i in range(0, m, LANES):
        set_residuals(by_row, i, load(r, i), load(r, i), problem.quantile)


@inline
def _has_full_rank(
    X: Matrix, table: Floats, frame: Floats, tableau: Tableau, squares: Floats
) -> bool:
    """Bound the inverse of the centred columns, each divided by the norm of its rounding."""
    m, d, inverse_squares = tableau.by_row.shape[1], X.d, 0.0
    for k in range(d):
        uncentred, variance = splat(0.0), 0.0
        for i in range(0, m, LANES):
            value = load(table, (k, i)) + frame[ORIGIN, k]
            uncentred = fma(value * value, load(table, (d + 1, i)), uncentred)
        for j in range(1 + k, 1 + d):
            variance += tableau.edges[j, m + 1 + k] ** 2 / squares[j]
        inverse_squares += variance * total(uncentred) * rounding_of(X, k, d) ** 2
    return inverse_squares * _MARGIN**2 < 1.0


@inline
def _descend(tableau: Tableau, problem: Problem, squares: Floats, change: Floats) -> None:
    """Move the residuals by a few steps of steepest descent, in the orthogonal edges.

    Each costs less than an exchange, and saves several.
    """
    edges, by_row, _ = tableau
    m, w = len(change), by_row[WEIGHT]
    step = size_up(by_row)[1] * math.sqrt(dot(w, w, m) / m)  # A guess.
    for _ in range(min(_MOST_STEPS, int(math.sqrt(m * len(edges) / _ENTRIES_A_STEP)))):
        fill(change, 0.0)
        rate = 0.0
        for j in range(1 - problem.intercept, len(edges)):
            pull = dot(edges[j], by_row[DUAL], m)
            share = pull / squares[j]
            rate = fma(share, pull, rate)
            for i in range(0, m, LANES):
                store(change, i, fma(share, load(edges, (j, i)), load(change, i)))
        whole = breakpoints(line_of(by_row), change, 1.0, 0.0)
        step = weighted_quantile(by_row[STEP], by_row[MASS], rate, _SLACK * rate, step)
        if not (rate > 0.0 and whole > 0.0 and step < math.inf):
            break
        for i in range(0, m, LANES):
            r = load(by_row, (RESIDUAL, i))
            set_residuals(by_row, i, r, fma(-step, load(change, i), r), problem.quantile)


@kernel
def fit_small(
    rows: Rows, problem: Problem, coef: Floats, record: Integers, scratch: Floats
) -> bool:
    """Like `driver.fit` for one target, with one row each of coef and the record.

    Return False if that must take over.
    """
    n, d = rows.X.n, rows.X.d
    frame, scratch = carve(scratch, (2, d + 2))
    plane, scratch = carve(scratch, (1 + d,))
    squares, scratch = carve(scratch, (1 + d,))
    table, scratch = carve(scratch, table_shape(n, d))
    tableau, scratch = carve_tableau(n, d, scratch)
    if not _read_table(rows, problem.intercept, table, frame):
        return False
    fill(plane, 0.0)
    load_tableau(table, problem, plane, tableau)
    _orthogonalise(tableau, problem, squares)
    if not _has_full_rank(rows.X, table, frame, tableau, squares):
        return False
    if not is_warm(record[VERTEX:], n):
        _descend(tableau, problem, squares, carve(scratch, (padded(n),))[0])
    record[ROUNDS], record[EXCHANGES] = 1, 0
    progress = Progress(plane, record[VERTEX:], record[:VERTEX])
    status = solve_tableau(table, n, problem, tableau, progress, scratch)
    return status == Status.OK and to_coef(frame, plane, coef)


@inline
def small_space(n: int, d: int) -> int:
    return space(2 * (d + 2)) + 2 * space(1 + d) + space(padded(n)) + exchange_space(n, d)
