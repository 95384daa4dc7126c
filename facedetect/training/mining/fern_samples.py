"""The windows that a fern scan learns from, extracted from augmented images."""

from collections.abc import Callable, Iterator
from itertools import batched
from typing import NamedTuple, cast

import numpy as np

from facedetect.detection.pipeline import Pipeline
from facedetect.detection.scan.fern_scanner import FernScanner
from facedetect.features.channels import CELL_SIZE
from facedetect.geometry import compute_centers, find_max_iou
from facedetect.jit.threads import map_on_threads
from facedetect.model.types import Model
from facedetect.training.augmentation.images import AugmentedImage
from facedetect.training.config import AugmentationConfig, FernScanPlan, ImageSampling
from facedetect.training.data.dataset import TrainingImage
from facedetect.training.mining.sampling import (
    IMAGES_PER_BATCH,
    SampleBuffer,
    augment_image,
    find_priority_threshold,
)

MAX_SCALE_ERROR = 0.72  # in pyramid steps: an object midway between two levels is on both
MAX_SHIFT = 0.55  # cells; the nearest window is at most half a cell from an object
PILOT_IMAGE_COUNT = 200  # searched first, to estimate how many windows to keep
MAX_THRESHOLD_IMAGE_COUNT = 1500  # searched to measure the false-positive rate

POSITIVE_SAMPLING = ImageSampling(full_image_probability=1 / 3, searches_rotated_images=False)
NEGATIVE_SAMPLING = ImageSampling(object_crop_multiplier=0, background_crops_per_megapixel=3)


class FernSamples(NamedTuple):
    """The windows of one class.

    Attributes:
        windows: (n, planes, rows, columns) int8 byte planes.
        weights: (n,) sample weights, in any unit.
        object_ids: (n,) equal for the windows of one object in one augmented image.
        scale_errors: (n,) the distance from the object's size to the window's, in pyramid steps.
    """

    windows: np.ndarray
    weights: np.ndarray
    object_ids: np.ndarray
    scale_errors: np.ndarray


class _Candidates(NamedTuple):
    """The windows of one class in one augmented image. An object's are kept or dropped together."""

    boxes: np.ndarray
    weights: np.ndarray
    object_indices: np.ndarray
    scale_errors: np.ndarray


type _Selector = Callable[[AugmentedImage, float, np.random.Generator], _Candidates]


