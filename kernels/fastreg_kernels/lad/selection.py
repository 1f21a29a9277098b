"""Weighted quantiles without sorting."""

import math

from fastreg_kernels.jit import inline, kernel
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import LANES, Vector, lane, load, select, splat, total

# Interpolation usually ends within this many passes. After them every other pass bisects.
_INTERPOLATIONS = 4


@inline
def _least(v: Vector) -> float:
    least = lane(v, 0)
    for k in range(1, LANES):
        least = min(least, lane(v, k))
    return least


@inline
def _split(keys: Floats, mass: Floats, at: float) -> tuple[float, float, float]:
    """Return the mass of the keys up to `at`, the last such key, and the first key after it."""
    below, last, first = splat(0.0), splat(0.0), splat(math.inf)
    for i in range(0, len(keys), LANES):
        key = load(keys, i)
        inside = key <= at
        below += select(inside, load(mass, i) if len(mass) else splat(1.0), 0.0)
        early, late = select(inside, key, 0.0), select(inside, math.inf, key)
        last, first = select(early > last, early, last), select(late < first, late, first)
    return total(below), -_least(-last), _least(first)


@kernel
def weighted_quantile(keys: Floats, mass: Floats, need: float, slack: float, guess: float) -> float:
    """Return the first key at which the mass up to it reaches `need`, or else the last key.

    It may be an earlier key, if the mass before that one is short of `need` by `slack` at most.
    Both arrays are whole vectors long, and an empty `mass` stands for ones. Keys are not negative,
    and infinite ones are left out: with no others, the result is infinite. Each pass narrows a
    bracket of keys, first at the `guess`.
    """
    low, high, short, ample, aim = 0.0, math.inf, 0.0, math.inf, need - 0.5 * slack
    at, passes = guess if 0.0 <= guess < math.inf else 1.0, 0
    while True:
        below, last, first = _split(keys, mass, at)
        if below >= need:
            high, ample = last, below
        elif first == math.inf:
            return last if below > 0.0 else first
        elif below >= need - slack:
            return first
        else:
            low, short = first, below
        if low >= high:
            return high
        passes += 1
        if high == math.inf:
            at = low * min(aim / short if short else 2.0, 8.0) * (1 << min(max(passes - 3, 0), 60))
        elif passes > _INTERPOLATIONS and passes % 2:
            at = math.sqrt(low) * math.sqrt(high) if low else high * 2.0**-40
        else:
            at = low + (high - low) * ((aim - short) / (ample - short))
        if not low <= at < high:
            at = low
