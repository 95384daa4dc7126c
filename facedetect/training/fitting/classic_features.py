"""The values of Haar features (figure 1 of Viola and Jones, 2004) on training windows.

Windows are packed as in the detector's batches, so that its own kernels compute the values.
"""

import math
from typing import NamedTuple

import numpy as np

from facedetect.features.feature_type import Features
from facedetect.features.haar import Haar, compute_response, store_gains
from facedetect.features.integral_image import (
    IntegralPlanes,
    PlaneLayout,
    get_inner_corners,
    get_packed_layout,
)
from facedetect.features.packing import BIN_COUNT
from facedetect.jit.decorators import kernel
from facedetect.jit.records import pack_records
from facedetect.jit.simd import VECTOR_WIDTH, broadcast, cast, load, store
from facedetect.training.config import Window
from facedetect.training.fitting.binning import compute_bin_edges

_VALUES_PER_CHUNK = 2**18  # so that they stay in the cache while they are binned


class WindowIntegrals(NamedTuple):
    """The integral images and contrast gains of windows, with VECTOR_WIDTH windows per row."""

    sums: np.ndarray  # uint16, modulo 2**16
    gains: np.ndarray
    window_count: int

    @property
    def has_min_variance(self) -> np.ndarray:
        """(window_count,) bool, true for the windows with enough contrast to be scanned."""
        return np.isfinite(self.gains.ravel()[: self.window_count])


def compute_integrals(windows: np.ndarray) -> WindowIntegrals:
    """Return the integrals of (n, height, width) uint8 windows."""
    count, height, width = windows.shape
    layout = get_packed_layout((width, height))
    batch_count = math.ceil(count / VECTOR_WIDTH)
    padded = np.pad(windows, ((0, batch_count * VECTOR_WIDTH - count), (0, 0), (0, 0)))
    pixels = padded.reshape(batch_count, VECTOR_WIDTH, height, width).transpose(0, 2, 3, 1).copy()
    sums = np.zeros((batch_count, layout.plane_size), np.uint16)
    gains = np.empty((batch_count, VECTOR_WIDTH), np.float32)
    workspace = np.zeros(2 * layout.plane_size, np.int32)
    inner_corners = get_inner_corners((width, height), layout)
    _integrate_batches(pixels, layout, inner_corners, workspace, sums, gains)
    return WindowIntegrals(sums, gains, count)


class HaarFeaturePool:
    """Haar features, prepared for evaluation on windows of one size."""

    def __init__(self, features: Features, window: Window) -> None:
        self.features = features
        fields, self._strips = Haar(window, features).make_node_fields(get_packed_layout(window))
        self._nodes = pack_records(fields)

    def compute_values(self, rows: np.ndarray | slice, integrals: WindowIntegrals) -> np.ndarray:
        """Return the (features, windows) values of the features at `rows`."""
        nodes = self._nodes[rows]
        values = np.empty((len(nodes), integrals.gains.size), np.float32)
        _store_values(integrals.sums, integrals.gains, nodes, self._strips, values)
        return values[:, : integrals.window_count]

    def compute_bins(self, integrals: WindowIntegrals) -> tuple[np.ndarray, np.ndarray]:
        """Return (features, windows) bins, and the (features, BIN_COUNT) upper edge of each bin."""
        bins = np.empty((len(self._nodes), integrals.window_count), np.uint8)
        upper_edges = np.empty((len(bins), BIN_COUNT), np.float32)
        chunk_size = max(_VALUES_PER_CHUNK // integrals.window_count, 64)
        pilot_stride = 1 + integrals.window_count // 256
        for start in range(0, len(bins), chunk_size):
            rows = slice(start, start + chunk_size)
            values = self.compute_values(rows, integrals)
            origins, widths = compute_bin_edges(values[:, ::pilot_stride])
            values -= origins[:, None]
            values *= 1 / widths[:, None]
            bins[rows] = values.clip(0, BIN_COUNT - 1, out=values)
            upper_edges[rows] = origins[:, None] + widths[:, None] * np.arange(1, BIN_COUNT + 1)
        upper_edges[:, -1] = np.finfo(np.float32).max  # the last bin is unbounded
        return bins, upper_edges


@kernel
def _integrate_batches(
    pixels: np.ndarray,
    layout: PlaneLayout,
    inner_corners: np.ndarray,
    workspace: np.ndarray,
    sums: np.ndarray,
    gains: np.ndarray,
) -> None:
    """`workspace` holds one batch's int32 integral images of the levels and of their squares."""
    batch_count, height, width, _ = pixels.shape
    for batch in range(batch_count):
        for y in range(height):
            row_sums = row_squares = broadcast(np.int32(0), VECTOR_WIDTH)
            for x in range(width):
                values = cast(load(pixels[batch, y, x], 0, VECTOR_WIDTH), np.int32)
                row_sums = row_sums + values
                row_squares = row_squares + values * values
                above = y * layout.pitch + (x + 1) * VECTOR_WIDTH
                total = load(workspace, above, VECTOR_WIDTH) + row_sums
                store(workspace, above + layout.pitch, total)
                store(sums[batch], above + layout.pitch, cast(total, np.uint16))
                above += layout.plane_size
                square_total = load(workspace, above, VECTOR_WIDTH) + row_squares
                store(workspace, above + layout.pitch, square_total)
        planes = IntegralPlanes(workspace, sums[batch], gains[batch], inner_corners)
        store_gains(planes, layout, 0, inner_corners, float((width - 2) * (height - 2)))


@kernel
def _store_values(
    sums: np.ndarray, gains: np.ndarray, nodes: np.ndarray, strips: np.ndarray, values: np.ndarray
) -> None:
    for batch in range(len(sums)):
        # Haar features do not read the int32 plane, so `strips` serves as a placeholder.
        planes = IntegralPlanes(strips, sums[batch], gains[batch], strips)
        for index in range(len(nodes)):
            responses = compute_response(planes, 0, nodes[index], VECTOR_WIDTH)
            store(values[index], batch * VECTOR_WIDTH, responses)
