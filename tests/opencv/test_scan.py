"""The kernels for Haar and LBP cascades, compared with reference implementations."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from facedetect.detection.scan.sliding_window import SlidingWindow
from facedetect.features.feature_type import Features
from facedetect.features.haar import fits_16_bits
from facedetect.features.integral_image import PixelFeatureType
from facedetect.imaging.pyramid import MAX_TILE_ROWS, TILE_DTYPE, Octaves
from facedetect.imaging.resize_exact import (
    convert_to_flat_gray,
    make_resizer,
    plan_columns,
    resize_row,
)
from facedetect.jit.decorators import kernel
from facedetect.opencv.pyramid import split_into_tiles
from tests.helpers.opencv_reference import (
    make_random_cascade,
    make_rectangle_mask,
    make_texture,
    scan_reference,
)

random_generators = st.integers(0, 2**32).map(np.random.default_rng)


def make_level(image, size, stride=1, grid_shape=(0, 0)):
    """Return the pyramid level of `image` that has this (width, height)."""
    level = np.zeros(1, TILE_DTYPE)
    level["scale"], level["scale_y"] = 1 / np.divide(size, image.shape[::-1])
    level["stride"] = stride
    level["rows"], level["columns"] = grid_shape
    return level


def make_single_octave(image):
    pixels = convert_to_flat_gray(image[..., None])
    return Octaves(pixels, np.array([[*image.shape[::-1], 0, -1, -1]]))


def check_scan(cascade, image, stride):
    """Compare the scan with the reference, and return the number of accepted windows."""
    patches = sliding_window_view(image, cascade.window[::-1])[::stride, ::stride]
    stages_passed, sums = scan_reference(cascade, patches)
    expected = []
    for row, row_stages_passed in enumerate(stages_passed):
        column = 0
        while column < len(row_stages_passed):
            if row_stages_passed[column] == len(cascade.stage_sizes):
                expected.append([column * stride, row * stride, sums[row, column]])
            # OpenCV skips the position after one that the first stage rejects.
            column += 2 if row_stages_passed[column] == 0 else 1
    octaves = make_single_octave(image)
    scan = SlidingWindow(cascade)
    tiles, _ = split_into_tiles(make_level(image, image.shape[::-1], stride, stages_passed.shape))
    windows = scan.find_windows(octaves, tiles)
    actual = np.column_stack([windows["corner"], windows["score"]]).tolist()
    assert sorted(actual) == sorted(expected)
    for tile in tiles:
        region = stages_passed[tile["row"] :, tile["column"] :][: tile["rows"], : tile["columns"]]
        assert np.array_equal(scan.count_stages_passed(octaves, tile), region.clip(0))
    return len(windows)


@settings(max_examples=25)
@given(random_generators, st.sampled_from(["haar", "lbp"]), st.integers(3, 30), st.integers(3, 30))
def test_scan_matches_the_reference(rng, kind, width, height):
    cascade = make_random_cascade(rng, kind, (width, height))
    image = make_texture(rng, height + rng.integers(12), width + rng.integers(90))
    check_scan(cascade, image, rng.integers(1, 3))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kind", ["haar", "lbp"])
def test_scan_matches_the_reference_across_tile_borders(kind, stride):
    rng = np.random.default_rng(3)
    cascade = make_random_cascade(rng, kind, (7, 6), stage_count=4)
    assert len(SlidingWindow(cascade)._layouts[0].segments.starts) > 1
    height = (MAX_TILE_ROWS + 9) * stride
    width = (PixelFeatureType.max_tile_columns + 40) * stride
    assert check_scan(cascade, make_texture(rng, height, width), stride) > 100


@pytest.mark.parametrize(
    "kind, window", [("haar", (290, 11)), ("haar", (60, 60)), ("lbp", (90, 90))]
)
def test_sums_that_overflow_16_bits(kind, window):
    rng = np.random.default_rng(4)
    cascade = make_random_cascade(rng, kind, window, stage_count=3)
    cascade = replace(cascade, stage_thresholds=cascade.stage_thresholds - 1)
    assert not cascade.make_nodes().make_packed_fields()["narrow"].all()
    assert check_scan(cascade, make_texture(rng, window[1] + 4, window[0] + 40), 1)


def test_accepting_every_window_overflows_no_buffer():
    cascade = make_random_cascade(np.random.default_rng(0), "lbp", (6, 6))
    cascade = replace(cascade, stage_thresholds=cascade.stage_thresholds - 1000)
    image = np.zeros((405, 705), np.uint8)
    tiles, _ = split_into_tiles(make_level(image, (705, 405), grid_shape=(400, 700)))
    for threads in 1, 2:
        windows = SlidingWindow(cascade).find_windows(make_single_octave(image), tiles, threads)
        assert len(windows) == len(np.unique(windows["corner"] @ (1, 700))) == 400 * 700


@given(random_generators)
def test_fits_16_bits_bounds_the_response(rng):
    features = make_random_cascade(rng, "haar", (20, 20)).features
    for feature in zip(*features.select(fits_16_bits(features)), strict=True):
        pixel_weights = sum(
            weight * make_rectangle_mask(rectangle, is_tilted, (20, 20))
            for rectangle, weight, is_tilted in zip(*feature, strict=True)
        )
        assert 255 * max(pixel_weights.clip(0).sum(), (-pixel_weights).clip(0).sum()) < 2**15


def test_fits_16_bits_allows_128_pixels_of_each_sign():
    rectangles = np.array([[(0, 0, 2 * w, 1), (0, 0, w, 1), (0, 0, 0, 0)] for w in (128, 129)])
    features = Features(rectangles, np.array([(-1.0, 2, 0)] * 2), np.zeros((2, 3), np.uint8))
    assert fits_16_bits(features).tolist() == [True, False]


@kernel
def _resize_image(source, octave, level, resizer, resized):
    height, width = resized.shape
    plan_columns(octave, level[0], 0, width, resizer)
    for y in range(height):
        resize_row(source, octave, level[0], y, width, resizer)
        for x in range(width):
            resized[y, x] = resizer.pixels[x]


@given(random_generators, *[st.integers(1, 200)] * 4)
def test_resize_is_bit_exact_with_opencv(rng, width, height, new_width, new_height):
    image = rng.integers(0, 256, (height, width), np.uint8)
    size = new_width, new_height
    resized = np.empty(size[::-1], np.uint8)
    source = convert_to_flat_gray(image[..., None])
    octave = 0, width, height, 1.0
    _resize_image(source, octave, make_level(image, size), make_resizer(200, 200), resized)
    assert np.array_equal(resized, cv2.resize(image, size, interpolation=cv2.INTER_LINEAR_EXACT))


@pytest.mark.parametrize("channel_count", [3, 4])
def test_gray_conversion_is_bit_exact_with_opencv(channel_count):
    image = np.random.default_rng(0).integers(0, 256, (300, 301, channel_count), np.uint8)
    expected = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).ravel()
    assert np.array_equal(convert_to_flat_gray(image)[: expected.size], expected)
