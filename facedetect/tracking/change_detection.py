"""Skipping the windows whose pixels have not changed, since a new face must change them."""

import math

import numpy as np

from facedetect.imaging.pyramid import Octaves
from facedetect.jit.decorators import inlined, kernel

# A thumbnail pixel has changed if it differs by more than MIN_LEVEL_CHANGE gray levels plus its
# brightness over BRIGHTNESS_DIVISOR. That is above a webcam's noise, and below the contrast of a
# face in the dark.
MIN_LEVEL_CHANGE = 2
BRIGHTNESS_DIVISOR = 16
MIN_CHANGED_FRACTION = 0.35  # of a window's face box; the edge of a moving object changes less


def get_thumbnail(octaves: Octaves, min_size: float) -> tuple[np.ndarray, int]:
    """Return the coarsest octave in which `min_size` is at least three pixels, and its scale."""
    octave = min(max(int(math.log2(min_size / 3)), 0), len(octaves.table) - 1)
    width, height, start, *_ = octaves.table[octave].tolist()
    return octaves.pixels[start : start + width * height].reshape(height, width), 1 << octave


class ChangeDetector:
    """Stores, for each pyramid level, each thumbnail pixel as it was when last scanned.

    A slow change therefore accumulates until it exceeds the threshold.

    Args:
        tiles: TILE_DTYPE records of the windows to monitor.
        thumbnail: The current frame's thumbnail, uint8 of shape (rows, columns).
        thumbnail_scale: Frame pixels per thumbnail pixel.
        face_box: The face's (x, y, w, h) within a window.
    """

    def __init__(
        self, tiles: np.ndarray, thumbnail: np.ndarray, thumbnail_scale: int, face_box: tuple
    ) -> None:
        self._tiles = tiles
        self._thumbnail_scale = thumbnail_scale
        self._face_box = face_box
        scales, self._level_indices = np.unique(tiles["scale"], return_inverse=True)
        self._references = np.tile(thumbnail, (len(scales), 1, 1))
        self._integral = np.zeros((thumbnail.shape[0] + 1, thumbnail.shape[1] + 1), np.int32)
        self._column_spans = np.zeros((tiles["columns"].max(initial=0), 2), np.uint32)

    def take_all_tiles(self, thumbnail: np.ndarray) -> np.ndarray:
        """Return every tile, and record it as scanned."""
        self._references[:] = thumbnail
        return self._tiles

    def take_changed_tiles(self, thumbnail: np.ndarray, known_boxes: np.ndarray) -> np.ndarray:
        """Return the tiles cropped to their changed windows, and record those as scanned.

        Changes inside `known_boxes`, (x, y, w, h) rows in frame pixels, are ignored.
        """
        for x, y, w, h in (known_boxes / self._thumbnail_scale).tolist():
            rows = slice(*_get_pixel_span((y, 0, h, thumbnail.shape[0]), 0, 1))
            columns = slice(*_get_pixel_span((x, 0, w, thumbnail.shape[1]), 0, 1))
            self._references[:, rows, columns] = thumbnail[rows, columns]
        tiles = self._tiles.copy()
        frame = thumbnail, self._thumbnail_scale, self._face_box
        kept_count = _crop_to_changes(
            tiles, self._level_indices, self._references, frame, self._integral, self._column_spans
        )
        return tiles[:kept_count]


@inlined
def _get_pixel_span(axis: tuple, first_index: int, stop_index: int) -> tuple[int, int]:
    """Return the range of pixels whose centers lie in a run of evenly spaced boxes.

    `axis` is the first box's start, the step, a box's length, and the thumbnail's length.
    """
    origin, step, box_length, limit = axis
    start = int(origin + first_index * step + 0.5)
    stop = int(origin + (stop_index - 1) * step + box_length + 0.5)
    return min(max(start, 0), limit), min(max(stop, 0), limit)


@inlined
def _integrate_changes(reference: np.ndarray, thumbnail: np.ndarray, integral: np.ndarray) -> None:
    """Fill `integral` with the integral image of the mask of changed pixels."""
    for row in range(np.uintp(thumbnail.shape[0])):
        count = np.intp(0)
        for column in range(np.uintp(thumbnail.shape[1])):
            old, new = np.intp(reference[row, column]), np.intp(thumbnail[row, column])
            count += BRIGHTNESS_DIVISOR * (abs(new - old) - MIN_LEVEL_CHANGE) > new
            integral[row + 1, column + 1] = integral[row, column + 1] + count


@kernel
def _crop_to_changes(
    tiles: np.ndarray,
    level_indices: np.ndarray,
    references: np.ndarray,
    frame: tuple,
    integral: np.ndarray,
    column_spans: np.ndarray,
) -> int:
    """Crop `tiles` in place, move the non-empty ones to the front, and return their count.

    `integral` and `column_spans`, the pixel range of each column of windows, are workspace.
    """
    thumbnail, thumbnail_scale, face_box = frame
    height, width = thumbnail.shape
    kept_count = 0
    for index in range(len(tiles)):
        tile = tiles[index]
        reference = references[level_indices[index]]
        if index == 0 or level_indices[index] != level_indices[index - 1]:
            _integrate_changes(reference, thumbnail, integral)
        scale = tile["scale"] / thumbnail_scale
        step = tile["stride"] * scale
        x_axis = tile["x"] / thumbnail_scale + face_box[0] * scale, step, face_box[2] * scale, width
        y_origin = tile["y"] / thumbnail_scale + face_box[1] * scale
        y_axis = y_origin, step, face_box[3] * scale, height
        for column in range(tile["columns"]):
            span = _get_pixel_span(x_axis, column, column + 1)
            column_spans[column, 0], column_spans[column, 1] = span

        left, right = tile["columns"], 0
        top, bottom = tile["rows"], 0
        previous_span = (0, 0)
        row_changed = False
        for row in range(tile["rows"]):
            y0, y1 = _get_pixel_span(y_axis, row, row + 1)
            if (y0, y1) != previous_span:  # several rows of small windows share the same pixels
                previous_span = (y0, y1)
                row_changed = False
                has_changed_pixels = integral[y1, -1] > integral[y0, -1]
                for column in range(tile["columns"] if has_changed_pixels else 0):
                    start, stop = column_spans[column, 0], column_spans[column, 1]
                    count = integral[y1, stop] - integral[y1, start]
                    count -= integral[y0, stop] - integral[y0, start]
                    if count and count > MIN_CHANGED_FRACTION * (stop - start) * (y1 - y0):
                        left, right = min(left, column), max(right, column + 1)
                        row_changed = True
            if row_changed:
                top, bottom = min(top, row), row + 1
        if top < bottom:
            x0, x1 = _get_pixel_span(x_axis, left, right)
            y0, y1 = _get_pixel_span(y_axis, top, bottom)
            for y in range(y0, y1):
                for x in range(x0, x1):
                    reference[y, x] = thumbnail[y, x]
            tile["x"] += left * step * thumbnail_scale
            tile["y"] += top * step * thumbnail_scale
            tile["columns"], tile["rows"] = right - left, bottom - top
            tiles[kept_count] = tile
            kept_count += 1
    return kept_count
