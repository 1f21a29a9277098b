import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import njit

from fastreg_kernels import threads
from fastreg_kernels.board import this_thread
from fastreg_kernels.crew import borrowed, crew_size, shared
from fastreg_kernels.jit import jitable

VISITS, SEAT, THREAD, INNER_CREW = range(4)
several_cores = pytest.mark.skipif(threads.thread_count() < 2, reason="needs two cores")


@jitable
def note(part, seat, notes, failing):
    if part == failing:
        raise ValueError("planted")
    notes[part, VISITS] += 1
    notes[part, SEAT], notes[part, THREAD] = seat, this_thread()
    notes[part, INNER_CREW] = crew_size()


note_all = shared(note)


@njit(nogil=True)
def loop(notes, seats, failing):
    note_all(len(notes), seats, notes, failing)


def run(count, seats=64, failing=-1):
    notes = np.zeros((count, 4), np.int64)
    loop(notes, seats, failing)
    assert (notes[:, VISITS] == 1).all()
    return notes


def run_until_shared():
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        with borrowed():
            if (notes := run(20_000))[:, SEAT].any():
                return notes
    raise AssertionError("no other thread ever took a part")


@several_cores
def test_each_seat_is_one_thread_and_an_inner_loop_gets_no_crew():
    notes = run_until_shared()
    pairs = np.unique(notes[:, [SEAT, THREAD]], axis=0)
    assert len(pairs) == len(set(notes[:, SEAT])) == len(set(notes[:, THREAD]))
    assert (notes[:, INNER_CREW] == 1).all()


@several_cores
def test_a_loop_stays_on_its_thread_unless_it_has_the_crew_and_the_seats():
    run_until_shared()
    assert not run(100_000)[:, SEAT].any()
    with borrowed():
        assert not run(100_000, seats=1)[:, SEAT].any()
    with threads.this_thread_only(), borrowed():
        assert not run(100_000)[:, SEAT].any()


def test_every_part_runs_once_while_python_threads_compete_for_the_crew():
    def many_loops(seed):
        for k, count in enumerate(np.random.default_rng(seed).integers(0, 300, 2000)):
            with borrowed():
                run(count)
            if k % 100 == 0:
                time.sleep(0.001)  # Long enough for the crew to fall asleep.

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(many_loops, range(3)))


@pytest.mark.parametrize("failing", [0, 7, 9_999])
def test_a_failed_part_raises_and_the_next_loop_works(failing):
    with borrowed():
        with pytest.raises(RuntimeError, match="part"):
            run(10_000, failing=failing)
        run(10_000)


@several_cores
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_hires_a_crew_of_its_own():
    run_until_shared()
    if not (child := os.fork()):
        try:
            run_until_shared()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
