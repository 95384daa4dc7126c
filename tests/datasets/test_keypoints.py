"""Converting the key points of YOLO, COCO and LabelMe to landmarks."""

import json

import numpy as np
import pytest

from facedetect.datasets import read_photos
from facedetect.errors import FacedetectError
from tests.helpers.annotations import (
    BOXES,
    SAMPLES,
    make_coco_json,
    make_labelme_json,
    make_shape,
    write_file,
)

LANDMARKS = np.array([[18, 30], [32, 31], [25, 40], [19, 50], [31, 51]], float)
NO_LANDMARKS = np.full((5, 2), np.nan)
SUBJECT_LEFT_NAMES = ["nose", "left_eye", "right_eye", "mouth_left", "mouth_right"]


def read_keypoints(directory, format, points, names, flags):
    """Return the landmarks of a box with these key points, beside a box that has none."""
    write_file(directory / "a.jpg")
    if format == "yolo":
        values = np.column_stack([points / (200, 100), flags]).ravel()
        first, second = SAMPLES["yolo"][2].splitlines()
        write_file(directory / "a.txt", f"{first} {' '.join(map(str, values))}\n{second}")
        write_file(
            directory / "data.yaml", "names: [face]\n" + f"kpt_names: {{0: {names}}}" * bool(names)
        )
    elif format == "coco":
        write_file(directory / "instances.json", make_coco_json("a.jpg", BOXES))
        content = json.loads(
            make_coco_json("a.jpg", np.multiply(BOXES, 2).tolist(), width=400, height=200)
        )
        content["categories"][0]["keypoints"] = names
        content["annotations"][0]["keypoints"] = np.c_[2 * points, flags].ravel().tolist()
        write_file(directory / "keypoints.json", json.dumps(content))
    else:
        boxes = [make_shape("rectangle", [x, y], [x + w, y + h], group=1) for x, y, w, h in BOXES]
        keypoints = zip(points.tolist(), names or ["point"] * len(points), flags, strict=True)
        point_shapes = [
            make_shape("point", point, label=name, group=1)
            for point, name, flag in keypoints
            if flag
        ]
        write_file(directory / "a.json", make_labelme_json(*boxes, *point_shapes))
    (photo,) = read_photos(directory)
    order = np.argsort(photo.boxes[:, 0])
    assert photo.boxes[order].tolist() == BOXES
    assert np.isnan(photo.attributes["landmarks"][order[1]]).all()
    return photo.attributes["landmarks"][order[0]]


@pytest.mark.parametrize("format", ["yolo", "coco", "labelme"])
@pytest.mark.parametrize(
    ("points", "names", "flags", "expected"),
    [
        (LANDMARKS, [], [2, 2, 1, 2, 2], LANDMARKS),
        (LANDMARKS[[2, 1, 0, 4, 3]], SUBJECT_LEFT_NAMES, [2] * 5, LANDMARKS),
        (LANDMARKS, [], [2, 0, 2, 2, 2], NO_LANDMARKS),
        (
            LANDMARKS,
            ["nose", "left_eye", "right_eye", "left_ear", "right_ear"],
            [2] * 5,
            NO_LANDMARKS,
        ),
        (LANDMARKS[:4], [], [2] * 4, NO_LANDMARKS),
        (np.resize(LANDMARKS, (17, 2)), [], [2] * 17, NO_LANDMARKS),
    ],
)
def test_only_the_five_points_of_a_face_are_landmarks(
    tmp_path, format, points, names, flags, expected
):
    np.testing.assert_allclose(read_keypoints(tmp_path, format, points, names, flags), expected)


def test_yolo_points_without_flags_require_kpt_shape(tmp_path):
    write_file(tmp_path / "images/a.jpg")
    rows = (" ".join(map(str, points.ravel())) for points in (LANDMARKS / (200, 100), -np.ones(10)))
    write_file(tmp_path / "labels/a.txt", "".join(f"0 0.125 0.4 0.15 0.4 {row}\n" for row in rows))
    write_file(tmp_path / "labels/classes.txt", "face")
    with pytest.raises(FacedetectError, match="kpt_shape"):
        read_photos(tmp_path)
    for flip_indices, expected in ("[1, 0, 2, 4, 3]", LANDMARKS), ("[0, 1, 2, 3, 4]", NO_LANDMARKS):
        write_file(tmp_path / "data.yaml", f"kpt_shape: [5, 2]\nflip_idx: {flip_indices}")
        (photo,) = read_photos(tmp_path)
        np.testing.assert_allclose(photo.attributes["landmarks"], [expected, NO_LANDMARKS])
