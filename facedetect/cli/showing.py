"""`--show`: the output image in the system's image viewer."""

import os
import sys

lazy from PIL import ImageShow

from facedetect.errors import FacedetectError
from facedetect.io.image_reader import read_picture

_ADVICE = "use -o to save the result instead"


def check_show_option(*, is_batch: bool) -> None:
    """Raise FacedetectError if the output could not be shown.

    This must be checked in advance: a viewer without a display fails only after we have exited.
    """
    if is_batch:
        raise FacedetectError(f"--show takes one image; {_ADVICE}")
    display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if not display and sys.platform not in ("win32", "darwin"):
        raise FacedetectError(f"--show: there is no display; {_ADVICE}")


def show_image(data: bytes) -> None:
    """Open the first frame of an encoded image in the viewer, without waiting for it to close."""
    if not ImageShow.show(read_picture(data)):
        raise FacedetectError(f"--show: no image viewer; install xdg-utils, or {_ADVICE}")
