"""Decoding of TIFF pages: by Pillow where it reads them correctly, and otherwise by tifffile."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile
lazy import tifffile

from facedetect.io.high_bit_depth import decode_16_bit_color, make_8_bit_image
from facedetect.io.image_formats import MAX_PIXELS
from facedetect.io.unsupported_formats import CAMERA_RAW, make_unsupported_error

_Tag = ExifTags.Base

# Values of PhotometricInterpretation.
MIN_IS_WHITE = 0
_GRAY_OR_RGB = (MIN_IS_WHITE, 1, 2)
_SENSOR_DATA = (32803, 34892)  # color filter array, linear raw

# Bits of NewSubfileType.
_PREVIEW = 0b001
_MASK = 0b100

# Values of ExtraSamples; the third, 0, is data of unspecified meaning.
_PREMULTIPLIED_ALPHA = 1
_STRAIGHT_ALPHA = 2

_SEPARATE_PLANES = 2  # PlanarConfiguration


class _TiffFile(TiffImageFile):
    """Ignores an orientation that only XMP states, which Pillow would apply on loading."""

    def getexif(self) -> Image.Exif:
        exif = super().getexif()
        if _Tag.Orientation not in self.tag_v2:
            exif.pop(_Tag.Orientation, None)
        return exif


def iterate_tiff_pages(file: IO[bytes]) -> Iterator[Image.Image]:
    """Yield each page, except for previews and masks after the first."""
    file.seek(0)
    try:
        tiff = _TiffFile(file)
    except SyntaxError:  # an unknown pixel type, or damage, which tifffile then reports
        tiff = None
    for index in count():
        try:
            if tiff is None or not _seek_page(tiff, index) or _is_misread_by_pillow(tiff):
                if page := _read_page_with_tifffile(file, index):
                    yield page
                continue
            check_not_camera_raw(tiff.tag_v2)
            if not (index and tiff.tag_v2.get(_Tag.NewSubfileType, 0) & (_PREVIEW | _MASK)):
                if tiff.width * tiff.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                yield decode_16_bit_color(tiff, file)
        except EOFError:
            return


def check_not_camera_raw(tags: Mapping[int, Any]) -> None:
    """Raise UnidentifiedImageError if a page's tags are those of a camera raw file.

    Such a file is a TIFF whose first page is usually a thumbnail, with the sensor data in a SubIFD.
    """
    is_thumbnail = tags.get(_Tag.NewSubfileType, 0) & _PREVIEW or _Tag.ImageWidth not in tags
    if (
        _Tag.DNGVersion in tags
        or tags.get(_Tag.PhotometricInterpretation) in _SENSOR_DATA
        or (_Tag.SubIFDs in tags and is_thumbnail)
    ):
        raise make_unsupported_error(CAMERA_RAW)


def _seek_page(tiff: TiffImageFile, index: int) -> bool:
    """Move to a page, and return whether Pillow knows its pixel type."""
    if index:
        tiff.info = {}  # or the previous page's profile would remain
    try:
        tiff.seek(index)
    except SyntaxError:
        return False
    return True


def _is_misread_by_pillow(tiff: TiffImageFile) -> bool:
    """Return whether Pillow would scramble the current page without raising an error."""
    tags = tiff.tag_v2
    if tags.get(_Tag.PhotometricInterpretation) not in _GRAY_OR_RGB:
        return False
    bit_depths = tags.get(_Tag.BitsPerSample, ())
    if tags.get(_Tag.PlanarConfiguration) == _SEPARATE_PLANES and len(bit_depths) > 1:
        return bit_depths[0] > 8
    # Pillow swaps the bytes of big-endian samples that libtiff has already swapped.
    return tiff.mode in ("F", "I") and tags.prefix == b"MM" and tiff.use_load_libtiff


def _read_page_with_tifffile(file: IO[bytes], index: int) -> Image.Image | None:
    """Return a gray or RGB page of any sample type; None for a preview or mask after the first.

    Raises:
        EOFError: If `index` is past the last page.
    """
    file.seek(0)
    with tifffile.TiffFile(file, name="image") as tiff:
        if not tiff.pages:
            raise UnidentifiedImageError("the TIFF is truncated or damaged")
        try:
            page = tiff.pages[index].aspage()
        except IndexError:
            raise EOFError from None
        if index and page.subfiletype & (_PREVIEW | _MASK):
            return None
        check_not_camera_raw({tag.code: tag.value for tag in page.tags})
        if page.imagewidth * page.imagelength * max(page.samplesperpixel / 4, 1) > MAX_PIXELS:
            raise Image.DecompressionBombError
        if page.photometric not in _GRAY_OR_RGB or page.imagedepth > 1:
            raise UnidentifiedImageError("the TIFF is neither a gray nor an RGB image")
        samples = np.moveaxis(page.asarray(), 0, 2) if page.axes == "SYX" else page.asarray()
        image = make_8_bit_image(
            _drop_unspecified_samples(samples, page.extrasamples),
            is_16_bit=samples.dtype.kind == "u" and page.bitspersample == 16,
            is_inverted=page.photometric == MIN_IS_WHITE,
        )
        if _PREMULTIPLIED_ALPHA in page.extrasamples:
            premultiplied_mode = image.mode.replace("A", "a")
            straight = Image.frombytes(premultiplied_mode, image.size, image.tobytes())
            image.paste(straight.convert(image.mode))
        image.format = "TIFF"
        image.info["icc_profile"] = page.iccprofile
        if page.resolutionunit != tifffile.RESUNIT.NONE and "XResolution" in page.tags:
            image.info["dpi"] = page.get_resolution(tifffile.RESUNIT.INCH)
        image.getexif()[_Tag.Orientation] = page.tags.valueof("Orientation", 1)
    return image


def _drop_unspecified_samples(samples: np.ndarray, extra_samples: tuple[int, ...]) -> np.ndarray:
    """Return the gray or RGB channels, followed by the first alpha channel if there is one."""
    if samples.ndim == 2 or (not extra_samples and samples.shape[2] <= 4):
        return samples  # OpenCV writes RGBA without the ExtraSamples tag
    alpha_indices = [
        index
        for index, meaning in enumerate(extra_samples, samples.shape[2] - len(extra_samples))
        if meaning in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA)
    ]
    # GDAL writes RGB as gray with two unspecified samples.
    color_count = 3 if min(alpha_indices, default=samples.shape[2]) >= 3 else 1
    indices = [*range(color_count), *alpha_indices[:1]]
    return samples[..., indices] if len(indices) > 1 else samples[..., 0]
