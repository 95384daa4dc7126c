"""Running a detector on a labeled dataset and scoring it."""

import math
import os
from collections.abc import Callable, Collection, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from facedetect.datasets import Photo
from facedetect.detection.detector import MIN_OBJECT_SIZE, Detector, SearchConfig
from facedetect.detection.result import Result, detect_all_frames
from facedetect.errors import FacedetectError
from facedetect.evaluation.dataset import EvaluationDataset, load_dataset
from facedetect.evaluation.matching import convert_faces_to_rows
from facedetect.evaluation.scoring import UNMATCHED_SCORE, Evaluation, ScoredBoxes, score_detections
from facedetect.io.paths import StrPath
from facedetect.jit.threads import get_cpu_count, map_on_threads
from facedetect.model.types import Model

# The maximum ratio of a crop's size to its object's. If facedetect trained the model and its window
# has no context around the box, a crop is that box. Otherwise it may have an unknown margin.
_MAX_TIGHT_CROP_RATIO = 1.15
_MAX_LOOSE_CROP_RATIO = 2.0

type ProgressWrapper = Callable[[Iterable[StrPath]], Iterable[StrPath]]


def evaluate(
    positives: StrPath,
    negatives: StrPath | None = None,
    *,
    detector: Detector | None = None,
    images: StrPath | None = None,
    labels: Collection[str] | None = None,
    format: str | None = None,
    fit_boxes: bool = True,
    progress: ProgressWrapper = iter,
) -> Evaluation:
    """Score a detector at every threshold.

    Args:
        positives: An annotated dataset, or a directory of crops of one object each.
        negatives: A directory of images without the object. Required with crops.
        detector: By default, the default model with its default settings.
        images: The directory of the dataset's images; see `read_photos`.
        labels: The classes to score, in a dataset that has several.
        format: The annotation format, or "crops". By default it is detected.
        fit_boxes: Whether to fit one scaling and shift from the detector's boxes to the labels
            before they are matched.
        progress: Wraps each list of paths, as `tqdm` does.

    Returns:
        The metrics. Unreadable images are excluded from them, and listed in `skipped`.

    Raises:
        FacedetectError: The dataset is invalid, or has no object in a readable image.
    """
    dataset = load_dataset(positives, negatives, images=images, labels=labels, format=format)
    return evaluate_dataset(dataset, detector or Detector(), fit_boxes=fit_boxes, progress=progress)


def evaluate_dataset(
    dataset: EvaluationDataset, detector: Detector, *, fit_boxes: bool, progress: ProgressWrapper
) -> Evaluation:
    """Like `evaluate`, for a dataset that is already loaded."""
    search = SearchConfig.from_detector(detector)._replace(min_score=0)
    if dataset.annotations:
        results = _detect_in_files(search, dataset.image_paths, progress)
        evaluation = _score_annotated_images(dataset.annotations, results, fit_boxes)
    else:
        crop_search = search._replace(get_size_range=partial(_get_crop_size_range, search.model))
        negative_search = search._replace(get_size_range=partial(_get_negative_size_range, search))
        crop_results = _detect_in_files(crop_search, dataset.crop_paths, progress)
        negative_results = _detect_in_files(negative_search, dataset.negative_paths, progress)
        results = crop_results | negative_results
        evaluation = _score_crops(crop_results, negative_results)

    error_messages = [result.error for result in results.values() if result.error]
    if not len(evaluation.objects.scores):
        cause = f"; could not read {error_messages[0]}" if error_messages else ""
        raise FacedetectError(f"{dataset.source}: no object to find{cause}")
    return replace(evaluation, min_score=detector.min_score, skipped=error_messages)


def _get_crop_size_range(model: Model, width: int, height: int) -> tuple[float, float]:
    """Return the range of heights, in pixels, of an object that roughly fills the image."""
    _, _, box_width, box_height = model.scan.box
    full_height = max(min(height, width * box_height / box_width), MIN_OBJECT_SIZE)
    is_tight = model.training and box_height >= model.scan.window[1]
    max_ratio = _MAX_TIGHT_CROP_RATIO if is_tight else _MAX_LOOSE_CROP_RATIO
    # A whole number of steps, so that one level of the pyramid fits the crop exactly.
    step_count = round(math.log(max_ratio, model.scale_step))
    return full_height / model.scale_step**step_count, math.inf


def _get_negative_size_range(search: SearchConfig, width: int, height: int) -> tuple[float, float]:
    """Return the range of `search`, extended down to the sizes at which a crop is searched."""
    min_size, max_size = search.get_size_range(width, height)
    crop_min_size, _ = _get_crop_size_range(search.model, width, height)
    return min(min_size, crop_min_size), max_size


def _detect_in_files(
    search: SearchConfig, paths: list[str], progress: ProgressWrapper
) -> dict[str, Result]:
    """Return the result for each path, searching `search.threads` images at a time."""
    detect_in_file = partial(detect_all_frames, search._replace(threads=1), os.getcwd())
    threads = search.threads or get_cpu_count()
    results = cast(Generator[Result], map_on_threads(detect_in_file, paths, threads))
    with closing(results):  # cancels the remaining tasks if the loop is interrupted
        # The thread pool consumes its input at once, so `progress` must advance with the results.
        return {
            path: result for _, path, result in zip(progress(paths), paths, results, strict=True)
        }


def _get_detections(results: dict[str, Result]) -> dict[str, np.ndarray]:
    """Return the (n, 5) detection rows of each readable image, highest score first.

    Only the first page or frame counts, because labels and error crops refer to it.
    """
    return {
        path: convert_faces_to_rows(result.frames[0])
        for path, result in results.items()
        if not result.error
    }


def _score_annotated_images(
    annotations: dict[str, Photo], results: dict[str, Result], fit_boxes: bool
) -> Evaluation:
    detections = _get_detections(results)
    scored_annotations = [
        annotations.get(path) or Photo(Path(path), np.empty((0, 4)), np.empty(0, bool))
        for path in detections
    ]
    return score_detections(scored_annotations, list(detections.values()), fit_boxes=fit_boxes)


def _score_crops(
    crop_results: dict[str, Result], negative_results: dict[str, Result]
) -> Evaluation:
    """Treat each crop as one object, with the score of its best detection."""
    crop_detections = _get_detections(crop_results)
    negative_detections = _get_detections(negative_results)
    object_rows = []
    for path, detections in crop_detections.items():
        crop = crop_results[path]
        score = detections[:, 4].max(initial=UNMATCHED_SCORE)
        object_rows.append(np.array([[0, 0, crop.width, crop.height, score]]))
    false_rows = [np.empty((0, 5))] * len(crop_detections) + list(negative_detections.values())
    return Evaluation(
        [Path(path) for path in (*crop_detections, *negative_detections)],
        ScoredBoxes.from_rows(object_rows),
        ScoredBoxes.from_rows(false_rows),
    )
