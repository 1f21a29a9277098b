"""Passes over the rows that split into parts: on threads from Python, in turn when compiled."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg_kernels.jit import in_python, inline, kernel
from fastreg_kernels.matrix import Rows, rows_between
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, carve, flat, new_scratch, reserve
from fastreg_kernels.threads import fold_parts, part_count

RowPass = Callable[[Rows, Any, Floats, Floats], None]


@kernel
def add(total: Floats, part: Floats, scratch: Floats) -> None:
    """total += part, for C-ordered arrays: the merge of most passes."""
    sums, terms = flat(total), flat(part)
    for i in range(len(sums)):
        sums[i] += terms[i]


@inline
def count_parts(rows: Rows, nanoseconds: float) -> int:
    """Return into how many parts to split rows that each take about that long."""
    return part_count(rows.X.n // BLOCK, rows.X.n * nanoseconds)


@inline
def part_of(rows: Rows, k: int, count: int) -> Rows:
    """Return part k of `count` nearly equal parts, cut between blocks."""
    blocks = (rows.X.n + BLOCK - 1) // BLOCK
    stop = min(rows.X.n, blocks * (k + 1) // count * BLOCK)
    return rows_between(rows, blocks * k // count * BLOCK, stop)


def row_pass(
    body: RowPass,
    merge: Callable[[Floats, Floats, Floats], None],
    nanoseconds: Callable[[int, int], float],
    body_space: Callable[[int, int, int], int],
) -> RowPass:
    """Return a function ``(rows, setting, total, scratch)`` that runs `body` over parts of rows.

    `body` is a kernel with those arguments that overwrites `total`, using `body_space(n, d, t)` of
    scratch. `merge(total, part, scratch)` is a kernel that folds a later part's result into
    `total`, with as much scratch. The jitable `nanoseconds(d, t)` is the rough cost of a row.
    The parts depend on the shape alone. Compiled, the pass takes `space(total.size)` more scratch.
    """

    def on_threads(rows: Rows, setting: Any, total: Floats, scratch: Floats) -> None:
        d, t = rows.X.d, rows.y.d
        count = count_parts(rows, nanoseconds(d, t))
        length = body_space(rows.X.n, d, t)
        scratch = reserve(scratch, length)
        if count == 1:
            return body(rows, setting, total, scratch)

        def task(k: int) -> Floats:
            part = np.empty_like(total) if k else total
            body(part_of(rows, k, count), setting, part, new_scratch(length))
            return part

        def fold(part: Floats) -> None:
            if part is not total:
                merge(total, part, scratch)

        return fold_parts(task, fold, count)

    def in_turn(rows: Rows, setting: Any, total: Floats, scratch: Floats) -> None:
        count = count_parts(rows, nanoseconds(rows.X.d, rows.y.d))
        part, scratch = carve(scratch, total.shape)
        for k in range(count):
            body(part_of(rows, k, count), setting, part if k else total, scratch)
            if k:
                merge(total, part, scratch)

    # The name keys the disk cache and the linker's symbols, so each pass needs its own.
    in_turn.__qualname__ = f"{body.__module__}.{body.__name__}.in_turn"
    return in_python(on_threads)(in_turn)