class FernSampler:
    """Samples windows for the fern scan of `model`, which has no later steps."""

    def __init__(
        self, model: Model, plan: FernScanPlan, augmentation: AugmentationConfig, threads: int
    ) -> None:
        self._model = model
        self._pipeline = Pipeline(model)
        self._plan = plan
        self._augmentation = augmentation
        self._threads = threads

    def sample_positives(
        self, images: list[TrainingImage], windows: np.ndarray, seed: list[int]
    ) -> FernSamples:
        """Fill the start of `windows` with windows on the examples in `images`."""
        images = [image for image in images if image.has_true_boxes and image.is_example.any()]
        visits = images * self._plan.positive_pass_count
        return self._sample_windows(visits, POSITIVE_SAMPLING, self._select_objects, windows, seed)

    def sample_negatives(
        self, images: list[TrainingImage], windows: np.ndarray, seed: list[int]
    ) -> FernSamples:
        """Fill the start of `windows` with false positives. A scan without ferns passes all."""

        def select_false_positives(image: AugmentedImage, *_: object) -> _Candidates:
            boxes = self._find_false_positives(image)[0]["box"]
            count = len(boxes)
            return _Candidates(boxes, np.ones(count), np.arange(count), np.zeros(count))

        return self._sample_windows(
            images, NEGATIVE_SAMPLING, select_false_positives, windows, seed
        )

    def find_threshold(
        self, images: list[TrainingImage], false_positive_rate: float, seed: list[int]
    ) -> float:
        """Return the threshold at which that fraction of the windows scanned are false positives.

        If fewer of them pass the scan's present threshold, return the lowest score that does.
        """

        def search_image(index: int) -> list[tuple[np.ndarray, int]]:
            rng = np.random.default_rng([*seed, index])
            weighted_images = augment_image(
                images[index], self._model, self._augmentation, NEGATIVE_SAMPLING, rng
            )
            results = (self._find_false_positives(image) for image, _ in weighted_images)
            return [(detections["score"].copy(), count) for detections, count in results]

        indices = np.random.default_rng(seed).permutation(len(images))[:MAX_THRESHOLD_IMAGE_COUNT]
        results = [
            result
            for image_results in map_on_threads(search_image, indices, self._threads)
            for result in image_results
        ]
        scores = np.sort(np.concatenate([[], *(scores for scores, _ in results)]))
        passed_count = max(round(false_positive_rate * sum(count for _, count in results)), 1)
        return float(scores[-passed_count:].min(initial=np.inf))

    def _find_false_positives(self, image: AugmentedImage) -> tuple[np.ndarray, int]:
        """Return the scan's detections on background, and the number of windows scanned."""
        detections, window_count = image.run_scan(self._pipeline)
        ious, _ = find_max_iou(detections["box"], image.boxes)
        return detections[ious < self._plan.negative_iou_threshold], window_count

    def _select_objects(
        self, image: AugmentedImage, image_weight: float, rng: np.random.Generator
    ) -> _Candidates:
        """Return the windows nearest to each example, as if the pyramid had a random phase."""
        scale_step, window_box = self._model.scale_step, self._model.scan.box
        min_size, max_size = image.size_range
        heights = image.boxes[:, 3]
        is_in_range = (heights > min_size / scale_step**0.3) & (heights < max_size)
        objects = np.flatnonzero((image.weights > 0) & is_in_range)
        scale_errors = rng.random((len(objects), 1)) - (0, 1)  # to the levels above and below
        rows, levels = np.nonzero(abs(scale_errors) < MAX_SCALE_ERROR)
        objects, scale_errors = objects[rows], scale_errors[rows, levels]
        scales = (heights[objects] * scale_step**scale_errors / window_box[3])[:, None]
        shifts = rng.uniform(-MAX_SHIFT, MAX_SHIFT, (len(objects), 2)) * CELL_SIZE * scales
        sizes = scales * window_box[2:]
        boxes = np.hstack([compute_centers(image.boxes[objects]) + shifts - sizes / 2, sizes])
        return _Candidates(boxes, image_weight * image.weights[objects], objects, abs(scale_errors))

    def _sample_windows(
        self,
        visits: list[TrainingImage],
        sampling: ImageSampling,
        select_candidates: _Selector,
        windows: np.ndarray,
        seed: list[int],
    ) -> FernSamples:
        """Keep candidates with a probability proportional to their weight, to fill `windows`."""
        scanner = cast(FernScanner, self._pipeline.scan)

        def search_visit(visit: int) -> Iterator[tuple[AugmentedImage, _Candidates]]:
            rng = np.random.default_rng([*seed, visit])
            for image, image_weight in augment_image(
                visits[visit], self._model, self._augmentation, sampling, rng
            ):
                yield image, select_candidates(image, image_weight, rng)

        def list_weights(visit: int) -> np.ndarray:
            weights = (candidates.weights for _, candidates in search_visit(visit))
            return np.concatenate([[], *weights])

        def sample_visit(visit: int) -> list[FernSamples]:
            rng = np.random.default_rng([*seed, visit, 1])
            parts = []
            for image, candidates in search_visit(visit):
                # An object's random number is also its id.
                object_draws = rng.random(candidates.object_indices.max(initial=0) + 1)
                draws = object_draws[candidates.object_indices]
                is_kept = draws * always_kept_weight < candidates.weights
                parts.append(
                    FernSamples(
                        scanner.extract_windows(image.octaves, candidates.boxes[is_kept]),
                        np.maximum(candidates.weights[is_kept], always_kept_weight),
                        draws[is_kept],
                        candidates.scale_errors[is_kept],
                    )
                )
            return parts

        order = np.random.default_rng(seed).permutation(len(visits))
        pilot_visits = order[:PILOT_IMAGE_COUNT]
        pilot_weights = map_on_threads(list_weights, pilot_visits, self._threads)
        pilot_priorities = np.log(np.concatenate([[], *pilot_weights]))
        pilot_target = len(windows) * len(pilot_visits) / max(len(visits), 1)
        always_kept_weight = np.exp(find_priority_threshold(pilot_priorities, pilot_target))

        buffer = SampleBuffer(FernSamples(windows, *np.zeros((3, len(windows)))))
        for batch in batched(order, IMAGES_PER_BATCH, strict=False):
            if buffer.is_full:
                break
            for parts in map_on_threads(sample_visit, batch, self._threads):
                for samples in parts:
                    buffer.append(samples)
        return buffer.get_samples()
