"""Detecting scene cuts, and the replacement of a tracked face by another.

Both compare thumbnails by the correlation of their high-pass filtered pixels. That ignores
exposure, and a search over small shifts makes it ignore moderate motion too.
"""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from facedetect.imaging.pyramid import Octaves
from facedetect.jit.decorators import inlined, kernel
from facedetect.tracking.boxes import CenterBox

# A thumbnail is a float32 array of shape (3, rows, columns), with these planes.
_GRAY, _DETAIL, _WORKSPACE = range(3)
_FRAME_THUMBNAIL_SHAPE = 3, 24, 32
_FACE_THUMBNAIL_SHAPE = 3, 16, 16
_HIGH_PASS_RADIUS = 2  # thumbnail pixels
_NOISE_VARIANCE = 0.25  # squared gray levels; makes two blank thumbnails correlate fully

_MIN_FRAME_CORRELATION = 0.62  # unrelated images correlate less, even if both are portraits
_MAX_FRAME_SHIFT = 3  # thumbnail pixels: a pan by a tenth of the frame

# A face has been replaced if its correlation falls this far below the track's running mean.
# Different people seldom reach the lower limit of that threshold, and almost never the upper.
_MAX_CORRELATION_DROP = 0.22
_MIN_FACE_THRESHOLD = 0.52
_MAX_FACE_THRESHOLD = 0.68
_INITIAL_MEAN_CORRELATION = 0.85
_MEAN_CORRELATION_RATE = 0.25  # weight of the newest frame in the running mean
_MAX_FACE_SHIFT = 2  # thumbnail pixels
_FACE_REGION_FRACTION = 0.85  # of the box's height; it leaves out most of the background
_MAX_BOX_ERROR = 0.4  # face heights; a box that moves further may be on another face

# A cut must also change this fraction of the pixels. Otherwise an object that moves fast in front
# of a plain background would count as one.
_MIN_CHANGED_FRACTION = 0.35
_MIN_ABSOLUTE_CHANGE = 2  # gray levels
_MIN_RELATIVE_CHANGE = 0.125  # of the pixel's brightness, added to the absolute change

# In a fade or a dissolve, two frames this far apart are unrelated, and every frame between them is
# a weighted mean of the two. Motion also makes frames unrelated, but not weighted means.
_TRANSITION_LENGTHS = 4, 8, 16, 32, 64
_MAX_TRANSITION_CORRELATION = 0.35
_MIN_BLEND_R_SQUARED = 0.75
_MAX_BLEND_WEIGHT_SUM = 1.04  # a zoom can be fitted too, but only with weights that sum to more


class CutDetector:
    """Finds the cuts, fades and dissolves in a sequence of frames."""

    def __init__(self) -> None:
        self._history = np.zeros((_TRANSITION_LENGTHS[-1] + 1, *_FRAME_THUMBNAIL_SHAPE), np.float32)
        self._frame_index = 0  # within the current shot

    def add_frame(self, octaves: Octaves) -> int:
        """Add the next frame, and return the length in frames of the transition that it ends.

        The length is 0 if the shot continues, 1 at a cut, and more for a fade or a dissolve.
        """
        width, height = octaves.size
        thumbnail = self._history[self._frame_index % len(self._history)]
        _fill_thumbnail(*octaves, (width / 2, height / 2, float(width), float(height)), thumbnail)
        transition_length = _find_transition(self._history, self._frame_index)
        if transition_length:
            self._history[0] = thumbnail
            self._frame_index = 0
        self._frame_index += 1
        return transition_length


