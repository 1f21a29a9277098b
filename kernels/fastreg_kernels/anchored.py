"""Sums of products in double-double, lane by lane.

A sum starts from an *anchor* over twice as large as its terms together. It then changes by less
than half at each step, so the change is exact, and one more multiply-add finds what the step lost.
That is four operations for a term, where a general compensated sum takes nine.
"""

from fastreg_kernels.compensated import Pair
from fastreg_kernels.jit import inline
from fastreg_kernels.moments import EPSILON
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import LANES, Vector, fma, keep_rolled, load, splat

ANCHOR = 2.5
"""An anchor is this many times a bound on its terms together."""

type _Two = tuple[Pair, Pair]


@inline
def anchored_noise(terms: float) -> float:
    """Return the error of a lane's sum beside its columns' norms, if equal terms make it grow."""
    return ANCHOR * (terms * EPSILON) ** 2 / 4


@inline
def add_anchored(total: Pair, a: Vector, b: Pair) -> Pair:
    """Return an anchored total + a · (b[0] + b[1])."""
    high = fma(a, b[0], total[0])
    return high, total[1] + fma(a, b[1], fma(a, b[0], total[0] - high))


@inline
def _add_terms(sums: _Two, z: Vector, others: Pair, weight: Vector, weighted: bool) -> _Two:
    """Add the weighted products of z with two other vectors to their sums."""
    a, (first, second) = z * weight if weighted else z, sums
    highs = fma(a, others[0], first[0]), fma(a, others[1], second[0])
    lost = fma(a, others[0], first[0] - highs[0]), fma(a, others[1], second[0] - highs[1])
    if weighted:
        low = fma(z, weight, -a)
        lost = fma(low, others[0], lost[0]), fma(low, others[1], lost[1])
    return (highs[0], first[1] + lost[0]), (highs[1], second[1] + lost[1])


@inline
def _sum(
    Z: Floats, i: int, j: int, weights: Floats, weighted: bool, start: tuple[_Two, _Two]
) -> tuple[_Two, _Two]:
    upper, lower = start
    for k in range(0, len(weights), LANES):
        keep_rolled()
        others, weight = (load(Z, (j, k)), load(Z, (j + 1, k))), load(weights, k)
        upper = _add_terms(upper, load(Z, (i, k)), others, weight, weighted)
        lower = _add_terms(lower, load(Z, (i + 1, k)), others, weight, weighted)
    return upper, lower


@inline
def anchored_tile(
    Z: Floats, norms: Floats, weights: Floats, weighted: bool, i: int, j: int
) -> tuple[Pair, Pair, Pair, Pair]:
    """Return Σ w Z[a] Z[b] for a in (i, i + 1) and then b in (j, j + 1), in each lane.

    The weights give the length, and count only if `weighted`. `norms` has a vector for each of Z's
    rows: at least √Σ w z² of each lane. If that is the whole row's, the high parts' total is exact.
    """
    top, bottom = ANCHOR * load(norms, (i, 0)), ANCHOR * load(norms, (i + 1, 0))
    left, right, zero = load(norms, (j, 0)), load(norms, (j + 1, 0)), splat(0.0)
    start = (
        ((top * left, zero), (top * right, zero)),
        ((bottom * left, zero), (bottom * right, zero)),
    )
    # A constant spares the loop a test.
    (p, q), (r, s) = (
        _sum(Z, i, j, weights, True, start) if weighted else _sum(Z, i, j, weights, False, start)
    )
    return (
        (p[0] - top * left, p[1]),
        (q[0] - top * right, q[1]),
        (r[0] - bottom * left, r[1]),
        (s[0] - bottom * right, s[1]),
    )
