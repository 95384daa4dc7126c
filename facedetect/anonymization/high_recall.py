"""The detector for anonymization, where a miss costs far more than a false positive."""

import math
import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from facedetect.detection.detector import Detector, SearchConfig
from facedetect.detection.thresholds import subtract_logit
from facedetect.geometry import Face
from facedetect.model.types import Model
from facedetect.tracking.search_scheduler import get_video_min_size

# Half a pyramid step below the default, so that the levels include those of plain detection.
HIGH_RECALL_MIN_SIZE = 24 / 2**0.25

# Thresholds are in log-odds relative to the model's own, so that they suit any model.
_SMALL_BOX_ALLOWANCE = 3.0  # how much lower the threshold is for a small box
# Haar and LBP cascades count windows, and a larger allowance would pass a single window.
_WINDOW_COUNT_ALLOWANCE = 1.2
# The allowance falls to 0 between these fractions of the image's area.
_SMALL_BOX_FRACTION = 0.01
_LARGE_BOX_FRACTION = 0.32
_REFERENCE_AREA = 2e5  # pixels; a larger image shows a face more sharply, so it counts only partly
_MAX_USUAL_ROLL = 45  # degrees; few heads are rolled further
_ROLL_PENALTY = 2.5  # how much higher the threshold is beyond that roll

type DetectorFactory = Callable[[int, int], Detector]  # takes a frame's width and height


class HighRecallDetector(Detector):
    """Searches for small faces at any angle, with a lower threshold for small boxes.

    A large face is easy to detect, and a large false positive obscures more. An explicit
    `min_score` applies to every box. Otherwise the attribute is the lowest threshold of any box,
    and `compute_logit_margin` applies the box's own.

    Args:
        model: As for `Detector`.
        default_min_size: Height in pixels of the smallest face, unless `options` has `min_size`.
        options: The keyword arguments of `Detector`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model = "default",
        *,
        default_min_size: float = HIGH_RECALL_MIN_SIZE,
        **options: Any,
    ) -> None:
        defaults: dict[str, Any] = {"min_size": default_min_size, "any_angle": True}
        super().__init__(model, **defaults | options)
        self._plain_detector = Detector(self.model, **options)
        self._allowance = 0.0
        if options.get("min_score") is None:
            counts_windows = self.model.is_opencv_compatible
            self._allowance = _WINDOW_COUNT_ALLOWANCE if counts_windows else _SMALL_BOX_ALLOWANCE
            self.min_score = subtract_logit(self.min_score, self._allowance)

    def adjust_search(self, search: SearchConfig) -> SearchConfig:
        """Add half-step levels, since a cropped or occluded face can fall between coarse ones."""
        return search._replace(use_half_steps=True)

    def get_required_search(self) -> SearchConfig:
        """Return plain detection with the same options.

        A wider search does not imply its results: the additional windows can outscore and
        suppress the one that plain detection refines into a face.
        """
        return SearchConfig.from_detector(self._plain_detector)

    def compute_logit_margin(
        self, score: float, box_area: float, angle: float, image_size: tuple[int, int]
    ) -> float:
        """Return the margin over a threshold that rises with `box_area` and with a large roll."""
        margin = super().compute_logit_margin(score, box_area, angle, image_size)
        if not self._allowance:
            return margin
        image_area = math.prod(image_size)
        effective_area = math.sqrt(image_area * min(image_area, _REFERENCE_AREA))
        fraction = min(max(box_area / effective_area, _SMALL_BOX_FRACTION), _LARGE_BOX_FRACTION)
        margin -= self._allowance * math.log(
            fraction / _SMALL_BOX_FRACTION, _LARGE_BOX_FRACTION / _SMALL_BOX_FRACTION
        )
        return margin - _ROLL_PENALTY if abs(angle) > _MAX_USUAL_ROLL else margin


def make_high_recall_factory(make_detector: Callable[..., Detector]) -> DetectorFactory:
    """Return a cached factory of video detectors, which search small frames for smaller faces.

    `make_detector` passes its keyword arguments on to HighRecallDetector.
    """
    get_detector = cache(lambda min_size: make_detector(default_min_size=min_size))
    return lambda *size: get_detector(min(HIGH_RECALL_MIN_SIZE, get_video_min_size(*size)))


def partition_by_threshold(
    detector: Detector, faces: Iterable[Face], image_size: tuple[int, int]
) -> tuple[list[Face], list[Face]]:
    """Return the faces that pass the threshold of `detector`, and the doubtful ones."""
    passed, doubtful = [], []
    for face in faces:
        margin = detector.compute_logit_margin(face.score, face.w * face.h, face.angle, image_size)
        if margin >= 0:
            passed.append(face)
        elif detector.is_doubtful(face.score, margin):
            doubtful.append(face)
    return passed, doubtful
