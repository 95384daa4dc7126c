"""OpenCV's info.dat: rows of `image count x y w h ...`."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from facedetect.datasets.annotation import ImageAnnotation, Photo
from facedetect.datasets.image_lookup import ImageLocator
from facedetect.datasets.text_parsing import parse_number, read_rows

_WORD = re.compile(r"\S+")


def read_opencv_info(path: Path, locator: ImageLocator) -> Iterator[ImageAnnotation]:
    """Yield an entry for each row. Unlike OpenCV, this allows spaces in an image's name."""
    for row in read_rows(path):
        words = list(_WORD.finditer(row.text))
        values = [parse_number(word[0]) for word in words]
        name_indices = (index for index, value in enumerate(values) if math.isnan(value))
        count_index = 1 + max(name_indices, default=0)
        coordinates = values[count_index + 1 :]
        if count_index == len(values) or len(coordinates) != 4 * values[count_index]:
            raise row.make_error("an image, a count, and x y w h for each of that many boxes")
        name = row.text[: words[count_index].start()].strip().strip('"')
        boxes = np.array(coordinates).reshape(-1, 4)
        image_path = locator.find_image(name, [path.parent, path.parent / ".."])
        yield ImageAnnotation(path, Photo(image_path, boxes, np.zeros(len(boxes), bool)))
