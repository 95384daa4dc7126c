"""Hard-negative mining: scan the images with the cascade so far, and keep its false positives.

There are far more than fit in memory, so each is kept with a probability that rises with its
boosting weight, and is then weighted to represent the discarded ones (priority sampling: Duffield,
Lund and Thorup, 2007). The sample thus estimates the loss over every window of every image.
"""

import math

import numpy as np

from facedetect.detection.pipeline import Pipeline
from facedetect.features.channels import CELL_SIZE
from facedetect.geometry import compute_centers, find_max_iou
from facedetect.imaging.pyramid import make_octaves
from facedetect.imaging.warp import make_views
from facedetect.jit.threads import map_on_threads
from facedetect.model.types import Model
from facedetect.training.augmentation.geometric import (
    VIEW_COLUMN_COUNT,
    VIEW_SCALE,
    crop_views_tightly,
)
from facedetect.training.augmentation.windows import degrade_patches, warp_patches
from facedetect.training.data.dataset import TrainingImage
from facedetect.training.data.samples import Samples

MIN_IMAGE_COUNT = 256  # scanned for variety, however many false positives the first few have
MAX_PASS_COUNT = 16
# The log priority per unit of score. Below 1 it keeps easier windows too, which later trees may
# find hard.
PRIORITY_SCALE = 0.7
# Some negatives get the same augmentations as positives, so that these do not identify the class.
TIGHT_CROP_PROBABILITY = 0.01
NOISE_PROBABILITY = 0.04

_CANDIDATE_DTYPE = np.dtype(
    [
        ("priority", "f8"),
        ("score", "f8"),
        ("image_index", "i8"),
        ("view", "f8", VIEW_COLUMN_COUNT),
    ]
)


def mine_negatives(
    images: list[TrainingImage],
    model: Model,
    count: int,
    max_windows: float,
    iou_threshold: float,
    rng: np.random.Generator,
    threads: int,
    area_fraction: float = 1.0,
) -> Samples:
    """Return windows that pass the model's scan but contain no object.

    Each pass over the images uses other scales, and from the second on also flips and transposes
    them. Mining stops when more images would add little, or at `max_windows`.

    Args:
        images: The images to scan; those that are not fully labeled are skipped.
        model: The model whose scan is run.
        count: The maximum number of samples.
        max_windows: The number of scanned windows after which mining stops.
        iou_threshold: A window with at least this IoU with an object is not a negative.
        rng: The source of randomness.
        threads: The number of threads.
        area_fraction: The fraction of each image that is scanned.
    """
    images = [image for image in images if image.is_fully_labeled]
    schedule = np.concatenate([rng.permutation(len(images)) for _ in range(MAX_PASS_COUNT)])
    seed = int(rng.integers(2**63))
    scan, pipeline = model.scan, Pipeline(model)
    min_priority = -np.inf
    window_count = visit_count = 0
    batches = [np.empty(0, _CANDIDATE_DTYPE)]

    def scan_image(visit: int) -> tuple[np.ndarray, int]:
        candidates, scanned_count = _find_false_positives(
            images[schedule[visit]],
            pipeline,
            min_priority,
            iou_threshold,
            area_fraction,
            np.random.default_rng([seed, visit]),
            reorient=visit >= len(images),
        )
        candidates["image_index"] = schedule[visit]
        return candidates, scanned_count

    while visit_count < len(schedule) and window_count < max_windows:
        batch_size = min(max(visit_count, 2), 128)
        visits = range(visit_count, min(visit_count + batch_size, len(schedule)))
        for candidates, scanned_count in map_on_threads(scan_image, visits, threads):
            batches.append(candidates)
            window_count += scanned_count
        visit_count = visits.stop
        if sum(map(len, batches)) > 1.25 * count:
            candidates, min_priority = _select_top_priorities(batches, count, min_priority)
            batches = [candidates]
            # More images help only while many samples are hard enough to be kept for certain.
            certain_fraction = np.mean(PRIORITY_SCALE * candidates["score"] > min_priority)
            if certain_fraction < 0.03 and visit_count >= min(MIN_IMAGE_COUNT, len(images)):
                break
    candidates, min_priority = _select_top_priorities(batches, count, min_priority)
    candidates = candidates[np.argsort(candidates["image_index"], kind="stable")]
    views = candidates["view"].copy()
    if scan.window[1] > scan.box[3]:  # the window has context that a border can cut off
        crop_views_tightly(views, views[:, VIEW_SCALE] * scan.box[3], TIGHT_CROP_PROBABILITY, rng)
    patches = warp_patches(images, candidates["image_index"], views, scan.window, threads)
    degrade_patches(patches, 0 if model.is_opencv_compatible else NOISE_PROBABILITY, rng)
    represented_counts = np.exp(np.maximum(min_priority - PRIORITY_SCALE * candidates["score"], 0))
    weights = represented_counts / max(window_count, 1)
    return Samples(patches, candidates["score"].astype(np.float32), weights)


