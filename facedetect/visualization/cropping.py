"""Cropping and alignment of faces, and selection of the face to center a thumbnail on."""

import cmath
import math
from collections.abc import Sequence
from typing import TypedDict, Unpack, overload

import numpy as np
from PIL import Image

from facedetect.errors import FacedetectError
from facedetect.geometry import Face, compute_axis_aligned_box
from facedetect.io.image_reader import EDITABLE_MODES, ImageSource, PillowSource
from facedetect.visualization.editing import (
    check_face_box,
    convert_to_source_type,
    read_upright_image,
)

DEFAULT_CROP_MARGIN = 0.25
_MIN_MARGIN = -0.5  # exclusive: this margin would leave no pixels
_RIGHT_ANGLE_TOLERANCE = 10  # degrees; a smaller residual rotation is not worth resampling for
_RESAMPLABLE_MODES = (*EDITABLE_MODES, "I", "I;16", "F")

# In this module a point is the complex number x + iy, so that one product rotates and scales.
# InsightFace's `arcface_dst`: the landmarks in a 112-pixel square, relative to its center at 55.5.
_TEMPLATE = np.array(
    [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j]
    + [41.5493 + 92.3655j, 70.7299 + 92.2041j]
) - (55.5 + 55.5j)
_TEMPLATE_SIDE = 112
_TEMPLATE_MIN_WIDTH = 96

type _Size = tuple[int, int]


class _CropOptions(TypedDict, total=False):
    margin: float | None
    size: int | _Size | None
    upright: bool
    align: bool


@overload
def crop_face(
    picture: PillowSource, face: Face, **options: Unpack[_CropOptions]
) -> Image.Image: ...
@overload
def crop_face(picture: np.ndarray, face: Face, **options: Unpack[_CropOptions]) -> np.ndarray: ...
def crop_face(
    picture: ImageSource,
    face: Face,
    *,
    margin: float | None = None,
    size: int | _Size | None = None,
    upright: bool = False,
    align: bool = False,
) -> Image.Image | np.ndarray:
    """Return the region around a face, clipped to the upright image.

    Args:
        picture: Anything that `detect` accepts. It is not modified.
        face: In upright coordinates, as `detect` returns it.
        margin: Added on each side, as a fraction of the face's width and height. The default is
            0.25, or 0 with `align`.
        size: The output's side, or its width and height, in pixels. The region is widened to that
            aspect ratio, moved inside the image and resized, so that it is neither stretched nor
            padded. A region that is aligned, or rotated by other than a right angle, is padded.
        upright: Whether to undo the face's `angle`.
        align: Whether to fit the face's landmarks to ArcFace's template.

    Returns:
        For an array, a channels-last uint8 array; otherwise a Pillow image.

    Raises:
        FacedetectError: If the image cannot be read, an argument is out of range, or `align` is
            set for a face without landmarks.
    """
    check_face_box(face)
    if margin is None:
        margin = 0 if align else DEFAULT_CROP_MARGIN
    if not _MIN_MARGIN < margin < math.inf:
        raise FacedetectError(f"margin must be finite and above {_MIN_MARGIN}, got {margin}")
    output_size = None if size is None else _normalize_size(size)
    image = read_upright_image(picture, _RESAMPLABLE_MODES)
    if align:
        crop = _crop_aligned(image, face, margin, output_size)
    elif upright:
        crop = _crop_upright(image, face, margin, output_size)
    else:
        crop = _crop_box(image, face, margin, output_size)
    return convert_to_source_type(crop, picture)


def select_best_face(faces: Sequence[Face], width: int, height: int) -> Face:
    """Return the likely subject of an image: a confident, large face near its center."""

    def compute_priority(face: Face) -> float:
        offset_x = (face.x + face.w / 2) / width - 0.5
        offset_y = (face.y + face.h / 2) / height - 0.5
        return face.score**2 * face.h * (1 - math.hypot(offset_x, offset_y))

    return max(faces, key=compute_priority)


def _normalize_size(size: int | _Size) -> _Size:
    sides = np.asarray(size)
    if sides.shape not in ((), (2,)) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise FacedetectError(f"size must be a positive integer or a pair of them, got {size!r}")
    width, height = np.broadcast_to(sides, 2).tolist()
    return width, height


