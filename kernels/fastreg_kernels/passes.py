"""Passes over the rows that split into parts by size, run on the crew, and merge in order."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastreg_kernels.compensated import add_product, two_sum
from fastreg_kernels.crew import borrowed, crew_size, shared
from fastreg_kernels.jit import in_python, inline, jitable, kernel, made_for
from fastreg_kernels.matrix import Matrix, Rows, rows_between
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import LINE, Floats, carve, flat, reserve, space
from fastreg_kernels.threads import LONGEST_PART_NS, crew_part_count

RowPass = Callable[[Rows, Any, Floats, Floats], None]

# Starting a part's result and merging it take about this long for each value.
_VALUE_NS = 0.3
# Room for more results lets a fast thread run ahead of a slow one.
_SPARE_VALUES = 1 << 15


@kernel
def add(total: Floats, part: Floats, scratch: Floats) -> None:
    """total += part, for C-ordered arrays: the merge of most passes."""
    sums, terms = flat(total), flat(part)
    for i in range(len(sums)):
        sums[i] += terms[i]


@kernel
def add_precisely(total: Floats, part: Floats, scratch: Floats) -> None:
    """Like `add`, for arrays of high parts and then low parts."""
    high, low, more_high, more_low = flat(total[0]), flat(total[1]), flat(part[0]), flat(part[1])
    for i in range(len(high)):
        high[i], low[i] = two_sum(*add_product(high[i], low[i], 1.0, more_high[i], more_low[i]))


@inline
def part_of(rows: Rows, k: int, count: int) -> Rows:
    """Return part k of `count` nearly equal parts, cut between blocks."""
    blocks = (rows.X.n + BLOCK - 1) // BLOCK
    stop = min(rows.X.n, blocks * (k + 1) // count * BLOCK)
    return rows_between(rows, blocks * k // count * BLOCK, stop)


class _Round(NamedTuple):
    """Parts that run at once, from `first` on: a row of `results` each, and scratch for a seat."""

    first: int
    parts: int
    results: Floats
    scratches: Floats


@inline
def pass_parts(n: int, nanoseconds: float, size: int) -> int:
    """Return the parts of a pass over n rows that each take that long, for a total of `size`."""
    return crew_part_count(n // BLOCK, n * nanoseconds, _VALUE_NS * size)


def crew_space(threads: int, length: int) -> int:
    """Return the further scratch with which a pass that takes `length` alone can use `threads`."""
    return (threads - 1) * length + _SPARE_VALUES * (threads > 1)


def row_pass(
    body: RowPass,
    merge: Callable[[Floats, Floats, Floats], None],
    nanoseconds: Callable[[int, int], float],
    body_space: Callable[[int, int, int], int],
    merged_rows: float = 0.0,
) -> RowPass:
    """Return a function ``(rows, setting, total, scratch)`` that runs `body` over parts of rows.

    `body` is a kernel with those arguments that overwrites `total`, using `body_space(n, d, t)` of
    scratch. `merge(total, part, scratch)` is a kernel that folds a later part's result into
    `total`, with as much scratch. The jitable `nanoseconds(d, t)` is the rough cost of a row,
    and a merge that is no mere sum costs as much as `merged_rows` for each of X's columns.
    The parts depend on the shape alone. Compiled, the pass takes `space(total.size)` more scratch,
    and uses as many threads of a borrowed crew as the scratch has room for.
    """

    @jitable
    @made_for(body)
    def do_part(k: int, seat: int, rows: Rows, setting: Any, total: Floats, job: _Round) -> None:
        result = carve(job.results[k], total.shape)[0] if job.first + k else total
        body(part_of(rows, job.first + k, job.parts), setting, result, job.scratches[seat])

    do_parts = shared(do_part)

    @inline
    @made_for(body)
    def count_parts(X: Matrix, t: int, size: int) -> int:
        row = nanoseconds(X.d, t)
        return pass_parts(X.n, row, size + int(merged_rows * X.d * row / _VALUE_NS))

    @kernel
    @made_for(body)
    def some_parts(
        rows: Rows, setting: Any, total: Floats, parts: tuple[int, int, int], scratch: Floats
    ) -> None:
        start, stop, count = parts
        size, length = space(total.size), body_space(rows.X.n, rows.X.d, rows.y.d)
        seats = max(1, min(crew_size(), len(scratch) // (size + space(length))))
        slots = max(1, min(stop - start, (len(scratch) - seats * space(length)) // size))
        results, scratch = carve(scratch, (slots if seats > 1 else 1, size))
        scratches, _ = carve(scratch, (seats, len(scratch) // seats // LINE * LINE))
        for first in range(start, stop, len(results)):
            taken = min(len(results), stop - first)
            do_parts(taken, seats, rows, setting, total, _Round(first, count, results, scratches))
            for k in range(0 if first else 1, taken):
                merge(total, carve(results[k], total.shape)[0], scratches[0])

    def from_python(rows: Rows, setting: Any, total: Floats, scratch: Floats) -> None:
        n, d, t = rows.X.n, rows.X.d, rows.y.d
        count, length = count_parts(rows.X, t, total.size), body_space(n, d, t)
        if count == 1:
            return body(rows, setting, total, reserve(scratch, length))
        with borrowed() as threads:
            length = space(length) + space(total.size)
            scratch = reserve(scratch, length + crew_space(min(threads, count), length))
            step = threads * max(1, int(count * LONGEST_PART_NS / (n * nanoseconds(d, t))))
            for start in range(0, count, step):
                some_parts(rows, setting, total, (start, min(count, start + step), count), scratch)
        return None

    @in_python(from_python)
    @made_for(body)
    def all_parts(rows: Rows, setting: Any, total: Floats, scratch: Floats) -> None:
        count = count_parts(rows.X, rows.y.d, total.size)
        if count == 1:
            body(rows, setting, total, scratch)
        else:
            some_parts(rows, setting, total, (0, count, count), scratch)

    return all_parts
