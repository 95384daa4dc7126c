"""Boosting one stage of a soft cascade, and measuring the result."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from facedetect.boosting.adaboost import BoostingRound, run_boosting
from facedetect.detection.scan.score_maps import REJECTED
from facedetect.features.feature_type import Features
from facedetect.geometry import logistic
from facedetect.jit.simd import VECTOR_WIDTH
from facedetect.model.history import StageRecord
from facedetect.model.types import Cascade
from facedetect.training.config import BoostingConfig
from facedetect.training.data.samples import Samples, SampleSets
from facedetect.training.fitting.binning import add_stage_scores, bin_responses
from facedetect.training.fitting.feature_pool import mutate_features, sample_features


def compute_weighted_quantile(
    scores: np.ndarray, fraction: ArrayLike, weights: np.ndarray
) -> np.ndarray:
    """Return the lowest score at which the cumulative weight reaches `fraction` of the total."""
    return np.quantile(scores, np.asarray(fraction), weights=weights, method="inverted_cdf")


def apply_stages(samples: Samples, stages: Cascade, threads: int) -> Samples:
    """Return `samples` with their scores after further `stages`."""
    scores = add_stage_scores(samples.inputs, samples.scores, stages, threads)
    return samples._replace(scores=scores)


def apply_stages_to_sets(
    sets: SampleSets[Samples], stages: Cascade, threads: int
) -> SampleSets[Samples]:
    """Call `apply_stages` on each of the four sets."""
    return sets.apply(lambda samples: apply_stages(samples, stages, threads))


def draw_subsample(
    sets: SampleSets[Samples], boosting: BoostingConfig, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw about `boosting.subsample_size` active samples of each class, by boosting weight.

    Returns:
        The rows of the positives, the rows of the negatives, and the float32 weights of both in
        that order. The weights correct for the draw, and sum to 1 in each class.
    """
    clipping = boosting.weight_clipping
    rows = np.flatnonzero(sets.positives.is_active)
    scores, weights = sets.positives.scores[rows].astype(float), sets.positives.weights[rows]
    fractions = [clipping.dropped_fraction, clipping.positive_fraction]
    drop_score, cap_score = compute_weighted_quantile(scores, fractions, weights)
    weights = weights * logistic(cap_score - scores)
    if clipping.dropped_fraction:
        weights *= logistic(3 * (scores - drop_score))
    positive_rows, positive_weights = _draw_rows(rows, weights, boosting.subsample_size, rng)

    rows = np.flatnonzero(sets.negatives.is_active)
    scores, weights = sets.negatives.scores[rows].astype(float), sets.negatives.weights[rows]
    # The negatives were selected for being hard, so their quantile is unweighted.
    cap_score = np.quantile(scores, 1 - clipping.negative_fraction)
    weights = weights * logistic(scores - cap_score)
    negative_rows, negative_weights = _draw_rows(rows, weights, boosting.subsample_size, rng)
    return positive_rows, negative_rows, np.concatenate([positive_weights, negative_weights])


def boost_trees(
    bins: np.ndarray,
    positive_count: int,
    weights: np.ndarray,
    tree_count: int,
    boosting: BoostingConfig,
    rng: np.random.Generator,
    threads: int,
) -> list[BoostingRound]:
    """Run up to `tree_count` rounds of real AdaBoost on (features, samples) `bins`.

    The first `positive_count` samples are the positives.
    """
    rounds = run_boosting(
        bins,
        np.arange(len(weights)) < positive_count,
        weights,
        depth=boosting.depth,
        confidence=True,
        shrinkage=boosting.learning_rate,
        smoothing=10 / len(weights),
        sample_candidates=lambda: rng.permutation(len(bins))[: boosting.max_features],
        threads=threads,
    )
    return list(islice(rounds, tree_count))


