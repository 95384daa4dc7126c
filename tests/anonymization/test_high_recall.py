import numpy as np
import pytest

from facedetect import Detector, Face
from facedetect.anonymization.high_recall import (
    HighRecallDetector,
    make_high_recall_factory,
    partition_by_threshold,
)
from facedetect.detection.detector import SearchConfig
from facedetect.detection.pipeline import Pipeline
from facedetect.detection.thresholds import subtract_logit


def plan_scales(detector):
    search = SearchConfig.from_detector(detector)
    size_range = search.get_size_range(640, 480)
    return Pipeline(detector.model).plan_scales(640, 480, *size_range, search.use_half_steps)


def select_passing(detector, faces, image_side=1000):
    return partition_by_threshold(detector, faces, (image_side, image_side))[0]


def test_levels_include_those_of_plain_detection_and_the_half_steps():
    plain_scales, scales = plan_scales(Detector()), plan_scales(HighRecallDetector())
    assert set(np.round(plain_scales, 6)) < set(np.round(scales, 6))
    np.testing.assert_allclose(np.diff(np.log2(scales)), 0.25)


def test_large_box_needs_a_higher_score_unless_min_score_is_given():
    detector = HighRecallDetector()
    score = subtract_logit(detector.min_score, -0.1)
    faces = [Face(0, 0, side, side, score) for side in (30, 300)]
    assert select_passing(detector, faces) == faces[:1]
    assert select_passing(HighRecallDetector(min_score=score), faces) == faces


@pytest.mark.parametrize("side, logit_margin", [(30, 1), (900, 4)])
def test_rolled_box_needs_a_higher_score(side, logit_margin):
    detector = HighRecallDetector()
    score = subtract_logit(detector.min_score, -logit_margin)
    faces = [Face(0, 0, side, side, score, angle) for angle in (-30, 120)]
    assert select_passing(detector, faces) == faces[:1]


def test_no_upright_box_needs_a_higher_score_than_in_plain_detection():
    detector = HighRecallDetector()
    faces = [Face(0, 0, side, side, detector.model.min_score + 1e-6) for side in (20, 200, 2000)]
    assert select_passing(detector, faces, 2000) == faces


def test_required_search_has_only_the_users_options():
    video_detector = make_high_recall_factory(HighRecallDetector)(160, 120)
    search = video_detector.get_required_search()
    assert video_detector.min_size == 12 and search.get_size_range(160, 120)[0] == 24
    assert (search.any_angle, search.min_score) == (False, Detector().min_score)
    search = HighRecallDetector(min_size=50, min_score=0.9).get_required_search()
    assert (search.get_size_range(640, 480)[0], search.min_score) == (50, 0.9)
