from fractions import Fraction

import mpmath
import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import QuantileRegressor, Ridge

from asv_bench import truth
from asv_bench.data import coefficients, joined


def test_the_sliced_gram_matrix_has_thirty_digits(rng):
    A = rng.standard_normal((500, 2))
    exact = sum(Fraction(a) * Fraction(b) for a, b in A)
    with mpmath.workdps(60):
        assert abs(truth.exact_gram(A)[0, 1] * exact.denominator / exact.numerator - 1) < 1e-29


@pytest.mark.parametrize("n", [5, 20, 200])
def test_ridge_agrees_with_scikit_learn(rng, n):
    X, y, w = 5 + rng.standard_normal((n, 8)), rng.standard_normal((n, 2)), rng.uniform(1, 2, n)
    expected = coefficients(Ridge(2.0, solver="svd").fit(X, y, w))
    np.testing.assert_allclose(truth.ridge(X, y, w, 2.0), expected, rtol=1e-9)


def test_pls_agrees_with_scikit_learn(rng):
    X, y = 5 + rng.standard_normal((30, 8)), rng.standard_normal(30)
    model = PLSRegression(3).fit(X, y)
    expected = joined(model.predict(np.zeros((1, 8))), model.coef_)
    np.testing.assert_allclose(truth.pls_path(X, y, None, 3)[-1], expected, rtol=1e-9)


def test_the_lad_bound_tells_the_optimum_from_a_plane_beside_it(rng):
    X, y = rng.standard_normal((300, 3)), rng.standard_t(2, 300)
    best = coefficients(QuantileRegressor(alpha=0).fit(X, y))
    assert truth.lad_judge(X, y, None)(best) < 1e-12
    assert truth.lad_judge(X, y, None)(best + 1e-5) > 1e-9
    assert truth.lad_judge(X, y, None)(best + 1) > 1e-3
