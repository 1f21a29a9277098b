"""The simplex tableau of a quantile fit (Barrodale and Roberts), and its pivot.

A vertex holds p = 1 + d rows on the plane, one to a slot. Slot j has an edge: the change of plane
that raises its row's fitted value by 1 and keeps the other slots' rows on the plane. A free slot
has no row yet, and its edge starts as a change of coefficient j alone.

Ties need no tolerance. Residuals are updated, never recomputed, and one that cancels to nothing
becomes a random value of the size of its rounding error. So the method solves exactly a problem
whose y differs from the real one by rounding, and which has no ties: every step goes downhill.
"""

import math
from typing import NamedTuple

from fastreg_kernels.crew import crew_size, shared
from fastreg_kernels.gram import pitch
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.lad.noise import noises
from fastreg_kernels.lad.problem import Problem
from fastreg_kernels.lad.tables import residuals_at
from fastreg_kernels.scratch import Floats, Integers, carve, fill, padded, space
from fastreg_kernels.simd import (
    LANES,
    Vector,
    bits,
    fma,
    load,
    select,
    splat,
    store,
    total,
)
from fastreg_kernels.triangular import dot

RESIDUAL, WEIGHT, LOOSE_WEIGHT, DUAL, STEP, MASS, _ROW_FIELDS = range(7)
PULL, SQUARES, COLUMN_NORM, _SLOT_FIELDS = range(4)

NOISE = 2.0**-48
"""A sum is rounding below this share of its terms: a few dozen ulps."""
SHARED_ENTRIES = 1 << 15
"""A pass over this many entries takes some microseconds, and so is worth sharing."""
_ROUNDING = 2.0**-52
# Stands for a residual that was always 0: below any other's rounding, yet far from underflow.
_TINY = 1e-200
_NONE = 2**62


class Tableau(NamedTuple):
    edges: Floats
    """(p, ≥ m + p): each edge's change of the m fitted values, then of the p coefficients.
    The vertex's own rows have zeros."""
    by_row: Floats
    """Each row's `RESIDUAL` r; its `WEIGHT` w; its `LOOSE_WEIGHT`, which is 0 in the vertex; its
    `DUAL` value, the loose weight times ρ′(r); and room for a search."""
    by_slot: Floats
    """Each edge's `PULL`, Σ dual · change, and `SQUARES`, Σ change²; and its `COLUMN_NORM`."""


@inline
def carve_tableau(n: int, d: int, scratch: Floats) -> tuple[Tableau, Floats]:
    edges, scratch = carve(scratch, (1 + d, pitch(padded(n) + 1 + d)))
    by_row, scratch = carve(scratch, (_ROW_FIELDS, padded(n)))
    by_slot, scratch = carve(scratch, (_SLOT_FIELDS, padded(1 + d)))
    return Tableau(edges, by_row, by_slot), scratch


@inline
def tableau_space(n: int, d: int) -> int:
    edges = space((1 + d) * (padded(n) + padded(1 + d) + LANES))
    return edges + space(_ROW_FIELDS * padded(n)) + space(_SLOT_FIELDS * padded(1 + d))


@inline
def is_void(tableau: Tableau, slot: int) -> bool:
    """Tell whether a free slot's edge changes no fitted value: these rows lack that direction."""
    edges, by_row, by_slot = tableau
    terms, m = splat(0.0), by_row.shape[1]
    for k in range(0, len(edges), LANES):
        terms = fma(abs(load(edges, (slot, m + k))), load(by_slot, (COLUMN_NORM, k)), terms)
    return not math.sqrt(by_slot[SQUARES, slot]) > NOISE * total(terms)


@inline
def set_residuals(by_row: Floats, i: int, old: Vector, r: Vector, quantile: float) -> Vector:
    """Store a vector of residuals and their duals, which it returns."""
    rounding = _ROUNDING * abs(old)
    w = load(by_row, (LOOSE_WEIGHT, i))
    if bits(~(abs(r) > rounding) & (w > 0.0)):
        jitter = select(rounding > 0.0, rounding, _TINY) * noises(i)
        r = select(abs(r) > rounding, r, jitter)
    duals = select(r > 0.0, splat(quantile), quantile - 1.0) * w
    store(by_row, (RESIDUAL, i), r)
    store(by_row, (DUAL, i), duals)
    return duals


@inline
def _add(edge: Floats, i: int, share: float, source: Vector, duals: Vector, sums: Vector) -> Vector:
    change = fma(share, source, load(edge, i))
    store(edge, i, change)
    return fma(change, duals, sums[0]), fma(change, change, sums[1])


@inline
def _begin(edges: Floats, k: int, slot: int, row: int) -> tuple[int, Floats, float, Vector]:
    """Return the k-th slot but one, its edge, the share that clears `row`, and empty sums."""
    j = k + (k >= slot)
    return j, edges[j], -edges[j, row] if slot != _NONE else 0.0, (splat(0.0), splat(0.0))


@inline
def _finish(tableau: Tableau, j: int, share: float, source: Floats, sums: Vector) -> None:
    edges, by_row, by_slot = tableau
    for i in range(by_row.shape[1], by_row.shape[1] + len(edges), LANES):
        store(edges, (j, i), fma(share, load(source, i), load(edges, (j, i))))
    by_slot[PULL, j], by_slot[SQUARES, j] = total(sums[0]), total(sums[1])


