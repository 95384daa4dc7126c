"""boxes.json: `{"image": [[x, y, w, h], ...], ...}`."""

from collections.abc import Iterator
from pathlib import Path

from facedetect.datasets.annotation import ImageAnnotation, Photo
from facedetect.datasets.image_lookup import ImageLocator
from facedetect.datasets.text_parsing import convert_to_array, open_json


def read_boxes_json(path: Path, locator: ImageLocator) -> Iterator[ImageAnnotation]:
    """Yield an entry for each key. A fifth value that is true marks a box as ignored."""
    tables = []
    # Parsed as pairs, because a dictionary would keep only the last of a repeated key.
    with open_json(path, '{"image": [[x, y, w, h], ...], ...}', object_pairs_hook=tuple) as pairs:
        if not isinstance(pairs, tuple):
            raise TypeError("not a JSON object")
        for name, boxes in pairs:
            rows = [[*box, False] if len(box) == 4 else box for box in boxes]
            tables.append((name, convert_to_array(rows).reshape(len(rows), 5)))
    for name, table in tables:
        image_path = locator.find_image(name, [path.parent / "images", path.parent])
        yield ImageAnnotation(path, Photo(image_path, table[:, :4], table[:, 4] != 0))
