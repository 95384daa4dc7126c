"""Converting the key points of a general-purpose format to the five landmarks of a face."""

import re
from collections.abc import Sequence

import numpy as np

from facedetect.geometry import LANDMARK_COUNT, MIRRORED_LANDMARK_ORDER

# The visibility flag of a key point in COCO and YOLO.
UNLABELED, OCCLUDED, VISIBLE = range(3)
_PART_PATTERNS = ("eye", "nose", "mouth|lip")
_LANDMARK_PART_INDICES = [0, 0, 1, 2, 2]


def convert_to_landmarks(points: np.ndarray, names: Sequence[str] = ()) -> np.ndarray:
    """Return the landmarks (5, 2) of an object.

    Args:
        points: (k, 2) key points, NaN where unlabeled.
        names: The name of each key point, if the format has names.

    Returns:
        All NaN if a point is unlabeled, or if the count or the names are not those of a face.
    """
    order = _find_landmark_order(names or [""] * len(points))
    if not order or len(points) != LANDMARK_COUNT or np.isnan(points).any():
        return np.full((LANDMARK_COUNT, 2), np.nan)
    points = points[order]
    # In some datasets "left" is the subject's left, which is the image's right.
    rightward = points[1] - points[0] + points[4] - points[3]
    downward = points[3] + points[4] - points[0] - points[1]
    is_mirrored = rightward[0] * downward[1] < rightward[1] * downward[0]
    return points[MIRRORED_LANDMARK_ORDER] if is_mirrored else points


def parse_flagged_points(values: np.ndarray) -> np.ndarray:
    """Return points (k, 2), NaN where unlabeled, from k consecutive `x y flag` triples."""
    triples = values.reshape(-1, 3)
    return np.where(triples[:, 2:] > UNLABELED, triples[:, :2], np.nan)


def _find_landmark_order(names: Sequence[str]) -> list[int]:
    """Return the index in `names` of each landmark, or [] if they do not name face parts."""
    parts = [_find_part_index(name) for name in names]
    is_only_numbered = len({re.sub(r"\d", "", name) for name in names}) == 1
    if len(names) != LANDMARK_COUNT:
        return []
    if sorted(parts) != _LANDMARK_PART_INDICES and not is_only_numbered:
        return []
    return sorted(range(LANDMARK_COUNT), key=lambda index: (parts[index], names[index].lower()))


def _find_part_index(name: str) -> int:
    matches = (i for i, pattern in enumerate(_PART_PATTERNS) if re.search(pattern, name, re.I))
    return next(matches, -1)
