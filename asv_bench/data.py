"""Seeded data for a workload, and the objects in which it is handed over."""

import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from scipy.signal import lfilter

from asv_bench.workloads import Workload

CHUNK_ROWS = 100_000
_NEIGHBOUR_CORRELATION = 0.9
# Collinear columns are one common factor, and so much of their own: a condition of about 100 √d.
_OWN_SHARE = 0.01
# Slopes of this size explain about as little as those of daily returns do.
_WEAK_SIGNAL = 0.01
_CHECKED_MEMBERS = 8


class Entry(NamedTuple):
    """A contestant, ready to be timed."""

    run: Callable[[], Any]
    answer: Callable[[Any], Any]
    """Turns the result of `run` into the form that `truth` judges. It is not timed."""
    clock: Callable[[int], float] | None = None
    """Gives the seconds that so many runs take, for a contestant that is timed elsewhere."""


def joined(intercept: Any, coef: Any) -> np.ndarray:
    """Return coefficients with the intercept first, on the last axis."""
    coef = np.asarray(coef, float)
    return np.concatenate([np.broadcast_to(intercept, coef.shape[:-1])[..., None], coef], axis=-1)


def coefficients(model: Any) -> np.ndarray:
    return joined(model.intercept_, model.coef_)


def with_ones(X: Any, order: str = "F") -> np.ndarray:
    X = np.asarray(X)
    design = np.ones((len(X), 1 + X.shape[1]), np.result_type(X, np.float32), order)
    design[:, 1:] = X
    return design


def column_names(d: int) -> list[str]:
    return [f"x{j}" for j in range(d)]


def _features(work: Workload, rng: np.random.Generator) -> np.ndarray:
    X = rng.standard_normal((work.rows, work.d))
    if "correlated" in work.traits:
        rho = _NEIGHBOUR_CORRELATION
        X = lfilter([np.sqrt(1 - rho**2)], [1, -rho], X, axis=1)
    if work.condition > 1:
        rotation = np.linalg.qr(rng.standard_normal((work.d, work.d))).Q
        X = X @ (np.geomspace(1, 1 / work.condition, work.d)[:, None] * rotation)
    if "ties" in work.traits or work.interface == "integers":
        X = np.round(3 * X)
    if dummies := "dummies" in work.traits:
        X[:, ::2] = X[:, ::2] > 0.5
    if "collinear" in work.traits and work.interface != "integers":
        measured = X[:, 1::2] if dummies else X
        measured[:] = measured[:, -1:] + _OWN_SHARE * measured
    if "offset" in work.traits:
        X += rng.integers(5, 100, work.d)
    return X


def _labels(work: Workload, rng: np.random.Generator) -> np.ndarray:
    sizes = np.full(work.members, work.n)
    if "skewed" in work.traits:
        sizes[1:] = min(work.n, 2 * work.d)
        sizes[0] = work.rows - sizes[1:].sum()
    labels = np.repeat(np.arange(work.members), sizes)
    return rng.permutation(labels) if "shuffled" in work.traits else labels


def _as_interface(interface: str, X: np.ndarray, y: np.ndarray) -> tuple[Any, Any]:
    match interface:
        case "" | "C":
            return X, y
        case "Fortran":
            return np.asfortranarray(X), y
        case "strided":
            return np.repeat(X, 2, axis=1)[:, ::2], y
        case "float32":
            return X.astype(np.float32), y.astype(np.float32)
        case "integers":
            return X.astype(np.int64), y
    library = __import__(interface)
    table = library.table if interface == "pyarrow" else library.DataFrame
    return table(dict(zip(column_names(X.shape[1]), X.T.copy(), strict=True))), y