def fit_cascade_stage(
    cascade: Cascade,
    sets: SampleSets[Samples],
    tree_count: int,
    boosting: BoostingConfig,
    rng: np.random.Generator,
    threads: int,
    search_iterations: int = 1,
) -> tuple[Cascade, list[BoostingRound]]:
    """Return a stage of `tree_count` further trees that rejects nothing, and its rounds.

    The rounds are empty if no tree is better than chance. Each of the `search_iterations` after
    the first refits the trees on a pool with the selected features and their mutations.
    """
    positive_rows, negative_rows, weights = draw_subsample(sets, boosting, rng)
    selections = [(sets.positives.inputs, positive_rows), (sets.negatives.inputs, negative_rows)]
    parents = cascade.features
    selected = parents.select(slice(0))
    for _ in range(search_iterations):
        mutation_count = boosting.feature_pool_size // 2 if len(parents.weights) else 0
        random_count = boosting.feature_pool_size - mutation_count
        pool_parts = [selected, sample_features(random_count, cascade.layout, rng)]
        if mutation_count:
            pool_parts.append(mutate_features(parents, mutation_count, cascade.layout, rng))
        pool = Features.concatenate(pool_parts)
        bins, bin_edges = bin_responses(cascade, selections, pool, threads)
        rounds = boost_trees(bins, len(positive_rows), weights, tree_count, boosting, rng, threads)
        if not rounds:
            return cascade, []
        feature_indices = np.concatenate([tree.feature_indices for tree in rounds])
        parents = selected = pool.select(feature_indices)
    split_bins = np.concatenate([tree.split_bins for tree in rounds])
    thresholds = bin_edges[feature_indices, split_bins].clip(-32767, 32767)
    return convert_rounds_to_stage(cascade, rounds, selected, thresholds), rounds


def convert_rounds_to_stage(
    cascade: Cascade, rounds: list[BoostingRound], features: Features, thresholds: np.ndarray
) -> Cascade:
    """Return a stage that rejects nothing, given a feature and a threshold for each node."""
    children, votes = [], []
    for tree in rounds:
        node_count = len(tree.feature_indices)
        child_indices = np.arange(1, 2 * node_count + 1)
        children.append(np.where(child_indices < node_count, child_indices, 0))
        votes.append(np.append(np.zeros(node_count - 1), tree.votes))
    return replace(
        cascade.slice_stages(0, 0),
        **features._asdict(),
        thresholds=thresholds.astype(np.float32),
        children=np.concatenate(children).reshape(-1, 2).astype(np.uint16),
        # Half precision is accurate enough, and halves the compressed size of the votes.
        votes=np.concatenate(votes).reshape(-1, 2).astype(np.float16).astype(np.float32),
        tree_sizes=np.array([len(tree.feature_indices) for tree in rounds], np.int32),
        stage_sizes=np.array([len(rounds)], np.int32),
        stage_thresholds=np.array([REJECTED], np.float32),
        stage_margins=np.array([np.inf], np.float32),
    )


def make_stage_record(sets: SampleSets[Samples], rounds: list[BoostingRound]) -> StageRecord:
    """Return the metrics of the cascade that gave `sets` their scores, after these `rounds`."""
    scores = sets.apply(lambda samples: samples.active_scores.astype(float))

    def compute_mean(samples: Samples, values: np.ndarray) -> float:
        weights = samples.weights[samples.is_active]
        return float(values @ (weights / weights.sum()))

    def compute_error(positives: Samples, negatives: Samples) -> float:
        miss_rate = compute_mean(positives, positives.active_scores.astype(float) < threshold)
        false_rate = compute_mean(negatives, negatives.active_scores.astype(float) >= threshold)
        return (miss_rate + false_rate) / 2

    positive_loss = compute_mean(sets.positives, np.exp(-scores.positives)) or 1.0
    negative_loss = compute_mean(sets.negatives, np.exp(scores.negatives)) or 1.0
    threshold = math.log(negative_loss / positive_loss) / 2  # minimizes the exponential loss
    return StageRecord(
        round_errors=tuple(round(tree.error, 5) for tree in rounds),
        round_alphas=tuple(round(tree.alpha, 5) for tree in rounds),
        training_error=compute_error(sets.positives, sets.negatives),
        held_out_error=compute_error(sets.held_out_positives, sets.held_out_negatives),
        error_bound=math.sqrt(positive_loss * negative_loss),
        hit_rate=sets.held_out_positives.pass_rate,
        false_positive_rate=sets.held_out_negatives.pass_rate,
    )


def _draw_rows(
    rows: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw a multiple of VECTOR_WIDTH rows, up to `count`, by priority sampling."""
    priorities = weights * np.exp(rng.standard_exponential(len(rows)))
    count = min(count, len(rows) - 1) // VECTOR_WIDTH * VECTOR_WIDTH
    order = np.argpartition(-priorities, count)
    chosen = np.sort(order[:count])
    weights = np.maximum(weights[chosen], priorities[order[count]])
    return rows[chosen], (weights / weights.sum()).astype(np.float32)
