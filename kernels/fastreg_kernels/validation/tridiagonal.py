"""T + αI = L D Lᵀ for a symmetric tridiagonal T, and c penalties α side by side.

Row k of the `multipliers`, (m, c), holds L[k, k − 1]. The `weights`, (m, c), stand for D⁻¹.
"""

from fastreg_kernels.jit import kernel
from fastreg_kernels.lapack import dgebrd, lapack_kernel
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import LANES, fma, load, splat, store
from fastreg_kernels.strips import pushed, turned

# So many vectors hide the latency of the recurrence.
_TOGETHER = 4


@kernel
def factor(beside: Floats, pivots: Floats, multipliers: Floats) -> None:
    """Turn `pivots` from the diagonals of T + αI into D. The first multipliers stay zero."""
    for k in range(1, len(pivots)):
        for a in range(pivots.shape[1]):
            multipliers[k, a] = beside[k - 1] / pivots[k - 1, a]
            pivots[k, a] -= multipliers[k, a] * beside[k - 1]


@kernel
def factor_square(
    diagonal: Floats, beside: Floats, penalties: Floats, pivots: Floats, multipliers: Floats
) -> None:
    """Like `factor`, for T = BᵀB with an upper bidiagonal B. It subtracts nothing.

    This is the differential stationary qd transform, which keeps the digits of small pivots.
    """
    for a in range(len(penalties)):
        shift = penalties[a]
        for k in range(len(pivots)):
            square = diagonal[k] * diagonal[k]
            pivots[k, a] = square + shift
            if k < len(beside):
                multipliers[k + 1, a] = diagonal[k] * beside[k] / pivots[k, a]
                shift = penalties[a] + beside[k] * beside[k] / (1.0 + square / shift)


@lapack_kernel
def bidiagonalise(transposed: Floats, parts: Floats, work: Floats) -> None:
    """Run `dgebrd` on a square. The rows of `parts` get its d, e, tauq and taup."""
    m = len(transposed)
    dgebrd(m, m, transposed, m, parts[0], parts[1], parts[2], parts[3], work, len(work))


@kernel
def solve(multipliers: Floats, weights: Floats, sides: Floats) -> None:
    """Overwrite `sides`, (t, m, c), with L⁻ᵀ weights L⁻¹ sides."""
    m, c = weights.shape
    for target in range(len(sides)):
        z = sides[target]
        for k in range(1, m):
            for a in range(c):
                z[k, a] -= multipliers[k, a] * z[k - 1, a]
        for a in range(c):
            z[m - 1, a] *= weights[m - 1, a]
        for k in range(m - 2, -1, -1):
            for a in range(c):
                z[k, a] = z[k, a] * weights[k, a] - multipliers[k + 1, a] * z[k + 1, a]


@kernel
def quadratic_forms(
    multipliers: Floats, weights: Floats, U: Floats, count: int, out: Floats
) -> None:
    """out[a, i] = uᵀ L⁻ᵀ weights L⁻¹ u, for each of U's first `count` columns u."""
    zero = splat(0.0)
    for i in range(0, count, _TOGETHER * LANES):
        for a in range(len(out)):
            last = sums = zero, zero, zero, zero
            for k in range(len(weights)):
                for j in range(i, i + _TOGETHER * LANES, LANES):
                    z = fma(-multipliers[k, a], last[0], load(U, (k, j), count - j))
                    last, sums = pushed(last, z), pushed(sums, fma(z * weights[k, a], z, sums[0]))
            for j in range(i, i + _TOGETHER * LANES, LANES):
                store(out, (a, j), sums[0], count - j)
                sums = turned(sums)
