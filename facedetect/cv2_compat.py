"""Importing this module restores the cascade detector that OpenCV 5 removed from `cv2`.

    import facedetect.cv2_compat
    import cv2

    faces = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_default.xml")

It also replaces OpenCV's own class if there is one, so that a program behaves the same with every
build. No other module of facedetect imports it.
"""

import os
import sys
from types import ModuleType

from facedetect.io.paths import StrPath
from facedetect.model.stock_cascades import (
    find_relocated_cascade,
    find_stock_cascades,
    get_search_directories,
)
from facedetect.opencv import classifier
from facedetect.opencv.grouping import groupRectangles

try:
    import cv2
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "facedetect.cv2_compat needs OpenCV, which is not installed: pip install opencv-python",
        name=error.name,
    ) from None

_find_sample_file = cv2.samples.findFile


class CascadeClassifier(classifier.CascadeClassifier):
    """A classifier that accepts the paths that programs written for OpenCV 4 use.

    A missing file leaves it empty, as in OpenCV, because programs try several paths in turn.
    """

    def __init__(self, filename: StrPath | None = None, *, threads: int | None = None) -> None:
        super().__init__(threads=threads)
        if filename:
            self.load(filename)

    def load(self, filename: StrPath) -> bool:
        """Load a cascade. One that is missing from a directory of OpenCV's is found by name."""
        return super().load(find_relocated_cascade(filename) or filename)


def findFile(relative_path: StrPath, required: bool = True, silentMode: bool = False) -> str:
    """`cv2.samples.findFile`, which also finds "haarcascades/NAME" and "lbpcascades/NAME"."""
    path = os.fspath(relative_path)
    if stock_path := find_relocated_cascade(path):
        return _find_sample_file(path, required=False, silentMode=True) or str(stock_path)
    return _find_sample_file(path, required, silentMode)


def _get_haar_directory() -> str:
    """Return the value for `cv2.data.haarcascades`, which ends with a separator."""
    stock_path = find_stock_cascades().get("haarcascade_frontalface_default.xml")
    return os.path.join(stock_path.parent if stock_path else get_search_directories()[0], "")


vars(cv2).update(
    CascadeClassifier=CascadeClassifier,
    groupRectangles=groupRectangles,
    CASCADE_DO_CANNY_PRUNING=1,
    CASCADE_SCALE_IMAGE=2,
    CASCADE_FIND_BIGGEST_OBJECT=4,
    CASCADE_DO_ROUGH_SEARCH=8,
)
vars(cv2.samples).update(findFile=findFile)
# Only the wheels have `cv2.data`; Debian's and conda's builds do not.
_data_module = sys.modules["cv2.data"] = vars(cv2).setdefault("data", ModuleType("cv2.data"))
_data_module.haarcascades = _get_haar_directory()
