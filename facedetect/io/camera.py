"""Frames from a camera, through OpenCV, which supports every platform's capture API.

The preview window loads OpenCV through this module, so it must not import PyAV.
"""

import os
import sys
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

import numpy as np

from facedetect.errors import FacedetectError

_MAX_READ_ATTEMPTS = 5  # the first reads fail while a camera initializes
_BUSY_MESSAGE = "delivers no frames; close any other program that uses it, or try another index"


def load_opencv(purpose: str) -> ModuleType:
    """Return the cv2 module, with its logging disabled.

    Args:
        purpose: The feature that needs OpenCV, for the error message.

    Raises:
        FacedetectError: OpenCV cannot be imported. The message says how to install it.
    """
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    # With hardware transforms, Windows can take minutes to open a camera.
    os.environ.setdefault("OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS", "0")
    try:
        return import_module("cv2")
    except ImportError as error:
        cause = str(error).strip().partition("\n")[0]
        if ".so" in cause:
            advice = "install its system libraries: apt install libgl1 libglib2.0-0"
        elif isinstance(error, ModuleNotFoundError):
            advice = "run: pip install opencv-python"
        else:
            advice = "reinstall your build, as in: pip install --force-reinstall opencv-python"
        raise FacedetectError(f"{purpose} needs OpenCV ({cause}); {advice}") from error


class Camera:
    """An endless iterable of BGR or grayscale uint8 arrays from a camera.

    Args:
        device: The camera's index, or the path of its device file.
    """

    def __init__(self, device: int | str) -> None:
        self.name = f"camera {device}"
        self._capture = load_opencv("a camera").VideoCapture(device)
        if not self._capture.isOpened():
            self.close()
            raise FacedetectError(f"{self.name}: {_describe_open_failure(device)}")

    def __iter__(self) -> Iterator[np.ndarray]:
        cause = _BUSY_MESSAGE  # a busy camera can report that it is open
        while (pixels := self._read_frame()) is not None:
            cause = "stopped; plug it in again"
            yield pixels
        raise FacedetectError(f"{self.name}: {cause}")

    def close(self) -> None:
        """Release the camera."""
        self._capture.release()

    def _read_frame(self) -> np.ndarray | None:
        for _ in range(_MAX_READ_ATTEMPTS):
            is_successful, pixels = self._capture.read()
            if is_successful:
                return pixels
        return None


def _describe_open_failure(device: int | str) -> str:
    if sys.platform == "darwin":  # OpenCV requests permission, but does not wait for the answer
        return (
            "cannot be opened; allow access, when asked or in System Settings > Privacy & "
            "Security > Camera, and run this again; or plug it in"
        )
    if sys.platform != "linux":
        return "cannot be opened; plug it in, close other programs that use it, and allow access"
    device_path = device if isinstance(device, str) else f"/dev/video{device}"
    if not os.path.exists(device_path):
        return "not found; plug one in, or name another index, a stream's URL or a video file"
    if not os.access(device_path, os.R_OK | os.W_OK):
        return f"no permission for {device_path}; join the group 'video' and log in again"
    return _BUSY_MESSAGE
