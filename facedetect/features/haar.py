"""Haar features (Viola and Jones, section 2): weighted rectangle sums, variance-normalized.

The arithmetic rounds where OpenCV's does, so every window takes the same branches as in OpenCV.
"""

from typing import Any

import numpy as np

from facedetect.errors import require
from facedetect.features.feature_type import Features, NodeFields, Outline
from facedetect.features.integral_image import (
    MAX_NARROW_AREA,
    Buffers,
    Geometry,
    IntegralPlanes,
    PixelFeatureType,
    PlaneLayout,
    fill_integrals,
    get_corner_offsets,
    sum_rectangle,
)
from facedetect.imaging.pyramid import Octaves
from facedetect.jit.decorators import inlined
from facedetect.jit.simd import VECTOR_WIDTH, Vector, broadcast, cast, load, sqrt, store, where

# Fixed by the model format: see model/format_constants.py.
MIN_STANDARD_DEVIATION = 10  # gray levels; OpenCV rejects a window with less

MAX_TOTAL_AREA = 200_000_000  # pixels in all rectangles; strips cost time and memory by area

# The features in figure 1 of the paper, each a grid of equal cells. As in OpenCV's files, the whole
# grid is subtracted and the light cells are added back. A tuple is x, y, w, h (cells) and weight.
_PROTOTYPES = np.array(
    [
        [(0, 0, 2, 1, -1), (1, 0, 1, 1, 2), (0, 0, 0, 0, 0)],  # two rectangles, horizontal
        [(0, 0, 1, 2, -1), (0, 1, 1, 1, 2), (0, 0, 0, 0, 0)],  # two rectangles, vertical
        [(0, 0, 3, 1, -1), (1, 0, 1, 1, 3), (0, 0, 0, 0, 0)],  # three rectangles, horizontal
        [(0, 0, 1, 3, -1), (0, 1, 1, 1, 3), (0, 0, 0, 0, 0)],  # three rectangles, vertical
        [(0, 0, 2, 2, -1), (0, 0, 1, 1, 2), (1, 1, 1, 1, 2)],  # four rectangles, checkerboard
    ]
)


