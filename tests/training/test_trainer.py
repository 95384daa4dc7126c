"""Training end to end, and the rules for its output file."""

import shutil

import numpy as np
import pytest
from PIL import Image

from facedetect import Detector, FacedetectError, train
from facedetect.model.serialization import load_model
from tests.helpers.reference import make_texture
from tests.training.synthetic import QUICK_OPTIONS, draw_card_image, interrupt_at_stage


def assert_detects_cards(model):
    detector = Detector(model)
    rng = np.random.default_rng(99)
    for height in 24, 37, 60:
        image, box = draw_card_image(rng, height)
        (face,) = detector.detect(image)
        assert (face.x, face.y, face.w, face.h) == pytest.approx(box, abs=0.15 * height)
    assert detector.detect(make_texture(rng, 200, 200)) == []


@pytest.fixture(scope="module")
def unlearnable_directories(tmp_path_factory):
    """Positives and negatives that are cut from the same kind of texture."""
    rng = np.random.default_rng(5)
    directories = tmp_path_factory.mktemp("positives"), tmp_path_factory.mktemp("negatives")
    for directory, count, side in zip(directories, (60, 30), (40, 140), strict=True):
        for index in range(count):
            pixels = make_texture(rng, 140, 140)[:side, :side]
            Image.fromarray(pixels).save(directory / f"{index}.png")
    return directories


def test_the_command_trains_a_detector_from_crops(card_directories, tmp_path, run_cli):
    output = tmp_path / "cards.npz"
    status, _, stderr = run_cli("train", *card_directories, "-o", output, "--trees", 120)
    assert status == 0
    assert stderr.count("skipped") == 1 and "broken.png" in stderr
    assert "stage 1: 2 learners" in stderr and "held-out hit rate" in stderr and " left" in stderr
    assert "not mirrored" in stderr and "warning" not in stderr
    assert "finds 20 of 20 objects" in stderr and "what would help most" in stderr
    assert list(tmp_path.iterdir()) == [output]
    model = load_model(output)
    assert model.scan.window[0] > model.scan.window[1] and len(model.cascades) == 2
    assert model.training["verdict"]["useful"] and not model.uses_color
    assert_detects_cards(output)


def test_annotated_images_need_no_negative_directory(card_annotations):
    assert_detects_cards(train(card_annotations, **QUICK_OPTIONS))


def test_the_same_seed_gives_the_same_file_on_any_number_of_threads(
    card_directories, card_model_path, tmp_path
):
    for seed in 0, 1:
        train(*card_directories, tmp_path / str(seed), threads=3, seed=seed, **QUICK_OPTIONS)
    assert (tmp_path / "0").read_bytes() == card_model_path.read_bytes()
    assert (tmp_path / "1").read_bytes() != card_model_path.read_bytes()


def test_the_model_is_saved_with_advice_when_the_negatives_run_out(card_directories, tmp_path):
    lines = []
    train(*card_directories, tmp_path / "m.npz", classic=True, stages=100, progress=lines.append)
    assert any("run out" in line and "add whole photographs" in line for line in lines)
    assert 0 < len(load_model(tmp_path / "m.npz").scan.stage_sizes) < 100


def test_a_useless_model_is_saved_to_a_new_path_but_the_command_fails(
    unlearnable_directories, tmp_path, run_cli
):
    output = tmp_path / "m.npz"
    status, _, stderr = run_cli("train", *unlearnable_directories, "-o", output, "--trees=48")
    assert status == 1 and "saved, but the detector is of little use" in stderr.splitlines()[-1]
    assert not load_model(output).training["verdict"]["useful"]


def test_a_useless_model_does_not_replace_an_existing_one(
    unlearnable_directories, card_model_path, tmp_path, run_cli
):
    output = shutil.copy(card_model_path, tmp_path / "m.npz")
    options = "-o", output, "--trees=48", "--overwrite"
    status, _, stderr = run_cli("train", *unlearnable_directories, *options)
    assert status == 1 and "not replaced" in stderr and "saved" not in stderr
    assert output.read_bytes() == card_model_path.read_bytes()
    assert list(tmp_path.iterdir()) == [output]


def test_an_existing_model_is_replaced_only_with_overwrite(card_directories, tmp_path, run_cli):
    output = tmp_path / "my.npz"
    output.touch()  # an empty file is always replaced
    arguments = "train", *card_directories, "--trees", 4, "-o", output
    assert run_cli(*arguments).status == 0
    original = output.read_bytes()
    status, _, stderr = run_cli(*arguments, "--seed", 1)
    assert status == 1 and "--overwrite" in stderr and output.read_bytes() == original
    assert len(stderr.splitlines()) == 1  # no image was read
    assert run_cli(*arguments, "--seed", 1, "--overwrite").status == 0
    assert output.read_bytes() != original


def test_an_interrupted_run_leaves_the_existing_model(card_directories, card_model_path, tmp_path):
    output = shutil.copy(card_model_path, tmp_path / "m.npz")
    with pytest.raises(KeyboardInterrupt):
        train(*card_directories, output, overwrite=True, progress=interrupt_at_stage(1))
    assert output.read_bytes() == card_model_path.read_bytes()


def test_an_unusable_output_is_refused_before_training(card_directories, tmp_path):
    for output, message in [
        (tmp_path / "absent" / "m.npz", "cannot write"),
        (card_directories[1] / "0.png", "not replaced"),
        (tmp_path, "is a directory"),
        (tmp_path / "m.xml", "XML cannot express"),
    ]:
        with pytest.raises(FacedetectError, match=message):
            train(*card_directories, output, overwrite=True, progress=pytest.fail)


def test_the_command_passes_on_every_source(tmp_path, monkeypatch, run_cli):
    calls = []

    def record_call(faces, non_faces, *_, **__):
        calls.append((faces, non_faces))
        raise KeyboardInterrupt

    monkeypatch.setattr("facedetect.training.trainer.train", record_call)
    command = "train a --faces b --non-faces d --faces c --non-faces e -o"
    assert run_cli(*command.split(), tmp_path / "m.npz").status == 130
    assert calls == [(["a", "b", "c"], ["d", "e"])]
