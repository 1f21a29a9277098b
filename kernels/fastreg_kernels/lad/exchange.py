"""The exact solver: from vertex to vertex by the steepest edge, as far as the loss falls."""

import math

from fastreg_kernels.jit import driver, inline, jitable, kernel
from fastreg_kernels.lad.certificate import certify, certify_space
from fastreg_kernels.lad.problem import EXCHANGES, Problem, Progress, forget, iterations_left
from fastreg_kernels.lad.selection import breakpoints, weighted_quantile
from fastreg_kernels.lad.tableau import (
    COLUMN_NORM,
    DUAL,
    LOOSE_WEIGHT,
    MASS,
    PULL,
    RESIDUAL,
    SQUARES,
    STEP,
    WEIGHT,
    Tableau,
    carve_tableau,
    load_tableau,
    pivot,
    tableau_space,
)
from fastreg_kernels.matrix import Rows
from fastreg_kernels.scratch import Floats, Integers, carve_integers, reserve, space
from fastreg_kernels.simd import LANES, bits, load
from fastreg_kernels.status import Status
from fastreg_kernels.triangular import dot

# A sum is rounding below this share of its terms: a few dozen ulps.
_NOISE = 2.0**-48
# A smaller share of an edge is no pivot: it is what rounding leaves of a zero.
_LEAST_PIVOT = 2.0**-43
# A row of a warm start is passed over if it would cost the tableau more digits than this.
_LEAST_WARM_PIVOT = 1e-6
# A free slot's search passes at least this share of the mass, and so never stops on a tiny pivot.
_LEAST_MASS = 2.0**-20
# The miss that a certificate may have. Each fresh tableau is allowed 16 times more than the last.
_PROOF, _TABLEAUS = 2.0**-46, 4
# Tableau entries updated between returns to the driver, which hears Ctrl-C: about 0.1 s.
_ENTRIES_A_CALL = 2**28
# A slot takes under a dozen exchanges. This many mean that rounding has the method going round.
_MOST_EXCHANGES_A_SLOT = 500


@inline
def _is_void(tableau: Tableau, slot: int) -> bool:
    """Tell whether a free slot's edge changes no fitted value: these rows lack that direction."""
    terms, m = 0.0, tableau.by_row.shape[1]
    for k in range(len(tableau.edges)):
        terms += abs(tableau.edges[slot, m + k]) * tableau.by_slot[COLUMN_NORM, k]
    return not math.sqrt(tableau.by_slot[SQUARES, slot]) > _NOISE * terms


@inline
def _steepest_edge(tableau: Tableau, quantile: float, vertex: Integers) -> tuple[int, float]:
    """Return the slot to change, or −1 at the optimum, and how fast the loss falls on its edge.

    Free slots come first.
    """
    _, by_row, by_slot = tableau
    rounding = _NOISE * math.sqrt(dot(by_row[DUAL], by_row[DUAL], by_row.shape[1]))
    best, best_rate, steepest, filling = -1, 0.0, 0.0, False
    for slot, row in enumerate(vertex):
        pull, norm = by_slot[PULL, slot], math.sqrt(by_slot[SQUARES, slot])
        if row >= 0:
            own = by_row[WEIGHT, row] * (1.0 - quantile if pull > 0.0 else quantile)
            rate = abs(pull) - own - rounding * norm
            if not filling and rate > steepest * norm + rounding * norm:
                best, best_rate, steepest = slot, rate, rate / norm
        elif (not filling or abs(pull) > steepest * norm) and not _is_void(tableau, slot):
            best, best_rate, steepest, filling = slot, abs(pull), abs(pull) / norm, True
    return best, best_rate


