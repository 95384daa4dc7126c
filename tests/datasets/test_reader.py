"""Every annotation format gives the same boxes, however its files were saved."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from facedetect.datasets import has_annotations, read_photos
from facedetect.errors import FacedetectError
from tests.helpers.annotations import (
    BOXES,
    POINTS,
    SAMPLES,
    STEM,
    make_coco_json,
    make_json_line,
    make_labelme_json,
    make_shape,
    make_voc_xml,
    read_boxes,
    write_coco_file,
    write_dataset,
    write_file,
)

TEXT_VARIANTS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n \n"),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
@pytest.mark.parametrize("format", SAMPLES)
def test_each_format_is_read_from_its_file_or_directory(tmp_path, format, variant):
    file, image = write_dataset(tmp_path, format, TEXT_VARIANTS[variant])
    for path in (file, file.parent, tmp_path):
        assert has_annotations(path)
        (photo,) = read_photos(path)
        assert photo.path.samefile(image)
        np.testing.assert_allclose(photo.boxes, BOXES)
        assert photo.ignored.tolist() == [False, False]
        expected = np.full((2, 5, 2), np.nan)
        expected[0] = POINTS if format == "retinaface" else np.nan
        np.testing.assert_equal(photo.attributes["landmarks"], expected)


def test_several_classes_require_a_label(tmp_path):
    write_file(tmp_path / "a.jpg")
    objects = [("cat", 1, BOXES[0]), ("dog", 0, BOXES[1])]
    write_file(tmp_path / "a.xml", make_voc_xml(objects, filename="before-renaming.jpg"))
    with pytest.raises(FacedetectError, match="--label: cat, dog"):
        read_photos(tmp_path)
    with pytest.raises(FacedetectError, match="no class 'cow'"):
        read_photos(tmp_path, labels=["cow"])
    (photo,) = read_photos(tmp_path, labels=["cat"])
    assert (photo.boxes.tolist(), photo.ignored.tolist()) == (BOXES[:1], [True])


@pytest.mark.parametrize("format", [name for name in SAMPLES if name not in ("labelme", "jsonl")])
def test_dataset_may_be_given_by_its_image_directory(tmp_path, format):
    def lengthen_name(text):  # in a list, a short name without its suffix could be any word
        return text.replace(STEM, f"{STEM}23") if format == "fddb" else text.replace('1"', '1.JPG"')

    _, image = write_dataset(tmp_path, format, lengthen_name)
    if format == "fddb":
        image.rename(image.with_stem(f"{STEM}23"))
    assert read_boxes(image.parent) == [BOXES]


def test_conflicting_formats_require_a_choice(tmp_path):
    write_dataset(tmp_path, "voc")
    write_file(tmp_path / "all.json", make_coco_json(f"JPEGImages/{STEM}.JPG", BOXES[:1]))
    with pytest.raises(FacedetectError, match=r"\.xml and in .*all.json.*--format coco"):
        read_photos(tmp_path)
    assert read_boxes(tmp_path, format="voc") == [BOXES]
    assert read_boxes(tmp_path, format="coco") == [BOXES[:1]]
    misnamed = write_file(tmp_path / "boxes.json", (tmp_path / "all.json").read_text())
    assert read_boxes(misnamed, format="coco") == [BOXES[:1]]
    for format, message in (
        ("yolo", r"no boxes in the format \(yolo"),
        ("cvat", "choose from wider"),
    ):
        with pytest.raises(FacedetectError, match=message):
            read_photos(tmp_path, format=format)


def test_rows_of_one_image_are_merged_and_absolute_paths_resolved(tmp_path):
    image = write_file(tmp_path / "pos/a.png")
    rows = ["pos/a.png 1 10 20 30 40", r"C:\work\pos\A.PNG 2 100 10 50 60 10 20 30 40"]
    (photo,) = read_photos(write_file(tmp_path / "info.dat", "\n".join(rows)))
    assert (photo.path, photo.boxes.tolist()) == (image, BOXES)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x_bbx_gt.txt", "a.jpg\n2\n1 2 3 4\n", "line 2: expected a count of at most"),
        ("x_bbx_gt.txt", "a.jpg\n1\n1 2 3 4\n5 6 7 8\na.jpg\n", "line 5: expected the count"),
        ("x_bbx_gt.txt", "a.jpg\n1\n1 2 nan 4\n", "line 3: expected x y w h"),
        ("x_bbx_gt.txt", "", "lists no images"),
        ("info.dat", "a.jpg 2 1 2 3 4\n", "line 1: expected an image, a count"),
        ("list.txt", "a.jpg 1 1 2 3 4\n".encode("utf-16"), "save it as UTF-8"),
        ("a.txt", "0 0.5 0.5 0.1 0.1\n0 50 50 10 10\n", "line 2: .* between 0 and 1"),
        ("a.txt", "0 0,5 0,5 0,1 0,1\n", "line 1"),
        ("a.xml", "<annotation><object>", "not readable as XML"),
        ("a.xml", "<annotation><object/></annotation>", "<xmin>"),
        ("boxes.json", '{"a": [[1, 2, 3]]}', "expected"),
        ("a.json", make_labelme_json(make_shape("rectangle", [1, 2, 3])), "expected LabelMe's"),
        ("a.json", make_labelme_json(make_shape("polygon")), "expected LabelMe's"),
        (
            "a.jsonl",
            make_json_line("a.jpg", []) + make_json_line("a.jpg", [[1, 2, 0, 4]]),
            "line 2",
        ),
        ("a.txt", "0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5\n", "line 1: expected a box, and no polygon"),
        ("labels.txt", "\r\n", "is empty"),
        ("export.json", "", "line 1: not JSON"),
        ("data.yaml", "names:\n\t0: face", "not YAML.*line 2"),
        ("boxes.json", '{"a": [[1, 2', "line 1: not JSON"),
    ],
)
def test_damaged_file_is_reported_with_line_and_cause(tmp_path, name, content, message):
    write_file(tmp_path / "a.jpg")
    write_file(tmp_path / name, content)
    with pytest.raises(FacedetectError, match=f"{name}.*{message}"):
        read_photos(tmp_path / name if name == "data.yaml" else tmp_path)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(sorted(SAMPLES)), st.floats(0, 1), st.integers(0, 9), st.text("01.-e\n /a"))
def test_any_edit_gives_valid_boxes_or_a_one_line_error(
    tmp_path, format, position, removed_count, inserted
):
    def edit_text(text):
        index = int(position * len(text))
        return text[:index] + inserted + text[index + removed_count :]

    file, _ = write_dataset(tmp_path / format, format, edit_text)
    try:
        photos = read_photos(file)
    except FacedetectError as error:
        assert file.name in str(error) and "\n" not in str(error)
    else:
        for photo in photos:
            assert np.isfinite(photo.boxes).all() and (photo.boxes[:, 2:] > 0).all()
            assert photo.ignored.shape == (len(photo.boxes),)


@pytest.mark.parametrize(
    ("name", "image_count", "face_count"), [("fddb", 1449, 2582), ("cmu_mit", 130, 511)]
)
def test_published_counts(shared_data, name, image_count, face_count):
    photos = read_photos(shared_data / name)
    assert (len(photos), sum(len(photo.boxes) for photo in photos)) == (image_count, face_count)
    assert all(photo.path.is_file() for photo in photos)


def test_formats_that_agree_up_to_rounding_are_read_once(tmp_path):
    write_dataset(tmp_path, "voc")
    shifted_boxes = np.add(BOXES, 1).tolist()
    write_file(tmp_path / "all.json", make_coco_json(f"JPEGImages/{STEM}.JPG", shifted_boxes))
    assert read_boxes(tmp_path) == [BOXES]


def test_image_labeled_only_in_a_second_format_is_not_skipped(tmp_path):
    write_dataset(tmp_path, "voc")
    write_file(tmp_path / "b.jpg")
    write_file(tmp_path / "b.txt", "0 0.5 0.5 0.2 0.2")
    with pytest.raises(FacedetectError, match="b.txt; choose --format voc or --format yolo"):
        read_photos(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("coco.json", make_coco_json("a.jpg", [[40, 60, -30, -40]])),
        ("boxes.json", '{"a.jpg": [[40, 20, -30, 40]]}'),
        ("info.dat", "a.jpg 1 10 60 30 -40"),
        ("faces_bbx_gt.txt", "a.jpg\n1\n40 60 -30 -40"),
        ("label.txt", "# a.jpg\n40 60 -30 -40"),
        ("a.txt", "0 0.125 0.4 -0.15 -0.4"),
    ],
)
def test_box_drawn_backward_is_normalized(tmp_path, name, content):
    write_file(tmp_path / "a.jpg")
    assert read_boxes(write_file(tmp_path / name, content)) == [BOXES[:1]]


def test_stray_click_with_a_negative_side_is_skipped(tmp_path):
    write_file(tmp_path / "a.jpg")
    assert read_boxes(write_file(tmp_path / "x_bbx_gt.txt", "a.jpg\n1\n50 50 -2 23")) == [[]]


def test_composed_and_decomposed_accents_are_one_class(tmp_path):
    write_file(tmp_path / "a.jpg")
    objects = [("t\u00eate", 0, BOXES[0]), ("te\u0302te", 0, BOXES[1])]
    write_file(tmp_path / "a.xml", make_voc_xml(objects))
    assert read_boxes(tmp_path) == read_boxes(tmp_path, labels=["t\u00eate"]) == [BOXES]


def test_repeated_key_in_boxes_json_keeps_both_lists(tmp_path):
    write_file(tmp_path / "a.jpg")
    text = f'{{"a.jpg": {BOXES[:1]}, "a.jpg": {BOXES[1:]}}}'
    assert read_boxes(write_file(tmp_path / "boxes.json", text)) == [BOXES]


def test_same_box_in_two_classes_survives_merging(tmp_path):
    write_file(tmp_path / "a.jpg")
    for name in "cat", "pet":
        categories = [{"id": 1, "name": name}]
        write_coco_file(tmp_path / f"{name}.json", [{"bbox": BOXES[0]}], categories=categories)
    assert read_boxes(tmp_path, labels=["pet"]) == [BOXES[:1]]
