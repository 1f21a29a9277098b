"""The condition of a triangular factor, estimated by solving for a few fixed probes."""

import math

import numpy as np

from fastreg_kernels.jit import inline, subroutine
from fastreg_kernels.scratch import Floats
from fastreg_kernels.simd import LANES, fma, load, store
from fastreg_kernels.triangular import solve_lower, solve_upper

# Seeds of seven probes, which x ← 2x² − 1 turns into sequences of mean 0 and variance 1/2.
_SEEDS = np.cos(np.sqrt([2.0, 3.0, 5.0, 7.0, 11.0, 13.0, 17.0, 19.0]) * 100)
PROBE_COLUMNS = len(_SEEDS)
_GIVEN = PROBE_COLUMNS - 1
# The probes may fall short of the true norm; by this factor about once in a million.
PROBE_MARGIN = 10.0


@inline
def draw_probes(norms: Floats, probes: Floats) -> None:
    """Fill all but the last column of `probes`, (d, PROBE_COLUMNS), with probes times `norms`."""
    for c in range(0, PROBE_COLUMNS, LANES):
        x = load(_SEEDS, c)
        for j in range(len(probes)):
            x = fma(2.0 * x, x, -1.0)
            store(probes, (j, c), x * norms[j], _GIVEN - c)


@inline
def mean_square(row: Floats, scale: float) -> float:
    """Estimate ‖scale · a‖² from the products of a vector a with the probes."""
    squares = 0.0
    for c in range(_GIVEN):
        squares += (scale * row[c]) ** 2
    return squares * (2.0 / _GIVEN)


@subroutine
def probe(R: Floats, norms: Floats, probes: Floats) -> tuple[float, float]:
    """Estimate ‖Â⁻¹‖ in the Frobenius norm, where Â is RᵀR scaled by `norms` to a unit diagonal.

    `probes` is (d, PROBE_COLUMNS). Also return ‖norms · (RᵀR)⁻¹m‖, for the m in its last column.
    """
    draw_probes(norms, probes)
    solve_lower(R, probes)
    solve_upper(R, probes)
    squares = given = 0.0
    for j in range(len(probes)):
        squares += mean_square(probes[j], norms[j])
        given += (norms[j] * probes[j, _GIVEN]) ** 2
    return math.sqrt(squares), math.sqrt(given)
