import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg_kernels.jit import Kernel
from fastreg_kernels.matrix import Rows, absent, matrix
from fastreg_kernels.pls.driver import Setting, fit_coef, fit_coef_space
from fastreg_kernels.scratch import NO_SCRATCH, new_scratch
from fastreg_kernels.status import Status
from tests.designs import conditioned
from tests.naive.pls import pls


@Kernel
def compiled_fit_coef(rows, setting, coef, scratch):
    return fit_coef(rows, setting, coef, scratch)


def rows_of(X, y):
    return Rows(matrix(X), matrix(y), absent(len(X)))


@pytest.mark.parametrize("n", [7, 12, 13, 14, 300])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("condition", [10, 1e12])
def test_compiled_and_in_python_it_fits_any_fewer_rows_than_its_scratch_allows(
    rng, n, order, condition
):
    X = np.array(conditioned(rng, 300, 13, condition)[:n], order=order)
    y, setting = rng.standard_normal((n, 2)), Setting(5, True)
    twin = pls(X, y, 5)
    scratch = new_scratch(fit_coef_space(300, 13, 2, setting))
    for fit, room in (fit_coef, NO_SCRATCH), (compiled_fit_coef, scratch):
        scratch.fill(np.nan)
        coef = np.empty((2, 14))
        assert fit(rows_of(X, y), setting, coef, room) == Status.OK
        assert_allclose(coef[:, 1:], twin.coef_, atol=1e-9 * abs(twin.coef_).max())


def test_compiled_it_has_room_for_passes_over_tall_rows(rng):
    X = rng.standard_normal((3001, 2)) @ rng.standard_normal((2, 200))
    X += 1e-4 * rng.standard_normal(X.shape)
    y, setting, coef = rng.standard_normal(3001), Setting(5, True), np.empty((1, 201))
    scratch = new_scratch(fit_coef_space(3001, 200, 1, setting))
    assert compiled_fit_coef(rows_of(X, y), setting, coef, scratch) == Status.OK
    assert_allclose(coef[0, 1:], pls(X, y, 5).coef_, atol=1e-9 * abs(coef[0, 1:]).max())


def test_the_status_tells_of_lost_rank_and_of_bad_values(rng):
    X, y, coef = rng.standard_normal((9, 1)) * [1, 2], rng.standard_normal(9), np.empty((1, 3))
    assert fit_coef(rows_of(X, y), Setting(2, True), coef, NO_SCRATCH) == Status.RANK_DEFICIENT
    X[3, 1] = np.inf
    assert fit_coef(rows_of(X, y), Setting(2, True), coef, NO_SCRATCH) == Status.NON_FINITE
