import pytest

from facedetect import TrackedFace, TrackedFrame
from facedetect.anonymization.gap_filling import NO_TRACK_ID
from facedetect.anonymization.summary import VideoSummary


def summarize(*tracks, score=0.6):
    """Return the summary of 40 frames, in which each (id, x, frame range) is hidden."""
    summary = VideoSummary()
    for index in range(40):
        faces = [
            TrackedFace(x, 50, 40, 40, score, id=track_id, missed=int(track_id == NO_TRACK_ID))
            for track_id, x, frame_range in tracks
            if index in frame_range
        ]
        summary.add_frame(TrackedFrame(index, index / 10, faces)._replace(width=320, height=240))
    return list(summary.format_lines())


def test_lost_face_is_named_until_another_track_replaces_it():
    assert summarize((1, 100, range(3, 10)), (2, 110, range(20, 40)), (3, 250, range(3, 40))) == [
        "hid faces in 37 of 40 frames",
        "nothing hidden in frames 0-2 (0:00.0-0:00.2)",
        "lost face 1 near 100, 50 in frames 10-19 (0:01.0-0:01.9)",
    ]


def test_face_that_is_found_late_is_named_even_beside_another():
    assert summarize((1, 100, range(40)), (2, 145, range(25, 40))) == [
        "hid faces in 40 of 40 frames",
        "face 2 not yet found near 145, 50 in frames 0-24 (0:00.0-0:02.4)",
    ]


def test_face_that_is_lost_at_the_edge_is_named_even_beside_another():
    assert summarize((1, 45, range(40)), (2, 0, range(30))) == [
        "hid faces in 40 of 40 frames",
        "lost face 2 near 0, 50 in frames 30-39 (0:03.0-0:03.9)",
    ]


def test_brief_track_is_named_only_if_its_score_is_high():
    tracks = (1, 100, range(40)), (2, 200, range(38, 40))
    assert summarize(*tracks)[1:] == []
    assert "face 2 not yet found" in summarize(*tracks, score=0.95)[1]


def test_face_is_followed_through_changes_of_id():
    tracks = (1, 100, range(10)), (2, 100, range(10, 20)), (NO_TRACK_ID, 100, range(20, 25))
    assert summarize(*tracks)[1:] == ["lost face 2 near 100, 50 in frames 25-39 (0:02.5-0:03.9)"]


@pytest.mark.parametrize("scales", [(1, 2), (2, 1)])
def test_face_that_stays_hidden_as_the_frame_size_changes_is_not_named(scales):
    summary = VideoSummary()
    for index in range(8):
        scale = scales[index // 4]
        face = TrackedFace(100 * scale, 40 * scale, 40 * scale, 50 * scale, 1, id=scale)
        result = TrackedFrame(index, index / 10, [face])
        summary.add_frame(result._replace(width=160 * scale, height=120 * scale))
    assert list(summary.format_lines()) == ["hid faces in 8 of 8 frames"]
