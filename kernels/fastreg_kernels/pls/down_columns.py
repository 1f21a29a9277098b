"""The products of `along_rows` in the other order, for an X that is stored by columns."""

from typing import NamedTuple

from fastreg_kernels.crew import shared
from fastreg_kernels.jit import inline, jitable, kernel, subroutine
from fastreg_kernels.matrix import FLOAT64, Matrix, columns_between
from fastreg_kernels.pls.along_rows import NO_SHARES, Design, zeros
from fastreg_kernels.reading import column, read_column, read_vector
from fastreg_kernels.scratch import Floats, carve, fill, space, stack_room, view
from fastreg_kernels.simd import LANES, address, fma, load, store, total
from fastreg_kernels.strips import GROUP, NOWHERE, bounds, pushed, strip_count, turned
from fastreg_kernels.vectors import add_multiple

# Rows at a time. Columns that are not plain float64 are converted into the first-level cache.
_HEIGHT = 512
_STAGED = GROUP * _HEIGHT


class Deflation(NamedTuple):
    """g ← g − factor · units · v, for covariances g in standard units and v = Zᵀu."""

    g: Floats
    factor: float
    units: Floats


@inline
def _spacing(d: int) -> int:
    """Return how far apart a group's columns are. Neighbours would make eight short streams."""
    return (d + GROUP - 1) // GROUP


@subroutine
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


@inline
def _add_products(
    lines: tuple, means: tuple, i: int, count: int, roots: Floats, u: Floats, sums: tuple
) -> tuple:
    shares = -load(u, i, count) * load(roots, i, count)
    for _ in range(GROUP):
        z = means[0] - read_vector(lines[0] + 8 * i, FLOAT64, count)
        sums, lines, means = pushed(sums, fma(z, shares, sums[0])), turned(lines), turned(means)
    return sums


@inline
def _gather(Z: Design, lines: tuple, j: int, start: int, u: Floats, out: Floats) -> None:
    """out += u Z for group j, whose `lines` hold the rows from `start` on."""
    means, roots, sums, whole = (
        _eight(Z.means, j),
        Z.roots[start:],
        zeros(),
        len(u) // LANES * LANES,
    )
    for i in range(0, whole, LANES):
        sums = _add_products(lines, means, i, LANES, roots, u, sums)
    sums = _add_products(lines, means, whole, len(u) - whole, roots, u, sums)
    for k in range(GROUP):
        which, value, sums = j + k * _spacing(Z.X.d), total(sums[0]), turned(sums)
        if which < Z.X.d:
            out[which] += value


@inline
def _deflate(deflation: Deflation, j: int, v: Floats) -> tuple[float, ...]:
    """Deflate group j, unless v is empty, and return its values of g in working units."""
    (g, factor, units), shares = deflation, NO_SHARES
    for k in range(GROUP):
        which = j + k * _spacing(len(g))
        if which < len(v):
            g[which] = fma(-factor, v[which] * units[which], g[which])
        shares = pushed(shares, g[which] * units[which] if which < len(g) else 0.0)
    return shares


@jitable
def _sweep_strip(part: int, seat: int, whole: Design, arrays: tuple) -> None:
    staging, n = view(0.0, stack_room(_STAGED), (GROUP, _HEIGHT)), whole.X.n
    U, out, (g, factor, units), images = arrays
    first, stop = bounds(whole.X.d, part, len(images))
    Z = Design(columns_between(whole.X, first, stop), whole.means[first:stop], whole.roots, False)
    deflation, lines = Deflation(g[first:stop], factor, units[first:]), NOWHERE
    v = out[0, first : stop if len(U) else first]
    fill(images[part], 0.0)
    for c in range(len(U)):
        fill(out[c, first:stop], 0.0)
    for j in range(_spacing(Z.X.d)):
        for start in range(0, n if len(U) else 0, _HEIGHT):
            lines = _group(Z.X, j, start, min(_HEIGHT, n - start), staging)
            for c in range(len(U)):
                _gather(Z, lines, j, start, U[c, start : start + _HEIGHT], out[c, first:])
        if not len(g):
            continue
        means, shares = _eight(Z.means, j), _deflate(deflation, j, v)
        for start in range(0, n, _HEIGHT):
            count, u = min(_HEIGHT, n - start), images[part, start:]
            if n > _HEIGHT or not len(U):
                lines = _group(Z.X, j, start, count, staging)
            for i in range(0, count // LANES * LANES, LANES):
                _add_scores(lines, means, shares, i, LANES, u)
            _add_scores(lines, means, shares, count // LANES * LANES, count % LANES, u)


_sweep_strips = shared(_sweep_strip)


@kernel
def sweep_columns(
    Z: Design, U: Floats, out: Floats, deflation: Deflation, image: Floats, scratch: Floats
) -> None:
    """out = U Z, for U of (c, n). Unless g is empty, deflate it by out[0] if c > 0; image = Z g.

    A group of columns stays in cache between the two products.
    """
    images, _ = carve(scratch, (strip_count(Z.X.n, Z.X.d), space(Z.X.n)))
    _sweep_strips(len(images), len(images), Z, (U, out, deflation, images))
    for k in range(1, len(images)):
        add_multiple(images[0], 1.0, images[k])
    for i in range(len(image)):  # A row of zero weight may be wild enough to overflow.
        image[i] = Z.roots[i] * images[0, i] if Z.roots[i] else 0.0
