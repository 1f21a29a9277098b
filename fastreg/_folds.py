"""The `cv` argument: which rows each fold trains on, and which it holds out."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastreg._inputs import Array
from fastreg._settings import check_count
from fastreg_kernels.scratch import Integers


class Folds(NamedTuple):
    """Fold i holds out order[bounds[i] : bounds[i + 1]], and trains on the rest of `order`.

    Folds that do not fit that pattern are `others`, as (train, test).
    """

    order: Integers
    bounds: Integers
    others: list[tuple[Integers, Integers]]

    def test(self, i: int) -> Integers:
        return self.order[self.bounds[i] : self.bounds[i + 1]]

    def train(self, i: int) -> Integers:
        return np.concatenate([self.order[: self.bounds[i]], self.order[self.bounds[i + 1] :]])

    def held_out(self) -> Integers:
        """Return every row that is held out, as often as it is."""
        return np.concatenate([self.order[: self.bounds[-1]], *(test for _, test in self.others)])

    def most_training_rows(self) -> int:
        sizes = [len(train) for train, _ in self.others]
        return int(np.max(np.concatenate([len(self.order) - np.diff(self.bounds), sizes])))


def _row_numbers(value: Any, n: int, what: str) -> Integers:
    rows = np.asarray(value)
    if rows.dtype == bool and rows.shape == (n,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise ValueError(f"{what} must be a list of row numbers, not {rows.dtype} of {rows.shape}")
    if (outside := rows[(rows < 0) | (rows >= n)]).size:
        raise ValueError(f"{what} has row {outside[0]}, but X has rows 0 to {n - 1}")
    return rows.astype(np.int64)


def _from_pairs(pairs: Iterable[Any], n: int) -> Folds:
    tests, others, unused = [], [], np.ones(n, bool)
    for i, pair in enumerate(pairs):
        try:
            train, test = pair
        except TypeError, ValueError:
            raise ValueError(f"fold {i} of cv must be a (train, test) pair") from None
        train = _row_numbers(train, n, f"the training set of fold {i} of cv")
        test = _row_numbers(test, n, f"the test set of fold {i} of cv")
        seen = np.zeros(n, bool)
        seen[train] = seen[test] = True
        if len(train) + len(test) == n and seen.all() and unused[test].all():
            unused[test] = False
            tests.append(test)
        else:
            others.append((train, test))
    bounds = np.cumsum([0, *map(len, tests)])
    return Folds(np.concatenate([*tests, np.flatnonzero(unused)]), bounds, others)


def _contiguous(n: int, count: int) -> Folds:
    if n < max(count, 2):
        raise ValueError(f"cv needs at least {max(count, 2)} rows, but X has {n} sample(s)")
    starts = np.arange(count + 1)
    return Folds(np.arange(n), starts * (n // count) + np.minimum(starts, n % count), [])


def _without_idle_rows(folds: Folds, weights: Array | None) -> Folds:
    """Drop the rows of zero weight, and then the folds that hold out nothing."""
    order, bounds, others = folds
    if weights is not None:
        kept = weights > 0
        bounds = np.concatenate([[0], np.cumsum(kept[order])])[bounds]
        order = order[kept[order]]
        others = [(train[kept[train]], test[kept[test]]) for train, test in others]
    bounds = bounds[np.diff(bounds, prepend=-1) > 0]
    return Folds(order, bounds, [pair for pair in others if len(pair[1])])


def make_folds(cv: Any, X: Any, y: Any, groups: Any, n: int, weights: Array | None) -> Folds:
    """Return the folds of n rows, among those of positive weight. A splitter gets X, y, groups."""
    is_splitter = hasattr(cv, "split") and not isinstance(cv, str | bytes)
    if groups is not None and not is_splitter:
        raise ValueError("groups needs cv to be a splitter that uses them, such as GroupKFold")
    if is_splitter:
        folds = _from_pairs(cv.split(X, y, groups), n)
    elif cv is None or isinstance(cv, Integral):
        folds = _contiguous(n, n if cv is None else check_count("cv", cv, 2))
    elif isinstance(cv, Iterable) and not isinstance(cv, str | bytes):
        folds = _from_pairs(cv, n)
    else:
        raise ValueError(
            f"cv must be None, a count of folds, a splitter or (train, test) pairs, not {cv!r}"
        )
    folds = order, bounds, others = _without_idle_rows(folds, weights)
    if len(bounds) == 1 and not others:
        raise ValueError("cv holds out no row of positive weight; a generator serves only one fit")
    if (len(bounds) == 2 and bounds[1] == len(order)) or not all(len(train) for train, _ in others):
        raise ValueError("a fold of cv has no training row of positive weight")
    return folds
