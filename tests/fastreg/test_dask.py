import os
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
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
    with dask.config.set(scheduler=client):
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


def test_a_killed_worker_changes_nothing(on_cluster, data, tmp_path):
    X, y, _ = data
    marker = tmp_path / "killed"

    def die_once(block, block_id):
        if block_id[0] == 6 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    features, target = da.from_array(X, 100), da.from_array(y, 100)
    undisturbed = fr.dask.fit(fr.Ridge(), features, target)
    disturbed = fr.dask.fit(fr.Ridge(), features.map_blocks(die_once, meta=X[:0]), target)
    assert marker.exists()
    assert_array_equal(disturbed.coef_, undisturbed.coef_)


def test_tasks_use_one_thread():
    from fastreg.dask._partitions import Partition, in_worker

    assert in_worker(lambda *_: thread_count(), Partition(0, [], [], None)).compute() == 1


def test_bad_input_is_named(data):
    X, y, w = data
    features = da.from_array(X, 100)
    with pytest.raises(ValueError, match="1000 rows, but y has 999"):
        fr.dask.fit(fr.Ridge(), features, y[1:])
    with pytest.raises(ValueError, match="no rows of positive weight"):
        fr.dask.fit(fr.Ridge(), features, y, 0 * w)
    with pytest.raises(TypeError, match="five basic models"):
        fr.dask.fit("ridge", features, y)
    X[205, 3] = np.inf
    with pytest.raises(ValueError, match="partition 2, X has infinity at row 5, column 3"):
        fr.dask.fit(fr.Ridge(), da.from_array(X, 100), y)
