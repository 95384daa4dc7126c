"""Resuming from a checkpoint, and protecting any other file at its path."""

import shutil

import pytest

from facedetect import FacedetectError, train
from facedetect.model.serialization import load_model, resolve_model_path
from tests.helpers.paths import TEST_DATA_DIRECTORY
from tests.training.synthetic import QUICK_OPTIONS, interrupt_at_stage


def train_until_stage(directories, output, number):
    with pytest.raises(KeyboardInterrupt):
        train(*directories, output, **QUICK_OPTIONS | {"progress": interrupt_at_stage(number)})


def test_a_resumed_run_gives_the_same_file(card_directories, card_model_path, tmp_path):
    output = tmp_path / "resumed.npz"
    scan_stage_count = len(load_model(card_model_path).scan.stage_sizes)
    for number in 2, scan_stage_count, scan_stage_count + 1:  # the last is in the forest
        train_until_stage(card_directories, output, number)
        assert not output.exists()
    lines = []
    train(*card_directories, output, **QUICK_OPTIONS | {"progress": lines.append})
    assert any(line.startswith(f"resuming after stage {scan_stage_count + 1}") for line in lines)
    assert output.read_bytes() == card_model_path.read_bytes()
    assert list(tmp_path.iterdir()) == [output]


def test_the_checkpoint_of_another_run_is_refused(card_directories, tmp_path):
    cards, others = card_directories
    output, checkpoint = tmp_path / "m.npz", tmp_path / "m.npz.checkpoint"
    train_until_stage(card_directories, output, 1)
    content = checkpoint.read_bytes()
    with pytest.raises(FacedetectError, match="other settings"):
        train(cards, others, output, seed=1, overwrite=True, **QUICK_OPTIONS)
    subset = shutil.copytree(others, tmp_path / "subset", ignore=shutil.ignore_patterns("3.*"))
    with pytest.raises(FacedetectError, match="other data"):
        train(cards, subset, output, **QUICK_OPTIONS)
    assert checkpoint.read_bytes() == content


@pytest.mark.parametrize("kind", ["text", "shipped model", "no history", "finished model"])
def test_another_file_at_the_checkpoint_path_is_refused(
    kind, card_directories, card_model_path, tmp_path
):
    content = {
        "text": b"notes",
        "shipped model": resolve_model_path("fast").read_bytes(),
        "no history": (TEST_DATA_DIRECTORY / "format-2.npz").read_bytes(),
        "finished model": card_model_path.read_bytes(),  # of the same data and settings
    }[kind]
    checkpoint = tmp_path / "m.npz.checkpoint"
    checkpoint.write_bytes(content)
    with pytest.raises(FacedetectError, match="is not a checkpoint"):
        train(*card_directories, tmp_path / "m.npz", trees=80, overwrite=True, progress=pytest.fail)
    assert checkpoint.read_bytes() == content


def test_a_dangling_link_at_the_checkpoint_path_is_refused(card_directories, tmp_path):
    (tmp_path / "m.npz.checkpoint").symlink_to(tmp_path / "absent")
    with pytest.raises(FacedetectError, match="is not a checkpoint"):
        train(*card_directories, tmp_path / "m.npz", progress=pytest.fail)


def test_a_file_that_replaces_the_checkpoint_during_the_run_is_kept(card_directories, tmp_path):
    output, checkpoint = tmp_path / "m.npz", tmp_path / "m.npz.checkpoint"
    lines = []

    def replace_checkpoint(line):
        lines.append(line)
        if line.startswith("stage 1:"):
            checkpoint.write_text("notes")

    train(*card_directories, output, trees=6, progress=replace_checkpoint)
    assert checkpoint.read_text() == "notes" and load_model(output).tree_count > 2
    assert sum("no longer this run's" in line for line in lines) == 1
