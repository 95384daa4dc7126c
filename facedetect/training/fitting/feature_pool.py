"""The candidate features that boosting chooses from.

A window has billions of rectangle pairs, too many to try. Each stage draws some at random, and adds
mutations of the features that earlier trees selected.
"""

import numpy as np

from facedetect.features.channels import CELL_SIZE, CHANNEL_COUNT, CHROMA_CHANNEL, GRAY
from facedetect.features.feature_type import MAX_RECTANGLES, Features
from facedetect.features.patches import Patch

MAX_RECTANGLE_CELLS = 64  # so that a feature's value fits in 16 bits
_GRAY_PROBABILITY = 0.35
_CHROMA_DENSITY = 0.5  # features per pixel of a chroma patch, relative to a gray one
_ADJACENT_DIRECTIONS = np.array([(1, 0), (0, 1), (1, 0), (0, 1), (1, 1), (1, -1)])


def sample_features(count: int, layout: tuple[Patch, ...], rng: np.random.Generator) -> Features:
    """Return up to `count` random features, divided among the patches of `layout` by area."""
    areas = np.array(
        [patch.w * patch.h * (_CHROMA_DENSITY if patch.plane else 1) for patch in layout]
    )
    patch_counts = np.diff(np.rint(np.append(0, areas.cumsum()) * count / areas.sum())).astype(int)
    parts = []
    for patch_count, patch in zip(patch_counts, layout, strict=True):
        candidates = _sample_patch_features(4 * patch_count + 16, patch, rng)
        parts.append(_select_valid_features(candidates, layout).select(slice(patch_count)))
    return Features.concatenate(parts)


def mutate_features(
    parents: Features, count: int, layout: tuple[Patch, ...], rng: np.random.Generator
) -> Features:
    """Return up to `count` copies of `parents`, with rectangles moved or resized by one cell."""
    features = parents.select(rng.integers(len(parents.weights), size=2 * count))
    steps = rng.choice([-1, 0, 1], (2 * count, 2, 4), p=(0.15, 0.7, 0.15)).astype(np.int16)
    # Rectangles of raw levels keep equal sizes, so that their difference ignores brightness.
    is_raw = np.isin(features.channels[:, 0], (GRAY, CHROMA_CHANNEL))
    steps[is_raw, 1, 2:] = steps[is_raw, 0, 2:]
    features.rectangles[:, :2] += steps
    return _select_valid_features(features, layout).select(slice(count))


def _sample_patch_features(count: int, patch: Patch, rng: np.random.Generator) -> Features:
    """Return random rectangle pairs, many of which extend beyond the patch."""
    limits = np.array([patch.w, patch.h]) // CELL_SIZE
    sizes = np.exp(rng.random((count, 2)) * np.log(limits * 0.7 + 1)).astype(int)
    corners = rng.integers(0, limits - sizes + 1)
    second_corners = np.stack(
        [
            corners + sizes * rng.choice(_ADJACENT_DIRECTIONS, count),  # adjacent, as in the paper
            corners + rng.integers(-3, 4, (count, 2)),  # nearby
            corners * (-1, 1) + (limits - sizes) * (1, 0),  # mirrored
            rng.integers(0, limits - sizes + 1),  # anywhere
            corners,  # coincident, on another channel
        ]
    )
    arrangements = rng.choice(len(second_corners), count, p=(0.3, 0.3, 0.1, 0.2, 0.1))
    is_coincident = arrangements == len(second_corners) - 1
    rectangles = np.zeros((count, MAX_RECTANGLES, 4), np.int16)
    rectangles[:, 0] = np.hstack([corners, sizes])
    rectangles[:, 1] = np.hstack([second_corners[arrangements, np.arange(count)], sizes])
    rectangles[:, :2, :2] += np.array([patch.x, patch.y], np.int16) // CELL_SIZE

    is_gray = rng.random(count) < _GRAY_PROBABILITY
    channels = np.zeros((count, MAX_RECTANGLES), np.uint8)
    channels[:, :2] = rng.integers(1, CHANNEL_COUNT, (count, 2))
    has_one_channel = (rng.random(count) < 0.7) & ~is_coincident
    channels[has_one_channel, 1] = channels[has_one_channel, 0]
    channels[is_gray] = GRAY
    weights = np.zeros((count, MAX_RECTANGLES), np.float32)
    weights[:, 0] = 1
    weights[:, 1] = np.where(is_gray, -1, rng.choice([-1, 0, 1], count, p=(0.6, 0.2, 0.2)))
    if patch.plane:
        channels[:, :2] = CHROMA_CHANNEL
        weights[:, 1] = -rng.integers(2, size=count)
    return Features(rectangles, weights, channels)


def _select_valid_features(features: Features, layout: tuple[Patch, ...]) -> Features:
    """Return the features whose rectangles lie in a patch of their kind and cannot overflow."""
    features.rectangles[features.weights == 0] = 0
    corners, sizes = features.rectangles[:, :2, :2], features.rectangles[:, :2, 2:]
    is_chroma = features.channels[:, :2] == CHROMA_CHANNEL
    is_valid = np.zeros(sizes.shape[:2], bool)
    for patch in layout:
        is_inside = (
            (CELL_SIZE * corners >= (patch.x, patch.y))
            & (sizes > 0)
            & (CELL_SIZE * (corners + sizes) <= (patch.x + patch.w, patch.y + patch.h))
        )
        is_valid |= is_inside.all(axis=2) & (is_chroma == (patch.plane > 0))
    # The threshold of a chroma feature has one bit fewer.
    max_cells = np.where(is_chroma, MAX_RECTANGLE_CELLS // 2, MAX_RECTANGLE_CELLS)
    is_valid &= sizes.prod(axis=2) <= max_cells
    return features.select((is_valid | (features.weights[:, :2] == 0)).all(axis=1))
