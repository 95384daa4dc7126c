"""Boosting ferns so that the pooled score separates objects from background.

Each round draws samples by weight, at random pooled positions, and the AdaBoost loop selects a fern
on them. Its votes are then fitted to the pooled score by a Newton step on the logistic loss, as in
LogitBoost (Friedman, Hastie and Tibshirani, 2000). The same step regularly refits the earlier
ferns' votes, which makes the boosting totally corrective.
"""

from dataclasses import replace

import numpy as np

from facedetect.boosting.adaboost import BoostingRound, run_boosting
from facedetect.model.types import FernScan
from facedetect.training.fitting.fern_features import (
    BIN_OFFSET,
    compute_feature_bins,
    count_leaves,
    mutate_fern_features,
    sample_fern_features,
)
from facedetect.training.mining.fern_samples import FernSamples
from facedetect.training.mining.sampling import compute_instance_weights

LEAF_COUNT = 2**FernScan.DEPTH
REFIT_INTERVAL = 8  # ferns
FINAL_REFIT_COUNT = 4
# The search for a fern: mostly new features, then twice the mutations of the best four so far.
NEW_FEATURE_COUNT = 768
MUTATED_FEATURE_COUNTS = (256, 256, 192)
# The log-odds by which an object's weight favors one of its windows.
INSTANCE_SCORE_GAIN = 0.7  # for each unit of score
INSTANCE_SCALE_PENALTY = 3.0  # for each pyramid step of scale error
_ROWS_PER_BLOCK = 8192  # keeps a block's leaf counts in the cache as floats
# A ridge penalty on the differences between a fern's votes. Their mean is nearly free.
_VOTE_PENALTY = 2e-3 * (np.eye(LEAF_COUNT) - 1 / LEAF_COUNT) + 1e-6 * np.eye(LEAF_COUNT)


