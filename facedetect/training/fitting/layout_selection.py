"""Choosing a forest's resolution, and whether it uses color, by held-out error.

The same windows are extracted in every candidate layout, and a few trees are boosted on each.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from facedetect.features.patches import Patch
from facedetect.model.types import Cascade, Model
from facedetect.training.config import ForestPlan, TrainingConfig
from facedetect.training.data.dataset import TrainingSet
from facedetect.training.data.samples import MIN_SAMPLE_COUNT, Samples, SampleSets
from facedetect.training.fitting.stages import (
    apply_stages_to_sets,
    fit_cascade_stage,
    make_stage_record,
)
from facedetect.training.mining.window_collector import WindowCollector
from facedetect.training.patch_layout import pack_patches

TRAINING_IMAGE_STRIDE = 5  # a trial uses one image in this many
HELD_OUT_IMAGE_STRIDE = 2
TRIAL_STAGE_COUNT = 3
TRIAL_STAGE_SIZE = 24  # trees
TRIAL_LEARNING_RATE = 0.5
MAX_ERROR_RATIO = 0.97  # that a more expensive layout must reach, over the best cheaper one


def select_layout(
    model: Model,
    hit_rate: float,
    plan: ForestPlan,
    dataset: TrainingSet,
    config: TrainingConfig,
    threads: int,
) -> ForestPlan:
    """Return `plan` with the best of its candidate layouts, for a forest that follows `model`."""
    layouts = plan.candidate_layouts
    if len(layouts) < 2:
        return plan
    # The first patch determines the window's width, so the widest comes first.
    all_patches = tuple(sorted({patch for layout in layouts for patch in layout}, reverse=True))
    union_plan = _set_layout(plan, all_patches)
    union_plan = replace(union_plan, pilot_image_count=plan.pilot_image_count // 3)
    union_forest = union_plan.untrained_step
    collector = WindowCollector(
        model, hit_rate, union_forest, union_plan, config.augmentation, threads
    )
    training_images = dataset.get_split(held_out=False)[::TRAINING_IMAGE_STRIDE]
    held_out_images = dataset.get_split(held_out=True)[::HELD_OUT_IMAGE_STRIDE]
    count = plan.sample_count // 6
    sets = SampleSets(
        *collector.collect_samples(training_images, count, 1, [config.seed, 10]),
        *collector.collect_samples(held_out_images, count // 2, 1, [config.seed, 11]),
    )
    if min(len(samples.scores) for samples in sets) < MIN_SAMPLE_COUNT:
        # The few windows that remain may need all of the available detail.
        return _set_layout(plan, layouts[-1])
    positions = dict(zip(all_patches, union_forest.patches, strict=True))
    best_plan, best_error = plan, np.inf
    for layout in layouts:
        cascade = Cascade("channels", **pack_patches(layout)._asdict())
        sources = [positions[patch] for patch in layout]
        layout_sets = sets.apply(partial(_repack_samples, sources=sources, cascade=cascade))
        error = _measure_held_out_error(cascade, layout_sets, config, threads)
        if error < MAX_ERROR_RATIO * best_error:
            best_plan, best_error = _set_layout(plan, layout), error
    return best_plan


def _set_layout(plan: ForestPlan, layout: tuple[Patch, ...]) -> ForestPlan:
    forest = replace(plan.untrained_step, **pack_patches(layout)._asdict())
    return replace(plan, untrained_step=forest)


def _repack_samples(samples: Samples, sources: list[Patch], cascade: Cascade) -> Samples:
    """Return the samples in the cascade's layout. `sources` locates its patches in their inputs."""
    width, height = cascade.window
    windows = np.zeros((len(samples.scores), height + 2, width + 2), np.int16)
    for source, (x, y, w, h, *_) in zip(sources, cascade.patches, strict=True):
        block = samples.inputs[:, source.y :, source.x :]
        windows[:, y : y + h + 2, x : x + w + 2] = block[:, : h + 2, : w + 2]
    return samples._replace(inputs=windows)


def _measure_held_out_error(
    cascade: Cascade, sets: SampleSets[Samples], config: TrainingConfig, threads: int
) -> float:
    rng = np.random.default_rng([config.seed, 12])
    boosting = replace(
        config.boosting,
        subsample_size=config.boosting.subsample_size // 2,
        max_features=config.boosting.max_features // 2,
        learning_rate=TRIAL_LEARNING_RATE,
    )
    for _ in range(TRIAL_STAGE_COUNT):
        stage, rounds = fit_cascade_stage(cascade, sets, TRIAL_STAGE_SIZE, boosting, rng, threads)
        if not rounds:
            break
        cascade = cascade.append_stages(stage)
        sets = apply_stages_to_sets(sets, stage, threads)
    return make_stage_record(sets, []).held_out_error
