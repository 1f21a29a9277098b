"""The right answers, from textbook methods that share no code with fastreg or with a peer."""

import functools
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np
from scipy import linalg, optimize

from asv_bench.data import Data, joined, with_ones
from asv_bench.workloads import MANY_FITS, Workload

Judge = Callable[[Any], float]

_EPS = np.finfo(float).eps
_LOST_RANK = 1e-12


def our_tolerance(work: Workload) -> float:
    """Ten digits, where they are promised and the truth is known to that many."""
    if work.call.startswith("predict") and work.interface == "float32":
        return peer_tolerance(work)  # The truth is y, which was rounded.
    return 1e-8 if work.model == "pls" or work.call == "cv" or work.n < 4 * work.d else 1e-10


def peer_tolerance(work: Workload) -> float:
    """A peer sets a ratio with six digits, or with what a stable method gets from such input."""
    if work.condition > 1:
        return 100 * _EPS * work.condition
    return 1e-4 if work.interface == "float32" else 1e-6


def _centred(X: Any, y: Any, w: Any, intercept: bool = True) -> tuple[Any, ...]:
    """Return √w (X − x̄), √w (Y − ȳ) and the two means."""
    Y = y.reshape(len(y), -1)
    x_mean, y_mean = (np.average(A, 0, w) * intercept for A in (X, Y))
    X, Y = X - x_mean, Y - y_mean
    if w is not None:
        X, Y = X * np.sqrt(w)[:, None], Y * np.sqrt(w)[:, None]
    return X, Y, x_mean, y_mean


def ridge(X: Any, y: Any, w: Any, alpha: float, intercept: bool = True) -> np.ndarray:
    """Solve a well-conditioned problem by the SVD, or if tall by refined normal equations."""
    X, Y, x_mean, y_mean = _centred(X, y, w, intercept)
    n, d = X.shape
    if n < 4 * d:
        U, s, Vt = np.linalg.svd(X, full_matrices=False)
        kept = s > _LOST_RANK * s[0]
        B = Vt[kept].T * (s[kept] / (s[kept] ** 2 + alpha)) @ (U[:, kept].T @ Y)
    else:
        values, V = np.linalg.eigh(X.T @ X)
        kept = values > _LOST_RANK * values[-1]
        V, inverse = V[:, kept], 1 / (values[kept, None] + alpha)
        B = np.zeros((d, Y.shape[1]))
        for _ in range(2):
            B += V @ (inverse * (V.T @ (X.T @ (Y - X @ B) - alpha * B)))
    return joined(y_mean - x_mean @ B, B.T)


def exact_gram(A: np.ndarray) -> Any:
    """Return AᵀA to about 30 digits, from slices of A so short that BLAS sums them exactly."""
    bits, slices = (53 - len(A).bit_length()) // 2, []
    unit = 2.0 ** np.ceil(np.log2(np.abs(A).max()))
    for _ in range(3):
        unit /= 2**bits
        slices.append(np.rint(A / unit) * unit)
        A = A - slices[-1]
    parts = [*slices, A]
    return sum(mpmath.matrix(left.T @ right) for left in parts for right in parts)


def _exact_fit(X: Any, y: Any, intercept: bool) -> np.ndarray:
    first, last = 1 - intercept, 1 + X.shape[1]
    with mpmath.workdps(60):
        gram = exact_gram(np.column_stack([with_ones(X), y]))
        inverse = mpmath.inverse(gram[first:last, first:last])
        solutions = [inverse * gram[first:last, k] for k in range(last, gram.rows)]
    return np.array([[0.0] * first + [float(value) for value in b] for b in solutions])


def pls_path(X: Any, y: Any, w: Any, components: int) -> np.ndarray:
    """Return the scaled PLS models with 1, 2, … components, by orthogonalising each score."""
    X, Y, x_mean, y_mean = _centred(X, y, w)
    x_scale, y_scale = (np.where((s := np.linalg.norm(A, axis=0)) > 0, s, 1) for A in (X, Y))
    X, Y = X / x_scale, Y / y_scale
    T, R = np.zeros((components, len(X))), np.zeros((components, X.shape[1]))
    B, path = np.zeros((X.shape[1], Y.shape[1])), []
    for k in range(components):
        r = np.linalg.svd(X.T @ Y, full_matrices=False).U[:, 0]
        t = X @ r
        for _ in range(2):
            overlap = T[:k] @ t
            t, r = t - overlap @ T[:k], r - overlap @ R[:k]
        if (length := np.linalg.norm(t)) > _LOST_RANK**0.5:
            T[k], R[k] = t / length, r / length
        q = T[k] @ Y
        Y, B = Y - np.outer(T[k], q), B + np.outer(R[k], q)
        slopes = B * y_scale / x_scale[:, None]
        path.append(joined(y_mean - x_mean @ slopes, slopes.T))
    return np.array(path)


