"""`--review`: contact sheets of hidden and doubtful boxes."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facedetect import Face
from facedetect.anonymization.high_recall import HighRecallDetector, subtract_logit
from facedetect.anonymization.review import HIDDEN, ReviewTile, ReviewWriter
from facedetect.detection.pipeline import Pipeline
from facedetect.geometry import make_detections
from facedetect.io.output_transaction import OutputTransaction
from tests.helpers.clips import make_scene, read_clip, write_clip
from tests.helpers.files import read_tree


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("in")
    Image.fromarray(make_scene((250, 120))).save("in/face.png")
    Image.fromarray(make_scene()).save("in/none.png")
    write_clip("in.mp4", [make_scene()] * 3)


@pytest.mark.parametrize("command", ["in/none.png -o out.png", "video in.mp4 -o out.mp4"])
def test_a_doubtful_box_is_listed_and_its_line_hides_it(run_cli, monkeypatch, command):
    score = subtract_logit(HighRecallDetector().min_score, 1)
    detections = make_detections([[10, 20, 20, 24]], score)
    monkeypatch.setattr(Pipeline, "search_image", lambda *_: detections.copy())
    arguments = *command.split(), "--solid", "--review", "review", "-j", 1
    _, stdout, stderr = run_cli(*arguments, "--json")
    assert "1 doubtful" in stderr and Image.open("review/doubtful-001.jpg").width > 100

    Path("faces.json").write_text(stdout + Path("review/doubtful.jsonl").read_text())
    assert run_cli(*arguments, "--faces", "faces.json", "--overwrite").status == 0
    assert sorted(os.listdir("review")) == ["doubtful.jsonl", "hidden-001.jpg"]
    output = read_clip("out.mp4")[0][0] if "video" in command else Image.open("out.png")
    assert np.asarray(output)[20:44, 10:30, :3].max() < 12


@pytest.mark.parametrize(
    "command",
    [
        "in -o out --review out",
        "in -o out --review out/review",
        "in -o out --review OUT/review",
        "in -o out --review in/review",
        "in -o out --review link/review",
        "in/face.png -o out.png --review .",
        "in/face.png -o out/a.png --review out",
        "in/face.png -o link/a.png --review in",
        "video in.mp4 -o out.mp4 --review .",
        "video in.mp4 -o link/out.mp4 --review in",
    ],
)
def test_sheets_are_refused_among_inputs_and_outputs(run_cli, command):
    os.symlink("in", "link")
    paths_before = sorted(Path().rglob("*"))
    status, _, stderr = run_cli(*command.split(), "--blur")
    assert status == 1 and "show the faces" in stderr
    assert sorted(Path().rglob("*")) == paths_before


def test_an_identical_rerun_succeeds(run_cli):
    arguments = "in", "--blur", "-o", "out", "--review", "review"
    first = run_cli(*arguments)
    assert first.status == 0 and run_cli(*arguments) == first


def test_another_batchs_review_is_refused_before_any_image_is_processed(run_cli):
    assert run_cli("in", "--blur", "-o", "out", "--review", "review").status == 0
    shutil.copytree("in", "in2")
    review_before = read_tree("review")
    status, stdout, stderr = run_cli("in2", "--blur", "-o", "out2", "--review", "review")
    assert (status, stdout) == (1, "") and "--overwrite" in stderr
    assert read_tree("review") == review_before and not os.path.exists("out2")


@pytest.mark.parametrize("name", ["hidden-001.jpg", "hidden-002.jpg", "kept-001.jpg"])
def test_an_existing_sheet_is_replaced_or_deleted_only_with_overwrite(run_cli, name):
    os.mkdir("review")
    Path("review", name).write_text("earlier")
    arguments = "in/face.png", "--blur", "-o", "out.png", "--review", "review"
    status, _, stderr = run_cli(*arguments)
    assert status == 1 and name in stderr and Path("review", name).read_text() == "earlier"
    assert run_cli(*arguments, "--overwrite").status == 0
    assert sorted(os.listdir("review")) == ["doubtful.jsonl", "hidden-001.jpg"]
    assert Image.open("review/hidden-001.jpg").width > 100


def test_a_failed_run_keeps_the_earlier_review(run_cli):
    assert run_cli("in", "--blur", "-o", "out", "--review", "review").status == 0
    review_before = read_tree("review")
    Path("in/face.png").write_text("damaged")
    assert run_cli("in", "--blur", "-o", "out", "--review", "review", "--overwrite").status == 1
    assert read_tree("review") == review_before


def test_full_sheets_are_written_as_tiles_arrive():
    tile = ReviewTile.from_image(HIDDEN, Image.new("L", (50, 50)), Face(5, 5, 9, 9, 1), file="a")
    with OutputTransaction() as transaction:
        review = ReviewWriter("review", [], None, transaction, incremental=True)
        review.add([tile] * 130)
        assert sorted(os.listdir("review")) == ["hidden-001.jpg", "hidden-002.jpg"]
        assert review.save() == "to review in review: 130 hidden"
    assert (
        Image.open("review/hidden-003.jpg").height == Image.open("review/hidden-001.jpg").height / 6
    )
