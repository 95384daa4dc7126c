"""LabelMe: a JSON file of shapes for each image, as AnyLabeling and X-AnyLabeling also write."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facedetect.datasets.annotation import (
    PROVENANCE_NOTE,
    ImageAnnotation,
    LabeledImage,
    Photo,
    make_missing_landmarks,
)
from facedetect.datasets.coordinates import compute_bounding_box, find_containing_boxes
from facedetect.datasets.image_lookup import ImageLocator
from facedetect.datasets.keypoints import convert_to_landmarks
from facedetect.datasets.text_parsing import (
    STRUCTURE_ERRORS,
    convert_to_array,
    open_json,
    parse_size,
)
from facedetect.geometry import LANDMARK_NAMES, Point, compute_centers

_STRUCTURE_DESCRIPTION = "LabelMe's imagePath, and shapes with a label and points"
_TYPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_FORMAT_VERSION = "5.0.0"  # of LabelMe, whose files have had this layout since


class _Shape(NamedTuple):
    type: str
    label: str
    group_id: int | None
    points: np.ndarray  # (k, 2)
    is_difficult: bool
    is_model_labeled: bool

    @property
    def box(self) -> np.ndarray:
        if self.type != "circle":
            return compute_bounding_box(self.points)
        center, edge_point = self.points
        radius = np.linalg.norm(edge_point - center)
        return compute_bounding_box(np.array([center - radius, center + radius]))


def read_labelme(path: Path, locator: ImageLocator) -> Iterator[ImageAnnotation]:
    """Yield the file's entry, with the bounding box of each shape that has an area."""
    with open_json(path, _STRUCTURE_DESCRIPTION) as content:
        shapes = _convert_outlines([_parse_shape(fields) for fields in content["shapes"]])
        stated_name = str(content["imagePath"])
        size = parse_size(content.get("imageWidth"), content.get("imageHeight"))
    objects = _merge_object_parts(shapes)
    boxes = np.reshape([shape.box for shape in objects], (-1, 4))
    attributes = {
        "label": np.array([shape.label for shape in objects], str),
        "landmarks": _assign_landmarks(shapes, objects, boxes),
    }
    group_ids = {shape.group_id for shape in objects} - {None}
    markers = [
        shape.box
        for shape in shapes
        # Model-labeled points remain when a user deletes a false positive's rectangle.
        if shape.type in _TYPES_WITHOUT_AREA
        and shape.group_id not in group_ids
        and not shape.is_model_labeled
    ]
    directories = [path.parent, path.parent / "../images"]
    image_path = locator.find_for_label_file(path, directories, stated_name)
    ignored = np.array([shape.is_difficult for shape in objects], bool)
    photo = Photo(image_path, boxes, ignored, attributes)
    yield ImageAnnotation(path, photo, size, np.reshape(markers, (-1, 4)))


def format_labelme(image: LabeledImage, label: str, existing_text: str = "") -> str:
    """Return the text of a file with the boxes of `image`, and `existing_text`'s other classes."""
    shapes: list[dict[str, Any]] = []
    flags: dict[str, bool] = {}
    insertion_index = 0
    with suppress(*STRUCTURE_ERRORS):  # not LabelMe, so there is nothing to keep
        existing = json.loads(existing_text)
        is_replaced = _mark_class_shapes(list(map(_parse_shape, existing["shapes"])), label.strip())
        shapes = [shape for i, shape in enumerate(existing["shapes"]) if not is_replaced[i]]
        flags = existing.get("flags") or {}
        # In place, so that the text does not depend on which class was written last.
        insertion_index = [*is_replaced, True].index(True)
    if shapes:
        image.check_stated_size(parse_size(existing.get("imageWidth"), existing.get("imageHeight")))

    used_group_ids = {shape.get("group_id") for shape in shapes}
    free_group_ids = (group_id for group_id in count(1) if group_id not in used_group_ids)
    new_shapes = []
    for face in image.faces:
        group_id = next(free_group_ids) if face.landmarks else None
        corners = (face.x, face.y), (face.x + face.w, face.y + face.h)
        rectangle = _make_shape("rectangle", label, group_id, *corners)
        rectangle["description"] += f", score {face.score:.3f}"
        new_shapes.append(rectangle)
        for name, point in zip(LANDMARK_NAMES, face.landmarks or (), strict=False):
            new_shapes.append(_make_shape("point", name, group_id, point))
    shapes[insertion_index:insertion_index] = new_shapes
    content = {
        "version": _FORMAT_VERSION,
        "flags": flags,
        "shapes": shapes,
        "imagePath": image.name,
        "imageData": None,
        "imageHeight": image.height,
        "imageWidth": image.width,
    }
    return json.dumps(content, indent=2) + "\n"


