"""Every step of the large-set preset, on a drawn face whose distractor differs only in color."""

import shutil
from dataclasses import replace
from itertools import starmap

import numpy as np
import pytest

from facedetect import Detector, train
from facedetect.geometry import compute_head_pose, find_max_iou
from facedetect.model.serialization import load_model
from facedetect.model.types import FernScan
from facedetect.training import trainer
from facedetect.training.checkpoint import Checkpoint
from facedetect.training.config import RegressionPlan
from facedetect.training.presets import choose_config, large_set
from tests.training.synthetic import ORANGE, discard_line, draw_face_pair, write_face_set

# The first two forests are weak, so that they pass enough negatives to train the next.
FOREST_TREE_COUNTS = {1: 1, 3: 3, 5: 16}  # by index in `later_plans`


def shorten_plan(index, plan):
    if isinstance(plan, RegressionPlan):
        return replace(plan, crop_count=1500)
    return replace(
        plan,
        tree_count=FOREST_TREE_COUNTS[index],
        sample_count=2400,
        pass_count=2,
        miss_rate=0,
        image_sampling=replace(plan.image_sampling, full_image_probability=1),
        feature_count=200,
    )


def choose_short_config(dataset, options):
    config = choose_config(dataset, options)
    return replace(
        config,
        scan=replace(
            config.scan,
            subsample_size=640,
            positive_pass_count=2,
            rounds=tuple(
                replace(each, fern_count=6, false_positive_rate=0.1) for each in config.scan.rounds
            ),
        ),
        boosting=replace(
            config.boosting, subsample_size=640, feature_pool_size=400, max_features=200
        ),
        later_plans=tuple(starmap(shorten_plan, enumerate(config.later_plans))),
    )


@pytest.fixture(scope="module")
def run_training(tmp_path_factory):
    """A function that trains briefly with the large-set preset, and returns the output path."""
    full_set = write_face_set(tmp_path_factory.mktemp("full"), 200)
    # Half of the objects in this set have no label.
    partial_set = write_face_set(tmp_path_factory.mktemp("partial"), 40, (ORANGE, ORANGE))

    def train_briefly(output, threads=1, progress=discard_line):
        options = {"partial": [partial_set], "reserve": True, "depth": 2, "mirror": True}
        train(full_set, None, output, threads=threads, progress=progress, **options)
        return output

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(large_set, "MIN_EXAMPLE_COUNT", 100)
        monkeypatch.setattr(large_set, "MIN_LANDMARK_EXAMPLE_COUNT", 100)
        monkeypatch.setattr(trainer, "choose_config", choose_short_config)
        yield train_briefly


@pytest.fixture(scope="module")
def model_path(run_training, tmp_path_factory):
    """The output of an uninterrupted run, with a `*.copy` of each checkpoint beside it."""
    directory = tmp_path_factory.mktemp("trained")

    class CopiedCheckpoint(Checkpoint):
        def save(self, model):
            super().save(model)
            shutil.copy(self.path, directory / f"{len(list(directory.iterdir()))}.copy")

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(trainer, "Checkpoint", CopiedCheckpoint)
        return run_training(directory / "model.npz")


def test_the_model_has_every_planned_step(model_path):
    model = load_model(model_path)
    assert "".join(type(step).__name__[0] for step in model.steps) == "FRFRRFRRRRF"
    assert isinstance(model.scan, FernScan)
    assert model.training["parts"] == [1, 2, 3, 5, 6, 10, 11]
    assert model.uses_color and model.tree_count == 6 + 1 + 3 + 16
    shapes = [forest.feature_indices.shape for forest in model.cascades[1:]]
    assert shapes == [(1, 3), (3, 3), (16, 3)]


@pytest.mark.parametrize("channels", [[0, 1, 2], [2, 1, 0]], ids=["RGB", "BGR"])
def test_the_model_detects_by_color_and_locates_landmarks(model_path, channels):
    detector = Detector(model_path)
    rng = np.random.default_rng(99)
    errors, false_positive_count = [], 0
    for _ in range(30):
        image, box, landmarks = draw_face_pair(rng)
        for face in detector.detect(np.asarray(image)[..., channels]):
            if find_max_iou(np.array([(face.x, face.y, face.w, face.h)]), box[None])[0] < 0.7:
                false_positive_count += 1
                continue
            distance = np.linalg.norm(face.landmarks - landmarks, axis=1).mean() / box[3]
            pose_errors = np.subtract((face.angle, face.yaw), compute_head_pose(landmarks))
            errors.append([distance, *pose_errors])
    assert len(errors) >= 27 and false_positive_count <= 3
    assert (np.median(np.abs(errors), axis=0) < (0.015, 1.5, 4)).all()


def test_any_number_of_threads_gives_the_same_file(run_training, model_path, tmp_path):
    assert run_training(tmp_path / "model.npz", threads=3).read_bytes() == model_path.read_bytes()


# Completed plans, and stages of the next: after the scan, in a forest, and before regressions.
@pytest.mark.parametrize("position", [(0, 1), (3, 0), (4, 2), (5, 0)], ids=str)
def test_a_resumed_run_gives_the_same_file(run_training, model_path, tmp_path, position):
    def get_position(path):
        model = load_model(path)
        step_counts = model.training["parts"]
        unfinished_steps = model.steps[max(step_counts, default=0) :]
        return len(step_counts), sum(len(step.stage_sizes) for step in unfinished_steps)

    copies = model_path.parent.glob("*.copy")
    (checkpoint,) = (path for path in copies if get_position(path) == position)
    shutil.copy(checkpoint, tmp_path / "model.npz.checkpoint")
    lines = []
    output = run_training(tmp_path / "model.npz", threads=2, progress=lines.append)
    assert lines[1].startswith("resuming") and output.read_bytes() == model_path.read_bytes()
