"""The photometric transforms keep the structure of an image."""

import numpy as np
import pytest

from facedetect.training.augmentation.photometric import (
    WHITE,
    add_side_shadow,
    reduce_contrast,
    render_halftone,
    render_sketch,
)

RAMP = np.tile(np.linspace(0, WHITE, 240).astype(np.int16), (120, 1))


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


def test_reduced_contrast_keeps_the_order_of_the_levels(rng):
    levels = reduce_contrast(RAMP, rng)
    assert 0.24 < np.ptp(levels) / WHITE < 0.61 and 0 < levels.min() < levels.max() <= WHITE
    assert (np.diff(levels) > 0).all()


def test_side_shadow_darkens_one_side_of_the_box(rng):
    levels = add_side_shadow(np.full((100, 100), WHITE, np.int16), np.array([20, 10, 60, 80]), rng)
    dark_side, lit_side = sorted(levels[50, [21, 78]] / WHITE)
    assert 0.07 < dark_side < 0.41 and lit_side == 1


def test_halftone_is_mostly_binary_and_keeps_the_local_tone(rng):
    levels = render_halftone(RAMP, 110, rng)
    assert np.isin(levels, [0, WHITE]).mean() > 0.8
    band_means, expected = (each.reshape(120, 6, 40).mean(axis=(0, 2)) for each in (levels, RAMP))
    np.testing.assert_allclose(band_means, expected, atol=0.1 * WHITE)


def test_sketch_draws_a_dark_line_on_a_blank_background(rng):
    levels = np.full((60, 60), WHITE // 2, np.int16)
    levels[30] = 0
    sketch = render_sketch(levels, 60, rng)
    assert np.ptp(np.delete(sketch, 30, axis=0)) == 0
    assert sketch[30].max() < 0.5 * sketch[0, 0]
