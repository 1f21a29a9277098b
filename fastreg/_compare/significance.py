"""Tests of whether two models' held-out losses differ."""

import math

import numpy as np
from scipy import fft, special

from fastreg_kernels.scratch import Floats, Integers

# Fewer cosines than this would leave a short series no power at all.
_LEAST_COSINES = 4
# The fall in power is judged on this many times the cosines that are used, and these lie as many
# times below the corner at which it has halved.
_REACH = 3
# How many corners are tried, up to this multiple of the last cosine, where no fall is left.
_CORNERS, _FLAT_CORNER = 40, 30


def _two_sided(total: float, variance: float, df: int) -> float:
    if df < 1:
        return math.nan
    if variance == 0.0:
        return float(total == 0.0)
    return float(2.0 * special.stdtr(df, -abs(total) / math.sqrt(variance)))


def paired_test(gaps: Floats, units: Integers, refit_variance: float) -> float:
    """Return the p-value of a t test that the mean of the rows' differences in loss is zero.

    Rows of one unit may be dependent. Folds are dependent too, since each trains on the others:
    the part of a row's variance that comes from the choice of training rows, `refit_variance`,
    enters the mean once through that row, and up to once more through the rows that it trains for.
    """
    counts, centred = np.bincount(units), gaps - gaps.mean()
    sums, spread = np.bincount(units, centred)[counts > 0], centred.var()
    inflation = 1.0 + (min(1.0, refit_variance / spread) if spread else 0.0)
    df = len(sums) - 1
    return _two_sided(gaps.sum(), inflation * (sums @ sums) * len(sums) / max(df, 1), df)


def _corner(power: Floats) -> float:
    """Return Whittle's estimate of c, where cosine j has a power in proportion to 1/(1 + j²/c²)."""
    corners = np.geomspace(1, _FLAT_CORNER * len(power), _CORNERS)
    falls = 1.0 + (np.arange(1, len(power) + 1) / corners[:, None]) ** 2
    return corners[np.argmin((falls * power).sum(axis=1) / np.exp(np.log(falls).mean(axis=1)))]


def diebold_mariano(gaps: Floats, times: Integers) -> float:
    """Return the p-value that the mean of an autocorrelated series of differences is zero.

    The long-run variance is the mean power of the √n / 2 slowest cosines, which gives the statistic
    a t distribution. A persistent series loses power even among those, so fewer are used, and the
    loss is made good.
    """
    series = np.bincount(times, gaps)[np.bincount(times) > 0]
    n = len(series)
    if n < 2:
        return math.nan
    most = max(_LEAST_COSINES, round(math.sqrt(n) / 2))
    power = fft.dct(series, norm="ortho")[1 : 1 + _REACH * most] ** 2
    corner = _corner(power)
    count = min(n - 1, most, max(_LEAST_COSINES, round(corner / _REACH)))
    restored = power[:count] * (1.0 + (np.arange(1, count + 1) / corner) ** 2)
    return _two_sided(series.sum(), n * restored.mean(), count)


def holm(p: Floats) -> Floats:
    """Return p-values adjusted so that the chance of any false claim stays at their level."""
    order, adjusted = np.argsort(p), np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1.0)
    return adjusted
