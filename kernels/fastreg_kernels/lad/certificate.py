"""The plane through a vertex, and the proof of its optimality, both from the rows themselves."""

import math

from fastreg_kernels.compensated import add_product, two_sum
from fastreg_kernels.jit import inline, kernel, sizing
from fastreg_kernels.lad.problem import Progress
from fastreg_kernels.lad.tableau import COLUMN_NORM, DUAL, PULL, WEIGHT, Tableau
from fastreg_kernels.lad.tables import residuals_at
from fastreg_kernels.moments import EPSILON
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, Integers, carve, padded, space
from fastreg_kernels.simd import LANES, Vector, fma, load, select, splat, store, total
from fastreg_kernels.triangular import dot

PROOF = 2.0**-46
"""The miss that a certificate may have."""
# The first solves for the plane. Each of the others gains as many digits as the edges have.
_CORRECTIONS = 3


@inline
def _fit_vertex(
    table: Floats, tableau: Tableau, corner: Floats, progress: Progress, work: Floats
) -> None:
    """Put the plane through the vertex's rows. Free slots keep their value.

    `corner` becomes the table of those rows, with the weight 1, or 0 for a free slot.
    """
    (plane, vertex, _), point, misses = progress, work[0], work[1]
    p, m = len(plane), tableau.by_row.shape[1]
    store(point, len(point) - LANES, splat(0.0))
    for k in range(p + 1):
        store(corner, (k, len(point) - LANES), splat(0.0))
    for j in range(p):
        point[j], corner[p, j] = plane[j] if vertex[j] < 0 else 0.0, vertex[j] >= 0
        for k in range(p):
            corner[k, j] = table[k, max(vertex[j], 0)]
    for _ in range(_CORRECTIONS):
        for j in range(0, p, LANES):
            high, low = two_sum(load(corner, (p - 1, j)), splat(-point[0]))
            for k in range(1, p):
                high, low = add_product(high, low, load(corner, (k - 1, j)), -point[k], 0.0)
            store(misses, j, select(load(corner, (p, j)) > 0.0, high + low, 0.0))
        for k in range(0, p, LANES):
            change = splat(0.0)
            for j in range(p):
                change = fma(misses[j], load(tableau.edges, (j, m + k)), change)
            store(point, k, load(point, k) + change)
    for j in range(p):
        plane[j] = point[j]


@inline
def _sum_columns(table: Floats, duals: Floats, sums: Floats) -> None:
    """Fill sums[j] with the lanes of Σ dual·a and Σ |dual·a|, for each column a of [1 X]."""
    for j in range(len(sums)):
        signed = size = splat(0.0)
        for start in range(0, len(duals), BLOCK):  # Blocks keep the rounding of long sums down.
            part = part_size = splat(0.0)
            for i in range(start, min(start + BLOCK, len(duals)), LANES):
                term = load(duals, i) * (load(table, (j - 1, i)) if j else splat(1.0))
                part, part_size = part + term, part_size + abs(term)
            signed, size = signed + part, size + part_size
        store(sums, (j, 0, 0), signed)
        store(sums, (j, 1, 0), size)


@inline
def _balance(sums: Floats, k: int, corner: Floats, pulls: Floats, typical: float) -> Vector:
    """Return Σ dual·a for column k of [1 X], the vertex's rows included, and its terms' size."""
    signed, size = load(sums, (k, 0, 0)), load(sums, (k, 1, 0))
    for j in range(0, len(pulls), LANES):
        pull, a = load(pulls, j), load(corner, (len(corner) - 1, j))
        a = a * load(corner, (k - 1, j)) if k else a
        signed, size = fma(-pull, a, signed), fma(abs(pull) + typical, abs(a), size)
    return total(signed), total(size)


@inline
def _refine_pulls(tableau: Tableau, quantile: float, vertex: Integers, left: Floats) -> None:
    """Have the vertex's duals take up what is `left` of each column's sum, within their bounds."""
    edges, by_row, by_slot = tableau
    for j in range(len(vertex)):
        if vertex[j] >= 0:
            pull, w = by_slot[PULL, j], by_row[WEIGHT, vertex[j]]
            refined = pull + dot(edges[j][by_row.shape[1] :], left, len(vertex))
            low, high = min(pull, -quantile * w), max(pull, (1.0 - quantile) * w)
            by_slot[PULL, j] = min(max(refined, low), high)


@kernel
def certify(
    table: Floats, quantile: float, tableau: Tableau, progress: Progress, scratch: Floats
) -> float:
    """Put the plane through the vertex. Return by how much the duals fail to prove it optimal.

    They prove it if each has its residual's sign and they are orthogonal to the columns. The result
    is the larger miss, relative to the terms that make it: a change of the data that small
    would make the proof exact.
    """
    d, (plane, vertex, _), duals = len(table) - 2, progress, tableau.by_row[DUAL]
    corner, scratch = carve(scratch, (d + 2, padded(1 + d)))
    work, scratch = carve(scratch, (2, padded(1 + d)))
    sums, scratch = carve(scratch, (1 + d, 2, LANES))
    _fit_vertex(table, tableau, corner, progress, work)
    _sum_columns(table, duals, sums)
    gap, norms, magnitude = splat(0.0), tableau.by_slot[COLUMN_NORM], 0.0
    for i in range(0, len(duals), LANES):
        loss = load(duals, i) * residuals_at(table, i, plane)
        gap -= select(loss > 0.0, 0.0, loss)
    for k in range(1 + d):
        magnitude += abs(plane[k]) * norms[k] / math.sqrt(len(duals))
    # A coefficient or a pull that should be 0 is left with rounding from the others.
    duals_size = total(load(sums, (0, 1, 0)))
    left, refined = work[1], False
    while True:
        worst, fitted = 0.0, EPSILON * magnitude * duals_size
        for k in range(0 if norms[0] else 1, 1 + d):
            left[k], size = _balance(
                sums, k, corner, tableau.by_slot[PULL], duals_size / len(duals)
            )
            worst = max(worst, abs(left[k]) / size if size else 0.0)
            fitted += size * abs(plane[k])
        if refined or worst <= PROOF:
            break
        _refine_pulls(tableau, quantile, vertex, left)
        refined = True
    return worst if total(gap) <= worst * fitted else total(gap) / fitted


@sizing
def certify_space(d: int) -> int:
    return space((d + 2) * padded(1 + d)) + space(2 * padded(1 + d)) + space((1 + d) * 2 * LANES)
