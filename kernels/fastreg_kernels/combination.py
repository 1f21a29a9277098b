"""One linear combination of the columns of any `Matrix`, read the way that it lies."""

from fastreg_kernels.jit import inline, jitable, subroutine
from fastreg_kernels.matrix import COLUMNS, FLOAT32, FLOAT64, INT64, Matrix
from fastreg_kernels.reading import BLOCK, dense_run, read_block, read_some, read_vector, stored_row
from fastreg_kernels.scratch import LINE, Floats, carve, fill, stack_room, view
from fastreg_kernels.simd import LANES, Vector, address, fma, lane, load, prefetch, splat, store
from fastreg_kernels.strips import has_dense_rows, has_short_rows, lies_by_rows
from fastreg_kernels.tile import CACHE_LINE, VECTOR_BYTES, transposed
from fastreg_kernels.vectors import all_finite

_AHEAD_BYTES = 4096
COLUMN_RUN = 8 * BLOCK
"""Memory delivers a column faster in long runs. Four at a time spare loads and stores of sums."""

type _Form = tuple[int, int, int, bool]
"""A kind, its step, any run of values to read without masks, with one request to memory, and
whether the later rows are fetched as one run."""


@inline
def _some_rows(X: Matrix, form: _Form, at: int, coef: Floats, square: Floats) -> Vector:
    """Return the products with coef of the `LANES` rows from the address `at` on."""
    (kind, step, run, as_one), ahead = form, max(_AHEAD_BYTES, LANES * X.row_step)
    whole = X.d // run * run if run else 0
    fill(square, 0.0)
    for line in range(0, whole, max(run, 1)):
        for k in range(LANES):
            here = at + k * X.row_step + line * step
            prefetch(ahead + (at + (line * LANES + k * run) * step if as_one else here))
            for j in range(0, run, LANES):
                x = read_vector(here + j * step, kind)
                store(square, (k, 0), fma(x, load(coef, line + j), load(square, (k, 0))))
    for j in range(whole, X.d, LANES):
        slopes = load(coef, j, X.d - j)
        for k in range(LANES):
            here = at + k * X.row_step + j * step
            prefetch(ahead + (at + (j + k) * LANES * step if as_one else here))
            x = read_some(here, kind, step, X.d - j)
            store(square, (k, 0), fma(x, slopes, load(square, (k, 0))))
    sums = splat(0.0)
    for terms in transposed(address(square), VECTOR_BYTES):
        sums += terms
    return sums


@inline
def _whole_rows(X: Matrix, form: _Form, fit: tuple[Floats, float, Floats], out: Floats) -> None:
    """Fill out, which is whole vectors long. `fit` is the slopes, the intercept and a square."""
    coef, intercept, square = fit
    for i in range(0, len(out), LANES):
        at = X.address + (X.first + i) * X.row_step
        store(out, i, _some_rows(X, form, at, coef, square) + intercept)


@inline
def _by_rows(X: Matrix, coef: Floats, intercept: float, out: Floats, square: Floats) -> None:
    whole, stored = 0 if X.order else X.n // LANES * LANES, (X.kind, X.column_step)
    fit, line = (coef, intercept, square), CACHE_LINE // 4
    as_one = has_short_rows(X) and X.row_step > 2 * CACHE_LINE
    if stored == (FLOAT64, 8) and as_one:  # Constants spare a branch for each vector.
        _whole_rows(X, (FLOAT64, 8, 0, True), fit, out[:whole])
    elif stored == (FLOAT64, 8):
        _whole_rows(X, (FLOAT64, 8, 0, False), fit, out[:whole])
    elif stored == (FLOAT32, 4) and as_one:
        _whole_rows(X, (FLOAT32, 4, line, True), fit, out[:whole])
    elif stored == (FLOAT32, 4) and X.d >= line:
        _whole_rows(X, (FLOAT32, 4, line, False), fit, out[:whole])
    elif stored == (FLOAT32, 4):
        _whole_rows(X, (FLOAT32, 4, 0, False), fit, out[:whole])
    elif stored == (INT64, 8):
        _whole_rows(X, (INT64, 8, 0, False), fit, out[:whole])
    else:
        _whole_rows(X, (*stored, 0, False), fit, out[:whole])
    for i in range(whole, X.n):
        at, sums = X.address + stored_row(X, i) * X.row_step, splat(0.0)
        for j in range(0, X.d, LANES):
            x = read_some(at + j * X.column_step, X.kind, X.column_step, X.d - j)
            sums = fma(x, load(coef, j, X.d - j), sums)
        result = 0.0
        for k in range(LANES):  # In the order above, so that a row's place changes no bit.
            result += lane(sums, k)
        out[i] = result + intercept


