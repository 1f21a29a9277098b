"""Fits on Dask arrays and data frames. This needs the `dask` extra."""

import copy
import functools
from typing import Any

import dask

from fastreg._chunks import Chunk, Chunked, combine, summarise_chunk
from fastreg._inputs import as_numbers
from fastreg._lad import LADRegression
from fastreg._model import Model
from fastreg.dask._lad import fit_lad
from fastreg.dask._partitions import Partition, in_worker, reduce_in_tree, with_partitions
from fastreg_kernels.rls.state import WEIGHT

__all__ = ["fit"]


# A stream consumes partitions in order, so only this many are let into memory ahead of it.
_STREAM_WINDOW = 8


def fit[M: Model](model: M, X: Any, y: Any, sample_weight: Any = None) -> M:
    """Return a copy of `model`, fitted on data that need not fit in memory.

    The work runs on Dask's present scheduler or client. Only summaries leave the workers.

    Parameters
    ----------
    model : LinearRegression, Ridge, PLSRegression, RecursiveLeastSquares or LADRegression
        It says what to fit, and is left as it is.
    X : Dask array or data frame, (rows, features)
    y : Dask array, series or data frame, or an array; (rows,) or (rows, targets)
    sample_weight : like y, (rows,), optional
        Rows pair by position. The arguments may be chunked differently.

    Examples
    --------
    >>> import dask.array as da, fastreg as fr
    >>> x = da.arange(1000, chunks=300)
    >>> fit(fr.LinearRegression(), x[:, None], 2 * x + 1).coef_.round(9)
    array([2.])
    """
    fitter = _fitter(model)
    fresh = type(model)(**model.get_params())
    fitted: M | None = with_partitions(functools.partial(fitter, fresh), X, y, sample_weight)
    if fitted is None or not fitted.__sklearn_is_fitted__():
        raise ValueError("there are no rows of positive weight to fit")
    # Targets that are cut to match X become arrays, and lose their names on the way.
    names = getattr(y, "columns", None) if dask.is_dask_collection(y) else as_numbers(y, "y")[1]
    fitted._targets = list(names) if names is not None and len(names) > 1 else None
    return fitted


def _fitter(model: Any) -> Any:
    if isinstance(model, Chunked):
        return _fit_moments
    if isinstance(model, LADRegression):
        return fit_lad
    if isinstance(model, Model) and hasattr(model, "filter"):
        return _fit_stream
    raise TypeError(f"fastreg.dask.fit takes one of the five basic models, not {model!r}")


def _fit_moments(model: Chunked, partitions: list[Partition]) -> Chunked:
    summarise = functools.partial(summarise_chunk, model._problem())
    summaries = [in_worker(summarise, partition) for partition in partitions]
    merge = functools.partial(combine, owner=type(model).__name__)
    total: Chunk | None = reduce_in_tree(merge, summaries).compute()
    return model._add(None, total)


def _learn(X: Any, y: Any, sample_weight: Any, model: Any) -> Any:
    # A task may run twice, so it must not change its input.
    return copy.deepcopy(model).partial_fit(X, y, sample_weight)


def _fit_stream(model: Any, partitions: list[Partition]) -> Any:
    for start in range(0, len(partitions), _STREAM_WINDOW):
        for partition in partitions[start : start + _STREAM_WINDOW]:
            model = in_worker(_learn, partition, model)
        (model,) = dask.compute(model)
    return model if model.__sklearn_is_fitted__() and model.state_[..., WEIGHT].any() else None
