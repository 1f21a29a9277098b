"""The stated bounds on growth, and the problems that put each to the test."""

import copy
import math
import pickle
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numba
import numpy as np

import fastreg as fr
from asv_bench import ours
from asv_bench.data import Data, Entry
from asv_bench.timing import runs_to_fill, seconds_per_run
from asv_bench.workloads import Workload

Meter = Callable[[], float]

# Caches and lower-order terms bend a slope by less than these; one power more adds 1.
LINEAR = (0.8, 1.25)
CONSTANT = (-0.03, 0.03)
_GROWS = 0.4
_SAMPLE_SECONDS = 0.01


class Law(NamedTuple):
    name: str
    bound: str
    slopes: tuple[float, float]
    sizes: tuple[int, ...]
    meter: Callable[[int], Meter]
    """Sets up one size, and returns what measures it."""
    unit: str = "seconds"
    control: bool = False
    """Breaks its bound on purpose, to show that the check can fail."""


def at_most(power: int) -> tuple[float, float]:
    return _GROWS, power + LINEAR[1] - 1


def _timed(run: Callable[[], object]) -> Meter:
    entry = Entry(run, repr)
    run()
    return partial(seconds_per_run, entry, runs_to_fill(_SAMPLE_SECONDS, seconds_per_run(entry)))


def _call(call: str, model: str, n: int, d: int, **rest: int) -> Meter:
    traits = ("correlated",) if model == "pls" else ()
    return _timed(ours.enter(Data(Workload(call, model, n, d, traits=traits, **rest))).run)


