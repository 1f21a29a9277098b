"""Long streams share their columns among threads, which must change no bit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg_kernels.rls import relay
from fastreg_kernels.simd import LANES
from tests.naive.rls import discounted_fit


@pytest.fixture(params=[2, 3, 4])
def legs(request, monkeypatch):
    """Run every stream in that many legs, and in short laps, however few the cores."""
    monkeypatch.setattr(relay, "_count_legs", lambda *_: request.param)
    monkeypatch.setattr(relay, "_LAP_BLOCKS", 5)
    return request.param


@pytest.fixture
def laps(monkeypatch):
    """Whether each lap succeeded."""
    outcomes, run_lap = [], relay.run_lap

    def noting(*arguments):
        outcomes.append(run_lap(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(relay, "run_lap", noting)
    return outcomes


def problem(rng, n, d):
    X = rng.standard_normal((n, d)) + 50
    return X, X @ rng.standard_normal(d) + rng.standard_normal(n)


def assert_as_row_by_row(X, y, w, **settings):
    model, single = (fr.RecursiveLeastSquares(**settings) for _ in range(2))
    errors = [single.update(*row) for row in zip(X, y, w, strict=True)]
    assert_array_equal(model.filter(X, y, w).error, errors)
    assert_array_equal(model.state_, single.state_)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("further", [0, 1, LANES - 1])
def test_legs_give_the_bits_of_single_rows(rng, legs, laps, intercept, further):
    X, y = problem(rng, 700, 2 * legs * LANES + further)
    X[:, -1], X[:, -2], X[:300, 1] = X[:, 0] + X[:, 2], 7.0, 0.0
    assert_as_row_by_row(X, y, rng.integers(0, 3, 700), forgetting=0.99, fit_intercept=intercept)
    assert len(laps) > 1
    assert all(laps)


@pytest.mark.parametrize("quiet", [0, -1])
def test_a_slope_lost_in_any_leg_is_pinned_as_row_by_row(rng, legs, laps, quiet):
    X, y = problem(rng, 1500, 2 * legs * LANES)
    X[200:1200, quiet] = 3.0
    assert_as_row_by_row(X, y, np.ones(len(y)), forgetting=0.9)
    assert set(laps) == {True, False}


def test_columns_that_are_hard_to_tell_from_rounding_are_judged_as_row_by_row(rng, legs, laps):
    X, y = problem(rng, 3000, 2 * legs * LANES)
    X[:, 1::2] = X[:, ::2] + 1e-9 * X[:, 1::2]
    assert_as_row_by_row(X, y, np.ones(len(y)))
    assert not all(laps)


@pytest.mark.parametrize("column", [0, -1])
def test_a_row_refused_by_any_leg_is_named_and_changes_nothing(rng, legs, column):
    X, y = problem(rng, 700, 2 * legs * LANES)
    model = fr.RecursiveLeastSquares().fit(X, y)
    before, X[650, column] = model.state_.copy(), 1e200
    with pytest.raises(ValueError, match="row 650"):
        model.partial_fit(X, y)
    assert_array_equal(model.state_, before)


def test_every_leg_has_columns():
    for d in range(relay._FEWEST_COLUMNS, 300):
        for legs in range(2, min(relay._MOST_LEGS, max(2, d // relay._FEWEST_COLUMNS)) + 1):
            assert np.diff(relay.new_team(100, d, legs).cuts).min() > 0


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_threads_change_no_bit_of_a_long_stream(rng, dtype):
    X, y = (array.astype(dtype) for array in problem(rng, 6000, 37))
    shared = fr.RecursiveLeastSquares(0.999).fit(np.asfortranarray(X), y)
    fr.set_num_threads(1)
    try:
        alone = fr.RecursiveLeastSquares(0.999).fit(X, y)
    finally:
        fr.set_num_threads(None)
    assert_array_equal(shared.state_, alone.state_)
    assert_allclose(shared.coef_, discounted_fit(X, y, 0.999)[1:], atol=1e-9)
