import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from facedetect.errors import FacedetectError
from facedetect.geometry import Face
from facedetect.io.image_reader import EDITABLE_MODES, read_picture
from facedetect.visualization.drawing import draw_faces
from tests.helpers.image_files import ARRAY_CONVERSIONS, NOISE, encode_with_orientation

FACE = Face(60, 40, 40, 40, 0.9)


@pytest.mark.parametrize("mode", [*EDITABLE_MODES, "1", "P", "PA", "I;16", "F", "YCbCr"])
def test_boxes_are_drawn_on_a_copy(mode):
    image = Image.new("RGB", (160, 120), "white").convert(mode)
    drawn = draw_faces(image, iter([FACE]))
    assert ImageOps.invert(drawn.convert("L")).getbbox() == (60, 40, 100, 80)
    assert drawn.convert("RGB").getpixel((60, 60)) == pytest.approx((64, 255, 96), abs=1)
    assert image.convert("L").getextrema() == (255, 255)


def test_tick_points_to_the_top_of_the_head():
    drawn = draw_faces(Image.new("RGB", (160, 120)), [replace(FACE, angle=90)])
    assert drawn.getbbox() == (52, 40, 100, 80)


def test_small_roll_gets_no_tick_and_landmarks_are_optional():
    black = Image.new("RGB", (160, 120))
    points = (70.5, 52.5), (90.5, 52.5), (80.5, 60.5)
    face = replace(FACE, angle=-25, landmarks=points)
    assert draw_faces(black, [face]) == draw_faces(black, [FACE], landmarks=True)
    dots = np.asarray(draw_faces(black, [face], landmarks=True))[..., 0] == 255
    assert np.argwhere(dots).mean(axis=0)[::-1] + 0.5 == pytest.approx(np.mean(points, axis=0))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_file_source_gives_an_upright_image(tmp_path, orientation):
    data = encode_with_orientation(Image.fromarray(NOISE), orientation, "PNG")
    path = tmp_path / "a.png"
    path.write_bytes(data)
    expected = draw_faces(NOISE, [FACE])
    for source in path, str(path), data, io.BytesIO(data), Image.open(path):
        drawn = draw_faces(source, [FACE])
        assert np.array_equal(ImageOps.exif_transpose(drawn), expected)


@pytest.mark.parametrize("conversion", ARRAY_CONVERSIONS)
def test_array_gives_an_array(conversion):
    array = ARRAY_CONVERSIONS[conversion](NOISE)
    original = array.copy()
    drawn = draw_faces(array, [FACE])
    assert drawn.dtype == np.uint8 and drawn.flags.writeable
    assert np.array_equal(drawn, draw_faces(read_picture(array), [FACE]))
    assert np.array_equal(array, original)


def test_backward_box_is_refused():
    with pytest.raises(FacedetectError, match="w and h positive"):
        draw_faces(NOISE, [Face(100, 80, -40, -40, 1)])
