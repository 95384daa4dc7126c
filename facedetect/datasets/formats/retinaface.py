"""RetinaFace's label.txt: `# image`, then a row with a box and five landmarks for each face."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from facedetect.datasets.annotation import ImageAnnotation, Photo
from facedetect.datasets.image_lookup import ImageLocator
from facedetect.datasets.text_parsing import Row, read_rows
from facedetect.geometry import LANDMARK_COUNT

_ROW_DESCRIPTION = "x y w h, five of x y flag, and one more number"
_MISSING = -1.0


def read_retinaface(path: Path, locator: ImageLocator) -> Iterator[ImageAnnotation]:
    """Yield the entries of a list."""
    split = "val" if "val" in path.resolve().parent.name + path.name else "train"
    directories = [path.parent / "images", path.parent, path.parent / f"../WIDER_{split}/images"]
    for name, rows in read_blocks(path):
        boxes, landmarks = parse_faces(rows)
        ignored = np.zeros(len(boxes), bool)
        photo = Photo(
            locator.find_image(name, directories), boxes, ignored, {"landmarks": landmarks}
        )
        yield ImageAnnotation(path, photo)


def read_blocks(path: Path) -> list[tuple[str, list[Row]]]:
    """Return each image's name and the rows of its faces."""
    blocks: list[tuple[str, list[Row]]] = []
    for row in read_rows(path, include_comments=True):
        if row.text.startswith("#"):
            blocks.append((row.text[1:].strip(), []))
        elif not blocks:
            raise row.make_error("# and an image's name")
        else:
            blocks[-1][1].append(row)
    return blocks


def parse_faces(rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
    """Return boxes (n, 4) and landmarks (n, 5, 2), which are NaN where a row has -1 or none."""
    table = np.full((len(rows), 20), _MISSING)
    for columns, row in zip(table, rows, strict=True):
        values = row.parse_numbers(_ROW_DESCRIPTION, 4, 19, 20)
        columns[: len(values)] = values
    landmarks = table[:, 4:19].reshape(-1, LANDMARK_COUNT, 3)[..., :2].copy()
    landmarks[(landmarks == _MISSING).all(axis=2).any(axis=1)] = np.nan
    return table[:, :4].copy(), landmarks
