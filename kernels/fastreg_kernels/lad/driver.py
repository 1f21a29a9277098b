"""The driver of a quantile fit: check the rows, find a basis of columns, and solve each target.

Least squares, the first round of IRLS, does the checking. It also gives the units, the proof of
full rank and a plane to start from. Every function fills coef, (t, 1 + d), intercept first.
"""

from collections.abc import Callable

from fastreg_kernels.gram import SCALE, pitch
from fastreg_kernels.jit import driver, inline, jitable, made_for, sizing
from fastreg_kernels.lad.levels import is_large, most_modest_rows, solve, solve_space
from fastreg_kernels.lad.problem import (
    EXCHANGES,
    FRAME_HEIGHT,
    ROUNDS,
    VERTEX,
    Problem,
    Progress,
    forget,
    frame_space,
    place_frame,
    to_coef,
    to_plane,
)
from fastreg_kernels.lad.span import find_span, lift, pick_columns, span_space
from fastreg_kernels.least_squares.direct import direct_space, solve_by_cholesky
from fastreg_kernels.matrix import Matrix, Rows, columns_between, matrix
from fastreg_kernels.measuring import measure, measure_products, measure_space, use_plain_units
from fastreg_kernels.moments import HEAD, moments_shape
from fastreg_kernels.reading import read_block
from fastreg_kernels.scratch import Floats, Integers, carve, carve_integers, fill, reserve, space
from fastreg_kernels.status import Status
from fastreg_kernels.triangular import factor_shape, factor_space

# Beyond this, the smallest direction may be rounding in the cross-products and not in X at all.
_SURE_CONTRACTION = 1e-2


@inline
def targets_space(d: int) -> int:
    return frame_space(d) + 2 * space(1 + d)


def for_each_target(solver: Callable[..., Status]) -> Callable[..., Status]:
    """Return ``(rows, problem, moments, basic, coef, record, scratch)``, which runs `solver`.

    X has full rank, and is the `basic` columns of the moments, or all of them if that is empty. On
    entry coef starts with slopes to start from, in the moments' units.
    """

    @jitable
    @made_for(solver)
    def run(
        rows: Rows,
        problem: Problem,
        moments: Floats,
        basic: Integers,
        coef: Floats,
        record: Integers,
        scratch: Floats,
    ) -> Status:
        d, status = rows.X.d, Status.OK
        frame, scratch = carve(reserve(scratch, targets_space(d)), (FRAME_HEIGHT, d + 2))
        plane, scratch = carve(scratch, (1 + d,))
        columns, scratch = carve_integers(scratch, (d + 1,))
        for j in range(d):
            columns[j] = basic[j] if len(basic) else j
        for k in range(len(coef)):
            target = Rows(rows.X, columns_between(rows.y, k, k + 1), rows.w)
            columns[d] = coef.shape[1] - 1 + k
            place_frame(target, problem.intercept, moments, columns, frame)
            to_plane(frame, moments[SCALE, columns[d]], coef[k], plane)
            record[k, ROUNDS], record[k, EXCHANGES] = 1, 0
            forget(record[k, VERTEX + 1 + d :])
            progress = Progress(plane, record[k, VERTEX : VERTEX + 1 + d], record[k, :VERTEX])
            if solver(target, frame, problem, progress, scratch) != Status.OK:
                status = Status.NOT_CONVERGED
            if not to_coef(frame, plane, coef[k]):
                return Status.NON_FINITE
        return status

    return run


solve_targets = for_each_target(solve)


@jitable
def start_by_cholesky(moments: Floats, coef: Floats, scratch: Floats) -> bool:
    """Fill coef by least squares in the moments' units, if X surely has full rank."""
    t, d = len(coef), coef.shape[1] - 1
    R, rest = carve(reserve(scratch, factor_space(d, t) + direct_space(d, t)), factor_shape(d, t))
    estimate = solve_by_cholesky(moments, 0.0, R, coef, rest)
    return estimate.full_rank and estimate.contraction < _SURE_CONTRACTION


@inline
def carve_moments(rows: Rows, scratch: Floats) -> tuple[Floats, Floats]:
    """Carve moments with cross-products."""
    shape = HEAD + rows.X.d, rows.X.d + rows.y.d
    return carve(reserve(scratch, space(shape[0] * shape[1])), shape)


@driver
def start_ordinary(
    rows: Rows, intercept: bool, moments: Floats, coef: Floats, scratch: Floats
) -> bool:
    """Prepare for `solve_targets` with less to compile than `fit`, or return False if that must."""
    use_plain_units(moments)
    is_measured = measure_products(rows, intercept, moments, scratch)
    return is_measured and start_by_cholesky(moments, coef, scratch)


@jitable
def _copy_if_picked(X: Matrix, rows: Rows, scratch: Floats) -> tuple[Rows, Floats]:
    """Give the rows X, as a copy if memory allows: some of their columns may be slow to read."""
    if X.d < rows.X.d and not is_large(X.n, rows.X.d):
        columns, scratch = carve(reserve(scratch, space(X.d * pitch(X.n))), (X.d, pitch(X.n)))
        read_block(X, 0, X.n, columns)
        return Rows(matrix(columns.T[: X.n]), rows.y, rows.w), scratch
    return Rows(X, rows.y, rows.w), scratch


@driver
def fit(rows: Rows, problem: Problem, coef: Floats, record: Integers, scratch: Floats) -> Status:
    """Fit one or more rows, exactly unless the status is `NOT_CONVERGED`.

    See `carve_record` for the record. Its vertices, numbers of these rows, are a warm start, in
    which rows that do not exist are passed over. They end as the rows that each plane goes through.
    """
    n, d, t = rows.X.n, rows.X.d, rows.y.d
    shape = moments_shape(n, d, t)
    moments, scratch = carve(reserve(scratch, space(shape[0] * shape[1])), shape)
    status = measure(rows, problem.intercept, 0.0, moments, scratch)
    if status != Status.OK:
        return status
    if n >= d and start_by_cholesky(moments, coef, scratch):
        return solve_targets(rows, problem, moments, record[0, :0], coef, record, scratch)
    span, scratch = find_span(rows, problem.intercept, moments, scratch)
    table, scratch = carve_integers(reserve(scratch, space(3 * d)), (d, 3))
    basic, rest = _copy_if_picked(pick_columns(rows.X, span.basic, table), rows, scratch)
    fill(coef, 0.0)
    status = solve_targets(basic, problem, moments, span.basic, coef, record, rest)
    if basic.X.d == d or status == Status.NON_FINITE:
        return status
    if not lift(moments, span, coef, scratch):
        return Status.NON_FINITE
    return Status.RANK_DEFICIENT if status == Status.OK else status


@sizing
def starting_space(n: int, d: int, t: int) -> int:
    """Return the scratch for the moments of n rows, for measuring them and for Cholesky."""
    side = d if n >= d else 0
    solving = factor_space(side, t) + direct_space(side, t)
    return space((HEAD + side) * (d + t)) + max(measure_space(n, d, t, side), solving)


@sizing
def fit_space(n: int, d: int, t: int) -> int:
    """Return scratch that is enough for a compiled `fit` of n rows or fewer."""
    solving = targets_space(d) + solve_space(n, min(n, d))
    solving += space(d * pitch(min(n, most_modest_rows(d))))
    return starting_space(n, d, t) + span_space(n, d, t) + space(3 * d) + solving
