"""COCO: one JSON file with lists of images, categories and annotations."""

import json
from collections.abc import Iterator, Sequence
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
from facedetect.datasets.coordinates import (
    compute_bounding_box,
    enclose_rotated_box,
    find_containing_boxes,
    read_image_shape,
)
from facedetect.datasets.image_lookup import ImageLocator
from facedetect.datasets.keypoints import (
    OCCLUDED,
    UNLABELED,
    VISIBLE,
    convert_to_landmarks,
    parse_flagged_points,
)
from facedetect.datasets.text_parsing import (
    STRUCTURE_ERRORS,
    convert_to_array,
    open_json,
    parse_size,
)
from facedetect.errors import FacedetectError
from facedetect.geometry import LANDMARK_COUNT, LANDMARK_NAMES, Face

type JsonObject = dict[str, Any]

_STRUCTURE_DESCRIPTION = "COCO's images, categories and annotations with a bbox or a polygon"
_REQUIRED_KEYS = {
    "categories": {"id", "name"},
    "images": {"id", "file_name"},
    "annotations": {"image_id", "category_id"},
}


class _ImageEntry(NamedTuple):
    image: JsonObject
    items: list[JsonObject]


def read_coco(path: Path, locator: ImageLocator) -> Iterator[ImageAnnotation]:
    """Yield an entry for each image. A box marked `iscrowd` or `ignore` is ignored."""
    directories = _find_image_directories(path, locator)
    with open_json(path, _STRUCTURE_DESCRIPTION) as content:
        # A download also has lists of captions, of segments, and of the unlabeled test images.
        if "annotations" not in content or any(
            "bbox" not in item and ("caption" in item or "segments_info" in item)
            for item in content["annotations"][:1]
        ):
            return
        info = content.get("info")
        is_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
        categories = {category["id"]: category for category in content["categories"]}
        annotations = []
        for image, items in _group_items(path, content):
            image_path = locator.find_image(str(image["file_name"]), directories)
            size = parse_size(image.get("width"), image.get("height"))
            if is_label_studio and size and items:
                size, items = _correct_label_studio_orientation(image_path, size, items)
            photo, markers = _parse_items(image_path, items, categories, is_label_studio)
            annotations.append(ImageAnnotation(path, photo, size, markers))
    yield from annotations


def format_coco(images: Sequence[LabeledImage], label: str, existing_text: str = "") -> str:
    """Return the text of a COCO file in which `images` have their boxes of the class `label`.

    The other classes and the other images of `existing_text` are kept, with their ids.
    """
    content: JsonObject = {"info": {"description": PROVENANCE_NOTE}, "licenses": []}
    content |= {key: [] for key in _REQUIRED_KEYS}
    with suppress(*STRUCTURE_ERRORS):  # not COCO, so there is nothing to keep
        existing = json.loads(existing_text)
        if all(
            entry.keys() >= keys
            for name, keys in _REQUIRED_KEYS.items()
            for entry in existing[name]
        ):
            content = existing
    return _format_merged(content, images, label)


def _find_image_directories(path: Path, locator: ImageLocator) -> list[Path]:
    directory, parent = path.parent, path.parent / ".."
    # A split's directory is a word in the file's name, as in instances_val2017.json.
    words = filter(None, reversed(path.stem.split("_")))
    splits = [base / word for word in words for base in (parent, directory)]
    splits += [split.parent / "images" / split.name for split in splits]
    candidates = [*locator.find_linked_directories(directory), directory, directory / "images"]
    candidates += [*splits, parent / "images", directory / "data"]
    return [candidate for candidate in candidates if candidate.is_dir()]


def _group_items(path: Path, content: JsonObject) -> list[_ImageEntry]:
    entries: dict[Any, _ImageEntry] = {}
    for image in content["images"]:
        first_image = entries.setdefault(image["id"], _ImageEntry(image, [])).image
        if first_image["file_name"] != image["file_name"]:
            raise FacedetectError(
                f"{path}: the image id {image['id']!r} is used for both "
                f"{first_image['file_name']!r} and {image['file_name']!r}"
            )
    for item in content["annotations"]:
        entries[item["image_id"]].items.append(item)
    return list(entries.values())


def _correct_label_studio_orientation(
    image_path: Path, size: tuple[float, float], items: list[JsonObject]
) -> tuple[tuple[float, float], list[JsonObject]]:
    """Return the upright size, and the items in its coordinates.

    Label Studio shows the upright image, but states the size before EXIF rotation. Its rectangles
    and key points are in upright pixels, and its polygons are stretched to the stated size.
    """
    shape = read_image_shape(image_path)
    if not shape or not shape.is_stored_size(size):
        return size, items
    width, height = size
    polygon_scale = np.tile([height / width, width / height], 2)
    return (height, width), [
        item | {"bbox": (_parse_box(item) * polygon_scale).tolist()}
        if item.get("segmentation")
        else item
        for item in items
    ]


