"""The shapes of synthetic occluders, as distance maps that a threshold turns into masks."""

import numpy as np

from facedetect.geometry import compute_centers


def compute_line_distances(shape: tuple[int, ...], angle: float) -> np.ndarray:
    """Return each pixel's signed offset from the center of a (height, width) patch.

    The offset is along `angle`, in radians clockwise from the right, and is 1 at the patch's edge.
    A threshold gives a half-plane, and two give a bar.
    """
    y, x = (np.linspace(-1, 1, side) for side in shape)
    return x * np.cos(angle) + y[:, None] * np.sin(angle)


def compute_ellipse_distances(shape: tuple[int, ...], box: np.ndarray, step: int = 1) -> np.ndarray:
    """Return each pixel's squared distance from a box's center, 1 on the inscribed ellipse.

    `step` is the number of the box's pixels per pixel of the (height, width) plane.
    """
    center_x, center_y = compute_centers(box)
    x = (np.arange(shape[1], dtype=np.float32) * step - center_x) * 2 / box[2]
    y = (np.arange(shape[0], dtype=np.float32) * step - center_y) * 2 / box[3]
    return x**2 + y[:, None] ** 2


def sample_occluder_box(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the box of an ellipse that covers one side of `box`, as a hand, mask or cap does."""
    angle = rng.choice([0, 0.5, 0.5, 1, 1.5]) * np.pi + rng.normal(0, 0.3)
    size = box[2:] * rng.uniform(0.7, 1.3, 2)
    distance = size / 2 + box[2:] * rng.uniform(-0.04, 0.22)
    center = compute_centers(box) + distance * (np.cos(angle), np.sin(angle))
    return np.append(center - size / 2, size)
