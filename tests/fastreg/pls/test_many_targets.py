"""With many targets and features, each direction comes from Lanczos's method."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import hadamard

import fastreg as fr
from tests.naive.pls import pls


@pytest.mark.parametrize(
    ("n", "d", "t"), [(90, 41, 41), (200, 43, 150), (30, 170, 67), (300, 131, 130), (50, 7, 200)]
)
def test_components_equal_those_of_the_svd(rng, n, d, t):
    X, Y = rng.standard_normal((n, d)), rng.standard_normal((n, t))
    model, twin = fr.PLSRegression(6).fit(X, Y), pls(X, Y, 6)
    assert_allclose(model.x_weights_, twin.x_weights_, atol=1e-11)
    assert_allclose(model.coef_, twin.coef_, atol=1e-11)


@pytest.mark.parametrize("rank", [1, 3])
def test_targets_of_low_rank_and_constant_columns(rng, rank):
    X = rng.standard_normal((120, 60))
    Y = rng.standard_normal((120, rank)) @ rng.standard_normal((rank, 50))
    X[:, 0], Y[:, 0] = 2.0, 3.0
    model = fr.PLSRegression(4).fit(X, Y)
    assert_allclose(model.coef_, pls(X, Y, 4).coef_, atol=1e-11)
    assert not model.coef_[0].any()
    assert not model.coef_[:, 0].any()


@pytest.mark.parametrize("best", [0, 17, 62])
@pytest.mark.parametrize("gap", [0.5, 1e-6])
def test_the_strongest_of_orthogonal_pairs_is_found(best, gap):
    X, strengths = hadamard(64)[:, 1:].astype(float), np.linspace(0.5, 1 - gap, 63)
    strengths[best] = 1.0
    weights = fr.PLSRegression(1, scale=False).fit(X, X * strengths).x_weights_[:, 0]
    assert_allclose(weights, np.eye(63)[best], atol=1e-14 / gap)


def test_of_equal_directions_any_is_taken():
    X = hadamard(64)[:, 1:].astype(float)
    model = fr.PLSRegression(63).fit(X, X)
    assert_allclose(model.coef_, np.eye(63), atol=1e-12)
