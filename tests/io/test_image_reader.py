import io
import os

import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

from facedetect.errors import FacedetectError
from facedetect.io.image_reader import iterate_frames, read_planes
from tests.helpers.image_files import (
    ARRAY_CONVERSIONS,
    assert_reads_as,
    encode_png_rows,
    encode_with_orientation,
    encode_with_pillow,
    load_portrait,
)

pillow_heif.register_heif_opener()
PORTRAIT = load_portrait()


def make_xmp_options(format_name, orientation):
    """Return Pillow's options for saving an XMP packet that states an orientation."""
    xmp = f'<rdf:Description tiff:Orientation="{orientation}"/>'
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", xmp)
    options_by_format = {"PNG": {"pnginfo": chunks}, "TIFF": {"tiffinfo": {700: xmp.encode()}}}
    return options_by_format.get(format_name, {"xmp": xmp.encode()})


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(format_name, orientation):
    data = encode_with_orientation(PORTRAIT, orientation, format_name, speed=10)
    assert_reads_as(data, PORTRAIT, 5)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_xmp_orientation_is_ignored(format_name, orientation):
    options = make_xmp_options(format_name, orientation)
    data = encode_with_pillow(PORTRAIT, format_name, speed=10, **options)
    assert b"tiff:Orientation" in data
    assert_reads_as(data, PORTRAIT, 5)
    if format_name != "TIFF":  # Pillow itself rotates a TIFF that the caller opens
        assert_reads_as(Image.open(io.BytesIO(data)), PORTRAIT, 5)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP"])
def test_exif_orientation_is_applied_beside_xmp(format_name):
    data = encode_with_orientation(PORTRAIT, 6, format_name, **make_xmp_options(format_name, 3))
    assert_reads_as(data, PORTRAIT, 5)


@pytest.mark.parametrize(
    ("mode", "format_name", "options"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "JPEG", {"exif": b"Exif\0\0not really"}),
        ("CMYK", "JPEG", {}),
        ("CMYK", "TIFF", {}),
        ("LAB", "TIFF", {}),
        ("P", "PNG", {}),
        ("LA", "PNG", {}),
        ("RGBA", "PNG", {}),
        ("RGB", "GIF", {}),
        ("RGB", "BMP", {}),
        ("L", "PPM", {}),
    ],
)
def test_color_modes(mode, format_name, options):
    image = PORTRAIT.quantize() if mode == "P" else PORTRAIT.convert(mode)
    assert_reads_as(encode_with_pillow(image, format_name, **options), PORTRAIT, 4)


def test_third_party_samples_match_their_references(shared_data):
    directory = shared_data / "formats"
    for path in (directory / "pillow").glob("hopper*"):
        assert_reads_as(path, Image.open(directory / "pillow/hopper.png"), 4)
    for path in (directory / "exif").glob("*.jpg"):
        assert_reads_as(path, Image.open(directory / "exif/Portrait_1.jpg"), 4)


def test_transparent_pixels_read_as_white():
    transparent = PORTRAIT.copy()
    transparent.putalpha(0)
    assert (read_planes(encode_with_pillow(transparent, "PNG")).pixels == 255).all()


@pytest.mark.parametrize("conversion", ARRAY_CONVERSIONS)
def test_array_layouts_and_dtypes(conversion):
    assert_reads_as(ARRAY_CONVERSIONS[conversion](np.asarray(PORTRAIT)), PORTRAIT, 1)


def test_highlight_does_not_darken_a_float_array():
    samples = np.asarray(PORTRAIT) / 255
    samples[:12, :12] = 30
    assert_reads_as(samples, PORTRAIT, 2)
    samples = np.asarray(PORTRAIT) / 255
    samples[0, 0] = 30
    assert_reads_as(samples, PORTRAIT)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((0, 5)), "no pixels"),
        (np.zeros(9), "2 or 3 dimensions"),
        (np.zeros((2, 9, 9, 3)), "2 or 3 dimensions"),
        (np.zeros((9, 9, 7)), "which axis"),
        (np.zeros((3, 9, 3)), "which axis"),
        (np.zeros((9, 9, 4), "u1"), "fourth channel"),
        (np.full((9, 9), np.nan), "NaN"),
        (np.zeros((9, 9), complex), "real numbers"),
        (None, "NoneType is not an image"),
        (b"", "empty"),
        (b"plain text", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "PostScript files are not"),
        (b"II*\0junk", "truncated"),
        ("no such file.jpg", "no such file.jpg: No such file"),
        (encode_png_rows(15000, 15000, 8, 0, []), "limit of 210 megapixels"),
        (encode_png_rows(90000, 90000, 8, 0, []), "limit of 210 megapixels"),
        # The largest phone sensor's size passes the limit.
        (encode_png_rows(16384, 12288, 1, 0, [])[:-20], "cannot be decoded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning", "ignore:::PIL")
def test_error_names_the_cause(source, cause):
    with pytest.raises(FacedetectError, match=cause):
        read_planes(source)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "HEIF"])
def test_truncated_file_is_an_error(format_name):
    data = encode_with_pillow(PORTRAIT, format_name)
    with pytest.raises(FacedetectError):
        read_planes(data[: len(data) // 2])


@pytest.mark.parametrize("format_name", ["TIFF", "GIF", "WEBP", "PNG", "AVIF", "HEIF", "MPO"])
def test_every_frame_is_read(format_name):
    images = [PORTRAIT, PORTRAIT.rotate(180), PORTRAIT.transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    data = encode_with_pillow(
        PORTRAIT.copy(), format_name, save_all=True, append_images=images[1:], speed=10, duration=50
    )
    expected_images = images[:1] if format_name == "MPO" else images
    for frame, expected in zip(iterate_frames(data), expected_images, strict=True):
        assert np.abs(read_planes(frame).pixels - np.asarray(expected.convert("L"), int)).mean() < 5


@pytest.mark.parametrize("format_name", ["TIFF", "GIF", "WEBP", "PNG"])
@pytest.mark.filterwarnings("ignore:::PIL")
def test_truncation_in_a_later_frame_is_an_error(format_name):
    later_frames = [PORTRAIT.rotate(9), PORTRAIT.rotate(99)]
    data = encode_with_pillow(PORTRAIT, format_name, save_all=True, append_images=later_frames)
    with pytest.raises(FacedetectError):
        list(map(read_planes, iterate_frames(data[: len(data) // 2])))


@pytest.mark.parametrize("name", ["a b é.JPG", "wrong.png", "a.dng", os.fsdecode(b"\xff\xfe")])
def test_content_decides_the_format(tmp_path, name):
    PORTRAIT.save(tmp_path / name, "JPEG", quality=95)
    assert_reads_as(tmp_path / name, PORTRAIT, 2)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG"])
@pytest.mark.parametrize(("max_factor", "factor"), [(0.5, 1), (1.9, 1), (3, 2), (4, 4), (1000, 8)])
def test_reduction_is_independent_of_the_format(format_name, max_factor, factor):
    def get_max_factor(width, height):
        assert (width, height) == PORTRAIT.size
        return max_factor

    data = encode_with_orientation(PORTRAIT, 6, format_name, quality=95)
    planes = read_planes(data, reduction=get_max_factor)
    assert (planes.width, planes.height) == PORTRAIT.size
    expected = np.asarray(PORTRAIT.convert("L").reduce(factor), float)
    assert np.abs(planes.pixels - expected).mean() < 2


def test_callers_image_is_not_modified(astronaut):
    image = Image.open(astronaut)
    read_planes(image, reduction=lambda width, height: 4)
    assert (image.mode, image.size) == ("RGB", (512, 512))
