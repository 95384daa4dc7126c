"""Redaction of faces by blur, mosaic or a solid fill."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from facedetect.anonymization.palette_editing import add_black_to_palette, map_to_palette
from facedetect.errors import FacedetectError
from facedetect.geometry import Face, compute_axis_aligned_box
from facedetect.imaging.arrays import (
    estimate_sample_range,
    get_color_samples,
    has_alpha,
    make_array_error,
    view_channels_last,
)
from facedetect.io.orientation import map_to_stored_image
from facedetect.visualization.editing import check_face_box, load_and_get_orientation

# On each side, as a fraction of the face's longer side: for hair, ears, chin and inexact boxes.
DEFAULT_REDACTION_MARGIN = 0.35

# Only the mean colors of this many cells per side remain of a face and its margin. Unlike a
# Gaussian blur, that cannot be inverted.
_CELLS_PER_SIDE = {"blur": 4, "mosaic": 5}
STYLES = (*_CELLS_PER_SIDE, "solid")
SHAPES = ("oval", "box")
_FEATHER_WIDTH = 0.12  # as a fraction of the oval's radius; outside it, so the inside is opaque
_MAX_MASK_SIZE = 256  # pixels per side; a larger mask is upscaled from this size
# Modes that Pillow cannot resample or fill with black, and the modes in which they are edited.
_WORKING_MODES = {"1": "L", "HSV": "RGB", "La": "LA", "RGBa": "RGBA", "P": "RGBA", "PA": "RGBA"}

type _Bounds = tuple[int, int, int, int]  # left, top, right, bottom


@dataclass(frozen=True)
class RedactionStyle:
    """How faces are redacted. The fields are the keyword arguments of `hide_faces`."""

    style: str = "blur"
    shape: str = "oval"
    margin: float = DEFAULT_REDACTION_MARGIN

    def __post_init__(self) -> None:
        for name, value, choices in ("style", self.style, STYLES), ("shape", self.shape, SHAPES):
            if value not in choices:
                raise FacedetectError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
        if not 0 <= self.margin < math.inf:
            raise FacedetectError(f"margin must be finite and at least 0, got {self.margin}")

    def apply(self, image: Image.Image | np.ndarray, faces: Iterable[Face], black: int = 0) -> None:
        """Redact faces in place, each in time proportional to its area.

        Args:
            image: A Pillow image of any mode, or an array of shape (height, width) or
                (height, width, 2 to 4). EXIF orientation is not applied.
            faces: In the coordinates of `image`.
            black: The level that the solid style writes to an 8-bit image.
        """
        if isinstance(image, Image.Image) and image.mode[0] not in "IF":
            self._redact_pillow_image(image, faces, black)
        elif isinstance(image, np.ndarray) and image.dtype == np.uint8:
            self._redact_uint8_array(image, faces, black)
        else:
            self._redact_high_bit_depth(image, faces)

    def covers(self, face: Face, other: Face) -> bool:
        """Return whether redacting `face` also redacts the whole box of `other`."""
        left = other.x - (face.x + face.w / 2)
        top = other.y - (face.y + face.h / 2)
        right, bottom = left + other.w, top + other.h
        if self.shape == "box":
            half_width, half_height = self.compute_half_extents(face)
            return max(-left, right) <= half_width and max(-top, bottom) <= half_height
        radii = self._compute_radii(face)
        return all(
            _compute_squared_distance(x, y, radii, face.angle) <= 1 + 2e-9
            for x in (left, right)
            for y in (top, bottom)
        )

    def compute_half_extents(self, face: Face) -> tuple[float, float]:
        """Return how far the redaction extends from the face's center in x and y, in pixels."""
        if self.shape == "box":
            padding = self.margin * max(face.w, face.h)
            return face.w / 2 + padding, face.h / 2 + padding
        radii = [radius * (1 + _FEATHER_WIDTH) for radius in self._compute_radii(face)]
        return compute_axis_aligned_box([0, 0, *radii], face.angle)[2:]

    def _compute_radii(self, face: Face) -> tuple[float, float]:
        """Return the oval's radii across and along the head. It always contains the whole box."""
        # The box's extent along the head's own axes.
        _, _, w, h = compute_axis_aligned_box([0, 0, face.w, face.h], face.angle)
        padding = self.margin * max(w, h)
        radii = w / 2 + padding, h / 2 + padding
        corner_distances = (
            math.sqrt(_compute_squared_distance(x, face.h / 2, radii, face.angle))
            for x in (face.w / 2, -face.w / 2)
        )
        scale = max(1, *corner_distances)
        return radii[0] * scale, radii[1] * scale

    def _iterate_regions(
        self, faces: Iterable[Face], width: int, height: int
    ) -> Iterator[tuple[_Bounds, Image.Image | None]]:
        """Yield the bounds, clipped to the image, and the mask of each face; None for a box."""
        for face in faces:
            half_width, half_height = self.compute_half_extents(face)
            center_x, center_y = face.x + face.w / 2, face.y + face.h / 2
            left = max(0, math.floor(center_x - half_width))
            top = max(0, math.floor(center_y - half_height))
            right = min(width, math.ceil(center_x + half_width))
            bottom = min(height, math.ceil(center_y + half_height))
            if left >= right or top >= bottom:
                continue
            mask = None
            if self.shape == "oval":
                origin = left - center_x, top - center_y
                mask = self._make_oval_mask(face, origin, (right - left, bottom - top))
            yield (left, top, right, bottom), mask

    def _make_oval_mask(
        self, face: Face, origin: tuple[float, float], size: tuple[int, int]
    ) -> Image.Image:
        """Return the opacity in a region whose top left is `origin`, from the face's center."""
        x = _sample_axis(origin[0], size[0])
        y = _sample_axis(origin[1], size[1])[:, None]
        # np.hypot would be ten times as slow.
        distance = np.sqrt(_compute_squared_distance(x, y, self._compute_radii(face), face.angle))
        fade = np.clip((distance - 1) / _FEATHER_WIDTH, 0, 1)
        opacity = np.rint(255 * (1 - fade**2 * (3 - 2 * fade))).astype(np.uint8)  # smoothstep
        return Image.fromarray(opacity).resize(size, Image.Resampling.BILINEAR)

    def _make_fill(self, region: Image.Image, black: int = 0) -> Image.Image:
        """Return the pixels that replace `region`, in the same size and mode."""
        if self.style == "solid":
            return Image.new("RGB", region.size, (black,) * 3).convert(region.mode)
        cells = region.resize((_CELLS_PER_SIDE[self.style],) * 2, Image.Resampling.BOX)
        resampling = Image.Resampling.BICUBIC if self.style == "blur" else Image.Resampling.NEAREST
        return cells.resize(region.size, resampling)

    def _redact_pillow_image(self, image: Image.Image, faces: Iterable[Face], black: int) -> None:
        has_palette = image.mode in ("P", "PA")
        for index, (bounds, mask) in enumerate(self._iterate_regions(faces, *image.size)):
            if has_palette and self.style == "solid" and index == 0:
                add_black_to_palette(image)
            region = image.crop(bounds)
            if image.mode not in _WORKING_MODES:
                image.paste(self._make_fill(region, black), bounds, mask)
                continue
            region = region.convert(_WORKING_MODES[image.mode])
            region.paste(self._make_fill(region, black), mask=mask)
            region = map_to_palette(region, image) if has_palette else region.convert(image.mode)
            # A binary mask, since values in these modes cannot be blended.
            image.paste(region, bounds, mask.point([0] + [255] * 255) if mask else None)

    def _redact_uint8_array(self, array: np.ndarray, faces: Iterable[Face], black: int) -> None:
        height, width = array.shape[:2]
        for (left, top, right, bottom), mask in self._iterate_regions(faces, width, height):
            region = Image.fromarray(array[top:bottom, left:right]).copy()
            region.paste(self._make_fill(region, black), mask=mask)
            array[top:bottom, left:right] = region

    def _redact_high_bit_depth(
        self, image: Image.Image | np.ndarray, faces: Iterable[Face]
    ) -> None:
        """Redact an array of any dtype, or a Pillow image of mode I, I;16 or F."""
        width, height = image.size if isinstance(image, Image.Image) else image.shape[1::-1]
        solid_color = _find_opaque_black(np.asarray(image)) if self.style == "solid" else None
        for bounds, mask in self._iterate_regions(faces, width, height):
            left, top, right, bottom = bounds
            if isinstance(image, np.ndarray):
                self._redact_samples(image[top:bottom, left:right], mask, solid_color)
                continue
            region = image.crop(bounds)
            samples = np.array(region)
            self._redact_samples(samples, mask, solid_color)
            region.frombytes(samples.tobytes())
            image.paste(region, bounds)

    def _redact_samples(
        self, region: np.ndarray, mask: Image.Image | None, solid_color: list[float] | None
    ) -> None:
        """Redact a whole region in place, one channel at a time, in floating point."""
        opacity = np.asarray(mask) / 255 if mask else np.float64(1)
        for index, channel in enumerate(np.moveaxis(np.atleast_3d(region), 2, 0)):
            values = np.nan_to_num(channel.astype(np.float32), posinf=0, neginf=0)
            if solid_color:
                fill = np.asarray(solid_color[index])
            else:
                fill = np.asarray(self._make_fill(Image.fromarray(values)))
                fill = fill.clip(values.min(), values.max())  # bicubic resampling overshoots
            blended = fill * opacity + values * (1 - opacity)
            if channel.dtype.kind in "iu":  # float32 may have rounded past the dtype's maximum
                blended = blended.clip(max=np.nextafter(np.iinfo(channel.dtype).max, 0))
            if channel.dtype.kind != "f":
                blended = np.rint(blended)
            np.copyto(channel, blended, casting="unsafe", where=opacity > 0)


