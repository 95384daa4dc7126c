"""Transformations of a labeled image for the benchmarks: cropped, relit, squeezed or printed.

They are independent of training's augmentation, so that a model cannot pass by learning its
artifacts. Each `iterate_*` function takes an image's labels and its gray or RGB uint8 pixels.
"""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from facedetect.datasets import Photo

MIN_FACE_SIZE = 24  # pixels; a smaller face is neither a miss nor a false positive
DARK_GAIN = 0.15
SHADOW_GAIN = 0.12
TRUNCATED_FRACTION = 0.3  # of the face's width or height
# The number of dots in one column of the screen, over the face's height, by view name.
HALFTONE_DOT_RANGES = {"halftone": (15, 30), "coarse halftone": (10, 15)}
EDGES = ("left", "top", "right", "bottom")

_CONTEXT_MARGIN = 0.75  # around a cropped face, as a fraction of its width or height
_PENUMBRA_WIDTH = 0.1  # of the face's width
_HALFTONE_FACE_HEIGHT = 192  # pixels; the finest screen then repeats every 6.4 pixels
# A close-up extends beyond the eyes and the mouth by these fractions of the distance between them.
_BROW_MARGIN = 0.35
_LIP_MARGIN = 0.25


class View(NamedTuple):
    """A transformed image with its labels. `name` identifies the transformation."""

    name: str
    annotation: Photo
    pixels: np.ndarray


def iterate_whole(annotation: Photo, pixels: np.ndarray) -> Iterator[View]:
    """Yield the unaltered image, with each face's mean pixel value as the attribute "level"."""
    view = _crop_view("whole", annotation, pixels, np.array([0, 0, *pixels.shape[1::-1]]))
    faces = [pixels[y : y + h, x : x + w] for x, y, w, h in view.annotation.boxes.astype(int)]
    levels = np.array([face.sum() / max(face.size, 1) for face in faces])
    attributes = annotation.attributes | {"level": levels}
    yield view._replace(annotation=replace(view.annotation, attributes=attributes))


def iterate_darkened(annotation: Photo, pixels: np.ndarray) -> Iterator[View]:
    """Yield the image with its values multiplied by DARK_GAIN."""
    lookup_table = (np.arange(256) * DARK_GAIN).round().astype(np.uint8)
    yield View("dark", annotation, lookup_table[pixels])


def iterate_truncated(annotation: Photo, pixels: np.ndarray) -> Iterator[View]:
    """Yield four crops of each clear face, each truncating it at one of EDGES."""
    for index in np.flatnonzero(get_clear_mask(annotation)):
        face = annotation.select(np.array([index]))
        for edge_index, edge in enumerate(EDGES):
            margins = np.full(4, _CONTEXT_MARGIN)
            margins[edge_index] = -TRUNCATED_FRACTION
            yield _crop_view(edge, face, pixels, _get_corners(face.boxes[0], margins))


def iterate_degraded(annotation: Photo, pixels: np.ndarray) -> Iterator[View]:
    """Yield a crop around each clear face: unaltered, side-lit, squeezed, and as halftones."""
    for index in np.flatnonzero(get_clear_mask(annotation)):
        face = annotation.select(np.array([index]))
        crop = _crop_view("unaltered", face, pixels, _get_corners(face.boxes[0], _CONTEXT_MARGIN))
        # Seeded by the face, so that every subset and every run sees the same pixels.
        rng = np.random.default_rng([zlib.crc32(annotation.path.stem.encode()), int(index)])
        yield crop
        yield apply_side_light(crop, shade_left=rng.random() < 0.5)
        yield _resize_view(crop, 0.5, 1)._replace(name="squeezed")
        for name, dot_range in HALFTONE_DOT_RANGES.items():
            yield apply_halftone(crop, rng.uniform(*dot_range))._replace(name=name)


def iterate_tight_crop(annotation: Photo, pixels: np.ndarray) -> Iterator[View]:
    """Yield a portrait cropped to its face's box."""
    yield _crop_view("tight", annotation, pixels, _get_corners(annotation.boxes[0]))


