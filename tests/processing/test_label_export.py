"""`--labels` writes what `train` and `evaluate` read back, and keeps a user's corrections."""

import glob
import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import ExifTags, Image

from facedetect.datasets import read_photos
from facedetect.io.image_formats import has_image_suffix
from facedetect.processing.label_export import get_default_label

FILE_NAMES = {"labelme": "a.json", "voc": "a.xml", "yolo": "a.txt", "coco": "annotations.json"}
IMAGE_NAMES = ("a.jpg", "sub/a.JPG", "sub/é <&> 1.jpg", "sub/é <&> 1.png", "classes.png")
SECOND_CLASS_BOX = [5, 6, 30, 40]


@pytest.fixture(autouse=True)
def images(astronaut, tmp_path, monkeypatch):
    """Images in in/ that share stems, each with its face at another position."""
    monkeypatch.chdir(tmp_path)
    os.makedirs("in/sub")
    for index, name in enumerate((*IMAGE_NAMES, "rotated.jpg")):
        image = Image.open(astronaut).crop((100 + 9 * index, 0, 350, 210))
        exif = Image.Exif()
        if name == "rotated.jpg":
            image = image.transpose(Image.Transpose.ROTATE_90)
            exif[ExifTags.Base.Orientation] = 6
        image.save(f"in/{name}", exif=exif)
    Image.new("L", (80, 60)).save("in/wall.png")


@pytest.fixture
def run_command(run_cli):
    return lambda command, *arguments: run_cli(*command.split(), *arguments, "-j1")


def read_by_name(path, root="in", **options):
    return {os.path.relpath(photo.path, root): photo for photo in read_photos(path, **options)}


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("directory", ["out/first", "in", "in/labels"])
@pytest.mark.parametrize("format", FILE_NAMES)
def test_labels_round_trip(run_command, format, directory):
    command = f"in --json --landmarks --labels {directory} --label-format {format}"
    status, stdout, stderr = run_command(command, "--label", 'no: "<é>"')
    assert status == 0 and "model-labelled 7 of 7" in stderr
    assert ("rename" in stderr) == (format != "coco")
    records = map(json.loads, stdout.splitlines())
    detections = {os.path.relpath(record["file"], "in"): record["faces"] for record in records}
    assert sorted(map(len, detections.values())) == [0] + [1] * 6
    Path("faces.jsonl").write_text(stdout)
    shutil.copytree("in", "copy")
    for photos in (
        read_by_name(directory, labels=['no: "<é>"']),
        read_by_name(directory, "copy", images="copy"),
        read_by_name("faces.jsonl"),
    ):
        assert photos.keys() == detections.keys()
        for name, faces in detections.items():
            assert photos[name].boxes.tolist() == [[face[key] for key in "xywh"] for face in faces]
            if faces and format != "voc":
                landmarks = photos[name].attributes["landmarks"]
                np.testing.assert_allclose(landmarks, [faces[0]["landmarks"]], atol=1e-4)


def test_files_have_the_fields_that_labeling_tools_require(run_command):
    for format in FILE_NAMES:
        run_command(f"in --labels {format} --label-format {format}")
    content = json.loads(Path("labelme/sub/a.json").read_text())
    assert (content["imagePath"], content["imageData"]) == ("../../in/sub/a.JPG", None)
    rotated = json.loads(Path("labelme/rotated.json").read_text())
    stored_size = Image.open("in/rotated.jpg").size
    assert (rotated["imageHeight"], rotated["imageWidth"]) == stored_size
    assert ElementTree.parse("voc/sub/a.xml").findtext("filename") == "a.JPG"
    # labelImg reads five numbers in a row, and a class list in the same directory.
    assert len(Path("yolo/sub/a.txt").read_text().split()) == 5
    assert Path("yolo/sub/classes.txt").read_text() == "face\n"
    entries = json.loads(Path("coco/annotations.json").read_text())["images"]
    assert "sub/a.JPG" in [entry["file_name"] for entry in entries]


@pytest.mark.parametrize("format", FILE_NAMES)
def test_file_that_differs_is_replaced_only_with_overwrite(run_command, format):
    command = f"in --labels out --label-format {format}"
    path = Path("out", FILE_NAMES[format])
    run_command(command + " --max-size 30")
    assert "--overwrite" in run_command(command).stderr
    assert len(read_by_name("out")["a.jpg"].boxes) == 0
    assert run_command(command + " --overwrite").status == 0
    assert len(read_by_name("out")["a.jpg"].boxes) == 1

    original_text = path.read_text()
    path.write_text(original_text + "\n")
    status, _, stderr = run_command(command)
    assert path.read_text() == original_text + "\n" and "--overwrite" in stderr
    assert status == (format == "coco")
    assert format == "coco" or "model-labelled 6 of 7" in stderr
    assert run_command(command + " --overwrite").status == 0 and path.read_text() == original_text


