"""The choice of method by size: exchange alone, or under one or two levels of folding.

With very many rows, the first level folds around the exact fit of a sample. The sample and the kept
rows are problems of the second level, which folds around the plane of IRLS and leaves its own kept
rows to the exchange method. If no band that memory allows will do, it first walks to a vertex.
"""

import math

from fastreg_kernels.gram import SCALE
from fastreg_kernels.jit import driver, inline, jitable, kernel, sizing
from fastreg_kernels.lad.exchange import exchange_space, solve_by_exchange
from fastreg_kernels.lad.folding import WIDEST, Band, fold_and_verify, folding_space
from fastreg_kernels.lad.irls import approach
from fastreg_kernels.lad.noise import noise
from fastreg_kernels.lad.problem import Problem, Progress, forget, frame_space, is_warm, plain_frame
from fastreg_kernels.lad.reweighting import irls_space
from fastreg_kernels.lad.sift import reduce_rows
from fastreg_kernels.lad.survey import (
    KEY,
    carve_survey,
    jitter_for_ties,
    shake,
    survey_space,
    take_survey,
    thin_keys,
)
from fastreg_kernels.lad.tables import block_space, gather, rows_of_table, table_shape, table_space
from fastreg_kernels.lad.walk import walk_space, walk_to_vertex
from fastreg_kernels.matrix import Matrix, Rows
from fastreg_kernels.reading import BLOCK, read_column
from fastreg_kernels.scratch import (
    Floats,
    Integers,
    carve,
    carve_integers,
    copy,
    fill,
    padded,
    reserve,
    space,
)
from fastreg_kernels.status import Status

# The band around a sample's plane, in standard errors of a fitted value.
_STANDARD_ERRORS = 3.5
# The band around the plane of IRLS holds a vertex, this many more rows for each coefficient, and
# this many √n. Past that share of the other rows, another round costs less than their exchanges.
_BAND_ROWS, _BAND_ROOTS, _BAND_SHARE = 1.5, 2.0, 0.2
# Up to the first n·(1 + d)·(4 + d), the exchange method alone is faster than IRLS and folding. With
# the descent of a small fit before it, it is so up to the second.
_EXCHANGE_WORK, _SMALL_WORK = 1e5, 2.8e5
# A sample pays if it has at most this share of the rows, and they have more values than this.
_LARGEST_SAMPLE, _SAMPLE_VALUES = 0.3, 10_000
# With more values than this, memory matters: a larger sample and its band would exceed half of X.
_LARGE_VALUES, _LARGEST_LEAN_SAMPLE = 400_000, 0.19
# A band is not widened past this share, as the next method then takes about as long.
_WIDEST_RETRY = 0.22
# A band's table, its spare room and its solver's arrays come to so many copies of its rows.
_COPIES_FOR_IRLS, _COPIES_FOR_EXCHANGE = 1.6, 4.2
# A tableau of this many values is too slight to count against the memory of a large fit.
_SLIGHT_VALUES = 30_000

_fold_for_exchange = fold_and_verify(reduce_rows, solve_by_exchange)


@inline
def _irls_share(n: int, d: int) -> float:
    p = 1 + d
    beside = min(_BAND_ROWS * p + _BAND_ROOTS * math.sqrt(n), max(_BAND_SHARE * (n - p), p / 2))
    return (p + beside) / n


@inline
def most_modest_rows(d: int) -> int:
    return _LARGE_VALUES // (3 + d)


@inline
def is_large(n: int, d: int) -> bool:
    return n > most_modest_rows(d)


@inline
def _widest(share: float, limit: float) -> float:
    return min(max(share, min(limit, _WIDEST_RETRY)), WIDEST)


@inline
def _affordable(n: int, d: int, fields: int, copies: float) -> float:
    """Return the share of the rows that a band may have, within half of X or five values a row.

    Every row already takes so many `fields`, and the band takes so many `copies` of its own.
    """
    return (max(d / 2, 5.0) - fields) / (copies * (d + 8)) if is_large(n, d) else 1.0


@inline
def suits_exchange(n: int, d: int) -> bool:
    """Tell whether a problem is too small for IRLS to pay."""
    return n * (1.0 + d) * (4.0 + d) <= _EXCHANGE_WORK


