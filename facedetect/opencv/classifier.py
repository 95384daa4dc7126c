"""A replacement for `cv2.CascadeClassifier`, which OpenCV 5 removed."""

import math
import os
import warnings
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from facedetect.detection.detector import get_size_range
from facedetect.detection.pipeline import get_pipeline
from facedetect.detection.scan.sliding_window import SlidingWindow
from facedetect.errors import FacedetectError
from facedetect.geometry import logit
from facedetect.imaging.pyramid import Octaves, make_octaves
from facedetect.imaging.resize_exact import convert_to_flat_gray
from facedetect.io.image_reader import make_planes
from facedetect.io.paths import StrPath
from facedetect.jit.threads import get_cpu_count
from facedetect.model.serialization import load_model, resolve_model_path
from facedetect.model.types import Model
from facedetect.opencv.grouping import BoxGroups, OpenCVArray, group_boxes
from facedetect.opencv.pyramid import Size, convert_windows_to_boxes, plan_pyramid

DEFAULT_SCALE_FACTOR = 1.1
MIN_SCALE_FACTOR = 1.0001  # about 7,000 levels per octave
DEFAULT_MIN_NEIGHBORS = 3
_MAX_EQUIVALENT_COUNT = 9999
_PACKAGE_PREFIX = os.path.join(Path(__file__).parents[1], "")


class _SearchOptions(NamedTuple):
    scale_factor: float
    min_neighbors: int
    min_size: Size
    max_size: Size


