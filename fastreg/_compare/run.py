"""Scoring models on held-out rows."""

import itertools
import os
import statistics
import threading
import time
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from fastreg import metrics
from fastreg._compare.entrants import Entrant, given_entrants, standard_entrants
from fastreg._compare.results import Comparison, Pair, Score
from fastreg._compare.significance import diebold_mariano, holm, paired_test
from fastreg._compare.splits import Splits, group_codes, make_splits
from fastreg._frames import check_same_order
from fastreg._inputs import Names, Table, check_features, check_finite, check_targets
from fastreg._settings import check_count, check_flag
from fastreg_kernels.scratch import Floats, Integers

Progress = Callable[[int, int], object] | None

# Every fold's model predicts this many common rows, to show how much refitting moves it.
_PROBE_ROWS = 1000
# Predictions closer than these shares of a typical error, of y's range and of y are one model's.
_SAME_ERRORS, _SAME_RANGE, _SAME_VALUES = 1e-8, 1e-12, 1e-14

# Recordings of warnings that overlap on two threads would silence the process's warnings for good.
_recording = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_recording=threading.RLock()))


class _Features:
    """X as the user gave it, and as numbers if some model needs that."""

    def __init__(self, X: Any) -> None:
        self._given = X
        self._frame = nw.from_native(X, pass_through=True, eager_only=True)
        self.shape = (
            self._frame if isinstance(self._frame, nw.DataFrame) else self._table[0]
        ).shape

    @cached_property
    def _table(self) -> tuple[Table, Names]:
        """Each column keeps its dtype, on which the rank depends."""
        return check_features(self._given)

    def check_finite(self) -> None:
        check_finite(self._table[0], "X", self._table[1])

    def take(self, rows: Integers, native: bool) -> Any:
        if native and isinstance(self._frame, nw.DataFrame):
            return self._frame[rows].to_native()
        taken = self._table[0][rows]
        return np.asarray(taken) if native else taken


class _Trial(NamedTuple):
    prediction: Floats
    """Of each split's test rows in turn."""
    probes: Floats
    """(splits, probe rows)."""
    seconds: float


def _predictions(values: Any, count: int) -> Floats:
    prediction = np.asarray(values, np.float64).reshape(count)
    check_finite(prediction, "its prediction")
    return prediction


def _try(
    entrant: Entrant,
    X: _Features,
    y: Floats,
    splits: Splits,
    probes: Integers,
    step: Callable[[], None],
) -> _Trial:
    held_out, probed, seconds = [], [], []
    for k, test in enumerate(splits.tests):
        train = splits.train(k)
        data, new = (X.take(train, entrant.native), y[train]), X.take(test, entrant.native)
        start = time.perf_counter()
        model = entrant.fit(*data)
        if entrant.follow:
            prediction = entrant.follow(model, new, y[test])
        seconds.append(time.perf_counter() - start)
        held_out.append(
            _predictions(prediction if entrant.follow else model.predict(new), len(test))
        )
        if len(probes):
            probed.append(_predictions(model.predict(X.take(probes, entrant.native)), len(probes)))
        step()
    # The median leaves out the first fit's compiling and loading.
    probe_table = np.reshape(probed, (len(splits.tests), len(probes)))
    return _Trial(np.concatenate(held_out), probe_table, statistics.median_low(seconds))


def _score(y: Floats, trial: _Trial, d: int) -> Score:
    pair = y, trial.prediction
    return Score(
        metrics.mse(*pair),
        metrics.rmse(*pair),
        metrics.squared_error_std(*pair),
        metrics.mae(*pair),
        metrics.r2(*pair),
        metrics.adjusted_r2(*pair, d),
        trial.seconds,
    )


