"""Recursive least squares."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray

from fastreg._inputs import (
    FLOAT64,
    as_numbers,
    check_finite,
    check_training,
    refuse_values,
)
from fastreg._one_row import check_row, plain_row
from fastreg._settings import check_number
from fastreg._stream import Stream, new_state
from fastreg_kernels.rls import packing
from fastreg_kernels.rls import state as layout
from fastreg_kernels.rls.stream import (
    predict_row,
    update_row,
)
from fastreg_kernels.scratch import Floats
from fastreg_kernels.threads import one_blas_thread

# With less, the weighted squares of the smallest values allowed would count as nothing.
_LEAST_WEIGHT = 1e-30
_REALS = (float, int, np.floating, np.integer)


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


class RecursiveLeastSquares(Stream):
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
        super().__init__()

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
        state = self._snapshot()[0]
        with one_blas_thread():
            return packing.covariance(state)

    @property
    def _totals(self) -> tuple[int, float] | None:
        """The number of rows seen and their weight, unless forgetting has discounted it."""
        head = np.atleast_2d(self.state_)[0]
        totals = int(head[layout.ROWS]), float(head[layout.WEIGHT])
        return totals if head[layout.FORGETTING] == 1.0 else None

    def _forgetting(self) -> float:
        forgetting = check_number("forgetting", self.forgetting, 0.0, 1.0, "(]")
        if self.half_life is None:
            return forgetting
        if forgetting != 1.0:
            raise ValueError("give forgetting or half_life, not both")
        return 0.5 ** (1.0 / check_number("half_life", self.half_life, 1e-3, math.inf, "[]"))

    def _fresh_state(self, d: int) -> Floats:
        return new_state(d, self._forgetting(), self.alpha, self.fit_intercept)
