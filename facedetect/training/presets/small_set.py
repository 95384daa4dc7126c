"""The preset for crops, and for fewer annotated images than the large-set preset needs."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from facedetect.features.channels import CELL_SIZE
from facedetect.features.patches import Patch
from facedetect.geometry import DUPLICATE_IOU_THRESHOLD, LANDMARK_COUNT, compute_head_pose
from facedetect.model.types import Forest, Regression
from facedetect.training.config import (
    AugmentationConfig,
    BoostingConfig,
    CalibrationConfig,
    ForestPlan,
    ImageSampling,
    RegressionPlan,
    SoftCascadePlan,
    SyntheticDataConfig,
    TrainingConfig,
    WeightClipping,
)
from facedetect.training.data.dataset import TrainingSet
from facedetect.training.data.inspection import is_mostly_color
from facedetect.training.patch_layout import pack_patches
from facedetect.training.presets.geometry import (
    CONTEXT_MARGIN,
    MIN_WINDOW_SIDE,
    NEAR_DUPLICATE_IOU_THRESHOLD,
    choose_scan_window,
)
from facedetect.training.presets.options import TrainingOptions

BASE_EXAMPLE_COUNT = 2500  # above this, the trees and samples grow with the square root
BASE_TREE_COUNT = 1216
MIN_SCAN_TREE_COUNT = 48  # a shorter scan would pass too many windows to the forest
MAX_SCAN_TREE_COUNT = 192
SCAN_OBJECT_SIZE = 20  # pixels, the side of a square object in the scan's window
FOREST_OBJECT_SIZES = (22, 30, 40)  # the candidates for the same in the forest's window
DEFAULT_MIN_SIZE = 24  # pixels, unless the examples are smaller
MIN_LANDMARK_EXAMPLE_COUNT = 30


class _ExampleSettings(NamedTuple):
    """The settings that differ between annotated images and crops."""

    scan_margin: int  # pixels by which the scan's window is longer than the object's box
    patch_scale: float  # the side of a later step's patch over the object's
    regression_object_size: float  # pixels
    min_size_quantile: float | None  # of the examples' heights, which limits the default min_size
    blur_probability: float
    truncation_probability: float
    positive_iou_threshold: float  # of the forest
    negative_iou_threshold: float
    calibration_object_density: float


_ANNOTATED_IMAGES = _ExampleSettings(
    scan_margin=CONTEXT_MARGIN,
    patch_scale=1.3,
    regression_object_size=20,
    min_size_quantile=0.05,
    blur_probability=0.03,
    truncation_probability=0.03,
    positive_iou_threshold=0.56,
    negative_iou_threshold=0.40,
    calibration_object_density=0,
)
_CROPS = _ExampleSettings(
    # The surroundings of a crop are unknown, so the window is smaller by the range of the jitter.
    scan_margin=-CELL_SIZE,
    patch_scale=0.95,
    regression_object_size=22,
    min_size_quantile=None,
    blur_probability=0,
    truncation_probability=0,
    # Crops are framed more consistently than boxes are drawn.
    positive_iou_threshold=0.63,
    negative_iou_threshold=0.47,
    # Crops do not show how common the object is. This is three objects in a 640x480 frame.
    calibration_object_density=1e-5,
)


def make_config(dataset: TrainingSet, options: TrainingOptions) -> TrainingConfig:
    """Return the settings for a fast scan, a regression, one forest and optional landmarks."""
    settings = _ANNOTATED_IMAGES if dataset.has_context else _CROPS
    aspect_ratio = dataset.aspect_ratio
    window, box = choose_scan_window(
        options.window, aspect_ratio, _choose_scan_height(aspect_ratio), settings.scan_margin
    )
    data_scale = min(math.sqrt(max(dataset.example_count / BASE_EXAMPLE_COUNT, 1)), 4)
    tree_count = options.trees or round(BASE_TREE_COUNT * data_scale)
    # Fewer trees need fewer samples.
    data_scale *= min(max(tree_count / (BASE_TREE_COUNT * data_scale), 0.1), 1)
    scan_tree_count = min(
        max(tree_count // 2, MIN_SCAN_TREE_COUNT), MAX_SCAN_TREE_COUNT, tree_count
    )
    mosaic_divisor = 2 if dataset.has_ample_background else 1
    augmentation = AugmentationConfig(
        mirror=options.should_mirror(dataset),
        # The same angle moves the ends of an elongated object further.
        roll_std=7 * min(aspect_ratio, 1 / aspect_ratio) ** 0.75,
        blur_probability=settings.blur_probability,
        truncation_probability=settings.truncation_probability,
        occlusion_probability=0.03,
        noise_probability=0.03,
        color_loss_probability=0.08,
    )
    scan = SoftCascadePlan(
        window=window,
        box=box,
        sample_count=round(12_000 * max(data_scale, 0.4)),
        max_mined_windows=1.5e7 * data_scale,
        tree_count=scan_tree_count,
        default_min_size=_choose_default_min_size(dataset, settings, box[3]),
        scale_step=2**0.5,
        stump_count=64,
        miss_rate=0.003,
        max_miss_rate_multiplier=22,
        suppression_margin=0.25,
        target_false_positive_rate=4e-4,
        synthetic_data=SyntheticDataConfig(
            scale=data_scale, variant_count=3000, mosaic_count=120 // mosaic_divisor
        ),
    )
    layouts = _make_candidate_layouts(dataset, settings, box[3])
    forest = ForestPlan(
        untrained_step=Forest(
            **pack_patches(layouts[0])._asdict(), prior_score_weight=0.5, merge_iou_threshold=0.75
        ),
        tree_count=tree_count - scan_tree_count,
        sample_count=round(36_000 * data_scale),
        pass_count=2,
        miss_rate=0.005,
        max_features=100,
        learning_rate=0.25,
        weight_clipping=WeightClipping(0.05, 0.002),
        target_scan_hit_rate=0.9,
        positive_iou_threshold=settings.positive_iou_threshold,
        negative_iou_threshold=settings.negative_iou_threshold,
        instance_softmax_scale=0,  # with few objects, every window is needed for variety
        image_sampling=ImageSampling(
            searches_rotated_images=False,  # a rotated road sign may be identical to the target
            object_crop_multiplier=0.15,  # a sheet of variants yields positives ten times as fast
        ),
        pilot_image_count=round(100 * max(data_scale, 1)),
        candidate_layouts=layouts,
        synthetic_data=SyntheticDataConfig(
            scale=data_scale,
            variant_count=8000,
            mosaic_count=320 // mosaic_divisor,
            real_pixels=2.5e7,
            lookalike_count=1000,
            lookalike_search_pixels=1.2e8,
        ),
    )
    first_regression, *landmark_regressions = _make_regression_plans(
        dataset, settings, augmentation, data_scale
    )
    forests = [forest] if forest.tree_count else []
    return TrainingConfig(
        seed=options.seed,
        augmentation=augmentation,
        boosting=BoostingConfig(
            depth=options.depth or 3,
            subsample_size=round(4000 * max(data_scale, 0.25)),
            feature_pool_size=1500,
            max_features=300,
            learning_rate=0.4,
            weight_clipping=WeightClipping(0.15, 0.03, 0.005),
        ),
        scan=scan,
        later_plans=(first_regression, *forests, *landmark_regressions),
        calibration=CalibrationConfig(
            false_positives_per_megapixel=0.5,
            min_threshold=0.4,  # held-out examples resemble the training set more than new ones do
            min_background_pixels=5e6 * min(data_scale, 1),
            min_object_density=settings.calibration_object_density,
        ),
    )


def _choose_scan_height(aspect_ratio: float) -> float:
    """Return the object's height in the scan's window, in pixels.

    A wide object needs enough rows to resolve its shape. For a given min_size the scan time grows
    with the square of this height, so a tall object is made narrow instead.
    """
    height = max(SCAN_OBJECT_SIZE / math.sqrt(aspect_ratio), 14)
    return min(height, max(DEFAULT_MIN_SIZE, 10 / aspect_ratio), 88 / max(aspect_ratio, 1))


def _choose_default_min_size(
    dataset: TrainingSet, settings: _ExampleSettings, scan_height: float
) -> float:
    min_size: float = DEFAULT_MIN_SIZE
    if settings.min_size_quantile is not None:
        heights = np.concatenate([image.example_boxes[:, 3] for image in dataset.images])
        min_size = min(min_size, np.quantile(heights, settings.min_size_quantile))
    return float(np.clip(min_size, scan_height, 2 * scan_height))


def _make_object_patch(
    dataset: TrainingSet, settings: _ExampleSettings, object_size: float, plane: int = 0
) -> Patch:
    """Return a patch in which the object has the area of a square of side `object_size`."""
    aspect_ratio, scale = dataset.aspect_ratio, settings.patch_scale
    object_height = min(object_size / math.sqrt(aspect_ratio), 92 / scale / max(aspect_ratio, 1))
    width, height = (
        max(round(side * scale / CELL_SIZE) * CELL_SIZE, MIN_WINDOW_SIDE)
        for side in (object_height * aspect_ratio, object_height)
    )
    return Patch(0, 0, width, height, object_height, plane)


def _make_candidate_layouts(
    dataset: TrainingSet, settings: _ExampleSettings, scan_height: float
) -> tuple[tuple[Patch, ...], ...]:
    """Return the patch layouts that the forest chooses from, cheapest first."""
    # None is coarser than the scan, or much finer than the examples.
    scan_size = scan_height * math.sqrt(dataset.aspect_ratio)
    sizes = (max(size, scan_size) for size in FOREST_OBJECT_SIZES)
    patches = list(dict.fromkeys(_make_object_patch(dataset, settings, size) for size in sizes))
    max_height = 1.7 * dataset.median_height
    gray_patches = [patch for patch in patches if patch.object_height <= max_height] or patches[:1]
    layouts: list[tuple[Patch, ...]] = [(patch,) for patch in gray_patches]
    if _has_color_in_both_classes(dataset):
        chroma_patches = [_make_object_patch(dataset, settings, 14, plane) for plane in (1, 2)]
        layouts += [(patch, *chroma_patches) for patch in gray_patches]
    return tuple(layouts)


def _has_color_in_both_classes(dataset: TrainingSet) -> bool:
    """If only one class were in color, the model would learn nothing but that difference."""
    positives = [image.chroma for image in dataset.images if image.is_example.any()]
    negatives = [image.chroma for image in dataset.images if not len(image.boxes)]
    if dataset.has_context:  # annotated images supply negatives too
        negatives += positives
    return is_mostly_color(positives) and (not negatives or is_mostly_color(negatives))


def _make_regression_plans(
    dataset: TrainingSet,
    settings: _ExampleSettings,
    augmentation: AugmentationConfig,
    data_scale: float,
) -> list[RegressionPlan]:
    """Return the plan that follows the scan and, with landmarks, the one that refines them."""

    def make_regression(patches: list[Patch], merge_iou_threshold: float = 0.0) -> Regression:
        layout = pack_patches(patches)
        return Regression(**layout._asdict(), merge_iou_threshold=merge_iou_threshold)

    def make_landmark_layout(object_height: int) -> list[Patch]:
        anchors = range(LANDMARK_COUNT)
        return [object_patch, *(Patch(0, 0, 10, 10, object_height, 0, index) for index in anchors)]

    object_patch = _make_object_patch(dataset, settings, settings.regression_object_size)
    use_landmarks = _has_usable_landmarks(dataset)
    first_plan = RegressionPlan(
        untrained_steps=(make_regression([object_patch], NEAR_DUPLICATE_IOU_THRESHOLD),),
        crop_count=round((3000 if use_landmarks else 1500) * data_scale),
        predicts_landmarks=use_landmarks,
        augmentation=replace(augmentation, truncation_probability=0, occlusion_probability=0),
        ridge_penalty=0.1,
    )
    if not use_landmarks:
        return [first_plan]
    landmark_steps = (
        make_regression(make_landmark_layout(24), DUPLICATE_IOU_THRESHOLD),
        make_regression(make_landmark_layout(32)),
        make_regression(make_landmark_layout(44)),
    )
    return [first_plan, replace(first_plan, untrained_steps=landmark_steps, reference_size=36)]


def _has_usable_landmarks(dataset: TrainingSet) -> bool:
    """Landmarks determine the box's rotation, so they must be arranged as in an upright face."""
    landmarks = dataset.get_example_landmarks()
    if len(landmarks) < MIN_LANDMARK_EXAMPLE_COUNT:
        return False
    rolls = [compute_head_pose(points)[0] for points in landmarks]
    return bool(np.median(np.abs(rolls)) < 30)