@inline
def _eliminate(tableau: Tableau, slot: int, row: int, first: int, stop: int) -> None:
    """Clear `row` in a range of the other edges with the slot's, and measure them afresh.

    Four go at once, which shares their loads and hides the latency of their sums.
    """
    edges, duals = tableau.edges, tableau.by_row[DUAL]
    source = edges[slot if slot != _NONE else first]
    for k in range(first, stop - 3, 4):
        ja, a, sa, ta = _begin(edges, k, slot, row)
        jb, b, sb, tb = _begin(edges, k + 1, slot, row)
        jc, c, sc, tc = _begin(edges, k + 2, slot, row)
        jd, d, sd, td = _begin(edges, k + 3, slot, row)
        for i in range(0, len(duals), LANES):
            z, u = load(source, i), load(duals, i)
            ta, tb = _add(a, i, sa, z, u, ta), _add(b, i, sb, z, u, tb)
            tc, td = _add(c, i, sc, z, u, tc), _add(d, i, sd, z, u, td)
        _finish(tableau, ja, sa, source, ta)
        _finish(tableau, jb, sb, source, tb)
        _finish(tableau, jc, sc, source, tc)
        _finish(tableau, jd, sd, source, td)
    for k in range(stop - (stop - first) % 4, stop):
        j, edge, share, even = _begin(edges, k, slot, row)
        odd = even
        for i in range(0, len(duals), LANES):
            even, odd = odd, _add(edge, i, share, load(source, i), load(duals, i), even)
        _finish(tableau, j, share, source, (even[0] + odd[0], even[1] + odd[1]))


@jitable
def _eliminate_part(k: int, seat: int, tableau: Tableau, slot: int, row: int, parts: int) -> None:
    count = len(tableau.edges) - (slot != _NONE)
    fours = (count + 3) // 4
    # Cuts between fours leave each edge to the same loop, and so with the same bits.
    first, stop = fours * k // parts * 4, min(count, fours * (k + 1) // parts * 4)
    if first < stop:
        _eliminate(tableau, slot, row, first, stop)


_eliminate_parts = shared(_eliminate_part)


@kernel
def _eliminate_on_crew(tableau: Tableau, slot: int, row: int) -> None:
    parts = crew_size() if tableau.edges.size > SHARED_ENTRIES else 1
    _eliminate_parts(parts, parts, tableau, slot, row, parts)


@inline
def measure_edges(tableau: Tableau) -> None:
    """Fill `PULL` and `SQUARES`."""
    _eliminate_on_crew(tableau, _NONE, 0)


@kernel
def load_tableau(table: Floats, problem: Problem, plane: Floats, tableau: Tableau) -> None:
    """Fill the tableau from a table's rows at a plane, with every slot free and unmeasured."""
    edges, by_row, by_slot = tableau
    d, m = len(edges) - 1, by_row.shape[1]
    for i in range(0, m, LANES):
        w, r = load(table, (d + 1, i)), residuals_at(table, i, plane)
        store(by_row, (WEIGHT, i), w)
        store(by_row, (LOOSE_WEIGHT, i), w)
        set_residuals(by_row, i, r, r, problem.quantile)
        store(edges, (0, i), select(w > 0.0, splat(problem.intercept), 0.0))
    for j in range(d):
        for i in range(0, m, LANES):
            store(edges, (1 + j, i), load(table, (j, i)))
    fill(by_slot, 0.0)
    for j in range(1 + d):
        for i in range(m, m + 1 + d, LANES):
            store(edges, (j, i), splat(0.0))
        edges[j, m + j] = 1.0
        by_slot[COLUMN_NORM, j] = math.sqrt(dot(edges[j], edges[j], m))


@inline
def pivot(tableau: Tableau, quantile: float, vertex: Integers, slot: int, row: int) -> float:
    """Move along the slot's edge until `row` is on the plane, and give it the slot.

    Return Σ dual².
    """
    edges, by_row, by_slot = tableau
    edge, leaving, m = edges[slot], vertex[slot], by_row.shape[1]
    step, inverse = by_row[RESIDUAL, row] / edge[row], 1.0 / edge[row]
    if leaving >= 0:
        edge[leaving], by_row[RESIDUAL, leaving] = 1.0, 0.0
        by_row[LOOSE_WEIGHT, leaving] = by_row[WEIGHT, leaving]
    vertex[slot], by_row[LOOSE_WEIGHT, row], edge[row] = row, 0.0, 0.0
    pull = squares = dual_squares = splat(0.0)
    for i in range(0, m, LANES):
        r, change = load(by_row, (RESIDUAL, i)), load(edge, i)
        duals = set_residuals(by_row, i, r, fma(-step, change, r), quantile)
        change *= inverse
        store(edge, i, change)
        pull, squares = fma(change, duals, pull), fma(change, change, squares)
        dual_squares = fma(duals, duals, dual_squares)
    for i in range(m, m + len(edges), LANES):
        store(edge, i, load(edge, i) * inverse)
    by_slot[PULL, slot], by_slot[SQUARES, slot] = total(pull), total(squares)
    edge[row] = 1.0  # So that the other edges cancel there exactly.
    if edges.size > SHARED_ENTRIES:
        _eliminate_on_crew(tableau, slot, row)
    else:
        _eliminate(tableau, slot, row, 0, len(edges) - 1)
    edge[row] = 0.0
    return total(dual_squares)
