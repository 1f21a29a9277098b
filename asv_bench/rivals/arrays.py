"""NumPy and Dask, used directly."""

from typing import Any

import numpy as np

from asv_bench.data import Data, Entry, joined, with_ones


def as_floats(X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return arrays that BLAS can read, copying only if it cannot."""
    X = np.asarray(X)
    if X.dtype.kind != "f" or not X.flags.forc:
        X = np.ascontiguousarray(X, np.result_type(X, np.float32))
    return X, y


def weighted(array: np.ndarray, w: np.ndarray | None) -> np.ndarray:
    """Return the rows times √w."""
    if w is None:
        return array
    return array * np.sqrt(w).astype(array.dtype).reshape(w.shape + (1,) * (array.ndim - w.ndim))


def bare(data: Data) -> Entry:
    """The normal equations, with no intercept and no checks."""
    (X, y), w, alpha = data.given, data.w, data.work.alpha
    penalty = alpha * np.eye(data.work.d) if alpha else None

    def general() -> np.ndarray:
        A, b = as_floats(X, y)
        A, b = weighted(A, w), weighted(b, w)
        return np.linalg.solve(A.T @ A + penalty if alpha else A.T @ A, A.T @ b)

    def plain() -> np.ndarray:
        return np.linalg.solve(X.T @ X + penalty if alpha else X.T @ X, X.T @ y)

    run = plain if w is None and as_floats(X, y)[0] is X else general
    return Entry(run, lambda slopes: joined(0.0, slopes.T))


def stacked_bare(data: Data) -> Entry:
    penalty = data.work.alpha * np.eye(data.work.d)

    def run() -> np.ndarray:
        X, y = (data.stacked(weighted(array, data.w)) for array in as_floats(*data.given))
        gram = X.mT @ X
        return np.linalg.solve(gram + penalty if data.work.alpha else gram, X.mT @ y[..., None])

    return Entry(run, lambda slopes: joined(0.0, slopes[data.checked, :, 0]))


def stacked_qr(data: Data) -> Entry:
    """QR of each member's [X y], with no intercept and no checks."""

    def run() -> np.ndarray:
        rows = data.stacked(weighted(np.column_stack(data.given), data.w))
        R = np.linalg.qr(rows, mode="r")[:, : data.work.d]
        return np.linalg.solve(R[..., :-1], R[..., -1:])

    return Entry(run, lambda slopes: joined(0.0, slopes[data.checked, :, 0]))


def lstsq(data: Data) -> Entry:
    arrays, w = data.feed(lambda X, y: (with_ones(X), y)), data.w
    return Entry(
        lambda: np.linalg.lstsq(*(weighted(array, w) for array in arrays())),
        lambda result: result[0].T,
    )


def product(data: Data) -> Entry:
    """Predictions as X B + b, in X's precision and with no checks."""
    X = data.given[0]
    solution = np.linalg.lstsq(with_ones(data.X), data.y)[0].astype(as_floats(X, None)[0].dtype)
    intercept, slopes = solution[0], solution[1:]
    if as_floats(X, None)[0] is X:
        return Entry(lambda: X @ slopes + intercept, np.asarray)
    return Entry(lambda: as_floats(X, None)[0] @ slopes + intercept, np.asarray)


def dask_lstsq(data: Data) -> Entry:
    import dask.array as da

    X, y = data.on_cluster(with_ones(data.X)), data.on_cluster(data.y)
    return Entry(lambda: da.linalg.lstsq(X, y)[0].compute(), np.asarray)
