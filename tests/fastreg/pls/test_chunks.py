import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg._weakness import looks_weak
from tests.fastreg.pls.checks import assert_is_textbook, spectra, table


@pytest.mark.parametrize("cuts", [[1, 2, 3, 40], [45], range(7, 60, 7)])
@pytest.mark.parametrize("scale", [True, False])
def test_any_split_of_the_rows_gives_the_model_of_one_fit(rng, cuts, scale):
    (X, y), w = spectra(rng, 60, 9), rng.uniform(0, 2, 60)
    y = np.c_[y, X[:, 0] ** 2]
    chunks = [(X[part], y[part], w[part]) for part in np.split(rng.permutation(60), cuts)]
    streamed, merged, resumed = (fr.PLSRegression(5, scale=scale) for _ in range(3))
    resumed.fit(*(np.concatenate(part) for part in zip(*chunks[:-1], strict=True)))
    for chunk in chunks:
        streamed.partial_fit(*chunk)
        merged.merge(fr.PLSRegression(5, scale=scale).partial_fit(*chunk))
    whole = fr.PLSRegression(5, scale=scale).fit(X, y, w).distances(X)
    for model in streamed, merged, resumed.partial_fit(*chunks[-1]):
        assert_is_textbook(model, X, y, w)
        assert_allclose(model.distances(X)[2:], whole[2:], rtol=1e-9)


def test_meats_in_chunks_keeps_its_late_components(reference_data):
    X, Y = np.hsplit(table(reference_data, "meats"), [100])
    model = fr.PLSRegression(25).fit(X[:120], Y[:120])
    for start in range(120, 215, 19):
        model.partial_fit(X[start : start + 19], Y[start : start + 19])
    assert_is_textbook(model, X, Y, None, 1e-9)


@pytest.mark.parametrize(("order", "resumable"), [("C", False), ("F", True)])
def test_weak_components_of_large_data_keep_their_digits(rng, order, resumable):
    (X, y), w = spectra(rng, 3000, 200, 1e-4), rng.uniform(0, 2, 3000)
    model = fr.PLSRegression(6).fit(np.asarray(X, order=order), y, w)
    assert_is_textbook(model, X, y, w, 1e-9)
    if resumable:
        assert_is_textbook(model.partial_fit(X, y, w), X, y, 2 * w, 1e-9)
    else:
        with pytest.raises(ValueError, match="badly conditioned"):
            model.partial_fit(X, y)


def test_a_fit_carries_on_if_only_some_rows_suggest_weak_components(rng):
    X, y = spectra(rng, 3000, 200, 1e-4)
    X[2:20] += rng.standard_normal((18, 200))
    assert looks_weak(X, 6)
    model = fr.PLSRegression(6).fit(X, y)
    assert_is_textbook(model.partial_fit(X, y), X, y, np.full(3000, 2.0))


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, pl.DataFrame, np.float32])
def test_a_nearly_square_fit_carries_on_though_it_put_off_its_products(rng, tmp_path, layout):
    (X, y), w = spectra(rng, 500, 301, 1), np.arange(500) % 3
    X = X.astype(np.float32).astype(float)
    head = layout(X[:400].copy()), y[:400].copy(), w[:400].copy()
    models = [fr.PLSRegression(2).fit(*head) for _ in range(4)]
    assert models[0]._put_off
    assert_is_textbook(models[0], X[:400], y[:400], w[:400])
    limits = fr.PLSRegression(2).partial_fit(*head).distances(X)[2:]
    for array in head[layout is pl.DataFrame :]:
        array[:] = 0
    assert_allclose(models[1].distances(X)[2:], limits, rtol=1e-9)
    models[2].save(tmp_path / "model")
    models[2:] = fr.load(tmp_path / "model"), pickle.loads(pickle.dumps(models[3]))
    assert models[3]._put_off is None
    for model in models:
        assert_is_textbook(model.partial_fit(X[400:], y[400:], w[400:]), X, y, w)


def test_a_nearly_square_fit_knows_the_rounding_of_float32(rng):
    X = np.float32(rng.standard_normal((400, 1)) * rng.standard_normal(390))
    y = rng.standard_normal(400)
    model = fr.PLSRegression(2).fit(X, y)
    assert model.n_components_ == model.partial_fit(X[:0], y[:0]).merge(model).n_components_ == 1


def test_a_wide_fit_takes_no_further_rows(rng):
    X, y = spectra(rng, 10, 30)
    with pytest.raises(ValueError, match="wide"):
        fr.PLSRegression().fit(X, y).partial_fit(X, y)


def test_further_rows_follow_many_tall_columns_only_from_partial_fit_or_with_more_components(rng):
    X, y = spectra(rng, 4000, 275, 1)
    head, tail = (X[:3000], y[:3000]), (X[3000:], y[3000:])
    with pytest.raises(ValueError, match="few PLS components"):
        fr.PLSRegression(2).fit(*head).partial_fit(*tail)
    assert_is_textbook(fr.PLSRegression(2).partial_fit(*head).partial_fit(*tail), X, y)
    assert_is_textbook(fr.PLSRegression(3).fit(*head).partial_fit(*tail), X, y)
