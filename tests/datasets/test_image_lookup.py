"""Finding the image that an annotation refers to."""

import shutil

import numpy as np
import pytest

from facedetect.datasets import read_photos
from facedetect.errors import FacedetectError
from tests.helpers.annotations import BOXES, SAMPLES, write_dataset, write_file


@pytest.mark.parametrize("format", SAMPLES)
def test_images_elsewhere_require_their_directory(tmp_path, format):
    file, image = write_dataset(tmp_path / "set", format)
    (tmp_path / "other").mkdir()
    moved = shutil.move(image, tmp_path / "other")
    with pytest.raises(FacedetectError, match="--images"):
        read_photos(file)
    (photo,) = read_photos(file, images=tmp_path / "other")
    assert photo.path.samefile(moved)
    np.testing.assert_allclose(photo.boxes, BOXES)


def test_number_after_a_dot_is_not_a_suffix(tmp_path):
    write_file(tmp_path / "take.jpg")
    write_file(tmp_path / "take.txt", "")
    write_file(tmp_path / "take.2.txt", "0 0.5 0.5 0.2 0.2")
    boxes_by_name = {photo.path.name: len(photo.boxes) for photo in read_photos(tmp_path)}
    assert boxes_by_name == {"take.jpg": 0, "take.2": 1}


def test_labels_of_a_removed_image_do_not_move_to_another_with_its_stem(tmp_path):
    write_file(tmp_path / "a.jpg")
    write_file(tmp_path / "a.jpg.txt", "")
    write_file(tmp_path / "a.png.txt", "0 0.5 0.5 0.2 0.2")
    boxes_by_name = {photo.path.name: len(photo.boxes) for photo in read_photos(tmp_path)}
    assert boxes_by_name == {"a.jpg": 0, "a.png": 1}
