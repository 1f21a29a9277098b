"""One read a component for a single target, where X is stored by columns.

A strip that has given its share of v = Xᵀt also knows its share of the deflated covariances,
g = S − c v. So X g is summed while the strip is in cache. The next score is a multiple of X g less
its parts along the earlier scores, and needs no read of its own.
"""

from typing import NamedTuple

from fastreg_kernels.crew import shared
from fastreg_kernels.jit import jitable, kernel
from fastreg_kernels.pls.along_rows import Design
from fastreg_kernels.pls.components import Calibration, Work, orthogonalise_score, parts
from fastreg_kernels.pls.down_columns import gather_columns, score_columns
from fastreg_kernels.pls.sweep import score_by_strips, strip_of, sweep
from fastreg_kernels.pls.vectors import add_multiple, inner, set_multiple, set_product
from fastreg_kernels.scratch import Floats, carve, copy, fill, space
from fastreg_kernels.strips import GROUP, bounds, strip_count

# The values that stay in the second-level cache between the two products.
_CACHED = 1 << 15
# How far rounding may take the rotation of g from the proposed one. Beyond that, X is read again.
_DRIFT = 1e-13


class Ahead(NamedTuple):
    g: Floats
    """(d,): the covariances that the last component should leave, in standard units."""
    image: Floats
    """(n,): X g."""


@jitable
def _look_part(part: int, seat: int, Z: Design, U: Floats, factor: float, arrays: tuple) -> None:
    units, work, g, images = arrays
    start, stop = bounds(Z.X.d, part, len(images))
    width = max(_CACHED // Z.X.n // GROUP * GROUP, GROUP)
    fill(images[part], 0.0)
    for first in range(start, stop, width):
        last = min(first + width, stop)
        strip, own, spare = strip_of(Z, first, last), g[first:last], work.r[first:last]
        gather_columns(strip, U, work.v, first)
        set_product(spare, work.v[0, first:], units[first:])
        copy(own, work.S[0, first:last])
        add_multiple(own, -factor, spare)
        set_product(spare, own, units[first:])
        score_columns(strip, spare, images[part, 1])
        add_multiple(images[part, 0, : Z.X.n], 1.0, images[part, 1])


_look_parts = shared(_look_part)


@kernel
def _look(
    Z: Design, U: Floats, factor: float, units: Floats, work: Work, ahead: Ahead, scratch: Floats
) -> None:
    """Fill `work.v` with U Z, and `ahead` for c = `factor`. This overwrites `work.r`."""
    count = strip_count(Z.X.n, Z.X.d)
    images, _ = carve(scratch, (count, 2, space(Z.X.n)))
    _look_parts(count, count, Z, U, factor, (units, work, ahead.g, images))
    fill(ahead.image, 0.0)
    for part in range(count):
        add_multiple(ahead.image, 1.0, images[part, 0])


@kernel
def start_ahead(Z: Design, units: Floats, work: Work, ahead: Ahead, scratch: Floats) -> None:
    """Form the covariances afresh from `work.Y`, and look ahead."""
    fill(work.S, 0.0)
    _look(Z, work.Y, -1.0, units, work, ahead, scratch)
    copy(work.S[0], ahead.g)


@jitable
def _take_score(components: Floats, a: int, work: Work, ahead: Ahead) -> bool:
    """Make score a and its rotation from what was seen ahead, unless that has drifted."""
    (w, r, _, _), g, gap = parts(components[a], len(ahead.g)), ahead.g, work.v[0]
    share = 1.0 / inner(g, w)
    set_multiple(work.T[a], share, ahead.image)
    set_multiple(g, share, g)
    orthogonalise_score(components, a, work.T, g, g[:0])
    copy(gap, g)
    add_multiple(gap, -1.0, r)
    close = inner(gap, gap) <= _DRIFT**2 * inner(r, r)
    if close:
        copy(r, g)
    return close


@kernel
def sweep_ahead(
    Z: Design, calibration: Calibration, a: int, work: Work, ahead: Ahead, scratch: Floats
) -> None:
    """Do the `sweep` of a proposed component, and look ahead to the next."""
    (_, units, components), U = calibration, work.T[a : a + 1]
    if not _take_score(components, a, work, ahead):
        score_by_strips(Z, work.r, U[0], scratch)
    if a + 1 == len(components):
        sweep(Z, False, work.r[:0], U, work.v, scratch)
    else:
        factor = inner(parts(components[a], Z.X.d)[1], work.S[0]) / inner(U[0], U[0])
        _look(Z, U, factor, units, work, ahead, scratch)
