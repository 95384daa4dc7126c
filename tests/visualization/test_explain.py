"""`facedetect explain`, with and without a training history."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

from facedetect.errors import FacedetectError
from facedetect.model.serialization import load_model
from facedetect.model.types import Model
from facedetect.visualization.explain import explain
from tests.helpers.files import read_tree
from tests.helpers.image_files import load_portrait
from tests.helpers.paths import TEST_DATA_DIRECTORY

PLOT_NAMES = "features", "rounds", "errors", "stages", "survival"


@pytest.fixture(scope="module")
def small_model():
    """The first three stages of a cascade, without a training history."""
    return Model((load_model(TEST_DATA_DIRECTORY / "format-2.npz").scan.slice_stages(0, 3),))


@pytest.fixture
def portrait_path(tmp_path):
    load_portrait().save(path := tmp_path / "portrait.png")
    return path


@pytest.mark.parametrize("model", [Path("fast"), TEST_DATA_DIRECTORY / "format-3.npz"])
def test_a_trained_model_has_every_plot(run_cli, tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    status, stdout, stderr = run_cli("explain", model)
    assert (status, stderr) == (0, "")
    assert stdout.split() == [f"{model.stem}-explained/{name}.png" for name in PLOT_NAMES]
    for path in stdout.split():  # data is drawn in color, and the axes in gray
        saturation = Image.open(path).convert("RGB").convert("HSV").getchannel("S")
        assert np.max(saturation) > 100


def test_the_plots_that_an_opencv_cascade_lacks_are_named(run_cli, tmp_path):
    model_path = skimage.data.lbp_frontal_face_cascade_filename()
    status, _, stderr = run_cli("explain", model_path, "-o", tmp_path)
    assert status == 0 and list(read_tree(tmp_path)) == ["features.png", "stages.png"]
    assert "no training history; not drawn: rounds, errors, survival" in stderr


@pytest.mark.parametrize(
    "stages",
    [3, [], [{}] * 3, [{"training_error": 0.1}], [{"errors": ["x"], "bound": 1, "hit_rate": None}]],
)
def test_a_damaged_history_is_ignored(small_model, tmp_path, stages):
    paths = explain(replace(small_model, training={"mean_object": "x", "stages": stages}), tmp_path)
    assert [name for name, path in paths.items() if path] == ["features", "stages"]


@pytest.mark.parametrize("size", [(120, 90), (1, 1)])
def test_an_image_has_a_frame_for_each_stage(small_model, astronaut, tmp_path, size):
    Image.open(astronaut).resize(size).save(image_path := tmp_path / "a.png")
    paths = explain(small_model, tmp_path, photo=image_path)
    with Image.open(paths["animation"]) as animation:
        assert animation.n_frames == 1 + 3 + 1  # all windows, the stages, the detections
        assert Image.open(paths["windows"]).width > 4 * animation.width


def test_transparent_pixels_are_drawn_as_the_detector_reads_them(small_model, tmp_path):
    Image.new("RGBA", (40, 40), (255, 0, 0, 0)).save(image_path := tmp_path / "a.png")
    with Image.open(explain(small_model, tmp_path, photo=image_path)["animation"]) as animation:
        animation.seek(animation.n_frames - 1)
        assert animation.convert("RGB").getpixel((240, 280)) == (255, 255, 255)


def test_only_an_identical_rerun_needs_no_overwrite(small_model, portrait_path, tmp_path):
    output = tmp_path / "out"
    paths = explain(small_model, output, photo=portrait_path)
    original_files = read_tree(output)
    assert explain(small_model, output, photo=portrait_path) == paths

    load_portrait().rotate(180).save(portrait_path)
    with pytest.raises(FacedetectError, match="windows.png: already exists"):
        explain(small_model, output, photo=portrait_path)
    assert read_tree(output) == original_files


@pytest.mark.parametrize("name", ["rounds.png", "windows.gif"])
def test_a_stale_output_is_refused_or_deleted(small_model, tmp_path, name):
    (tmp_path / name).write_text("from another model")
    (tmp_path / "notes.txt").write_text("user data")
    with pytest.raises(FacedetectError, match=f"{name}: is left from an earlier run"):
        explain(small_model, tmp_path)
    assert set(read_tree(tmp_path)) == {name, "notes.txt"}
    explain(small_model, tmp_path, overwrite=True)
    assert set(read_tree(tmp_path)) == {"features.png", "stages.png", "notes.txt"}


@pytest.mark.parametrize(
    ("name", "cause"), [("missing.png", "No such"), ("windows.png", "is an input")]
)
def test_an_unusable_image_changes_no_file(run_cli, tmp_path, name, cause):
    (tmp_path / "windows.png").touch()
    (tmp_path / "stages.png").write_text("from another model")
    original_files = read_tree(tmp_path)
    status, _, stderr = run_cli("explain", "fast", tmp_path / name, "-o", tmp_path, "--overwrite")
    assert status == 1 and cause in stderr
    assert read_tree(tmp_path) == original_files


def test_an_output_directory_that_is_a_file_is_refused(run_cli, tmp_path):
    (tmp_path / "file").write_text("user data")
    status, _, stderr = run_cli("explain", "fast", "-o", tmp_path / "file")
    assert status == 1 and "is not a writable directory" in stderr
