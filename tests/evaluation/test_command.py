"""The `facedetect evaluate` command."""

import json

import pytest
from PIL import Image

from facedetect.detection.detector import SearchConfig
from tests.helpers.annotations import make_voc_xml, write_file
from tests.helpers.files import read_tree
from tests.helpers.image_files import encode_with_orientation, encode_with_pillow

PORTRAIT_BOUNDS = 128, 0, 384, 512  # in the astronaut image
PORTRAIT_FACE_BOX = 52, 70, 90, 106


@pytest.fixture
def forbid_detection(monkeypatch):
    """A function after whose call any detection fails the test."""

    def fail_test(*_):
        pytest.fail("detection started before the outputs were checked")

    return lambda: monkeypatch.setattr(SearchConfig, "find_faces", fail_test)


def measure_recall(run_cli, directory):
    status, stdout, stderr = run_cli("evaluate", directory, "--no-fit", "--json")
    assert (status, stderr) == (0, "")
    return json.loads(stdout)["recall"]


def test_annotated_images(run_cli, annotated_directory, tmp_path):
    output = tmp_path / "out"
    status, stdout, _ = run_cli("evaluate", annotated_directory, "--json", "--at", 1, "-o", output)
    summary = json.loads(stdout)
    assert (status, summary["images"], summary["objects"]) == (0, 2, 2)
    assert (summary["recall"], summary["false_positives"]) == (0.5, 1)
    assert summary["average_precision"] == pytest.approx(0.25)  # the two faces have equal scores
    assert summary["recall_at"][0]["recall"] == 0.5
    for name in "curves.png", "false-positives.png", "misses.png":
        assert Image.open(output / name).format == "PNG"


def test_label_studio_export_of_an_exif_rotated_image(run_cli, astronaut, tmp_path):
    """Label Studio states the stored size, but its boxes refer to the upright image."""
    upright_image = Image.open(astronaut).crop((0, 0, 512, 256))
    write_file(tmp_path / "images/a.jpg", encode_with_orientation(upright_image, 6, "JPEG"))
    export = {
        "info": {"contributor": "Label Studio"},
        "categories": [{"id": 1, "name": "face"}],
        "images": [{"id": 1, "file_name": "images/a.jpg", "width": 256, "height": 512}],
        "annotations": [{"id": 0, "image_id": 1, "category_id": 1, "bbox": [180, 70, 90, 106]}],
    }
    write_file(tmp_path / "result.json", json.dumps(export))
    assert measure_recall(run_cli, tmp_path) == 1


def test_voc_with_subdirectories(run_cli, astronaut, tmp_path):
    image = Image.open(astronaut).crop(PORTRAIT_BOUNDS)
    write_file(tmp_path / "JPEGImages/trip/a.jpg", encode_with_pillow(image, "JPEG"))
    xml = make_voc_xml([("face", 0, PORTRAIT_FACE_BOX)], filename="trip/a.jpg", size=image.size)
    write_file(tmp_path / "Annotations/trip/a.xml", xml)
    assert measure_recall(run_cli, tmp_path) == 1


def test_an_unreadable_image_is_named_and_the_rest_scored(run_cli, crop_directories, tmp_path):
    (crop_directories[0] / "broken.jpg").write_text("no image")
    status, stdout, stderr = run_cli("evaluate", *crop_directories, "-o", tmp_path / "out")
    assert status == 1 and "broken.jpg" in stderr
    assert "7 images, 3 objects, 1 skipped" in stdout
    assert "curves.png" in read_tree(tmp_path / "out")


def test_unsupported_files_are_counted_by_type(run_cli, crop_directories):
    for directory in crop_directories:
        (directory / "scan.pdf").write_bytes(b"%PDF-1.7\n")
    status, _, stderr = run_cli("evaluate", *crop_directories)
    assert (status, stderr) == (0, "facedetect: skipped 2 unsupported files: 2 PDF\n")


def test_a_failed_evaluation_keeps_the_earlier_report(run_cli, annotated_directory, tmp_path):
    command = "evaluate", annotated_directory, "-o", tmp_path / "out", "--overwrite"
    assert run_cli(*command).status == 0
    original_files = read_tree(tmp_path / "out")
    (annotated_directory / "b.png").write_text("no image")
    status, _, stderr = run_cli(*command, "--max-size", 30)
    assert status == 1 and "kept the earlier report" in stderr
    assert read_tree(tmp_path / "out") == original_files


def test_overwrite_gives_the_same_files_as_a_first_run(run_cli, annotated_directory, tmp_path):
    assert run_cli("evaluate", annotated_directory, "-o", tmp_path / "out").status == 0
    assert "false-positives/0001-b.png" in read_tree(tmp_path / "out")
    command = "evaluate", annotated_directory, "--max-size", 30, "-o"
    assert run_cli(*command, tmp_path / "out", "--overwrite").status == 0
    assert run_cli(*command, tmp_path / "expected").status == 0
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "expected")


@pytest.mark.parametrize(
    ("existing_file", "message"),
    [
        ("out/curves.png", "--overwrite"),
        ("out/false-positives/0007-old.png", "--overwrite"),
        ("out/misses", "not a writable directory"),
        ("out", "not a writable directory"),
    ],
)
def test_a_conflict_is_refused_before_detection(
    run_cli, annotated_directory, tmp_path, forbid_detection, existing_file, message
):
    write_file(tmp_path / existing_file, "user data")
    original_files = read_tree(tmp_path)
    forbid_detection()
    status, stdout, stderr = run_cli("evaluate", annotated_directory, "-o", tmp_path / "out")
    assert (status, stdout) == (1, "") and message in stderr
    assert read_tree(tmp_path) == original_files


def test_a_reports_crops_are_not_replaced_by_their_own_evaluation(
    run_cli, annotated_directory, tmp_path, forbid_detection
):
    output = tmp_path / "out"
    assert run_cli("evaluate", annotated_directory, "-o", output).status == 0
    forbid_detection()
    inputs = output / "misses", output / "false-positives"
    status, _, stderr = run_cli("evaluate", *inputs, "-o", output, "--overwrite")
    assert status == 1 and "contains input images" in stderr


def test_missing_matplotlib_is_reported_before_detection(
    run_cli, annotated_directory, tmp_path, forbid_detection, monkeypatch
):
    monkeypatch.setattr("facedetect.visualization.plots.find_spec", lambda _: None)
    forbid_detection()
    status, _, stderr = run_cli("evaluate", annotated_directory, "-o", tmp_path / "out")
    assert status == 1 and "pip install matplotlib" in stderr


@pytest.mark.parametrize("subcommand", ["evaluate", "train"])
def test_a_label_is_refused_for_crops(run_cli, crop_directories, tmp_path, subcommand):
    command = subcommand, *crop_directories, "-o", tmp_path / "out"
    status, _, stderr = run_cli(*command, "--label", "face")
    assert status == 1 and "--label has nothing to select" in stderr


@pytest.mark.parametrize("subcommand", ["evaluate", "train"])
def test_annotated_images_are_read_as_crops_only_on_request(
    run_cli, crop_directories, tmp_path, subcommand
):
    command = subcommand, *crop_directories, "-o", tmp_path / "out"
    write_file(
        crop_directories[0] / "annotations.xml", '<annotations><image><box xtl="1"/></image>'
    )
    status, _, stderr = run_cli(*command)
    assert status == 1 and "annotations.xml: contains labels" in stderr

    status, _, stderr = run_cli(*command, "--format", "crops")
    if subcommand == "train":
        assert "3 usable examples" in stderr
    else:
        assert status == 0
