"""The Gram routine without cross-products, for wide data. Threads take strips of columns."""

from fastreg_kernels.crew import borrowed, shared
from fastreg_kernels.gram.layout import (
    ORIGIN,
    SCALE,
    SUM_OF_WEIGHTS,
    SUMS,
    SUMS_OF_SQUARES,
    WEIGHT_SCALE,
    read_root_weights,
)
from fastreg_kernels.jit import in_python, inline, jitable, kernel, subroutine
from fastreg_kernels.matrix import FLOAT64, Matrix, Rows, columns_between, matrix
from fastreg_kernels.reading import read_column, read_vector
from fastreg_kernels.scratch import Floats, fill, stack_room, view
from fastreg_kernels.simd import LANES, fma, load, splat, store, total
from fastreg_kernels.strips import (
    GROUP,
    bounds,
    group_of_rows,
    has_dense_rows,
    lies_by_rows,
    read_row,
    strip_count,
    turned,
)

# Values of a row or a column that are converted at a time, into the first-level cache.
_LENGTH, _HEIGHT = 256, 1024
_STAGED = GROUP * _LENGTH
# Memory delivers pieces of rows slowly if they have fewer values than this.
_SHORT_RUN = 2048


@inline
def _add_vectors(
    lines: tuple, kind: int, step: int, roots: Floats, frame: Floats, sums: Floats, span: tuple
) -> None:
    first, stop = span
    for j in range(first, stop, LANES):
        scale, origin = load(frame, (SCALE, j), stop - j), load(frame, (ORIGIN, j), stop - j)
        linear = squares = splat(0.0)
        for k in range(GROUP):
            x = read_vector(lines[0] + (j - first) * step, kind, stop - j)
            z = fma(x, scale, -origin) * roots[k]
            linear, squares, lines = fma(z, roots[k], linear), fma(z, z, squares), turned(lines)
        store(sums[SUMS], j, load(sums[SUMS], j, stop - j) + linear, stop - j)
        store(
            sums[SUMS_OF_SQUARES], j, load(sums[SUMS_OF_SQUARES], j, stop - j) + squares, stop - j
        )


@jitable
def _add_group(X: Matrix, start: int, roots: Floats, frame: Floats, sums: Floats, at: int) -> None:
    """Add a group of dense rows of X, whose columns are those of the sums from `at` on."""
    lines, span = group_of_rows(X, start, X.n), (at, at + X.d)
    if X.kind == FLOAT64:  # A constant kind takes the choice out of the loop.
        _add_vectors(lines, FLOAT64, 8, roots, frame, sums, span)
    else:
        _add_vectors(lines, X.kind, X.column_step, roots, frame, sums, span)


@jitable
def _add_by_rows(X: Matrix, w: Matrix, frame: Floats, sums: Floats, at: int) -> None:
    staging = view(0.0, stack_room(_STAGED), (GROUP, _LENGTH))
    roots = view(0.0, stack_room(GROUP), (GROUP,))
    for start in range(0, X.n, GROUP):
        count = min(GROUP, X.n - start)
        fill(roots, 0.0)
        read_root_weights(w, start, count, frame[WEIGHT_SCALE], roots)
        if has_dense_rows(X):
            _add_group(X, start, roots, frame, sums, at)
            continue
        for j in range(0, X.d, _LENGTH):
            piece = columns_between(X, j, min(j + _LENGTH, X.d))
            for k in range(count):
                read_row(piece, start + k, staging[k])
            staged = columns_between(matrix(staging[:count]), 0, piece.d)
            _add_group(staged, 0, roots, frame, sums, at + j)


@subroutine
def _add_by_columns(M: Matrix, w: Matrix, frame: Floats, sums: Floats, at: int) -> float:
    """Add M's columns to those of the sums from `at` on, and return Σ w."""
    values = view(0.0, stack_room(_HEIGHT), (_HEIGHT,))
    roots, weight = view(0.0, stack_room(_HEIGHT), (_HEIGHT,)), 0.0
    for start in range(0, M.n, _HEIGHT):
        count = min(_HEIGHT, M.n - start)
        weight += read_root_weights(w, start, count, frame[WEIGHT_SCALE], roots)
        for j in range(at, at + M.d):
            read_column(M, j - at, start, count, values)
            scale, origin = frame[SCALE, j], frame[ORIGIN, j]
            linear = squares = splat(0.0)
            for i in range(0, count, LANES):
                z = fma(load(values, i), scale, -origin) * load(roots, i)
                linear, squares = fma(z, load(roots, i), linear), fma(z, z, squares)
            sums[SUMS, j] += total(linear)
            sums[SUMS_OF_SQUARES, j] += total(squares)
    return weight


@jitable
def _add_strip(part: int, seat: int, rows: Rows, count: int, frame: Floats, sums: Floats) -> None:
    first, stop = bounds(rows.X.d, part, count)
    if lies_by_rows(rows.X):
        _add_by_rows(columns_between(rows.X, first, stop), rows.w, frame, sums, first)
    else:
        _add_by_columns(columns_between(rows.X, first, stop), rows.w, frame, sums, first)


_add_strips = shared(_add_strip)


@kernel
def _column_sums(rows: Rows, frame: Floats, sums: Floats) -> None:
    count = strip_count(rows.X.n, rows.X.d)
    if lies_by_rows(rows.X):
        count = min(count, 2 * (1 + rows.X.d // _SHORT_RUN // 2))
    fill(sums, 0.0)
    _add_strips(count, count, rows, count, frame, sums)
    sums[SUM_OF_WEIGHTS, 0] = _add_by_columns(rows.y, rows.w, frame, sums, rows.X.d)


def _with_crew(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    with borrowed():
        _column_sums(rows, frame, sums)


@in_python(_with_crew)
def column_sums(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    """Like `gram`, for sums that have no rows of cross-products."""
    _column_sums(rows, frame, sums)
