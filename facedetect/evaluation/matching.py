"""Matching detections to labels, for evaluation and for training.

Detections are (n, 5) rows of x, y, width, height and score, in pixels.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from facedetect.datasets import Photo
from facedetect.geometry import Face

MATCH_IOU_THRESHOLD = 0.5  # as in FDDB and PASCAL VOC
# Match results that stand in place of a label index.
FALSE_POSITIVE = -1
IGNORED = -2

# Looser than a match, because the boxes are compared before their conventions are aligned.
_CONVENTION_IOU_THRESHOLD = 0.3
_ELLIPSE_BOX_SCALE = 0.92  # the box with the highest IoU with an ellipse, over its bounding box
_ELLIPSE_STRIP_COUNT = 64  # horizontal strips in the numerical integration of an ellipse


class BoxConvention(NamedTuple):
    """The systematic difference from a detector's boxes to a dataset's (with or without hair).

    Attributes:
        width: The factor on the width.
        height: The factor on the height.
        shift: The downward shift of the center, in box heights.
    """

    width: float = 1.0
    height: float = 1.0
    shift: float = 0.0

    def apply(self, detections: np.ndarray) -> np.ndarray:
        """Return the rows with their boxes converted to the dataset's convention."""
        sizes = detections[:, 2:4] * (self.width, self.height)
        centers = detections[:, :2] + detections[:, 2:4] * (0.5, 0.5 + self.shift)
        return np.hstack([centers - sizes / 2, sizes, detections[:, 4:]])


def convert_faces_to_rows(faces: Iterable[Face]) -> np.ndarray:
    """Return the faces as (n, 5) detection rows."""
    rows = [(face.x, face.y, face.w, face.h, face.score) for face in faces]
    return np.array(rows, float).reshape(-1, 5)


def compute_label_ious(box: np.ndarray, annotation: Photo) -> np.ndarray:
    """Return the IoU of one (x, y, w, h) box with each box or ellipse of `annotation`."""
    return _compute_ious(box, annotation.boxes, annotation.attributes.get("ellipse"))


def fit_convention(annotations: Sequence[Photo], detections: Sequence[np.ndarray]) -> BoxConvention:
    """Return the median scaling and shift from a detection to the label that it overlaps.

    Args:
        annotations: The labels of each image.
        detections: The (n, 5) detection rows of each image.
    """
    pair_conventions = []
    for annotation, rows in zip(annotations, detections, strict=True):
        if not len(annotation.boxes):
            continue
        scale = _ELLIPSE_BOX_SCALE if "ellipse" in annotation.attributes else 1.0
        for row in rows:
            ious = compute_label_ious(row, annotation)
            if ious.max() > _CONVENTION_IOU_THRESHOLD:
                _, y, width, height = annotation.boxes[ious.argmax()]
                shift = (y + height / 2 - row[1]) / row[3] - 0.5
                pair_conventions.append((scale * width / row[2], scale * height / row[3], shift))
    if not pair_conventions:
        return BoxConvention()
    return BoxConvention(*np.median(pair_conventions, axis=0).tolist())


def match_detections(annotation: Photo, detections: np.ndarray) -> np.ndarray:
    """Apply `match_boxes` to (n, 5) detection rows and the labels of one image."""
    return match_boxes(
        detections[:, :4],
        detections[:, 4],
        annotation.boxes,
        annotation.ignored,
        annotation.attributes.get("ellipse"),
    )


def match_boxes(
    boxes: np.ndarray,
    scores: np.ndarray,
    label_boxes: np.ndarray,
    is_ignored: np.ndarray,
    label_ellipses: np.ndarray | None = None,
) -> np.ndarray:
    """Match detections to labels greedily, in order of descending score.

    A match needs an IoU above MATCH_IOU_THRESHOLD. Each label is matched at most once, so a second
    detection of it is a false positive; an ignored label absorbs any number of detections.

    Args:
        boxes: (n, 4) x, y, w, h of the detections.
        scores: (n,) scores of the detections.
        label_boxes: (m, 4) x, y, w, h of the labels.
        is_ignored: (m,) bool, true for labels that are neither object nor background.
        label_ellipses: (m, 5) ellipses inside `label_boxes`, to compute the IoU with instead: both
            radii, the angle in radians, and the center.

    Returns:
        (n,) the label index of each detection, or FALSE_POSITIVE, or IGNORED.
    """
    matches = np.full(len(boxes), FALSE_POSITIVE)
    if not len(label_boxes):
        return matches
    is_available = np.ones(len(label_boxes), bool)
    for index in np.argsort(-scores, kind="stable"):
        ious = np.where(is_available, _compute_ious(boxes[index], label_boxes, label_ellipses), 0)
        label_index = ious.argmax()
        if ious[label_index] > MATCH_IOU_THRESHOLD:
            matches[index] = IGNORED if is_ignored[label_index] else label_index
            is_available[label_index] = is_ignored[label_index]
    return matches


def _compute_ious(
    box: np.ndarray, label_boxes: np.ndarray, label_ellipses: np.ndarray | None
) -> np.ndarray:
    top_left = np.maximum(box[:2], label_boxes[:, :2])
    bottom_right = np.minimum(box[:2] + box[2:4], label_boxes[:, :2] + label_boxes[:, 2:])
    sizes = np.clip(bottom_right - top_left, 0, None)
    if label_ellipses is None:
        label_areas = label_boxes[:, 2:].prod(axis=1)
        intersections = sizes.prod(axis=1)
    else:
        label_areas = np.pi * np.abs(label_ellipses[:, 0] * label_ellipses[:, 1])
        intersections = _compute_ellipse_intersections(np.hstack([top_left, sizes]), label_ellipses)
    return intersections / (label_areas + box[2] * box[3] - intersections)


def _compute_ellipse_intersections(boxes: np.ndarray, ellipses: np.ndarray) -> np.ndarray:
    """Return the area that each ellipse has in common with a box inside its bounding box."""
    major, minor, angle, center_x, center_y = ellipses.T[:, :, None]
    left, top, width, height = boxes.T[:, :, None]
    dy = top + height * (np.arange(_ELLIPSE_STRIP_COUNT) + 0.5) / _ELLIPSE_STRIP_COUNT - center_y
    half_height_squared = (major * np.sin(angle)) ** 2 + (minor * np.cos(angle)) ** 2
    shear = np.sin(angle) * np.cos(angle) * (major**2 - minor**2) / half_height_squared
    chord_centers = center_x + dy * shear
    half_chords = np.abs(major * minor) * np.sqrt(np.clip(half_height_squared - dy**2, 0, None))
    half_chords /= half_height_squared
    chord_starts = np.maximum(chord_centers - half_chords, left)
    chord_ends = np.minimum(chord_centers + half_chords, left + width)
    return (np.clip(chord_ends - chord_starts, 0, None) * height).mean(axis=1)
