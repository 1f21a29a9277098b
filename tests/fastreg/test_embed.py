import ctypes
import runpy
import shutil
import subprocess
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg import embed
from tests.naive.rls import discounted_fit

EXAMPLES = Path(__file__).parents[2] / "examples"

# For each: the call, its scratch, its setting, settings out of range, and the model.
ONE_SHOTS = {
    "least_squares": (
        embed.least_squares,
        embed.least_squares_scratch,
        (),
        [],
        fr.LinearRegression,
    ),
    "ridge": (embed.ridge, embed.ridge_scratch, (2.0,), [-1.0, np.nan], fr.Ridge),
    "pls": (embed.pls, embed.pls_scratch, (2,), [0], fr.PLSRegression),
    "lad": (embed.lad, embed.lad_scratch, (0.3,), [0.0, np.nan], fr.LADRegression),
}
every_one_shot = pytest.mark.parametrize("name", ONE_SHOTS)


@pytest.fixture
def data(rng):
    X = rng.standard_normal((50, 2))
    return X, 4 + X @ [1, -2] + rng.standard_normal(50)


@numba.njit(nogil=True)
def feed(state, X, y, errors, out):
    for i in range(len(X)):
        guess = embed.rls_predict(state, X[i])
        status, errors[i] = embed.rls_update(state, X[i], y[i])
        if status != fr.Status.OK or abs(y[i] - guess - errors[i]) > 1e-9:
            return i
        embed.rls_coef(state, out)
    return len(X)


def test_a_compiled_loop_gives_the_models_bits(data):
    X, y = data
    state, errors, out = embed.rls_state(2, 0.9, alpha=0.5), np.empty(50), np.empty(3)
    assert feed(state, X, y, errors, out) == 50
    model = fr.RecursiveLeastSquares(0.9, alpha=0.5)
    assert_array_equal(errors, model.filter(X, y).error)
    assert_array_equal(state, model.state_)
    assert_allclose(out, discounted_fit(X, y, 0.9, alpha=0.5))
    assert repr(fr.RecursiveLeastSquares.from_state(state)) == repr(model)


def test_a_model_sees_what_compiled_code_teaches_its_state(data):
    X, y = data
    model = fr.RecursiveLeastSquares().fit(X[:10], y[:10])
    feed(model.state_, X[10:], y[10:], np.empty(40), np.empty(3))
    assert_allclose(model.coef_, discounted_fit(X, y)[1:])


def test_the_rls_calls_allocate_nothing(rng):
    X, state = rng.standard_normal((1000, 20)), embed.rls_state(20, 0.99)

    def allocations(n):
        before = rtsys.get_allocation_stats().alloc
        assert feed(state, X[:n], X[:n, 0].copy(), np.empty(n), np.empty(21)) == n
        return rtsys.get_allocation_stats().alloc - before

    feed(state, X, X.sum(1), np.empty(1000), np.empty(21))
    _nrt_python.memsys_enable_stats()
    try:
        # Numba counts one for each array that Python hands over, which shows the counter is on.
        assert allocations(1000) == allocations(0) > 0
    finally:
        _nrt_python.memsys_disable_stats()


def test_rows_of_other_dtypes_and_strides_are_converted():
    state, out = embed.rls_state(2, 1.0), np.empty((3, 2))
    embed.rls_update(state, np.array([0, 0]), 1)
    embed.rls_update(state, np.array([1.0, 9.0, 0.0])[::2], 3.0, weight=2.0)
    embed.rls_update(state, np.array([0, 1], "f4"), 0.0)
    assert embed.rls_coef(state, out[:, 0]) == fr.Status.OK
    assert_allclose(out[:, 0], [1, 2, -1])


def test_rls_failures_are_statuses_and_change_nothing(data):
    state = fr.RecursiveLeastSquares().fit(*data).state_
    before, x = state.copy(), np.ones(2)
    assert embed.rls_update(state, x, np.nan)[0] == fr.Status.NON_FINITE
    assert embed.rls_update(state, x, 1.0, -1.0)[0] == fr.Status.NON_FINITE
    for wrong_state, wrong_x in [(state, np.ones(3)), (state[:-8], x), (np.empty(0), np.empty(0))]:
        assert embed.rls_update(wrong_state, wrong_x, 1.0)[0] == embed.BAD_ARGUMENT
        assert np.isnan(embed.rls_predict(wrong_state, wrong_x))
        assert embed.rls_coef(wrong_state, np.empty(1 + len(wrong_x))) == embed.BAD_ARGUMENT
    assert_array_equal(state, before)
    with pytest.raises(ValueError, match="forgetting"):
        embed.rls_state(2, 1.5)


