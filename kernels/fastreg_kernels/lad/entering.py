"""A warm start: many given rows enter a tableau's free slots in one product of matrices.

Gauss–Jordan steps run on those rows' own entries, a `panel` (rows, slots + 1) whose last column
has their residuals. An entered row's line of it then says what share of its slot's old edge each
new edge gets, and the residuals.
"""

import math

from fastreg_kernels.crew import crew_size, shared
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.lad.tableau import (
    LOOSE_WEIGHT,
    RESIDUAL,
    SHARED_ENTRIES,
    SQUARES,
    Tableau,
    is_void,
    measure_edges,
    set_residuals,
)
from fastreg_kernels.scratch import (
    Floats,
    Integers,
    carve,
    carve_integers,
    fill,
    padded,
    space,
    stack_room,
    view,
)
from fastreg_kernels.simd import LANES, address, fma, load, splat, store
from fastreg_kernels.tile import TILE_COLUMNS, VECTOR_BYTES, tile

PANEL_ROWS = 32
"""Enough to pay for a pass over the tableau, and few enough that the edges' norms stay apt."""
# A row is passed over if it would cost the tableau more digits than this.
_LEAST_PIVOT = 1e-6


@inline
def _best_slot(line: Floats, scales: Floats) -> int:
    best, largest = -1, _LEAST_PIVOT
    for slot in range(len(scales)):
        share = abs(line[slot]) * scales[slot]
        if share > largest:
            best, largest = slot, share
    return best


@inline
def _clear(panel: Floats, k: int, slot: int) -> None:
    """Take the step that gives the slot to line k, and keep that step in the line."""
    line, inverse = panel[k], 1.0 / panel[k, slot]
    line[slot] = -1.0
    for j in range(0, len(line), LANES):
        store(line, j, load(line, j) * -inverse)
    for other in range(len(panel)):
        share = panel[other, slot]
        if other != k:
            for j in range(0, len(line), LANES):
                store(panel, (other, j), fma(share, load(line, j), load(panel, (other, j))))
            panel[other, slot] = share * inverse


@jitable
def _transform(
    part: int, seat: int, tableau: Tableau, quantile: float, panel: Floats, slots: Integers, of: int
) -> None:
    """Apply the panel to one part of the tableau's columns, a strip at a time."""
    old = view(0.0, stack_room(PANEL_ROWS * TILE_COLUMNS), (PANEL_ROWS, TILE_COLUMNS))
    edges, by_row, _ = tableau
    p, m = len(edges), by_row.shape[1]
    vectors = (m + padded(p)) // LANES
    stop = vectors * (part + 1) // of * LANES
    for first in range(vectors * part // of * LANES, stop, TILE_COLUMNS):
        width = min(TILE_COLUMNS, stop - first)
        for i in range(first, first + width, LANES):
            step = splat(0.0)
            for k in range(len(slots)):
                change = load(edges, (slots[k], i))
                store(old, (k, i - first), change)
                store(edges, (slots[k], i), splat(0.0))
                step = fma(panel[k, p], change, step)
            if i < m:
                r = load(by_row, (RESIDUAL, i))
                set_residuals(by_row, i, r, r + step, quantile)
        b = address(old), old.strides[0], VECTOR_BYTES
        for j in range(0, p, LANES):
            c = address(edges, (j, first)), edges.strides[0]
            a = address(panel, (0, j)), panel.strides[0]
            tile(p - j, width // LANES, c, a, b, len(slots), 1.0, a)


_transform_parts = shared(_transform)


@kernel
def enter_rows(
    tableau: Tableau, quantile: float, rows: Integers, vertex: Integers, scratch: Floats
) -> None:
    """Give free slots to those of up to `PANEL_ROWS` rows that are independent of the vertex's."""
    edges, by_row, by_slot = tableau
    p, entered = len(edges), 0
    panel, scratch = carve(scratch, (len(rows), padded(p + 1)))
    scales, scratch = carve(scratch, (p,))
    slots, scratch = carve_integers(scratch, (len(rows),))
    fill(panel, 0.0)
    for j in range(p):
        free = vertex[j] < 0 and not is_void(tableau, j)
        scales[j] = 1.0 / math.sqrt(by_slot[SQUARES, j]) if free else 0.0
        for k in range(len(rows)):
            panel[k, j] = edges[j, rows[k]]
    for k in range(len(rows)):
        panel[k, p] = by_row[RESIDUAL, rows[k]]
    for k in range(len(rows)):
        slot = _best_slot(panel[k], scales)
        if slot >= 0:
            for j in range(0, p + 1, LANES):
                store(panel, (entered, j), load(panel, (k, j)))
            _clear(panel, entered, slot)
            vertex[slot], scales[slot], by_row[LOOSE_WEIGHT, rows[k]] = rows[k], 0.0, 0.0
            slots[entered], entered = slot, entered + 1
    if entered:
        parts = crew_size() if edges.size * entered > 4 * SHARED_ENTRIES else 1
        _transform_parts(parts, parts, tableau, quantile, panel, slots[:entered], parts)
        for j in range(p):
            for k in range(entered):
                edges[j, vertex[slots[k]]] = 0.0
        measure_edges(tableau)


@inline
def entering_space(d: int) -> int:
    return space(min(1 + d, PANEL_ROWS) * padded(d + 2)) + space(1 + d) + PANEL_ROWS
