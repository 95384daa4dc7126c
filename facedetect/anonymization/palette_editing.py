"""In-place editing of palette images (modes P and PA), whose pixels are indices and not colors."""

import numpy as np
from PIL import Image

_PALETTE_SIZE = 256
_OPAQUE_BLACK = np.array([0, 0, 0, 255])
_BLACK_TOLERANCE = 16  # per channel: an entry this close to black is not worth displacing a color
_COLORS_PER_BATCH = 4096  # bounds the memory of the distance matrix


def map_to_palette(region: Image.Image, image: Image.Image) -> Image.Image:
    """Return an RGBA region as the indices of the nearest colors in the palette of `image`."""
    pixels = np.array(region)
    if image.mode == "PA":  # alpha is a channel of its own
        pixels[..., 3] = 255
    packed_colors, inverse = np.unique(pixels.view(np.uint32)[..., 0], return_inverse=True)
    colors = packed_colors.view(np.uint8).reshape(-1, 4)
    indices = _find_nearest_entries(colors, _get_rgba_palette(image))[inverse]
    if image.mode == "PA":
        indices = np.dstack([indices, np.asarray(region.getchannel("A"))])
    return Image.frombytes(image.mode, region.size, indices.tobytes())


def add_black_to_palette(image: Image.Image) -> None:
    """Make opaque black available, in a free entry or else in place of the rarest color."""
    palette = _get_rgba_palette(image)
    distance_to_black = np.abs(palette - _OPAQUE_BLACK).max(axis=1).min()
    if distance_to_black == 0:
        return
    index = len(palette)
    if index == _PALETTE_SIZE:
        counts = np.where(palette[:, 3] == 255, image.histogram()[:_PALETTE_SIZE], np.inf)
        index = int(counts.argmin())
        if counts[index] == np.inf or (counts[index] and distance_to_black <= _BLACK_TOLERANCE):
            return
        other_indices = np.delete(np.arange(_PALETTE_SIZE), index)
        [nearest] = _find_nearest_entries(palette[[index]], palette[other_indices])
        pixels = np.array(image)
        pixel_indices = np.atleast_3d(pixels)[..., 0]
        pixel_indices[pixel_indices == index] = other_indices[nearest]
        image.paste(Image.frombytes(image.mode, image.size, pixels.tobytes()))
    palette_mode = image.palette.mode if image.palette else "RGB"
    values = image.getpalette(palette_mode) or []
    entry_size = len(palette_mode)
    values[index * entry_size : (index + 1) * entry_size] = _OPAQUE_BLACK[:entry_size].tolist()
    image.putpalette(values, palette_mode)


def _get_rgba_palette(image: Image.Image) -> np.ndarray:
    """Return the palette as (entry_count, 4) uint8, with the transparency from `info`."""
    entry_count = max(len(image.getpalette() or []) // 3, 1)
    swatch = image.crop((0, 0, entry_count, 1))  # inherits the palette and `info`
    indices = np.arange(entry_count, dtype=np.uint8)
    if image.mode == "PA":
        indices = np.column_stack([indices, np.full_like(indices, 255)])
    swatch.frombytes(indices.tobytes())
    return np.asarray(swatch.convert("RGBA"))[0]


def _find_nearest_entries(colors: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """Return the uint8 index of the nearest palette entry for each of (n, 4) colors."""
    entries = palette.astype(np.float32)
    squared_norms = np.square(entries).sum(axis=1)
    indices = np.empty(len(colors), np.uint8)
    for start in range(0, len(colors), _COLORS_PER_BATCH):
        batch = slice(start, start + _COLORS_PER_BATCH)
        # The squared distance, less a term that is the same for every entry.
        indices[batch] = (squared_norms - 2 * (colors[batch] @ entries.T)).argmin(axis=1)
    return indices
