"""Full-rank solutions from a triangular factor, with an estimate of their error."""

import math
from typing import NamedTuple

from fastreg_kernels.jit import inline, jitable, kernel, sizing, subroutine
from fastreg_kernels.least_squares.problem import PROMISE, scaled_squares, set_coefficients
from fastreg_kernels.least_squares.slabs import SLAB, slab_loop, slabs_space
from fastreg_kernels.matrix import FLOAT64
from fastreg_kernels.moments import (
    COUNT,
    EPSILON,
    FACTOR,
    FLOAT64_ROUNDING,
    FORM,
    HEAD,
    OFFSET,
    ROUNDING,
    SQUARES,
    WEIGHT,
    copy_triangle,
    floor,
    load_means,
    mean,
    penalty,
    sum_noise,
)
from fastreg_kernels.probing import PROBE_COLUMNS, PROBE_MARGIN, probe
from fastreg_kernels.qr import absorb_space, absorb_triangle
from fastreg_kernels.reading import read_spaced
from fastreg_kernels.scratch import Floats, carve, fill, padded, space
from fastreg_kernels.simd import LANES, address, bits, first_lanes, fma, load, splat, sqrt, store
from fastreg_kernels.triangular import cholesky, factor_shape, solve_lower, solve_upper

# A pivot up to this share of its column's centred norm is the rounding of a factorisation.
_NOISY_PIVOT = 100 * EPSILON
# So is one up to this share of the larger columns that give it.
_NOISY_TERMS = 10 * EPSILON
# Errors are held to the norm of y, of which the fit may be a small part.
_BEARABLE_STEERING = PROMISE / 100


class Error(NamedTuple):
    """What the errors of all targets have in common."""

    noise: float
    """That of a scaled cross-product."""
    inverse_norm: float
    """The factor by which the noise grows in the slopes."""
    leverage: float
    """The factor by which it grows in the intercept."""
    data_share: float
    """The largest share of a column's diagonal that is not the penalty."""


UNKNOWN_ERROR = Error(math.inf, math.inf, math.inf, 1.0)


class Estimate(NamedTuple):
    """What a direct solution is worth."""

    full_rank: bool
    """Whether every direction is surely above the data's rounding. If not, ignore the rest."""
    accurate: bool
    """Whether the solution keeps the promise as it stands."""
    contraction: float
    """The factor by which a step of refinement with this factor shrinks the error."""
    error: Error


@inline
def doubtful_targets(moments: Floats, alpha: float, error: Error, first: int, coef: Floats) -> int:
    """Return a bit for each of `LANES` targets, set if its direct solution may miss the promise.

    Each scaled cross-product is off by some noise, so the scaled slopes z are off by about
    noise · ‖Â⁻¹‖ · (‖z‖ + ‖y‖), and the intercept by that error's product with the means.
    """
    noise, inverse_norm, leverage, data_share = error
    d, count, step = coef.shape[1] - 1, len(coef) - first, coef.strides[0]
    terms = abs(load_means(moments, d + first, count))
    size = penalised = splat(0.0)
    for j in range(d):
        b = read_spaced(address(coef, (first, 1 + j)), FLOAT64, step, count)
        size = fma(moments[SQUARES, j] * b, b, size)
        penalised = fma(penalty(moments, alpha, j) * b, b, penalised)
        terms += abs(mean(moments, j) * b)
    intercept = read_spaced(address(coef, (first, 0)), FLOAT64, step, count)
    spread = sqrt(load(moments, (SQUARES, d + first), count))
    push = noise * (sqrt(size + penalised) + math.sqrt(data_share) * spread)
    slope_error = push * inverse_norm * math.sqrt(data_share)
    intercept_error = math.sqrt(moments[WEIGHT]) * (
        push * leverage + min(noise, 2.0 * EPSILON) * terms
    )
    intercept_error += noise * spread  # That of the mean of y.
    accurate = (slope_error <= PROMISE * sqrt(size)) & (
        intercept_error <= PROMISE * sqrt(fma(moments[WEIGHT] * intercept, intercept, size))
    )
    return bits(first_lanes(count) & ~(accurate & (splat(noise * inverse_norm) <= PROMISE)))


