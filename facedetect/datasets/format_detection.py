"""Recognizing the annotation format of files from their content."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from facedetect.datasets.annotation import ImageAnnotation
from facedetect.datasets.discovery import has_label_file_name
from facedetect.datasets.formats import (
    boxes_json,
    coco,
    fddb,
    json_lines,
    labelme,
    mtfl,
    opencv_info,
    retinaface,
    voc,
    wider,
    yolo,
)
from facedetect.datasets.image_lookup import ImageLocator
from facedetect.datasets.text_parsing import read_text
from facedetect.errors import FacedetectError

# Special values of the `labels` and `format` arguments of `read_photos`.
ALL_CLASSES = ("*",)  # treat the boxes of all classes as one class
CROPS_FORMAT = "crops"  # plain images, whatever files are beside them

# Results of `detect_format` that are not in ANNOTATION_FORMATS.
UNSUPPORTED = "unsupported"
EMPTY = "empty"


class AnnotationFormat(NamedTuple):
    """A format's reader, and how to recognize its files.

    Attributes:
        read: Yields the entries of one file.
        signature: A regular expression that matches somewhere in a file's text.
        name_pattern: A glob pattern for the format's conventional file name.
        has_split_files: Whether downloads have a file for every split, even if the user has
            downloaded the images of only some.
    """

    read: Callable[[Path, ImageLocator], Iterator[ImageAnnotation]]
    signature: str
    name_pattern: str = ""
    has_split_files: bool = False


_NUMBER = r"[-+]?[\d.][-+\d.,e]*+"
_NEXT_NUMBER = rf"(?:[ \t]++{_NUMBER})"
_COUNT_THEN_NUMBER = rf"^[ \t]*+\d++[ \t]*+\n\s*+{_NUMBER}"
_LINE_END = r"[ \t]*+$"

# In order of priority, for a directory that has several formats.
ANNOTATION_FORMATS = {
    "wider": AnnotationFormat(
        wider.read_wider,
        rf"{_COUNT_THEN_NUMBER}{_NEXT_NUMBER}{{3}}(?:{_NEXT_NUMBER}{{6}})?{_LINE_END}",
        "*bbx_gt.txt",
        has_split_files=True,
    ),
    "fddb": AnnotationFormat(
        fddb.read_fddb,
        rf"{_COUNT_THEN_NUMBER}{_NEXT_NUMBER}{{5}}{_LINE_END}",
        "*ellipselist.txt",
        has_split_files=True,
    ),
    "retinaface": AnnotationFormat(
        retinaface.read_retinaface,
        rf"^[ \t]*+#.*\.\w++[ \t]*+\n\s*+"
        rf"{_NUMBER}{_NEXT_NUMBER}{{3}}(?:{_NEXT_NUMBER}{{15,16}})?{_LINE_END}",
        has_split_files=True,
    ),
    "mtfl": AnnotationFormat(
        mtfl.read_mtfl,
        rf"\.[a-z]\w++{_NEXT_NUMBER}{{10}}(?:[ \t]++[12]){{3}}[ \t]++[1-5]{_LINE_END}",
    ),
    "voc": AnnotationFormat(voc.read_voc, r"\A\s*+(?:<[?!][^>]*+>\s*+)*+<annotation[\s>/]"),
    "info": AnnotationFormat(
        opencv_info.read_opencv_info, rf'\.[a-z]\w++"?{_NEXT_NUMBER}{{5,}}{_LINE_END}', "info.dat"
    ),
    "yolo": AnnotationFormat(
        yolo.read_yolo, r"^[ \t]*+\d++(?:\.0*+)?(?:[ \t]++-?[01](?:[.,][-\de]*+)?){4,}(?!\S)"
    ),
    "coco": AnnotationFormat(
        coco.read_coco,
        r'(?s)\A\s*+\{(?:(?=.*?"images"\s*+:\s*+\[).*?"file_name"|.*?"category_id")',
        has_split_files=True,
    ),
    "json": AnnotationFormat(
        boxes_json.read_boxes_json, r'\A\s*+\{\s*+"[^"]*+"\s*+:\s*+\[\s*+[\[\]]', "boxes.json"
    ),
    "labelme": AnnotationFormat(
        labelme.read_labelme, r'(?s)\A\s*+\{(?=.*?"shapes"\s*+:).*?"imagePath"\s*+:'
    ),
    "jsonl": AnnotationFormat(
        json_lines.read_json_lines, r'(?s)\A\s*+[\[{](?=.*?"file"\s*+:).*?"faces"\s*+:'
    ),
}
_JSON_FORMATS = ("labelme", "coco", "jsonl", "json")  # the most specific signature first
_SIGNATURE_SEARCH_LENGTH = 65536  # characters

# Boxes in any other format. A directory with such a file must not be mistaken for crops.
_UNSUPPORTED_SIGNATURE = "|".join(
    [
        r"<(?:box|polygon)\s",  # CVAT, dlib
        # VIA, Create ML, Label Studio, Supervisely, CrowdHuman, Hugging Face
        r'"(?:shapes|shape_attributes|coordinates|rectanglelabels|geometryType|gtboxes)"\s*+:',
        r"\b(?:bbox|bounding_?box|x_?min|x_?1\W++[xy]_?[12])(?![a-z])",  # keys and column headers
        # Four consecutive numbers: after an image name (CSV, Keras) or a class (KITTI), or alone.
        r"(?:\.(?:jpe?g|png|bmp|webp|tiff?)\b.{,80}?|^[a-z_]*+)(?:(?:^|[ \t,;]++)-?\d[\d.]*+){4}",
        r"^n_points:",  # iBUG landmarks
    ]
)


def detect_format(path: Path) -> str | None:
    """Return a key of ANNOTATION_FORMATS, UNSUPPORTED, EMPTY, or None for any other file."""
    name = path.name.lower()
    format_by_name = next(
        (key for key, format in ANNOTATION_FORMATS.items() if fnmatch(name, format.name_pattern)),
        None,
    )
    is_json = name.endswith(".json")
    if format_by_name and not is_json:  # boxes.json may be LabelMe's file for boxes.jpg
        return format_by_name
    # JSON keys come in any order, so the whole file is searched.
    text = read_text(path, -1 if is_json else _SIGNATURE_SEARCH_LENGTH)
    # Without its zero bytes and byte-order mark UTF-16 matches too, so the reader can report it.
    text = text.replace("\0", "").removeprefix("\udcff\udcfe")
    if is_json and not text:
        return "coco"  # a failed export, which that reader reports
    if name.endswith(".txt") and not text.strip():
        return EMPTY
    keys = _JSON_FORMATS if is_json else ANNOTATION_FORMATS
    signatures = {key: ANNOTATION_FORMATS[key].signature for key in keys}
    if not format_by_name and not name.startswith(("readme", "licen")):
        signatures[UNSUPPORTED] = _UNSUPPORTED_SIGNATURE
    matches = (key for key, pattern in signatures.items() if re.search(pattern, text, re.I | re.M))
    return next(matches, format_by_name)


def is_empty_label_file(path: Path, locator: ImageLocator) -> bool:
    """Return whether the empty text file `path` is a label file, and not an unrelated note."""
    return (
        path == locator.dataset_path or has_label_file_name(path) or yolo.has_image(path, locator)
    )


class AnnotationFiles:
    """A dataset's files, grouped by format.

    Args:
        candidates: The files that may contain annotations.
        format: The only format to read, or None for every format that is detected.
        locator: The dataset's image locator.

    Attributes:
        formats: The formats to read, in order of priority.
        unsupported_paths: The files with boxes in a format that has no reader.

    Raises:
        FacedetectError: The only label files are empty, or in an unsupported format.
    """

    def __init__(
        self, candidates: Iterable[Path], format: str | None, locator: ImageLocator
    ) -> None:
        self.locator = locator
        self._paths: dict[str | None, list[Path]] = defaultdict(list)
        for path in candidates:
            is_given = format and path == locator.dataset_path
            self._paths[format if is_given else detect_format(path)].append(path)
        self.formats = [format] if format else self._select_formats()
        self.unsupported_paths = self._paths[UNSUPPORTED]

    def read_format(self, format: str) -> list[ImageAnnotation]:
        """Return the entries of all files in `format`."""
        paths = sorted(self._select_paths(format))
        reader = ANNOTATION_FORMATS[format]
        entries_by_file = [list(reader.read(path, self.locator)) for path in paths]
        if paths and not any(entries_by_file):
            raise FacedetectError(f"{paths[0]}: it lists no images with boxes")
        if reader.has_split_files:
            entries_by_file = list(filter(has_any_image, entries_by_file)) or entries_by_file
        return [entry for entries in entries_by_file for entry in entries]

    def _select_formats(self) -> list[str]:
        formats = [format for format in ANNOTATION_FORMATS if format in self._paths]
        if "wider" in formats and "retinaface" in formats:
            formats.remove("retinaface")  # WIDER's reader merges these landmarks itself
        if formats:
            return formats
        if self._paths[UNSUPPORTED]:
            raise FacedetectError(
                f"{self._paths[UNSUPPORTED][0]}: contains labels in an unsupported format; export "
                "them as COCO, VOC or YOLO, or for a directory of crops add "
                f"--format {CROPS_FORMAT}"
            )
        empty_paths = [p for p in self._paths[EMPTY] if is_empty_label_file(p, self.locator)]
        if not empty_paths:
            return []
        if not any(yolo.has_image(path, self.locator) for path in empty_paths):
            raise FacedetectError(
                f"{empty_paths[0]}: is empty, so it lists no boxes; for a directory of crops add "
                f"--format {CROPS_FORMAT}"
            )
        return ["yolo"]

    def _select_paths(self, format: str) -> list[Path]:
        """Include the unrecognized files that belong to `format`, judging by name and location.

        An empty YOLO file marks a background image, and a damaged file must be reported.
        """
        paths = self._paths[format]
        others = self._paths[None] + self._paths[UNSUPPORTED] + self._paths[EMPTY]
        if format == "yolo":
            return paths + [path for path in others if yolo.has_image(path, self.locator)]
        if format == "voc":
            directories = {path.parent for path in paths}
            return paths + [p for p in others if p.suffix == ".xml" and p.parent in directories]
        if format == "labelme":
            return paths + [
                path
                for path in others
                if path.suffix.lower() == ".json"
                and os.path.isfile(self.locator.find_for_label_file(path, [path.parent]))
            ]
        if format == "mtfl":  # its test set is read only if the user names it
            return [path for path in paths if path.name != "testing.txt"] or paths
        return paths


def has_any_image(annotations: Iterable[ImageAnnotation]) -> bool:
    """Return whether the image of at least one entry exists."""
    return any(os.path.isfile(annotation.photo.path) for annotation in annotations)
