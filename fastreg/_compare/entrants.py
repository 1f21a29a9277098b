"""The models in a comparison. Each is tuned and fitted on training rows alone."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastreg as fr
from fastreg._frames import Columns
from fastreg._model import Model
from fastreg_kernels.scratch import Floats

LEAST_SQUARES = "Least squares"
LEARNING = " (keeps learning)"
ROLLING = "Rolling LS"

# Each row costs a stream d², and each window d³, for every candidate memory.
MOST_STREAM_COLUMNS, MOST_ROLLING_COLUMNS = 500, 100
# A memory is chosen on this many of the latest training rows.
_TUNING_ROWS = 20_000
# On shuffled rows a short memory mostly wins by luck, so it must win by this many standard errors.
_SHUFFLED_MARGIN = 2.0
_MOST_INNER_FOLDS = 10


class Entrant(NamedTuple):
    fit: Callable[[Any, Floats], Any]
    """Returns a fitted model."""
    follow: Callable[[Any, Any, Floats], Floats] | None = None
    """If it keeps learning: the fitted model's prediction of each further row, before seeing it."""
    native: bool = False
    """Whether it gets the user's own table, and not an array of numbers."""


def _follow_stream(model: Any, X: Floats, y: Floats) -> Floats:
    return model.filter(X, y).prediction


def _best_memory(X: Floats, y: Floats, predict: Callable[..., Floats], margin: float = 0.0) -> Any:
    """Return the memory, in rows, that best predicts each next row, or None for no limit.

    A limit must gain `margin` standard errors.
    """
    X, y = X[-_TUNING_ROWS:], y[-_TUNING_ROWS:]
    shortest, half = 2 * (X.shape[1] + 1), len(y) // 2
    memories = [None, *(shortest << k for k in range(14) if shortest << k <= half)]
    if len(memories) == 1:
        return None
    errors = np.array([y[half:] - predict(X, y, memory)[half:] for memory in memories])
    squares = (errors / (np.abs(errors).max() or 1.0)) ** 2
    best = int(squares.mean(axis=1).argmin())
    gains = squares[0] - squares[best]
    return memories[best] if gains.sum() > margin * gains.std() * len(gains) ** 0.5 else None


def _stream(memory: int | None) -> Any:
    return fr.RecursiveLeastSquares(1.0 - 1.0 / memory if memory else 1.0)


def fit_stream(X: Floats, y: Floats, margin: float = 0.0) -> Any:
    """Return RLS fitted with the forgetting that suits these rows."""
    memory = _best_memory(X, y, lambda X, y, m: _follow_stream(_stream(m), X, y), margin)
    return _stream(memory).fit(X, y)


def _roll(X: Floats, y: Floats, window: int | None) -> Floats:
    fits = fr.fit_rolling(fr.LinearRegression(), X, y, window=window, min_rows=1)
    return fits.predict(X, lag=1)


def _stack(above: Any, below: Any) -> Any:
    if isinstance(above, Columns):
        return Columns([np.r_[pair] for pair in zip(above.columns, below.columns, strict=True)])
    return np.r_[above, below]


class _Rolling:
    """Least squares on a moving window, whose length is chosen on the first rows."""

    def __init__(self, X: Floats, y: Floats) -> None:
        self.window = _best_memory(X, y, _roll)
        self._X, self._y = X[-(self.window or 0) :], y[-(self.window or 0) :]

    def follow(self, X: Floats, y: Floats) -> Floats:
        return _roll(_stack(self._X, X), np.r_[self._y, y], self.window)[len(self._y) :]


def _fit_pls(X: Floats, y: Floats) -> Any:
    return fr.PLSRegressionCV(cv=min(_MOST_INNER_FOLDS, len(y))).fit(X, y)


def _fit_copy(model: Any, X: Any, y: Floats) -> Any:
    """Fit an unfitted copy, so that nothing learnt before or in another fold leaks in."""
    if isinstance(model, Model):
        fresh: Any = type(model)(**copy.deepcopy(model.get_params()))
    else:
        fresh = getattr(model, "__sklearn_clone__", partial(copy.deepcopy, model))()
    fresh.fit(X, y)
    return fresh


def _streams(name: str, fit: Callable[[Any, Floats], Any], ordered: bool) -> dict[str, Entrant]:
    if not ordered:
        return {name: Entrant(fit)}
    return {f"{name} (frozen)": Entrant(fit), name + LEARNING: Entrant(fit, _follow_stream)}


def standard_entrants(d: int, ordered: bool) -> tuple[dict[str, Entrant], list[str]]:
    """Return the five methods, and a note on each that is left out."""
    entrants = {
        LEAST_SQUARES: Entrant(partial(_fit_copy, fr.LinearRegression())),
        "Ridge": Entrant(partial(_fit_copy, fr.RidgeCV())),
        "PLS": Entrant(_fit_pls),
        "LAD": Entrant(partial(_fit_copy, fr.LADRegression())),
    }
    notes = []
    if d <= MOST_STREAM_COLUMNS:
        margin = 0.0 if ordered else _SHUFFLED_MARGIN
        entrants |= _streams("RLS", partial(fit_stream, margin=margin), ordered)
    else:
        notes.append(f"RLS is left out: it is slow beyond {MOST_STREAM_COLUMNS} columns.")
    if ordered and d <= MOST_ROLLING_COLUMNS:
        entrants[ROLLING + LEARNING] = Entrant(_Rolling, _Rolling.follow)
    elif ordered:
        notes.append(f"{ROLLING} is left out: it is slow beyond {MOST_ROLLING_COLUMNS} columns.")
    return entrants, notes


def _named(models: Any) -> dict[str, Any]:
    if isinstance(models, Mapping):
        pairs = [(str(name), model) for name, model in models.items()]
    elif isinstance(models, list | tuple):
        kinds = [type(model).__name__ for model in models]
        pairs = [
            (kind if kinds.count(kind) == 1 else " ".join(repr(model).split()), model)
            for kind, model in zip(kinds, models, strict=True)
        ]
    else:
        raise TypeError(
            f"models must be a list of models, or a dict of them by name, not {models!r}"
        )
    if not pairs:
        raise ValueError("models is empty")
    names = [name for name, _ in pairs]
    return {
        name if names.count(name) == 1 else f"{name} #{k + 1}": model
        for k, (name, model) in enumerate(pairs)
    }


def given_entrants(models: Any, ordered: bool) -> dict[str, Entrant]:
    """Return the user's models by name."""
    entrants: dict[str, Entrant] = {}
    for name, model in _named(models).items():
        if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "predict")):
            raise TypeError(f"{model!r} is not a model with fit and predict")
        fit = partial(_fit_copy, model)
        if isinstance(model, fr.RecursiveLeastSquares):
            entrants |= _streams(name, fit, ordered)
        else:
            entrants[name] = Entrant(fit, native=not isinstance(model, Model))
    return entrants
