"""Least squares and ridge by the normal equations: in float64, and in exact arithmetic."""

from fractions import Fraction

import numpy as np


def _system(X, y, w, alpha, intercept):
    A = np.c_[np.ones(len(X), X.dtype), X] if intercept else X
    penalty = np.diag(np.array([0] * intercept + [alpha] * X.shape[1], X.dtype))
    return (A.T * w) @ A + penalty, (A.T * w) @ y


def solve(X, y, w=None, alpha=0.0, intercept=True):
    """Return the intercept and then the slopes, along the first axis."""
    X, y = np.asarray(X, float), np.asarray(y, float)
    b = np.linalg.solve(*_system(X, y, 1.0 if w is None else w, alpha, intercept))
    return b if intercept else np.insert(b, 0, 0.0, axis=0)


def exactly(array):
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(array, float))


def eliminate(A, b):
    """Solve a positive definite system of fractions."""
    M = np.c_[A, b]
    for k in range(len(M)):
        M[k] = M[k] / M[k, k]
        for i in range(len(M)):
            if i != k:
                M[i] = M[i] - M[i, k] * M[k]
    return M[:, -1]


def solve_exactly(X, y, w=None, alpha=0.0, intercept=True):
    """Like `solve` for one target, with no rounding before the answer's."""
    w = Fraction(1) if w is None else exactly(w)
    b = eliminate(*_system(exactly(X), exactly(y), w, Fraction(alpha), intercept)).astype(float)
    return b if intercept else np.r_[0.0, b]


def solve_wide_exactly(X, y, w, alpha, intercept=True):
    """Like `solve_exactly`, by the dual, for positive weights and a positive penalty."""
    X, y, w = exactly(X), exactly(y), exactly(w)
    means, level = (w @ A / w.sum() * intercept for A in (X, y))
    Z = X - means
    slopes = Z.T @ eliminate(Z @ Z.T + np.diag(Fraction(alpha) / w), y - level)
    return np.r_[level - means @ slopes, slopes].astype(float)


def scaled_error(model, truth, X, w=None):
    """Return a model's relative error in norm, on columns that are centred and scaled."""
    w = np.ones(len(X)) if w is None else w
    X = np.asarray(X, float)
    centred = X - np.average(X, axis=0, weights=w) * model.fit_intercept
    norms = np.sqrt(np.r_[w.sum(), w @ centred**2])
    error = np.r_[model.intercept_, model.coef_] - truth
    return np.linalg.norm(norms * error) / np.linalg.norm(norms * truth)