def test_failed_run_replaces_nothing(run_command):
    run_command("in --labels out --max-size 30")
    before = read_tree("out")
    Path("in/broken.jpg").write_text("not an image")
    assert run_command("in --labels out --overwrite").status == 1
    assert read_tree("out") == before


@pytest.mark.parametrize("format", FILE_NAMES)
def test_second_class_is_added_without_changing_the_first(run_command, format):
    first_command = f"in --labels out --landmarks --json --label-format {format}"
    run_command(first_command)
    first_class, before = read_by_name("out"), read_tree("out")
    Path("boxes.json").write_text(json.dumps({"in/a.jpg": [SECOND_CLASS_BOX]}))
    command = f"in/a.jpg --faces boxes.json --labels out --label-format {format} --label hat"

    stderr = run_command(command).stderr
    assert read_tree("out") == before
    assert "--overwrite" in stderr and "model-labelled 1" not in stderr

    assert "model-labelled 1 of 1" in run_command(command + " --overwrite").stderr
    assert read_by_name("out", labels=["hat"])["a.jpg"].boxes.tolist() == [SECOND_CLASS_BOX]
    for name, photo in read_by_name("out", labels=["face"]).items():
        assert photo.boxes.tolist() == first_class[name].boxes.tolist()
        for key in "label", "landmarks":
            assert str(photo.attributes[key].tolist()) == str(
                first_class[name].attributes[key].tolist()
            )
    if format == "yolo":
        assert Path("out/classes.txt").read_text() == "face\nhat\n"
        assert [len(row.split()) for row in Path("out/a.txt").read_text().splitlines()] == [20, 20]

    run_command(first_command + " --overwrite")
    assert read_by_name("out", labels=["hat"])["a.jpg"].boxes.tolist() == [SECOND_CLASS_BOX]
    assert len(read_by_name("out", labels=["face"])["a.jpg"].boxes) == 1
    assert "kept" not in run_command(first_command).stderr


@pytest.mark.parametrize("format", ["labelme", "voc", "coco"])
def test_second_class_is_refused_if_the_first_is_for_another_size(run_command, format):
    command = f"in/a.jpg --labels out --label-format {format}"
    run_command(command)
    before = read_tree("out")
    Image.open("in/a.jpg").resize((500, 420)).save("in/a.jpg")
    status, _, stderr = run_command(command + " --label hat --overwrite")
    assert status == 1 and "are for 250x210" in stderr and read_tree("out") == before


def test_later_run_adds_to_the_same_tree(run_command):
    run_command("in/a.jpg --labels out")
    run_command("in/sub/a.JPG --labels out")
    assert sorted(read_by_name("out")) == ["a.jpg", "sub/a.JPG"]
    shutil.copytree("in", "other")
    status, _, stderr = run_command("other --labels out")
    assert status == 1 and "holds the labels of" in stderr


def test_link_to_moved_images_is_replaced_only_with_overwrite(run_command):
    run_command("in/a.jpg --labels out --label-format voc")
    os.rename("in", "moved")
    status, _, stderr = run_command("moved/a.jpg --labels out --label-format voc")
    assert status == 1 and ".facedetect-images: already exists" in stderr
    assert run_command("moved/a.jpg --labels out --label-format voc --overwrite").status == 0
    assert list(read_by_name("out", "moved")) == ["a.jpg"]


def test_labels_follow_a_stem_that_becomes_shared_and_unshared(run_command):
    def list_label_names():
        return sorted(path.name for path in Path("out").glob("a.*"))

    run_command("in --labels out")
    Path("out/a.json").write_text('{"shapes": [], "imagePath": "../in/a.jpg"}')
    shutil.copy("in/classes.png", "in/a.png")
    run_command("in --labels out")
    assert list_label_names() == ["a.json", "a.png.json"]
    assert [len(read_by_name("out")[name].boxes) for name in ("a.jpg", "a.png")] == [0, 1]
    run_command("in --labels out --overwrite")
    assert list_label_names() == ["a.jpg.json", "a.png.json"]

    os.remove("in/a.png")
    run_command("in --labels out")
    assert list_label_names() == ["a.jpg.json", "a.png.json"]
    run_command("in --labels out --overwrite")
    assert list_label_names() == ["a.json", "a.png.json"]
    assert len(read_by_name("out")["a.jpg"].boxes) == 1