def lad_judge(X: Any, y: Any, w: Any) -> Judge:
    """Judge a loss by weak duality: rᵀa is a lower bound wherever Xᵀa = 0 and |a| ≤ w.

    HiGHS finds such an a, with the rows far from the plane held at the sign of their residual.
    At an exact optimum the bound equals the loss. The best bound found serves later answers too.
    """
    X, w, bound = with_ones(X), np.ones(len(y)) if w is None else w, 0.0

    def judge(answer: Any) -> float:
        nonlocal bound
        r = y - X @ np.ravel(answer)
        loss, size = w @ np.abs(r), np.abs(r)
        if np.isfinite(loss) and not bound:
            nearest = min(len(r) - 1, 5 * X.shape[1])
            free = size <= max(np.partition(size, nearest)[nearest], 1e-9 * np.abs(y).max())
            a = np.where(free, 0.0, w * np.sign(r))
            limits = np.column_stack([-w[free], w[free]])
            found = optimize.linprog(-r[free], A_eq=X[free].T, b_eq=-a @ X, bounds=limits)
            bound = r @ a - found.fun if found.success else 0.0
        return abs(loss - bound) / loss

    return judge


def fold_labels(work: Workload) -> np.ndarray:
    """Number each row's fold, as `KFold` does."""
    folds = np.array_split(np.arange(work.n), work.folds or work.n)
    return np.repeat(np.arange(len(folds)), list(map(len, folds)))


def _best_cv_error(data: Data) -> float:
    work = data.work
    if work.model == "ridge":
        X, Y, *_ = _centred(data.X, data.y, None)
        values, V = np.linalg.eigh(X.T @ X)
        Z, inverse = X @ V, 1 / (values[:, None] + work.alphas)
        left = 1 - 1 / work.n - Z**2 @ inverse
        errors = [((y[:, None] - Z @ (inverse * (y @ Z)[:, None])) / left) ** 2 for y in Y.T]
        return np.mean([each.mean(0) for each in errors], 0).min()
    labels, Y, total = fold_labels(work), data.y.reshape(work.n, -1), 0
    for out in labels == np.unique(labels)[:, None]:
        path = pls_path(data.X[~out], Y[~out], None, work.components)
        total += ((path @ with_ones(data.X[out]).T - Y[out].T) ** 2).sum((1, 2))
    return total.min() / Y.size


def _standard_errors(data: Data) -> np.ndarray:
    n, d = data.X.shape
    X, Y, x_mean, _ = _centred(data.X, data.y, data.w)
    inverse = linalg.inv(X.T @ X)
    variance = np.sum((Y - X @ (inverse @ (X.T @ Y))) ** 2) / (n - d - 1)
    weight = n if data.w is None else data.w.sum()
    return np.sqrt(variance * joined(1 / weight + x_mean @ inverse @ x_mean, inverse.diagonal()))


def _unexplained(data: Data) -> float:
    """Return 1 − R² of least squares, averaged over the targets."""
    X, Y, *_ = _centred(data.X, data.y, data.w)
    slopes = ridge(data.X, data.y, data.w, 0.0)[:, 1:]
    return np.mean(np.sum((Y - X @ slopes.T) ** 2, 0) / np.sum(Y**2, 0))


def _distance_from(truth: Any) -> Judge:
    truth = np.ravel(truth)
    return lambda answer: float(np.linalg.norm(np.ravel(answer) - truth) / np.linalg.norm(truth))


def _fit_judge(data: Data, rows: Any, intercept: bool) -> Judge:
    work = data.work
    X, y, w = data.X[rows], data.y[rows], None if data.w is None else data.w[rows]
    if work.condition > 1:
        return _distance_from(_exact_fit(X, y, intercept))
    if work.model == "lad":
        return lad_judge(X, y, w)
    if work.model == "pls":
        return _distance_from(pls_path(X, y, w, work.components)[-1])
    return _distance_from(ridge(X, y, w, work.alpha, intercept))


def judges(data: Data) -> Callable[[bool], Judge]:
    """Return the measure of an answer's relative error, for a fit with or without an intercept."""
    work = data.work

    @functools.cache
    def judge(intercept: bool) -> Judge:
        if work.call in MANY_FITS:
            each = [_fit_judge(data, data.kept_rows(i), intercept) for i in data.checked]
            return lambda answer: float(np.max([j(a) for j, a in zip(each, answer, strict=True)]))
        match work.call:
            case "predict":
                return _distance_from(data.y)
            case "predict_row":
                return _distance_from(data.y[:1])
            case "score":
                return _distance_from(_unexplained(data))
            case "transform":
                coef = pls_path(data.X, data.y, None, work.components)[-1]
                return _distance_from(with_ones(data.X) @ coef.T)
            case "cv":
                return _distance_from(_best_cv_error(data))
            case "summary":
                return _distance_from(_standard_errors(data))
        return _fit_judge(data, slice(None), intercept)

    return judge
