"""OpenCV's `groupRectangles`: cluster similar boxes, then average and count each cluster."""

from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from facedetect.errors import FacedetectError
from facedetect.jit.decorators import inlined, kernel

DEFAULT_TOLERANCE = 0.2  # the largest distance between similar boxes' edges, relative to their size
MAX_TOLERANCE = 1_000_000
type OpenCVArray = np.ndarray | tuple[()]  # OpenCV returns an empty tuple for an empty array


class BoxGroups(NamedTuple):
    boxes: np.ndarray  # (n, 4) x, y, w, h
    counts: np.ndarray  # (n,) the number of boxes in each group
    scores: np.ndarray  # (n,) the highest score in each group

    def select(self, mask: np.ndarray) -> BoxGroups:
        """Return the groups for which `mask` is true."""
        return BoxGroups(self.boxes[mask], self.counts[mask], self.scores[mask])


def groupRectangles(
    rectList: ArrayLike | None, groupThreshold: int, eps: float = DEFAULT_TOLERANCE
) -> tuple[OpenCVArray, OpenCVArray]:
    """Group boxes as `cv2.groupRectangles` does.

    Args:
        rectList: (n, 4) x, y, w, h.
        groupThreshold: A group needs more boxes than this. With 0, nothing is grouped.
        eps: The largest distance between similar boxes' edges, as a fraction of their size.

    Returns:
        Each group's int32 x, y, w, h and its box count, or two empty tuples.
    """
    try:
        rows = np.asarray(() if rectList is None else rectList)
        boxes = rows.reshape(len(rows), 4).astype(np.int32).astype(np.int64)
    except (TypeError, ValueError) as error:
        raise FacedetectError(f"rectList must have rows of x, y, w, h: {error}") from None
    if not isinstance(groupThreshold, int | np.integer):
        raise FacedetectError(f"groupThreshold must be an integer, got {groupThreshold!r}")
    if not (isinstance(eps, Real) and 0 <= float(eps) <= MAX_TOLERANCE):
        raise FacedetectError(f"eps must be a number in [0, {MAX_TOLERANCE}], got {eps!r}")
    groups = group_boxes(boxes, np.zeros(len(boxes)), groupThreshold, float(eps))
    if not len(groups.boxes):
        return (), ()
    return groups.boxes.astype(np.int32), groups.counts.astype(np.int32)


def group_boxes(
    boxes: np.ndarray, scores: np.ndarray, min_neighbors: int, tolerance: float = DEFAULT_TOLERANCE
) -> BoxGroups:
    """Return the groups of more than `min_neighbors` boxes, in the order of their first boxes.

    Args:
        boxes: (n, 4) int64 x, y, w, h.
        scores: (n,) the score of each box.
        min_neighbors: If 0 or less, each box is a group of its own.
        tolerance: `eps` of `groupRectangles`.
    """
    if min_neighbors <= 0 or not len(boxes):
        return BoxGroups(boxes, np.ones(len(boxes), np.int64), scores)
    order = np.lexsort((boxes[:, 0], boxes[:, 1]))
    parents = np.arange(len(boxes))
    _union_similar_boxes(boxes[order], order, tolerance, parents)
    _, labels, counts = np.unique(parents, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), 4), np.int64)
    np.add.at(sums, labels, boxes)
    max_scores = np.full(len(counts), -np.inf)
    np.maximum.at(max_scores, labels, scores)
    # A float32 reciprocal reproduces OpenCV's rounding.
    means = np.rint(sums.astype(np.float32) * (1 / counts.astype(np.float32))[:, None])
    groups = BoxGroups(means.astype(np.int64), counts, max_scores).select(counts > min_neighbors)
    is_suppressed = np.zeros(len(groups.boxes), np.bool_)
    _suppress_nested_groups(groups.boxes, groups.counts, tolerance, is_suppressed)
    return groups.select(~is_suppressed)


@inlined
def _are_similar(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    max_distance = tolerance * (min(first[2], second[2]) + min(first[3], second[3])) * 0.5
    left = first[0] - second[0]
    top = first[1] - second[1]
    right = left + first[2] - second[2]
    bottom = top + first[3] - second[3]
    return max(abs(left), abs(top), abs(right), abs(bottom)) <= max_distance


@inlined
def _find_root(parents: np.ndarray, index: int) -> int:
    """Return the root of `index` in a union-find forest, with path halving."""
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = parents[index]
    return index


@inlined
def _bisect_boxes(boxes: np.ndarray, low: int, x: int, y: int) -> int:
    """Return the first index from `low` whose corner is not before (x, y) in row-major order."""
    high = len(boxes)
    while low < high:
        middle = (low + high) // 2
        if boxes[middle, 1] < y or (boxes[middle, 1] == y and boxes[middle, 0] < x):
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _union_similar_boxes(
    boxes: np.ndarray, original_indices: np.ndarray, tolerance: float, parents: np.ndarray
) -> None:
    """Set each entry of `parents` to the lowest original index in its connected component.

    `boxes` is sorted by (y, x), so each is compared only with those whose corner is near its own.
    """
    for index in range(len(boxes)):
        box = boxes[index]
        radius = int(tolerance * (box[2] + box[3]) * 0.5) + 1
        other_index = index + 1
        while other_index < len(boxes) and boxes[other_index, 1] <= box[1] + radius:
            if abs(boxes[other_index, 0] - box[0]) > radius:
                next_y = boxes[other_index, 1]
                if boxes[other_index, 0] > box[0]:  # the rest of this row is too far right
                    next_y += 1
                other_index = _bisect_boxes(boxes, other_index, box[0] - radius, next_y)
                continue
            if _are_similar(box, boxes[other_index], tolerance):
                root = _find_root(parents, original_indices[index])
                other_root = _find_root(parents, original_indices[other_index])
                parents[max(root, other_root)] = min(root, other_root)
            other_index += 1
    for index in range(len(parents)):  # one pass suffices, since a parent precedes its children
        parents[index] = parents[parents[index]]


@kernel
def _suppress_nested_groups(
    boxes: np.ndarray, counts: np.ndarray, tolerance: float, is_suppressed: np.ndarray
) -> None:
    """Mark each group inside another if it has under 3 boxes, or the other has more and over 3."""
    for outer in range(len(boxes)):
        x, y, w, h = boxes[outer, 0], boxes[outer, 1], boxes[outer, 2], boxes[outer, 3]
        margin_x = round(w * tolerance)
        margin_y = round(h * tolerance)
        for inner in range(len(boxes)):
            box = boxes[inner]
            if (
                x - margin_x <= box[0] <= x + w + margin_x - box[2]
                and y - margin_y <= box[1] <= y + h + margin_y - box[3]
                and inner != outer
            ):
                is_suppressed[inner] |= counts[outer] > max(3, counts[inner]) or counts[inner] < 3
