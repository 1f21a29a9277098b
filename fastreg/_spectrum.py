"""One decomposition of the centred, weighted X, which gives ridge fits for any penalty.

X is taken in the user's units over the norm of its longest column, `size`, so that its squares are
in range. y stays in working units. LAPACK runs on one thread, under the caller's limit.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg._reduction import (
    LEAST_TRIDIAGONAL,
    SVD_ROUNDING,
    Bidiagonal,
    Middle,
    Shifted,
    reduce_factor,
    reduce_products,
)
from fastreg_kernels.gram import ORIGIN, SCALE, WEIGHT_SCALE
from fastreg_kernels.least_squares.basis import basis_space, carve_basis
from fastreg_kernels.least_squares.rank import express, rank_space, reveal_rank, solve_on_basis
from fastreg_kernels.moments import (
    FACTOR,
    FORM,
    HEAD,
    OFFSET,
    ROUNDING,
    SQUARES,
    WEIGHT,
)
from fastreg_kernels.scratch import Floats, new_scratch

# The ordinary SVD's error is relative to the longest column; Jacobi's is relative to each one.
_MOST_GRADING = 1e3
_PIVOT_ROWS_AND_COLUMNS = 2


class Frame(NamedTuple):
    """The units of a decomposition."""

    moments: Floats
    units: Floats
    """(d,): the factors from working units; 0 for a constant column."""
    norms: Floats
    floors: Floats
    longest: float
    """The norm of the longest column, with the weights in working units."""

    @property
    def size(self) -> float:
        return self.longest / math.sqrt(self.moments[WEIGHT_SCALE])

    @property
    def is_graded(self) -> bool:
        return bool(np.min(self.norms, where=self.norms > 0.0, initial=1.0) * _MOST_GRADING < 1.0)

    def reduce(self, R: Floats, penalty: float) -> Bidiagonal | None:
        """Run `reduce_factor` on a factor in these units."""
        return reduce_factor(R, penalty, self.floors.max(), self.is_graded)

    def penalties(self, alphas: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return (np.sqrt(alphas) / self.size) ** 2

    def path(self, slopes: Floats) -> Floats:
        """Return coefficients, (c, t, 1 + d) in the user's units, from slopes of (c, t, d)."""
        d, moments = len(self.units), self.moments
        means, slopes = moments[ORIGIN] + moments[OFFSET], slopes * self.units
        path = np.empty((*slopes.shape[:2], 1 + d))
        path[..., 0], path[..., 1:] = means[d:] - slopes @ means[:d], slopes * moments[SCALE, :d]
        return path / moments[SCALE, d:, None]


def frame_of(moments: Floats, d: int) -> Frame:
    head = moments[:HEAD, :d]
    uncentred = head[SQUARES] + moments[WEIGHT] * (head[ORIGIN] + head[OFFSET]) ** 2
    norms, floors = np.sqrt(head[SQUARES]), head[ROUNDING] * np.sqrt(uncentred)
    # Columns that are each below their floor can together make a direction that is above it.
    varies = norms * math.sqrt(d) > floors
    longest = float(np.max(varies * norms / head[SCALE])) or 1.0
    units = varies / head[SCALE] / longest
    return Frame(moments, units, norms * units, floors * units, longest)


class Singular(NamedTuple):
    """A = V diag(s) Uᵀ, but for the rows that are `cut`; see `Middle`."""

    V: Floats
    s: Floats
    U: Floats
    cut: frozenset[int]


def _signal_axes(A: Floats, Y: Floats, frame: Frame, alpha: float) -> Floats:
    """Return orthonormal axes, (d, rank), for the slopes that ridge allows with that penalty.

    They span [I Tᵀ]ᵀ; see `least_squares.basis`. Each is made orthogonal only to those of longer
    columns, so X times them is still graded, and columns that no relation ties stay apart.
    """
    (d, m), t, moments = A.shape, len(Y), frame.moments
    units, working = frame.units[:, None], np.zeros((d + t, m))
    np.divide(A, units, out=working[:d], where=units > 0.0)
    working[d:] = Y
    B, order, scratch = np.empty((d, m)), np.empty(d, np.int64), new_scratch(rank_space(m, d, t))
    rank = reveal_rank(moments, working, B, order, scratch)
    basis, _ = carve_basis(order, rank, t, new_scratch(basis_space(m, d, t)))
    express(moments, alpha, working, B, basis, scratch)
    solve_on_basis(moments, alpha, working, basis, np.empty((t, 1 + d)), scratch)
    spanning = np.empty((d, rank))
    spanning[order] = np.r_[np.eye(rank), basis.T]
    spanning = spanning[:, np.argsort(-frame.norms[order[:rank]])]
    return spanning @ np.linalg.inv(np.linalg.cholesky(spanning.T @ spanning, upper=True))


