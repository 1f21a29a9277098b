"""The factor of the rows, against LAPACK's QR."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_triangular

from fastreg_kernels.matrix import Rows, matrix
from fastreg_kernels.measuring import measure
from fastreg_kernels.moments import HEAD
from fastreg_kernels.qr import factor_rows
from fastreg_kernels.scratch import NO_SCRATCH
from tests.designs import conditioned


def check_factor(rng, X, condition):
    n, d = X.shape
    Y, w = rng.standard_normal((n, 3)), rng.uniform(1, 2, n)
    rows, moments = Rows(matrix(X), matrix(Y), matrix(w)), np.empty((HEAD + d, d + 3))
    measure(rows, False, 0.0, moments, NO_SCRATCH)
    factor_rows(rows, moments, NO_SCRATCH)
    R = np.linalg.qr(np.c_[X, Y] * np.sqrt(w)[:, None], mode="r")[:d]
    R *= np.sign(R.diagonal())[:, None]
    ours, error = moments[HEAD:], 1e-14 * condition
    assert_allclose(solve_triangular(R[:, :d], ours[:, :d].T, trans="T"), np.eye(d), atol=error)
    assert_allclose(ours[:, d:], R[:, d:], atol=error * np.sqrt(n))


@pytest.mark.parametrize("condition", [1, 30, 1e4, 1e6, 1e11])
@pytest.mark.parametrize(("n", "d"), [(40, 2), (217, 7), (9000, 9), (500, 26), (700, 131)])
def test_the_factor_of_the_rows_is_as_good_as_lapacks_in_weak_directions(rng, n, d, condition):
    check_factor(rng, conditioned(rng, n, d, condition), condition)


@pytest.mark.parametrize("weak", [[1], [28], [1, 2, 3], [4, 13, 27, 28], range(1, 29, 2)], ids=str)
@pytest.mark.parametrize("n", [50, 433, 9000])
def test_weak_columns_may_stand_anywhere_among_strong_ones(rng, n, weak):
    X = rng.standard_normal((n, 29))
    for j in weak:
        X[:, j] = X[:, j - 1] + X[:, 0] + 1e-4 * X[:, j]
    check_factor(rng, X, np.linalg.cond(X))
