"""A second pass of cross-products, which makes Cholesky's factor R₁ as accurate as QR's.

R₁ has the square of the rows' condition in its error, which comes from the *weak* columns: those
that earlier ones nearly explain. Let Z be X with each weak column replaced by what is left of it,
at unit length, so that X = Z U for a triangular U. Z is well conditioned, so the factor R₂ of ZᵀZ
is accurate, and R₂U is that of X. If all columns are weak, this is CholeskyQR2 (Yamamoto and
others, 2015). Only the products with a weak column are new, so k of them cost O(ndk).
"""

import math
from typing import NamedTuple

from fastreg_kernels.centring import read_rows
from fastreg_kernels.jit import driver, inline, jitable, kernel, sizing
from fastreg_kernels.matrix import Rows
from fastreg_kernels.moments import HEAD, copy_triangle
from fastreg_kernels.passes import add, row_pass
from fastreg_kernels.probing import PROBE_COLUMNS, draw_probes, mean_square
from fastreg_kernels.scratch import (
    Floats,
    Integers,
    carve,
    carve_integers,
    copy,
    fill,
    padded,
    space,
    view,
)
from fastreg_kernels.simd import LANES, address, fma, load, store
from fastreg_kernels.tile import (
    DOT_COLUMNS,
    TILE_COLUMNS,
    TILE_VECTORS,
    VECTOR_BYTES,
    add_dots,
    tile,
    whole_dots,
)
from fastreg_kernels.triangular import (
    cholesky,
    factor_shape,
    factor_space,
    solve_lower,
    solve_lower_from,
    solve_upper,
)

# Rows in a block: whole tiles, and an odd number of cache lines.
_HEIGHT = 216
# Whitening gains half a bit at most if ‖R₂⁻¹eⱼ‖² is below this, which probes of 1 never exceed.
_LEAST_GROWTH = 2.0


class _Change(NamedTuple):
    """The change from X to Z."""

    weak: Integers
    """The weak columns, in order. A block holds them last, by exchanges with the others."""
    order: Integers
    """The column of [X y] at each place of a block."""
    U: Floats
    """The weak columns of U. Both rows and columns are in a block's order."""


@kernel
def _choose_weak(R: Floats, norms: Floats, allowed: float, weak: Integers, scratch: Floats) -> int:
    """List the weak columns and return their count.

    Noise in the scaled ZᵀZ reaches the slopes through R₁⁻¹R₂⁻ᵀ, whose norm is at most the sum of
    ‖R₁⁻¹eⱼ‖ ‖R₂⁻¹eⱼ‖. The columns that could be whitened but are not add at most `allowed` to it.
    """
    d, count = len(norms), 0
    probes, scratch = carve(scratch, (3, d, PROBE_COLUMNS))
    unit, of_x, of_z = probes[0], probes[1], probes[2]
    fill(unit, 0.0)
    draw_probes(norms, unit)
    copy(of_x, unit)
    copy(of_z, unit)
    solve_lower(R, of_x)
    for j in range(d):
        growth = mean_square(of_z[j], 1.0 / R[j, j])
        share = math.sqrt(growth * mean_square(of_x[j], 1.0)) if growth > _LEAST_GROWTH else 0.0
        is_strong = share * math.sqrt(d - j) <= allowed
        if is_strong:
            allowed -= share
        else:
            weak[count], count = j, count + 1
        for c in range(0, PROBE_COLUMNS, LANES):
            solved = load(of_z, (j, c)) / R[j, j] if is_strong else load(unit, (j, c)) / norms[j]
            for k in range(j + 1, d):
                store(of_z, (k, c), fma(-R[j, k], solved, load(of_z, (k, c))))
    return count


@kernel
def _express(change: _Change, d: int, scratch: Floats) -> None:
    """Fill the order, and turn R₁ into U = R⁻¹R₁, where R is R₁ with the weak columns of I."""
    (weak, order, U), strong = change, d - len(change.weak)
    B, _ = carve(scratch, (d, padded(len(weak))))
    fill(B, 0.0)
    for i in range(d):
        for k, j in enumerate(weak):
            B[i, k], U[i, j] = U[i, j], i == j
    for j in range(len(order)):
        order[j] = j
    for k in range(len(weak) - 1, -1, -1):
        order[weak[k]], order[strong + k] = order[strong + k], order[weak[k]]
    last = -1  # Past the last strong column, R is the identity.
    for place in range(strong):
        last = max(last, order[place])
    solve_upper(U, B[: last + 1])
    for place in range(d):
        copy(U[place, strong:d], B[order[place], : len(weak)])


@inline
def _products_shape(d: int, t: int, weak: int) -> tuple[int, int]:
    """Return room for whole dot tiles of the products with the weak columns and the targets."""
    return whole_dots(d), whole_dots(d + t) - (d - weak) // DOT_COLUMNS * DOT_COLUMNS


@sizing
def _part_space(n: int, d: int, t: int) -> int:
    return space(whole_dots(d + t) * min(padded(n), _HEIGHT)) + space(_HEIGHT)


