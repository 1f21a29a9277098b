"""One PLS component after another, by deflating XᵀY (Dayal and MacGregor, 1997).

X and Y here are centred and in *standard units*: working units times `units`, which gives each
column, or without scaling the longest of X and of Y, a norm of 1. With S = YᵀX, a component is

    w = the first right singular vector of S        t = X r
    r = w − Σⱼ (pⱼ·w) rⱼ                            p = Xᵀt / tᵀt,  q = Yᵀt / tᵀt,  S ← S − q (Xᵀt)ᵀ

`propose` finds w and r, the caller forms Xᵀt, and `accept` does the rest. S is kept orthogonal to
the earlier weights, and scores, where there are rows, to the earlier scores. In exact arithmetic
they are so already; in float64, this is what keeps the late components accurate.
"""

import math
from typing import NamedTuple

from fastreg_kernels.gram import ORIGIN, SCALE
from fastreg_kernels.jit import inline, jitable, kernel, sizing
from fastreg_kernels.moments import EPSILON, FLOAT64_ROUNDING, OFFSET, SQUARES, floor, mean
from fastreg_kernels.pls.direction import direction_space, dominant_direction
from fastreg_kernels.pls.orthogonalising import TOGETHER, orthogonalise
from fastreg_kernels.scratch import Floats, carve, copy, fill, flat, space
from fastreg_kernels.simd import LANES, bits, load
from fastreg_kernels.vectors import add_multiple, inner, largest_at, set_multiple, set_product

MOST_AMPLIFICATION = 1e5
"""Cross-products lose the digits of Σ rⱼ²‖xⱼ‖² / tᵀt. Beyond this ratio a component is *weak*."""
# Beyond this ratio, what cross-products say of a direction is mostly their rounding.
_HOPELESS_AMPLIFICATION = 1e13
# A column's rounding counts as at most this share of its norm. Components come in order of size, so
# stopping at larger rounding, as of float32 timestamps, would hide the signal of other columns.
_COARSEST = 1e-3
# A covariance whose square is below this would soon underflow.
_LEAST_SQUARES = 1e-280
# What deflation leaves of a target that is fitted exactly, as a share of its norm.
_TARGET_ROUNDING = 8 * EPSILON
# With more of its squares left than this, a target's covariance cannot hide in rounding.
_SMALL_RESIDUAL = 1e-4
# A cosine this small is the rounding of the product that measures it.
_RIGHT_ANGLE = 8 * EPSILON


class Calibration(NamedTuple):
    """What a fit fills."""

    moments: Floats
    units: Floats
    """(d + t,): the factors from working to standard units; 0 for a constant column."""
    components: Floats
    """(k, 3d + t + 1): for each, w, r, p, q and ‖t‖ end to end; see `parts`."""


class Work(NamedTuple):
    """The state between components, for m rows; m is 0 when working from cross-products."""

    S: Floats
    T: Floats
    """(k, m): the scores."""
    Y: Floats
    """(t, m): what the components so far leave of the targets."""
    norms: Floats
    """(d + t,): the columns' norms."""
    floors: Floats
    """(d,): the norms of the columns' rounding, up to `_COARSEST` of their own."""
    r: Floats
    """(d,): the rotation, for X in working units."""
    v: Floats
    """(1, d): Xᵀt, for X in working units."""
    scratch: Floats


@inline
def component_length(d: int, t: int) -> int:
    return 3 * d + t + 1


