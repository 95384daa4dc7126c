import numpy as np
import pytest
from PIL import Image

from facedetect.visualization.contact_sheet import make_contact_sheet, make_thumbnail

RED = (255, 0, 0)
BLUE = (0, 0, 255)
GRAY = (128, 128, 128)


def test_a_thumbnail_centers_its_box_and_pads_beyond_the_image():
    image = Image.new("RGB", (100, 100), BLUE)
    image.paste(RED, (0, 0, 20, 20))
    thumbnail = make_thumbnail(image, (0.0, 0.0, 20.0, 20.0), size=80, context=2, outline="white")
    colors = [thumbnail.getpixel((offset, offset)) for offset in (10, 20, 40, 70)]
    assert thumbnail.size == (80, 80) and colors == [GRAY, (255, 255, 255), RED, BLUE]


@pytest.mark.parametrize("box", [(500, 500, 20, 20), (-90, -90, 0, 0), (-9000, -9000, 10, 900)])
def test_a_thumbnail_of_a_box_outside_the_image_is_gray(box):
    assert make_thumbnail(Image.new("L", (100, 100)), box).getpixel((0, 0)) == GRAY


def test_images_fill_the_rows_in_order():
    images = [Image.new("L", (10, 20), level) for level in range(5)]
    sheet = np.asarray(make_contact_sheet(images, column_count=3, gap=2))
    assert sheet.shape == (44, 36, 3)
    assert sheet[::22, ::12, 0].tolist() == [[0, 1, 2], [3, 4, 255]]


def test_a_long_caption_stays_in_its_cell():
    images = [Image.new("L", (60, 20), 255)] * 2
    sheet = np.asarray(make_contact_sheet(images, ["first\n" + "顔\tpath/" * 50, ""]))
    assert sheet[20:36, :60].min() < 128 and sheet[36:, :60].min() < 128
    assert sheet[:, 64:].min() == 255


def test_a_sheet_without_images_has_a_caption():
    assert np.asarray(make_contact_sheet([])).min() < 128
