"""MTFL's lists."""

import numpy as np

from facedetect.datasets import read_photos
from tests.helpers.annotations import write_file


def test_points_count_from_one_and_the_test_set_is_excluded(tmp_path):
    points = "81 121 101 86 116  41 41 61 81 81"
    write_file(tmp_path / "training.txt", f"lfw\\a b.jpg {points} 1 2 2 3\r\n ")
    write_file(tmp_path / "testing.txt", f" AFLW/c.jpg {points} 2 1 2 1\r\n")
    images = write_file(tmp_path / "lfw/a b.jpg"), write_file(tmp_path / "AFLW/c.jpg")
    (photo,), (test_photo,) = read_photos(tmp_path), read_photos(tmp_path / "testing.txt")
    assert (photo.path, test_photo.path) == images
    expected = [[80.5, 40.5], [120.5, 40.5], [100.5, 60.5], [85.5, 80.5], [115.5, 80.5]]
    assert photo.attributes["landmarks"].tolist() == [expected]
    np.testing.assert_allclose(photo.boxes, [[58, -1, 85, 111]], atol=1)
    assert photo.attributes["box_known"].tolist() == [False]
    assert [*photo.attributes["yaw"], *test_photo.attributes["yaw"]] == [0, -60]