def parse_image_name(text: str) -> str:
    """Return the image path that a file's text states, or ""."""
    with suppress(*STRUCTURE_ERRORS):
        return str(json.loads(text)["imagePath"])
    return ""


def _parse_shape(fields: dict[str, Any]) -> _Shape:
    points = convert_to_array([[x, y] for x, y in fields["points"]])
    shape_type = str(fields.get("shape_type") or "polygon")
    if not len(points) or (shape_type == "circle" and len(points) != 2):
        raise ValueError(f"a {shape_type} cannot have {len(points)} points")
    group_id = fields.get("group_id")
    return _Shape(
        shape_type,
        str(fields["label"]).strip(),
        None if group_id is None else int(group_id),
        points,
        is_difficult=bool(fields.get("difficult") or (fields.get("flags") or {}).get("difficult")),
        is_model_labeled=fields.get("description") == PROVENANCE_NOTE,
    )


def _convert_outlines(shapes: list[_Shape]) -> list[_Shape]:
    """Convert line strips to polygons, except details, such as eyebrows, inside other objects."""

    def is_outline(shape: _Shape) -> bool:
        if shape.type != "linestrip" or len(shape.points) < 3:
            return False
        other_boxes = [
            other.box
            for other in shapes
            if other.type not in _TYPES_WITHOUT_AREA and other.label != shape.label
        ]
        is_object_class = any(
            other.type not in _TYPES_WITHOUT_AREA and other.label == shape.label for other in shapes
        )
        owners = find_containing_boxes(shape.box, np.reshape(other_boxes, (-1, 4)))
        return is_object_class or not len(owners)

    return [shape._replace(type="polygon") if is_outline(shape) else shape for shape in shapes]


def _merge_object_parts(shapes: list[_Shape]) -> list[_Shape]:
    """Return the shapes with an area. Polygons with one label and group are one object."""
    parts_by_object: dict[object, list[_Shape]] = defaultdict(list)
    for index, shape in enumerate(shapes):
        if shape.type not in _TYPES_WITHOUT_AREA:
            is_part = shape.type == "polygon" and shape.group_id is not None
            parts_by_object[(shape.label, shape.group_id) if is_part else index].append(shape)
    return [
        parts[0]._replace(points=np.concatenate([part.points for part in parts]))
        for parts in parts_by_object.values()
    ]


def _assign_landmarks(shapes: list[_Shape], objects: list[_Shape], boxes: np.ndarray) -> np.ndarray:
    """Assign each group's points to its nearest box, because a copied box keeps its group id."""
    point_groups = defaultdict(list)
    for shape in shapes:
        if shape.type == "point" and shape.group_id is not None:
            point_groups[shape.group_id].append(shape)
    landmarks = make_missing_landmarks(len(boxes))
    for group_id, point_shapes in point_groups.items():
        if owners := [index for index, shape in enumerate(objects) if shape.group_id == group_id]:
            points = np.array([shape.points[0] for shape in point_shapes])
            names = [shape.label for shape in point_shapes]
            distances = np.linalg.norm(compute_centers(boxes[owners]) - points.mean(axis=0), axis=1)
            landmarks[owners[distances.argmin()]] = convert_to_landmarks(points, names)
    return landmarks


def _mark_class_shapes(shapes: list[_Shape], label: str) -> list[bool]:
    """Return for each shape whether it has the class `label`, or is a landmark of that class."""
    other_group_ids = {s.group_id for s in shapes if s.type != "point" and s.label != label}
    own_group_ids = {shape.group_id for shape in shapes if shape.label == label} - {None}
    return [
        shape.label == label
        or (
            shape.type == "point"
            and shape.group_id not in other_group_ids
            and (shape.group_id in own_group_ids or shape.is_model_labeled)
        )
        for shape in shapes
    ]


def _make_shape(
    shape_type: str, label: str, group_id: int | None, *points: Point
) -> dict[str, Any]:
    return {
        "label": label,
        "points": points,
        "group_id": group_id,
        "shape_type": shape_type,
        "flags": {},
        "description": PROVENANCE_NOTE,
    }
