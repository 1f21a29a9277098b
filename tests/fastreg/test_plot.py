import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import fastreg as fr

NAMES = ["_hidden", r"$\broken{$", "plain"]


def new_axes():
    return Figure((3, 2), dpi=40).subplots()


def test_every_figure_draws_on_its_axes_with_names_as_text(rng):
    X = pd.DataFrame(rng.standard_normal((40, 3)), columns=NAMES)
    y = pd.Series(X.sum(axis=1) + rng.standard_normal(40), name=NAMES[1])
    pls = fr.PLSRegressionCV().fit(X, y)
    trace, guess = fr.RecursiveLeastSquares().filter(X, y, return_coef=True), pls.predict(X)
    calls = {
        "correlation": (X, y),
        "features": (X, y, [NAMES[1]]),
        "errors": (y, dict.fromkeys(NAMES, guess)),
        "ridge_path": (X, y),
        "coefficients": (trace, pd.date_range("2020", periods=40), NAMES),
        **dict.fromkeys(["predicted", "residuals", "qq"], (y, guess)),
        **dict.fromkeys(["cv_curve", "loadings", "vip"], (pls,)),
    }
    assert sorted(calls) == fr.plot.__all__
    for name, arguments in calls.items():
        ax = new_axes()
        assert getattr(fr.plot, name)(*arguments, ax=ax) is ax
        assert ax.get_xlabel()
        assert ax.get_ylabel()
        ax.figure.savefig(io.BytesIO(), format="raw")
        if name in ("errors", "ridge_path", "coefficients"):
            assert [text.get_text() for text in ax.get_legend().get_texts()] == NAMES


def test_correlations_are_numpys_and_a_constant_is_blank(rng):
    X = 1e6 + rng.standard_normal((50, 4)) @ rng.standard_normal((4, 4))
    shown = fr.plot.correlation(np.c_[np.ones(50), X[:, :3]], X[:, 3], ax=new_axes()).images[0]
    assert_allclose(shown.get_array()[1:, 1:], np.corrcoef(X.T))
    assert shown.get_array().mask[0].all()


def test_many_points_become_counts_that_keep_an_outlier(rng):
    y, guess = rng.standard_normal((2, 200_000))
    y[7] = 1000
    ax = fr.plot.residuals(y, guess, ax=new_axes())
    counts = ax.collections[0].get_array()
    assert (counts.sum(), counts[-1].sum()) == (200_000, 1)
    points = fr.plot.qq(y, guess, ax=new_axes()).collections[0].get_offsets()
    assert len(points) < 2000
    assert_allclose(points[-1], [stats.norm.isf(0.5 / 200_000), 1000 - guess[7]])
    assert "off the axis" in fr.plot.errors(y, guess, ax=new_axes()).get_xlabel()


def test_a_long_line_is_thinned_but_keeps_its_spikes_and_gaps(rng):
    coef = rng.random((100_003, 1))
    coef[[555, 70_001, 100_002], 0] = -9, np.nan, 9
    drawn = fr.plot.coefficients(coef, ax=new_axes()).lines[0].get_ydata()
    assert len(drawn) < 5000
    assert (np.nanmin(drawn), np.nanmax(drawn), np.isnan(drawn).sum()) == (-9, 9, 1)


def test_the_ridge_path_is_the_ridge_solution(rng):
    X, y = rng.standard_normal((20, 1)), rng.standard_normal(20)
    x = X[:, 0] - X.mean()
    line = fr.plot.ridge_path(X, y, [10, 1], ax=new_axes()).lines[-1]
    assert_allclose(line.get_ydata(), x @ y / (x @ x + np.array([1, 10])))


@pytest.mark.parametrize("n", [1, 10_000])
def test_constant_data_can_be_drawn(n):
    for draw in (fr.plot.predicted, fr.plot.residuals, fr.plot.qq, fr.plot.errors):
        ax = draw(np.ones(n), np.ones(n), ax=new_axes())
        ax.figure.savefig(io.BytesIO(), format="raw")
        assert ax.has_data()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("predicted", ([1, 2], [1, np.nan]), "prediction has a missing value"),
        ("qq", ([1, 2], [1]), "prediction has 1 rows"),
        ("features", (np.eye(40), np.ones(40)), "pick 1 to 36"),
        ("features", (np.eye(2), [1, 2], ["a"]), "no column 'a'"),
        ("vip", (fr.PLSRegression(),), "needs a fitted PLS"),
        ("cv_curve", (fr.Ridge(),), "needs a fitted RidgeCV"),
    ],
)
def test_bad_input_is_named(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(fr.plot, name)(*arguments, ax=new_axes())


def test_rolling_slopes_are_named_after_their_columns(rng):
    X = pd.DataFrame(rng.standard_normal((30, 2)), columns=["market", "value"])
    ax = fr.plot.coefficients(fr.fit_rolling(fr.LinearRegression(), X, X.sum(axis=1), 10))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["market", "value"]


@pytest.mark.parametrize("columns", [None, 7, np.int64(7)])
def test_columns_of_one_name_each_get_their_own_panel(rng, columns):
    X, y = rng.standard_normal((5, 2)), rng.standard_normal(5)
    ax = fr.plot.features(pd.DataFrame(X, columns=[7, 7]), y, columns, ax=new_axes())
    assert_allclose([panel.collections[0].get_offsets()[:, 0] for panel in ax.child_axes], X.T)


def test_a_histogram_counts_errors_that_lie_far_apart_or_differ_by_rounding(rng):
    y, noise = rng.uniform(1, 2, (2, 500))
    for predictions in ({"near": y + noise, "far": y + noise + 100}, {"shifted": y + 7.1}):
        ax = fr.plot.errors(y, predictions, ax=new_axes())
        assert {steps.get_data().values.sum() for steps in ax.patches} == {500}
