"""The weak learner: search all features and thresholds for the stump with the least weighted loss.

Features are binned, so one pass over the samples builds a histogram of positive and negative
weight, and one pass over its bins then evaluates every threshold.
"""

import math

import numpy as np

from facedetect.jit.decorators import inlined, kernel
from facedetect.jit.threads import map_on_threads

TIE_TOLERANCE = 1e-11  # losses this close are equal, so that rounding never decides between stumps
_FEATURES_PER_PASS = 4  # they share the loads of each sample's histogram offset and weight
_MIN_VALUES_PER_THREAD = 2_000_000  # fewer do not amortize starting a thread


def rank_values(values: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Bin (samples, features) values losslessly, with one bin for each distinct value.

    Returns:
        The (features, samples) bins, and for each feature the upper threshold of each bin.
    """
    bins = np.empty(values.shape[::-1], np.uint16 if len(values) <= 2**16 else np.uint32)
    thresholds = []
    for feature, column in enumerate(values.T):
        distinct, bins[feature] = np.unique(column.astype(np.float64), return_inverse=True)
        midpoints = distinct / 2 + np.append(distinct[1:], distinct[-1]) / 2
        # The midpoint of two adjacent floats can round up to the larger one.
        is_below_next = midpoints < np.append(distinct[1:], np.inf)
        thresholds.append(np.where(is_below_next, midpoints, distinct))
    return bins, thresholds


def find_best_stumps(
    bins: np.ndarray,
    candidates: np.ndarray,
    node_classes: np.ndarray,
    weights: np.ndarray,
    *,
    node_count: int,
    bin_count: int,
    is_fern: bool = False,
    confidence: bool,
    threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Find the best split of each node in one level of a tree. Ties go to the first candidate.

    Args:
        bins: (features, samples) binned feature values, all below `bin_count`.
        candidates: The indices of the features to search.
        node_classes: (samples,) twice each sample's node index, plus 1 if it is positive.
        weights: (samples,) sample weights.
        node_count: The number of nodes in the level.
        bin_count: The number of bins of each feature.
        is_fern: Whether all nodes get the same split, the one with the least total loss.
        confidence: Whether to minimize Gini impurity instead of weighted error.
        threads: The maximum number of threads.

    Returns:
        Each node's feature index, and the last bin that goes left.
    """
    losses = np.empty((len(candidates), node_count))
    split_bins = np.empty((len(candidates), node_count), np.int64)
    class_totals = np.bincount(node_classes, weights, 2 * node_count).reshape(node_count, 2)
    # A feature's histogram is laid out as [node, bin, class].
    offsets = (node_classes // 2 * (2 * bin_count) + node_classes % 2).astype(np.uint32)

    def search_chunk(chunk: slice) -> None:
        histograms = np.empty((_FEATURES_PER_PASS, node_count * bin_count * 2), weights.dtype)
        _search_features(
            bins,
            candidates[chunk],
            offsets,
            weights,
            class_totals,
            is_fern,
            confidence,
            histograms,
            losses[chunk],
            split_bins[chunk],
        )

    threads = max(1, min(threads, len(candidates) * len(offsets) // _MIN_VALUES_PER_THREAD))
    chunk_count = 4 * threads - 3  # several for each thread, to balance the load if a core is busy
    chunk_size = math.ceil(len(candidates) / chunk_count)
    chunks = [slice(start, start + chunk_size) for start in range(0, len(candidates), chunk_size)]
    list(map_on_threads(search_chunk, chunks, threads))
    best = np.argmax(losses <= losses.min(axis=0) + TIE_TOLERANCE, axis=0)
    return candidates[best], split_bins[best, np.arange(node_count)]


@inlined
def _compute_leaf_loss(negative: float, positive: float, confidence: bool) -> float:
    """Return a leaf's Gini impurity if `confidence`, or else its misclassified weight.

    For nearly balanced leaves, Gini impurity ranks splits as the exponential loss does. That loss
    itself would favor splitting off a few samples that happen to be of one class.
    """
    if confidence:
        return negative * positive / max(negative + positive, TIE_TOLERANCE)
    return min(negative, positive)


@inlined
def _find_best_split(
    histogram: np.ndarray, start: int, end: int, class_totals: np.ndarray, confidence: bool
) -> tuple[float, int]:
    """Return the minimum loss of one node, and the last bin that goes left to achieve it.

    `histogram[start:end]` holds each bin's negative weight, then its positive weight.
    """
    negative, positive = class_totals[0], class_totals[1]
    left_negative = left_positive = 0.0
    if confidence:
        # Gini impurity divides by a leaf's weight, so an empty right leaf must total exactly 0.
        # Summing in the same order as below ensures that.
        negative = positive = 0.0
        for index in range(np.uintp(start), np.uintp(end), np.uintp(2)):
            negative += histogram[index]
            positive += histogram[index + np.uintp(1)]
    min_loss, best_index = np.inf, start
    for index in range(np.uintp(start), np.uintp(end), np.uintp(2)):
        left_negative += histogram[index]
        left_positive += histogram[index + np.uintp(1)]
        loss = _compute_leaf_loss(left_negative, left_positive, confidence)
        loss += _compute_leaf_loss(negative - left_negative, positive - left_positive, confidence)
        if loss < min_loss - TIE_TOLERANCE:
            min_loss, best_index = loss, int(np.intp(index))
    return min_loss, (best_index - start) // 2


@inlined
def _find_best_shared_split(
    histogram: np.ndarray, node_count: int, confidence: bool
) -> tuple[float, int]:
    """Return the minimum total loss of all nodes under one split, and its last bin that goes left.

    Overwrites each node's part of `histogram` with its cumulative sums.
    """
    node_stride = len(histogram) // node_count
    for start in range(0, len(histogram), node_stride):
        for index in range(np.uintp(start + 2), np.uintp(start + node_stride)):
            histogram[index] += histogram[index - np.uintp(2)]
    min_loss, best_bin = np.inf, 0
    for split_bin in range(node_stride // 2):
        loss = 0.0
        for start in range(0, len(histogram), node_stride):
            left, last = np.uintp(start + 2 * split_bin), np.uintp(start + node_stride - 2)
            negative, positive = histogram[left], histogram[left + np.uintp(1)]
            loss += _compute_leaf_loss(negative, positive, confidence)
            right_positive = histogram[last + np.uintp(1)] - positive
            loss += _compute_leaf_loss(histogram[last] - negative, right_positive, confidence)
        if loss < min_loss - TIE_TOLERANCE:
            min_loss, best_bin = loss, split_bin
    return min_loss, best_bin


@kernel
def _search_features(
    bins: np.ndarray,
    candidates: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    class_totals: np.ndarray,
    is_fern: bool,
    confidence: bool,
    histograms: np.ndarray,
    losses: np.ndarray,
    split_bins: np.ndarray,
) -> None:
    """Fill the (candidates, nodes) `losses` and `split_bins` with each feature's best split."""
    last = len(candidates) - 1
    node_count = losses.shape[1]
    node_stride = histograms.shape[1] // node_count
    bin_stride = np.uintp(2)  # unsigned indices avoid numba's negative-index check
    for first in range(0, len(candidates), _FEATURES_PER_PASS):
        feature_bins = (
            bins[candidates[first]],
            bins[candidates[min(first + 1, last)]],
            bins[candidates[min(first + 2, last)]],
            bins[candidates[min(first + 3, last)]],
        )
        for k in range(_FEATURES_PER_PASS):
            for index in range(histograms.shape[1]):
                histograms[k, index] = 0
        for sample in range(len(offsets)):
            offset, weight = offsets[sample], weights[sample]
            for k in range(_FEATURES_PER_PASS):
                histograms[k, offset + bin_stride * feature_bins[k][sample]] += weight
        for k in range(min(_FEATURES_PER_PASS, len(candidates) - first)):
            if is_fern:
                best = _find_best_shared_split(histograms[k], node_count, confidence)
            for node in range(node_count):
                if not is_fern:
                    start, end = node * node_stride, (node + 1) * node_stride
                    totals = class_totals[node]
                    best = _find_best_split(histograms[k], start, end, totals, confidence)
                losses[first + k, node], split_bins[first + k, node] = best
