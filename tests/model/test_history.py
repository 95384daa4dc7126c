"""The typed view of a model's training record."""

import math

import pytest

from facedetect.model.history import StageRecord, TrainingHistory
from facedetect.model.serialization import load_model
from tests.helpers.paths import TEST_DATA_DIRECTORY


@pytest.mark.parametrize("name", ["default", "fast"])
def test_the_history_of_a_shipped_model_round_trips(name):
    model = load_model(name)
    history = TrainingHistory.from_json(model.training)
    assert history.to_json() == model.training
    assert sum(len(stage.round_errors) for stage in history.stages) == model.tree_count
    assert history.step_counts[-1] == len(model.steps)
    assert history.mean_object.shape == model.scan.window[::-1]
    assert history.validation.is_useful


@pytest.mark.parametrize(("name", "version"), [("format-1.npz", None), ("format-2.npz", "0.1.0")])
def test_missing_fields_keep_their_defaults(name, version):
    history = TrainingHistory.from_json(load_model(TEST_DATA_DIRECTORY / name).training)
    assert history.version == version
    assert (history.stages, history.mean_object, history.validation) == ((), None, None)


def test_a_missing_stage_metric_is_nan():
    (stage,) = TrainingHistory.from_json({"stages": [{"errors": [0.25], "bound": 0.5}]}).stages
    assert (stage.round_errors, stage.round_alphas, stage.error_bound) == ((0.25,), (), 0.5)
    assert math.isnan(stage.hit_rate)


@pytest.mark.parametrize("value", [3, "x", None, [3], [{"errors": ["x"]}], [{"bound": 10**400}]])
def test_a_malformed_field_does_not_affect_the_others(value):
    stored = {"version": "1.0", "stages": value, "mean_object": value, "verdict": value}
    history = TrainingHistory.from_json(stored)
    assert history.version == "1.0"
    assert (history.stages, history.mean_object, history.validation) == ((), None, None)


def test_the_sampling_stage_count_is_stored_only_if_set():
    assert "renewed" not in StageRecord().to_json()
    stored = StageRecord(sampling_stage_count=0).to_json()
    assert stored["renewed"] == StageRecord.from_json(stored).sampling_stage_count == 0
