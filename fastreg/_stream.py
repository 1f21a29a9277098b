"""The owner of a stream's state: starting it, sharing it between threads, and changing it whole."""

import math
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from fastreg._inputs import (
    Array,
    Names,
    Table,
    check_finite,
    check_same_places,
    rows_of,
    target_names,
)
from fastreg._model import Model
from fastreg._settings import check_count, check_flag, check_number
from fastreg_kernels.rls import packing
from fastreg_kernels.rls import state as layout
from fastreg_kernels.rls.plan import LARGEST_VALUE
from fastreg_kernels.rls.relay import run_targets
from fastreg_kernels.rls.stream import Record
from fastreg_kernels.scratch import Floats, check_memory, new_scratch

# A single row is learnt under the GIL, which is all the lock that it needs, if there is one.
_HAS_GIL = sys._is_gil_enabled()
_RANGE = f"values must be below {LARGEST_VALUE:g}, and a column's first above {1 / LARGEST_VALUE:g}"

# A fork waits while learnt rows are stored, so its child has all of a call or none.
_storing = threading.RLock()
_forks = 0


def _after_fork() -> None:
    global _forks
    _forks += 1
    _storing.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_storing.acquire, after_in_parent=_storing.release, after_in_child=_after_fork
    )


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


class Stream(Model):
    """A model whose fit is a state of `fastreg_kernels.rls` for each target."""

    _state: Floats | None
    """One state for a 1-D y, and otherwise (targets, length). Rows change it in place."""
    _single: Floats | None
    """The same array if it is one state, which spares the calls of a microsecond a check."""

    def __init__(self) -> None:
        self._state = self._single = None
        self._lock, self._forks = threading.RLock(), _forks

    def _own_lock(self) -> threading.RLock:
        """Return the lock. After a fork, first free the stream from threads that are gone."""
        if self._forks != _forks:
            with _storing:
                if self._forks != _forks:
                    if self._single is not None:
                        self._single[layout.BUSY] = 0.0
                    self._lock, self._forks = threading.RLock(), _forks
        return self._lock

    def _fresh_state(self, d: int) -> Floats:
        """Return the state before any row, under the model's settings."""
        raise NotImplementedError

    @property
    def state_(self) -> Floats:
        """The model's own array, on which `fastreg.embed` works: one row a target, if several."""
        self._check_fitted()
        self._own_lock()
        assert self._state is not None
        return self._state

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __getstate__(self) -> dict[str, Any]:
        with self._own_lock():
            state = None if self._state is None else np.reshape(self._snapshot(), self._state.shape)
            return {**vars(self), "_state": state, "_single": None, "_lock": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _lock=threading.RLock(), _forks=_forks)
        if self._state is not None:  # The array may have come back read-only, or unaligned.
            self._adopt(list(np.atleast_2d(self._state)), self._state.ndim == 1)

    def _exclusively[T](self, action: Callable[[], T]) -> T:
        """Keep other threads off the state. Finding it busy, a single row waits for the lock.

        This is no context manager, since Ctrl-C within one's own code would leave the state busy.
        """
        with self._own_lock():
            flag = np.zeros(1) if self._single is None else self._single[layout.BUSY :]
            before = flag[0]
            try:
                flag[0] = 1.0
                return action()
            finally:
                flag[0] = before

    def _snapshot(self) -> list[Floats]:
        """Return a copy of each target's state."""
        return self._exclusively(lambda: list(map(packing.duplicate, np.atleast_2d(self.state_))))

    def _solve(self) -> Floats:
        with self._own_lock():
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
            check_memory(3 * t * layout.state_space(min(d, layout.MOST_FEATURES)))
            return [self._fresh_state(d) for _ in range(t)]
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

        def learn() -> None:
            states = self._starting_states(X, y, names, restart)
            if n == 0:
                return
            if (learnt := run_targets(states, rows, record)) < n:
                _refuse_row(X, y, w, names, learnt)
            with _storing:
                if restart or self._state is None:
                    self._names = None if names is None else list(names)
                    self._targets = target_names(y)
                    self._adopt(states, y.ndim == 1)
                else:
                    for state, learnt_state in zip(np.atleast_2d(self._state), states, strict=True):
                        learnt_state[layout.BUSY] = state[layout.BUSY]
                        state[:] = learnt_state

        self._exclusively(learn)
        return record
