import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg._inputs import rows_of
from fastreg_kernels.rls import state as layout
from fastreg_kernels.rls.stream import Record, predict_row, run, run_space, update_row
from tests.kernels.test_gram import fenced
from tests.naive.rls import discounted_fit

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def fenced_state(d, forgetting):
    state = fenced(np.empty(layout.state_space(d)), "C", True)
    layout.start(state, d, forgetting, 0.0, True)
    return state


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_vector_loads_stop_at_a_protected_page(rng, dtype):
    for d in range(1, 19):
        X, y = (fenced(rng.standard_normal(s).astype(dtype), "C", True) for s in ((131, d), 131))
        state, record = fenced_state(d, 0.99), Record(np.empty((0, 2)), np.empty((0, 1 + d)))
        scratch = fenced(np.empty(run_space(131, d)), "C", True)
        assert run(state, rows_of(X, y, None), record, scratch) == 131
        x, coef = (fenced(np.ones(length), "C", True) for length in (d, 1 + d))
        layout.solve(state, coef)
        assert_allclose(coef, discounted_fit(X, y, 0.99), atol=1e-12)
        assert_allclose(predict_row()(state, x), coef.sum())
        assert_allclose(update_row()(state, x, 0.0, 1.0), -coef.sum())


def test_a_long_silence_leaves_no_subnormal_number(rng):
    X = np.r_[rng.standard_normal((100, 11)), np.zeros((9000, 11))]
    X[:, 4], state, tiny = rng.standard_normal(len(X)), fenced_state(11, 0.9), sys.float_info.min
    for i, x in enumerate(X):
        update_row()(state, x, x[0], 1.0)
        assert i < 8000 or not ((state != 0) & (abs(state) < tiny)).any()
