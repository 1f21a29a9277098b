"""Tests of whether two models' held-out losses differ."""

import math
from typing import Any

import numpy as np
import scipy

from fastreg._special import special
from fastreg_kernels.scratch import Floats, Integers

# Fewer cosines than this would leave a short series no power at all.
_LEAST_COSINES = 4
# Persistence is judged on these multiples of the cosines that are used. The narrow view sees it
# through noise, but takes a lasting gain that sets in late, as under drift, for persistence too.
_WIDE_REACH, _REACH = 30, 3
# So the narrow view may claim no more than this autocorrelation.
_MOST_HIDDEN = 0.9
_PERSISTENCES = 1.0 - np.geomspace(1.0, 1e-4, 80)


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
    return _two_sided(gaps.sum(), inflation * float(sums @ sums) * len(sums) / max(df, 1), df)


def _falls(persistence: Any, count: int, n: int) -> Floats:
    """Return an AR(1) series' long-run variance over the power of each of its first cosines."""
    squares = (2.0 * np.sin(np.pi / 2 * np.arange(1, count + 1) / n)) ** 2
    return 1.0 + squares * persistence / (1.0 - persistence) ** 2


def _persistence(power: Floats, n: int, most: float) -> float:
    """Return Whittle's estimate, up to `most`, of the autocorrelation behind those cosines."""

    tried = _PERSISTENCES[most >= _PERSISTENCES]
    falls = _falls(tried[:, None], len(power), n)
    return tried[np.argmin((falls * power).sum(axis=1) / np.exp(np.log(falls).mean(axis=1)))]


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
    power = scipy.fft.dct(series, norm="ortho")[1:] ** 2
    hidden = _persistence(power[: _REACH * most], n, _MOST_HIDDEN)
    persistence = max(hidden, _persistence(power[: _WIDE_REACH * most], n, 1.0))
    # The power has halved by this cosine.
    corner = n * (1.0 - persistence) / math.pi
    count = min(n - 1, most, max(_LEAST_COSINES, round(corner / 2)))
    restored = power[:count] * _falls(persistence, count, n)
    return _two_sided(series.sum(), n * restored.mean(), count)


def holm(p: Floats) -> Floats:
    """Return p-values adjusted so that the chance of any false claim stays at their level."""
    order, adjusted = np.argsort(p), np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1.0)
    return adjusted
