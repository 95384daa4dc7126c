"""Box and landmark regression, and the head pose that is computed from landmarks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facedetect.detection.regression import RegressionAligner
from facedetect.geometry import (
    MIRRORED_LANDMARK_ORDER,
    NOSE_DEPTH,
    compute_axis_aligned_box,
    compute_head_pose,
    make_pose_fields,
)
from facedetect.model.format_constants import MAX_REGRESSION_OUTPUT
from tests.helpers import reference
from tests.helpers.windows import OCTAVES, extract_window


def compute_expected_inputs(detection):
    window_cells = reference.compute_channels(extract_window(detection))
    inputs = []
    for index, patch in enumerate(reference.PATCHES):
        cells = reference.get_patch_cells(window_cells, patch)
        mean = max(cells[1].mean(), 8) if index else max(cells[1, 2:-2, 2:-2].mean(), 4)
        inputs.extend(cells[0].ravel() * 16 / min(mean**2, 8192))
        inputs.extend(cells[1:].ravel() / (4 * mean))
    *landmarks, center = reference.get_anchors(detection)
    axes = reference.transform_to_image(detection, np.array([1, 1j]))
    offsets = (np.subtract(landmarks, center)[:, None] * axes.conj()).real / detection["box"][3]
    return np.array([*inputs, *np.rint(8 * offsets.ravel() * 2048) / 2048, 1])


@pytest.mark.also_without_jit
@pytest.mark.parametrize("output_count", [4, 14])
def test_alignment_matches_reference(output_count):
    rng = np.random.default_rng(1)
    regression = reference.make_random_regression(rng, output_count, weight_std=0.025)
    regression.weights[:] = np.rint(regression.weights * 2**16) / 2**16  # as training rounds them
    detections = reference.make_random_detections(rng, 12)
    aligner = RegressionAligner(regression)
    inputs = np.array(list(map(compute_expected_inputs, detections)))
    actual_inputs = aligner.compute_inputs(OCTAVES, detections)
    np.testing.assert_allclose(actual_inputs, inputs, rtol=1e-5, atol=1e-6)

    outputs = (inputs @ regression.weights.T).clip(-MAX_REGRESSION_OUTPUT, MAX_REGRESSION_OUTPUT)
    assert 0 < np.mean(abs(outputs) == MAX_REGRESSION_OUTPUT) < 0.7
    aligned = aligner(OCTAVES, detections.copy())
    for before, after, output in zip(detections, aligned, outputs, strict=True):
        size = before["box"][2:]
        *landmarks, center = reference.get_anchors(before)
        shift = reference.transform_to_image(before, output[:2] * size @ (1, 1j))
        assert reference.get_anchors(after)[-1] == pytest.approx(center + shift, abs=1e-3)
        assert after["box"][2:] == pytest.approx(size * np.exp(output[2:4]), abs=1e-3)
        assert after["score"] == before["score"]
        if output_count == 4:
            for field in "angle", "side", "landmarks":
                assert np.array_equal(after[field], before[field])
            continue
        shifts = reference.transform_to_image(before, output[4:].reshape(5, 2) @ (1, 1j))
        expected = landmarks + shifts * size[1]
        if before["side"] < 0:
            expected = expected[MIRRORED_LANDMARK_ORDER]
        assert after["landmarks"] @ (1, 1j) == pytest.approx(expected, abs=1e-3)
        roll, yaw = compute_head_pose(after["landmarks"])
        assert (after["angle"], after["side"]) == pytest.approx((roll, np.sign(yaw)))


def project_landmarks(roll, yaw):
    """Return the landmarks of a rigid head, turned right by `yaw` and rolled counterclockwise."""
    x = np.array([-0.5, 0.5, 0, -0.4, 0.4])
    y = np.array([0, 0, 0.6, 1.1, 1.1])
    z = np.array([0, 0, NOSE_DEPTH, 0, 0])
    points = x * np.cos(np.radians(yaw)) + z * np.sin(np.radians(yaw)) + 1j * y
    points = 40 * points * np.exp(-1j * np.radians(roll)) + (100 + 70j)
    return np.column_stack([points.real, points.imag])


@given(st.floats(-179, 179), st.floats(-90, 90))
def test_head_pose_inverts_the_projection(roll, yaw):
    landmarks = project_landmarks(roll, yaw)
    assert compute_head_pose(landmarks) == pytest.approx((roll, yaw), abs=1e-6)
    mirrored = landmarks[MIRRORED_LANDMARK_ORDER] * (-1, 1)
    assert compute_head_pose(mirrored) == pytest.approx((-roll, -yaw), abs=1e-6)


def test_raised_right_side_gives_a_positive_roll():
    angle, landmarks, yaw = make_pose_fields([(0, 10), (10, 0), (12.004, 8), (10, 20), (20, 10)])
    assert angle == 45
    assert yaw > 0
    assert landmarks[2] == (12, 8)


def test_coincident_landmarks_give_a_zero_pose():
    assert compute_head_pose(np.ones((5, 2))) == (0, 0)


@pytest.mark.parametrize(
    "angle, expected", [(0, (0, 0, 20, 40)), (180, (0, 0, 20, 40)), (-90, (-10, 10, 40, 20))]
)
def test_axis_aligned_box(angle, expected):
    assert compute_axis_aligned_box([0, 0, 20, 40], angle) == pytest.approx(expected)
