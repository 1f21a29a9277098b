"""The squared errors of many candidates on held-out rows, in one read of those rows."""

from fastreg_kernels.gram import read_root_weights
from fastreg_kernels.jit import jitable, kernel, sizing
from fastreg_kernels.matrix import Rows
from fastreg_kernels.product import multiply
from fastreg_kernels.reading import BLOCK, read_block
from fastreg_kernels.scratch import Floats, carve, fill, padded, space
from fastreg_kernels.simd import LANES, fma, load, splat, total


@jitable
def _block_width(n: int) -> int:
    return min(padded(n), BLOCK) | LANES  # An odd number of vectors spreads over the cache.


@kernel
def held_out_squares(
    rows: Rows, weight_scale: float, path: Floats, squares: Floats, scratch: Floats
) -> None:
    """squares[i] = Σ weight_scale · w ‖y − [1 x] path[i]ᵀ‖², for a path of (c, t, 1 + d)."""
    (X, y, w), c, t = rows, len(path), rows.y.d
    width = _block_width(X.n)
    slopes, scratch = carve(scratch, (X.d, padded(c * t)))
    block, scratch = carve(scratch, (X.d, width))
    targets, scratch = carve(scratch, (t, width))
    fitted, scratch = carve(scratch, (padded(c * t), width))
    roots, scratch = carve(scratch, (BLOCK,))
    fill(slopes, 0.0)
    for i in range(c * t):
        coef = path[i // t, i % t, 1:]
        for j in range(X.d):
            slopes[j, i] = coef[j]
    fill(squares, 0.0)
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        read_root_weights(w, start, count, weight_scale, roots)
        read_block(X, start, count, block)
        read_block(y, start, count, targets)
        multiply(slopes, block, count, fitted)
        for i in range(c):
            sums = splat(0.0)
            for k in range(t):
                for row in range(0, count, LANES):
                    prediction = load(fitted, (i * t + k, row)) + path[i, k, 0]
                    error = (load(targets, (k, row)) - prediction) * load(roots, row)
                    sums = fma(error, error, sums)
            squares[i] += total(sums)


@sizing
def held_out_space(n: int, d: int, t: int, c: int) -> int:
    width, columns = _block_width(n), padded(c * t)
    return space(d * columns) + space(d * width) + space(t * width) + space(columns * width) + BLOCK