def _select_top_priorities(
    batches: list[np.ndarray], count: int, min_priority: float
) -> tuple[np.ndarray, float]:
    """Return the `count` candidates with the highest priority, and the priority they exceed."""
    candidates = np.concatenate(batches, dtype=_CANDIDATE_DTYPE)
    if len(candidates) > count:
        min_priority = np.partition(candidates["priority"], -count - 1)[-count - 1]
    return candidates.compress(candidates["priority"] > min_priority), min_priority


def _find_false_positives(
    image: TrainingImage,
    pipeline: Pipeline,
    min_priority: float,
    iou_threshold: float,
    area_fraction: float,
    rng: np.random.Generator,
    *,
    reorient: bool,
) -> tuple[np.ndarray, int]:
    """Return one image's candidates above `min_priority`, and the number of windows scanned."""
    flip_x = rng.choice([-1, 1])
    flip_y = rng.choice([-1, 1]) if reorient else 1
    axes = np.diag((flip_x, flip_y))  # the directions of the scanned copy's x and y in the image
    pixels = image.pixels[::flip_y, ::flip_x]
    if reorient and rng.random() < 0.5:
        pixels, axes = pixels.T, axes[::-1]
    height, width = pixels.shape
    # Some images are upscaled, as small objects are, so that blur occurs in negatives too.
    zoom = 2 ** (rng.uniform(0, 1.6) if rng.random() < 0.2 else rng.uniform(-0.25, 0))
    scales = pipeline.plan_scales(width, height, pipeline.model.min_size / zoom, math.inf)
    tiles = pipeline.scan.plan_tiles((0, 0, width, height), scales)
    _shrink_tiles(tiles, area_fraction / max(zoom, 1), rng)
    windows = pipeline.scan_tiles(make_octaves(pixels), tiles)

    priorities = PRIORITY_SCALE * windows["score"] + rng.standard_exponential(len(windows))
    is_kept = priorities > min_priority
    windows, priorities = windows[is_kept], priorities[is_kept]
    image_center = np.divide(image.pixels.shape[::-1], 2)
    centers = (compute_centers(windows["box"]) - (width / 2, height / 2)) @ axes + image_center
    sizes = windows["box"][:, 2:] @ abs(axes)
    ious, _ = find_max_iou(np.hstack([centers - sizes / 2, sizes]), image.boxes)
    window_scales = windows["box"][:, 3] / pipeline.model.scan.box[3]
    steps = axes * window_scales[:, None, None]
    candidates = np.zeros(len(windows), _CANDIDATE_DTYPE)
    candidates["priority"] = priorities
    candidates["score"] = windows["score"]
    candidates["view"] = make_views(centers, steps, window_scales, mirror=True)
    # Windows are counted one cell apart, so that a finer stride does not exhaust `max_windows`.
    scanned_count = int(tiles["columns"] * tiles["stride"] ** 2 @ tiles["rows"]) // CELL_SIZE**2
    return candidates.compress(ious < iou_threshold), scanned_count


def _shrink_tiles(tiles: np.ndarray, area_fraction: float, rng: np.random.Generator) -> None:
    """Reduce each tile to a random rectangle with `area_fraction` of its windows, in place."""
    if area_fraction >= 1:
        return
    for origin, length in ("x", "columns"), ("y", "rows"):
        lengths = (tiles[length] * math.sqrt(area_fraction) + rng.random(len(tiles))).astype(int)
        offsets = rng.integers(tiles[length] - lengths + 1)
        tiles[origin] += offsets * tiles["stride"] * tiles["scale"]
        tiles[length] = lengths
