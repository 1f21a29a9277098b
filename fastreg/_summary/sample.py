"""The rows that a summary describes, with a model's residuals on them."""

from functools import cached_property
from typing import Any

import numpy as np

from fastreg._differences import Weighting
from fastreg._inputs import (
    FLOAT64,
    Array,
    Names,
    Table,
    check_finite,
    count_weighted,
    refuse_values,
)
from fastreg._model import Model
from fastreg_kernels.inference import row_norms_entry
from fastreg_kernels.moments import FLOAT64_ROUNDING
from fastreg_kernels.residuals import find_residuals
from fastreg_kernels.scratch import Floats

# A few roundings of a number, as a share of it.
_STORING = 2e-15


def coefficients(model: Model) -> Floats:
    """Return a copy of a model's coefficients as (targets, 1 + d), with the intercept first."""
    slopes = model.coef_
    if slopes.ndim == 2:
        return np.column_stack([model.intercept_, slopes]).astype(FLOAT64, order="C")
    coef = np.empty(1 + len(slopes))
    coef[0], coef[1:] = model.intercept_, slopes
    return coef[None]


def norms(rows: Floats, factor: float = 1.0) -> Floats:
    """Return the norm of each row times a factor, even where its squares leave float64's range."""
    out = np.empty(len(rows))
    row_norms_entry()(np.ascontiguousarray(rows, FLOAT64), factor, out)
    return out


class Sample:
    """Checked rows. X is the caller's; y, (targets, rows), and the weights are copies."""

    def __init__(self, X: Table, y: Table, w: Array | None, names: Names, coef: Floats) -> None:
        self.X, self.coef, self._names = X, coef, names
        self.y = np.array(y, np.float64).reshape(len(y), -1).T
        if len(self.y) != len(coef):
            raise ValueError(f"y has {len(self.y)} targets, but the model has {len(coef)}")
        self.weights: Floats | None = None
        self.n = X.shape[0]
        """The count of rows of positive weight."""
        self.kept: Any = slice(None)
        """An index of those rows."""
        if w is not None:
            self.weights = w.astype(np.float64)
            check_finite(w, "sample_weight", signed=False)
            self.n = count_weighted(w)
            if self.n == 0:
                refuse_values(X, y, w, names)
            if self.n < len(w):
                self.kept = np.flatnonzero(w)
        self.residuals = self.residuals_of(self.y, coef)
        self.errors = self.weigh(self.residuals)

    def residuals_of(self, y: Floats, coef: Floats) -> Floats:
        """Return y − [1 X] coef, rounded once, as (targets, rows)."""
        r = np.empty(y.shape)
        if not find_residuals(self.X, y.T, coef, r):
            refuse_values(self.X, y.T, None, self._names)
        return r

    def weigh(self, values: Floats) -> Floats:
        """Return √w · values on the rows of positive weight."""
        return values if self.weights is None else values[:, self.kept] * self.roots

    def on_all_rows(self, values: Floats) -> Floats:
        """Return values of the rows of positive weight, with zeros for the others."""
        spread = np.zeros((*values.shape[:-1], self.X.shape[0]))
        spread[..., self.kept] = values
        return spread

    @cached_property
    def weighting(self) -> Weighting:
        return Weighting(self.X.shape[0], self.weights)

    def check_unchanged(self) -> None:
        if not np.array_equal(self.residuals_of(self.y, self.coef), self.residuals):
            raise ValueError("X has changed since the summary was made; call summary again")

    @cached_property
    def roots(self) -> Floats:
        return np.ones(self.n) if self.weights is None else np.sqrt(self.weights[self.kept])

    @property
    def root_weight(self) -> float:
        """The root of the sum of the weights."""
        return self.n**0.5 if self.weights is None else norms(self.roots[None])[0]

    @cached_property
    def rounding(self) -> Floats:
        """For each target, the norm of `errors` that rounding may explain.

        A solver's share is of what it sees: y less its level, if there is an intercept. The level,
        and terms x b that cancel, only have to be stored.
        """
        rows, sizes = self.weighting, np.abs(self.coef)
        levels = rows.heaviest_row(self.y.T) * (sizes[:, 0] > 0.0)
        seen, columns = (
            np.sqrt(means.square) * means.unit
            for means in (rows.about(self.y.T, levels), rows.about(self.X))
        )
        stored = np.abs(levels) + sizes[:, 0] + sizes[:, 1:] @ columns
        return (FLOAT64_ROUNDING * seen + _STORING * stored) * self.root_weight
