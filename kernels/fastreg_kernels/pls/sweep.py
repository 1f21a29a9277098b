"""The pass of a component over rows, t = Z r and Zᵀt in one read, shared among threads."""

from fastreg_kernels.crew import shared
from fastreg_kernels.gram import pitch
from fastreg_kernels.jit import inline, jitable, kernel, sizing, subroutine
from fastreg_kernels.matrix import FLOAT64, Matrix, between, columns_between
from fastreg_kernels.pls.along_rows import Design, sweep_rows
from fastreg_kernels.reading import BLOCK, read_block
from fastreg_kernels.scratch import Floats, carve, fill, flat, space, stack_room, view
from fastreg_kernels.simd import LANES, address, store
from fastreg_kernels.strips import (
    GROUP,
    bounds,
    has_dense_rows,
    has_short_rows,
    lies_by_rows,
    part_count,
    read_row,
)
from fastreg_kernels.tile import transposed
from fastreg_kernels.vectors import add_multiple

# Rows that are not dense are converted so many values at a time, which stay in cache.
_CONVERTED = 1 << 14
# Caches hold at least so many bytes from one sweep to the next.
_CACHED_BYTES = 4e6


@subroutine
def _copy(X: Matrix, out: Floats) -> None:
    staging = view(0.0, stack_room(LANES * BLOCK), (LANES, BLOCK))
    if lies_by_rows(X):
        for i in range(X.n):
            read_row(X, i, out[i])
        return
    fill(staging, 0.0)
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        for j in range(0, X.d, LANES):
            read_block(columns_between(X, j, min(j + LANES, X.d)), start, count, staging)
            for i in range(0, count, LANES):
                lines = transposed(address(staging, (0, i)), 8 * BLOCK)
                for k in range(min(LANES, count - i)):
                    store(out, (start + i + k, j), lines[k])


@inline
def can_convert(X: Matrix) -> bool:
    """Tell whether a sweep may convert X's rows as it goes.

    Wide rows are better copied once, and gathering columns in an order costs more than products.
    """
    return X.d <= X.n and pitch(X.d) <= _CONVERTED and (lies_by_rows(X) or not X.order)


@jitable
def _sweep_converted(Z: Design, span: tuple[int, int], r: Floats, U: Floats, out: Floats) -> None:
    (first, last), width = span, pitch(Z.X.d)
    height = _CONVERTED // width // GROUP * GROUP or _CONVERTED // width
    block = view(0.0, stack_room(_CONVERTED), (height, width))
    for start in range(first, last, height):
        stop = min(start + height, last)
        _copy(between(Z.X, start, stop), block)
        X = Matrix(stop, Z.X.d, address(block), 8 * width, 8, FLOAT64, -start, 0)
        sweep_rows(Design(X, Z.means, Z.roots, Z.near), (start, stop), False, r, U, out)


@jitable
def _fused_part(
    part: int, seat: int, Z: Design, r: Floats, U: Floats, out: Floats, others: Floats
) -> None:
    sums = carve(others[part - 1], out.shape)[0] if part else out
    span = bounds(Z.X.n, part, 1 + len(others))
    fill(sums, 0.0)
    if has_dense_rows(Z.X):
        fetches = has_short_rows(Z.X) and Z.X.n * Z.X.row_step > _CACHED_BYTES
        sweep_rows(Z, span, fetches, r, U, sums)
    else:
        _sweep_converted(Z, span, r, U, sums)


_fused_parts = shared(_fused_part)


@kernel
def sweep(Z: Design, r: Floats, U: Floats, out: Floats, scratch: Floats) -> None:
    """out = U Z, for U of (c, n). Unless r is empty, c is 1 and U[0] = Z r first."""
    others, _ = carve(scratch, (part_count(Z.X.n, Z.X.d) - 1, space(out.size)))
    _fused_parts(1 + len(others), 1 + len(others), Z, r, U, out, others)
    for k in range(len(others)):
        add_multiple(flat(out), 1.0, others[k])


@sizing
def sweep_space(n: int, d: int, t: int) -> int:
    return (part_count(n, d) - 1) * space(t * d)


@jitable
def _copy_part(part: int, seat: int, X: Matrix, out: Floats) -> None:
    start, stop = bounds(X.n, part, part_count(X.n, X.d))
    _copy(between(X, start, stop), out[start:stop])


_copy_parts = shared(_copy_part)


@kernel
def copy_rows(X: Matrix, out: Floats) -> None:
    """Copy X to an array whose rows are whole vectors long."""
    count = part_count(X.n, X.d)
    _copy_parts(count, count, X, out)
