"""Tests of whether two models' held-out losses differ."""

import math

import numpy as np
from scipy import fft, special

from fastreg_kernels.scratch import Floats, Integers

# Fewer cosines than this would leave a short series no power at all.
_LEAST_COSINES = 4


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


def diebold_mariano(gaps: Floats, times: Integers) -> float:
    """Return the p-value that the mean of an autocorrelated series of differences is zero.

    The long-run variance is the mean power of the slowest cosines, which gives the statistic a t
    distribution. √n / 2 of them keeps its size under strong autocorrelation.
    """
    series = np.bincount(times, gaps)[np.bincount(times) > 0]
    n = len(series)
    count = min(n - 1, max(_LEAST_COSINES, round(math.sqrt(n) / 2)))
    power = fft.dct(series, norm="ortho")[1 : 1 + count] ** 2
    return _two_sided(series.sum(), n * power.sum() / max(count, 1), count)


def holm(p: Floats) -> Floats:
    """Return p-values adjusted so that the chance of any false claim stays at their level."""
    order, adjusted = np.argsort(p), np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1.0)
    return adjusted
