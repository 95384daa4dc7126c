"""Fitting a forest: a cascade that follows the scan, on the windows that reach it.

A preliminary boosting run selects the features that all of its trees share. Each further pass over
the images adds the windows that the trees so far find hardest.

All trees are boosted before any window is rejected. Each stage's threshold is then the lowest
score, at that stage, of the held-out positives that the whole forest accepts (the pruning of Zhang
and Viola, 2007).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from facedetect.boosting.adaboost import BoostingRound
from facedetect.jit.simd import VECTOR_WIDTH
from facedetect.model.history import TrainingHistory
from facedetect.model.types import Cascade, Forest, Model
from facedetect.training.config import BoostingConfig, ForestPlan, TrainingConfig
from facedetect.training.data.dataset import TrainingSet
from facedetect.training.data.samples import MIN_SAMPLE_COUNT, Samples, SampleSets
from facedetect.training.fitting.binning import add_forest_scores, attach_features, fill_bins
from facedetect.training.fitting.layout_selection import select_layout
from facedetect.training.fitting.stages import (
    apply_stages,
    boost_trees,
    compute_weighted_quantile,
    draw_subsample,
    fit_cascade_stage,
    make_stage_record,
)
from facedetect.training.fitting.update import TrainingUpdate
from facedetect.training.mining.synthetic_data import extend_for_forest
from facedetect.training.mining.window_collector import WindowCollector

MAX_STAGE_TREE_COUNT = 64
MAX_STAGE_STUMP_COUNT = 256
MAX_SUBSAMPLE_SIZE = 24_000  # with this many stages, larger subsamples gain nothing
POOL_SIZE_MULTIPLIER = 8  # a stage's feature pool over the plan's `max_features`
# The stages of the boosting run that selects the features.
SELECTION_DEPTH = 3
SELECTION_LEARNING_RATE = 0.5
SELECTION_TREE_COUNT = 48
_ACCEPT_ALL_THRESHOLD = np.float32(-1e4)


def fit_forest(
    model: Model,
    history: TrainingHistory,
    plan: ForestPlan,
    dataset: TrainingSet,
    config: TrainingConfig,
    threads: int,
) -> Iterator[TrainingUpdate]:
    """Yield the model after each stage of the forest, and again once it has its thresholds.

    If `model` comes from a checkpoint, it may end with the forest's first stages, which are reused.
    Nothing is yielded if too few windows reach the forest.
    """
    step_index = history.step_counts[-1]
    resumed_forests = [step for step in model.steps[step_index:] if isinstance(step, Forest)]
    model = replace(model, steps=model.steps[:step_index])
    scan_record = history.stages[len(model.scan.stage_sizes) - 1]
    stage_count = sum(len(cascade.stage_sizes) for cascade in model.cascades)
    hit_rate = history.stages[stage_count - 1].hit_rate
    boosting = replace(
        config.boosting,
        subsample_size=min(config.boosting.subsample_size, MAX_SUBSAMPLE_SIZE),
        weight_clipping=plan.compute_weight_clipping(scan_record.hit_rate),
    )
    config = replace(config, boosting=boosting)
    dataset = extend_for_forest(dataset, model, plan.synthetic_data, config, threads)
    plan = select_layout(model, hit_rate, plan, dataset, config, threads)
    resumed = resumed_forests[0] if resumed_forests else plan.untrained_step

    def collect_samples(forest: Forest, pass_index: int) -> list[Samples]:
        """Return one pass's positives and negatives; the first also has the held-out ones."""
        collector = WindowCollector(model, hit_rate, forest, plan, config.augmentation, threads)
        images, count = dataset.get_split(held_out=False), plan.sample_count // plan.pass_count
        seed = [config.seed, 3, step_index, pass_index]
        samples = list(collector.collect_samples(images, count, 1, seed))
        if pass_index == 0:
            images, count = dataset.get_split(held_out=True), plan.sample_count // 8
            seed = [config.seed, 4, step_index]
            samples += collector.collect_samples(images, count, plan.pass_count, seed)
        return samples

    sets = SampleSets(*collect_samples(plan.untrained_step, 0))
    if min(len(samples.scores) for samples in sets) < MIN_SAMPLE_COUNT:
        return
    rng = np.random.default_rng([config.seed, 6, step_index])
    forest = _select_features(plan, sets, boosting, rng, threads)
    if not len(forest.bin_origins):
        return
    sets = _append_pass(_allocate_bins(forest, plan, sets), sets, 0, forest, threads)

    score_traces = []  # the held-out positives' scores after each stage
    for pass_index in range(plan.pass_count):
        if pass_index:
            sets = _append_pass(
                sets, collect_samples(forest, pass_index), pass_index, forest, threads
            )
        # Most trees are fitted in the last pass, to the samples of all passes.
        target_tree_count = plan.tree_count // 3 ** (plan.pass_count - 1 - pass_index)
        while (tree_count := len(forest.feature_indices)) < target_tree_count:
            rounds: list[BoostingRound] = []
            if (stage_index := len(forest.stage_sizes)) < len(resumed.stage_sizes):
                stage = resumed.slice_stages(stage_index, stage_index + 1)
            else:
                rng = np.random.default_rng([config.seed, 5, step_index, tree_count])
                stage, rounds = _fit_stage(
                    forest, sets, target_tree_count, plan, boosting, rng, threads
                )
                if not rounds:
                    break
            sets = _apply_stage(sets, stage, threads)
            forest = forest.append_stages(stage)
            score_traces.append(sets.held_out_positives.scores)
            if rounds:
                tree_progress = len(forest.feature_indices) / plan.tree_count
                progress = ((pass_index + 1) / plan.pass_count + tree_progress) / 2
                record = make_stage_record(sets, rounds)
                yield TrainingUpdate(model.append_step(forest), record, progress)
    if score_traces:
        forest = set_thresholds(
            forest, np.array(score_traces), sets.held_out_positives.weights, plan
        )
        yield TrainingUpdate(model.append_step(sort_features_by_first_use(forest)), None, 1)


