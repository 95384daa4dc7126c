"""The settings of a training run. `presets` chooses their values."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from facedetect.features.patches import Patch
from facedetect.model.history import StageRecord
from facedetect.model.opencv_xml import wrap_opencv_cascade
from facedetect.model.types import Cascade, FernScan, Forest, Model, Regression, ScanStep

type Window = tuple[int, int]  # width and height in pixels
type Box = tuple[float, float, float, float]  # x, y, w, h in pixels


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    """The distribution of the random transforms that are applied to examples."""

    mirror: bool = True
    jitter: float = 1.0  # in half strides and half scale steps, the scan's maximum misalignment
    roll_std: float = 6.5  # degrees
    stretch_std: float = 0.05  # of the log of the aspect ratio
    gamma_std: float = 0.2  # of the log of the tone curve's exponent
    blur_probability: float = 0.06
    truncation_probability: float = 0.05  # that the image border crosses the object
    occlusion_probability: float = 0.06
    noise_probability: float = 0.08
    color_loss_probability: float = 0.15  # of grayscale, and separately of a color cast
    low_contrast_probability: float = 0.0
    # The remaining transforms apply only to crops.
    side_light_probability: float = 0.0
    squeeze_probability: float = 0.0
    halftone_probability: float = 0.0
    sketch_probability: float = 0.0


NO_AUGMENTATION = AugmentationConfig(
    mirror=False,
    jitter=0,
    roll_std=0,
    stretch_std=0,
    gamma_std=0,
    blur_probability=0,
    truncation_probability=0,
    occlusion_probability=0,
    noise_probability=0,
    color_loss_probability=0,
)


@dataclass(frozen=True)
class WeightClipping:
    """Limits on boosting weights, without which outliers would soon hold all of the weight.

    Some positives cannot be learned, and some negatives are unlabeled objects.

    Attributes:
        positive_fraction: The hardest positives, whose weight is capped at that of the next one.
        negative_fraction: The same for the negatives.
        dropped_fraction: The very hardest positives, whose weight decays to zero.
    """

    positive_fraction: float = 0.1
    negative_fraction: float = 0.03
    dropped_fraction: float = 0.0


@dataclass(frozen=True, kw_only=True)
class BoostingConfig:
    """How the trees of one stage are fitted."""

    depth: int
    subsample_size: int  # samples of each class that a stage is fitted to
    feature_pool_size: int  # features that a stage draws
    max_features: int  # features of the pool that each level of a tree tries
    learning_rate: float = 1.0
    weight_clipping: WeightClipping = WeightClipping()


@dataclass(frozen=True, kw_only=True)
class SyntheticDataConfig:
    """The images that are generated for one step when the training set is small."""

    scale: float  # a factor on every count and pixel budget below
    variant_count: int  # augmented copies of the examples
    mosaic_count: int  # background images
    # The remaining fields apply to forests only.
    real_pixels: float = 0.0  # of real images, used with the generated ones
    lookalike_count: int = 0  # false positives of the earlier steps, augmented as negatives
    lookalike_search_pixels: float = 0.0  # of real images, searched for those
    # The whole tile around a lookalike becomes background, so it must barely touch any object.
    lookalike_iou_threshold: float = 0.03


@dataclass(frozen=True, kw_only=True)
class ImageSampling:
    """Which augmented images one visit to a training image produces."""

    full_image_probability: float = 1.0  # that the image is searched whole
    searches_rotated_images: bool = True
    object_crop_multiplier: float = 1.0
    background_crops_per_megapixel: float = 0.0


@dataclass(frozen=True, kw_only=True)
class ScanPlan:
    """The settings that every kind of scan has. A subclass selects the fitter: see `trainer`."""

    window: Window
    box: Box  # of the object in the window
    sample_count: int  # of each class in memory
    # A window with at least this IoU with an object is not a negative. It is below the matching
    # threshold because the scan must not learn to reject windows that a regression can align.
    negative_iou_threshold: float = 0.3

    @property
    def relative_cost(self) -> float:
        """The training time, in the unit that all plans use: the time of the scan."""
        return 1.0

    def make_untrained_model(self) -> Model:
        """Return a model whose scan has no stages."""
        raise NotImplementedError

    def is_complete(self, scan: ScanStep, stages: Sequence[StageRecord]) -> bool:
        """Return whether `scan`, with these stage records, needs no further stage."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class MiningRound:
    """One round of a fern scan's training: add negatives, and then boost new ferns on all."""

    image_fraction: float  # of the training images, searched with the previous round's ferns
    negative_count: int
    fern_count: int
    false_positive_rate: float  # of held-out background windows, at the round's threshold


