import io
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from facedetect.errors import FacedetectError
from facedetect.geometry import Face
from facedetect.io.image_reader import EDITABLE_MODES, read_picture
from facedetect.visualization.cropping import crop_face, select_best_face
from tests.helpers.image_files import ARRAY_CONVERSIONS, NOISE, encode_with_orientation

FACE = Face(60, 40, 40, 40, 0.9)
ARCFACE_TEMPLATE = np.array(
    [[38.2946, 73.5318, 56.0252, 41.5493, 70.7299], [51.6963, 51.5014, 71.7366, 92.3655, 92.2041]]
).T


def make_landmark_image(scale=1.0, angle=0.0, points=ARCFACE_TEMPLATE):
    """Return an image with a Gaussian blob on each landmark, and the Face that describes it."""
    side = round(200 * scale)
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    points = (points - 55.5) @ np.array([[cos, -sin], [sin, cos]]) * scale + side / 2
    ys, xs = np.indices((side, side)) + 0.5
    blobs = sum(np.exp(-((xs - x) ** 2 + (ys - y) ** 2) / (3 * scale) ** 2) for x, y in points)
    box = side // 4, side // 4, side // 2, side // 2
    face = Face(*box, 1, angle, tuple(map(tuple, points)))
    return Image.fromarray((255 * blobs.clip(0, 1)).astype(np.uint8)), face


def find_blob_centroids(crop, points):
    """Return the centroid of the intensity around each point, counting pixels from 0."""
    pixels = np.asarray(crop, float)
    coordinates = np.indices(crop.size[::-1])[::-1]
    masks = (np.hypot(*(coordinates - point[:, None, None])) < crop.height / 14 for point in points)
    return np.array([np.average(coordinates[:, mask], 1, pixels[mask]) for mask in masks])


@pytest.mark.parametrize(("scale", "angle"), [(1, 0), (0.5, 20), (3.3, -135), (5, 180)])
def test_aligned_crop_has_its_landmarks_on_the_template(scale, angle):
    image, face = make_landmark_image(scale, angle)
    for options, expected in (
        ({"size": 112}, ARCFACE_TEMPLATE),
        ({"size": (96, 112)}, ARCFACE_TEMPLATE - (8, 0)),
        ({"size": 224}, 2 * ARCFACE_TEMPLATE + 0.5),
        ({"size": 168, "margin": 0.25}, ARCFACE_TEMPLATE + 28),
    ):
        crop = crop_face(image, face, align=True, **options)
        assert find_blob_centroids(crop, expected) == pytest.approx(expected, abs=0.15)
    assert crop_face(image, face, align=True).size == (round(112 * scale),) * 2


def test_aligned_profile_is_as_large_as_a_frontal_face():
    points = np.array([[60, 52], [63, 52], [75, 72], [60, 92], [62, 92]])
    image, face = make_landmark_image(points=points)
    assert crop_face(image, face, align=True).height == pytest.approx(112, rel=0.15)


def test_downscaled_aligned_crop_does_not_alias():
    image, face = make_landmark_image(5, 30)
    stripes = Image.fromarray((np.indices(image.size)[1] % 4 // 2 * 255).astype(np.uint8))
    assert np.asarray(crop_face(stripes, face, size=112, align=True)).std() < 3


@pytest.mark.parametrize("mode", [*EDITABLE_MODES, "1", "P", "PA", "I", "I;16", "F", "YCbCr"])
def test_aligned_crop_is_padded_outside_the_image(mode):
    white = Image.new("RGB", (100, 200), "white").convert(mode)
    _, face = make_landmark_image()
    crop = crop_face(white, face, align=True).convert("RGBA")
    assert crop.getpixel((20, 56)) == (255,) * 4
    assert crop.getpixel((90, 56)) == (0, 0, 0, 0 if "A" in mode else 255)


@pytest.mark.parametrize("landmarks", [None, ((5, 5),) * 5])
def test_alignment_requires_landmarks(landmarks):
    with pytest.raises(FacedetectError, match="landmarks"):
        crop_face(Image.fromarray(NOISE), replace(FACE, landmarks=landmarks), align=True)


@pytest.mark.parametrize("angle", [0, 30, 90, -135, 180, -90])
def test_upright_crop_undoes_the_angle(angle):
    crop = crop_face(*make_landmark_image(2, angle), margin=0.06, size=(140, 112), upright=True)
    expected = ARCFACE_TEMPLATE + (14, 0)
    assert find_blob_centroids(crop, expected) == pytest.approx(expected, abs=0.3)


def test_right_angle_rotation_is_lossless():
    crop = crop_face(Image.fromarray(NOISE), replace(FACE, angle=84), margin=0, upright=True)
    assert np.array_equal(crop, np.rot90(NOISE[40:80, 60:100], -1))


def test_crop_without_a_size_is_not_resampled():
    image = Image.fromarray(NOISE)
    assert np.array_equal(crop_face(image, FACE, margin=0), NOISE[40:80, 60:100])
    assert np.array_equal(crop_face(image, FACE, margin=0.5), NOISE[20:100, 40:120])
    assert np.array_equal(crop_face(image, FACE, margin=-0.25), NOISE[50:70, 70:90])
    assert np.array_equal(crop_face(image, Face(0, 0, 40, 40, 1)), NOISE[:50, :50])


def test_sized_crop_at_the_edge_is_moved_and_not_stretched():
    crop = crop_face(Image.fromarray(NOISE), Face(0, 80, 30, 40, 1), size=(60, 60))
    assert np.array_equal(crop, NOISE[60:, :60])


@given(st.integers(0, 150), st.integers(1, 10), st.floats(0, 4), st.integers(1, 300))
def test_sized_crop_is_never_padded(x, side, margin, width):
    white = Image.new("L", (160, 120), 255)
    crop = crop_face(white, Face(x, 110, side, side, 1), margin=margin, size=(width, 7))
    assert crop.size == (width, 7) and crop.getextrema() == (255, 255)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_file_source_gives_an_upright_crop(tmp_path, orientation):
    data = encode_with_orientation(Image.fromarray(NOISE), orientation, "PNG")
    path = tmp_path / "a.png"
    path.write_bytes(data)
    for source in path, str(path), data, io.BytesIO(data), Image.open(path):
        crop = crop_face(source, Face(20, 15, 30, 50, 1), margin=0)
        assert np.array_equal(ImageOps.exif_transpose(crop), NOISE[15:65, 20:50])


@pytest.mark.parametrize("conversion", ARRAY_CONVERSIONS)
def test_array_gives_an_array(conversion):
    array = ARRAY_CONVERSIONS[conversion](NOISE)
    crop = crop_face(array, FACE, margin=0)
    assert crop.dtype == np.uint8
    assert np.array_equal(crop, np.asarray(read_picture(array))[40:80, 60:100])


@pytest.mark.parametrize(
    "options",
    [{"margin": -0.5}, {"margin": math.nan}, {"size": 0}, {"size": (9, -1)}, {"size": 9.5}],
)
def test_invalid_option_is_refused(options):
    [name] = options
    with pytest.raises(FacedetectError, match=f"{name} must be"):
        crop_face(NOISE, FACE, **options)


def test_best_face_is_confident_large_and_central():
    subject = Face(400, 400, 200, 200, 0.95)
    other_faces = [
        Face(480, 480, 40, 40, 0.99),
        Face(0, 0, 220, 220, 0.95),
        Face(300, 300, 400, 400, 0.5),
    ]
    assert select_best_face([*other_faces, subject], 1000, 1000) == subject
