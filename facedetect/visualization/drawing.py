"""Drawing of face boxes and landmarks."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any, overload

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from facedetect.geometry import Face
from facedetect.io.image_reader import EDITABLE_MODES, ImageSource, PillowSource
from facedetect.visualization.editing import (
    check_face_box,
    convert_to_source_type,
    read_upright_image,
)

_TICK_MIN_ANGLE = 45  # degrees of roll beyond which a tick marks the top of the head
_BOX_COLOR = "#40ff60"
_LANDMARK_COLOR = "#ffe020"


@overload
def draw_faces(
    picture: PillowSource, faces: Iterable[Face], *, scores: bool = ..., landmarks: bool = ...
) -> Image.Image: ...
@overload
def draw_faces(
    picture: np.ndarray, faces: Iterable[Face], *, scores: bool = ..., landmarks: bool = ...
) -> np.ndarray: ...
def draw_faces(
    picture: ImageSource, faces: Iterable[Face], *, scores: bool = False, landmarks: bool = False
) -> Image.Image | np.ndarray:
    """Return an upright 8-bit copy of an image with a box on each face.

    A head that is rolled by more than 45 degrees also gets a tick toward its top.

    Args:
        picture: Anything that `detect` accepts. It is not modified.
        faces: In upright coordinates, as `detect` returns them.
        scores: Whether to write each face's score below its box.
        landmarks: Whether to draw a dot on each landmark.

    Returns:
        For an array, a uint8 array of shape (height, width, 3 or 4); otherwise a Pillow image.

    Raises:
        FacedetectError: If the image cannot be read, or a box is empty or not finite.
    """
    image = read_upright_image(picture, EDITABLE_MODES)
    # An image with a gray profile stays gray, since the profile would not fit color pixels.
    if image.mode in ("L", "LA") and not image.info.get("icc_profile"):
        image = image.convert(image.mode.replace("L", "RGB"))
    elif image is picture:
        image = image.copy()
    for face in faces:
        check_face_box(face)
        draw_face(image, face, max(image.size), scores=scores, landmarks=landmarks)
    return convert_to_source_type(image, picture)


def draw_face(
    image: Image.Image,
    face: Face,
    longer_side: int,
    *,
    scores: bool = False,
    landmarks: bool = False,
) -> None:
    """Draw one face in place, with lines scaled to a full image of `longer_side` pixels."""
    box_color = _convert_color(_BOX_COLOR, image.mode)
    black = _convert_color("black", image.mode)
    draw = ImageDraw.Draw(image)
    line_width = max(1, round(min(longer_side / 300, face.h / 12)))
    corners = face.x, face.y, face.x + face.w - 1, face.y + face.h - 1
    draw.rectangle(corners, outline=black, width=line_width + 1)  # for light backgrounds
    draw.rectangle(corners, outline=box_color, width=line_width)
    if abs(face.angle) > _TICK_MIN_ANGLE:
        draw.line(_compute_tick_endpoints(face), fill=box_color, width=line_width)
    if landmarks and face.landmarks:
        landmark_color = _convert_color(_LANDMARK_COLOR, image.mode)
        radius = max(1, round(min(1.5 * line_width, face.h / 30)))
        for x, y in face.landmarks:
            left, top = math.floor(x) - radius, math.floor(y) - radius
            bounds = left, top, left + 2 * radius, top + 2 * radius
            draw.ellipse(bounds, landmark_color, black if radius > 1 else None)
    if scores:
        font = ImageFont.load_default(8 + 4 * line_width)
        label = f"{face.score:.2f}"
        draw.text((face.x, corners[3]), label, box_color, font, stroke_width=1, stroke_fill=black)


def _compute_tick_endpoints(face: Face) -> list[tuple[float, float]]:
    """Return a segment that crosses the edge of the box in the direction of the head's top."""
    center_x, center_y = face.x + face.w / 2, face.y + face.h / 2
    sin, cos = math.sin(math.radians(face.angle)), math.cos(math.radians(face.angle))
    length = math.hypot(face.w * sin, face.h * cos)
    return [
        (center_x - length * sin * fraction, center_y - length * cos * fraction)
        for fraction in (0.4, 0.7)
    ]


@cache
def _convert_color(color: str, mode: str) -> int | tuple[int, ...]:
    """Return the pixel value of a named color in a Pillow mode."""
    value: Any = Image.new("RGB", (1, 1), color).convert(mode).getpixel((0, 0))
    # Pillow 13 treats a fourth value of 0 as transparent, even in CMYK, and draws nothing.
    return (*value[:3], max(value[3], 1)) if mode == "CMYK" else value
