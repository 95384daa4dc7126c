"""Detection records, the public `Face`, and functions on boxes, landmarks and scores.

A box is (x, y, width, height) in pixels, with the origin at the image's top left corner.
"""

import math
from dataclasses import dataclass

import numpy as np

from facedetect.jit.decorators import inlined, kernel

# A box duplicates another if either threshold is exceeded.
# Fixed by the model format: see model/format_constants.py.
DUPLICATE_IOU_THRESHOLD = 0.3  # intersection over union
CONTAINMENT_THRESHOLD = 0.6  # fraction of its area that is inside the other

# Landmark order: left eye, right eye, nose tip, left mouth corner, right mouth corner. Left and
# right are the viewer's, with the face upright.
LANDMARK_COUNT = 5
LANDMARK_NAMES = ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth")
MIRRORED_LANDMARK_ORDER = np.array([1, 0, 2, 4, 3])  # each landmark's index after a mirroring

# Fixed by the model format: see model/format_constants.py.
NOSE_DEPTH = 0.38  # of the nose tip in front of the eyes and mouth, in interocular distances

DETECTION_DTYPE = np.dtype(
    [
        ("box", "f8", 4),  # before it is rotated about its center by `angle`
        ("score", "f8"),  # a sum of votes before calibration, and a probability after
        ("angle", "f8"),  # degrees counterclockwise
        ("side", "i8"),  # 1 if the head faces right, -1 if left, 0 without landmarks
        ("landmarks", "f8", (LANDMARK_COUNT, 2)),
    ]
)

type Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Face:
    """A detected face, in pixels of the upright image.

    Attributes:
        x, y, w, h: The box's top left corner and size. It lies inside the image.
        score: The probability that the box is a face.
        angle: The head's roll, in degrees counterclockwise. For a model without landmarks it is 0,
            unless the search used `any_angle`.
        landmarks: The (x, y) of the two eyes, the nose tip and the two mouth corners. Each pair
            starts on the viewer's left of the upright face. None for a model without landmarks.
        yaw: How far the head faces to the right, in degrees. None for a model without landmarks.
    """

    x: int
    y: int
    w: int
    h: int
    score: float
    angle: float = 0.0
    landmarks: tuple[Point, ...] | None = None
    yaw: float | None = None


@inlined
def compute_head_pose(landmarks: np.ndarray) -> tuple[float, float]:
    """Estimate (roll, yaw) in degrees from (LANDMARK_COUNT, 2) landmarks."""
    left_eye, right_eye, nose = landmarks[0], landmarks[1], landmarks[2]
    left_mouth, right_mouth = landmarks[3], landmarks[4]
    eye_line = right_eye[0] - left_eye[0], right_eye[1] - left_eye[1]
    mouth_line = right_mouth[0] - left_mouth[0], right_mouth[1] - left_mouth[1]
    eye_center = (left_eye[0] + right_eye[0]) / 2, (left_eye[1] + right_eye[1]) / 2
    midline = (  # from the center of the eyes to the center of the mouth
        (left_mouth[0] + right_mouth[0]) / 2 - eye_center[0],
        (left_mouth[1] + right_mouth[1]) / 2 - eye_center[1],
    )
    # The eye line has the largest weight, but in a profile it is too short to be reliable alone.
    x_axis = (
        eye_line[0] + 0.5 * mouth_line[0] + 0.3 * midline[1],
        eye_line[1] + 0.5 * mouth_line[1] - 0.3 * midline[0],
    )
    roll = math.atan2(-x_axis[1], x_axis[0])
    nose_offset = nose[0] - eye_center[0] - midline[0] / 2, nose[1] - eye_center[1] - midline[1] / 2
    lateral_offset = nose_offset[0] * math.cos(roll) - nose_offset[1] * math.sin(roll)
    yaw = math.atan2(lateral_offset, NOSE_DEPTH * math.hypot(*eye_line))
    return math.degrees(roll), math.degrees(yaw)


