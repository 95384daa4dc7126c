"""Conversion of arrays of any common layout and dtype to 8-bit pixels."""

import numpy as np

from facedetect.errors import FacedetectError

_CHANNEL_COUNTS = (1, 2, 3, 4)  # gray, gray and alpha, RGB, RGBA
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_MAX_OVERSHOOT = 0.25  # of a resampling filter, as a fraction of the value range

# A hot pixel is more than _OUTLIER_RATIO times as bright as the brightest extended region.
_OUTLIER_RATIO = 8
_OUTLIER_SIZE = 3  # pixels; demosaicing spreads a hot pixel to its neighbors


def normalize_array(array: np.ndarray) -> np.ndarray:
    """Return an image array as uint8 of shape (height, width) or (height, width, 2 to 4).

    Raises:
        FacedetectError: If the array is not one image, or its values cannot be displayed.
    """
    samples = view_channels_last(array)
    if samples.dtype.kind == "f" and not np.isfinite(samples).all():
        raise make_array_error(array, "contains NaN or infinity")
    if samples.shape[2:] == (4,) and not (samples[0, 0, 3] or samples[..., 3].any()):
        raise make_array_error(
            array,
            "the fourth channel is 0 everywhere, which as alpha makes the image invisible; "
            "if it is padding, pass array[..., :3]",
        )
    return convert_to_uint8(samples)


def view_channels_last(array: np.ndarray) -> np.ndarray:
    """Return a view, never a copy, of shape (height, width) or (height, width, 2 to 4).

    Args:
        array: One image, with its channels first or last, and optionally a batch axis of length 1.

    Raises:
        FacedetectError: If the shape or dtype is not that of one image.
    """
    if array.dtype.kind not in "buif":
        raise make_array_error(array, "pixels must be integers or real numbers")
    if array.size == 0:
        raise make_array_error(array, "has no pixels")
    view = array[0] if array.ndim == 4 and len(array) == 1 else array
    if view.ndim == 2:
        return view
    if view.ndim != 3:
        raise make_array_error(array, "one image has 2 or 3 dimensions")
    is_channels_first = view.shape[0] in _CHANNEL_COUNTS
    is_channels_last = view.shape[2] in _CHANNEL_COUNTS
    if is_channels_first == is_channels_last:
        raise make_array_error(
            array,
            "cannot tell which axis holds the channels; "
            "exactly one of the first and the last must have length 1 to 4",
        )
    if is_channels_first:
        view = view.transpose(1, 2, 0)
    return view[..., 0] if view.shape[2] == 1 else view


def make_array_error(array: np.ndarray, cause: str) -> FacedetectError:
    """Return an error that identifies `array` by its dtype and shape."""
    return FacedetectError(f"{array.dtype} array of shape {array.shape}: {cause}")


def has_alpha(samples: np.ndarray) -> bool:
    """Return whether the last channel of a channels-last array is alpha."""
    return samples.shape[2:] in ((2,), (4,))


def get_color_samples(samples: np.ndarray) -> np.ndarray:
    """Return a view of a channels-last array without its alpha channel, if it has one."""
    return samples[..., :-1] if has_alpha(samples) else samples


def is_opaque(pixels: np.ndarray) -> bool:
    """Return whether channels-last uint8 pixels have no alpha, or alpha 255 everywhere."""
    if not has_alpha(pixels):
        return True
    if pixels.strides[2] == 1:
        # NumPy is ten times as fast on whole pixels, in which alpha is the most significant byte.
        channel_count = pixels.shape[2]
        return int(pixels.view(f"<u{channel_count}").min()) >> 8 * (channel_count - 1) == 255
    return pixels[..., -1].min() == 255


def convert_to_uint8(
    samples: np.ndarray, color_range: tuple[float, float] | None = None
) -> np.ndarray:
    """Scale channels-last samples to uint8. NaN and infinity count as 0.

    Args:
        samples: An array of any integer, Boolean or floating-point dtype.
        color_range: The values of black and white. By default, `estimate_sample_range` gives them.
    """
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype == bool:
        return np.where(samples, np.uint8(255), np.uint8(0))
    color = _scale_samples(get_color_samples(samples), color_range)
    if has_alpha(samples):  # scaled separately, since 12-bit color comes with 16-bit alpha
        return np.dstack([color, _scale_samples(samples[..., -1], None)])
    return color


def estimate_sample_range(samples: np.ndarray) -> tuple[float, float]:
    """Return the values of black and white that the samples suggest, ignoring hot pixels.

    Args:
        samples: An array of shape (height, width) or (height, width, channels), without alpha.
    """
    is_float = samples.dtype.kind == "f"
    low, high = _find_inlier_extremes(samples)
    if low < -_MAX_OVERSHOOT * high and low < high:  # signed data
        return low, high
    if high <= 1:
        return 0, 1
    # Highlights and overshoot may exceed 1, so the majority of the values decides for floats.
    if is_float and np.count_nonzero(samples > 1) < np.count_nonzero(samples > 0) / 2:
        return 0, 1
    tolerance = 1 + _MAX_OVERSHOOT if is_float else 1
    for bit_depth in _BIT_DEPTHS:
        if high <= (2**bit_depth - 1) * tolerance:
            return 0, 2**bit_depth - 1
    return 0, high


def compute_outlier_threshold(samples: np.ndarray) -> float:
    """Return the magnitude above which a sample is a hot pixel; infinity if that is undecidable."""
    grid = np.abs(samples[::_OUTLIER_SIZE, ::_OUTLIER_SIZE].astype(np.float32))
    # An erosion along the diagonal removes isolated pixels, and also defective rows and columns.
    eroded = np.minimum(np.minimum(grid[:-2, :-2], grid[1:-1, 1:-1]), grid[2:, 2:])
    return _OUTLIER_RATIO * float(eroded.max(initial=0)) or np.inf


def _find_inlier_extremes(samples: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum without hot pixels. NaN and infinity count as 0.

    Samples within [0, 1] are not searched for hot pixels, since their range is the same either way.
    """
    low, high = float(samples.min()), float(samples.max())
    if not np.isfinite([low, high]).all():
        return _find_inlier_extremes(np.nan_to_num(samples, posinf=0, neginf=0))
    if 0 <= low <= high <= 1:
        return low, high
    threshold = compute_outlier_threshold(samples)
    if max(-low, high) <= threshold:
        return low, high
    inliers = samples[np.abs(samples.astype(np.float32)) <= threshold]
    return float(inliers.min()), float(inliers.max())


def _scale_samples(samples: np.ndarray, sample_range: tuple[float, float] | None) -> np.ndarray:
    values = samples.astype(np.float32)
    is_float = samples.dtype.kind == "f"
    if is_float and not np.isfinite(values).all():
        np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    black, white = sample_range or estimate_sample_range(values if is_float else samples)
    if black:
        values -= black
    with np.errstate(over="ignore"):  # an outlier may become infinite, and is then clipped
        values *= 255 / (white - black)
    return values.round(out=values).clip(0, 255, out=values).astype(np.uint8)
