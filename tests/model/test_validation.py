"""Validation names each invalid field, and every model that it accepts is safe to run."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from facedetect.detection.detector import Detector
from facedetect.model.validation import MAX_STEPS, MAX_VOTE, validate_model
from tests.helpers import reference
from tests.helpers.fuzzing import check_detections, get_load_error, load_and_scan
from tests.helpers.model_files import get_entries, read_array, replace_array, replace_setting

MODEL = reference.make_random_model(np.random.default_rng(0))
ENTRIES = get_entries(MODEL)


@pytest.mark.parametrize("step_index", [0, 1, 2])
def test_fuzzed_step_settings(step_index, tmp_path):
    key_paths = [["merge"], ["margin"], ["sure"], ["patches"], ["box", 3]]
    key_paths += [["window"], ["window", 0], ["window", 1]]
    if step_index:
        key_paths += [["patches", *indices] for indices in product([0, 4], range(7))]
    values = [-2, -1, 0, 1, 2, 4, 6, 7, 30.0, 40.0, 74.0, 96, 1000, 2**70, 0.1, 1e-300, np.nan]
    values += [np.inf, True, None, "2", [], [[]], [[0, 0, 12, 12, 9]], {}]
    contents = (
        replace_setting(ENTRIES, ["steps", step_index, *key_path], value)
        for key_path, value in product(key_paths, values)
    )
    load_and_scan(tmp_path / "fuzzed.npz", contents)


@pytest.mark.parametrize(
    "key_path, value, expected",
    [
        ([0, "patches"], [[0, 0, 12, 12, 9]], "step 0: patches must be empty in the scan"),
        ([0, "kind"], "hog", "step 0: kind must be one of channels, haar, lbp, got 'hog'"),
        ([0, "box", 3], 900, "1/4 to 4 times its size, got (2, 2, 36, 900)"),
        ([0, "window"], [40], "step 0: window must be 2 finite numbers, got (40,)"),
        ([2, "patches"], [[0, 0, 12, 12, 9]] * 17, "patches must be in [1, 16], got 17"),
        ([2, "patches", 0, 0], 2, "step 2: patch 0: x must be in [0, 0], got 2"),
        ([2, "patches", 2, 0], 58, "patch 2: x must be in [0, 56], got 58"),
        ([2, "patches", 2, 0], 55, "must be integer multiples of 2, got (55, 0, 18, 12)"),
        ([2, "patches", 4, 1], 24, "patch 4: y must be in [0, 22], got 24"),
        ([2, "patches", 4, 2], 4, "patch 4: w must be in [6, 74], got 4"),
        ([2, "patches", 1, 4], 0, "patch 1: object_height must be in [1, 1000], got 0"),
        ([2, "patches", 1, 5], 4, "patch 1: plane must be in 0..3, got 4"),
        ([2, "patches", 1, 6], 5, "patch 1: anchor must be in -1..4, got 5"),
        ([1, "patches", 4, 2], 8, "step 1: weights must have shape (14, "),
        ([1, "merge"], np.nan, "merge_iou_threshold must be a finite number, got nan"),
        ([2, "carried"], 2, "step 2: prior_score_weight must be in [0, 1], got 2"),
    ],
)
def test_invalid_step_setting_is_named(key_path, value, expected, tmp_path):
    content = replace_setting(ENTRIES, ["steps", *key_path], value)
    assert expected in get_load_error(tmp_path / "invalid.npz", content)


@pytest.mark.parametrize(
    "key, value, expected",
    [
        ("lenience", -1, "small_level_score_bias must be in [0, 100], got -1"),
        ("scale_step", 1, "scale_step must be in [1.02, 2], got 1"),
        ("min_score", "high", "min_score must be in [0, 1], got 'high'"),
        ("calibration", [0, 1], "calibration must have a slope above 0, got (0, 1)"),
        ("size", 10, "default_min_size must be in [36, 144], got 10"),
        ("training", 3, "training must be a mapping, got 3"),
        ("steps", [], "the number of steps must be in [1, 32], got 0"),
    ],
)
def test_invalid_model_setting_is_named(key, value, expected, tmp_path):
    content = replace_setting(ENTRIES, [key], value)
    assert expected in get_load_error(tmp_path / "invalid.npz", content)


@pytest.mark.parametrize(
    "key, corrupt, expected",
    [
        ("2.tests", lambda a: np.full_like(a, 40), "feature_indices[0, 0] = 40 is not in [0, 39]"),
        ("2.tests", lambda a: a[:, :1], "feature_indices must have shape (15, 3), got (15, 1)"),
        ("2.splits", lambda a: np.full_like(a, 64), "split_bins[0, 0] = 64 is not in [0, 63]"),
        ("2.widths", np.zeros_like, "bin_widths[0] = 0.0 is not in [1e-09, inf]"),
        ("2.widths", lambda a: a.astype(float), "bin_widths must have dtype float32, got float64"),
        ("2.votes", lambda a: a[:, :3], "votes must have a width in [2, 4, 8, 16, 32, 64], got 3"),
        ("2.votes", lambda a: a.repeat(32, axis=1), "got 128"),
        ("2.votes", lambda a: a + np.inf, "votes[0, 0] = inf is not finite"),
        ("2.stage_sizes", lambda a: a + 1, "must have shape (18, 3), got (15, 3)"),
        ("2.rectangles", lambda a: a + 30, "lies outside the window (74, 30)"),
        ("0.stage_sizes", lambda a: a + 1, "stage_sizes must sum to the 6 trees, got 8"),
        ("0.children", np.ones_like, "children[0, 0] = 1 leads out of its tree"),
        ("0.stage_margins", np.negative, "stage_margins[0] = -inf is not in [0, inf]"),
    ],
)
def test_invalid_array_is_named(key, corrupt, expected, tmp_path):
    content = replace_array(ENTRIES, key, corrupt(read_array(ENTRIES, key)))
    assert expected in get_load_error(tmp_path / "invalid.npz", content)


@pytest.mark.parametrize("weight", [np.nan, np.inf, 2 * MAX_VOTE])
def test_unbounded_regression_weight_is_rejected(weight, tmp_path):
    weights = MODEL.steps[1].weights.copy()
    weights[5, 7] = weight
    message = get_load_error(tmp_path / "invalid.npz", replace_array(ENTRIES, "1.weights", weights))
    assert f"step 1: weights[5, 7] = {weight} is not in" in message


@pytest.mark.parametrize(
    "steps, expected",
    [
        (MODEL.steps[1:], "step 0: must be a cascade or a fern scan, got Regression"),
        ((MODEL.scan, MODEL.scan), "step 1: must be a forest or a regression, got Cascade"),
    ],
)
def test_step_in_the_wrong_position_is_rejected(steps, expected):
    with pytest.raises(ValueError, match=expected):
        validate_model(replace(MODEL, steps=steps))


@pytest.mark.parametrize("merge_iou_threshold", [0, 0.99])
def test_longest_chain_of_saturated_regressions_is_safe(merge_iou_threshold):
    rng = np.random.default_rng(1)
    face_count = 0
    # Constant outputs for the x shift, the width and the height. None keeps the random weights.
    for constants in product([-9, 0, 9], [-9, None, 9], [-9, None, 9]):
        step = reference.make_random_regression(
            rng, 14, MAX_VOTE / 10, merge_iou_threshold=merge_iou_threshold
        )
        for output, constant in zip((0, 2, 3), constants, strict=True):
            if constant is not None:
                step.weights[output] = 0
                step.weights[output, -1] = constant
        model = replace(MODEL, steps=(MODEL.scan, *[step] * (MAX_STEPS - 1)), default_min_size=60)
        validate_model(model)
        face_count += len(check_detections(Detector(model, min_score=0, threads=1)))
    assert face_count
