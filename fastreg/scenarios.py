"""Seeded data whose truth is known, for trying methods on.

In each scenario the columns are standard normal, the true slopes have norm 1 and the intercept is
1, so the linear signal has variance near 1. Normal `noise` of that standard deviation is added.
One seed gives the same draws at every setting of a dial.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg._settings import check_count, check_flag, check_number
from fastreg_kernels.scratch import Floats, check_memory

__all__ = ["Scenario", "collinear", "drift", "linear", "nonlinear", "outliers", "sparse"]

_INTERCEPT = 1.0


class Scenario(NamedTuple):
    """Rows, and the truth behind them."""

    X: Floats
    y: Floats
    coef: Floats
    """The true slopes, (d,); under drift, (n, d)."""
    intercept: float
    signal: Floats
    """The expected y of each row: what a perfect model would predict."""


def _draw(
    n: int, d: int, noise: float, seed: int
) -> tuple[Floats, Floats, Floats, np.random.Generator]:
    """Return X, the slopes, the errors, and the generator for further draws."""
    n, d, noise = check_count("n", n), check_count("d", d), check_number("noise", noise)
    check_memory(3 * n * d)
    rng = np.random.default_rng(check_count("seed", seed, least=0))
    coef = rng.standard_normal(d)
    coef /= np.linalg.norm(coef)
    return rng.standard_normal((n, d)), coef, noise * rng.standard_normal(n), rng


def _linear(X: Floats, coef: Floats, errors: Floats) -> Scenario:
    signal = _INTERCEPT + (X * coef).sum(axis=1)
    return Scenario(X, signal + errors, coef, _INTERCEPT, signal)


def _pick(rng: np.random.Generator, n: int, share: float) -> np.ndarray:
    return rng.permutation(n) < round(n * check_number("share", share, 0.0, 1.0, "[]"))


def linear(n: int = 1000, d: int = 5, *, noise: float = 0.5, seed: int = 0) -> Scenario:
    """Return well-behaved data: y = 1 + x·b + noise.

    Examples
    --------
    >>> data = linear(100, 3, noise=0.0)
    >>> bool(np.allclose(data.y, data.intercept + data.X @ data.coef))
    True
    """
    return _linear(*_draw(n, d, noise, seed)[:3])


def outliers(
    n: int = 1000,
    d: int = 5,
    *,
    share: float = 0.1,
    size: float = 20.0,
    noise: float = 0.5,
    seed: int = 0,
) -> Scenario:
    """Return linear data in which a `share` of the targets is moved up or down by `size`.

    Examples
    --------
    >>> data = outliers(200, share=0.05)
    >>> int((abs(data.y - data.signal) > 10).sum())
    10
    """
    X, coef, errors, rng = _draw(n, d, noise, seed)
    jumps = check_number("size", size) * rng.choice([-1.0, 1.0], n)
    return _linear(X, coef, errors + jumps * _pick(rng, n, share))


def nonlinear(
    n: int = 1000, d: int = 5, *, curvature: float = 1.0, noise: float = 0.5, seed: int = 0
) -> Scenario:
    """Return an exponential response: y = 1 + (exp(c x·b) − 1) / c + noise, for c = `curvature`.

    `coef` is b, the slopes at x = 0. A curvature of 0 gives `linear`; the most is 10.

    Examples
    --------
    >>> bool(nonlinear(curvature=2.0).signal.min() > 0.5)
    True
    """
    X, coef, errors, _ = _draw(n, d, noise, seed)
    c, index = check_number("curvature", curvature, 0.0, 10.0, "[]"), (X * coef).sum(axis=1)
    signal = _INTERCEPT + (np.expm1(c * index) / c if c else index)
    return Scenario(X, signal + errors, coef, _INTERCEPT, signal)


def sparse(
    n: int = 1000, d: int = 5, *, share: float = 0.7, noise: float = 0.5, seed: int = 0
) -> Scenario:
    """Return linear data in which a random `share` of the targets is zero.

    `coef` and `intercept` describe the other rows; `signal` is their line times 1 − share.

    Examples
    --------
    >>> int((sparse(200, share=0.9).y == 0).sum())
    180
    """
    X, coef, errors, rng = _draw(n, d, noise, seed)
    data, zero = _linear(X, coef, errors), _pick(rng, n, share)
    return data._replace(y=np.where(zero, 0.0, data.y), signal=(1.0 - share) * data.signal)


def collinear(
    n: int = 200, d: int = 30, *, correlation: float = 0.99, noise: float = 0.5, seed: int = 0
) -> Scenario:
    """Return linear data whose columns j and k have correlation ρ^|j − k|, as in a spectrum.

    d may exceed n. The slopes are rescaled to keep the signal's variance at 1.

    Examples
    --------
    >>> collinear(50, 400).X.shape
    (50, 400)
    """
    X, coef, errors, _ = _draw(n, d, noise, seed)
    rho = check_number("correlation", correlation, 0.0, 1.0, "[]")
    fresh, carried, variance = math.sqrt(1.0 - rho * rho), coef[0], coef[0] ** 2
    for j in range(1, d):
        X[:, j] = rho * X[:, j - 1] + fresh * X[:, j]
        variance += coef[j] * (coef[j] + 2.0 * rho * carried)
        carried = rho * carried + coef[j]
    return _linear(X, coef / math.sqrt(variance), errors)


def drift(
    n: int = 1000,
    d: int = 5,
    *,
    amount: float = 1.0,
    abrupt: bool = False,
    noise: float = 0.5,
    seed: int = 0,
) -> Scenario:
    """Return rows in time order whose slopes move a distance `amount` in a random direction.

    They move steadily from the first row to the last or, if `abrupt`, at once at the middle row.

    Examples
    --------
    >>> coef = drift(amount=2.0).coef
    >>> float(np.linalg.norm(coef[-1] - coef[0]).round(9))
    2.0
    """
    X, coef, errors, rng = _draw(n, d, noise, seed)
    move = rng.standard_normal(d)
    move *= check_number("amount", amount) / np.linalg.norm(move)
    progress = np.arange(n) >= n // 2 if check_flag("abrupt", abrupt) else np.linspace(0, 1, n)
    return _linear(X, coef + progress[:, None] * move, errors)
