"""LabelMe's shapes."""

import pytest

from facedetect.datasets import read_photos
from facedetect.errors import FacedetectError
from tests.helpers.annotations import BOXES, make_labelme_json, make_shape, read_boxes, write_file


def test_each_shape_with_an_area_gives_a_box(tmp_path):
    write_file(tmp_path / "boxes.jpg")
    write_file(tmp_path / "boxes.mov", "a live photo's clip")
    shapes = (
        make_shape("rectangle", [40, 60], [40, 20], [10, 20], [10, 60]) | {"difficult": True},
        make_shape("polygon", [100, 10], [110, 10], [100, 20], group=3),
        make_shape("polygon", [150, 70], [140, 70], [150, 60], group=3),
        make_shape("circle", [70, 50], [73, 54]),
        make_shape("line", [0, 0], [9, 9], label="horizon"),
    )
    write_file(tmp_path / "boxes.json", make_labelme_json(*shapes, image="before-renaming.jpg"))
    (photo,) = read_photos(tmp_path)
    assert (photo.path.name, photo.boxes.tolist()) == ("boxes.jpg", [*BOXES, [65, 45, 10, 10]])
    assert photo.ignored.tolist() == [True, False, False]

    write_file(tmp_path / "b.jpg")
    write_file(tmp_path / "b.json", make_labelme_json(*shapes)[:200])
    with pytest.raises(FacedetectError, match="b.json, line .*not JSON"):
        read_photos(tmp_path)


def test_line_strip_is_an_outline_unless_it_is_a_detail_of_another_object(tmp_path):
    write_file(tmp_path / "a.jpg")
    shapes = (
        make_shape("rectangle", [10, 20], [40, 60]),
        make_shape("linestrip", [15, 30], [20, 28], [25, 30], label="eyebrow"),
        make_shape("linestrip", [100, 10], [125, 70], [150, 10]),
    )
    write_file(tmp_path / "a.json", make_labelme_json(*shapes))
    assert read_boxes(tmp_path) == [BOXES]
