"""Detection at any angle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from facedetect.anonymization.high_recall import HighRecallDetector
from facedetect.detection.detector import Detector
from facedetect.detection.rotation import make_rotated_views, scan_rotated_views
from facedetect.geometry import compute_centers, make_detections
from facedetect.imaging.pyramid import make_octaves
from tests.helpers import reference

VIEW_ANGLES = [-120, -60, 60, 120, 180]


@given(st.integers(1, 40), st.integers(1, 40))
def test_views_match_bilinear_sampling(width, height):
    image = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)
    views = list(make_rotated_views(make_octaves(image)))
    assert sorted(view.angle for view in views) == VIEW_ANGLES
    for pixels, angle, scale, center in views:
        dy, dx = np.indices(pixels.shape) - (np.reshape(pixels.shape, (2, 1, 1)) - 1) / 2
        points = (dx + 1j * dy) * np.exp(-1j * np.radians(angle)) * scale + complex(*center)
        clamped = points.real.clip(0.5, width - 0.5) + 1j * points.imag.clip(0.5, height - 0.5)
        expected = reference.sample_plane([image], 0, clamped, 1)
        # Positions are quantized to 1/128 pixel, and levels to 8 bits.
        np.testing.assert_allclose(pixels, expected, atol=2.5)


@pytest.mark.parametrize("width, x", [(150, 50), (2000, 30), (2000, 470), (2000, 1960)])
def test_detections_are_mapped_to_image_coordinates(width, x):
    def scan_view(view):
        """Return a box around any bright pixels, and one at the view's corner."""
        pixels = view.pixels[: np.prod(view.size)].reshape(view.size[::-1])
        bright_points = np.argwhere(pixels > 100)[:, ::-1] + 0.5
        corners = [bright_points.mean(axis=0) - 5] if len(bright_points) else []
        return make_detections(np.array([[*corner, 10, 10] for corner in [*corners, (-9, -9)]]))

    image = np.zeros((100, width), np.uint8)
    image[36:44, x - 4 : x + 4] = 255
    detections = np.concatenate(list(scan_rotated_views(scan_view, make_octaves(image))))
    centers = compute_centers(detections["box"])
    is_on_square = np.linalg.norm(centers - (x, 40), axis=1) < 0.5
    assert set(detections["angle"][is_on_square]) == set(VIEW_ANGLES)
    assert ((centers > 0) & (centers < (width, 100))).all()


@pytest.mark.parametrize("angle", [0, 25, -45, 90, -90, 140, 180])
def test_rotated_face_is_found_once_with_its_angle(astronaut, angle):
    image = Image.open(astronaut).crop((0, 0, 320, 256))
    upright = Detector().detect(image)[0]
    center = upright.x + upright.w / 2, upright.y + upright.h / 2
    rotated = image.rotate(angle, Image.Resampling.BICUBIC, center=center, translate=(-40, 10))
    face, *others = Detector(any_angle=True).detect(rotated)
    assert all(abs(other.x - face.x) + abs(other.y - face.y) > 40 for other in others)
    assert abs(face.x + face.w / 2 + 40 - center[0]) < 12
    assert abs(face.y + face.h / 2 - 10 - center[1]) < 12
    assert abs((face.angle - upright.angle - angle + 180) % 360 - 180) < 8
    assert -180 < face.angle <= 180
    assert 0.7 < face.w * face.h / (upright.w * upright.h) < 1.4


@pytest.mark.parametrize(
    "reduction, size_limits", [(1, {"min_size": 80}), (6, {"max_size": 20, "min_size": 14})]
)
def test_size_limits_apply_to_rotated_faces(astronaut, reduction, size_limits):
    pixels = np.asarray(Image.open(astronaut).crop((0, 0, 320, 256)).rotate(180).reduce(reduction))
    upright = Detector(min_score=0, **size_limits).detect(pixels[::-1, ::-1])[0]
    face = Detector(any_angle=True, min_score=0, **size_limits).detect(pixels)[0]
    assert abs(face.angle) > 150
    assert face.score > upright.score / 2


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 2), (64, 64)])
def test_blank_or_tiny_image_has_no_faces(shape):
    assert Detector(any_angle=True).detect(np.zeros(shape, np.uint8)) == []


@pytest.mark.parametrize("left", [0, 700, 900, 4700])
def test_panorama_is_rotated_in_sections(astronaut, left):
    panorama = Image.new("L", (5000, 256))
    panorama.paste(Image.open(astronaut).crop((96, 0, 352, 256)).rotate(60), (left, 0))
    views = make_rotated_views(make_octaves(np.asarray(panorama)))
    assert max(view.pixels.size for view in views) <= 5000 * 256
    face = Detector(any_angle=True).detect(panorama)[0]
    assert abs(face.x + face.w / 2 - left - 120) < 15
    assert abs(face.angle - 60) < 10


def test_high_recall_finds_a_low_score_upright_face_beside_a_rotated_one(astronaut):
    head = Image.open(astronaut).crop((96, 0, 352, 256))
    image = Image.new("RGB", (512, 256))
    image.paste(head.rotate(180))
    image.paste(head.reduce(9).resize(head.size).point(lambda level: level // 4), (256, 0))
    large_faces = [face for face in HighRecallDetector().detect(image) if face.h > 80]
    for x, y in (128, 138), (384, 118):
        assert any(0 < x - face.x < face.w and 0 < y - face.y < face.h for face in large_faces)
