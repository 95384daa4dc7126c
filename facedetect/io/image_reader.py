"""Reading of upright pixels from a file, bytes, a Pillow image or an array."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeIs

import numpy as np
from PIL import ExifTags, Image

from facedetect.errors import FacedetectError
from facedetect.imaging.arrays import is_opaque, normalize_array
from facedetect.imaging.color import split_gray_and_chroma
from facedetect.io.color_profiles import tone_map_hdr
from facedetect.io.high_bit_depth import WHITE_LEVEL_KEY, make_8_bit_image, restore_brightness
from facedetect.io.image_decoder import (
    EncodedImage,
    ImageFrame,
    iterate_file_frames,
    load_pixels,
    open_image,
)
from facedetect.io.image_formats import IMAGE_FORMATS
from facedetect.io.orientation import get_exif_orientation, transpose_upright
lazy from facedetect.io.tiff_decoder import MIN_IS_WHITE

type PillowSource = EncodedImage | Image.Image | ImageFrame
type ImageSource = PillowSource | np.ndarray

EDITABLE_MODES = ("L", "LA", "RGB", "RGBA", "CMYK")

_PILLOW_SOURCE_TYPES = str | os.PathLike | bytes | bytearray | memoryview | Image.Image | ImageFrame
_APPEARANCE_KEYS = ("icc_profile", "nclx_profile", "gamma", "chromaticity", "srgb", "dpi")
_PLAYBACK_KEYS = ("duration", "loop", "default_image")
_PRESERVED_KEYS = (*_APPEARANCE_KEYS, *_PLAYBACK_KEYS, WHITE_LEVEL_KEY)


class ImagePlanes(NamedTuple):
    """The upright planes that detection reads, possibly at a reduced resolution."""

    pixels: np.ndarray  # gray: C-contiguous, 2-D, uint8, writable
    width: int  # of the full-resolution image
    height: int
    chroma: np.ndarray | None = None  # see imaging/color.py


def is_pillow_source(source: object) -> TypeIs[PillowSource]:
    """Return whether `source` is a file in any form or a Pillow image, as opposed to an array."""
    return isinstance(source, _PILLOW_SOURCE_TYPES) or hasattr(source, "read")


def iterate_frames(source: ImageSource) -> Iterator[ImageSource]:
    """Yield each page or frame of a file. An array or a Pillow image is one frame.

    Pass each to `read_planes` or `read_picture` before requesting the next.
    """
    if is_pillow_source(source) and not isinstance(source, Image.Image | ImageFrame):
        yield from iterate_file_frames(source)
    else:
        yield source


def read_planes(
    source: ImageSource,
    *,
    reduction: Callable[[int, int], float] | None = None,
    color: bool = False,
) -> ImagePlanes:
    """Read an image for detection, upright and composited on white.

    Args:
        source: A path, a file's bytes, an open binary file, a Pillow image or an array.
        reduction: Returns the maximum downscaling factor, given the upright width and height. A
            JPEG decodes faster at 1/2, 1/4 or 1/8 of its size; other files are reduced by the same
            factors, so that the format does not change the result. An array is never reduced.
        color: Whether to read the chroma of a color file or Pillow image too.

    Raises:
        FacedetectError: If the source cannot be read.
    """
    if not is_pillow_source(source):
        pixels = _read_array(source)
        if not is_opaque(pixels):
            pixels = np.asarray(composite_on_white(Image.fromarray(pixels)))
        return make_planes(pixels, pixels.shape[1], pixels.shape[0])

    with open_image(source) as image:
        # `draft` modifies the image, so it is not used on the caller's.
        can_draft = image is not source and image.format in ("JPEG", "MPO")
        if not can_draft:
            load_pixels(image)  # Pillow applies a TIFF's orientation on loading
        orientation = get_exif_orientation(image)
        width, height = image.size[::-1] if orientation >= 5 else image.size
        max_factor = min(reduction(width, height) if reduction else 1, width, height)
        factor = next((factor for factor in (8, 4, 2) if factor <= max_factor), 1)
        mode = "RGB" if color else "L"
        if can_draft and image.draft(mode, (image.width // factor, image.height // factor)):
            factor = 1
        load_pixels(image)
        opaque = composite_on_white(_convert_to_editable_mode(image))
        if opaque.mode not in ("L", mode):
            opaque = opaque.convert(mode)
        if factor > 1:
            opaque = opaque.reduce(factor)
        return make_planes(np.asarray(transpose_upright(opaque, orientation)), width, height)


def make_planes(pixels: np.ndarray, width: int, height: int) -> ImagePlanes:
    """Split pixels into gray and chroma planes.

    Args:
        pixels: Channels-last uint8 gray or RGB. Any alpha channel is ignored.
        width: Of the full-resolution image, of which `pixels` may be a reduction.
        height: Likewise.
    """
    if pixels.shape[2:] > (2,):
        gray, chroma = split_gray_and_chroma(pixels[..., :3])
        return ImagePlanes(gray, width, height, chroma)
    gray = pixels[..., 0] if pixels.ndim == 3 else pixels
    return ImagePlanes(np.require(gray, requirements=["C", "W"]), width, height)


def read_picture(source: ImageSource) -> Image.Image:
    """Return a full-resolution upright copy for editing, in mode L, LA, RGB, RGBA or CMYK.

    The copy has a file's first frame, its `format`, and its color profile, resolution and timing.
    It has no EXIF (and so no thumbnail or GPS position), XMP, comments or depth maps. PQ and HLG
    images are tone-mapped to sRGB.

    Args:
        source: A path, a file's bytes, an open binary file, a Pillow image or an array.

    Raises:
        FacedetectError: If the source cannot be read.
    """
    if not is_pillow_source(source):
        return Image.fromarray(_read_array(source)).copy()
    with open_image(source) as image:
        load_pixels(image)
        result = transpose_upright(_convert_to_editable_mode(image), get_exif_orientation(image))
        result = tone_map_hdr(restore_brightness(result), image.format)
        if result is image:
            result = image.copy()
        result.format = "JPEG" if image.format == "MPO" else image.format
        # From the result's own `info`, since a conversion from Lab replaces the profile.
        result.info = {key: value for key, value in result.info.items() if key in _PRESERVED_KEYS}
        is_lossy = result.format in IMAGE_FORMATS and IMAGE_FORMATS[result.format].is_lossy
        result.info["lossless"] = image.info.get("lossless", not is_lossy)
        return result


def composite_on_white(image: Image.Image) -> Image.Image:
    """Return an LA or RGBA image as a viewer shows it on white, and any other image unchanged."""
    if image.mode not in ("LA", "RGBA"):
        return image
    mode = image.mode.removesuffix("A")
    white = Image.new(mode, image.size, "white")
    return Image.composite(image.convert(mode), white, image.getchannel("A"))


def _read_array(source: object) -> np.ndarray:
    if not hasattr(source, "__array__"):
        raise FacedetectError(
            f"{type(source).__name__} is not an image: "
            "pass a path, bytes, a Pillow image or an array"
        )
    return normalize_array(np.asarray(source))


def _convert_to_editable_mode(image: Image.Image) -> Image.Image:
    """Return the image in one of EDITABLE_MODES; `image` itself if it needs no conversion."""
    if image.mode[0] in "IF":  # Pillow's own conversion clips
        tags = getattr(image, "tag_v2", {})
        # Pillow also uses mode I;16 for a 12-bit TIFF, and mode I for a 16-bit PGM.
        is_16_bit = image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I")
        scaled = make_8_bit_image(
            np.asarray(image),
            is_16_bit=is_16_bit and tags.get(ExifTags.Base.BitsPerSample, (16,))[0] == 16,
            is_inverted=tags.get(ExifTags.Base.PhotometricInterpretation) == MIN_IS_WHITE,
        )
        scaled.info |= image.info
        return scaled
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return image if image.mode in (mode, "CMYK") else image.convert(mode)