def _svd(A: Floats, graded: bool) -> tuple[Floats, Floats, Floats]:
    """Return V, s, U with A = V diag(s) Uᵀ, by Jacobi's method if A's rows are `graded`."""
    from scipy.linalg import lapack, svd

    if not (graded and A.size):
        V, s, Ut = svd(A, full_matrices=False, check_finite=False)
        return V, np.where(s > SVD_ROUNDING * s[:1], s, 0.0), Ut.T
    # It does best when X's columns are its columns, but takes no matrix that is wide.
    turned = A.shape[0] <= A.shape[1]
    s, left, right, work, _, failed = lapack.dgejsv(
        A.T if turned else A, joba=_PIVOT_ROWS_AND_COLUMNS, jobr=0, jobp=0
    )
    if failed:
        raise np.linalg.LinAlgError("the singular value decomposition did not converge")
    V, U = (right, left) if turned else (left, right)
    return V, s * (work[0] / work[1]), U


def _completed(Q: Floats, count: int) -> Floats:
    """Add to Q's orthonormal columns until there are `count`."""
    whole = np.linalg.qr(np.pad(Q, ((0, 0), (0, count - Q.shape[1])))).Q
    whole[:, : Q.shape[1]] = Q
    return whole


def graded_svd(A: Floats, Y: Floats, frame: Frame, alpha: float) -> Singular:
    """Decompose A, which is Xᵀ or the like, (d, m ≤ d). Rounding has s = 0.

    A singular value above every column's floor is signal, and one below them all is rounding. In
    between, it may mix a long column's rounding with a short one's signal. The rank is then found
    in the units of each column's own floor, and only what that leaves is decomposed. The targets Y,
    (t, m) in working units, and the least `alpha` decide which loose relations are cut.
    """
    (V, s, U), floors, m = _svd(A, frame.is_graded), frame.floors, A.shape[1]
    signal = s > floors.max()
    if (signal | (s < np.min(floors, where=frame.norms > 0.0, initial=np.inf))).all():
        return Singular(V, s * signal, U, frozenset())
    axes = _signal_axes(A, Y, frame, alpha)
    V, s, U = _svd(axes.T @ A, frame.is_graded)
    cut = frozenset(np.flatnonzero((frame.norms > 0.0) & ~axes.any(axis=1)).tolist())
    return Singular(_completed(axes @ V, m), np.pad(s, (0, m - len(s))), _completed(U, m), cut)


class Primal(NamedTuple):
    """XᵀX = V M Vᵀ, and `targets` = VᵀXᵀy, or if M = BᵀB, what Bᵀ takes to that."""

    frame: Frame
    middle: Middle
    V: Floats
    targets: Floats

    def slopes_on_basis(self, shifted: Shifted) -> Floats:
        """Return (t, d, c): the slopes along each column of V."""
        return shifted.solve(shifted.inverses, self.targets, self.middle.squared)

    def path(self, alphas: Floats) -> Floats:
        slopes = self.slopes_on_basis(Shifted(self.middle, self.frame.penalties(alphas)))
        return self.frame.path((self.V @ slopes).transpose(2, 0, 1))


def primal(moments: Floats, least_alpha: float, diagonal: bool = False) -> Primal:
    """Decompose moments of either form. Products may raise `CoarseProducts`."""
    d = len(moments) - HEAD
    frame = frame_of(moments, d)
    upper, targets = moments[HEAD:, :d] * frame.units, moments[HEAD:, d:]
    penalty = float(frame.penalties(np.array(least_alpha)))
    if moments[FORM] != FACTOR:
        units = frame.units[:, None]
        middle, V = reduce_products(upper * units, penalty, frame.floors.max(), diagonal)
        return Primal(frame, middle, V, V.T @ (targets * units))
    worthwhile = not diagonal and d >= LEAST_TRIDIAGONAL
    if worthwhile and (found := frame.reduce(upper, penalty)):
        return Primal(frame, found.middle, found.V, found.turn(targets))
    V, s, U, cut = graded_svd(upper.T, targets.T, frame, least_alpha)
    return Primal(frame, Middle.of_values(s * s, cut), V, s[:, None] * (U.T @ targets))
