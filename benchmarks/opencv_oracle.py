"""OpenCV's own CascadeClassifier, in a worker process, as a reference for results and speed.

    with start_oracle() as call_opencv:
        boxes, seconds = call_opencv(path, "detectMultiScale", image, 1.1, 3, minSize=(30, 30))

This file is also the worker, so it must not import facedetect.
"""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from workers import OPENCV4_PYTHON, Worker, serve_requests, time_call
lazy import cv2


def list_stock_cascades() -> list[Path]:
    """Return the paths of the cascades in OpenCV 4's wheel."""
    command = [OPENCV4_PYTHON, "-c", "import cv2; print(cv2.data.haarcascades)"]
    return sorted(Path(subprocess.check_output(command, text=True).strip()).glob("*.xml"))


@contextmanager
def start_oracle(python: str = OPENCV4_PYTHON) -> Iterator[Callable[..., tuple[Any, float]]]:
    """Yield a function that calls OpenCV in `python`, and returns the result and the CPU seconds.

    Its arguments are a cascade's path, a method's name, and that method's arguments. With None for
    the path, the name is that of a function in cv2.
    """
    with Worker(python, "opencv_oracle.py") as worker:
        yield worker.call


def _serve() -> None:
    cv2.setNumThreads(1)
    load_cascade = cache(cv2.CascadeClassifier)  # type: ignore[attr-defined]

    def call_opencv(path: Path | None, name: str, *args: Any, **kwargs: Any) -> tuple[Any, float]:
        target = load_cascade(str(path)) if path else cv2
        return time_call(getattr(target, name), *args, **kwargs)

    serve_requests(call_opencv)


if __name__ == "__main__":
    _serve()
