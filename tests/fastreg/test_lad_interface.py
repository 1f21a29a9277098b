import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_estimator

import fastreg as fr
from fastreg import LADRegression as LAD
from tests.designs import LAYOUTS
from tests.lad_problems import SHAPES, coefficients, heavy_tailed

pytestmark = pytest.mark.filterwarnings("error:LADRegression stopped")


@pytest.mark.parametrize("shape", SHAPES)
def test_each_target_is_as_if_fitted_alone(rng, shape):
    X, y = heavy_tailed(rng, *shape)
    Y = np.c_[y, 1e6 + rng.standard_normal(len(y)), np.full(len(y), 2.0)]
    for design in X, np.c_[X, X[:, 0]]:
        model = LAD(0.4).fit(design, Y)
        for k in range(3):
            alone = coefficients(LAD(0.4).fit(design, Y[:, k]))
            assert_allclose([model.intercept_[k], *model.coef_[k]], alone, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("shape", [*SHAPES, (700, 150)])
def test_layouts_dtypes_and_threads_give_the_same_fit(rng, shape):
    X, y = heavy_tailed(rng, *shape)
    X = np.round(1000 * X)
    expected = coefficients(LAD().fit(X, y))
    for dtype in "f8", "f4", "i2":
        for arrange in LAYOUTS.values():
            model = LAD().fit(arrange(X.astype(dtype)), y)
            assert_allclose(coefficients(model), expected, rtol=1e-12)
    fr.set_num_threads(1)
    try:
        assert_array_equal(coefficients(LAD().fit(X, y)), expected)
    finally:
        fr.set_num_threads(None)


@pytest.mark.parametrize("shape", SHAPES)
def test_max_iter_warns_and_keeps_a_usable_fit(rng, shape):
    X, y = heavy_tailed(rng, *shape)
    full = LAD().fit(X, y)
    assert_array_equal(LAD(max_iter=full.n_iter_).fit(X, y).coef_, full.coef_)
    for limit in 1, 3:
        with pytest.warns(UserWarning, match=f"stopped after {limit} iterations"):
            model = LAD(max_iter=limit).fit(X, y)
        assert model.n_iter_ == limit
        assert_allclose(model.coef_, full.coef_, atol=1)


@pytest.mark.parametrize(
    "setting",
    [{"quantile": q} for q in (0, 1, np.nan, "0.5")] + [{"max_iter": m} for m in (0, 2.5)],
)
def test_bad_settings_are_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        LAD(**setting).fit([[0], [1]], [0, 1])


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")
def test_scikit_learn_accepts_the_estimator():
    check_estimator(LAD(), on_skip=None)


def test_a_small_design_that_lacks_rank_has_the_same_bits_in_one_call(rng, monkeypatch):
    X, y = np.eye(4)[rng.integers(4, size=61)], rng.standard_normal(61)
    later = [fr.LADRegression().fit(X, y) for _ in range(2)][1]
    monkeypatch.setattr("fastreg_kernels.lad.quick.any_rank", lambda: None)
    first = fr.LADRegression().fit(X, y)
    assert np.array_equal(first.predict(X), later.predict(X))
    assert first.n_iter_ == later.n_iter_
