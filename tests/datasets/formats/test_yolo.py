"""YOLO's label files, class lists and data.yaml."""

import pytest

from facedetect.datasets import read_photos
from facedetect.datasets.annotation import LabeledImage
from facedetect.datasets.formats.yolo import format_yolo
from facedetect.errors import FacedetectError
from facedetect.geometry import Face
from tests.helpers.annotations import BOXES, SAMPLES, STEM, read_boxes, write_dataset, write_file


def test_empty_file_is_a_background_and_unlabeled_image_is_skipped(tmp_path):
    write_dataset(tmp_path, "yolo")
    write_file(tmp_path / "labels/train/classes.txt", "face\n")
    write_file(tmp_path / "labels/train/wall.txt", "")
    write_file(tmp_path / "images/train/wall.png")
    write_file(tmp_path / "images/train/unlabelled.png")
    photos = read_photos(write_file(tmp_path / "data.yaml", "names: [face]"))
    assert {photo.path.stem: len(photo.boxes) for photo in photos} == {STEM: 2, "wall": 0}

    write_file(tmp_path / "labels/train/wall.txt", "face 10 10 20 20")
    with pytest.raises(FacedetectError, match="wall.txt, line 1"):
        read_photos(tmp_path)


def write_yolo_dataset(root, images="images/{}", labels="labels/{}"):
    """Both splits have an image `a`: with a cat and a dog in train, and a dog alone in val."""
    cat, dog = SAMPLES["yolo"][2].replace("\n0", "\n1").splitlines(keepends=True)
    for split, rows in ("train", cat + dog), ("val", dog):
        write_file(root / images.format(split) / "a.jpg")
        write_file(root / labels.format(split) / "a.txt", rows)


@pytest.mark.parametrize("layout", [("images/{}", "labels/{}"), ("{}/images", "{}/labels")])
def test_one_split_is_read_with_class_names(tmp_path, layout):
    write_yolo_dataset(tmp_path, *layout)
    write_file(tmp_path / "data.yaml", "names: [cat, no]")
    train, val = (tmp_path / layout[0].format(split) for split in ("train", "val"))
    assert read_boxes(val) == [BOXES[1:]]
    assert read_boxes(train, labels=["cat"]) == read_boxes(train, labels=["0"]) == [BOXES[:1]]
    with pytest.raises(FacedetectError, match=r"--label: 0 \(cat\), 1 \(no\)"):
        read_photos(train)
    (tmp_path / "data.yaml").unlink()
    write_file(tmp_path / "classes.txt", "cat\r\ndog\r\n")
    assert read_boxes(train, labels=["dog"]) == [BOXES[1:]]


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("set/data.yaml", "train: ../images/train\ntest: ../test/images"),
        ("set/data.yaml", "path: /content/set\ntrain: images/train\ntest:"),
        ("set/data.yaml", r"train: C:\work\set\images\train"),
        ("set/data.yaml", "train: train.txt"),
        ("configs/pets.yml", "path: ../set\ntrain: [images/train]"),
    ],
)
def test_data_yaml_selects_the_images(tmp_path, name, paths):
    write_yolo_dataset(tmp_path / "set")
    write_file(tmp_path / "set/train.txt", "./images/train/a.jpg\n")
    config = f"{paths}\nnames:\n  0: cat\n  1: dog\ndownload: !!python/name:os.abort"
    assert read_boxes(write_file(tmp_path / name, config), labels=["dog"]) == [BOXES[1:]]


def test_polygon_on_the_image_border_is_not_read_as_key_points(tmp_path):
    write_file(tmp_path / "a.jpg")
    write_file(tmp_path / "a.txt", "0 0.1 0.1 0.5 0.1 0.6 0.5 1 0.9 0.3 1")
    with pytest.raises(FacedetectError, match="no polygon"):
        read_photos(tmp_path)


def test_point_outside_the_image_is_written_as_unlabeled():
    face = Face(0, 0, 10, 10, 1, 0, ((-1, 2), *[(5, 5)] * 4))
    row = format_yolo(LabeledImage("a", 10, 10, [face]), 0, pose=True).split()
    assert list(map(float, row[5:11])) == [0, 0, 0, 0.5, 0.5, 2]


def test_directory_named_like_a_config_is_skipped(tmp_path):
    write_yolo_dataset(tmp_path)
    (tmp_path / "runs.yaml").mkdir()
    assert read_boxes(tmp_path / "labels/val") == [BOXES[1:]]
