"""How often each example is augmented.

Large objects get more weight, because they are sharp and matter most to users. So do dark ones,
which datasets underrepresent.
"""

import numpy as np

from facedetect.geometry import compute_centers
from facedetect.training.data.dataset import TrainingImage

NEUTRAL_GRAY_LEVEL = 105  # of an object with a darkness weight of 1
FULL_WEIGHT_SIZE = 1.65  # in multiples of the model's min_size; larger objects get no more weight
# The points at which an object's gray level is measured, relative to its center and size.
_PROBE_OFFSETS = np.array([*np.ndindex(4, 4)]) / 6 - 0.25


def compute_darkness_weights(image: TrainingImage) -> np.ndarray:
    """Return a weight from 0.8 to 2 for each box of `image`, higher for darker objects."""
    points = compute_centers(image.boxes)[:, None] + image.boxes[:, None, 2:] * _PROBE_OFFSETS
    x, y = points.clip(0, np.subtract(image.pixels.shape[::-1], 1)).astype(int).T
    return np.clip(NEUTRAL_GRAY_LEVEL / (image.pixels[y, x].mean(axis=0) + 1), 0.8, 2)


def compute_sample_weights(image: TrainingImage, min_size: float) -> np.ndarray:
    """Return each box's weight for the steps after the scan, which is 0 for a non-example."""
    size_weights = np.clip(image.boxes[:, 3] / (FULL_WEIGHT_SIZE * min_size), 0.3, 1) ** 2.5
    return image.is_example * size_weights * compute_darkness_weights(image)


def draw_boxes(
    images: list[TrainingImage], weights: list[np.ndarray], count: int, offset: float
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `count` boxes in proportion to their weights, by systematic resampling.

    Args:
        images: The images to draw from.
        weights: For each image, the weight of each of its boxes.
        count: The number of draws.
        offset: The position of the first draw in its interval, in (0, 1).

    Returns:
        The (count,) index of each box's image, and the (count, 4) boxes.
    """
    boxes = np.concatenate([image.boxes for image in images])
    image_indices = np.repeat(np.arange(len(images)), [len(image.boxes) for image in images])
    cumulative_weights = np.cumsum(np.concatenate(weights))
    targets = (np.arange(count) + offset) / count * cumulative_weights[-1]
    rows = np.searchsorted(cumulative_weights, targets)
    return image_indices[rows], boxes[rows]