def sort_features_by_first_use(forest: Forest) -> Forest:
    """Return the forest with its features ordered by the first stage that uses each.

    A window that is rejected early then needs few features. Within a stage they are ordered by
    position, which keeps the integral images in the cache. Unused features are dropped.
    """
    used, first_nodes, node_features = np.unique(
        forest.feature_indices, return_index=True, return_inverse=True
    )
    first_trees = first_nodes // forest.feature_indices.shape[1]
    first_stages = np.searchsorted(forest.stage_sizes.cumsum(), first_trees, "right")
    order = np.lexsort((forest.rectangles[used, 0, 1], forest.channels[used, 0], first_stages))
    rows = used[order]
    return replace(
        forest,
        **forest.features.select(rows)._asdict(),
        bin_origins=forest.bin_origins[rows],
        bin_widths=forest.bin_widths[rows],
        feature_indices=np.argsort(order).astype(np.uint32)[node_features],
    )


def set_thresholds(
    forest: Forest, score_traces: np.ndarray, weights: np.ndarray, plan: ForestPlan
) -> Forest:
    """Return the forest with thresholds that reject the lowest `plan.miss_rate` of the positives.

    The earlier stages together reject about 1% of the other positives.

    Args:
        forest: A forest whose stages reject nothing.
        score_traces: (stages, n) the held-out positives' scores after each stage.
        weights: (n,) their weights.
        plan: The forest's plan.
    """
    final_scores = score_traces[-1]
    final_threshold = compute_weighted_quantile(final_scores, plan.miss_rate, weights)
    early_accept_threshold = early_accept_bonus = 0.0
    if plan.early_accept_fraction:
        fraction = 1 - plan.early_accept_fraction
        early_accept_threshold = float(compute_weighted_quantile(final_scores, fraction, weights))
        early_accept_bonus = _fit_early_accept_bonus(forest, score_traces, early_accept_threshold)
    is_kept = final_scores >= final_threshold
    stage_miss_rate = 0.01 / len(score_traces)
    thresholds = []
    for scores in score_traces[:-1]:
        threshold = compute_weighted_quantile(scores[is_kept], stage_miss_rate, weights[is_kept])
        thresholds.append(threshold)
        is_kept &= scores >= threshold
    return replace(
        forest,
        stage_thresholds=np.array([*thresholds, final_threshold], np.float32),
        early_accept_threshold=early_accept_threshold,
        early_accept_bonus=early_accept_bonus,
    )


def _fit_early_accept_bonus(forest: Forest, score_traces: np.ndarray, threshold: float) -> float:
    """Return the least-squares slope of the votes that acceptance skips, against their fraction."""
    traces = score_traces[:, (score_traces >= threshold).any(axis=0)]
    accepting_stages = (traces >= threshold).argmax(axis=0)
    tree_counts = forest.stage_sizes.cumsum()
    skipped_fractions = 1 - tree_counts[accepting_stages] / tree_counts[-1]
    skipped_votes = traces[-1] - traces[accepting_stages, np.arange(traces.shape[1])]
    slope = skipped_votes @ skipped_fractions / (skipped_fractions @ skipped_fractions + 1e-9)
    return max(round(float(slope), 3), 0.0)