@driver
def solve_by_irls(
    rows: Rows, frame: Floats, problem: Problem, progress: Progress, scratch: Floats
) -> Status:
    """The second level. Like `solve_by_exchange`, but `TOO_FEW_ROWS` if that is too dear."""
    n, d = rows.X.n, rows.X.d
    if not suits_exchange(n, d):
        survey, rest = carve_survey(n, reserve(scratch, survey_space(n, d)))
        share = _irls_share(n, d)
        jitter = approach(rows, frame, problem, share, survey, progress, rest)
        widest = _widest(share, _affordable(n, d, len(survey), _COPIES_FOR_EXCHANGE))
        band = Band(n, rows.X.first, share, widest, jitter, survey[KEY])
        status = _fold_for_exchange(rows, frame, problem, band, progress, rest)
        if status == Status.TOO_FEW_ROWS and is_large(n, d):
            jitter = walk_to_vertex(rows, frame, problem, jitter, survey, progress, rest)
            survey, rest = thin_keys(survey, rest)
            band = Band(n, rows.X.first, share, _widest(share, 1.0), jitter, survey[0])
            status = _fold_for_exchange(rows, frame, problem, band, progress, rest)
        if status != Status.TOO_FEW_ROWS or n * (3 + d) > _SLIGHT_VALUES:
            return status
    return solve_by_exchange(rows, frame, problem, progress, scratch)


@inline
def sample_size(n: int, d: int) -> int:
    """Return the size of sample that makes it and its band about equal."""
    return int((0.8 * _STANDARD_ERRORS * n * math.sqrt(1.0 + d)) ** (2 / 3))


@inline
def suits_sample(n: int, d: int) -> bool:
    """Tell whether a problem has enough rows for the first level."""
    share = _LARGEST_LEAN_SAMPLE if is_large(n, d) else _LARGEST_SAMPLE
    return n * (1 + d) > _SAMPLE_VALUES and sample_size(n, d) <= share * n


@inline
def most_small_rows(d: int) -> float:
    return _SMALL_WORK / ((1.0 + d) * (4.0 + d))


@inline
def suits_small(n: int, d: int) -> bool:
    """Tell whether a problem is one for `fit_small`."""
    return d < n <= most_small_rows(d)


@kernel
def draw_sample(w: Matrix, scale: float, picks: Integers, scratch: Floats) -> float:
    """Pick one row at random from each of len(picks) runs of equal weight.

    Return the mean of scale · w, which each pick then has for its weight.
    """
    n, m, whole = w.n, len(picks), 0.0
    for k in range(m):
        picks[k] = min(int((k + abs(noise(-2 - k))) * (n / m)), n - 1)
    if w.d == 0:
        return 1.0
    weights, scratch = carve(scratch, (BLOCK,))
    for placing in False, True:
        run, k, whole = whole / m, 0, 0.0
        mark = abs(noise(-2)) * run
        for start in range(0, n, BLOCK):
            read_column(w, 0, start, min(BLOCK, n - start), weights)
            for i in range(min(BLOCK, n - start)):
                whole += scale * weights[i]
                while placing and k < m and mark < whole:
                    picks[k], k = start + i, k + 1
                    mark = (k + abs(noise(-2 - k))) * run
    return whole / n


@kernel
def _effective_size(weights: Floats) -> float:
    """Return how many rows of equal weight would estimate as well as rows of these."""
    weight = squares = 0.0
    for i in range(len(weights)):
        weight, squares = weight + weights[i], squares + weights[i] ** 2
    return weight * weight / squares if squares else 0.0


@kernel
def _merge_repeats(table: Floats, m: int) -> int:
    """Give each run of equal rows' weight to its first, and return the number of runs.

    A heavy row is drawn many times. Its copies would pass for ties, and crowd others from the band.
    """
    first, runs = 0, 1
    for i in range(1, m):
        j = len(table) - 2
        while j >= 0 and table[j, i] == table[j, first]:
            j -= 1
        if j < 0:
            table[-1, first], table[-1, i] = table[-1, first] + table[-1, i], 0.0
        else:
            first, runs = i, runs + 1
    return runs


