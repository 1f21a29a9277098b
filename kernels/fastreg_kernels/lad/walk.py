"""Exchanges among all the rows without a tableau, for when no band around IRLS's plane will do.

Only the edges' coefficients are kept, so each exchange reads X once and needs no more memory than
the survey. Noise in y stands in for the tableau's care over ties. The walk proves nothing: it ends
at a vertex that folding can verify.
"""

import math
from typing import NamedTuple

from fastreg_kernels.gram import SCALE
from fastreg_kernels.jit import driver, inline, kernel, sizing
from fastreg_kernels.lad.problem import (
    EXCHANGES,
    Problem,
    Progress,
    forget,
    iterations_left,
    read_field,
)
from fastreg_kernels.lad.reweighting import find_changes
from fastreg_kernels.lad.search import LEAST_MASS, Line, breakpoints, stopping_row
from fastreg_kernels.lad.survey import (
    DUAL,
    KEY,
    RESIDUAL,
    TIE,
    WEIGHT,
    count_keys,
    distance_between,
    magnitude,
    take_survey,
)
from fastreg_kernels.lad.tables import block_space, read_working
from fastreg_kernels.matrix import Rows
from fastreg_kernels.scratch import Floats, carve, fill, padded, reserve, space
from fastreg_kernels.simd import LANES, Vector, bits, fma, load, select, splat, store, total
from fastreg_kernels.vectors import add_multiple, inner, set_multiple

# As a share of a mean residual: far above the rounding that the steps leave in one.
_JITTER = 2.0**-24
# A slot takes a few exchanges. This many mean that rounding has the walk going round.
_MOST_EXCHANGES_A_SLOT = 30


class _Walk(NamedTuple):
    edges: Floats
    """(p, p): each edge's change of the plane; see `tableau`. A zero edge is left alone."""
    sums: Floats
    """(p + 1, LANES): the lanes of Σ dual · a, for each column a of [1 X], and of Σ w."""
    block: Floats
    """(d + 2, LANES): a vector of rows."""
    vector: Floats
    """(2, padded(p)): room for a row or a gradient, and zeros."""


@inline
def _dual(r: Vector, quantile: float) -> Vector:
    return select(r > 0.0, splat(quantile), select(r < 0.0, splat(quantile - 1.0), 0.0))


@inline
def _add_rows(rows: Rows, frame: Floats, i: int, change: Vector, walk: _Walk) -> None:
    """Add a vector of rows, whose ρ′ has had that change, to the sums."""
    d, sums = rows.X.d, walk.sums
    read_working(rows, frame, i, min(LANES, rows.X.n - i), walk.block)
    duals = change * load(walk.block, (d + 1, 0))
    for j in range(1 + d):
        a = load(walk.block, (j - 1, 0)) if j else splat(1.0)
        store(sums, (j, 0), fma(duals, a, load(sums, (j, 0))))


@kernel
def _start(rows: Rows, frame: Floats, problem: Problem, survey: Floats, walk: _Walk) -> None:
    p = len(walk.edges)
    for array in walk:
        fill(array, 0.0)
    for j in range(1 - problem.intercept, p):
        walk.edges[j, j] = 1.0
    for i in range(0, rows.X.n, LANES):
        _add_rows(rows, frame, i, _dual(load(survey, (RESIDUAL, i)), problem.quantile), walk)
        store(walk.sums, (p, 0), load(walk.sums, (p, 0)) + load(survey, (WEIGHT, i)))


@inline
def _choose_edge(
    frame: Floats, quantile: float, w: Floats, walk: _Walk, progress: Progress
) -> tuple[int, float, float]:
    """Return the slot to change, or −1, the sign of its step, and how fast the loss falls."""
    gradient, best, steepest = walk.vector[0], (-1, 0.0, 0.0), 0.0
    for j in range(len(walk.sums) - 1):
        gradient[j] = total(load(walk.sums, (j, 0)))
    rounding = TIE * total(load(walk.sums, (len(walk.edges), 0)))
    for slot, row in enumerate(progress.vertex):
        edge = walk.edges[slot]
        pull, size = inner(edge, gradient), magnitude(frame, edge)
        if row < 0 and size:
            return slot, math.copysign(1.0, pull), abs(pull)
        rate = abs(pull) - w[max(row, 0)] * (1.0 - quantile if pull > 0.0 else quantile)
        if rate > rounding * size:
            norm = distance_between(frame, edge, walk.vector[1])
            if rate > steepest * norm:
                best, steepest = (slot, math.copysign(1.0, pull), rate), rate / norm
    return best


