"""Cross-products as V M Vᵀ, where V is orthogonal and M + αI is cheap to solve with for any α.

A tridiagonal M takes half as long to find as the eigenvalues, but a little longer to use.
"""

from typing import NamedTuple

import numpy as np

from fastreg._cross_validation import CoarseProducts
from fastreg_kernels.scratch import NO_SCRATCH, Floats
from fastreg_kernels.validation import tridiagonal

# Eigenvalues of cross-products are off by the rounding of the largest. This leaves ten digits.
_MOST_CONDITION = 1e5
# Smaller matrices are diagonalised in the time of the further calls.
_LEAST_TRIDIAGONAL = 24
# LAPACK's blocked routines want this much workspace for each column.
_WORKSPACE = 64
_BY_INDEX = 2


class Shifted(NamedTuple):
    """M + αI = L D Lᵀ, with a column for each penalty; see `validation.tridiagonal`."""

    pivots: Floats
    multipliers: Floats
    """Without rows if M is diagonal."""

    def solve(self, weights: Floats, targets: Floats) -> Floats:
        """Return L⁻ᵀ weights L⁻¹ targets, as (t, m, c)."""
        if not len(self.multipliers):
            return targets.T[:, :, None] * weights
        sides = targets.T[:, :, None].repeat(weights.shape[1], axis=2)
        tridiagonal.solve(self.multipliers, weights, sides)
        return sides

    def quadratic_forms(self, weights: Floats, U: Floats) -> Floats:
        """Return uᵀ L⁻ᵀ weights L⁻¹ u for each row u of U, as (rows, c)."""
        if not len(self.multipliers):
            return (U * U) @ weights
        out = np.empty((weights.shape[1], len(U)))
        tridiagonal.quadratic_forms(
            self.multipliers, weights, np.ascontiguousarray(U.T), len(U), out
        )
        return out.T


class Middle(NamedTuple):
    """M, by its diagonal and any values `beside` that."""

    diagonal: Floats
    beside: Floats
    values: Floats
    """Its eigenvalues, or at least the smallest and the largest."""

    @classmethod
    def of_values(cls, values: Floats) -> Middle:
        return cls(values, NO_SCRATCH, values)

    def shifted(self, penalties: Floats) -> Shifted:
        pivots = self.diagonal[:, None] + penalties
        multipliers = np.zeros(pivots.shape if len(self.beside) else (0, len(penalties)))
        if len(self.beside):
            tridiagonal.factor(self.beside, pivots, multipliers)
        return Shifted(pivots, multipliers)

    def inverses(self, shifted: Shifted) -> Floats:
        """Return D⁻¹, with 0 for a direction that X does not have."""
        pivots, present = shifted.pivots, len(self.beside) > 0 or self.diagonal[:, None] > 0.0
        return np.divide(1.0, pivots, out=np.zeros_like(pivots), where=present)

    def solve(self, penalties: Floats, targets: Floats) -> Floats:
        """Return (M + αI)⁻¹ targets, as (t, m, c)."""
        shifted = self.shifted(penalties)
        return shifted.solve(self.inverses(shifted), targets)


def _check_condition(values: Floats, penalty: float) -> None:
    if not values[-1] < _MOST_CONDITION * (values[0] + penalty):
        raise CoarseProducts


def reduce_products(upper: Floats, penalty: float, diagonal: bool = False) -> tuple[Middle, Floats]:
    """Return M and V, if the products are sound with that penalty. M may have to be `diagonal`."""
    from scipy.linalg import lapack

    if diagonal or (m := len(upper)) < _LEAST_TRIDIAGONAL:
        values, V = np.linalg.eigh(upper, UPLO="U")
        _check_condition(values, penalty)
        return Middle.of_values(np.maximum(values, 0.0)), V
    room = _WORKSPACE * m
    reflectors, middle, beside, tau, _ = lapack.dsytrd(upper.T, lower=1, lwork=room)
    found = (lapack.dstebz(middle, beside, _BY_INDEX, 0, 0, k, k, 0, "E") for k in (1, m))
    values = np.array([np.nan if failed else each[0] for _, each, *_, failed in found])
    _check_condition(values, penalty)
    V = np.eye(m, order="F")
    V[1:, 1:] = lapack.dorgqr(reflectors[1:, :-1], tau, lwork=room)[0]
    return Middle(middle, beside, values), V