@jitable
def band_of_sample(
    table: Floats,
    m: int,
    frame: Floats,
    problem: Problem,
    survey: Floats,
    progress: Progress,
    scratch: Floats,
) -> tuple[float, float]:
    """Fit a table of m sampled rows, survey it, and return the share and the jitter of a `Band`.

    If rows tie with its plane, it is fitted again with jitter, so that they too can be folded.
    """
    sample, d = rows_of_table(table, m), len(table) - 2
    plain, scratch = plain_frame(frame, reserve(scratch, frame_space(d) + block_space(d)))
    effective, jitter = max(_effective_size(table[d + 1][:m]), 1.0), 0.0
    tied_share = 2.0 * (2 + d) / min(effective, _merge_repeats(table, m))
    forget(progress.vertex)
    while True:
        solve_by_irls(sample, plain, problem, progress, scratch)
        forget(progress.vertex)
        take_survey(sample, plain, progress.plane, 0.0, survey, scratch)
        ties = jitter_for_ties(survey, frame, progress.plane, tied_share)[0]
        if jitter or not ties:
            return _STANDARD_ERRORS * math.sqrt((1 + d) / effective), jitter
        jitter = ties
        shake(table[d][:m], 0, jitter)


_fold_for_irls = fold_and_verify(reduce_rows, solve_by_irls)


@inline
def _sample_space(m: int, d: int) -> int:
    return space(m) + table_space(m, d) + frame_space(d) + block_space(d)


@jitable
def _survey_sample(
    rows: Rows, frame: Floats, problem: Problem, keys: Floats, progress: Progress, scratch: Floats
) -> tuple[float, float]:
    """Like `band_of_sample`, for a sample of the rows. Only the keys of its survey are kept."""
    d, m = rows.X.d, sample_size(rows.X.n, rows.X.d)
    survey, scratch = carve_survey(m, reserve(scratch, survey_space(m, d) + _sample_space(m, d)))
    picks, scratch = carve_integers(scratch, (m,))
    table, scratch = carve(scratch, table_shape(m, d))
    weight = draw_sample(rows.w, frame[SCALE, d + 1], picks, scratch)
    gather(rows, frame, picks, table)
    fill(table[d + 1], weight)
    found = band_of_sample(table, m, frame, problem, survey, progress, scratch)
    copy(keys, survey[KEY])
    return found


@jitable
def _solve_by_sample(
    rows: Rows, frame: Floats, problem: Problem, progress: Progress, scratch: Floats
) -> Status:
    n, d, m = rows.X.n, rows.X.d, sample_size(rows.X.n, rows.X.d)
    keys, scratch = carve(reserve(scratch, space(m)), (padded(m),))
    share, jitter = _survey_sample(rows, frame, problem, keys, progress, scratch)
    widest = _widest(share, _affordable(n, d, 0, _COPIES_FOR_IRLS))
    band = Band(n, rows.X.first, share, widest, jitter, keys)
    return _fold_for_irls(rows, frame, problem, band, progress, scratch)


@driver
def solve(
    rows: Rows, frame: Floats, problem: Problem, progress: Progress, scratch: Floats
) -> Status:
    """The first level. Like `solve_by_exchange`."""
    n, d = rows.X.n, rows.X.d
    for i in range(n if n <= 1 + d else 0):  # The plane goes through them all, as with wide data.
        progress.vertex[i] = i
    if n <= 1 + d or (is_warm(progress.vertex, n) and not is_large(n, d)):
        return solve_by_exchange(rows, frame, problem, progress, scratch)
    if suits_sample(n, d):
        status = _solve_by_sample(rows, frame, problem, progress, scratch)
        if status != Status.TOO_FEW_ROWS:
            return status
    status = solve_by_irls(rows, frame, problem, progress, scratch)
    if status != Status.TOO_FEW_ROWS:
        return status
    return solve_by_exchange(rows, frame, problem, progress, scratch)


@sizing
def solve_space(n: int, d: int) -> int:
    """Return scratch that is enough for n rows or fewer, even if every band fails."""
    # A sample takes less than a widest band, and thinned keys less than n values.
    level = survey_space(n, d) + space(n) + folding_space(n, d)
    return exchange_space(n + 2, d) + 2 * level + max(irls_space(n + 2, d), walk_space(d))
