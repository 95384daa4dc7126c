"""WIDER FACE lists: an image name, a face count, then a row for each face."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from facedetect.datasets.annotation import ImageAnnotation, Photo, make_missing_landmarks
from facedetect.datasets.formats import retinaface
from facedetect.datasets.image_lookup import ImageLocator
from facedetect.datasets.text_parsing import Row, read_rows

ATTRIBUTE_NAMES = ("blur", "expression", "illumination", "invalid", "occlusion", "pose")
_COLUMN_COUNT = 4 + len(ATTRIBUTE_NAMES)
_MAX_COUNT_DIGITS = 9


def read_wider(path: Path, locator: ImageLocator) -> Iterator[ImageAnnotation]:
    """Yield the entries of a list, with RetinaFace's landmarks if the download has them."""
    root = path.resolve().parent.parent
    directories = [path.parent / "images", path.parent]
    landmark_paths = sorted(path.parent.glob("*landmarks*.txt"))
    for split in ("train", "val"):
        split_directories = [base / f"WIDER_{split}" for base in (root, path.parent)]
        directories += [directory / "images" for directory in split_directories]
        landmark_paths += [base / "label.txt" for base in (*split_directories, root / split)]
    landmark_rows = dict(
        block
        for landmark_path in filter(Path.is_file, landmark_paths)
        for block in retinaface.read_blocks(landmark_path)
    )
    for name, rows in read_counted_blocks(path):
        table = np.zeros((len(rows), _COLUMN_COUNT))
        for columns, row in zip(table, rows, strict=True):
            values = row.parse_numbers("x y w h and WIDER's six attributes", 4, _COLUMN_COUNT)
            columns[: len(values)] = values
        attributes = dict(zip(ATTRIBUTE_NAMES, table[:, 4:].T.astype(int), strict=True))
        boxes = table[:, :4].copy()
        attributes["landmarks"] = _match_landmarks(boxes, landmark_rows.get(name, []))
        ignored = attributes["invalid"] != 0
        photo = Photo(locator.find_image(name, directories), boxes, ignored, attributes)
        yield ImageAnnotation(path, photo)


def read_counted_blocks(path: Path) -> Iterator[tuple[str, list[Row]]]:
    """Yield each image's name and the rows of its faces. FDDB has the same layout."""
    rows = read_rows(path)
    index = 0
    while index < len(rows):
        name_row = rows[index]
        if index + 1 == len(rows):
            raise name_row.make_error("a count of faces on the next line")
        count_row = rows[index + 1]
        if not count_row.text.isdecimal() or len(count_row.text) > _MAX_COUNT_DIGITS:
            raise count_row.make_error(f"the count of faces in {name_row.text[:80]!r}")
        start = index + 2
        index = start + int(count_row.text)
        if index > len(rows):
            remaining_count = len(rows) - start
            raise count_row.make_error(f"a count of at most the {remaining_count} rows that follow")
        yield name_row.text, rows[start:index]
        if start == index < len(rows) and set(rows[index].text.split()) == {"0"}:
            index += 1  # WIDER has a row of zeros after a count of 0


def _match_landmarks(boxes: np.ndarray, rows: list[Row]) -> np.ndarray:
    """Match by box: RetinaFace's rows repeat WIDER's boxes, but not all of them or in order."""
    landmarks = make_missing_landmarks(len(boxes))
    if rows:
        other_boxes, other_landmarks = retinaface.parse_faces(rows)
        landmarks_by_box = dict(zip(map(tuple, other_boxes), other_landmarks, strict=True))
        for index, box in enumerate(boxes):
            landmarks[index] = landmarks_by_box.get(tuple(box), np.nan)
    return landmarks
