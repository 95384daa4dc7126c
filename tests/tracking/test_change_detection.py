import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facedetect.detection.pipeline import Pipeline
from facedetect.tracking.change_detection import MIN_CHANGED_FRACTION, ChangeDetector
from tests.helpers.clips import make_scene

THUMBNAIL_SHAPE = 60, 80
THUMBNAIL_SCALE = 8


def make_coverage_matrix(tile, face_box, axis):
    """Return a (window, pixel) matrix that is 1 where a face box covers a pixel along `axis`."""
    origin, window_count = (tile["x"], tile["columns"]) if axis == 0 else (tile["y"], tile["rows"])
    starts = origin + (face_box[axis] + tile["stride"] * np.arange(window_count)) * tile["scale"]
    pixel_centers = THUMBNAIL_SCALE * (np.arange(THUMBNAIL_SHAPE[1 - axis]) + 0.5)
    offsets = pixel_centers - starts[:, None]
    return ((offsets > 0) & (offsets < face_box[2 + axis] * tile["scale"])).astype(float)


@given(st.lists(st.tuples(st.integers(0, 59), st.integers(0, 79), st.integers(1, 9)), max_size=3))
def test_changed_tiles_match_a_naive_reference(detector, squares):
    previous = np.full(THUMBNAIL_SHAPE, 100, np.uint8)
    current = previous + np.uint8(5)  # below the noise threshold
    for top, left, side in squares:
        current[top : top + side, left : left + side] = 130
    changed_mask = current > 110
    changed_mask[10:30, 20:35] = False
    known_boxes = THUMBNAIL_SCALE * np.array([[20.0, 10, 15, 20]])
    face_box = tuple(map(float, detector.model.scan.box))
    # Odd sizes keep the edges of boxes off the centers of pixels, where rounding would decide.
    for tile in Pipeline(detector.model).plan_tiles(639, 477, 24.37, 60):
        x_coverage, y_coverage = (make_coverage_matrix(tile, face_box, axis) for axis in (0, 1))
        counts = y_coverage @ changed_mask @ x_coverage.T
        areas = y_coverage @ np.ones(THUMBNAIL_SHAPE) @ x_coverage.T
        rows, columns = np.nonzero(counts > MIN_CHANGED_FRACTION * areas)
        change_detector = ChangeDetector(np.array([tile]), previous, THUMBNAIL_SCALE, face_box)
        tiles = change_detector.take_changed_tiles(current, known_boxes)
        cropped = tiles[["x", "y", "columns", "rows"]].tolist()
        assert len(cropped) == bool(len(rows))
        if cropped:
            step = tile["stride"] * tile["scale"]
            origin = tile["x"] + columns.min() * step, tile["y"] + rows.min() * step
            assert cropped[0] == pytest.approx((*origin, np.ptp(columns) + 1, np.ptp(rows) + 1))
        assert not len(change_detector.take_changed_tiles(current, known_boxes))


def test_slow_change_accumulates_until_it_exceeds_the_threshold(detector):
    tiles = Pipeline(detector.model).plan_tiles(640, 480, 24, 60)
    frames = [np.full(THUMBNAIL_SHAPE, level, np.uint8) for level in range(100, 128, 4)]
    change_detector = ChangeDetector(tiles, frames[0], THUMBNAIL_SCALE, detector.model.scan.box)
    tile_counts = [
        len(change_detector.take_changed_tiles(frame, np.empty((0, 4)))) for frame in frames[1:]
    ]
    assert tile_counts == [0, 0, len(tiles)] * 2


def test_face_that_is_dark_or_fades_in_is_a_change(track_faces):
    empty, face = make_scene(), make_scene((160, 120))
    assert track_faces([(0.2 * rgb).astype(np.uint8) for rgb in [empty] * 2 + [face] * 5])[-1]
    difference = face - empty.astype(float)
    fade = [(empty + difference * index / 200).astype(np.uint8) for index in range(201)]
    assert track_faces(fade)[-1]
