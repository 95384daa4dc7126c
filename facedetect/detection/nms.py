"""Non-maximum suppression: merging the detections of one object into one weighted box."""

import math

import numpy as np

from facedetect.geometry import DUPLICATE_IOU_THRESHOLD, compute_iou, is_duplicate, sort_by_score
from facedetect.jit.decorators import inlined, kernel
from facedetect.model.format_constants import MAX_NEAR_DUPLICATE_ANGLE_DEGREES, MERGE_TEMPERATURE
from facedetect.model.types import LaterStep

_MAX_CLUSTERS_PER_CELL = 63
_MAX_CELLS_PER_DETECTION = 16
# The columns of `cluster_stats`: the sum of the members' weights, the index of the best member,
# and the index of the last detection that was compared with the cluster.
_WEIGHT_SUM, _BEST_INDEX, _LAST_COMPARED_INDEX = range(3)


def merge_detections(
    detections: np.ndarray, iou_threshold: float = DUPLICATE_IOU_THRESHOLD, margin: float = 0.0
) -> np.ndarray:
    """Cluster overlapping detections, and return one per cluster in descending score order.

    A cluster's box is the weighted mean of its members' boxes. Its score is the log-sum-exp of
    their scores, so that agreement raises it. Its angle and landmarks are the best member's. A grid
    limits each comparison to nearby clusters, so the time is linear in the number of detections.

    Args:
        detections: DETECTION_DTYPE records with raw scores.
        iou_threshold: A detection joins a cluster if its IoU with the best member exceeds this. At
            the default, one detection per object remains, and detections of its parts are dropped.
            A higher value merges only near-duplicates with similar angles, which saves time in the
            later steps.
        margin: With a higher `iou_threshold`, and if not 0: also drop a detection that is centered
            on a duplicate whose score exceeds its own by more than this.
    """
    if len(detections) < 2:
        return detections
    detections = sort_by_score(detections)
    grid_geometry, grid_shape = _plan_grid(detections)
    grid = np.zeros((*grid_shape, _MAX_CLUSTERS_PER_CELL + 1), np.int32)
    clusters = np.empty_like(detections)
    cluster_count = _cluster_detections(
        detections,
        float(iou_threshold),
        float(margin or math.inf),
        grid_geometry,
        grid,
        clusters,
        np.empty((len(detections), 3)),
    )
    return sort_by_score(clusters[:cluster_count])


def merge_for_step(step: LaterStep, detections: np.ndarray, any_angle: bool = False) -> np.ndarray:
    """Return the input of `step`: the previous step's `detections`, merged as `step` specifies.

    With `any_angle`, the step's `suppression_margin` is ignored, because early scores do not
    indicate which detection has the correct rotation.
    """
    if not step.merge_iou_threshold:
        return detections
    margin = 0 if any_angle else step.suppression_margin
    return merge_detections(detections, step.merge_iou_threshold, margin)


@kernel
def _plan_grid(detections: np.ndarray) -> tuple[tuple[float, float, float], tuple[int, int]]:
    """Return the grid's (left, top, cell size) in pixels, and its (rows, columns)."""
    left = top = math.inf
    right = bottom = -math.inf
    side_sum = 0.0
    for detection in detections:
        box = detection["box"]
        left = min(left, box[0])
        top = min(top, box[1])
        right = max(right, box[0] + box[2])
        bottom = max(bottom, box[1] + box[3])
        side_sum += box[2] + box[3]
    width, height = right - left, bottom - top
    max_cell_count = _MAX_CELLS_PER_DETECTION * len(detections)
    # Two thirds of the mean side, unless that would make too many cells.
    cell_size = max(side_sum / (3 * len(detections)), math.sqrt(width * height / max_cell_count))
    cell_size = max(cell_size, max(width, height) / max_cell_count)
    return (left, top, cell_size), (int(height / cell_size) + 2, int(width / cell_size) + 2)


@inlined
def _is_center_inside(box: np.ndarray, other: np.ndarray) -> bool:
    x = box[0] + box[2] / 2 - other[0]
    y = box[1] + box[3] / 2 - other[1]
    return 0 <= x <= other[2] and 0 <= y <= other[3]


