"""`Executor.map` for short tasks and a function that is expensive to pickle."""

import hashlib
import math
import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

# Target task duration in seconds: amortizes submission overhead and bounds output latency.
_TARGET_TASK_SECONDS = 0.2
_MAX_CHUNK_SIZE = 64
_TASKS_PER_WORKER = 3  # keeps workers busy while the oldest task delays the output


def map_in_order[Item, Value](
    function: Callable[[Item], Value], items: Iterable[Item], executor: Executor, worker_count: int
) -> Generator[Value]:
    """Yield `function(item)` for each item in order, with a bounded read-ahead of `items`.

    This adds two things to `Executor.map`: the chunk size adapts to the measured time per item,
    and `function` is sent to each worker once, not with every task. Closing the generator cancels
    the tasks that have not started.
    """
    pickled_function = _PickledCallable(function)
    chunk_size = 1
    remaining_payload_count = 2 * worker_count  # later tasks carry only the function's digest
    submitted_chunks: deque[list[Item]] = deque()

    def make_reference() -> _CallableReference:
        nonlocal remaining_payload_count
        remaining_payload_count -= 1
        return _CallableReference(pickled_function, has_payload=remaining_payload_count >= 0)

    def iterate_chunks() -> Iterator[list[Item]]:
        remaining_items = iter(items)
        buffer: deque[Item] = deque()
        while True:
            buffer.extend(islice(remaining_items, max(0, worker_count * chunk_size - len(buffer))))
            if not buffer:
                return
            # Chunks shrink as the items run out, so that the workers finish together.
            item_count = min(chunk_size, math.ceil(len(buffer) / worker_count))
            submitted_chunks.append([buffer.popleft() for _ in range(item_count)])
            yield submitted_chunks[-1]

    tasks = ((make_reference(), chunk) for chunk in iterate_chunks())
    # The base class's method needs only `submit`; Dask's override lacks `buffersize`.
    results: Any = Executor.map(
        executor, _run_task, tasks, buffersize=_TASKS_PER_WORKER * worker_count - 1
    )
    with closing(results):
        for result in results:
            chunk = submitted_chunks.popleft()
            if result is None:  # the worker has not received the function, so it may be new
                remaining_payload_count = 2 * worker_count
                result = executor.submit(_run_task, (make_reference(), chunk)).result()
            values, elapsed_seconds = result
            target_size = int(len(values) * _TARGET_TASK_SECONDS / max(elapsed_seconds, 1e-6))
            chunk_size = max(1, min(target_size, 2 * chunk_size, _MAX_CHUNK_SIZE))
            yield from values


class _PickledCallable:
    """A function that may hold a model of several megabytes. It is pickled at most once."""

    def __init__(self, function: Callable) -> None:
        self.function = function

    @cached_property
    def payload(self) -> bytes:
        return pickle.dumps(self.function)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.payload).digest()


class _CallableReference:
    """Unpickles as the function, or as None in a process that has never received its payload."""

    def __init__(self, target: _PickledCallable, *, has_payload: bool) -> None:
        self._target = target
        self._has_payload = has_payload

    def __call__(self, item: Any) -> Any:
        return self._target.function(item)

    def __reduce__(self) -> tuple:
        payload = self._target.payload if self._has_payload else None
        return _load_function, (self._target.digest, payload)


def _load_function(digest: bytes, payload: bytes | None) -> Callable | None:
    cache_entry = _get_worker_cache_entry(digest)
    if payload and not cache_entry:
        cache_entry.append(pickle.loads(payload))
    return cache_entry[0] if cache_entry else None


@lru_cache(2)
def _get_worker_cache_entry(digest: bytes) -> list[Callable]:
    """Return this process's cache entry for `digest`: empty, or a list of the one function."""
    return []


def _run_task[Item, Value](
    task: tuple[Callable[[Item], Value] | None, list[Item]],
) -> tuple[list[Value], float] | None:
    """Return the chunk's values and the elapsed seconds, or None if the function is missing."""
    function, chunk = task
    if function is None:
        return None
    start_time = time.perf_counter()
    return [function(item) for item in chunk], time.perf_counter() - start_time
