"""Measures of prediction error.

Every function takes ``y`` and ``prediction`` as (rows,) or (rows, targets), and `sample_weight` as
(rows,). A weight of zero leaves its row out. With several targets the result is the plain mean of
each target's figure, or with ``per_target=True`` an array of them. NaN, infinity, negative weights
and mismatched shapes raise `ValueError`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastreg._frames import check_same_order
from fastreg._inputs import Names, as_numbers, check_finite, check_weights
from fastreg._settings import check_count
from fastreg_kernels.scratch import Floats

__all__ = ["adjusted_r2", "cohens_d", "mae", "mse", "r2", "rmse", "squared_error_std"]

# Values within this power of two of 1 keep their fourth powers in range, and need no unit.
_MODERATE_EXPONENT = 64
# Terms are made for this many rows at a time, so that they stay in the cache. Targets that lie side
# by side share that many values.
_BLOCK_ROWS = 1 << 15
# From this many targets on, NumPy works across them as fast as down each, so they are not copied.
_MANY_TARGETS = 12


def _lies_by_rows(terms: Floats) -> bool:
    return len(terms) > 1 and abs(terms.strides[0]) < abs(terms.strides[1])


def _sums(terms: Floats) -> Floats:
    """Return the pairwise sums of (targets, rows). NumPy's are so only along its nearest values."""
    while _lies_by_rows(terms) and (half := terms.shape[1] // 2) > 4:
        terms, odd = terms[:, :half] + terms[:, half : 2 * half], terms[:, 2 * half :]
        terms[:, : odd.shape[1]] += odd
    return terms.sum(axis=1)


class Scaled(NamedTuple):
    """The rows of positive weight, each target in a unit that keeps its powers in range."""

    values: Floats
    """(targets, rows), of a moderate size."""
    unit: Floats
    weights: Floats | None

    def mean(self, terms: Floats, of: Callable[[Floats], Floats] = np.asarray) -> Floats:
        """Return each target's weighted mean of a function of the terms."""
        w, (t, n) = self.weights, terms.shape
        step = max(_BLOCK_ROWS // t, 16) if _lies_by_rows(terms) else _BLOCK_ROWS
        parts = [slice(start, start + step) for start in range(0, n, step)]
        sums = [_sums(of(terms[:, p]) if w is None else of(terms[:, p]) * w[p]) for p in parts]
        return _sums(np.transpose(sums)) / (n if w is None else w.sum())

    def in_squared_units(self, figures: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return figures * self.unit * self.unit

    def mean_size(self) -> Floats:
        return self.mean(self.values, np.abs) * self.unit

    def mean_square(self) -> Floats:
        return self.mean(self.values, np.square)

    def share_of(self, target: Scaled, rounding: Floats | float = 0.0) -> Floats:
        """Return 1 − R², if these are the target's errors.

        For a constant target that is 1, or 0 if their root mean square is within `rounding`.
        """
        error, variance = self.mean_square(), target.variance(target.values)
        with np.errstate(all="ignore"):
            share = np.where(error > 0, error / variance * (self.unit / target.unit) ** 2, 0.0)
            return np.where(variance > 0, share, np.sqrt(error) > rounding / self.unit)

    def variance(self, terms: Floats) -> Floats:
        """Return the mean squared deviation, which is exactly zero for a constant."""
        origin = terms[:, 0 if self.weights is None else self.weights.argmax(), None]
        offset = self.mean(terms, lambda block: block - origin)[:, None]
        return self.mean(terms, lambda block: (block - origin - offset) ** 2)

    def spread(self, terms: Floats) -> Floats:
        """Return the standard deviation with Bessel's correction for the count of rows."""
        n = terms.shape[1]
        return np.sqrt(self.variance(terms) * (n / (n - 1) if n > 1 else np.nan))


def scaled(values: Floats, weights: Floats | None) -> Scaled:
    exponent = np.frexp(np.maximum(values.max(axis=1), -values.min(axis=1)))[1]
    if (np.abs(exponent) < _MODERATE_EXPONENT).all():
        return Scaled(values, np.ones(len(values)), weights)
    unit = np.ldexp(0.5, exponent)
    return Scaled(values / unit[:, None], unit, weights)


def _read(sample_weight: Any, **arguments: Any) -> tuple[list[Floats], Floats | None]:
    """Return the arguments as (targets, rows) and the weights, without the rows of zero weight."""
    check_same_order(**arguments, sample_weight=sample_weight)
    arrays: list[Floats] = []
    known: Names = None
    for argument, value in arguments.items():
        table, names = as_numbers(value, argument)
        if table.ndim not in (1, 2) or 0 in table.shape:
            raise ValueError(
                f"{argument} must be (rows,) or (rows, targets), and not empty, "
                f"but has shape {table.shape}"
            )
        if names and known and names != known and set(names) == set(known):
            raise ValueError(
                f"{argument} has its columns in another order, {names}; "
                f"{next(iter(arguments))} has {known}"
            )
        known = names
        check_finite(table, argument, names)
        targets = np.atleast_2d(np.asarray(table).T)
        arrays.append(
            targets.astype(float, "C" if len(targets) < _MANY_TARGETS else "K", copy=False)
        )
        if arrays[-1].shape != arrays[0].shape:
            raise ValueError(
                f"{next(iter(arguments))} has shape {arrays[0].shape[::-1]}, "
                f"but {argument} has {arrays[-1].shape[::-1]}"
            )
    weights = check_weights(sample_weight, arrays[0].shape[1])
    if weights is None:
        return arrays, None
    check_finite(weights, "sample_weight", signed=False)
    if not (kept := weights > 0).any():
        raise ValueError("sample_weight is zero for every row; at least one must be positive")
    if not kept.all():
        arrays = [A.T[kept].T if _lies_by_rows(A) else A.compress(kept, axis=1) for A in arrays]
        weights = weights[kept]
    return arrays, weights / np.float64(weights.max())


def _errors(y: Any, prediction: Any, sample_weight: Any) -> Scaled:
    (actual, predicted), weights = _read(sample_weight, y=y, prediction=prediction)
    return scaled(actual - predicted, weights)


def _result(figures: Floats, per_target: bool) -> Any:
    return figures if per_target else float(figures.mean())


def mse(y: Any, prediction: Any, sample_weight: Any = None, *, per_target: bool = False) -> Any:
    """Return the mean squared error, Σ w r² / Σ w.

    Examples
    --------
    >>> mse([1, 2, 3], [1, 2, 6])
    3.0
    """
    r = _errors(y, prediction, sample_weight)
    return _result(r.in_squared_units(r.mean_square()), per_target)


def rmse(y: Any, prediction: Any, sample_weight: Any = None, *, per_target: bool = False) -> Any:
    """Return the root of each target's mean squared error.

    Examples
    --------
    >>> rmse([0, 0], [1, 7])
    5.0
    """
    r = _errors(y, prediction, sample_weight)
    return _result(np.sqrt(r.mean_square()) * r.unit, per_target)


def mae(y: Any, prediction: Any, sample_weight: Any = None, *, per_target: bool = False) -> Any:
    """Return the mean absolute error, Σ w |r| / Σ w.

    Examples
    --------
    >>> mae([1, 2, 3], [1, 2, 6])
    1.0
    """
    return _result(_errors(y, prediction, sample_weight).mean_size(), per_target)


def _unexplained(y: Any, prediction: Any, sample_weight: Any) -> tuple[Floats, int]:
    """Return 1 − R² for each target, and the count of rows."""
    (actual, predicted), weights = _read(sample_weight, y=y, prediction=prediction)
    return scaled(actual - predicted, weights).share_of(scaled(actual, weights)), actual.shape[1]


def r2(y: Any, prediction: Any, sample_weight: Any = None, *, per_target: bool = False) -> Any:
    """Return R² = 1 − Σ w r² / Σ w (y − ȳ)².

    A constant target has no variance to explain: it scores 1 if it is predicted exactly, and
    otherwise 0.

    Examples
    --------
    >>> r2([0, 2, 4], [1, 2, 3])
    0.75
    """
    return _result(1.0 - _unexplained(y, prediction, sample_weight)[0], per_target)


def adjusted_r2(
    y: Any,
    prediction: Any,
    n_features: int,
    sample_weight: Any = None,
    *,
    per_target: bool = False,
) -> Any:
    """Return 1 − (1 − R²)(n − 1) / (n − d − 1), for d features besides the intercept.

    n counts the rows of positive weight. The result is NaN when n ≤ d + 1.

    Examples
    --------
    >>> adjusted_r2([0, 2, 4], [1, 2, 3], n_features=1)
    0.5
    """
    d = check_count("n_features", n_features, least=0)
    share, n = _unexplained(y, prediction, sample_weight)
    return _result(1.0 - share * ((n - 1) / (n - d - 1) if n > d + 1 else np.nan), per_target)


def squared_error_std(
    y: Any, prediction: Any, sample_weight: Any = None, *, per_target: bool = False
) -> Any:
    """Return the sample standard deviation of the squared errors; NaN for a single row.

    With weights, the weighted variance is multiplied by n / (n − 1), where n counts rows.

    Examples
    --------
    >>> squared_error_std([0, 0, 0], [1, 5, 7])
    24.0
    """
    r = _errors(y, prediction, sample_weight)
    return _result(r.in_squared_units(r.spread(r.values**2)), per_target)


def cohens_d(a: Any, b: Any, sample_weight: Any = None, *, per_target: bool = False) -> Any:
    """Return (mean of a − mean of b) over their pooled sample standard deviation.

    `a` and `b` are two figures for the same rows, such as two models' squared errors. The result
    is 0 if their means are equal, infinite if they are different constants, and NaN for one row.

    Examples
    --------
    >>> cohens_d([2, 4, 6], [1, 3, 5])
    0.5
    """
    (first, second), weights = _read(sample_weight, a=a, b=b)
    both = scaled(np.hstack([first, second]), weights)
    first, second = np.hsplit(both.values, 2)
    gap = both.mean(first - second)
    pooled = np.sqrt((both.spread(first) ** 2 + both.spread(second) ** 2) / 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        return _result(np.where((gap == 0) & (pooled == 0), 0.0, gap / pooled), per_target)
