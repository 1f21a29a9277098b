import gc
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from threadpoolctl import threadpool_limits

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


def test_a_failure_on_the_pool_leaves_no_cycle_to_keep_the_data():
    barrier, references = threading.Barrier(2), []

    def task(part):
        data = set()
        references.append(weakref.ref(data))
        barrier.wait(20)
        raise KeyError(part)

    gc.disable()
    try:
        with suppress(KeyError):
            threads.run_parts(task, 2, threads=2)
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_a_thread_can_keep_its_work_to_itself():
    seen = set()
    with threads.this_thread_only():
        threads.run_parts(lambda _: (time.sleep(0.001), seen.add(threading.get_ident())), 8)
    assert seen == {threading.get_ident()}


def blas_threads():
    return {library.num_threads for library in threads._blas()}


@pytest.fixture
def two_blas_threads():
    threads._blas()
    with threadpool_limits(2):
        yield


@pytest.mark.usefixtures("two_blas_threads")
def test_ctrl_c_just_after_blas_is_limited_gives_its_threads_back(monkeypatch):
    limit = threads._limit

    def interrupted(library, count):
        limit(library, count)
        if count == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(threads, "_limit", interrupted)
    with pytest.raises(KeyboardInterrupt), threads.one_blas_thread():
        pass
    assert blas_threads() == {2}


class LimitOfEachThread(threading.local):
    """A library like MKL."""

    internal_api, num_threads = "mkl", 2

    def set_num_threads(self, count):
        self.num_threads = count


@pytest.fixture(params=["installed", "like MKL"])
def any_blas(request, monkeypatch, two_blas_threads):
    if request.param == "like MKL":
        libraries = [LimitOfEachThread()]
        monkeypatch.setattr(threads, "_blas", lambda: libraries)


@pytest.mark.usefixtures("any_blas")
def test_blas_is_held_on_each_thread_and_given_back_whichever_leaves_last():
    with ThreadPoolExecutor(1) as other, ExitStack() as held:
        with threads.one_blas_thread():
            other.submit(held.enter_context, threads.one_blas_thread()).result()
            assert blas_threads() == {1}
        assert other.submit(blas_threads).result() == {1}
        other.submit(held.close).result()
        assert blas_threads() == other.submit(blas_threads).result() == {2}


@pytest.mark.usefixtures("any_blas")
def test_blas_is_held_on_the_pool_too():
    barrier, seen = threading.Barrier(2), set()
    with threads.one_blas_thread():
        threads.run_parts(lambda _: (barrier.wait(20), seen.update(blas_threads())), 2, threads=2)
    assert seen == {1}


def test_the_host_can_still_limit_blas_after_another_thread_held_it():
    def hold():
        with threads.one_blas_thread():
            pass

    with ThreadPoolExecutor(1) as other:
        other.submit(hold).result()
        for count in (1, 2):
            with threadpool_limits(count):
                assert blas_threads() == {count}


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
