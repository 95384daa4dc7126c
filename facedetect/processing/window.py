"""The preview window. It must be opened before PyAV is imported, also by this module.

The Linux wheels of PyAV and OpenCV bundle X libraries under the same names. If PyAV's are loaded
first, OpenCV's Qt uses them, and hangs.
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np
from PIL import Image

from facedetect.anonymization.redaction import RedactionStyle
from facedetect.errors import FacedetectError
from facedetect.geometry import MIRRORED_LANDMARK_ORDER
from facedetect.io.camera import load_opencv
from facedetect.io.image_writer import encode_image
from facedetect.io.output_transaction import OutputTransaction
from facedetect.tracking.tracker import TrackedFace
from facedetect.visualization.overlay import draw_label, draw_tracked_faces
lazy from facedetect.io.video_frame import FrameView, VideoFrame

_TITLE = "facedetect"
_KEY_HELP = "q quit    s snapshot    b blur    v cascade"
_ESCAPE_KEY_CODE = 27
# In pixels: large enough to be legible, and small enough for a laptop's screen.
_MIN_LONGER_SIDE, _MAX_LONGER_SIDE, _MAX_HEIGHT = 640, 1280, 900
_FONT_SIZE = 15  # pixels
_MESSAGE_SECONDS = 3
_DISPLAY_PROBE_TIMEOUT_SECONDS = 15
_DISPLAY_PROBE_SCRIPT = """
import contextlib, resource, cv2
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
with contextlib.suppress(cv2.error):
    cv2.namedWindow("probe")
"""


class PreviewWindow:
    """Displays frames, mirrored horizontally, and reports key presses."""

    def __init__(self) -> None:
        self._cv2 = cv2 = load_opencv("the window")
        _check_display()
        try:
            cv2.namedWindow(_TITLE, cv2.WINDOW_AUTOSIZE | cv2.WINDOW_GUI_NORMAL)
        except cv2.error as error:
            package = "opencv-contrib-python" if hasattr(cv2, "face") else "opencv-python"
            raise FacedetectError(
                "this OpenCV is a headless build; use --no-window, or run: pip uninstall "
                f"{package}-headless && pip install --force-reinstall {package}"
            ) from error
        self._image: Image.Image | None = None  # the displayed frame, without captions
        self._was_visible = False
        self._message = ""
        self._message_deadline = 0.0

    @staticmethod
    def get_display_size(view: FrameView) -> tuple[int, int]:
        """Return the (width, height) at which frames with this view are displayed."""
        longer_side = max(view.size)
        scale = np.clip(longer_side, _MIN_LONGER_SIDE, _MAX_LONGER_SIDE) / longer_side
        scale = min(scale, _MAX_HEIGHT / view.height)
        return max(round(view.width * scale), 1), max(round(view.height * scale), 1)

    def show_frame(
        self,
        frame: VideoFrame,
        faces: Sequence[TrackedFace],
        status: str,
        style: RedactionStyle | None,
        heat_map: np.ndarray | None,
    ) -> None:
        """Display `frame`.

        Args:
            frame: The frame, not mirrored.
            faces: Boxes in the coordinates of `frame`.
            status: The text of the top caption.
            style: How to redact `faces`; None draws boxes.
            heat_map: A uint8 array of the display size, not mirrored, to blend over the frame.
        """
        cv2 = self._cv2
        width, height = self.get_display_size(frame.view)
        faces = [_mirror_face(face, width / frame.view.width, width) for face in faces]
        rgb = cv2.flip(frame.to_rgb((width, height)), 1)
        if style:
            style.apply(rgb, faces)
        if heat_map is not None:
            heat_bgr = cv2.applyColorMap(cv2.flip(heat_map, 1), cv2.COLORMAP_INFERNO)
            rgb = cv2.addWeighted(rgb, 0.25, cv2.cvtColor(heat_bgr, cv2.COLOR_BGR2RGB), 0.75, 0)
        self._image = Image.fromarray(rgb)
        if not style:
            self._image = draw_tracked_faces(self._image, faces)
        captioned = self._image.copy()
        footer = self._message if time.monotonic() < self._message_deadline else _KEY_HELP
        draw_label(captioned, status, 0, 0, _FONT_SIZE)
        draw_label(captioned, footer, 0, height, _FONT_SIZE)
        cv2.imshow(_TITLE, cv2.cvtColor(np.asarray(captioned), cv2.COLOR_RGB2BGR))

    def poll_key(self) -> str:
        """Return the key pressed since the last call, or "". Esc and closing the window are "q"."""
        key_code = self._cv2.waitKey(1)
        try:
            is_visible = self._cv2.getWindowProperty(_TITLE, self._cv2.WND_PROP_VISIBLE) >= 1
        except self._cv2.error:
            is_visible = False
        # Some of OpenCV's back ends never report a window as visible.
        was_closed = self._was_visible and not is_visible
        if key_code == _ESCAPE_KEY_CODE or was_closed:
            return "q"
        self._was_visible = is_visible
        return chr(key_code).lower() if key_code > 0 else ""

    def save_snapshot(self) -> str | None:
        """Save the displayed frame, without captions, under a new name in the working directory.

        Returns:
            A message with the file's name or the error; None if no frame has been displayed.
        """
        if self._image is None:
            return None
        names = (time.strftime(f"facedetect-%Y%m%d-%H%M%S-{number}.png") for number in count(1))
        name = next(name for name in names if not os.path.lexists(name))
        try:
            # A transaction of its own, so that --overwrite does not apply.
            with OutputTransaction() as transaction:
                transaction.write_bytes(name, encode_image(self._image, "PNG"))
            self._message = f"saved {name}"
        except FacedetectError as error:  # must not end a recording
            self._message = str(error)
        self._message_deadline = time.monotonic() + _MESSAGE_SECONDS
        return self._message

    def close(self) -> None:
        """Destroy the window."""
        self._cv2.destroyAllWindows()


def _mirror_face(face: TrackedFace, scale: float, width: int) -> TrackedFace:
    """Return `face` in a frame that is resized by `scale` to `width` pixels, and mirrored."""
    points = face.landmarks
    return replace(
        face,
        x=max(round(width - (face.x + face.w) * scale), 0),
        y=round(face.y * scale),
        w=max(round(face.w * scale), 1),
        h=max(round(face.h * scale), 1),
        angle=-face.angle,
        yaw=face.yaw and -face.yaw,
        landmarks=points
        and tuple(
            (width - points[index][0] * scale, points[index][1] * scale)
            for index in MIRRORED_LANDMARK_ORDER
        ),
    )


def _check_display() -> None:
    """Raise FacedetectError unless a window can be opened.

    Qt aborts the process if it finds no display, so the check runs in a subprocess.
    """
    if sys.platform in ("win32", "darwin"):
        return
    if "av" in sys.modules:
        raise FacedetectError("cannot open a window after PyAV is imported; use a new process")
    try:
        subprocess.run(
            [sys.executable, "-P", "-c", _DISPLAY_PROBE_SCRIPT],
            capture_output=True,
            timeout=_DISPLAY_PROBE_TIMEOUT_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError as error:
        display = os.environ.get("DISPLAY")
        cause = f"cannot open a window on display {display}" if display else "there is no display"
        raise FacedetectError(
            f"{cause}; run on a desktop or with ssh -X, or use --no-window with --json or -o"
        ) from error
