"""The records that all annotation formats are read into and written from."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from facedetect.errors import FacedetectError
from facedetect.geometry import LANDMARK_COUNT, Face, Point

# In pixels, on the longer side. Training uses a smaller box as neither object nor background.
MIN_EXAMPLE_SIZE = 20
PROVENANCE_NOTE = "Model-labelled by facedetect"


@dataclass(frozen=True, slots=True, eq=False)
class Photo:
    """An image file and its boxes.

    Attributes:
        path: The image file, which may be missing.
        boxes: (n, 4) x, y, width and height, in pixels of the upright image. From `read_photos`,
            both sides are positive. A box may extend outside the image.
        ignored: (n,) True for a box that is neither object nor background.
        attributes: Arrays with one row for each box:

            - "landmarks" (n, 5, 2), NaN if absent: x and y of the eye on the image's left, the
              other eye, the nose tip, and the mouth corners in the same order. As in boxes,
              integers are the corners of pixels.
            - WIDER FACE: "blur", "expression", "illumination", "invalid", "occlusion" and "pose".
            - FDDB: "ellipse" (n, 5): both radii, the angle in radians, and the center.
            - MTFL: "box_known", False because the box is estimated from the landmarks; and "yaw"
              in degrees, positive when the nose points to the image's right.
            - Formats with classes: "label". In YOLO that is the class index, and "class_name" is
              its name or "".
    """

    path: Path
    boxes: NDArray[np.float64]
    ignored: NDArray[np.bool_]
    attributes: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if "landmarks" not in self.attributes:
            defaults = {"landmarks": make_missing_landmarks(len(self.boxes))}
            object.__setattr__(self, "attributes", self.attributes | defaults)

    def select(self, rows: np.ndarray) -> Photo:
        """Return a copy with only the boxes that `rows`, a mask or an index array, selects."""
        attributes = {name: values[rows] for name, values in self.attributes.items()}
        return Photo(self.path, self.boxes[rows], self.ignored[rows], attributes)


class ImageAnnotation(NamedTuple):
    """One image's entry in an annotation file, in that file's coordinates.

    Attributes:
        source_path: The annotation file.
        photo: The boxes as written, so a side may be zero or negative.
        stated_size: The image's width and height according to the file, if it states them.
        markers: (m, 4) bounding boxes of the points and lines that belong to no box.
    """

    source_path: Path
    photo: Photo
    stated_size: tuple[float, float] | None = None
    markers: np.ndarray = np.empty((0, 4))


class LabeledImage(NamedTuple):
    """An upright image's detections, to be written to a label file."""

    name: str  # the path that the label file states, with forward slashes
    width: int
    height: int
    faces: Sequence[Face]

    def contains_point(self, point: Point) -> bool:
        return 0 <= point[0] <= self.width and 0 <= point[1] <= self.height

    def check_stated_size(self, stated_size: tuple[float, float] | None) -> None:
        """Raise FacedetectError unless boxes drawn at `stated_size` can share a file with these."""
        if stated_size not in (None, (self.width, self.height)):
            raise FacedetectError(
                f"{self.name}: is {self.width}x{self.height}, but its existing labels of other "
                f"classes are for {stated_size[0]:g}x{stated_size[1]:g}"
            )


def make_missing_landmarks(box_count: int) -> np.ndarray:
    """Return landmarks (box_count, 5, 2) that are all NaN."""
    return np.full((box_count, LANDMARK_COUNT, 2), np.nan)


def is_held_out(path: str | os.PathLike[str], fraction: float = 0.1) -> bool:
    """Return whether a file is among the `fraction` of files that are excluded from training.

    Only the stem is hashed, so the split survives moving a dataset or converting its images.
    """
    digest = hashlib.sha256(os.fsencode(Path(path).stem)).digest()
    return int.from_bytes(digest[:8]) < fraction * 2**64
