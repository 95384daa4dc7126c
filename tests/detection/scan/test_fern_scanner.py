"""The fern scan and its planes, against plain references."""

from dataclasses import replace

import numpy as np
import pytest

from facedetect.detection.pipeline import Pipeline
from facedetect.detection.scan.fern_scanner import FernScanner
from facedetect.features.byte_planes import PLANE_BOX_SIDES
from facedetect.imaging.color import NEUTRAL_CHROMA
from facedetect.imaging.pyramid import TILE_DTYPE, make_octaves
from facedetect.model.types import FernScan, Model
from facedetect.training.fitting.fern_boosting import score_windows
from tests.helpers import fern_reference
from tests.helpers.reference import make_texture

GRAY = make_texture(np.random.default_rng(0), 44, 90).astype(np.uint8)
GRAY[4:12, 4:12], GRAY[6:10, 6:10] = 0, 255  # the extreme gradients
CHROMA = np.random.default_rng(1).integers(256, size=(2, 22, 45)).astype(np.uint8)
OCTAVES = make_octaves(GRAY, CHROMA)


def make_tile(left, top, column_count, row_count):
    return np.array([(left, top, 1, 1, 2, column_count, row_count, 0, 0)], TILE_DTYPE)


def compute_reference_scores(scan, left, top, column_count, row_count):
    planes = fern_reference.compute_byte_planes(
        GRAY, CHROMA, left, top, column_count + scan.window[0] // 2, row_count + scan.window[1] // 2
    )
    return np.array(
        [
            [fern_reference.score_window(scan, planes[:, y:, x:]) for x in range(column_count)]
            for y in range(row_count)
        ]
    )


@pytest.mark.also_without_jit
@pytest.mark.parametrize("left, top", [(0, 0), (-6, -4), (30, 30), (-20, 2), (94, 46)])
@pytest.mark.parametrize("has_color", [True, False])
def test_planes_match_reference(left, top, has_color):
    scanner = FernScanner(FernScan((72, 24), (0, 0, 72, 24)))
    octaves = OCTAVES if has_color else make_octaves(GRAY)
    chroma = (
        CHROMA
        if has_color
        else np.broadcast_to(np.c_[list(NEUTRAL_CHROMA)][..., None], CHROMA.shape)
    )
    (planes,) = scanner.extract_windows(octaves, np.array([[left, top, 72, 24]]))
    expected = fern_reference.compute_byte_planes(GRAY, chroma, left, top, 36, 12)
    for plane, expected_plane, side in zip(planes, expected, PLANE_BOX_SIDES, strict=True):
        valid = np.s_[: 12 - max(side - 1, 0), : 36 - max(side - 1, 0)]
        np.testing.assert_array_equal(plane[valid], expected_plane[valid])


@pytest.mark.parametrize("fern_count", [1, 6, 8])
def test_scores_match_reference(fern_count):
    scan = fern_reference.make_random_fern_scan(np.random.default_rng(fern_count), fern_count)
    scores = FernScanner(scan).compute_scores(OCTAVES, make_tile(-4, -6, 41, 9)[0])
    np.testing.assert_array_equal(scores, compute_reference_scores(scan, -4, -6, 41, 9))


@pytest.mark.parametrize("vote", [FernScan.MAX_VOTE, -FernScan.MAX_VOTE])
def test_the_largest_votes_do_not_overflow(vote):
    scan = fern_reference.make_random_fern_scan(np.random.default_rng(0), FernScan.MAX_FERNS)
    scan = replace(scan, votes=np.full_like(scan.votes, vote), vote_scale=1, score_offset=0)
    scores = FernScanner(scan).compute_scores(OCTAVES, make_tile(0, 0, 5, 5)[0])
    assert (scores == vote * FernScan.MAX_FERNS * 9).all()


def test_detections_are_the_local_maxima_that_reach_the_threshold():
    scan = fern_reference.make_random_fern_scan(np.random.default_rng(2), 5)
    scores = compute_reference_scores(scan, -4, -6, 41, 14)
    threshold = np.median(scores) + scores.std()
    bordered = np.pad(scores, 1, constant_values=-np.inf)
    expected, maximum_count = [], 0
    for y, x in np.ndindex(scores.shape):
        if bordered[y : y + 3, x : x + 3].argmax() == 4:  # the first of equal scores
            maximum_count += 1
            if scores[y, x] >= threshold:
                expected.append([2 * x - 4 + 3, 2 * y - 6 + 4, 10, 12, scores[y, x]])
    scanner = FernScanner(replace(scan, stage_thresholds=np.array([threshold], np.float32)))
    detections = scanner.find_detections(OCTAVES, make_tile(-4, -6, 41, 14))
    assert 5 < len(expected) < maximum_count
    assert np.column_stack([detections["box"], detections["score"]]).tolist() == expected


def test_small_levels_get_a_lower_threshold_and_the_same_scores():
    scan = fern_reference.make_random_fern_scan(np.random.default_rng(2), 5, threshold=40)
    tiles = FernScanner(scan).plan_tiles((0, 0, 90, 44), [2.5])
    lowered = replace(scan, stage_thresholds=scan.stage_thresholds - 64)
    detections = FernScanner(scan, 64).find_detections(OCTAVES, tiles)
    assert len(detections) > len(FernScanner(scan).find_detections(OCTAVES, tiles))
    np.testing.assert_array_equal(detections, FernScanner(lowered).find_detections(OCTAVES, tiles))


def test_a_scan_without_ferns_passes_every_window_of_a_large_image():
    pipeline = Pipeline(Model((FernScan((16, 20), (3, 4, 10, 12)),)))
    tiles = pipeline.plan_tiles(900, 700, 12, 20)
    detections = pipeline.scan_tiles(make_octaves(np.zeros((700, 900), np.uint8)), tiles, 2)
    assert len(np.unique(detections["box"], axis=0)) == tiles["columns"] @ tiles["rows"] > 400_000


def test_training_and_detection_give_the_same_scores():
    scan = fern_reference.make_random_fern_scan(np.random.default_rng(3), 7, threshold=-99)
    scanner = FernScanner(scan)
    detections = scanner.find_detections(OCTAVES, scanner.plan_tiles((0, 0, 90, 44), [0.5, 1, 2]))
    windows = scanner.extract_windows(OCTAVES, detections["box"])
    assert len(windows) > 100
    np.testing.assert_array_equal(score_windows(scan, windows), detections["score"])
