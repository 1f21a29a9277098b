import os
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg_kernels.threads import thread_count
from tests.naive.normal_equations import solve

MODELS = [fr.LinearRegression(), fr.Ridge(5.0), fr.PLSRegression(3), fr.RecursiveLeastSquares(0.99)]


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    # A client in the configuration cannot be pickled, so a killed worker would never restart.
    with client.as_current(), dask.config.set(scheduler="distributed"):
        yield client


@pytest.fixture
def data(rng):
    X = 5 + rng.standard_normal((1000, 5))
    return X, X @ rng.standard_normal(5) + rng.standard_normal(1000), rng.uniform(0, 2, 1000)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_unlike_and_empty_chunks_give_the_model_of_one_fit(on_cluster, data, model):
    X, y, w = data
    rows = (0, 1, 99, 0, *[50] * 18)
    fitted = fr.dask.fit(model, da.from_array(X, (rows, 2)), da.from_array(y, 333), w)
    assert not hasattr(model, "coef_")
    expected = pickle.loads(pickle.dumps(model)).fit(X, y, w)
    assert_allclose(fitted.coef_, expected.coef_, rtol=1e-10)
    assert_allclose(fitted.intercept_, expected.intercept_, atol=1e-10)


@pytest.mark.parametrize("y_chunks", [100, 70])
def test_unknown_chunk_sizes(on_cluster, data, y_chunks):
    X, y, w = data
    features, target = da.from_array(X, 100), da.from_array(y, y_chunks)
    kept = features[da.from_array(w, 100) > 1], target[da.from_array(w, y_chunks) > 1]
    fitted = fr.dask.fit(fr.LinearRegression(), *kept)
    assert_allclose(fitted.coef_, solve(X[w > 1], y[w > 1])[1:], rtol=1e-10)


@pytest.mark.parametrize("y_partitions", [7, 3])
def test_data_frames_keep_their_column_names(on_cluster, data, y_partitions):
    X, y, w = data
    table = dd.from_pandas(pd.DataFrame(X, columns=list("abcde")).assign(y=y, w=w), npartitions=7)
    table = table[table.w > 0.5]
    target = table.y.repartition(npartitions=y_partitions)
    fitted = fr.dask.fit(fr.Ridge(), table[list("abcde")], target, table.w)
    assert_allclose(fitted.coef_, solve(X, y, w * (w > 0.5), alpha=1.0)[1:], rtol=1e-10)
    assert list(fitted.feature_names_in_) == list("abcde")


# LAD's third pass is the first that folds rows.
@pytest.mark.parametrize(
    ("model", "fatal_pass"), [(fr.Ridge(), 1), (MODELS[3], 1), (fr.LADRegression(), 3)], ids=repr
)
def test_a_killed_worker_changes_nothing(on_cluster, rng, tmp_path, model, fatal_pass):
    X = rng.standard_normal((100_000, 3))
    y = X @ [1, -2, 3] + rng.standard_t(2, len(X))

    def die_once(block, block_id):
        if block_id[0] == 6:
            passes = len(list(tmp_path.iterdir())) + 1
            (tmp_path / str(passes)).touch()
            if passes == fatal_pass:
                os._exit(1)
        return block

    features, target = da.from_array(X, 10_000), da.from_array(y, 10_000)
    undisturbed = fr.dask.fit(model, features, target)
    disturbed = fr.dask.fit(model, features.map_blocks(die_once, meta=X[:0]), target)
    assert (tmp_path / str(fatal_pass + 1)).exists()
    assert_array_equal(disturbed.coef_, undisturbed.coef_)


def test_tasks_use_one_thread():
    from fastreg.dask._partitions import Partition, in_worker

    assert in_worker(lambda *_: thread_count(), Partition(0, [], [], None)).compute() == 1


def test_bad_input_is_named(data):
    X, y, _ = data
    features = da.from_array(X, 100)
    with pytest.raises(ValueError, match="1000 rows, but y has 999"):
        fr.dask.fit(fr.Ridge(), features, y[1:])
    with pytest.raises(TypeError, match="five basic models"):
        fr.dask.fit("ridge", features, y)
    X[205, 3] = np.inf
    with pytest.raises(ValueError, match="partition 2, X has infinity at row 5, column 3"):
        fr.dask.fit(fr.Ridge(), da.from_array(X, 100), y)