def make_pose_fields(landmarks: list[Point]) -> tuple[float, tuple[Point, ...], float]:
    """Return the rounded `angle`, `landmarks` and `yaw` of a Face with these landmarks."""
    roll, yaw = compute_head_pose(landmarks)  # type: ignore[arg-type]
    return round(roll, 1), tuple((round(x, 2), round(y, 2)) for x, y in landmarks), round(yaw, 1)


def compute_axis_aligned_box(box: list[float], angle: float) -> tuple[float, float, float, float]:
    """Return the bounding box of the ellipse inscribed in `box`, rotated by `angle` degrees."""
    x, y, w, h = box
    cos_squared = math.cos(math.radians(angle)) ** 2
    width = math.sqrt(cos_squared * w**2 + (1 - cos_squared) * h**2)
    height = math.sqrt(cos_squared * h**2 + (1 - cos_squared) * w**2)
    return x + (w - width) / 2, y + (h - height) / 2, width, height


def make_detections(boxes: np.ndarray, scores: np.ndarray | float = 0.0) -> np.ndarray:
    """Return upright DETECTION_DTYPE records without landmarks for (n, 4) boxes."""
    detections = np.zeros(len(boxes), DETECTION_DTYPE)
    detections["box"] = boxes
    detections["score"] = scores
    return detections


def sort_by_score(detections: np.ndarray) -> np.ndarray:
    """Return a copy of `detections` in descending order of score; the sort is stable."""
    return detections.take((-detections["score"]).argsort(kind="stable"))


def compute_centers(boxes: np.ndarray) -> np.ndarray:
    """Return the (..., 2) centers of (..., 4) boxes. Any further columns are ignored."""
    return boxes[..., :2] + boxes[..., 2:4] / 2


def logistic(log_odds: np.ndarray | float) -> np.ndarray:
    """Return 1 / (1 + exp(-log_odds)), without overflow."""
    return np.exp(-np.logaddexp(0, -log_odds))


def logit(probability: np.ndarray | float, epsilon: float = 1e-12) -> np.ndarray:
    """Return the inverse of `logistic`. `epsilon` is added to p and to 1 - p to keep it finite."""
    return np.log((probability + epsilon) / (1 - probability + epsilon))


@inlined
def _compute_intersection_area(a: np.ndarray, b: np.ndarray) -> float:
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    return max(width, 0.0) * max(height, 0.0)


@inlined
def compute_iou(a: np.ndarray, b: np.ndarray) -> float:
    """Return the intersection over union of two boxes."""
    intersection = _compute_intersection_area(a, b)
    return intersection / (a[2] * a[3] + b[2] * b[3] - intersection)


@inlined
def is_duplicate(box: np.ndarray, other: np.ndarray) -> bool:
    """Return whether `box` covers the same object as `other`, or a part of that object."""
    is_contained = _compute_intersection_area(box, other) > CONTAINMENT_THRESHOLD * box[2] * box[3]
    return is_contained or compute_iou(box, other) > DUPLICATE_IOU_THRESHOLD


def find_max_iou(boxes: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of (n, 4) `boxes`, find the one of (m, 4) `others` that it overlaps most.

    Returns:
        The (n,) IoUs and the (n,) indices into `others`. Both are 0 where nothing overlaps.
    """
    max_ious = np.zeros(len(boxes))
    indices = np.zeros(len(boxes), np.intp)
    boxes = np.ascontiguousarray(boxes, float)
    others = np.ascontiguousarray(others, float)
    _fill_max_ious(boxes, others, max_ious, indices)
    return max_ious, indices


@kernel
def _fill_max_ious(
    boxes: np.ndarray, others: np.ndarray, max_ious: np.ndarray, indices: np.ndarray
) -> None:
    for index in range(len(boxes)):
        for other_index in range(len(others)):
            iou = compute_iou(boxes[index], others[other_index])
            if iou > max_ious[index]:
                max_ious[index], indices[index] = iou, other_index
