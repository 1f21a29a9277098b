"""Sweeps of an X that is stored by columns: two reads a component, or one for a single target.

A strip that has given its share of v = Xᵀt also knows its share of the deflated covariances,
g = S − c v. So X g is summed while the strip is in cache. The next score is a multiple of X g less
its parts along the earlier scores, and needs no read of its own.

Only Python takes this route, so that no other fit waits for it to compile. Compiled code copies X.
"""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.crew import shared
from fastreg_kernels.jit import in_python, jitable, kernel
from fastreg_kernels.pls.along_rows import Design
from fastreg_kernels.pls.components import Calibration, Work, orthogonalise_score, parts
from fastreg_kernels.pls.down_columns import (
    gather_by_strips,
    gather_columns,
    score_by_strips,
    score_columns,
    strip_of,
)
from fastreg_kernels.pls.vectors import add_multiple, inner, set_multiple, set_product
from fastreg_kernels.scratch import Floats, carve, copy, fill, new_scratch, space
from fastreg_kernels.strips import GROUP, bounds, has_dense_rows, strip_count

# The values that stay in the second-level cache between the two products.
_CACHED = 1 << 15
# How far rounding may take the rotation of g from the proposed one. Beyond that, X is read again.
_DRIFT = 1e-13


class Ahead(NamedTuple):
    g: Floats
    """(d,): the covariances that the last component should leave, in standard units."""
    image: Floats
    """(n,): X g."""
    scratch: Floats


def _room_for_columns(Z: Design) -> Ahead | None:
    if has_dense_rows(Z.X):
        return None
    n, d = Z.X.n, Z.X.d
    return Ahead(np.empty(d), np.empty(n), new_scratch(2 * strip_count(n, d) * space(n)))


@in_python(_room_for_columns)
def room_for_columns(Z: Design) -> Ahead | None:
    """Return None unless Z is swept by columns."""
    return None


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
def _look(Z: Design, U: Floats, factor: float, units: Floats, work: Work, ahead: Ahead) -> None:
    """Fill `work.v` with U Z, and `ahead` for c = `factor`. This overwrites `work.r`."""
    count = strip_count(Z.X.n, Z.X.d)
    images, _ = carve(ahead.scratch, (count, 2, space(Z.X.n)))
    _look_parts(count, count, Z, U, factor, (units, work, ahead.g, images))
    fill(ahead.image, 0.0)
    for part in range(count):
        add_multiple(ahead.image, 1.0, images[part, 0])


def start_ahead(Z: Design, units: Floats, work: Work, ahead: Ahead) -> None:
    """Form the covariances afresh from `work.Y`, and look ahead."""
    if len(work.S) > 1:
        gather_by_strips(Z, work.Y, work.S)
        np.multiply(work.S, units[: Z.X.d], out=work.S)
    else:
        fill(work.S, 0.0)
        _look(Z, work.Y, -1.0, units, work, ahead)
        copy(work.S[0], ahead.g)


@kernel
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
def _deflation(component: Floats, score: Floats, covariances: Floats) -> float:
    """Return c, as `accept` will find it."""
    return inner(parts(component, len(covariances))[1], covariances) / inner(score, score)


def sweep_ahead(Z: Design, calibration: Calibration, a: int, work: Work, ahead: Ahead) -> None:
    """Do the `sweep` of a proposed component, and look ahead to the next."""
    (_, units, components), U, single = calibration, work.T[a : a + 1], len(work.S) == 1
    if not (single and _take_score(components, a, work, ahead)):
        score_by_strips(Z, work.r, U[0], ahead.scratch)
    if single and a + 1 < len(components):
        _look(Z, U, _deflation(components[a], U[0], work.S[0]), units, work, ahead)
    else:
        gather_by_strips(Z, U, work.v)
