"""The scan of a channel-feature cascade, against a reference implementation."""

from dataclasses import replace

import numpy as np
import pytest

from facedetect.detection.scan.sliding_window import SlidingWindow
from facedetect.imaging.pyramid import TILE_DTYPE, make_octaves
from tests.helpers import reference


def scan_naively(image, cascade, tile):
    """Return each window's final score or -inf, and the number of stages that it passed."""
    shape = tile["rows"], tile["columns"]
    size = cascade.window + 2 * np.array(shape[::-1])
    pixels = reference.extract_padded_patch(image, int(tile["x"]), int(tile["y"]), size)
    cells = reference.compute_channels(pixels)
    column_count, row_count = np.array(cascade.window) // 2
    windows = (cells[:, y : y + row_count, x : x + column_count] for y, x in np.ndindex(shape))
    window_scores = [reference.compute_stage_scores(window, cascade) for window in windows]
    score_maps = np.transpose(window_scores).reshape(-1, *shape)

    is_active = np.ones(shape, bool)
    passed_counts = np.zeros(shape, int)
    for score_map, threshold, margin in zip(
        score_maps, cascade.stage_thresholds, cascade.stage_margins, strict=True
    ):
        is_active &= score_map >= threshold
        passed_counts += is_active
        scores = np.where(is_active, score_map, -np.inf)
        padded = np.pad(scores, 1, constant_values=-np.inf)
        max_scores = np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).max(axis=(2, 3))
        with np.errstate(invalid="ignore"):
            is_active &= ~(max_scores > scores + margin)
    return np.where(is_active, scores, -np.inf), passed_counts


@pytest.mark.also_without_jit
@pytest.mark.parametrize(
    "window, margins",
    [((16, 20), np.inf), ((12, 14), [np.inf, 1.5, np.inf, 0, 2]), ((52, 46), [2, 2, 2, 2, np.inf])],
)
def test_scan_matches_reference(window, margins):
    rng = np.random.default_rng(window)
    image = reference.make_texture(rng, 40, 90)
    cascade = reference.make_random_cascade(rng, window, [1, 1, 2, 3, 1], margins=margins)
    tiles = np.array([(-5, -3, 1, 1, 2, 37, 7, 0, 0)], TILE_DTYPE)
    scores, passed_counts = scan_naively(image, cascade, tiles[0])
    rows, columns = np.nonzero(scores > -np.inf)
    assert 0 < len(rows) < scores.size

    scanner = SlidingWindow(cascade)
    octaves = make_octaves(image)
    detections = scanner.find_detections(octaves, tiles)
    expected_corners = np.column_stack([2 * columns - 3, 2 * rows - 1])
    assert detections["box"][:, :2].tolist() == expected_corners.tolist()
    assert detections["score"].tolist() == scores[rows, columns].tolist()
    assert scanner.count_stages_passed(octaves, tiles[0]).tolist() == passed_counts.tolist()


@pytest.mark.parametrize("margins", [np.inf, [np.inf, 1.5, np.inf, 0, 2]])
def test_stacked_tiles_match_separate_tiles(margins):
    rng = np.random.default_rng(3)
    octaves = make_octaves(reference.make_texture(rng, 150, 200))
    cascade = reference.make_random_cascade(rng, (12, 14), [1, 1, 2, 3, 1], margins=margins)
    scanner = SlidingWindow(cascade, small_level_score_bias=1.0)
    tiles = scanner.plan_tiles((0, 0, 200, 150), list(1.06 ** np.arange(60)))  # several stacks
    parts = [scanner.find_detections(octaves, tile) for tile in tiles.reshape(-1, 1)]
    assert sum(len(part) > 0 for part in parts) > 40
    assert scanner.find_detections(octaves, tiles).tobytes() == np.concatenate(parts).tobytes()


@pytest.mark.parametrize("width, height", [(1000, 300), (131, 777)])
def test_tiles_cover_each_window_once(width, height):
    cascade = reference.make_random_cascade(np.random.default_rng(0), (16, 16), [1], thresholds=-99)
    scanner = SlidingWindow(cascade)
    tiles = scanner.plan_tiles((0, 0, width, height), [1.0])
    boxes = scanner.find_detections(make_octaves(np.zeros((height, width), np.uint8)), tiles)["box"]
    xs, ys = np.unique(boxes[:, 0]), np.unique(boxes[:, 1])
    assert len(tiles) > 1
    assert len(boxes) == len(xs) * len(ys) == len(np.unique(boxes, axis=0))
    assert set(np.diff(xs)) == set(np.diff(ys)) == {2}
    assert xs[0] < 0 < width < xs[-1] + 12
    assert ys[0] < 0 < height < ys[-1] + 12


@pytest.mark.parametrize("vote", [0.3, -4.8828, 1e9])
def test_sum_of_equal_votes_does_not_overflow_16_bits(vote):
    cascade = reference.make_random_cascade(np.random.default_rng(0), (12, 12), [1, 2] * 32)
    cascade = replace(
        cascade,
        votes=np.full_like(cascade.votes, vote),
        stage_sizes=np.array([192]),
        stage_thresholds=np.array([-1e4], np.float32),
        stage_margins=np.array([np.inf], np.float32),
    )
    tiles = np.array([(0, 0, 1, 1, 2, 33, 1, 0, 0)], TILE_DTYPE)
    octaves = make_octaves(np.zeros((9, 9), np.uint8))
    scores = SlidingWindow(cascade).find_detections(octaves, tiles)["score"]
    assert scores == pytest.approx([192 * vote] * 33, rel=0.01)


@pytest.mark.parametrize("level_size, bias_fraction", [(400, 0), (2**6.75, 0.5), (30, 1)])
def test_score_bias_lowers_small_levels_thresholds_but_not_scores(level_size, bias_fraction):
    rng = np.random.default_rng(0)
    cascade = reference.make_random_cascade(rng, (16, 16), [1, 1, 2], thresholds=-1 / 512)
    lowered_thresholds = cascade.stage_thresholds - np.float32(2 * bias_fraction)
    lowered = replace(cascade, stage_thresholds=lowered_thresholds)
    octaves = make_octaves(reference.make_texture(rng, 400, 400))
    tiles = SlidingWindow(cascade).plan_tiles((0, 0, 400, 400), [400 / level_size])

    biased = SlidingWindow(cascade, small_level_score_bias=2).find_detections(octaves, tiles)
    unbiased = SlidingWindow(cascade).find_detections(octaves, tiles)
    expected = SlidingWindow(lowered).find_detections(octaves, tiles)
    assert np.array_equal(biased["box"], expected["box"])
    np.testing.assert_allclose(biased["score"], expected["score"], atol=1e-5)
    assert (len(biased) > len(unbiased)) == (bias_fraction > 0)
