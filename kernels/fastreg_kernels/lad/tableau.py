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

from fastreg_kernels.gram import pitch
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.lad.problem import (
    Problem,
    block_shape,
    noise,
    read_working,
    residuals_at,
)
from fastreg_kernels.matrix import Rows
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, Integers, carve, fill, padded, space
from fastreg_kernels.simd import LANES, Vector, fma, load, select, splat, store, total

RESIDUAL, WEIGHT, LOOSE_WEIGHT, DUAL, JITTER, STEP, MASS, _ROW_FIELDS = range(8)
PULL, SQUARES, COLUMN_NORM, _SHARE, _SLOT_FIELDS = range(5)

_ROUNDING = 2.0**-52
# Stands for a residual that was always 0: below any other's rounding, yet far from underflow.
_TINY = 1e-200


class Tableau(NamedTuple):
    edges: Floats
    """(p, ≥ m + p): each edge's change of the m fitted values, then of the p coefficients.
    The vertex's own rows have zeros."""
    by_row: Floats
    """Each row's `RESIDUAL` r; its `WEIGHT` w; its `LOOSE_WEIGHT`, which is 0 in the vertex; its
    `DUAL` value, the loose weight times ρ′(r); a fixed random `JITTER`; and room for a search."""
    by_slot: Floats
    """Each edge's `PULL`, Σ dual · change, and `SQUARES`, Σ change²; and its `COLUMN_NORM`."""


@inline
def carve_tableau(n: int, d: int, scratch: Floats) -> tuple[Tableau, Floats]:
    edges, scratch = carve(scratch, (1 + d, pitch(padded(n) + 1 + d)))
    by_row, scratch = carve(scratch, (_ROW_FIELDS, padded(n)))
    by_slot, scratch = carve(scratch, (_SLOT_FIELDS, 1 + d))
    return Tableau(edges, by_row, by_slot), scratch


@inline
def tableau_space(n: int, d: int) -> int:
    edges = space((1 + d) * (padded(n) + padded(1 + d) + LANES))
    return edges + space(_ROW_FIELDS * padded(n)) + space(_SLOT_FIELDS * (1 + d))


@inline
def _set_residuals(by_row: Floats, i: int, old: Vector, new: Vector, quantile: float) -> None:
    rounding = _ROUNDING * abs(old)
    jitter = select(rounding > 0.0, rounding, _TINY) * load(by_row, (JITTER, i))
    r = select(abs(new) > rounding, new, jitter)
    slope = select(r > 0.0, splat(quantile), quantile - 1.0)
    store(by_row, (RESIDUAL, i), r)
    store(by_row, (DUAL, i), slope * load(by_row, (LOOSE_WEIGHT, i)))


@jitable
def _eliminate(tableau: Tableau, slot: int) -> None:
    """Subtract from each edge its `_SHARE` of that slot's, and measure it afresh."""
    edges, by_row, by_slot = tableau
    source, duals, m = edges[slot], by_row[DUAL], by_row.shape[1]
    for j in range(len(edges)):
        edge, share = edges[j], -by_slot[_SHARE, j]
        pull = pull_odd = squares = squares_odd = splat(0.0)
        for i in range(0, m, LANES):
            change = fma(share, load(source, i), load(edge, i))
            store(edge, i, change)
            pull, pull_odd = pull_odd, fma(change, load(duals, i), pull)
            squares, squares_odd = squares_odd, fma(change, change, squares)
        for i in range(m, m + len(edges), LANES):
            store(edge, i, fma(share, load(source, i), load(edge, i)))
        by_slot[PULL, j], by_slot[SQUARES, j] = total(pull + pull_odd), total(squares + squares_odd)


@kernel
def load_tableau(
    rows: Rows, frame: Floats, problem: Problem, plane: Floats, tableau: Tableau, scratch: Floats
) -> None:
    """Fill the tableau at a plane, with every slot free."""
    edges, by_row, by_slot = tableau
    n, d, m = rows.X.n, rows.X.d, by_row.shape[1]
    block, scratch = carve(scratch, block_shape(d))
    for i in range(m):
        by_row[JITTER, i] = noise(i)
    for start in range(0, n, BLOCK):
        count = min(BLOCK, n - start)
        read_working(rows, frame, start, count, block)
        for i in range(0, count, LANES):
            w, r = load(block, (d + 1, i)), residuals_at(block, i, plane)
            store(by_row, (WEIGHT, start + i), w)
            store(by_row, (LOOSE_WEIGHT, start + i), w)
            _set_residuals(by_row, start + i, r, r, problem.quantile)
            store(edges, (0, start + i), select(w > 0.0, splat(problem.intercept), 0.0))
            for j in range(d):
                store(edges, (1 + j, start + i), load(block, (j, i)))
    for j in range(1 + d):
        fill(edges[j, m:], 0.0)
        edges[j, m + j], by_slot[_SHARE, j] = 1.0, 0.0
    _eliminate(tableau, 0)
    for j in range(1 + d):
        by_slot[COLUMN_NORM, j] = math.sqrt(by_slot[SQUARES, j])


@jitable
def pivot(tableau: Tableau, quantile: float, vertex: Integers, slot: int, row: int) -> None:
    """Move along the slot's edge until `row` is on the plane, and give it the slot."""
    edges, by_row, by_slot = tableau
    edge, leaving, m = edges[slot], vertex[slot], by_row.shape[1]
    step, inverse = by_row[RESIDUAL, row] / edge[row], 1.0 / edge[row]
    if leaving >= 0:
        edge[leaving], by_row[RESIDUAL, leaving] = 1.0, 0.0
        by_row[LOOSE_WEIGHT, leaving] = by_row[WEIGHT, leaving]
    vertex[slot], by_row[LOOSE_WEIGHT, row] = row, 0.0
    for j in range(len(edges)):
        by_slot[_SHARE, j], edges[j, row] = edges[j, row] if j != slot else 0.0, 0.0
    for i in range(0, m, LANES):
        r, change = load(by_row, (RESIDUAL, i)), load(edge, i)
        _set_residuals(by_row, i, r, fma(-step, change, r), quantile)
        store(edge, i, change * inverse)
    for i in range(m, m + len(edges), LANES):
        store(edge, i, load(edge, i) * inverse)
    _eliminate(tableau, slot)
