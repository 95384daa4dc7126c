"""Opening of image files within a size limit, with every failure reported in one line."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple

from PIL import Image, ImageFile, UnidentifiedImageError
lazy from pillow_heif import register_heif_opener

from facedetect.errors import FacedetectError
from facedetect.io.high_bit_depth import decode_16_bit_color
from facedetect.io.image_formats import IMAGE_FORMATS, MAX_PIXELS
from facedetect.io.jpeg_repair import restore_end_marker
from facedetect.io.png_chunks import remove_large_text_chunks
from facedetect.io.unsupported_formats import (
    CAMERA_RAW,
    HEADER_BYTES,
    identify_by_signature,
    identify_by_suffix,
    make_unsupported_error,
)
lazy from facedetect.io.tiff_decoder import check_not_camera_raw, iterate_tiff_pages

# Pillow's default limit would refuse photographs from the largest phone sensors. A limit that the
# calling program has set is kept.
_PILLOW_DEFAULT_MAX_PIXELS = 2**30 // 12
if Image.MAX_IMAGE_PIXELS == _PILLOW_DEFAULT_MAX_PIXELS:
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS

# The groups are the color primaries and transfer characteristics, as codes of ITU-T H.273.
_COLOR_CODE_PATTERNS = {"AVIF": rb"(?s)colrnclx\0(.)\0(.)", "PNG": rb"(?s)\x04cICP(.)(.)"}

type EncodedImage = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]


class ImageFrame(NamedTuple):
    """A page or frame of an open file. It can be read once, before the next one is requested."""

    image: Image.Image
    name: str  # for error messages


def get_source_name(source: object) -> str:
    """Return the name of an image source for use in messages."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return str(getattr(source, "name", None) or getattr(source, "filename", None) or "image data")


@contextmanager
def open_image(source: EncodedImage | Image.Image | ImageFrame) -> Iterator[Image.Image]:
    """Yield a file's first frame, or the given frame, possibly not decoded yet.

    Any exception, also one raised in the `with` block, becomes a FacedetectError.
    """
    with _convert_errors(source), ExitStack() as stack:
        if isinstance(source, ImageFrame):
            image = source.image
        elif isinstance(source, Image.Image):
            image = source
            if hasattr(image, "tag_v2"):
                check_not_camera_raw(image.tag_v2)
        else:
            image = next(_iterate_images(_open_seekable(source, stack), get_source_name(source)))
        _check_size(image)
        yield image


def iterate_file_frames(source: EncodedImage) -> Iterator[ImageFrame]:
    """Yield each page or frame of a file. Only one is in memory at a time."""
    name = get_source_name(source)
    with _convert_errors(source), ExitStack() as stack:
        for index, image in enumerate(_iterate_images(_open_seekable(source, stack), name)):
            yield ImageFrame(image, f"{name}: frame {index}" if index else name)


def load_pixels(image: Image.Image) -> None:
    """Decode the pixels, also those of a JPEG that lacks only its end marker."""
    file = getattr(image, "fp", None)
    tiles = getattr(image, "tile", [])
    try:
        image.load()
    except OSError:
        if image.format != "JPEG" or not file or file.closed:
            raise
        file.seek(0)
        repaired = restore_end_marker(file.read())
        if repaired is None:
            raise
        assert isinstance(image, ImageFile.ImageFile)
        image.fp = io.BytesIO(repaired)
        image.tile = tiles
        image.load()


@contextmanager
def _convert_errors(source: object) -> Iterator[None]:
    try:
        yield
    except FacedetectError:
        raise
    except Exception as error:  # decoders raise nearly every built-in type on damaged data
        raise FacedetectError(f"{get_source_name(source)}: {_describe_error(error)}") from error


def _describe_error(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        limit = min(MAX_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXELS))
        return f"larger than the limit of {limit / 1e6:g} megapixels"
    if isinstance(error, MemoryError):
        return "not enough memory to decode it"
    if isinstance(error, UnidentifiedImageError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return "cannot be decoded: " + " ".join(str(error).split())


def _open_seekable(source: EncodedImage, stack: ExitStack) -> IO[bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, str | os.PathLike):
        source = stack.enter_context(open(source, "rb"))  # noqa: SIM115
    return source if source.seekable() else io.BytesIO(source.read())


def _iterate_images(file: IO[bytes], name: str) -> Iterator[Image.Image]:
    file.seek(0)
    header = file.read(HEADER_BYTES)
    if not header:
        raise UnidentifiedImageError("the file is empty")
    if re.match(IMAGE_FORMATS["TIFF"].signature, header):
        if CAMERA_RAW in (identify_by_signature(header), identify_by_suffix(name)):
            raise make_unsupported_error(CAMERA_RAW)
        yield from iterate_tiff_pages(file)
        return
    if re.match(IMAGE_FORMATS["PNG"].signature, header):
        file = remove_large_text_chunks(file)
        file.seek(0)
        header = file.read(HEADER_BYTES)
    image = _open_with_pillow(file, header, name)
    _check_size(image)
    image.info |= _read_extra_info(image.format, header, file)
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        yield decode_16_bit_color(image, file)
        return
    primary_index = image.tell()  # not always 0 in a HEIF
    yield image
    for index in range(image.n_frames):  # type: ignore[attr-defined]
        if index != primary_index:
            image.seek(index)
            yield image


def _open_with_pillow(file: IO[bytes], header: bytes, name: str) -> ImageFile.ImageFile:
    if header[4:8] == b"ftyp":
        register_heif_opener()
        format_names = ["AVIF", "HEIF"]
    else:
        format_names = [format_name for format_name in IMAGE_FORMATS if format_name != "HEIF"]
    try:
        return Image.open(file, formats=format_names)
    except UnidentifiedImageError:
        if kind := identify_by_signature(header) or identify_by_suffix(name):
            raise make_unsupported_error(kind) from None
        raise UnidentifiedImageError("not an image in a known format, or damaged") from None


def _read_extra_info(format_name: str | None, header: bytes, file: IO[bytes]) -> dict[Any, Any]:
    """Return the `info` entries that saving needs and Pillow does not provide."""
    if format_name == "WEBP":  # Pillow has read the whole file, so its position may change
        return {"lossless": _is_lossless_webp(file)}
    pattern = _COLOR_CODE_PATTERNS.get(format_name or "")
    if pattern and (match := re.search(pattern, header)):
        primaries, transfer = map(ord, match.groups())
        codes = {"color_primaries": primaries, "transfer_characteristics": transfer}
        return {"nclx_profile": codes}
    return {}


def _is_lossless_webp(file: IO[bytes]) -> bool:
    """Return whether the first bitstream chunk is VP8L."""
    file.seek(12)
    while len(header := file.read(8)) == 8 and header[:4] not in (b"VP8 ", b"VP8L"):
        length = int.from_bytes(header[4:], "little")
        # An animation frame's own chunks follow a 16-byte header.
        file.seek(16 if header[:4] == b"ANMF" else length + length % 2, os.SEEK_CUR)
    return header[:4] == b"VP8L"


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if 0 in image.size:
        raise UnidentifiedImageError("the image has no pixels")
