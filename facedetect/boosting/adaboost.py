"""AdaBoost (Viola and Jones, section 3): fit a weak learner, compute its vote, reweight samples.

Discrete AdaBoost follows Freund and Schapire (1997), as in table 1 of Viola and Jones (2004).
Confidence-rated votes follow Schapire and Singer (1999).
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from facedetect.boosting.split_search import TIE_TOLERANCE, find_best_stumps

MIN_WEIGHTED_ERROR = 1e-12  # a lower bound on ε, so that a perfect learner's vote is finite


class BoostingRound(NamedTuple):
    """One weak learner: a complete tree of stumps, where node n has children 2n + 1 and 2n + 2."""

    feature_indices: np.ndarray  # of each node
    split_bins: np.ndarray  # each node's last bin that goes left
    votes: np.ndarray  # of each leaf, left to right
    error: float  # ε: the fraction of the sample weight that it misclassifies
    alpha: float  # α: its vote, or the weighted mean magnitude of confidence-rated votes
    normalizer: float  # Z: the factor by which it multiplies the exponential loss
    sample_votes: np.ndarray  # its vote on each sample


def run_boosting(
    bins: np.ndarray,
    is_positive: np.ndarray,
    weights: np.ndarray,
    *,
    depth: int = 1,
    is_fern: bool = False,
    confidence: bool = False,
    shrinkage: float = 1.0,
    smoothing: float = 1e-4,
    sample_candidates: Callable[[], np.ndarray] | None = None,
    threads: int = 1,
) -> Iterator[BoostingRound]:
    """Yield boosting rounds until no learner is better than chance, or a discrete one is perfect.

    Args:
        bins: (features, samples) binned feature values, of an unsigned integer type.
        is_positive: (samples,) booleans: each sample's class.
        weights: (samples,) initial weights, in any scale. Their dtype sets the precision.
        depth: The depth of each tree; 1 is a stump.
        is_fern: Whether all nodes in a level of a tree share one stump, which makes it a fern.
        confidence: Whether each leaf has a real-valued vote of its own instead of ±α.
        shrinkage: The learning rate, which multiplies every vote.
        smoothing: With `confidence`, the weight added to both classes in each leaf, which limits
            the vote of a leaf with few samples.
        sample_candidates: Called for each level of each tree; returns the indices of the features
            to search. By default all are searched.
        threads: The maximum number of threads. The result does not depend on it.
    """
    weights = weights / weights.sum()
    signs = np.where(is_positive, 1, -1).astype(weights.dtype)
    bin_count = int(bins.max()) + 1
    sample_indices = np.arange(len(is_positive))
    while True:
        # Fit a tree, one level at a time.
        leaves = np.zeros(len(is_positive), np.intp)  # each sample's node in the current level
        levels = []
        for level in range(depth):
            features, split_bins = find_best_stumps(
                bins,
                sample_candidates() if sample_candidates else np.arange(len(bins)),
                2 * leaves + is_positive,
                weights,
                node_count=2**level,
                bin_count=bin_count,
                is_fern=is_fern,
                confidence=confidence,
                threads=threads,
            )
            leaves = 2 * leaves + (bins[features[leaves], sample_indices] > split_bins[leaves])
            levels.append((features, split_bins))

        # Compute its weighted error and its votes.
        leaf_weights = np.bincount(2 * leaves + is_positive, weights, 2 << depth)
        negative, positive = leaf_weights.reshape(-1, 2).T  # each class's weight in each leaf
        error = float(np.minimum(negative, positive).sum() / (negative + positive).sum())
        if error >= 0.5 - TIE_TOLERANCE:
            return
        if confidence:
            votes = shrinkage * 0.5 * np.log((positive + smoothing) / (negative + smoothing))
            alpha = float(np.abs(votes) @ (negative + positive))
        else:
            alpha = shrinkage * math.log(math.sqrt((1 - error) / max(error, MIN_WEIGHTED_ERROR)))
            votes = np.where(positive > negative + TIE_TOLERANCE, alpha, -alpha)

        # Reweight. Discrete votes multiply misclassified samples by exp(α) and the rest by exp(-α).
        sample_votes = votes.astype(weights.dtype)[leaves]
        weights = weights * np.exp(-signs * sample_votes)
        normalizer = weights.sum()
        weights /= normalizer

        features, split_bins = map(np.concatenate, zip(*levels, strict=True))
        yield BoostingRound(
            features, split_bins, votes, error, alpha, float(normalizer), sample_votes
        )
        if error == 0 and not confidence:
            return