@dataclass(frozen=True, kw_only=True)
class FernScanPlan(ScanPlan):
    """A pooled fern scan. `sample_count` is the number of positives."""

    default_min_size: float  # see Model
    scale_step: float  # between pyramid levels
    small_level_score_bias: float  # see Model
    rounds: tuple[MiningRound, ...]  # the last one gives the scan
    positive_pass_count: int = 3  # over the images
    subsample_size: int = 20_000  # samples of each class that a fern is selected on
    max_miss_rate: float = 0.35  # of held-out positives, which caps each round's threshold
    negative_iou_threshold: float = 0.25

    def make_untrained_model(self) -> Model:
        scan = FernScan(self.window, self.box)
        return Model((scan,), default_min_size=self.default_min_size, scale_step=self.scale_step)

    def is_complete(self, scan: ScanStep, stages: Sequence[StageRecord]) -> bool:
        return len(scan.stage_sizes) > 0


@dataclass(frozen=True, kw_only=True)
class CascadePlan(ScanPlan):
    """A scan that rejects windows stage by stage."""

    max_mined_windows: float  # windows scanned in one search for negatives


@dataclass(frozen=True, kw_only=True)
class SoftCascadePlan(CascadePlan):
    """A soft cascade on gradient channels."""

    tree_count: int
    default_min_size: float  # see Model
    scale_step: float  # between pyramid levels
    stump_count: int  # the first trees, which most windows reach, are stumps at any depth
    miss_rate: float  # the fraction of its positives that a stage may reject
    max_miss_rate_multiplier: float = 1.0  # see `compute_miss_rate`
    # A window is suppressed if an adjacent window's score exceeds its own by more than this many
    # standard deviations of the positives' scores.
    suppression_margin: float
    target_false_positive_rate: float = 0.0  # below which the scan ends early
    synthetic_data: SyntheticDataConfig | None = None

    def make_untrained_model(self) -> Model:
        scan = Cascade("channels", self.window, self.box)
        return Model((scan,), default_min_size=self.default_min_size, scale_step=self.scale_step)

    def is_complete(self, scan: ScanStep, stages: Sequence[StageRecord]) -> bool:
        lowest_rate = min((stage.false_positive_rate for stage in stages), default=1)
        has_all_trees = scan.stage_sizes.sum() >= self.tree_count
        return bool(has_all_trees or lowest_rate < self.target_false_positive_rate)

    def compute_miss_rate(self, tree_count: int, false_positive_rate: float) -> float:
        """Return the miss rate of the stage that follows `tree_count` trees.

        It exceeds `miss_rate` while those trees pass more windows than a fast scan would.
        """
        excess = false_positive_rate * (1 + (tree_count / 8) ** 2)  # over a fast scan's rate
        return self.miss_rate * min(max(1, excess, excess**2 / 3), self.max_miss_rate_multiplier)


@dataclass(frozen=True, kw_only=True)
class ClassicCascadePlan(CascadePlan):
    """The attentional cascade of Viola and Jones, on Haar features."""

    stage_count: int
    max_trees_per_stage: int
    min_hit_rate: float  # of each stage
    max_false_alarm_rate: float  # of each stage

    def make_untrained_model(self) -> Model:
        return wrap_opencv_cascade(Cascade("haar", self.window, self.box))

    def is_complete(self, scan: ScanStep, stages: Sequence[StageRecord]) -> bool:
        return len(scan.stage_sizes) >= self.stage_count


