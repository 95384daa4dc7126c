import io
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from facedetect import detect
from facedetect.anonymization.redaction import SHAPES, STYLES, RedactionStyle, hide_faces
from facedetect.errors import FacedetectError
from facedetect.geometry import Face, compute_axis_aligned_box
from facedetect.io.image_reader import EDITABLE_MODES, read_picture
from tests.helpers.image_files import (
    ARRAY_CONVERSIONS,
    NOISE,
    encode_with_orientation,
    encode_with_pillow,
)

FACE = Face(60, 40, 40, 40, 0.9)
FACE_REGION = np.s_[40:80, 60:100]
BACKGROUND_REGION = np.s_[:, :30]
OTHER_MODES = ["1", "P", "PA", "La", "RGBa", "RGBX", "YCbCr", "HSV", "LAB"]
HIGH_BIT_DEPTH_MODES = ["I", "I;16", "I;16B", "F"]


class Tensor:
    """An array-like object whose conversion either shares its memory or copies it."""

    def __init__(self, array, *, copies):
        self.array = array
        self.copies = copies

    def __array__(self, dtype=None, copy=None):
        return self.array.copy() if self.copies else self.array


def redact_white_image(face, **options):
    pixels = np.full((300, 300), 255, np.uint8)
    hide_faces(pixels, [face], style="solid", **options)
    return pixels


def make_noise_image(mode):
    if mode in HIGH_BIT_DEPTH_MODES:
        dtype = {"I": "i4", "I;16": "<u2", "I;16B": ">u2", "F": "f4"}[mode]
        return Image.fromarray((NOISE[..., 0].astype(int) * 257).astype(dtype))
    image = Image.fromarray(NOISE)
    if mode in ("P", "PA"):
        image = image.convert("P", dither=Image.Dither.NONE)
    elif mode in ("La", "RGBa"):
        image = image.convert(mode.upper())
    return image.convert(mode)


def read_rgba(source):
    return np.asarray(read_picture(source).convert("RGBA"), int)


@pytest.mark.parametrize("style", STYLES)
def test_detail_is_removed_within_the_margin_and_nothing_else_changes(style):
    array = NOISE.copy()
    image = Image.fromarray(NOISE)
    hide_faces(array, [FACE], style=style, shape="box")
    hide_faces(image, [FACE], style=style, shape="box")
    assert np.array_equal(array, image)
    assert array[26:94, 46:114].std() < NOISE.std() / 8
    array[26:94, 46:114] = NOISE[26:94, 46:114]
    assert np.array_equal(array, NOISE)


@given(st.integers(1, 150), st.integers(1, 150), st.floats(-180, 180), st.floats(0, 1))
def test_oval_contains_the_whole_box(w, h, angle, margin):
    pixels = redact_white_image(Face(100, 100, w, h, 1, angle), margin=margin)
    assert not pixels[100 : 100 + h, 100 : 100 + w].any()


@pytest.mark.parametrize("angle", [-25, 0, 25, 115])
def test_oval_is_feathered_and_follows_the_roll(angle):
    box = map(round, compute_axis_aligned_box([120, 100, 60, 100], angle))
    pixels = redact_white_image(Face(*box, 1, angle))
    _, axes = np.linalg.eigh(np.cov(np.nonzero(pixels == 0)))
    major_y, major_x = axes[:, -1]
    assert abs((np.degrees(np.arctan2(major_x, major_y)) - angle + 90) % 180 - 90) < 3
    assert np.abs(np.diff(pixels.astype(int))).max() < 64


@pytest.mark.parametrize("shape", SHAPES)
@given(st.integers(80, 160), st.integers(80, 160), st.integers(5, 60))
def test_covers_implies_that_the_other_box_is_redacted(shape, x, y, side):
    face = Face(110, 100, 60, 80, 1, 30)
    redaction = RedactionStyle(shape=shape)
    assert redaction.covers(face, face)
    if redaction.covers(face, Face(x, y, side, side, 1)):
        assert not redact_white_image(face, shape=shape)[y : y + side, x : x + side].any()


@pytest.mark.parametrize("mode", [*EDITABLE_MODES, *OTHER_MODES, *HIGH_BIT_DEPTH_MODES])
def test_solid_is_opaque_black_in_every_mode(mode):
    image = make_noise_image(mode)
    expected_background = read_rgba(image)[BACKGROUND_REGION]
    hide_faces(image, [FACE, Face(-90, 500, 9, 9, 1), Face(150, -5, 30, 30, 1)], style="solid")
    pixels = read_rgba(image)
    tolerance = 1 if mode == "LAB" else 0
    assert image.mode == mode
    assert np.abs(pixels[FACE_REGION] - (0, 0, 0, 255)).max() <= tolerance
    assert np.abs(pixels[0, 159] - (0, 0, 0, 255)).max() <= tolerance
    assert np.array_equal(pixels[BACKGROUND_REGION], expected_background)


