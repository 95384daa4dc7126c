"""Mosaics: additional background images, composed of fragments of the training images.

Fragments of random size, shape and angle are pasted over each other (the dead leaves model). The
result has the edges, corners and uniform areas of photographs, which a few background crops lack.
"""

import math

import numpy as np
from PIL import Image, ImageFilter

from facedetect.geometry import find_max_iou
from facedetect.imaging.pyramid import make_octaves
from facedetect.imaging.warp import make_rotation_matrix, make_views
from facedetect.jit.threads import map_on_threads
from facedetect.training.augmentation.geometric import count_planes, warp_plane
from facedetect.training.augmentation.photometric import add_jpeg_artifacts, add_noise
from facedetect.training.data.dataset import TrainingImage, make_background_image
from facedetect.training.data.sheets import split_gray_and_chroma

MOSAIC_SIDE = 256  # pixels
MAX_FRAGMENT_COUNTS = frozendict({96: 5, 48: 12, 24: 20, 12: 27})  # per source, by side in pixels
SOURCE_COUNT = 3  # images per mosaic
# That a source contains objects, and (at least) that a fragment of such a source lies on one.
OBJECT_PROBABILITY = 1 / 3
MAX_OBJECT_FRACTION = 0.6  # of an object's side, which a fragment may show
LOW_CONTRAST_PROBABILITY = 0.15  # that little but noise remains of a mosaic


def make_mosaics(
    images: list[TrainingImage], count: int, seed: list[int], threads: int
) -> list[TrainingImage]:
    """Return `count` mosaics of fragments of `images`."""
    images = [image for image in images if image.is_fully_labeled]
    with_objects = [image for image in images if len(image.boxes)] or images
    without_objects = [image for image in images if not len(image.boxes)] or images

    def make_mosaic(index: int) -> TrainingImage:
        rng = np.random.default_rng([*seed, index])
        pools = [
            with_objects if rng.random() < OBJECT_PROBABILITY else without_objects
            for _ in range(SOURCE_COUNT)
        ]
        sources = [pool[rng.integers(len(pool))] for pool in pools]
        pixels, chroma = split_gray_and_chroma(_compose_fragments(sources, rng))
        return make_background_image(_simulate_camera(pixels, rng), chroma, sources[0].is_held_out)

    return list(map_on_threads(make_mosaic, range(count), threads))


def _compose_fragments(sources: list[TrainingImage], rng: np.random.Generator) -> np.ndarray:
    """Return the (1 or 3, MOSAIC_SIDE, MOSAIC_SIDE) uint8 planes of a mosaic."""
    plane_indices = range(count_planes(sources))
    max_side = max(MAX_FRAGMENT_COUNTS)
    density = rng.random() ** 2
    low_contrast_fraction = rng.uniform(0, 0.9)
    fragments: list[tuple[np.ndarray, np.ndarray]] = []
    for source in sources:
        octaves = make_octaves(source.pixels, source.chroma)
        for side, max_count in MAX_FRAGMENT_COUNTS.items():
            count = math.ceil(max_count * density ** (1 - side / max_side))
            views = _sample_fragment_views(source, side, count, rng)
            planes = [warp_plane(octaves, plane, views, (side, side)) for plane in plane_indices]
            planes[0][:] = _randomize_contrast(planes[0], low_contrast_fraction, rng)
            levels = (np.stack(planes, axis=1) >> 4).clip(0, 255).astype(np.uint8)
            fragments += zip(levels, _sample_masks(side, count, rng), strict=True)

    canvas = np.pad(fragments[0][0], [(0, 0), (0, MOSAIC_SIDE), (0, MOSAIC_SIDE)], "symmetric")
    margin = max_side // 2
    # Larger fragments tend to lie below smaller ones.
    depths = np.log2([len(mask) for _, mask in fragments]) + rng.normal(0, 1, len(fragments))
    centers = margin + rng.integers(MOSAIC_SIDE, size=(len(fragments), 2))
    for index in np.argsort(-depths):
        fragment, mask = fragments[index]
        x, y = centers[index] - len(mask) // 2
        np.copyto(canvas[:, y : y + len(mask), x : x + len(mask)], fragment, where=mask)
    return canvas[:, margin:-margin, margin:-margin]


