"""The pass of a component over dense rows, t = Z r and Zᵀt in one read, shared among threads."""

from fastreg_kernels.crew import shared
from fastreg_kernels.jit import jitable, kernel
from fastreg_kernels.matrix import Matrix, columns_between
from fastreg_kernels.pls.along_rows import Design, sweep_rows
from fastreg_kernels.reading import BLOCK, read_block
from fastreg_kernels.scratch import Floats, carve, fill, flat, space, stack_room, view
from fastreg_kernels.simd import LANES, address, store
from fastreg_kernels.strips import bounds, lies_by_rows, part_count, read_row
from fastreg_kernels.tile import transposed
from fastreg_kernels.vectors import add_multiple

_STAGED = LANES * BLOCK


@jitable
def _fused_part(
    part: int, seat: int, Z: Design, r: Floats, U: Floats, out: Floats, others: Floats
) -> None:
    sums = carve(others[part - 1], out.shape)[0] if part else out
    fill(sums, 0.0)
    sweep_rows(Z, bounds(Z.X.n, part, 1 + len(others)), r, U, sums)


_fused_parts = shared(_fused_part)


@kernel
def sweep(Z: Design, r: Floats, U: Floats, out: Floats, scratch: Floats) -> None:
    """out = U Z, for U of (c, n). Unless r is empty, c is 1 and U[0] = Z r first."""
    others, _ = carve(scratch, (part_count(Z.X.n, Z.X.d) - 1, space(out.size)))
    _fused_parts(1 + len(others), 1 + len(others), Z, r, U, out, others)
    for k in range(len(others)):
        add_multiple(flat(out), 1.0, others[k])


@jitable
def sweep_space(n: int, d: int, t: int) -> int:
    return (part_count(n, d) - 1) * space(t * d)


@jitable
def _copy_part(part: int, seat: int, X: Matrix, out: Floats) -> None:
    staging = view(0.0, stack_room(_STAGED), (LANES, BLOCK))
    first, stop = bounds(X.n, part, part_count(X.n, X.d))
    if lies_by_rows(X):
        for i in range(first, stop):
            read_row(X, i, out[i])
        return
    fill(staging, 0.0)
    for start in range(first, stop, BLOCK):
        count = min(BLOCK, stop - start)
        for j in range(0, X.d, LANES):
            read_block(columns_between(X, j, min(j + LANES, X.d)), start, count, staging)
            for i in range(0, count, LANES):
                lines = transposed(address(staging, (0, i)), 8 * BLOCK)
                for k in range(min(LANES, count - i)):
                    store(out, (start + i + k, j), lines[k])


_copy_parts = shared(_copy_part)


@kernel
def copy_rows(X: Matrix, out: Floats) -> None:
    """Copy X to an array whose rows are whole vectors long."""
    count = part_count(X.n, X.d)
    _copy_parts(count, count, X, out)
