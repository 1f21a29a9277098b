import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastreg import scenarios

KINDS = [getattr(scenarios, name) for name in scenarios.__all__ if name != "Scenario"]


def slopes(X, y):
    return np.linalg.lstsq(np.c_[np.ones(len(y)), X], y)[0][1:]


@pytest.mark.parametrize("make", KINDS)
def test_a_seed_fixes_the_data(make):
    assert_array_equal(make(seed=3).y, make(seed=3).y)
    assert not np.array_equal(make(seed=3).y, make(seed=4).y)


@pytest.mark.parametrize("make", KINDS)
def test_the_signal_is_the_expected_target(make):
    data = make(50_000, 3)
    errors = data.y - data.signal
    assert np.abs([errors.mean(), *data.X.T @ errors / 50_000]).max() < errors.std() * 0.02


def test_each_dial_at_zero_gives_linear_data():
    for data in (
        scenarios.outliers(share=0),
        scenarios.outliers(size=0),
        scenarios.nonlinear(curvature=0),
        scenarios.sparse(share=0),
        scenarios.collinear(1000, 5, correlation=0),
        scenarios.drift(amount=0),
    ):
        assert_allclose(data.y, scenarios.linear().y, atol=1e-12)


def test_collinear_columns_have_their_correlation_and_a_unit_signal():
    data = scenarios.collinear(50_000, 6, correlation=0.9, noise=0)
    assert_allclose(np.corrcoef(data.X.T)[0], 0.9 ** np.arange(6), atol=0.01)
    assert data.signal.var() == pytest.approx(1, abs=0.03)
    assert_allclose(slopes(data.X, data.y), data.coef)


def test_abrupt_drift_changes_once_and_gradual_drift_steadily():
    X, y, coef, *_ = scenarios.drift(100, abrupt=True, noise=0)
    assert_allclose([slopes(X[:50], y[:50]), slopes(X[50:], y[50:])], coef[[0, -1]])
    steps = np.linalg.norm(np.diff(scenarios.drift(101, amount=3).coef, axis=0), axis=1)
    assert_allclose(steps, 0.03)


@pytest.mark.parametrize("setting", [{"share": 1.5}, {"n": 0}, {"noise": -1}, {"seed": None}])
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        scenarios.outliers(**setting)