def test_data_yaml_is_read_as_its_directory(run_command):
    Path("in/notes.txt").write_text("taken in 1995")
    run_command("in --labels out --label-format yolo --landmarks")
    assert read_by_name("out/data.yaml", labels=["face"]).keys() == read_by_name("out").keys()


@pytest.mark.parametrize(
    ("image_directory", "directory", "is_usable"),
    [
        ("photos", "photos", True),
        ("set/images", "set/labels", True),
        ("set/images/train", "set/labels/train", True),
        ("photos", "out", False),
        ("set/images", "set/images", False),
    ],
)
def test_data_yaml_lists_only_images_whose_labels_ultralytics_finds(
    run_command, image_directory, directory, is_usable
):
    os.makedirs(f"{image_directory}/trip")
    shutil.copy("in/a.jpg", f"{image_directory}/trip")
    command = f"{image_directory} --labels {directory} --label-format yolo --landmarks"
    stderr = run_command(command).stderr
    config = yaml.safe_load(Path(directory, "data.yaml").read_text())
    assert ("train" in config) == is_usable == ("Ultralytics cannot" not in stderr)
    if is_usable:
        pattern = Path(directory, config["train"]).resolve() / "**/*.*"
        (image_path,) = filter(has_image_suffix, glob.glob(str(pattern), recursive=True))
        label_path = "/labels/".join(Path(image_path).as_posix().rsplit("/images/", 1))
        assert len(Path(label_path).with_suffix(".txt").read_text().split()) == 20


def test_existing_class_list_gives_the_class_index(run_command):
    os.mkdir("out")
    Path("out/classes.txt").write_bytes(b"cat\r\nface\r\n")
    assert run_command("in --labels out --label-format yolo --overwrite").status == 0
    assert read_by_name("out")["sub/a.JPG"].attributes["label"].tolist() == ["1"]
    assert Path("out/classes.txt").read_bytes() == b"cat\r\nface\r\n"
    status, _, stderr = run_command("in --labels out --label-format yolo --label dog")
    assert status == 1 and "--label: cat, face" in stderr


def test_data_yaml_of_the_enclosing_dataset_is_followed_and_never_replaced(run_command):
    os.mkdir("set")
    Path("set/data.yaml").write_text("names: [cat, face]")
    command = "in/a.jpg --labels set/labels/train --label-format yolo --overwrite"
    status, _, stderr = run_command(command + " --label dog")
    assert status == 1 and "has no class 'dog'; add it" in stderr
    assert run_command(command).status == 0
    assert Path("set/labels/train/a.txt").read_text().startswith("1 ")
    assert Path("set/data.yaml").read_text() == "names: [cat, face]"


def test_existing_rows_without_a_class_list_are_not_given_the_new_name(run_command):
    Path("in/wall.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    status, _, stderr = run_command("in --labels in --label-format yolo --overwrite")
    assert status == 1 and "classes without names" in stderr
    assert not os.path.exists("in/classes.txt")


def test_unreadable_image_does_not_become_a_background(run_command):
    Path("in/broken.jpg").write_text("not an image")
    status, _, stderr = run_command("in --labels out --label-format yolo")
    assert status == 1 and "broken.jpg" in stderr and "broken.jpg" not in read_by_name("out")


def test_manual_boxes_are_converted_but_not_overwritten(run_command):
    stdout = run_command("in --labels yolo --label-format yolo").stdout
    assert run_command("in --faces yolo --labels voc --label-format voc")[:2] == (0, stdout)
    command = "in --faces voc --labels voc --label-format voc --label x --overwrite"
    status, _, stderr = run_command(command)
    assert status == 1 and "is an input" in stderr


@pytest.mark.parametrize(
    ("model", "landmarks", "label"),
    [
        ("fast", False, "face"),
        ("models/my.npz", True, "face"),
        ("models/car.npz", False, "car"),
        ("haarcascade_frontalface_alt2.xml", False, "face"),
        ("haarcascade_eye.xml", False, "eye"),
    ],
)
def test_default_class_is_named_after_the_model(model, landmarks, label):
    assert get_default_label(model, has_landmarks=landmarks) == label


@pytest.mark.parametrize(
    "command",
    [
        "in --label out",
        "in --label-format yolo",
        "- --labels out",
        "in --labels out --label=",
        "in --labels out --label-format voc --landmarks",
        "in --labels in/a.jpg",
    ],
)
def test_invalid_command_gives_a_one_line_error(run_command, command):
    status, stdout, stderr = run_command(command)
    assert (status, stdout, stderr.count("\n")) == (1, "", 1) and not os.path.exists("out")
