"""Ridge's leave-one-out errors for every penalty, from one decomposition of all the rows."""

import math
from typing import Any

import numpy as np

from fastreg._cross_validation import Validation
from fastreg._dual_spectrum import Dual, centred_columns
from fastreg._reduction import MOST_GROWTH, SVD_ROUNDING, Shifted, drowns
from fastreg._spectrum import Primal
from fastreg_kernels.crew import borrowed
from fastreg_kernels.gram import ORIGIN, SCALE
from fastreg_kernels.matrix import Rows, matrix
from fastreg_kernels.moments import HEAD, OFFSET, WEIGHT
from fastreg_kernels.passes import pass_parts
from fastreg_kernels.scratch import Floats, carve, new_scratch, padded
from fastreg_kernels.threads import LONGEST_PART_NS
from fastreg_kernels.validation.leave_one_out import (
    Smoothers,
    leave_one_out_space,
    leave_one_out_squares,
)

# In the dual, a row's 1 − h is summed from entries of U. Below this share of the largest
# possible, their rounding tells, and the row is refitted.
_LEAST_DUAL_FREEDOM = 1e-8
# Condensing pays from this many targets, and this many more for each feature.
_FEWEST_TARGETS, _TARGETS_A_FEATURE = 8, 1.5
_BLOCK_VALUES = 1 << 17


def condense(validation: Validation, rows: Rows, spectrum: Primal) -> tuple[Rows, Primal]:
    """Replace many targets with d + 1 that have the same squared errors in each row.

    Every fit lies in the span Q of the d rows of XᵀY. So a row of the centred Y counts only by its
    d coordinates in Q, and by its distance from Q, which no slope explains.
    """
    d, moments, order = rows.X.d, spectrum.frame.moments, validation.folds.order
    if rows.y.d < _FEWEST_TARGETS + _TARGETS_A_FEATURE * d:
        return rows, spectrum
    origins, offsets = moments[[ORIGIN, OFFSET], d:] / moments[SCALE, d:]
    Q, R = np.linalg.qr((spectrum.targets / moments[SCALE, d:]).T)
    Y, fewer = np.asarray(validation.data[1]), np.empty((len(order), d + 1))
    step = 1 + _BLOCK_VALUES // rows.y.d
    for part in (slice(start, start + step) for start in range(0, len(order), step)):
        block, out = Y[order[part]] * np.float64(validation.unit), fewer[part]
        block -= origins
        block -= offsets
        out[:, :d] = block @ Q
        block -= out[:, :d] @ Q.T
        out[:, d] = np.sqrt(np.vecdot(block, block))
    head = np.c_[moments[:HEAD, :d], np.zeros((HEAD, d + 1))]
    head[SCALE, d:], head[WEIGHT] = 1.0, moments[WEIGHT]
    frame, targets = spectrum.frame._replace(moments=head), np.c_[R.T, np.zeros(d)]
    return rows._replace(y=matrix(fewer)), spectrum._replace(frame=frame, targets=targets)


def primal_squares(
    rows: Rows, spectrum: Primal, intercept: bool, alphas: Floats
) -> tuple[Floats, Any]:
    """Return the leave-one-out sums of squares, and a mask of the rows that they leave out."""
    (frame, middle, V, _), (n, d), t, c = spectrum, rows.X[:2], rows.y.d, len(alphas)
    basis, tables = np.zeros((d, padded(d))), np.zeros((1 + t, d, padded(c)))
    basis[:, :d] = V * frame.units[:, None]
    shifted = Shifted(middle, frame.penalties(alphas))
    tables[0, :, :c], tables[1:, :, :c] = shifted.inverses, spectrum.slopes_on_basis(shifted)
    share, least = intercept / frame.moments[WEIGHT], int(np.argmin(alphas))
    smoothers = Smoothers(
        frame.moments, basis, shifted.multipliers, tables[0], tables[1:], share, least
    )
    nanoseconds = 0.02 * d * (d + c * (1 + t)) + c
    count = pass_parts(n, nanoseconds, c)
    squares, doubtful = np.empty((count, c)), np.zeros(n)
    with borrowed() as threads:
        shape = min(threads, count), leave_one_out_space(d, t, c)
        scratches, _ = carve(new_scratch(math.prod(shape)), shape)
        step = threads * max(1, int(count * LONGEST_PART_NS / (n * nanoseconds)))
        for first in range(0, count, step):
            parts = first, min(first + step, count)
            leave_one_out_squares(rows, smoothers, parts, squares, doubtful, scratches)
    return squares.sum(axis=0), doubtful > 0.0


