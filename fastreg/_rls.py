"""Recursive least squares."""

import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy import ndarray

from fastreg._inputs import (
    FLOAT64,
    Array,
    Names,
    Table,
    as_numbers,
    check_finite,
    check_same_places,
    check_training,
    refuse_values,
    rows_of,
    target_names,
)
from fastreg._model import Model
from fastreg._one_row import check_row, plain_row
from fastreg._settings import check_count, check_flag, check_number
from fastreg_kernels.rls import packing
from fastreg_kernels.rls import state as layout
from fastreg_kernels.rls.plan import LARGEST_VALUE
from fastreg_kernels.rls.stream import (
    Record,
    predict_row,
    run_targets,
    update_row,
)
from fastreg_kernels.scratch import Floats, check_memory, new_scratch

# A single row is learnt under the GIL, which is all the lock that it needs, if there is one.
_HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()
# With less, the weighted squares of the smallest values allowed would count as nothing.
_LEAST_WEIGHT = 1e-30
_REALS = (float, int, np.floating, np.integer)
_RANGE = f"values must be below {LARGEST_VALUE:g}, and a column's first above {1 / LARGEST_VALUE:g}"


class Trace(NamedTuple):
    """What `filter` saw. With several targets, each array has that axis after the rows."""

    prediction: Floats
    """(rows,), made before each row."""
    error: Floats
    """(rows,), y minus the prediction."""
    coef: Floats | None
    """(rows, features), after each row; None unless asked for."""
    intercept: Floats | None
    """(rows,), after each row; None unless asked for."""


def new_state(d: int, forgetting: float, alpha: float, fit_intercept: bool) -> Floats:
    """Check a stream's settings, and return its state before any row."""
    if check_count("the number of features", d) > layout.MOST_FEATURES:
        raise ValueError(f"a stream takes at most {layout.MOST_FEATURES} features, not {d}")
    forgetting = check_number("forgetting", forgetting, 0.0, 1.0, "(]")
    alpha, state = check_number("alpha", alpha), packing.blank(d)
    layout.start(state, d, forgetting, alpha, check_flag("fit_intercept", fit_intercept))
    return state


def _refuse_row(X: Table, y: Table, w: Array | None, names: Names, row: int) -> NoReturn:
    check_finite(X, "X", names)
    check_finite(y, "y")
    if w is not None:
        check_finite(w, "sample_weight", signed=False)
    raise ValueError(f"the squares of row {row} leave float64's range: {_RANGE}; rescale X or y")


