import itertools

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.dask import _lad
from tests.naive.irls import least_loss, least_loss_near, pinball

N = 100_000


@pytest.fixture(autouse=True)
def in_this_process():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def data(rng):
    X = 5 + rng.standard_normal((N, 3))
    return X, X @ [1, -2, 3] + rng.standard_t(2, N), rng.integers(0, 3, N)


@pytest.fixture
def rows_sent(monkeypatch):
    """The number of rows that each task has sent."""
    sent, draw, sift = [], _lad._draw, _lad._sift

    def counted(task, length):
        def run(*args):
            sent.append(length(result := task(*args)))
            return result

        return run

    monkeypatch.setattr(_lad, "_draw", counted(draw, len))
    monkeypatch.setattr(_lad, "_sift", counted(sift, lambda crop: len(crop.tables[0])))
    return sent


def test_worker_processes_give_the_fit_in_memory(data):
    X, y, w = data
    rows, model = (0, 1, 29_999, 0, *[7000] * 10), fr.LADRegression(0.3)
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
        dask.config.set(scheduler=client),
    ):
        fitted = fr.dask.fit(model, da.from_array(X, (rows, 2)), da.from_array(y, 33_333), w)
    model.fit(X, y, w)
    assert_allclose([fitted.intercept_, *fitted.coef_], [model.intercept_, *model.coef_], 1e-12)
    assert fitted._totals == (N, w.sum())


@pytest.mark.parametrize("zeros", [0.0, 0.7])
def test_few_rows_travel_even_if_most_tie(rng, data, rows_sent, zeros):
    X, y, _ = data
    y *= rng.random(N) >= zeros
    fitted = fr.dask.fit(fr.LADRegression(), da.from_array(X, (N // 8, 3)), y)
    r = y - fitted.predict(X)
    assert pinball(r) == pytest.approx(least_loss_near(X, y, r), rel=1e-11)
    assert sum(rows_sent) < 0.4 * N


def test_sorted_rows_with_a_rare_dummy_and_lost_rank_and_two_targets(data):
    X, y, _ = data
    X = np.c_[X, np.arange(N) < 5, 2 * X[:, 0]]
    Y = np.c_[y + 9 * X[:, 3], -y][np.argsort(y)]
    X = X[np.argsort(y)]
    fitted = fr.dask.fit(fr.LADRegression(0.7), da.from_array(X, (N // 4, 5)), Y)
    assert_allclose(fitted.coef_, fr.LADRegression(0.7).fit(X, Y).coef_, atol=1e-10)


def test_all_rows_travel_if_no_band_will_do(data, rows_sent, monkeypatch):
    X, y, w = data
    expected = fr.LADRegression().fit(X, y, w)
    monkeypatch.setattr("fastreg.dask._lad.WIDEST", 0.0)
    fitted = fr.dask.fit(fr.LADRegression(), da.from_array(X, (N // 3, 3)), y, w)
    assert_allclose(fitted.coef_, expected.coef_, rtol=1e-12)
    assert sum(rows_sent) > N


def test_one_very_heavy_row_pins_the_plane(data):
    X, y, _ = data
    w = np.r_[1e15, np.ones(N - 1)]
    fitted = fr.dask.fit(fr.LADRegression(), da.from_array(X, (N // 3, 3)), y, w)
    through = fr.LADRegression(fit_intercept=False).fit(X - X[0], y - y[0])
    assert_allclose(fitted.coef_, through.coef_, rtol=1e-10)


@pytest.mark.parametrize("n", [2, 500, N])
def test_a_data_frame_of_small_integers(rng, n):
    table = pd.DataFrame({"a": rng.integers(0, 3, n), "b": rng.random(n) < 0.5})
    table["y"] = table["a"] + rng.integers(0, 5, n)
    frame = dd.from_pandas(table, npartitions=3)
    fitted = fr.dask.fit(fr.LADRegression(), frame[["a", "b"]], frame["y"])
    X, y = table[["a", "b"]].astype(float), table["y"].to_numpy()
    assert pinball(y - fitted.predict(X)) == pytest.approx(least_loss(X, y), rel=1e-11, abs=1e-12)
    assert list(fitted.feature_names_in_) == ["a", "b"]


def test_bad_values_and_no_weight_are_refused(data):
    X, y, w = (values[:100] for values in data)
    with pytest.raises(ValueError, match="no rows of positive weight"):
        fr.dask.fit(fr.LADRegression(), da.from_array(X, (40, 3)), y, 0 * w)
    X[45, 1] = np.nan
    with pytest.raises(ValueError, match=r"partition 1, X has a missing .* row 5, column 1"):
        fr.dask.fit(fr.LADRegression(), da.from_array(X, (40, 3)), y)


def test_tied_rows_whose_order_changes_from_pass_to_pass(rng):
    table = np.c_[rng.integers(0, 3, (60_000, 3)), rng.integers(0, 5, 60_000)].astype(float)
    passes = itertools.count()

    def shuffled(block):
        return np.random.default_rng(next(passes)).permutation(block)

    rows = da.from_array(table, (10_000, 4)).map_blocks(shuffled, meta=table[:0], name="shuffled")
    X, y = table[:, :3], table[:, 3]
    with dask.config.set(scheduler="synchronous"):
        fitted = fr.dask.fit(fr.LADRegression(), rows[:, :3], rows[:, 3])
    best = np.abs(y - fr.LADRegression().fit(X, y).predict(X)).sum()
    assert np.abs(y - fitted.predict(X)).sum() == pytest.approx(best, rel=1e-12)