class CascadeClassifier:
    """Takes the arguments of OpenCV 4's class and returns its types. It is thread-safe.

    Args:
        filename: The path of an XML cascade or an .npz model, a stock cascade's file name, or
            "default" or "fast". With None, the classifier is empty until `load` is called.
        threads: The number of threads for a large image; by default, one per CPU.
    """

    def __init__(self, filename: StrPath | None = None, *, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise FacedetectError(f"threads must be at least 1, got {threads}")
        self._threads = threads
        self._empty_reason = "load a cascade first"
        self._model = None if filename is None else load_model(filename)

    def load(self, filename: StrPath) -> bool:
        """Replace the cascade. If the file is missing, warn, become empty and return False.

        Raises:
            FacedetectError: The file exists, but is not a valid model.
        """
        try:
            self._model = load_model(filename)
        except FacedetectError as error:
            self._model = None
            self._empty_reason = str(error)
            if os.path.isfile(resolve_model_path(filename)):
                raise
            warnings.warn(str(error), skip_file_prefixes=(_PACKAGE_PREFIX,))
        return not self.empty()

    def empty(self) -> bool:
        """Return whether no cascade is loaded."""
        return self._model is None

    def getOriginalWindowSize(self) -> Size:
        """Return the (width, height) in pixels of the smallest object that the cascade detects."""
        _, _, width, height = self._get_model().scan.box
        return round(width), round(height)

    def getFeatureType(self) -> int:
        """Return 1 for local binary patterns, and 0 for Haar features."""
        model = self._get_model()
        return int(model.is_opencv_compatible and model.cascade_scan.kind == "lbp")

    def isOldFormatCascade(self) -> bool:
        """Return False, as does OpenCV 4, which converts the old format on loading."""
        return False

    def detectMultiScale(
        self,
        image: np.ndarray,
        scaleFactor: float | None = DEFAULT_SCALE_FACTOR,
        minNeighbors: int | None = DEFAULT_MIN_NEIGHBORS,
        flags: int | None = 0,
        minSize: Sequence[int] | None = None,
        maxSize: Sequence[int] | None = None,
    ) -> OpenCVArray:
        """Return the (n, 4) int32 x, y, w, h of the detected objects, or () if there are none.

        Args:
            image: A uint8 array: gray (h, w), BGR (h, w, 3) or BGRA (h, w, 4).
            scaleFactor: The ratio between consecutive window sizes.
            minNeighbors: An object needs more windows than this.
            flags: Ignored, as in OpenCV 4.
            minSize: The smallest (width, height) to search for, in pixels.
            maxSize: The largest (width, height) to search for, in pixels.
        """
        return self.detectMultiScale2(image, scaleFactor, minNeighbors, flags, minSize, maxSize)[0]

    def detectMultiScale2(
        self,
        image: np.ndarray,
        scaleFactor: float | None = DEFAULT_SCALE_FACTOR,
        minNeighbors: int | None = DEFAULT_MIN_NEIGHBORS,
        flags: int | None = 0,
        minSize: Sequence[int] | None = None,
        maxSize: Sequence[int] | None = None,
    ) -> tuple[OpenCVArray, OpenCVArray]:
        """Return the boxes of `detectMultiScale`, and the number of windows merged into each."""
        options = _parse_options(scaleFactor, minNeighbors, minSize, maxSize)
        boxes, counts, _ = _detect_objects(self._get_model(), image, options, self._threads)
        return (boxes, counts.astype(np.int32)) if len(boxes) else ((), ())

    def detectMultiScale3(
        self,
        image: np.ndarray,
        scaleFactor: float | None = DEFAULT_SCALE_FACTOR,
        minNeighbors: int | None = DEFAULT_MIN_NEIGHBORS,
        flags: int | None = 0,
        minSize: Sequence[int] | None = None,
        maxSize: Sequence[int] | None = None,
        outputRejectLevels: bool = False,
    ) -> tuple[OpenCVArray, OpenCVArray, OpenCVArray]:
        """Return the boxes, the number of stages each passed (all), and its highest last-stage sum.

        Without `outputRejectLevels`, the last two are empty tuples.
        """
        model = self._get_model()
        options = _parse_options(scaleFactor, minNeighbors, minSize, maxSize)
        boxes, _, scores = _detect_objects(model, image, options, self._threads)
        if not len(boxes):
            return (), (), ()
        stage_counts = np.full(len(boxes), len(model.scan.stage_sizes), np.int32)
        return (boxes, stage_counts, scores) if outputRejectLevels else (boxes, (), ())

    def _get_model(self) -> Model:
        if (model := self._model) is None:
            raise FacedetectError(f"this CascadeClassifier is empty: {self._empty_reason}")
        return model


def _parse_options(
    scale_factor: Any, min_neighbors: Any, min_size: Any, max_size: Any
) -> _SearchOptions:
    """Validate the arguments of `detectMultiScale`. As in OpenCV, None selects the default."""
    scale_factor = DEFAULT_SCALE_FACTOR if scale_factor is None else scale_factor
    min_neighbors = DEFAULT_MIN_NEIGHBORS if min_neighbors is None else min_neighbors
    if not (isinstance(scale_factor, Real) and float(scale_factor) >= MIN_SCALE_FACTOR):
        raise FacedetectError(
            f"scaleFactor must be at least {MIN_SCALE_FACTOR}, got {scale_factor!r}"
        )
    if not isinstance(min_neighbors, int | np.integer):
        raise FacedetectError(f"minNeighbors must be an integer, got {min_neighbors!r}")
    return _SearchOptions(
        float(scale_factor),
        int(min_neighbors),
        _parse_size("minSize", min_size),
        _parse_size("maxSize", max_size),
    )


def _parse_size(parameter_name: str, size: Any) -> Size:
    try:
        width, height = (0, 0) if size is None else map(int, size)
    except TypeError, ValueError, OverflowError:
        raise FacedetectError(f"{parameter_name} must be (width, height), got {size!r}") from None
    return width, height


def _detect_objects(
    model: Model, image: Any, options: _SearchOptions, threads: int | None
) -> BoxGroups:
    """Validate `image`, search it, and return the boxes clipped to it."""
    if hasattr(image, "handle"):  # a cv2.UMat
        image = image.get()
    if image is None or (isinstance(image, np.ndarray) and not image.size):  # OpenCV accepts these
        return BoxGroups(np.empty((0, 4)), np.empty(0), np.empty(0))
    if not isinstance(image, np.ndarray):
        raise FacedetectError(f"image must be a NumPy array, got {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise FacedetectError(
            f"image must be uint8 gray, BGR or BGRA, got {image.dtype} of shape {image.shape}"
        )

    detect = _detect_like_opencv if model.is_opencv_compatible else _detect_with_pipeline
    boxes, counts, scores = detect(model, np.atleast_3d(image), options, threads or get_cpu_count())
    corners = np.maximum(boxes[:, :2], 0)
    sizes = np.minimum(boxes[:, :2] + boxes[:, 2:], (image.shape[1], image.shape[0])) - corners
    clipped_boxes = np.hstack([corners, sizes]).astype(np.int32)
    return BoxGroups(clipped_boxes, counts, scores).select((sizes > 0).all(axis=1))


def _detect_like_opencv(
    model: Model, image: np.ndarray, options: _SearchOptions, threads: int
) -> BoxGroups:
    """Return exactly OpenCV's boxes for a Haar or LBP cascade."""
    image_size = image.shape[1], image.shape[0]
    window_size = model.scan.window
    pyramid = plan_pyramid(
        image_size, window_size, options.scale_factor, options.min_size, options.max_size
    )
    # A single octave, because OpenCV resizes every level from the full image.
    octaves = Octaves(convert_to_flat_gray(image), np.array([[*image_size, 0, -1, -1]]))
    scanner = cast(SlidingWindow, get_pipeline(model).scan)
    windows = scanner.find_windows(octaves, pyramid.tiles, threads)
    boxes, scores = convert_windows_to_boxes(pyramid, window_size, windows)
    return group_boxes(boxes, scores, options.min_neighbors)


def _detect_with_pipeline(
    model: Model, image: np.ndarray, options: _SearchOptions, threads: int
) -> BoxGroups:
    """Run any other model, and convert its scores to equivalent window counts."""
    height, width, _ = image.shape
    # Dividing a (width, height) by this gives the two object heights that it implies.
    relative_size = np.array(model.scan.box[2:]) / model.scan.box[3]
    if (requested_height := max(options.min_size / relative_size)) > 0:
        min_height = max(requested_height, model.min_size)
    else:
        min_height, _ = get_size_range(model, None, None, width, height)
    max_height = min(options.max_size / relative_size) if min(options.max_size) > 0 else math.inf
    planes = make_planes(image[..., 2::-1], width, height)  # BGR or BGRA to RGB
    octaves = make_octaves(planes.pixels, planes.chroma)
    detections = get_pipeline(model).search_image(
        octaves, min_height, max(max_height, min_height), threads
    )
    # The model's threshold maps to the default minNeighbors. Four times the odds doubles the count.
    logit_margins = logit(detections["score"]) - logit(model.min_score)
    counts = (DEFAULT_MIN_NEIGHBORS + 1) * np.exp(logit_margins / 2)
    counts = np.clip(counts, 1, _MAX_EQUIVALENT_COUNT).astype(np.int64)
    boxes = np.rint(detections["box"]).astype(np.int64)
    return BoxGroups(boxes, counts, detections["score"]).select(counts > options.min_neighbors)
