"""Sheets: grids of crops, which are searched like any other image.

Windows that straddle two crops, or cover only a part of one, then become negatives too.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from PIL import Image

from facedetect.imaging.color import NEUTRAL_CHROMA
from facedetect.io.image_reader import ImagePlanes
from facedetect.training.data.dataset import TrainingImage, make_background_image

SQUARE_CELL_SIDE = 40  # pixels, for a square object
MAX_CELL_WIDTH = 240  # pixels
TILES_PER_SHEET = 36  # a sheet is augmented as a whole, so fewer tiles give more variety


class Sheet(NamedTuple):
    """A grid of tiles, each with a cell that holds one crop at its center."""

    pixels: np.ndarray
    chroma: np.ndarray | None
    boxes: np.ndarray  # (n, 4), of every cell
    crop_count: int  # the cells after these repeat earlier crops, to fill the grid

    def to_image(self, *, is_held_out: bool, has_objects: bool) -> TrainingImage:
        """Return the sheet as an image whose crops are examples, or else background."""
        if not has_objects:
            return make_background_image(self.pixels, self.chroma, is_held_out)
        is_example = np.arange(len(self.boxes)) < self.crop_count
        return TrainingImage(self.pixels, self.boxes, is_example, is_held_out, self.chroma)


def compute_cell_size(aspect_ratio: float, min_height: float = 0) -> tuple[int, int]:
    """Return an object's width and height on a sheet, in pixels.

    A wide object keeps the height of a square one, because a search selects objects by height.
    """
    height = min(SQUARE_CELL_SIDE / math.sqrt(min(aspect_ratio, 1)), MAX_CELL_WIDTH / aspect_ratio)
    height = max(height, min_height)
    return round(height * aspect_ratio), round(height)


def get_tile_margin(has_context: bool) -> float:
    """Return the margin on each side of a cell, in cell sizes. Windows with context need more."""
    return 0.4 if has_context else 0.15


def make_crop_sheets(
    crops: Sequence[ImagePlanes], cell_size: tuple[int, int], margin: float
) -> Iterator[Sheet]:
    """Yield sheets of `crops`, resized to `cell_size` and reflected outwards by `margin` cells."""
    margin_x, margin_y = (round(side * margin) for side in cell_size)
    padding = (0, 0), (0, 0), (margin_y, margin_y), (margin_x, margin_x)
    for batch in batched(crops, TILES_PER_SHEET, strict=False):
        use_color = any(crop.chroma is not None for crop in batch)
        cells = np.array([_resize_planes(crop, cell_size, use_color) for crop in batch])
        yield make_sheet(np.pad(cells, padding, "symmetric"), cell_size)


def make_sheet(tiles: np.ndarray, cell_size: tuple[int, int]) -> Sheet:
    """Return a sheet of (n, planes, height, width) uint8 tiles."""
    tile_count, plane_count, height, width = tiles.shape
    column_count = math.ceil(math.sqrt(tile_count))
    row_count = math.ceil(tile_count / column_count)
    grid = np.resize(tiles, (row_count, column_count, plane_count, height, width))
    planes = grid.transpose(2, 0, 3, 1, 4).reshape(plane_count, row_count * height, -1)
    rows, columns = np.divmod(np.arange(row_count * column_count), column_count)
    centers = np.column_stack([columns + 0.5, rows + 0.5]) * (width, height)
    boxes = np.hstack([centers - np.divide(cell_size, 2), np.tile(cell_size, (len(centers), 1))])
    return Sheet(*split_gray_and_chroma(planes), boxes, tile_count)


def split_gray_and_chroma(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Convert one or three full-size planes to gray levels and half-size chroma."""
    if len(planes) == 1:
        return planes[0].copy(), None
    return planes[0].copy(), np.array([Image.fromarray(plane).reduce(2) for plane in planes[1:]])


def _resize_planes(crop: ImagePlanes, size: tuple[int, int], use_color: bool) -> list[np.ndarray]:
    planes = [crop.pixels]
    if use_color:
        neutral = np.array(NEUTRAL_CHROMA, np.uint8).reshape(2, 1, 1)
        planes += list(neutral if crop.chroma is None else crop.chroma)
    images = (Image.fromarray(plane).resize(size, Image.Resampling.LANCZOS) for plane in planes)
    return list(map(np.asarray, images))
