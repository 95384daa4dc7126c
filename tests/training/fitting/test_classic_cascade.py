"""Classic Viola-Jones training, on drawn faces."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from facedetect import Detector, FacedetectError, train
from facedetect.model.serialization import load_model
from facedetect.opencv.classifier import CascadeClassifier
from facedetect.training import trainer
from facedetect.training.fitting.classic_cascade import select_passing_windows
from facedetect.training.presets import choose_config
from tests.helpers.opencv_reference import import_opencv4_oracle, make_texture, scan_reference
from tests.training.synthetic import discard_line, interrupt_at_stage

OPTIONS = frozendict(classic=True, stages=5, false_alarm_rate=0.2, progress=discard_line)


def draw_face(rng):
    face = np.full((16, 14), 170) + rng.integers(-50, 50, (16, 14))
    face[4:7, 2:5] = face[4:7, 9:12] = face[11:13, 4:10] = rng.integers(20, 90)
    return face.astype(np.uint8)


def choose_short_config(dataset, options):
    config = choose_config(dataset, options)
    boosting = replace(config.boosting, subsample_size=600, feature_pool_size=600, max_features=300)
    scan = replace(config.scan, sample_count=3000, max_mined_windows=2e6)
    return replace(config, boosting=boosting, scan=scan)


@pytest.fixture(scope="module", autouse=True)
def short_config():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(trainer, "choose_config", choose_short_config)
        yield


@pytest.fixture(scope="module")
def directories(tmp_path_factory, astronaut):
    rng = np.random.default_rng(0)
    faces, others = map(tmp_path_factory.mktemp, ["faces", "others"])
    for index in range(60):
        Image.fromarray(draw_face(rng)).save(faces / f"{index}.png")
    for index in range(10):
        Image.fromarray(make_texture(rng, 120, 150)).save(others / f"{index}.png")
        Image.open(astronaut).reduce(3).rotate(36 * index).save(others / f"{index}.jpg")
    return faces, others


@pytest.fixture(scope="module")
def model_path(directories, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "my.xml"
    train(*directories, path, threads=1, **OPTIONS)
    return path


@pytest.fixture(scope="module")
def image():
    """An image with a face of 28x32 pixels at (60, 40)."""
    rng = np.random.default_rng(1)
    pixels = make_texture(rng, 120, 150)
    pixels[40:72, 60:88] = np.kron(draw_face(rng), np.ones((2, 2)))
    return pixels


def test_stages_are_discrete_adaboost_and_meet_their_rates(model_path):
    model = load_model(model_path)
    cascade, stages = model.scan, model.training["stages"]
    assert (cascade.kind, cascade.window) == ("haar", (14, 16)) and len(cascade.stage_sizes) >= 3
    errors, alphas = (np.hstack([stage[key] for stage in stages]) for key in ("errors", "alphas"))
    np.testing.assert_allclose(alphas, np.log((1 - errors) / errors.clip(1e-12)) / 2)
    np.testing.assert_allclose(abs(cascade.votes), np.column_stack([alphas, alphas]), rtol=1e-3)
    for number, stage in enumerate(stages, 1):
        assert stage["training_error"] <= stage["bound"]
        assert stage["hit_rate"] > 0.98**number and stage["false_positive_rate"] < 0.3**number


def test_the_trainer_passes_the_same_windows_as_the_scan(directories, image):
    cascade = train(*directories, **OPTIONS | {"stages": 2, "depth": 2}).scan
    windows = np.lib.stride_tricks.sliding_window_view(image, (16, 14)).reshape(-1, 16, 14)
    expected = windows[scan_reference(cascade, windows)[0] == 2]
    assert set(cascade.tree_sizes) == {3} and 0 < len(expected) < len(windows) / 4
    assert np.array_equal(select_passing_windows(windows, cascade), expected)


def test_the_model_detects_the_object_at_default_settings(model_path, image):
    face = Detector(model_path).detect(image)[0]
    assert (face.x, face.y, face.w, face.h) == pytest.approx((60, 40, 28, 32), abs=4)


def test_opencv_finds_the_same_windows(model_path, image):
    with import_opencv4_oracle().start_oracle() as call_opencv:
        expected, _ = call_opencv(model_path, "detectMultiScale", image, 1.02, 0)
    assert len(expected) > 3
    assert np.array_equal(CascadeClassifier(model_path).detectMultiScale(image, 1.02, 0), expected)


@pytest.mark.parametrize("stage", [1, 2])
def test_a_resumed_run_on_more_threads_gives_the_same_file(
    stage, directories, model_path, tmp_path
):
    output = tmp_path / "my.xml"
    with pytest.raises(KeyboardInterrupt):
        train(*directories, output, **OPTIONS | {"progress": interrupt_at_stage(stage)})
    with pytest.raises(FacedetectError, match="other settings"):
        train(*directories, output, hit_rate=0.99, **OPTIONS)
    lines = []
    train(*directories, output, threads=3, **OPTIONS | {"progress": lines.append})
    assert f"resuming after stage {stage}" in lines[1]
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [model_path.read_bytes()]


def test_the_command_saves_the_model_when_the_negatives_run_out(directories, tmp_path, run_cli):
    options = "--classic --stages 99 --hit-rate 0.99 --false-alarm-rate 0.1 --window 12x13 -o"
    status, _, stderr = run_cli("train", *directories, *options.split(), tmp_path / "my.npz")
    assert status == 0 and "negatives have run out" in stderr
    model = load_model(tmp_path / "my.npz")
    assert model.scan.window == (12, 13)
    assert model.training["settings"]["scan"]["min_hit_rate"] == 0.99


def test_examples_that_the_scan_would_skip_are_refused(directories, tmp_path):
    faces, others = directories
    for path in faces.iterdir():
        Image.open(path).point(lambda level: level // 12).save(tmp_path / path.name)
    with pytest.raises(FacedetectError, match="too little contrast"):
        train(tmp_path, others, **OPTIONS)
