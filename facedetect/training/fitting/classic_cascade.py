"""Fitting the attentional cascade: table 2 of Viola and Jones (2004).

Each stage starts from a score of zero. It adds stumps by discrete AdaBoost, and lowers its
threshold after each to keep the hit rate, until it passes few enough of the false positives of the
earlier stages.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from facedetect.boosting.adaboost import BoostingRound, run_boosting
from facedetect.errors import FacedetectError
from facedetect.features.haar import MIN_STANDARD_DEVIATION, sample_haar_features
from facedetect.model.history import StageRecord, TrainingHistory
from facedetect.model.types import Cascade, Model
from facedetect.training.augmentation.photometric import convert_to_uint8
from facedetect.training.augmentation.windows import sample_positives
from facedetect.training.config import ClassicCascadePlan, TrainingConfig
from facedetect.training.data.dataset import TrainingSet
from facedetect.training.data.samples import MIN_SAMPLE_COUNT, SampleSets
from facedetect.training.fitting.classic_features import HaarFeaturePool, compute_integrals
from facedetect.training.fitting.stages import convert_rounds_to_stage
from facedetect.training.fitting.update import TrainingUpdate
from facedetect.training.mining.hard_negatives import MIN_IMAGE_COUNT, mine_negatives

HELD_OUT_SAMPLE_FRACTION = 0.25  # relative to the training samples
OVERSAMPLING_FACTOR = 4  # mining finds this many times the negatives that it keeps, for variety


def fit_classic_cascade(
    model: Model,
    history: TrainingHistory,
    plan: ClassicCascadePlan,
    dataset: TrainingSet,
    config: TrainingConfig,
    threads: int,
) -> Iterator[TrainingUpdate]:
    """Yield the model after each stage, until the plan is complete or the negatives run out."""
    records = list(history.stages)
    sampled_at = (records[-1].sampling_stage_count or 0) if records else 0
    windows = None  # the samples that pass the cascade
    mined_count = 0
    while not plan.is_complete(model.cascade_scan, records):
        if windows is None or not len(windows.positives):  # a resumed run draws the same again
            windows, mined_count = _draw_windows(
                model, records, sampled_at, plan, dataset, config, threads
            )
        if len(windows.negatives) < min(config.boosting.subsample_size, mined_count / 3):
            sampled_at = len(records)
            windows, mined_count = _draw_windows(
                model, records, sampled_at, plan, dataset, config, threads
            )
        if len(windows.negatives) < MIN_SAMPLE_COUNT:
            return
        if not (result := _fit_stage(model.cascade_scan, records, windows, plan, config, threads)):
            return
        stage, record, windows = result
        records.append(replace(record, sampling_stage_count=sampled_at))
        model = model.replace_step(0, model.cascade_scan.append_stages(stage))
        progress = (len(records) / plan.stage_count) ** 2  # later stages take longer
        yield TrainingUpdate(model, records[-1], progress)


def select_passing_windows(windows: np.ndarray, cascade: Cascade) -> np.ndarray:
    """Return those of the (n, height, width) uint8 `windows` that pass a Haar cascade."""
    integrals = compute_integrals(windows)
    is_passing = integrals.has_min_variance
    for index, threshold in enumerate(cascade.stage_thresholds):
        stage = cascade.slice_stages(index, index + 1)
        pool = HaarFeaturePool(stage.features, stage.window)
        values = pool.compute_values(slice(None), integrals)
        roots = (np.cumsum(stage.tree_sizes) - stage.tree_sizes).tolist()
        scores = sum(_compute_votes(stage, values, root, root).astype(float) for root in roots)
        is_passing &= scores >= threshold
    return windows[is_passing]


def _draw_windows(
    model: Model,
    records: list[StageRecord],
    stage_count: int,
    plan: ClassicCascadePlan,
    dataset: TrainingSet,
    config: TrainingConfig,
    threads: int,
) -> tuple[SampleSets[np.ndarray], int]:
    """Draw positives and mine negatives with the first `stage_count` stages.

    Returns:
        The windows that also pass the later stages, and the number of training negatives mined.
    """
    later_stages = model.cascade_scan.slice_stages(stage_count, len(records))
    model = model.replace_step(0, model.cascade_scan.slice_stages(0, stage_count))
    rng = np.random.default_rng([config.seed, 0, stage_count])
    false_positive_rate = records[stage_count - 1].false_positive_rate if stage_count else 1
    arrays = []
    for held_out, fraction in (False, 1.0), (True, HELD_OUT_SAMPLE_FRACTION):
        images = dataset.get_split(held_out=held_out)
        count = round(plan.sample_count * fraction)
        positives = sample_positives(images, model, count // 2, config.augmentation, rng, threads)
        max_windows = min(
            OVERSAMPLING_FACTOR * count / false_positive_rate, plan.max_mined_windows * fraction
        )
        # While most windows pass, small parts of many images give more variety than a few whole.
        windows_per_image = np.mean([image.pixels.size for image in images])  # about one per pixel
        image_count = min(len(images), MIN_IMAGE_COUNT * fraction)
        area_fraction = min(max_windows / (windows_per_image * image_count), 1)
        iou_threshold = plan.negative_iou_threshold
        negatives = mine_negatives(
            images, model, count, max_windows, iou_threshold, rng, threads, area_fraction
        )
        arrays.append(select_passing_windows(_convert_to_windows(positives), model.cascade_scan))
        arrays.append(_convert_to_windows(negatives.inputs))
    drawn = SampleSets(*arrays)
    windows = drawn.apply(lambda array: select_passing_windows(array, later_stages))
    if not len(windows.positives):
        raise FacedetectError(
            "the examples have too little contrast for a classic cascade, which skips windows with "
            f"a standard deviation of {MIN_STANDARD_DEVIATION} gray levels or less"
        )
    return windows, len(drawn.negatives)


def _fit_stage(
    cascade: Cascade,
    records: list[StageRecord],
    windows: SampleSets[np.ndarray],
    plan: ClassicCascadePlan,
    config: TrainingConfig,
    threads: int,
) -> tuple[Cascade, StageRecord, SampleSets[np.ndarray]] | None:
    """Return the next stage, its record and the windows that pass it; None if it rejects none."""
    boosting = config.boosting
    rng = np.random.default_rng([config.seed, 1, len(records)])
    positives, negatives = (
        array[rng.permutation(len(array))[: boosting.subsample_size]]
        for array in (windows.positives, windows.negatives)
    )
    is_positive = np.repeat([True, False], [len(positives), len(negatives)])
    features = sample_haar_features(boosting.feature_pool_size, cascade.window, rng)
    pool = HaarFeaturePool(features, cascade.window)
    bins, bin_edges = pool.compute_bins(compute_integrals(np.concatenate([positives, negatives])))
    all_rounds = run_boosting(
        bins,
        is_positive,
        np.where(is_positive, 1 / len(positives), 1 / len(negatives)).astype(np.float32),
        depth=boosting.depth,
        sample_candidates=lambda: rng.permutation(len(bins))[: boosting.max_features],
        threads=threads,
    )

    integrals = windows.apply(compute_integrals)
    scores = windows.apply(lambda array: np.zeros(len(array)))
    trees = cascade.slice_stages(0, 0)
    rounds: list[BoostingRound] = []
    false_alarm_rate = 1.0
    for boosting_round in islice(all_rounds, plan.max_trees_per_stage):
        rows = boosting_round.feature_indices
        thresholds = bin_edges[rows, boosting_round.split_bins]
        tree = convert_rounds_to_stage(cascade, [boosting_round], features.select(rows), thresholds)
        rounds.append(boosting_round)
        trees = trees.append_stages(tree)
        for set_scores, set_integrals in zip(scores, integrals, strict=True):
            set_scores += _compute_votes(tree, pool.compute_values(rows, set_integrals))
        threshold = _choose_threshold(scores, plan.min_hit_rate)
        is_passing = SampleSets(*(set_scores >= threshold for set_scores in scores))
        false_alarm_rate = np.append(is_passing.negatives, is_passing.held_out_negatives).mean()
        if false_alarm_rate <= plan.max_false_alarm_rate:
            break
    if false_alarm_rate == 1:
        return None
    stage = replace(
        trees,
        stage_sizes=np.array([len(rounds)], np.int32),
        stage_thresholds=np.array([threshold], np.float32),
        stage_margins=np.array([np.inf], np.float32),
    )
    record = _make_record(records, rounds, is_positive, scores, is_passing)
    passing = SampleSets(*(array[mask] for array, mask in zip(windows, is_passing, strict=True)))
    return stage, record, passing


def _choose_threshold(scores: SampleSets[np.ndarray], hit_rate: float) -> float:
    """Return a threshold just below the score that `hit_rate` of all positives reach."""
    positive_scores = np.concatenate([scores.positives, scores.held_out_positives])
    miss_count = int((1 - hit_rate) * len(positive_scores))
    return float(np.partition(positive_scores, miss_count)[miss_count]) - 1e-4


def _make_record(
    records: list[StageRecord],
    rounds: list[BoostingRound],
    is_positive: np.ndarray,
    scores: SampleSets[np.ndarray],
    is_passing: SampleSets[np.ndarray],
) -> StageRecord:
    """Return the whole cascade's rates, and this stage's errors at AdaBoost's threshold of 0."""
    previous = records[-1] if records else StageRecord(hit_rate=1, false_positive_rate=1)
    # If no held-out sample of a class remains, its training samples are used.
    positive_scores, is_hit = scores.held_out_positives, is_passing.held_out_positives
    if not len(positive_scores):
        positive_scores, is_hit = scores.positives, is_passing.positives
    negative_scores, is_false_alarm = scores.held_out_negatives, is_passing.held_out_negatives
    if not len(negative_scores):
        negative_scores, is_false_alarm = scores.negatives, is_passing.negatives
    is_wrong = (np.sum([tree.sample_votes for tree in rounds], axis=0) > 0) != is_positive
    # A minimum of half a window keeps the rate above 0.
    false_alarm_rate = max(is_false_alarm.sum(), 0.5) / len(is_false_alarm)
    return StageRecord(
        round_errors=tuple(tree.error for tree in rounds),
        round_alphas=tuple(tree.alpha for tree in rounds),
        training_error=float(is_wrong[is_positive].mean() + is_wrong[~is_positive].mean()) / 2,
        held_out_error=float(np.mean(positive_scores <= 0) + np.mean(negative_scores > 0)) / 2,
        error_bound=math.prod(tree.normalizer for tree in rounds),
        hit_rate=previous.hit_rate * float(is_hit.mean()),
        false_positive_rate=previous.false_positive_rate * float(false_alarm_rate),
    )


def _convert_to_windows(patches: np.ndarray) -> np.ndarray:
    """Return patches as the scan sees them: without the border, and in 8 bits."""
    return convert_to_uint8(patches[:, 1:-1, 1:-1])


def _compute_votes(
    cascade: Cascade, values: np.ndarray, root: int = 0, node: int = 0
) -> np.ndarray:
    """Return the votes of the subtree at `node`, given the (nodes, windows) feature values."""
    branches = zip(cascade.children[node].tolist(), cascade.votes[node], strict=True)
    left, right = (
        _compute_votes(cascade, values, root, root + child) if child else vote
        for child, vote in branches
    )
    return np.where(values[node] >= cascade.thresholds[node], right, left)
