"""Which rows each model trains on, and which it is scored on."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastreg._folds import Folds, make_folds
from fastreg._many.groups import find_groups
from fastreg._many.labels import read_labels
from fastreg._settings import check_count
from fastreg_kernels.scratch import Integers


class Splits(NamedTuple):
    """Each fold's test rows, and its training rows on demand: those of n folds would take n²."""

    tests: list[Integers]
    train: Callable[[int], Integers]


def group_codes(groups: Any, n: int) -> Integers:
    """Return a number for each row's group."""
    codes = find_groups(read_labels(groups, "groups", n)).numbers(n)
    if codes.min() < 0:
        raise ValueError(f"groups has a missing label at row {codes.argmin()}")
    return codes


def _shuffled(units: Integers, count: int, rng: np.random.Generator) -> Splits:
    """Deal the units into folds. Training rows are shuffled too, since models may fold them."""
    fold, order = (rng.permutation(units.max() + 1) % count)[units], rng.permutation(len(units))
    tests = [np.flatnonzero(fold == k) for k in range(count)]
    return Splits(tests, lambda k: order[fold[order] != k])


def _forward(units: Integers, count: int) -> Splits:
    """Cut the rows into count + 1 stretches, and test each but the first on all before it."""
    starts = np.flatnonzero(np.diff(units, prepend=-1))
    if len(starts) != units.max() + 1:
        raise ValueError("with ordered=True, each group's rows must be adjacent, as dates are")
    cuts = np.r_[starts, len(units)][-(-len(starts) * np.arange(1, count + 2) // (count + 1))]
    rows = np.arange(len(units))
    return Splits([rows[cuts[k] : cuts[k + 1]] for k in range(count)], lambda k: rows[: cuts[k]])


def _given(folds: Folds, ordered: bool) -> Splits:
    regular = len(folds.bounds) - 1
    tests = [*map(folds.test, range(regular)), *(test for _, test in folds.others)]

    def train(k: int) -> Integers:
        rows = folds.train(k) if k < regular else folds.others[k - regular][0]
        return np.sort(rows) if ordered else rows

    for k, test in enumerate(tests):
        rows = train(k)
        if np.isin(test, rows).any():
            raise ValueError("a fold of cv tests on rows that it trains on")
        if ordered and rows.max() > test.min():
            raise ValueError("a fold of cv trains on the future, which ordered=True forbids")
    return Splits([np.sort(test) for test in tests] if ordered else tests, train)


def make_splits(
    cv: Any, X: Any, y: Any, codes: Integers | None, ordered: bool, rng: np.random.Generator
) -> Splits:
    """Return the folds, keeping the rows of each group together."""
    n = len(y)
    if cv is not None and not isinstance(cv, Integral):
        return _given(
            make_folds(cv, X, y, codes if hasattr(cv, "split") else None, n, None), ordered
        )
    units = np.arange(n) if codes is None else codes
    most = int(units.max()) + 1 - ordered
    count = max(most, 2) if cv is None else check_count("cv", cv, least=1 if ordered else 2)
    if count > most:
        what = "rows" if codes is None else "groups"
        raise ValueError(f"{count} folds need {count + ordered} {what}; there are {most + ordered}")
    return _forward(units, count) if ordered else _shuffled(units, count, rng)
