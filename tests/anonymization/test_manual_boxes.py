"""`--faces`: listed boxes replace detection, and none is dropped, moved or reused silently."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers.annotations import (
    make_labelme_json,
    make_shape,
    make_voc_xml,
    write_coco_file,
    write_file,
)
from tests.helpers.clips import make_scene, read_clip, write_clip

BOX = {"x": 10, "y": 20, "w": 30, "h": 40}
OTHER_BOX = BOX | {"x": 100}
FACE_CENTER = (250, 120)
IMAGE_SIZE = (320, 240)
RECTANGLE = make_shape("rectangle", [10, 20], [40, 60])
HIDE_COMMAND = "in/face.png --solid -o out.png --faces"


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("in")
    Image.fromarray(make_scene(FACE_CENTER)).save("in/face.png")
    Image.fromarray(make_scene()).save("in/none.png")


@pytest.fixture
def run_command(run_cli):
    return lambda command: run_cli(*command.split(), "-j1")


def write_records(*records):
    Path("f.json").write_text("".join(json.dumps(record) + "\n" for record in records))


def write_labelme(*shapes, image="face.png", **fields):
    content = json.loads(make_labelme_json(*shapes, image=image)) | fields
    return write_file(Path("in", image).with_suffix(".json"), json.dumps(content))


def is_black(image, x=10, y=20, w=30, h=40):
    return np.asarray(image)[y : y + h, x : x + w, :3].max() < 12


def assert_refused(result, *messages):
    assert (result.status, result.stderr.count("\n")) == (1, 1) and not any(Path().glob("out.*"))
    for message in messages:
        assert message in result.stderr


@pytest.mark.parametrize("options", ["--blur", "--mosaic --shape box --margin 0.1", "--landmarks"])
def test_unedited_json_gives_the_same_images(run_command, options):
    stdout = run_command(f"in {options} --json -o first").stdout
    Path("f.json").write_text(stdout)
    assert run_command(f"in {options} --json -o second --faces f.json")[:2] == (0, stdout)
    assert Path("first/face.png").read_bytes() == Path("second/face.png").read_bytes()


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("f.json", json.dumps([{"file": "in/face.png", "faces": [BOX]}], indent=2), "utf-16"),
        ("f.json", json.dumps({"file": "in/face.png", "faces": [BOX | {"id": 0}]}), "utf-8"),
        ("boxes.json", '{"face.png": [[10, 20, 30, 40]]}', "utf-8"),
        ("boxes.json", '{"face.png": [[40, 60, -30, -40, true]]}', "utf-8"),
        ("info.dat", "in/face.png 1 10 20 30 40", "utf-8"),
    ],
)
def test_listed_boxes_replace_detection(run_command, name, text, encoding):
    Path(name).write_text(text, encoding)
    assert run_command(f"{HIDE_COMMAND} {name}")[:2] == (0, "10 20 30 40\n")
    output = np.asarray(Image.open("out.png"))
    assert is_black(output) and np.array_equal(output[:, 100:], make_scene(FACE_CENTER)[:, 100:])
    assert run_command(f"in/face.png --crop crops --margin 0 --faces {name}").status == 0
    assert Image.open("crops/face.png-face1.png").size == (30, 40)


def test_image_without_an_entry_is_not_written(run_command):
    write_records({"file": "in/none.png", "faces": []}, {"file": "in/face.png", "error": "damaged"})
    status, _, stderr = run_command("in --blur -o out --faces f.json")
    assert (status, os.listdir("out")) == (1, ["none.png"]) and "has no entry" in stderr


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"faces": [BOX | {"w": 0}]}, "above 0"),
        ({"faces": [{"x": 0.1, "y": 0.1, "w": 0.2, "h": 0.3}]}, "not fractions"),
        ({"faces": [BOX | {"x": "10"}]}, 'line 1: expected a number for "x"'),
        ({"faces": [BOX | {"y": float("nan")}]}, '"y"'),
        ({"faces": [BOX | {"x": 900}]}, "outside"),
        ({"faces": [BOX | {"id": -1}]}, '"id"'),
        ({"faces": [BOX | {"frame": [5, 2]}]}, "first, last"),
        ({"faces": [BOX | {"frame": 1}]}, "beyond"),
        ({"faces": [BOX | {"landmarks": [1, 2]}]}, "five"),
        ({"faces": [[10, 20, 30, 40]]}, "an object"),
        ({"faces": None}, "a list"),
        ({"width": 640, "height": 480}, "boxes for 640x480"),
    ],
)
def test_invalid_entry_is_refused(run_command, fields, message):
    write_records({"file": "in/face.png", "faces": [BOX]} | fields)
    assert_refused(run_command(f"{HIDE_COMMAND} f.json"), message)


@pytest.mark.parametrize("name", ["missing.json", "in/face.png"])
def test_file_without_boxes_is_refused(run_command, name):
    assert_refused(run_command(f"{HIDE_COMMAND} {name}"), name)


def test_repeated_key_is_refused(run_command):
    Path("f.json").write_text(
        f'{{"file": "in/face.png", "faces": [{json.dumps(BOX)}], "faces": []}}'
    )
    assert_refused(run_command(f"{HIDE_COMMAND} f.json"), '"faces" twice')


@pytest.mark.parametrize(("width", "height"), [(640, 240), (240, 320)])
def test_labels_from_before_cropping_or_rotating_are_refused(run_command, width, height):
    path = write_labelme(RECTANGLE, imageWidth=width, imageHeight=height)
    assert_refused(run_command(f"{HIDE_COMMAND} {path}"), f"has boxes for {width}x{height}")


def test_labels_of_a_resized_copy_are_scaled(run_command):
    path = write_labelme(RECTANGLE, imageWidth=160, imageHeight=120)
    assert run_command(f"{HIDE_COMMAND} {path}")[:2] == (0, "20 40 60 80\n")


def test_two_formats_for_one_image_must_agree(run_command):
    write_file(Path("in/face.xml"), make_voc_xml([("face", 0, BOX.values())], size=IMAGE_SIZE))
    write_labelme(RECTANGLE, make_shape("rectangle", [100, 20], [130, 60]))
    assert_refused(run_command(f"{HIDE_COMMAND} in"), "face.xml", "face.json")

    write_labelme(RECTANGLE)
    write_labelme(RECTANGLE, image="none.png")
    assert run_command("in --solid -o hidden --faces in").status == 0
    assert is_black(Image.open("hidden/face.png")) and is_black(Image.open("hidden/none.png"))

    Path("in/boxes.csv").write_text("face.png,100,20,30,40\n")
    assert_refused(run_command(f"{HIDE_COMMAND} in"), "boxes.csv")


def test_label_file_that_matches_two_images_is_refused(run_command):
    Image.fromarray(make_scene()).save("in/face.jpg")
    Path("in/face.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert_refused(run_command(f"{HIDE_COMMAND} in"), "face.jpg", "face.png")


def test_annotations_apply_only_to_the_first_page(run_command):
    page = Image.open("in/face.png")
    page.save("in/pages.tif", save_all=True, append_images=[page.rotate(180)])
    path = write_labelme(RECTANGLE, image="pages.tif")
    result = run_command(f"in/pages.tif --solid -o out.tif --faces {path}")
    assert_refused(result, "no entry for frame 1")


def test_outlines_and_crowd_boxes_are_hidden(run_command):
    outline = [[100, 20], [130, 20], [130, 60], [100, 60], [100, 20]]
    labelme_path = write_labelme(RECTANGLE, make_shape("linestrip", *outline))
    items = [{"bbox": [10, 20, 30, 40], "iscrowd": 1}, {"segmentation": [sum(outline, [])]}]
    coco_path = write_coco_file(Path("coco.json"), items, image={"file_name": "in/face.png"})
    for path in labelme_path, coco_path:
        result = run_command(f"{HIDE_COMMAND} {path}")
        assert result[:2] == (0, "10 20 30 40\n100 20 30 40\n")
        assert is_black(Image.open("out.png"), **OTHER_BOX)


@pytest.mark.parametrize(
    "shape",
    [
        make_shape("point", [250, 120]),
        make_shape("point", [250, 120], label="nose", group=7),
        make_shape("line", [250, 120], [280, 160]),
        make_shape("rectangle", [250, 120], [250, 160]),
        make_shape("rectangle", [250, 120], [250.2, 120.3]),
    ],
)
def test_shape_without_an_area_is_refused_outside_every_box(run_command, shape):
    path = write_labelme(RECTANGLE, shape)
    assert_refused(run_command(f"{HIDE_COMMAND} {path}"), "without an area at 250, 120")
    write_labelme(make_shape("rectangle", [240, 110], [290, 170]), shape)
    assert run_command(f"{HIDE_COMMAND} {path}")[:2] == (0, "240 110 50 60\n")


def test_key_points_without_a_box_are_refused(run_command):
    items = [{"bbox": [10, 20, 30, 40]}, {"keypoints": [250, 120, 2]}]
    write_coco_file(Path("coco.json"), items, image={"file_name": "in/face.png"})
    assert_refused(run_command(f"{HIDE_COMMAND} coco.json"), "without an area at 250, 120")


def test_landmarks_of_a_deleted_detection_are_ignored(run_command):
    run_command("in/face.png --labels in")
    shapes = json.loads(Path("in/face.json").read_text())["shapes"]
    points = [shape for shape in shapes if shape["shape_type"] == "point"]
    path = write_labelme(RECTANGLE, *points)
    assert points and run_command(f"{HIDE_COMMAND} {path}")[:2] == (0, "10 20 30 40\n")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"file": "in/fcae.png"}, "does not exist"),
        ({"file": "face.png"}, "does not exist"),
        ({"file": "copy/face.png"}, "another copy"),
        ({"file": "hidden/face.jpg"}, "another copy"),
        ({"frame": 0}, 'without a "file"'),
    ],
)
def test_entry_that_names_no_input_is_refused(run_command, astronaut, fields, message):
    Image.open(astronaut).save("in/face.png")
    shutil.copytree("in", "copy")
    os.mkdir("hidden")
    run_command("in/face.png --solid -o hidden/face.jpg")
    write_records({"file": "in/face.png", "faces": [BOX]}, fields | {"faces": [OTHER_BOX]})
    assert_refused(run_command(f"{HIDE_COMMAND} f.json"), message)


def test_one_list_serves_a_subset_of_its_images(run_command, astronaut):
    shutil.copytree("in", "copy")
    os.mkdir("other")
    Image.open(astronaut).resize(IMAGE_SIZE).save("other/face.png")
    write_records(
        {"file": "in/face.png", "faces": [BOX]},
        {"file": "copy/face.png", "faces": [BOX]},
        {"file": "in/none.png", "faces": [OTHER_BOX]},
        {"file": "other/face.png", "faces": [OTHER_BOX]},
        {"file": "deleted.png", "faces": []},
    )
    assert run_command(f"{HIDE_COMMAND} f.json")[:2] == (0, "10 20 30 40\n")


def test_video_box_spans_frames_and_every_frame_needs_an_entry(run_command):
    write_clip("in.mp4", [make_scene()] * 6)
    write_records({"frame": [0, 5], "faces": []}, {"frame": [2, 4], "faces": [BOX]})
    command = "video in.mp4 --solid --margin 1 -o out.mp4 --faces f.json"
    assert run_command(command).status == 0
    is_hidden = [is_black(frame, w=55) for frame in read_clip("out.mp4")[0]]
    assert is_hidden == [False, False, True, True, True, False]
    assert run_command("video in.mp4 --faces f.json").stdout.splitlines()[0] == "2 1 10 20 30 40"

    first_output = Path("out.mp4").read_bytes()
    write_records({"frame": [0, 3], "faces": [BOX]})
    status, _, stderr = run_command(command + " --overwrite")
    assert status == 1 and "no entry for frame 4" in stderr
    assert Path("out.mp4").read_bytes() == first_output


def test_list_for_images_leaves_the_existing_video_output(run_command):
    write_clip("in.mp4", [make_scene()] * 2)
    write_records({"file": "in/face.png", "faces": [BOX]})
    Path("out.mp4").write_text("old")
    status, _, stderr = run_command("video in.mp4 --blur -o out.mp4 --overwrite --faces f.json")
    assert (status, Path("out.mp4").read_text()) == (1, "old") and "has no entry" in stderr


def test_video_line_with_a_file_is_refused(run_command):
    write_clip("in.mp4", [make_scene()] * 2)
    write_records({"frame": [0, 1], "faces": []}, {"file": "in.mp4", "frame": 1, "faces": [BOX]})
    assert_refused(run_command("video in.mp4 --blur -o out.mp4 --faces f.json"), 'no "file"')


def test_annotated_frames_are_matched_by_index_and_size(run_command):
    write_clip("in.mp4", [make_scene()] * 2)
    for name in "frame_000.png", "frame_001.png", "other_001.png":
        shutil.copy("in/none.png", name)
    rows = "frame_000.png 0\nframe_001.png 1 10 20 30 40\n"
    Path("info.dat").write_text(rows)
    command = "video in.mp4 --faces info.dat"
    assert run_command(command) == (0, "1 1 10 20 30 40\n", "")

    Path("info.dat").write_text(rows + "other_001.png 0\n")
    assert_refused(run_command(command), "named as frame 1")
    Path("info.dat").write_text(rows)
    Image.open("in/none.png").reduce(2).save("frame_001.png")
    assert_refused(run_command(command), "has boxes for 160x120")
    os.remove("frame_001.png")
    assert_refused(run_command(command), "cannot open its image")
