"""Octaves and row resampling, against reference implementations."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from facedetect.imaging.pyramid import make_column_plan, make_octaves, plan_columns, resample_row
from facedetect.jit.decorators import kernel
from tests.helpers import reference

ROW_WIDTH = 70


@given(st.integers(1, 150), st.integers(1, 70))
def test_octaves_match_the_reference(width, height):
    random = np.random.default_rng(width)
    gray = reference.make_texture(random, height, width)
    chroma = random.integers(0, 256, (2, *reference.halve_image(gray).shape), np.uint8)
    pixels, table = make_octaves(gray, chroma)
    for plane, expected in enumerate([gray, *chroma]):
        for columns, rows, *offsets in table[min(plane, 1) :]:
            octave = pixels[offsets[plane] :][: columns * rows].reshape(rows, columns)
            assert octave.tolist() == expected.tolist()
            # `warp_block` reads one row past the end.
            assert offsets[plane] + columns * (rows + 1) < len(pixels)
            expected = reference.halve_image(expected)
        assert octave.shape == (1, 1)


@kernel
def plan_and_resample(pixels, octave, first_x, step, y, plan, out):
    plan_columns(first_x, step, ROW_WIDTH, octave[1], plan)
    resample_row(pixels, octave, y, plan, ROW_WIDTH, out, 0)


@given(st.floats(-30, 90), st.floats(0.2, 1.999), st.floats(-3, 12))
def test_resampling_matches_the_reference(first_x, step, y):
    image = reference.make_texture(np.random.default_rng(4), 9, 100)
    plan = make_column_plan(ROW_WIDTH)
    out = np.zeros(128, np.int16)
    plan_and_resample(make_octaves(image).pixels, (0, 100, 9, 1.0), first_x, step, y, plan, out)
    xs = first_x + step * np.arange(ROW_WIDTH)
    expected = reference.sample_bilinear(image, xs, np.full(ROW_WIDTH, y))
    # Vertical weights are rounded to 1/128.
    np.testing.assert_allclose(out[:ROW_WIDTH] / 16, expected, atol=1.2)
