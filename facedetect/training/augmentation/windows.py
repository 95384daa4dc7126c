"""Augmented windows: the samples that the scan is fitted to.

A sample is a patch: a window's gray levels times 16, with a border of one pixel for the gradients.
"""

import numpy as np

from facedetect.features.channels import CELL_SIZE
from facedetect.geometry import compute_centers
from facedetect.imaging.warp import make_views
from facedetect.model.types import Model
from facedetect.training.augmentation.example_weights import (
    FULL_WEIGHT_SIZE,
    draw_boxes,
)
from facedetect.training.augmentation.geometric import (
    VIEW_BOUNDS,
    compute_object_scales,
    crop_views_tightly,
    warp_images,
)
from facedetect.training.augmentation.occlusion import compute_line_distances
from facedetect.training.augmentation.photometric import (
    WHITE,
    add_noise,
    apply_separable_filter,
    make_gaussian_filter,
    make_illumination,
    sample_tone_curve,
)
from facedetect.training.config import AugmentationConfig, Window
from facedetect.training.data.dataset import TrainingImage

_GROUP_COUNT = 256  # the patches of a group share one transform's parameters, for speed
_DOUBLE_ROLL_PROBABILITY = 1 / 6
_SIDE_LIGHT_PROBABILITY = 0.15


def sample_positives(
    images: list[TrainingImage],
    model: Model,
    count: int,
    augmentation: AugmentationConfig,
    rng: np.random.Generator,
    threads: int,
) -> np.ndarray:
    """Return `count` patches of augmented examples, misaligned as a scan would see them."""
    scan = model.scan
    object_height = scan.box[3]
    images = [image for image in images if image.has_true_boxes and image.is_example.any()]

    def compute_weights(image: TrainingImage) -> np.ndarray:
        sizes = compute_object_scales(image.boxes, scan.box[2:]) * object_height / model.min_size
        size_weights = np.clip(sizes, 0.5, FULL_WEIGHT_SIZE) ** 4
        return image.is_example * size_weights

    weights = list(map(compute_weights, images))
    image_indices, boxes = draw_boxes(images, weights, count, rng.random())
    views = _sample_views(boxes, model, augmentation, rng)
    _truncate_views(views, boxes, augmentation.truncation_probability, rng)
    crop_views_tightly(views, boxes[:, 3], augmentation.truncation_probability / 3, rng)
    patches = warp_patches(images, image_indices, views, scan.window, threads)
    _occlude_patches(patches, augmentation.occlusion_probability, rng)
    _blur_patches(patches, object_height, augmentation.blur_probability, rng)
    _relight_patches(patches, augmentation.gamma_std, rng)
    degrade_patches(patches, augmentation.noise_probability, rng)
    return patches


def warp_patches(
    images: list[TrainingImage],
    image_indices: np.ndarray,
    views: np.ndarray,
    window: Window,
    threads: int,
) -> np.ndarray:
    """Return an int16 patch for each view of `images[image_indices]`."""
    patches = np.empty((len(views), window[1] + 2, window[0] + 2), np.int16)
    warp_images(images, image_indices, views, patches[:, None], threads)
    return patches


def degrade_patches(patches: np.ndarray, probability: float, rng: np.random.Generator) -> None:
    """Underexpose some patches and add sensor noise to others, in place.

    Webcams and scanned prints have noise, which compression has removed from most training images.
    """
    for rows in _choose_groups(patches, probability / 2, rng):
        exposure = rng.uniform(0.1, 0.3)
        patches[rows] = np.rint(patches[rows] * (exposure / 16)) * 16  # few 8-bit levels remain
    for rows in _choose_groups(patches, probability, rng):
        levels = patches[rows].astype(np.float32)
        stds = rng.uniform(0.05, 0.25) * levels.std(axis=(1, 2), keepdims=True)
        patches[rows] = add_noise(levels, rng.standard_normal(levels.shape, "f4"), stds, WHITE)


