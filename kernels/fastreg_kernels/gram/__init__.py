"""The Gram routine: cross-products of shifted, weighted rows, in one read of the data.

With Z = √w · ([X y] · scale − origin), it gives the upper triangle of XᵀZ and the sums of each
column, a block of rows at a time. `layout` describes the arrays.
"""

from fastreg_kernels.gram.broad import MANY_TARGETS, broad_gram, broad_space
from fastreg_kernels.gram.columns import add_by_columns, columns_space
from fastreg_kernels.gram.layout import (
    ORIGIN,
    SCALE,
    SUM_OF_WEIGHTS,
    SUMS,
    SUMS_OF_SQUARES,
    WEIGHT_SCALE,
    gram_nanoseconds,
    pitch,
    read_root_weights,
    sums_shape,
)
from fastreg_kernels.gram.panel import add_by_panels, panel_space
from fastreg_kernels.gram.streaming import column_sums
from fastreg_kernels.gram.targets import FEWEST_TARGETS, MOST_FEATURES, add_by_targets
from fastreg_kernels.jit import inline, jitable, kernel, sizing
from fastreg_kernels.matrix import Matrix, Rows
from fastreg_kernels.passes import add, pass_parts, row_pass
from fastreg_kernels.reading import BLOCK
from fastreg_kernels.scratch import Floats, fill, space
from fastreg_kernels.simd import LANES
from fastreg_kernels.strips import has_dense_rows, lies_by_rows

__all__ = [
    "FEWEST_TARGETS",
    "ORIGIN",
    "SCALE",
    "SUMS",
    "SUMS_OF_SQUARES",
    "SUM_OF_WEIGHTS",
    "WEIGHT_SCALE",
    "column_sums",
    "gram",
    "gram_nanoseconds",
    "gram_parts",
    "gram_space",
    "is_broad",
    "pitch",
    "read_root_weights",
    "suits_targets",
    "sums_shape",
    "tall_gram",
    "targets_gram",
]

# Dot products win up to this many columns, a target counting as three; or this many, if X would
# leave most of a sliver empty; or this many features, if they need a transpose.
_FEW_COLUMNS, _FEW_IF_NARROW, _FEW_BY_ROWS = 24, 14, 5 if LANES == 4 else LANES
# Targets stay unpacked beside this many features. Beside more, whose own products are slower that
# way, each feature needs this many targets and one more for every feature.
_FEW_FEATURES, _TARGETS_A_FEATURE = 3, 8
# From this many columns, or this many beside many targets, and from this many products on, threads
# may share out the products. So many products with targets raise the limit on rows by one.
_BROAD_COLUMNS, _BROAD_FEATURES, _BROAD_WORK, _BROAD_SUMS = 96, 16, 1e7, 100
# Narrower vectors take long enough over a shallow panel to hide the fetching of large sums. Threads
# then gain from sharing no memory, above all if their cores share no cache.
_BROAD_DIVISOR = 16_000 if LANES == 8 else 250_000


@inline
def suits_targets(X: Matrix, y: Matrix) -> bool:
    """Tell whether `targets_gram` takes these rows, and sooner than `gram`."""
    fewest = FEWEST_TARGETS if X.d <= _FEW_FEATURES else X.d * (X.d + _TARGETS_A_FEATURE)
    readable = not y.order and (has_dense_rows(y) or not lies_by_rows(y))
    return 0 < X.d <= MOST_FEATURES and y.d >= fewest and readable and not is_broad(X.n, X.d, y.d)


@inline
def _suits_columns(X: Matrix, t: int) -> bool:
    if X.d <= LANES // 2:
        return X.d + t <= _FEW_IF_NARROW
    if has_dense_rows(X):
        return X.d <= _FEW_BY_ROWS and X.d + t < 2 * LANES
    return X.d + 3 * t <= _FEW_COLUMNS


@kernel
def _gram_part(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    fill(sums, 0.0)
    if _suits_columns(rows.X, rows.y.d):
        add_by_columns(rows, frame, sums, scratch)
    else:
        add_by_panels(rows, frame, sums, scratch)


@kernel
def _targets_part(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    fill(sums, 0.0)
    add_by_targets(rows, frame, sums)


@sizing
def _part_space(n: int, d: int, t: int) -> int:
    return max(panel_space(n, d, t), columns_space(n, min(d + t, _FEW_COLUMNS)))


@inline
def _may_be_broad(d: int, t: int) -> bool:
    return d >= _BROAD_COLUMNS or (d >= _BROAD_FEATURES and t >= MANY_TARGETS)


@inline
def is_broad(n: int, d: int, t: int) -> bool:
    """Tell whether the rows are too few to split well, or the sums too large for the cache."""
    most = 1200 + d * d * d / _BROAD_DIVISOR if d >= _BROAD_COLUMNS else 600.0
    return _may_be_broad(d, t) and _BROAD_WORK / (d * (d + 2 * t)) < n < most + d * t / _BROAD_SUMS


def gram_parts(n: int, d: int, t: int) -> int:
    """Return about how many threads the routine can use on n rows."""
    height, width = sums_shape(d, d + t)
    return d if is_broad(n, d, t) else pass_parts(n, gram_nanoseconds(d, t), height * width)


tall_gram = row_pass(_gram_part, add, gram_nanoseconds, _part_space)
targets_gram = row_pass(_targets_part, add, gram_nanoseconds, _part_space)
"""Like `gram`. It is a pass of its own, so that a first fit of one target does not compile it."""


@jitable
def gram(rows: Rows, frame: Floats, sums: Floats, scratch: Floats) -> None:
    """Overwrite `sums` with those of the rows."""
    if is_broad(rows.X.n, rows.X.d, rows.y.d):
        broad_gram(rows, frame, sums, scratch)
    else:
        tall_gram(rows, frame, sums, scratch)


@sizing
def gram_space(n: int, d: int, t: int, products: int) -> int:
    """Return scratch that is enough for n rows or fewer."""
    height, width = sums_shape(products, d + t)
    tall = _part_space(n, d, t) if products else 0
    never_split = n < 2 * BLOCK or (is_broad(2 * BLOCK, products, 0) and is_broad(n, products, 0))
    tall += 0 if never_split else space(height * width)
    return max(tall, broad_space(n, d, t) if _may_be_broad(products, t) else 0)