@inline
def _add_runs(runs: tuple, kind: int, slopes: tuple, out: Floats) -> None:
    """Add whole vectors of four runs. They are all of that kind, unless it is `COLUMNS`."""
    for i in range(len(out) // LANES):
        sums = load(out, i * LANES)
        for k, (at, step, own) in enumerate(runs):
            size = step if kind == COLUMNS else 4 if kind == FLOAT32 else 8
            x = read_vector(at + i * LANES * size, own if kind == COLUMNS else kind)
            sums = fma(x, slopes[k], sums)
        store(out, i * LANES, sums)


@inline
def _add_four(X: Matrix, j: int, start: int, coef: Floats, out: Floats, spare: Floats) -> None:
    """out += X[start : start + len(out), j : j + 4] · coef[j : j + 4], column by column."""
    count = len(out)
    a, b = dense_run(X, j, start, count, spare[0]), dense_run(X, j + 1, start, count, spare[1])
    c, d = dense_run(X, j + 2, start, count, spare[2]), dense_run(X, j + 3, start, count, spare[3])
    slopes = coef[j], coef[j + 1], coef[j + 2], coef[j + 3]
    whole = count // LANES * LANES
    if a[2] == b[2] == c[2] == d[2] == FLOAT64:  # Constants spare a branch for each vector.
        _add_runs((a, b, c, d), FLOAT64, slopes, out[:whole])
    elif a[2] == b[2] == c[2] == d[2] == FLOAT32:
        _add_runs((a, b, c, d), FLOAT32, slopes, out[:whole])
    else:
        _add_runs((a, b, c, d), COLUMNS, slopes, out[:whole])
    for k, run in enumerate((a, b, c, d)):
        _add_one(run, slopes[k], whole, out)


@jitable
def _add_one(run: tuple[int, int, int], slope: float, first: int, out: Floats) -> None:
    (at, step, kind), whole, left = run, len(out) // LANES * LANES, len(out) % LANES
    for i in range(first, whole, LANES):
        store(out, i, fma(read_vector(at + i * step, kind), slope, load(out, i)))
    if left:
        last = read_vector(at + whole * step, kind, left)
        store(out, whole, fma(last, slope, load(out, whole, left)), left)


@inline
def _by_columns(X: Matrix, coef: Floats, intercept: float, out: Floats, scratch: Floats) -> None:
    length = min(COLUMN_RUN if abs(X.row_step) <= 8 else BLOCK, len(scratch) // 4 // LINE * LINE)
    spare, _ = carve(scratch, (4, length))
    for start in range(0, X.n, length):
        some = out[start : min(X.n, start + length)]
        fill(some, 0.0)
        for j in range(0, X.d - 3, 4):
            _add_four(X, j, start, coef, some, spare)
        for j in range(X.d // 4 * 4, X.d):
            _add_one(dense_run(X, j, start, len(some), spare[0]), coef[j], 0, some)
        for i in range(len(some)):
            some[i] += intercept


@inline
def _by_blocks(X: Matrix, coef: Floats, intercept: float, out: Floats) -> None:
    """Turn rows of two or three values, which would leave much of a vector empty, into columns."""
    columns = view(0.0, stack_room(3 * BLOCK), (3, BLOCK))
    for start in range(0, X.n, BLOCK):
        count = min(BLOCK, X.n - start)
        read_block(X, start, count, columns)
        for i in range(0, count, LANES):
            sums = fma(load(columns, (1, i)), coef[1], load(columns, (0, i)) * coef[0])
            sums = fma(load(columns, (2, i)), coef[2], sums) if X.d == 3 else sums
            store(out, start + i, sums + intercept, count - i)


@subroutine
def predict_target(X: Matrix, coef: Floats, intercept: float, out: Floats, scratch: Floats) -> bool:
    """out = X·coef + intercept, for one target, with at least 2·BLOCK of scratch."""
    square = view(0.0, stack_room(LANES * LANES), (LANES, LANES))
    if 2 <= X.d <= 3 and has_dense_rows(X):
        _by_blocks(X, coef, intercept, out)
    elif X.d > 1 and (has_dense_rows(X) or (X.d >= 2 * LANES and lies_by_rows(X))):
        _by_rows(X, coef, intercept, out, square)
    else:
        _by_columns(X, coef, intercept, out, scratch)
    return all_finite(out)
