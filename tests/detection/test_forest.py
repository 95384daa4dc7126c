"""Patch extraction and forest scoring, against the reference implementations."""

from dataclasses import replace

import numpy as np
import pytest

from facedetect.detection.forest import ForestScorer
from facedetect.features.channels import CHROMA_CHANNEL
from facedetect.geometry import MIRRORED_LANDMARK_ORDER, make_detections
from facedetect.imaging.pyramid import make_octaves
from facedetect.model.migration import convert_to_forest
from tests.helpers import reference
from tests.helpers.windows import OCTAVES, PLANES, extract_window


def compute_expected_scores(forest, detections):
    """Return (detections, stages) scores, without rejection."""
    scores = []
    for detection in detections:
        cells = reference.compute_channels(extract_window(detection))
        scores.append(reference.compute_forest_scores(cells, forest, detection["score"]))
    return np.array(scores)


def test_patch_extraction_matches_reference():
    for detection in reference.make_random_detections(np.random.default_rng(1), 30):
        expected = reference.extract_patches(PLANES, detection, reference.WINDOW, reference.PATCHES)
        np.testing.assert_allclose(extract_window(detection) / 16, expected, atol=1.5)


def test_window_is_invariant_to_rotating_and_mirroring_the_image():
    planes = PLANES[0][:64, :64], np.array(PLANES[1:])[:, :32, :32]
    rotated_octaves = make_octaves(*(np.rot90(plane, axes=(-2, -1)) for plane in planes))
    mirrored_octaves = make_octaves(*(plane[..., ::-1] for plane in planes))
    detections = reference.make_random_detections(np.random.default_rng(2), 12)
    for detection in detections[detections["side"] != 0]:
        # Keep every patch within one reflection of the image.
        detection["box"] = *detection["box"][:2].clip(0, 40), 14, 16
        x, y, w, h = detection["box"]
        landmarks = detection["landmarks"]
        expected = extract_window(detection, make_octaves(*planes))

        rotated, mirrored = np.array([detection, detection])
        rotated["box"][:2] = y + (h - w) / 2, 64 - x - (w + h) / 2
        rotated["landmarks"] = landmarks[:, ::-1] * (1, -1) + (0, 64)
        rotated["angle"] += 90
        np.testing.assert_allclose(extract_window(rotated, rotated_octaves), expected, atol=32)

        mirrored["box"][0] = 64 - x - w
        mirrored["landmarks"] = landmarks[MIRRORED_LANDMARK_ORDER] * (-1, 1) + (64, 0)
        mirrored["angle"] *= -1
        mirrored["side"] *= -1
        np.testing.assert_allclose(extract_window(mirrored, mirrored_octaves), expected, atol=32)


@pytest.mark.also_without_jit
@pytest.mark.parametrize("depth", [1, 2, 4, 6])
def test_scoring_matches_reference(depth):
    rng = np.random.default_rng(depth)
    forest = reference.make_random_forest(rng, depth)
    detections = reference.make_random_detections(rng, 40)
    assert 0 < np.mean(forest.channels[:, 0] == CHROMA_CHANNEL) < 1
    stage_scores = compute_expected_scores(forest, detections)
    thresholds = np.quantile(stage_scores, 0.2, axis=0).astype(np.float32) - 1e-3
    passes = (stage_scores >= thresholds).all(axis=1)
    assert 3 < passes.sum() < len(detections) - 3

    kept = ForestScorer(replace(forest, stage_thresholds=thresholds))(OCTAVES, detections.copy())
    np.testing.assert_allclose(kept["score"], stage_scores[passes, -1], atol=1e-5)
    for field in "box", "angle", "side", "landmarks":
        assert np.array_equal(kept[field], detections[field][passes])


@pytest.mark.parametrize("bonus", [0, 3])
def test_early_accepted_detection_gets_a_bonus_for_the_skipped_trees(bonus):
    rng = np.random.default_rng(9)
    forest = reference.make_random_forest(rng, 3, stage_count=6, threshold=-99)
    detections = reference.make_random_detections(rng, 70)
    stage_scores = compute_expected_scores(forest, detections)
    threshold = float(np.median(stage_scores.max(axis=1))) + 1e-4
    bonuses = bonus * (1 - forest.stage_sizes.cumsum() / forest.stage_sizes.sum())
    expected = [
        (row + bonuses)[row >= threshold][0] for row in stage_scores if row.max() >= threshold
    ]
    assert any(row.max() >= threshold > row[-1] for row in stage_scores)

    forest.stage_thresholds[-1] = threshold
    forest = replace(forest, early_accept_threshold=threshold, early_accept_bonus=bonus)
    kept = ForestScorer(forest)(OCTAVES, detections)
    np.testing.assert_allclose(kept["score"], expected, atol=1e-5)


def test_forest_converted_from_a_cascade_gives_its_scores():
    rng = np.random.default_rng(4)
    cascade = reference.make_random_cascade(rng, (20, 24), [1, 6, 2], thresholds=-99)
    cascade.children[3, 0] = cascade.children[19, 1] = 0  # leaves above the full depth
    corners = rng.integers(-8, 60, (20, 2))
    detections = make_detections(np.hstack([corners + 2, np.tile([16, 20], (20, 1))]))
    windows = (reference.extract_padded_patch(PLANES[0], x, y, cascade.window) for x, y in corners)
    expected = [
        reference.compute_stage_scores(reference.compute_channels(window), cascade)[-1]
        for window in windows
    ]
    scores = ForestScorer(convert_to_forest(cascade))(OCTAVES, detections)["score"]
    np.testing.assert_allclose(scores, expected, atol=0.05)  # votes are quantized to 8 bits
