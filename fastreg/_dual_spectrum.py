"""The decomposition of `_spectrum` for wide data, from the products of its rows."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastreg._cross_validation import CoarseProducts
from fastreg._inputs import rows_of
from fastreg._reduction import LEAST_TRIDIAGONAL, Middle, Shifted, reduce_products
from fastreg._spectrum import Frame, frame_of, graded_svd
from fastreg_kernels.crew import borrowed
from fastreg_kernels.gram import SCALE, sums_shape
from fastreg_kernels.least_squares.dual import Wide, multiply_rows, read_wide
from fastreg_kernels.matrix import Rows
from fastreg_kernels.measuring import measure
from fastreg_kernels.moments import HEAD, SQUARES, moments_shape
from fastreg_kernels.qr import factor_rows
from fastreg_kernels.scratch import NO_SCRATCH, Floats, padded


class Dual(NamedTuple):
    """XXᵀ = U M Uᵀ, and `targets` = Uᵀy. U spans all that is orthogonal to √w."""

    frame: Frame
    middle: Middle
    U: Floats
    targets: Floats
    factors: tuple[Floats, Floats]
    """Their product is XᵀU."""
    wide: Wide | None
    """What `solve_dual` needs, if it is at hand."""

    def path(self, alphas: Floats) -> Floats:
        shifted = Shifted(self.middle, self.frame.penalties(alphas))
        duals = shifted.solve(shifted.inverses, self.targets)
        return self.frame.path((self.factors[0] @ (self.factors[1] @ duals)).transpose(2, 0, 1))


class _Centring:
    """The reflection I − vvᵀ that takes √w to the last axis, where centred columns are then zero.

    That leaves m axes. Without an intercept it leaves them all, as they are.
    """

    def __init__(self, roots: Floats, intercept: bool) -> None:
        v = roots / np.linalg.norm(roots)
        v[-1] += 1.0
        self._v, self.m = v * (intercept / math.sqrt(v[-1])), len(roots) - intercept

    def shorten(self, A: Floats) -> Floats:
        """Return A's rows of n values on the m axes."""
        change = np.outer(A @ self._v, self._v[: self.m])
        return np.subtract(A[:, : self.m], change, out=change)

    def restore(self, U: Floats) -> Floats:
        """Return U's columns of m values on the n rows."""
        whole = np.outer(self._v, -self._v[: self.m] @ U)
        whole[: self.m] += U
        return whole


def centred_columns(rows: Rows, moments: Floats) -> tuple[Floats, Floats]:
    """Return the A of `read_wide`, and the roots of the weights."""
    n = rows.X.n
    roots, A = np.empty(padded(n)), np.empty((moments.shape[1], padded(n)))
    with borrowed():
        read_wide(rows, moments, roots, A)
    return A, roots[:n]


def _multiply(rows: Rows, frame: Frame) -> tuple[Wide, float, bool]:
    """Return the rows' products, their factor to the frame's units, and whether they are plain.

    Columns that share one unit stay plain, so that the final fit can use their products.
    """
    (n, d), moments = rows.X[:2], frame.moments
    A, roots = centred_columns(rows, moments)
    unit = float(frame.units.max())
    plain = bool(((frame.units == unit) | (moments[SQUARES, :d] == 0.0)).all())
    if not plain:
        A[:d] *= frame.units[:, None]
    multiply_rows(A[:d], n, K := np.empty(sums_shape(n, n)), NO_SCRATCH)
    return Wide(A, roots, K), unit if plain else 1.0, plain


def _factor_of(A: Floats) -> Floats:
    """Return the R of a tall A = QR."""
    (n, d), rows = A.shape, rows_of(A, A[:, 0], None)
    moments = np.empty(moments_shape(n, d, 1))
    measure(rows, False, 0.0, moments, NO_SCRATCH)
    factor_rows(rows, moments, NO_SCRATCH)
    return moments[HEAD:, :d] / moments[SCALE, :d]


def _reduce(
    wide: Wide, unit: float, frame: Frame, centring: _Centring, least_alpha: float, slopes: bool
) -> tuple[Middle, Floats, tuple[Floats, Floats] | None]:
    """Return M and U on the m axes, by the quickest route, and any better factors of XᵀU."""
    n, penalty = len(wide.roots), float(frame.penalties(np.array(least_alpha)))
    upper = wide.K[:n, :n] * unit * unit
    products = np.where(np.tri(n, dtype=bool), upper.T, upper)
    with suppress(CoarseProducts):
        centred = centring.shorten(centring.shorten(products).T)
        return *reduce_products(centred, penalty, frame.floors.max()), None
    A = centring.shorten(wide.A[: len(frame.units), :n])
    worthwhile = centring.m >= LEAST_TRIDIAGONAL and not slopes
    if worthwhile and (found := frame.reduce(_factor_of(A) * unit, penalty)):
        return found.middle, found.V, None
    Y = centring.shorten(wide.A[len(A) :, :n])
    V, s, U, cut = graded_svd(A * unit, Y, frame, least_alpha)
    return Middle.of_values(s * s, cut), U, (V, np.diag(s))


def dual(rows: Rows, moments: Floats, intercept: bool, least_alpha: float, slopes: bool) -> Dual:
    """Decompose n measured rows of positive weight, where 1 ≤ n − intercept ≤ d.

    Without `slopes`, the result's `path` may have only the accuracy of the normal equations.
    """
    n, d = rows.X[:2]
    wide, unit, plain = _multiply(rows, frame := frame_of(moments, d))
    centring = _Centring(wide.roots, intercept)
    middle, U, factors = _reduce(wide, unit, frame, centring, least_alpha, slopes)
    U = centring.restore(U)
    factors = factors or (wide.A[:d, :n], U * unit)
    return Dual(frame, middle, U, U.T @ wide.A[d:, :n].T, factors, wide if plain else None)
