"""Recall against false positives, and average precision."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from facedetect.datasets import Photo
from facedetect.evaluation.matching import (
    FALSE_POSITIVE,
    BoxConvention,
    fit_convention,
    match_detections,
)

UNMATCHED_SCORE = -np.inf  # the score of an object that no detection matched


class ScoredBoxes(NamedTuple):
    """Boxes from many images, each with a score."""

    image_indices: np.ndarray  # (n,) indices into Evaluation.paths
    boxes: np.ndarray  # (n, 4) x, y, w, h in pixels
    scores: np.ndarray  # (n,)

    @classmethod
    def from_rows(cls, rows_by_image: Sequence[np.ndarray]) -> Self:
        """Concatenate the (n, 5) rows of x, y, w, h and score of each image."""
        row_counts = np.array([len(rows) for rows in rows_by_image], int)
        image_indices = np.repeat(np.arange(len(rows_by_image)), row_counts)
        rows = np.concatenate([np.empty((0, 5)), *rows_by_image])
        return cls(image_indices, rows[:, :4], rows[:, 4])


class Curve(NamedTuple):
    """The metrics at each distinct score, used as a threshold, in descending order."""

    thresholds: np.ndarray
    false_positives: np.ndarray
    recall: np.ndarray
    precision: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """A detector's results on a labeled dataset."""

    paths: list[Path]  # the images that were scored
    # The labels that are not ignored, in the dataset's order. Each has the score of the detection
    # that matched it, or UNMATCHED_SCORE.
    objects: ScoredBoxes
    false_detections: ScoredBoxes  # the detections that match no label, whatever their score
    min_score: float = 0.0  # the threshold for `recall`, `false_positives` and `accuracy`
    convention: BoxConvention | None = None  # applied to the detections before matching
    skipped: list[str] = field(default_factory=list)  # an error message for each unreadable image
    # The labels that are neither object nor background.
    ignored: ScoredBoxes = field(default_factory=lambda: ScoredBoxes.from_rows([]))

    @property
    def recall(self) -> float:
        """The fraction of objects that are detected at `min_score`."""
        return float(np.mean(self.objects.scores >= self.min_score))

    @property
    def false_positives(self) -> int:
        """The number of false detections that reach `min_score`."""
        return int(np.sum(self.false_detections.scores >= self.min_score))

    @property
    def accuracy(self) -> float:
        """The fraction of images with no miss and no false positive at `min_score`."""
        is_missed = self.objects.scores < self.min_score
        is_false_positive = self.false_detections.scores >= self.min_score
        images_with_errors = np.union1d(
            self.objects.image_indices[is_missed],
            self.false_detections.image_indices[is_false_positive],
        )
        return 1 - len(images_with_errors) / len(self.paths)

    @property
    def curve(self) -> Curve:
        """The metrics at every threshold."""
        object_scores = self.objects.scores
        false_scores = self.false_detections.scores
        thresholds = np.union1d(object_scores[object_scores > UNMATCHED_SCORE], false_scores)[::-1]
        true_positives = _count_at_least(object_scores, thresholds)
        false_positives = _count_at_least(false_scores, thresholds)
        recall = true_positives / len(object_scores)
        precision = true_positives / (true_positives + false_positives)
        return Curve(thresholds, false_positives, recall, precision)

    @property
    def average_precision(self) -> float:
        """The area under the precision-recall curve made monotonic, as in VOC since 2010."""
        curve = self.curve
        envelope = np.maximum.accumulate(curve.precision[::-1])[::-1]
        return float(np.diff(curve.recall, prepend=0) @ envelope)

    def recall_at(self, false_positives: int) -> float:
        """Return the highest recall of any threshold that gives at most `false_positives`."""
        curve = self.curve
        return float(curve.recall[curve.false_positives <= false_positives].max(initial=0))

    def rank_misses(self) -> np.ndarray:
        """Return the indices of the objects below `min_score`: lowest score first, then tallest."""
        order = np.lexsort((-self.objects.boxes[:, 3], self.objects.scores))
        return order[self.objects.scores[order] < self.min_score]

    def rank_false_detections(self) -> np.ndarray:
        """Return the indices of all false detections, highest score first."""
        return np.argsort(-self.false_detections.scores, kind="stable")

    def __repr__(self) -> str:
        return (
            f"<Evaluation of {len(self.paths)} images: recall {self.recall:.3f} with "
            f"{self.false_positives} false positives, AP {self.average_precision:.3f}>"
        )


def score_detections(
    photos: Sequence[Photo], found: Sequence[np.ndarray], *, fit_boxes: bool = True
) -> Evaluation:
    """Score the output of any detector. The result's `min_score` is 0.

    Args:
        photos: The labels of each image, as `read_photos` returns them.
        found: The detections in each image: (n, 5) rows of x, y, w, h in pixels, and score.
        fit_boxes: Whether to convert the detections to the labels' BoxConvention before matching.
    """
    convention = fit_convention(photos, found) if fit_boxes else None
    object_rows, ignored_rows, false_rows = [], [], []
    for annotation, detections in zip(photos, found, strict=True):
        converted_detections = convention.apply(detections) if convention else detections
        matches = match_detections(annotation, converted_detections)
        is_matched = matches >= 0
        label_scores = np.full(len(annotation.boxes), UNMATCHED_SCORE)
        label_scores[matches[is_matched]] = detections[is_matched, 4]
        label_rows = np.column_stack([annotation.boxes, label_scores])
        object_rows.append(label_rows[~annotation.ignored])
        ignored_rows.append(label_rows[annotation.ignored])
        false_rows.append(detections[matches == FALSE_POSITIVE])
    return Evaluation(
        [annotation.path for annotation in photos],
        ScoredBoxes.from_rows(object_rows),
        ScoredBoxes.from_rows(false_rows),
        convention=convention,
        ignored=ScoredBoxes.from_rows(ignored_rows),
    )


def _count_at_least(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the number of `scores` that reach each of `thresholds`."""
    return len(scores) - np.searchsorted(np.sort(scores), thresholds)
