import threading
import time

import pytest

from fastreg_kernels import threads


def test_parts_merge_in_order_however_they_finish():
    merged = []

    def task(part):
        time.sleep(0.01 * (part % 3 == 0))
        return part

    threads.fold_parts(task, merged.append, 16)
    assert merged == list(range(16))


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
        threads.fold_parts(task, lambda _: None, 64)
    assert not running


def test_a_thread_can_keep_its_work_to_itself():
    seen = set()
    with threads.this_thread_only():
        threads.run_parts(lambda _: (time.sleep(0.001), seen.add(threading.get_ident())), 8)
    assert seen == {threading.get_ident()}
