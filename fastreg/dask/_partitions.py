"""Pairing the partitions of X, y and the weights, and running tasks on them."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from fastreg._frames import check_same_order
from fastreg._inputs import as_numbers
from fastreg._to_frame import library_of
from fastreg_kernels.scratch import Floats
from fastreg_kernels.threads import this_thread_only

# Summaries merged by one task: a shallow tree, whose tasks still hold little.
_FAN_IN = 8


class Partition(NamedTuple):
    """Some rows, as delayed values that have not been checked. `w` may be None."""

    number: int
    X: Any
    y: Any
    w: Any


class _MisalignedError(Exception):
    """Partitions of unknown length turned out not to hold the same rows."""


def _blocks(collection: Any) -> list[Any]:
    """Return the partitions, unoptimised, so that X and y share the tasks they have in common.

    Optimised apart, each would run its own copy of a join or a sort, which orders rows by chance.
    """
    if isinstance(collection, da.Array):
        whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
        return list(whole_rows.to_delayed(optimize_graph=False).ravel())
    return list(collection.to_delayed(optimize_graph=False))


def _known_lengths(collection: Any) -> tuple[int, ...] | None:
    known = isinstance(collection, da.Array) and not math.isnan(collection.shape[0])
    return collection.chunks[0] if known else None


def _lengths(collection: Any) -> tuple[int, ...]:
    return _known_lengths(collection) or dask.compute(*map(dask.delayed(len), _blocks(collection)))


def _floats(value: Any, argument: str) -> Floats:
    return np.asarray(as_numbers(value, argument)[0], float)


def _frame_as_array(frame: Any, argument: str) -> Any:
    """Like `to_dask_array`, which would optimise the frame's tasks."""
    width = () if frame.ndim == 1 else (len(frame.columns),)
    blocks = [dask.delayed(_floats)(block, argument) for block in _blocks(frame)]
    shapes = [(length, *width) for length in _lengths(frame)]
    return da.concatenate(
        list(map(functools.partial(da.from_delayed, dtype=float), blocks, shapes))
    )


def _as_collection(value: Any, argument: str) -> Any:
    if not dask.is_dask_collection(value):
        value = da.from_array(np.asarray(as_numbers(value, argument)[0]), name=False)
    if value.ndim not in (1, 2):
        raise ValueError(f"{argument} must have an entry for each row, but has shape {value.shape}")
    return value


def _rechunk(collection: Any, lengths: tuple[int, ...], argument: str) -> Any:
    if not isinstance(collection, da.Array):
        collection = _frame_as_array(collection, argument)
    elif _known_lengths(collection) is None:
        collection = collection.copy().compute_chunk_sizes()
    if len(collection) != sum(lengths):
        raise ValueError(f"X has {sum(lengths)} rows, but {argument} has {len(collection)}")
    return collection.rechunk({0: lengths})


def _pair(X: Any, others: dict[str, Any]) -> list[Partition]:
    features = _blocks(X)
    columns = [_blocks(other) for other in others.values()] + [[None] * len(features)]
    if any(len(blocks) != len(features) for blocks in columns):
        raise _MisalignedError
    return [Partition(k, block, columns[0][k], columns[1][k]) for k, block in enumerate(features)]


def _check_labels(X: Any, others: dict[str, Any]) -> None:
    """Refuse pandas arguments that hold a data frame's index labels in another order."""
    labelled = {name: value for name, value in others.items() if library_of(value) == "pandas"}
    if labelled and not isinstance(X, da.Array):
        import pandas as pd

        labels = pd.concat(dask.compute(*(block.iloc[:, :0] for block in _blocks(X))))
        labelled = {"X": labels, **labelled}
    check_same_order(**labelled)


def with_partitions(work: Callable[[list[Partition]], Any], X: Any, y: Any, w: Any) -> Any:
    """Return work(partitions), where each partition holds the same rows of every argument.

    Partitions of unknown length usually come from one table and match already. So they are tried
    as they are, and only a mismatch costs a pass to count their rows.
    """
    if not dask.is_dask_collection(X) or getattr(X, "ndim", 0) != 2:
        raise ValueError("X must be a 2-D Dask array or a Dask data frame")
    given = {"y": y} | ({} if w is None else {"sample_weight": w})
    others = {name: _as_collection(value, name) for name, value in given.items()}
    _check_labels(X, given)
    if not all(map(_known_lengths, (X, *others.values()))):
        try:
            return work(_pair(X, others))
        except _MisalignedError:
            pass
    lengths = _lengths(X)
    return work(_pair(X, {name: _rechunk(v, lengths, name) for name, v in others.items()}))


def _run(task: Callable[..., Any], number: int, X: Any, y: Any, w: Any, *rest: Any) -> Any:
    if len(y) != len(X) or (w is not None and len(w) != len(X)):
        raise _MisalignedError
    try:
        with this_thread_only():  # The worker's own threads fill its cores.
            return task(X, y, w, *rest)
    except ValueError as error:
        raise ValueError(f"in partition {number}, {error}") from None


def in_worker(task: Callable[..., Any], partition: Partition, *rest: Any) -> Any:
    """Return the delayed value of task(X, y, w, *rest) on a partition, which may be empty."""
    return dask.delayed(_run)(task, *partition, *rest)


def reduce_in_tree(merge: Callable[[Any, Any], Any], values: list[Any]) -> Any:
    """Return the delayed merge of delayed values, in an order that their count alone decides."""
    while len(values) > 1:
        groups = [values[start : start + _FAN_IN] for start in range(0, len(values), _FAN_IN)]
        values = [dask.delayed(functools.reduce)(merge, group) for group in groups]
    return values[0]
