"""OpenCV's XML cascades: reading the opencv_traincascade and opencv_haartraining formats, and
writing the first.

The reader converts text to arrays, and raises ValueError if it cannot. `validation` then checks
that the arrays are safe to scan with.
"""

import codecs
import json
import math
import re
from dataclasses import replace
from textwrap import wrap
from typing import Any, NamedTuple
from xml.etree.ElementTree import (
    Comment,
    Element,
    ParseError,
    SubElement,
    fromstring,
    indent,
    tostring,
)

import numpy as np

from facedetect.errors import require
from facedetect.features.feature_type import MAX_RECTANGLES, FeatureType
from facedetect.model.types import Cascade, Model

MAX_XML_BYTES = 16 * 2**20  # the largest cascade that OpenCV ever shipped has 3.6 MB
MAX_TAG_COUNT = 1_000_000  # attributes count as tags
SETTINGS_MARKER = " facedetect's settings"  # the start of the comment that stores them

# The settings of a file without that comment. They decide its results, so they must not change.
DEFAULT_SCALE_STEP = 1.1
# A window's raw score is near 0, so a merged detection's is about 2 ln(window count): see
# detection/nms.py. This gives a probability of 0.5 at 5.5 windows, which is about minNeighbors=4.
DEFAULT_CALIBRATION = (1.0, -2 * math.log(5.5))

# A node is its left child, right child and feature index, then a threshold or LBP's 8-word subset.
_NODE_LENGTHS = frozendict(haar=4, lbp=11)
_RECTANGLE_LENGTH = 5  # x, y, w, h, weight
_LBP_CODE_COUNT = 256


class _Tree(NamedTuple):
    nodes: list[float]  # the values of each node in turn
    leaves: list[float]  # a child of 0 or less refers to leaves[-child]


class _Stage(NamedTuple):
    threshold: float
    trees: list[_Tree]


def wrap_opencv_cascade(cascade: Cascade) -> Model:
    """Return a model of a Haar or LBP cascade, with defaults for the settings that XML lacks."""
    return Model((cascade,), scale_step=DEFAULT_SCALE_STEP, calibration=DEFAULT_CALIBRATION)


def read_xml(data: bytes) -> Model:
    """Return the unvalidated model in the bytes of an XML file."""
    text = _decode_text(data)
    storage = _parse_document(text)
    require(
        storage.tag == "opencv_storage",
        f"the root element must be <opencv_storage>, got <{storage.tag:.40}>",
    )
    root = next(iter(storage), storage)
    require(root.find("stages") is not None, "the XML contains no cascade: <stages> is missing")
    if root.find("size") is not None:
        kind = "haar"
        window_size = _parse_numbers(_get_child(root, "size"), 2)
        stages, features = _parse_haartraining_stages(root)
    else:
        feature_type = root.findtext("featureType", "").strip(' \t\n"')
        kind = feature_type.lower()
        require(kind != "hog", "HOG features are not supported; OpenCV 3 removed them")
        require(kind in _NODE_LENGTHS, f"<featureType> must be HAAR or LBP, got {feature_type!r}")
        window_size = [_parse_child_number(root, "width"), _parse_child_number(root, "height")]
        stages = _parse_traincascade_stages(root)
        features = list(_get_child(root, "features"))
    width, height = _convert_to_integers(np.array(window_size), np.int32, "window side").tolist()
    FeatureType.check_window((width, height))
    with np.errstate(over="ignore"):  # a value that overflows float32 is refused as not finite
        cascade = _build_cascade(kind, (width, height), stages, features)
    if comment := text.partition(f"<!--{SETTINGS_MARKER}")[2].partition("-->")[0]:
        return _apply_settings(cascade, comment)
    return wrap_opencv_cascade(cascade)


