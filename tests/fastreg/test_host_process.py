"""fastreg as a guest: imports, threads, forks, workers, Ctrl-C and process-wide settings."""

import copy
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import fastreg as fr
from fastreg import _stream

MODELS = [fr.LinearRegression, fr.RecursiveLeastSquares, fr.PLSRegression, fr.LADRegression]


@pytest.fixture(scope="module")
def data():
    """Enough rows to be split between threads, with two targets so that a stream's are too."""
    X = np.random.default_rng(0).standard_normal((60_000, 14))
    return X[:, 2:].copy(), X[:, :2] + X[:, 2:4]


def fingerprint(X, y):
    return [model().fit(X, y).coef_.tobytes() for model in MODELS]


@pytest.fixture(scope="module")
def expected(data):
    return fingerprint(*data)


def run(script, **variables):
    command, env = [sys.executable, "-c", script], os.environ | variables
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


def test_import_loads_no_other_package():
    loaded = run("import sys, fastreg; print(*sys.modules)").split()
    assert not {"numba", "numpy", "scipy"} & set(loaded)


def test_reaching_every_name_compiles_nothing_and_loads_no_optional_package():
    script = """
import sys
from numba.core import event
import fastreg as fr
with event.install_recorder("numba:run_pass") as compilations:
    [getattr(fr, name) for name in [*fr.__all__, "embed", "metrics", "scenarios"]]
print(len(compilations.buffer), *sys.modules)
"""
    count, *loaded = run(script).split()
    optional = {"dask", "matplotlib", "pandas", "polars", "pyarrow", "rich", "sklearn", "typer"}
    assert (count, optional & set(loaded)) == ("0", set())


LOCKED_MODULES = """
import importlib._bootstrap as machinery
import numpy as np, fastreg as fr

X, load = np.random.default_rng(0).standard_normal((30, 4)), machinery._find_and_load
machinery._find_and_load = lambda name, importer: print(name) or load(name, importer)
"""


@pytest.mark.parametrize(
    "call",
    [
        "from fastreg_kernels import lapack; lapack._link()",
        "fr.Ridge().fit(X, X[:, 0]).summary(X, X[:, 0])",
        "fr.PLSRegression().fit(X, X[:, 0]).distances(X)",
        "fr.compare",
        "fr.plot",
    ],
)
def test_lapack_is_imported_in_the_order_that_other_threads_use(call):
    """A thread that locks a submodule before its package deadlocks with one that does not."""
    names = run(LOCKED_MODULES + call).split()
    assert next(name for name in names if name.startswith("scipy.linalg")) == "scipy.linalg"


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_the_number_of_threads_changes_no_bit(data, expected, threads):
    fr.set_num_threads(threads)
    try:
        assert fingerprint(*data) == expected
    finally:
        fr.set_num_threads(None)


@pytest.mark.parametrize("shape", [(15_000, 1), (400, 60), (700, 150)])
@pytest.mark.parametrize("kind", ["classical", "HC3", "HAC", "LAD"])
def test_the_threads_of_blas_change_no_bit_of_a_summary(rng, shape, kind):
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    model = (fr.LADRegression() if kind == "LAD" else fr.LinearRegression()).fit(X, y)

    def figures(threads):
        with threadpool_limits(threads):
            summary = model.summary(X, y, cov_type=kind.replace("LAD", "classical"))
            checks = summary.diagnostics
            tests = summary.f_statistic, checks.linearity.p, checks.autocorrelation.p
            return np.r_[summary.std_err, summary.interval(X).ravel(), tests].tobytes()

    assert figures(1) == figures(2)


def test_the_threads_of_blas_change_no_bit_of_a_streams_covariance(rng):
    stream = fr.RecursiveLeastSquares().fit(rng.standard_normal((400, 100)), np.arange(400))
    with threadpool_limits(1):
        alone = stream.covariance_
    with threadpool_limits(2):
        assert stream.covariance_.tobytes() == alone.tobytes()


def test_many_python_threads_may_fit_at_once(data, expected):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: fingerprint(*data), range(8))) == [expected] * 8


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_a_child_process_gives_the_same_bits(data, expected, method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        fits = [pool.apply_async(model().fit, data) for model in MODELS]
        assert [fit.get(timeout=300).coef_.tobytes() for fit in fits] == expected


def learn_a_row(stream, X, y, expected):
    assert stream.update(X[0], y[0]) == expected
    assert fr.RecursiveLeastSquares.from_state(stream.state_).ready_


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("copied", [False, True])
def test_a_child_can_use_a_stream_that_another_thread_was_updating(data, monkeypatch, copied):
    X, y = data[0][:50], data[1][:50, 0]
    stream = fr.RecursiveLeastSquares().fit(X, y)
    stream = copy.copy(stream) if copied else stream
    expected, barrier = copy.copy(stream).update(X[0], y[0]), threading.Barrier(2)

    def pause(states, rows, record):
        monkeypatch.undo()
        barrier.wait(), barrier.wait()
        return len(X)

    monkeypatch.setattr(_stream, "run_targets", pause)
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=learn_a_row, args=(stream, X, y, expected), daemon=True)
    with ThreadPoolExecutor(1) as other:
        other.submit(stream.partial_fit, X, y)
        barrier.wait()
        child.start()
        barrier.wait()
    child.join(120)
    assert child.exitcode == 0


def test_joblib_workers_give_the_same_bits_from_memory_maps(data, expected):
    fits = joblib.Parallel(2)(joblib.delayed(model().fit)(*data) for model in MODELS)
    assert [fit.coef_.tobytes() for fit in fits] == expected


@pytest.mark.parametrize("model", [fr.LinearRegression, fr.RecursiveLeastSquares, fr.PLSRegression])
def test_ctrl_c_stops_a_long_fit_and_leaves_the_model_as_it_was(data, model):
    fitted = model().fit(*data)
    before = fitted.coef_.tobytes()
    # Hours of rows, which take no memory.
    X, y = np.broadcast_to(np.arange(200.0), (10**10, 200)), np.broadcast_to(1.0, 10**10)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            fitted.fit(X, y)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert fitted.coef_.tobytes() == before
    assert fitted.fit(*data).coef_.tobytes() == before


HOST = """
import os, signal, sys, threading, warnings
import numba, numpy as np, scipy.linalg, threadpoolctl

def settings():
    blas = [library["num_threads"] for library in threadpoolctl.threadpool_info()]
    return (
        dict(os.environ), blas, np.geterr(), list(warnings.filters), sys.getrecursionlimit(),
        sys.getswitchinterval(), signal.getsignal(signal.SIGINT), np.random.get_state()[1].sum(),
        {key: value for key, value in vars(numba.config).items() if key.isupper()},
        sys.float_info.min / 2 > 0,
    )

before = settings()
import fastreg as fr
{setup}
X = np.random.default_rng(0).standard_normal((60_000, 12))
fr.LinearRegression().fit(X[:, [0, 0, *range(12)]], X[:, 0])
fr.RecursiveLeastSquares().fit(X, X[:, :2]).covariance_
print(settings() == before, threading.active_count() > 1)
"""


@pytest.mark.parametrize(
    ("setup", "variables"),
    [
        ("fr.set_num_threads(1)", {}),
        ("", {"NUMBA_NUM_THREADS": "1"}),
        ("", {"OMP_NUM_THREADS": "1"}),
    ],
)
def test_a_cap_of_one_starts_no_thread_and_no_setting_changes(setup, variables):
    script = HOST.replace("{setup}", setup)
    assert run(script, OPENBLAS_NUM_THREADS="2", **variables).split() == ["True", "False"]