def _select_features(
    plan: ForestPlan,
    sets: SampleSets[Samples],
    boosting: BoostingConfig,
    rng: np.random.Generator,
    threads: int,
) -> Forest:
    """Return the plan's untrained forest with the features that shallow trees select."""
    forest = plan.untrained_step
    cascade = Cascade("channels", forest.window, forest.box, patches=forest.patches)
    boosting = replace(
        boosting,
        depth=SELECTION_DEPTH,
        subsample_size=min(boosting.subsample_size, MAX_SUBSAMPLE_SIZE // 2),
        max_features=boosting.max_features // 2,
        learning_rate=SELECTION_LEARNING_RATE,
    )
    max_node_count = 4 * plan.feature_count
    unique_nodes = np.empty(0, int)
    while len(unique_nodes) < plan.feature_count and len(cascade.thresholds) < max_node_count:
        stage, rounds = fit_cascade_stage(
            cascade, sets, SELECTION_TREE_COUNT, boosting, rng, threads
        )
        if not rounds:
            break
        sets = sets._replace(
            positives=apply_stages(sets.positives, stage, threads),
            negatives=apply_stages(sets.negatives, stage, threads),
        )
        cascade = cascade.append_stages(stage)
        rows = np.hstack([array.reshape(len(array), -1) for array in cascade.features])
        unique_nodes = np.sort(np.unique(rows, axis=0, return_index=True)[1])
    if not len(unique_nodes):
        return forest
    features = cascade.features.select(unique_nodes[: plan.feature_count])
    selections = [
        (samples.inputs, np.arange(len(samples.scores)))
        for samples in (sets.positives, sets.negatives)
    ]
    return attach_features(forest, features, selections, pilot_size=512)


def _allocate_bins(
    forest: Forest, plan: ForestPlan, first_pass: SampleSets[Samples]
) -> SampleSets[Samples]:
    """Return empty sets whose inputs can hold the bins of all passes."""

    def allocate_samples(capacity: int) -> Samples:
        bins = np.empty((len(forest.bin_origins), capacity + VECTOR_WIDTH), np.uint8)
        return Samples(bins, np.empty(0, np.float32), np.empty(0))

    return SampleSets(
        allocate_samples(plan.sample_count),
        allocate_samples(plan.sample_count),
        allocate_samples(len(first_pass.held_out_positives.scores)),
        allocate_samples(len(first_pass.held_out_negatives.scores)),
    )


def _append_pass(
    sets: SampleSets[Samples],
    new_sets: Sequence[Samples],
    pass_index: int,
    forest: Forest,
    threads: int,
) -> SampleSets[Samples]:
    """Bin the patches of `new_sets` into the first of `sets`. All passes get equal total weight."""
    merged = list(sets)
    for index, (old, new) in enumerate(zip(sets, new_sets, strict=False)):
        rows = np.arange(len(new.scores))
        fill_bins(forest, new.inputs, rows, old.inputs, len(old.scores), threads)
        weights = np.append(old.weights * pass_index, new.weights) / (pass_index + 1)
        merged[index] = Samples(old.inputs, np.append(old.scores, new.scores), weights)
    return SampleSets(*merged)


def _apply_stage(sets: SampleSets[Samples], stage: Forest, threads: int) -> SampleSets[Samples]:
    def score_samples(samples: Samples) -> Samples:
        scores = add_forest_scores(samples.inputs, samples.scores, stage, threads)
        return samples._replace(scores=scores)

    return sets.apply(score_samples)


def _fit_stage(
    forest: Forest,
    sets: SampleSets[Samples],
    target_tree_count: int,
    plan: ForestPlan,
    boosting: BoostingConfig,
    rng: np.random.Generator,
    threads: int,
) -> tuple[Forest, list[BoostingRound]]:
    """Return a stage that rejects nothing, up to `target_tree_count` in all, and its rounds."""
    tree_count = len(forest.feature_indices)
    max_stage_size = MAX_STAGE_STUMP_COUNT if boosting.depth == 1 else MAX_STAGE_TREE_COUNT
    stage_size = min(max(tree_count // 3, 8), max_stage_size, target_tree_count - tree_count)
    positive_rows, negative_rows, weights = draw_subsample(sets, boosting, rng)
    positive_count = len(positive_rows)
    pool_size = POOL_SIZE_MULTIPLIER * plan.max_features
    pool = np.sort(rng.permutation(len(forest.bin_origins))[:pool_size])
    bins = np.empty((len(pool), len(weights)), np.uint8)
    for row, feature in zip(bins, pool, strict=True):  # mode="clip" avoids a buffered copy
        sets.positives.inputs[feature].take(positive_rows, out=row[:positive_count], mode="clip")
        sets.negatives.inputs[feature].take(negative_rows, out=row[positive_count:], mode="clip")
    boosting = replace(boosting, learning_rate=plan.learning_rate, max_features=plan.max_features)
    rounds = boost_trees(bins, positive_count, weights, stage_size, boosting, rng, threads)
    if not rounds:
        return forest, []
    stage = replace(
        forest,
        feature_indices=pool[[tree.feature_indices for tree in rounds]].astype(np.uint32),
        split_bins=np.array([tree.split_bins for tree in rounds], np.uint8),
        # More precise votes would only make the file larger.
        votes=np.rint(np.array([tree.votes for tree in rounds]) * 512).astype(np.float16) / 512,
        stage_sizes=np.array([len(rounds)], np.int32),
        stage_thresholds=np.array([_ACCEPT_ALL_THRESHOLD]),
    )
    return stage, rounds
