"""Image files and arrays for tests, in the layouts that users have."""

import io
import struct
import zlib

import numpy as np
import tifffile
from PIL import ExifTags, Image

from facedetect.io.image_reader import read_picture, read_planes
from tests.helpers.paths import ASTRONAUT_PATH

NOISE = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
NOISE.flags.writeable = False

# By EXIF orientation: the transpose from the upright image to the stored one.
_STORING_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}

# Each converts uint8 RGB of shape (height, width, 3) to a new array of another dtype or layout.
ARRAY_CONVERSIONS = {
    "float64 0..1": lambda pixels: pixels / 255,
    "float64 -1..1": lambda pixels: pixels / 127.5 - 1,
    "float32 0..255": lambda pixels: pixels.astype("f4"),
    "float16": lambda pixels: (pixels / 255).astype("f2"),
    "int64": lambda pixels: pixels.astype(int),
    "big-endian uint16": lambda pixels: (pixels.astype("u2") * 257).astype(">u2"),
    "12 bits in int16": lambda pixels: pixels.astype("i2") * 16,
    "Fortran order": lambda pixels: np.array(pixels, order="F"),
    "negative stride": lambda pixels: pixels[::-1].copy()[::-1],
    "channels first": lambda pixels: np.moveaxis(pixels, 2, 0).copy(),
    "batch": lambda pixels: pixels[None].copy(),
    "float batch, channels first": lambda pixels: np.moveaxis(pixels, 2, 0)[None] / 255,
    "alpha": lambda pixels: np.dstack([pixels, np.full(pixels.shape[:2], 255, "u1")]),
    "float alpha": lambda pixels: np.dstack([pixels / 255, np.ones(pixels.shape[:2])]),
    "one channel": lambda pixels: np.array(Image.fromarray(pixels).convert("L"))[..., None],
}


def load_portrait():
    """Return a 160x128 RGB image that one face nearly fills."""
    return Image.open(ASTRONAUT_PATH).crop((144, 40, 304, 168))


def encode_with_pillow(image, format_name, **options):
    buffer = io.BytesIO()
    image.save(buffer, format_name, **options)
    return buffer.getvalue()


def encode_with_orientation(upright_image, orientation, format_name, **options):
    """Return a file that shows `upright_image` once its EXIF orientation is applied."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = upright_image
    if orientation != 1:
        stored = upright_image.transpose(_STORING_TRANSPOSES[orientation])
    return encode_with_pillow(stored, format_name, exif=exif.tobytes(), **options)


def encode_tiff(samples, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()


def make_png_chunk(chunk_type, data):
    checksum = zlib.crc32(chunk_type + data)
    return struct.pack(">I4s", len(data), chunk_type) + data + checksum.to_bytes(4)


def encode_png_rows(width, height, bit_depth, color_type, rows):
    """Return a PNG with this header, whether or not the rows of bytes match it."""
    header = struct.pack(">IIBBBBB", width, height, bit_depth, color_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    chunks = (b"IHDR", header), (b"IDAT", data), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(make_png_chunk(*chunk) for chunk in chunks)


def assert_planes_match(source, expected_image, tolerance=0.6):
    """Assert that detection sees `expected_image`, within a mean error in gray levels."""
    planes = read_planes(source)
    assert (planes.width, planes.height) == expected_image.size
    assert planes.pixels.dtype == np.uint8 and planes.pixels.flags.c_contiguous
    expected = np.asarray(expected_image.convert("L"), float)
    assert np.abs(planes.pixels - expected).mean() <= tolerance


def assert_reads_as(source, expected_image, tolerance=0.6):
    """Assert that both detection and `read_picture` see `expected_image`."""
    assert_planes_match(source, expected_image, tolerance)
    expected = np.asarray(expected_image.convert("L"), float)
    assert np.abs(np.asarray(read_picture(source).convert("L")) - expected).mean() <= tolerance