def hide_faces(
    picture: Image.Image | np.ndarray,
    faces: Iterable[Face],
    *,
    style: str = "blur",
    shape: str = "oval",
    margin: float = DEFAULT_REDACTION_MARGIN,
) -> None:
    """Redact faces in place. The image keeps its orientation, mode, shape and dtype.

    Args:
        picture: A Pillow image of any mode, or a writable array or tensor of any layout and dtype
            that `detect` accepts. The channel order may be RGB or BGR.
        faces: In upright coordinates, as `detect` returns them.
        style: "blur", "mosaic" or "solid".
        shape: "oval", which has a soft edge and follows the head's roll, or "box".
        margin: Added on each side, as a fraction of the face's longer side.

    Raises:
        FacedetectError: If `picture` cannot be modified in place, or an argument is out of range.
            Nothing has been modified then.
    """
    redaction = RedactionStyle(style, shape, margin)
    faces = list(faces)
    for face in faces:
        check_face_box(face)
    if isinstance(picture, Image.Image):
        orientation = load_and_get_orientation(picture)
        stored_faces = [map_to_stored_image(face, orientation, picture.size) for face in faces]
        redaction.apply(picture, stored_faces)
    else:
        redaction.apply(_get_writable_view(picture), faces)


def clear_transparent_pixels(image: Image.Image) -> None:
    """Zero, in place, the color of fully transparent pixels, which a file would still contain."""
    if image.mode in ("LA", "RGBA"):
        transparent_mask = image.getchannel("A").point([255] + [0] * 255)
        image.paste((0,) * len(image.mode), mask=transparent_mask)


