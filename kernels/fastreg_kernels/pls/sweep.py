"""The fused pass of a component, t = Z r and Zᵀt in one read, where Z is the centred rows."""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.jit import in_python, inline, kernel
from fastreg_kernels.matrix import FLOAT64, Matrix, columns_between
from fastreg_kernels.reading import BLOCK, is_dense, read_block, read_vector, stored_row
from fastreg_kernels.scratch import Floats, carve, fill, new_scratch
from fastreg_kernels.simd import LANES, address, fma, load, prefetch, splat, store, total
from fastreg_kernels.threads import part_count, run_parts, thread_count
from fastreg_kernels.tile import transposed

# Rows that share each load of r, and stay in cache between the two products.
_GROUP = 4
_VALUE_NANOSECONDS = 0.22
_MOST_PARTS = 16
# The processor's own prefetching falls behind on this many streams.
_AHEAD_BYTES = 2048
COPY_SPACE = LANES * BLOCK

Group = tuple[int, int, int, int]


class Design(NamedTuple):
    """Z = roots · (X − means), for an X in working units whose rows are dense."""

    X: Matrix
    means: Floats
    roots: Floats


@inline
def row_address(X: Matrix, i: int) -> int:
    return X.address + stored_row(X, i) * X.row_step


@inline
def _group(Z: Design, i: int, start: int, stop: int) -> Group:
    """Return the addresses of rows i …; the nearest from start to stop stands in for any other."""
    a = b = c = d = 0
    for k in range(i, i + _GROUP):
        a, b, c, d = b, c, d, row_address(Z.X, max(start, min(k, stop - 1)))
    return a, b, c, d


@inline
def _shares(Z: Design, i: int, start: int, stop: int, u: Floats) -> tuple[float, ...]:
    a = b = c = d = 0.0
    for k in range(i, i + _GROUP):
        a, b, c, d = b, c, d, u[k] * Z.roots[k] if start <= k < stop else 0.0
    return a, b, c, d


@inline
def _columns(
    Z: Design, kind: int, j: int, count: int, step: tuple, r: Floats, sums: tuple, out: Floats
) -> tuple:
    """For `count` columns, add the new rows times r to `sums`, and the old rows' shares to out."""
    (new, old, shares), (a, b, c, d), at = step, sums, j * Z.X.column_step
    means, rotation, gathered = load(Z.means, j, count), load(r, j, count), load(out, j, count)
    for k in range(_GROUP):
        prefetch(new[k] + at + _AHEAD_BYTES)
        a, b, c, d = b, c, d, fma(read_vector(new[k] + at, kind, count) - means, rotation, a)
        gathered = fma(read_vector(old[k] + at, kind, count) - means, shares[k], gathered)
    store(out, j, gathered, count)
    return a, b, c, d


@inline
def _step(Z: Design, kind: int, step: tuple, r: Floats, out: Floats) -> tuple[float, ...]:
    """Score one group of rows while gathering another, so that memory is never idle."""
    zero, whole = splat(0.0), Z.X.d // LANES * LANES
    sums = zero, zero, zero, zero
    for j in range(0, whole, LANES):
        sums = _columns(Z, kind, j, LANES, step, r, sums, out)
    sums = _columns(Z, kind, whole, Z.X.d - whole, step, r, sums, out)
    return total(sums[0]), total(sums[1]), total(sums[2]), total(sums[3])


@kernel
def _sweep_part(Z: Design, start: int, stop: int, r: Floats, U: Floats, out: Floats) -> None:
    fill(out, 0.0)
    lag = _GROUP if len(r) else 0
    rotation = r if lag else Z.means  # Without r, any vector serves: the scores are not kept.
    for i in range(start, stop + lag, _GROUP):
        new, old = _group(Z, i, start, stop), _group(Z, i - lag, start, stop)
        for k in range(len(U)):
            step = new, old, _shares(Z, i - lag, start, stop, U[k])
            if Z.X.kind == FLOAT64:  # A constant kind takes the choice out of the loop.
                scores = _step(Z, FLOAT64, step, rotation, out[k])
            else:
                scores = _step(Z, Z.X.kind, step, rotation, out[k])
            for row in range(i, min(i + lag, stop)):
                U[k, row] = scores[row - i] * Z.roots[row] if Z.roots[row] else 0.0


def sweep_parts(n: int, d: int) -> int:
    """Return into how many parts to cut the rows: few, since each has a sum of its own."""
    return min(part_count(n // (2 * _GROUP), n * d * _VALUE_NANOSECONDS), _MOST_PARTS)


def _bounds(X: Matrix) -> list[int]:
    count = sweep_parts(X.n, X.d)
    return [X.n * k // count for k in range(count + 1)]


def _sweep_on_threads(Z: Design, r: Floats, U: Floats, out: Floats) -> None:
    cuts = _bounds(Z.X)
    sums = np.empty((len(cuts) - 1, *out.shape))
    threads = min(thread_count(), len(sums))

    def task(thread: int) -> None:  # The same rows each time, as they may still be in its cache.
        for k in range(len(sums) * thread // threads, len(sums) * (thread + 1) // threads):
            _sweep_part(Z, cuts[k], cuts[k + 1], r, U, sums[k])

    run_parts(task, threads)
    np.sum(sums, axis=0, out=out)


@in_python(_sweep_on_threads)
def sweep(Z: Design, r: Floats, U: Floats, out: Floats) -> None:
    """out = U Z, for U of (c, n). Unless r is empty, c is 1 and U[0] = Z r first."""
    _sweep_part(Z, 0, Z.X.n, r, U, out)


@kernel
def _copy_part(X: Matrix, first: int, stop: int, out: Floats, scratch: Floats) -> None:
    if is_dense(X.kind, X.column_step):
        for i in range(first, stop):
            row = row_address(X, i)
            for j in range(0, X.d, LANES):
                store(out, (i, j), read_vector(row + j * X.column_step, X.kind, X.d - j))
        return
    staging, _ = carve(scratch, (LANES, BLOCK))
    fill(staging, 0.0)
    for start in range(first, stop, BLOCK):
        count = min(BLOCK, stop - start)
        for j in range(0, X.d, LANES):
            read_block(columns_between(X, j, min(j + LANES, X.d)), start, count, staging)
            for i in range(0, count, LANES):
                lines = transposed(address(staging, (0, i)), 8 * BLOCK)
                for k in range(min(LANES, count - i)):
                    store(out, (start + i + k, j), lines[k])


def _copy_on_threads(X: Matrix, out: Floats, scratch: Floats) -> None:
    cuts = _bounds(X)
    run_parts(
        lambda k: _copy_part(X, cuts[k], cuts[k + 1], out, new_scratch(COPY_SPACE)), len(cuts) - 1
    )


@in_python(_copy_on_threads)
def copy_rows(X: Matrix, out: Floats, scratch: Floats) -> None:
    """Copy X to an array whose rows are whole vectors long, with `COPY_SPACE` of scratch."""
    _copy_part(X, 0, X.n, out, scratch)
