"""The images of a scan's features."""

import numpy as np
import pytest

from facedetect.features.channels import CHANNEL_NAMES
from facedetect.model.types import Cascade, FernScan, Model
from facedetect.visualization.scan_features import draw_first_features


def find_rectangle_bounds(image):
    """Return the left, top, right and bottom of the orange pixels, and of the blue ones."""
    pixels = np.array(image).astype(int)
    red_minus_blue = pixels[..., 0] - pixels[..., 2]
    coordinates = np.nonzero(red_minus_blue > 0), np.nonzero(red_minus_blue < 0)
    return [[xs.min(), ys.min(), xs.max(), ys.max()] for ys, xs in coordinates]


@pytest.mark.parametrize(("kind", "rectangle_unit"), [("channels", 2), ("haar", 1)])
def test_rectangles_are_drawn_at_their_coordinates(kind, rectangle_unit):
    scan = Cascade(
        kind,
        window=(20, 24),
        box=(0, 0, 20, 24),
        rectangles=np.array([[[1, 2, 3, 4], [6, 7, 2, 1], [0, 0, 0, 0]]]),
        weights=np.array([[1, -1, 0]]),
        channels=np.zeros((1, 3), int),
        tree_sizes=np.array([1]),
    )
    ((image, _),) = draw_first_features(Model((scan,)), 12)
    scale = rectangle_unit * image.width / 20
    assert find_rectangle_bounds(image) == (scale * np.array([[1, 2, 4, 6], [6, 7, 8, 8]])).tolist()


def test_the_boxes_of_a_fern_are_drawn_at_the_middle_pooled_position():
    boxes = np.tile([(8, 1, 2), (1, 5, 0)], (1, 4, 1, 1))  # 2x2 cells of gray, one of gradient
    image, caption = draw_first_features(
        Model((FernScan((20, 24), (0, 0, 20, 24), boxes=boxes),)), 1
    )[0]
    scale = 2 * image.width / 20
    assert find_rectangle_bounds(image) == (scale * np.array([[2, 3, 4, 5], [6, 1, 7, 2]])).tolist()
    assert caption == f"{CHANNEL_NAMES[0]}\n− {CHANNEL_NAMES[1]}"
