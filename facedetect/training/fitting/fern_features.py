"""The Haar features that a fern chooses from, and their values on sample windows.

Features are (n, 2, 3) arrays of an added and a subtracted box, as in `FernScan.boxes`.
"""

import math

import numpy as np

from facedetect.features.byte_planes import PLANE_CHANNELS, ZERO_PLANE
from facedetect.jit.decorators import kernel
from facedetect.model.types import FernScan

BIN_OFFSET = 128  # a feature's bin is its value plus this
FERN_DEPTH = FernScan.DEPTH  # kernels cannot read class attributes
MAX_BOX_DISTANCE = 6  # cells between the two boxes of a new feature
# Boxes are subtracted only within a group of channels: gray, gradients, or one chroma channel.
_CHANNEL_GROUPS = np.array([0, 1, 1, 1, 1, 1, 2, 3])
_GROUP_PROBABILITIES = (0.4, 0.45, 0.075, 0.075)
_PLANE_GROUPS = _CHANNEL_GROUPS[PLANE_CHANNELS]
# That the subtracted box is absent, on the same plane, or on any plane of the group.
_SECOND_PLANE_PROBABILITIES = (0.25, 0.4, 0.35)
_SAMPLES_PER_BLOCK = 32  # whose windows stay in the cache while every feature is computed


def sample_fern_features(count: int, scan: FernScan, rng: np.random.Generator) -> np.ndarray:
    """Return random features for the window of `scan`, more of them near its center."""
    groups = rng.choice(len(_GROUP_PROBABILITIES), count, p=_GROUP_PROBABILITIES)
    planes = _sample_planes(groups, rng)
    second_planes = np.full(count, ZERO_PLANE), planes, _sample_planes(groups, rng)
    features = np.empty((count, 2, 3), int)
    features[:, 0, 0] = planes
    features[:, 1, 0] = np.choose(
        rng.choice(3, count, p=_SECOND_PLANE_PROBABILITIES), second_planes
    )
    features[:, 0, 1:] = np.rint(
        rng.beta(1.5, 1.5, (count, 2)) * scan.get_max_box_positions(planes)
    )
    distances = rng.integers(1, MAX_BOX_DISTANCE + 1, (count, 1))
    features[:, 1, 1:] = features[:, 0, 1:] + rng.integers(-distances, distances + 1, (count, 2))
    return _clip_to_window(features, scan)


def mutate_fern_features(
    parents: np.ndarray, count: int, scan: FernScan, rng: np.random.Generator
) -> np.ndarray:
    """Return copies of random `parents` with boxes moved by a cell, or to another plane."""
    features = parents[rng.integers(len(parents), size=count)].astype(int)
    is_moved = rng.random((count, 2, 1)) < 0.65
    features[..., 1:] += rng.integers(-1, 2, (count, 2, 2)) * is_moved
    groups = _PLANE_GROUPS[features[:, 0, 0]]
    for side in range(2):
        is_changed = rng.random(count) < 0.2
        features[is_changed, side, 0] = _sample_planes(groups[is_changed], rng)
    return _clip_to_window(features, scan)


def compute_feature_bins(
    windows: np.ndarray, rows: np.ndarray, shifts: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """Return the (features, samples) uint8 bins of `windows[rows]`, each at its (x, y) shift."""
    starts = rows * windows.strides[0] + shifts @ (1, windows.shape[3])
    bins = np.empty((len(features), len(rows)), np.uint8)
    _fill_bins(windows.reshape(-1), starts.astype(np.uintp), _get_offsets(features, windows), bins)
    return bins


def count_leaves(windows: np.ndarray, features: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return how many of each window's pooled positions reach each leaf of one fern.

    The (windows, leaves) uint8 result times the fern's votes is its part of each window's score.
    """
    pool_range = np.arange(FernScan.POOL_SIZE)
    shifts = np.add.outer(pool_range * windows.shape[3], pool_range).ravel().astype(np.uintp)
    counts = np.zeros((len(windows), 2**FERN_DEPTH), np.uint8)
    flat_windows = windows.reshape(len(windows), math.prod(windows.shape[1:]))
    _fill_leaf_counts(flat_windows, _get_offsets(features, windows), thresholds, shifts, counts)
    return counts


def _sample_planes(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random plane of each of `groups`."""
    is_member = _PLANE_GROUPS[:ZERO_PLANE] == groups[:, None]
    return (rng.random(is_member.shape) * is_member).argmax(axis=1)


def _clip_to_window(features: np.ndarray, scan: FernScan) -> np.ndarray:
    planes = features[..., 0]
    features[..., 1:] = features[..., 1:].clip(0, scan.get_max_box_positions(planes))
    features[planes == ZERO_PLANE, 1:] = 0  # so that equal features are equal arrays
    return features.astype(np.uint8)


def _get_offsets(features: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return the (features, 2) offset of each box in a flattened window."""
    _, _, row_count, column_count = windows.shape
    strides = row_count * column_count, 1, column_count
    return (features.astype(np.intp) @ strides).astype(np.uintp)


@kernel
def _fill_bins(
    values: np.ndarray, starts: np.ndarray, offsets: np.ndarray, bins: np.ndarray
) -> None:
    for block_start in range(0, len(starts), _SAMPLES_PER_BLOCK):
        block_stop = min(block_start + _SAMPLES_PER_BLOCK, len(starts))
        for feature in range(len(offsets)):
            added, subtracted, row = offsets[feature, 0], offsets[feature, 1], bins[feature]
            for sample in range(np.uintp(block_start), np.uintp(block_stop)):
                start = starts[sample]
                row[sample] = values[start + added] - values[start + subtracted] + BIN_OFFSET


@kernel
def _fill_leaf_counts(
    windows: np.ndarray,
    offsets: np.ndarray,
    thresholds: np.ndarray,
    shifts: np.ndarray,
    counts: np.ndarray,
) -> None:
    for sample in range(len(counts)):
        window = windows[sample]
        for shift in shifts:
            leaf = 0
            for level in range(FERN_DEPTH):
                value = window[offsets[level, 0] + shift] - window[offsets[level, 1] + shift]
                leaf = 2 * leaf + (value > thresholds[level])
            counts[sample, np.uintp(leaf)] += 1
