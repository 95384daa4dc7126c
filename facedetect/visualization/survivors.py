"""Drawing the windows that survive each stage of a model in one image."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from facedetect.detection.detector import SearchConfig
from facedetect.detection.pipeline import get_pipeline
from facedetect.geometry import compute_centers
from facedetect.imaging.pyramid import make_octaves
from facedetect.io.image_reader import ImagePlanes, ImageSource, composite_on_white, read_picture
from facedetect.model.types import Regression
from facedetect.visualization.contact_sheet import make_contact_sheet
from facedetect.visualization.drawing import draw_faces

_IMAGE_SIZE = 480  # pixels on the longer side of the image in a frame
_MIN_FRAME_WIDTH = 360  # pixels; fits the longest caption
_FONT_SIZE = 22  # pixels
_BACKGROUND_BRIGHTNESS = 0.6
_WINDOW_COLOR = (255, 200, 0)
_MAX_OUTLINE_COUNT = 400  # more would hide the image, so each window is then a dot at its center
_DOT_SIZE = 2  # pixels per side
_DOT_ALPHA = 150
_SHEET_FRAME_COUNT = 12
_SHEET_COLUMN_COUNT = 4
_FRAME_MILLISECONDS = 400
_LAST_FRAME_MILLISECONDS = 3000


class Survivors(NamedTuple):
    """The windows that remain at one point of the search."""

    title: str
    boxes: np.ndarray  # (n, 4) x, y, w, h in pixels of the full-resolution image


def trace_survivors(search: SearchConfig, planes: ImagePlanes) -> Iterator[Survivors]:
    """Yield every window, and then the windows that remain after each stage and regression."""
    octaves = make_octaves(planes.pixels, planes.chroma)
    # The decoder may have reduced the image. This maps (x, y, w, h) back to the original pixels.
    box_scale = np.tile(np.divide((planes.width, planes.height), octaves.size), 2)
    min_size, max_size = search.get_size_range(planes.width, planes.height)
    results = get_pipeline(search.model).trace_search(
        octaves,
        min_size / box_scale.max(),
        max_size / box_scale.max(),
        search.threads,
        search.any_angle,
        search.use_half_steps,
    )
    stage_number = 0  # counts the stages of all steps
    for step, stage_count, detections in results:
        if isinstance(step, Regression):
            title = "aligned"
        elif stage_count == 0:
            title = "at the start"
        else:
            stage_number += 1
            title = f"stage {stage_number}"
        yield Survivors(title, detections["box"] * box_scale)


def draw_survivor_frames(search: SearchConfig, source: ImageSource) -> list[Image.Image]:
    """Return a captioned RGB frame for each result of `trace_survivors`, and one of the faces."""
    image = composite_on_white(read_picture(source)).convert("RGB")
    planes = search.read_planes(source)
    scale = _IMAGE_SIZE / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    gray_image = image.convert("L").resize(size)
    background = gray_image.point(lambda level: level * _BACKGROUND_BRIGHTNESS).convert("RGB")
    frames = [
        _add_caption(_draw_windows(background, boxes * scale), title, len(boxes), "window")
        for title, boxes in trace_survivors(search, planes)
    ]
    faces = search.find_faces(planes)
    annotated_image = draw_faces(image, faces, landmarks=True).resize(size)
    return [*frames, _add_caption(annotated_image, "merged", len(faces), "detection")]


def make_survivor_sheet(frames: Sequence[Image.Image]) -> Image.Image:
    """Return a contact sheet of up to twelve of `frames`, including the first and the last."""
    count = min(len(frames), _SHEET_FRAME_COUNT)
    # Quadratic spacing samples the first stages more densely, since they reject most windows.
    indices = np.arange(count) + np.linspace(0, 1, count) ** 2 * (len(frames) - count)
    selected_frames = [frames[index] for index in indices.round().astype(int)]
    return make_contact_sheet(selected_frames, column_count=_SHEET_COLUMN_COUNT, gap=8)


def encode_survivor_animation(frames: Sequence[Image.Image]) -> bytes:
    """Return a looping GIF file of `frames` that pauses on the last."""
    durations = [_FRAME_MILLISECONDS] * (len(frames) - 1) + [_LAST_FRAME_MILLISECONDS]
    buffer = io.BytesIO()
    frames[0].save(
        buffer, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0
    )
    return buffer.getvalue()


def _draw_windows(background: Image.Image, boxes: np.ndarray) -> Image.Image:
    """Return a copy of `background` with an outline or a dot for each box."""
    image = background.copy()
    draw = ImageDraw.Draw(image)
    if len(boxes) <= _MAX_OUTLINE_COUNT:
        for x, y, width, height in boxes.tolist():
            draw.rectangle((x, y, x + width, y + height), outline=_WINDOW_COLOR)
        return image
    last_cell = (np.array(image.size) - 1) // _DOT_SIZE
    columns, rows = (compute_centers(boxes) // _DOT_SIZE).astype(int).clip(0, last_cell).T
    cells = np.zeros(last_cell[::-1] + 1, np.uint8)
    cells[rows, columns] = _DOT_ALPHA
    mask = cells.repeat(_DOT_SIZE, axis=0).repeat(_DOT_SIZE, axis=1)
    draw.bitmap((0, 0), Image.fromarray(mask), _WINDOW_COLOR)
    return image


def _add_caption(image: Image.Image, title: str, count: int, noun: str) -> Image.Image:
    """Return `image` below a caption such as "stage 3: 120 windows"."""
    caption = f"{title}: {count:,} {noun if count == 1 else f'{noun}s'}"
    caption_height = 2 * _FONT_SIZE
    frame_size = max(image.width, _MIN_FRAME_WIDTH), caption_height + image.height
    frame = Image.new("RGB", frame_size, "white")
    frame.paste(image, (0, caption_height))
    font = ImageFont.load_default(_FONT_SIZE)
    ImageDraw.Draw(frame).text((2, _FONT_SIZE / 2), caption, "black", font)
    return frame
