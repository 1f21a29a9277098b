"""Quantile regression by plain IRLS, and exactly as a linear programme."""

import numpy as np
from scipy.optimize import linprog


def pinball(residuals, quantile=0.5, w=1.0):
    return np.sum(w * np.maximum(quantile * residuals, (quantile - 1) * residuals))


def irls(X, y, quantile=0.5, w=1.0, rounds=100):
    """Return the intercept and slopes after repeated least squares with weights ρ(r) / r²."""
    A = np.c_[np.ones(len(X)), X]
    weights = np.ones(len(X)) * w
    for _ in range(rounds):
        root = np.sqrt(weights)
        coef = np.linalg.lstsq(A * root[:, None], y * root)[0]
        r = y - A @ coef
        weights = w * np.where(r > 0, quantile, 1 - quantile) / np.maximum(abs(r), 1e-8 * y.std())
    return coef


def least_loss(X, y, quantile=0.5, w=1.0, intercept=True):
    """Return the optimum of the dual, max yᵀa with Aᵀa = 0 and (τ − 1) w ≤ a ≤ τ w, by HiGHS.

    Equal rows become one of their summed weight, which keeps large tied problems small.
    """
    table, place = np.unique(np.c_[np.full(len(X), intercept), X, y], axis=0, return_inverse=True)
    w = np.bincount(place.ravel(), np.ones(len(X)) * w)
    A, bounds = table[:, :-1], np.c_[(quantile - 1) * w, quantile * w]
    result = linprog(-1.0 * table[:, -1], A_eq=A.T, b_eq=np.zeros(A.shape[1]), bounds=bounds)
    assert result.success, result.message
    return -result.fun


def least_loss_near(X, y, residuals, quantile=0.5, w=1.0, count=2000):
    """Return a lower bound of the least loss, which equals it if `residuals` are optimal.

    It is the dual's optimum with all but `count` rows fixed at the bound of their residual's sign.
    If many rows have no residual, they share one dual value in each orthant of X.
    """
    A, w, size = np.c_[np.ones(len(X)), X], np.ones(len(X)) * w, abs(residuals)
    tied = (size < 1e-11) & (np.sum(size < 1e-11) > count // 2)
    group = np.where(residuals > 0, 0, 1)
    near = np.argsort(np.where(tied, np.inf, size))[:count]
    group[near] = 2 + np.arange(count)
    orthant = np.unique(X[tied] > X.mean(axis=0), axis=0, return_inverse=True)[1]
    group[tied] = 2 + count + orthant.ravel()
    sums = np.array([np.bincount(group, w * column) for column in (*A.T, y)])
    bounds = np.tile([quantile - 1, quantile], (sums.shape[1], 1))
    bounds[:2] = [[quantile] * 2, [quantile - 1] * 2]
    result = linprog(-sums[-1], A_eq=sums[:-1], b_eq=np.zeros(A.shape[1]), bounds=bounds)
    assert result.success, result.message
    return -result.fun