@dataclass(frozen=True, kw_only=True)
class RegressionPlan:
    """Consecutive regressions that are fitted to the same windows."""

    untrained_steps: tuple[Regression, ...]
    crop_count: int  # augmented crops around the examples
    predicts_landmarks: bool
    augmentation: AugmentationConfig | None = None  # None for the run's own
    reference_size: float | None = None  # for the example weights; None for the model's min_size
    ridge_penalty: float = 0.01  # relative to the inputs' mean sum of squared deviations
    # A window with at least this IoU is regressed to the object. It is below the matching
    # threshold because the purpose of the step is to turn near misses into matches.
    positive_iou_threshold: float = 0.35

    @property
    def relative_cost(self) -> float:
        """The approximate training time, relative to that of the scan."""
        return 0.1 + 0.03 * len(self.untrained_steps)


@dataclass(frozen=True, kw_only=True)
class ForestPlan:
    """A forest that rescores the windows which the earlier steps pass."""

    untrained_step: Forest
    tree_count: int
    sample_count: int  # of each class in memory
    pass_count: int  # over the images, to collect the samples
    miss_rate: float  # the fraction of its positives that the whole forest may reject
    early_accept_fraction: float = 0.0  # of the positives; the best skip the remaining stages
    feature_count: int = 1024  # shared by all trees
    max_features: int = 160  # of those, tried by each level of a tree
    learning_rate: float
    weight_clipping: WeightClipping
    target_scan_hit_rate: float = 0.0  # see `compute_weight_clipping`

    # Windows between the two thresholds are not samples, so that the forest is not trained on
    # near-identical windows with opposite labels. A single matching threshold leaves no such gap.
    positive_iou_threshold: float = 0.52
    negative_iou_threshold: float = 0.36
    # An object's weight is divided among its windows by a softmax of their scores times this.
    # At 1 the best window gets most of it, and at 0 all windows get equal parts.
    instance_softmax_scale: float = 1.0

    image_sampling: ImageSampling = ImageSampling()
    pilot_image_count: int = 600  # searched first, to estimate how many windows to keep

    candidate_layouts: tuple[tuple[Patch, ...], ...] = ()  # to choose from, cheapest first
    synthetic_data: SyntheticDataConfig | None = None

    @property
    def relative_cost(self) -> float:
        """The approximate training time, relative to that of the scan."""
        return (
            0.6 * self.pass_count * self.image_sampling.full_image_probability
            + self.tree_count / 8000
        )

    def compute_weight_clipping(self, scan_hit_rate: float) -> WeightClipping:
        """Return `weight_clipping`, widened if the scan falls short of `target_scan_hit_rate`.

        A low hit rate shows that many examples cannot be learned from this set. Fitting them would
        only train the forest to accept featureless blobs.
        """
        outlier_fraction = min(max(1.5 * (self.target_scan_hit_rate - scan_hit_rate), 0), 0.35)
        return replace(
            self.weight_clipping,
            positive_fraction=self.weight_clipping.positive_fraction + outlier_fraction,
            dropped_fraction=self.weight_clipping.dropped_fraction + outlier_fraction / 8,
        )


type Plan = ScanPlan | RegressionPlan | ForestPlan


@dataclass(frozen=True, kw_only=True)
class CalibrationConfig:
    """How the default threshold is chosen, and on what."""

    false_positives_per_megapixel: float = 0.1  # of background, at the default threshold
    min_threshold: float = 0.5
    min_background_pixels: float = 0.0  # mosaics are added up to this
    min_object_density: float = 0.0  # objects per background pixel; variants are added up to this


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """Every setting of a training run."""

    seed: int
    augmentation: AugmentationConfig
    boosting: BoostingConfig
    scan: ScanPlan
    later_plans: tuple[RegressionPlan | ForestPlan, ...] = ()
    max_pruning_loss: float = 0.0  # the fraction of its recall that the model may trade for speed
    calibration: CalibrationConfig = CalibrationConfig()

    @property
    def plans(self) -> tuple[Plan, ...]:
        """All plans, in the order of their steps."""
        return self.scan, *self.later_plans

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as nested dictionaries, without the untrained steps' empty arrays."""

        def drop_arrays(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {name: value for name, value in fields if not isinstance(value, np.ndarray)}

        return asdict(self, dict_factory=drop_arrays)
