"""The check is given counts of operations in place of times, so that no test depends on a clock."""

import numpy as np
import pytest

from asv_bench.laws import LINEAR, Law, at_most, inverting_rls
from asv_bench.scaling import measure


def holds(slopes, cost, sizes=(16, 32, 64, 128)):
    return measure(Law("", "", slopes, sizes, lambda size: lambda: cost(size)))["holds"]


def multiplications_of_inverting_rls(d):
    count = 0

    class Counted:
        def __mul__(self, _):
            nonlocal count
            count += 1
            return self

        def _free(self, _):
            return self

        __rmul__ = __mul__
        __add__ = __radd__ = __sub__ = __rsub__ = __truediv__ = __rtruediv__ = _free

    inverting_rls.py_func(np.full((1, d), Counted()))
    return count


def test_the_control_really_inverts(rng):
    X = rng.standard_normal((7, 4))
    np.testing.assert_allclose(inverting_rls.py_func(X), np.linalg.inv(X.T @ X + np.eye(4)))


def test_rls_that_inverts_on_each_row_is_rejected():
    assert not holds(at_most(2), multiplications_of_inverting_rls, (4, 8, 16))
    assert holds(at_most(3), multiplications_of_inverting_rls, (4, 8, 16))


@pytest.mark.parametrize(("slopes", "power"), [(LINEAR, 1), (at_most(2), 2), (at_most(3), 3)])
def test_under_bursts_of_noise_only_the_right_power_passes(rng, slopes, power):
    def noisy(exponent):
        return lambda size: (
            size**exponent * rng.lognormal(0, 0.1) * (3 if rng.random() < 0.1 else 1)
        )

    assert holds(slopes, noisy(power))
    assert not holds(slopes, noisy(power + 1))
    assert not holds(slopes, noisy(0))
