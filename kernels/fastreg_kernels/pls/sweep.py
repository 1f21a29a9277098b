"""The fused pass of a component, t = Z r and Zᵀt in one read, where Z is the centred rows."""

from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.jit import in_python, inline, kernel
from fastreg_kernels.matrix import FLOAT64, Matrix, columns_between
from fastreg_kernels.reading import BLOCK, is_dense, read_block, read_vector, stored_row
from fastreg_kernels.scratch import Floats, carve, fill, new_scratch
from fastreg_kernels.simd import LANES, Vector, address, fma, load, splat, store, total
from fastreg_kernels.threads import part_count, run_parts, thread_count
from fastreg_kernels.tile import transposed

# Rows that share each load of r, and stay in cache between the two products.
_GROUP = 8
_NOWHERE, _NO_SHARES = (0,) * _GROUP, (0.0,) * _GROUP
_VALUE_NANOSECONDS = 0.22
_MOST_PARTS = 16
COPY_SPACE = LANES * BLOCK


class Design(NamedTuple):
    """Z = roots · (X − means), for an X in working units whose rows are dense."""

    X: Matrix
    means: Floats
    roots: Floats


@inline
def row_address(X: Matrix, i: int) -> int:
    return X.address + stored_row(X, i) * X.row_step


@inline
def _pushed(values: tuple, last: Any) -> tuple:
    """Drop a tuple's first value and append one. Unlike an array, a tuple stays in registers."""
    return (*values[1:], last)


@inline
def _group(X: Matrix, i: int, stop: int) -> tuple[int, ...]:
    """Return the addresses of rows i …; the last before `stop` stands in for any beyond it."""
    rows = _NOWHERE
    for k in range(_GROUP):
        rows = _pushed(rows, row_address(X, min(i + k, stop - 1)))
    return rows


@inline
def _centred(means: Vector, at: int, kind: int, count: int) -> Vector:
    return -(means - read_vector(at, kind, count))  # In this order, the load is part of the step.


@inline
def _add_scores(
    Z: Design, kind: int, rows: tuple, j: int, count: int, r: Floats, sums: tuple
) -> tuple:
    means, rotation = load(Z.means, j, count), load(r, j, count)
    for k in range(_GROUP):
        z = _centred(means, rows[k] + j * Z.X.column_step, kind, count)
        sums = _pushed(sums, fma(z, rotation, sums[0]))
    return sums


@inline
def _score(Z: Design, kind: int, rows: tuple, r: Floats, roots: Floats, u: Floats) -> None:
    """u = Z r for a group's rows, or the first len(u) of them."""
    zero, whole = splat(0.0), Z.X.d // LANES * LANES
    sums = zero, zero, zero, zero, zero, zero, zero, zero
    for j in range(0, whole, LANES):
        sums = _add_scores(Z, kind, rows, j, LANES, r, sums)
    sums = _add_scores(Z, kind, rows, whole, Z.X.d - whole, r, sums)
    for k in range(_GROUP):
        if k < len(u):  # A row of zero weight may be wild enough to overflow.
            u[k] = total(sums[k]) * roots[k] if roots[k] else 0.0


@inline
def _add_shares(
    Z: Design, kind: int, rows: tuple, j: int, count: int, shares: tuple, out: Floats
) -> None:
    means, sums = load(Z.means, j, count), load(out, j, count)
    for k in range(_GROUP):
        z = _centred(means, rows[k] + j * Z.X.column_step, kind, count)
        sums = fma(z, shares[k], sums)
    store(out, j, sums, count)


@inline
def _gather(Z: Design, kind: int, rows: tuple, roots: Floats, u: Floats, out: Floats) -> None:
    """out += u Z for those rows. It runs backwards, to start with what `_score` left in cache."""
    shares, whole = _NO_SHARES, Z.X.d // LANES * LANES
    for k in range(_GROUP):
        shares = _pushed(shares, u[k] * roots[k] if k < len(u) else 0.0)
    _add_shares(Z, kind, rows, whole, Z.X.d - whole, shares, out)
    for j in range(whole - LANES, -1, -LANES):
        _add_shares(Z, kind, rows, j, LANES, shares, out)


@inline
def _sweep_rows(
    Z: Design, kind: int, start: int, stop: int, r: Floats, U: Floats, out: Floats
) -> None:
    for i in range(start, stop, _GROUP):
        rows, roots, end = _group(Z.X, i, stop), Z.roots[i:], min(i + _GROUP, stop)
        if len(r):
            _score(Z, kind, rows, r, roots, U[0, i:end])
        for k in range(len(U)):
            _gather(Z, kind, rows, roots, U[k, i:end], out[k])


@kernel
def _sweep_part(Z: Design, start: int, stop: int, r: Floats, U: Floats, out: Floats) -> None:
    fill(out, 0.0)
    if Z.X.kind == FLOAT64:  # A constant kind takes the choice out of the loops.
        _sweep_rows(Z, FLOAT64, start, stop, r, U, out)
    else:
        _sweep_rows(Z, Z.X.kind, start, stop, r, U, out)


def sweep_parts(n: int, d: int) -> int:
    """Return into how many parts to cut the rows: few, since each has a sum of its own."""
    return min(part_count(n // _GROUP, n * d * _VALUE_NANOSECONDS), _MOST_PARTS)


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
