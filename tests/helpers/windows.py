"""A random color image, and the windows that the kernels extract from it."""

import numpy as np

from facedetect.features.patches import extract_patches
from facedetect.imaging.pyramid import make_octaves
from tests.helpers.reference import PATCHES, WINDOW, make_random_planes

PLANES = make_random_planes(np.random.default_rng(0))
OCTAVES = make_octaves(PLANES[0], np.array(PLANES[1:]))


def extract_window(detection, octaves=OCTAVES):
    """Return the window of `reference.PATCHES` around `detection`, as levels times 16."""
    pixels = np.zeros((WINDOW[1] + 2, WINDOW[0] + 2), np.int16)
    extract_patches(octaves, detection, np.array(PATCHES, float), pixels)
    return pixels