@inline
def _pivot(rows: Rows, frame: Floats, slot: int, row: int, walk: _Walk) -> None:
    """Make the slot's edge raise the row by 1, and the others keep it on the plane."""
    a, edge = walk.vector[0], walk.edges[slot]
    read_working(rows, frame, row, 1, walk.block)
    for j in range(len(edge)):
        a[j] = walk.block[j - 1, 0] if j else 1.0
    set_multiple(edge, 1.0 / inner(edge, a), edge)
    for other in range(len(edge)):
        if other != slot:
            add_multiple(walk.edges[other], -inner(walk.edges[other], a), edge)


@kernel
def _exchange(
    rows: Rows, frame: Floats, quantile: float, survey: Floats, walk: _Walk, progress: Progress
) -> bool:
    """Make one exchange, or tell that no edge goes downhill. `DUAL` takes the edge's changes."""
    (plane, vertex, tally), w_scale = progress, frame[SCALE, rows.X.d + 1]
    r, w, changes = survey[RESIDUAL], survey[WEIGHT], survey[DUAL]
    slot, sign, rate = _choose_edge(frame, quantile, w, walk, progress)
    if slot < 0:
        return False
    edge, free, row = walk.edges[slot], vertex[slot] < 0, -1
    find_changes(rows.X, frame, edge, changes, walk.vector[0])
    for other, held in enumerate(vertex):
        if held >= 0 and other != slot:
            changes[held] = 0.0
    line = Line(r, w, survey[KEY], w)  # The masses take the place of the weights for a while.
    for side in range(1 + free):  # A free slot's edge may be level, with rows on one side only.
        if row < 0:
            whole = breakpoints(
                line, changes, -sign if side else sign, TIE * magnitude(frame, edge)
            )
            row = stopping_row(line, max(rate, free * LEAST_MASS * whole), whole, math.nan)
            read_field(rows.w, w_scale, 0.0, w)
    if row < 0:
        fill(edge, 0.0)
        return True
    step = r[row] / changes[row]
    for i in range(0, len(r), LANES):
        old = load(r, i)
        new = select(load(w, i) > 0.0, fma(-step, load(changes, i), old), 0.0)
        store(r, i, new)
        if i <= row < i + LANES:
            r[row] = 0.0
            new = load(r, i)
        change = _dual(new, quantile) - _dual(old, quantile)
        if bits(~(change == 0.0)):
            _add_rows(rows, frame, i, change, walk)
    add_multiple(plane, step, edge)
    _pivot(rows, frame, slot, row, walk)
    vertex[slot], tally[EXCHANGES] = row, tally[EXCHANGES] + 1
    return True


@sizing
def walk_space(d: int) -> int:
    own = space((1 + d) ** 2) + 2 * space((2 + d) * LANES) + space(2 * padded(1 + d))
    return own + block_space(d)


@driver
def walk_to_vertex(
    rows: Rows,
    frame: Floats,
    problem: Problem,
    jitter: float,
    survey: Floats,
    progress: Progress,
    scratch: Floats,
) -> float:
    """Like `approach`, from the plane and the survey that it left, and with its jitter if any."""
    d = rows.X.d
    edges, scratch = carve(reserve(scratch, walk_space(d)), (1 + d, 1 + d))
    sums, scratch = carve(scratch, (2 + d, LANES))
    block, scratch = carve(scratch, (2 + d, LANES))
    vector, scratch = carve(scratch, (2, padded(1 + d)))
    walk, jitter = _Walk(edges, sums, block, vector), jitter or _JITTER * count_keys(survey[KEY])[1]
    take_survey(rows, frame, progress.plane, jitter, survey, scratch)
    forget(progress.vertex)
    _start(rows, frame, problem, survey, walk)
    for _ in range(min(_MOST_EXCHANGES_A_SLOT * (1 + d), iterations_left(problem, progress))):
        if not _exchange(rows, frame, problem.quantile, survey, walk, progress):
            break
    take_survey(rows, frame, progress.plane, jitter, survey, scratch)
    return jitter
