"""The exact solver: from vertex to vertex by the steepest edge, as far as the loss falls."""

import math

from fastreg_kernels.jit import driver, inline, kernel, sizing
from fastreg_kernels.lad.certificate import PROOF, certify, certify_space
from fastreg_kernels.lad.entering import PANEL_ROWS, enter_rows, entering_space
from fastreg_kernels.lad.pace import in_one_call_if_brief
from fastreg_kernels.lad.problem import EXCHANGES, NO_ROW, Problem, Progress, iterations_left
from fastreg_kernels.lad.search import LEAST_MASS, breakpoints, line_of, size_up, stopping_row
from fastreg_kernels.lad.tableau import (
    NOISE,
    PULL,
    SQUARES,
    STEP,
    WEIGHT,
    Tableau,
    carve_tableau,
    is_void,
    load_tableau,
    measure_edges,
    pivot,
    tableau_space,
)
from fastreg_kernels.lad.tables import read_working, table_shape, table_space
from fastreg_kernels.matrix import Rows
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, space
from fastreg_kernels.status import Status

# A smaller share of an edge is no pivot: it is what rounding leaves of a zero.
_LEAST_PIVOT = 2.0**-43
# A failed proof brings a fresh tableau, whose certificate may miss by 16 times more.
_TABLEAUS = 4
# Tableau entries updated between returns to the driver, which hears Ctrl-C: about 0.1 s.
_ENTRIES_A_CALL = 2**28
# A slot takes under a dozen exchanges. This many mean that rounding has the method going round.
_MOST_EXCHANGES_A_SLOT = 500


@inline
def _steepest_edge(
    tableau: Tableau, quantile: float, vertex: Integers, rounding: float
) -> tuple[int, float]:
    """Return the slot to change, or −1 at the optimum, and how fast the loss falls on its edge.

    Free slots come first. A pull is uncertain by `rounding` times its edge's norm.
    """
    _, by_row, by_slot = tableau
    best, best_rate, steepest, filling = -1, 0.0, 0.0, False
    for slot in range(len(vertex)):
        row, pull, norm = vertex[slot], by_slot[PULL, slot], math.sqrt(by_slot[SQUARES, slot])
        if row >= 0:
            own = by_row[WEIGHT, row] * (1.0 - quantile if pull > 0.0 else quantile)
            rate = abs(pull) - own - rounding * norm
            if not filling and rate > steepest * norm + rounding * norm:
                best, best_rate, steepest = slot, rate, rate / norm
        elif (not filling or abs(pull) > steepest * norm) and not is_void(tableau, slot):
            best, best_rate, steepest, filling = slot, abs(pull), abs(pull) / norm, True
    return best, best_rate


@inline
def _entering_row(tableau: Tableau, slot: int, free: bool, rate: float, guess: float) -> int:
    """Return the row at which the loss stops falling along the slot's edge, or −1 if none."""
    edges, by_row, by_slot = tableau
    norm = math.sqrt(by_slot[SQUARES, slot])
    least = _LEAST_PIVOT * (norm if free else min(norm, 1.0))
    sign, whole = math.copysign(1.0, by_slot[PULL, slot]), 0.0
    for _ in range(1 + free):  # A free slot's edge may be level, with rows on one side only.
        if not whole:
            whole, sign = breakpoints(line_of(by_row), edges[slot], sign, least), -sign
    if not whole > 0.0:
        return -1
    return stopping_row(line_of(by_row), max(rate, free * LEAST_MASS * whole), whole, guess)


@kernel
def advance(tableau: Tableau, quantile: float, progress: Progress, most: int) -> bool:
    """Make at most that many exchanges, and tell whether no edge goes downhill any more."""
    vertex, by_slot = progress.vertex, tableau.by_slot
    # Step · squares / rate of the last exchange predicts the next.
    dual_squares, softness = size_up(tableau.by_row)
    for done in range(most + 1):
        slot, rate = _steepest_edge(tableau, quantile, vertex, NOISE * math.sqrt(dual_squares))
        if slot < 0 or done == most:
            return slot < 0
        unit = rate / by_slot[SQUARES, slot]
        row = _entering_row(tableau, slot, vertex[slot] < 0, rate, softness * unit)
        if row < 0:
            break
        softness = tableau.by_row[STEP, row] / unit
        dual_squares = pivot(tableau, quantile, vertex, slot, row)
        progress.tally[EXCHANGES] += 1
    return True


@inline
def _take_vertex(vertex: Integers, n: int, warm: Integers) -> int:
    """Move those of its rows that exist to `warm`, and count them."""
    known = 0
    for j in range(len(vertex)):
        warm[known] = vertex[j]
        known, vertex[j] = known + int(0 <= vertex[j] < n), NO_ROW
    return known


@driver
def solve_tableau(
    table: Floats, n: int, problem: Problem, tableau: Tableau, progress: Progress, scratch: Floats
) -> Status:
    """Move a fresh tableau of a table's n rows to the optimum, by way of the progress's vertex."""
    plane, vertex, tally = progress
    warm, scratch = carve_integers(scratch, vertex.shape)
    chunk, proof = 1 + int(_ENTRIES_A_CALL / tableau.edges.size), PROOF
    for attempt in range(_TABLEAUS):
        if attempt:
            load_tableau(table, problem, plane, tableau)
        measure_edges(tableau)
        known = _take_vertex(vertex, n, warm)
        for j in range(0, known, PANEL_ROWS):
            panel = warm[j : min(j + PANEL_ROWS, known)]
            enter_rows(tableau, problem.quantile, panel, vertex, scratch)
        stop = tally[EXCHANGES] + min(
            iterations_left(problem, progress), _MOST_EXCHANGES_A_SLOT * len(vertex)
        )
        while True:
            most = max(0, min(chunk, stop - tally[EXCHANGES]))
            optimal = advance(tableau, problem.quantile, progress, most)
            if optimal or tally[EXCHANGES] >= stop:
                break
        miss = certify(table, problem.quantile, tableau, progress, scratch)
        if optimal and miss <= proof:
            return Status.OK
        proof *= 16.0
        if iterations_left(problem, progress) <= 0:
            break
    return Status.NOT_CONVERGED


@kernel
def _solve_by_exchange(
    rows: Rows, frame: Floats, problem: Problem, progress: Progress, scratch: Floats
) -> Status:
    n, d = rows.X.n, rows.X.d
    table, scratch = carve(scratch, table_shape(n, d))
    tableau, scratch = carve_tableau(n, d, scratch)
    read_working(rows, frame, 0, n, table)
    load_tableau(table, problem, progress.plane, tableau)
    return solve_tableau(table, n, problem, tableau, progress, scratch)


@sizing
def exchange_space(n: int, d: int) -> int:
    own = table_space(n, d) + tableau_space(n, d) + space(1 + d)
    return own + max(entering_space(d), certify_space(d))


solve_by_exchange = in_one_call_if_brief(_solve_by_exchange, exchange_space)
"""``solve_by_exchange(rows, frame, problem, progress, scratch)``.

Move to the optimum from the vertex, as far as there is one, and otherwise from the plane.
"""
