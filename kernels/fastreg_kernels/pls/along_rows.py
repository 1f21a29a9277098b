"""Products with Z, the centred and weighted X, whose rows are dense: t = Z r, and tᵀZ."""

from typing import NamedTuple

from fastreg_kernels.jit import inline, subroutine
from fastreg_kernels.matrix import FLOAT64, Matrix
from fastreg_kernels.reading import read_vector
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import LANES, Vector, fma, load, prefetch, splat, store, total
from fastreg_kernels.strips import GROUP, group_of_rows, pushed, turned
from fastreg_kernels.tile import CACHE_LINE, VECTOR_BYTES
from fastreg_kernels.vectors import add_multiple, inner

NO_SHARES = (0.0,) * GROUP
PLAIN = FLOAT64, True, False
"""A *form*: X's kind, whether it is `near`, and whether later rows are fetched."""


class Design(NamedTuple):
    """Z = roots · (X − means), for an X in working units."""

    X: Matrix
    means: Floats
    roots: Floats
    near: bool
    """Whether the means are so small that products may be centred afterwards, which is faster."""


@inline
def zeros() -> tuple:
    zero = splat(0.0)
    return zero, zero, zero, zero, zero, zero, zero, zero


@inline
def _values(Z: Design, form: tuple, row: int, j: int, count: int) -> Vector:
    """Return a vector of a row: as it is if the form is near, and otherwise centred."""
    x = read_vector(row + j * Z.X.column_step, form[0], count)
    return x if form[1] else -(load(Z.means, j, count) - x)  # So the load is part of the step.


@inline
def add_scores(
    Z: Design, form: tuple, rows: tuple, j: int, count: int, r: Floats, sums: tuple
) -> tuple:
    for _ in range(GROUP):
        z, rows = _values(Z, form, rows[0], j, count), turned(rows)
        sums = pushed(sums, fma(z, load(r, j, count), sums[0]))
    return sums


@inline
def add_shares(
    Z: Design, form: tuple, rows: tuple, j: int, count: int, shares: tuple, out: Floats
) -> None:
    sums = load(out, j, count)
    for _ in range(GROUP):
        z = _values(Z, form, rows[0], j, count)
        sums, rows, shares = fma(z, shares[0], sums), turned(rows), turned(shares)
    store(out, j, sums, count)


@inline
def _fetch(Z: Design, form: tuple, row: int, j: int) -> None:
    """If the form says so, fetch column j's share of half a group, one group after `row`."""
    at = row + GROUP * Z.X.row_step + j * (GROUP // 2) * Z.X.column_step
    for line in range(0, GROUP // 2 * VECTOR_BYTES if form[2] else 0, CACHE_LINE):
        prefetch(at + line)


@inline
def group_scores(Z: Design, form: tuple, rows: tuple, r: Floats) -> tuple:
    """Return for each of a `GROUP` of rows a vector whose total is its product with r."""
    sums, whole = zeros(), Z.X.d // LANES * LANES
    for j in range(0, whole, LANES):
        _fetch(Z, form, rows[0], j)
        sums = add_scores(Z, form, rows, j, LANES, r, sums)
    return add_scores(Z, form, rows, whole, Z.X.d - whole, r, sums)


@inline
def add_group(Z: Design, form: tuple, rows: tuple, shares: tuple, out: Floats) -> None:
    """Add those shares of a `GROUP` of rows to out, from the end, which was read last."""
    whole = Z.X.d // LANES * LANES
    add_shares(Z, form, rows, whole, Z.X.d - whole, shares, out)
    for done in range(LANES, whole + 1, LANES):
        _fetch(Z, form, rows[GROUP // 2], done - LANES)
        add_shares(Z, form, rows, whole - done, LANES, shares, out)


@inline
def _gather(Z: Design, form: tuple, rows: tuple, roots: Floats, u: Floats, out: Floats) -> None:
    """out += u Z for those rows."""
    shares = NO_SHARES
    for k in range(GROUP):
        shares = pushed(shares, u[k] * roots[k] if k < len(u) else 0.0)
    add_group(Z, form, rows, shares, out)


@inline
def _sweep(Z: Design, form: tuple, span: tuple, r: Floats, U: Floats, out: Floats) -> None:
    shift = inner(r, Z.means) if form[1] else 0.0
    start, stop = span
    for i in range(start, stop, GROUP):
        rows, roots, end = group_of_rows(Z.X, i, stop), Z.roots[i:], min(i + GROUP, stop)
        if len(r):
            sums = group_scores(Z, form, rows, r)
            for k in range(GROUP):
                score, sums = total(sums[0]) - shift, turned(sums)
                if i + k < end:  # A row of zero weight may be wild enough to overflow.
                    U[0, i + k] = score * roots[k] if roots[k] else 0.0
        for k in range(len(out)):
            _gather(Z, form, rows, roots, U[k, i:end], out[k])
    for k in range(len(out) if form[1] else 0):
        add_multiple(out[k], -inner(U[k, start:stop], Z.roots[start:]), Z.means)


@subroutine
def sweep_rows(
    Z: Design, span: tuple[int, int], fetches: bool, r: Floats, U: Floats, out: Floats
) -> None:
    """For a span of rows: U[0] = Z r unless r is empty, then out += U Z.

    A group of rows stays in cache between the two products. If it `fetches`, the next group
    arrives during both.
    """
    if fetches:  # Constants take the choices out of the loops.
        _sweep(Z, (Z.X.kind, False, True), span, r, U, out)
    elif Z.X.kind != FLOAT64:
        _sweep(Z, (Z.X.kind, False, False), span, r, U, out)
    elif Z.near:
        _sweep(Z, PLAIN, span, r, U, out)
    else:
        _sweep(Z, (FLOAT64, False, False), span, r, U, out)