class FaceAppearance:
    """The recent appearance of one track, which reveals a cut between two similar shots.

    Boxes are in the pixels of `octaves`.
    """

    def __init__(self, octaves: Octaves, box: CenterBox) -> None:
        self._last_detected = self._last_similar = _make_face_thumbnail(octaves, box)
        self._last_box = box
        self._mean_correlation = _INITIAL_MEAN_CORRELATION

    def add_prediction(self, octaves: Octaves, box: CenterBox) -> None:
        """Follow a gradual change, such as a head that turns away, while the face is missed."""
        thumbnail = _make_face_thumbnail(octaves, box)
        if self._are_same_face(self._last_similar, thumbnail):
            self._last_similar = thumbnail

    def add_detection(self, octaves: Octaves, box: CenterBox) -> bool:
        """Record a detection, and return whether it resembles the track's earlier frames."""
        thumbnail = _make_face_thumbnail(octaves, box)
        correlation = _correlate_unshifted(self._last_similar, thumbnail)
        is_similar = correlation >= _MAX_FACE_THRESHOLD or any(
            self._are_same_face(reference, candidate)
            for candidate in chain([thumbnail], self._iterate_alternatives(octaves, box))
            for reference in (self._last_similar, self._last_detected)
        )
        self._last_detected = self._last_similar = thumbnail
        self._last_box = box
        self._mean_correlation += _MEAN_CORRELATION_RATE * (correlation - self._mean_correlation)
        return is_similar

    def _are_same_face(self, first: np.ndarray, second: np.ndarray) -> bool:
        threshold = self._mean_correlation - _MAX_CORRELATION_DROP
        threshold = min(max(threshold, _MIN_FACE_THRESHOLD), _MAX_FACE_THRESHOLD)
        return _are_similar(first, second, _MAX_FACE_SHIFT, threshold)

    def _iterate_alternatives(self, octaves: Octaves, box: CenterBox) -> Iterator[np.ndarray]:
        """Yield thumbnails that undo a jump in size or position, a common error of detection."""
        yield _make_face_thumbnail(octaves, (*box[:2], *self._last_box[2:]))
        if math.dist(box[:2], self._last_box[:2]) < _MAX_BOX_ERROR * self._last_box[3]:
            yield _make_face_thumbnail(octaves, self._last_box)


def _make_face_thumbnail(octaves: Octaves, box: CenterBox) -> np.ndarray:
    x, y, _, height = box
    side = _FACE_REGION_FRACTION * height
    thumbnail = np.empty(_FACE_THUMBNAIL_SHAPE, np.float32)
    _fill_thumbnail(*octaves, (float(x), float(y), side, side), thumbnail)
    _compress_detail(thumbnail)
    return thumbnail


@kernel
def _compress_detail(thumbnail: np.ndarray) -> None:
    """Take signed square roots, so that a strong edge in the background does not dominate."""
    _, rows, columns = thumbnail.shape
    for row in range(rows):
        for column in range(columns):
            value = thumbnail[_DETAIL, row, column]
            # The factor 2 keeps values near 4 gray levels unchanged, relative to the noise.
            thumbnail[_DETAIL, row, column] = math.copysign(2 * math.sqrt(abs(value)), value)


@inlined
def _split_coordinate(position: float, size: int) -> tuple[int, int, float]:
    """Return the pixels on either side of `position`, and the weight of the second."""
    clamped = min(max(position - 0.5, 0.0), size - 1.0)
    first = int(clamped)
    return first, min(first + 1, size - 1), clamped - first


@kernel
def _fill_thumbnail(
    pixels: np.ndarray, octave_table: np.ndarray, box: CenterBox, thumbnail: np.ndarray
) -> None:
    """Resample `box` bilinearly from the nearest finer octave, and high-pass filter it."""
    _, rows, columns = thumbnail.shape
    step_x, step_y = box[2] / columns, box[3] / rows
    octave = min(int(math.log2(max(min(step_x, step_y), 1.0))), len(octave_table) - 1)
    width, height, start = octave_table[octave, 0], octave_table[octave, 1], octave_table[octave, 2]
    scale = 1 / (1 << octave)
    for row in range(rows):
        y = box[1] + (row + 0.5 - rows / 2) * step_y
        top, bottom, weight_y = _split_coordinate(y * scale, height)
        top_offset, bottom_offset = start + top * width, start + bottom * width
        for column in range(columns):
            x = box[0] + (column + 0.5 - columns / 2) * step_x
            left, right, weight_x = _split_coordinate(x * scale, width)
            upper = (1 - weight_x) * pixels[top_offset + left]
            upper += weight_x * pixels[top_offset + right]
            lower = (1 - weight_x) * pixels[bottom_offset + left]
            lower += weight_x * pixels[bottom_offset + right]
            thumbnail[_GRAY, row, column] = upper + weight_y * (lower - upper)

    # Subtract the local mean, computed along rows and then along columns.
    radius = _HIGH_PASS_RADIUS
    for row in range(rows):
        for column in range(columns):
            total = 0.0
            for offset in range(-radius, radius + 1):
                total += thumbnail[_GRAY, row, min(max(column + offset, 0), columns - 1)]
            thumbnail[_WORKSPACE, row, column] = total
    for row in range(rows):
        for column in range(columns):
            total = 0.0
            for offset in range(-radius, radius + 1):
                total += thumbnail[_WORKSPACE, min(max(row + offset, 0), rows - 1), column]
            local_mean = total / (2 * radius + 1) ** 2
            thumbnail[_DETAIL, row, column] = thumbnail[_GRAY, row, column] - local_mean


