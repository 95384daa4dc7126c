"""The executors of the main command: a local pool, and a Dask cluster."""

import gc
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager
from functools import partial
from typing import Any

lazy import distributed

from facedetect.errors import FacedetectError

_CONNECT_TIMEOUT_SECONDS = 10
_RESTART_TIMEOUT_SECONDS = 30  # for a worker to return, when none is left
_POLL_INTERVAL_SECONDS = 1


@contextmanager
def open_local_pool(worker_count: int) -> Iterator[Executor]:
    """Yield an executor on this machine: forked processes on Linux, and threads elsewhere.

    Parsing a small JPEG's header and planning its scan hold the GIL, so threads contend for it.
    Where forking is safe, a process starts as cheaply as a thread and inherits the loaded kernels.
    """
    executor: Executor
    if sys.platform == "linux":
        context = multiprocessing.get_context("fork")
        executor = ProcessPoolExecutor(worker_count, context, _initialize_worker)
    else:
        executor = ThreadPoolExecutor(worker_count)
    try:
        executor.submit(int)  # forks now, before the caller starts any thread
        yield executor
        executor.shutdown()
    except BrokenExecutor as error:
        raise FacedetectError("a worker died, perhaps out of memory; try fewer --jobs") from error
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def _initialize_worker() -> None:
    """Leave SIGINT to the parent process, and exit when the parent does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # a collection would copy every page that holds one of the parent's objects

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def open_cluster_pool(address: str) -> Iterator[tuple[Executor, int]]:
    """Yield an executor on the Dask scheduler at `address`, and the cluster's thread count.

    The scheduler reassigns the tasks of a worker that dies.

    Raises:
        FacedetectError: Dask is not installed, or the cluster cannot run the tasks.
    """
    try:
        client_class = distributed.Client
    except ImportError:
        raise FacedetectError("--cluster needs Dask: pip install 'dask[distributed]'") from None
    for logger_name in ("distributed", "distributed.client", "tornado.application"):
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)  # the errors are raised too
    try:
        client = client_class(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FacedetectError(f"{address}: no Dask scheduler answers: {error}") from error

    def wait_for_worker(timeout_seconds: float, timeout_message: str) -> None:
        try:
            client.wait_for_workers(1, timeout=timeout_seconds)
        except TimeoutError:
            raise FacedetectError(f"{address}: {timeout_message}") from None
        except (OSError, RuntimeError) as error:  # the client has closed
            raise CancelledError from error

    with client:
        try:
            wait_for_worker(_CONNECT_TIMEOUT_SECONDS, "the scheduler has no workers")
            check_workers = partial(
                wait_for_worker, _RESTART_TIMEOUT_SECONDS, "the last worker died; see its log"
            )
            executor = _ClusterExecutor(client.get_executor(pure=False), check_workers)
            yield executor, sum(client.nthreads().values())
        except ModuleNotFoundError as error:
            raise FacedetectError(f"{address}: a worker lacks {error.name}; install it") from error
        except distributed.KilledWorker as error:
            raise FacedetectError(f"{address}: workers keep dying; see their logs") from error
        except CancelledError as error:
            raise FacedetectError(f"{address}: lost the scheduler") from error


class _ClusterExecutor(Executor):
    """Submits calls as bytes: Dask's scheduler unpickles each task, and may lack this package."""

    def __init__(self, executor: Executor, check_workers: Callable[[], None]) -> None:
        self._executor = executor
        self._check_workers = check_workers

    def submit(self, function: Callable, /, *args: object, **kwargs: object) -> Any:
        payload = pickle.dumps(partial(function, *args, **kwargs))
        # A lambda is pickled by value, so the scheduler imports nothing for it.
        future = self._executor.submit(lambda data: pickle.loads(data)(), payload)
        return _ClusterFuture(future, self._check_workers)


class _ClusterFuture:
    """The methods of a Future that `Executor.map` uses.

    Dask waits forever if no worker is left, so `result` polls `check_workers`, which may raise.
    """

    def __init__(self, future: Future, check_workers: Callable[[], None]) -> None:
        self._future = future
        self._check_workers = check_workers

    def result(self, timeout: None = None) -> Any:
        while not (self._future.done() or wait([self._future], _POLL_INTERVAL_SECONDS).done):
            self._check_workers()
        return self._future.result()

    def cancel(self) -> bool:
        return self._future.cancel()
