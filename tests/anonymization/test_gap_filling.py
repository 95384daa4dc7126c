import gc
import sys
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facedetect import Detector, Face, TrackedFace, Tracker
from facedetect.anonymization.gap_filling import NO_TRACK_ID, TrackGapFiller, fill_animation_gaps
from facedetect.io.image_reader import read_planes
from tests.helpers.clips import make_scene
from tests.helpers.shots import get_ids


def make_face(x, **track_fields):
    landmarks = ((x + 25, 130),) * 5
    return TrackedFace(x, 100, 50, 50, 0.9, landmarks=landmarks, **{"id": 1} | track_fields)


def is_covered(faces, x):
    return any(face.x <= x and x + 50 <= face.x + face.w for face in faces)


def fill_gaps(frames, gap=8, hold=2, transitions=None):
    """Return each frame's boxes. `transitions` has the lengths of transitions, by frame index."""
    gap_filler = TrackGapFiller(1000, 300, gap=gap, hold=hold)

    def iterate_frames():
        for index, faces in enumerate(frames):
            if transitions and index in transitions:
                gap_filler.start_shot(transitions[index])
            yield faces

    return list(gap_filler.fill_gaps(iterate_frames()))


@given(st.lists(st.booleans(), max_size=60), st.integers(-6, 6))
def test_gap_filling_matches_a_naive_reference(detected_mask, speed):
    positions = [400 + speed * index for index in range(len(detected_mask))]
    results = fill_gaps(
        [make_face(x)] if is_detected else []
        for x, is_detected in zip(positions, detected_mask, strict=True)
    )
    assert len(results) == len(detected_mask)
    detected_indices = np.flatnonzero(detected_mask).tolist()
    filled_indices = {
        index
        for start, stop in pairwise(detected_indices)
        if stop - start <= 9
        for index in range(start, stop)
    }
    for index, faces in enumerate(results):
        is_held = any(abs(index - detected) <= 2 for detected in detected_indices)
        assert bool(faces) == (index in filled_indices or is_held)
        assert index not in filled_indices or is_covered(faces, positions[index])


def test_box_is_extrapolated_beyond_both_ends_of_a_track():
    positions = [100 + 15 * index for index in range(16)]
    frames = [[make_face(x)] if 5 <= index <= 10 else [] for index, x in enumerate(positions)]
    for faces, x in zip(fill_gaps(frames, hold=5), positions, strict=True):
        assert is_covered(faces, x) and faces[0].landmarks == make_face(x).landmarks


def test_landmarks_are_rescaled_into_a_frame_of_another_size():
    gap_filler = TrackGapFiller(1000, 300, gap=8, hold=5)
    gap_filler.add_frame([make_face(100)])
    gap_filler.frame_size = 2000, 600
    gap_filler.add_frame([])
    assert gap_filler.get_faces(1)[0].landmarks[0] == (250, 260)


@pytest.mark.parametrize("detour", [[[make_face(170, faint=True)]] * 8, [[make_face(130)]]])
def test_face_stays_hidden_while_its_track_is_on_something_else(detour):
    frames = [[make_face(100)]] * 3 + detour + [[make_face(100)]] * 3
    assert all(is_covered(faces, 100) for faces in fill_gaps(frames))


@pytest.mark.parametrize("detection_count, expected_count", [(1, 7), (5, 25)])
def test_hold_grows_with_the_likelihood(detection_count, expected_count):
    detections = [[make_face(100, likelihood=5 * (index + 1))] for index in range(detection_count)]
    results = fill_gaps([[]] * 20 + detections + [[]] * 20, gap=20, hold=10)
    assert sum(map(len, results)) == expected_count


def test_gap_is_filled_across_cuts_with_each_id_in_its_own_shot():
    frames = [[make_face(100)]] * 2 + [[]] * 7 + [[make_face(100, id=2, previous_id=1)]]
    results = fill_gaps(frames, transitions={4: 1, 7: 1})
    assert get_ids(results) == [[1]] * 4 + [[NO_TRACK_ID]] * 3 + [[2]] * 3


def test_gap_between_two_people_in_one_shot_has_no_id():
    frames = [[make_face(100)]] + [[]] * 3 + [[make_face(100, id=2, previous_id=1)]]
    assert get_ids(fill_gaps(frames)) == [[1]] + [[NO_TRACK_ID]] * 3 + [[2]]


def test_frames_of_a_dissolve_have_no_id():
    frames = [[make_face(100)]] * 6 + [[make_face(100, id=2, previous_id=1)]] * 4
    results = fill_gaps(frames, transitions={6: 4})
    assert get_ids(results) == [[1]] * 3 + [[NO_TRACK_ID]] * 5 + [[2]] * 2


def test_animation_work_is_linear_in_the_number_of_faces():
    def count_calls(side):
        faces = [Face(80 * x, 80 * y, 40, 50, 0.9) for x in range(side) for y in range(side)]
        events = []
        sys.setprofile(lambda _frame, event, _argument: events.append(event))
        try:
            results = list(fill_animation_gaps([faces, [], faces] * 2, (80 * side, 80 * side), 10))
        finally:
            sys.setprofile(None)
        assert all(len(result) == len(faces) for result in results)
        return events.count("call")

    assert count_calls(16) < 1.1 * 16 * count_calls(4)


def test_memory_does_not_grow_with_the_number_of_tracks():
    tracker = Tracker(Detector(threads=1), memory=1)
    gap_filler = TrackGapFiller(160, 120, gap=4, hold=2)
    frames = [read_planes(make_scene((80, 60), size=(160, 120)))] * 4
    frames += [read_planes(make_scene(size=(160, 120)))] * 2
    # Kernel calls elsewhere leave strings in a bounded cache, which takes long to fill.
    filters = [
        tracemalloc.Filter(True, f"*/facedetect/{package}/*")
        for package in ("tracking", "anonymization")
    ]

    def measure_memory_after(repeat_count):
        for frame in frames * repeat_count:
            gap_filler.add_frame(tracker.update_planes(frame))
        gc.collect()  # empties the interpreter's free lists
        snapshot = tracemalloc.take_snapshot().filter_traces(filters)
        return sum(trace.size for trace in snapshot.traces)

    for frame in frames * 2:  # compiles the kernels
        tracker.update_planes(frame)
    tracemalloc.start()
    try:
        early_size, late_size = measure_memory_after(20), measure_memory_after(60)
    finally:
        tracemalloc.stop()
    assert early_size and late_size - early_size < 3000
