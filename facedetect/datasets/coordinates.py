"""Box arithmetic for annotations, and mapping their coordinates to the upright image."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facedetect.datasets.annotation import ImageAnnotation
from facedetect.errors import FacedetectError
from facedetect.geometry import compute_centers
from facedetect.io.image_decoder import open_image
from facedetect.io.orientation import get_exif_orientation

type Size = tuple[float, float]

# Resizing rounds each side, in video to an even number.
_SIZE_TOLERANCE_PIXELS = 2
# A landmark may lie outside its box by this fraction of the box's side.
_CONTAINMENT_MARGIN = 0.1
# Formats differ in rounding, and in whether they count pixels from 0 or 1.
_EDGE_TOLERANCE_PIXELS = 2
# A negative side this short is a stray click and not a box. WIDER FACE has a width of -2.
_MAX_CLICK_DRIFT_PIXELS = 2


class ImageShape(NamedTuple):
    """An image's upright size in pixels, and its EXIF orientation."""

    width: int
    height: int
    orientation: int

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def is_stored_size(self, size: Size) -> bool:
        """Return whether `size` is landscape where the upright image is portrait, or the reverse,
        because EXIF rotates the image by 90 degrees."""
        is_rotated = self.orientation >= 5 and self.width != self.height
        return is_rotated and (self.width > self.height) != (size[0] > size[1])


def read_image_shape(path: Path) -> ImageShape | None:
    """Return the shape of an image file, or None if it cannot be opened."""
    try:
        with open_image(path) as image:
            if image.format == "TIFF":
                image.load()  # Pillow applies a TIFF's orientation while loading
            orientation = get_exif_orientation(image)
            width, height = image.size[::-1] if orientation >= 5 else image.size
    except FacedetectError:
        return None
    return ImageShape(width, height, orientation)


def compute_bounding_box(points: np.ndarray) -> np.ndarray:
    """Return the x, y, width and height of the smallest box around points (k, 2)."""
    return np.concatenate([points.min(axis=0), np.ptp(points, axis=0)])


def enclose_rotated_box(box: np.ndarray, degrees: float) -> np.ndarray:
    """Return the axis-aligned box around `box` after rotating it about its center."""
    if not degrees:
        return box
    cosine, sine = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    size = np.array([[cosine, sine], [sine, cosine]]) @ abs(box[2:])
    return np.concatenate([compute_centers(box) - size / 2, size])


def normalize_boxes(boxes: np.ndarray) -> np.ndarray:
    """Return boxes (n, 4) with non-negative sides. A box drawn backward has negative ones."""
    sides = boxes[:, 2:]
    sides = np.where((sides < 0) & (sides >= -_MAX_CLICK_DRIFT_PIXELS), 0, sides)
    return np.hstack([boxes[:, :2] + np.minimum(sides, 0), abs(sides)])


def find_containing_boxes(inner_box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the indices of the `boxes` (n, 4) that contain `inner_box`, smallest first."""
    boxes = normalize_boxes(boxes)
    margins = _CONTAINMENT_MARGIN * boxes[:, 2:]
    starts_inside = inner_box[:2] >= boxes[:, :2] - margins
    ends_inside = inner_box[:2] + inner_box[2:] <= boxes[:, :2] + boxes[:, 2:] + margins
    indices = np.flatnonzero((starts_inside & ends_inside).all(axis=1))
    return indices[np.argsort(boxes[indices, 2:].prod(axis=1), kind="stable")]


def is_box_subset(boxes: np.ndarray, other_boxes: np.ndarray) -> bool:
    """Return whether each of `boxes` (n, 4) is among `other_boxes` (m, 4), up to rounding."""
    return all(
        (abs(other_boxes - box) <= _EDGE_TOLERANCE_PIXELS).all(axis=1).any() for box in boxes
    )


def map_to_image(annotation: ImageAnnotation, *, is_strict: bool = False) -> ImageAnnotation:
    """Return `annotation` in pixels of the upright image, with non-negative box sides.

    The stated size shows whether the boxes were drawn on a resized copy, or by a tool that
    ignored the EXIF orientation.

    Args:
        annotation: The entry as a format's reader returns it.
        is_strict: Whether to refuse a stated size whose sides are swapped, unless the boxes or
            the EXIF orientation show why. Some tools swap the sides, but the image may also have
            been rotated after labeling.

    Raises:
        FacedetectError: The stated size cannot be that of a resized copy of the image.
    """
    photo, size = annotation.photo, annotation.stated_size
    if (photo.boxes[:, 2:] < 0).any():
        photo = replace(photo, boxes=normalize_boxes(photo.boxes))
    has_shapes = len(photo.boxes) or len(annotation.markers)
    if not (has_shapes and size and (shape := read_image_shape(photo.path))):
        return annotation._replace(photo=photo)

    swapped_size = size[1], size[0]
    centers = compute_centers(photo.boxes)
    fits_size, fits_swapped_size = (centers <= size).all(), (centers <= swapped_size).all()
    is_upright = fits_swapped_size and not fits_size  # so only the stated size is wrong
    needs_rotation = shape.is_stored_size(size) and not is_upright
    may_be_swapped = needs_rotation or is_upright or (fits_swapped_size and not is_strict)
    if not needs_rotation and _has_same_aspect_ratio(size, shape.size):
        upright_size = size
    elif may_be_swapped and _has_same_aspect_ratio(swapped_size, shape.size):
        upright_size = swapped_size
    else:
        raise FacedetectError(
            f"{annotation.source_path}: has boxes for {size[0]:g}x{size[1]:g}, but {photo.path} is "
            f"{shape.width}x{shape.height}, another aspect ratio; if it was cropped, stretched or "
            "rotated, label it again"
        )

    def transform_boxes(boxes: np.ndarray) -> np.ndarray:
        if needs_rotation:
            boxes = _apply_orientation(boxes, shape.orientation, upright_size)
        return boxes * np.tile(np.divide(shape.size, upright_size), 2)

    landmarks = photo.attributes["landmarks"]
    point_boxes = np.pad(landmarks.reshape(-1, 2), ((0, 0), (0, 2)))
    attributes = {"landmarks": transform_boxes(point_boxes)[:, :2].reshape(landmarks.shape)}
    photo = replace(
        photo, boxes=transform_boxes(photo.boxes), attributes=photo.attributes | attributes
    )
    return ImageAnnotation(
        annotation.source_path, photo, shape.size, transform_boxes(annotation.markers)
    )


def _has_same_aspect_ratio(size: Size, other_size: Size) -> bool:
    cross_difference = size[0] * other_size[1] - size[1] * other_size[0]
    return abs(cross_difference) <= _SIZE_TOLERANCE_PIXELS * max(*size, *other_size)


def _apply_orientation(boxes: np.ndarray, orientation: int, upright_size: Size) -> np.ndarray:
    """Map boxes from the stored pixels to the upright image, for EXIF orientations 5 to 8."""
    boxes = boxes[:, [1, 0, 3, 2]]
    for axis, is_flipped in enumerate((orientation in (6, 7), orientation in (7, 8))):
        if is_flipped:
            boxes[:, axis] = upright_size[axis] - boxes[:, axis] - boxes[:, axis + 2]
    return boxes
