import pytest

from facedetect import Detector, Tracker


@pytest.fixture(scope="session")
def detector():
    return Detector(threads=1)


@pytest.fixture
def track_faces(detector):
    """A function that returns the tracked faces of each frame."""

    def track_frames(frames, detector=detector, **options):
        tracker = Tracker(detector, **options)
        return [tracker.update(frame) for frame in frames]

    return track_frames
