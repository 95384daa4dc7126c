from dataclasses import astuple

import numpy as np
import pytest

from facedetect import Detector, FacedetectError, Tracker, track_video
from facedetect.detection.pipeline import Pipeline
from facedetect.geometry import make_detections
from facedetect.io.image_reader import read_planes
from facedetect.tracking.tracker import MAX_COASTING_FRAMES
from tests.helpers.clips import FACE_HEIGHT, get_center, make_scene
from tests.helpers.shots import get_ids

VGA = 640, 480


def test_halved_frame_gives_full_size_landmarks(detector):
    rgb = make_scene((400, 200), size=VGA, zoom=3)
    planes = read_planes(rgb[::2, ::2])._replace(width=640, height=480)
    (face,) = Tracker(detector).update_planes(planes)
    assert face.landmarks == pytest.approx(np.array(detector.detect(rgb)[0].landmarks), abs=15)


@pytest.mark.parametrize("speed", [0, 3, 12, 40])
def test_moving_face_keeps_its_id_and_its_box(track_faces, speed):
    centers = [(80 + speed * index, 200 + speed * index // 4) for index in range(13)]
    results = track_faces(make_scene(center, size=VGA) for center in centers)
    assert get_ids(results) == [[1]] * len(centers)
    for center, (face,) in zip(centers, results, strict=True):
        assert not face.missed and np.hypot(*get_center(face) - center) < 0.2 * FACE_HEIGHT


def test_id_survives_a_gap_only_within_memory(track_faces):
    face, empty = make_scene((160, 120)), make_scene()
    results = track_faces([face] * 8 + [empty] * 10 + [face] * 5 + [empty] * 30 + [face] * 5)
    ids = get_ids(results)
    assert ids[:18] == [[1]] * (8 + MAX_COASTING_FRAMES) + [[]] * (10 - MAX_COASTING_FRAMES)
    assert [faces[0].missed for faces in results[7:10]] == [0, 1, 2]
    assert ids[22] == [1] and ids[-1] == [2]


@pytest.mark.parametrize(
    "score, frame_count, expected_count", [(0.95, 1, 1), (0.75, 2, 1), (0.6, 3, 0), (0.505, 8, 1)]
)
def test_lower_score_needs_more_frames_to_confirm(
    detector, monkeypatch, score, frame_count, expected_count
):
    tracker = Tracker(Detector(detector.model, min_score=0.5))
    tracker.update(make_scene())
    monkeypatch.setattr(
        Pipeline, "classify_windows", lambda *_: make_detections([[90, 90, 50, 60]], score)
    )
    counts = [len(tracker.update(make_scene())) for _ in range(frame_count)]
    assert counts == [0] * (frame_count - 1) + [expected_count]


def test_likelihood_rises_and_falls_with_the_scores(detector, monkeypatch):
    tracker = Tracker(Detector(detector.model, min_score=0.5), spread=1)
    results = []
    for score in [0.9] * 3 + [0.15] * 8 + [0.9]:
        detections = make_detections([[90, 90, 50, 60]], score)
        monkeypatch.setattr(Pipeline, "search_image", lambda *_, result=detections: result)
        results.append(tracker.update(make_scene()))
    assert get_ids(results) == [[1]] * 8 + [[]] * 3 + [[1]]
    likelihoods = [face.likelihood for (face,) in results[:8]]
    assert np.sign(np.diff(likelihoods)).tolist() == [1] * 2 + [-1] * 5
    assert [face.faint for (face,) in results[:8]] == [False] * 3 + [True] * 5


def test_faces_that_pass_each_other_keep_their_ids(track_faces):
    results = track_faces(
        make_scene((100 + 12 * index, 150), (540 - 12 * index, 250), size=VGA)
        for index in range(36)
    )
    id_rows = {(face.id, get_center(face)[1] > 200) for faces in results for face in faces}
    assert len(id_rows) == 2 and {track_id for track_id, _ in id_rows} == {1, 2}


def test_each_face_of_a_crowd_keeps_one_id(track_faces):
    grid = [(x, y) for x in range(40, 600, 70) for y in range(40, 440, 70)]
    results = track_faces(
        make_scene(*[(x + 2 * index, y) for x, y in grid], size=VGA, zoom=0.6) for index in range(8)
    )
    assert get_ids(results) == [list(range(1, len(grid) + 1))] * 8


def test_boxes_stay_inside_the_frame_as_a_face_leaves(track_faces):
    results = track_faces(make_scene((200 + 9 * index, 120)) for index in range(30))
    assert all(face.w > 0 and face.x + face.w <= 320 for faces in results for face in faces)
    assert results[0] and not results[-1]


@pytest.mark.parametrize("side", [48, 300])
def test_tight_crop_is_tracked(detector, track_faces, tight_crop, side):
    crop = tight_crop.resize((side, side))
    (expected,) = detector.detect(crop)
    results = track_faces([crop] * 10)
    assert get_ids(results) == [[1]] * 10
    for (face,) in results:
        assert not face.missed and face.score == pytest.approx(expected.score, abs=0.1)
        assert astuple(face)[:4] == pytest.approx(astuple(expected)[:4], abs=0.1 * side)


def test_change_of_frame_size_starts_new_tracks(track_faces):
    frames = [make_scene((160, 120)), make_scene((160, 120), size=VGA)]
    assert get_ids(track_faces(frames)) == [[1], [2]]


@pytest.mark.parametrize("name, value", [("spread", 0), ("memory", -1)])
def test_invalid_setting_is_named(detector, name, value):
    with pytest.raises(FacedetectError, match=f"{name} .* {value}"):
        Tracker(detector, **{name: value})


@pytest.mark.parametrize("name", ["book", "sorry", "thanks"])
def test_person_facing_the_camera_has_one_id(shared_data, detector, name):
    results = list(track_video(shared_data / "video" / f"{name}.mkv", detector=detector))
    best_ids = [max(faces, key=lambda face: face.score).id for _, _, faces in results if faces]
    assert set(best_ids) == {1} and len(best_ids) >= 0.99 * len(results)
