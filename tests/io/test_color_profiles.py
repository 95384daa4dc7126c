import io

import pillow_heif
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from facedetect.io.image_reader import read_picture
from facedetect.io.image_writer import encode_image
from tests.helpers.image_files import encode_with_pillow

pillow_heif.register_heif_opener()
# Codes of ITU-T H.273.
BT2020, DISPLAY_P3 = 9, 12
SRGB_CURVE, PQ, HLG = 13, 16, 18


def encode_tagged(color, format_name, primaries, transfer):
    """Return a file of one color that is tagged with H.273 codes and has no ICC profile."""
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([primaries, transfer, 0, 1]))
    data = encode_with_pillow(
        Image.new("RGB", (64, 64), color),
        format_name,
        pnginfo=chunks,
        color_primaries=primaries,
        transfer_characteristics=transfer,
    )
    # Pillow's AVIF writer has no such options.
    return data.replace(b"nclx\0\1\0\x0d", b"nclx" + bytes([0, primaries, 0, transfer]))


@pytest.mark.parametrize("input_format", ["HEIF", "AVIF", "PNG"])
@pytest.mark.parametrize("output_format", ["HEIF", "JPEG", "PNG", "AVIF", "BMP"])
def test_display_p3_without_a_profile_keeps_its_colors(input_format, output_format):
    data = encode_tagged((200, 100, 50), input_format, DISPLAY_P3, SRGB_CURVE)
    saved = read_picture(encode_image(read_picture(data), output_format))
    if output_format == "HEIF":
        codes = saved.info["nclx_profile"]
        assert codes["color_primaries"] == DISPLAY_P3
        assert codes["transfer_characteristics"] == SRGB_CURVE
        assert saved.getpixel((9, 9)) == pytest.approx((200, 100, 50), abs=4)
        return
    if output_format != "BMP":
        profile = io.BytesIO(saved.info["icc_profile"])
        saved = ImageCms.profileToProfile(saved, profile, ImageCms.createProfile("sRGB"))
    assert saved.getpixel((9, 9)) == pytest.approx((215, 93, 31), abs=5)


@pytest.mark.parametrize("input_format", ["HEIF", "AVIF", "PNG"])
@pytest.mark.parametrize("output_format", ["HEIF", "JPEG", "PNG"])
@pytest.mark.parametrize(
    ("transfer", "color", "expected_color"),
    [
        # ITU-R BT.2408: a gray card of 26 nits is 38% in both systems, and reference white of
        # 203 nits is 58% in PQ and 75% in HLG. 26/203 is level 100 in sRGB.
        (PQ, (97,) * 3, (100,) * 3),
        (HLG, (97,) * 3, (100,) * 3),
        (PQ, (148,) * 3, (237,) * 3),
        (HLG, (191,) * 3, (237,) * 3),
        (PQ, (255,) * 3, (255,) * 3),
        (PQ, (125, 102, 76), (200, 100, 50)),  # 82, 32 and 10 nits in BT.2020
    ],
)
def test_hdr_is_saved_as_srgb(input_format, output_format, transfer, color, expected_color):
    data = encode_tagged(color, input_format, BT2020, transfer)
    saved = Image.open(io.BytesIO(encode_image(read_picture(data), output_format)))
    assert saved.getpixel((9, 9)) == pytest.approx(expected_color, abs=6)
    assert not saved.info.get("icc_profile")
    assert saved.info.get("nclx_profile", {}).get("transfer_characteristics") not in (PQ, HLG)
