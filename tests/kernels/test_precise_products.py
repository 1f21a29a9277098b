"""Cross-products in double-double, against exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from fastreg_kernels.least_squares import precise_products as precise
from fastreg_kernels.matrix import Rows, absent, matrix
from fastreg_kernels.measuring import measure
from fastreg_kernels.moments import HEAD
from fastreg_kernels.scratch import NO_SCRATCH
from tests.designs import LAYOUTS
from tests.naive.normal_equations import exactly


def multiply(X, Y, w=None):
    (n, d), t = X.shape, Y.shape[1]
    rows = Rows(matrix(X), matrix(Y), absent(n) if w is None else matrix(w))
    moments, P = np.empty((HEAD + d, d + t)), np.empty(precise.products_shape(d, t))
    measure(rows, True, 0.0, moments, NO_SCRATCH)
    precise.multiply_precisely(rows, moments, P, NO_SCRATCH)
    return moments, P


def check(X, Y, w=None, repeats=1):
    tiled = [a if a is None or repeats == 1 else np.repeat(a, repeats, axis=0) for a in (X, Y, w)]
    moments, P = multiply(*tiled)
    shifts = [precise.shift(moments, j) for j in range(moments.shape[1])]
    Z = np.c_[np.full(len(X), Fraction(1)), exactly(np.c_[X, Y]) - exactly(shifts)]
    weighted = Z.T * (repeats * exactly(np.ones(len(X)) if w is None else w))
    truth, norms = weighted[: 1 + X.shape[1]] @ Z, (weighted * Z.T).sum(1).astype(float) ** 0.5
    for i, row in enumerate(truth):
        errors = (exactly(P[:, i, i : len(row)]).sum(0) - row[i:]).astype(float)
        assert np.all(abs(errors) <= precise.NOISE * norms[i] * norms[i:])
    assert P[precise.LOST] == 0


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n", "d", "t"), [(5, 1, 1), (249, 4, 2), (503, 3, 1), (21, 2, 131)])
def test_products_are_within_their_noise(rng, n, d, t, weighted):
    X = (rng.standard_normal((n, d)) + [1e9, 0, 7, -300][:d]) * 10 ** rng.uniform(-9, 9, d)
    Y, w = rng.standard_cauchy((n, t)), 10 ** rng.uniform(-3, 3, n)
    if weighted:
        X[2], Y[2], w[2] = 1e300, -1e300, 0
    check(X, Y, w if weighted else None)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_do_not_depend_on_the_layout(rng, layout):
    X, Y = rng.standard_normal((301, 5)), rng.standard_normal((301, 70))
    stop = 1 + 5 + 70
    ours, plain = multiply(LAYOUTS[layout](X), LAYOUTS[layout](Y))[1], multiply(X, Y)[1]
    assert np.array_equal(np.triu(ours[:, :6, :stop]), np.triu(plain[:, :6, :stop]))


def test_the_errors_of_repeated_rows_stay_within_the_noise(rng):
    check(rng.standard_normal((3, 4)), rng.standard_normal((3, 1)), repeats=300_001)


def test_a_shift_that_rounds_is_reported(rng):
    X = 1e3 + rng.standard_normal((5000, 2))
    X[77, 1] = 0.1
    assert multiply(X, X[:, :1])[1][precise.LOST] > 0
