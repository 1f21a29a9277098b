"""Pairing the partitions of X, y and the weights, and running tasks on them."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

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
    """Partitions of unknown length turned out to differ in length or in their labels."""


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
        list(map(functools.partial(da.from_delayed, dtype=float), blocks, shapes, strict=True))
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


def _source(table: Any) -> Any:
    """Return the expression of the data frame whose columns these are, unchanged, or None."""
    expression: Any = getattr(table, "expr", None)
    while type(expression).__name__ in ("Projection", "Drop"):
        expression = expression.frame
    return expression


def _of_one_frame(tables: list[Any]) -> list[Partition] | None:
    """Return the partitions if the tables are all columns of one data frame.

    Those columns are optimised as one table, which keeps each row whole and reads no others.
    """
    sources: list[Any] = [None if isinstance(t, da.Array) else _source(t) for t in tables]
    if any(source is None or source._name != sources[0]._name for source in sources):
        return None
    frame = type(tables[0])(sources[0])
    if sources[0].ndim != 2 or not frame.columns.is_unique or frame.columns.nlevels > 1:
        return None
    picks = [list(table.columns) if table.ndim == 2 else table.name for table in tables]
    used = {name for pick in picks for name in (pick if isinstance(pick, list) else [pick])}
    blocks = frame[[name for name in frame.columns if name in used]].to_delayed()
    return [
        Partition(k, *[*(block[pick] for pick in picks), None][:3])
        for k, block in enumerate(blocks)
    ]


def _digest(part: Any) -> tuple[int, int, int]:
    """Return a pandas table's length, and sums of its labels' hashes: plain, and times place."""
    from pandas.util import hash_pandas_object

    hashes = hash_pandas_object(part.index).to_numpy()
    return len(part), int(hashes.sum()), int(hashes @ np.arange(len(part), dtype=np.uint64))


def _digests(table: Any) -> list[Any]:
    lazy = dask.is_dask_collection(table)
    return list(map(dask.delayed(_digest), _blocks(table))) if lazy else [_digest(table)]


def _joined(digests: list[tuple[int, int, int]]) -> tuple[int, int, int]:
    length = plain = placed = 0
    for count, own_plain, own_placed in digests:
        placed += own_placed + length * own_plain
        length, plain = length + count, plain + own_plain
    return length, plain % 2**64, placed % 2**64


def _check_labels(given: dict[str, Any]) -> None:
    """Refuse tables that hold the same index labels in different orders, in one pass."""
    tables = {name: value for name, value in given.items() if hasattr(value, "loc")}
    if len(tables) < 2:
        return
    digests = dask.compute(*map(_digests, tables.values()))
    wholes = zip(tables, map(_joined, digests), strict=True)
    for (first_name, first), (name, whole) in itertools.combinations(wholes, 2):
        if whole != first and whole[:2] == first[:2]:
            raise ValueError(
                f"{first_name} and {name} have the same index labels in another order. Rows pair "
                "by position, so join them into one table first"
            )


def with_partitions(work: Callable[[list[Partition]], Any], X: Any, y: Any, w: Any) -> Any:
    """Return work(partitions), where each partition holds the same rows of every argument.

    Partitions of unknown length usually come from one table and match already. So they are tried
    as they are, and only a mismatch costs a pass to count their rows.
    """
    if not dask.is_dask_collection(X) or getattr(X, "ndim", 0) != 2:
        raise ValueError("X must be a 2-D Dask array or a Dask data frame")
    given = {"y": y} | ({} if w is None else {"sample_weight": w})
    others = {name: _as_collection(value, name) for name, value in given.items()}
    if partitions := _of_one_frame([X, *others.values()]):
        return work(partitions)
    # Partitions compare their own labels, but those of a table in memory are not handed to them.
    labels_travel = all(library_of(value) != "pandas" for value in given.values())
    if labels_travel and not all(map(_known_lengths, (X, *others.values()))):
        try:
            return work(_pair(X, others))
        except _MisalignedError:
            pass
    _check_labels({"X": X, **given})
    lengths = _lengths(X)
    return work(_pair(X, {name: _rechunk(v, lengths, name) for name, v in others.items()}))


def _run(task: Callable[..., Any], number: int, X: Any, y: Any, w: Any, *rest: Any) -> Any:
    if len(y) != len(X) or (w is not None and len(w) != len(X)):
        raise _MisalignedError
    indexes = [part.index for part in (X, y, w) if library_of(part) == "pandas"]
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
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
