"""Running a peer in a worker process, in a virtual environment of its own.

Requests and responses are pickles on the worker's standard input and output. Workers import this
module, so it must run on Python 3.14 and must not import facedetect.
"""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, Self

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
# OpenCV 4 cannot share an environment with OpenCV 5.
OPENCV4_PYTHON = os.environ.get(
    "FACEDETECT_OPENCV4_PYTHON", str(REPOSITORY_ROOT / ".venv-opencv4/bin/python")
)
# onnxruntime has no build for Python 3.15.
ONNXRUNTIME_PYTHON = os.environ.get(
    "FACEDETECT_ONNXRUNTIME_PYTHON", str(REPOSITORY_ROOT / ".venv-onnxruntime/bin/python")
)
SETUP_HINT = "datasets_scripts/README.md says where to get the data and the peers."

_PICKLE_PROTOCOL = 4  # copies arrays, so that they arrive writable


class WorkerError(RuntimeError):
    """A worker could not start, or exited."""


class Worker:
    """A script that calls `serve_requests`. It starts on the first call, with one thread.

    Use it as a context manager.

    Args:
        python: The interpreter of the peer's environment.
        script_name: A file in this directory.
    """

    def __init__(self, python: str | Path, script_name: str) -> None:
        self._command = [python, Path(__file__).with_name(script_name)]
        self._process: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            with suppress(OSError):  # the worker has exited already
                self._process.communicate()

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Return the result of the worker's handler for these arguments, or raise WorkerError."""
        try:
            self._process = self._process or subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            )
            pickle.dump((args, kwargs), self._process.stdin, _PICKLE_PROTOCOL)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (OSError, EOFError) as error:
            python, script = self._command
            raise WorkerError(f"{script} failed in {python}: {error}. {SETUP_HINT}") from error


def serve_requests(handler: Callable[..., Any]) -> None:
    """Answer each `Worker.call` with `handler`, until standard input closes."""
    requests: Any = sys.stdin.buffer
    responses = sys.stdout.buffer
    with redirect_stdout(sys.stderr):  # a peer's messages would corrupt the responses
        while requests.peek(1):
            args, kwargs = pickle.load(requests)
            pickle.dump(handler(*args, **kwargs), responses, _PICKLE_PROTOCOL)
            responses.flush()


def time_call[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> tuple[T, float]:
    """Call `function`, and return its result and the CPU time in seconds."""
    start = time.process_time()
    result = function(*args, **kwargs)
    return result, time.process_time() - start
