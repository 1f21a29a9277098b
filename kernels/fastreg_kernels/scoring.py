"""The sums behind the error metrics, in one reading of the data where it lies."""

from fastreg_kernels.compensated import load_pair, store_pair, two_sum
from fastreg_kernels.jit import inline, kernel
from fastreg_kernels.matrix import FLOAT64, Matrix, Rows, columns_between
from fastreg_kernels.passes import add_precisely, row_pass
from fastreg_kernels.reading import BLOCK, read_block, read_some, read_weights
from fastreg_kernels.scratch import Floats, carve, fill
from fastreg_kernels.simd import (
    LANES,
    Vector,
    fma,
    load,
    prefetch,
    select,
    splat,
    total,
)
from fastreg_kernels.strips import GROUP, lies_by_rows, row_address

ORIGIN, BEFORE, AFTER, FRAME = range(4)
SUM, SIZES, SQUARES, REACH, SUMS = range(5)

# Fewer targets that lie side by side are transposed, and summed down their columns like any others.
_MANY_TARGETS = 32
_AHEAD_BYTES = 256

type _Sums = tuple[Vector, Vector, Vector, Vector]


@inline
def _add(sums: _Sums, a: Vector, b: Vector, weight: Vector, scales: tuple[Vector, Vector]) -> _Sums:
    z = select(weight > 0.0, fma(a, scales[0], b * -scales[0]) * scales[1], 0.0)
    term = weight * z
    return sums[0] + term, sums[1] + abs(term), fma(term, z, sums[2]), sums[3] + abs(z)


@inline
def _nothing() -> _Sums:
    zero = splat(0.0)
    return zero, zero, zero, zero


@inline
def _add_down(
    rows: Rows, start: int, w: Floats, frame: Floats, sums: Floats, blocks: Floats
) -> None:
    """Add a block of rows, with a vector of each target at a time."""
    (A, B, _), count = rows, min(BLOCK, rows.X.n - start)
    for first in range(0, A.d, _MANY_TARGETS):
        stop = min(first + _MANY_TARGETS, A.d)
        read_block(columns_between(A, first, stop), start, count, blocks[0])
        if B.d:
            read_block(columns_between(B, first, stop), start, count, blocks[1])
        for k in range(first, stop):
            found, scales = _nothing(), (frame[BEFORE, k], frame[AFTER, k])
            for i in range(0, count, LANES):
                b = load(blocks, (1, k - first, i)) if B.d else splat(frame[ORIGIN, k])
                found = _add(found, load(blocks, (0, k - first, i)), b, load(w, i), scales)
            for row, lanes in enumerate(found):
                sums[0, row, k], lost = two_sum(sums[0, row, k], total(lanes))
                sums[1, row, k] += lost


@inline
def _is_plain(M: Matrix) -> bool:
    return M.kind == FLOAT64 and M.column_step == 8


@inline
def _across(M: Matrix, plain: bool, i: int, k: int) -> Vector:
    at = row_address(M, i) + k * M.column_step
    prefetch(at + _AHEAD_BYTES)
    kind, step = (FLOAT64, 8) if plain else (M.kind, M.column_step)
    return read_some(at, kind, step, M.d - k)


@inline
def _add_across(
    rows: Rows, plain: bool, start: int, w: Floats, frame: Floats, sums: Floats
) -> None:
    """Add as many rows as w has, with a vector of each row at a time."""
    A, B, _ = rows
    for k in range(0, A.d, LANES):
        found, scales = _nothing(), (load(frame, (BEFORE, k)), load(frame, (AFTER, k)))
        for i in range(len(w)):
            b = _across(B, plain, start + i, k) if B.d else load(frame, (ORIGIN, k))
            found = _add(found, _across(A, plain, start + i, k), b, splat(w[i]), scales)
        for row, lanes in enumerate(found):
            high, low = load_pair(sums, row, k)
            high, lost = two_sum(high, lanes)
            store_pair(sums, row, k, (high, low + lost))


@kernel
def _sum_part(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    A, B, _ = rows
    blocks, scratch = carve(scratch, (2, min(A.d, _MANY_TARGETS), BLOCK))
    w, _ = carve(scratch, (BLOCK,))
    across = A.d >= _MANY_TARGETS and lies_by_rows(A) and lies_by_rows(B)
    plain = _is_plain(A) and (_is_plain(B) or not B.d)
    fill(sums, 0.0)
    for start in range(0, A.n, BLOCK):
        count = min(BLOCK, A.n - start)
        read_weights(rows.w, start, count, w)
        if across:
            for i in range(0, count, GROUP):
                some = w[i : min(i + GROUP, count)]
                if plain:  # Constants take the choices out of the loop.
                    _add_across(rows, True, start + i, some, frame, sums)
                else:
                    _add_across(rows, False, start + i, some, frame, sums)
        else:
            _add_down(rows, start, w, frame, sums, blocks)


@inline
def _nanoseconds(t: int, paired: int) -> float:
    return 0.3 * (t + paired)


@inline
def _space(n: int, t: int, paired: int) -> int:
    return (1 + 2 * min(t, _MANY_TARGETS)) * BLOCK


sum_differences = row_pass(_sum_part, add_precisely, _nanoseconds, _space)
"""``(Rows(A, B, w), frame, sums, scratch)``: sum z = (A − B) · scale down each of t columns.

`frame` is (`FRAME`, padded(t)). Its `ORIGIN` stands in for an absent B. The scale is in two parts,
so that large values shrink `BEFORE` they are subtracted, and small differences grow `AFTER`.
`sums`, (2, `SUMS`, padded(t)), gets the high and low parts of Σ w z, Σ w |z|, Σ w z² and Σ |z|,
over the rows of positive weight. The last shows the range of z, whatever the weights.
"""
