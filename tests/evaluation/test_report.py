"""The report directory, and how it replaces an earlier one."""

import shutil
from dataclasses import replace

import pytest
from PIL import Image

from facedetect.datasets import has_annotations
from facedetect.errors import FacedetectError
from facedetect.evaluation.report import save_pictures
from tests.helpers.evaluations import make_evaluation
from tests.helpers.files import read_tree

MISSED_BOXES = [[10, 20, 30, 40], [90, 20, 30, 30]]


@pytest.fixture
def report_directory(coordinate_image, tmp_path):
    """A report with two misses and no false positive."""
    directory = tmp_path / "new/report"
    save_pictures(make_evaluation(coordinate_image, MISSED_BOXES), directory)
    return directory


def test_a_report_has_curves_sheets_and_crop_directories(report_directory):
    assert set(read_tree(report_directory)) == {
        "curves.png",
        "false-positives.png",
        "misses.png",
        "misses/0001-coordinates.png",
        "misses/0002-coordinates.png",
    }
    assert (report_directory / "false-positives").is_dir()
    assert not has_annotations(report_directory / "misses")


def test_only_an_identical_report_needs_no_overwrite(coordinate_image, report_directory):
    original_files = read_tree(report_directory)
    save_pictures(make_evaluation(coordinate_image, MISSED_BOXES), report_directory)
    with pytest.raises(FacedetectError, match="--overwrite"):
        save_pictures(make_evaluation(coordinate_image, MISSED_BOXES[:1]), report_directory)
    assert read_tree(report_directory) == original_files


def test_a_stale_crop_is_refused_without_overwrite(coordinate_image, tmp_path):
    (tmp_path / "out/misses").mkdir(parents=True)
    shutil.copy(coordinate_image, tmp_path / "out/misses/0009-old.png")
    with pytest.raises(FacedetectError, match="0009-old.png: is left from an earlier run"):
        save_pictures(make_evaluation(coordinate_image, MISSED_BOXES), tmp_path / "out")
    assert list(read_tree(tmp_path / "out")) == ["misses/0009-old.png"]


def test_overwrite_deletes_stale_crops_but_not_other_files(coordinate_image, report_directory):
    misses = report_directory / "misses"
    shutil.copy(coordinate_image, misses / "added.png")
    evaluation = make_evaluation(coordinate_image, [[50, 20, 30, 40]])
    save_pictures(evaluation, report_directory, overwrite=True)
    assert list(read_tree(misses)) == ["0001-coordinates.png", "added.png"]
    assert Image.open(misses / "0001-coordinates.png").getpixel((0, 0))[:2] == (50, 20)


def test_a_failed_report_leaves_the_earlier_one_as_it_was(
    coordinate_image, report_directory, tmp_path
):
    (report_directory / "false-positives").rmdir()
    (report_directory / "false-positives").write_text("not a directory")
    original_files = read_tree(report_directory)
    renamed_image = shutil.copy(coordinate_image, tmp_path / "renamed.png")
    with pytest.raises(FacedetectError, match="cannot create directory"):
        save_pictures(
            make_evaluation(renamed_image, MISSED_BOXES), report_directory, overwrite=True
        )
    assert read_tree(report_directory) == original_files


@pytest.mark.parametrize(
    ("input_name", "message"),
    [("misses.png", "is an input"), ("misses/0001-coordinates.png", "contains input images")],
)
def test_an_input_is_never_replaced(coordinate_image, report_directory, input_name, message):
    original_files = read_tree(report_directory)
    evaluation = make_evaluation(coordinate_image, MISSED_BOXES)
    evaluation = replace(evaluation, paths=[report_directory / input_name])
    with pytest.raises(FacedetectError, match=message):
        save_pictures(evaluation, report_directory, overwrite=True)
    assert read_tree(report_directory) == original_files
