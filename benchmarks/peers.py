"""OpenCV 4's frontalface_alt2 cascade and dlib's HOG detector, in a worker process.

    with Peer("alt2", min_size=24) as peer:
        detections = peer.detect(pixels)

This file is also the worker, so it must not import facedetect.
"""

import sys
from collections.abc import Callable, Iterable
from functools import cache, partial

import numpy as np
from workers import OPENCV4_PYTHON, Worker, WorkerError, serve_requests, time_call
lazy import cv2
lazy import dlib

_ALT2_WINDOW_SIZE = 20  # pixels; the image is enlarged to find smaller faces
_DLIB_WINDOW_SIZE = 80  # pixels; likewise, but only by a factor of 2
_DLIB_MIN_SCORE = -0.8  # below its own threshold of 0, so that the recall curve is complete

# Maps an image to rows that begin with x, y, w, h and score.
type DetectFunction = Callable[[np.ndarray], np.ndarray]


class Peer(Worker):
    """The detector called `name` in PEER_FACTORIES, searching from `min_size` pixels."""

    def __init__(self, name: str, min_size: int) -> None:
        super().__init__(OPENCV4_PYTHON, "peers.py")
        self._settings = name, min_size

    def time_detection(self, pixels: np.ndarray, repeat_count: int) -> tuple[np.ndarray, float]:
        """Return the detections in gray or RGB `pixels`, and the fastest repeat's CPU seconds."""
        return self.call(*self._settings, np.ascontiguousarray(pixels), repeat_count)

    def detect(self, pixels: np.ndarray) -> np.ndarray:
        """Return (n, 5) rows of x, y, w, h and score for gray or RGB `pixels`."""
        return self.time_detection(pixels, 1)[0]


def measure_peer_seconds(
    name: str, images: Iterable[np.ndarray], min_size: int, repeat_count: int = 1
) -> float:
    """Return a peer's mean CPU seconds per image, or NaN if it is not installed."""
    try:
        with Peer(name, min_size) as peer:
            return float(np.mean([peer.time_detection(image, repeat_count)[1] for image in images]))
    except WorkerError as error:
        print(f"skipped {name}: {error}", file=sys.stderr)
        return np.nan


def _make_rows(boxes: Iterable, scores: Iterable) -> np.ndarray:
    rows = [[*box, score] for box, score in zip(boxes, scores, strict=True)]
    return np.array(rows, float).reshape(-1, 5)


def _make_alt2(min_size: int, *, use_level_weights: bool) -> DetectFunction:
    cv2.setNumThreads(1)
    path = cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml"  # type: ignore[attr-defined]
    cascade = cv2.CascadeClassifier(path)  # type: ignore[attr-defined]
    size = max(min_size, _ALT2_WINDOW_SIZE)
    scale = size / min_size

    def detect(image: np.ndarray) -> np.ndarray:
        gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
        if scale != 1:
            gray = cv2.resize(gray, None, fx=scale, fy=scale)
        if use_level_weights:
            boxes, _, scores = cascade.detectMultiScale3(
                gray, 1.1, 2, minSize=(size, size), outputRejectLevels=True
            )
        else:
            boxes, scores = cascade.detectMultiScale2(gray, 1.1, 1, minSize=(size, size))
        return _make_rows(np.divide(boxes, scale), scores)

    return detect


def _make_dlib(min_size: int) -> DetectFunction:
    detector = dlib.get_frontal_face_detector()
    upsample_count = 1 if min_size < _DLIB_WINDOW_SIZE else 0

    def detect(image: np.ndarray) -> np.ndarray:
        return run_dlib_detector(detector, image, upsample_count, _DLIB_MIN_SCORE)

    return detect


def run_dlib_detector(
    detector: dlib.fhog_object_detector, image: np.ndarray, upsample_count: int, min_score: float
) -> np.ndarray:
    """Return (n, 5) rows of x, y, w, h and score. Each upsampling doubles the image's size."""
    rectangles, scores, _ = detector.run(image, upsample_count, min_score)
    boxes = ((box.left(), box.top(), box.width(), box.height()) for box in rectangles)
    return _make_rows(boxes, scores)


PEER_FACTORIES: dict[str, Callable[[int], DetectFunction]] = {
    "alt2": partial(_make_alt2, use_level_weights=False),  # scored by the neighbor count
    "alt2-weights": partial(_make_alt2, use_level_weights=True),  # by the last stage's sum
    "dlib": _make_dlib,
}


@cache
def _get_detector(name: str, min_size: int) -> DetectFunction:
    return PEER_FACTORIES[name](min_size)


def _handle_request(
    name: str, min_size: int, image: np.ndarray, repeat_count: int
) -> tuple[np.ndarray, float]:
    runs = (time_call(_get_detector(name, min_size), image) for _ in range(repeat_count))
    return min(runs, key=lambda run: run[1])


if __name__ == "__main__":
    serve_requests(_handle_request)