def _stream_after(rows: int) -> tuple[object, Data]:
    model, data = fr.RecursiveLeastSquares(0.999), Data(Workload("filter", "rls", 1_000, 8))
    for _ in range(rows // 1_000):
        model.partial_fit(data.X, data.y)
    return model, data


def _stream_time(rows: int) -> Meter:
    model, data = _stream_after(rows)
    return _timed(lambda: copy.deepcopy(model).partial_fit(data.X, data.y))


def _stream_bytes(rows: int) -> Meter:
    model, _ = _stream_after(rows)
    return lambda: len(pickle.dumps(model))


def _irls_round(n: int, d: int) -> Meter:
    from fastreg._inputs import rows_of
    from fastreg_kernels.gram import SCALE
    from fastreg_kernels.lad import problem, reweighting, survey

    data = Data(Workload("fit", "lad", n, d))
    rows, median = rows_of(data.X, data.y, None), problem.Problem(0.5, True, problem.NO_LIMIT)
    frame, plane = np.zeros((problem.FRAME_HEIGHT, d + 2)), np.zeros(1 + d)
    frame[SCALE] = frame[problem.SPREAD] = frame[problem.TIGHTNESS] = 1
    table, rest = survey.carve_survey(n, np.empty(survey.survey_space(n, d)))
    survey.take_survey(rows, frame, plane, 0.0, table, rest)
    table[survey.DUAL] = 0
    scratch = np.empty(reweighting.irls_space(n, d))
    return _timed(
        lambda: reweighting.irls_round(rows, frame, median, 0.1, False, table, plane, scratch)
    )


def lad_steps(n: int, d: int = 10) -> tuple[int, int]:
    """Return the IRLS rounds and the exchanges of one fit, those on subsamples included."""
    from fastreg._inputs import rows_of
    from fastreg_kernels.lad import driver, problem
    from fastreg_kernels.scratch import NO_SCRATCH

    data = Data(Workload("fit", "lad", n, d))
    record = np.full((1, problem.VERTEX + 1 + d), problem.NO_ROW)
    median = problem.Problem(0.5, True, problem.NO_LIMIT)
    driver.fit(rows_of(data.X, data.y, None), median, np.empty((1, 1 + d)), record, NO_SCRATCH)
    return int(record[0, problem.ROUNDS]), int(record[0, problem.EXCHANGES])


def _count(step: int, n: int) -> Meter:
    steps = lad_steps(n)[step]
    return lambda: max(steps, 1)


@numba.njit
def inverting_rls(X: np.ndarray) -> np.ndarray:
    """Return the last P of an RLS that inverts XᵀX + I anew on each row, in O(d³) a row."""
    d = X.shape[1]
    gram, P = np.eye(d).astype(X.dtype), np.empty((d, d), X.dtype)
    for x in X:
        for i in range(d):
            for j in range(d):
                gram[i, j] += x[i] * x[j]
                P[i, j] = gram[i, j]
        for k in range(d):
            pivot, P[k, k] = P[k, k], 1.0
            for j in range(d):
                P[k, j] /= pivot
            for i in range(d):
                if i != k:
                    factor, P[i, k] = P[i, k], 0.0
                    for j in range(d):
                        P[i, j] -= factor * P[k, j]
    return P


def _inverting(d: int) -> Meter:
    X = np.random.default_rng(0).standard_normal((2, d))
    return _timed(lambda: inverting_rls(X))


def _ignoring_rows(n: int) -> Meter:
    data = Data(Workload("fit", "ols", n, 8))
    return _timed(lambda: fr.LinearRegression().fit(data.X[:1_000], data.y[:1_000]))


def _doubling(first: int) -> tuple[int, ...]:
    return first, 2 * first, 4 * first, 8 * first


# Every sweep runs on one thread. Those in n are bound by arithmetic, so no cache's edge shows.
_ROWS, _COLUMNS, _RLS_COLUMNS = _doubling(25_000), (128, 192, 288, 432), (80, 120, 180, 270)
_AGES, _LAD_ROWS = (10**3, 10**5, 10**7), (10**3, 10**4, 10**5, 10**6)
_ANY = (-math.inf, math.inf)


def _least_squares(model: str) -> tuple[Law, ...]:
    bound, fit = "O(nd² + d³)", partial(_call, "fit", model)
    return (
        Law(f"{model} in n", bound, LINEAR, _ROWS, lambda n: fit(n, 64)),
        Law(f"{model} in d", bound, at_most(2), _COLUMNS, lambda d: fit(10_000, d)),
        Law(f"{model} in d, n = 4d", bound, at_most(3), _doubling(100), lambda d: fit(4 * d, d)),
    )


def _pls(n: int, d: int, k: int) -> Meter:
    return _call("fit", "pls", n, d, components=k)


_TALL, _WIDE = "O(nd² + kd²), within O(nd²k)", "O(ndk), within O(nd²k)"
_RLS = "O(d²) a row"

LAWS = (
    *_least_squares("ols"),
    *_least_squares("ridge"),
    Law("rls in d", _RLS, at_most(2), _RLS_COLUMNS, lambda d: _call("filter", "rls", 1_500, d)),
    Law("rls time in rows seen", "O(1)", CONSTANT, _AGES, _stream_time),
    Law("rls memory in rows seen", "O(1)", CONSTANT, _AGES, _stream_bytes, "bytes"),
    Law("tall pls in n", _TALL, LINEAR, _ROWS, lambda n: _pls(n, 64, 8)),
    Law("tall pls in d", _TALL, at_most(2), _COLUMNS, lambda d: _pls(10_000, d, 8)),
    Law("tall pls in k", _TALL, (-0.1, 0.25), _doubling(2), lambda k: _pls(50_000, 64, k)),
    Law("wide pls in n", _WIDE, at_most(1), _doubling(48), lambda n: _pls(n, 4_000, 8)),
    Law("wide pls in d", _WIDE, LINEAR, (3_000, 4_500, 6_750, 10_125), lambda d: _pls(100, d, 8)),
    Law("wide pls in k", _WIDE, at_most(1), _doubling(4), lambda k: _pls(200, 4_000, k)),
    Law("lad round in n", "O(nd²)", LINEAR, _ROWS, lambda n: _irls_round(n, 64)),
    Law("lad round in d", "O(nd²)", at_most(2), _COLUMNS, lambda d: _irls_round(10_000, d)),
    Law("lad rounds in n", "tracked", _ANY, _LAD_ROWS, partial(_count, 0), "rounds"),
    Law("lad exchanges in n", "tracked", _ANY, _LAD_ROWS, partial(_count, 1), "exchanges"),
    Law("control: rls that inverts", _RLS, at_most(2), _RLS_COLUMNS, _inverting, control=True),
    Law("control: fit that skips rows", "O(n)", LINEAR, _ROWS, _ignoring_rows, control=True),
)