@jitable
def count_doubtful(moments: Floats, alpha: float, error: Error, coef: Floats) -> int:
    """Return how many targets' direct solutions may miss the promise."""
    count = 0
    for first in range(0, len(coef), LANES):
        doubtful = doubtful_targets(moments, alpha, error, first, coef)
        while doubtful:
            count, doubtful = count + 1, doubtful & (doubtful - 1)
    return count


@jitable
def estimate_error(moments: Floats, alpha: float, R: Floats, scratch: Floats) -> tuple[Error, bool]:
    """Judge a factor as if it came from cross-products.

    Also tell whether every direction of it is surely above the data's rounding.
    """
    d = len(R)
    probes, scratch = carve(scratch, (d, PROBE_COLUMNS))
    norms, scratch = carve(scratch, (d,))
    rounding = data_share = mass = 0.0
    for j in range(d):
        diagonal = moments[SQUARES, j] + penalty(moments, alpha, j)
        norms[j], probes[j, -1] = math.sqrt(diagonal), mean(moments, j)
        rounding = max(rounding, floor(moments, j) ** 2 / diagonal)
        data_share = max(data_share, moments[SQUARES, j] / diagonal)
        mass += 1.0 + moments[WEIGHT] * moments[OFFSET, j] ** 2 / diagonal
    inverse_norm, leverage = probe(R, norms, probes)
    error = Error(sum_noise(moments[COUNT]) * mass / d, inverse_norm, leverage, data_share)
    return error, PROBE_MARGIN * rounding * inverse_norm < 1.0


@inline
def solving_shape(d: int, t: int) -> tuple[int, int]:
    """Return the `factor_shape` that is quickest to solve with: many targets stay out of it."""
    return factor_shape(d, t if t <= SLAB else 0)


@inline
def _solve_slab(
    job: tuple[Floats, float, Floats, Error, Floats], first: int, scratch: Floats
) -> bool:
    moments, alpha, R, error, coef = job
    some, d = coef[first : first + SLAB], coef.shape[1] - 1
    slopes, _ = carve(scratch, (d, padded(len(some))))
    carried = R.shape[1] >= d + len(coef)
    source = R if carried else moments[HEAD:]
    for j in range(d):
        for k in range(0, len(some), LANES):
            store(slopes, (j, k), load(source, (j, d + first + k), len(some) - k))
    if not carried:
        solve_lower(R, slopes)
    solve_upper(R, slopes)
    set_coefficients(moments, slopes, first, some)
    for k in range(first, first + len(some), LANES):
        if doubtful_targets(moments, alpha, error, k, coef):
            return False
    return True


_solve_slabs = slab_loop(_solve_slab)


@subroutine
def solve_with_factor(
    moments: Floats, alpha: float, R: Floats, coef: Floats, scratch: Floats
) -> Estimate:
    """Solve with the factor [R Qᵀy], and estimate the error as if it came from cross-products.

    If R has no room for Qᵀy, that comes from the moments' products.
    """
    t, d = len(coef), coef.shape[1] - 1
    error, full_rank = estimate_error(moments, alpha, R[:d], scratch)
    job = moments, alpha, R, error, coef
    accurate = _solve_slabs(job, d, t, d * padded(min(t, SLAB)), scratch)
    contraction = error.noise * math.sqrt(error.inverse_norm)
    if moments[FORM] != FACTOR:  # Cross-products hide every direction below their own noise.
        contraction = error.noise * error.inverse_norm
        full_rank &= PROBE_MARGIN * contraction < 1.0
    return Estimate(full_rank, full_rank and accurate, contraction, error)