@every_one_shot
def test_one_scratch_serves_every_shorter_problem(name, rng):
    call, make_scratch, setting, _, model = ONE_SHOTS[name]
    X = rng.standard_normal((6000, 9))
    y, scratch, out = X[:, 0] + rng.standard_normal(6000), make_scratch(6000, 9), np.empty(10)
    for dependent in (X[:, 8].copy(), X[:, 7] + 1e-7 * X[:, 8], X[:, 7]):
        X[:, 8] = dependent
        for n in (1, 2, 8, 9, 10, 129, 1000, 6000):
            scratch.fill(np.nan)
            status = call(X[:n], y[:n], *setting, out, scratch)
            expected = model(*setting).fit(X[:n], y[:n]).predict(X[:n])
            assert status in (fr.Status.OK, fr.Status.RANK_DEFICIENT)
            assert_allclose(out[0] + X[:n] @ out[1:], expected, atol=1e-7)


@every_one_shot
@pytest.mark.parametrize("d", [96, 150, 200, 500])
def test_scratch_never_shrinks_as_the_rows_grow(name, d):
    lengths = [len(ONE_SHOTS[name][1](n, d)) for n in range(1, 1800, 5)]
    assert lengths == sorted(lengths)


def test_one_shots_and_their_scratch_work_inside_compiled_code(data):
    @numba.njit
    def fit_all(X, y):
        (n, d), out = X.shape, np.empty((5, 3))
        embed.least_squares(X, y, out[0], embed.least_squares_scratch(n, d))
        embed.ridge(X, y, 0.0, out[1], embed.ridge_scratch(n, d))
        embed.pls(X, y, 2, out[2], embed.pls_scratch(n, d, 2))
        embed.lad(X, y, 0.5, out[3], embed.lad_scratch(n, d))
        state = embed.rls_state(d, 1.0)
        feed(state, X, y, np.empty(n), out[4])
        return out

    X = data[0]
    assert_allclose(fit_all(X, 4 + X @ [1, -2]), np.tile([4, 1, -2], (5, 1)))


@every_one_shot
def test_one_shot_failures_are_statuses_and_leave_no_stale_answer(name, data):
    call, make_scratch, setting, wrong_settings, _ = ONE_SHOTS[name]
    (X, y), scratch = data, make_scratch(50, 2)
    for status, arguments, length, room in [
        (embed.BAD_ARGUMENT, (X, y[:-1], *setting), 3, scratch),
        (embed.BAD_ARGUMENT, (X, y, *setting), 2, scratch),
        (embed.BAD_ARGUMENT, (X, y, *setting), 3, scratch[:-1]),
        *((embed.BAD_ARGUMENT, (X, y, wrong), 3, scratch) for wrong in wrong_settings),
        (fr.Status.TOO_FEW_ROWS, (X[:0], y[:0], *setting), 3, scratch),
        (fr.Status.NON_FINITE, (X, np.r_[y[1:], np.inf], *setting), 3, scratch),
    ]:
        out = np.zeros(length)
        assert call(*arguments, out, room) == status
        assert np.isnan(out).all()


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_a_c_thread_gets_the_answer_while_python_holds_the_gil(data, tmp_path):
    (X, y), out = data, np.empty(8)
    (tmp_path / "fastreg.h").write_text(embed.C_HEADER)
    source, library = Path(__file__).with_name("caller.c"), tmp_path / "caller.so"
    flags = ["-Wall", "-Werror", "-shared", "-fPIC", "-pthread", f"-I{tmp_path}"]
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    names = ["rls_state_length", "rls_start", "rls_update", "rls_predict", "rls_coef"]
    names += ["least_squares_scratch_length", "least_squares"]
    calls = [*map(embed.c_pointer, names), *(array.ctypes.data for array in (X, y, out))]
    assert ctypes.PyDLL(library).run((ctypes.c_void_p * len(calls))(*calls)) == 0
    whole, all_but_last = discounted_fit(X, y), discounted_fit(X[:-1], y[:-1])
    error, prediction = y[-1] - all_but_last @ [1, *X[-1]], whole @ [1, *X[0]]
    assert_allclose(out, [*whole, *whole, error, prediction])


def test_the_noise_canceller_removes_the_noise():
    assert runpy.run_path(EXAMPLES / "noise_cancellation.py")["main"]() > 15


def test_the_hedge_ratio_survives_a_restart(tmp_path):
    example = runpy.run_path(EXAMPLES / "hedge_ratio.py")
    ticks, trade = example["market"](), example["trade"]
    unbroken = trade(ticks, tmp_path / "one.json")
    trade(ticks[:3500], tmp_path / "two.json")
    assert trade(ticks[3500:], tmp_path / "two.json") == unbroken == pytest.approx(1.4, abs=0.05)
