"""Images of the features that a model's scan evaluates."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from facedetect.features.byte_planes import BYTE_CHANNEL_NAMES, PLANE_BOX_SIDES, PLANE_CHANNELS
from facedetect.features.channels import CELL_SIZE
from facedetect.model.history import TrainingHistory
from facedetect.model.types import Cascade, FernScan, Model

_ZOOM = 8  # image pixels per window pixel
_BACKGROUND_GRAY = 160  # for a model without a mean object
_POSITIVE_COLOR = (255, 120, 0)
_NEGATIVE_COLOR = (0, 120, 255)
_FILL_ALPHA = 110


class _Rectangle(NamedTuple):
    corners: list[tuple[int, int]]  # in window pixels
    weight: float
    channel_name: str  # empty for Haar and LBP features, which have one channel


def draw_first_features(model: Model, max_count: int) -> list[tuple[Image.Image, str]]:
    """Return an image and a caption for each of the scan's first stumps, or roots of its trees."""
    scan = model.scan
    if isinstance(scan, FernScan):
        features = [
            _list_fern_rectangles(boxes) for boxes in scan.boxes.reshape(-1, 2, 3)[:max_count]
        ]
    else:
        root_indices = (np.cumsum(scan.tree_sizes) - scan.tree_sizes)[:max_count].tolist()
        features = [_list_node_rectangles(scan, index) for index in root_indices]
    return [(_draw_rectangles(model, each), _format_channels(each)) for each in features]


def _list_fern_rectangles(boxes: np.ndarray) -> list[_Rectangle]:
    """Return a stump's boxes, at the middle one of its pooled positions."""
    rectangles = []
    for (plane, x, y), weight in zip(boxes.tolist(), (1, -1), strict=True):
        if side := CELL_SIZE * int(PLANE_BOX_SIDES[plane]):
            left, top = (CELL_SIZE * (value + FernScan.POOL_SIZE // 2) for value in (x, y))
            corners = [
                (left, top),
                (left + side, top),
                (left + side, top + side),
                (left, top + side),
            ]
            rectangles.append(
                _Rectangle(corners, weight, BYTE_CHANNEL_NAMES[PLANE_CHANNELS[plane]])
            )
    return rectangles


def _list_node_rectangles(scan: Cascade, node_index: int) -> list[_Rectangle]:
    feature_type = scan.feature_type
    unit = feature_type.rectangle_unit
    channels = scan.channels[node_index][scan.weights[node_index] != 0]
    rectangles = []
    for index, (corners, weight) in enumerate(scan.make_nodes().get_outlines(node_index)):
        name = (
            feature_type.channel_names[channels[index]] if feature_type.accumulates_scores else ""
        )
        rectangles.append(_Rectangle([(x * unit, y * unit) for x, y in corners], weight, name))
    return rectangles


def _draw_rectangles(model: Model, rectangles: list[_Rectangle]) -> Image.Image:
    """Return the mean object in RGBA, with added rectangles in orange and the others in blue."""
    background = _draw_mean_object(model)
    overlay = Image.new("RGBA", background.size)
    draw = ImageDraw.Draw(overlay)
    for corners, weight, _ in rectangles:
        color = _POSITIVE_COLOR if weight > 0 else _NEGATIVE_COLOR
        points = [(x * _ZOOM, y * _ZOOM) for x, y in corners]
        draw.polygon(points, fill=(*color, _FILL_ALPHA), outline=color, width=2)
    return Image.alpha_composite(background, overlay)


def _draw_mean_object(model: Model) -> Image.Image:
    """Return the mean training example as an RGBA image, _ZOOM times the size of the window."""
    width, height = model.scan.window
    size = width * _ZOOM, height * _ZOOM
    mean_object = TrainingHistory.from_json(model.training).mean_object
    if mean_object is None:
        return Image.new("L", size, _BACKGROUND_GRAY).convert("RGBA")
    return Image.fromarray(mean_object).convert("RGBA").resize(size, Image.Resampling.BICUBIC)


def _format_channels(rectangles: list[_Rectangle]) -> str:
    """Return a line with the sign and the channel of each rectangle that names one."""
    terms = [f"{'+' if weight > 0 else '−'} {name}" for _, weight, name in rectangles if name]
    return "\n".join(terms).removeprefix("+ ")
