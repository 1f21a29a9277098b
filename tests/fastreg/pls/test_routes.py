import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from tests.designs import LAYOUTS
from tests.fastreg.pls.checks import assert_is_textbook, spectra


@pytest.mark.parametrize("seed", range(80))
def test_any_shape_layout_dtype_and_weights_equal_the_deflating_twin(seed):
    rng = np.random.default_rng(seed)
    n, d = (9 + seed % 9, 18 + seed // 2 % 17) if seed % 2 else (30 + 3 * seed, 1 + seed // 2 % 18)
    X = 40 + rng.standard_normal((n, d)) * rng.uniform(3, 12, d)
    X = list(LAYOUTS.values())[seed % 5](X.astype(rng.choice(["f8", "f4", "i8", "i2"])))
    y = rng.standard_normal((n, *[(), (1,), (3,), (21,)][rng.integers(4)])) * 10.0 ** (seed % 7 - 3)
    w = [None, rng.uniform(0, 3, n), rng.uniform(0, 1 / n, n), np.arange(n) % 4][rng.integers(4)]
    model = fr.PLSRegression(min(d, 4), scale=bool(rng.integers(2)))
    assert_is_textbook(model.fit(X, y, w), X, y, w)


@pytest.mark.parametrize(("n", "d"), [(30_000, 33), (301, 7003)])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, pd.DataFrame])
def test_large_fits_equal_the_twin_and_have_the_same_bits_on_one_thread(rng, n, d, layout):
    (X, y), w = spectra(rng, n, d), rng.uniform(0, 2, n)
    y = np.c_[y, X[:, 0] + rng.standard_normal(n)]
    model = fr.PLSRegression(4).fit(layout(X), y, w)
    assert_is_textbook(model, X, y, w, 1e-9)
    fr.set_num_threads(1)
    try:
        assert_array_equal(fr.PLSRegression(4).fit(layout(X), y, w).coef_, model.coef_)
    finally:
        fr.set_num_threads(None)


def mixed_columns(X):
    return pl.DataFrame(X).with_columns(pl.nth(range(0, X.shape[1], 97)).cast(pl.Int16))


def in_two_pieces(X):
    return pl.concat([pl.DataFrame(X[:5]), pl.DataFrame(X[5:])], rechunk=False)


WIDE_LAYOUTS = [*LAYOUTS.values(), mixed_columns, in_two_pieces]


@pytest.mark.parametrize("seed", range(21))
def test_wide_data_that_is_read_in_place_equals_the_twin(seed):
    rng, layout = np.random.default_rng(seed), WIDE_LAYOUTS[seed % 7]
    n, d = [(531, 1003), (131, 4101), (90, 6001)][seed % 3]
    X = np.round(rng.uniform(5, 50, (n, 1)) * rng.standard_normal((n, d))) + 1000 * (seed % 2)
    y, w = rng.standard_normal((n, 1 + seed % 4 // 2)), [None, np.arange(n) % 4][rng.integers(2)]
    X = X.astype(rng.choice(["f8", "f4", "i2"]))
    model, plain = fr.PLSRegression(4).fit(layout(X), y, w), fr.PLSRegression(4).fit(1.0 * X, y, w)
    assert_is_textbook(model, X, y, w)
    assert_allclose(model.distances(X[:1])[2:], plain.distances(X[:1])[2:], rtol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_wild_row_of_zero_weight_leaves_no_trace_in_large_wide_data(rng, order):
    X, y = rng.standard_normal((40, 14_000)), rng.standard_normal(40)
    X[7] = 1e308
    model = fr.PLSRegression(3).fit(np.asarray(X, order=order), y, np.arange(40) != 7)
    assert_is_textbook(model, np.delete(X, 7, 0), np.delete(y, 7))


def peak_of_a_warm_fit(model, *data):
    model.fit(*data)
    tracemalloc.start()
    model.fit(*data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("noise", [1, 1e-3])
def test_a_tall_fit_keeps_to_its_memory_budget(rng, dtype, noise):
    X, y = spectra(rng, 200_000, 20, noise)
    X, model = X.astype(dtype), fr.PLSRegression(10)
    assert peak_of_a_warm_fit(model, X, y) < 0.05 * X.nbytes + 4e6


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), np.float32, np.int16, mixed_columns])
@pytest.mark.parametrize("t", [1, 3])
def test_few_components_of_many_tall_columns_need_no_products_and_no_copy(rng, layout, t):
    X = np.round(rng.uniform(5, 50, (6001, 1)) * rng.standard_normal((6001, 351))) + 1000
    y, w = X[:, :t] + rng.standard_normal((6001, t)), np.arange(6001) % 4 if t > 1 else None
    given, model = layout(X), fr.PLSRegression(3)
    assert peak_of_a_warm_fit(model, given, y, w) < 351 * 351 * 8
    assert_is_textbook(model, X, y, w)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("wild", [False, True])
def test_weak_components_of_tall_spectra_are_found_without_products(rng, dtype, wild):
    (X, y), w = spectra(rng, 4001, 401, 1e-3), rng.uniform(0, 2, 4001)
    X, w[1], model = X.astype(dtype), 0, fr.PLSRegression(9)
    given = np.where(np.arange(4001)[:, None] == 1, np.finfo(dtype).max, X) if wild else X
    assert peak_of_a_warm_fit(model, given, y, w) < 401 * 401 * 8
    assert_is_textbook(model, X, y, w, 1e-9)


@pytest.mark.parametrize("row", [0, 1])
def test_tall_spectra_with_a_missing_value_are_refused(rng, row):
    X, y = spectra(rng, 3000, 200, 1e-4)
    X[row, 7] = np.nan
    with pytest.raises(ValueError, match=f"row {row}"):
        fr.PLSRegression(6).fit(X, y)
