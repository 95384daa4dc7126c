"""The parts of GIF encoding that Pillow does not do exactly: palettes, delays and transparency."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
lazy from PIL.GifImagePlugin import getdata, getheader

_PALETTE_SIZE = 256
_DELAY_UNIT_MS = 10
_MIN_DELAY_MS = 20  # browsers play a shorter delay as 100 ms
_RESTORE_TO_BACKGROUND = 2  # disposal method


def pack_pixels(image: Image.Image) -> np.ndarray:
    """Return one uint32 per pixel: its opaque RGBA bytes if alpha is at least 128, otherwise 0."""
    pixels = np.asarray(image.convert("RGBA")).view("<u4")[..., 0]
    return np.where(pixels >> 31, pixels | 0xFF000000, 0).astype("<u4")


def quantize_image(image: Image.Image, preserved_colors: np.ndarray | None) -> Image.Image:
    """Return a palette image with the transparent color, `preserved_colors`, then the commonest.

    Pillow's quantizers would shift every color.

    Args:
        image: Of mode L, RGB or RGBA.
        preserved_colors: Values from `pack_pixels` that take precedence over other colors.
    """
    pixels = pack_pixels(image)
    rgb_image = image.convert("RGB")
    if preserved_colors is None and not image.getcolors(2 * _PALETTE_SIZE):
        # There are too many colors to drop only the rarest.
        pixels = np.where(pixels, pack_pixels(rgb_image.quantize(_PALETTE_SIZE - 1)), pixels)
    colors, counts = np.unique(pixels, return_counts=True)
    is_new = np.isin(colors, [] if preserved_colors is None else preserved_colors, invert=True)
    priority_order = np.lexsort((-counts, is_new, colors != 0))
    colors = np.sort(colors[priority_order[:_PALETTE_SIZE]])
    palette = colors.view(np.uint8).reshape(-1, 4)[:, :3]
    has_transparency = colors[0] == 0
    first_opaque_index = 1 if has_transparency else 0
    indices = np.searchsorted(colors[:-1], pixels)
    is_dropped = colors[indices] != pixels
    if is_dropped.any():
        opaque_palette = Image.new("P", (1, 1))
        opaque_palette.putpalette(palette[first_opaque_index:].tobytes())
        nearest = rgb_image.quantize(palette=opaque_palette, dither=Image.Dither.NONE)
        indices[is_dropped] = np.asarray(nearest)[is_dropped] + first_opaque_index
    quantized = Image.fromarray(indices.astype(np.uint8))
    quantized.putpalette(palette.tobytes())
    quantized.info = {"transparency": 0} if has_transparency else {}
    return quantized


def compute_delays(durations_ms: Sequence[float]) -> dict[int, int]:
    """Return the delay in milliseconds of each frame to write, by the frame's index.

    End times are rounded, not durations, so that the errors do not accumulate. Above 50 frames per
    second some frames are left out, since browsers would slow them down.
    """
    delays = {}
    end_time = 0.0
    written_time = 0
    for index, duration in enumerate(durations_ms):
        end_time += duration
        delay = round(end_time / _DELAY_UNIT_MS) * _DELAY_UNIT_MS - written_time
        # Browsers also slow down an input frame of 10 ms or less, so that one is not adjusted.
        if delay < _MIN_DELAY_MS and duration > _DELAY_UNIT_MS:
            if index < len(durations_ms) - 1:
                continue
            delay = _MIN_DELAY_MS
        delays[index] = delay
        written_time += delay
    return delays


def encode_transparent_gif(
    frames: Sequence[Image.Image], delays_ms: Sequence[float], loop: int | None
) -> bytes:
    """Encode palette frames whole, each on a cleared canvas.

    Pillow's `save` would crop black edges off them.
    """
    parts, _ = getheader(frames[0].copy(), info={"loop": loop, "transparency": 0})
    for frame, delay in zip(frames, delays_ms, strict=True):
        options = {"disposal": _RESTORE_TO_BACKGROUND, "include_color_table": True}
        parts += getdata(frame, duration=delay, **(options | frame.info))  # type: ignore[arg-type]
    return b"".join(parts) + b";"
