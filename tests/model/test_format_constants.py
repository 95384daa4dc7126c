"""A saved model gives the same detections in every release.

If a test here fails, the change alters the results of models that users have saved. Do not update
the expected values: add a format version that stores the new behavior in the model.
"""

import json
from pkgutil import resolve_name

import numpy as np
import pytest
from PIL import Image

from facedetect import Detector
from facedetect.model import format_constants
from tests.helpers.paths import ASTRONAUT_PATH, TEST_DATA_DIRECTORY

EXPECTED_CONSTANTS = {
    "MAX_RELATIVE_OBJECT_SIZE": 2.0,
    "LARGE_OBJECT_FRACTION": 0.5,
    "COARSE_SCALE_STEP": 1.3,
    "FIRST_LEVEL_SCALE_FACTOR": 1.085,
    "MAX_OVERHANG": 0.35,
    "FERN_TILE_COLUMNS": 256,
    "LARGE_LEVEL_WINDOW_COUNT": 2**15,
    "SMALL_LEVEL_WINDOW_COUNT": 2**8,
    "ROTATION_STEP_DEGREES": 60,
    "ROTATED_VIEW_TRIM_FRACTION": 0.07,
    "ROTATED_VIEW_SCALE": 1.09,
    "MAX_REGRESSION_OUTPUT": 0.5,
    "REGRESSION_CELL_GAIN": 64,
    "REGRESSION_MAX_GRAY_CONTRAST": 2**15,
    "SECONDARY_PATCH_MIN_CONTRAST": 8,
    "REGRESSION_LANDMARK_GAIN": 8,
    "MERGE_TEMPERATURE": 2.0,
    "MAX_NEAR_DUPLICATE_ANGLE_DEGREES": 20,
    "MAX_CENTER_OVERHANG": 0.2,
}
EXPECTED_LOWER_LAYER_CONSTANTS = {
    "geometry:DUPLICATE_IOU_THRESHOLD": 0.3,
    "geometry:CONTAINMENT_THRESHOLD": 0.6,
    "geometry:NOSE_DEPTH": 0.38,
    "imaging.color:CHROMA_GAIN": 400,
    "imaging.color:CHROMA_DARK_OFFSET": 30,
    "imaging.color:NEUTRAL_CHROMA": (0, 128),
    "imaging.pyramid:MAX_TILE_ROWS": 96,
    "features.channels:CELL_SIZE": 2,
    "features.channels:MIN_CONTRAST": 4,
    "features.channels:CONTRAST_INSET": 2,
    "features.channels:CONTRAST_CELLS": 20,
    "features.channels:UNIT_CONTRAST": 32767,
    "features.channel_features:THRESHOLD_BITS": 16,
    "features.packing:BIN_COUNT": 64,
    "features.haar:MIN_STANDARD_DEVIATION": 10,
}

# The results on `make_test_images` of commit 9405398, or for a later format, of the commit that
# added it, as {model: {image: faces}}. A face is
# [x, y, w, h, score, angle], followed by its yaw and landmark coordinates if it has them.
GOLDEN_DETECTIONS_PATH = TEST_DATA_DIRECTORY / "golden-detections.json"
LBP_CASCADE_NAME = "lbpcascade_frontalface_opencv.xml"


def make_test_images():
    """Return {name: (pixels, Detector keywords)}. Nothing is resampled, so the pixels are exact."""
    pixels = np.asarray(Image.open(ASTRONAUT_PATH))
    head = pixels[:256, 96:352]
    return {
        "whole": (pixels, {"min_size": 24}),
        "small": (pixels[::4, ::4], {"min_size": 20}),
        "dark": (head // 12, {"min_size": 40}),
        "truncated": (pixels[:256, 205:400], {"min_size": 40}),
        "close-up": (pixels[78:164, 182:268], {"min_size": 40}),
        "rotated": (np.rot90(head), {"min_size": 60, "any_angle": True}),
    }


def detect_as_rows(model_path, pixels, options):
    rows = []
    for face in Detector(model_path, min_score=0, **options).detect(pixels):
        row = [face.x, face.y, face.w, face.h, face.score, face.angle]
        if face.landmarks:
            row += [face.yaw, *np.ravel(face.landmarks).tolist()]
        rows.append(row)
    return rows


def test_format_constants_are_unchanged():
    constants = {name: value for name, value in vars(format_constants).items() if name.isupper()}
    assert constants == EXPECTED_CONSTANTS


@pytest.mark.parametrize("name, expected", EXPECTED_LOWER_LAYER_CONSTANTS.items())
def test_lower_layer_constant_is_unchanged(name, expected):
    assert resolve_name(f"facedetect.{name}") == expected


@pytest.mark.parametrize(
    "model_name",
    ["format-1.npz", "format-2.npz", "format-3.npz", "random-haar.xml", LBP_CASCADE_NAME],
)
def test_saved_model_gives_the_golden_detections(model_name):
    if model_name == LBP_CASCADE_NAME:
        model_path = pytest.importorskip("skimage.data").lbp_frontal_face_cascade_filename()
    else:
        model_path = TEST_DATA_DIRECTORY / model_name
    golden = json.loads(GOLDEN_DETECTIONS_PATH.read_text())[model_name]
    assert any(golden.values())
    for image_name, (pixels, options) in make_test_images().items():
        rows = detect_as_rows(model_path, pixels, options)
        expected_rows = golden[image_name]
        assert [row[:4] for row in rows] == [row[:4] for row in expected_rows], image_name
        # The tolerances allow for another math library, and for one rounding step of `Face`.
        for row, expected in zip(rows, expected_rows, strict=True):
            assert row[4] == pytest.approx(expected[4], rel=1e-4), image_name
            assert row[5:7] == pytest.approx(expected[5:7], abs=0.11), image_name
            assert row[7:] == pytest.approx(expected[7:], abs=0.011), image_name
