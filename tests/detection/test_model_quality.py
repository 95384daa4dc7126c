"""Accuracy floors for the shipped models at default settings, on locally available images."""

from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from facedetect import Detector
from facedetect.geometry import (
    MIRRORED_LANDMARK_ORDER,
    compute_centers,
    compute_head_pose,
    find_max_iou,
)
from facedetect.imaging.warp import make_rotation_matrix
from facedetect.model.serialization import SHIPPED_MODELS

LIMITS = {  # ("default", "fast")
    # Minimum recall.
    "unmodified": (1.0, 1.0),
    "small": (0.9, 0.75),
    "dark": (0.9, 0.75),
    "gray": (1.0, 0.9),
    "bgr": (1.0, 1.0),
    "rolled": (0.9, 0.75),
    "truncated left": (0.75, 0.5),
    "truncated top": (0.75, 0.5),
    "truncated right": (0.75, 0.5),
    "truncated bottom": (0.75, 0.5),
    "tight": (0.9, 0.75),
    "masked": (0.75, 0.1),
    "blurred": (0.9, 0.75),
    "profile": (0.9, 0.5),
    "lfw": (0.9, 0.75),
    # Maximum errors.
    "landmark error": (0.07, 0.09),  # mean, as a fraction of the interocular distance
    "roll error": (3, 4),  # median, in degrees
    "false positives": (2, 2),
}

# Model-labelled.
ASTRONAUT_BOX = np.array([178, 64, 94, 116])
ASTRONAUT_LANDMARKS = np.array(
    [(203.3, 101), (247, 103.6), (224.5, 126), (203.5, 140), (244.5, 141.5)]
)
CAMERAMAN_BOX = np.array([196, 118, 60, 80])
BACKGROUND_FILE_NAMES = (
    "brick.png cell.png chessboard_RGB.png clock_motion.png coffee.png coins.png color.png "
    "grass.png gravel.png horse.png hubble_deep_field.jpg ihc.png logo.png moon.png "
    "motorcycle_left.png page.png phantom.png retina.jpg rocket.jpg text.png"
)


def blur_image(image, face_height):
    return image.filter(ImageFilter.GaussianBlur(face_height / 25))


def draw_mask(image, face_height):
    """Paint a pale blue rectangle from the nose down."""
    x, y = np.divide(image.size, 2)
    corners = np.array([x, y, x, y]) + face_height * np.array([-0.36, 0.05, 0.36, 0.5])
    image.paste((170, 200, 225), tuple(map(round, corners)))
    return image


VARIATIONS = {  # keyword arguments of `make_crops`
    "unmodified": {},
    "small": {"heights": (24, 26, 28, 31)},
    "dark": {"transform": lambda image, _: image.point(lambda level: round(level * 0.12))},
    "gray": {"transform": lambda image, _: image.convert("L")},
    "bgr": {"transform": lambda image, _: Image.merge("RGB", image.split()[::-1])},
    "rolled": {"angles": (-28, -15, 15, 28)},
    "truncated left": {"margins": (-0.3, 0.5, 0.5, 0.5)},
    "truncated top": {"margins": (0.5, -0.3, 0.5, 0.5)},
    "truncated right": {"margins": (0.5, 0.5, -0.3, 0.5)},
    "truncated bottom": {"margins": (0.5, 0.5, 0.5, -0.3)},
    "tight": {"margins": (0, 0, 0, 0)},
    "masked": {"transform": draw_mask},
    "blurred": {"transform": blur_image},
}