@inlined
def _compute_correlation(
    first: np.ndarray, second: np.ndarray, shift_x: int, shift_y: int
) -> float:
    """Return the correlation of two thumbnails' detail, where they overlap after a shift."""
    _, rows, columns = first.shape
    noise = _NOISE_VARIANCE * rows * columns
    product, first_energy, second_energy = noise, noise, noise
    for row in range(max(-shift_y, 0), rows - max(shift_y, 0)):
        for column in range(max(-shift_x, 0), columns - max(shift_x, 0)):
            first_value = first[_DETAIL, row, column]
            second_value = second[_DETAIL, row + shift_y, column + shift_x]
            product += first_value * second_value
            first_energy += first_value * first_value
            second_energy += second_value * second_value
    return product / math.sqrt(first_energy * second_energy)


@kernel
def _correlate_unshifted(first: np.ndarray, second: np.ndarray) -> float:
    return _compute_correlation(first, second, 0, 0)


@kernel
def _are_similar(
    first: np.ndarray, second: np.ndarray, max_shift: int, min_correlation: float
) -> bool:
    """Return whether two thumbnails correlate at some shift. The likeliest is tried first."""
    if _compute_correlation(first, second, 0, 0) >= min_correlation:
        return True
    for shift_y in range(-max_shift, max_shift + 1):
        for shift_x in range(-max_shift, max_shift + 1):
            if _compute_correlation(first, second, shift_x, shift_y) >= min_correlation:
                return True
    return False


@inlined
def _are_different_shots(first: np.ndarray, second: np.ndarray) -> bool:
    _, rows, columns = first.shape
    changed_count = 0
    for row in range(rows):
        for column in range(columns):
            old, new = first[_GRAY, row, column], second[_GRAY, row, column]
            if abs(new - old) > _MIN_ABSOLUTE_CHANGE + _MIN_RELATIVE_CHANGE * min(old, new):
                changed_count += 1
    if changed_count < _MIN_CHANGED_FRACTION * rows * columns:
        return False
    return not _are_similar(first, second, _MAX_FRAME_SHIFT, _MIN_FRAME_CORRELATION)


@inlined
def _compute_covariance(first: np.ndarray, second: np.ndarray) -> float:
    _, rows, columns = first.shape
    total = 0.0
    for row in range(rows):
        for column in range(columns):
            total += first[_DETAIL, row, column] * second[_DETAIL, row, column]
    return total / (rows * columns) + _NOISE_VARIANCE


@inlined
def _is_blend(history: np.ndarray, frame_index: int, length: int) -> bool:
    """Return whether the last `length` frames fade between two uncorrelated thumbnails."""
    first = history[(frame_index - length) % len(history)]
    last = history[frame_index % len(history)]
    if abs(_compute_correlation(first, last, 0, 0)) > _MAX_TRANSITION_CORRELATION:
        return False
    first_variance = _compute_covariance(first, first)
    last_variance = _compute_covariance(last, last)
    covariance = _compute_covariance(first, last)
    determinant = first_variance * last_variance - covariance**2
    for step in range(length - 1):
        # Regress each frame on both ends, from the middle, where motion is the most evident.
        age = 1 + (length // 2 + step) % (length - 1)
        middle = history[(frame_index - age) % len(history)]
        with_first = _compute_covariance(first, middle)
        with_last = _compute_covariance(last, middle)
        first_weight = (with_first * last_variance - with_last * covariance) / determinant
        last_weight = (with_last * first_variance - with_first * covariance) / determinant
        explained_variance = first_weight * with_first + last_weight * with_last
        r_squared = explained_variance / _compute_covariance(middle, middle)
        if r_squared < _MIN_BLEND_R_SQUARED or first_weight + last_weight > _MAX_BLEND_WEIGHT_SUM:
            return False
    return True


@kernel
def _find_transition(history: np.ndarray, frame_index: int) -> int:
    """Return the length of the transition that ends at `frame_index` of a ring buffer, or 0."""
    current = history[frame_index % len(history)]
    if frame_index and _are_different_shots(history[(frame_index - 1) % len(history)], current):
        return 1
    for length in _TRANSITION_LENGTHS:
        age = min(length, frame_index)  # a short shot is compared with its first frame
        earlier = history[(frame_index - age) % len(history)]
        if (
            age > 1
            and _is_blend(history, frame_index, age)
            and _are_different_shots(earlier, current)
        ):
            return age
    return 0
