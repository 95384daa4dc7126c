"""Operations on the boxes of Face objects, and matching boxes between frames."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from facedetect.geometry import Face, find_max_iou, is_duplicate

type CenterBox = tuple[float, float, float, float]  # center x, center y, width, height

# The distance within which a detection can continue a track, in face heights.
_MATCH_RADIUS = 1.0
_MATCH_RADIUS_PER_FRAME = 0.25  # added for each frame since the track's last detection
_MAX_MATCH_RADIUS = 3.0
_FAINT_MATCH_RADIUS = 0.4
_MAX_SIZE_RATIO = 1.8  # between consecutive detections of one face


class MatchTarget(NamedTuple):
    """What matching needs to know about a track."""

    box: CenterBox  # predicted for the current frame
    age: int  # frames since its last detection
    is_confirmed: bool = True
    accepts_faint: bool = True


def match_boxes(
    targets: Sequence[MatchTarget], boxes: dict[int, CenterBox], faint_indices: set[int]
) -> dict[int, int]:
    """Match detections to tracks greedily, preferring near, recent and confirmed tracks.

    Args:
        targets: The tracks.
        boxes: The detections' boxes, by detection index.
        faint_indices: Detections below the threshold, which match only close to a prediction.

    Returns:
        The index into `targets` for each detection index that has a match.
    """
    by_x = sorted((box[0], index) for index, box in boxes.items())
    candidates = []
    for target_index, target in enumerate(targets):
        x, y, _, h = target.box
        radius = h * min(_MATCH_RADIUS + _MATCH_RADIUS_PER_FRAME * target.age, _MAX_MATCH_RADIUS)
        faint_radius = _FAINT_MATCH_RADIUS * h if target.accepts_faint else 0
        for _, index in by_x[bisect(by_x, (x - radius,)) : bisect(by_x, (x + radius,))]:
            box = boxes[index]
            is_faint = index in faint_indices
            distance = math.hypot(box[0] - x, box[1] - y)
            if distance >= (faint_radius if is_faint else radius):
                continue
            log_size_ratio = abs(math.log(box[3] / h))
            if log_size_ratio < math.log(_MAX_SIZE_RATIO):
                cost = distance / h + log_size_ratio + 0.05 * min(target.age, 5)
                cost += 1 if is_faint else 0
                cost += 0 if target.is_confirmed else 0.5
                candidates.append((cost, target_index, index))
    matches: dict[int, int] = {}
    matched_targets = set()
    for _, target_index, index in sorted(candidates):
        if target_index not in matched_targets and index not in matches:
            matches[index] = target_index
            matched_targets.add(target_index)
    return matches


def get_center_box(face: Face) -> CenterBox:
    """Return the center and size of the box of `face`."""
    return face.x + face.w / 2, face.y + face.h / 2, face.w, face.h


def find_duplicates(boxes: Sequence[CenterBox], others: Sequence[CenterBox]) -> list[int | None]:
    """Return for each box the index of one of `others` that shows its face or a part, or None."""
    if not boxes or not others:
        return [None] * len(boxes)
    corner_boxes, corner_others = np.array(boxes, float), np.array(others, float)
    for array in corner_boxes, corner_others:
        array[:, :2] -= array[:, 2:] / 2
    _, indices = find_max_iou(corner_boxes, corner_others)
    return [
        index if is_duplicate(corner_others[index], box) else None
        for box, index in zip(corner_boxes, indices.tolist(), strict=True)
    ]


def enlarge_to_include[FaceType: Face](face: FaceType, others: Sequence[Face]) -> FaceType:
    """Return `face` with the smallest box that contains its own and those of `others`."""
    faces: list[Face] = [face, *others]
    left = min(each.x for each in faces)
    top = min(each.y for each in faces)
    right = max(each.x + each.w for each in faces)
    bottom = max(each.y + each.h for each in faces)
    return replace(face, x=left, y=top, w=right - left, h=bottom - top)
