"""Adding generated images to a small training set.

Each step gets new ones, because the earlier steps do too well on those that they were fitted to.
"""

import math

import numpy as np

from facedetect.detection.nms import merge_detections
from facedetect.detection.pipeline import Pipeline
from facedetect.geometry import compute_centers, find_max_iou
from facedetect.imaging.pyramid import make_octaves
from facedetect.jit.threads import map_on_threads
from facedetect.model.types import Model
from facedetect.training.augmentation.example_weights import compute_sample_weights, draw_boxes
from facedetect.training.augmentation.mosaics import MOSAIC_SIDE, make_mosaics
from facedetect.training.augmentation.variants import make_variant_sheets
from facedetect.training.config import SyntheticDataConfig, TrainingConfig
from facedetect.training.data.dataset import TrainingImage, TrainingSet, count_examples
from facedetect.training.data.sheets import get_tile_margin

HELD_OUT_SCALE = 0.2  # of each count, generated separately from the held-out images
VARIANTS_PER_LOOKALIKE = 2
MAX_VISITS_PER_IMAGE = 3
_MIN_IMAGE_COST_PIXELS = 2e4  # a smaller image takes as long to search as one of this area


def extend_for_scan(
    dataset: TrainingSet,
    model: Model,
    synthetic: SyntheticDataConfig | None,
    config: TrainingConfig,
    threads: int,
) -> TrainingSet:
    """Return `dataset` with variants and mosaics added, or as it is if `synthetic` is None."""
    if synthetic is None:
        return dataset
    images = list(dataset.images)
    for held_out in False, True:
        seed = [config.seed, 7, 0, held_out]
        images += _generate_images(dataset, held_out, model, synthetic, config, seed, threads)
    return dataset._replace(images=images)


def extend_for_forest(
    dataset: TrainingSet,
    model: Model,
    synthetic: SyntheticDataConfig | None,
    config: TrainingConfig,
    threads: int,
) -> TrainingSet:
    """Return a set of new variants and mosaics, some real images, and the lookalikes of `model`.

    If `synthetic` is None, return `dataset` as it is.
    """
    if synthetic is None:
        return dataset
    images = []
    for held_out in False, True:
        seed = [config.seed, 7, 1, held_out]
        images += _generate_images(dataset, held_out, model, synthetic, config, seed, threads)

        scale = _get_scale(synthetic, held_out)
        split = dataset.get_split(held_out=held_out)
        rng = np.random.default_rng([config.seed, 8, held_out])
        real_images = [split[index] for index in rng.permutation(len(split))]
        images += _limit_pixels(real_images * MAX_VISITS_PER_IMAGE, synthetic.real_pixels * scale)

        labeled_images = [image for image in real_images if image.is_fully_labeled]
        searched_images = _limit_pixels(labeled_images, synthetic.lookalike_search_pixels * scale)
        image_indices, boxes = _find_lookalikes(
            searched_images,
            model,
            math.ceil(synthetic.lookalike_count * scale),
            get_tile_margin(dataset.has_context),
            synthetic.lookalike_iou_threshold,
            threads,
        )
        sheets = make_variant_sheets(
            dataset,
            searched_images,
            image_indices.repeat(VARIANTS_PER_LOOKALIKE),
            boxes.repeat(VARIANTS_PER_LOOKALIKE, axis=0),
            model.min_size,
            config.augmentation,
            [config.seed, 9, held_out],
            threads,
        )
        images += [sheet.to_image(is_held_out=held_out, has_objects=False) for sheet in sheets]
    return dataset._replace(images=images)


