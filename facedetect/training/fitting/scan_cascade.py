"""Fitting the scan as a soft cascade (Bourdev and Brandt, 2005): a few trees, then a threshold."""

import math
import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from facedetect.boosting.adaboost import BoostingRound
from facedetect.detection.scan.score_maps import REJECTED
from facedetect.model.history import StageRecord, TrainingHistory
from facedetect.model.types import Cascade, Model
from facedetect.training.augmentation.windows import sample_positives
from facedetect.training.config import SoftCascadePlan, TrainingConfig
from facedetect.training.data.dataset import TrainingSet, count_examples
from facedetect.training.data.samples import MIN_SAMPLE_COUNT, Samples, SampleSets
from facedetect.training.fitting.stages import (
    apply_stages,
    apply_stages_to_sets,
    fit_cascade_stage,
    make_stage_record,
)
from facedetect.training.fitting.update import TrainingUpdate
from facedetect.training.mining.hard_negatives import mine_negatives
from facedetect.training.mining.synthetic_data import extend_for_scan

MAX_STAGE_TREE_COUNT = 32
MAX_DEPTH = 3  # the scan evaluates every node of a tree on every window
HELD_OUT_SAMPLE_FRACTION = 0.15  # relative to the training samples
# New samples are drawn when the scan has grown by this factor, or this few negatives remain.
RESAMPLING_GROWTH_FACTOR = 1.7
RESAMPLING_NEGATIVE_FRACTION = 0.15
# After these numbers of trees, and after the last, windows are compared with adjacent ones.
SUPPRESSION_TREE_COUNTS = (48, 90, 160, 320, 640, 1280)


def fit_scan_cascade(
    model: Model,
    history: TrainingHistory,
    plan: SoftCascadePlan,
    dataset: TrainingSet,
    config: TrainingConfig,
    threads: int,
) -> Iterator[TrainingUpdate]:
    """Yield the model after each stage, until the plan is complete or the negatives run out."""
    dataset = extend_for_scan(dataset, model, plan.synthetic_data, config, threads)
    held_out_count = count_examples(dataset.get_split(held_out=True))
    scan, records = model.cascade_scan, list(history.stages)
    sets = None
    while not plan.is_complete(scan, records):
        stage_count, tree_count = len(scan.stage_sizes), len(scan.tree_sizes)
        sampled_at = _find_sampling_stage_count(scan, records)
        if sampled_at == stage_count or sets is None:  # a resumed run draws the same samples again
            sets = None  # release the old samples first
            sampling_model = model.replace_step(0, scan.slice_stages(0, sampled_at))
            sets = _draw_samples(sampling_model, plan, dataset, config, threads)
            if sampled_at < stage_count:
                later_stages = scan.slice_stages(sampled_at, stage_count)
                sets = apply_stages_to_sets(sets, later_stages, threads)
        if len(sets.negatives.active_scores) < MIN_SAMPLE_COUNT:
            return

        stage_size = min(
            max(2, tree_count // 6), MAX_STAGE_TREE_COUNT, plan.tree_count - tree_count
        )
        stage, rounds = _fit_trees(scan, sets, stage_size, plan, config, threads)
        if not rounds:
            return
        sets = apply_stages_to_sets(sets, stage, threads)

        false_positive_rate = records[-1].false_positive_rate if records else 1
        miss_rate = plan.compute_miss_rate(tree_count, false_positive_rate)
        threshold = _choose_threshold(sets, miss_rate, held_out_count)
        for samples in sets:
            samples.scores[samples.scores < threshold] = REJECTED
        end = tree_count + stage_size
        margin = np.inf
        if end == plan.tree_count or any(tree_count < n <= end for n in SUPPRESSION_TREE_COUNTS):
            margin = plan.suppression_margin * sets.positives.active_scores.std()
        scan = scan.append_stages(
            replace(stage, stage_thresholds=np.array([threshold]), stage_margins=np.array([margin]))
        )
        records.append(make_stage_record(sets, rounds))
        # The logarithmic term accounts for mining, which makes the first trees slow.
        log_progress = math.log1p(end / 4) / math.log1p(plan.tree_count / 4)
        progress = (end / plan.tree_count + log_progress) / 2
        yield TrainingUpdate(model.replace_step(0, scan), records[-1], progress)


def _fit_trees(
    scan: Cascade,
    sets: SampleSets[Samples],
    stage_size: int,
    plan: SoftCascadePlan,
    config: TrainingConfig,
    threads: int,
) -> tuple[Cascade, list[BoostingRound]]:
    tree_count = len(scan.tree_sizes)
    # Trees get deeper as fewer windows reach them.
    depth = 1 + int(math.log2(max(2 * tree_count / plan.stump_count, 1)))
    boosting = replace(
        config.boosting,
        depth=min(depth, config.boosting.depth, MAX_DEPTH),
        learning_rate=max(config.boosting.learning_rate, min(0.9, 4 / math.sqrt(tree_count + 1))),
    )
    search_iterations = 1
    if tree_count < plan.stump_count:  # these determine the speed, so search more thoroughly
        boosting = replace(boosting, max_features=sys.maxsize)
        search_iterations = 3
    rng = np.random.default_rng([config.seed, 1, tree_count])
    return fit_cascade_stage(scan, sets, stage_size, boosting, rng, threads, search_iterations)


def _choose_threshold(
    sets: SampleSets[Samples], miss_rate: float, held_out_count: int
) -> np.float32:
    """Return a threshold that rejects at most `miss_rate` of the positives in either split."""
    held_out_scores = sets.held_out_positives.active_scores
    quantile = min(
        np.quantile(sets.positives.active_scores, miss_rate),
        np.quantile(held_out_scores, miss_rate),
    )
    # A few held-out objects do not show how low a new one may score.
    return np.float32(quantile - held_out_scores.std() * 20 / (held_out_count + 10))


def _draw_samples(
    model: Model, plan: SoftCascadePlan, dataset: TrainingSet, config: TrainingConfig, threads: int
) -> SampleSets[Samples]:
    """Return new positives and mined negatives, scored by the model's scan."""
    seed = [config.seed, 0, model.tree_count]
    sets = []
    for held_out, fraction in (False, 1.0), (True, HELD_OUT_SAMPLE_FRACTION):
        images = dataset.get_split(held_out=held_out)
        count = round(plan.sample_count * fraction)
        rng = np.random.default_rng(seed)
        patches = sample_positives(images, model, count, config.augmentation, rng, threads)
        positives = Samples(patches, np.zeros(count, np.float32), np.full(count, 1 / count))
        max_windows = plan.max_mined_windows * fraction**1.2
        rng = np.random.default_rng([*seed, 1])
        negatives = mine_negatives(
            images, model, count, max_windows, plan.negative_iou_threshold, rng, threads
        )
        sets += [apply_stages(positives, model.cascade_scan, threads), negatives]
    return SampleSets(*sets)


def _find_sampling_stage_count(scan: Cascade, records: list[StageRecord]) -> int:
    """Return the number of stages that the scan had when new samples were last due."""
    stage_count = sampled_tree_count = 0
    for index, tree_count in enumerate(np.cumsum(scan.stage_sizes)):
        min_rate = RESAMPLING_NEGATIVE_FRACTION * records[stage_count].false_positive_rate
        max_tree_count = RESAMPLING_GROWTH_FACTOR * sampled_tree_count + 4 * scan.stage_sizes[0] + 4
        if records[index].false_positive_rate <= min_rate or tree_count >= max_tree_count:
            stage_count, sampled_tree_count = index + 1, tree_count
    return stage_count