def sample_haar_features(
    count: int, window: tuple[int, int], random: np.random.Generator
) -> Features:
    """Return `count` random upright features for a window of (width, height) pixels.

    Small features are more likely, as in the exhaustive set (162,336 features at 24x24).
    """
    prototypes = _PROTOTYPES[random.integers(len(_PROTOTYPES), size=count)]
    grid_sizes = prototypes[:, 0, 2:4]
    cell_sizes = 1 + (random.triangular(0, 0, 1, (count, 2)) * (window // grid_sizes)).astype(int)
    rectangles = prototypes[..., :4] * np.tile(cell_sizes, 2)[:, None]
    is_used = prototypes[..., 4:] != 0
    origins = random.integers(window - cell_sizes * grid_sizes + 1)
    rectangles[..., :2] += np.where(is_used, origins[:, None], 0)
    weights = prototypes[..., 4].astype(np.float32)
    return Features(rectangles.astype(np.int16), weights, np.zeros(weights.shape, np.uint8))


def _split_into_strips(
    rectangles: np.ndarray, tilted: np.ndarray, layout: PlaneLayout
) -> tuple[np.ndarray, np.ndarray]:
    """Split (n, 4) rectangles into strips whose sums fit in 16 bits.

    Returns:
        The strips' corner offsets, four for each; and the end index of each rectangle's strips.
    """
    x, y, w, h = rectangles.astype(np.int64).T
    max_areas = MAX_NARROW_AREA // (1 + tilted.astype(np.int64))  # a tilted unit square is 2 pixels
    strip_widths = w.clip(1, max_areas)
    strip_heights = max_areas // strip_widths
    column_counts = -(-w // strip_widths)  # rounded up
    strip_counts = column_counts * -(-h // strip_heights)
    ends = strip_counts.cumsum()

    # From here, arrays have one element for each strip.
    parents = np.repeat(np.arange(len(strip_counts)), strip_counts)
    index_in_parent = np.arange(len(parents)) - (ends - strip_counts)[parents]
    row, column = np.divmod(index_in_parent, column_counts[parents])
    dx = column * strip_widths[parents]
    dy = row * strip_heights[parents]
    tilted = tilted[parents]
    strips = np.column_stack(
        [
            x[parents] + dx - tilted * dy,
            y[parents] + dy + tilted * dx,
            np.minimum(strip_widths[parents], w[parents] - dx),
            np.minimum(strip_heights[parents], h[parents] - dy),
        ]
    )
    return get_corner_offsets(strips, tilted, layout).ravel(), ends


def fits_16_bits(features: Features) -> np.ndarray:
    """Return a mask of the features whose unnormalized value is an int16 on every image."""
    x, y, w, h = np.moveaxis(features.rectangles.astype(np.float64), 2, 0)
    is_tilted = features.channels == 1
    weights = features.weights.astype(np.float64)
    areas = w * h * np.where(is_tilted, 2, 1)
    positive_totals = (areas * np.maximum(weights, 0)).sum(axis=1)
    negative_totals = (areas * np.maximum(-weights, 0)).sum(axis=1)

    # The later rectangles nearly always lie inside the first, which cancels part of their weight.
    # (u, v) are coordinates along a rectangle's own sides.
    u = np.where(is_tilted, (y + x) / 2, x)
    v = np.where(is_tilted, (y - x) / 2, y)
    u_end, v_end = u + w, v + h
    cancels_first = (u >= u[:, :1]) & (u_end <= u_end[:, :1])
    cancels_first &= (v >= v[:, :1]) & (v_end <= v_end[:, :1])
    cancels_first &= (is_tilted == is_tilted[:, :1]) & (weights * weights[:, :1] < 0)
    canceled = np.where(cancels_first, areas * np.minimum(abs(weights), abs(weights[:, :1])), 0)
    # The third rectangle counts only if it is disjoint from the second.
    is_disjoint = (u[:, 1] >= u_end[:, 2]) | (u[:, 2] >= u_end[:, 1])
    is_disjoint |= (v[:, 1] >= v_end[:, 2]) | (v[:, 2] >= v_end[:, 1])
    canceled_totals = canceled[:, 1] + np.where(is_disjoint, canceled[:, 2], 0)

    max_magnitudes = 255 * (np.maximum(positive_totals, negative_totals) - canceled_totals)
    has_integer_weights = ((weights == weights.round()) & (abs(weights) < 2**7)).all(axis=1)
    return has_integer_weights & (max_magnitudes < 2**15)


@inlined
def store_gains(
    planes: IntegralPlanes, layout: PlaneLayout, origin: int, inner_corners: np.ndarray, area: float
) -> None:
    """Store the variance normalization factors of VECTOR_WIDTH windows from `origin`.

    The factor is 1 / (`area` * standard deviation) over the rectangle `inner_corners`. It is NaN
    for a window below MIN_STANDARD_DEVIATION, so that every comparison fails without a branch.
    """
    total = cast(sum_rectangle(planes.wide, origin, inner_corners, 0, VECTOR_WIDTH), np.float64)
    squares = sum_rectangle(planes.wide, origin + layout.plane_size, inner_corners, 0, VECTOR_WIDTH)
    scaled_variance = cast(cast(squares, np.uint32), np.float64) * area - total * total
    gains = cast(1 / sqrt(scaled_variance), np.float32)
    has_min_variance = cast(gains, np.float64) * area < 1 / MIN_STANDARD_DEVIATION
    store(planes.gains, origin, where(has_min_variance, gains, np.nan))


@inlined
def compute_response(planes: IntegralPlanes, origin: int, node: Any, count: int) -> Vector:
    """Return a node's normalized feature in `count` windows from `origin`.

    Both paths read only the 16-bit integral images, so a register holds twice as many windows.
    """
    corners = node["corners"]
    if node["narrow"]:
        weights = node["integer_weights"]
        narrow_total = sum_rectangle(planes.narrow, origin, corners, 0, count) * weights[0]
        narrow_total += sum_rectangle(planes.narrow, origin, corners, 4, count) * weights[1]
        if node["has_third_rectangle"]:
            narrow_total += sum_rectangle(planes.narrow, origin, corners, 8, count) * weights[2]
        value = cast(cast(narrow_total, np.int16), np.float32)
    else:
        value = broadcast(np.float32(0), count)
        strip_bounds = node["strip_bounds"]
        for rectangle in range(3):
            total = broadcast(np.int32(0), count)
            for strip in range(strip_bounds[rectangle], strip_bounds[rectangle + 1]):
                strip_sum = sum_rectangle(planes.narrow, origin, planes.strips, 4 * strip, count)
                total += cast(strip_sum, np.int32)
            value += cast(total, np.float32) * node["weights"][rectangle]
    return value * load(planes.gains, origin, count)


@inlined
def goes_right(planes: IntegralPlanes, origin: int, node: Any, count: int) -> Vector:
    """Return whether a node's feature is at least its threshold; false in low-variance windows."""
    return compute_response(planes, origin, node, count) >= node["threshold"]


@inlined
def _fill_tile(
    octaves: Octaves, tile: np.void, top: int, geometry: Geometry, buffers: Buffers
) -> tuple:
    return fill_integrals(octaves, tile, geometry, buffers, store_gains)


class Haar(PixelFeatureType):
    """OpenCV's upright and tilted Haar features.

    A tilted rectangle has its top corner at (x, y). Side w runs down and to the right from there,
    and side h down and to the left.
    """

    channel_names = ("upright", "tilted")
    rejects_low_variance = True
    fill_tile = _fill_tile
    goes_right = goes_right

    def contains_rectangles(self, x: Any, y: Any, w: Any, h: Any) -> np.ndarray:
        total_area = (w.astype(np.int64) * h).sum()
        require(
            total_area <= MAX_TOTAL_AREA,
            f"rectangles cover over {MAX_TOTAL_AREA:,} pixels in total: {total_area:,}",
        )
        is_tilted = self.features.channels == 1
        left = np.where(is_tilted, x - h, x)
        bottom = np.where(is_tilted, y + h + w, y + h)
        return (left >= 0) & (x + w <= self.window[0]) & (bottom <= self.window[1])

    def get_outlines(self, node: int) -> list[Outline]:
        rectangles, weights, tilted = (array.tolist() for array in self.features.select(node))
        if not tilted[0]:
            return super().get_outlines(node)
        return [
            ([(x, y), (x + w, y + w), (x + w - h, y + w + h), (x - h, y + h)], weight)
            for (x, y, w, h), weight in zip(rectangles, weights, strict=True)
            if weight
        ]

    def make_node_fields(self, layout: PlaneLayout) -> tuple[NodeFields, np.ndarray]:
        rectangles, weights, tilted = self.features
        is_narrow = fits_16_bits(self.features)
        needs_strips = ~is_narrow[:, None] & (weights != 0)
        wide_rectangles = np.where(needs_strips[..., None], rectangles, 0)
        strips, ends = _split_into_strips(wide_rectangles.reshape(-1, 4), tilted.ravel(), layout)
        bounds = np.append(0, ends).astype(np.uint32)
        fields = {
            "corners": get_corner_offsets(rectangles, tilted, layout).reshape(-1, 12),
            "threshold": self.thresholds,
            "integer_weights": np.where(is_narrow[:, None], weights, 0).astype(np.int16),
            "narrow": is_narrow,
            "has_third_rectangle": weights[:, 2] != 0,
            "weights": weights,
            # Rectangle r consists of the strips from strip_bounds[r] up to strip_bounds[r + 1].
            "strip_bounds": np.column_stack([bounds[:-1].reshape(-1, 3), bounds[3::3]]),
        }
        return fields, strips
