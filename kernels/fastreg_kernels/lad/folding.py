"""Fold the rows that are far from an estimated plane, solve for the rest, and verify the signs.

Rows that turn out to be on the wrong side are kept from then on. If they are too many, a random
few are, and if that fails the band is widened. So the estimate affects the time, never the answer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastreg_kernels.jit import inline, jitable, kernel, made_for, sizing
from fastreg_kernels.lad.problem import (
    NO_ROW,
    Problem,
    Progress,
    frame_space,
    iterations_left,
    plain_frame,
)
from fastreg_kernels.lad.sift import MOST_PLANES, Sieve, reduce_space
from fastreg_kernels.lad.survey import count_keys, distance_between, width_holding
from fastreg_kernels.lad.tables import rows_of_table, table_shape, table_space
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, copy, reserve, space
from fastreg_kernels.status import Status

WIDEST = 0.5
"""A band of more than this share of the rows saves nothing."""
# A band that fails is widened by this factor.
_WIDENING = 2.5
# A plane within this share of the width moves no folded row to the other side: that needs no pass.
_SURE = 0.999
# Room for kept rows, over the number expected in the band.
_ROOM = 1.3
# This share of a widened band is drawn from all the rows, by leverage. Ties may fill a band with
# rows of a few kinds, and these bound the plane in the directions that those leave free.
_SCATTERED = 0.5
# Strays that overflow the room are thinned to this share of what is left of it, as long as each
# time leaves half as many. Where the loss is level up to a wall of ties, a few of them suffice.
_SPARE_ROOM = 0.5
# Stands for the count of a band that held the optimum.
_FOUND = -1


class Band(NamedTuple):
    """Where to look for the rows that decide the optimum, among n."""

    n: int
    first: int
    """See `Sieve`."""
    share: float
    """The share of the rows to keep at first."""
    widest: float
    """The most that it may grow to."""
    jitter: float
    distances: Floats
    """The keys of a survey of the rows or a sample of them, at the estimated plane."""


@inline
def _room(n: int, share: float) -> int:
    return min(n, int(_ROOM * share * n) + 64)


@inline
def _trial_space(room: int, d: int) -> int:
    own = space(MOST_PLANES * (1 + d)) + space(MOST_PLANES) + space(room)
    return own + table_space(room + 2, d) + frame_space(d)


@inline
def _width(distances: Floats, share: float) -> float:
    count, typical = count_keys(distances)
    return width_holding(distances, share * count, share * typical)


@kernel
def _find_vertex(picks: Integers, vertex: Integers) -> None:
    """Turn numbers of rows into places among the `picks`."""
    for j, row in enumerate(vertex):
        low, high = 0, len(picks)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if picks[middle] < row else (low, middle)
        vertex[j] = low if low < len(picks) and picks[low] == row else NO_ROW


@kernel
def _number_vertex(picks: Integers, vertex: Integers) -> int:
    """Undo `_find_vertex`, and count the slots without a kept row.

    Each is a direction that the band lacks, and one optimum brings in rows for two at most.
    """
    missing = 0
    for j, place in enumerate(vertex):
        vertex[j] = picks[place] if 0 <= place < len(picks) else NO_ROW
        missing += vertex[j] == NO_ROW
    return missing


def fold_and_verify(
    reduce: Callable[..., tuple[int, int]], solve: Callable[..., Status]
) -> Callable[..., Status]:
    """Return a function ``(rows, frame, problem, band, progress, scratch)`` that finds the optimum.

    `reduce` works like `reduce_rows`, on whatever holds the rows, and `solve` like
    `solve_by_exchange`. The status is `TOO_FEW_ROWS` if not even the widest band will do.
    """

    @jitable
    @made_for(solve)
    def try_band(
        rows: Any,
        frame: Floats,
        problem: Problem,
        band: Band,
        shares: tuple[float, float],
        progress: Progress,
        scratch: Floats,
    ) -> int:
        """Try a band with those shares of the surveyed rows and of all rows.

        Return `_FOUND`, or put the plane back and return how many rows the band itself holds.
        """
        (plane, vertex, _), (share, held) = progress, shares
        d, room, count = len(plane) - 1, _room(band.n, held), 0
        planes, rest = carve(reserve(scratch, _trial_space(room, d)), (MOST_PLANES, 1 + d))
        chances, rest = carve(rest, (MOST_PLANES,))
        picks, rest = carve_integers(rest, (room,))
        table, rest = carve(rest, table_shape(room + 2, d))
        plain, rest = plain_frame(frame, rest)
        near = share if share <= band.share else (1.0 - _SCATTERED) * share
        width, missing, thinned = _width(band.distances, near), 0, band.n + 1.0
        for tried in range(MOST_PLANES):
            copy(planes[tried], plane)
            chances[tried] = 1.0 if tried else (share - near) / (1 + d)
            sieve = Sieve(frame, planes[: tried + 1], chances, width, band.jitter, band.first)
            kept, strays = reduce(rows, sieve, picks, table, rest)
            count = count if tried else kept
            if tried and not strays:
                return _FOUND
            if tried + 1 == MOST_PLANES or missing > MOST_PLANES // 2:
                break
            if kept > room and 0 < strays < thinned:
                chances[tried], thinned = _SPARE_ROOM * (room - kept + strays) / strays, strays / 2
                kept, strays = reduce(rows, sieve, picks, table, rest)
            if kept > room or (tried and not strays):
                break
            _find_vertex(picks[:kept], vertex)
            status = solve(rows_of_table(table, kept + 2), plain, problem, progress, rest)
            missing = _number_vertex(picks[:kept], vertex)
            if status != Status.OK:
                break
            if distance_between(frame, plane, planes[0]) + band.jitter < _SURE * width:
                return _FOUND
        copy(plane, planes[0])
        return count

    @jitable
    @made_for(solve)
    def run(
        rows: Any, frame: Floats, problem: Problem, band: Band, progress: Progress, scratch: Floats
    ) -> Status:
        whole = share = held = band.share
        while whole <= band.widest:
            count = try_band(rows, frame, problem, band, (share, held), progress, scratch)
            if count == _FOUND:
                return Status.OK
            if iterations_left(problem, progress) <= 0:
                return Status.NOT_CONVERGED
            is_first = held == band.share < band.widest
            if is_first and count > _room(band.n, held) and not band.jitter:
                # Without ties, it was light rows: a sample lacks them, and they may reach far.
                held = min(count / band.n, band.widest)
                share *= held / (count / band.n)
            else:
                whole = share = held = whole * _WIDENING
        return Status.TOO_FEW_ROWS

    return run


@sizing
def folding_space(n: int, d: int) -> int:
    """Return the most scratch that folding takes, besides its solver's."""
    room = _room(n, WIDEST)
    return _trial_space(room, d) + reduce_space(room, d)
