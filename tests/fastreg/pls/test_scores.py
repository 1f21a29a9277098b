import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import cross_decomposition
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import fastreg as fr
from tests.fastreg.pls.checks import assert_close, spectra
from tests.naive.pls import pls


@pytest.mark.parametrize("scale", [True, False])
def test_signs_scales_and_scores_are_scikit_learns(rng, scale):
    X, y = spectra(rng, 50, 12)
    ours = fr.PLSRegression(4, scale=scale).fit(X, y)
    theirs = cross_decomposition.PLSRegression(4, scale=scale).fit(X, y)
    for name in "x_weights_", "x_loadings_", "y_loadings_", "x_rotations_":
        assert_close(getattr(ours, name), getattr(theirs, name))
    scores = ours.fit_transform(X, y)
    assert_close(scores, theirs.transform(X))
    assert_close(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    assert_close(make_pipeline(ours, fr.LinearRegression()).fit(X, y).predict(X), theirs.predict(X))


@pytest.mark.parametrize("scale", [True, False])
def test_distances_follow_their_definitions(rng, scale):
    X, y = spectra(rng, 40, 9)
    new, twin = 5 + rng.standard_normal((7, 9)), pls(X, y, 3, scale)
    Z = (new - twin.x_mean_) / twin.x_scale_
    T, variances = Z @ twin.x_rotations_, np.var(X / twin.x_scale_ @ twin.x_rotations_, 0, ddof=1)
    distances = fr.PLSRegression(3, scale=scale).fit(X, y).distances(new)
    assert_close(distances.t2, (T**2 / variances).sum(1))
    assert_close(distances.q, ((Z - T @ twin.x_loadings_.T) ** 2).sum(1))
    assert distances.outside.all()


@pytest.mark.parametrize(("n", "d"), [(500, 12), (120, 100), (60, 400)])
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_new_samples_stay_within_each_limit_at_the_stated_rate(rng, n, d, level):
    within = []
    for _ in range(20):
        X, y = spectra(rng, n + 300, d)
        model = fr.PLSRegression(3, scale=False).fit(X[:n], y[:n])
        t2, q, t2_limit, q_limit = model.distances(X[n:], level)
        within.append([np.mean(t2 <= t2_limit), np.mean(q <= q_limit)])
    assert_allclose(np.mean(within, axis=0), level, atol=(1 - level) / 3)


def test_no_row_is_outside_components_that_span_x(rng):
    X, y = spectra(rng, 50, 4)
    distances = fr.PLSRegression(4).fit(X, y).distances(X)
    assert (distances.q < distances.q_limit).all()


@pytest.mark.parametrize("d", [9, 50])
@pytest.mark.parametrize("route", ["fit", "partial_fit", "cv"])
def test_rows_of_zero_weight_do_not_count_in_distances(rng, d, route):
    (X, y), w = spectra(rng, 30, d), np.arange(30) % 3 > 0

    def distances(*rows):
        if route == "cv":
            return fr.PLSRegressionCV(cv=None).fit(*rows).distances(X)
        return getattr(fr.PLSRegression(3), route)(*rows).distances(X)

    for ours, expected in zip(distances(X, y, w), distances(X[w], y[w]), strict=True):
        assert_allclose(ours, expected, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_pipeline_can_ask_for_scores_as_a_table(rng, library):
    X, y = spectra(rng, 20, 4)
    table = pd.DataFrame(X, range(20, 0, -1), list("abcd"))
    pipeline = clone(make_pipeline(fr.PLSRegression()).set_output(transform=library))
    scores = pipeline.fit_transform(table, y)
    assert type(scores).__module__.startswith(library)
    assert list(scores.columns) == ["plsregression0", "plsregression1"]
    assert list(scores.columns) == list(pipeline.get_feature_names_out())
    assert library == "polars" or scores.index.equals(table.index)
    assert_close(scores.to_numpy(), fr.PLSRegression().fit_transform(X, y))


@pytest.mark.parametrize("further", ["fit", "partial_fit"])
def test_nothing_derived_from_an_earlier_fit_outlives_it(rng, further):
    def derived(model):
        scores = model.transform(X)
        limits = [model.distances(X, level).q_limit for level in (0.9, 0.5)]
        return (
            scores,
            model.inverse_transform(scores),
            model.predict(X, 1),
            model.predict(X, 2),
            limits,
        )

    X, y = spectra(rng, 80, 9)
    model = fr.PLSRegression(3).fit(X[:40], y[:40])
    derived(model)
    model.fit(X, y) if further == "fit" else model.partial_fit(X[40:], y[40:])
    found = derived(model)
    for ours, expected in zip(found, derived(fr.PLSRegression(3).fit(X, y)), strict=True):
        assert_close(ours, expected)
    assert found[-1][0] > found[-1][1]
    assert_close(found[3], fr.PLSRegression(2).fit(X, y).predict(X))
