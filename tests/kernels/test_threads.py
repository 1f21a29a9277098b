import subprocess
import sys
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


INTERRUPT_EVERYWHERE = """
import itertools, sys, threading
from fastreg_kernels.threads import run_parts

def meet():
    barrier = threading.Barrier(2)
    run_parts(lambda _: barrier.wait(20), 2, threads=2)

meet()
for step in itertools.count():
    events = itertools.count()

    def interrupt(frame, event, argument):
        if event in ("call", "c_return") and next(events) == step:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        run_parts(abs, 4, threads=2)
        sys.setprofile(None)
    except KeyboardInterrupt:
        meet()
    if next(events) <= step:
        break
print(step)
"""


def test_the_pool_still_works_after_ctrl_c_at_any_step():
    command = [sys.executable, "-c", INTERRUPT_EVERYWHERE]
    assert int(subprocess.run(command, capture_output=True, timeout=60, check=True).stdout) > 10