class Data(ExitStack):
    """A workload's rows as float64 arrays. Leaving the context frees any files and processes."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        rng = np.random.default_rng(0)
        X = _features(work, rng)
        strength = _WEAK_SIGNAL if "weak" in work.traits else 1.0
        y = 1 + X @ (strength * rng.standard_normal((work.d, work.targets)))
        # Predictions are judged against y itself, which every model then reproduces.
        if not work.call.startswith("predict"):
            y += rng.standard_t(2, y.shape) if work.model == "lad" else rng.standard_normal(y.shape)
        if "ties" in work.traits and not work.call.startswith("predict"):
            y = np.round(y)
        if work.interface == "float32":
            X, y = (array.astype(np.float32).astype(float) for array in (X, y))
        if "missing" in work.traits:
            y[rng.random(work.rows) < 0.01] = np.nan
        self.work, self.X, self.y = work, X, y[:, 0].copy() if work.targets == 1 else y
        self.w = rng.uniform(0.5, 2, work.rows) if "weights" in work.traits else None
        self.labels = _labels(work, rng)
        self.given = _as_interface(work.interface, self.X, self.y)

    def feed(self, convert: Callable[[Any, Any], Any]) -> Callable[[], Any]:
        """Return a getter of convert(X, y), which is timed only where an interface is timed."""
        if self.work.interface:
            return lambda: convert(*self.given)
        converted = convert(*self.given)
        return lambda: converted

    def stacked(self, array: Any) -> Any:
        """Return rows as a batch, with the members on the first axis."""
        if array is None:
            return None
        return array.reshape(self.work.members, self.work.n, *array.shape[1:])

    @cached_property
    def groups(self) -> Any:
        """The labels as the contestants get them."""
        if "strings" not in self.work.traits:
            return self.labels
        import polars as pl

        return "group " + pl.Series(self.labels).cast(pl.String).str.zfill(8)

    @cached_property
    def checked(self) -> list[int]:
        """The members of many fits whose answers are verified."""
        work = self.work
        first, last = (work.window - 1, work.n - 1) if work.window else (0, work.members - 1)
        return np.unique(np.linspace(first, last, _CHECKED_MEMBERS).astype(int)).tolist()

    @cached_property
    def members(self) -> dict[int, Any]:
        """The rows of each member of many fits, for the rivals that loop."""
        work = self.work
        if work.window:
            return {i: slice(i + 1 - work.window, i + 1) for i in range(work.window - 1, work.n)}
        ends = np.cumsum(np.bincount(self.labels))[:-1]
        return dict(enumerate(np.split(np.argsort(self.labels, kind="stable"), ends)))

    def kept_rows(self, member: int) -> np.ndarray:
        if self.work.window:
            return np.arange(member + 1 - self.work.window, member + 1)
        return np.flatnonzero((self.labels == member) & ~np.isnan(self.y))

    @cached_property
    def folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    @cached_property
    def csv(self) -> Path:
        import polars as pl

        path = self.folder / "table.csv"
        pl.DataFrame(self.X, column_names(self.work.d)).with_columns(y=self.y).write_csv(path)
        return path

    @cached_property
    def npz(self) -> Path:
        path = self.folder / "arrays.npz"
        np.savez(path, X=self.X, y=self.y)
        return path

    @cached_property
    def _client(self) -> Any:
        from distributed import Client, LocalCluster

        from fastreg_kernels.threads import thread_count

        # A cluster sets OMP_NUM_THREADS=1 in this process too, which must not reach later rows.
        self.enter_context(mock.patch.dict(os.environ))
        options = {
            "host": "127.0.0.1",
            "dashboard_address": "127.0.0.1:0",
            "silence_logs": logging.ERROR,
        }
        cluster = LocalCluster(thread_count(), threads_per_worker=1, **options)
        return self.enter_context(Client(self.enter_context(cluster)))

    def on_cluster(self, array: np.ndarray) -> Any:
        """Return a Dask array that is held by the workers of one local cluster."""
        import dask.array as da

        chunks = np.array_split(array, -(-len(array) // CHUNK_ROWS))
        futures = self._client.scatter(chunks, hash=False)
        parts = zip(futures, chunks, strict=True)
        return da.concatenate([da.from_delayed(part, like.shape, float) for part, like in parts])
