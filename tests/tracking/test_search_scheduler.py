from dataclasses import replace

import numpy as np
import pytest

from facedetect import Detector, Tracker
from facedetect.detection.pipeline import Pipeline
from facedetect.io.image_reader import read_planes
from facedetect.model.types import Forest, Regression
from facedetect.tracking.search_scheduler import _TRACK_NEIGHBORHOOD, SearchScheduler
from facedetect.tracking.tracker import DEFAULT_SPREAD
from tests.helpers.clips import FACE_HEIGHT, get_center, make_scene
from tests.helpers.shots import get_ids

VGA = 640, 480


@pytest.fixture
def local_searches(monkeypatch):
    """The boxes around which local searches have been planned."""
    boxes = []
    plan_local_search = SearchScheduler._plan_local_search

    def record_search(scheduler, box, neighborhood):
        boxes.append(box)
        return plan_local_search(scheduler, box, neighborhood)

    monkeypatch.setattr(SearchScheduler, "_plan_local_search", record_search)
    return boxes


def test_window_counts_once_where_searches_overlap(detector):
    scheduler = SearchScheduler(detector, read_planes(make_scene((160, 120))), DEFAULT_SPREAD)
    tiles = scheduler._plan_local_search((160, 120, 46, 60), _TRACK_NEIGHBORHOOD)
    once, twice = (scheduler._search_tile_sets([tiles] * count) for count in (1, 2))
    assert len(once) and once.tobytes() == twice.tobytes()


@pytest.mark.parametrize("zoom", [0.55, 1, 3])
def test_new_face_is_found_within_five_frames_at_any_position(detector, zoom):
    tracker = Tracker(detector, memory=0)
    empty_planes = read_planes(make_scene(size=VGA))
    random = np.random.default_rng(0)
    for x, y in random.integers((100, 100), (540, 380), (12, 2)):
        for _ in range(random.integers(1, 1 + DEFAULT_SPREAD)):
            assert tracker.update_planes(empty_planes) == []
        planes = read_planes(make_scene((x, y), size=VGA, zoom=zoom))
        faces = [tracker.update_planes(planes) for _ in range(5)][-1]
        distances = [np.hypot(*get_center(face) - (x, y)) for face in faces]
        assert min(distances) < 0.3 * FACE_HEIGHT * zoom


@pytest.mark.parametrize("gain, min_ratio, max_ratio", [(1, 0, 0.3), (0.7, 1, 1.3)])
def test_cycle_scans_what_changed_and_little_else(
    detector, monkeypatch, gain, min_ratio, max_ratio
):
    frame = make_scene((300, 200), size=VGA)
    window_counts = []
    scan_tiles = Pipeline.scan_tiles

    def count_windows(pipeline, octaves, tiles, threads):
        window_counts.append(tiles["columns"] @ tiles["rows"])
        return scan_tiles(pipeline, octaves, tiles, threads)

    monkeypatch.setattr(Pipeline, "scan_tiles", count_windows)
    tracker = Tracker(detector)
    tracker.update(frame)
    for _ in range(DEFAULT_SPREAD):
        tracker.update((frame * gain).astype(np.uint8))
    assert min_ratio <= sum(window_counts[1:]) / window_counts[0] < max_ratio


def test_confident_face_is_tracked_without_a_scan(detector, track_faces, local_searches):
    frames = [make_scene((100 + index, 120)) for index in range(60)]
    results = track_faces(frames)
    assert get_ids(results) == [[1]] * 60 and not local_searches
    (face,), (expected,) = results[-1], detector.detect(frames[-1])
    assert (face.w, face.h) == pytest.approx((expected.w, expected.h), rel=0.2)
    assert face.landmarks == pytest.approx(np.array(expected.landmarks), abs=2)


def test_confident_face_that_disappears_is_searched_for_immediately(track_faces, local_searches):
    results = track_faces([make_scene((160, 120))] * 3 + [make_scene()])
    assert len(local_searches) == 1 and results[-1][0].missed == 1


@pytest.mark.parametrize("step_type", [Forest, Regression])
def test_model_that_cannot_both_align_and_rescore_scans_for_each_face(
    detector, track_faces, local_searches, step_type
):
    scan, *later_steps = detector.model.steps
    steps = scan, next(step for step in later_steps if isinstance(step, step_type))
    model = replace(detector.model, steps=steps, calibration=(1, 0))
    results = track_faces([make_scene((160, 120), size=VGA)] * 4, Detector(model))
    assert all(faces and not faces[0].missed for faces in results) and len(local_searches) >= 3


def test_size_limits_apply(track_faces):
    frames = [make_scene((160, 120))] * 6
    assert not any(track_faces(frames, Detector(min_size=130)))
    assert not any(track_faces(frames, Detector(max_size=30)))
    assert not any(track_faces(frames, Detector(min_size=400)))  # no tile at all


def test_small_video_is_searched_for_small_faces(track_faces):
    frames = [make_scene((80, 60), size=(160, 120), zoom=0.27)] * 3
    assert get_ids(track_faces(frames)) == [[1]] * 3


@pytest.mark.parametrize("blank_count", range(1, 1 + DEFAULT_SPREAD))
def test_tight_crop_that_appears_later_is_found_within_five_frames(
    track_faces, tight_crop, blank_count
):
    frames = [tight_crop.point(lambda _: 90)] * blank_count + [tight_crop] * 8
    assert get_ids(track_faces(frames))[blank_count + 4 :] == [[1]] * 4
