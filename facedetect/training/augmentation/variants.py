"""Variants: sheets of additional examples, with another viewpoint, lighting or occlusion."""

import numpy as np

from facedetect.geometry import compute_centers
from facedetect.imaging.warp import make_rotation_matrix, make_views
from facedetect.jit.threads import map_on_threads
from facedetect.training.augmentation.geometric import (
    VIEW_BOUNDS,
    VIEW_REFLECTS,
    compute_bulged_positions,
    compute_object_scales,
    count_planes,
    warp_images,
)
from facedetect.training.augmentation.occlusion import compute_line_distances
from facedetect.training.augmentation.photometric import (
    apply_separable_filter,
    make_gaussian_filter,
    make_illumination,
)
from facedetect.training.config import AugmentationConfig
from facedetect.training.data.dataset import TrainingImage, TrainingSet
from facedetect.training.data.sheets import (
    TILES_PER_SHEET,
    Sheet,
    compute_cell_size,
    get_tile_margin,
    make_sheet,
)

SHEAR_STD = 0.05
BULGE_STDS = (0.16, 0.1)  # horizontal and vertical, in half sizes of the object
ILLUMINATION_STDS = (0.25, 0.18)  # of the log gain at a tile's right edge and at its bottom
MAX_SHARPENING = 1.0  # the amount of an unsharp mask; crops are often softer than photographs
BAR_PROBABILITY = 0.15  # that a bar, such as a pole, crosses the tile


def make_variant_sheets(
    dataset: TrainingSet,
    images: list[TrainingImage],
    image_indices: np.ndarray,
    boxes: np.ndarray,
    min_size: float,
    augmentation: AugmentationConfig,
    seed: list[int],
    threads: int,
) -> list[Sheet]:
    """Return sheets with one variant of each box, in random order.

    Args:
        dataset: The training set, which determines the shape of a tile.
        images: The source images.
        image_indices: (n,) the index in `images` of each box's source.
        boxes: (n, 4) the boxes.
        min_size: The model's minimum object height, which the variants exceed.
        augmentation: Determines the range of the rotation and of the stretch.
        seed: The seed of all random choices.
        threads: The number of threads.
    """
    rng = np.random.default_rng(seed)
    count = len(boxes)
    cell_size = compute_cell_size(dataset.aspect_ratio, 1.3 * min_size)
    scales = compute_object_scales(boxes, cell_size)
    distortion_stds = [[augmentation.stretch_std, 0], [SHEAR_STD, 0]]
    distortions = np.eye(2) + rng.normal(0, distortion_stds, (count, 2, 2))
    rotations = make_rotation_matrix(rng.normal(0, augmentation.roll_std / 2, count))
    steps = distortions @ rotations * scales[:, None, None]
    views = make_views(compute_centers(boxes), steps, scales, mirror=True)
    if not dataset.has_context:  # a crop's surroundings are unknown, so pad it in both ways
        views[:, VIEW_BOUNDS] = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        views[:, VIEW_REFLECTS] = rng.random(count) < 0.3
    margin = get_tile_margin(dataset.has_context)
    width, height = (side + 2 * round(side * margin) for side in cell_size)
    tiles = np.empty((count, count_planes(images), height, width), np.uint8)
    warp_images(images, image_indices, views, tiles, threads)
    order = rng.permutation(count)

    def make_augmented_sheet(start: int) -> Sheet:
        levels = tiles[order[start : start + TILES_PER_SHEET]].astype(np.float32)
        sheet_rng = np.random.default_rng([*seed, start])
        return make_sheet(_augment_tiles(levels, cell_size, sheet_rng), cell_size)

    return list(map_on_threads(make_augmented_sheet, range(0, count, TILES_PER_SHEET), threads))


def _augment_tiles(
    tiles: np.ndarray, cell_size: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    """Return (n, planes, height, width) float32 `tiles` as uint8, each augmented independently."""
    count = len(tiles)
    height, width = tiles.shape[2:]
    sharpening = MAX_SHARPENING * rng.uniform(-0.3, 1, count).clip(0)
    horizontal, vertical = (
        _make_resampling_filter(side, object_side, rng.normal(0, bulge_std, count), sharpening)
        for side, object_side, bulge_std in zip((width, height), cell_size, BULGE_STDS, strict=True)
    )
    tiles = apply_separable_filter(tiles, vertical[:, None], horizontal[:, None])
    slopes = rng.normal(0, ILLUMINATION_STDS, (count, 2))
    tiles[:, 0] *= make_illumination((height, width), slopes, -abs(slopes).sum(axis=1) / 2)
    for index in np.flatnonzero(rng.random(count) < BAR_PROBABILITY):
        angle = float(rng.choice([0, rng.uniform(0, np.pi)]))
        distances = compute_line_distances((height, width), angle) - rng.uniform(-0.8, 0.8)
        texture = np.roll(tiles[index - 1, :, ::-1], height // 2, axis=1)
        texture[0] = 0.3 * texture[0] + rng.uniform(0, 180)
        half_width = rng.uniform(0.04, 0.16) * min(cell_size) / width * 1.3
        np.copyto(tiles[index], texture, where=abs(distances) < half_width)
    return np.rint(tiles).clip(0, 255).astype(np.uint8)


def _make_resampling_filter(
    side: int, object_side: int, bulges: np.ndarray, sharpening: np.ndarray
) -> np.ndarray:
    """Return (n, side, side) matrices that bulge and sharpen a row."""
    positions = compute_bulged_positions(side, object_side, bulges)
    sharp, blurred = (make_gaussian_filter(positions, sigma) for sigma in (0.5, 2))
    return sharp + sharpening[:, None, None].astype(np.float32) * (sharp - blurred)
