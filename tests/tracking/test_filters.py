from dataclasses import astuple

import numpy as np
import pytest

from facedetect import Tracker
from facedetect.detection.pipeline import Pipeline
from facedetect.geometry import compute_axis_aligned_box, make_detections
from facedetect.tracking.filters import AlphaBetaFilter
from tests.helpers.clips import get_center, make_scene

FACE_HEIGHT = 60
LANDMARK_OFFSETS = np.array([-12 - 8j, 12 - 8j, 3j, -9 + 15j, 9 + 15j])  # x + iy from the center


def filter_positions(positions):
    box_filter = AlphaBetaFilter((positions[0], 0, FACE_HEIGHT, FACE_HEIGHT))
    filtered = [positions[0]]
    for x in positions[1:]:
        box_filter.predict_next_frame(coasting=False)
        box_filter.add_detection((x, 0, FACE_HEIGHT, FACE_HEIGHT), 1)
        filtered.append(box_filter.x)
    return np.array(filtered)


def make_landmarks(center, angle):
    points = center + LANDMARK_OFFSETS * np.exp(-1j * np.radians(angle))
    return np.column_stack([points.real, points.imag])


@pytest.fixture
def track_poses(detector, monkeypatch):
    """A function that tracks synthetic poses: (center as x + iy, angle), or None for a miss."""

    def track_detections(poses, noise=0.0):
        random = np.random.default_rng(0)
        tracker = Tracker(detector, spread=1)
        faces = []
        for pose in poses:
            detections = make_detections(np.zeros((1 if pose else 0, 4)), 1.0)
            if pose:
                center, angle = pose
                detections["box"] = center.real - 23, center.imag - 30, 46, FACE_HEIGHT
                detections["angle"], detections["side"] = angle, 1
                detections["landmarks"] = make_landmarks(*pose) + random.normal(0, noise, (5, 2))
            monkeypatch.setattr(Pipeline, "search_image", lambda *_, result=detections: result)
            faces += tracker.update(make_scene())
        return faces

    return track_detections


def test_filter_reduces_noise():
    noisy = np.random.default_rng(0).normal(0, 1.5, 300)
    assert np.abs(np.diff(filter_positions(noisy))).mean() < 0.3 * np.abs(np.diff(noisy)).mean()


@pytest.mark.parametrize("speed", [0.3, 1, 4, 20])
def test_filter_does_not_lag_behind_steady_motion(speed):
    positions = speed * np.arange(100)
    lag = np.abs(filter_positions(positions) - positions)
    assert lag.max() < 0.08 * FACE_HEIGHT and lag[60:].max() < 0.5


def test_filter_follows_a_jump_immediately():
    positions = np.repeat([0, 30], 20)
    assert np.abs(filter_positions(positions) - positions).max() < 0.1 * FACE_HEIGHT


@pytest.mark.parametrize("angle", [0, 90, 180])
def test_landmarks_and_angles_are_stable_on_a_still_face(track_poses, angle):
    faces = track_poses([(100 + 100j, angle)] * 100, noise=0.6)[10:]
    assert np.abs(np.diff([face.landmarks for face in faces], axis=0)).mean() < 0.2
    assert all(abs(abs(face.angle) - angle) < 2 and abs(face.yaw) < 4 for face in faces)
    expected_box = compute_axis_aligned_box([77, 70, 46, FACE_HEIGHT], angle)
    assert astuple(faces[-1])[:4] == pytest.approx(expected_box, abs=1)


@pytest.mark.parametrize("speed, roll_rate", [(0.3, 0), (4, 0), (0, 1), (2, 8)])
def test_landmarks_follow_a_face_that_moves_and_rolls(track_poses, speed, roll_rate):
    poses = [(40 + speed * index + 100j, 150 + roll_rate * index) for index in range(60)]
    pairs = list(zip(track_poses(poses), poses, strict=True))
    lag = [np.abs(face.landmarks - make_landmarks(*pose)).max() for face, pose in pairs]
    assert max(lag) < 0.04 * FACE_HEIGHT and max(lag[45:]) < 0.5
    assert all(abs((face.angle - angle + 180) % 360 - 180) < 5 for face, (_, angle) in pairs)


def test_landmarks_move_with_a_predicted_box(track_poses):
    poses = [(40 + 5 * index + 100j, 20) for index in range(30)]
    faces = track_poses(poses[:20] + [None] * 3 + poses[23:])
    assert [face.missed for face in faces[19:24]] == [0, 1, 2, 3, 0]
    for face in faces[19:]:
        expected = make_landmarks(complex(*get_center(face)), 20)
        assert face.landmarks == pytest.approx(expected, abs=2)