def _pairs(
    trials: dict[str, _Trial], y: Floats, probed: Floats, units: Integers, ordered: bool
) -> list[Pair]:
    """Test each pair. y and `units` are those of the held-out rows, and `probed` the probes' y."""
    pairs, rounding = [], _SAME_RANGE * np.ptp(y) + _SAME_VALUES * np.abs(y).max()
    for (a, first), (b, second) in itertools.combinations(trials.items(), 2):
        errors = y - np.array([first.prediction, second.prediction])
        unit, typical = np.abs(errors).max(), np.median(np.abs(errors[0]))
        if np.abs(errors[0] - errors[1]).max() <= _SAME_ERRORS * typical + rounding:
            pairs.append(Pair(a, b, 0.0, 1.0, 1.0, 0.0))
            continue
        squares = (errors / unit) ** 2
        gaps = squares[0] - squares[1]
        if ordered:
            p = diebold_mariano(gaps, units)
        else:  # The jackknife: the splits' sum of squared deviations is the variance of a refit.
            refits = ((probed - first.probes) / unit) ** 2 - ((probed - second.probes) / unit) ** 2
            p = paired_test(gaps, units, len(refits) * refits.var(axis=0).mean())
        gap = float(gaps.mean()) * float(unit) * float(unit)
        pairs.append(Pair(a, b, gap, p, p, metrics.cohens_d(*squares)))
    adjusted = holm(np.array([pair.p for pair in pairs]))
    return [pair._replace(p_holm=float(p)) for pair, p in zip(pairs, adjusted, strict=True)]


def run_comparison(
    X: Any, y: Any, models: Any, cv: Any, groups: Any, ordered: Any, seed: Any, progress: Progress
) -> Comparison:
    """`compare`, which also calls ``progress(done, total)`` after each fit."""
    ordered, features = check_flag("ordered", ordered), _Features(X)
    rng, (n, d) = np.random.default_rng(check_count("seed", seed, least=0)), features.shape
    target = np.asarray(check_targets(y, n), np.float64)
    if target.shape[1:] not in ((), (1,)) or n == 0:
        raise ValueError(f"compare needs rows of one target, but y has shape {target.shape}")
    check_same_order(X=X, y=y, groups=groups)
    check_finite(target := target.ravel(), "y")
    if models is None:
        entrants, notes = standard_entrants(d, ordered)
    else:
        entrants, notes = given_entrants(models, ordered), []
    if not all(entrant.native for entrant in entrants.values()):
        features.check_finite()
    codes = None if groups is None else group_codes(groups, n)
    splits = make_splits(cv, X, target, codes, ordered, rng)
    rows = np.concatenate(splits.tests)
    probes = rng.choice(rows, 0 if ordered else min(len(rows), _PROBE_ROWS), replace=False)

    trials, done = {}, itertools.count(1)

    def step() -> None:
        if progress:
            progress(next(done), len(entrants) * len(splits.tests))

    for name, entrant in entrants.items():
        try:
            with _recording, warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                trials[name] = _try(entrant, features, target, splits, probes, step)
            notes += dict.fromkeys(f"{name}: {warning.message}" for warning in caught)
        except ValueError as error:
            if models is not None:
                raise ValueError(f"{name} failed: {error}") from error
            notes.append(f"{name} is left out: {error}")
    if not trials:
        raise ValueError(f"no model could be fitted. {' '.join(notes)}")

    units = rows
    if codes is not None:  # Each group is known by its first row, which keeps them in time order.
        units = np.unique(codes, return_index=True)[1][codes[rows]]
    return Comparison(
        scores={name: _score(target[rows], trial, d) for name, trial in trials.items()},
        pairs=_pairs(trials, target[rows], target[probes], units, ordered),
        rows=rows,
        y=target[rows],
        predictions={name: trial.prediction for name, trial in trials.items()},
        learners=[name for name in trials if entrants[name].follow],
        n_folds=len(splits.tests),
        ordered=ordered,
        notes=notes,
    )


def compare(
    X: Any,
    y: Any,
    models: Any = None,
    *,
    cv: Any = 5,
    groups: Any = None,
    ordered: bool = False,
    seed: int = 0,
) -> Comparison:
    """Score models on all held-out rows, pooled, and test each pair's difference.

    Parameters
    ----------
    X : array-like or table, (rows, features)
    y : array-like, (rows,)
    models : list or dict, optional
        fastreg or scikit-learn regressors, which are copied and never changed. The default is the
        five methods, with α, the components and the forgetting chosen on each fold's training rows.
    cv : int, splitter, (train, test) pairs, or None
        A count gives shuffled folds, and None leaves out one row or group at a time.
    groups : array-like, (rows,), optional
        Rows with one label are held out together, and count as one in the tests.
    ordered : bool
        The rows are in time order: train on the past only, and allow for autocorrelation.
    seed : int
        For the shuffle.

    Examples
    --------
    >>> from fastreg import scenarios
    >>> data = scenarios.outliers(share=0.2)
    >>> result = compare(data.X, data.y)
    >>> min(result.scores, key=lambda name: result.scores[name].mae)
    'LAD'
    """
    return run_comparison(X, y, models, cv, groups, ordered, seed, None)