@pytest.mark.parametrize("model", [fr.Ridge(0.0), fr.LADRegression()], ids=repr)
@pytest.mark.parametrize("y_partitions", [None, 3])
@pytest.mark.parametrize("reorder", ["merge", "set_index", "sort_values"])
def test_rows_stay_paired_through_a_shuffle(rng, model, y_partitions, reorder):
    table = pd.DataFrame(rng.standard_normal((800, 2)), columns=["a", "b"])
    table = dd.from_pandas(table.assign(y=table.a + 2 * table.b, k=rng.integers(0, 9, 800)), 8)
    if reorder == "merge":
        table = table.merge(dd.from_pandas(pd.DataFrame({"k": range(9)}), 8), broadcast=False)
    else:
        table = getattr(table, reorder)("k").reset_index(drop=True)
    target = table.y.repartition(npartitions=y_partitions) if y_partitions else table.y
    assert_allclose(fr.dask.fit(model, table[["a", "b"]], target).coef_, [1, 2], rtol=1e-10)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_targets_and_weights_may_be_tables_in_memory(data, table):
    X, y, w = data
    columns = table({"y": y, "w": w})
    fitted = fr.dask.fit(fr.LinearRegression(), da.from_array(X, 300), columns[["y"]], columns["w"])
    assert_allclose(fitted.coef_[0], solve(X, y, w)[1:], rtol=1e-10)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("n", [0, 50])
def test_rows_without_weight_are_refused(data, model, n):
    X, y, w = (values[:n] for values in data)
    with pytest.raises(ValueError, match="no rows of positive weight"):
        fr.dask.fit(model, da.from_array(X, 20), y, 0 * w)


def test_a_pandas_target_in_another_order_is_refused(data):
    X, y, _ = data
    features, target = dd.from_pandas(pd.DataFrame(X), 4), pd.Series(y)
    fitted = fr.dask.fit(fr.LinearRegression(), features, target)
    assert_allclose(fitted.coef_, solve(X, y)[1:], rtol=1e-10)
    with pytest.raises(ValueError, match="same index labels in another order"):
        fr.dask.fit(fr.LinearRegression(), features, target.sort_values())


@pytest.mark.parametrize("model", [fr.Ridge(0.0), MODELS[3], fr.LADRegression()], ids=repr)
@pytest.mark.parametrize("partitions", [4, 3])
def test_a_lazy_target_in_another_order_is_refused(data, model, partitions):
    X, y = data[0], pd.Series(data[0] @ np.arange(5))
    features = dd.from_pandas(pd.DataFrame(X), 4)
    moved = dd.from_pandas(y.sort_values(), partitions, sort=False)
    relabelled = dd.from_pandas(y.set_axis(y.index + 7), partitions)
    assert_allclose(fr.dask.fit(model, features, relabelled).coef_, np.arange(5), atol=1e-10)
    with pytest.raises(ValueError, match="X and y have the same index labels in another order"):
        fr.dask.fit(model, features, moved)
    with pytest.raises(ValueError, match="y and sample_weight have the same index labels"):
        fr.dask.fit(model, da.from_array(X, 250), dd.from_pandas(y, 4), moved)


def test_the_names_of_targets_are_remembered(data):
    X, y = data[0], pd.DataFrame({"u": data[1], "v": data[2]})
    for target in (y, dd.from_pandas(y, 3)):
        with pytest.raises(ValueError, match="y has its columns in another order"):
            fr.dask.fit(fr.Ridge(), da.from_array(X, 250), target).score(X, y[["v", "u"]])


@pytest.mark.parametrize("dropped", [False, True])
def test_columns_that_are_not_used_are_not_read(data, dropped):
    X, y, w = data
    table = pd.DataFrame(X, columns=list("abcde")).assign(y=y, w=w, spare=0.0)

    def read(start, columns=None):
        assert "spare" not in columns
        return table.iloc[start : start + 250][columns]

    lazy = dd.from_map(read, range(0, 1000, 250), meta=table[:0])
    features = lazy.drop(columns=["y", "w", "spare"]) if dropped else lazy[list("abcde")]
    fitted = fr.dask.fit(fr.LinearRegression(), features, lazy.y, lazy["w"])
    assert_allclose(fitted.coef_, solve(X, y, w)[1:], rtol=1e-10)