def _sample_fragment_views(
    source: TrainingImage, side: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return random views. One that would overlap an object shows only a part of an object."""
    scales = 2 ** rng.uniform(-1.5, 1, count)
    centers = rng.random((count, 2)) * source.pixels.shape[::-1]
    if len(source.boxes):
        boxes = source.boxes[rng.integers(len(source.boxes), size=count)]
        sizes = np.tile(side * scales[:, None], 2)
        ious, _ = find_max_iou(np.hstack([centers - sizes / 2, sizes]), source.boxes)
        is_on_object = (ious > 0) | (rng.random(count) < OBJECT_PROBABILITY)
        centers[is_on_object] = (boxes[:, :2] + boxes[:, 2:] * rng.random((count, 2)))[is_on_object]
        object_sides = np.sqrt(boxes[:, 2:].prod(axis=1))
        extents = MAX_OBJECT_FRACTION * object_sides * rng.uniform(0.6, 1, count)
        scales[is_on_object] = extents[is_on_object] / side
    angles = np.where(rng.random(count) < 0.5, 0, rng.uniform(0, 360, count))
    steps = make_rotation_matrix(angles) * scales[:, None, None]
    return make_views(centers, steps, scales, mirror=True)


def _randomize_contrast(
    fragments: np.ndarray, low_contrast_fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the fragments with random brightness, some inverted and some with less contrast."""
    means = fragments.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
    is_low_contrast = rng.random(means.shape) < low_contrast_fraction
    gains = np.where(is_low_contrast, 2 ** rng.uniform(-6, 0, means.shape), 1)
    gains *= np.where(rng.random(means.shape) < 0.25, -1, 1)
    new_means = means * rng.uniform(0.5, 1.2, means.shape)
    return (fragments - means) * gains.astype(np.float32) + new_means.astype(np.float32)


def _sample_masks(side: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, side, side) masks of ellipses and rectangles, half of them axis-aligned."""
    angles = rng.uniform(0, 180, count)
    angles = np.where(rng.random(count) < 0.5, angles // 90 * 90, angles)
    axes = make_rotation_matrix(angles).astype(np.float32)[..., None, None]
    axes[:, 1] /= rng.uniform(0.2, 1, (count, 1, 1, 1))
    coordinates = np.linspace(-1, 1, side, dtype=np.float32)
    squares = (axes[:, :, 0] * coordinates + axes[:, :, 1] * coordinates[:, None]) ** 2
    major, minor = squares.swapaxes(0, 1)
    is_ellipse = rng.random((count, 1, 1)) < 0.6
    return np.where(is_ellipse, major + minor, np.maximum(major, minor)) < 1


def _simulate_camera(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add blur, noise and JPEG artifacts. Features normalize contrast, so these matter in a sky."""
    blur = ImageFilter.GaussianBlur(rng.uniform(0.3, 1.5))
    levels = np.asarray(Image.fromarray(pixels).filter(blur), np.float32)
    if rng.random() < LOW_CONTRAST_PROBABILITY:
        levels = (levels - levels.mean()) * 2 ** rng.uniform(-6, -2) + levels.mean()
    noise_side = int(MOSAIC_SIDE / 2 ** rng.uniform(0, 3))
    coarse_noise = Image.fromarray(rng.standard_normal((noise_side, noise_side), np.float32))
    noise = np.asarray(coarse_noise.resize((MOSAIC_SIDE, MOSAIC_SIDE), Image.Resampling.BILINEAR))
    pixels = np.rint(add_noise(levels, noise, 2 ** rng.uniform(-1.5, 1.5), 255)).astype(np.uint8)
    return add_jpeg_artifacts(pixels, int(rng.integers(50, 96)))