def make_crops(
    source, box, heights=(40, 57, 83, 120), angles=(0,), margins=(0.5,) * 4, transform=None
):
    """Yield (crop, visible part of `box`, ASTRONAUT_LANDMARKS in the crop), and each mirrored.

    Args:
        source: A Pillow image.
        box: The face's (x, y, w, h) in `source`.
        heights: Face heights in the crops, in pixels.
        angles: Rotations, in degrees.
        margins: (left, top, right, bottom) context, as fractions of the box's size.
        transform: Maps (crop, face height) to a modified crop.
    """
    center = compute_centers(box)
    relative_size = box[2:] / box[3]
    for height, angle in product(heights, angles):
        face_size = relative_size * height
        # The distances from the face's center to the crop's top-left and bottom-right corners.
        leading, trailing = (np.reshape(margins, (2, 2)) + 0.5) * relative_size * height
        size = np.rint(leading + trailing).astype(int)
        scale = height / box[3]
        rotated = source.rotate(angle, Image.Resampling.BICUBIC, center=tuple(center))
        corner = center - leading / scale
        crop = rotated.resize(tuple(size), box=(*corner, *corner + size / scale))
        if transform:
            crop = transform(crop, height)
        landmarks = (ASTRONAUT_LANDMARKS - center) @ make_rotation_matrix(angle) * scale + leading
        low = np.clip(leading - face_size / 2, 0, size)
        high = np.clip(leading + face_size / 2, 0, size)
        yield crop, np.append(low, high - low), landmarks
        mirrored_box = np.array([size[0] - high[0], low[1], *high - low])
        mirrored_landmarks = landmarks[MIRRORED_LANDMARK_ORDER] * (-1, 1) + (size[0], 0)
        yield ImageOps.mirror(crop), mirrored_box, mirrored_landmarks


def find_matching_face(detector, image, box):
    for face in detector.detect(image):
        if find_max_iou(np.array([(face.x, face.y, face.w, face.h)]), box[None])[0] >= 0.5:
            return face
    return None


@pytest.fixture(scope="module", params=SHIPPED_MODELS)
def model_name(request):
    return request.param


@pytest.fixture(scope="module")
def detector(model_name):
    return Detector(model_name)


@pytest.fixture(scope="module")
def limits(model_name):
    return {key: values[SHIPPED_MODELS.index(model_name)] for key, values in LIMITS.items()}


@pytest.fixture(scope="module")
def skimage_directory():
    return Path(pytest.importorskip("skimage.data").data_dir)


@pytest.fixture(scope="module")
def detect_variation(detector, astronaut):
    """A function that returns each crop's matching face or None, and its true landmarks."""

    @cache
    def detect_crops(variation):
        crops = make_crops(Image.open(astronaut), ASTRONAUT_BOX, **VARIATIONS[variation])
        return [(find_matching_face(detector, crop, box), points) for crop, box, points in crops]

    return detect_crops


@pytest.mark.parametrize("variation", VARIATIONS)
def test_recall(detect_variation, limits, variation):
    recall = np.mean([face is not None for face, _ in detect_variation(variation)])
    assert recall >= limits[variation]


def test_landmark_and_roll_errors(detect_variation, limits):
    landmark_errors = []
    roll_errors = []
    for variation in "unmodified", "dark", "gray", "bgr", "rolled", "tight":
        for face, expected in detect_variation(variation):
            if face:
                mean_distance = np.linalg.norm(face.landmarks - expected, axis=1).mean()
                landmark_errors.append(mean_distance / np.hypot(*expected[1] - expected[0]))
                roll_errors.append(abs(face.angle - compute_head_pose(expected)[0]))
    assert np.mean(landmark_errors) <= limits["landmark error"]
    assert np.median(roll_errors) <= limits["roll error"]


def test_profile_is_found_with_the_correct_yaw_sign(detector, limits, skimage_directory):
    crops = make_crops(Image.open(skimage_directory / "camera.png"), CAMERAMAN_BOX)
    faces = [find_matching_face(detector, crop, box) for crop, box, _ in crops]
    signed_faces = zip(faces, [1, -1] * 4, strict=True)
    recall = np.mean([face is not None and face.yaw * sign > 25 for face, sign in signed_faces])
    assert recall >= limits["profile"]


def test_lfw_recall(detector, limits, skimage_directory):
    """Tight gray crops of 25x25 pixels from Labeled Faces in the Wild."""
    crops = np.rint(255 * np.load(skimage_directory / "lfw_subset.npy")[:100]).astype(np.uint8)
    recall = np.mean([bool(detector.detect(crop)) for crop in crops])
    assert recall >= limits["lfw"]


def test_false_positives(detector, limits, skimage_directory):
    images = [Image.open(skimage_directory / name) for name in BACKGROUND_FILE_NAMES.split()]
    images += [ImageOps.flip(image) for image in images]
    assert sum(len(detector.detect(image)) for image in images) <= limits["false positives"]