@pytest.mark.parametrize("mode", [*OTHER_MODES, *HIGH_BIT_DEPTH_MODES])
@pytest.mark.parametrize("style", ["blur", "mosaic"])
def test_blur_removes_the_detail_in_every_mode(mode, style):
    image = make_noise_image(mode)
    before = read_rgba(image)
    hide_faces(image, [FACE], style=style)
    after = read_rgba(image)
    red_before, red_after = before[FACE_REGION][..., 0], after[FACE_REGION][..., 0]
    assert abs(np.corrcoef(red_before.ravel(), red_after.ravel())[0, 1]) < 0.2
    assert red_after.mean() == pytest.approx(red_before.mean(), abs=26)
    assert np.array_equal(after[BACKGROUND_REGION], before[BACKGROUND_REGION])


@pytest.mark.parametrize("color_count", [4, 256])
@pytest.mark.parametrize("options", [{}, {"transparency": 1}])
def test_solid_adds_black_to_a_palette_that_lacks_it(color_count, options):
    light_image = Image.fromarray(NOISE // 2 + 128).quantize(color_count)
    image = Image.open(io.BytesIO(encode_with_pillow(light_image, "PNG", **options)))
    before = read_rgba(image)
    hide_faces(image, [FACE], style="solid")
    after = read_rgba(encode_with_pillow(image, "PNG"))
    assert (after[FACE_REGION] == (0, 0, 0, 255)).all()
    changed_fraction = (after != before)[BACKGROUND_REGION].any(axis=2).mean()
    assert changed_fraction <= (1 / 256 if color_count == 256 else 0)


@pytest.mark.parametrize("format_name", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_faces_are_in_upright_coordinates(format_name, orientation):
    face = Face(20, 15, 30, 50, 1, angle=30)
    expected = NOISE.copy()
    hide_faces(expected, [face], style="solid")
    data = encode_with_orientation(Image.fromarray(NOISE), orientation, format_name)
    image = Image.open(io.BytesIO(data))
    hide_faces(image, [face], style="solid")
    assert np.abs(np.asarray(ImageOps.exif_transpose(image), int) - expected).max() <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_detected_face_is_hidden_in_a_rotated_jpeg(astronaut, orientation):
    upright = Image.open(astronaut).crop((130, 20, 500, 280))
    image = Image.open(io.BytesIO(encode_with_orientation(upright, orientation, "JPEG")))
    faces = detect(image)
    hide_faces(image, faces)
    assert len(faces) == 1 and detect(image) == []


@pytest.mark.parametrize("conversion", ARRAY_CONVERSIONS)
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_array_layout_and_dtype_matches_uint8(conversion, style, shape):
    array = ARRAY_CONVERSIONS[conversion](NOISE)
    expected = np.array(read_picture(array))
    hide_faces(expected, [FACE], style=style, shape=shape)
    hide_faces(array, [FACE], style=style, shape=shape)
    assert np.abs(np.asarray(read_picture(array), int) - expected).max() <= 3


@pytest.mark.parametrize("dtype", [bool, "i4", "u4", "i8", "u8"])
def test_saturated_values_do_not_overflow(dtype):
    white = True if dtype is bool else np.iinfo(dtype).max
    array = np.full((120, 160), white, dtype)
    array[60, 80] = 0
    hide_faces(array, [FACE])
    assert array.min() >= 0.99 * white
    assert (array[BACKGROUND_REGION] == white).all()


def test_generator_of_faces_and_tensor_that_shares_memory():
    tensor = Tensor(NOISE.copy(), copies=False)
    hide_faces(tensor, (face for face in [FACE]), style="solid")
    assert not tensor.array[FACE_REGION].any()


@pytest.mark.parametrize(
    ("picture", "cause"),
    [
        (NOISE, "read-only"),
        (Tensor(NOISE, copies=True), "converts to a copy"),
        ("photo.jpg", "got str"),
        (b"\xff\xd8\xff", "got bytes"),
        ([[0, 1], [2, 3]], "got list"),
        (np.zeros((2, 9, 9, 3), "u1"), "2 or 3 dimensions"),
    ],
)
def test_image_that_cannot_be_modified_is_refused(picture, cause):
    with pytest.raises(FacedetectError, match=cause):
        hide_faces(picture, [FACE])


@pytest.mark.parametrize(
    ("face", "options", "cause"),
    [
        (FACE, {"margin": -0.1}, "margin .* got -0.1"),
        (FACE, {"margin": math.nan}, "margin .* got nan"),
        (FACE, {"margin": math.inf}, "margin .* got inf"),
        (FACE, {"style": "fog"}, "style .* got 'fog'"),
        (FACE, {"shape": "star"}, "shape .* got 'star'"),
        (Face(100, 80, -40, -40, 1), {}, "w and h positive"),
        (Face(math.nan, 80, 40, 40, 1), {}, "finite"),
    ],
)
def test_invalid_argument_is_refused_before_any_change(face, options, cause):
    array = NOISE.copy()
    with pytest.raises(FacedetectError, match=cause):
        hide_faces(array, [FACE, face], **options)
    assert np.array_equal(array, NOISE)
