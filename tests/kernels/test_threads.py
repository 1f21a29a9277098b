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
