"""Mapping boxes from the stated image size to the upright image."""

import numpy as np
import pytest
from PIL import Image

from facedetect.datasets import read_photos
from facedetect.errors import FacedetectError
from facedetect.io.image_reader import read_planes
from tests.helpers.annotations import (
    BOXES,
    make_coco_json,
    make_voc_xml,
    read_boxes,
    write_file,
    write_rotated_image,
)


@pytest.mark.parametrize("format", ["voc", "coco"])
@pytest.mark.parametrize("orientation", [1, 5, 6, 7, 8])
def test_boxes_drawn_on_the_stored_pixels_of_a_larger_copy(tmp_path, orientation, format):
    pixels = np.zeros((100, 200), np.uint8)
    pixels[20:60, 10:40] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    write_file(tmp_path / "a.xml", make_voc_xml([("face", 0, (20, 40, 60, 80))], size=(400, 200)))
    write_file(
        tmp_path / "a.json", make_coco_json("a.png", [(20, 40, 60, 80)], width=400, height=200)
    )
    ys, xs = np.nonzero(read_planes(tmp_path / "a.png").pixels)
    (photo,) = read_photos(tmp_path, format=format)
    assert photo.boxes.tolist() == [[xs.min(), ys.min(), np.ptp(xs) + 1, np.ptp(ys) + 1]]


@pytest.mark.parametrize("size", [(400, 100), (200, 150), (210, 100), (416, 416)])
def test_another_aspect_ratio_is_refused(tmp_path, size):
    for stem in "ab":
        write_file(tmp_path / f"{stem}.jpg")
        write_file(tmp_path / f"{stem}.xml", make_voc_xml([("face", 0, BOXES[0])], size=size))
    with pytest.raises(FacedetectError, match=r"a.xml: has boxes for .* is 200x100.*2 images"):
        read_photos(tmp_path)


@pytest.mark.parametrize("size", [(201, 100), (100, 200), (0, 0)])
def test_rounded_swapped_or_absent_size_is_accepted(tmp_path, size):
    write_file(tmp_path / "a.jpg")
    write_file(tmp_path / "a.xml", make_voc_xml([("face", 0, BOXES[0])], size=size))
    np.testing.assert_allclose(read_boxes(tmp_path), [BOXES[:1]], atol=0.2)


def test_box_that_fits_only_the_upright_image_is_not_rotated(tmp_path):
    write_rotated_image(tmp_path / "a.jpg")
    write_file(tmp_path / "a.xml", make_voc_xml([("face", 0, BOXES[1])], size=(100, 200)))
    assert read_boxes(tmp_path) == [BOXES[1:]]


def test_box_that_fits_only_the_image_before_rotation_is_refused(tmp_path):
    write_file(tmp_path / "a.jpg")
    write_file(tmp_path / "a.xml", make_voc_xml([("face", 0, (10, 150, 30, 40))], size=(100, 200)))
    with pytest.raises(FacedetectError, match="has boxes for 100x200"):
        read_photos(tmp_path)
