import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from facedetect.io.image_reader import iterate_frames, read_picture
from facedetect.io.image_writer import encode_frames, encode_image
from tests.helpers.image_files import (
    assert_planes_match,
    assert_reads_as,
    encode_tiff,
    load_portrait,
)

PORTRAIT = load_portrait()
ENCODERS = {"PNG": imagecodecs.png_encode, "TIFF": encode_tiff}
DECODERS = {"PNG": imagecodecs.png_decode, "TIFF": lambda data: tifffile.imread(io.BytesIO(data))}


def make_samples(mode, white):
    """Return the portrait as uint16 from 0 to `white`; any alpha is opaque."""
    samples = np.rint(np.asarray(PORTRAIT.convert(mode)) / 255 * white).astype("u2")
    if mode == "RGBA":
        samples[..., 3] = 65535
    return samples


@pytest.mark.parametrize("white", [1023, 4095, 65535])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_16_bit_png_is_scaled_by_the_bits_in_use(mode, white):
    assert_reads_as(imagecodecs.png_encode(make_samples(mode, white)), PORTRAIT)


@pytest.mark.parametrize("format_name", ENCODERS)
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("white", [255, 4095])
@pytest.mark.parametrize("defect", [np.s_[6, 6], np.s_[6:9, 6:9], np.s_[:, 6]])
def test_hot_pixels_do_not_darken_the_image(format_name, mode, white, defect):
    samples = make_samples(mode, white)
    samples[defect] = 65535
    expected = np.array(PORTRAIT.convert(mode))
    expected[defect] = 255
    for source in samples, ENCODERS[format_name](samples):
        assert_reads_as(source, Image.fromarray(expected))


def test_negative_outlier_does_not_reduce_the_contrast():
    samples = np.asarray(PORTRAIT.convert("L"), "f4") / 255
    samples[6, 6] = -9999
    assert_reads_as(samples, PORTRAIT)


@pytest.mark.parametrize("format_name", ["PNG", "TIFF", "JPEG"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_dark_image_is_searched_at_full_contrast_and_saved_as_dark(format_name, mode):
    data = imagecodecs.png_encode(make_samples(mode, 16383))
    assert_planes_match(data, PORTRAIT)
    saved = Image.open(io.BytesIO(encode_image(read_picture(data), format_name)))
    expected = np.asarray(PORTRAIT.convert("L")) / 4
    assert np.abs(np.asarray(saved.convert("L")) - expected).mean() < 1


@pytest.mark.parametrize("input_format", ENCODERS)
@pytest.mark.parametrize("output_format", DECODERS)
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("white", [255, 4095])
def test_12_bit_data_is_saved_at_its_own_scale(input_format, output_format, mode, white):
    samples = make_samples(mode, white)
    image = read_picture(ENCODERS[input_format](samples))
    image.info |= {"dpi": (300, 300), "icc_profile": b"profile"}
    data = encode_image(image, output_format)
    assert np.array_equal(DECODERS[output_format](data), samples)
    info = read_picture(data).info
    assert info["dpi"] == pytest.approx((300, 300), abs=0.1)
    assert info["icc_profile"] == b"profile"


def test_each_tiff_page_is_saved_at_its_own_scale():
    pages = np.array([make_samples("RGB", white) for white in (4095, 1023)])
    data = encode_frames(map(read_picture, iterate_frames(encode_tiff(pages))), "TIFF")
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        assert np.array_equal([page.asarray() for page in tiff.pages], pages)
