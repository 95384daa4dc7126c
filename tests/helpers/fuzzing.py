"""Corrupting model files, and checking that each is either rejected or safe to run."""

import re

import numpy as np
import pytest

from facedetect.detection.detector import Detector
from facedetect.errors import FacedetectError
from facedetect.model.serialization import load_model
from tests.helpers.opencv_reference import make_texture

EDGE_CASE_NUMBERS = (
    "0 -1 1 2 3 7 12 13 40 96 511 512 513 -32768 32767 65536 0.5 1e-30 3e38 1e999 NaN"
)


def get_load_error(path, content):
    """Write `content` to `path`, and return the one-line message with which loading fails."""
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(FacedetectError) as exception_info:
        load_model(path)
    message = str(exception_info.value)
    assert message.startswith(f"{path}: ")
    assert "\n" not in message
    return message


def mutate_content(rng, content):
    """Return `content` with one number replaced, one byte changed, or one range copied."""
    numbers = list(re.finditer(rb"-?\d[\d.e+-]*", content))
    offset = rng.integers(len(content))
    mutation = rng.random()
    if mutation < 0.6 and numbers and b"NUMPY" not in content:
        number = numbers[rng.integers(len(numbers))]
        replacement = rng.choice(EDGE_CASE_NUMBERS.split()).encode()
        return content[: number.start()] + replacement + content[number.end() :]
    if mutation < 0.85:
        return content[:offset] + rng.bytes(1) + content[offset + 1 :]
    source = rng.integers(len(content))
    return content[:offset] + content[source : source + 40] + content[offset + rng.integers(80) :]


def check_detections(detector):
    """Return the faces in a noise image, after checking the invariants that hold for any model."""
    rng = np.random.default_rng(0)
    faces = detector.detect(np.dstack([make_texture(rng, 70, 90) for _ in "rgb"]))
    for face in faces:
        assert 0 <= face.x < face.x + face.w <= 90
        assert 0 <= face.y < face.y + face.h <= 70
        assert 0 <= face.score <= 1
        assert abs(face.angle) <= 180
        assert face.landmarks is None or (np.isfinite(face.landmarks).all() and abs(face.yaw) <= 90)
    return faces


def load_and_scan(path, contents):
    """Check that each of `contents` is rejected in one line or is safe to run. Both must occur."""
    was_loaded = []
    for content in contents:
        path.write_bytes(content)
        try:
            detector = Detector(path, min_score=0, threads=1)
        except FacedetectError as error:
            assert "\n" not in str(error)
            was_loaded.append(False)
        else:
            check_detections(detector)
            was_loaded.append(True)
    assert 0.05 < np.mean(was_loaded) < 0.95