def make_calibration_images(
    dataset: TrainingSet, model: Model, config: TrainingConfig, threads: int
) -> list[TrainingImage]:
    """Return the held-out images, extended to the minimums of `config.calibration`.

    A score then has the same meaning in every model: mosaics show how rare false positives score,
    and variants bring the objects to a realistic frequency for that much background.
    """
    images = dataset.get_split(held_out=True)
    seed = [config.seed, 13]
    real_pixels = dataset.count_background_pixels(images)
    total_pixels = max(real_pixels, config.calibration.min_background_pixels)
    mosaic_count = int((total_pixels - real_pixels) / MOSAIC_SIDE**2)
    generated = make_mosaics(images, mosaic_count, [*seed, 1], threads)
    min_object_count = round(config.calibration.min_object_density * total_pixels)
    if (variant_count := min_object_count - count_examples(images)) > 0:
        generated += _make_variants(dataset, True, variant_count, model, config, seed, threads)
    return images + generated


def _get_scale(synthetic: SyntheticDataConfig, held_out: bool) -> float:
    return synthetic.scale * (HELD_OUT_SCALE if held_out else 1)


def _generate_images(
    dataset: TrainingSet,
    held_out: bool,
    model: Model,
    synthetic: SyntheticDataConfig,
    config: TrainingConfig,
    seed: list[int],
    threads: int,
) -> list[TrainingImage]:
    """Return the variants and the mosaics of one split."""
    scale = _get_scale(synthetic, held_out)
    variant_count = math.ceil(synthetic.variant_count * scale)
    mosaic_count = math.ceil(synthetic.mosaic_count * scale)
    return [
        *_make_variants(dataset, held_out, variant_count, model, config, seed, threads),
        *make_mosaics(dataset.get_split(held_out=held_out), mosaic_count, [*seed, 1], threads),
    ]


def _make_variants(
    dataset: TrainingSet,
    held_out: bool,
    count: int,
    model: Model,
    config: TrainingConfig,
    seed: list[int],
    threads: int,
) -> list[TrainingImage]:
    """Return sheets with `count` variants of the examples of one split."""
    images = [image for image in dataset.get_split(held_out=held_out) if image.has_true_boxes]
    weights = [compute_sample_weights(image, model.min_size) for image in images]
    indices, boxes = draw_boxes(images, weights, count, 0.5)
    sheets = make_variant_sheets(
        dataset, images, indices, boxes, model.min_size, config.augmentation, [*seed, 0], threads
    )
    return [sheet.to_image(is_held_out=held_out, has_objects=True) for sheet in sheets]


def _limit_pixels(images: list[TrainingImage], pixel_budget: float) -> list[TrainingImage]:
    """Return the shortest prefix of `images` that reaches `pixel_budget`."""
    totals = np.cumsum([max(image.pixels.size, _MIN_IMAGE_COST_PIXELS) for image in images])
    return images[: np.searchsorted(totals, pixel_budget) + 1]


def _find_lookalikes(
    images: list[TrainingImage],
    model: Model,
    count: int,
    tile_margin: float,
    iou_threshold: float,
    threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the image indices and boxes of the `count` best detections far from any object."""
    pipeline = Pipeline(model)

    def search_image(index: int) -> np.ndarray:
        image = images[index]
        octaves = make_octaves(image.pixels, image.chroma)
        tiles = pipeline.plan_tiles(*octaves.size, model.min_size, math.inf)
        windows = pipeline.scan_tiles(octaves, tiles)
        detections = merge_detections(pipeline.run_later_steps(octaves, windows))
        radii = detections["box"][:, 2:] * (0.5 + tile_margin)
        padded_boxes = np.hstack([compute_centers(detections["box"]) - radii, 2 * radii])
        ious, _ = find_max_iou(padded_boxes, image.boxes)
        detections = detections[ious < iou_threshold]
        indices = np.full(len(detections), index)
        return np.column_stack([detections["score"], indices, detections["box"]])

    results = map_on_threads(search_image, range(len(images)), threads)
    rows = np.concatenate([np.empty((0, 6)), *results])
    rows = rows[np.argsort(-rows[:, 0], kind="stable")[:count]]
    return rows[:, 1].astype(int), rows[:, 2:]