@kernel
def bearable_growth(moments: Floats, coef: Floats) -> float:
    """Return by how much the products' noise may grow, in any direction, in a fit like coef.

    This is the estimate of `doubtful_targets`, with the means along the weakest direction.
    """
    t, d = len(coef), coef.shape[1] - 1
    means, share = 0.0, 1.0
    for j in range(d):
        means += moments[WEIGHT] * mean(moments, j) ** 2 / moments[SQUARES, j]
    for k in range(t):
        intercept, size = scaled_squares(moments, coef[k])
        push = math.sqrt(size) + math.sqrt(moments[SQUARES, d + k])
        share = min(share, math.sqrt(min(size, (intercept + size) / means)) / push)
    return share * PROMISE / sum_noise(moments[COUNT])


@kernel
def solve_by_cholesky(
    moments: Floats, alpha: float, R: Floats, coef: Floats, scratch: Floats
) -> Estimate:
    """Rung 1: solve the normal equations. R receives the factor, and coef is in working units."""
    d = len(moments) - HEAD
    copy_triangle(moments, R)
    for j in range(d):
        R[j, j] += penalty(moments, alpha, j)
    if not cholesky(R, d):
        return Estimate(False, False, math.inf, UNKNOWN_ERROR)
    return solve_with_factor(moments, alpha, R, coef, scratch)


@kernel
def solve_by_factor(
    moments: Floats, alpha: float, R: Floats, coef: Floats, scratch: Floats
) -> Estimate:
    """Rung 3: like `solve_by_cholesky`, from moments that hold a `FACTOR`."""
    d = len(moments) - HEAD
    if alpha:
        # The penalty goes first: absorbed last, a large one would round away a small column.
        fill(R, 0.0)
        for j in range(d):
            R[j, j] = math.sqrt(penalty(moments, alpha, j))
        absorb_triangle(R[:d], moments[HEAD:], scratch)
    else:
        copy_triangle(moments, R)
    return solve_with_factor(moments, alpha, R, coef, scratch)


@inline
def _has_noisy_pivot(moments: Floats, j: int) -> bool:
    return moments[HEAD + j, j] ** 2 <= _NOISY_PIVOT**2 * moments[SQUARES, j]


@kernel
def count_sound_pivots(moments: Floats) -> int:
    """Return how many pivots of a `FACTOR` are more than its own rounding.

    A column may be the difference of far larger ones. The factor's shares stand in for its slopes.
    """
    R, count = moments[HEAD:], 0
    for j in range(len(R)):
        terms = 0.0
        for k in range(j):
            if not _has_noisy_pivot(moments, k):
                terms += (R[k, j] / R[k, k]) ** 2 * moments[SQUARES, k]
        count += not _has_noisy_pivot(moments, j) and R[j, j] ** 2 > _NOISY_TERMS**2 * terms
    return count


@kernel
def is_steered_by_noise(moments: Floats, alpha: float) -> bool:
    """Tell whether ridge on a `FACTOR` needs a basis, unless it is refined.

    Merging leaves rounding as the pivot of an exactly dependent column, with some of y beside it.
    Their product, over a light penalty, moves the slopes. A basis would also cut coarse columns.
    """
    d, steered, coarse = len(moments) - HEAD, False, False
    for j in range(d if alpha else 0):
        coarse |= moments[ROUNDING, j] > FLOAT64_ROUNDING
        if _has_noisy_pivot(moments, j):
            gain = EPSILON * moments[SQUARES, j] / penalty(moments, alpha, j)
            for k in range(d, moments.shape[1]):
                error = gain * abs(moments[HEAD + j, k])
                steered |= error > _BEARABLE_STEERING * math.sqrt(moments[SQUARES, k])
    return steered and not coarse


@sizing
def direct_space(d: int, t: int) -> int:
    solving = slabs_space(d, t, d * padded(min(t, SLAB)))
    return max(solving, d * PROBE_COLUMNS + space(d), absorb_space(d, t))
