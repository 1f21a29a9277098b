"""Cross-products as V M Vᵀ, where V is orthogonal and M + αI is cheap to solve with for any α.

A tridiagonal M takes half as long to find as a diagonal one, but a little longer to use. Where the
products are too badly conditioned, M is BᵀB, for the bidiagonal form B of their factor.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastreg._cross_validation import CoarseProducts
from fastreg_kernels.scratch import NO_SCRATCH, Floats
from fastreg_kernels.validation import tridiagonal

LEAST_TRIDIAGONAL = 24
"""Smaller matrices are diagonalised in the time of the further calls."""
SVD_ROUNDING = 1e-14
"""A singular value below this share of the largest is lost in the rounding of that."""
MOST_GROWTH = 1e5
"""Rounding that grows by no more than this, as it does by a condition number, leaves ten digits."""

# LAPACK's blocked routines want this much workspace for each column.
_WORKSPACE = 64
_BY_INDEX = 2


class Middle(NamedTuple):
    """M, or if `squared` its bidiagonal factor B, by the diagonal and any values `beside` that."""

    diagonal: Floats
    beside: Floats
    values: Floats
    """M's eigenvalues, or at least the smallest and the largest."""
    squared: bool = False
    cut: frozenset[int] = frozenset()
    """The columns that vary, but are left out. A greater penalty may give them a slope."""

    @classmethod
    def of_values(cls, values: Floats, cut: frozenset[int] = frozenset()) -> Middle:
        return cls(values, NO_SCRATCH, values, cut=cut)


class Shifted:
    """M + αI = L D Lᵀ, with a column for each of c penalties; see `validation.tridiagonal`."""

    def __init__(self, middle: Middle, penalties: Floats) -> None:
        self._middle, self._is_diagonal = middle, not len(middle.beside)
        if self._is_diagonal:
            self.pivots = middle.diagonal[:, None] + penalties
            self.multipliers = self.pivots[:0]
        else:
            factor = tridiagonal.factor_square if middle.squared else tridiagonal.factor
            factors = np.zeros((3, len(middle.diagonal), len(penalties)))
            factor(middle.diagonal, middle.beside, penalties, factors)
            self.pivots, self.multipliers, self._shares = factors

    @cached_property
    def inverses(self) -> Floats:
        """D⁻¹, with 0 for a direction that X does not have."""
        present = not self._is_diagonal or self._middle.diagonal[:, None] > 0.0
        return np.divide(1.0, self.pivots, out=np.zeros_like(self.pivots), where=present)

    def solve(self, weights: Floats, targets: Floats, of_factor: bool = False) -> Floats:
        """Return L⁻ᵀ weights L⁻¹ targets, as (t, m, c). Those `of_factor` stand for Bᵀ targets."""
        if self._is_diagonal:
            return targets.T[:, :, None] * weights
        sides = targets.T[:, :, None].repeat(weights.shape[1], axis=2)
        if of_factor:
            tridiagonal.forward_square(self._middle[:2], self.multipliers, self._shares, sides)
        else:
            tridiagonal.forward(self.multipliers, sides)
        tridiagonal.backward(self.multipliers, weights, sides)
        return sides

    def quadratic_forms(self, weights: Floats, U: Floats) -> Floats:
        """Return uᵀ L⁻ᵀ weights L⁻¹ u for each row u of U, as (rows, c)."""
        if self._is_diagonal:
            return (U * U) @ weights
        out, columns = np.empty((weights.shape[1], len(U))), np.ascontiguousarray(U.T)
        tridiagonal.quadratic_forms(self.multipliers, weights, columns, len(U), out)
        return out.T


def drowns(penalty: float, rounding: float) -> bool:
    """Tell whether a penalty keeps a singular value that is only rounding out of the fit."""
    return MOST_GROWTH * rounding < math.sqrt(penalty)


def _check_condition(values: Floats, penalty: float, floor: float) -> None:
    if not max(values[-1] / MOST_GROWTH, floor * floor) < values[0] + penalty:
        raise CoarseProducts


def _eigenvalues(diagonal: Floats, beside: Floats, *places: int) -> Floats:
    """Return those of a symmetric tridiagonal matrix at these places in rising order, from 1."""
    from scipy.linalg import lapack

    found = (lapack.dstebz(diagonal, beside, _BY_INDEX, 0, 0, k, k, 0, "E") for k in places)
    return np.array([np.nan if failed else each[0] for _, each, *_, failed in found])


def _orthogonal(reflectors: Floats, tau: Floats) -> Floats:
    """Multiply out the reflections that lie below a square's subdiagonal."""
    from scipy.linalg import lapack

    V = np.eye(m := len(reflectors), order="F")
    V[1:, 1:] = lapack.dorgqr(reflectors[1:, :-1], tau[: m - 1], lwork=_WORKSPACE * m)[0]
    return V


def reduce_products(
    upper: Floats, penalty: float, floor: float, diagonal: bool = False
) -> tuple[Middle, Floats]:
    """Return M and V, if with that penalty the products are sound and above the data's `floor`.

    M may have to be `diagonal`.
    """
    from scipy.linalg import lapack

    if diagonal or (m := len(upper)) < LEAST_TRIDIAGONAL:
        values, V = np.linalg.eigh(upper, UPLO="U")
        _check_condition(values, penalty, floor)
        return Middle.of_values(np.maximum(values, 0.0)), V
    reflectors, middle, beside, tau, _ = lapack.dsytrd(upper.T, lower=1, lwork=_WORKSPACE * m)
    _check_condition(values := _eigenvalues(middle, beside, 1, m), penalty, floor)
    return Middle(middle, beside, values), _orthogonal(reflectors, tau)


class Bidiagonal(NamedTuple):
    """R = U B Vᵀ, where U is left as LAPACK's reflections."""

    middle: Middle
    V: Floats
    reflections: tuple[Floats, Floats]

    def turn(self, targets: Floats) -> Floats:
        """Return Uᵀ targets."""
        from scipy.linalg import lapack

        return lapack.dormqr("L", "T", *self.reflections, targets, _WORKSPACE * targets.shape[1])[0]


def reduce_factor(R: Floats, penalty: float, floor: float, graded: bool) -> Bidiagonal | None:
    """Return the bidiagonal form of a triangular R, or None if only its SVD will do.

    That tells which directions are below the `floor` of the data's rounding. It also keeps more
    digits if the data's columns are `graded`, which matters where the condition is large.
    """

    def is_bearable(least: float, most: float) -> bool:
        rounding = max(floor, SVD_ROUNDING * most)
        unaffected = least > rounding or drowns(penalty, rounding)
        ten_digits = most < MOST_GROWTH * math.sqrt(least * least + penalty)
        return unaffected and (ten_digits or not graded)

    m, sizes = len(R), np.abs(R.diagonal())
    if not is_bearable(sizes.min(), sizes.max()):  # The singular values lie at least as far apart.
        return None
    reflectors, parts = np.array(R.T, order="C"), np.zeros((4, m))
    tridiagonal.bidiagonalise(reflectors, parts, np.empty(2 * _WORKSPACE * m))
    # With B's entries in turn beside a zero diagonal, the eigenvalues are ± its singular values.
    least, most = _eigenvalues(np.zeros(2 * m), parts[:2].T.ravel()[:-1], m + 1, 2 * m)
    if not is_bearable(least, most):
        return None
    middle = Middle(parts[0], parts[1, :-1], np.square([least, most]), squared=True)
    return Bidiagonal(middle, _orthogonal(reflectors, parts[3]), (reflectors.T, parts[2]))
