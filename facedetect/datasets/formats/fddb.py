"""FDDB lists: an image name, a face count, then an ellipse for each face."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from facedetect.datasets.annotation import ImageAnnotation, Photo
from facedetect.datasets.formats.wider import read_counted_blocks
from facedetect.datasets.image_lookup import ImageLocator

_ROW_DESCRIPTION = "major_radius minor_radius angle center_x center_y 1"


def read_fddb(path: Path, locator: ImageLocator) -> Iterator[ImageAnnotation]:
    """Yield the entries of a list, with the bounding box of each ellipse."""
    root = path.resolve().parent.parent
    directories = [
        base / name for base in (root, path.parent) for name in ("images", "originalPics", "")
    ]
    for name, rows in read_counted_blocks(path):
        table = np.array([row.parse_numbers(_ROW_DESCRIPTION, 6) for row in rows]).reshape(-1, 6)
        ellipses = table[:, :5]
        major_radius, minor_radius, angle, x, y = ellipses.T
        half_width = np.hypot(major_radius * np.cos(angle), minor_radius * np.sin(angle))
        half_height = np.hypot(major_radius * np.sin(angle), minor_radius * np.cos(angle))
        boxes = np.column_stack([x - half_width, y - half_height, 2 * half_width, 2 * half_height])
        ignored = np.zeros(len(boxes), bool)
        photo = Photo(locator.find_image(name, directories), boxes, ignored, {"ellipse": ellipses})
        yield ImageAnnotation(path, photo)
