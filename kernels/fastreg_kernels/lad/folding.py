"""Large problems: estimate the plane, fold the rows that are far from it, solve, and verify.

It is done on two levels. With very many rows, the estimate is the exact fit of a sample. The sample
and the rows that this keeps are then problems of the second level, whose estimate comes from IRLS,
and whose kept rows go to the exchange method. An estimate affects only the time taken.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.lad.exchange import exchange_space, solve_by_exchange
from fastreg_kernels.lad.irls import approach, irls_space
from fastreg_kernels.lad.problem import (
    NO_ROW,
    SPREAD,
    Problem,
    Progress,
    forget,
    frame_space,
    gather,
    gather_space,
    iterations_left,
    noise,
    plain_frame,
    rows_of_table,
)
from fastreg_kernels.lad.sift import MOST_PLANES, Sieve, reduce_rows, reduce_space
from fastreg_kernels.lad.survey import (
    TIE,
    carve_survey,
    magnitude,
    survey_space,
    take_survey,
    width_holding,
)
from fastreg_kernels.matrix import Rows
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, copy, reserve, space
from fastreg_kernels.status import Status

# The band around a sample's plane, in standard errors of a fitted value.
_STANDARD_ERRORS = 3.5
# The band around the plane of IRLS holds this many rows for each coefficient, and this many √n.
_BAND_ROWS, _BAND_ROOTS = 8.0, 3.0
# A band that fails is widened by this factor, until it would hold this share of all the rows.
_WIDENING, _WIDEST = 2.5, 0.5
# Room for kept rows, over the number expected in the band.
_ROOM = 1.5
# Far above the rounding of a residual, and far below real ones; as a share of the magnitude.
_JITTER = 2.0**-32
# Up to this n·(1 + d)², the exchange method alone is faster than IRLS and folding.
_EXCHANGE_WORK = 1.5e6
# A sample pays if it has at most this share of the rows, and they have more values than this.
_LARGEST_SAMPLE, _SAMPLE_VALUES = 0.2, 100_000


class Band(NamedTuple):
    """Where to look for the rows that decide the optimum, among n."""

    n: int
    first: int
    """See `Sieve`."""
    share: float
    """The share of the rows to keep at first."""
    jitter: float
    survey: Floats
    """Of the rows or a sample of them, at the estimated plane."""


@inline
def _room(n: int, share: float) -> int:
    return min(n, int(_ROOM * share * n) + 64)


@inline
def _trial_space(room: int, d: int) -> int:
    own = space(MOST_PLANES * (1 + d)) + space(room) + space((room + 2) * (d + 2))
    return own + frame_space(d)


@kernel
def _find_vertex(picks: Integers, vertex: Integers) -> None:
    """Turn numbers of rows into places in the table of the two folded rows and the `picks`."""
    for j, row in enumerate(vertex):
        low, high = 0, len(picks)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if picks[middle] < row else (low, middle)
        vertex[j] = low + 2 if low < len(picks) and picks[low] == row else NO_ROW


@kernel
def _number_vertex(picks: Integers, vertex: Integers) -> None:
    """Undo `_find_vertex`."""
    for j, place in enumerate(vertex):
        vertex[j] = picks[place - 2] if place >= 2 else NO_ROW


def fold_and_verify(
    reduce: Callable[..., tuple[int, int]], solve: Callable[..., Status]
) -> Callable[..., Status]:
    """Return a function ``(rows, frame, problem, band, progress, scratch)`` that finds the optimum.

    `reduce` works like `reduce_rows`, on whatever holds the rows, and `solve` like
    `solve_by_exchange`. The status is `TOO_FEW_ROWS` if no band of up to half the rows will do.
    """

    def run(
        rows: Any, frame: Floats, problem: Problem, band: Band, progress: Progress, scratch: Floats
    ) -> Status:
        (plane, vertex, _), d, share = progress, len(progress.plane) - 1, band.share
        while share <= _WIDEST:
            room, width = _room(band.n, share), width_holding(band.survey, share, True)
            planes, rest = carve(reserve(scratch, _trial_space(room, d)), (MOST_PLANES, 1 + d))
            picks, rest = carve_integers(rest, (room,))
            table, rest = carve(rest, (room + 2, d + 2))
            plain, rest = plain_frame(frame, rest)
            forget(vertex)
            for tried in range(MOST_PLANES):
                copy(planes[tried], plane)
                sieve = Sieve(frame, planes[: tried + 1], width, band.jitter, band.first)
                kept, strays = reduce(rows, sieve, picks, table, rest)
                if tried and not strays:
                    return Status.OK
                if kept > room or tried + 1 == MOST_PLANES:
                    break
                _find_vertex(picks[:kept], vertex)
                status = solve(rows_of_table(table[: kept + 2]), plain, problem, progress, rest)
                _number_vertex(picks, vertex)
                if status != Status.OK:
                    break
            copy(plane, planes[0])
            forget(vertex)
            if iterations_left(problem, progress) <= 0:
                return Status.NOT_CONVERGED
            share *= _WIDENING
        return Status.TOO_FEW_ROWS

    # The name keys the disk cache and the linker's symbols, so each level needs its own.
    run.__qualname__ = f"fold_and_verify.{solve.__name__}"
    return jitable(run)


_fold_for_exchange = fold_and_verify(reduce_rows, solve_by_exchange)


@inline
def _irls_share(n: int, d: int) -> float:
    return (_BAND_ROWS * (1 + d) + _BAND_ROOTS * math.sqrt(n)) / n


@inline
def suits_exchange(n: int, d: int) -> bool:
    """Tell whether a problem is too small, or too wide, to fold."""
    return n * (1.0 + d) ** 2 <= _EXCHANGE_WORK or _irls_share(n, d) > _WIDEST


@inline
def _is_warm(vertex: Integers, n: int) -> bool:
    known = 0
    for row in vertex:
        known += 0 <= row < n
    return 2 * known > len(vertex)


@jitable
def solve_by_irls(
    rows: Rows, frame: Floats, problem: Problem, progress: Progress, scratch: Floats
) -> Status:
    """The second level. Like `solve_by_exchange`."""
    n, d = rows.X.n, rows.X.d
    if not (suits_exchange(n, d) or _is_warm(progress.vertex, n)):
        survey, rest = carve_survey(n, reserve(scratch, survey_space(n, d)))
        take_survey(rows, frame, progress.plane, survey, rest)
        approach(rows, frame, problem, survey, progress, rest)
        band = Band(n, rows.X.first, _irls_share(n, d), 0.0, survey)
        status = _fold_for_exchange(rows, frame, problem, band, progress, rest)
        if status != Status.TOO_FEW_ROWS:
            return status
    return solve_by_exchange(rows, frame, problem, progress, scratch)


@inline
def sample_size(n: int, d: int) -> int:
    """Return the size of sample that makes it and its band about equal."""
    return int((0.8 * _STANDARD_ERRORS * n * math.sqrt(1.0 + d)) ** (2 / 3))


@inline
def suits_sample(n: int, d: int) -> bool:
    """Tell whether a problem has enough rows for the first level."""
    return n * (1 + d) > _SAMPLE_VALUES and sample_size(n, d) <= _LARGEST_SAMPLE * n


@kernel
def draw_sample(n: int, picks: Integers) -> None:
    """Pick one row at random from each of len(picks) ≤ n equal runs of the n rows."""
    run = n / len(picks)
    for k in range(len(picks)):
        picks[k] = min(int((k + 0.5 + 0.5 * noise(-2 - k)) * run), n - 1)


@kernel
def _effective_size(table: Floats) -> float:
    """Return how many rows of equal weight would estimate as well as the table's."""
    weight = squares = 0.0
    for i in range(len(table)):
        weight, squares = weight + table[i, -1], squares + table[i, -1] ** 2
    return weight * weight / squares if squares else 0.0


