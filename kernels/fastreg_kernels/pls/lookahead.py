"""Sweeps of an X that is stored by columns: two reads a component, or one for a single target.

A column that has given its share of v = Xᵀt also knows its share of the deflated covariances,
g = S − c v. So X g is summed while the column is in cache. The next score is a multiple of X g less
its parts along the earlier scores, and needs no read of its own.

Only Python takes this route, so that no other fit waits for it to compile. Others sweep rows.
"""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.jit import in_python, kernel
from fastreg_kernels.matrix import Matrix
from fastreg_kernels.pls.along_rows import Design
from fastreg_kernels.pls.components import Calibration, Work, orthogonalise_score, parts
from fastreg_kernels.pls.down_columns import Deflation, sweep_columns
from fastreg_kernels.scratch import Floats, copy, new_scratch, space
from fastreg_kernels.strips import lies_by_rows, strip_count
from fastreg_kernels.vectors import add_multiple, inner, set_multiple

# How far rounding may take the rotation of g from the proposed one. Beyond that, X is read again.
_DRIFT = 1e-13
# Copying this many values costs about what Python spends on sweeping them by columns.
_MANY_VALUES = 1 << 19


class Ahead(NamedTuple):
    g: Floats
    """(d,): the covariances that the last component should leave, in standard units."""
    image: Floats
    """(n,): X g."""
    scratch: Floats


def suits_columns(X: Matrix) -> bool:
    """Tell whether X is better swept by columns than by rows."""
    return X.n * X.d > _MANY_VALUES and not (X.order or lies_by_rows(X))


def _room_for_columns(Z: Design) -> Ahead | None:
    if not suits_columns(Z.X):
        return None
    n, d = Z.X.n, Z.X.d
    return Ahead(np.empty(d), np.empty(n), new_scratch(strip_count(n, d) * space(n)))


@in_python(_room_for_columns)
def room_for_columns(Z: Design) -> Ahead | None:
    """Return None unless Z is swept by columns."""
    return None


def start_ahead(Z: Design, units: Floats, work: Work, ahead: Ahead) -> None:
    """Form the covariances afresh from `work.Y`, and look ahead if there is one target."""
    g = ahead.g if len(work.S) == 1 else ahead.g[:0]
    g.fill(0.0)
    sweep_columns(Z, work.Y, work.S, Deflation(g, -1.0, units), *ahead[1:])
    np.multiply(work.S, units[: Z.X.d], out=work.S)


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
def _deflation(r: Floats, score: Floats, covariances: Floats) -> float:
    """Return c, as `accept` will find it."""
    return inner(r, covariances) / inner(score, score)


def sweep_ahead(Z: Design, calibration: Calibration, a: int, work: Work, ahead: Ahead) -> None:
    """Do the `sweep` of a proposed component, and look ahead to the next."""
    (_, units, components), U, single = calibration, work.T[a : a + 1], len(work.S) == 1
    r, deflation = parts(components[a], Z.X.d)[1], Deflation(ahead.g[:0], 0.0, units)
    if not (single and _take_score(components, a, work, ahead)):
        sweep_columns(Z, U[:0], work.v, Deflation(r, 0.0, units), U[0], ahead.scratch)
    if single and a + 1 < len(components):
        copy(ahead.g, work.S[0])
        deflation = Deflation(ahead.g, _deflation(r, U[0], ahead.g), units)
    sweep_columns(Z, U, work.v, deflation, *ahead[1:])
