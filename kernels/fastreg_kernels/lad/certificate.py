"""The plane through a vertex, and the proof of its optimality, both from the rows themselves."""

from fastreg_kernels.compensated import add_product, two_sum
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.lad.problem import (
    Progress,
    block_shape,
    gather,
    gather_space,
    read_working,
    residuals_at,
)
from fastreg_kernels.lad.survey import magnitude
from fastreg_kernels.lad.tableau import COLUMN_NORM, DUAL, PULL, Tableau
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import EPSILON
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, carve, fill, space
from fastreg_kernels.simd import LANES, fma, load, select, splat, store, total

# The first solves for the plane. Each of the others gains as many digits as the edges have.
_CORRECTIONS = 3


@inline
def _fit_vertex(tableau: Tableau, table: Floats, progress: Progress, misses: Floats) -> None:
    """Put the plane through the vertex's rows, which `table` holds. Free slots keep their value."""
    plane, vertex, p, m = progress.plane, progress.vertex, len(table), tableau.by_row.shape[1]
    for j in range(p):
        plane[j] = plane[j] if vertex[j] < 0 else 0.0
    for _ in range(_CORRECTIONS):
        for j in range(p):
            high, low = two_sum(table[j, p - 1], -plane[0])
            for k in range(1, p):
                high, low = add_product(high, low, table[j, k - 1], -plane[k], 0.0)
            misses[j] = high + low if vertex[j] >= 0 else 0.0
        for k in range(p):
            change = 0.0
            for j in range(p):
                change = fma(misses[j], tableau.edges[j, m + k], change)
            plane[k] += change


@inline
def _add_block(block: Floats, count: int, duals: Floats, sums: Floats) -> None:
    """Add to sums[j] the lanes of Σ dual·a and Σ |dual·a|, for each column a of [1 X]."""
    for j in range(len(sums)):
        signed = size = splat(0.0)
        for i in range(0, count, LANES):
            term = load(duals, i) * (load(block, (j - 1, i)) if j else splat(1.0))
            signed, size = signed + term, size + abs(term)
        store(sums, (j, 0, 0), load(sums, (j, 0, 0)) + signed)
        store(sums, (j, 1, 0), load(sums, (j, 1, 0)) + size)


@kernel
def certify(
    rows: Rows, frame: Floats, tableau: Tableau, progress: Progress, scratch: Floats
) -> float:
    """Put the plane through the vertex. Return by how much the duals fail to prove it optimal.

    They prove it if each has its residual's sign and they are orthogonal to the columns. The result
    is the larger miss, relative to the terms that make it: a change of the data that small
    would make the proof exact.
    """
    n, d, (plane, vertex, _) = rows.X.n, rows.X.d, progress
    table, scratch = carve(scratch, (1 + d, d + 2))
    misses, scratch = carve(scratch, (1 + d,))
    sums, scratch = carve(scratch, (1 + d, 2, LANES))
    gather(rows, frame, vertex, table, scratch)
    _fit_vertex(tableau, table, progress, misses)
    block, scratch = carve(scratch, block_shape(d))
    fill(sums, 0.0)
    gap = splat(0.0)
    for start in range(0, n, BLOCK):
        count, duals = min(BLOCK, n - start), tableau.by_row[DUAL, start:]
        read_working(rows, frame, start, count, block)
        _add_block(block, count, duals, sums)
        for i in range(0, count, LANES):
            loss = load(duals, i) * residuals_at(block, i, plane)
            gap -= select(loss > 0.0, 0.0, loss)
    # A coefficient or a pull that should be 0 is left with rounding from the others.
    duals_size = total(load(sums, (0, 1, 0)))
    worst, fitted = 0.0, EPSILON * magnitude(frame, plane) * duals_size
    for k in range(0 if tableau.by_slot[COLUMN_NORM, 0] else 1, 1 + d):
        signed, size = total(load(sums, (k, 0, 0))), total(load(sums, (k, 1, 0)))
        for j in range(1 + d):
            pull, a = tableau.by_slot[PULL, j], (table[j, k - 1] if k else 1.0) * (vertex[j] >= 0)
            signed, size = signed - pull * a, size + (abs(pull) + duals_size / n) * abs(a)
        worst, fitted = (
            max(worst, abs(signed) / size if size else 0.0),
            fitted + size * abs(plane[k]),
        )
    return worst if total(gap) <= worst * fitted else total(gap) / fitted


@jitable
def certify_space(d: int) -> int:
    own = space((1 + d) * (d + 2)) + space(1 + d) + space((1 + d) * 2 * LANES)
    return own + gather_space(d)
