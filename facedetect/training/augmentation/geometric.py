"""Geometric transforms. A view is a row of `imaging.warp.make_views`: an affine map with bounds."""

import numpy as np

from facedetect.imaging.pyramid import Octaves, make_octaves
from facedetect.imaging.warp import warp_views
from facedetect.jit.threads import map_on_threads
from facedetect.training.augmentation.photometric import convert_to_uint8
from facedetect.training.data.dataset import TrainingImage

# Columns of a view.
VIEW_COLUMN_COUNT = 12
VIEW_CENTER = slice(0, 2)
VIEW_SCALE = 6
VIEW_BOUNDS = slice(7, 11)  # the left, top, right and bottom at which the image is taken to end
VIEW_REFLECTS = 11  # whether the image is reflected beyond the bounds, or its border repeated

_TASK_COUNT = 32  # that the images are divided into, for the threads


def count_planes(images: list[TrainingImage]) -> int:
    """Return 3 if any of the images has chroma, and otherwise 1."""
    return 3 if any(image.chroma is not None for image in images) else 1


def compute_object_scales(boxes: np.ndarray, reference_size: tuple[float, ...]) -> np.ndarray:
    """Return the scale of each (n, 4) box relative to an object of (width, height) pixels.

    Height has more weight than width, which shrinks as a head turns.
    """
    width, height = reference_size
    return (boxes[:, 3] / height) ** 0.75 * (boxes[:, 2] / width) ** 0.25


def crop_views_tightly(
    views: np.ndarray, object_heights: np.ndarray, probability: float, rng: np.random.Generator
) -> None:
    """Move the bounds of random views close to the objects at their centers, in place."""
    rows = np.flatnonzero(rng.random(len(views)) < probability)
    offsets = rng.uniform(0.28, 0.55, (len(rows), 4)) * (-1, -1, 1, 1) * object_heights[rows, None]
    views[rows, VIEW_BOUNDS] = np.tile(views[rows, VIEW_CENTER], 2) + offsets


def warp_plane(
    octaves: Octaves, plane: int, views: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Return (views, height, width) int16 levels times 16, from one plane of an image."""
    patches = np.empty((len(views), *shape), np.int16)
    warp_views(octaves, plane, views, patches)
    return patches


def warp_images(
    images: list[TrainingImage],
    image_indices: np.ndarray,
    views: np.ndarray,
    output: np.ndarray,
    threads: int,
) -> None:
    """Fill `output` with views of several images.

    Args:
        images: The source images.
        image_indices: (n,) the index in `images` of each view's source.
        views: (n, VIEW_COLUMN_COUNT) views.
        output: (n, 1 or 3 planes, height, width). It gets levels times 16 if it is int16, and
            rounded levels if it is uint8.
        threads: The number of threads.
    """
    _, plane_count, *shape = output.shape
    order = np.argsort(image_indices, kind="stable")
    starts = np.searchsorted(image_indices[order], np.arange(len(images) + 1))

    def warp_chunk(chunk: np.ndarray) -> None:
        for index in chunk:
            image, rows = images[index], order[starts[index] : starts[index + 1]]
            octaves = make_octaves(image.pixels, image.chroma if plane_count > 1 else None)
            for plane in range(plane_count):
                levels = warp_plane(octaves, plane, views[rows], tuple(shape))
                output[rows, plane] = (
                    levels if output.dtype == np.int16 else convert_to_uint8(levels)
                )

    used_indices = np.flatnonzero(np.diff(starts))
    list(map_on_threads(warp_chunk, np.array_split(used_indices, _TASK_COUNT), threads))


def compute_bulged_positions(side: int, object_side: int, bulges: np.ndarray) -> np.ndarray:
    """Return (n, side) float32 source positions that shift an object's center but not its outline.

    This approximates an out-of-plane rotation of a convex object.

    Args:
        side: The length of a row or column in pixels.
        object_side: The length of the object at its center.
        bulges: (n,) signed shifts, in half lengths of the object.
    """
    positions = np.arange(side, dtype=np.float32)
    radii = (2 * positions + 1 - side) / object_side
    profile = np.exp(-(radii**2)) - np.exp(-1)
    shifts = bulges.clip(-0.35, 0.35)[:, None] * object_side / 2 * profile
    return (positions + shifts).clip(0, side - 1).astype(np.float32)
