"""PASCAL VOC: an XML file for each image, as labelImg, CVAT and Roboflow also write."""

import math
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from facedetect.datasets.annotation import PROVENANCE_NOTE, ImageAnnotation, LabeledImage, Photo
from facedetect.datasets.coordinates import enclose_rotated_box
from facedetect.datasets.image_lookup import ImageLocator, replace_path_component
from facedetect.datasets.text_parsing import parse_number, parse_size
from facedetect.errors import FacedetectError
from facedetect.geometry import Face

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
_IMAGE_DIRECTORY_NAMES = ("JPEGImages", "images")


def read_voc(path: Path, locator: ImageLocator) -> Iterator[ImageAnnotation]:
    """Yield the file's entry, unless it is some other XML. A `difficult` box is ignored."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, OSError, LookupError, ValueError) as error:
        raise FacedetectError(f"{path}: not readable as XML: {error}") from error
    if root.tag != "annotation":
        return
    boxes, labels, ignored = [], [], []
    for element in root.iter("object"):  # not <part>: a person's head is within the person's box
        for box_element in element.findall("bndbox") or [Element("bndbox")]:
            boxes.append(enclose_rotated_box(_parse_box(path, box_element), _parse_angle(element)))
            labels.append(_get_text(element, "name"))
            ignored.append(_get_text(element, "difficult").lower() in ("1", "true"))

    directories = list(_iterate_image_directories(path.parent))
    photo = Photo(
        locator.find_for_label_file(path, directories, _get_text(root, "filename")),
        np.reshape(boxes, (-1, 4)),
        np.array(ignored, bool),
        {"label": np.array(labels, str)},
    )
    yield ImageAnnotation(path, photo, _parse_size(root))


def format_voc(image: LabeledImage, label: str, existing_text: str = "") -> str:
    """Return the text of a file with the boxes of `image`, and `existing_text`'s other classes."""
    root = Element("annotation")
    _add_text_elements(root, filename=posixpath.basename(image.name))
    _add_text_elements(ElementTree.SubElement(root, "source"), annotation=PROVENANCE_NOTE)
    size_element = ElementTree.SubElement(root, "size")
    _add_text_elements(size_element, width=image.width, height=image.height, depth=3)

    existing_root = _parse_text(existing_text)
    objects = [
        element
        for element in existing_root.iter("object")
        if _get_text(element, "name") != _sanitize_text(label).strip()
    ]
    if objects:
        image.check_stated_size(_parse_size(existing_root))
    objects += [_convert_face(face, image, label) for face in image.faces]
    # Sorted, so that the text does not depend on which class was written last.
    root.extend(sorted(objects, key=lambda element: _get_text(element, "name")))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def parse_image_name(text: str) -> str:
    """Return the image name that a file's text states, or ""."""
    return _get_text(_parse_text(text), "filename")


def _iterate_image_directories(label_directory: Path) -> Iterator[Path]:
    yield label_directory
    for base in (label_directory / "..", label_directory):
        yield from (base / name for name in _IMAGE_DIRECTORY_NAMES)
    # CVAT exports Annotations/trip/a.xml for JPEGImages/trip/a.jpg.
    if "annotations" in os.path.dirname(os.path.abspath(label_directory)).lower():
        yield from replace_path_component(label_directory, "annotations", _IMAGE_DIRECTORY_NAMES)


def _parse_text(text: str) -> Element:
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError, ValueError:
        return Element("annotation")


def _get_text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _parse_size(root: Element) -> tuple[float, float] | None:
    return parse_size(_get_text(root, "size/width"), _get_text(root, "size/height"))


def _parse_box(path: Path, box_element: Element) -> np.ndarray:
    values = []
    for tag in _CORNER_TAGS:
        text = _get_text(box_element, tag)
        if math.isnan(value := parse_number(text)):
            raise FacedetectError(
                f"{path}: expected a number in <bndbox><{tag}>, found {text[:80]!r}"
            )
        values.append(value)
    left, right = sorted(values[0::2])
    top, bottom = sorted(values[1::2])
    if left == right or top == bottom:  # a click or a line, and not a box one pixel wide
        return np.array([left, top, right - left, bottom - top])
    # VOC counts pixels from 1, and both ends are inclusive.
    return np.array([left - 1, top - 1, right - left + 1, bottom - top + 1])


def _parse_angle(element: Element) -> float:
    """CVAT exports a rotated rectangle as the unrotated one and an angle in degrees."""
    for attribute in element.findall("attributes/attribute"):
        if _get_text(attribute, "name") == "rotation":
            degrees = parse_number(_get_text(attribute, "value"))
            return 0 if math.isnan(degrees) else degrees
    return 0


def _convert_face(face: Face, image: LabeledImage, label: str) -> Element:
    right, bottom = face.x + face.w, face.y + face.h
    is_truncated = 0 in (face.x, face.y, image.width - right, image.height - bottom)
    element = Element("object")
    _add_text_elements(element, name=label, truncated=int(is_truncated), difficult=0)
    corners = dict(zip(_CORNER_TAGS, (face.x + 1, face.y + 1, right, bottom), strict=True))
    _add_text_elements(ElementTree.SubElement(element, "bndbox"), **corners)
    return element


def _add_text_elements(parent: Element, **values: object) -> None:
    for tag, value in values.items():
        ElementTree.SubElement(parent, tag).text = _sanitize_text(str(value))


def _sanitize_text(text: str) -> str:
    """XML cannot contain control characters, or the bytes of a name that is not UTF-8."""
    return "".join(character if character.isprintable() else "\ufffd" for character in text)
