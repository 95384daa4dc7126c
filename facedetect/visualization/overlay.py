"""Drawing tracked faces, with their ids, on an image or a video frame."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from facedetect.tracking.tracker import TrackedFace
from facedetect.visualization.drawing import draw_face, draw_faces

# Lazy, because the preview window must open before PyAV is imported.
lazy from facedetect.io.video_frame import VideoFrame, split_yuv_planes

_BLACK_LUMA, _WHITE_LUMA = 16, 235  # in limited-range YUV


def draw_tracked_faces(image: Image.Image, faces: Sequence[TrackedFace]) -> Image.Image:
    """Return a copy of `image` with each face's box, id and landmarks."""
    image = draw_faces(image, faces, landmarks=True)
    for face in faces:
        draw_label(image, str(face.id), face.x, face.y, _get_id_font_size(image.size))
    return image


def annotate_frame(
    frame: VideoFrame, faces: Sequence[TrackedFace], *, landmarks: bool = False
) -> np.ndarray:
    """Return `frame.to_yuv()` with each face's box and id, and optionally its landmarks.

    Drawing in YUV avoids two color conversions, which would take as long as encoding does.
    """
    yuv = frame.to_yuv()
    luma, chroma = split_yuv_planes(yuv)
    height, width = luma.shape
    for face in faces:  # a canvas for each face is faster than one of the frame's size
        padding = max(face.w, face.h) // 4 + 2  # the roll marker and landmarks can leave the box
        left = max(face.x - padding, 0)
        top = max(face.y - padding, 0)
        right = min(face.x + face.w + padding, width)
        bottom = min(face.y + face.h + padding, height)
        points = face.landmarks and tuple((x - left, y - top) for x, y in face.landmarks)
        local_face = replace(face, x=face.x - left, y=face.y - top, landmarks=points)
        canvas = Image.new("RGBA", (right - left, bottom - top))
        draw_face(canvas, local_face, max(width, height), landmarks=landmarks)
        _paste_into_yuv(luma, chroma, canvas, left, top)
    for face in faces:
        label = _render_label(str(face.id), _get_id_font_size((width, height)))
        _paste_into_yuv(luma, chroma, label.convert("RGBA"), face.x, max(face.y - label.height, 0))
    return yuv


def draw_label(image: Image.Image, text: str, left: int, bottom: int, font_size: int) -> None:
    """Draw white text on black in place, moved down if it would cross the top of `image`."""
    label = _render_label(text, font_size)
    image.paste(label, (left, max(bottom - label.height, 0)))


def _get_id_font_size(image_size: tuple[int, int]) -> int:
    return max(12, max(image_size) // 45)


def _paste_into_yuv(
    luma: np.ndarray, chroma: np.ndarray, canvas: Image.Image, left: int, top: int
) -> None:
    """Copy the non-transparent pixels of an RGBA `canvas`, which may extend past the frame."""
    height, width = luma.shape
    pixels = np.asarray(canvas)[max(-top, 0) : height - top, max(-left, 0) : width - left]
    rows, columns = np.divmod(np.flatnonzero(pixels[..., 3] > 0), pixels.shape[1])
    colors = Image.fromarray(pixels[rows, columns][None]).convert("YCbCr")
    ycbcr = np.asarray(colors).reshape(-1, 3)
    rows += max(top, 0)
    columns += max(left, 0)
    luma[rows, columns] = _BLACK_LUMA + ycbcr[:, 0] * ((_WHITE_LUMA - _BLACK_LUMA) / 255)
    # Four pixels have one chroma sample. The brightest is written last, and determines it.
    order = np.argsort(ycbcr[:, 0], kind="stable")
    chroma[:, rows[order] // 2, columns[order] // 2] = ycbcr[order, 1:].T


@lru_cache(256)
def _render_label(text: str, font_size: int) -> Image.Image:
    font = ImageFont.load_default(font_size)
    padding = font_size // 4
    label = Image.new("L", (round(font.getlength(text)) + 2 * padding, font_size + padding))
    ImageDraw.Draw(label).text((padding, 0), text, 255, font)
    return label
