"""The public detector, and the search settings that it derives from its options."""

import math
import os
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from facedetect.detection.pipeline import get_pipeline
from facedetect.detection.thresholds import DOUBTFUL_LOGIT_MARGIN
from facedetect.errors import FacedetectError
from facedetect.geometry import Face, compute_axis_aligned_box, logit, make_pose_fields
from facedetect.imaging.pyramid import Octaves, make_octaves
from facedetect.io.image_reader import ImagePlanes, ImageSource, read_planes
from facedetect.model.serialization import load_model
from facedetect.model.types import Model

MIN_OBJECT_SIZE = 8  # pixels; the cost grows with the inverse square of min_size
# The default min_size is the model's own, and doubles between these image areas in pixels.
_SMALL_IMAGE_AREA = 2e6
_LARGE_IMAGE_AREA = 8e6
# A coarse scan responds to a tightly cropped face from this fraction of the crop's height.
_TIGHT_CROP_FRACTION = 0.65


class Detector:
    """A face detector. It is thread-safe, and remains usable after a fork or pickling.

    Args:
        model: "default", "fast", the path of a model file, or a Model.
        min_size: Height in pixels of the smallest face to search for. The default is 24, rising
            to 48 as the image grows from 2 to 8 megapixels.
        max_size: Height in pixels of the largest face to search for.
        min_score: Lowest probability to report; by default the model's own. 0 reports every
            detection that passes the cascade.
        threads: Number of threads that search a large image; by default one for each core.
        any_angle: Whether to find sideways and upside-down faces too.

    Raises:
        FacedetectError: An option is out of range, or the model cannot be loaded.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model = "default",
        *,
        min_size: float | None = None,
        max_size: float | None = None,
        min_score: float | None = None,
        threads: int | None = None,
        any_angle: bool = False,
    ) -> None:
        for name, size in ("min_size", min_size), ("max_size", max_size):
            if size is not None and not size >= MIN_OBJECT_SIZE:
                raise FacedetectError(
                    f"{name} must be at least {MIN_OBJECT_SIZE} pixels, not {size}"
                )
        if min_size and max_size and max_size < min_size:
            raise FacedetectError(f"max_size {max_size} is below min_size {min_size}")
        if min_score is not None and not 0 <= min_score <= 1:
            raise FacedetectError(f"min_score must be between 0 and 1, not {min_score}")
        if threads is not None and threads < 1:
            raise FacedetectError(f"threads must be at least 1, not {threads}")
        self.model = model if isinstance(model, Model) else load_model(model)
        self.min_size = min_size
        self.max_size = max_size
        self.min_score = self.model.min_score if min_score is None else min_score
        self.threads = threads
        self.any_angle = any_angle

    def detect(self, image: ImageSource) -> list[Face]:
        """Return the faces in a path, bytes, Pillow image or array, highest score first."""
        search = SearchConfig.from_detector(self)
        return search.find_faces(search.read_planes(image))

    def adjust_search(self, search: SearchConfig) -> SearchConfig:
        """Return the search to run. A subclass changes settings that have no public option."""
        return search

    def get_required_search(self) -> SearchConfig | None:
        """Return a second search whose faces tracking and anonymization must include, if any."""
        return None

    def compute_logit_margin(
        self, score: float, box_area: float, angle: float, image_size: tuple[int, int]
    ) -> float:
        """Return the log-odds by which a detection exceeds its threshold; below 0 it fails.

        Here the threshold is `min_score`. In a subclass it may depend on the other arguments.

        Args:
            score: The detection's probability.
            box_area: The area of its box in pixels.
            angle: Its roll in degrees.
            image_size: The image's (width, height).
        """
        return float(logit(score) - logit(self.min_score))

    def is_doubtful(self, score: float, logit_margin: float) -> bool:
        """Return whether a detection fails its threshold, but should be listed for review.

        That includes any failing detection that reaches the model's own threshold.
        """
        is_close = logit_margin > -DOUBTFUL_LOGIT_MARGIN or score >= self.model.min_score
        return logit_margin < 0 and is_close


class SearchConfig(NamedTuple):
    """A model with a detector's settings, which callers may change with `_replace`."""

    model: Model
    # Maps an image's width and height to the smallest and largest face height, in pixels.
    get_size_range: Callable[[int, int], tuple[float, float]]
    min_score: float
    threads: int | None  # None is one per core; only a large search pays for counting them
    any_angle: bool
    use_half_steps: bool = False  # whether the upright scan has half-step levels at every size

    @staticmethod
    def from_detector(detector: Detector) -> SearchConfig:
        """Return the search that `detector` runs with its current attributes."""
        search = SearchConfig(
            detector.model,
            partial(get_size_range, detector.model, detector.min_size, detector.max_size),
            detector.min_score,
            detector.threads,
            detector.any_angle,
        )
        return detector.adjust_search(search)

    def get_max_reduction(self, width: int, height: int) -> float:
        """Return the factor by which decoding may shrink an image without losing a face."""
        # Haar and LBP cascades use a finer stride from a scale of 2, so they keep that factor.
        min_scale = 2 if self.model.is_opencv_compatible else 1
        min_size, _ = self.get_size_range(width, height)
        return min_size / self.model.min_size / min_scale

    def read_planes(self, image: ImageSource) -> ImagePlanes:
        """Decode the planes that the model uses, at the lowest sufficient resolution."""
        return read_planes(image, reduction=self.get_max_reduction, color=self.model.uses_color)

    def find_detections(self, octaves: Octaves, min_size: float, max_size: float) -> np.ndarray:
        """Return DETECTION_DTYPE records of all that passes the model, whatever `min_score`.

        The face heights `min_size` and `max_size`, and the records, are in the pixels of `octaves`.
        """
        return get_pipeline(self.model).search_image(
            octaves, min_size, max_size, self.threads, self.any_angle, self.use_half_steps
        )

    def find_faces(self, planes: ImagePlanes) -> list[Face]:
        """Return the faces in full-size coordinates, even if `planes` was decoded smaller."""
        scale_x = planes.width / planes.pixels.shape[1]
        scale_y = planes.height / planes.pixels.shape[0]
        min_size, max_size = self.get_size_range(planes.width, planes.height)
        scale = max(scale_x, scale_y)
        octaves = make_octaves(planes.pixels, planes.chroma)
        detections = self.find_detections(octaves, min_size / scale, max_size / scale)
        faces = []
        for box, score, angle, side, landmarks in detections.tolist():
            if score < self.min_score:
                break
            x, y, w, h = compute_axis_aligned_box(box.tolist(), angle)
            left, right = _clip_interval(x * scale_x, w * scale_x, planes.width)
            top, bottom = _clip_interval(y * scale_y, h * scale_y, planes.height)
            if left < right and top < bottom:
                pose = (
                    make_pose_fields((landmarks * (scale_x, scale_y)).tolist())
                    if side
                    else (angle, None, None)
                )
                faces.append(Face(left, top, right - left, bottom - top, score, *pose))
        return faces


def get_size_range(
    model: Model, min_size: float | None, max_size: float | None, width: int, height: int
) -> tuple[float, float]:
    """Return the smallest and largest face height to search for, in a `width` x `height` image.

    A `min_size` or `max_size` of None selects the default. All values are in pixels.
    """
    max_size = max_size or math.inf
    clamped_area = min(max(width * height, _SMALL_IMAGE_AREA), _LARGE_IMAGE_AREA)
    scaled_min_size = model.min_size * math.sqrt(clamped_area / _SMALL_IMAGE_AREA)
    tight_crop_size = height * (_TIGHT_CROP_FRACTION if len(model.cascades) > 1 else 1)
    default_min_size = max(min(scaled_min_size, tight_crop_size), model.min_size / 2)
    return min_size or min(default_min_size, max_size), max_size


def _clip_interval(start: float, length: float, limit: int) -> tuple[int, int]:
    return max(round(start), 0), min(round(start + length), limit)


@cache
def _get_default_detector() -> Detector:
    return Detector()


def detect(image: ImageSource) -> list[Face]:
    """Return the faces in a path, bytes, Pillow image or array, highest score first.

    This uses the default settings of `Detector`.
    """
    return _get_default_detector().detect(image)
