"""Locating OpenCV's stock cascades on this computer. facedetect ships none of them."""

import os
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

lazy import platformdirs

from facedetect.errors import FacedetectError
from facedetect.io.paths import StrPath

SYSTEM_PREFIXES = (sys.prefix, "/usr", "/usr/local", "/opt/homebrew")  # the first is for conda
# The directories of the stock cascades in OpenCV's source tree and in system-wide installations.
_OPENCV_DIRECTORY_NAMES = ("haarcascades", "lbpcascades")


def get_user_cascade_directory() -> Path:
    """Return the directory that `facedetect cascades` downloads into.

    Raises:
        FacedetectError: The user has no home directory.
    """
    try:
        return platformdirs.user_data_path("facedetect", appauthor=False) / "cascades"
    except RuntimeError as error:
        raise FacedetectError("the home directory is unknown; set HOME or XDG_DATA_HOME") from error


def get_search_directories() -> list[Path]:
    """Return the directories that may contain stock cascades, in order of precedence."""
    directories = []
    with suppress(FacedetectError):  # as in a container that runs under an arbitrary user ID
        directories.append(get_user_cascade_directory())
    # Earlier releases downloaded into these. platformdirs ignores a relative path, and on Windows
    # it reads neither variable.
    for variable in "XDG_DATA_HOME", "LOCALAPPDATA":
        if data_directory := os.environ.get(variable):
            directories.append(Path(os.path.expanduser(data_directory), "facedetect", "cascades"))
    with suppress(ValueError):  # a mock of cv2 has no spec
        if (spec := find_spec("cv2")) and spec.origin:  # find_spec does not import it
            directories.append(Path(spec.origin).with_name("data"))
    for prefix in SYSTEM_PREFIXES:
        directories += [Path(prefix, "share", "opencv4", name) for name in _OPENCV_DIRECTORY_NAMES]
    return directories


def find_stock_cascades() -> dict[str, Path]:
    """Return the path of each stock cascade by file name, sorted by name."""
    paths: dict[str, Path] = {}
    for directory in get_search_directories():
        with suppress(OSError):
            for path in directory.glob("*.xml"):
                paths.setdefault(path.name, path)
    return dict(sorted(paths.items()))


def find_relocated_cascade(path: StrPath) -> Path | None:
    """Return the stock cascade that `path` referred to in an installation of OpenCV 4.

    Returns:
        None if `path` exists, if no stock cascade has its name, or if its directory is not one of
        OpenCV's: elsewhere, the missing file may be the user's own cascade with a stock name.
    """
    # Programs written on Windows and macOS may use backslashes, or another case.
    parts = os.path.normpath(os.fsdecode(path).replace("\\", "/")).lower().split(os.sep)
    *directory_names, file_name = parts
    is_in_wheel = directory_names[-2:] == ["cv2", "data"]
    is_in_installation = any(name in _OPENCV_DIRECTORY_NAMES for name in directory_names[-1:])
    if os.path.exists(path) or not (is_in_wheel or is_in_installation):
        return None
    return {name.lower(): path for name, path in find_stock_cascades().items()}.get(file_name)
