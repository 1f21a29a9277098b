"""The fused pass of a component, t = Z r and Zᵀt in one read, where Z is the centred rows."""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.gram import ORIGIN, SCALE
from fastreg_kernels.jit import in_python, inline, kernel
from fastreg_kernels.matrix import Matrix, columns_between
from fastreg_kernels.reading import BLOCK, read_block, read_vector, stored_row
from fastreg_kernels.scratch import Floats, carve, fill, new_scratch
from fastreg_kernels.simd import LANES, Vector, address, fma, load, prefetch, splat, store, total
from fastreg_kernels.threads import part_count, run_parts
from fastreg_kernels.tile import transposed

# Rows that share each load of r, and stay in cache between the two products.
_GROUP = 4
_VALUE_NANOSECONDS = 0.15
_MOST_PARTS = 16
COPY_SPACE = LANES * BLOCK


class Design(NamedTuple):
    """Z = roots · (X · scale − origin), for an X whose rows are dense."""

    X: Matrix
    frame: Floats
    """(2, d): the rows `ORIGIN` and `SCALE`."""
    roots: Floats


@inline
def row_address(X: Matrix, i: int) -> int:
    return X.address + stored_row(X, i) * X.row_step


@inline
def centred(Z: Design, row: int, j: int) -> Vector:
    """Return columns j … of the row at that address, unweighted, and zeros past the last."""
    X, left = Z.X, Z.X.d - j
    x = read_vector(row + j * X.column_step, X.kind, left)
    return fma(x, load(Z.frame, (SCALE, j), left), -load(Z.frame, (ORIGIN, j), left))


@inline
def _group(X: Matrix, i: int, stop: int) -> tuple[int, int, int, int]:
    """Return the addresses of rows i …; the one before `stop` stands in for any beyond it."""
    last = stop - 1
    return (
        row_address(X, min(i, last)),
        row_address(X, min(i + 1, last)),
        row_address(X, min(i + 2, last)),
        row_address(X, min(i + 3, last)),
    )


@inline
def _score(Z: Design, i: int, stop: int, r: Floats, scores: Floats) -> None:
    rows = _group(Z.X, i, stop)
    a = b = c = d = splat(0.0)
    for j in range(0, len(r), LANES):
        rotation = load(r, j, len(r) - j)
        for k in range(_GROUP):
            a, b, c, d = b, c, d, fma(centred(Z, rows[k], j), rotation, a)
    sums = total(a), total(b), total(c), total(d)
    for k in range(min(_GROUP, stop - i)):
        scores[i + k] = sums[k] * Z.roots[i + k] if Z.roots[i + k] else 0.0


@inline
def _gather(Z: Design, i: int, stop: int, scores: Floats, out: Floats) -> None:
    rows, ahead = _group(Z.X, i, stop), _group(Z.X, i + _GROUP, stop)
    a = b = c = d = 0.0
    for k in range(i, i + _GROUP):
        a, b, c, d = b, c, d, scores[k] * Z.roots[k] if k < stop else 0.0
    shares = a, b, c, d
    for j in range(0, len(out), LANES):
        sums = splat(0.0)
        for k in range(_GROUP):
            prefetch(ahead[k] + j * Z.X.column_step)
            sums = fma(centred(Z, rows[k], j), shares[k], sums)
        store(out, j, load(out, j, len(out) - j) + sums, len(out) - j)


@kernel
def _sweep_part(Z: Design, start: int, stop: int, r: Floats, U: Floats, out: Floats) -> None:
    fill(out, 0.0)
    for i in range(start, stop, _GROUP):
        if len(r):
            _score(Z, i, stop, r, U[0])
        for k in range(len(U)):
            _gather(Z, i, stop, U[k], out[k])


def sweep_parts(n: int, d: int) -> int:
    """Return into how many parts to cut the rows: few, since each has a sum of its own."""
    return min(part_count(n // (2 * _GROUP), n * d * _VALUE_NANOSECONDS), _MOST_PARTS)


def _bounds(X: Matrix) -> list[int]:
    count = sweep_parts(X.n, X.d)
    return [X.n * k // count for k in range(count + 1)]


def _sweep_on_threads(Z: Design, r: Floats, U: Floats, out: Floats) -> None:
    cuts = _bounds(Z.X)
    sums = np.empty((len(cuts) - 1, *out.shape))
    run_parts(lambda k: _sweep_part(Z, cuts[k], cuts[k + 1], r, U, sums[k]), len(sums))
    np.sum(sums, axis=0, out=out)


@in_python(_sweep_on_threads)
def sweep(Z: Design, r: Floats, U: Floats, out: Floats) -> None:
    """out = U Z, for U of (c, n). Unless r is empty, U[0] = Z r first."""
    _sweep_part(Z, 0, Z.X.n, r, U, out)


@kernel
def _copy_part(X: Matrix, first: int, stop: int, out: Floats, scratch: Floats) -> None:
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
