"""COCO files, as downloaded and as labeling tools export them."""

import json

import numpy as np
import pytest

from facedetect.datasets import read_photos
from facedetect.errors import FacedetectError
from tests.helpers.annotations import (
    BOXES,
    make_coco_json,
    read_boxes,
    write_coco_file,
    write_file,
    write_rotated_image,
)


def test_public_coco_download(tmp_path):
    write_file(tmp_path / "val2017/a.jpg")
    image_list = {"images": [{"id": 1, "file_name": "a.jpg"}]}
    for name, content in {
        "instances_val2017": make_coco_json("a.jpg", BOXES),
        "person_keypoints_val2017": make_coco_json("a.jpg", BOXES[:1]),
        "instances_train2017": make_coco_json("not-downloaded.jpg", BOXES),
        "captions_val2017": json.dumps(image_list | {"annotations": [{"caption": "A face."}]}),
        "panoptic_val2017": json.dumps(image_list | {"annotations": [{"segments_info": []}]}),
        "image_info_test2017": json.dumps(image_list),
    }.items():
        write_file(tmp_path / f"annotations/{name}.json", content)
    assert read_boxes(tmp_path) == read_boxes(tmp_path / "val2017") == [BOXES]
    with pytest.raises(FacedetectError, match="captions_val2017.json: it lists no images with"):
        read_photos(tmp_path / "annotations/captions_val2017.json")


LABEL_STUDIO_INFO = {"contributor": "Label Studio"}


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ({"segmentation": [[10, 20, 40, 20, 20, 30], [15, 60, 16, 50, 17, 55]]}, BOXES[0]),
        ({"bbox": [0, 0, 0, 0], "segmentation": [[10, 20, 40, 20, 20, 60]]}, BOXES[0]),
        ({"bbox": BOXES[0], "attributes": {"rotation": 90}}, [5, 25, 40, 30]),
    ],
)
def test_polygon_or_rotated_rectangle_gives_the_box_around_it(tmp_path, item, expected):
    write_file(tmp_path / "a.jpg")
    assert read_boxes(write_coco_file(tmp_path / "coco.json", [item])) == [[expected]]


@pytest.mark.parametrize(
    "item", [{"bbox": [1, 2, 3]}, {"segmentation": {"counts": "a1", "size": [100, 200]}}, {}]
)
def test_annotation_without_a_usable_region_is_refused(tmp_path, item):
    write_file(tmp_path / "a.jpg")
    with pytest.raises(FacedetectError, match="with a bbox or a polygon"):
        read_photos(write_coco_file(tmp_path / "coco.json", [item]))


def test_crowd_and_ignore_flags_mark_ignored_boxes(tmp_path):
    write_file(tmp_path / "a.jpg")
    items = [{"bbox": BOXES[0], "iscrowd": 1}, {"bbox": BOXES[1], "ignore": 1}]
    (photo,) = read_photos(write_coco_file(tmp_path / "coco.json", items))
    assert photo.ignored.tolist() == [True, True]


def test_image_id_used_twice_is_refused(tmp_path):
    images = [{"id": 1, "file_name": write_file(tmp_path / f"{stem}.jpg").name} for stem in "ab"]
    path = write_coco_file(tmp_path / "coco.json", [{"bbox": BOXES[0]}], images=images)
    with pytest.raises(FacedetectError, match="id 1 is used for both 'a.jpg' and 'b.jpg'"):
        read_photos(path)


@pytest.mark.parametrize("orientation", [6, 8])
def test_label_studio_states_the_stored_size_of_an_upright_image(tmp_path, orientation):
    write_rotated_image(tmp_path / "a.jpg", orientation)
    rectangle = {"bbox": BOXES[0], "segmentation": []}
    polygon = {"bbox": [50, 20, 25, 120], "segmentation": [[50, 20, 75, 20, 75, 140]]}
    size = {"width": 100, "height": 200}
    for items in [rectangle], [rectangle, polygon]:
        path = write_coco_file(tmp_path / "result.json", items, image=size, info=LABEL_STUDIO_INFO)
        assert read_boxes(path) == [BOXES[: len(items)]]


def test_label_studio_key_points_are_landmarks_of_the_box_around_them(tmp_path):
    write_file(tmp_path / "a.jpg")
    points = np.array([[110, 30], [140, 31], [125, 40], [115, 55], [135, 56]])
    names = ["left_eye", "right_eye", "nose", "mouth_left", "mouth_right"]
    categories = [{"id": 1, "name": "face"}, {"id": 2, "name": "default", "keypoints": names}]
    keypoints = np.column_stack([points, [2] * 5]).ravel().tolist()
    items = [{"bbox": box} for box in BOXES]
    items.append({"category_id": 2, "keypoints": keypoints, "bbox": [110, 30, 30, 26]})
    write_coco_file(tmp_path / "result.json", items, categories=categories, info=LABEL_STUDIO_INFO)
    (photo,) = read_photos(tmp_path)
    assert photo.boxes.tolist() == BOXES
    np.testing.assert_equal(photo.attributes["landmarks"], [np.full((5, 2), np.nan), points])
