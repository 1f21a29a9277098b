"""Predictions with a row in each lane, which suits a few targets of a few columns."""

from fastreg_kernels.jit import inline, subroutine
from fastreg_kernels.matrix import Matrix
from fastreg_kernels.reading import BLOCK, cell, read_block
from fastreg_kernels.scratch import LINE, Floats, carve, fill, flat, space
from fastreg_kernels.simd import LANES, fma, load, splat, store
from fastreg_kernels.vectors import all_finite

SIDE_BY_SIDE = 4 * LANES
"""Four vectors of rows hide the latency of each sum."""

# With more, the register tile repays its set-up.
_MOST_COLUMNS, _MOST_TARGETS = 32, 7


@inline
def predict_side_by_side(block: Floats, i: int, coef: Floats, out: Floats, spare: Floats) -> None:
    """Predict up to `SIDE_BY_SIDE` rows of a block from i on, by one fit. `out` has only those."""
    for k in range(len(coef)):
        a = b = c = d = splat(coef[k, 0])
        slopes = coef[k][1:]
        for j in range(len(block)):
            for at in range(0, SIDE_BY_SIDE, LANES):
                a, b, c, d = b, c, d, fma(load(block, (j, i + at)), slopes[j], a)
        for at in range(0, SIDE_BY_SIDE, LANES):
            store(spare, at, a)
            a, b, c = b, c, d
        for row in range(len(out)):
            out[row, k] = spare[row]


@inline
def is_narrow(d: int, t: int) -> bool:
    return d <= _MOST_COLUMNS and t <= _MOST_TARGETS


@subroutine
def predict_narrow(X: Matrix, fit: tuple[Matrix, Matrix], out: Floats, scratch: Floats) -> bool:
    """Fill out, (n, t), from the slopes and intercepts, and tell whether it is finite."""
    block, scratch = carve(scratch, (X.d, BLOCK + LINE))
    coef, scratch = carve(scratch, (out.shape[1], 1 + X.d))
    spare, finite = scratch[:SIDE_BY_SIDE], True
    for k in range(len(coef)):
        for j in range(1 + X.d):
            coef[k, j] = cell(fit[0], k, j - 1) if j else cell(fit[1], k, 0)
    for j in range(X.d if X.n < BLOCK else 0):  # Stale values could be subnormal, and so slow.
        fill(block[j][: X.n + SIDE_BY_SIDE], 0.0)
    for start in range(0, X.n, BLOCK):
        some = out[start : start + BLOCK]
        read_block(X, start, len(some), block)
        for i in range(0, len(some), SIDE_BY_SIDE):
            predict_side_by_side(block, i, coef, some[i : i + SIDE_BY_SIDE], spare)
        finite &= all_finite(flat(some))
    return finite


@inline
def narrow_space(d: int, t: int) -> int:
    return d * (BLOCK + LINE) + space(t * (1 + d)) + SIDE_BY_SIDE
