"""The windows that a cascade is fitted to."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from facedetect.detection.scan.score_maps import REJECTED

MIN_SAMPLE_COUNT = 100  # of one class, below which no stage is fitted


class SampleSets[T](NamedTuple):
    """One value for each class of the training split and of the held-out split."""

    positives: T
    negatives: T
    held_out_positives: T
    held_out_negatives: T

    def apply[U](self, function: Callable[[T], U]) -> SampleSets[U]:
        """Return the results of calling `function` on each of the four values."""
        return SampleSets(*map(function, self))


class Samples(NamedTuple):
    """The windows of one class.

    Attributes:
        inputs: (n, height + 2, width + 2) int16 patches; or, while a forest's trees are fitted,
            (features, capacity) uint8 bins.
        scores: (n,) float32 scores under the model so far, REJECTED for rejected windows.
        weights: (n,) the fraction of all windows of the class that each sample represents.
    """

    inputs: np.ndarray
    scores: np.ndarray
    weights: np.ndarray

    @property
    def is_active(self) -> np.ndarray:
        """(n,) bool, true for the windows that no stage has rejected."""
        return self.scores > REJECTED

    @property
    def active_scores(self) -> np.ndarray:
        return self.scores[self.is_active]

    @property
    def pass_rate(self) -> float:
        """The fraction of all windows of the class that no stage has rejected."""
        return float(self.weights[self.is_active].sum())
