"""The preset for `--classic`: the detector of Viola and Jones."""

import math
from dataclasses import replace

from facedetect.training.config import (
    NO_AUGMENTATION,
    BoostingConfig,
    ClassicCascadePlan,
    TrainingConfig,
    Window,
)
from facedetect.training.data.dataset import TrainingSet
from facedetect.training.patch_layout import MAX_WINDOW_SIDE
from facedetect.training.presets.geometry import check_window
from facedetect.training.presets.options import TrainingOptions

OBJECT_SIZE = 24  # pixels, the side of a square object in the window


def make_config(dataset: TrainingSet, options: TrainingOptions) -> TrainingConfig:
    """Return the settings for a single attentional cascade."""
    window = options.window or _choose_window(dataset)
    check_window("haar", window)
    subsample_size = min(max(dataset.example_count, 3000), 10_000)
    return TrainingConfig(
        seed=options.seed,
        # Stumps on gray levels cannot fit as much variation as trees on gradient channels.
        augmentation=replace(
            NO_AUGMENTATION,
            mirror=options.should_mirror(dataset),
            jitter=0.75,
            roll_std=5,
            stretch_std=0.05,
        ),
        boosting=BoostingConfig(
            depth=options.depth or 1,
            subsample_size=subsample_size,
            feature_pool_size=5000,
            max_features=1000,
        ),
        scan=ClassicCascadePlan(
            window=window,
            box=(0, 0, *window),  # OpenCV's XML cannot store a margin
            sample_count=6 * subsample_size,
            max_mined_windows=4e8,
            stage_count=options.stages or 20,
            max_trees_per_stage=300,
            min_hit_rate=options.hit_rate or 0.995,
            max_false_alarm_rate=options.false_alarm_rate or 0.5,
        ),
    )


def _choose_window(dataset: TrainingSet) -> Window:
    # If the window were larger than the examples, upscaling blur would identify the positives.
    height = max(min(OBJECT_SIZE / math.sqrt(dataset.aspect_ratio), dataset.median_height), 8)
    sides = height * dataset.aspect_ratio, height
    width, height = (min(max(round(side), 4), MAX_WINDOW_SIDE) for side in sides)
    return width, height
