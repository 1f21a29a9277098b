"""The kernels of `fastreg.embed`: the models' own, behind checks of a stranger's arrays."""

import math

from fastreg_kernels.jit import inline, jitable, kernel
from fastreg_kernels.lad import driver as lad_driver
from fastreg_kernels.lad import problem as lad_problem
from fastreg_kernels.least_squares import ladder
from fastreg_kernels.least_squares.problem import Problem
from fastreg_kernels.matrix import FLOAT64, Rows, absent, matrix
from fastreg_kernels.moments import HEAD, moments_shape
from fastreg_kernels.pls import driver as pls_driver
from fastreg_kernels.rls import stream
from fastreg_kernels.rls.state import MOST_FEATURES, features_of, solve_slopes
from fastreg_kernels.scratch import LINE, Floats, carve, misalignment, space, stack_room, view
from fastreg_kernels.simd import address
from fastreg_kernels.status import Status

BAD_ARGUMENT = -1
"""The status of a call whose lengths do not agree, or whose setting is out of range."""

_OK, _TOO_FEW_ROWS, _NON_FINITE = (
    Status.OK.value,
    Status.TOO_FEW_ROWS.value,
    Status.NON_FINITE.value,
)


@inline
def can_stream(d: int, forgetting: float, alpha: float) -> bool:
    return 1 <= d <= MOST_FEATURES and 0.0 < forgetting <= 1.0 and 0.0 <= alpha < math.inf


@kernel
def rls_update(state: Floats, x: Floats, y: float, weight: float = 1.0) -> tuple[int, float]:
    """Learn one row. Return the status, and y minus the prediction made before learning it.

    A row that is not finite or is out of range, or a negative weight, gives `NON_FINITE`. After
    any failure the error is NaN, and the state is as it was.
    """
    if not 0 < len(x) == features_of(state):
        return BAD_ARGUMENT, math.nan
    error = stream.update(state, x, float(y), float(weight))
    return _NON_FINITE if math.isnan(error) else _OK, error


@kernel
def rls_predict(state: Floats, x: Floats) -> float:
    """Return the prediction for one row. It is not finite if x is not, or has the wrong length."""
    return stream.predict(state, x)


@kernel
def rls_coef(state: Floats, out: Floats) -> int:
    """Fill out, (1 + d,), with the intercept and then the slopes. Return the status."""
    d = features_of(state)
    if d == 0 or len(out) != 1 + d:
        return BAD_ARGUMENT
    slopes = view(0.0, stack_room(space(d)), (space(d),))
    out[0] = solve_slopes(state, slopes)
    for j in range(d):
        out[1 + j] = slopes[j]
    return _OK


@inline
def _own_space(d: int) -> int:
    return LINE + space(1 + d)


@inline
def _check(X: Floats, y: Floats, out: Floats, scratch: Floats, needed: int) -> int:
    n, d = X.shape
    agree = d >= 1 and y.shape == (n,) and out.shape == (1 + d,) and len(scratch) >= needed
    if not (agree and scratch.strides == (8,) and matrix(scratch).kind == FLOAT64):
        return BAD_ARGUMENT
    scratch[0] = 0.0  # So that read-only scratch does not compile.
    return _OK if n else _TOO_FEW_ROWS


@inline
def _begin(X: Floats, y: Floats, scratch: Floats) -> tuple[Rows, Floats, Floats]:
    """Return the rows, room for the coefficients, and the rest of the scratch."""
    whole = view(0.0, address(scratch), (len(scratch),))
    coef, rest = carve(whole[misalignment(whole) :], (1, 1 + X.shape[1]))
    return Rows(matrix(X), matrix(y), absent(len(X))), coef, rest


@inline
def _fail(status: int, out: Floats) -> int:
    for j in range(len(out)):
        out[j] = math.nan
    return status


@inline
def _deliver(status: int, coef: Floats, out: Floats) -> int:
    if status == _NON_FINITE:
        return _fail(status, out)
    for j in range(len(out)):
        out[j] = coef[0, j]
    return status


@jitable
def ridge_space(n: int, d: int) -> int:
    moments = space((HEAD + (d if n >= d else 0)) * (d + 1))
    return _own_space(d) + moments + ladder.fit_space(max(n, 1), d, 1)


@kernel
def ridge(
    X: Floats, y: Floats, alpha: float, out: Floats, scratch: Floats, fit_intercept: bool = True
) -> int:
    """Minimise Σ r² + α‖b‖² into out, (1 + d,) with the intercept first. Return the status."""
    n, d = X.shape
    status = (
        _check(X, y, out, scratch, ridge_space(n, d)) if 0 <= alpha < math.inf else BAD_ARGUMENT
    )
    if status != _OK:
        return _fail(status, out)
    rows, coef, rest = _begin(X, y, scratch)
    problem = Problem(float(alpha), bool(fit_intercept))
    moments, rest = carve(rest, moments_shape(ladder.spanning_rows(n, problem), d, 1))
    outcome = ladder.fit(rows, problem, False, moments, coef, rest)
    return _deliver(outcome.status.value, coef, out)


@kernel
def least_squares(
    X: Floats, y: Floats, out: Floats, scratch: Floats, fit_intercept: bool = True
) -> int:
    """Minimise Σ r² into out, (1 + d,) with the intercept first. Return the status."""
    return ridge(X, y, 0.0, out, scratch, bool(fit_intercept))


@jitable
def pls_space(n: int, d: int, n_components: int) -> int:
    setting = pls_driver.Setting(max(n_components, 1), True)
    return _own_space(d) + pls_driver.fit_coef_space(max(n, 1), d, 1, setting)


@kernel
def pls(
    X: Floats, y: Floats, n_components: int, out: Floats, scratch: Floats, scale: bool = True
) -> int:
    """Fit partial least squares into out, (1 + d,) with the intercept first. Return the status.

    It is `RANK_DEFICIENT` if the data supports fewer components than were asked for.
    """
    (n, d), count = X.shape, int(n_components)
    valid = 1 <= count == n_components
    status = _check(X, y, out, scratch, pls_space(n, d, count)) if valid else BAD_ARGUMENT
    if status != _OK:
        return _fail(status, out)
    rows, coef, rest = _begin(X, y, scratch)
    setting = pls_driver.Setting(count, bool(scale))
    return _deliver(pls_driver.fit_coef(rows, setting, coef, rest).value, coef, out)


@jitable
def lad_space(n: int, d: int) -> int:
    return _own_space(d) + lad_problem.record_space(1, d) + lad_driver.fit_space(max(n, 1), d, 1)


@kernel
def lad(
    X: Floats, y: Floats, quantile: float, out: Floats, scratch: Floats, fit_intercept: bool = True
) -> int:
    """Fit a quantile exactly into out, (1 + d,) with the intercept first. Return the status."""
    n, d = X.shape
    status = _check(X, y, out, scratch, lad_space(n, d)) if 0 < quantile < 1 else BAD_ARGUMENT
    if status != _OK:
        return _fail(status, out)
    rows, coef, rest = _begin(X, y, scratch)
    record, rest = lad_problem.carve_record(1, d, rest)
    problem = lad_problem.Problem(float(quantile), bool(fit_intercept), lad_problem.NO_LIMIT)
    return _deliver(lad_driver.fit(rows, problem, coef, record, rest).value, coef, out)
