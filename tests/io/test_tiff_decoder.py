import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from facedetect.errors import FacedetectError
from facedetect.io.image_reader import iterate_frames, read_picture, read_planes
from tests.helpers.image_files import assert_reads_as, encode_tiff, load_portrait

PORTRAIT = load_portrait()
ORIENTATION_6 = (274, "H", 1, 6)
DNG_VERSION = (50706, "B", 4, (1, 4, 0, 0))


def encode_samples(samples, layout, **options):
    """Return a TIFF of channels-last samples; `layout` is "gray", "inverted", "rgb" or "planar"."""
    return encode_tiff(
        np.moveaxis(samples, 2, 0) if layout == "planar" else samples,
        photometric={"gray": "minisblack", "inverted": "miniswhite"}.get(layout, "rgb"),
        planarconfig="separate" if layout == "planar" else "contig",
        **options,
    )


def get_samples(layout):
    """Return the portrait as floats from 0 to 1."""
    samples = np.asarray(PORTRAIT.convert("L" if layout in ("gray", "inverted") else "RGB")) / 255
    return 1 - samples if layout == "inverted" else samples


@pytest.mark.parametrize("layout", ["gray", "inverted", "rgb", "planar"])
@pytest.mark.parametrize(
    ("dtype", "white"),
    [("<u2", 65535), ("<u2", 4095), (">u2", 4095), (">i2", 4095)]
    + [("f4", 1), (">f4", 1), ("f4", 255), ("f8", 1), ("f2", 1)],
)
@pytest.mark.parametrize(
    ("compression", "predictor"), [(None, False), ("zlib", False), ("lzw", False), ("lzw", True)]
)
def test_high_bit_depths(layout, dtype, white, compression, predictor):
    samples = np.rot90(get_samples(layout) * white).astype(dtype)
    options = {"compression": compression, "predictor": predictor, "extratags": [ORIENTATION_6]}
    assert_reads_as(encode_samples(samples, layout, **options), PORTRAIT)


@pytest.mark.parametrize("layout", ["gray", "rgb", "planar"])
@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 4095), ("u2", 65535), ("f4", 1)])
@pytest.mark.parametrize("extra_count", [1, 3])
def test_unspecified_extra_samples_are_not_alpha(layout, dtype, white, extra_count):
    extra_planes = [get_samples("gray")] * (extra_count - 1) + [np.zeros(PORTRAIT.size[::-1])]
    samples = (np.dstack([get_samples(layout), *extra_planes]) * white).astype(dtype)
    data = encode_samples(samples, layout, extrasamples=["unspecified"] * extra_count)
    assert_reads_as(data, PORTRAIT)
    assert "A" not in read_picture(data).mode


@pytest.mark.parametrize(("meaning", "stored_color"), [("unassalpha", 0.8), ("assocalpha", 0.4)])
def test_float_alpha_after_an_unspecified_sample(meaning, stored_color):
    samples = np.tile(np.float32([*[stored_color] * 3, 0, 0.5]), (9, 9, 1))
    data = encode_samples(samples, "rgb", extrasamples=["unspecified", meaning])
    assert read_picture(data).getpixel((4, 4)) == pytest.approx((204, 204, 204, 128), abs=1)


@pytest.mark.parametrize("first_dtype", ["u1", "f8"])
def test_pages_may_differ_and_previews_are_skipped(first_dtype):
    file = io.BytesIO()
    pixels = np.asarray(PORTRAIT)
    with tifffile.TiffWriter(file) as tiff:
        tiff.write(pixels.astype(first_dtype), photometric="rgb", iccprofile=b"of the first page")
        tiff.write(pixels[::4, ::4], subfiletype=1)
        tiff.write(pixels[..., 0] > 9, subfiletype=4, photometric="mask")
        tiff.write(pixels / 255, photometric="rgb")
        tiff.write(pixels.astype("u2") * 16)
        tiff.write(np.rot90(pixels), extratags=[ORIENTATION_6])
    pages = [read_picture(frame) for frame in iterate_frames(file)]
    assert [bool(page.info.get("icc_profile")) for page in pages] == [True, False, False, False]
    for page in pages:
        assert_reads_as(page, PORTRAIT)


@pytest.mark.parametrize("name", ["a.dng", "a.tif", "a.jpg", "a"])
@pytest.mark.parametrize("tags", [[DNG_VERSION], []], ids=["DNG", "TIFF/EP"])
def test_camera_raw_is_refused_under_any_name(tmp_path, name, tags):
    with tifffile.TiffWriter(tmp_path / name) as tiff:
        tiff.write(np.asarray(PORTRAIT.reduce(4)), subfiletype=1, subifds=1, extratags=tags)
        tiff.write(np.asarray(PORTRAIT.convert("L"), "u2"), photometric="cfa")
    for source in tmp_path / name, (tmp_path / name).read_bytes(), Image.open(tmp_path / name):
        with pytest.raises(FacedetectError, match="camera raw"):
            read_planes(source)


def test_sensor_data_on_the_first_page_is_refused():
    with pytest.raises(FacedetectError, match="camera raw"):
        read_planes(encode_tiff(np.ones((32, 32), "u2"), photometric="cfa"))


def test_pyramidal_tiff_is_not_camera_raw():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as tiff:
        tiff.write(np.asarray(PORTRAIT), subifds=1)
        tiff.write(np.asarray(PORTRAIT.reduce(2)), subfiletype=1)
    assert_reads_as(file, PORTRAIT)
