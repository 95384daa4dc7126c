"""WIDER FACE's lists."""

import numpy as np
import pytest

from facedetect.datasets import read_photos
from tests.helpers.annotations import (
    BOXES,
    POINTS,
    RETINAFACE_POINTS,
    STEM,
    write_dataset,
    write_file,
)


def test_public_wider_download(tmp_path):
    write_dataset(tmp_path, "wider")
    write_file(tmp_path / "wider_face_split/readme.txt", "x1, y1, w, h, blur")
    zeros = "0 " * 10
    rows = f"a.jpg\n0\n{zeros}\nb.jpg\n0\nc.jpg\n1\n1 2 3 4 0 0 0 1 0 0\n"
    write_file(tmp_path / "wider_face_split/wider_face_val_bbx_gt.txt", rows)
    (photo,) = read_photos(tmp_path)  # the val images were not downloaded
    assert photo.attributes["blur"].tolist() == [2, 0]
    assert photo.attributes["pose"].tolist() == [0, 1]

    write_file(tmp_path / "WIDER_val/images/a.jpg")
    assert len(read_photos(tmp_path)) == 4
    val = read_photos(tmp_path / "WIDER_val")
    assert [photo.ignored.tolist() for photo in val] == [[], [], [True]]


@pytest.mark.parametrize(
    "name", ["wider_face_split/train_landmarks.txt", "WIDER_train/label.txt", "train/label.txt"]
)
def test_retinaface_landmarks_are_merged_with_wider_boxes(tmp_path, name):
    write_dataset(tmp_path, "wider", lambda text: "absent.jpg\n1\n1 2 3 4 0 0 0 0 0 0\n" + text)
    write_file(tmp_path / name, f"# {STEM}.JPG\n100 10 50 60 {RETINAFACE_POINTS}\n7 7 7 7\n")
    for path in tmp_path, tmp_path / "WIDER_train":
        absent, photo = read_photos(path)
        assert (absent.path.name, photo.boxes.tolist()) == ("absent.jpg", BOXES)
        assert photo.attributes["pose"].tolist() == [0, 1]
        np.testing.assert_equal(photo.attributes["landmarks"], [np.full((5, 2), np.nan), POINTS])