def write_xml(model: Model) -> bytes:
    """Return a Haar or LBP model as XML. The settings that the format lacks go in a comment."""
    cascade = model.cascade_scan
    storage = Element("opencv_storage")
    root = SubElement(storage, "cascade", type_id="opencv-cascade-classifier")
    _add_element(root, "stageType", "BOOST")
    _add_element(root, "featureType", cascade.kind.upper())
    _add_element(root, "height", cascade.window[1])
    _add_element(root, "width", cascade.window[0])
    _add_element(_add_element(root, "stageParams"), "maxWeakCount", cascade.stage_sizes.max())
    category_count = _LBP_CODE_COUNT if cascade.kind == "lbp" else 0
    _add_element(_add_element(root, "featureParams"), "maxCatCount", category_count)
    _add_element(root, "stageNum", len(cascade.stage_sizes))

    stages_element = _add_element(root, "stages")
    features_element = _add_element(root, "features")
    for index, threshold in enumerate(cascade.stage_thresholds):
        stage = cascade.slice_stages(index, index + 1)
        stage_element = _add_element(stages_element, "_")
        _add_element(stage_element, "maxWeakCount", len(stage.tree_sizes))
        _add_element(stage_element, "stageThreshold", threshold)
        trees_element = _add_element(stage_element, "weakClassifiers")
        for nodes in np.split(np.arange(len(stage.votes)), np.cumsum(stage.tree_sizes)[:-1]):
            _add_tree(trees_element, features_element, stage, nodes)
    storage.append(Comment(_format_settings(model)))
    indent(storage)
    return b'<?xml version="1.0"?>\n' + tostring(storage) + b"\n"


def _format_settings(model: Model) -> str:
    """Return the text of the settings comment. Its keys are part of the file format."""
    settings = {
        "box": model.scan.box,
        "scale_step": model.scale_step,
        "calibration": model.calibration,
        "min_score": model.min_score,
        "training": model.training,
    }
    text = json.dumps(settings).replace("--", r"-\u002d")  # a comment may not contain "--"
    lines = wrap(text, 96, break_long_words=False, break_on_hyphens=False)
    return "\n  ".join([SETTINGS_MARKER, *lines, ""])


def _apply_settings(cascade: Cascade, comment: str) -> Model:
    """Return a model of `cascade` with the settings that `_format_settings` wrote."""
    settings = json.loads(re.sub(r"\r?\n  ", " ", comment))
    return Model(
        (replace(cascade, box=tuple(settings["box"])),),
        scale_step=settings["scale_step"],
        calibration=tuple(settings["calibration"]),
        min_score=settings["min_score"],
        training=settings["training"],
    )


def _decode_text(data: bytes) -> str:
    require(len(data) <= MAX_XML_BYTES, f"the file exceeds the limit of {MAX_XML_BYTES >> 20} MB")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")


def _parse_document(text: str) -> Element:
    # Unlike XML, OpenCV accepts a comment with "--", in any encoding, or before the declaration.
    text = re.sub(r"<!--.*?(-->|\Z)", _replace_with_whitespace, text, flags=re.DOTALL).lstrip()
    require(text.startswith("<") and "\0" not in text, "the file is neither XML nor an .npz model")
    require("<!" not in text, "a cascade may not have a DOCTYPE or entities; is it a web page?")
    tag_count = text.count("<") + text.count("=")
    require(
        tag_count <= MAX_TAG_COUNT,
        f"the XML has {tag_count:,} tags; the limit is {MAX_TAG_COUNT:,}",
    )
    try:
        return fromstring(text)
    except ParseError as error:
        raise ValueError(f"the XML is malformed or truncated: {error}") from error


def _replace_with_whitespace(comment: re.Match[str]) -> str:
    """Return whitespace with as many line breaks, so that the parser's line numbers stay valid."""
    return " " + "\n" * comment[0].count("\n")


def _get_child(parent: Element, tag: str) -> Element:
    child = parent.find(tag)
    if child is None:
        raise ValueError(f"<{tag}> is missing")
    return child


def _parse_numbers(element: Element, expected_count: int | None = None) -> list[float]:
    try:
        numbers = list(map(float, (element.text or "").split()))
    except ValueError as error:
        raise ValueError(f"<{element.tag:.40}> must contain only numbers: {error}") from None
    if expected_count is not None and len(numbers) != expected_count:
        raise ValueError(
            f"<{element.tag:.40}> must contain {expected_count} numbers, got {len(numbers)}"
        )
    return numbers


