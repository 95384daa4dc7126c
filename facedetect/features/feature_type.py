"""The interface between a feature type and the sliding-window scan."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from facedetect.errors import require
from facedetect.imaging.pyramid import MAX_STACK_ROWS

MAX_RECTANGLES = 3  # per feature: OpenCV's Haar features have up to three, channel features two

type NodeFields = dict[str, np.ndarray]  # the fields that `goes_right` reads, one row per node
type Outline = tuple[list[tuple[int, int]], float]  # a polygon's vertices, and its weight


class Features(NamedTuple):
    """Weighted sums of rectangles, one feature per row. An unused rectangle is all zeros."""

    rectangles: np.ndarray  # (n, MAX_RECTANGLES, 4) int16: x, y, w, h in the window
    weights: np.ndarray  # (n, MAX_RECTANGLES) float32
    channels: np.ndarray  # (n, MAX_RECTANGLES) uint8

    def select(self, rows: Any) -> Features:
        """Return the features at `rows`, which is any NumPy index."""
        return Features(*(array[rows] for array in self))

    @staticmethod
    def concatenate(parts: list[Features]) -> Features:
        """Return the features of all `parts`, in order."""
        return Features(*map(np.concatenate, zip(*parts, strict=True)))


class FeatureType(ABC):
    """The nodes of one cascade, laid out for kernels. The defaults suit OpenCV's feature types.

    Windows are evaluated in two layouts. In a tile, adjacent windows are in adjacent elements of
    shared planes. In a packed batch, VECTOR_WIDTH unrelated windows are copied side by side.

    Args:
        window: The window's (width, height) in pixels.
        features: One feature for each node.
        thresholds: Each node's threshold; zero by default.
        subsets: For a type that `has_subsets`, each node's bit set of the codes that go left.
    """

    channel_names: ClassVar[tuple[str, ...]]
    window_side_range: ClassVar[range] = range(3, 513)  # valid widths and heights, in pixels
    rectangle_unit: ClassVar[int] = 1  # pixels per unit of the rectangles' coordinates
    accumulates_scores: ClassVar[bool] = False  # whether scores carry over between stages
    rejects_low_variance: ClassVar[bool] = False  # whether all nodes go left in a uniform window
    has_subsets: ClassVar[bool] = False  # whether nodes have sets of codes instead of thresholds

    # Inlined functions. `geometry` comes from `make_layouts`, and `buffers` from `make_buffers`.
    #
    # fill_tile(octaves, tile, top, geometry, buffers) computes a tile's planes, starting at their
    # row `top`. It returns them, the packed planes, and the stride between rows of windows.
    fill_tile: ClassVar[Callable]
    # pack_windows(planes, geometry, origins, packed) copies the windows at `origins` to a batch.
    pack_windows: ClassVar[Callable]
    # goes_right(planes, origin, node, count) evaluates a node in `count` windows from `origin`.
    goes_right: ClassVar[Callable]

    max_tile_columns: int  # the maximum number of windows across a tile
    stacking_gap = MAX_STACK_ROWS  # rows between stacked tiles; this default disables stacking
    packing_cost: float  # the time to pack a window, in evaluations of a node on one window

    def __init__(
        self,
        window: tuple[int, int],
        features: Features,
        thresholds: np.ndarray | None = None,
        subsets: np.ndarray | None = None,
    ) -> None:
        if thresholds is None:
            thresholds = np.zeros(len(features.weights), np.float32)
        self.window = window
        self.features = features
        self.thresholds = thresholds
        self.subsets = subsets

    @classmethod
    def check_window(cls, window: tuple[int, int], max_side: int = 512) -> None:
        """Raise ValueError unless `window` is valid for this type, with no side over `max_side`."""
        require(
            len(window) == 2 and all(type(side) is int for side in window),
            f"window must be two integers, got {window!r:.60}",
        )
        valid_sides = cls.window_side_range
        max_side = min(max_side, valid_sides[-1])
        parity = "even, and " if valid_sides.step == 2 else ""
        require(
            all(side in valid_sides and side <= max_side for side in window),
            f"window sides must be {parity}{valid_sides[0]} to {max_side} pixels, "
            f"got {window[0]}x{window[1]}",
        )

    @abstractmethod
    def contains_rectangles(self, x: Any, y: Any, w: Any, h: Any) -> np.ndarray:
        """Return a mask of the rectangles that lie inside the window.

        Args:
            x, y, w, h: The (n, MAX_RECTANGLES) coordinates of the features' rectangles.

        Raises:
            ValueError: If the nodes exceed another limit of this feature type.
        """

    def get_outlines(self, node: int) -> list[Outline]:
        """Return the outline of each part of a node's feature, in `rectangle_unit`s."""
        rectangles, weights, _ = (array.tolist() for array in self.features.select(node))
        return [
            (get_rectangle_vertices(*rectangle), weight)
            for rectangle, weight in zip(rectangles, weights, strict=True)
            if weight
        ]

    @staticmethod
    def get_stride(scale: Any) -> Any:
        """Return the pixels between windows at a scale, or at each of an array of scales.

        OpenCV uses 2 below a scale of 2, and 1 from there.
        """
        return 1 + (scale < 2)

    @abstractmethod
    def make_layouts(self) -> list[tuple[NodeFields, Any]]:
        """Return (node fields, geometry) for tiles: a single pair, or one for each stride."""

    @abstractmethod
    def make_packed_fields(self) -> NodeFields:
        """Return the node fields for a packed batch."""

    @abstractmethod
    def make_buffers(self, max_image_width: int) -> Any:
        """Allocate the buffers that `fill_tile` uses."""


def get_rectangle_vertices(x: int, y: int, w: int, h: int) -> list[tuple[int, int]]:
    """Return an upright rectangle's corners, clockwise from the top left."""
    return [(x, y), (x + w, y), (x + w, y + h), (x, y + h)]
