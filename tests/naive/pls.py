"""PLS as the textbooks give it: deflate X and Y after each component."""

from types import SimpleNamespace

import numpy as np


def pls(X, y, components, scale=True, weights=None):
    X, Y = np.array(X, float), np.array(y, float).reshape(len(X), -1)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, float)
    total = weights.sum()

    def standardise(A):
        mean = weights @ A / total
        A = np.sqrt(weights)[:, None] * (A - mean)
        deviation = np.sqrt((A**2).sum(0) / (total - 1 if total > 1 else total))
        deviation = np.where(scale & (deviation > 0), deviation, 1.0)
        return A / deviation, mean, deviation

    (X, x_mean, x_scale), (Y, y_mean, y_scale) = standardise(X), standardise(Y)
    x_squares, y_squares, found = (X**2).sum(), (Y**2).sum(), []
    for _ in range(components):
        w = np.linalg.svd(X.T @ Y, full_matrices=False)[0][:, 0]
        w *= np.sign(w[np.argmax(abs(w))])
        t = X @ w
        p, q = X.T @ t / (t @ t), Y.T @ t / (t @ t)
        X, Y = X - np.outer(t, p), Y - np.outer(t, q)
        found.append((w, t, p, q))
    W, T, P, Q = (np.column_stack(vectors) for vectors in zip(*found, strict=True))
    R = W @ np.linalg.inv(np.triu(P.T @ W))
    coef = (Q @ R.T) * y_scale[:, None] / x_scale
    intercept = y_mean - coef @ x_mean
    y_ratio = (T**2).sum(0) * (Q**2).sum(0) / y_squares
    return SimpleNamespace(
        coef_=coef[0] if np.ndim(y) == 1 else coef,
        intercept_=intercept[0] if np.ndim(y) == 1 else intercept,
        x_weights_=W,
        x_loadings_=P,
        y_loadings_=Q,
        x_rotations_=R,
        x_mean_=x_mean,
        x_scale_=x_scale,
        x_variance_ratio_=(T**2).sum(0) * (P**2).sum(0) / x_squares,
        y_variance_ratio_=y_ratio,
        vip_=np.sqrt(len(W) * (W**2 @ y_ratio) / y_ratio.sum()),
    )
