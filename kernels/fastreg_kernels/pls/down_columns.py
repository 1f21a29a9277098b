"""The products of `along_rows`, for an X that is stored by columns."""

from fastreg_kernels.crew import shared
from fastreg_kernels.jit import inline, jitable, kernel, subroutine
from fastreg_kernels.matrix import FLOAT64, Matrix, columns_between
from fastreg_kernels.pls.along_rows import NO_SHARES, Design, zeros
from fastreg_kernels.pls.vectors import add_multiple
from fastreg_kernels.reading import column, read_column, read_vector
from fastreg_kernels.scratch import Floats, carve, fill, space, stack_room, view
from fastreg_kernels.simd import LANES, address, fma, load, select, store, total
from fastreg_kernels.strips import GROUP, NOWHERE, bounds, pushed, strip_count, turned

# Rows at a time. Columns that are not plain float64 are converted into the first-level cache.
_HEIGHT = 512
_STAGED = GROUP * _HEIGHT


@inline
def _spacing(d: int) -> int:
    """Return how far apart a group's columns are. Neighbours would make eight short streams."""
    return (d + GROUP - 1) // GROUP


@kernel
def _stage(X: Matrix, j: int, start: int, count: int, out: Floats) -> None:
    read_column(X, j, start, count, out)


@inline
def _group(X: Matrix, j: int, start: int, count: int, staging: Floats) -> tuple[int, ...]:
    """Return where float64 rows of group j lie; the last column stands in for any beyond it."""
    lines = NOWHERE
    for k in range(GROUP):
        which = min(j + k * _spacing(X.d), X.d - 1)
        at, step, kind = column(X, which)
        at += 8 * (X.first + start)
        if kind != FLOAT64 or step != 8:
            _stage(X, which, start, count, staging[k])
            at = address(staging, (k, 0))
        lines = pushed(lines, at)
    return lines


@inline
def _eight(values: Floats, j: int) -> tuple[float, ...]:
    """Return the values of group j, with zeros for any beyond the last."""
    group = NO_SHARES
    for k in range(GROUP):
        which = j + k * _spacing(len(values))
        group = pushed(group, values[which] if which < len(values) else 0.0)
    return group


@inline
def _add_scores(lines: tuple, means: tuple, shares: tuple, i: int, count: int, u: Floats) -> None:
    sums = load(u, i, count)
    for _ in range(GROUP):
        sums = fma(means[0] - read_vector(lines[0] + 8 * i, FLOAT64, count), -shares[0], sums)
        lines, means, shares = turned(lines), turned(means), turned(shares)
    store(u, i, sums, count)


@subroutine
def score_columns(Z: Design, r: Floats, u: Floats) -> None:
    """u = Z r."""
    staging, n = view(0.0, stack_room(_STAGED), (GROUP, _HEIGHT)), Z.X.n
    fill(u, 0.0)
    for j in range(_spacing(Z.X.d)):
        means, shares = _eight(Z.means, j), _eight(r, j)
        for start in range(0, n, _HEIGHT):
            count = min(_HEIGHT, n - start)
            lines, whole = _group(Z.X, j, start, count, staging), count // LANES * LANES
            for i in range(0, whole, LANES):
                _add_scores(lines, means, shares, i, LANES, u[start:])
            _add_scores(lines, means, shares, whole, count - whole, u[start:])
    for i in range(0, n, LANES):  # A row of zero weight may be wild enough to overflow.
        roots = load(Z.roots, i, n - i)
        store(u, i, select(roots > 0.0, roots * load(u, i, n - i), 0.0), n - i)


@inline
def _add_products(
    lines: tuple, means: tuple, i: int, count: int, roots: Floats, u: Floats, sums: tuple
) -> tuple:
    shares = -load(u, i, count) * load(roots, i, count)
    for _ in range(GROUP):
        z = means[0] - read_vector(lines[0] + 8 * i, FLOAT64, count)
        sums, lines, means = pushed(sums, fma(z, shares, sums[0])), turned(lines), turned(means)
    return sums


@subroutine
def gather_columns(Z: Design, U: Floats, out: Floats, first: int) -> None:
    """out[:, first : first + d] = U Z."""
    staging, n = view(0.0, stack_room(_STAGED), (GROUP, _HEIGHT)), Z.X.n
    for c in range(len(U)):
        fill(out[c, first : first + Z.X.d], 0.0)
    for j in range(_spacing(Z.X.d)):
        means = _eight(Z.means, j)
        for start in range(0, n, _HEIGHT):
            count, roots = min(_HEIGHT, n - start), Z.roots[start:]
            lines, whole = _group(Z.X, j, start, count, staging), count // LANES * LANES
            for c in range(len(U)):
                sums, u = zeros(), U[c, start:]
                for i in range(0, whole, LANES):
                    sums = _add_products(lines, means, i, LANES, roots, u, sums)
                sums = _add_products(lines, means, whole, count - whole, roots, u, sums)
                for k in range(GROUP):
                    which, value = j + k * _spacing(Z.X.d), total(sums[0])
                    sums = turned(sums)
                    if which < Z.X.d:
                        out[c, first + which] += value


@inline
def strip_of(Z: Design, first: int, stop: int) -> Design:
    return Design(columns_between(Z.X, first, stop), Z.means[first:stop], Z.roots, Z.near)


@jitable
def _score_part(part: int, seat: int, Z: Design, r: Floats, scores: Floats) -> None:
    first, stop = bounds(Z.X.d, part, len(scores))
    score_columns(strip_of(Z, first, stop), r[first:stop], scores[part])


@jitable
def _gather_part(part: int, seat: int, Z: Design, count: int, U: Floats, out: Floats) -> None:
    first, stop = bounds(Z.X.d, count - 1 - part, count)  # The last may still be in cache.
    gather_columns(strip_of(Z, first, stop), U, out, first)


_score_parts, _gather_parts = shared(_score_part), shared(_gather_part)


@kernel
def score_by_strips(Z: Design, r: Floats, u: Floats, scratch: Floats) -> None:
    """u = Z r, on threads."""
    scores, _ = carve(scratch, (strip_count(Z.X.n, Z.X.d), space(Z.X.n)))
    _score_parts(len(scores), len(scores), Z, r, scores)
    fill(u, 0.0)
    for k in range(len(scores)):
        add_multiple(u, 1.0, scores[k])


@kernel
def gather_by_strips(Z: Design, U: Floats, out: Floats) -> None:
    """out = U Z, on threads."""
    count = strip_count(Z.X.n, Z.X.d)
    _gather_parts(count, count, Z, count, U, out)
