"""Weighted means of a difference and of its square, in units that keep them in range."""

from typing import NamedTuple

import numpy as np

from fastreg._inputs import Array, Table, count_weighted, matrix_of, rows_of
from fastreg_kernels.matrix import Rows, absent
from fastreg_kernels.reading import read_block
from fastreg_kernels.scoring import AFTER, BEFORE, FRAME, ORIGIN, REACH, SUMS, sum_differences
from fastreg_kernels.scratch import NO_SCRATCH, Floats, padded
from fastreg_kernels.simd import LANES

# Values within this factor of 1 keep their fourth powers in range, and need no unit.
_MODERATE = 2.0**64
# A unit's reciprocal must be in range too.
_LARGEST_EXPONENT = 1000
# A variance is found again, about the mean, if it is less than this share of the mean square.
_CANCELLED = 1 / 8


class Means(NamedTuple):
    """For each target, the means of z, |z| and z², where z is a difference over its `unit`.

    They are not finite if a value of positive weight is not.
    """

    mean: Floats
    size: Floats
    square: Floats
    unit: Floats


class Variance(NamedTuple):
    """Each target's mean squared deviation, in its `unit`. It is exactly zero for a constant."""

    square: Floats
    unit: Floats


def split_scale(unit: Floats) -> tuple[Floats, Floats]:
    """Return 1 / unit as two factors: for before a subtraction, and for after it."""
    return np.minimum(1 / unit, 1), np.maximum(1 / unit, 1)


class Weighting:
    """Means over n rows, by checked weights. Tables are (rows,) or (rows, targets)."""

    def __init__(self, n: int, weights: Array | None) -> None:
        self._heaviest, self._sum, self.count = 0, float(n), n
        if weights is not None:
            self._heaviest, self.count = int(weights.argmax()), count_weighted(weights)
            weights = weights / np.float64(weights[self._heaviest])
            self._sum = float(weights.sum())
        self.weights = weights

    def _means(self, rows: Rows, origin: Floats | float) -> Means:
        t, width = rows.X.d, padded(rows.X.d)
        frame, sums, unit = np.ones((FRAME, width)), np.empty((2, SUMS, width)), np.ones(t)
        frame[ORIGIN, :t] = origin
        sum_differences(rows, frame, sums, NO_SCRATCH)
        reach = sums[0, REACH, :t]
        if not (reach.max() < _MODERATE and reach.min(where=reach > 0, initial=1) > 1 / _MODERATE):
            exponents = np.where(np.isfinite(reach), np.frexp(reach)[1], _LARGEST_EXPONENT)
            unit = np.ldexp(1.0, exponents.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
            frame[BEFORE, :t], frame[AFTER, :t] = split_scale(unit)
            sum_differences(rows, frame, sums, NO_SCRATCH)
        mean, size, square = (sums[0, :REACH, :t] + sums[1, :REACH, :t]) / self._sum
        return Means(mean, size, square, unit)

    def between(self, a: Table, b: Table) -> Means:
        """Return the means of a − b."""
        return self._means(rows_of(a, b, self.weights), 0.0)

    def about(self, a: Table, origin: Floats | float = 0.0) -> Means:
        """Return the means of a less one number for each target."""
        A, _, w = rows_of(a, a, self.weights)
        return self._means(Rows(A, absent(A.n), w), origin)

    def heaviest_row(self, a: Table) -> Floats:
        """Return each target's value in a row of the greatest weight."""
        A = matrix_of(a)
        read_block(A, self._heaviest, 1, block := np.empty((A.d, LANES)))
        return block[:, 0]

    def variance(self, a: Table) -> Variance:
        """Return the variance of each target."""
        origin = self.heaviest_row(a)
        mean, _, square, unit = self.about(a, origin)
        if (square - mean * mean < _CANCELLED * square).any():
            mean, _, square, unit = self.about(a, origin + mean * unit)
        return Variance(square - mean * mean, unit)

    def spread(self, a: Table) -> Floats:
        """Return the standard deviation, with Bessel's correction for the count of rows."""
        (square, unit), n = self.variance(a), self.count
        return np.sqrt(square * (n / (n - 1) if n > 1 else np.nan)) * unit


def unexplained(errors: Means, target: Variance, rounding: Floats | float = 0.0) -> Floats:
    """Return 1 − R².

    For a constant target that is 1, or 0 if the errors' root mean square is within `rounding`.
    """
    with np.errstate(all="ignore"):
        share = errors.square / target.square * (errors.unit / target.unit) ** 2
        missed = np.sqrt(errors.square) > rounding / errors.unit
        return np.where(target.square > 0, np.where(errors.square > 0, share, 0.0), missed)