@inline
def _exchange(a: Floats, b: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        kept = load(a, i)
        store(a, i, load(b, i))
        store(b, i, kept)


@kernel
def _whiten_part(rows: Rows, setting: tuple[Floats, _Change], C: Floats, scratch: Floats) -> None:
    """Fill C with the last columns of the upper triangle of Zᵀ[Z y], in a block's order."""
    n, d, (moments, (weak, _, U)) = rows.X.n, rows.X.d, setting
    block, scratch = carve(scratch, (whole_dots(d + rows.y.d), min(padded(n), _HEIGHT)))
    roots, scratch = carve(scratch, (_HEIGHT,))
    strong = d - len(weak)
    fill(C, 0.0)
    fill(block[d + rows.y.d :], 0.0)
    for start in range(0, n, _HEIGHT):
        count = min(_HEIGHT, n - start)
        if count < _HEIGHT:
            block = view(0.0, address(block), (len(block), padded(count)))
            fill(block[d + rows.y.d :], 0.0)
        read_rows(rows, start, count, moments, roots, block)
        for k in range(len(weak) - 1, -1, -1):
            if weak[k] < strong + k:
                _exchange(block[weak[k]], block[strong + k], count)
        solve_lower_from(U, block[:d], strong)
        add_dots(block, d, 0, count, C)


@jitable
def pass_nanoseconds(d: int, t: int) -> float:
    """Return the rough cost of a row, in a pass that factors all its columns."""
    return 2.0 + (d + t) * (0.5 + 0.03 * d)


_whiten = row_pass(_whiten_part, add, pass_nanoseconds, _part_space)


@kernel
def _replace_products(change: _Change, C: Floats, moments: Floats) -> None:
    """Turn the moments' products into those of Z."""
    d, order = len(moments) - HEAD, change.order
    left = whole_dots(len(order)) - C.shape[1]
    for p in range(d):
        for q in range(max(p, d - len(change.weak)), len(order)):
            i, j = min(order[p], order[q]), max(order[p], order[q])
            moments[HEAD + i, j] = C[p, q - left]


@kernel
def _join(change: _Change, moments: Floats, scratch: Floats) -> bool:
    """Factor the moments' products of Z, and replace them with [R₂U Qᵀy], or return False."""
    (weak, order, U), R = change, moments[HEAD:]
    d, strong = len(R), len(R) - len(weak)
    second, scratch = carve(scratch, factor_shape(d, R.shape[1] - d))
    turned, scratch = carve(scratch, (d, LANES))
    product, scratch = carve(scratch, (LANES, padded(d)))
    copy_triangle(moments, second)
    if not cholesky(second, d):
        return False
    for top in range(0, d, LANES):
        first = d
        for place in range(d - 1, -1, -1):
            first = place if order[place] >= top else first
            for i in range(LANES):
                turned[place, i] = second[top + i, order[place]]
        fill(product, 0.0)
        a = address(turned, (first, 0)), VECTOR_BYTES
        for j in range(max(first, strong) // LANES * LANES, d, TILE_COLUMNS):
            c = address(product, (0, j)), product.strides[0]
            b = address(U, (first, j)), U.strides[0], VECTOR_BYTES
            vectors, depth = padded(d - j) // LANES, min(d, j + TILE_COLUMNS) - first
            tile(d - top, min(TILE_VECTORS, vectors), c, a, b, depth, 1.0, a)
        for i in range(top, min(top + LANES, d)):
            copy(R[i], second[i, : R.shape[1]])
            for k, j in enumerate(weak):
                R[i, j] = product[i - top, strong + k]
    return True


@driver
def whiten(
    rows: Rows, first: tuple[Floats, Floats], allowed: float, moments: Floats, scratch: Floats
) -> bool:
    """Replace the moments' products with their factor, or spoil them and return False.

    `first` is R₁, which is overwritten, and the norms to which the products' noise is relative.
    """
    (U, norms), d, t = first, rows.X.d, rows.y.d
    weak, scratch = carve_integers(scratch, (d,))
    order, scratch = carve_integers(scratch, (d + t,))
    change = _Change(weak[: _choose_weak(U, norms, allowed, weak, scratch)], order, U)
    _express(change, d, scratch)
    C, rest = carve(scratch, _products_shape(d, t, len(change.weak)))
    _whiten(rows, (moments, change), C, rest)
    _replace_products(change, C, moments)
    return _join(change, moments, scratch)


@sizing
def whiten_space(d: int, t: int) -> int:
    """Return the scratch of `whiten` apart from its pass."""
    height, width = _products_shape(d, t, d)
    joining = factor_space(d, t) + 2 * space(LANES * padded(d))
    return space(d) + space(d + t) + max(3 * d * PROBE_COLUMNS, space(height * width), joining)


@sizing
def whiten_pass_space(n: int, d: int, t: int) -> int:
    height, width = _products_shape(d, t, d)
    return space(height * width) + _part_space(n, d, t)