@inline
def parts(component: Floats, d: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Return w, r, p and q. From Python, the transposed table of components gives all of each."""
    return component[:d], component[d : 2 * d], component[2 * d : 3 * d], component[3 * d : -1]


@jitable
def carve_work(m: int, d: int, t: int, k: int, scratch: Floats) -> tuple[Work, Floats]:
    S, scratch = carve(scratch, (t, d))
    T, scratch = carve(scratch, (k, m))
    Y, scratch = carve(scratch, (t, m))
    norms, scratch = carve(scratch, (d + t,))
    floors, scratch = carve(scratch, (d,))
    r, scratch = carve(scratch, (d,))
    v, scratch = carve(scratch, (1, d))
    own, scratch = carve(scratch, (direction_space(d, t),))
    return Work(S, T, Y, norms, floors, r, v, own), scratch


@sizing
def work_space(m: int, d: int, t: int, k: int) -> int:
    vectors = space(d + t) + 3 * space(d)
    return space(t * d) + space(k * m) + space(t * m) + vectors + direction_space(d, t)


@kernel
def standardise(moments: Floats, scale: bool, units: Floats, work: Work) -> None:
    """Fill the units, and the norms and floors that go with them."""
    d, norms = len(work.floors), work.norms
    for first, stop in ((0, d), (d, len(units))):
        longest = 0.0
        for j in range(first, stop):
            norm, rounding = math.sqrt(moments[SQUARES, j]), floor(moments, j)
            if j < d:
                work.floors[j] = min(rounding, _COARSEST * norm)
            else:  # A target is not a mixture of d columns, and so has no more than its own.
                rounding /= math.sqrt(d)
            norms[j] = norm if norm > rounding else 0.0
            longest = max(longest, norms[j] / moments[SCALE, j])
        for j in range(first, stop):
            units[j] = 1.0 / (norms[j] if scale else longest * moments[SCALE, j]) if norms[j] else 0
    set_product(norms, norms, units)
    set_product(work.floors, work.floors, units)


@jitable
def _exceeds(s: Floats, factor: float, bounds: Floats) -> bool:
    """Tell whether any |s[j]| > factor · bounds[j]."""
    for j in range(0, len(s), LANES):
        if bits(abs(load(s, j, len(s) - j)) > factor * load(bounds, j, len(s) - j)):
            return True
    return False


@kernel
def propose(calibration: Calibration, a: int, work: Work) -> bool:
    """Find w and r of component a, or return False if the last one left S no direction."""
    components, S = calibration.components, work.S
    t, d = S.shape
    w, r, _, _ = parts(components[a], d)
    for k in range(0, t, TOGETHER):
        orthogonalise(S[k : k + TOGETHER], components[:a])
    left = False
    for k in range(t):
        size = abs(components[a - 1, 3 * d + k]) * components[a - 1, -1] if a else work.norms[d + k]
        # A small residual in a weak direction has a covariance that is smaller still.
        unexplained = math.sqrt(inner(work.Y[k], work.Y[k]))
        if unexplained > FLOAT64_ROUNDING * work.norms[d + k]:
            size = min(size, unexplained)
        left |= _exceeds(S[k], FLOAT64_ROUNDING * size, work.norms)
    squares = inner(flat(S), flat(S))
    if not (left and squares > _LEAST_SQUARES):
        return False
    if t == 1:
        copy(w, S[0])
    else:
        dominant_direction(S, w, work.scratch)
    norm = math.copysign(math.sqrt(inner(w, w)), w[largest_at(w)])  # scikit-learn's sign
    set_multiple(w, 1.0 / norm, w)
    copy(r, w)
    # With one target only the last term is more than rounding, and scores will see to the rest.
    for j in range(max(a - 1, 0) if t == 1 and work.T.shape[1] else 0, a):
        _, earlier_r, earlier_p, _ = parts(components[j], d)
        add_multiple(r, -inner(r, earlier_p), earlier_r)
    set_product(work.r, r, calibration.units)
    return True


@jitable
def nearly_fitted(components: Floats, norms: Floats) -> bool:
    """Tell whether the components leave almost nothing of some target; these are their norms."""
    for k in range(len(norms)):
        explained = 0.0
        for a in range(len(components)):
            explained += (components[a, k - len(norms) - 1] * components[a, -1]) ** 2
        if explained > (1.0 - _SMALL_RESIDUAL) * norms[k] ** 2:
            return True
    return False


@jitable
def orthogonalise_score(components: Floats, a: int, T: Floats, r: Floats, v: Floats) -> None:
    """Remove from score a its parts along the earlier ones, and make r and v = Xᵀt follow."""
    negligible = _RIGHT_ANGLE * math.sqrt(inner(T[a], T[a]))
    for j in range(a):
        _, earlier_r, earlier_p, _ = parts(components[j], len(r))
        overlap = inner(T[a], T[j])
        if abs(overlap) <= negligible * components[j, -1]:
            continue
        share = overlap / components[j, -1] ** 2
        add_multiple(T[a], -share, T[j])
        add_multiple(r, -share, earlier_r)
        add_multiple(v, -overlap, earlier_p)


@jitable
def _weighted_squares(r: Floats, sizes: Floats, spare: Floats) -> float:
    set_product(spare, r, sizes)
    return inner(spare, spare)


@kernel
def accept(calibration: Calibration, a: int, work: Work) -> tuple[bool, bool]:
    """Finish component a, from Xᵀt in `work.v` and, if there are rows, t in `work.T`.

    Return whether it is more than rounding, and whether that verdict and the component are sure.
    """
    components, (S, T, Y, norms, floors, spare, products, _) = calibration.components, work
    (t, d), has_rows, v = S.shape, T.shape[1] > 0, products[0]
    _, r, p, q = parts(components[a], d)
    set_product(v, v, calibration.units)
    if has_rows:
        orthogonalise_score(components, a, T, r, v)
    squares = inner(T[a], T[a]) if has_rows else inner(r, v)
    terms, rounding = _weighted_squares(r, norms, spare), _weighted_squares(r, floors, spare)
    weak = not terms <= MOST_AMPLIFICATION * squares
    sure = has_rows or not weak
    if not squares > max(rounding, 0.0 if has_rows else terms / _HOPELESS_AMPLIFICATION):
        return False, sure
    # Once Y is fitted, rounding steers the weights to X's null space, where slopes would blow up.
    norm, signal = math.sqrt(squares), not weak
    for k in range(t):
        covariance = inner(T[a], Y[k]) if has_rows else inner(r, S[k])
        unexplained = math.sqrt(inner(Y[k], Y[k])) if has_rows else norms[d + k]
        noise = math.sqrt(rounding / d) * unexplained + _TARGET_ROUNDING * norm * norms[d + k]
        signal |= abs(covariance) > noise
        q[k] = covariance / squares
        add_multiple(Y[k], -q[k], T[a])
        add_multiple(S[k], -inner(r, S[k]) / squares, v)
    set_multiple(p, 1.0 / squares, v)
    components[a, -1] = norm
    return signal, sure


@kernel
def coefficients(calibration: Calibration, count: int, path: Floats) -> bool:
    """Fill path, (c, t, 1 + d), in the user's units, and tell whether it is finite.

    path[i] is the model of i + 1 components, or of all `count` if it is the last or they are fewer.
    """
    moments, units, components = calibration
    c, t, d = len(path), path.shape[1], path.shape[2] - 1
    finite = True
    for k in range(t):
        slopes = path[-1, k, 1:]  # The running sum, in standard units, until it is the last.
        fill(slopes, 0.0)
        for i in range(c):
            for a in range(i, count if i == c - 1 else min(i + 1, count)):
                _, r, _, q = parts(components[a], d)
                add_multiple(slopes, q[k] / units[d + k] if q[k] else 0.0, r)
            out, to_user = path[i, k, 1:], 1.0 / moments[SCALE, d + k]
            set_product(out, slopes, units)
            shift = inner(out, moments[ORIGIN]) + inner(out, moments[OFFSET])
            path[i, k, 0] = (mean(moments, d + k) - shift) * to_user
            set_product(out, out, moments[SCALE])
            set_multiple(out, to_user, out)
            finite &= math.isfinite(path[i, k, 0] + out[largest_at(out)])
    return finite
