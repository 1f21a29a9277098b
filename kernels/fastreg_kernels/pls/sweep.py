"""The fused pass of a component, t = Z r and Zᵀt in one read, where Z is the centred rows."""

from typing import Any, NamedTuple

from fastreg_kernels.crew import shared
from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.matrix import FLOAT64, Matrix, columns_between
from fastreg_kernels.pls.vectors import add_multiple
from fastreg_kernels.reading import BLOCK, is_dense, read_block, read_vector, stored_row
from fastreg_kernels.scratch import Floats, carve, fill, flat, space, stack_room, view
from fastreg_kernels.simd import LANES, Vector, address, fma, load, splat, store, total
from fastreg_kernels.threads import crew_part_count
from fastreg_kernels.tile import transposed

# Rows that share each load of r, and stay in cache between the two products.
_GROUP = 8
_NOWHERE, _NO_SHARES = (0,) * _GROUP, (0.0,) * _GROUP
SWEEP_NANOSECONDS = 0.15
"""The rough cost of one value of X. Starting a part's sums and merging them is like two rows."""
_MOST_PARTS = 16
_STAGED = LANES * BLOCK


class Design(NamedTuple):
    """Z = roots · (X − means), for an X in working units whose rows are dense."""

    X: Matrix
    means: Floats
    roots: Floats
    partial_sums: Floats
    """Room for the result of each part of a sweep but the first; see `partial_sums_shape`."""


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


@inline
def _part_count(n: int, d: int) -> int:
    row = d * SWEEP_NANOSECONDS
    return min(crew_part_count(n // _GROUP, n * row, 2.0 * row), _MOST_PARTS)


@inline
def _bounds(n: int, part: int, count: int) -> tuple[int, int]:
    groups = (n + _GROUP - 1) // _GROUP
    return groups * part // count * _GROUP, min(n, groups * (part + 1) // count * _GROUP)


@jitable
def partial_sums_shape(n: int, d: int, t: int) -> tuple[int, int]:
    return _part_count(n, d) - 1, space(t * d)


@jitable
def _sweep_part(part: int, seat: int, Z: Design, r: Floats, U: Floats, out: Floats) -> None:
    start, stop = _bounds(Z.X.n, part, 1 + len(Z.partial_sums))
    sums = carve(Z.partial_sums[part - 1], out.shape)[0] if part else out
    fill(sums, 0.0)
    if Z.X.kind == FLOAT64:  # A constant kind takes the choice out of the loops.
        _sweep_rows(Z, FLOAT64, start, stop, r, U, sums)
    else:
        _sweep_rows(Z, Z.X.kind, start, stop, r, U, sums)


_sweep_parts = shared(_sweep_part)


@kernel
def sweep(Z: Design, r: Floats, U: Floats, out: Floats) -> None:
    """out = U Z, for U of (c, n). Unless r is empty, c is 1 and U[0] = Z r first."""
    _sweep_parts(1 + len(Z.partial_sums), _MOST_PARTS, Z, r, U, out)
    for k in range(len(Z.partial_sums)):
        add_multiple(flat(out), 1.0, Z.partial_sums[k])


@jitable
def _copy_part(part: int, seat: int, X: Matrix, out: Floats) -> None:
    staging = view(0.0, stack_room(_STAGED), (LANES, BLOCK))
    first, stop = _bounds(X.n, part, _part_count(X.n, X.d))
    if is_dense(X.kind, X.column_step):
        for i in range(first, stop):
            row = row_address(X, i)
            for j in range(0, X.d, LANES):
                store(out, (i, j), read_vector(row + j * X.column_step, X.kind, X.d - j))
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
    _copy_parts(_part_count(X.n, X.d), _MOST_PARTS, X, out)
