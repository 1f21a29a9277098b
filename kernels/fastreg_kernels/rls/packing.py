"""A state as named arrays without padding, from Python: for files and for the covariance."""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.rls.state import (
    ALPHA,
    BUSY,
    DIAGONAL,
    FADE,
    FEATURES,
    FORGETTING,
    INTERCEPT,
    MEMORY,
    NOISE,
    OFFSET,
    ORIGIN,
    ROUNDING,
    ROWS,
    SCALARS,
    VECTORS,
    WEIGHT,
    column_at,
    state_space,
    vector_at,
)
from fastreg_kernels.scratch import LINE, Floats, Integers, new_scratch


class Parts(NamedTuple):
    head: Floats
    """The `SCALARS`."""
    vectors: Floats
    """(VECTORS, d)"""
    upper: Floats
    """(d (d − 1) / 2,): U above its diagonal, row by row."""


def blank(d: int) -> Floats:
    """Return aligned zeros of a state's length."""
    state = new_scratch(state_space(d))[: state_space(d)]
    state.fill(0.0)
    return state


def duplicate(state: Floats) -> Floats:
    """Return an aligned copy, which is not busy."""
    twin = blank(int(state[FEATURES]))
    twin[:], twin[BUSY] = state, 0.0
    return twin


def _places(d: int) -> tuple[Integers, Integers]:
    i, j = np.triu_indices(d, 1)
    columns = np.array([column_at(k, d) for k in range(d)])
    starts = np.array([vector_at(name, d) for name in range(VECTORS)])
    return starts[:, None] + np.arange(d), columns[j] + LINE * i


def unpack(state: Floats) -> Parts:
    vectors, upper = _places(int(state[FEATURES]))
    return Parts(state[SCALARS], state[vectors], state[upper])


def pack(parts: Parts) -> Floats:
    d = parts.vectors.shape[1]
    state, (vectors, upper) = blank(d), _places(d)
    state[SCALARS], state[vectors], state[upper] = parts
    return state


def is_sound(parts: Parts) -> bool:
    """Tell whether parts of the right shapes hold values that a stream could have reached."""
    head, vectors, _ = parts
    return bool(
        all(np.isfinite(part).all() for part in parts)
        and head[FEATURES] == vectors.shape[1]
        and 0.0 < head[FORGETTING] <= 1.0
        and head[INTERCEPT] in (0.0, 1.0)
        and (head[[ALPHA, ROWS, WEIGHT, MEMORY]] >= 0.0).all()
        and (vectors[[DIAGONAL, NOISE, FADE, ROUNDING]] >= 0.0).all()
    )


def covariance(state: Floats) -> Floats:
    """Return P = U⁻¹ D⁻¹ U⁻ᵀ, where the intercept, if any, is a first pivot: D = Σw, U = means.

    A coefficient that was never identified has infinite variance, and no covariance.
    """
    from scipy.linalg import solve_triangular

    head, vectors, upper = unpack(state)
    d, first = vectors.shape[1], 0 if head[INTERCEPT] else 1
    U = np.eye(1 + d)
    U[0, 1:] = vectors[ORIGIN] + vectors[OFFSET]
    U[1:, 1:][np.triu_indices(d, 1)] = upper
    U, D = U[first:, first:], np.r_[head[WEIGHT], vectors[DIAGONAL]][first:]
    known = D > 0.0
    with np.errstate(over="ignore"):
        root = solve_triangular(U, np.eye(len(D)))[:, known] / np.sqrt(D[known])
        P = root @ root.T
    P[~known, ~known] = np.inf
    return P
