"""PASCAL VOC files, as labeling tools export them."""

import pytest

from facedetect.datasets import read_photos
from tests.helpers.annotations import BOXES, make_voc_xml, read_boxes, write_file


@pytest.mark.parametrize("filename", ["a.jpg", "trip/a.jpg"])
def test_subdirectories_are_mirrored(tmp_path, filename):
    write_file(tmp_path / "JPEGImages/a.jpg")
    image = write_file(tmp_path / "JPEGImages/trip/a.jpg")
    text = make_voc_xml([("face", 0, BOXES[0])], filename=filename)
    file = write_file(tmp_path / "Annotations/trip/a.xml", text)
    for path in tmp_path, file, file.parent, image.parent, tmp_path / "JPEGImages":
        (photo,) = read_photos(path)
        assert photo.path.samefile(image) and photo.boxes.tolist() == BOXES[:1]


def test_nested_objects_and_repeated_boxes_are_read(tmp_path):
    write_file(tmp_path / "a.jpg")
    text = make_voc_xml([("face", 0, box) for box in BOXES]).replace("</object>\n<object>", "")
    text = text.replace("<object>", "<objects><object>").replace("</object>", "</object></objects>")
    assert read_boxes(write_file(tmp_path / "a.xml", text)) == [BOXES]


def test_rotated_rectangle_gives_the_box_around_it(tmp_path):
    write_file(tmp_path / "a.jpg")
    angle = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    text = make_voc_xml([("face", 0, BOXES[0])]).replace("</object>", angle + "</object>")
    assert read_boxes(write_file(tmp_path / "a.xml", text)) == [[[5, 25, 40, 30]]]