@inlined
def _get_cell_range(start: float, length: float, trim_fraction: float, cell_size: float) -> range:
    """Return the grid rows or columns under an interval, less `trim_fraction` of it at each end."""
    first_cell = int((start + trim_fraction * length) / cell_size)
    last_cell = int((start + (1 - trim_fraction) * length) / cell_size)
    return range(first_cell, last_cell + 1)


@inlined
def _have_similar_angles(detection: np.void, other: np.void) -> bool:
    difference = abs(detection["angle"] - other["angle"])
    limit = MAX_NEAR_DUPLICATE_ANGLE_DEGREES
    return not limit < difference < 360 - limit


@kernel
def _cluster_detections(
    detections: np.ndarray,
    iou_threshold: float,
    margin: float,
    grid_geometry: tuple,
    grid: np.ndarray,
    clusters: np.ndarray,
    cluster_stats: np.ndarray,
) -> int:
    """Fill `clusters` from `detections`, which are sorted by score, and return the cluster count.

    A cell of `grid` holds a count, followed by the indices of the clusters that overlap it. Until
    the final loop, a cluster holds the weighted sum of its members' boxes and its best score.
    """
    left, top, cell_size = grid_geometry
    only_near_duplicates = iou_threshold > DUPLICATE_IOU_THRESHOLD
    # A box whose IoU with a detection exceeds 0.5 covers its center, so that cell is enough.
    trim_fraction = 0.5 if iou_threshold >= 0.5 else 0.0
    cluster_count = 0
    for index in range(len(detections)):
        detection = detections[index]
        box = detection["box"]
        x, y = box[0] - left, box[1] - top
        matched_cluster = -1
        max_iou = iou_threshold
        is_suppressed = False
        for row in _get_cell_range(y, box[3], trim_fraction, cell_size):
            for column in _get_cell_range(x, box[2], trim_fraction, cell_size):
                for cluster in grid[row, column, 1 : grid[row, column, 0] + 1]:
                    if cluster_stats[cluster, _LAST_COMPARED_INDEX] == index:
                        continue
                    cluster_stats[cluster, _LAST_COMPARED_INDEX] = index
                    best = detections[int(cluster_stats[cluster, _BEST_INDEX])]
                    best_box = best["box"]
                    if not only_near_duplicates:
                        is_suppressed |= is_duplicate(box, best_box) or is_duplicate(best_box, box)
                    elif best["score"] > detection["score"] + margin:
                        is_centered = _is_center_inside(box, best_box)
                        is_suppressed |= is_centered and is_duplicate(box, best_box)
                    iou = compute_iou(box, best_box)
                    if iou > max_iou and (
                        not only_near_duplicates or _have_similar_angles(detection, best)
                    ):
                        matched_cluster = cluster
                        max_iou = iou

        if matched_cluster >= 0:
            score_difference = detection["score"] - clusters[matched_cluster]["score"]
            weight = math.exp(score_difference / MERGE_TEMPERATURE)
            cluster_stats[matched_cluster, _WEIGHT_SUM] += weight
            for coordinate in range(4):
                clusters[matched_cluster]["box"][coordinate] += weight * box[coordinate]
        elif not is_suppressed:
            clusters[cluster_count] = detection
            cluster_stats[cluster_count, _WEIGHT_SUM] = 1
            cluster_stats[cluster_count, _BEST_INDEX] = index
            cluster_stats[cluster_count, _LAST_COMPARED_INDEX] = index
            for row in _get_cell_range(y, box[3], 0.0, cell_size):
                for column in _get_cell_range(x, box[2], 0.0, cell_size):
                    if grid[row, column, 0] < _MAX_CLUSTERS_PER_CELL:
                        grid[row, column, 0] += 1
                        grid[row, column, grid[row, column, 0]] = cluster_count
            cluster_count += 1

    for index in range(cluster_count):
        weight_sum = cluster_stats[index, _WEIGHT_SUM]
        for coordinate in range(4):
            clusters[index]["box"][coordinate] /= weight_sum
        clusters[index]["score"] += MERGE_TEMPERATURE * math.log(weight_sum)
    return cluster_count
