"""Reading format version 1, which release 0.1.0 wrote.

The header describes the scan cascade, whose arrays have no prefix. Its "closer" key holds a second
cascade or null, and that cascade's arrays have the prefix "closer.". The last cascade's "refiner"
array, unless it is empty, holds the weights of a box regression.
"""

import reprlib
from typing import Any

import numpy as np

from facedetect.errors import require
from facedetect.geometry import LANDMARK_COUNT
from facedetect.model.archive import ModelArchive
from facedetect.model.schema import VERSION_2, read_settings
from facedetect.model.types import Cascade, Forest, Model, Regression, Step
from facedetect.model.validation import validate_cascade

_CASCADE_KEYS = frozendict(kind="kind", window="window", box="box")
_MODEL_KEYS = frozendict(
    size="default_min_size",
    scale_step="scale_step",
    calibration="calibration",
    min_score="min_score",
    training="training",
    frames_crops=None,  # a setting of the detector that saved the file, not of the model
)
_ARRAY_KEYS = VERSION_2.step_schemas["cascade"].array_keys  # version 2 kept these keys


def migrate_version_1(archive: ModelArchive) -> Model:
    """Return the model in a version 1 archive, which still has to be validated."""
    cascade = _read_cascade(archive, archive.header, "")
    steps: list[Step] = [cascade]
    prefix = ""
    stored: Any = archive.header
    while stored := stored.get("closer"):
        require(isinstance(stored, dict), f"closer must be an object, got {reprlib.repr(stored)}")
        prefix += "closer."
        cascade = _read_cascade(archive, stored, prefix)
        steps.append(convert_to_forest(cascade))

    stored_weights = archive.read_array(f"{prefix}refiner")  # (inputs, outputs)
    if stored_weights.size:
        # Version 1 has no landmark inputs. They precede the last input, which is the constant.
        weights = np.insert(stored_weights, [-1] * 2 * LANDMARK_COUNT, 0, axis=0)
        steps.append(Regression(cascade.window, cascade.box, weights.T.copy()))

    model_settings = {
        key: value
        for key, value in archive.header.items()
        if key not in _CASCADE_KEYS and key != "closer"
    }
    return Model(tuple(steps), **read_settings({}, model_settings, _MODEL_KEYS))


def _read_cascade(archive: ModelArchive, stored: dict[str, Any], prefix: str) -> Cascade:
    settings = {key: value for key, value in stored.items() if key in _CASCADE_KEYS}
    fields = read_settings({}, settings, _CASCADE_KEYS)
    for key, field_name in _ARRAY_KEYS.items():
        fields[field_name] = archive.read_array(prefix + key)
    return Cascade(**fields)


def convert_to_forest(cascade: Cascade) -> Forest:
    """Return a forest with the trees of `cascade`, padded to full trees of equal depth.

    Each node of `cascade` becomes a feature, whose bin 0 holds the values that go left.
    """
    validate_cascade(cascade)
    roots = (np.cumsum(cascade.tree_sizes) - cascade.tree_sizes)[:, None]
    # These have a row per tree and a column per position in the current level. Below a leaf, both
    # branches repeat its vote.
    nodes = roots
    is_below_leaf = np.zeros(roots.shape, bool)
    votes = np.zeros(roots.shape)
    levels: list[np.ndarray] = []
    while not is_below_leaf.all():
        require(
            len(levels) < Forest.MAX_DEPTH,
            f"a tree after the scan exceeds the maximum depth of {Forest.MAX_DEPTH}",
        )
        levels.append(nodes)
        children = cascade.children[nodes].reshape(len(roots), -1)
        child_votes = cascade.votes[nodes].reshape(children.shape)
        is_below_leaf = is_below_leaf.repeat(2, axis=1)
        votes = np.where(is_below_leaf, votes.repeat(2, axis=1), child_votes)
        is_below_leaf |= children == 0
        nodes = roots + children
    feature_indices = np.hstack(levels).astype(np.uint32)
    return Forest(
        cascade.window,
        cascade.box,
        rectangles=cascade.rectangles,
        weights=cascade.weights,
        channels=cascade.channels,
        # Bin 1 starts just above the threshold.
        bin_origins=np.trunc(cascade.thresholds) - np.float32(63 / 64),
        bin_widths=np.ones_like(cascade.thresholds),
        feature_indices=feature_indices,
        split_bins=np.zeros(feature_indices.shape, np.uint8),
        votes=votes.astype(np.float16),
        stage_sizes=cascade.stage_sizes,
        stage_thresholds=cascade.stage_thresholds,
        patches=cascade.patches,
    )
