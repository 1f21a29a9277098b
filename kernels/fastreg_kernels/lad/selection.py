"""Weighted quantiles without sorting."""

import math
from typing import Any

from numba.core import cgutils, types

from fastreg_kernels.jit import inline, kernel
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import I32, LANES, load, primitive, select, shuffle, splat, total

# Interpolation usually ends within this many passes. After them every other pass bisects.
_INTERPOLATIONS = 4


@primitive(types.int64)
def lowest_bit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``lowest_bit(k)``: the place of the lowest bit that is set in k, which is not 0."""
    return builder.cttz(args[0], cgutils.true_bit)


@primitive(types.float64)
def least_lane(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """``least_lane(v)``: the least of lanes that hold no NaN."""
    value = args[0]
    while (half := value.type.count // 2) > 0:
        low, high = (shuffle(builder, value, value, list(range(k, k + half))) for k in (0, half))
        value = builder.select(builder.fcmp_ordered("<", low, high), low, high)
    return builder.extract_element(value, I32(0))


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
    return total(below), -least_lane(-last), least_lane(first)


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