def _crop_box(image: Image.Image, face: Face, margin: float, size: _Size | None) -> Image.Image:
    w, h = face.w * (1 + 2 * margin), face.h * (1 + 2 * margin)
    if size:
        scale = max(w / size[0], h / size[1])
        scale = min(scale, image.width / size[0], image.height / size[1])
        w, h = size[0] * scale, size[1] * scale
    x, y = face.x + (face.w - w) / 2, face.y + (face.h - h) / 2
    if size:
        x = min(max(x, 0), image.width - w)
        y = min(max(y, 0), image.height - h)
    left, top = max(round(x), 0), max(round(y), 0)
    right, bottom = min(round(x + w), image.width), min(round(y + h), image.height)
    crop = image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    return crop.resize(size, Image.Resampling.LANCZOS) if size else crop


def _crop_upright(image: Image.Image, face: Face, margin: float, size: _Size | None) -> Image.Image:
    quarter_turns = round(face.angle / 90)
    if abs(face.angle - 90 * quarter_turns) <= _RIGHT_ANGLE_TOLERANCE:
        crop = _crop_box(image, face, margin, size[::-1] if size and quarter_turns % 2 else size)
        return crop.rotate(-90 * quarter_turns, expand=True)
    # The box's extent along the face's own axes.
    _, _, w, h = compute_axis_aligned_box([0, 0, face.w, face.h], face.angle)
    w, h = w * (1 + 2 * margin), h * (1 + 2 * margin)
    scale = max(w / size[0], h / size[1]) if size else 1
    center = complex(face.x + face.w / 2, face.y + face.h / 2)
    step = cmath.rect(scale, -math.radians(face.angle))
    return _crop_rotated(image, center, step, size or (math.ceil(w), math.ceil(h)))


def _crop_aligned(image: Image.Image, face: Face, margin: float, size: _Size | None) -> Image.Image:
    """Fit all five landmarks by least squares. The eyes alone would magnify a profile."""
    if not face.landmarks:
        raise FacedetectError("align needs a face with landmarks, which its model does not give")
    points = np.array([complex(*point) for point in face.landmarks])
    offsets = points - points.mean()
    covariance = np.vdot(offsets, _TEMPLATE)
    if not abs(covariance) > 0:
        raise FacedetectError(f"cannot align to the landmarks {face.landmarks}")
    step = np.vdot(offsets, offsets) / covariance  # in the image, per pixel of the template
    center = points.mean() - step * _TEMPLATE.mean()
    step *= 1 + 2 * margin
    side = max(round(_TEMPLATE_SIDE * abs(step)), 1)
    size = size or (side, side)
    scale = min(size[0] / _TEMPLATE_MIN_WIDTH, size[1] / _TEMPLATE_SIDE)
    return _crop_rotated(image, center, step / scale, size)


def _crop_rotated(image: Image.Image, center: complex, step: complex, size: _Size) -> Image.Image:
    """Return the crop around `center` in which one pixel to the right is `step` in the image.

    Outside the image it is black, or transparent if the image has alpha.
    """
    radius = abs(step) * (math.hypot(*size) / 2 + 3) + 3  # includes the filters' support
    left, right = _clip_interval(center.real, radius, image.width)
    top, bottom = _clip_interval(center.imag, radius, image.height)
    region = image.crop((left, top, right, bottom))
    if region.mode == "I;16":  # Pillow's `transform` does not interpolate this mode
        region = region.convert("I")
    if abs(step) > 1:  # `transform` has no low-pass filter, so downscaling with it would alias
        reduced_size = math.ceil(region.width / abs(step)), math.ceil(region.height / abs(step))
        region = region.resize(reduced_size, Image.Resampling.LANCZOS)
    origin = center - step * complex(*size) / 2 - complex(left, top)
    columns = np.array([step, step * 1j, origin])
    x_coefficients = columns.real * region.width / (right - left)
    y_coefficients = columns.imag * region.height / (bottom - top)
    crop = region.transform(
        size,
        Image.Transform.AFFINE,
        (*x_coefficients, *y_coefficients),
        Image.Resampling.BICUBIC,
        fillcolor=None if region.mode.endswith("A") else "black",
    )
    return crop if crop.mode == image.mode else crop.convert(image.mode)


def _clip_interval(center: float, radius: float, length: int) -> tuple[int, int]:
    """Return the start and end of the interval within 0..length, at least one pixel long."""
    start = int(min(max(center - radius, 0), length - 1))
    end = int(min(max(center + radius, 1), length))
    return start, end