class FernBooster:
    """Fits one set of ferns to fixed samples.

    Args:
        scan: A scan with the window to fit. Mutations of its features are among the candidates.
        windows: The windows of `positives`, followed by those of the negatives.
        positives: The positive samples.
        negative_weights: The weight of each negative.
        subsample_size: The number of samples of each class that a fern is selected on.
        threads: The number of threads. The result does not depend on it.
    """

    def __init__(
        self,
        scan: FernScan,
        windows: np.ndarray,
        positives: FernSamples,
        negative_weights: np.ndarray,
        subsample_size: int,
        threads: int,
    ) -> None:
        self._scan = scan
        self._windows = windows
        self._positives = positives
        self._negative_weights = negative_weights / negative_weights.sum()
        self._subsample_size = subsample_size
        self._threads = threads
        self._is_positive = np.arange(len(windows)) < len(positives.weights)
        self._scores = np.zeros(len(windows), np.float32)
        self._features: list[np.ndarray] = []
        self._thresholds: list[np.ndarray] = []
        self._leaf_counts: list[np.ndarray] = []
        self._votes: list[np.ndarray] = []

    def fit_ferns(
        self, fern_count: int, rng: np.random.Generator
    ) -> tuple[FernScan, list[BoostingRound]]:
        """Return a scan that passes every local maximum, and the round that selected each fern."""
        rounds = []
        for index in range(fern_count):
            weights = self._compute_sample_weights()
            errors = abs(_compute_probabilities(self._scores.astype(float)) - self._is_positive)
            if not (fern := self._select_fern(weights * (errors + 1e-12), rng)):
                break
            rounds.append(fern)
            self._update_votes(index, weights)
            if len(rounds) % REFIT_INTERVAL == 0 and len(rounds) < fern_count:
                self._refit_votes()
        if not rounds:
            return self._scan.slice_stages(0, 0), rounds
        for _ in range(FINAL_REFIT_COUNT):
            self._refit_votes()
        return self._quantize_votes(), rounds

    def _compute_sample_weights(self) -> np.ndarray:
        """Return weights that sum to 1 in each class."""
        positive_weights = compute_positive_weights(
            self._positives, self._scores[self._is_positive]
        )
        return np.concatenate([positive_weights, self._negative_weights]).astype(np.float32)

    def _select_fern(self, weights: np.ndarray, rng: np.random.Generator) -> BoostingRound | None:
        """Append the best fern for `weights` with votes of 0, unless none is better than chance."""
        rows = np.concatenate(
            [
                np.sort(rng.choice(len(weights), self._subsample_size, p=each / each.sum()))
                for each in (weights * self._is_positive, weights * ~self._is_positive)
            ]
        )
        shifts = rng.integers(FernScan.POOL_SIZE, size=(len(rows), 2))
        features = sample_fern_features(NEW_FEATURE_COUNT, self._scan, rng)
        parents = np.concatenate([self._scan.boxes.reshape(-1, 2, 3), *self._features])
        level_nodes = 2 ** np.arange(FernScan.DEPTH) - 1  # the first node of each level
        for count in MUTATED_FEATURE_COUNTS:
            mutations = mutate_fern_features(
                parents if len(parents) else features, count, self._scan, rng
            )
            features = np.unique(np.concatenate([features, mutations]), axis=0)
            rounds = run_boosting(
                compute_feature_bins(self._windows, rows, shifts, features),
                self._is_positive[rows],
                np.ones(len(rows), np.float32),
                depth=FernScan.DEPTH,
                is_fern=True,
                confidence=True,
                threads=self._threads,
            )
            if not (fern := next(rounds, None)):
                return None
            features = parents = features[fern.feature_indices[level_nodes]]
            thresholds = (fern.split_bins[level_nodes] - BIN_OFFSET).astype(np.int8)
        self._features.append(features)
        self._thresholds.append(thresholds)
        self._leaf_counts.append(count_leaves(self._windows, features, thresholds))
        self._votes.append(np.zeros(LEAF_COUNT))
        return fern

    def _refit_votes(self) -> None:
        weights = self._compute_sample_weights()
        for index in range(len(self._votes)):
            self._update_votes(index, weights)

    def _update_votes(self, index: int, weights: np.ndarray) -> None:
        """Take one Newton step on the votes of fern `index`, with all other votes fixed."""
        leaf_counts = self._leaf_counts[index]
        blocks = [
            slice(start, start + _ROWS_PER_BLOCK)
            for start in range(0, len(weights), _ROWS_PER_BLOCK)
        ]
        gradient = _VOTE_PENALTY @ self._votes[index]
        hessian = _VOTE_PENALTY.copy()
        for block in blocks:
            counts = leaf_counts[block].astype(np.float32)
            probabilities = _compute_probabilities(self._scores[block])
            gradient += (weights[block] * (probabilities - self._is_positive[block])) @ counts
            curvatures = weights[block] * probabilities * (1 - probabilities)
            hessian += counts.T @ (counts * curvatures[:, None])
        step = -np.linalg.solve(hessian, gradient)
        self._votes[index] += step
        for block in blocks:
            self._scores[block] += leaf_counts[block].astype(np.float32) @ step.astype(np.float32)

    def _quantize_votes(self) -> FernScan:
        """Return the scan. Centering each fern's votes makes the best use of their range."""
        votes = np.array(self._votes)
        centers = (votes.max(axis=1) + votes.min(axis=1))[:, None] / 2
        vote_scale = max(float(abs(votes - centers).max()) / FernScan.MAX_VOTE, 1e-6)
        return replace(
            self._scan,
            vote_scale=vote_scale,
            score_offset=float(centers.sum()) * FernScan.POOL_SIZE**2,
            boxes=np.array(self._features),
            thresholds=np.array(self._thresholds),
            votes=np.rint((votes - centers) / vote_scale).astype(np.int8),
            stage_thresholds=np.array([-np.inf], np.float32),
        )


def compute_positive_weights(positives: FernSamples, scores: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1, in which an object counts mostly through its best window."""
    _, object_indices = np.unique(positives.object_ids, return_inverse=True)
    log_odds = INSTANCE_SCORE_GAIN * scores - INSTANCE_SCALE_PENALTY * positives.scale_errors
    weights = positives.weights * compute_instance_weights(log_odds, object_indices)
    return weights / weights.sum()


def score_windows(scan: FernScan, windows: np.ndarray) -> np.ndarray:
    """Return the score that the scanner gives each of the sample `windows`."""
    totals = np.zeros(len(windows), np.int32)
    for features, thresholds, votes in zip(scan.boxes, scan.thresholds, scan.votes, strict=True):
        totals += count_leaves(windows, features, thresholds) @ votes.astype(np.int32)
    return totals * scan.vote_scale + scan.score_offset


def _compute_probabilities(scores: np.ndarray) -> np.ndarray:
    """The logistic function, in the form that NumPy vectorizes best."""
    return 0.5 + 0.5 * np.tanh(0.5 * scores)
