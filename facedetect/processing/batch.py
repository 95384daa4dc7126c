"""Detection on many images."""

import io
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from PIL import Image

from facedetect.detection.detector import Detector, SearchConfig
from facedetect.detection.result import Result, detect_all_frames
from facedetect.errors import FacedetectError
from facedetect.io.discovery import find_images
from facedetect.io.image_reader import ImageSource
from facedetect.jit.threads import get_cpu_count
from facedetect.processing.ordered_map import map_in_order

_MAX_CHANNEL_COUNT = 4


def detect_many(
    images: Iterable[ImageSource] | ImageSource,
    *,
    detector: Detector | None = None,
    executor: Executor | None = None,
    jobs: int | None = None,
) -> Iterator[Result]:
    """Yield a result for each image, in order. An unreadable image sets `Result.error`.

    Args:
        images: An iterable of images and directories, or a single one. The read-ahead is bounded,
            so the iterable may be endless. An array that has the shape of one image is one image;
            any other is a batch along its first axis.
        detector: By default the default model. Give it `threads=1`, since the workers already use
            all cores.
        executor: Runs the work, and is left open. By default a thread pool.
        jobs: The number of workers to keep busy. By default this machine's core count.

    Raises:
        FacedetectError: `jobs` is less than 1.
    """
    if jobs is not None and jobs < 1:
        raise FacedetectError(f"jobs must be at least 1, got {jobs}")
    search = SearchConfig.from_detector(detector or Detector(threads=1))
    worker_count = jobs or get_cpu_count()
    detect_image = partial(detect_all_frames, search, os.getcwd())
    with ExitStack() as stack:
        executor = executor or stack.enter_context(ThreadPoolExecutor(worker_count))
        yield from map_in_order(detect_image, _expand_images(images), executor, worker_count)


def _expand_images(images: Any) -> Iterator[ImageSource]:
    """Yield each of `images`, with a directory replaced by the image files below it."""
    for image in [images] if _is_single_source(images) else images:
        if isinstance(image, str | os.PathLike):
            yield from find_images(image)
        else:
            yield image


def _is_single_source(images: object) -> bool:
    """Return whether `images` is one path or image, though it may be iterable."""
    if isinstance(images, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
        return True
    if isinstance(images, io.IOBase):
        return not isinstance(images, io.TextIOBase)  # a text file iterates as lines, not pixels
    shape: Any = getattr(images, "shape", ())
    if len(shape) == 3:
        return min(shape[0], shape[2]) <= _MAX_CHANNEL_COUNT  # otherwise a stack of gray images
    return len(shape) == 2
