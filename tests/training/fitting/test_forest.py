"""A forest's rejection thresholds."""

from dataclasses import replace

import numpy as np
import pytest

from facedetect.model.types import Forest
from facedetect.training.config import ForestPlan, WeightClipping
from facedetect.training.fitting.forest import set_thresholds

PLAN = ForestPlan(
    untrained_step=Forest((12, 12), (0, 0, 12, 12)),
    tree_count=20,
    sample_count=5000,
    pass_count=1,
    miss_rate=0.05,
    early_accept_fraction=0.3,
    learning_rate=1,
    weight_clipping=WeightClipping(),
)
FOREST = replace(PLAN.untrained_step, stage_sizes=np.ones(20, int))


def test_thresholds_reject_and_accept_the_planned_fractions():
    rng = np.random.default_rng(0)
    score_traces = rng.normal(size=(20, 5000)).cumsum(axis=0).astype(np.float32)
    weights = rng.random(5000)
    forest = set_thresholds(FOREST, score_traces, weights, PLAN)
    is_accepted_early = score_traces[-1] >= forest.early_accept_threshold
    assert np.average(is_accepted_early, weights=weights) == pytest.approx(0.3, abs=0.01)
    is_rejected = (forest.stage_thresholds > score_traces.T).any(axis=1)
    assert 0.05 < np.average(is_rejected, weights=weights) < 0.06


def test_early_accept_bonus_is_the_sum_of_the_votes_of_all_trees():
    prior_scores = np.random.default_rng(0).normal(0, 5, 5000)
    score_traces = prior_scores + 0.25 * np.arange(1, 21)[:, None]
    forest = set_thresholds(FOREST, score_traces, np.ones(5000), PLAN)
    assert forest.early_accept_bonus == 20 * 0.25
