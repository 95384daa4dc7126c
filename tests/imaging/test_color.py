"""Conversion of RGB arrays of any memory layout to gray and chroma."""

import ctypes
import mmap
import sys
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facedetect.imaging.arrays import is_opaque
from facedetect.imaging.color import NEUTRAL_CHROMA, split_gray_and_chroma
from tests.helpers import reference

WIDTHS = 1, 2, 3, 31, 32, 33, 34, 63, 64, 65, 66, 97, 129
# Each returns a (height, width, 3) view of the contiguous array from `get_array(*shape)`.
LAYOUTS = {
    "packed": lambda get_array, h, w: get_array(h, w, 3),
    "reversed channels": lambda get_array, h, w: get_array(h, w, 3)[..., ::-1],
    "RGBA": lambda get_array, h, w: get_array(h, w, 4)[..., :3],
    "BGRA": lambda get_array, h, w: get_array(h, w, 4)[..., 2::-1],
    "ARGB": lambda get_array, h, w: get_array(h, w, 4)[..., 1:],
    "planar": lambda get_array, h, w: get_array(3, h, w).transpose(1, 2, 0),
    "column-major": lambda get_array, h, w: get_array(3, w, h).T,
    "flipped": lambda get_array, h, w: get_array(h, w, 3)[::-1],
    "mirrored": lambda get_array, h, w: get_array(h, w, 3)[:, ::-1],
    "mirrored RGBA": lambda get_array, h, w: get_array(h, w, 4)[:, ::-1, :3],
    "rotated counterclockwise": lambda get_array, h, w: np.rot90(get_array(w, h, 3)),
    "rotated clockwise": lambda get_array, h, w: np.rot90(get_array(w, h, 3), -1),
    "strided": lambda get_array, h, w: get_array(2 * h - 1, 2 * w - 1, 3)[::2, ::2],
    "cropped": lambda get_array, h, w: get_array(h, w + 5, 3)[:, 5:],
    "broadcast gray": lambda get_array, h, w: np.broadcast_to(get_array(h, w, 1), (h, w, 3)),
    "broadcast pixel": lambda get_array, h, w: np.broadcast_to(get_array(3), (h, w, 3)),
}


def assert_matches_reference(image):
    gray, chroma = split_gray_and_chroma(image)
    expected_gray, expected_chroma = reference.split_gray_and_chroma(image)
    assert np.array_equal(gray, expected_gray)
    assert chroma.shape == expected_chroma.shape
    np.testing.assert_allclose(chroma, expected_chroma, rtol=0, atol=0.501)


@pytest.fixture(scope="module")
def guarded_memory():
    """Read-only random bytes, between two guard pages that crash the process if read."""
    page_size = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 6 * page_size), np.uint8)
    memory[:] = np.random.default_rng(0).integers(256, size=len(memory))
    if sys.platform != "win32":
        for guard_page in memory[:page_size], memory[-page_size:]:
            assert not ctypes.CDLL(None).mprotect(guard_page.ctypes, ctypes.c_size_t(page_size), 0)
    memory.flags.writeable = False
    return memory[page_size:-page_size]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_converted_without_reading_out_of_bounds(layout, guarded_memory):
    def get_array_at_start(*shape):
        return guarded_memory[: np.prod(shape)].reshape(shape)

    def get_array_at_end(*shape):
        return guarded_memory[-np.prod(shape) :].reshape(shape)

    for get_array, height, width in product(
        (get_array_at_start, get_array_at_end), (1, 2, 5), WIDTHS
    ):
        assert_matches_reference(LAYOUTS[layout](get_array, height, width))


@pytest.mark.parametrize(
    "layout", ["column-major", "rotated counterclockwise", "rotated clockwise"]
)
@pytest.mark.parametrize("height, width", [(64, 64), (65, 71), (66, 79), (81, 64)])
def test_large_column_major_image_is_converted_by_transposing(
    layout, height, width, guarded_memory
):
    def get_array(*shape):
        return guarded_memory[: np.prod(shape)].reshape(shape)

    assert_matches_reference(LAYOUTS[layout](get_array, height, width))


def test_input_array_stays_writable():
    split_gray_and_chroma(image := np.zeros((4, 40, 3), np.uint8))
    assert image.flags.writeable


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("transform", [np.asarray, np.asfortranarray, np.fliplr, np.rot90])
def test_is_opaque_detects_one_translucent_pixel(channels, transform):
    pixels = np.zeros((5, 7, channels), np.uint8)
    pixels[..., -1] = 255
    assert is_opaque(transform(pixels))
    pixels[3, 4] = [255] * (channels - 1) + [254]
    assert not is_opaque(transform(pixels))


@pytest.mark.also_without_jit
def test_extreme_colors():
    colors = np.array(list(product((0, 1, 128, 255), repeat=3)), np.uint8)
    assert_matches_reference(np.tile(colors.repeat(2, axis=0), (2, 1, 1)))


@given(st.integers(1, 9), st.integers(1, 140))
def test_swapping_red_and_blue_does_not_change_chroma(height, width):
    image = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    assert np.array_equal(
        split_gray_and_chroma(image)[1], split_gray_and_chroma(image[..., ::-1].copy())[1]
    )


def test_gray_rgb_keeps_its_levels_and_has_neutral_chroma():
    levels = np.arange(256, dtype=np.uint8).reshape(4, 64)
    gray, chroma = split_gray_and_chroma(np.dstack([levels] * 3))
    assert np.array_equal(gray, levels) and (chroma.T == NEUTRAL_CHROMA).all()
