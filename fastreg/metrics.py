"""Measures of prediction error.

Every function takes ``y`` and ``prediction`` as (rows,) or (rows, targets), and `sample_weight` as
(rows,). A weight of zero leaves its row out. With several targets the result is the plain mean of
each target's figure, or with ``per_target=True`` an array of them. NaN, infinity, negative weights
and mismatched shapes raise `ValueError`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastreg._differences import Means, Weighting, split_scale, unexplained
from fastreg._frames import check_same_order
from fastreg._inputs import Names, Table, as_numbers, check_finite, check_weights, count_weighted
from fastreg._settings import check_count
from fastreg_kernels.scratch import Floats

__all__ = ["adjusted_r2", "cohens_d", "mae", "mse", "r2", "rmse", "squared_error_std"]


class _Pair(NamedTuple):
    """Two checked tables of one shape, and the means of the first less the second."""

    first: Table
    second: Table
    weighting: Weighting
    gap: Means


def _shape(table: Table) -> tuple[int, ...]:
    return (*table.shape, 1)[:2]


def _read_tables(arguments: dict[str, Any]) -> list[tuple[Table, str, Names]]:
    """Return both tables, each with its argument and its column names."""
    tables = []
    for argument, value in arguments.items():
        table, names = as_numbers(value, argument)
        if table.ndim not in (1, 2) or 0 in table.shape:
            raise ValueError(
                f"{argument} must be (rows,) or (rows, targets), and not empty, "
                f"but has shape {table.shape}"
            )
        tables.append((table, argument, names))
    (a, first, known), (b, second, names) = tables
    if names and known and names != known and set(names) == set(known):
        raise ValueError(f"{second} has its columns in another order, {names}; {first} has {known}")
    if _shape(a) != _shape(b):
        raise ValueError(f"{first} has shape {_shape(a)}, but {second} has {_shape(b)}")
    return tables


def _read(sample_weight: Any, **arguments: Any) -> _Pair:
    check_same_order(**arguments, sample_weight=sample_weight)
    (a, *_), (b, *_) = tables = _read_tables(arguments)
    if (weights := check_weights(sample_weight, len(a))) is not None:
        check_finite(weights, "sample_weight", signed=False)
        if not count_weighted(weights):
            raise ValueError("sample_weight is zero for every row; at least one must be positive")
    weighting = Weighting(len(a), weights)
    gap = weighting.between(a, b)
    unread = weighting.weights is not None and count_weighted(weighting.weights) < len(a)
    if unread or not np.isfinite(gap.size).all():
        for table in tables:
            check_finite(*table)
    return _Pair(a, b, weighting, gap)


def _errors(y: Any, prediction: Any, sample_weight: Any) -> Means:
    return _read(sample_weight, y=y, prediction=prediction).gap


def _in_squared_units(figures: Floats, unit: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return figures * unit * unit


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
    return _result(_in_squared_units(r.square, r.unit), per_target)


def rmse(y: Any, prediction: Any, sample_weight: Any = None, *, per_target: bool = False) -> Any:
    """Return the root of each target's mean squared error.

    Examples
    --------
    >>> rmse([0, 0], [1, 7])
    5.0
    """
    r = _errors(y, prediction, sample_weight)
    return _result(np.sqrt(r.square) * r.unit, per_target)


def mae(y: Any, prediction: Any, sample_weight: Any = None, *, per_target: bool = False) -> Any:
    """Return the mean absolute error, Σ w |r| / Σ w.

    Examples
    --------
    >>> mae([1, 2, 3], [1, 2, 6])
    1.0
    """
    r = _errors(y, prediction, sample_weight)
    return _result(r.size * r.unit, per_target)


def _unexplained(y: Any, prediction: Any, sample_weight: Any) -> tuple[Floats, int]:
    """Return 1 − R² for each target, and the count of rows."""
    actual, _, weighting, errors = _read(sample_weight, y=y, prediction=prediction)
    return unexplained(errors, weighting.variance(actual)), weighting.count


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
    actual, predicted, weighting, r = _read(sample_weight, y=y, prediction=prediction)
    a, b = (np.asarray(table).reshape(len(table), -1) for table in (actual, predicted))
    before, after = split_scale(r.unit)
    with np.errstate(over="ignore"):  # A row of zero weight may be wild.
        squares = a * before
        squares -= b * before
        squares *= after
        squares *= squares
    return _result(_in_squared_units(weighting.spread(squares), r.unit), per_target)


def cohens_d(a: Any, b: Any, sample_weight: Any = None, *, per_target: bool = False) -> Any:
    """Return (mean of a − mean of b) over their pooled sample standard deviation.

    `a` and `b` are two figures for the same rows, such as two models' squared errors. The result
    is 0 if their means are equal, infinite if they are different constants, and NaN for one row.

    Examples
    --------
    >>> cohens_d([2, 4, 6], [1, 3, 5])
    0.5
    """
    first, second, weighting, gap = _read(sample_weight, a=a, b=b)
    pooled = np.hypot(weighting.spread(first), weighting.spread(second)) / gap.unit / 2**0.5
    with np.errstate(divide="ignore", invalid="ignore"):
        same = (gap.mean == 0) & (pooled == 0)
        return _result(np.where(same, 0.0, gap.mean / pooled), per_target)
