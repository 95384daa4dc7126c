"""Reading and checking the training data."""

import shutil

import pytest
from PIL import Image

from facedetect import FacedetectError, train
from facedetect.datasets import is_held_out
from facedetect.training.data.loading import load_training_set
from facedetect.training.data.sources import find_negative_images
from tests.training.synthetic import ORANGE, collect_startup_output, discard_line, write_face_set


def test_likely_mistakes_are_reported_before_training(card_directories):
    cards, others = card_directories
    assert "look swapped" in collect_startup_output(others, cards)
    assert "too few negatives" in collect_startup_output(cards, others / "0.png")


def test_several_sources_are_read_once_each(card_directories, card_annotations):
    cards, others = card_directories
    positives = [card_annotations, cards / "a", cards / "b", cards / "a"]
    assert "160 examples" in collect_startup_output(positives, [others])


def test_a_list_of_negatives_is_read_as_windows_writes_it(card_directories, tmp_path):
    cards, others = card_directories
    shutil.copytree(others, tmp_path / "my images")
    rows = ["my images\\0.png", "", "#1.png", "./my images/crop 2.png ", others / "3.png"]
    list_path = tmp_path / "bg.txt"
    list_path.write_text("\r\n".join(map(str, rows)), "utf-8-sig")
    expected = [tmp_path / "my images/0.png", tmp_path / "my images/crop 2.png", rows[-1]]
    assert list(find_negative_images(list_path)) == list(map(str, expected))
    list_path.write_text(f"{rows[0]}\nabsent.png")
    assert "absent.png" in collect_startup_output(cards, list_path)
    for text, message in ("", "lists no image"), ("absent.png", "line 1: expected the path"):
        list_path.write_text(text)
        with pytest.raises(FacedetectError, match=message):
            train(cards, list_path)


def test_unusable_data_is_refused(card_directories, tmp_path):
    cards, others = card_directories
    empty = tmp_path / "empty"
    empty.mkdir()
    few = shutil.copytree(cards / "a", tmp_path / "few", ignore=shutil.ignore_patterns("??.*"))
    mixed = shutil.copytree(others, tmp_path / "mixed")
    shutil.copy(cards / "a/0.png", mixed / "renamed.png")
    for positives, negatives, message in [
        (empty, others, "no readable image"),
        (cards, empty, "no readable image"),
        (cards, tmp_path / "absent", "no such"),
        (cards, None, "second directory"),
        (few, others, "5 usable examples"),
        (cards, mixed, "renamed.png are the same file"),
    ]:
        with pytest.raises(FacedetectError, match=message):
            load_training_set(positives, negatives, threads=1, warn=discard_line)


@pytest.mark.parametrize("size", [(600, 12), (12, 600), (2000, 1)])
@pytest.mark.parametrize("classic", [False, True])
def test_crops_too_thin_for_any_window_are_refused(tmp_path, card_directories, size, classic):
    for index in range(20):
        Image.new("L", size, index).save(tmp_path / f"{index}.png")
    with pytest.raises(FacedetectError, match=f"aspect ratio is {max(size) // min(size)}:1"):
        train(tmp_path, card_directories[1], classic=classic)


def test_reserved_files_are_never_read_and_partial_sets_are_marked(tmp_path_factory):
    full_set = write_face_set(tmp_path_factory.mktemp("full"), 200)
    partial_set = write_face_set(tmp_path_factory.mktemp("partial"), 40, (ORANGE, ORANGE))
    reserved_paths = list(
        filter(is_held_out, [*full_set.glob("*.bmp"), *partial_set.glob("*.bmp")])
    )
    for path in reserved_paths:
        path.write_text("not an image")
    warnings = []
    options = {"partial_paths": [partial_set], "threads": 1, "warn": warnings.append}
    images = load_training_set(full_set, None, reserve=True, **options).images
    expected = [
        directory == full_set
        for directory in (full_set, partial_set)
        for path in directory.glob("*.bmp")
        if path not in reserved_paths
    ]
    assert not warnings and [image.is_fully_labeled for image in images] == expected
    load_training_set(full_set, None, **options)
    assert len(warnings) == len(reserved_paths) > 0
