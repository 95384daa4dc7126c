"""Distinguishing datasets from directories of crops, and from unsupported formats."""

import pytest

from facedetect.datasets import has_annotations, read_photos
from facedetect.errors import FacedetectError
from tests.helpers.annotations import (
    BOXES,
    STEM,
    make_coco_json,
    read_boxes,
    write_dataset,
    write_file,
)


def test_linked_directories_are_visited_once(tmp_path):
    write_dataset(tmp_path / "stored", "voc")
    (tmp_path / "set").mkdir()
    (tmp_path / "set/part").symlink_to(tmp_path / "stored")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    (photo,) = read_photos(tmp_path / "set")
    assert photo.boxes.tolist() == BOXES


def test_crops_with_unrelated_text_files_have_no_annotations(tmp_path):
    write_file(tmp_path / "a.png")
    write_file(tmp_path / "a.txt", "a portrait")
    write_file(tmp_path / "labels.txt", "a.png 0\nb.png 1\n")
    write_file(tmp_path / "README.txt", "Faces\n2429\ncrops of 19 x 19\n")
    write_file(tmp_path / "meta.json", '{"size": [19, 19]}')
    write_file(tmp_path / "cascade.xml", "<opencv_storage/>")
    assert not has_annotations(tmp_path)
    assert not has_annotations(tmp_path / "a.png")
    with pytest.raises(FacedetectError, match="no boxes in a known format"):
        read_photos(tmp_path)


UNSUPPORTED_FILES = {
    "annotations.xml": '<annotations><image name="a.jpg"><box label="face" xtl="1"/></image>',
    "a.json": '{"version": 0, "tags": [], "shapes": [{"points": [1, 2, 3, 4]}]}',
    "via.json": '{"a.jpg1": {"regions": [{"shape_attributes": {"x": 1}}]}}',
    "createml.json": '[{"image": "a.jpg", "annotations": [{"coordinates": {"x": 1}}]}]',
    "metadata.jsonl": '{"file_name": "a.jpg", "objects": {"bbox": [[1, 2, 3, 4]]}}',
    "_annotations.csv": "filename,class,xmin,ymin,xmax,ymax\na.jpg,face,1,2,3,4\n",
    "boxes.csv": "a.jpg;face;10;20;30;40\n",
    "keras.txt": "a.jpg 10,20,30,40,0\n",
    "labels/a.txt": "Car 0.00 0 -1.58 587.01 173.33 614.12 200.12 1.65 1.67 3.64\n",
    "a.txt": "10 20 30 40\n",
}


@pytest.mark.parametrize("name", UNSUPPORTED_FILES)
def test_unsupported_format_is_refused_by_file_name(tmp_path, name):
    write_file(tmp_path / "images/a.jpg")
    write_file(tmp_path / name, UNSUPPORTED_FILES[name])
    for path in tmp_path, tmp_path / "images":
        with pytest.raises(FacedetectError, match=f"{name}: contains labels.*--format crops"):
            read_boxes(path)
        assert not has_annotations(path, format="crops")


def test_crops_beside_a_dataset_have_no_annotations(tmp_path):
    write_dataset(tmp_path, "voc")
    write_file(tmp_path / f"cut/{STEM}.JPG")
    write_file(tmp_path / "others.csv", "b.jpg,1,2,3,4\n")
    assert not has_annotations(tmp_path / "cut")
    write_file(tmp_path / "pos/a.png")
    write_file(tmp_path / "info.dat", "pos/a.png 1 0 0 200 100\n")
    assert not has_annotations(tmp_path / "pos")


def test_empty_label_files_alone_are_backgrounds_and_not_crops(tmp_path):
    write_file(tmp_path / "images/a.jpg")
    write_file(tmp_path / "images/notes.txt", "")
    assert not has_annotations(tmp_path)
    for name in "labels/a.txt", "images/a.txt":
        file = write_file(tmp_path / name, "\ufeff\r\n")
        assert read_boxes(tmp_path) == read_boxes(tmp_path / "images") == read_boxes(file) == [[]]
        file.unlink()
    write_file(tmp_path / "images/a.txt", "")
    write_file(tmp_path / "all.json", make_coco_json("a.jpg", BOXES))
    assert read_boxes(tmp_path) == [BOXES]