def _get_writable_view(picture: object) -> np.ndarray:
    """Return a channels-last view through which the caller's array or tensor can be modified."""
    type_name = type(picture).__name__
    if not hasattr(picture, "__array__"):
        raise FacedetectError(
            f"picture must be a Pillow image or an array to be modified in place, got {type_name}; "
            "read_picture returns one"
        )
    array = np.asarray(picture)
    view = view_channels_last(array)
    if not np.may_share_memory(array, np.asarray(picture)):
        raise FacedetectError(
            f"picture of type {type_name} converts to a copy, so it cannot be modified in place; "
            "convert it with numpy.array first"
        )
    if not view.flags.writeable:
        raise make_array_error(array, "is read-only, so it cannot be modified in place; copy it")
    return view


def _find_opaque_black(samples: np.ndarray) -> list[float]:
    """Return each channel's value for opaque black, in the range that the samples use."""
    is_signed = samples.dtype.kind in "if"
    black = estimate_sample_range(get_color_samples(samples))[0] if is_signed else 0
    color = [black] * np.atleast_3d(samples).shape[2]
    if has_alpha(samples):
        color[-1] = estimate_sample_range(samples[..., -1])[1]
    return color


def _sample_axis(start: float, length: int) -> np.ndarray:
    """Return the centers of at most _MAX_MASK_SIZE equal cells that span `length` pixels."""
    cell_count = min(length, _MAX_MASK_SIZE)
    return float(start) + (np.arange(cell_count, dtype=np.float32) + 0.5) * (length / cell_count)


def _compute_squared_distance(x: Any, y: Any, radii: tuple[float, float], angle: float) -> Any:
    """Return the squared distance of points (floats or arrays) from the center of an oval.

    The oval is rotated counterclockwise by `angle` degrees, and the distance is 1 on its outline.
    """
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    across = x * (cos / radii[0]) - y * (sin / radii[0])
    along = x * (sin / radii[1]) + y * (cos / radii[1])
    return across * across + along * along
