"""Scoring a path of candidate models on every fold.

On tall data each fold is measured once, and a training set's moments are merged from the other
folds'. Nothing is subtracted, so an outlier in one fold leaves no trace in the fit without it.
"""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastreg._folds import Folds, make_folds
from fastreg._frames import Columns, check_same_order
from fastreg._inputs import FLOAT64, Table, check_finite, check_training, refuse_values, rows_of
from fastreg_kernels.gram import SCALE, WEIGHT_SCALE, gram_nanoseconds
from fastreg_kernels.least_squares.dependence import factor_any_rank
from fastreg_kernels.matrix import Rows, matrix, rows_between, take_rows
from fastreg_kernels.measuring import measure
from fastreg_kernels.merging import merge_moments, merge_space
from fastreg_kernels.moments import COUNT, HEAD
from fastreg_kernels.scratch import NO_SCRATCH, Floats, Integers, check_memory, new_scratch
from fastreg_kernels.status import Status
from fastreg_kernels.strips import lies_by_rows
from fastreg_kernels.threads import part_count, run_parts, this_thread_only
from fastreg_kernels.validation.held_out import held_out_space, held_out_squares
from fastreg_kernels.validation.pls_folds import FoldRun

# The folds whose moments are held at once. More are taken in groups, and the groups likewise.
_MOST_GROUPS = 16
# The squares of targets beyond 2 to this power, or its inverse, come near float64's limits.
_ORDINARY_EXPONENT = 100
# What a fold's fit is taken to cost, as the Gram routine on this many rows.
_FIT_ROWS = 500
# What Python spends on a fold, or on a group of them.
_PYTHON_NS = 50_000.0
# A fit of wide rows takes about the first for each value, and folds are grouped up to the second.
_REFIT_NS, _SHORTEST_TASK_NS = 3.0, 500_000.0
_NO_MOMENTS = np.empty((0, 0))
_NARROW = {np.dtype(np.float32), np.dtype(np.float16)}


class CoarseProducts(Exception):
    """Cross-products are not accurate enough for this fit, which needs a factor."""


class Candidates(NamedTuple):
    """How to fit every candidate, giving a path of (candidates, t, 1 + d)."""

    intercept: bool
    from_moments: Callable[[Floats], Floats]
    """May raise `CoarseProducts`."""
    from_rows: Callable[[Rows], Floats]
    at_once: Callable[[FoldRun], Floats | None] | None = None
    """Scores several folds in one compiled call, or returns None if they need more care."""
    afresh: bool = False
    """Whether even tall folds cost less from their rows than from merged moments."""


