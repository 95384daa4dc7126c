"""Measuring the finished model on held-out images, and advising on what would improve it."""

import math
import time
from typing import NamedTuple

import numpy as np

from facedetect.detection.pipeline import Pipeline
from facedetect.evaluation.matching import FALSE_POSITIVE, match_boxes
from facedetect.imaging.pyramid import make_octaves
from facedetect.jit.threads import map_on_threads
from facedetect.model.history import ValidationRecord
from facedetect.model.types import Model
from facedetect.training.data.dataset import TrainingImage, TrainingSet
from facedetect.training.data.sheets import compute_cell_size

MIN_USEFUL_RECALL = 0.25
MAX_USEFUL_FALSE_POSITIVE_RATE = 20  # per megapixel
GOOD_RECALL = 0.9
GOOD_FALSE_POSITIVE_RATE = 1  # per megapixel
MIN_TRAINING_RECALL = 0.6  # below this, the model underfits
_MAX_HELD_OUT_PIXELS = 1e8  # searched
_MAX_TRAINING_PIXELS = 5e6


class DetectionCounts(NamedTuple):
    """The result of searching images at the model's default threshold."""

    object_count: int
    detected_count: int
    false_positive_count: int
    megapixels: float
    cpu_seconds: float

    @property
    def recall(self) -> float:
        return self.detected_count / max(self.object_count, 1)

    @property
    def false_positive_rate(self) -> float:
        """False positives per megapixel."""
        return self.false_positive_count / max(self.megapixels, 0.1)


def validate_on_held_out(
    model: Model, dataset: TrainingSet, threads: int
) -> tuple[ValidationRecord, float]:
    """Run the model on the real held-out images.

    Returns:
        The record, and the CPU seconds per megapixel. The time is not in the record, because the
        model file must be reproducible.
    """
    held_out_images = dataset.get_split(held_out=True)
    counts = count_detections(model, dataset, held_out_images, _MAX_HELD_OUT_PIXELS, threads)
    record = ValidationRecord(
        object_count=counts.object_count,
        detected_count=counts.detected_count,
        false_positive_count=counts.false_positive_count,
        megapixels=counts.megapixels,
        is_useful=counts.recall >= MIN_USEFUL_RECALL
        and counts.false_positive_rate <= MAX_USEFUL_FALSE_POSITIVE_RATE,
        advice=_choose_advice(model, dataset, counts, threads),
    )
    return record, counts.cpu_seconds / max(counts.megapixels, 1e-6)


def count_detections(
    model: Model,
    dataset: TrainingSet,
    images: list[TrainingImage],
    max_pixels: float,
    threads: int,
) -> DetectionCounts:
    """Search a regular subsample of `images` with about `max_pixels` pixels at most."""
    pipeline = Pipeline(model)
    min_size = model.min_size
    if not dataset.has_context:  # a large window may exceed the crops on their sheets
        min_size = min(min_size, compute_cell_size(dataset.aspect_ratio)[1])
    images = [image for image in images if image.has_true_boxes]
    stride = math.ceil(sum(image.pixels.size for image in images) / max_pixels)
    images = sorted(images, key=lambda image: not image.is_example.any())[::stride]

    def search_image(image: TrainingImage) -> DetectionCounts:
        start_time = time.thread_time()
        octaves = make_octaves(image.pixels, image.chroma)
        detections = pipeline.search_image(octaves, min_size, math.inf)
        cpu_seconds = time.thread_time() - start_time
        detections = detections[detections["score"] >= model.min_score]
        matches = match_boxes(
            detections["box"], detections["score"], image.boxes, ~image.is_example
        )
        is_detected = np.isin(np.arange(len(image.boxes)), matches)
        # An object below min_size is not searched for, so missing it does not count.
        is_counted = is_detected | (image.is_example & (image.boxes[:, 3] >= min_size))
        return DetectionCounts(
            int(is_counted.sum()),
            int(is_detected.sum()),
            int(np.sum(matches == FALSE_POSITIVE)) if image.is_fully_labeled else 0,
            image.pixels.size / 1e6,
            cpu_seconds,
        )

    search_image(images[0])  # loads the kernels, which must not be timed
    results = map_on_threads(search_image, images, threads)
    totals = DetectionCounts(*map(sum, zip(*results, strict=True)))
    return totals._replace(megapixels=round(totals.megapixels, 3))


def _choose_advice(
    model: Model, dataset: TrainingSet, counts: DetectionCounts, threads: int
) -> str:
    if dataset.warnings:
        return dataset.warnings[0]
    recall, false_positive_rate = counts.recall, counts.false_positive_rate
    if false_positive_rate > MAX_USEFUL_FALSE_POSITIVE_RATE and recall >= MIN_USEFUL_RECALL:
        return "longer training, or more photographs without the object"
    if recall < GOOD_RECALL:
        images = [image for image in dataset.get_split(held_out=False) if image.is_example.any()]
        training_counts = count_detections(model, dataset, images, _MAX_TRAINING_PIXELS, threads)
        if training_counts.recall < MIN_TRAINING_RECALL:
            advice = (
                "more uniform examples, since it misses many that it was trained on: "
                "use one view of one kind of object, framed the same way"
            )
            return f"{advice}, and give every object a box" if dataset.has_context else advice
    if recall < MIN_USEFUL_RECALL:
        return "many more examples, since it overfits these"
    if not dataset.has_ample_background or false_positive_rate > GOOD_FALSE_POSITIVE_RATE:
        return "more whole photographs without the object, from where the detector will run"
    if recall < GOOD_RECALL:
        return "more examples, above all of the kinds that it misses"
    return "its own errors on new photographs, which `facedetect evaluate -o` saves as crops"
