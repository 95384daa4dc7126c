"""What detection relies on from the trainer: equal scores, and steps that are safe to run."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from facedetect.detection.forest import ForestScorer
from facedetect.detection.regression import RegressionAligner
from facedetect.features.channels import CHROMA_CHANNEL
from facedetect.features.packing import BIN_COUNT
from facedetect.features.patches import Patch
from facedetect.model.migration import convert_to_forest
from facedetect.model.types import Model
from facedetect.model.validation import validate_model
from facedetect.training.config import RegressionPlan
from facedetect.training.fitting.binning import (
    add_forest_scores,
    add_stage_scores,
    bin_responses,
    fill_bins,
)
from facedetect.training.fitting.feature_pool import (
    MAX_RECTANGLE_CELLS,
    mutate_features,
    sample_features,
)
from facedetect.training.fitting.forest import sort_features_by_first_use
from facedetect.training.fitting.regression import compute_regression_targets
from facedetect.training.presets.large_set import make_step_plans
from tests.helpers import reference
from tests.helpers.reference import PATCHES, WINDOW
from tests.helpers.windows import OCTAVES, extract_window


def test_sorting_features_drops_unused_ones_and_keeps_scores():
    rng = np.random.default_rng(8)
    forest = reference.make_random_forest(rng, 2, stage_count=3, threshold=-99)
    detections = reference.make_random_detections(rng, 40)
    sorted_forest = sort_features_by_first_use(forest)
    used_count = len(np.unique(forest.feature_indices))
    assert len(sorted_forest.bin_origins) == used_count < len(forest.bin_origins)
    first_stage_count = len(np.unique(forest.feature_indices[:5]))
    assert sorted_forest.feature_indices[:5].max() + 1 == first_stage_count
    expected = ForestScorer(forest)(OCTAVES, detections.copy())["score"]
    assert np.array_equal(ForestScorer(sorted_forest)(OCTAVES, detections)["score"], expected)


def test_training_and_detection_give_the_same_forest_scores():
    rng = np.random.default_rng(5)
    forest = reference.make_random_forest(rng, 3, stage_count=4, threshold=-99)
    detections = reference.make_random_detections(rng, 150)
    windows = np.array(list(map(extract_window, detections)))
    bins = np.empty((40, 160), np.uint8)
    fill_bins(forest, windows, np.arange(150), bins, 0, 2)
    prior_scores = detections["score"].astype(np.float32) * forest.prior_score_weight
    scores = add_forest_scores(bins, prior_scores, forest, 2)
    expected = ForestScorer(forest)(OCTAVES, detections)["score"]
    np.testing.assert_allclose(scores, expected, atol=1e-5)


@pytest.mark.parametrize("window, patches", [((14, 18), ()), (WINDOW, PATCHES)])
def test_training_scores_and_bins_match_reference(window, patches):
    rng = np.random.default_rng(6)
    cascade = reference.make_random_cascade(rng, window, [1, 2, 3], patches=patches)
    textures = [reference.make_texture(rng, window[1] + 2, window[0] + 2) for _ in range(64)]
    windows = np.array(textures, np.int16) * 16
    channels = list(map(reference.compute_channels, windows))

    stage_scores = np.array([reference.compute_stage_scores(c, cascade) for c in channels[:50]])
    expected = np.where((stage_scores >= -1).all(axis=1), stage_scores[:, -1], -np.inf)
    scores = add_stage_scores(windows[:50], np.zeros(50, np.float32), cascade, 2)
    assert scores.tolist() == expected.tolist()

    features = sample_features(60, cascade.layout, rng)
    order = rng.permutation(64)
    parts = [(windows, order[:32]), (windows, order[32:])]
    bins, thresholds = bin_responses(cascade, parts, features, 2)
    values = np.empty(bins.shape)
    for feature, column in np.ndindex(values.shape):
        cells = channels[order[column]]
        values[feature, column] = reference.compute_response(
            cells, features, feature, cascade.layout
        )
    inner_edges = thresholds[:, : BIN_COUNT - 1]
    edges = np.pad(inner_edges, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    assert (values >= np.take_along_axis(edges, bins, axis=1) - 0.01).all()
    assert (values <= np.take_along_axis(edges, bins + 1, axis=1) + 0.01).all()
    assert len(np.unique(bins)) == BIN_COUNT


def test_regression_targets_move_detections_exactly_to_the_labels():
    rng = np.random.default_rng(2)
    detections = reference.make_random_detections(rng, 30)
    zero_regression = reference.make_random_regression(rng, 14, weight_std=0)
    detections["box"][:, 2:] = rng.uniform(60, 70, (30, 2))
    detections["landmarks"] = detections["box"][:, None, :2] + rng.uniform(22, 42, (30, 5, 2))
    boxes = detections["box"] + rng.uniform(-8, 8, (30, 4))
    landmarks = detections["landmarks"] + rng.uniform(-8, 8, (30, 5, 2))
    for index, targets in enumerate(compute_regression_targets(detections, boxes, landmarks)):
        weights = zero_regression.weights.copy()
        weights[:, -1] = targets
        aligner = RegressionAligner(replace(zero_regression, weights=weights))
        aligner(OCTAVES, detections[index : index + 1])
    np.testing.assert_allclose(detections["box"], boxes, atol=2e-3)
    np.testing.assert_allclose(detections["landmarks"], landmarks, atol=2e-3)


@pytest.mark.parametrize("layout", [(Patch(0, 0, 48, 56, 40),), PATCHES])
def test_candidate_features_stay_inside_their_patches_and_cannot_overflow(layout):
    rng = np.random.default_rng(7)
    cell_types = np.full((1, 40, 40), -1)  # -1 outside the patches, 0 for gray, 1 for other planes
    for patch in layout:
        reference.get_patch_cells(cell_types, patch)[:] = patch.plane > 0
    parents = sample_features(3000, layout, rng)
    for features in parents, mutate_features(parents, 3000, layout, rng):
        is_used = features.weights != 0
        is_chroma = features.channels == CHROMA_CHANNEL
        assert len(is_used) == 3000
        assert features.rectangles.min() >= 0
        rectangles = features.rectangles[is_used]
        for (x, y, w, h), cell_type in zip(rectangles, is_chroma[is_used], strict=True):
            assert w * h > 0
            assert (cell_types[0, y : y + h, x : x + w] == cell_type).all()
        areas = features.rectangles[..., 2:].prod(axis=2)
        assert 0.9 * MAX_RECTANGLE_CELLS < areas.max() <= MAX_RECTANGLE_CELLS
        assert MAX_RECTANGLE_CELLS * 510 < 2**15
        assert areas[is_chroma].max(initial=0) * 510 < 2**14  # half the highest threshold
        is_gray = features.channels[:, 0] == 0
        assert not (features.weights * areas)[is_gray].sum(axis=1).any()  # brightness cancels


@example(-0.22, True, True)  # the patches do not fit the usual window width
@given(st.floats(-4.5, 4.5), st.booleans(), st.booleans())
def test_plans_for_any_aspect_ratio_are_valid_and_have_disjoint_patches(
    log2_aspect, use_color, use_landmarks
):
    scan = reference.make_random_cascade(np.random.default_rng(0), (12, 12), [1])
    steps = [scan]
    for plan in make_step_plans(
        2**log2_aspect, 100, 100, use_color=use_color, use_landmarks=use_landmarks, is_fast=False
    ):
        if isinstance(plan, RegressionPlan):
            for step in plan.untrained_steps:
                steps.append(replace(step, weights=np.zeros((4, step.input_count), np.float32)))
        else:
            steps.append(replace(plan.untrained_step, **convert_to_forest(scan).get_arrays()))
    model = Model(tuple(steps))
    validate_model(model)
    assert model.uses_color == use_color
    for step in steps:
        coverage = np.zeros(np.add(step.window, 2), int)
        for x, y, w, h, *_ in step.layout:
            coverage[x : x + w + 2, y : y + h + 2] += 1
        assert coverage.max() == 1