@kernel
def _shake(table: Floats, jitter: float) -> None:
    for i in range(len(table)):
        table[i, -2] += jitter * noise(i)


@jitable
def band_of_sample(
    table: Floats,
    frame: Floats,
    problem: Problem,
    survey: Floats,
    progress: Progress,
    scratch: Floats,
) -> tuple[float, float]:
    """Fit a table of sampled rows, survey it, and return the share and the jitter of a `Band`.

    If rows tie with its plane, it is fitted again with jitter, so that they too can be folded.
    """
    sample, d = rows_of_table(table), table.shape[1] - 2
    plain, scratch = plain_frame(frame, reserve(scratch, frame_space(d) + gather_space(d)))
    jitter = 0.0
    while True:
        forget(progress.vertex)
        solve_by_irls(sample, plain, problem, progress, scratch)
        take_survey(sample, plain, progress.plane, survey, scratch)
        size, effective = magnitude(frame, progress.plane), max(_effective_size(table), 1.0)
        if jitter or width_holding(survey, 2.0 * (2 + d) / effective, True) > TIE * size:
            return _STANDARD_ERRORS * math.sqrt((1 + d) / effective), jitter
        jitter = _JITTER * (size or frame[SPREAD, d] or 1.0)
        _shake(table, jitter)


_fold_for_irls = fold_and_verify(reduce_rows, solve_by_irls)


@jitable
def _survey_sample(
    rows: Rows, frame: Floats, problem: Problem, survey: Floats, progress: Progress, scratch: Floats
) -> tuple[float, float]:
    d, m = rows.X.d, sample_size(rows.X.n, rows.X.d)
    picks, scratch = carve_integers(reserve(scratch, _trial_space(m, d) + gather_space(d)), (m,))
    table, scratch = carve(scratch, (m, d + 2))
    draw_sample(rows.X.n, picks)
    gather(rows, frame, picks, table, scratch)
    return band_of_sample(table, frame, problem, survey, progress, scratch)


@jitable
def solve(
    rows: Rows, frame: Floats, problem: Problem, progress: Progress, scratch: Floats
) -> Status:
    """The first level. Like `solve_by_exchange`."""
    n, d = rows.X.n, rows.X.d
    if suits_sample(n, d):
        m = sample_size(n, d)
        survey, rest = carve_survey(m, reserve(scratch, survey_space(m, d)))
        share, jitter = _survey_sample(rows, frame, problem, survey, progress, rest)
        band = Band(n, rows.X.first, share, jitter, survey)
        status = _fold_for_irls(rows, frame, problem, band, progress, rest)
        if status != Status.TOO_FEW_ROWS:
            return status
    return solve_by_irls(rows, frame, problem, progress, scratch)


@jitable
def solve_space(n: int, d: int) -> int:
    """Return scratch that is enough for n rows or fewer, even if every band fails."""
    room = _room(n, _WIDEST)
    level = survey_space(n, d) + _trial_space(room, d) + reduce_space(room, d) + frame_space(d)
    return exchange_space(n + 2, d) + 2 * level + irls_space(n + 2, d)
