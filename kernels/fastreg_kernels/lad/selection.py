"""Weighted quantiles without sorting, and the line search that they solve."""

import math

from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import LANES, Vector, lane, load, select, splat, store, total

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
        below += select(inside, load(mass, i), 0.0)
        early, late = select(inside, key, 0.0), select(inside, math.inf, key)
        last, first = select(early > last, early, last), select(late < first, late, first)
    return total(below), -_least(-last), _least(first)


@kernel
def weighted_quantile(keys: Floats, mass: Floats, need: float, guess: float) -> float:
    """Return the first key at which the mass up to it reaches `need`, or else the last key.

    Both arrays are whole vectors long. Keys are not negative, and infinite ones are left out: with
    no others, the result is infinite. Each pass narrows a bracket of keys, first at the `guess`.
    """
    low, high, short, ample = 0.0, math.inf, 0.0, math.inf
    at, passes = guess if 0.0 <= guess < math.inf else 1.0, 0
    while True:
        below, last, first = _split(keys, mass, at)
        if below >= need:
            high, ample = last, below
        elif first == math.inf:
            return last if below > 0.0 else first
        else:
            low, short = first, below
        if low >= high:
            return high
        passes += 1
        if high == math.inf:
            at = low * min(need / short if short else 2.0, 8.0) * 2.0 ** max(passes - 3, 0)
        elif passes > _INTERPOLATIONS and passes % 2:
            at = math.sqrt(low) * math.sqrt(high) if low else high * 2.0**-40
        else:
            at = low + (high - low) * ((need - short) / (ample - short))
        if not low <= at < high:
            at = low


@jitable
def breakpoints(
    r: Floats, z: Floats, w: Floats, sign: float, least: float, out: tuple[Floats, Floats]
) -> float:
    """List the steps t > 0 at which the residuals r − t · sign · z cross zero.

    `out` receives them and their mass, w·|z|, which each adds to the slope of the loss. Rows with
    |z| up to `least` are left out. Return the whole mass.
    """
    steps, masses = out
    whole = splat(0.0)
    for i in range(0, len(r), LANES):
        change = sign * load(z, i)
        step, mass = load(r, i) / change, load(w, i) * abs(change)
        crosses = (step > 0.0) & (mass > 0.0) & (abs(change) > least)
        mass = select(crosses, mass, 0.0)
        store(steps, i, select(crosses, step, math.inf))
        store(masses, i, mass)
        whole += mass
    return total(whole)