def _parse_child_number(parent: Element, tag: str) -> float:
    return _parse_numbers(_get_child(parent, tag), 1)[0]


def _convert_to_integers(values: np.ndarray, dtype: type[np.integer], name: str) -> np.ndarray:
    limits = np.iinfo(dtype)
    _check_integer_range(values, limits.min, limits.max, name)
    return values.astype(dtype, order="C")


def _check_integer_range(values: np.ndarray, minimum: int, maximum: int, name: str) -> None:
    is_valid = (values == np.floor(values)) & (values >= minimum) & (values <= maximum)
    if not is_valid.all():
        value = values[~is_valid][0]
        raise ValueError(f"{name} must be an integer in [{minimum}, {maximum}], got {value:.12g}")


def _parse_traincascade_stages(root: Element) -> list[_Stage]:
    stages = []
    for stage in _get_child(root, "stages"):
        trees = [
            _Tree(
                _parse_numbers(_get_child(tree, "internalNodes")),
                _parse_numbers(_get_child(tree, "leafValues")),
            )
            for tree in _get_child(stage, "weakClassifiers")
        ]
        stages.append(_Stage(_parse_child_number(stage, "stageThreshold"), trees))
    return stages


def _parse_haartraining_stages(root: Element) -> tuple[list[_Stage], list[Element]]:
    """Return the stages and features of the old format, whose nodes contain their own features.

    Its stages could also branch, through <parent> and <next>. As in OpenCV, all run in sequence.
    """
    stages: list[_Stage] = []
    features: list[Element] = []
    for stage in _get_child(root, "stages"):
        trees = []
        for nodes in _get_child(stage, "trees"):
            tree = _Tree([], [])
            for node in nodes:
                for side in "left", "right":
                    if node.find(f"{side}_val") is None:
                        child = _parse_child_number(node, f"{side}_node")
                        require(child > 0, f"<{side}_node> must be positive, got {child:g}")
                        tree.nodes.append(child)
                    else:
                        tree.nodes.append(-len(tree.leaves))
                        tree.leaves.append(_parse_child_number(node, f"{side}_val"))
                tree.nodes.extend([len(features), _parse_child_number(node, "threshold")])
                features.append(_get_child(node, "feature"))
            trees.append(tree)
        stages.append(_Stage(_parse_child_number(stage, "stage_threshold"), trees))
    return stages, features


def _parse_feature(feature: Element, kind: str) -> list[float]:
    """Return the values of MAX_RECTANGLES rectangles, padded with zeros, then the tilted flag."""
    max_length = _RECTANGLE_LENGTH * MAX_RECTANGLES
    if kind == "lbp":
        numbers = [*_parse_numbers(_get_child(feature, "rect"), 4), 1]
    else:
        rectangles = _get_child(feature, "rects")
        if not 1 <= (count := len(rectangles)) <= MAX_RECTANGLES:
            raise ValueError(f"<rects> must have 1 to {MAX_RECTANGLES} rectangles, got {count}")
        numbers = [
            number
            for rectangle in rectangles
            for number in _parse_numbers(rectangle, _RECTANGLE_LENGTH)
        ]
    is_tilted = feature.find("tilted") is not None and _parse_child_number(feature, "tilted") != 0
    return [*numbers, *[0] * (max_length - len(numbers)), is_tilted]


