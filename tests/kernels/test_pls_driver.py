import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg_kernels.jit import Kernel
from fastreg_kernels.matrix import Rows, absent, matrix
from fastreg_kernels.pls.driver import Setting, fit_coef, fit_coef_space
from fastreg_kernels.scratch import new_scratch
from fastreg_kernels.status import Status
from tests.designs import LAYOUTS, conditioned
from tests.naive.pls import pls


@Kernel
def compiled_fit_coef(rows, setting, coef, scratch):
    return fit_coef(rows, setting, coef, scratch)


def fit(X, y, setting, most_rows):
    rows = Rows(matrix(X), matrix(y), absent(len(X)))
    coef = np.empty((rows.y.d, 1 + rows.X.d))
    scratch = new_scratch(fit_coef_space(most_rows, rows.X.d, rows.y.d, setting))
    scratch.fill(np.nan)
    return compiled_fit_coef(rows, setting, coef, scratch), coef


@pytest.mark.parametrize("n", [7, 12, 13, 14, 300])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("condition", [10, 1e12])
def test_it_fits_any_fewer_rows_than_its_scratch_allows(rng, n, order, condition):
    X = np.array(conditioned(rng, 300, 13, condition)[:n], order=order)
    y, setting = rng.standard_normal((n, 2)), Setting(5, True)
    twin = pls(X, y, 5)
    status, coef = fit(X, y, setting, 300)
    assert status == Status.OK
    assert_allclose(coef[:, 1:], twin.coef_, atol=1e-9 * abs(twin.coef_).max())


@pytest.mark.parametrize("n", [200, 327, 328, 3001])
@pytest.mark.parametrize(("components", "unit"), [(2, 1.0), (2, 1e-170), (5, 1.0), (20, 1.0)])
def test_it_has_room_for_passes_over_tall_rows(rng, n, components, unit):
    X = rng.standard_normal((n, 2)) @ rng.standard_normal((2, 200))
    X, y = X + 1e-4 * rng.standard_normal(X.shape), rng.standard_normal(n)
    status, coef = fit(X * unit, y, Setting(components, True), 3001)
    assert status == Status.OK
    truth = pls(X, y, components).coef_
    assert_allclose(coef[0, 1:] * unit, truth, atol=1e-9 * abs(truth).max())


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("n", "d", "t"), [(3001, 203, 1), (1003, 411, 2), (2101, 2100, 1)])
def test_passes_convert_tall_rows_of_any_layout(rng, layout, n, d, t):
    X, y = rng.integers(900, 1100, (n, d), np.int16), rng.standard_normal((n, t))
    status, coef = fit(layout(X), y, Setting(2, True), n)
    truth = pls(1.0 * X, y, 2).coef_
    assert status == Status.OK
    assert_allclose(coef[:, 1:], truth, atol=1e-11 * abs(truth).max())


@pytest.mark.parametrize(("n", "d"), [(241_224, 35), (113_893, 57), (52_615, 111)])
def test_scratch_for_more_components_serves_fewer(n, d):
    lengths = [fit_coef_space(n, d, 1, Setting(k, True)) for k in range(1, d + 1)]
    assert lengths == sorted(lengths)


def test_the_status_tells_of_lost_rank_and_of_bad_values(rng):
    X, y = rng.standard_normal((9, 1)) * [1, 2], rng.standard_normal(9)
    assert fit(X, y, Setting(2, True), 9)[0] == Status.RANK_DEFICIENT
    X[3, 1] = np.inf
    assert fit(X, y, Setting(2, True), 9)[0] == Status.NON_FINITE
