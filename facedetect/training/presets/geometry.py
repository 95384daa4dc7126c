"""The window sizes and step geometry that several presets use."""

import math

from facedetect.errors import FacedetectError
from facedetect.features import FEATURE_TYPES
from facedetect.features.channels import CELL_SIZE
from facedetect.training.config import Box, Window
from facedetect.training.patch_layout import MAX_WINDOW_SIDE

MIN_WINDOW_SIDE = 12  # pixels
CONTEXT_MARGIN = 8  # pixels by which the scan's window exceeds an object with real surroundings
NEAR_DUPLICATE_IOU_THRESHOLD = 0.6  # above which two windows are merged before a regression


def choose_scan_window(
    window: Window | None, aspect_ratio: float, object_height: float, margin: int
) -> tuple[Window, Box]:
    """Return a soft cascade's window, and the object's box at its center.

    Args:
        window: The user's window, to which the box is fitted; or None to fit a window to the box.
        aspect_ratio: The object's width over its height.
        object_height: The height of the box in pixels, if `window` is None.
        margin: The number of pixels by which each side of the window is longer than the box's.
    """
    if window is None:
        width, height = object_height * aspect_ratio, object_height
        window = _round_window_side(width + margin), _round_window_side(height + margin)
    else:
        check_window("channels", window)
        height = window[1] - min(margin, min(window) // 4)
        width = height * aspect_ratio
        if not 0.4 <= width / window[0] <= 2.5:
            raise FacedetectError(
                f"window {window[0]}x{window[1]}: the objects have an aspect ratio of "
                f"{aspect_ratio:.2f}; choose a window of about that shape"
            )
    return window, ((window[0] - width) / 2, (window[1] - height) / 2, width, height)


def check_window(feature_kind: str, window: Window) -> None:
    """Raise FacedetectError unless a cascade of `feature_kind` can have this window."""
    try:
        FEATURE_TYPES[feature_kind].check_window(window, MAX_WINDOW_SIDE)
    except ValueError as error:
        raise FacedetectError(f"window {window[0]}x{window[1]}: {error}") from error


def _round_window_side(side: float) -> int:
    side = min(max(side, MIN_WINDOW_SIDE), MAX_WINDOW_SIDE)
    return math.ceil(side / CELL_SIZE - 1e-6) * CELL_SIZE
