"""The preset for a large set of annotated images, which trains the shipped models."""

import math
from dataclasses import replace
from typing import NamedTuple

from facedetect.features.patches import BORDER_PLANE, Patch
from facedetect.geometry import LANDMARK_COUNT
from facedetect.model.types import Forest, Regression
from facedetect.training.config import (
    AugmentationConfig,
    BoostingConfig,
    FernScanPlan,
    ForestPlan,
    ImageSampling,
    MiningRound,
    RegressionPlan,
    TrainingConfig,
    WeightClipping,
)
from facedetect.training.data.dataset import TrainingSet
from facedetect.training.patch_layout import MAX_WINDOW_SIDE, pack_patches
from facedetect.training.presets.geometry import (
    MIN_WINDOW_SIDE,
    NEAR_DUPLICATE_IOU_THRESHOLD,
    choose_scan_window,
)
from facedetect.training.presets.options import TrainingOptions

MIN_EXAMPLE_COUNT = 10_000  # from which this preset is used
MIN_LANDMARK_EXAMPLE_COUNT = 2000  # from which landmarks are learned
OBJECT_SIZE = 24  # pixels: the default min_size for a roughly square object
SCAN_DOWNSCALE = 1.2  # the scan sees an object of that size this many times smaller
SCAN_MARGIN = 14  # pixels by which the scan's window exceeds the object, for context and pooling
FACE_ASPECT_RATIO = 0.79  # for which the patch sizes below are given
EYE_LANDMARKS = (0, 1)
NOSE_LANDMARK = 2

AUGMENTATION = AugmentationConfig(
    jitter=0.8,
    roll_std=8,
    truncation_probability=0.14,
    color_loss_probability=0.19,
    low_contrast_probability=0.04,
    side_light_probability=0.05,
    squeeze_probability=0.03,
    halftone_probability=0.02,
    sketch_probability=0.01,
)


class _DepthSettings(NamedTuple):
    """The settings that differ between stumps and deeper trees."""

    tree_count: int
    fern_count: int
    scan_false_positive_rate: float  # before pruning
    max_pruning_loss: float


_STUMPS = _DepthSettings(
    tree_count=6500, fern_count=48, scan_false_positive_rate=1.2e-3, max_pruning_loss=0.04
)
_TREES = _DepthSettings(
    tree_count=9800, fern_count=96, scan_false_positive_rate=2.5e-3, max_pruning_loss=0.01
)


def make_config(dataset: TrainingSet, options: TrainingOptions) -> TrainingConfig:
    """Return the settings for a fern scan followed by three forests."""
    example_count, aspect_ratio = dataset.example_count, dataset.aspect_ratio
    depth = options.depth or 1
    settings = _STUMPS if depth == 1 else _TREES
    tree_count = options.trees or settings.tree_count
    fern_count = min(settings.fern_count, math.ceil(tree_count / 2))
    height_factor = max(min(1, 1 / aspect_ratio), 0.8 / math.sqrt(aspect_ratio))
    window, box = choose_scan_window(
        options.window, aspect_ratio, OBJECT_SIZE / SCAN_DOWNSCALE * height_factor, SCAN_MARGIN
    )
    # More examples support more samples and a wider search.
    sample_count = min(max(4 * example_count, 2000), 130_000)
    search_scale = min(example_count / MIN_EXAMPLE_COUNT, 2)
    augmentation = replace(AUGMENTATION, mirror=options.should_mirror(dataset))
    return TrainingConfig(
        seed=options.seed,
        augmentation=augmentation,
        boosting=BoostingConfig(
            depth=depth,
            subsample_size=min(max(4 * example_count, 6000), 36_000),
            feature_pool_size=round(2000 * search_scale),
            max_features=round(500 * search_scale),
        ),
        scan=FernScanPlan(
            window=window,
            box=box,
            sample_count=sample_count,
            subsample_size=min(sample_count, 20_000),
            default_min_size=box[3] * SCAN_DOWNSCALE,
            scale_step=2**0.5,  # the regressions compensate for the coarse pyramid
            small_level_score_bias=1.5,
            rounds=_make_mining_rounds(sample_count, fern_count, settings.scan_false_positive_rate),
        ),
        later_plans=make_step_plans(
            aspect_ratio,
            tree_count - fern_count,
            example_count,
            use_color=dataset.has_chroma,
            use_landmarks=len(dataset.get_example_landmarks()) >= MIN_LANDMARK_EXAMPLE_COUNT,
            is_fast=depth == 1,
            augmentation=augmentation,
        ),
        max_pruning_loss=settings.max_pruning_loss,
    )


