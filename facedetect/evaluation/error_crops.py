"""Crops of a detector's misses and false positives, to train on."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from facedetect.datasets.annotation import MIN_EXAMPLE_SIZE
from facedetect.evaluation.scoring import Evaluation, ScoredBoxes
from facedetect.io.image_reader import composite_on_white, read_picture
from facedetect.io.image_writer import encode_image

CROP_NAME_PATTERN = re.compile(r"\d{4}-.*\.png", re.DOTALL)  # the rank, then the image's stem
_MAX_STEM_LENGTH = 60  # characters; keeps a name within 255 bytes of UTF-8
_MAX_CROP_COUNT = 2000  # of each type of error
_CONTEXT_MARGIN = 1.0  # on each side of a false positive, in box widths or heights
# A miss with less of its area inside the image would be a misaligned training example.
_MIN_VISIBLE_FRACTION = 0.9
_OUTWARD_SIGNS = np.array([-1, -1, 1, 1])  # of left, top, right and bottom

# Maps (image index, box, image size) to the crop's left, top, right and bottom, or None to skip it.
type _BoundsFunction = Callable[[int, np.ndarray, tuple[int, int]], np.ndarray | None]


def encode_miss_crops(evaluation: Evaluation) -> Iterator[tuple[str, bytes]]:
    """Yield the file name and content of a crop of each object below `min_score`."""
    return _encode_crops(
        evaluation.paths,
        evaluation.objects,
        evaluation.rank_misses(),
        lambda _, box, image_size: _get_miss_bounds(box, image_size),
    )


def encode_false_positive_crops(evaluation: Evaluation) -> Iterator[tuple[str, bytes]]:
    """Yield the file name and content of a crop around each false positive at `min_score`."""

    def get_bounds(index: int, box: np.ndarray, image_size: tuple[int, int]) -> np.ndarray | None:
        label_boxes = [
            labels.boxes[labels.image_indices == index]
            for labels in (evaluation.objects, evaluation.ignored)
        ]
        return _get_context_bounds(box, np.concatenate(label_boxes), image_size)

    ranking = evaluation.rank_false_detections()[: evaluation.false_positives]
    return _encode_crops(evaluation.paths, evaluation.false_detections, ranking, get_bounds)


def _encode_crops(
    paths: list[Path], scored_boxes: ScoredBoxes, ranking: np.ndarray, get_bounds: _BoundsFunction
) -> Iterator[tuple[str, bytes]]:
    image_indices, boxes, _ = (array[ranking[:_MAX_CROP_COUNT]] for array in scored_boxes)
    for image_index in np.unique(image_indices).tolist():
        path = paths[image_index]
        image = composite_on_white(read_picture(path))
        cropped_regions = set()
        for rank in np.flatnonzero(image_indices == image_index).tolist():
            bounds = get_bounds(image_index, boxes[rank], image.size)
            if bounds is None:
                continue
            region = tuple(bounds.astype(int).tolist())
            if region not in cropped_regions:
                cropped_regions.add(region)
                name = f"{rank + 1:04}-{path.stem[:_MAX_STEM_LENGTH]}.png"
                # PNG, because JPEG artifacts can be enough to make a false positive disappear.
                yield name, encode_image(image.crop(region), "PNG")


def _get_miss_bounds(box: np.ndarray, image_size: tuple[int, int]) -> np.ndarray | None:
    """Return the bounds of `box` within the image, or None if it is too small or truncated."""
    bounds = _convert_to_bounds(box).round()
    visible_bounds = bounds.clip(0, np.tile(image_size, 2))
    visible_size = visible_bounds[2:] - visible_bounds[:2]
    is_visible = visible_size.prod() > _MIN_VISIBLE_FRACTION * np.prod(bounds[2:] - bounds[:2])
    is_large_enough = visible_size.max() >= min(MIN_EXAMPLE_SIZE, max(image_size))
    return visible_bounds if is_visible and is_large_enough else None


def _get_context_bounds(
    box: np.ndarray, label_boxes: np.ndarray, image_size: tuple[int, int]
) -> np.ndarray | None:
    """Return the bounds of `box` plus a margin that excludes all of `label_boxes`.

    The result is None if `box` itself intersects a label.
    """
    box_bounds = _convert_to_bounds(box)
    box_lengths = np.tile(box[2:], 2)
    bounds = box_bounds + _OUTWARD_SIGNS * _CONTEXT_MARGIN * box_lengths
    bounds = bounds.round().clip(0, np.tile(image_size, 2))
    for label_bounds in _convert_to_bounds(label_boxes):
        # For each edge of the crop, the coordinate at which it would just exclude this label.
        limits = np.r_[np.ceil(label_bounds[2:]), np.floor(label_bounds[:2])]
        if ((bounds - limits) * _OUTWARD_SIGNS > 0).all():
            remaining_margins = (limits - box_bounds) * _OUTWARD_SIGNS / box_lengths
            edge_index = remaining_margins.argmax()
            if remaining_margins[edge_index] < 0:
                return None
            bounds[edge_index] = limits[edge_index]
    return bounds


def _convert_to_bounds(boxes: np.ndarray) -> np.ndarray:
    """Convert (..., 4) x, y, w, h to left, top, right, bottom."""
    return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], axis=-1)