def _parse_items(
    image_path: Path,
    items: list[JsonObject],
    categories: dict[Any, JsonObject],
    is_label_studio: bool,
) -> tuple[Photo, np.ndarray]:
    """Return an image's objects, and the bounding boxes of key points that belong to none."""
    objects: list[JsonObject] = []
    keypoint_items: list[JsonObject] = []
    for item in items:
        # Label Studio exports key points as a separate annotation, whose bbox is their extent.
        has_region = not is_label_studio and (item.get("bbox") or item.get("segmentation"))
        is_keypoint_item = item.get("keypoints") and not has_region
        (keypoint_items if is_keypoint_item else objects).append(item)

    boxes = convert_to_array([_parse_box(item) for item in objects]).reshape(len(objects), 4)
    landmarks = make_missing_landmarks(len(objects))
    for index, item in enumerate(objects):
        if len(item.get("keypoints") or ()) == 3 * LANDMARK_COUNT:
            landmarks[index] = _parse_landmarks(item, categories)
    markers = []
    for item in keypoint_items:
        points = parse_flagged_points(convert_to_array(item["keypoints"]))
        points = points[~np.isnan(points[:, 0])]
        if len(points) and len(
            owners := find_containing_boxes(compute_bounding_box(points), boxes)
        ):
            landmarks[owners[0]] = _parse_landmarks(item, categories)
        else:
            markers += [(x, y, 0, 0) for x, y in points]

    labels = np.array([categories[item["category_id"]]["name"] for item in objects], np.str_)
    flags = convert_to_array([item.get("iscrowd") or item.get("ignore") or 0 for item in objects])
    photo = Photo(image_path, boxes, flags != 0, {"label": labels, "landmarks": landmarks})
    return photo, np.reshape(markers, (-1, 4))


def _parse_box(item: JsonObject) -> Sequence[float] | np.ndarray:
    box, polygons = item.get("bbox"), item.get("segmentation")
    if not (box and box[2] and box[3]) and polygons and isinstance(polygons, list):
        points = [convert_to_array(polygon).ravel() for polygon in polygons]
        return compute_bounding_box(np.concatenate(points).reshape(-1, 2))
    if not box or len(box) != 4:
        raise ValueError("bbox must have 4 values")
    attributes = item.get("attributes")
    # CVAT exports a rotated rectangle as the unrotated one and an angle.
    if isinstance(attributes, dict) and (degrees := attributes.get("rotation")):
        return enclose_rotated_box(convert_to_array(box), float(degrees))
    return box


def _parse_landmarks(item: JsonObject, categories: dict[Any, JsonObject]) -> np.ndarray:
    names = [str(name) for name in categories[item["category_id"]].get("keypoints") or ()]
    return convert_to_landmarks(parse_flagged_points(convert_to_array(item["keypoints"])), names)


def _format_merged(content: JsonObject, images: Sequence[LabeledImage], label: str) -> str:
    category = next((entry for entry in content["categories"] if entry["name"] == label), None)
    if category is None:
        category_id = next(_generate_ids(content["categories"]))
        category = {"id": category_id, "name": label, "supercategory": ""}
        content["categories"].append(category)
    has_keypoints = any(face.landmarks for image in images for face in image.faces)
    if has_keypoints:
        category |= {"keypoints": LANDMARK_NAMES, "skeleton": []}

    entries_by_name = {entry["file_name"]: entry for entry in content["images"]}
    replaced_ids = {entries_by_name[i.name]["id"] for i in images if i.name in entries_by_name}
    items = [
        item
        for item in content["annotations"]
        if item["category_id"] != category["id"] or item["image_id"] not in replaced_ids
    ]
    annotated_ids = {item["image_id"] for item in items}
    image_ids, item_ids = _generate_ids(content["images"]), _generate_ids(items)
    for image in images:
        entry = entries_by_name.get(image.name)
        if entry is None:
            entry = {"id": next(image_ids), "file_name": image.name}
            content["images"].append(entry)
        elif entry["id"] in annotated_ids:
            image.check_stated_size(parse_size(entry.get("width"), entry.get("height")))
        entry |= {"width": image.width, "height": image.height}
        for face in image.faces:
            ids = {"id": next(item_ids), "image_id": entry["id"], "category_id": category["id"]}
            items.append(ids | _convert_face(face, image, has_keypoints))
    return json.dumps(content | {"annotations": items}) + "\n"


def _generate_ids(entries: list[JsonObject]) -> Iterator[int]:
    """Return an iterator over the integers above every id in `entries`."""
    ids = (entry["id"] for entry in entries if isinstance(entry.get("id"), int))
    return count(max(ids, default=0) + 1)


def _convert_face(face: Face, image: LabeledImage, has_keypoints: bool) -> JsonObject:
    item: JsonObject = {
        "bbox": [face.x, face.y, face.w, face.h],
        "area": face.w * face.h,
        "segmentation": [],
        "iscrowd": 0,
        "score": face.score,
    }
    if has_keypoints:
        points = face.landmarks or ()
        values = [
            value
            for point in points
            for value in (*point, VISIBLE if image.contains_point(point) else OCCLUDED)
        ]
        item["keypoints"] = values or [0, 0, UNLABELED] * LANDMARK_COUNT
        item["num_keypoints"] = len(points)
    return item