def _make_mining_rounds(
    positive_count: int, fern_count: int, false_positive_rate: float
) -> tuple[MiningRound, ...]:
    """Return a round on random background windows, and two on the previous round's errors."""
    mined_count = round(0.85 * positive_count)
    return (
        MiningRound(
            image_fraction=0.04,
            negative_count=positive_count // 3,
            fern_count=min(fern_count, 16),
            false_positive_rate=1e-2,
        ),
        MiningRound(
            image_fraction=0.25,
            negative_count=mined_count,
            fern_count=min(fern_count, 40),
            false_positive_rate=7e-3,
        ),
        MiningRound(
            image_fraction=0.25,
            negative_count=mined_count,
            fern_count=fern_count,
            false_positive_rate=false_positive_rate,
        ),
    )


def make_step_plans(
    aspect_ratio: float,
    tree_count: int,
    example_count: int,
    *,
    use_color: bool,
    use_landmarks: bool,
    is_fast: bool,
    augmentation: AugmentationConfig = AUGMENTATION,
) -> tuple[RegressionPlan | ForestPlan, ...]:
    """Return the plans that follow the scan: three rounds of regression and rescoring.

    Each round has fewer windows and finer patches. Better alignment gives the next forest a
    clearer input, and the forests make different errors.

    Args:
        aspect_ratio: The object's width over its height.
        tree_count: The number of trees in all three forests.
        example_count: The number of examples in the training set.
        use_color: Whether the forests have chroma patches.
        use_landmarks: Whether landmarks are predicted, and have patches around them.
        is_fast: Whether to use fewer regressions, and to reject more windows early.
        augmentation: The run's augmentation, which the last regressions reduce.
    """

    def make_object_patch(width: int, height: int, object_height: float, plane: int = 0) -> Patch:
        """Return a patch of this size for a face, or of the same area for another shape."""
        stretch = (aspect_ratio / FACE_ASPECT_RATIO) ** 0.5
        width, height = (
            min(max(2 * round(side / 2), MIN_WINDOW_SIDE), MAX_WINDOW_SIDE - 2)
            for side in (width * stretch, height / stretch)
        )
        return Patch(0, 0, width, height, object_height / stretch, plane)

    def make_landmark_patches(side: int, object_height: float, *anchors: int) -> list[Patch]:
        patches = [Patch(0, 0, side, side, object_height, 0, anchor) for anchor in anchors]
        return patches if use_landmarks else []

    def make_chroma_patches(side: int, object_height: float) -> list[Patch]:
        patches = [make_object_patch(side, side, object_height, plane) for plane in (1, 2)]
        return patches if use_color else []

    def make_landmark_layouts(*object_heights: int) -> list[list[Patch]]:
        """Return the layouts of regressions that zoom in on the landmarks step by step."""
        layouts = [
            [make_object_patch(22, 22, 18), *make_landmark_patches(14, height, *all_landmarks)]
            for height in object_heights
        ]
        return layouts if use_landmarks else layouts[:1]

    def make_regression_plan(
        layouts: list[list[Patch]], merge_iou_threshold: float, suppression_margin: float
    ) -> RegressionPlan:
        first, *others = (Regression(**pack_patches(layout)._asdict()) for layout in layouts)
        first = replace(
            first, merge_iou_threshold=merge_iou_threshold, suppression_margin=suppression_margin
        )
        return RegressionPlan(
            untrained_steps=(first, *others),
            crop_count=example_count,
            predicts_landmarks=use_landmarks,
        )

    def make_forest(prior_score_weight: float, *patches: Patch) -> Forest:
        """A `prior_score_weight` below 1 makes the forest less dependent on earlier errors."""
        layout = pack_patches([*patches, Patch(0, 0, 6, 6, 4.5, BORDER_PLANE)])
        return Forest(**layout._asdict(), prior_score_weight=prior_score_weight)

    all_landmarks = range(LANDMARK_COUNT)
    coarse_patch = make_object_patch(30, 34, 26)
    fine_patches = [
        make_object_patch(38, 46, 32),
        *make_chroma_patches(22, 13),
        *make_landmark_patches(30, 54, NOSE_LANDMARK),
    ]
    sample_count = min(4 * example_count, 100_000)
    # Many windows reach the first two forests, so additional trees go to the last.
    coarse_tree_count = min(max(tree_count // 9, 1), 750)
    middle_tree_count = min(max(tree_count // 4, 1), 1700)
    coarse_forest = ForestPlan(
        untrained_step=make_forest(0.5, coarse_patch, *make_chroma_patches(14, 8)),
        tree_count=coarse_tree_count,
        sample_count=sample_count,
        pass_count=1,
        miss_rate=0.04,
        learning_rate=0.27,
        weight_clipping=WeightClipping(0.3, 0.03, 0.02),
        image_sampling=ImageSampling(full_image_probability=0.4),
    )
    middle_forest = replace(
        coarse_forest,
        untrained_step=make_forest(
            0.3,
            make_object_patch(30, 38, 28),
            *make_landmark_patches(30, 50, NOSE_LANDMARK),
            *make_chroma_patches(14, 9),
        ),
        tree_count=middle_tree_count,
        feature_count=2048,
        weight_clipping=WeightClipping(0.4, 0.01, 0.03),
        image_sampling=ImageSampling(full_image_probability=0.4, background_crops_per_megapixel=4),
    )
    fine_forest = ForestPlan(
        untrained_step=make_forest(
            0.7,
            *fine_patches,
            make_object_patch(30, 30, 12),
            *make_landmark_patches(14, 44, *EYE_LANDMARKS),
        ),
        tree_count=max(tree_count - coarse_tree_count - middle_tree_count, 1),
        sample_count=6 * sample_count // 5,
        pass_count=3,
        miss_rate=0.04,
        early_accept_fraction=0.5,
        feature_count=5120,
        learning_rate=0.13,
        weight_clipping=WeightClipping(0.45, 0.01, 0.04),
        image_sampling=ImageSampling(full_image_probability=0.6, background_crops_per_megapixel=8),
    )
    coarse_layouts = [[make_object_patch(22, 26, 19)]]
    if is_fast:
        merge_iou = NEAR_DUPLICATE_IOU_THRESHOLD
        coarse_regression = make_regression_plan(coarse_layouts, merge_iou, 4)
        middle_regressions = make_regression_plan(make_landmark_layouts(32), merge_iou, 3.5)
        fine_regressions = make_regression_plan(make_landmark_layouts(38, 54), merge_iou, 5)
        coarse_forest = replace(
            coarse_forest, miss_rate=0.06, feature_count=768, learning_rate=0.55
        )
        middle_forest = replace(
            middle_forest,
            untrained_step=make_forest(
                0.3,
                coarse_patch,
                *make_chroma_patches(14, 9),
                *make_landmark_patches(14, 40, *EYE_LANDMARKS),
            ),
            miss_rate=0.05,
            feature_count=1024,
            learning_rate=0.5,
        )
        fine_forest = replace(
            fine_forest,
            untrained_step=make_forest(0.7, *fine_patches),
            sample_count=sample_count,
            pass_count=2,
            feature_count=2560,
            learning_rate=0.4,
        )
    else:
        coarse_regression = make_regression_plan(coarse_layouts, NEAR_DUPLICATE_IOU_THRESHOLD, 5)
        # A higher merge threshold costs time, and gives each face several independent windows.
        middle_regressions = make_regression_plan(make_landmark_layouts(28, 38), 0.7, 5)
        fine_regressions = make_regression_plan(make_landmark_layouts(34, 44, 54, 64), 0.7, 8)
    fine_regressions = replace(
        fine_regressions,
        crop_count=3 * example_count // 2,
        reference_size=36,
        augmentation=replace(
            augmentation,
            truncation_probability=0.06,
            occlusion_probability=0.04,
            blur_probability=0.04,
        ),
    )
    return (
        coarse_regression,
        coarse_forest,
        middle_regressions,
        middle_forest,
        fine_regressions,
        fine_forest,
    )
