"""T + αI = L D Lᵀ for a symmetric tridiagonal T, and c penalties α side by side.

Row k of the `multipliers`, (m, c), holds L[k, k − 1]. The `weights`, (m, c), stand for D⁻¹, and
`sides` are (t, m, c). T may be BᵀB, given by the two diagonals of an upper bidiagonal B.
"""

from fastreg_kernels.jit import kernel
from fastreg_kernels.lapack import dgebrd, lapack_kernel
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import LANES, fma, load, splat, store
from fastreg_kernels.strips import pushed, turned

# So many vectors hide the latency of the recurrence.
_TOGETHER = 4


@lapack_kernel
def bidiagonalise(transposed: Floats, parts: Floats, work: Floats) -> None:
    """Run `dgebrd` on a square. The rows of `parts` get its d, e, tauq and taup."""
    m = len(transposed)
    dgebrd(m, m, transposed, m, parts[0], parts[1], parts[2], parts[3], work, len(work))


@kernel
def factor(diagonal: Floats, beside: Floats, penalties: Floats, factors: Floats) -> None:
    """Fill `factors`, (3, m, c) of zeros, with the pivots D and the multipliers."""
    pivots, multipliers = factors[0], factors[1]
    for a, penalty in enumerate(penalties):
        pivots[0, a] = diagonal[0] + penalty
    for k in range(1, len(diagonal)):
        for a, penalty in enumerate(penalties):
            multipliers[k, a] = beside[k - 1] / pivots[k - 1, a]
            pivots[k, a] = diagonal[k] + penalty - multipliers[k, a] * beside[k - 1]


@kernel
def factor_square(diagonal: Floats, beside: Floats, penalties: Floats, factors: Floats) -> None:
    """Like `factor`, for B. The third factor is the share of each pivot that is due to α.

    This is the stationary qd transform, which subtracts nothing, so small pivots keep their digits.
    """
    pivots, multipliers, shares = factors[0], factors[1], factors[2]
    for k in range(len(diagonal)):
        square = diagonal[k] * diagonal[k]
        for a, shift in enumerate(penalties):
            if k:
                multipliers[k, a] = diagonal[k - 1] * beside[k - 1] / pivots[k - 1, a]
                shift += beside[k - 1] * beside[k - 1] * shares[k - 1, a]
            pivots[k, a], shares[k, a] = square + shift, 1.0 / (1.0 + square / shift)


@kernel
def forward(multipliers: Floats, sides: Floats) -> None:
    """sides = L⁻¹ sides."""
    for target in range(len(sides)):
        z = sides[target]
        for k in range(1, len(z)):
            for a in range(z.shape[1]):
                z[k, a] -= multipliers[k, a] * z[k - 1, a]


@kernel
def forward_square(
    B: tuple[Floats, Floats], multipliers: Floats, shares: Floats, sides: Floats
) -> None:
    """sides = L⁻¹Bᵀ sides, without the rounding of Bᵀ sides, which B's condition would square.

    These are the rotations that take [B; √α I] to bidiagonal form (Eldén, 1977), without roots.
    """
    (diagonal, beside), (t, m, c) = B, sides.shape
    for target in range(t):
        z = sides[target]
        for a in range(c):
            carried = 0.0
            for k in range(m):
                given = z[k, a]
                z[k, a] = diagonal[k] * given + carried
                if k < m - 1:
                    carried = beside[k] * shares[k, a] * given - multipliers[k + 1, a] * carried


@kernel
def backward(multipliers: Floats, weights: Floats, sides: Floats) -> None:
    """sides = L⁻ᵀ weights sides."""
    t, m, c = sides.shape
    for target in range(t):
        z = sides[target]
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
