"""YOLO: a text file for each image. A row has a class index and a box in fractions of the image."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from facedetect.datasets.annotation import (
    ImageAnnotation,
    LabeledImage,
    Photo,
    make_missing_landmarks,
)
from facedetect.datasets.coordinates import read_image_shape
from facedetect.datasets.formats.yolo_config import (
    CLASS_LIST_NAME,
    Config,
    find_config,
    get_class_names,
)
from facedetect.datasets.image_lookup import (
    ImageLocator,
    replace_path_component,
)
from facedetect.datasets.keypoints import (
    OCCLUDED,
    UNLABELED,
    VISIBLE,
    convert_to_landmarks,
    parse_flagged_points,
)
from facedetect.datasets.text_parsing import Row, parse_number, read_rows
from facedetect.geometry import LANDMARK_COUNT, MIRRORED_LANDMARK_ORDER

_ROW_DESCRIPTION = "class center_x center_y width height, the last four between 0 and 1"
_BOX_COLUMN_COUNT = 5
_IMAGE_DIRECTORY_NAMES = ("images", "Images", "JPEGImages")
_UNLABELED_POINT = f"0 0 {UNLABELED}"


def read_yolo(path: Path, locator: ImageLocator) -> Iterator[ImageAnnotation]:
    """Yield the file's entry, in pixels of the upright image."""
    if path.parent not in locator.yolo_configs:
        locator.yolo_configs[path.parent] = find_config(path.parent, locator.dataset_path)
    config = locator.yolo_configs[path.parent]
    image_path = _find_image(path, locator)
    rows = [_parse_row(row, config.get("kpt_shape")) for row in read_rows(path)]
    table = np.array([values for values, _ in rows]).reshape(-1, _BOX_COLUMN_COUNT)
    # An image that cannot be opened is reported when it is read, so its boxes are never used.
    shape = read_image_shape(image_path)
    size = shape.size if shape else (1, 1)
    centers, box_sizes = table[:, 1:3], table[:, 3:]
    boxes = np.hstack([centers - box_sizes / 2, box_sizes]) * np.tile(size, 2)
    labels = table[:, 0].astype(int).astype(str)
    landmarks = make_missing_landmarks(len(rows))
    for index, (_, points) in enumerate(rows):
        if len(points):
            landmarks[index] = _convert_keypoints(points * size, labels[index], config)
    class_names = get_class_names(config)
    attributes = {
        "label": labels,
        "class_name": np.array([class_names.get(label, "") for label in labels], str),
        "landmarks": landmarks,
    }
    # Rounded, so that a box with integer coordinates keeps them.
    photo = Photo(image_path, boxes.round(3), np.zeros(len(boxes), bool), attributes)
    yield ImageAnnotation(path, photo)


def format_yolo(
    image: LabeledImage, class_index: int, existing_text: str = "", *, pose: bool
) -> str:
    """Return the text of a file with the boxes of `image`, and `existing_text`'s other classes.

    With `pose`, every row has five key points.
    """

    def format_pair(x: float, y: float) -> str:
        return f"{x / image.width:.8f} {y / image.height:.8f}"

    rows = select_other_class_rows(existing_text, class_index)
    for face in image.faces:
        center = face.x + face.w / 2, face.y + face.h / 2
        fields = [str(class_index), format_pair(*center), format_pair(face.w, face.h)]
        if pose and face.landmarks:
            # Ultralytics skips an image that has a key point outside it.
            fields += [
                f"{format_pair(*point)} {VISIBLE}"
                if image.contains_point(point)
                else _UNLABELED_POINT
                for point in face.landmarks
            ]
        rows.append(" ".join(fields))
    padding = f" {_UNLABELED_POINT}" * LANDMARK_COUNT if pose else ""
    rows = [row + padding if len(row.split()) == _BOX_COLUMN_COUNT else row for row in rows]
    # Sorted, so that the text does not depend on which class was written last.
    return "".join(f"{row}\n" for row in sorted(rows, key=_parse_class_index))


def select_other_class_rows(text: str, class_index: int) -> list[str]:
    """Return the label rows in `text` whose class is not `class_index`."""
    rows = (row.strip() for row in text.splitlines() if len(row.split()) >= _BOX_COLUMN_COUNT)
    return [row for row in rows if (index := _parse_class_index(row)) >= 0 and index != class_index]


def has_image(path: Path, locator: ImageLocator) -> bool:
    """Return whether `path` is a text file that is named after an image, as a label file is."""
    is_text = path.suffix.lower() == ".txt" and path.name != CLASS_LIST_NAME
    return is_text and os.path.isfile(_find_image(path, locator))


def _parse_class_index(row: str) -> float:
    return parse_number(row.split()[0])


def _parse_row(row: Row, keypoint_shape: Any) -> tuple[list[float], np.ndarray]:
    """Return a row's class index and box, and its key points (k, 2)."""
    values = row.parse_numbers(_ROW_DESCRIPTION, max(_BOX_COLUMN_COUNT, len(row.text.split())))
    box_values, extra_values = values[:_BOX_COLUMN_COUNT], np.array(values[_BOX_COLUMN_COUNT:])
    # Rounding, and boxes that cross the image border, put values slightly out of range.
    if not box_values[0].is_integer() or not all(-0.5 <= v <= 1.5 for v in box_values[1:]):
        raise row.make_error(_ROW_DESCRIPTION)
    # Without flags, only `kpt_shape` distinguishes key points from the vertices of a polygon.
    if keypoint_shape == [f"{len(extra_values) / 2:g}", "2"]:
        points = extra_values.reshape(-1, 2)
        return box_values, np.where(points.max(axis=1, keepdims=True) > 0, points, np.nan)
    if _has_visibility_flags(extra_values) or keypoint_shape == [f"{len(extra_values) / 3:g}", "3"]:
        return box_values, parse_flagged_points(extra_values)
    raise row.make_error(
        "a box, and no polygon or key points other than data.yaml's kpt_shape gives"
    )


def _has_visibility_flags(values: np.ndarray) -> bool:
    """Return whether `values` are `x y flag` triples, and cannot be the rest of a polygon."""
    flags = set(values[2::3])
    if len(values) % 3 or not flags <= {UNLABELED, OCCLUDED, VISIBLE}:
        return False
    # A polygon's vertices on the image border also have coordinates of 0 and 1.
    return len(values) % 2 == 1 or VISIBLE in flags or not values.any()


def _convert_keypoints(points: np.ndarray, label: str, config: Config) -> np.ndarray:
    """Unnamed points are landmarks only if `flip_idx` is absent or mirrors them as a face's."""
    names = config.get("kpt_names")
    names = names.get(label) if isinstance(names, dict) else names
    if isinstance(names, list):
        return convert_to_landmarks(points, [str(name) for name in names])
    face_order = MIRRORED_LANDMARK_ORDER.astype(str).tolist()
    is_face = config.get("flip_idx", face_order) == face_order
    return convert_to_landmarks(points if is_face else points[:0])


def _find_image(path: Path, locator: ImageLocator) -> Path:
    mirrored = replace_path_component(path.parent, "labels", _IMAGE_DIRECTORY_NAMES)
    return locator.find_for_label_file(path, [*mirrored, path.parent, path.parent / "images"])