def _left_out_squares(K: Floats, errors: Floats) -> Floats:
    """Return Σ ((K⁻¹e)ᵢ / K⁻¹ᵢᵢ)² for each K and its rows e, or NaN where that loses digits."""
    norms = np.sqrt(np.linalg.diagonal(K))[:, None]
    try:
        inverse = np.linalg.inv(K / norms / norms.mT)
    except np.linalg.LinAlgError:
        return np.full(len(K), np.nan)
    inflation = np.linalg.diagonal(inverse)[:, None]
    shares = inverse / norms.mT * (norms / inflation)
    size = np.linalg.matrix_norm(errors @ shares)
    growth = abs(inflation).sum(axis=(1, 2)) * np.linalg.matrix_norm(abs(errors) @ abs(shares))
    return np.where(growth <= MOST_GROWTH * size, size * size, np.nan)


def leveraged_squares(rows: Rows, others: Primal, intercept: bool, alphas: Floats) -> Floats | None:
    """Return the leave-one-out sums of rows whose leverage is near 1, or None if they need refits.

    `others` is the diagonal form of all other rows. Its fit leaves these the errors e, with the
    covariance K = I + [1 X] (its XᵀX + αI)⁻¹ [1 X]ᵀ. Left out, row i then has (K⁻¹e)ᵢ / K⁻¹ᵢᵢ.
    """
    (frame, middle, V, _), (n, d) = others, rows.X[:2]
    moments, penalties = frame.moments, frame.penalties(alphas)
    if not drowns(penalties.min(), max(frame.floors.max(), SVD_ROUNDING)):
        return None
    A, roots = centred_columns(rows, moments)
    X, Y, scales = A[:d, :n], A[d:, :n], moments[SCALE, :, None]
    slopes, squares = others.slopes_on_basis(Shifted(middle, penalties)), np.empty(len(alphas))
    with np.errstate(all="ignore"):
        U = V.T @ (X * frame.units[:, None])
        # These columns are constant in the other rows.
        new = (X / scales[:d])[frame.units == 0.0] / frame.longest
        unseen = new.T @ new
        fixed = np.eye(n) + intercept / moments[WEIGHT] * np.outer(roots, roots)
        for first in range(0, len(alphas), step := 1 + _BLOCK_VALUES // A.size):
            part = slice(first, first + step)
            some = penalties[part, None, None]
            K = fixed + unseen / some + (U.T / (middle.diagonal + some)) @ U
            errors = Y - slopes[..., part].transpose(2, 0, 1) @ U
            squares[part] = _left_out_squares(K, errors / scales[d:])
    return squares if np.isfinite(squares).all() else None


def dual_squares(spectrum: Dual, alphas: Floats) -> tuple[Floats, Any]:
    """Like `primal_squares`. With G = (XXᵀ + αI)⁻¹, row i's error is (Gy)ᵢ / Gᵢᵢ."""
    frame, middle, U, targets, *_ = spectrum
    shifted = Shifted(middle, frame.penalties(alphas))
    sums = shifted.pivots
    least = sums.min(axis=0)
    shares = np.divide(least, sums, out=np.ones_like(sums), where=sums > least)
    freedoms = shifted.quadratic_forms(shares, U)
    sound = freedoms.min(axis=1) > _LEAST_DUAL_FREEDOM
    targets = targets / frame.moments[SCALE, len(frame.units) :]
    if targets.shape[1] > len(targets):  # The errors depend only on the products of their rows.
        targets = np.linalg.qr(targets.T, mode="r").T
    errors = (U @ shifted.solve(shares, targets))[:, sound] / freedoms[sound]
    return np.sum(errors**2, axis=(0, 1)), ~sound