class Validation:
    """Checked training data with its folds. `rows` has y times `unit`, which keeps it in range."""

    merged: Floats | None = None
    """The moments of all rows in the folds' `order`, if scoring has come by them."""

    def __init__(self, cv: Any, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        self.data = table, targets, weights, _ = check_training(X, y, sample_weight)
        (n, d), self.weight_scale = table.shape, 1.0
        check_memory(2 * _MOST_GROUPS * d * d if n >= d else 6 * n * d)
        check_same_order(X=X, groups=groups)
        values = np.asarray(targets).reshape(n, -1)
        if weights is not None:
            check_finite(weights, "sample_weight", signed=False)
            if not weights.any():
                self.refuse()
            self.weight_scale = 1.0 / max(float(weights.max()), sys.float_info.min)
        self.folds = make_folds(cv, X, y, groups, n, weights)
        counted = values if weights is None else values[weights > 0]
        exponent = math.frexp(max(float(counted.max()), -float(counted.min())))[1]
        self.unit = 1.0 if abs(exponent) < _ORDINARY_EXPONENT else 2.0 ** min(-exponent, 1000)
        self.rows = rows_of(table, targets, weights)
        if self.unit != 1.0:
            self.rows = self.rows._replace(y=matrix(values * np.float64(self.unit)))

    def refuse(self) -> NoReturn:
        refuse_values(*self.data)

    def select(self, numbers: Integers) -> Rows:
        """Return those rows; a run of them is read faster than a list."""
        if numbers[-1] - numbers[0] == len(numbers) - 1 and (numbers[1:] > numbers[:-1]).all():
            return rows_between(self.rows, int(numbers[0]), int(numbers[-1]) + 1)
        return take_rows(self.rows, numbers)

    def measure(self, rows: Rows, intercept: bool, products: bool = True) -> Floats:
        moments = np.empty((HEAD + rows.X.d * products, rows.X.d + rows.y.d))
        if measure(rows, intercept, 0.0, moments, NO_SCRATCH) != Status.OK:
            self.refuse()
        return moments

    def moments_of_all_rows(self) -> Floats | None:
        """Return those of the data as it was given, if they are known, to spare the final fit."""
        moments = self.merged
        whole = moments is not None and moments[COUNT] == self.rows.X.n and len(moments) > HEAD
        return moments if whole and self.unit == 1.0 else None

    def mean_squares(self, squares: Floats) -> Floats:
        """Return the mean squared errors of `rows`, from the sums over all held-out rows."""
        weights, held_out = self.data[2], self.folds.held_out()
        if not np.isfinite(squares).any():
            self.refuse()
        total: Any = len(held_out)
        if weights is not None:
            total = np.sum(weights[held_out] * np.float64(self.weight_scale))
        return np.where(np.isnan(squares), np.inf, squares) / (total * self.rows.y.d)

    def in_units_of_y(self, errors: Floats) -> Floats:
        with np.errstate(over="ignore", under="ignore"):
            return errors / self.unit / self.unit

    def squares(self, folds: Folds, candidates: Candidates) -> Floats:
        """Return each candidate's weighted sum of squared errors over those folds."""

        def refit(train: Integers, test: Integers) -> Floats:
            return self._score(candidates.from_rows(self.select(train)), test)

        def refit_part(k: int) -> Floats:
            first, stop = count * k // parts, count * (k + 1) // parts
            bounds = folds.bounds[first : stop + 1]
            run = FoldRun(
                self.rows, self.weight_scale, folds.order, bounds, _NO_MOMENTS, swept=True
            )
            sums = candidates.at_once(run) if candidates.at_once else None
            if sums is None:
                return np.sum(
                    [refit(folds.train(i), folds.test(i)) for i in range(first, stop)], axis=0
                )
            return sums

        count = len(folds.bounds) - 1
        if count and len(folds.order) >= self.rows.X.d and not candidates.afresh:
            try:
                sums = [_Merger(self, folds, candidates, factored=False).squares()]
            except CoarseProducts:
                sums = [_Merger(self, folds, candidates, factored=True).squares()]
        else:
            if count > 1:
                self._store_by_rows()
            values = len(folds.order) * self.rows.X.d
            together = (
                max(1, int(_SHORTEST_TASK_NS / (values * _REFIT_NS))) if candidates.at_once else 1
            )
            parts = math.ceil(count / together)
            sums = self._each(refit_part, parts)
        sums += self._each(lambda i: refit(*folds.others[i]), len(folds.others))
        return np.sum(sums, axis=0)

    def _store_by_rows(self) -> None:
        """Copy an X that lies by columns, of which each fold would otherwise pick single values."""
        X, table = self.rows.X, self.data[0]
        if not lies_by_rows(X) and _is_rounded_alike(table):
            self.rows = self.rows._replace(X=matrix(np.ascontiguousarray(table)))

    def _score(self, path: Floats, test: Integers) -> Floats:
        c, t, d = len(path), self.rows.y.d, self.rows.X.d
        squares, scratch = np.empty(c), new_scratch(held_out_space(len(test), d, t, c))
        held_out_squares(self.select(test), self.weight_scale, path, squares, scratch)
        return squares

    def _each(self, task: Callable[[int], Floats], count: int) -> list[Floats]:
        """Return the results of one task for each fold, using threads if that pays."""
        X, y, _ = self.rows
        if part_count(count, (X.n + count * _FIT_ROWS) * gram_nanoseconds(X.d, y.d)) == 1:
            return [task(i) for i in range(count)]
        results = [NO_SCRATCH] * count

        def run(i: int) -> None:
            with this_thread_only():
                results[i] = task(i)

        run_parts(run, count)
        return results


class _Merger(NamedTuple):
    """Scores the folds that share an `order`, from merged moments of one form."""

    validation: Validation
    folds: Folds
    candidates: Candidates
    factored: bool

    def squares(self) -> Floats:
        order, bounds, _ = self.folds
        return self._squares(0, len(bounds) - 1, self._measure(bounds[-1], len(order)))

    def _measure(self, start: int, stop: int) -> Floats:
        if start == stop:
            return _NO_MOMENTS
        rows = self.validation.select(self.folds.order[start:stop])
        moments = self.validation.measure(rows, self.candidates.intercept)
        if self.factored:
            factor_any_rank(rows, moments, NO_SCRATCH)
        return moments

    def _squares(self, first: int, stop: int, outside: Floats) -> Floats:
        """Score folds first … stop − 1, given the moments of the rows that are in none of them.

        Those are overwritten.
        """
        count, validation = min(stop - first, _MOST_GROUPS), self.validation
        (X, y, _), bounds = validation.rows, self.folds.bounds[first : stop + 1]
        order = self.folds.order[bounds[0] : bounds[-1]]
        row = gram_nanoseconds(X.d, y.d)
        merging = _PYTHON_NS + self.factored * X.d * row
        at_once, rows, scale = self.candidates.at_once, validation.rows, validation.weight_scale
        if at_once and count > 1 and (stop - first) * len(order) * row < count * merging:
            run = FoldRun(rows, scale, order, bounds - bounds[0], outside)
            sums = at_once(
                run._replace(factored=True) if self.factored else run._replace(merged=True)
            )
            if sums is not None:
                return sums
        cuts = [first + (stop - first) * i // count for i in range(count + 1)]
        edges = self.folds.bounds[cuts]
        own = validation._each(lambda i: self._measure(edges[i], edges[i + 1]), count)
        before = [outside]
        for i in range(count - 1):
            before.append(_absorb(own[i].copy(), before[i]))
        after = [*own, _NO_MOMENTS]
        for i in range(count - 2, -1, -1):
            _absorb(after[i], after[i + 1])
        if not len(outside):
            validation.merged = after[0]

        def score(i: int) -> Floats:
            others = _absorb(before[i], after[i + 1])
            if cuts[i + 1] - cuts[i] > 1:
                return self._squares(cuts[i], cuts[i + 1], others)
            return validation._score(self.candidates.from_moments(others), self.folds.test(cuts[i]))

        if count < stop - first:
            return np.sum([score(i) for i in range(count)], axis=0)
        return np.sum(validation._each(score, count), axis=0)


def _is_rounded_alike(table: Table) -> bool:
    """Tell whether one array of the table would still show which columns are less than float64."""
    kinds = {column.dtype for column in table.columns} if isinstance(table, Columns) else set()
    return len(kinds) <= 1 or (np.result_type(*kinds) == FLOAT64 and not kinds & _NARROW)


def _absorb(total: Floats, part: Floats) -> Floats:
    """Merge moments into `total` and return it, or return the other if one is empty."""
    if not (len(total) and len(part)):
        return total if len(total) else part
    # A merge may change the units of its part, which other folds still need.
    same_units = total[SCALE].tobytes() == part[SCALE].tobytes()
    if not same_units or total[WEIGHT_SCALE] != part[WEIGHT_SCALE]:
        part = part.copy()
    d = len(total) - HEAD
    merge_moments(total, part, np.empty(merge_space(d, total.shape[1] - d)))
    return total
