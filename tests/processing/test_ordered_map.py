import itertools
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from facedetect.processing.ordered_map import _get_worker_cache_entry, map_in_order


class PicklingExecutor(ThreadPoolExecutor):
    """Pickles tasks as a process pool does. Its worker restarts after `tasks_per_worker` tasks."""

    def __init__(self, tasks_per_worker):
        super().__init__(1)
        self.payload_sizes = []
        self._tasks_per_worker = tasks_per_worker
        self._task_indices = itertools.count()

    def submit(self, function, *arguments):
        payload = pickle.dumps(partial(function, *arguments))
        self.payload_sizes.append(len(payload))
        return super().submit(self._run_payload, payload)

    def _run_payload(self, payload):
        if next(self._task_indices) % self._tasks_per_worker == 0:
            _get_worker_cache_entry.cache_clear()
        return pickle.loads(payload)()


def test_results_are_in_input_order():
    def negate_with_delays(number):
        if number % 97 == 0:
            time.sleep(0.01)
        return -number

    with ThreadPoolExecutor(4) as pool:
        results = list(map_in_order(negate_with_delays, range(999), pool, 4))
    assert results == [-number for number in range(999)]


def test_read_ahead_of_endless_input_is_bounded():
    numbers = itertools.count()
    with ThreadPoolExecutor(2) as pool:
        assert sum(1 for _ in itertools.islice(map_in_order(abs, numbers, pool, 2), 5000)) == 5000
    assert next(numbers) < 5600


def test_closing_cancels_tasks_that_have_not_started():
    completed = []

    def record_after_delay(number):
        time.sleep(0.05)
        completed.append(number)

    with ThreadPoolExecutor(1) as pool:
        results = map_in_order(record_after_delay, range(99), pool, 9)
        next(results)
        results.close()
    assert len(completed) < 9


@pytest.mark.parametrize("tasks_per_worker", [1, 5, 1000])
def test_a_large_function_is_sent_again_only_to_a_new_worker(tasks_per_worker):
    table = list(range(0, -50_000, -1))
    with PicklingExecutor(tasks_per_worker) as pool:
        assert list(map_in_order(table.__getitem__, range(2000), pool, 1)) == table[:2000]
    payload_count = sum(size > 50_000 for size in pool.payload_sizes)
    assert (payload_count == 2) == (tasks_per_worker == 1000)
