"""Pivoted QR, against LAPACK's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import qr

from fastreg_kernels.crew import borrowed
from fastreg_kernels.jit import kernel
from fastreg_kernels.pivoting import pivot, pivot_space


@kernel
def run(B, order, start, negligible, scratch):
    return pivot(B, order, start, negligible, scratch)


def steps(B, order, start, negligible):
    with borrowed():
        return run(B, order, start, negligible, np.empty(pivot_space(*B.shape)))


@pytest.mark.parametrize(("m", "d"), [(1, 1), (1, 5), (7, 7), (16, 3), (33, 90), (150, 301)])
def test_it_finds_lapacks_order_and_factor(rng, m, d):
    X = rng.standard_normal((m, d)) * np.geomspace(1, 1e-9, m)[:, None]
    R, expected = qr(X, mode="r", pivoting=True)
    B, order = X.T.copy(), np.arange(d)
    assert steps(B, order, 0, 0.0) == min(m, d)
    assert_array_equal(order[: min(m, d)], expected[: min(m, d)])
    assert_allclose(abs(B.T[:, np.argsort(order)]), abs(R[:, np.argsort(expected)]), atol=1e-14)


def test_it_stops_at_the_rank_and_can_go_on(rng):
    X = rng.standard_normal((20, 6)) @ rng.standard_normal((6, 30))
    X += 1e-9 * rng.standard_normal(X.shape)
    B, order = X.T.copy(), np.arange(30)
    assert steps(B, order, 0, 1e-12) == 6
    assert steps(B, order, 6, 0.0) == 20
    assert_allclose(abs(B.diagonal()), abs(qr(X, pivoting=True)[1].diagonal()), rtol=1e-4)