@inline
def _entering_row(tableau: Tableau, slot: int, free: bool, rate: float, guess: float) -> int:
    """Return the row at which the loss stops falling along the slot's edge, or −1 if none."""
    edges, by_row, by_slot = tableau
    steps, masses, norm = by_row[STEP], by_row[MASS], math.sqrt(by_slot[SQUARES, slot])
    least = _LEAST_PIVOT * (norm if free else min(norm, 1.0))
    sign, whole = math.copysign(1.0, by_slot[PULL, slot]), 0.0
    for _ in range(1 + free):  # A free slot's edge may be level, with rows on one side only.
        if not whole:
            r, w = by_row[RESIDUAL], by_row[LOOSE_WEIGHT]
            whole, sign = breakpoints(r, edges[slot], w, sign, least, (steps, masses)), -sign
    if not whole > 0.0:
        return -1
    step = weighted_quantile(steps, masses, max(rate, free * _LEAST_MASS * whole), guess)
    row, heaviest = -1, 0.0
    for start in range(0, len(steps), LANES):
        for i in range(start, start + LANES if bits(load(steps, start) == step) else start):
            if steps[i] == step and masses[i] > heaviest:
                row, heaviest = i, masses[i]
    return row


@kernel
def advance(tableau: Tableau, quantile: float, progress: Progress, most: int) -> bool:
    """Make at most that many exchanges, and tell whether no edge goes downhill any more."""
    vertex, by_slot = progress.vertex, tableau.by_slot
    softness = math.nan  # Step · squares / rate of the last exchange, which predicts the next.
    for done in range(most + 1):
        slot, rate = _steepest_edge(tableau, quantile, vertex)
        if slot < 0 or done == most:
            return slot < 0
        unit = rate / by_slot[SQUARES, slot]
        row = _entering_row(tableau, slot, vertex[slot] < 0, rate, softness * unit)
        if row < 0:
            break
        softness = tableau.by_row[STEP, row] / unit
        pivot(tableau, quantile, vertex, slot, row)
        progress.tally[EXCHANGES] += 1
    return True


@kernel
def enter_rows(tableau: Tableau, quantile: float, rows: Integers, vertex: Integers) -> None:
    """Give free slots to those of the rows that exist and are independent of the vertex's."""
    for row in rows:
        best, largest = -1, _LEAST_WARM_PIVOT
        for slot in range(len(vertex) if 0 <= row < tableau.by_row.shape[1] else 0):
            if vertex[slot] < 0:
                share = abs(tableau.edges[slot, row]) / math.sqrt(tableau.by_slot[SQUARES, slot])
                if share > largest and not _is_void(tableau, slot):
                    best, largest = slot, share
        if best >= 0:
            pivot(tableau, quantile, vertex, best, row)


@driver
def solve_by_exchange(
    rows: Rows, frame: Floats, problem: Problem, progress: Progress, scratch: Floats
) -> Status:
    """Move to the optimum from the vertex, as far as there is one, and otherwise from the plane."""
    n, d, (plane, vertex, tally) = rows.X.n, rows.X.d, progress
    tableau, scratch = carve_tableau(n, d, reserve(scratch, exchange_space(n, d)))
    warm, scratch = carve_integers(scratch, (1 + d,))
    chunk = 1 + _ENTRIES_A_CALL // tableau.edges.size
    for attempt in range(_TABLEAUS):
        for j in range(1 + d):
            warm[j] = vertex[j]
        forget(vertex)
        load_tableau(rows, frame, problem, plane, tableau, scratch)
        for j in range(0, 1 + d, chunk):
            enter_rows(tableau, problem.quantile, warm[j : j + chunk], vertex)
        stop = tally[EXCHANGES] + min(
            iterations_left(problem, progress), _MOST_EXCHANGES_A_SLOT * (1 + d)
        )
        while True:
            most = max(0, min(chunk, stop - tally[EXCHANGES]))
            optimal = advance(tableau, problem.quantile, progress, most)
            if optimal or tally[EXCHANGES] >= stop:
                break
        miss = certify(rows, frame, tableau, progress, scratch)
        if optimal and miss <= _PROOF * 16.0**attempt:
            return Status.OK
        if iterations_left(problem, progress) <= 0:
            break
    return Status.NOT_CONVERGED


@jitable
def exchange_space(n: int, d: int) -> int:
    return tableau_space(n, d) + space(1 + d) + certify_space(d)
