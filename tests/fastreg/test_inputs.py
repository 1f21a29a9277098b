import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg._inputs import as_numbers
from fastreg_kernels.matrix import DTYPES, PIECES
from tests.designs import LAYOUTS

DAYS = np.array(["2020-01-01", "2020-01-02"], "M8[D]")


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (list(np.ma.masked_equal([[1, 2], [3, 4]], 4)), "missing value .* row 1, column 1"),
        (pd.DataFrame({"a": [1.0, pd.NA]}), "missing value .* row 1, column 'a'"),
        ([[0.5, DAYS[0]], [1.5, DAYS[1]]], "a date or a duration at row 0, column 1"),
    ],
)
def test_cells_that_numpy_would_turn_into_numbers_or_choke_on_are_named(X, message):
    with pytest.raises(ValueError, match=message):
        fr.LinearRegression().fit(X, [1, 2])


def in_chunks(library, columns, cuts):
    table = pa.table({name: pa.chunked_array(np.split(c, cuts)) for name, c in columns.items()})
    return table if library == "pyarrow" else pl.from_arrow(table, rechunk=False)


def mixed_columns(rng, n):
    dtypes = ["f8", "f4", "i8", "i4", "i2", "u1"]
    return {dtype: rng.uniform(0, 99, n).astype(dtype) for dtype in dtypes}


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_a_table_in_chunks_gives_the_results_of_its_numbers(rng, library):
    columns = mixed_columns(rng, 12_000)
    table, X = in_chunks(library, columns, [3, 4101, 9000]), np.array([*columns.values()], float).T
    y, groups = X.sum(1) + rng.standard_normal(len(X)), rng.integers(40, size=len(X))
    for kind in fr.LinearRegression, fr.RecursiveLeastSquares, fr.PLSRegression, fr.LADRegression:
        model = kind().fit(table, y)
        assert_allclose(model.coef_, kind().fit(X, y).coef_, rtol=1e-10)
        assert_allclose(model.predict(table), X @ model.coef_ + model.intercept_, rtol=1e-12)
    for many in (
        lambda X: fr.fit_groups(fr.Ridge(), X, y, groups),
        lambda X: fr.fit_rolling(fr.Ridge(), X, y, 200),
    ):
        assert_allclose(many(table).coef, many(X).coef, rtol=1e-8)


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_a_table_in_chunks_is_not_copied(rng, library):
    table, y = in_chunks(library, mixed_columns(rng, 400_000), 4), rng.standard_normal(400_000)
    fr.LinearRegression().fit(table, y)
    arrow = pa.total_allocated_bytes()
    tracemalloc.start()
    read, _ = as_numbers(table, "X")
    fr.LinearRegression().fit(read, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak + pa.total_allocated_bytes() - arrow < len(y)
    # Polars' own allocations are not traced, so look at what the kernels are given as well.
    assert set(read.matrix.owner[0][1::3]) == {PIECES}


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
@pytest.mark.parametrize("missing", [None, np.nan])
@pytest.mark.parametrize("n", [10, 10_000])
def test_a_missing_value_in_a_later_chunk_is_named(library, missing, n):
    values = np.arange(float(n)).astype(object)
    values[-2] = missing
    with pytest.raises(ValueError, match=rf"missing value .* row {n - 2}, column 'a'"):
        fr.LinearRegression().fit(in_chunks(library, {"a": values}, 2), np.ones(n))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_a_prediction_does_not_depend_on_the_rows_around_it(rng, layout, dtype):
    X = layout(rng.uniform(0, 99, (3001, 21)).astype(dtype))
    model = fr.Ridge().fit(X, X[:, 0] ** 2 + 2000)
    assert model.predict(X[5:]).tolist() == model.predict(X)[5:].tolist()
    assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_, atol=1e-10)


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "boolean", "category", "f2", "O"])
def test_pandas_columns_of_other_dtypes_are_read_as_their_numbers(dtype):
    X = pd.DataFrame({"a": pd.Series([0, 1, 1, 0]).astype(dtype), "b": [1.0, 2, 4, 8]})
    y = pd.Series([0, 1, 1, 0]).astype(dtype)
    if dtype == "category":
        with pytest.raises(ValueError, match="column 'a' of X holds values of type"):
            fr.LinearRegression().fit(X, y)
    else:
        assert_allclose(fr.LinearRegression().fit(X, y).coef_, [1, 0], atol=1e-14)


@pytest.mark.parametrize("dtype", [*DTYPES, bool])
def test_few_rows_of_any_dtype_are_predicted_with_a_strided_coef_too(rng, dtype):
    X = rng.integers(0, 3, (9, 10)).astype(dtype)[:, ::2]
    model = fr.Ridge().fit(X, rng.standard_normal(9))
    for coef in model.coef_, np.arange(10.0)[::-2]:
        model.coef_ = coef
        assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_, rtol=1e-12)


@pytest.mark.parametrize("source", [np.ndarray.tolist, np.asfortranarray])
def test_a_summary_keeps_the_rows_of_a_polars_frame_that_is_edited_later(rng, source):
    X, y = rng.standard_normal((50, 2)), rng.standard_normal(50)
    table = pl.DataFrame(source(X), schema=["a", "b"], orient="row")
    summary = fr.LinearRegression().fit(table, y).summary(table, y)
    table[0, "a"] = 99.0
    table.drop_in_place("b")
    Q = np.linalg.qr(np.c_[np.ones(50), X]).Q
    assert_allclose(summary.diagnostics.leverage, (Q * Q).sum(1))


def test_polars_widest_integers_are_numbers():
    x = pl.Series("x", [0, 1, 2], pl.Int128)
    assert_allclose(fr.LinearRegression().fit(x.to_frame(), x + x).coef_, [2])
