"""Hard-negative mining."""

from dataclasses import replace

import numpy as np
import pytest

from facedetect.model.types import Model
from facedetect.training.data.dataset import make_background_image
from facedetect.training.fitting.binning import add_stage_scores
from facedetect.training.mining.hard_negatives import mine_negatives
from tests.helpers.reference import make_random_cascade, make_texture


@pytest.fixture(scope="module")
def cascade_and_images():
    rng = np.random.default_rng(2)
    cascade = make_random_cascade(rng, (16, 16), [1, 1], thresholds=-0.5)
    return cascade, [
        make_background_image(make_texture(rng, 60, 80), None, False) for _ in range(6)
    ]


def run_mining(images, cascade, count=10**6, max_windows=1e9, seed=3):
    rng = np.random.default_rng(seed)
    return mine_negatives(images, Model((cascade,)), count, max_windows, 0.3, rng, 2)


def test_a_subsample_is_harder_but_has_the_same_total_weight(cascade_and_images):
    cascade, images = cascade_and_images
    population, subsample = run_mining(images, cascade), run_mining(images, cascade, count=800)
    assert len(subsample.scores) == 800 < len(population.scores) / 2
    assert subsample.weights.sum() == pytest.approx(population.weights.sum(), rel=0.15)
    assert subsample.scores.mean() > population.scores.mean()


def test_patches_are_the_scanned_windows_in_any_orientation(cascade_and_images):
    cascade, images = cascade_and_images
    samples = run_mining(images[:1], cascade)
    scores = add_stage_scores(samples.inputs, np.zeros_like(samples.scores), cascade, 1)
    assert np.isclose(scores, samples.scores).mean() > 0.8


def test_windows_near_an_object_are_not_negatives(cascade_and_images):
    cascade, images = cascade_and_images
    # Every window passes, so only the object can account for a difference.
    cascade = replace(cascade, stage_thresholds=cascade.stage_thresholds - 99)
    labeled_image = images[0]._replace(boxes=np.array([[30.0, 20, 14, 14]]))
    labeled_count, unlabeled_count = (
        len(run_mining([image], cascade, max_windows=1, seed=4).scores)
        for image in (labeled_image, images[0])
    )
    assert 0.9 * unlabeled_count < labeled_count < unlabeled_count - 20