def _sample_views(
    boxes: np.ndarray, model: Model, augmentation: AugmentationConfig, rng: np.random.Generator
) -> np.ndarray:
    """Return a view of each box with a random scale, roll, stretch, flip and shift."""
    count = len(boxes)
    scales = compute_object_scales(boxes, model.scan.box[2:])
    scales *= model.scale_step ** (rng.uniform(-0.5, 0.5, count) * augmentation.jitter)
    rolls = np.radians(rng.normal(0, augmentation.roll_std, count))
    rolls *= np.where(rng.random(count) < _DOUBLE_ROLL_PROBABILITY, 2, 1)
    stretches = np.exp(rng.normal(0, augmentation.stretch_std / 2, count))
    flips = rng.choice([-1, 1] if augmentation.mirror else [1], count)
    cosines, sines = np.cos(rolls), np.sin(rolls)
    x_steps = np.column_stack([cosines, sines]) * (scales * stretches * flips)[:, None]
    y_steps = np.column_stack([-sines, cosines]) * (scales / stretches)[:, None]
    offsets = rng.uniform(-0.5, 0.5, (count, 2)) * CELL_SIZE * augmentation.jitter
    centers = compute_centers(boxes) - offsets[:, :1] * x_steps - offsets[:, 1:] * y_steps
    return make_views(centers, np.stack([x_steps, y_steps], axis=1), scales, mirror=True)


def _truncate_views(
    views: np.ndarray, boxes: np.ndarray, probability: float, rng: np.random.Generator
) -> None:
    """Move one bound of random views into or near their objects, in place."""
    rows = np.flatnonzero(rng.random(len(views)) < probability)
    edges = rng.integers(4, size=len(rows))  # left, top, right, bottom
    depths = rng.uniform(-0.15, 0.35, len(rows))
    fractions = np.where(edges < 2, depths, 1 - depths)
    axes = edges % 2
    views[rows, VIEW_BOUNDS.start + edges] = boxes[rows, axes] + fractions * boxes[rows, 2 + axes]


def _choose_groups(
    patches: np.ndarray, fraction: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the rows of a random `fraction` of the patches, in up to _GROUP_COUNT groups."""
    chosen_rows = rng.permutation(len(patches))[: round(fraction * len(patches))]
    return [rows for rows in np.array_split(chosen_rows, _GROUP_COUNT) if len(rows)]


def _occlude_patches(patches: np.ndarray, probability: float, rng: np.random.Generator) -> None:
    """Cover one side or the bottom with a part of another patch, as an adjacent object would."""
    shape = patches.shape[1:]
    for rows in _choose_groups(patches, probability, rng):
        angle = rng.uniform(-0.15, 1.15) * np.pi
        mask = compute_line_distances(shape, angle) > 2 * rng.uniform(0.06, 0.22)
        shift = np.rint(0.55 * np.array([np.sin(angle), np.cos(angle)]) * shape).astype(int)
        occluders = np.roll(patches[rng.integers(len(patches), size=len(rows))], shift, (1, 2))
        patches[rows] = np.where(mask, occluders, patches[rows])


def _blur_patches(
    patches: np.ndarray, object_height: float, probability: float, rng: np.random.Generator
) -> None:
    positions = [np.arange(side, dtype=float) for side in patches.shape[1:]]
    for rows in _choose_groups(patches, probability, rng):
        sigma = rng.uniform(0.025, 0.09) * object_height
        vertical, horizontal = (make_gaussian_filter(axis, sigma) for axis in positions)
        patches[rows] = np.rint(apply_separable_filter(patches[rows], vertical, horizontal))


def _relight_patches(patches: np.ndarray, gamma_std: float, rng: np.random.Generator) -> None:
    """Change the tone curve of every patch, and light some from one side."""
    for rows in _choose_groups(patches, 1.0 if gamma_std else 0.0, rng):
        table = np.rint(WHITE * sample_tone_curve(gamma_std, rng, np.float64)).astype(np.int16)
        levels = table.take(patches[rows])
        if rng.random() < _SIDE_LIGHT_PROBABILITY:
            slope = rng.normal(0, 3 * gamma_std)
            angle = rng.normal(0, 0.5)
            slopes = slope * np.array([np.cos(angle), np.sin(angle)])
            levels = np.minimum(levels * make_illumination(patches.shape[1:], slopes), WHITE)
        patches[rows] = levels
