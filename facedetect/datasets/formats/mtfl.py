"""MTFL lists: rows of `image x1..x5 y1..y5 gender smile glasses pose`, with no boxes."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from facedetect.datasets.annotation import ImageAnnotation, Photo
from facedetect.datasets.image_lookup import ImageLocator
from facedetect.datasets.text_parsing import parse_number, read_rows

_ROW_DESCRIPTION = "an image, five x, five y, and four attributes ending in a pose of 1-5"
_VALUE_COUNT = 14
_YAW_DEGREES_BY_POSE: dict[float, float] = {1: -60.0, 2: -30.0, 3: 0.0, 4: 30.0, 5: 60.0}

# Fitted to WIDER FACE boxes over 50 px high, for x and y. The size is in root-mean-square distances
# of the landmarks from their mean. The center moves away from the nose, and toward the eyes.
_BOX_SIZE = np.array([3.55, 4.67])
_NOSE_OFFSET_WEIGHT = np.array([1.0, 0.37])
_EYE_OFFSET_WEIGHT = np.array([0.49, 0.28])


def read_mtfl(path: Path, locator: ImageLocator) -> Iterator[ImageAnnotation]:
    """Yield an entry for each row, with a box estimated from its landmarks."""
    for row in read_rows(path):
        name, *words = row.text.rsplit(maxsplit=_VALUE_COUNT)
        values = [parse_number(word) for word in words]
        is_complete = len(values) == _VALUE_COUNT and not any(map(math.isnan, values))
        if not is_complete or values[-1] not in _YAW_DEGREES_BY_POSE:
            raise row.make_error(_ROW_DESCRIPTION)
        landmarks = np.reshape(values[:10], (2, 5)).T - 0.5  # in MTFL the first pixel's center is 1
        attributes = {
            "landmarks": landmarks[None],
            "box_known": np.zeros(1, bool),
            "yaw": np.array([_YAW_DEGREES_BY_POSE[values[-1]]]),
        }
        boxes = _estimate_box(landmarks)[None]
        photo = Photo(locator.find_image(name, [path.parent]), boxes, np.zeros(1, bool), attributes)
        yield ImageAnnotation(path, photo)


def _estimate_box(landmarks: np.ndarray) -> np.ndarray:
    midpoint = landmarks[[0, 1, 3, 4]].mean(axis=0)  # of the eyes and the mouth corners
    nose_offset = landmarks[2] - midpoint
    eye_offset = landmarks[:2].mean(axis=0) - midpoint
    center = midpoint - _NOSE_OFFSET_WEIGHT * nose_offset + _EYE_OFFSET_WEIGHT * eye_offset
    size = _BOX_SIZE * math.sqrt(landmarks.var(axis=0).sum())
    return np.concatenate([center - size / 2, size])
