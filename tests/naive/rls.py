"""Recursive least squares as the textbook has it: a gain vector, and a rank-1 update of P."""

import numpy as np


def gain_vector_rls(X, y, forgetting, p, weights=None):
    """Start from b = 0 and P = p·I. Return the errors, each row's b, and the last P."""
    b, P = np.zeros(X.shape[1]), p * np.eye(X.shape[1])
    errors, path = [], []
    for x, target, w in zip(X, y, np.ones(len(y)) if weights is None else weights, strict=True):
        gain = P @ x / (forgetting / w + x @ P @ x)
        errors.append(target - x @ b)
        b = b + gain * errors[-1]
        P = (P - np.outer(gain, x @ P)) / forgetting
        path.append(b)
    return np.array(errors), np.array(path), P


def discounted_fit(X, y, forgetting=1.0, weights=1.0, alpha=0.0, intercept=True):
    """Minimise the objective of RLS directly, by LAPACK. The intercept is first, or 0."""
    n, d = X.shape
    roots = np.sqrt(weights * forgetting ** np.arange(n - 1.0, -1.0, -1.0))
    A = np.c_[np.full(n, float(intercept)), X] * roots[:, None]
    prior = np.sqrt(alpha * forgetting**n) * np.eye(1 + d)[1:]
    return np.linalg.lstsq(np.r_[A, prior], np.r_[y * roots, np.zeros(d)])[0]