class RecursiveLeastSquares(Model):
    """Least squares row by row: after row t, minimise Σ λ^(t−i) wᵢ (yᵢ − b₀ − xᵢ·b)² + λᵗ α‖b‖².

    A coefficient that the rows have never identified is 0, and one that they no longer identify
    keeps its value. Settings are read when a stream starts: at `fit`, or at its first row.

    Parameters
    ----------
    forgetting : float
        λ, in (0, 1]. The model remembers about 1 / (1 − λ) rows.
    half_life : float, optional
        In place of `forgetting`: the number of rows that halves a row's weight.
    alpha : float
        0 is an exact start. 1/p is the textbook start P = p·I, for the slopes.
    fit_intercept : bool
        If False, b₀ is 0.

    Attributes
    ----------
    coef_, intercept_, ready_, covariance_, state_
        Worked out when they are read.

    Examples
    --------
    >>> rls = RecursiveLeastSquares(forgetting=0.99)
    >>> [round(rls.update([x], 1 + 2 * x), 9) for x in (0, 1, 2)]
    [1.0, 2.0, 0.0]
    >>> round(rls.predict_one([10]), 9)
    21.0
    """

    _state: Floats | None
    """One state for a 1-D y, and otherwise (targets, length). Rows change it in place."""
    _single: Floats | None
    """The same array if it is one state, which spares the calls of a microsecond a check."""

    def __init__(
        self,
        forgetting: float = 1.0,
        *,
        half_life: float | None = None,
        alpha: float = 0.0,
        fit_intercept: bool = True,
    ) -> None:
        self.forgetting = forgetting
        self.half_life = half_life
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self._state = self._single = None
        self._lock = threading.RLock()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Start a new stream, and learn the rows in order.

        Parameters
        ----------
        X : array-like or table, (rows, features)
        y : array-like or table, (rows,) or (rows, targets)
        sample_weight : array-like, (rows,), optional
            Non-negative. A row of weight zero is left out, but still ages the others.
        """
        X, y, w, names = check_training(X, y, sample_weight)
        if w is not None and not w.any():
            refuse_values(X, y, w, names)
        if w is not None and 0.0 < w.max() < _LEAST_WEIGHT:
            raise ValueError(f"sample_weight is below {_LEAST_WEIGHT:g} for every row; rescale it")
        self._learn(X, y, w, names, restart=True)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn further rows in order: all of them, or none if one is refused."""
        self._learn(*check_training(X, y, sample_weight, least_rows=0))
        return self

    def filter(
        self, X: Any, y: Any, sample_weight: Any = None, *, return_coef: bool = False
    ) -> Trace:
        """Like `partial_fit`, but return each row's `prediction` and `error` from before it.

        With `return_coef`, the trace also has `coef` and `intercept` from after each row.
        """
        X, y, w, names = check_training(X, y, sample_weight, least_rows=0)
        record = self._learn(X, y, w, names, outputs=True, coef=return_coef)
        outputs, coef = (part[0] if y.ndim == 1 else part.swapaxes(0, 1) for part in record)
        after = (coef[..., 1:], coef[..., 0]) if return_coef else (None, None)
        return Trace(outputs[..., 0], outputs[..., 1], *after)

    def update(self, x: Any, y: Any, weight: float = 1.0) -> Any:
        """Learn one row, and return y minus the prediction made before learning it.

        Parameters
        ----------
        x : array, list or tuple, (features,)
        y : float, or (targets,)
        weight : float
        """
        state = self._single
        row = x if type(x) is ndarray and x.dtype is FLOAT64 and x.ndim == 1 else plain_row(x)
        if (
            state is not None
            and row is not None
            and (type(y) is float or isinstance(y, _REALS))
            and (type(weight) is float or isinstance(weight, _REALS))
        ):
            try:
                error = update_row()(state, row, y, weight)
                if error == error:
                    return error
            except TypeError:
                pass  # An integer too large for a float: the checks below say so.
        X, names = check_row(x)
        targets = np.asarray(as_numbers(y, "y")[0])[None]
        check_finite(X, "x", names)
        weight = float(weight) if isinstance(weight, bool | np.bool_) else weight
        checked = check_training(X, targets, check_number("weight", weight))[:3]
        errors = self._learn(*checked, names, outputs=True).outputs[:, 0, 1]
        return float(errors[0]) if targets.ndim == 1 else errors

    def predict(self, X: Any) -> Floats:
        """Return ``X @ coef_.T + intercept_``, for an X of (rows, features)."""
        state = self._state
        if state is not None and type(X) is np.ndarray and X.dtype is FLOAT64 and X.ndim == 2:
            # One row is quicker to predict than the coefficients are to solve for.
            one = predict_row()(state, X[0]) if len(X) == state.ndim == 1 else math.nan
            if math.isfinite(one):
                return np.array([one])
        return super().predict(X)

    def predict_one(self, x: Any) -> Any:
        """Return the prediction for one row, (features,). Before any row is learnt, it is 0."""
        state = self._single
        row = x if type(x) is ndarray and x.dtype is FLOAT64 and x.ndim == 1 else plain_row(x)
        if state is not None and row is not None:
            prediction = predict_row()(state, row)
            if math.isfinite(prediction):
                return prediction
        X, names = check_row(x)
        check_finite(X, "x", names)
        if (state := self._state) is None:
            return 0.0
        self._check_columns(X.shape[1], names)
        found = [predict_row()(one, X[0].astype(FLOAT64)) for one in self._snapshot()]
        return found[0] if state.ndim == 1 else np.array(found)

    @property
    def state_(self) -> Floats:
        """The model's own array, on which `fastreg.embed` works: one row a target, if several."""
        self._check_fitted()
        assert self._state is not None
        return self._state

    @classmethod
    def from_state(cls, state: Any) -> Self:
        """Return a model that carries on from a copy of a `state_`, or of an embedded state."""
        given = np.array(as_numbers(state, "state")[0], FLOAT64)
        states = np.atleast_2d(given)
        if given.ndim not in (1, 2) or not given.size or not all(map(layout.features_of, states)):
            raise ValueError(f"state is not the state of a stream: it has shape {given.shape}")
        parts = [packing.unpack(one) for one in states]
        if not all(map(packing.is_sound, parts)) or np.ptp(states[:, layout.FEATURES]):
            raise ValueError("state is damaged: it holds values that no stream can reach")
        head = parts[0].head.tolist()
        model = cls(
            head[layout.FORGETTING],
            alpha=head[layout.ALPHA],
            fit_intercept=bool(head[layout.INTERCEPT]),
        )
        model._adopt([packing.pack(part) for part in parts], given.ndim == 1)
        return model

    @property
    def coef_(self) -> Floats:  # type: ignore[override]
        """The slopes, (features,) or (targets, features)."""
        return self._solve()[..., 1:]

    @property
    def intercept_(self) -> Any:
        """The intercept, a float or (targets,)."""
        return self._solve()[..., 0][()]

    @property
    def ready_(self) -> bool:
        """Whether every coefficient has been identified, by the rows or by `alpha`."""
        return self._state is not None and bool(layout.identified(np.atleast_2d(self._state)[0]))

    @property
    def covariance_(self) -> Floats:
        """The textbook P, without σ². The intercept, if there is one, is first."""
        return packing.covariance(self._snapshot()[0])

    @property
    def _totals(self) -> tuple[int, float] | None:
        """The number of rows seen and their weight, unless forgetting has discounted it."""
        head = np.atleast_2d(self.state_)[0]
        totals = int(head[layout.ROWS]), float(head[layout.WEIGHT])
        return totals if head[layout.FORGETTING] == 1.0 else None

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            state = None if self._state is None else np.reshape(self._snapshot(), self._state.shape)
            return {**vars(self), "_state": state, "_single": None, "_lock": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _lock=threading.RLock())
        if self._state is not None:  # The array may have come back read-only, or unaligned.
            self._adopt(list(np.atleast_2d(self._state)), self._state.ndim == 1)

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        """Keep other threads off the state. Finding it busy, a single row waits for the lock."""
        with self._lock:
            flag = np.zeros(1) if self._single is None else self._single[layout.BUSY :]
            before = flag[0]
            try:
                flag[0] = 1.0
                yield
            finally:
                flag[0] = before

    def _snapshot(self) -> list[Floats]:
        """Return a copy of each target's state."""
        with self._exclusive():
            return [packing.duplicate(state) for state in np.atleast_2d(self.state_)]

    def _forgetting(self) -> float:
        forgetting = check_number("forgetting", self.forgetting, 0.0, 1.0, "(]")
        if self.half_life is None:
            return forgetting
        if forgetting != 1.0:
            raise ValueError("give forgetting or half_life, not both")
        return 0.5 ** (1.0 / check_number("half_life", self.half_life, 1e-3, math.inf, "[]"))

    def _solve(self) -> Floats:
        with self._lock:
            states = self.state_
            coef = np.empty((*states.shape[:-1], 1 + self.n_features_in_))
            if states.ndim == 1:
                layout.solve(states, coef)
            else:
                for state, row in zip(states, coef, strict=True):
                    layout.solve(state, row)
        return coef

    def _adopt(self, states: list[Floats], one_target: bool) -> None:
        shape = states[0].shape if one_target else (len(states), len(states[0]))
        state = new_scratch(math.prod(shape))[: math.prod(shape)].reshape(shape)
        state[...] = states[0] if one_target else states
        self.n_features_in_, self._state = int(states[0][layout.FEATURES]), state
        self._single = state if one_target and _HAS_GIL else None

    def _starting_states(self, X: Table, y: Table, names: Names, restart: bool) -> list[Floats]:
        """Return a state for each target, to work on apart, so that a failure changes nothing."""
        d, t = X.shape[1], math.prod(y.shape[1:])
        if restart or self._state is None:
            check_memory(2 * t * layout.state_space(min(d, layout.MOST_FEATURES)))
            settings = self._forgetting(), self.alpha, self.fit_intercept
            return [new_state(d, *settings) for _ in range(t)]
        self._check_columns(d, names)
        check_same_places(self._targets, target_names(y))
        states = self._snapshot()
        if t != len(states):
            raise ValueError(f"y has {t} target(s), but the stream has {len(states)}")
        return states

    def _learn(
        self,
        X: Table,
        y: Table,
        w: Array | None,
        names: Names,
        *,
        restart: bool = False,
        outputs: bool = False,
        coef: bool = False,
    ) -> Record:
        """Learn checked rows. Each array of the record has the targets as its first axis."""
        (n, d), rows = X.shape, rows_of(X, y, w)
        shapes = (rows.y.d, n if outputs else 0, 2), (rows.y.d, n if coef else 0, 1 + d)
        check_memory(sum(map(math.prod, shapes)))
        record = Record(*map(np.empty, shapes))
        with self._exclusive():
            states = self._starting_states(X, y, names, restart)
            if n == 0:
                return record
            if (learnt := run_targets(states, rows, record)) < n:
                _refuse_row(X, y, w, names, learnt)
            if restart or self._state is None:
                self._names = None if names is None else list(names)
                self._targets = target_names(y)
                self._adopt(states, y.ndim == 1)
            else:
                for state, learnt_state in zip(np.atleast_2d(self._state), states, strict=True):
                    learnt_state[layout.BUSY] = state[layout.BUSY]
                    state[:] = learnt_state
        return record
