"""Images with more than 8 bits per sample, which are searched and edited at 8 bits.

Cameras store 10, 12 or 14 bits in 16-bit files, so samples are scaled by the range that they use.
`info[WHITE_LEVEL_KEY]` records the 16-bit value that became 255, so that saving can undo that.
"""

import io
import re
import sys
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile
lazy import imagecodecs
lazy import tifffile

from facedetect.imaging.arrays import (
    compute_outlier_threshold,
    convert_to_uint8,
    estimate_sample_range,
    get_color_samples,
    has_alpha,
)
from facedetect.io.png_chunks import copy_ancillary_chunks

WHITE_LEVEL_KEY = "white_level"

_MAX_16_BIT = 2**16 - 1
_MAX_14_BIT = 2**14 - 1
_RAW_MODE_16_BIT_COLOR = re.compile(r"RGB[AX]?;16[BLN]")
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def make_8_bit_image(
    samples: np.ndarray, *, is_16_bit: bool, is_inverted: bool = False
) -> Image.Image:
    """Scale samples to an image of mode L, LA, RGB or RGBA.

    Args:
        samples: Shape (height, width) or (height, width, 2 to 4), of any numeric dtype.
        is_16_bit: Whether the file declares unsigned 16-bit samples.
        is_inverted: Whether 0 is white.
    """
    if is_16_bit and not is_inverted:
        color_range = estimate_sample_range(get_color_samples(samples))
        image = Image.fromarray(convert_to_uint8(samples, color_range))
        if color_range[1] < _MAX_16_BIT:
            image.info[WHITE_LEVEL_KEY] = color_range[1]
        return image
    pixels = convert_to_uint8(samples)
    if is_inverted:
        np.atleast_3d(pixels)[..., 0] ^= 255
    return Image.fromarray(pixels)


def decode_16_bit_color(image: ImageFile.ImageFile, file: IO[bytes]) -> Image.Image:
    """Decode a 16-bit color PNG or TIFF that uses 14 bits or fewer; return any other unchanged.

    Pillow keeps only the high byte of each sample, which leaves such an image nearly black.
    """
    tiles = image.tile
    if image.format not in ("PNG", "TIFF") or not tiles:
        return image
    if not _RAW_MODE_16_BIT_COLOR.search(str(tiles[0].args)):
        return image
    high_bytes = np.asarray(image)
    color = high_bytes[..., :3]
    # The added 1 represents the values below 256, whose high byte is 0.
    if _MAX_14_BIT >> 8 < color.max() <= compute_outlier_threshold(color | 1):
        return image  # it uses more than 14 bits, and not only in hot pixels
    # Given the opposite byte order, the same decoder returns the low bytes.
    file.seek(0)
    low_image = type(image)(file)
    low_image.seek(image.tell())
    low_image.tile = [tile._replace(args=_swap_byte_order(tile.args)) for tile in tiles]
    samples = high_bytes.astype(np.uint16) << 8 | np.asarray(low_image)
    scaled = make_8_bit_image(samples, is_16_bit=True)
    scaled.format = image.format
    scaled.info |= image.info
    return scaled


def restore_brightness(image: Image.Image) -> Image.Image:
    """Undo the scaling of a 16-bit image that uses 14 bits; return any other image unchanged.

    Such an image may be just dark. One that uses 12 bits or fewer would have at most 16 levels
    left, so it stays scaled until `encode_16_bit` saves it.
    """
    if image.info.get(WHITE_LEVEL_KEY) != _MAX_14_BIT:
        return image
    color_table = [round(level * _MAX_14_BIT / _MAX_16_BIT) for level in range(256)]
    tables = [range(256) if band == "A" else color_table for band in image.getbands()]
    restored = image.point([level for table in tables for level in table])
    del restored.info[WHITE_LEVEL_KEY]
    return restored


def encode_16_bit(
    image: Image.Image, white_level: int, format_name: str, save_options: dict[str, Any]
) -> bytes:
    """Return a 16-bit PNG or TIFF file in which the image's level 255 has the value `white_level`.

    Args:
        image: Of mode L, LA, RGB or RGBA.
        white_level: From 1 to 65535.
        format_name: "PNG" or "TIFF".
        save_options: Pillow's options, for the color profile and resolution.
    """
    pixels = np.asarray(image)
    samples = np.rint(np.arange(256) * (white_level / 255)).astype(np.uint16)[pixels]
    if has_alpha(pixels):
        samples[..., -1] = pixels[..., -1] * np.uint16(_MAX_16_BIT // 255)
    buffer = io.BytesIO()
    if format_name == "PNG":
        image.crop((0, 0, 1, 1)).save(buffer, "PNG", **save_options)
        encoded = imagecodecs.png_encode(samples, level=save_options["compress_level"])
        return copy_ancillary_chunks(buffer.getvalue(), bytes(encoded))
    dpi = save_options.get("dpi")
    tifffile.imwrite(
        buffer,
        samples,
        photometric="rgb" if image.mode.startswith("RGB") else "minisblack",
        extrasamples=["unassalpha"] if has_alpha(pixels) else None,
        compression="lzw",
        iccprofile=save_options["icc_profile"],
        resolution=(float(dpi[0]), float(dpi[1])) if dpi else None,
        metadata=None,
        software=False,
    )
    return buffer.getvalue()


def _swap_byte_order(decoder_args: tuple | str | None) -> tuple | str:
    """Return a tile's decoder arguments with the opposite byte order in their raw mode."""
    if isinstance(decoder_args, tuple):
        return (_swap_byte_order(decoder_args[0]), *decoder_args[1:])
    assert decoder_args
    return decoder_args[:-1] + _OPPOSITE_BYTE_ORDER[decoder_args[-1]]
