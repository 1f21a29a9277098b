import threading
import time

import pytest

from fastreg_kernels import threads


@pytest.mark.parametrize("failing", [0, 1, 9])
def test_a_failed_part_raises_and_leaves_nothing_running(failing):
    running = set()

    def task(part):
        if part == failing:
            raise KeyError(part)
        running.add(part)
        time.sleep(0.002)
        running.remove(part)

    with pytest.raises(KeyError):
        threads.run_parts(task, 64)
    assert not running


def test_a_thread_can_keep_its_work_to_itself():
    seen = set()
    with threads.this_thread_only():
        threads.run_parts(lambda _: (time.sleep(0.001), seen.add(threading.get_ident())), 8)
    assert seen == {threading.get_ident()}


def test_ctrl_c_just_after_blas_is_limited_gives_its_threads_back(monkeypatch):
    blas = threads._blas()
    limit = blas.limit

    def interrupted(limits):
        limiter = limit(limits=limits)
        if limits == 1:
            raise KeyboardInterrupt
        return limiter

    with limit(limits=2):
        monkeypatch.setattr(blas, "limit", interrupted)
        with pytest.raises(KeyboardInterrupt), threads.one_blas_thread():
            pass
        assert {library["num_threads"] for library in blas.info()} == {2}
