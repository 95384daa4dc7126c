"""The image formats that are read and written, keyed by Pillow's format names."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from facedetect.errors import FacedetectError

MAX_PIXELS = 210_000_000  # the largest phone sensors have 16384 x 12288, or 201 million


class ImageFormat(NamedTuple):
    """How to recognize a file format, and what it can store."""

    suffixes: str  # separated by spaces; the first is the usual one
    signature: bytes  # a regular expression for the start of a file
    modes: str  # the Pillow modes that can be written, separated by spaces
    supports_icc_profile: bool = False
    supports_frames: bool = False  # pages or an animation
    is_lossy: bool = False
    save_options: Mapping[str, Any] = frozendict()


_GRAY_AND_RGB_MODES = "L LA RGB RGBA"
# An allowlist: Pillow's other formats include PostScript, which it passes to an interpreter.
IMAGE_FORMATS = {
    # An MPO is a JPEG followed by previews, a depth map or a gain map, which are not read.
    "JPEG": ImageFormat(
        ".jpg .jpeg .jpe .jfif .mpo",
        rb"\xff\xd8\xff",
        "L RGB CMYK",
        supports_icc_profile=True,
        is_lossy=True,
        save_options={"quality": 95},
    ),
    "PNG": ImageFormat(
        ".png .apng",
        rb"\x89PNG",
        _GRAY_AND_RGB_MODES,
        supports_icc_profile=True,
        supports_frames=True,
        save_options={"compress_level": 3},
    ),
    "PPM": ImageFormat(".ppm .pgm .pbm .pnm", rb"P[56]\s+[#\d]", "L RGB"),
    "BMP": ImageFormat(".bmp", rb"BM....\0\0\0\0", "L RGB"),
    "GIF": ImageFormat(".gif", rb"GIF8[79]a", "L RGB RGBA", supports_frames=True),
    "TIFF": ImageFormat(
        ".tif .tiff",
        rb"II[*+]\0|MM\0[*+]",
        f"{_GRAY_AND_RGB_MODES} CMYK",
        supports_icc_profile=True,
        supports_frames=True,
        save_options={"compression": "tiff_lzw"},
    ),
    "WEBP": ImageFormat(
        ".webp",
        rb"RIFF....WEBP",
        "RGB RGBA",
        supports_icc_profile=True,
        supports_frames=True,
        is_lossy=True,
        save_options={"quality": 92},
    ),
    "AVIF": ImageFormat(
        ".avif",
        rb"....ftypavi[fs]",
        "RGB RGBA",
        supports_icc_profile=True,
        supports_frames=True,
        is_lossy=True,
        save_options={"quality": 85, "speed": 8},
    ),
    "HEIF": ImageFormat(
        ".heic .heif .hif",
        rb"....ftyp(hei[cx]|mif1)",
        "RGB RGBA",
        supports_icc_profile=True,
        supports_frames=True,
        is_lossy=True,
        # At its default preset, x265 takes several seconds to encode one photograph.
        save_options={"quality": 65, "enc_params": {"preset": "ultrafast"}},
    ),
    "JPEG2000": ImageFormat(".jp2", rb"\0\0\0\x0cjP  \r\n", _GRAY_AND_RGB_MODES),
    "TGA": ImageFormat(".tga", rb"(?!)", _GRAY_AND_RGB_MODES),  # has no signature
}
_FORMAT_BY_SUFFIX = {
    suffix: name
    for name, image_format in IMAGE_FORMATS.items()
    for suffix in image_format.suffixes.split()
}


def has_image_suffix(path: str) -> bool:
    """Return whether the suffix of `path`, in any case, is that of a supported format."""
    return os.path.splitext(path)[1].lower() in _FORMAT_BY_SUFFIX


def get_format_from_suffix(path: str) -> str:
    """Return the name of the format to write to `path`, or raise FacedetectError."""
    if not has_image_suffix(path):
        raise FacedetectError(
            f"{path}: cannot write this type of file; choose from {list_suffixes()}"
        )
    return _FORMAT_BY_SUFFIX[os.path.splitext(path)[1].lower()]


def list_suffixes(*, multi_frame_only: bool = False) -> str:
    """Return the usual suffix of each format, separated by spaces, for an error message."""
    return " ".join(
        image_format.suffixes.split()[0]
        for image_format in IMAGE_FORMATS.values()
        if image_format.supports_frames or not multi_frame_only
    )
