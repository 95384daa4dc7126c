"""Multi-block local binary patterns (Liao et al., 2007), as implemented in OpenCV.

A feature is a 3x3 grid of equal blocks. Each outer block gives one bit of an 8-bit code: whether
its sum is at least the center block's. A node sends an arbitrary subset of the 256 codes left.
"""

import math
from typing import Any

import numpy as np

from facedetect.features.feature_type import NodeFields, Outline, get_rectangle_vertices
from facedetect.features.integral_image import (
    MAX_NARROW_AREA,
    Buffers,
    Geometry,
    IntegralPlanes,
    PixelFeatureType,
    PlaneLayout,
    fill_integrals,
    get_offset,
)
from facedetect.imaging.pyramid import Octaves
from facedetect.jit.decorators import inlined
from facedetect.jit.simd import Vector, load, take, where

_RELATIVE_NODE_COST = 3  # the time to evaluate a node, in Haar nodes


@inlined
def _sum_columns_above(
    plane: np.ndarray, origin: int, corners: np.ndarray, start: int, count: int
) -> tuple:
    """Sum each of the grid's three columns above the line with `corners[start : start + 4]`."""
    a = load(plane, origin + np.intp(corners[start]), count)
    b = load(plane, origin + np.intp(corners[start + 1]), count)
    c = load(plane, origin + np.intp(corners[start + 2]), count)
    d = load(plane, origin + np.intp(corners[start + 3]), count)
    return b - a, c - b, d - c


@inlined
def _compute_code(plane: np.ndarray, origin: int, corners: np.ndarray, count: int) -> Vector:
    """Return the code, whose bits run clockwise from the top left block, most significant first."""
    a = _sum_columns_above(plane, origin, corners, 0, count)
    b = _sum_columns_above(plane, origin, corners, 4, count)
    c = _sum_columns_above(plane, origin, corners, 8, count)
    d = _sum_columns_above(plane, origin, corners, 12, count)
    center = c[1] - b[1]
    blocks = (
        b[0] - a[0], b[1] - a[1], b[2] - a[2], c[2] - b[2],
        d[2] - c[2], d[1] - c[1], d[0] - c[0], c[0] - b[0],
    )  # fmt: skip
    code = where(blocks[0] >= center, np.int16(128), np.int16(0))
    for index in range(1, 8):
        code = where(blocks[index] >= center, code | 128 >> index, code)
    return code


@inlined
def goes_right(planes: IntegralPlanes, origin: int, node: Any, count: int) -> Vector:
    """Return whether the code is outside a node's subset, in `count` windows from `origin`."""
    if node["narrow"]:
        code = _compute_code(planes.narrow, origin, node["corners"], count)
    else:
        code = _compute_code(planes.wide, origin, node["corners"], count)
    # The subset's 256 bits fit in one vector of 16 words, so the lookup needs no gather.
    word = take(load(node["subset"], 0, 16), code >> 4)
    return (word >> (code & 15)) & 1 == 0


@inlined
def _fill_tile(
    octaves: Octaves, tile: np.void, top: int, geometry: Geometry, buffers: Buffers
) -> tuple:
    return fill_integrals(octaves, tile, geometry, buffers, None)


class LocalBinaryPatterns(PixelFeatureType):
    """OpenCV's LBP features. A feature's only rectangle is the top left block of its grid."""

    channel_names = ("upright",)
    has_subsets = True
    fill_tile = _fill_tile
    goes_right = goes_right

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._is_narrow = self.features.rectangles[:, 0, 2:].prod(axis=1) <= MAX_NARROW_AREA
        if self._is_narrow.all():
            self.packing_cost /= _RELATIVE_NODE_COST
        else:  # large blocks need the wide plane, which a packed batch lacks
            self.packing_cost = math.inf

    def contains_rectangles(self, x: Any, y: Any, w: Any, h: Any) -> np.ndarray:
        return (x + 3 * w <= self.window[0]) & (y + 3 * h <= self.window[1])

    def get_outlines(self, node: int) -> list[Outline]:
        x, y, w, h = self.features.rectangles[node, 0].tolist()
        return [
            (get_rectangle_vertices(x + column * w, y + row * h, w, h), weight)
            for row, weights in enumerate([(1, 1, 1), (1, -1, 1), (1, 1, 1)])
            for column, weight in enumerate(weights)
        ]

    def make_node_fields(self, layout: PlaneLayout) -> tuple[NodeFields, np.ndarray]:
        x, y, w, h = self.features.rectangles[:, 0].astype(np.int64).T[..., None]
        row, column = np.divmod(np.arange(16), 4)  # the grid's 4x4 corners
        fields = {
            "corners": get_offset(layout, x + column * w, y + row * h).astype(np.uint32),
            "subset": np.asarray(self.subsets, "<i4").view("<i2"),
            "narrow": self._is_narrow,
        }
        return fields, np.empty(0, np.uint32)
