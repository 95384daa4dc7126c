"""Photometric transforms: tone, illumination, color, printing, blur and noise."""

import io
import math

import numpy as np
from PIL import Image, ImageFilter

from facedetect.imaging.color import CHROMA_DARK_OFFSET, NEUTRAL_CHROMA

WHITE = 255 * 16  # as in the pyramid, warped pixels are 8-bit levels times 16
_TYPICAL_RGB_SUM = 380
_NORMALIZED_LEVELS = np.linspace(0, 1, WHITE + 1)


def convert_to_uint8(levels: np.ndarray) -> np.ndarray:
    """Round int16 levels times 16 to 8-bit levels."""
    return ((levels + 8) >> 4).astype(np.uint8)


def sample_tone_curve(
    gamma_std: float, rng: np.random.Generator, dtype: type = np.float32
) -> np.ndarray:
    """Return a lookup table from 0..WHITE to [0, 1], with a log-normal random exponent."""
    return _NORMALIZED_LEVELS.astype(dtype) ** math.exp(rng.normal(0, gamma_std))


def make_illumination(
    shape: tuple[int, ...], slopes: np.ndarray, center_log_gain: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return (..., height, width) gains that simulate light from one side.

    Args:
        shape: The height and the width.
        slopes: (..., 2) the log gains at the right edge and at the bottom, relative to the center.
        center_log_gain: (...) the log gain at the center.
    """
    y, x = (np.linspace(-1, 1, side) for side in shape)
    column_gains = np.exp(slopes[..., :1] * x)
    row_gains = np.exp(slopes[..., 1:] * y + np.expand_dims(center_log_gain, -1))
    return row_gains[..., :, None] * column_gains[..., None, :]


def reduce_contrast(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return int16 levels blended with a uniform gray, as in haze or a faded print."""
    contrast = rng.uniform(0.25, 0.6)
    offset = WHITE * (1 - contrast) * rng.uniform(0.3, 1)
    return (levels * np.float32(contrast) + np.float32(offset)).astype(np.int16)


def add_side_shadow(levels: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return int16 levels with a deep shadow whose edge runs down the middle of `box`."""
    angle = rng.choice([0, np.pi]) + rng.normal(0, 0.3)
    x = np.arange(levels.shape[1], dtype=np.float32) - float(box[0] + box[2] / 2)
    y = np.arange(levels.shape[0], dtype=np.float32) - float(box[1] + box[3] / 2)
    distances = (x * math.cos(angle) + y[:, None] * math.sin(angle)) / float(box[2])
    edge_offset, edge_width = rng.uniform(-0.15, 0.15), rng.uniform(0.02, 0.3)  # in box widths
    shadow = np.clip(0.5 + (distances + edge_offset) / edge_width, 0, 1)
    return (levels * (1 - rng.uniform(0.6, 0.92) * shadow)).astype(np.int16)


def render_halftone(
    levels: np.ndarray, object_height: float, rng: np.random.Generator
) -> np.ndarray:
    """Return int16 levels as printed with a screen of 12 to 32 dots along the object."""
    period = object_height / rng.uniform(12, 32)
    angle = rng.normal(np.pi / 4, 0.3)
    y, x = np.indices(levels.shape, np.float32) * np.float32(2 * np.pi / period)
    cos, sin = math.cos(angle), math.sin(angle)
    thresholds = 0.5 + (np.cos(x * cos + y * sin) + np.cos(y * cos - x * sin)) / 4
    return (np.clip(0.5 + 8 * (levels / WHITE - thresholds), 0, 1) * WHITE).astype(np.int16)


def render_sketch(levels: np.ndarray, object_height: float, rng: np.random.Generator) -> np.ndarray:
    """Return int16 levels of a line drawing: ink where a pixel is darker than its surroundings."""
    gray = convert_to_uint8(levels)
    blur = ImageFilter.GaussianBlur(object_height * rng.uniform(0.03, 0.07))
    surroundings = np.asarray(Image.fromarray(gray).filter(blur), np.float32)
    darkening = (surroundings - gray) / (surroundings + 20) - rng.uniform(0.02, 0.08)
    ink = np.clip(darkening * rng.uniform(2, 6), 0, 0.9)
    return (rng.uniform(0.6, 1) * WHITE * (1 - ink)).astype(np.int16)


def make_gaussian_filter(positions: np.ndarray, sigma: float) -> np.ndarray:
    """Return (..., side, side) matrices that blur a row and sample it at `positions`."""
    pixel_positions = np.arange(positions.shape[-1], dtype=positions.dtype)
    exponents = (positions[..., None] - pixel_positions) ** 2 / (2 * sigma**2)
    weights = np.exp(-np.minimum(exponents, 30))  # the cap avoids slow subnormal numbers
    return weights / weights.sum(axis=-1, keepdims=True)


def apply_separable_filter(
    images: np.ndarray, vertical: np.ndarray, horizontal: np.ndarray
) -> np.ndarray:
    """Filter (..., height, width) images with matrices such as `make_gaussian_filter` returns."""
    return vertical @ images @ horizontal.mT


def add_noise(
    pixels: np.ndarray, unit_noise: np.ndarray, std: np.ndarray | float, white: int
) -> np.ndarray:
    """Return floating-point `pixels` plus `unit_noise` times `std`, clipped to [0, white]."""
    return (pixels + unit_noise * std).clip(0, white)


def add_jpeg_artifacts(pixels: np.ndarray, quality: int) -> np.ndarray:
    """Return uint8 gray `pixels` after JPEG compression."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return np.array(Image.open(buffer))


def adjust_chroma(
    planes: list[np.ndarray], saturation: float, exposure: float, cast: np.ndarray
) -> np.ndarray:
    """Return (2, height, width) uint8 chroma from two planes of levels times 16.

    Args:
        planes: The two chroma planes.
        saturation: The factor on the distance from neutral; a negative one counts as 0.
        exposure: The factor that was applied to the gray levels. Dark pixels have less chroma.
        cast: (2,) levels to add to each plane.
    """
    full_sum, dimmed_sum = _TYPICAL_RGB_SUM, exposure * _TYPICAL_RGB_SUM
    saturation *= exposure * (full_sum + CHROMA_DARK_OFFSET) / (dimmed_sum + CHROMA_DARK_OFFSET)
    distances = 255 * _NORMALIZED_LEVELS.astype(np.float32) - np.array(NEUTRAL_CHROMA)[:, None]
    first, second = distances * max(saturation, 0) + cast[:, None]
    # The first plane is an absolute difference, so that RGB and BGR give the same value.
    tables = abs(first) + 0.5, second + NEUTRAL_CHROMA[1] + 0.5
    return np.stack(
        [
            table.clip(0, 255).astype(np.uint8).take(plane)
            for table, plane in zip(tables, planes, strict=True)
        ]
    )