def _build_cascade(
    kind: str, window_size: tuple[int, int], stages: list[_Stage], features: list[Element]
) -> Cascade:
    """Return a cascade in which each node has a copy of its feature and of its leaves' votes."""
    trees = [tree for stage in stages for tree in stage.trees]
    require(trees and features, f"the cascade has {len(trees)} trees and {len(features)} features")
    node_length = _NODE_LENGTHS[kind]
    for index, tree in enumerate(trees):
        if not tree.nodes or len(tree.nodes) != node_length * (len(tree.leaves) - 1):
            raise ValueError(
                f"tree {index}: {len(tree.nodes)} node values do not match "
                f"{len(tree.leaves)} leaves"
            )
    tree_sizes = np.array([len(tree.leaves) - 1 for tree in trees], np.int32)
    nodes = np.array([number for tree in trees for number in tree.nodes]).reshape(-1, node_length)
    leaves = np.array([leaf for tree in trees for leaf in tree.leaves], np.float32)

    children = _convert_to_integers(nodes[:, :2], np.int16, "child index").astype(np.int32)
    leaf_indices = np.maximum(-children, 0)
    if (is_missing := leaf_indices > np.repeat(tree_sizes, tree_sizes)[:, None]).any():
        raise ValueError(f"a node refers to leaf {leaf_indices[is_missing][0]}, which is missing")
    leaf_offsets = np.repeat(np.cumsum(tree_sizes + 1) - tree_sizes - 1, tree_sizes)
    leaf_votes = leaves[leaf_offsets[:, None] + leaf_indices]

    _check_integer_range(nodes[:, 2], 0, len(features) - 1, "feature index")
    feature_table = np.array([_parse_feature(feature, kind) for feature in features], float)
    node_features = feature_table[nodes[:, 2].astype(np.int32)]
    rectangles = node_features[:, :-1].reshape(-1, MAX_RECTANGLES, _RECTANGLE_LENGTH)

    if kind == "lbp":
        thresholds = np.zeros(len(nodes), np.float32)
        subsets = _convert_to_integers(nodes[:, 3:], np.int32, "LBP subset")
    else:
        thresholds = nodes[:, 3].astype(np.float32)
        subsets = np.zeros((0, 8), np.int32)
    return Cascade(
        kind,
        window_size,
        (0, 0, *window_size),
        rectangles=_convert_to_integers(rectangles[..., :4], np.int16, "rectangle coordinate"),
        weights=rectangles[..., 4].astype(np.float32),
        channels=np.repeat(node_features[:, -1:], MAX_RECTANGLES, axis=1).astype(np.uint8),
        thresholds=thresholds,
        subsets=subsets,
        children=np.maximum(children, 0).astype(np.uint16),
        votes=np.where(children <= 0, leaf_votes, np.float32(0)),
        tree_sizes=tree_sizes,
        stage_sizes=np.array([len(stage.trees) for stage in stages], np.int32),
        stage_thresholds=np.array([stage.threshold for stage in stages], np.float32),
        stage_margins=np.full(len(stages), np.inf, np.float32),
    )


def _add_element(parent: Element, tag: str, *values: Any) -> Element:
    element = SubElement(parent, tag)
    # OpenCV reads a number without a decimal point as an integer. Ten digits restore any float32.
    element.text = " ".join(
        f"{value:.9e}" if isinstance(value, np.floating) else str(value) for value in values
    )
    return element


def _add_tree(
    trees_element: Element, features_element: Element, cascade: Cascade, nodes: np.ndarray
) -> None:
    """Append the tree that has the node indices `nodes`, and a feature for each node."""
    node_values: list[Any] = []
    leaves: list[Any] = []
    for node in nodes:
        for child, vote in zip(cascade.children[node], cascade.votes[node], strict=True):
            if child:
                node_values.append(child)
            else:
                node_values.append(-len(leaves))
                leaves.append(vote)
        node_values.append(len(features_element))
        if cascade.kind == "lbp":
            node_values.extend(cascade.subsets[node])
        else:
            node_values.append(cascade.thresholds[node])
        _add_feature(features_element, cascade, node)
    tree_element = _add_element(trees_element, "_")
    _add_element(tree_element, "internalNodes", *node_values)
    _add_element(tree_element, "leafValues", *leaves)


def _add_feature(features_element: Element, cascade: Cascade, node: int) -> None:
    feature_element = _add_element(features_element, "_")
    if cascade.kind == "lbp":
        _add_element(feature_element, "rect", *cascade.rectangles[node, 0])
        return
    rectangles_element = _add_element(feature_element, "rects")
    for rectangle, weight in zip(cascade.rectangles[node], cascade.weights[node], strict=True):
        if weight or not len(rectangles_element):  # a feature needs at least one rectangle
            _add_element(rectangles_element, "_", *rectangle, weight)
    _add_element(feature_element, "tilted", cascade.channels[node, 0])
