"""Affine warps, against a reference implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facedetect.imaging.color import NEUTRAL_CHROMA
from facedetect.imaging.pyramid import make_octaves
from facedetect.imaging.warp import make_rotation_matrix, make_views, warp_views
from tests.helpers import reference

PLANES = reference.make_random_planes(np.random.default_rng(5))
OCTAVES = make_octaves(PLANES[0], np.array(PLANES[1:]))


def warp_patch(octaves, plane, view, column_count=11):
    """Return the levels of a patch of six rows."""
    patches = np.empty((1, 6, column_count), np.int16)
    warp_views(octaves, plane, view, patches)
    return patches[0] / 16


def make_view(x, scale=1.0, angle=0.0):
    """Return a (1, 12) view centered on (x, 30)."""
    steps = scale * make_rotation_matrix(angle)
    return make_views(np.array([[x, 30]]), steps, np.array([scale]), mirror=True)


@given(st.floats(-10, 90), st.floats(0.3, 9), st.floats(-180, 180), st.integers(8, 25))
def test_warp_matches_the_reference(x, scale, angle, column_count):
    grid = np.arange(column_count) - (column_count - 1) / 2 + 1j * (np.arange(6)[:, None] - 2.5)
    points = complex(x, 30) + grid * scale * np.exp(-1j * np.radians(angle))
    for plane in range(3):
        levels = warp_patch(OCTAVES, plane, make_view(x, scale, angle), column_count)
        expected = reference.sample_plane(PLANES, plane, points, scale)
        np.testing.assert_allclose(levels, expected, atol=1.5)  # positions are rounded to 1/128


@pytest.mark.parametrize("mirror, pad_mode", [(False, "edge"), (True, "reflect")])
def test_view_bounds_act_as_image_borders(mirror, pad_mode):
    view = make_view(40.5)
    view[0, 7:] = 37.5, 28.5, 43.5, 31.5, mirror
    expected = np.pad(PLANES[0][28:32, 37:44], [[1], [2]], pad_mode)
    assert warp_patch(OCTAVES, 0, view).tolist() == expected.tolist()


@pytest.mark.parametrize("plane", [1, 2])
def test_grayscale_image_has_neutral_chroma(plane):
    levels = warp_patch(make_octaves(PLANES[0]), plane, make_view(40))
    assert (levels == NEUTRAL_CHROMA[plane - 1]).all()


@pytest.mark.parametrize("extreme_value", [np.nan, np.inf, -np.inf, 1e300, -3e9])
def test_extreme_view_does_not_read_out_of_bounds(extreme_value):
    octaves = make_octaves(np.full((9, 9), 7, np.uint8), np.full((2, 5, 5), 7, np.uint8))
    for field, plane in np.ndindex(7, 3):
        view = make_view(4)
        view[0, field] = extreme_value
        assert (warp_patch(octaves, plane, view) == 7).all()
