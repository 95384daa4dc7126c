"""Plain NumPy references for the byte planes and the fern scan."""

import numpy as np

from facedetect.features.byte_planes import BYTE_PLANE_COUNT
from facedetect.model.types import FernScan


def make_random_fern_scan(rng, fern_count, window=(16, 20), threshold=0.0):
    scan = FernScan(window, (3, 4, window[0] - 6, window[1] - 8))
    planes = rng.integers(BYTE_PLANE_COUNT, size=(fern_count, 4, 2))
    positions = rng.integers(scan.get_max_box_positions(planes) + 1)
    return FernScan(
        scan.window,
        scan.box,
        vote_scale=0.125,
        score_offset=-1.0,
        boxes=np.concatenate([planes[..., None], positions], axis=-1).astype(np.uint8),
        thresholds=rng.integers(-20, 20, (fern_count, 4)).astype(np.int8),
        votes=rng.integers(-31, 32, (fern_count, 16)).astype(np.int8),
        stage_thresholds=np.array([threshold], np.float32),
    )


def compute_byte_planes(gray, chroma, left, top, column_count, row_count):
    """Return the planes of cells from the even pixel (left, top), at a scale of 1.

    A box mean is valid only where its box lies within the cells.
    """
    padding = 128
    padded = np.pad(gray.astype(int), padding, "reflect")
    pixels = padded[padding + top - 1 :, padding + left - 1 :]
    levels = 16 * pixels[: 2 * row_count + 2, : 2 * column_count + 2]
    knots = (48, 256, 704, 1600, 3200, 4080)
    total = sum(w * np.minimum(levels, k) for w, k in zip((16, 8, 4, 2, 1, 1), knots, strict=True))
    log_gray = (total + 32) // 64

    dx = log_gray[1:-1, 2:] - log_gray[1:-1, :-2]
    dy = log_gray[2:, 1:-1] - log_gray[:-2, 1:-1]
    width, height = np.minimum(abs(dx), 63), np.minimum(abs(dy), 63)
    diagonal = np.minimum(width, height)
    is_rising = dx * dy < 0
    parts = [width - diagonal, height - diagonal, diagonal * ~is_rising, diagonal * is_rising]
    sums = [
        part.reshape(row_count, 2, column_count, 2).sum(axis=(1, 3))
        for part in [sum(parts), *parts]
    ]
    gradients = [2 * np.minimum(each, 12) + np.minimum(each, 40) + each // 4 for each in sums]
    cell_gray = average_boxes(log_gray[1:-1, 1:-1], 1)[::2, ::2] // 2

    chroma_planes = []
    for plane, border in zip(chroma, (127, 0), strict=True):
        bordered = np.pad(plane.astype(int) // 2, padding, constant_values=border)
        cells = bordered[padding + top // 2 :, padding + left // 2 :]
        chroma_planes.append(cells[:row_count, :column_count])
    channels = [cell_gray, *gradients, *chroma_planes]
    small_means = [average_boxes(channel, 1) for channel in channels]
    wide_means = [average_boxes(small_means[channel], 2) for channel in (0, 1, 6, 7)]
    return np.array([*channels, *small_means, *wide_means, 0 * cell_gray])


def average_boxes(plane, spacing):
    """Average each value with those `spacing` to its right and below, rounding each pair up."""
    across = (plane + np.roll(plane, -spacing, axis=1) + 1) // 2
    return (across + np.roll(across, -spacing, axis=0) + 1) // 2


def score_window(scan, planes):
    """Return the score of the window at the top left corner of (planes, rows, columns)."""
    total = 0
    for boxes, thresholds, votes in zip(
        scan.boxes.tolist(), scan.thresholds, scan.votes, strict=True
    ):
        for dy, dx in np.ndindex(3, 3):
            leaf = 0
            for (added, subtracted), threshold in zip(boxes, thresholds, strict=True):
                a, b = (int(planes[plane, y + dy, x + dx]) for plane, x, y in (added, subtracted))
                leaf = 2 * leaf + int(a - b > threshold)
            total += int(votes[leaf])
    return total * scan.vote_scale + scan.score_offset