def iterate_close_up(annotation: Photo, pixels: np.ndarray) -> Iterator[View]:
    """Yield a square crop of a portrait, from the brow to the lower lip."""
    landmarks = annotation.attributes["landmarks"][0]
    eye_ys, mouth_ys = landmarks[:2, 1], landmarks[3:, 1]
    distance = mouth_ys.mean() - eye_ys.mean()  # negative for the few upside-down faces
    limits = np.concatenate([eye_ys - _BROW_MARGIN * distance, mouth_ys + _LIP_MARGIN * distance])
    top, bottom = limits.min(), limits.max()
    center_x = (landmarks[:, 0].min() + landmarks[:, 0].max()) / 2
    half_side = (bottom - top) / 2
    corners = np.array([center_x - half_side, top, center_x + half_side, bottom])
    yield _crop_view("close-up", annotation, pixels, corners)


def apply_side_light(view: View, *, shade_left: bool) -> View:
    """Return `view` multiplied by SHADOW_GAIN on one side of its face's vertical center line."""
    x, _, width, _ = view.annotation.boxes[0]
    offsets = (np.arange(view.pixels.shape[1]) + 0.5 - x) / width - 0.5
    penumbra = [-_PENUMBRA_WIDTH / 2, _PENUMBRA_WIDTH / 2]
    gains = np.interp(offsets if shade_left else -offsets, penumbra, [SHADOW_GAIN, 1])
    if view.pixels.ndim == 3:
        gains = gains[:, None]
    return View("side light", view.annotation, (view.pixels * gains).round().astype(np.uint8))


def apply_halftone(view: View, dot_count: float) -> View:
    """Return `view` in black and white, on a 45° screen of `dot_count` dots down its face."""
    scale = _HALFTONE_FACE_HEIGHT / view.annotation.boxes[0, 3]
    view = _resize_view(view, scale, scale)
    gray = np.array(Image.fromarray(view.pixels).convert("L"))
    y, x = np.ogrid[: gray.shape[0], : gray.shape[1]]
    frequency = 2 * np.pi * dot_count / _HALFTONE_FACE_HEIGHT  # radians per pixel
    thresholds = 127.5 * (1 + np.cos(frequency * x) * np.cos(frequency * y))
    return View("halftone", view.annotation, np.where(gray > thresholds, 255, 0).astype(np.uint8))


def get_clear_mask(annotation: Photo) -> np.ndarray:
    """Return a mask of WIDER's faces from 32 px without heavy blur, occlusion or atypical pose."""
    attributes = annotation.attributes
    return (
        ~annotation.ignored
        & (annotation.boxes[:, 3] >= 32)
        & (attributes["blur"] < 2)
        & (attributes["occlusion"] == 0)
        & (attributes["pose"] == 0)
    )


def ignore_small_faces(annotation: Photo) -> Photo:
    """Return a copy in which the faces below MIN_FACE_SIZE are ignored."""
    is_small = annotation.boxes[:, 3] < MIN_FACE_SIZE
    return replace(annotation, ignored=annotation.ignored | is_small)


def _get_corners(box: np.ndarray, margins: np.ndarray | float = 0) -> np.ndarray:
    """Return left, top, right and bottom, moved outward by `margins` times the box's size."""
    x, y, w, h = box
    return np.array([x, y, x + w, y + h]) + margins * np.array([-w, -h, w, h])


def _crop_view(name: str, annotation: Photo, pixels: np.ndarray, corners: np.ndarray) -> View:
    """Return the region between left, top, right and bottom, with the boxes clipped to it."""
    low, high = corners.round().astype(int).reshape(2, 2).clip(0, pixels.shape[1::-1])
    starts = annotation.boxes[:, :2].clip(low, high)
    ends = (annotation.boxes[:, :2] + annotation.boxes[:, 2:]).clip(low, high)
    cropped = replace(
        annotation,
        boxes=np.hstack([starts - low, ends - starts]),
        attributes=annotation.attributes | {"landmarks": annotation.attributes["landmarks"] - low},
    )
    return View(name, cropped, pixels[low[1] : high[1], low[0] : high[0]])


def _resize_view(view: View, scale_x: float, scale_y: float) -> View:
    image = Image.fromarray(view.pixels)
    size = max(round(image.width * scale_x), 1), max(round(image.height * scale_y), 1)
    scales = np.divide(size, image.size)
    attributes = view.annotation.attributes
    resized = replace(
        view.annotation,
        boxes=view.annotation.boxes * np.tile(scales, 2),
        attributes=attributes | {"landmarks": attributes["landmarks"] * scales},
    )
    return View(view.name, resized, np.array(image.resize(size, Image.Resampling.BICUBIC)))
