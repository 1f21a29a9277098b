"""Products with Z, the centred and weighted X, whose rows are dense: t = Z r, and tᵀZ."""

from typing import NamedTuple

from fastreg_kernels.jit import inline, subroutine
from fastreg_kernels.matrix import FLOAT64, Matrix
from fastreg_kernels.pls.vectors import inner
from fastreg_kernels.reading import read_vector
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import LANES, Vector, fma, load, splat, store, total
from fastreg_kernels.strips import GROUP, group_of_rows, pushed, turned

NO_SHARES = (0.0,) * GROUP


class Design(NamedTuple):
    """Z = roots · (X − means), for an X in working units."""

    X: Matrix
    means: Floats
    roots: Floats
    near: bool
    """Whether the means are so small that scores may be centred afterwards, which is faster."""


@inline
def zeros() -> tuple:
    zero = splat(0.0)
    return zero, zero, zero, zero, zero, zero, zero, zero


@inline
def _centred(means: Vector, at: int, kind: int, count: int) -> Vector:
    return -(means - read_vector(at, kind, count))  # In this order, the load is part of the step.


@inline
def _add_scores(
    Z: Design, kind: int, near: bool, rows: tuple, j: int, count: int, r: Floats, sums: tuple
) -> tuple:
    means, rotation = splat(0.0) if near else load(Z.means, j, count), load(r, j, count)
    for _ in range(GROUP):
        at, rows = rows[0] + j * Z.X.column_step, turned(rows)
        z = read_vector(at, kind, count) if near else _centred(means, at, kind, count)
        sums = pushed(sums, fma(z, rotation, sums[0]))
    return sums


@inline
def _scores(Z: Design, kind: int, near: bool, rows: tuple, r: Floats) -> tuple:
    """Return a vector for each of a group's rows, whose total is x·r if `near`, else (x − m)·r."""
    sums, whole = zeros(), Z.X.d // LANES * LANES
    for j in range(0, whole, LANES):
        sums = _add_scores(Z, kind, near, rows, j, LANES, r, sums)
    return _add_scores(Z, kind, near, rows, whole, Z.X.d - whole, r, sums)


@inline
def _add_shares(
    Z: Design, kind: int, rows: tuple, j: int, count: int, shares: tuple, out: Floats
) -> None:
    means, sums = load(Z.means, j, count), load(out, j, count)
    for _ in range(GROUP):
        z = _centred(means, rows[0] + j * Z.X.column_step, kind, count)
        sums, rows, shares = fma(z, shares[0], sums), turned(rows), turned(shares)
    store(out, j, sums, count)


@inline
def _gather(
    Z: Design, kind: int, rows: tuple, roots: Floats, u: Floats, cached: bool, out: Floats
) -> None:
    """out += u Z for those rows. If `cached`, it starts from the end, which was read last."""
    shares, whole = NO_SHARES, Z.X.d // LANES * LANES
    for k in range(GROUP):
        shares = pushed(shares, u[k] * roots[k] if k < len(u) else 0.0)
    _add_shares(Z, kind, rows, whole, Z.X.d - whole, shares, out)
    j, step = (whole - LANES, -LANES) if cached else (0, LANES)
    for _ in range(whole // LANES):
        _add_shares(Z, kind, rows, j, LANES, shares, out)
        j += step


@inline
def _sweep(Z: Design, kind: int, span: tuple[int, int], r: Floats, U: Floats, out: Floats) -> None:
    shift = inner(r, Z.means) if Z.near else 0.0
    start, stop = min(span[0], span[1]), max(span[0], span[1])
    groups = (stop - start + GROUP - 1) // GROUP
    for group in range(groups):
        i = start + GROUP * (group if span[0] == start else groups - 1 - group)
        rows, roots, end = group_of_rows(Z.X, i, stop), Z.roots[i:], min(i + GROUP, stop)
        if len(r):
            sums = _scores(Z, kind, True, rows, r) if Z.near else _scores(Z, kind, False, rows, r)
            for k in range(GROUP):
                score, sums = total(sums[0]) - shift, turned(sums)
                if i + k < end:  # A row of zero weight may be wild enough to overflow.
                    U[0, i + k] = score * roots[k] if roots[k] else 0.0
        for k in range(len(out)):
            _gather(Z, kind, rows, roots, U[k, i:end], len(r) > 0, out[k])


@subroutine
def sweep_rows(Z: Design, span: tuple[int, int], r: Floats, U: Floats, out: Floats) -> None:
    """For a span of rows: U[0] = Z r unless r is empty, then out += U Z.

    A group of rows stays in cache between the two products. The span may run backwards.
    """
    if Z.X.kind == FLOAT64:  # A constant kind takes the choice out of the loops.
        _sweep(Z, FLOAT64, span, r, U, out)
    else:
        _sweep(Z, Z.X.kind, span, r, U, out)
